"""Any scalar prior, by quadrature over a table of its log density."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.component import Domain, Parameter
from bayes_sparse.models.formula import Formula, Real, formula
from bayes_sparse.models.priors.spike import SpikeAndSlab, add_spike
from bayes_sparse.models.priors.table import pulled_moments


@formula
def tabulated_prior_moments(h: Real, A: Real, theta: Real) -> tuple[Real, ...]:
    """For scalars only. `theta` holds the sparsity, a typical w² and the slab's table."""
    A = max(A, 1e-6 / theta[1])  # At A = 0 the variance may be infinite.
    log_z, mean, variance = pulled_moments(theta[2:], 0.0, h, A)
    if theta[0] == 1:
        return log_z, mean, variance, 1.0
    return add_spike(theta[0], log_z, 1.0, mean, variance)


@dataclass(frozen=True, eq=False)
class TabulatedPrior(SpikeAndSlab):
    """p(w) = (1 − sparsity) δ(w) + sparsity slab(w).

    `tables` holds the slab's log density: one row for all the weights, or one row for each.
    """

    tables: Array
    sparsity: Parameter = 1.0
    domains: ClassVar = {"sparsity": Domain.PROBABILITY}

    def theta(self) -> Array:
        rows = max(len(self.tables), np.size(self.sparsity))
        theta = np.empty((2 + self.tables.shape[1], rows))
        theta[0], theta[1], theta[2:] = self.sparsity, self._typical_square, self.tables.T
        return theta if rows > 1 else theta[:, 0]

    def sum_product(self) -> Formula:
        return tabulated_prior_moments

    def moments(self, h: Real, A: Real) -> tuple[Real, ...]:
        apply = np.vectorize(tabulated_prior_moments, signature="(),(),(p)->(),(),(),()")
        return apply(np.asarray(h, float), np.asarray(A, float), self.theta().T.copy())

    def second_moment(self) -> Real:
        return self.sparsity * self._typical_square

    @cached_property
    def _typical_square(self) -> Array:
        """The mean square of the slab's quantiles at ±1 standard deviation of a Gaussian."""
        nodes, values, _ = np.split(self.tables, 3, axis=1)
        density = np.exp(values - values.max(axis=1, keepdims=True))
        mass = np.cumsum(np.diff(nodes) * (density[:, 1:] + density[:, :-1]), axis=1)
        cells = [(mass < level * mass[:, -1:]).sum(axis=1, keepdims=True) for level in (0.16, 0.84)]
        return np.mean(np.take_along_axis(nodes[:, 1:], np.hstack(cells), axis=1) ** 2, axis=1)
