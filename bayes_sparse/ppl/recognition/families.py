"""Each latent site as a function of a standard variable on the real line, its position.

A location or scale moves out of the prior and into the function. That is why the centred and the
non-centred spelling of a hierarchy give the same graph.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from numpyro import distributions as dist

from bayes_sparse.symbolic.expression import Scalar, exp, lgamma, log, log1p, sigmoid, softplus


class Standard(NamedTuple):
    """Functions of the position t and then of `parameters`. `log_slope` is log |d value / dt|."""

    kind: str
    parameters: tuple[str, ...]
    value: Callable[..., Scalar]
    log_slope: Callable[..., Scalar]
    log_density: Callable[..., Scalar] | None = None  # Of t. By default the site's own is used.
    shape: str | None = None  # The one parameter that `log_density` takes.


def normal(t: Scalar) -> Scalar:
    return -0.5 * (t * t) - 0.5 * math.log(2 * math.pi)


def laplace(t: Scalar) -> Scalar:
    return -abs(t) - math.log(2)


def student(t: Scalar, df: Scalar = 1.0) -> Scalar:
    constant = lgamma(0.5 * (df + 1)) - lgamma(0.5 * df) - 0.5 * log(math.pi * df)
    return constant - 0.5 * (df + 1) * log1p(t * t / df)


def log_gamma(t: Scalar, shape: Scalar = 1.0) -> Scalar:
    """Of the logarithm of a Gamma variable with a mean of 1."""
    return shape * (t - exp(t)) + (shape * log(shape) - lgamma(shape))


def _located(kind: str, density: Callable[..., Scalar], shape: str | None = None) -> Standard:
    return Standard(
        kind,
        ("loc", "scale"),
        lambda t, loc, scale: loc + scale * t,
        lambda t, loc, scale: log(scale),
        density,
        shape,
    )


def _positive(
    kind: str,
    parameters: tuple[str, ...],
    size: Callable[..., Scalar],
    density: Callable[..., Scalar],
    sign: float = 1.0,
) -> Standard:
    return Standard(
        kind,
        parameters,
        lambda t, *given: size(*given) * exp(sign * t),
        lambda t, *given: log(size(*given)) + sign * t,
        density,
        "concentration" if "concentration" in parameters else None,
    )


_GAMMA = ("concentration", "rate")
STANDARD: Mapping[type, Standard] = {
    dist.Normal: _located("Normal", normal),
    dist.Laplace: _located("Laplace", laplace),
    dist.Cauchy: _located("Student-t", student),
    dist.StudentT: _located("Student-t", student, "df"),
    dist.HalfNormal: _positive(
        "half-Normal", ("scale",), lambda s: s, lambda t: math.log(2) + normal(exp(t)) + t
    ),
    dist.HalfCauchy: _positive(
        "half-Cauchy",
        ("scale",),
        lambda s: s,
        lambda t: math.log(2 / math.pi) + t - softplus(2 * t),
    ),
    dist.Exponential: _positive("Gamma", ("rate",), lambda rate: 1 / rate, log_gamma),
    dist.Gamma: _positive("Gamma", _GAMMA, lambda shape, rate: shape / rate, log_gamma),
    dist.InverseGamma: _positive(
        "Gamma", _GAMMA, lambda shape, rate: rate / shape, log_gamma, -1.0
    ),
    dist.LogNormal: Standard(
        "log-Normal",
        ("loc", "scale"),
        lambda t, loc, scale: exp(loc + scale * t),
        lambda t, loc, scale: loc + scale * t + log(scale),
        normal,
    ),
}
# The kinds that are Normal given a scale, and whose position is therefore a weight.
SCALE_MIXTURES = ("Normal", "Laplace", "Student-t")

# Any other scalar distribution, by the bounds that its support has.
BY_BOUNDS: Mapping[tuple[str, ...], Standard] = {
    (): Standard("other", (), lambda t: t, lambda t: 0.0),
    ("lower_bound",): Standard("other", ("lower_bound",), lambda t, a: a + exp(t), lambda t, a: t),
    ("upper_bound",): Standard("other", ("upper_bound",), lambda t, b: b - exp(t), lambda t, b: t),
    ("lower_bound", "upper_bound"): Standard(
        "other",
        ("lower_bound", "upper_bound"),
        lambda t, a, b: a + (b - a) * sigmoid(t),
        lambda t, a, b: log(b - a) - softplus(t) - softplus(-t),
    ),
}


# Short formulas for densities that NumPyro computes by a long way round, through betaln.
def _counted(y: Scalar, size: Scalar, logit: Scalar) -> Scalar:
    ways = lgamma(y + size) - lgamma(size) - lgamma(y + 1)
    return ways - y * softplus(-logit) - size * softplus(logit)


def _at_rate(y: Scalar, size: Scalar, rate: Scalar) -> Scalar:
    return _counted(y, size, -log(rate))


# The names of the parameters, and the log density from the observation and those.
ROW_DENSITIES: Mapping[type, tuple[tuple[str, ...], Callable[..., Scalar]]] = {
    dist.NegativeBinomial2: (("concentration", "rate"), _at_rate),
    dist.GammaPoisson: (("concentration", "rate"), _at_rate),
    dist.NegativeBinomialLogits: (("total_count", "logits"), _counted),
}
