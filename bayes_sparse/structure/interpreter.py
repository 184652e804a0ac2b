"""The one compiled routine that runs every `Program`, so that a new model compiles nothing.

Each instruction is a loop over lanes. The C library's functions would keep such a loop from using
vector instructions, so the common ones are written out here, to within a few units of rounding.
"""

import math
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable
from scipy import special

from bayes_sparse._runtime.jit import cached

INSTRUCTIONS = (
    *("add", "sub", "mul", "div", "where", "neg", "abs", "max", "min", "lt", "le", "eq", "sqrt"),
    *("exp", "log", "log1p", "expm1", "erfcx", "lgamma", "digamma", "trigamma"),
    *("pow", "floor", "sin", "atan", "tanh", "erf"),
)
(ADD, SUB, MUL, DIV, WHERE, NEG, ABS, MAX, MIN, LT, LE, EQ, SQRT) = range(13)
(EXP, LOG, LOG1P, EXPM1, ERFCX, LGAMMA, DIGAMMA, TRIGAMMA) = range(13, 21)
(POW, FLOOR, SIN, ATAN, TANH, ERF) = range(21, 27)

_OPTIONS: Any = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
_inline = register_jitable(forceinline=True, **_OPTIONS)
_intrinsic: Any = intrinsic

_LN2_HIGH = math.floor(math.log(2) * 2**32) / 2**32  # Its product with an exponent is exact.
_LN2_LOW = 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52  # Adding it leaves the nearest integer in the low bits.
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13, 0, -1))
_ATANH_SERIES = tuple(2 / k for k in range(21, 0, -2))
_BERNOULLI = {14: 7 / 6, 12: -691 / 2730, 10: 5 / 66, 8: -1 / 30, 6: 1 / 42, 4: -1 / 30, 2: 1 / 6}
_LGAMMA_SERIES = tuple(b / (k * (k - 1)) for k, b in _BERNOULLI.items())
_DIGAMMA_SERIES = tuple(b / k for k, b in _BERNOULLI.items())
_TRIGAMMA_SERIES = tuple(_BERNOULLI.values())
_STIRLING_FROM = 8  # The gamma functions' series are good to 1e-14 from here on.
# (x + 4) erfcx(x) is smooth in t = (x − 4) / (x + 4), over all x ≥ 0.
_ERFCX_SERIES = tuple(
    np.polynomial.chebyshev.cheb2poly(
        np.polynomial.chebyshev.chebinterpolate(
            lambda t: special.erfcx(4 * (1 + t) / (1 - t)) * 8 / (1 - t), 21
        )
    )[::-1].tolist()
)


@_intrinsic
def run(_: Any, address: Any, code: Any, registers: Any, count: Any) -> Any:
    """run(address(), program.code, registers, count), inside a kernel: the first `count` lanes.

    `code` may be a slice of whole rows. `registers` is C-contiguous, (registers, lanes).
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        steps, table = (
            context.make_array(signature.args[k])(context, builder, values[k]) for k in (1, 2)
        )
        length = cgutils.unpack_tuple(builder, steps.shape)[0]
        width = cgutils.unpack_tuple(builder, table.shape)[1]
        arguments = [steps.data, length, table.data, width, values[3]]
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), arguments)
        return context.get_dummy_value()

    return numba.void(numba.int64, code, registers, numba.int64), generate


def address() -> int:
    """Where the interpreter lies in this process."""
    return _compiled().address


@cache
def _compiled() -> Any:
    whole, pointer = numba.int64, numba.types.CPointer
    signature = numba.void(pointer(whole), whole, pointer(numba.float64), whole, whole)
    return cached(lambda **options: numba.cfunc(signature, **options), _interpret, **_OPTIONS)


@_intrinsic
def _reinterpret(_: Any, value: Any) -> Any:
    """A float's bits as an integer, or the reverse."""
    other = numba.int64 if value == numba.float64 else numba.float64

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(other))

    return other(value), generate


@_intrinsic
def _polynomial(_: Any, coefficients: Any, x: Any) -> Any:
    """Horner's rule, unrolled. The highest power comes first."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total, *rest = cgutils.unpack_tuple(builder, values[0])
        for coefficient in rest:
            product = builder.fmul(total, values[1], flags=("contract",))
            total = builder.fadd(product, coefficient, flags=("contract",))
        return total

    return numba.float64(coefficients, numba.float64), generate


@_inline
def _exp(x: float) -> float:
    x = -746.0 if x < -746.0 else (710.0 if x > 710.0 else x)
    rounded = x * (1 / math.log(2)) + _ROUNDER
    k = rounded - _ROUNDER
    r = x - k * _LN2_HIGH - k * _LN2_LOW
    exponent = _reinterpret(rounded) - _reinterpret(_ROUNDER)
    half = exponent >> 1  # Two factors reach both infinity and the subnormal numbers.
    near_one = 1 + r * _polynomial(_EXP_SERIES, r)
    return (
        near_one * _reinterpret((half + 1023) << 52) * _reinterpret((exponent - half + 1023) << 52)
    )


@_inline
def _log(x: float) -> float:
    is_tiny = x < 1e-300
    bits = _reinterpret(x * 2.0**64 if is_tiny else x)
    exponent = (bits - _reinterpret(math.sqrt(0.5))) >> 52
    m = _reinterpret(bits - (exponent << 52))
    s = (m - 1) / (m + 1)
    k = _reinterpret(_reinterpret(_ROUNDER) + exponent) - _ROUNDER - (64.0 if is_tiny else 0.0)
    value = k * math.log(2) + s * _polynomial(_ATANH_SERIES, s * s)
    value = value if x < math.inf else x
    return value if x > 0 else (-math.inf if x == 0 else math.nan)


@_inline
def _log1p(x: float) -> float:
    u = 1 + x
    lost = x - (u - 1)
    return _log(u) + (lost / u if abs(lost) > 0 else 0.0)


@_inline
def _lgamma(x: float) -> float:
    is_small = x < _STIRLING_FROM
    product = x
    for k in range(1, _STIRLING_FROM):
        product *= x + k
    y = x + _STIRLING_FROM if is_small else x
    r = 1 / y
    value = (y - 0.5) * _log(y) - y + 0.5 * math.log(2 * math.pi)
    return value + r * _polynomial(_LGAMMA_SERIES, r * r) - _log(product if is_small else 1.0)


@_inline
def _digamma(x: float) -> float:
    is_small = x < _STIRLING_FROM
    product, slope = x, 1.0
    for k in range(1, _STIRLING_FROM):
        product, slope = product * (x + k), slope * (x + k) + product
    y = x + _STIRLING_FROM if is_small else x
    r = 1 / y
    value = _log(y) - 0.5 * r - r * r * _polynomial(_DIGAMMA_SERIES, r * r)
    return value - (slope / product if is_small else 0.0)


@_inline
def _trigamma(x: float) -> float:
    total = 0.0
    for k in range(_STIRLING_FROM):
        total += 1 / ((x + k) * (x + k))
    r = 1 / (x + _STIRLING_FROM)
    return total + r * (1 + r * (0.5 + r * _polynomial(_TRIGAMMA_SERIES, r * r)))


def _interpret(code: Any, length: int, v: Any, width: int, count: int) -> None:
    """An instruction is (operation, result, three operands). erfcx and lgamma take x ≥ 0."""
    for step in range(0, 5 * length, 5):
        operation, out = code[step], code[step + 1] * width
        a, b, c = code[step + 2] * width, code[step + 3] * width, code[step + 4] * width
        if operation == ADD:
            for i in range(count):
                v[out + i] = v[a + i] + v[b + i]
        elif operation == SUB:
            for i in range(count):
                v[out + i] = v[a + i] - v[b + i]
        elif operation == MUL:
            for i in range(count):
                v[out + i] = v[a + i] * v[b + i]
        elif operation == DIV:
            for i in range(count):
                v[out + i] = v[a + i] / v[b + i]
        elif operation == WHERE:
            for i in range(count):
                x, y = v[b + i], v[c + i]
                v[out + i] = x if v[a + i] != 0 else y
        elif operation == NEG:
            for i in range(count):
                v[out + i] = -v[a + i]
        elif operation == ABS:
            for i in range(count):
                v[out + i] = abs(v[a + i])
        elif operation == MAX:
            for i in range(count):
                x, y = v[a + i], v[b + i]
                v[out + i] = x if (x > y) | (x != x) else y
        elif operation == MIN:
            for i in range(count):
                x, y = v[a + i], v[b + i]
                v[out + i] = x if (x < y) | (x != x) else y
        elif operation == LT:
            for i in range(count):
                v[out + i] = 1.0 if v[a + i] < v[b + i] else 0.0
        elif operation == LE:
            for i in range(count):
                v[out + i] = 1.0 if v[a + i] <= v[b + i] else 0.0
        elif operation == EQ:
            for i in range(count):
                v[out + i] = 1.0 if v[a + i] == v[b + i] else 0.0
        elif operation == SQRT:
            for i in range(count):
                v[out + i] = math.sqrt(v[a + i])
        elif operation == EXP:
            for i in range(count):
                v[out + i] = _exp(v[a + i])
        elif operation == LOG:
            for i in range(count):
                v[out + i] = _log(v[a + i])
        elif operation == LOG1P:
            for i in range(count):
                v[out + i] = _log1p(v[a + i])
        elif operation == EXPM1:
            for i in range(count):
                x = v[a + i]
                near, far = x * _polynomial(_EXP_SERIES, x), _exp(x) - 1
                v[out + i] = near if abs(x) < 0.5 * math.log(2) else far
        elif operation == ERFCX:
            for i in range(count):
                r = 1 / (v[a + i] + 4)
                v[out + i] = r * _polynomial(_ERFCX_SERIES, 1 - 8 * r)
        elif operation == LGAMMA:
            for i in range(count):
                v[out + i] = _lgamma(v[a + i])
        elif operation == DIGAMMA:
            for i in range(count):
                v[out + i] = _digamma(v[a + i])
        elif operation == TRIGAMMA:
            for i in range(count):
                v[out + i] = _trigamma(v[a + i])
        else:
            for i in range(count):
                x = v[a + i]
                if operation == POW:
                    v[out + i] = x ** v[b + i]
                elif operation == FLOOR:
                    v[out + i] = np.floor(x)
                elif operation == SIN:
                    v[out + i] = math.sin(x)
                elif operation == ATAN:
                    v[out + i] = math.atan(x)
                else:
                    v[out + i] = math.tanh(x) if operation == TANH else math.erf(x)
