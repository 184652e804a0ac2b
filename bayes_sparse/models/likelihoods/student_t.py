"""Student's t likelihood, for regression with outliers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import stdtr

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.wording import option
from bayes_sparse.models.component import Domain, Parameter
from bayes_sparse.models.formula import Formula, Real, exp, formula, lgamma, log, log1p, sqrt
from bayes_sparse.models.likelihoods.base import NOISE_SPREAD, Likelihood
from bayes_sparse.models.special import LOG_SQRT_2PI, merge

NODES = 40
USUAL_DF = 4.0  # Lange, Little and Taylor (1989) found it to serve many data sets.


@formula
def student_t_moments(y: Real, p: Real, tau_p: Real, theta: Real) -> tuple[Real, ...]:
    """The noise is Normal with a Gamma precision. This is a trapezoid rule in its logarithm."""
    square, half, miss = theta[0] ** 2, theta[1] / 2, y - p
    low = log(half / (half + miss * miss / (2 * square))) - 12 / half - 4 / sqrt(half)
    spacing = (log1p(6 / sqrt(half) + 14 / half) - low) / (NODES - 1)
    log_z, s, curvature = -1e300, 0.0, 0.0
    for node in range(NODES):
        u = low + node * spacing
        precision = 1 / (square * exp(-u) + tau_p)
        log_part = half * (u - exp(u)) + 0.5 * (log(precision) - precision * miss * miss)
        log_z, s, curvature, _ = merge(
            (log_z, s, curvature), (log_part, precision * miss, -precision)
        )
    return log_z + log(spacing) + half * log(half) - lgamma(half) - LOG_SQRT_2PI, s, -curvature


@dataclass(frozen=True, eq=False)
class StudentT(Likelihood):
    """p(y) ∝ (1 + ((y − z) / scale)² / df)^(−(df + 1) / 2)."""

    scale: Parameter = None
    df: Parameter = USUAL_DF
    domains: ClassVar = {"scale": Domain.POSITIVE, "df": Domain.POSITIVE}
    site_names: ClassVar = {"scale": "noise_scale"}
    spreads: ClassVar = {"scale": NOISE_SPREAD}

    @property
    def noise_scale(self) -> Real:
        return self.scale

    def distribution(self, z: Any) -> Any:
        from numpyro import distributions

        return distributions.StudentT(self.df, z, self.scale)

    def sum_product(self) -> Formula:
        return student_t_moments

    def max_sum(self) -> Formula:
        raise UnsupportedModel(
            "max-sum needs a proximal map, and StudentT has no unique one, because its loss is not "
            f"convex. Use {option('mode', 'sum-product')}."
        )

    def log_density(self, row: Sequence[Real], z: Sequence[Real]) -> Real:
        half, width = (self.df + 1) / 2, self.df * self.scale**2
        constant = lgamma(half) - lgamma(self.df / 2) - 0.5 * log(np.pi * width)
        return constant - half * log1p((row[0] - z[0]) ** 2 / width)

    def derivatives(self, row: Sequence[Real], z: Sequence[Real], gradient: Any) -> Any:
        # In place of the curvature, which turns negative, the weight of reweighted least squares.
        weight = (self.df + 1) / (self.df * self.scale**2 + (row[0] - z[0]) ** 2)
        return self.log_density(row, z), [weight * (row[0] - z[0])], [weight]

    def starting(self, noise_variance: float) -> Self:
        return self.fill(scale=noise_variance**0.5, df=USUAL_DF)

    def centre_and_unit(self, y: Array, weight: Array, offset: Array) -> tuple[float, float]:
        # Outliers must not set the prior's scale, so the outer twentieths are pulled in.
        rest = y - offset
        kept = np.clip(
            rest, *np.quantile(rest, [0.05, 0.95], weights=weight, method="inverted_cdf")
        )
        return super().centre_and_unit(kept if np.ptp(kept) else rest, weight, 0 * offset)

    def predictive(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        return mean, variance + (self.scale**2 * self.df / (self.df - 2) if self.df > 2 else np.inf)

    def cdf(self, y: Array, z: Array) -> Array:
        return stdtr(self.df, (y - z) / self.scale)
