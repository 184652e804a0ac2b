"""Formulas as machine code that kernels call by address.

A jitted function passed as an argument would miss numba's disk cache. An address is only an
integer, so each kernel compiles once for every prior and likelihood.
"""

import hashlib
import inspect
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, overload, register_jitable

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.jit import cached, kernel
from bayes_sparse.models import formula as formulas
from bayes_sparse.models.formula import Formula

# (three inputs, theta, its length, four outputs, whether the first output is wanted)
_DOUBLES = numba.types.CPointer(numba.float64)
_SIGNATURE = numba.void(*[numba.float64] * 3, _DOUBLES, numba.int64, _DOUBLES, numba.int64)
_OPTIONS: Any = {"error_model": "numpy", "fastmath": {"contract", "arcp"}}

_registered: set[Callable[..., Any]] = set()
_routines: dict[Formula, Any] = {}
_lock = threading.Lock()


@intrinsic
def call(_: Any, *types: Any) -> Any:
    """call(address, a, b, c, theta, start, length, out, wants_log_z), inside a kernel.

    The routine reads theta[start:start + length] and writes out[:4]. Priors ignore c.
    """

    def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
        values = numba.core.cgutils.unpack_tuple(builder, packed[0])
        address, a, b, c, theta, start, length, out, wants_log_z = values
        theta, out = (
            context.make_array(types[k])(context, builder, array).data
            for k, array in ((4, theta), (7, out))
        )
        arguments = [a, b, c, builder.gep(theta, [start]), length, out, wants_log_z]
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)
        return context.get_dummy_value()

    return numba.void(numba.types.StarArgTuple.from_types(types)), generate


def address_of(formula: Formula) -> int:
    """Where the compiled form of a prior's or a likelihood's formula lies."""
    if formula not in _routines:
        with _lock:
            if formula not in _routines:
                _routines[formula] = _compile(formula)
    return _routines[formula].address


def evaluate(formula: Formula, theta: Array, *inputs: Array) -> Array:
    """Apply a formula to equally long vectors. Row k of the result is its output k."""
    a, b, c = (np.require(v, np.float64, ["C", "W"]) for v in (*inputs, inputs[0])[:3])
    results = np.empty((4, len(a)))
    stride = len(theta) if theta.ndim == 2 else 0
    _evaluate(address_of(formula), a, b, c, theta.T.flatten(), stride, len(theta), results)
    return results if len(inputs) == 2 else results[:3]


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
    out = np.zeros(4)
    for i in range(len(a)):
        call(address, a[i], b[i], c[i], theta, i * stride, length, out, 1)
        for k in range(4):
            results[k, i] = out[k]


def _compile(formula: Formula) -> Any:
    _register()

    # Each branch is compiled apart, so the logarithms are dropped where nobody reads them.
    def prior(h: Any, A: Any, _: Any, theta: Any, length: Any, out: Any, wants_log_z: Any) -> None:
        if wants_log_z:
            out[0], out[1], out[2], out[3] = formula(h, A, numba.carray(theta, length))
        else:
            _, out[1], out[2], out[3] = formula(h, A, numba.carray(theta, length))

    def likelihood(
        y: Any, p: Any, tau_p: Any, theta: Any, length: Any, out: Any, wants_log_z: Any
    ) -> None:
        if wants_log_z:
            out[0], out[1], out[2] = formula(y, p, tau_p, numba.carray(theta, length))
        else:
            _, out[1], out[2] = formula(y, p, tau_p, numba.carray(theta, length))

    routine: Any = prior if formula.__code__.co_argcount == 3 else likelihood
    # Numba names the cache file after the function, and would not notice an edit to a formula.
    if not (file := Path(inspect.getfile(formula))).is_file():  # A notebook's cell has none.
        return numba.cfunc(_SIGNATURE, **_OPTIONS)(routine)
    sources = _shared_sources() + file.read_bytes()
    routine.__qualname__ = f"{formula.__name__}_{hashlib.sha256(sources).hexdigest()[:12]}"
    return cached(lambda **options: numba.cfunc(_SIGNATURE, **options), routine, **_OPTIONS)


@cache
def _shared_sources() -> bytes:
    models = Path(formulas.__file__).parent
    patterns = ("formula.py", "special.py", "priors/*.py", "likelihoods/*.py")
    return b"".join(path.read_bytes() for p in patterns for path in sorted(models.glob(p)))


def _register() -> None:
    for operation, scalar_form in formulas.SCALAR_FORMS.items():
        if operation not in _registered:
            overload(operation, jit_options=_OPTIONS, strict=False)(_always(scalar_form))
    for function in formulas.FORMULAS:
        if function not in _registered:
            register_jitable(forceinline=True, **_OPTIONS)(function)
    _registered.update(formulas.SCALAR_FORMS, formulas.FORMULAS)


def _always(implementation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *types: implementation
