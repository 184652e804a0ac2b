"""The Gaussian likelihood of linear regression."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.component import Domain, Parameter
from bayes_sparse.models.formula import Formula, Real, formula, log
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.special import LOG_SQRT_2PI, log_normal


@formula
def gaussian_noise_moments(y: Real, p: Real, tau_p: Real, theta: Real) -> tuple[Real, ...]:
    tau_s = 1 / (theta[0] ** 2 + tau_p)
    s = (y - p) * tau_s
    return 0.5 * (log(tau_s) - s * (y - p)) - LOG_SQRT_2PI, s, tau_s


@dataclass(frozen=True, eq=False)
class GaussianNoise(Likelihood):
    """p(y) = Normal(y; z, scale²)."""

    scale: Parameter = None
    domains: ClassVar = {"scale": Domain.POSITIVE}

    def distribution(self, z: Any) -> Any:
        from numpyro.distributions import Normal

        return Normal(z, self.scale)

    def sum_product(self) -> Formula:
        return gaussian_noise_moments

    def max_sum(self) -> Formula:
        return gaussian_noise_moments

    def log_density(self, row: Sequence[Real], z: Sequence[Real]) -> Real:
        return log_normal(row[0] - z[0], self.scale)

    def stand_in_curvature(self, log_density: Real, slope: Real, curvature: Real) -> Real:
        return curvature

    def starting(self, noise_variance: float) -> Self:
        return self.fill(scale=noise_variance**0.5)

    def em_update(self, y: Array, p: Array, tau_p: Array, weight: Array) -> dict[str, Any]:
        _, s, tau_s = self.moments(y, p, tau_p)
        squared_error = (self.scale**2 * s) ** 2 + self.scale**2 * tau_p * tau_s
        return {"scale": np.sqrt(np.average(squared_error, weights=weight))}
