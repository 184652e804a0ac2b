"""The Poisson likelihood for counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import pdtr

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.wording import Doubt
from bayes_sparse.models.formula import Formula, Real, exp, formula, lgamma
from bayes_sparse.models.likelihoods.counts import CountLikelihood, averaged

OVERDISPERSED = 2.0  # Error bars are then too narrow by about √2.


@formula
def _derivatives(y: Real, z: Real, theta: Real) -> tuple[Real, ...]:
    mean = exp(z)
    return y * z - mean - lgamma(y + 1), y - mean, mean


poisson_moments, poisson_prox = averaged(_derivatives, "poisson")


@dataclass(frozen=True, eq=False)
class Poisson(CountLikelihood):
    """p(y) = μ^y exp(−μ) / y!, with μ = exp(z)."""

    has_fixed_spread: ClassVar[bool] = True

    def distribution(self, z: Any) -> Any:
        from numpyro import distributions

        return distributions.Poisson(exp(z))

    def sum_product(self) -> Formula:
        return poisson_moments

    def max_sum(self) -> Formula:
        return poisson_prox

    def log_density(self, row: Sequence[Real], z: Sequence[Real]) -> Real:
        return row[0] * z[0] - exp(z[0]) - row[1]

    def cdf(self, y: Array, z: Array) -> Array:
        return pdtr(y, np.exp(z))

    def misfit(self, y: Array, weight: Array, p: Array, tau_p: Array) -> Doubt | None:
        mean, variance = self.predictive(p, tau_p)
        ratio = np.average((y - mean) ** 2 / variance, weights=weight)
        if not ratio > max(OVERDISPERSED, 1 + 5 * np.sqrt(2 / len(y))):
            return None
        return Doubt(
            "overdispersed",
            "The counts vary {ratio:.1f} times as much as a Poisson model allows, so its error "
            "bars and inclusion probabilities are overconfident.",
            "Use {likelihood:negative-binomial}.",
            {"ratio": float(ratio)},
        )
