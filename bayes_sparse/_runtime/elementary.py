"""Special functions for compiled loops, to within a few units of rounding.

A call to the C library would keep a loop from using vector instructions. erfcx and the gamma
functions take x ≥ 0.
"""

import math
from functools import partial
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable
from scipy import special

from bayes_sparse._runtime.numba_internals import cgutils, intrinsic

_OPTIONS: Any = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
_inline = register_jitable(forceinline=True, **_OPTIONS)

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


@intrinsic
def _reinterpret(_: Any, value: Any) -> Any:
    """A float's bits as an integer, or the reverse."""
    other = numba.int64 if value == numba.float64 else numba.float64

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(other))

    return other(value), generate


@intrinsic
def _polynomial(_: Any, coefficients: Any, x: Any) -> Any:
    """Estrin's scheme, whose products do not wait for each other. The highest power comes first."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        terms, power = cgutils.unpack_tuple(builder, values[0])[::-1], values[1]
        while len(terms) > 1:
            products = [builder.fmul(high, power, flags=("contract",)) for high in terms[1::2]]
            sums = map(partial(builder.fadd, flags=("contract",)), products, terms[::2])
            terms, power = [*sums, *terms[2 * len(products) :]], builder.fmul(power, power)
        return terms[0]

    return numba.float64(coefficients, numba.float64), generate


@_inline
def exp(x: float) -> float:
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
def log(x: float) -> float:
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
def log1p(x: float) -> float:
    u = 1 + x
    lost = x - (u - 1)
    return log(u) + (lost / u if abs(lost) > 0 else 0.0)


@_inline
def lgamma(x: float) -> float:
    is_small = x < _STIRLING_FROM
    product = x
    for k in range(1, _STIRLING_FROM):
        product *= x + k
    y = x + _STIRLING_FROM if is_small else x
    r = 1 / y
    value = (y - 0.5) * log(y) - y + 0.5 * math.log(2 * math.pi)
    return value + r * _polynomial(_LGAMMA_SERIES, r * r) - log(product if is_small else 1.0)


@_inline
def digamma(x: float) -> float:
    is_small = x < _STIRLING_FROM
    product, slope = x, 1.0
    for k in range(1, _STIRLING_FROM):
        product, slope = product * (x + k), slope * (x + k) + product
    y = x + _STIRLING_FROM if is_small else x
    r = 1 / y
    value = log(y) - 0.5 * r - r * r * _polynomial(_DIGAMMA_SERIES, r * r)
    return value - (slope / product if is_small else 0.0)


@_inline
def trigamma(x: float) -> float:
    total = 0.0
    for k in range(_STIRLING_FROM):
        total += 1 / ((x + k) * (x + k))
    r = 1 / (x + _STIRLING_FROM)
    return total + r * (1 + r * (0.5 + r * _polynomial(_TRIGAMMA_SERIES, r * r)))


@_inline
def expm1(x: float) -> float:
    near, far = x * _polynomial(_EXP_SERIES, x), exp(x) - 1
    return near if abs(x) < 0.5 * math.log(2) else far


@_inline
def erfcx(x: float) -> float:
    r = 1 / (x + 4)
    return r * _polynomial(_ERFCX_SERIES, 1 - 8 * r)


@_inline
def erfc(x: float) -> float:
    tail = erfcx(abs(x)) * exp(-x * x)
    return 2 - tail if x < 0 else tail
