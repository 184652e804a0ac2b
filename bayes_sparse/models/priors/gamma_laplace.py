"""The Gamma–Laplace hierarchy: each weight has a Laplace rate of its own."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.component import Domain, Parameter
from bayes_sparse.models.formula import (
    Formula,
    Real,
    exp,
    formula,
    log,
    log1p,
    maximum,
    sqrt,
    where,
)
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.models.special import folded_normal, merge

NODES = 48
STARTING_ALPHA = 3.0


@formula
def _over_rates(h: Real, A: Real, theta: Real) -> tuple[Real, ...]:
    """The log mass, mean and variance of w, then E[rate] and E[log rate].

    A trapezoid rule in log rate. Given w the rate is Gamma(α + 1, β + |w|), so the nodes span
    that distribution's tails for every plausible |w|.
    """
    alpha, beta = theta[0], theta[1]
    shape = alpha + 1
    A = maximum(A, 1e-6 * (alpha / beta) ** 2)  # At A = 0 the variance may be infinite.
    largest = abs(h) / A + 3 / sqrt(A)
    smallest = maximum((abs(h) - shape / beta) / A - 6 / sqrt(A), 0.0)
    low = log(shape / (beta + largest)) - 11 / shape - 4.5 / sqrt(shape)
    high = log((shape + 6 * sqrt(shape) + 11) / (beta + smallest))
    spacing = (high - low) / (NODES - 1)
    log_z, mean, variance, mean_rate, mean_log_rate = -1e300, 0.0, 0.0, 0.0, 0.0
    for node in range(NODES):
        log_rate = low + node * spacing
        rate = exp(log_rate)
        log_part, part_mean, part_variance, _ = folded_normal(h, A, rate)
        log_z, mean, variance, share = merge(
            (log_z, mean, variance),
            (log_part + shape * log_rate - beta * rate, part_mean, part_variance),
        )
        mean_rate = mean_rate + share * (rate - mean_rate)
        mean_log_rate = mean_log_rate + share * (log_rate - mean_log_rate)
    return log_z + log(spacing / 2) + theta[2], mean, variance, mean_rate, mean_log_rate


@formula
def gamma_laplace_moments(h: Real, A: Real, theta: Real) -> tuple[Real, ...]:
    log_z, mean, variance, _, _ = _over_rates(h, A, theta)
    return log_z, mean, variance, 1 + 0 * mean


@formula
def log_sum_prox(h: Real, A: Real, theta: Real) -> tuple[Real, ...]:
    shape, beta = theta[0] + 1, theta[1]
    A = maximum(A, 1e-12 * (shape / beta) ** 2)
    discriminant = maximum((abs(h) + A * beta) ** 2 - 4 * A * shape, 0.0)
    size = maximum(abs(h) - A * beta + sqrt(discriminant), 0.0) / (2 * A)
    gain = abs(h) * size - 0.5 * A * size * size - shape * log1p(size / beta)
    active = where(gain > 0, 1.0, 0.0)  # The penalty is not convex, so 0 may beat the local peak.
    slope = active / maximum(A - shape / (beta + size) ** 2, 1e-3 * A)
    return active * gain, active * where(h > 0, size, -size), slope, active


@dataclass(frozen=True, eq=False)
class GammaLaplace(Prior):
    """rate ~ Gamma(shape alpha, rate beta) and w ~ Laplace(rate), for each weight.

    Together, p(w) = α β^α / (2 (β + |w|)^(α+1)). In max-sum, the log-sum penalty.
    """

    alpha: Parameter = None
    beta: Parameter = None
    scale_powers: ClassVar = {"beta": 1}
    domains: ClassVar = {"alpha": Domain.POSITIVE, "beta": Domain.POSITIVE}

    def theta(self) -> Array:
        """α, β and the log of the Gamma density's constant."""
        from scipy.special import gammaln

        alpha, beta = super().theta()
        return np.array([alpha, beta, alpha * np.log(beta) - gammaln(alpha)])

    def sites(self) -> Any:
        import numpyro
        from numpyro.distributions import Gamma, Laplace

        rate = numpyro.sample("rate", Gamma(self.alpha, self.beta))
        return numpyro.sample("w", Laplace(0.0, 1 / rate))

    def sum_product(self) -> Formula:
        return gamma_laplace_moments

    def max_sum(self) -> Formula:
        return log_sum_prox

    def second_moment(self) -> Real:
        return 2 * (self.beta / self.alpha) ** 2

    def log_slab(self, w: Real) -> Real:
        return log(self.alpha / (2 * self.beta)) - (self.alpha + 1) * log1p(abs(w) / self.beta)

    def matching(self, sparsity: float, second_moment: float) -> Self:
        rate = (2 / second_moment) ** 0.5
        alpha = STARTING_ALPHA if self.beta is None else rate * self.beta
        return self.fill(alpha=alpha, beta=(alpha if self.alpha is None else self.alpha) / rate)

    def em_update(self, h: Array, A: Array, free: tuple[str, ...]) -> dict[str, Any]:
        from scipy.optimize import brentq
        from scipy.special import digamma

        rate, log_rate = (values.mean() for values in _over_rates(h, A, self.theta())[3:])

        def slope(log_alpha: float) -> float:
            log_beta = log_alpha - np.log(rate) if "beta" in free else np.log(self.beta)
            return log_beta + log_rate - digamma(np.exp(log_alpha))

        alpha = self.alpha
        if "alpha" in free:
            alpha = np.exp(12.0 if slope(12.0) > 0 else brentq(slope, -20.0, 12.0))
        return {"alpha": alpha, "beta": alpha / rate}
