"""A likelihood that the package lacks, written as one of its own would be."""

from dataclasses import dataclass
from typing import ClassVar

from bayes_sparse.models.component import Domain
from bayes_sparse.models.formula import formula, log
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.special import LOG_SQRT_2PI, log_normal


@formula
def amplified_moments(y, p, tau_p, theta):
    gain = theta[0]
    precision, miss = 1 / (1 + gain**2 * tau_p), y - gain * p
    log_z = 0.5 * (log(precision) - precision * miss**2) - LOG_SQRT_2PI
    return log_z, gain * precision * miss, gain**2 * precision


@dataclass(frozen=True, eq=False)
class Amplified(Likelihood):
    """p(y) = Normal(y; gain × z, 1)."""

    gain: float = 0.5
    domains: ClassVar = {"gain": Domain.POSITIVE}

    def distribution(self, z):
        from numpyro.distributions import Normal

        return Normal(self.gain * z, 1.0)

    def sum_product(self):
        return amplified_moments

    def log_density(self, row, z):
        return log_normal(row[0] - self.gain * z[0], 1.0)

    def predictive(self, mean, variance):
        return self.gain * mean, self.gain**2 * variance + 1
