"""The spike-and-slab prior with a Laplace slab."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.component import Domain, Parameter
from bayes_sparse.models.formula import Formula, Real, formula, log
from bayes_sparse.models.priors.spike import (
    SpikeAndSlab,
    add_spike,
    em_sparsity,
    slab_second_moment,
    spike_sites,
)
from bayes_sparse.models.special import folded_normal


@formula
def bernoulli_laplace_moments(h: Real, A: Real, theta: Real) -> tuple[Real, ...]:
    log_z, mean, variance, _ = folded_normal(h, A, theta[1])
    return add_spike(theta[0], log_z, theta[1] / 2, mean, variance)


@dataclass(frozen=True, eq=False)
class BernoulliLaplace(SpikeAndSlab):
    """p(w) = (1 − sparsity) δ(w) + sparsity (rate / 2) exp(−rate |w|)."""

    sparsity: Parameter = None
    rate: Parameter = None
    scale_powers: ClassVar = {"rate": -1}
    domains: ClassVar = {"sparsity": Domain.PROBABILITY, "rate": Domain.POSITIVE}

    def sites(self) -> Any:
        from numpyro.distributions import Laplace

        return spike_sites(self.sparsity, Laplace(0.0, 1 / self.rate))

    def sum_product(self) -> Formula:
        return bernoulli_laplace_moments

    def second_moment(self) -> Real:
        return 2 * self.sparsity / self.rate**2

    def log_slab(self, w: Real) -> Real:
        return log(self.rate / 2) - self.rate * abs(w)

    def matching(self, sparsity: float, second_moment: float) -> Self:
        slab = slab_second_moment(self.sparsity, sparsity, second_moment)
        return self.fill(sparsity=sparsity, rate=(2 / slab) ** 0.5)

    def em_update(self, h: Array, A: Array, free: tuple[str, ...]) -> dict[str, Any]:
        inclusion, magnitude = self.moments(h, A)[3], folded_normal(h, A, self.rate)[3]
        return {
            "sparsity": em_sparsity(inclusion),
            "rate": inclusion.sum() / (inclusion @ magnitude),
        }
