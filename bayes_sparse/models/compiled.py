"""Formulas as machine code that kernels call by address.

A jitted function passed as an argument would miss numba's disk cache. An address is only an
integer, so each kernel compiles once for every prior and likelihood.
"""

import inspect
import math
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, overload, register_jitable

from bayes_sparse._runtime import elementary
from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.jit import c_function, kernel
from bayes_sparse._runtime.numba_internals import cgutils
from bayes_sparse.models import formula as formulas
from bayes_sparse.models.formula import Formula

# A routine works on up to BATCH columns of a bench, whose rows are its inputs and then its outputs.
# With the rows a fixed distance apart, the compiler can prove that vector instructions are safe.
BATCH, OUTPUT, BENCH_ROWS = 64, 3, 7
VECTOR = 8
# (the bench, how many columns, theta, its length, whether the first output is wanted)
_DOUBLES = numba.types.CPointer(numba.float64)
_SIGNATURE = numba.void(_DOUBLES, numba.int64, _DOUBLES, numba.int64, numba.int64)
_OPTIONS: Any = {"error_model": "numpy", "fastmath": {"contract", "arcp"}}

# What numba runs in place of each operation.
SCALAR_FORMS: dict[Callable[..., Any], Callable[..., Any]] = {
    formulas.exp: lambda x: elementary.exp(x),
    formulas.log: lambda x: elementary.log(x),
    formulas.log1p: lambda x: elementary.log1p(x),
    formulas.sqrt: lambda x: math.sqrt(x),
    formulas.tanh: lambda x: math.tanh(x),
    formulas.erfc: lambda x: elementary.erfc(x),
    formulas.lgamma: lambda x: math.lgamma(x),
    formulas.maximum: lambda a, b: max(a, b),
    formulas.minimum: lambda a, b: min(a, b),
    formulas.where: lambda condition, a, b: a if condition else b,
    formulas.somewhere: lambda condition: condition,
}

_registered: set[Callable[..., Any]] = set()
_routines: dict[Formula, Any] = {}
_lock = threading.Lock()


@intrinsic
def _call(_: Any, *types: Any) -> Any:
    """_call(address, bench, first, count, theta, start, length, wants_log_z)"""

    def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
        values = cgutils.unpack_tuple(builder, packed[0])
        bench, theta = (
            builder.gep(context.make_array(types[k])(context, builder, values[k]).data, [start])
            for k, start in ((1, values[2]), (4, values[5]))
        )
        arguments = [bench, values[3], theta, *values[6:]]
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), arguments)
        return context.get_dummy_value()

    return numba.void(numba.types.StarArgTuple.from_types(types)), generate


@register_jitable(forceinline=True, _nrt=False)
def apply(
    routine: tuple[int, int, int, int], theta: Array, bench: Array, count: int, wants_log_z: int
) -> None:
    """In a kernel: run (address, start, stride, length) on a bench's first columns.

    Column k reads `length` numbers of theta from start + k × stride. Priors ignore the third input.
    """
    address, start, stride, length = routine
    if stride or count == 1:
        for k in range(count):
            _call(address, bench, k, 1, theta, start + k * stride, length, wants_log_z)
    else:  # A whole vector costs less than part of one.
        _call(address, bench, 0, count + -count % VECTOR, theta, start, length, wants_log_z)


def address_of(formula: Formula) -> int:
    """Where the compiled form of a prior's or a likelihood's formula lies."""
    if formula not in _routines:
        with _lock:
            if formula not in _routines:
                _routines[formula] = _compile(formula)
    return _routines[formula].address


def evaluate(formula: Formula, theta: Array, *inputs: Array) -> Array:
    """Apply a formula to equally long vectors. Row k of the result is its output k."""
    return _evaluated(formula, theta, inputs, 4 if len(inputs) == 2 else 3)


def log_z_of(formula: Formula, theta: Array, *inputs: Array) -> Array:
    """The first output alone."""
    return _evaluated(formula, theta, inputs, 1)[0]


def _evaluated(formula: Formula, theta: Array, inputs: tuple[Array, ...], outputs: int) -> Array:
    a, b, *c = map(_plain, inputs)
    results, stride = np.empty((outputs, len(a))), len(theta) if theta.ndim == 2 else 0
    numbers = theta.T.flatten()
    _evaluate(address_of(formula), a, b, c[0] if c else a, numbers, stride, len(theta), results)
    return results


def _plain(values: Array) -> Array:
    """Any other kind of array would compile the kernel again."""
    values = np.ascontiguousarray(values, np.float64)
    return values if values.flags.writeable else values.copy()


@kernel
def _evaluate(
    address: int,
    a: Array,
    b: Array,
    c: Array,
    theta: Array,
    stride: int,
    length: int,
    results: Array,
) -> None:
    bench = np.ones((BENCH_ROWS, BATCH))
    for first in range(0, len(a), BATCH):
        count, at = min(BATCH, len(a) - first), np.uint64(first)
        for i in range(np.uint64(count)):
            bench[0, i], bench[1, i], bench[2, i] = a[at + i], b[at + i], c[at + i]
        apply((address, first * stride, stride, length), theta, bench, count, 1)
        for k in range(len(results)):
            for i in range(np.uint64(count)):
                results[k, at + i] = bench[OUTPUT + k, i]


def _compile(formula: Formula) -> Any:
    _register()
    second, third, log_z, out1, out2, out3 = range(BATCH, BENCH_ROWS * BATCH, BATCH)

    # Each branch is compiled apart, so the logarithms are dropped where nobody reads them.
    def prior(v: Any, count: Any, numbers: Any, length: Any, wants_log_z: Any) -> None:
        theta = numba.carray(numbers, length)
        if wants_log_z:
            for i in range(count):
                outputs = formula(v[i], v[second + i], theta)
                v[log_z + i], v[out1 + i], v[out2 + i], v[out3 + i] = outputs
        else:
            for i in range(count):
                _, v[out1 + i], v[out2 + i], v[out3 + i] = formula(v[i], v[second + i], theta)

    def likelihood(v: Any, count: Any, numbers: Any, length: Any, wants_log_z: Any) -> None:
        theta = numba.carray(numbers, length)
        if wants_log_z:
            for i in range(count):
                outputs = formula(v[i], v[second + i], v[third + i], theta)
                v[log_z + i], v[out1 + i], v[out2 + i] = outputs
        else:
            for i in range(count):
                _, v[out1 + i], v[out2 + i] = formula(v[i], v[second + i], v[third + i], theta)

    routine: Any = prior if formula.__code__.co_argcount == 3 else likelihood
    if not Path(inspect.getfile(formula)).is_file():  # A notebook's cell cannot be cached.
        return numba.cfunc(_SIGNATURE, **_OPTIONS)(routine)
    routine.__name__ = formula.__name__
    return c_function(routine, _SIGNATURE, formula, **_OPTIONS)


def _register() -> None:
    for operation, scalar_form in SCALAR_FORMS.items():
        if operation not in _registered:
            options = _OPTIONS | {"forceinline": True}
            overload(operation, jit_options=options, strict=False)(_always(scalar_form))
    for function in formulas.FORMULAS:
        if function not in _registered:
            register_jitable(forceinline=True, **_OPTIONS)(function)
    _registered.update(SCALAR_FORMS, formulas.FORMULAS)


def _always(implementation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *types: implementation
