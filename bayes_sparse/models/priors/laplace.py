"""The Laplace prior: lasso, or ℓ1."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.component import Domain, Parameter
from bayes_sparse.models.formula import Formula, Real, formula, log
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.models.special import folded_normal, soft_threshold


@formula
def laplace_moments(h: Real, A: Real, theta: Real) -> tuple[Real, ...]:
    log_z, mean, variance, _ = folded_normal(h, A, theta[0])
    return log_z + log(theta[0] / 2), mean, variance, 1 + 0 * mean


@formula
def laplace_prox(h: Real, A: Real, theta: Real) -> tuple[Real, ...]:
    return soft_threshold(h, A, theta[0])


@dataclass(frozen=True, eq=False)
class Laplace(Prior):
    """p(w) = (rate / 2) exp(−rate |w|). In max-sum, the penalty rate |w|."""

    rate: Parameter = None
    scale_powers: ClassVar = {"rate": -1}
    domains: ClassVar = {"rate": Domain.POSITIVE}

    def sites(self) -> Any:
        import numpyro

        return numpyro.sample("w", numpyro.distributions.Laplace(0.0, 1 / self.rate))

    def sum_product(self) -> Formula:
        return laplace_moments

    def max_sum(self) -> Formula:
        return laplace_prox

    def second_moment(self) -> Real:
        return 2 / self.rate**2

    def log_slab(self, w: Real) -> Real:
        return log(self.rate / 2) - self.rate * abs(w)

    def matching(self, sparsity: float, second_moment: float) -> Self:
        return self.fill(rate=(2 / second_moment) ** 0.5)

    def em_update(self, h: Array, A: Array, free: tuple[str, ...]) -> dict[str, Any]:
        return {"rate": 1 / folded_normal(h, A, self.rate)[3].mean()}
