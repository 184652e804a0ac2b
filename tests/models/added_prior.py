"""A prior that the package lacks, written as one of its own would be."""

from dataclasses import dataclass
from typing import ClassVar

from bayes_sparse.models.component import Domain
from bayes_sparse.models.formula import formula, log1p
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.models.special import log_normal


@formula
def shifted_moments(h, A, theta):
    centre, variance = theta[0], 1 / (1 + A)
    mean = variance * (h + centre)
    return 0.5 * (mean * (h + centre) - centre**2 - log1p(A)), mean, variance, 1 + 0 * mean


@dataclass(frozen=True, eq=False)
class Shifted(Prior):
    """p(w) = Normal(w; centre, 1)."""

    centre: float = 3.0
    domains: ClassVar = {"centre": Domain.POSITIVE}

    def sites(self):
        import numpyro

        return numpyro.sample("w", numpyro.distributions.Normal(self.centre, 1.0))

    def sum_product(self):
        return shifted_moments

    def log_slab(self, w):
        return log_normal(w - self.centre, 1.0)
