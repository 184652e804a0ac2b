"""Short formulas for densities that NumPyro computes by a long way round, through betaln."""

from collections.abc import Callable, Mapping

from numpyro import distributions as dist

from bayes_sparse.symbolic.expression import Scalar, lgamma, log, softplus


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
