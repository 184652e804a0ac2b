"""Programs against SciPy, and their derivatives against differences."""

import numba
import numpy as np
import pytest

from bayes_sparse.symbolic import interpreter
from bayes_sparse.symbolic.expression import OPERATIONS, apply, gradient
from bayes_sparse.symbolic.program import Program, record

ARITY = dict.fromkeys(("add", "sub", "mul", "div", "pow", "max", "min", "lt", "le", "eq"), 2)
ARITY["where"] = 3
POSITIVE_ONLY = ("erfcx", "lgamma", "digamma", "trigamma")


@numba.njit
def run(address, code, registers):
    interpreter.run(address, code, registers, registers.shape[1])


def compiled(program, inputs):
    registers = program.registers(inputs.shape[1])
    registers[: len(inputs)] = inputs
    run(interpreter.address(), program.code, registers)
    return registers[program.outputs]


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_matches_scipy_over_the_whole_range(name):
    rng, arity = np.random.default_rng(0), ARITY.get(name, 1)
    x = np.concatenate([np.logspace(-305, 300, 500), rng.uniform(0, 30, 500), [709.7, 745.0]])
    if name not in POSITIVE_ONLY:
        x = np.concatenate([x, -x, [0, 1e-310, 1, -1, np.inf, -np.inf, np.nan]])
    inputs = np.array([rng.permutation(x) for _ in range(arity)])
    program = record(lambda *operands: [apply(name, *operands)], arity)
    with np.errstate(all="ignore"):
        expected = OPERATIONS[name](*inputs)
    # The gamma functions cross zero, where only the absolute error is small.
    floor = 1e-13 if name in ("lgamma", "digamma") else 1e-307
    for found in (compiled(program, inputs), program(inputs)):
        np.testing.assert_allclose(found[0], expected, rtol=1e-12, atol=floor)


@pytest.mark.parametrize("name", sorted(OPERATIONS.keys() - {"trigamma", "stop"}))
def test_each_derivative_matches_a_difference(name):
    arity = ARITY.get(name, 1)
    inputs = np.random.default_rng(0).uniform(0.1, 2.9, (arity, 50))
    if name not in (*POSITIVE_ONLY, "log", "log1p", "sqrt", "pow"):
        inputs[:, ::2] *= -1
    value = record(lambda *x: [apply(name, *x)], arity)
    slopes = record(lambda *x: gradient(apply(name, *x), x), arity)
    for step, slope in zip(1e-6 * np.eye(arity)[:, :, None], compiled(slopes, inputs), strict=True):
        difference = (value(inputs + step) - value(inputs - step))[0] / 2e-6
        np.testing.assert_allclose(slope, difference, rtol=1e-6, atol=1e-8)


def test_a_program_that_reaches_outside_its_registers_is_refused():
    program = record(lambda x: [x * x + 2], 1)
    code = program.code.copy()
    code[0, 2] = 99
    with pytest.raises(ValueError, match="register"):
        Program(1, program.constants, code, program.outputs)
