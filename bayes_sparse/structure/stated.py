"""A prior and a likelihood that are known only by the formula of their log density.

The sampler reads the formula. GAMP and EP integrate over a table of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.component import Domain, Parameter
from bayes_sparse.models.formula import Formula, Real
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.likelihoods.tabulated import (
    TabulatedLikelihood,
    tabulated_likelihood_moments,
)
from bayes_sparse.models.priors.spike import SpikeAndSlab
from bayes_sparse.models.priors.table import tabulate
from bayes_sparse.models.priors.tabulated import TabulatedPrior, tabulated_prior_moments
from bayes_sparse.symbolic.expression import where
from bayes_sparse.symbolic.program import Program


@dataclass(frozen=True, eq=False)
class StatedPrior(SpikeAndSlab):
    """`program` goes from (w, *position) to the slab's log density, its bounds and its scale."""

    program: Program
    position: Parameter = ()
    sparsity: Parameter = 1.0
    domains: ClassVar = {"sparsity": Domain.PROBABILITY, "position": Domain.REAL}

    @cached_property
    def tables(self) -> Array:
        return self._tabulated(np.array(self.position, dtype=float))

    def _tabulated(self, position: Array) -> Array:
        _, low, high, _ = self.program([0.0, *position])
        return tabulate(lambda w: self.program([w, *position])[0], 1, low, high)

    def theta(self) -> Array:
        return TabulatedPrior(self.tables, self.sparsity).theta()

    def sum_product(self) -> Formula:
        return tabulated_prior_moments

    def moments(self, h: Real, A: Real) -> tuple[Real, ...]:
        return TabulatedPrior(self.tables, self.sparsity).moments(h, A)

    def second_moment(self) -> Real:
        return TabulatedPrior(self.tables, self.sparsity).second_moment()

    def slab_variance(self) -> Real:
        origin = np.zeros(len(self.position))
        typical = float(TabulatedPrior(self._tabulated(origin)).second_moment()[0])
        scale, at_origin = (
            self.program.inline([0.0, *self.position])[3],
            self.program([0, *origin])[3],
        )
        return typical / float(at_origin) ** 2 * scale**2

    def log_slab(self, w: Real) -> Real:
        value, low, high, _ = self.program.inline([w, *self.position])
        is_bounded = (low, high) != (-np.inf, np.inf)
        return where((w > low) * (w < high), value, -np.inf) if is_bounded else value

    def by_column(self) -> dict[str, Array]:
        return {"sparsity": self.sparsity} if np.ndim(self.sparsity) else {}


@dataclass(frozen=True, eq=False)
class StatedLikelihood(Likelihood):
    """`program` goes from (z, *a column of data, *position) to the log density.

    Engines are given the number of a row's column in place of y.
    """

    program: Program
    data: Array
    position: Parameter = ()
    domains: ClassVar = {"position": Domain.REAL}

    @cached_property
    def _tabulated(self) -> TabulatedLikelihood:
        def log_density(z: Array) -> Array:
            return self.program([z, *self.data, *self.position])[0]

        return TabulatedLikelihood(tabulate(log_density, self.data.shape[1]))

    def theta(self) -> Array:
        return self._tabulated.theta()

    def sum_product(self) -> Formula:
        return tabulated_likelihood_moments

    def moments(self, y: Real, p: Real, tau_p: Real) -> tuple[Real, ...]:
        return self._tabulated.moments(y, p, tau_p)

    def predictive(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """NaN, since the formula does not say what the outcome is."""
        return np.full_like(mean, np.nan), np.full_like(mean, np.nan)

    def row_data(self, y: Array) -> Array:
        return np.ascontiguousarray(self.data[:, y.astype(int)])

    def log_density(self, row: Sequence[Real], z: Sequence[Real]) -> Real:
        return self.program.inline([*z, *row, *self.position])[0]
