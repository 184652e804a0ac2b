"""The Gaussian likelihood of linear regression."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import ndtr

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.wording import Doubt
from bayes_sparse.models.component import Domain, Parameter
from bayes_sparse.models.formula import Formula, Real, formula, log
from bayes_sparse.models.likelihoods.base import NOISE_SPREAD, Likelihood
from bayes_sparse.models.special import LOG_SQRT_2PI, log_normal

FEWEST_RESIDUALS = 20
NEARLY_EXACT = (
    1e-3  # With less of y's variance left than this, residuals are the engine's own error.
)


@formula
def gaussian_noise_moments(y: Real, p: Real, tau_p: Real, theta: Real) -> tuple[Real, ...]:
    tau_s = 1 / (theta[0] ** 2 + tau_p)
    s = (y - p) * tau_s
    return 0.5 * (log(tau_s) - s * (y - p)) - LOG_SQRT_2PI, s, tau_s


@dataclass(frozen=True, eq=False)
class GaussianNoise(Likelihood):
    """p(y) = Normal(y; z, scale²)."""

    scale: Parameter = None
    is_quadratic: ClassVar = True
    domains: ClassVar = {"scale": Domain.POSITIVE}
    site_names: ClassVar = {"scale": "noise_scale"}
    spreads: ClassVar = {"scale": NOISE_SPREAD}

    @property
    def noise_scale(self) -> Real:
        return self.scale

    @property
    def noise_precision(self) -> Real:
        return np.nan if self.scale is None else 1 / self.scale**2

    def distribution(self, z: Any) -> Any:
        from numpyro.distributions import Normal

        return Normal(z, self.scale)

    def sum_product(self) -> Formula:
        return gaussian_noise_moments

    def max_sum(self) -> Formula:
        return gaussian_noise_moments

    def log_density(self, row: Sequence[Real], z: Sequence[Real]) -> Real:
        return log_normal(row[0] - z[0], self.scale)

    def proposal_curvature(self, log_density: Real, slope: Real, curvature: Real) -> Real:
        return curvature

    def starting(self, noise_variance: float) -> Self:
        return self.fill(scale=noise_variance**0.5)

    def em_update(self, y: Array, p: Array, tau_p: Array, weight: Array) -> dict[str, Any]:
        _, s, tau_s = self.moments(y, p, tau_p)
        squared_error = (self.scale**2 * s) ** 2 + self.scale**2 * tau_p * tau_s
        return {"scale": np.sqrt(np.average(squared_error, weights=weight))}

    def predictive(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        return mean, variance + self.scale**2

    def cdf(self, y: Array, z: Array) -> Array:
        return ndtr((y - z) / self.scale)

    def misfit(self, y: Array, weight: Array, p: Array, tau_p: Array) -> Doubt | None:
        n, noise = len(y), self.scale**2
        if n < FEWEST_RESIDUALS or noise < NEARLY_EXACT * np.var(y):
            return None
        # τp is capped, or a rare feature that only an outlier has would excuse it.
        residuals = (y - p) / np.sqrt(noise + np.minimum(tau_p, 3 * noise))
        residuals -= np.average(residuals, weights=weight)
        variance, third, fourth = (np.average(residuals**k, weights=weight) for k in (2, 3, 4))
        skew, excess = third / variance**1.5, fourth / variance**2 - 3
        # Large enough to matter, and beyond what one Normal sample in 500 shows.
        if not (abs(skew) > max(1, 3.5 * np.sqrt(6 / n)) or excess > max(3, 6 * np.sqrt(24 / n))):
            return None
        return Doubt(
            "heavy-tails",
            "The residuals are far from Normal (skew {skew:.1f}, excess kurtosis {excess:.1f}), "
            "so a few rows may decide which features are selected.",
            "Use {likelihood:student-t}, or transform y, as by its logarithm.",
            {"skew": float(skew), "excess": float(excess)},
        )
