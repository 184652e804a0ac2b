"""A formula as plain arrays: straight-line code that NumPy and compiled kernels both run.

In a kernel, with `registers = program.registers(lanes)` made beforehand, one for each thread:

    registers[k, :count] = input k
    interpreter.run(address, program.code, registers, count)
    output k = registers[program.outputs[k], :count]

Inputs and constants are never overwritten, so one that does not change is written once.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.lanes import aligned_zeros
from bayes_sparse.symbolic import expression as symbolic
from bayes_sparse.symbolic.expression import OPERATIONS, Expression, Scalar, apply
from bayes_sparse.symbolic.interpreter import INSTRUCTIONS

LANES = 128  # Enough to hide the cost of decoding, and few enough for the first cache.
_ARITY = dict.fromkeys(INSTRUCTIONS, 1) | {"where": 3}
_ARITY |= dict.fromkeys(("add", "sub", "mul", "div", "pow", "max", "min", "lt", "le", "eq"), 2)


@dataclass(frozen=True, eq=False)
class Program:
    """Registers hold the inputs, then the constants, then what the code computes."""

    n_inputs: int
    constants: Array
    code: Array  # (instructions, 5): the operation, the result's register and three operands'.
    outputs: Array  # The register of each.

    def __post_init__(self) -> None:
        # The interpreter checks no bounds, and a program may come from a file.
        code, first = self.code, self.n_inputs + len(self.constants)
        is_valid = (
            code.dtype == self.outputs.dtype == np.int64
            and code.shape[1:] == (5,)
            and code.flags.c_contiguous
            and min(self.n_inputs, code.min(initial=0), self.outputs.min(initial=0)) >= 0
            and code[:, 0].max(initial=0) < len(INSTRUCTIONS)
            and max(code[:, 1:].max(initial=-1), self.outputs.max(initial=-1)) < self.n_registers
            and self.n_registers <= first + len(code)
        )
        if not is_valid:
            raise ValueError("The program names an operation or a register that does not exist.")

    @classmethod
    def of(cls, inputs: Sequence[Expression], outputs: Sequence[Scalar]) -> "Program":
        """Code for `outputs`, with each repeated operation done once."""
        outputs = symbolic.substitute(outputs, {}, _lowered)
        numbers: dict[Scalar, int] = {x: k for k, x in enumerate(inputs)}
        nodes = [node for node in symbolic.in_order(outputs) if node not in numbers]
        used = [*outputs, *(x for node in nodes for x in node.operands)]
        constants = list(dict.fromkeys(x for x in used if not isinstance(x, Expression)))
        numbers |= {x: k for k, x in enumerate(constants, len(inputs))}
        first = len(inputs) + len(constants)
        steps: dict[tuple[int, ...], int] = {}
        for node in nodes:
            operands = [numbers[x] for x in node.operands]
            if node.operation in ("add", "mul"):
                operands.sort()
            step = (INSTRUCTIONS.index(node.operation), *(operands * 3)[:3])
            numbers[node] = steps.setdefault(step, first + len(steps))
        code, results = _allocate(list(steps), first, [numbers[x] for x in outputs])
        return cls(len(inputs), np.array(constants, dtype=float), code, results)

    @property
    def n_registers(self) -> int:
        return max(self.n_inputs + len(self.constants), int(self.code[:, 1].max(initial=-1)) + 1)

    def registers(self, lanes: int = 1) -> Array:
        """Working memory for the interpreter, with the constants in place."""
        registers = aligned_zeros((self.n_registers, lanes))
        registers[self.n_inputs :][: len(self.constants)] = self.constants[:, None]
        return registers

    def __call__(self, inputs: Sequence[Array | float] | Array) -> Array:
        """The outputs along a first axis. The inputs are numbers, or arrays that broadcast."""
        with np.errstate(all="ignore"):
            values = self._walk(inputs, lambda name, *x: np.asarray(OPERATIONS[name](*x), float))
        results = np.empty((len(values), *np.broadcast_shapes(*map(np.shape, inputs))))
        for k, value in enumerate(values):
            results[k] = value
        return results

    def inline(self, inputs: Sequence[Scalar]) -> list[Scalar]:
        """The outputs as expressions, to use in a larger program."""
        return self._walk(inputs, apply)

    def _walk(self, inputs: Sequence | Array, operate: Callable[..., object]) -> list:
        if len(inputs) != self.n_inputs:
            raise ValueError(f"The program takes {self.n_inputs} inputs, not {len(inputs)}.")
        values = dict(enumerate([*inputs, *self.constants.tolist()]))
        for operation, result, *operands in self.code.tolist():
            name = INSTRUCTIONS[operation]
            values[result] = operate(name, *(values[k] for k in operands[: _ARITY[name]]))
        return [values[k] for k in self.outputs.tolist()]


def record(function: Callable[..., Sequence[Scalar]], n_inputs: int) -> Program:
    """The program of `function`, which is given symbolic scalars and returns a sequence of them."""
    inputs = [Expression() for _ in range(n_inputs)]
    return Program.of(inputs, list(function(*inputs)))


def _lowered(operation: str, *operands: Scalar) -> Scalar:
    """The operation in the interpreter's terms. Related ones then share their costly parts."""
    x = operands[0]
    if operation == "stop":
        return x
    if operation in ("sigmoid", "softplus"):
        is_negated = isinstance(x, Expression) and x.operation == "neg"
        small = symbolic.exp(-abs(-x if is_negated else x))
        if operation == "softplus":
            return symbolic.maximum(x, 0.0) + symbolic.log1p(small)
        return symbolic.where(x > 0, 1.0, small) * (1 / (1 + small))
    if operation == "tanh":  # The C library's takes one number at a time.
        small = symbolic.expm1(-2 * abs(x))
        return symbolic.where(x > 0, -small, small) / (2 + small)
    if operation == "erfc":
        tail = apply("erfcx", abs(x)) * symbolic.exp(-(x * x))
        return symbolic.where(x > 0, tail, 2 - tail)
    if operation in ("log_ndtr", "mills"):
        scaled, exponent = 0.5 * apply("erfcx", abs(x) * math.sqrt(0.5)), -0.5 * (x * x)
        bell, is_upper = symbolic.exp(exponent), x > 0
        tail = scaled * bell
        mass = symbolic.where(is_upper, 1 - tail, scaled)
        if operation == "mills":
            return symbolic.where(is_upper, bell, 1.0) / (mass * math.sqrt(2 * math.pi))
        return symbolic.log(mass) + symbolic.where(is_upper, 1 - mass - tail, exponent)
    return apply(operation, *operands)


def _allocate(steps: list[tuple[int, ...]], first: int, results: list[int]) -> tuple[Array, Array]:
    """Give each step's value a register, using again those that are no longer read."""
    last_read = {value: k for k, step in enumerate(steps) for value in step[1:]}
    last_read |= dict.fromkeys(results, len(steps))
    register = {value: value for value in range(first)}
    free: list[int] = []
    code, fresh = [], first
    for k, (operation, *operands) in enumerate(steps):
        if not free:
            free, fresh = [fresh], fresh + 1
        # Never an operand's own register: the interpreter's loops vectorise only without overlap.
        register[first + k] = free.pop()
        code.append([operation, register[first + k], *(register[x] for x in operands)])
        free += [register[x] for x in set(operands) if x >= first and last_read[x] == k]
    outputs = np.array([register[value] for value in results], dtype=np.int64)
    return np.array(code, dtype=np.int64).reshape(-1, 5), outputs
