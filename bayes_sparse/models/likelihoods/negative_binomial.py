"""The negative binomial likelihood, for counts that vary more than Poisson ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import betainc, expit

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.component import Domain, Parameter
from bayes_sparse.models.formula import Formula, Real, exp, formula, lgamma, log
from bayes_sparse.models.likelihoods.counts import CountLikelihood, averaged
from bayes_sparse.models.special import sigmoid, softplus

STARTING_CONCENTRATION = 3.0


@formula
def _log_kernel(y: Real, z: Real, r: Real) -> Real:
    odds = z - log(r)
    return y * odds - (y + r) * softplus(odds) + lgamma(y + r) - lgamma(r)


@formula
def _derivatives(y: Real, z: Real, theta: Real) -> tuple[Real, ...]:
    r = theta[0]
    share, rest = sigmoid(z - log(r)), sigmoid(log(r) - z)
    return _log_kernel(y, z, r) - lgamma(y + 1), y * rest - r * share, (y + r) * share * rest


negative_binomial_moments, negative_binomial_prox = averaged(_derivatives, "negative_binomial")


@dataclass(frozen=True, eq=False)
class NegativeBinomial(CountLikelihood):
    """Counts with mean μ = exp(z) and variance μ + μ² / concentration."""

    concentration: Parameter = None
    domains: ClassVar = {"concentration": Domain.POSITIVE}

    def distribution(self, z: Any) -> Any:
        from numpyro.distributions import NegativeBinomial2

        return NegativeBinomial2(exp(z), self.concentration)

    def sum_product(self) -> Formula:
        return negative_binomial_moments

    def max_sum(self) -> Formula:
        return negative_binomial_prox

    def log_density(self, row: Sequence[Real], z: Sequence[Real]) -> Real:
        return _log_kernel(row[0], z[0], self.concentration) - row[1]

    def starting(self, noise_variance: float) -> Self:
        return self.fill(concentration=STARTING_CONCENTRATION)

    def dispersion(self) -> float:
        return 1 / self.concentration

    def cdf(self, y: Array, z: Array) -> Array:
        return betainc(self.concentration, y + 1, expit(np.log(self.concentration) - z))
