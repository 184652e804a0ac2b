"""Any scalar likelihood, by quadrature over a table of each row's log likelihood."""

import math
from dataclasses import dataclass

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.formula import Formula, Real, formula
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.priors.table import pulled_moments


@formula
def tabulated_likelihood_moments(row: Real, p: Real, tau_p: Real, theta: Real) -> tuple[Real, ...]:
    """For scalars only. `theta` holds the length of a table, then each row's table."""
    length = int(theta[0])
    table = theta[1 + int(row) * length :][:length]
    # s and τs are differences divided by τp. Below this they would be rounding error.
    middle = length // 6
    tau_p = max(tau_p, 1e-4 * (table[middle + 1] - table[middle]) ** 2)
    log_z, shift, variance = pulled_moments(table, p, 0.0, 1 / tau_p)
    log_z -= 0.5 * math.log(2 * math.pi * tau_p)
    return log_z, shift / tau_p, (1 - variance / tau_p) / tau_p


@dataclass(frozen=True, eq=False)
class TabulatedLikelihood(Likelihood):
    """Row i's log likelihood as a function of z is `tables[i]`. Engines get i in place of y."""

    tables: Array

    def theta(self) -> Array:
        return np.concatenate([[self.tables.shape[1]], self.tables.ravel()])

    def sum_product(self) -> Formula:
        return tabulated_likelihood_moments

    def moments(self, y: Real, p: Real, tau_p: Real) -> tuple[Real, ...]:
        apply = np.vectorize(tabulated_likelihood_moments, excluded={3}, otypes="ddd")
        return apply(y, np.asarray(p, float), np.asarray(tau_p, float), self.theta())
