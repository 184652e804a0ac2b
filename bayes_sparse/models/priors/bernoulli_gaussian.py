"""The spike-and-slab prior with a Gaussian slab."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.component import Domain, Parameter
from bayes_sparse.models.formula import Formula, Real, formula, sqrt
from bayes_sparse.models.priors.spike import (
    SpikeAndSlab,
    add_spike,
    em_sparsity,
    slab_second_moment,
    spike_sites,
)
from bayes_sparse.models.special import log_normal


@formula
def bernoulli_gaussian_moments(h: Real, A: Real, theta: Real) -> tuple[Real, ...]:
    slab_variance = theta[1] ** 2
    shrink = 1 / (1 + A * slab_variance)
    variance = shrink * slab_variance
    mean = variance * h
    return add_spike(theta[0], 0.5 * mean * h, sqrt(shrink), mean, variance)


@dataclass(frozen=True, eq=False)
class BernoulliGaussian(SpikeAndSlab):
    """p(w) = (1 − sparsity) δ(w) + sparsity Normal(w; 0, slab_scale²).

    `sparsity` is the prior probability that a weight is not 0: one number, or one per feature.
    """

    sparsity: Parameter = None
    slab_scale: Parameter = None
    has_normal_slab: ClassVar = True
    scale_powers: ClassVar = {"slab_scale": 1}
    domains: ClassVar = {"sparsity": Domain.PROBABILITY, "slab_scale": Domain.POSITIVE}

    def sites(self) -> Any:
        from numpyro.distributions import Normal

        return spike_sites(self.sparsity, Normal(0.0, self.slab_scale))

    def sum_product(self) -> Formula:
        return bernoulli_gaussian_moments

    def second_moment(self) -> Real:
        return self.sparsity * self.slab_scale**2

    def log_slab(self, w: Real) -> Real:
        return log_normal(w, self.slab_scale)

    def matching(self, sparsity: float, second_moment: float) -> Self:
        slab = slab_second_moment(self.sparsity, sparsity, second_moment)
        return self.fill(sparsity=sparsity, slab_scale=slab**0.5)

    def em_update(self, h: Array, A: Array, free: tuple[str, ...]) -> dict[str, Any]:
        _, mean, variance, inclusion = self.moments(h, A)
        return {
            "sparsity": em_sparsity(inclusion),
            "slab_scale": np.sqrt(np.sum(mean**2 + variance) / inclusion.sum()),
        }
