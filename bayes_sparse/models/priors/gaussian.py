"""The Gaussian prior: ridge, or ℓ2."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.component import Domain, Parameter
from bayes_sparse.models.formula import Formula, Real, formula, log1p
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.models.special import log_normal


@formula
def gaussian_moments(h: Real, A: Real, theta: Real) -> tuple[Real, ...]:
    prior_variance = theta[0] ** 2
    variance = prior_variance / (1 + A * prior_variance)
    mean = variance * h
    return 0.5 * (mean * h - log1p(A * prior_variance)), mean, variance, 1 + 0 * mean


@dataclass(frozen=True, eq=False)
class Gaussian(Prior):
    """p(w) = Normal(w; 0, scale²). In max-sum, the penalty w² / (2 scale²)."""

    scale: Parameter = None
    has_normal_slab: ClassVar = True
    scale_powers: ClassVar = {"scale": 1}
    domains: ClassVar = {"scale": Domain.POSITIVE}

    def sites(self) -> Any:
        import numpyro

        return numpyro.sample("w", numpyro.distributions.Normal(0.0, self.scale))

    def sum_product(self) -> Formula:
        return gaussian_moments

    def max_sum(self) -> Formula:
        return gaussian_moments

    def second_moment(self) -> Real:
        return self.scale**2

    def log_slab(self, w: Real) -> Real:
        return log_normal(w, self.scale)

    def matching(self, sparsity: float, second_moment: float) -> Self:
        return self.fill(scale=second_moment**0.5)

    def em_update(self, h: Array, A: Array, free: tuple[str, ...]) -> dict[str, Any]:
        _, mean, variance, _ = self.moments(h, A)
        return {"scale": np.sqrt(np.mean(mean**2 + variance))}
