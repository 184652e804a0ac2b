"""The elastic net prior: ℓ1 and ℓ2 together."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.component import Domain, Parameter
from bayes_sparse.models.formula import Formula, Real, formula, log_ndtr, sqrt
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.models.special import folded_normal, log_normal, positive_normal, soft_threshold


@formula
def elastic_net_moments(h: Real, A: Real, theta: Real) -> tuple[Real, ...]:
    log_z, mean, variance, _ = folded_normal(h, A + theta[1], theta[0])
    return log_z - theta[2], mean, variance, 1 + 0 * mean


@formula
def elastic_net_prox(h: Real, A: Real, theta: Real) -> tuple[Real, ...]:
    return soft_threshold(h, A + theta[1], theta[0])


@dataclass(frozen=True, eq=False)
class ElasticNet(Prior):
    """p(w) ∝ exp(−rate |w| − precision w² / 2)."""

    rate: Parameter = None
    precision: Parameter = None
    scale_powers: ClassVar = {"rate": -1, "precision": -2}
    domains: ClassVar = {"rate": Domain.POSITIVE, "precision": Domain.POSITIVE}

    def theta(self) -> Array:
        """The rate, the precision and the log normaliser."""
        rate, precision = super().theta()
        return np.array([rate, precision, folded_normal(0.0, precision, rate)[0]])

    def sites(self) -> Any:
        import numpyro

        return numpyro.sample("w", _distribution()(self.rate, self.precision))

    def sum_product(self) -> Formula:
        return elastic_net_moments

    def max_sum(self) -> Formula:
        return elastic_net_prox

    def slab_variance(self) -> Real:
        return 1 / (self.precision + self.rate**2 / 2)

    def log_slab(self, w: Real) -> Real:
        root = sqrt(self.precision)
        cut = self.rate / root
        return log_normal(abs(w) + cut / root, 1 / root) - log_ndtr(-cut) - np.log(2)

    def matching(self, sparsity: float, second_moment: float) -> Self:
        unit = float(ElasticNet(1.0, 1.0).second_moment()[0])
        return self.fill(rate=(unit / second_moment) ** 0.5, precision=unit / second_moment)

    def em_update(self, h: Array, A: Array, free: tuple[str, ...]) -> dict[str, Any]:
        from scipy.optimize import minimize

        _, mean, variance, magnitude = folded_normal(h, A + self.precision, self.rate)
        size, energy = magnitude.mean(), np.mean(mean**2 + variance)

        def loss(logs: Array) -> float:
            trial = replace(self, **dict(zip(free, np.exp(logs), strict=True)))
            rate, precision, log_normaliser = trial.theta()
            return rate * size + precision * energy / 2 + log_normaliser

        # The loss has no minimum when the weights look purely Gaussian or purely Laplace.
        typical = {"rate": -np.log(size), "precision": -np.log(energy)}
        bounds = [(typical[name] - 7, typical[name] + 3) for name in free]
        start = np.clip(np.log([getattr(self, name) for name in free]), *np.transpose(bounds))
        best = minimize(loss, start, bounds=bounds, tol=1e-12).x
        return dict(zip(free, np.exp(best), strict=True))


@cache
def _distribution() -> type:
    """NumPyro has no elastic net. The class is made on first use, so that JAX loads late."""
    import jax
    import jax.numpy as jnp
    from numpyro.distributions import Distribution, constraints

    class ElasticNetDistribution(Distribution):
        arg_constraints = {"rate": constraints.positive, "precision": constraints.positive}  # noqa: RUF012
        support = constraints.real

        def __init__(self, rate: Any, precision: Any) -> None:
            self.rate, self.precision = jnp.broadcast_arrays(rate, precision)
            super().__init__(batch_shape=jnp.shape(self.rate))

        def log_prob(self, value: Any, intermediates: Any = None) -> Any:
            log_normaliser = folded_normal(0.0, self.precision, self.rate)[0]
            return -self.rate * jnp.abs(value) - self.precision * value**2 / 2 - log_normaliser

        def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
            # |w| is a Normal cut at 0. Newton's method inverts its log survival function, which
            # is concave, from the exponential's quantile. That holds however far out the cut is.
            signed = jax.random.laplace(key, sample_shape + self.batch_shape)
            cut = self.rate / jnp.sqrt(self.precision)
            _, hazard, log_hazard, _, _ = positive_normal(-cut)
            size = jnp.abs(signed) / hazard
            for _ in range(8):
                _, hazard, log_here, _, _ = positive_normal(-cut - size)
                drop = size * (cut + size / 2) + log_here - log_hazard
                size = size - (drop - jnp.abs(signed)) / hazard
            return jnp.sign(signed) * size / jnp.sqrt(self.precision)

    return ElasticNetDistribution
