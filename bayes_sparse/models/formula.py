"""Scalar formulas that are written once and run by NumPy, numba and JAX alike.

A formula is a plain function marked `@formula`. It uses arithmetic, the operations below and
other formulas. It never branches on a value except through `somewhere`, which only skips work.
Loops have fixed lengths.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeAlias, TypeVar

import numpy as np

Real: TypeAlias = Any  # A float under numba; otherwise a NumPy or JAX array, or a symbol.
Formula: TypeAlias = Callable[..., tuple[Real, ...]]
Function = TypeVar("Function", bound=Callable[..., Any])

FORMULAS: list[Callable[..., Any]] = []


def formula(function: Function) -> Function:
    """Let compiled code call `function`. It stays an ordinary Python function."""
    FORMULAS.append(function)
    return function


def is_symbolic(value: object) -> bool:
    """Whether it is an `Expression`, from which the sampler's programs are recorded."""
    return hasattr(value, "operands")


def _library(*values: Real) -> Any:
    for value in values:
        if type(value).__module__.startswith("jax"):
            import jax.numpy

            return jax.numpy
        if is_symbolic(value):
            return sys.modules[type(value).__module__]
    return np


def exp(x: Real) -> Real:
    return _library(x).exp(x)


def log(x: Real) -> Real:
    return _library(x).log(x)


def log1p(x: Real) -> Real:
    return _library(x).log1p(x)


def sqrt(x: Real) -> Real:
    return _library(x).sqrt(x)


def tanh(x: Real) -> Real:
    return _library(x).tanh(x)


def maximum(a: Real, b: Real) -> Real:
    return _library(a, b).maximum(a, b)


def minimum(a: Real, b: Real) -> Real:
    return _library(a, b).minimum(a, b)


def where(condition: Real, a: Real, b: Real) -> Real:
    return _library(condition, a, b).where(condition, a, b)


def _special(name: str, x: Real) -> Real:
    return getattr(
        import_module("scipy.special" if _library(x) is np else "jax.scipy.special"), name
    )(x)


def erfc(x: Real) -> Real:
    return _special("erfc", x)


def lgamma(x: Real) -> Real:
    return _library(x).lgamma(x) if is_symbolic(x) else _special("gammaln", x)


def log_ndtr(x: Real) -> Real:
    """log Φ, outside compiled formulas. Those have `special.positive_normal`."""
    return _library(x).log_ndtr(x) if is_symbolic(x) else _special("log_ndtr", x)


def log_add_exp(a: Real, b: Real) -> Real:
    return maximum(a, b) + log1p(exp(-abs(a - b)))


def somewhere(condition: Real) -> bool:
    """Whether `condition` may hold for any entry. JAX cannot look, so it says yes."""
    return _library(condition) is not np or bool(np.any(condition))
