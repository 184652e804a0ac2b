"""Short formulas for densities that NumPyro computes by a long way round, through betaln."""

from collections.abc import Callable, Mapping

from numpyro import distributions as dist

from bayes_sparse.symbolic.expression import Scalar, lgamma, log, softplus


def _counted(y: Scalar, size: Scalar, logit: Scalar) -> Scalar:
    ways = lgamma(y + size) - lgamma(size) - lgamma(y + 1)
    return ways + y * logit - (y + size) * softplus(logit)


# The names of the parameters, and the log density from the observation and those.
ROW_DENSITIES: Mapping[type, tuple[tuple[str, ...], Callable[..., Scalar]]] = {
    dist.NegativeBinomial2: (
        ("mean", "concentration"),
        lambda y, mean, size: _counted(y, size, log(mean) - log(size)),
    ),
    dist.GammaPoisson: (
        ("concentration", "rate"),
        lambda y, size, rate: _counted(y, size, -log(rate)),
    ),
    dist.NegativeBinomialLogits: (("total_count", "logits"), _counted),
}
