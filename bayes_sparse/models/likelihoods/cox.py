"""Cox's proportional hazards, for times to an event.

With independent Gamma steps in the baseline hazard under a vague prior, integrating them out leaves
the partial likelihood (Kalbfleisch 1978). Given the baseline, the rows are independent and
Poisson: δz − H exp(z), where δ marks an event and H is the baseline's sum over the row's time at
risk. The formulas read both from one number, y, which is H for an event and −H for a censored row.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.wording import phrase
from bayes_sparse.models.formula import Formula, Real, exp, formula, log, maximum, where
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.likelihoods.poisson import poisson_moments

if TYPE_CHECKING:  # It imports numba, which a prediction does not need.
    from bayes_sparse.models.likelihoods.risk_sets import RiskSets

LEAST_EXPOSURE = 1e-100  # Stands for the 0 of a row that was never at risk at an event.


@formula
def cox_moments(y: Real, p: Real, tau_p: Real, theta: Real) -> tuple[Real, ...]:
    event, shift = where(y > 0, 1.0, 0.0), log(maximum(abs(y), LEAST_EXPOSURE))
    log_z, s, tau_s = poisson_moments(event, p + shift, tau_p, theta)
    return log_z - event * shift, s, tau_s


@dataclass(frozen=True, eq=False)
class Cox(Likelihood):
    """The hazard at time t is h(t) exp(z), for any baseline h. Ties are treated as by Efron."""

    risk_sets: "RiskSets | None" = field(default=None, repr=False)  # Set only during a fit.

    @property
    def coupling(self) -> "RiskSets | None":
        return self.risk_sets

    def sum_product(self) -> Formula:
        return cox_moments

    def outcomes(self, risk: Array, weight: Array) -> Array:
        """y, under the baseline that suits these relative hazards."""
        assert self.risk_sets
        return self.risk_sets.hazard(risk, weight).exposure * (2 * self.risk_sets.event - 1)

    def refitted(self, y: Array, weight: Array, s: Array) -> tuple[Array, float]:
        """One step of EM in the baseline. A row's expected H exp(z) is δ − s."""
        assert self.risk_sets
        sets = self.risk_sets
        risk = np.maximum(sets.event - s, LEAST_EXPOSURE) / np.maximum(abs(y), LEAST_EXPOSURE)
        hazard = sets.hazard(risk, weight)
        return hazard.exposure * (2 * sets.event - 1), float(sets.deaths(weight) @ hazard.log_rate)

    def row_data(self, y: Array) -> Array:
        """δ, H, and what the row's own step of the baseline adds to its log likelihood."""
        return np.array([y > 0, abs(y), 0 * y])

    def row_data_at(self, y: Array, weight: Array, z: Array) -> Array:
        """With these, the rows' sum is the partial likelihood, and their slopes are its own."""
        from bayes_sparse.models.likelihoods.risk_sets import relative_risk

        assert self.risk_sets
        sets = self.risk_sets
        hazard = sets.hazard(relative_risk(z[0]), weight)
        own = sets.event * (hazard.log_rate[sets.left] - z.max())
        return np.array([sets.event, hazard.exposure * np.exp(-z.max()), own])

    def log_density(self, row: Sequence[Real], z: Sequence[Real]) -> Real:
        return row[0] * z[0] - row[1] * exp(z[0]) + row[2]

    def check(self, y: Array) -> NoReturn:
        raise UnsupportedModel(
            f"Cox describes times to an event. {phrase('Use GAMPSurvival for it')}."
        )

    def distribution(self, z: Any) -> NoReturn:
        raise UnsupportedModel("Cox needs times and events. Use bs.models.spike_slab_cox for it.")
