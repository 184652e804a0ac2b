"""Whether the chains' draws are precise enough to stop."""

from dataclasses import dataclass

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.wording import Doubt
from bayes_sparse.posterior.convergence import (
    USUAL,
    Mixing,
    check_mixing,
    r_hat_and_ess,
    unconverged,
)
from bayes_sparse.posterior.sample import Sample

# The largest Monte Carlo error of an inclusion probability, so that being off by 0.1 is rare. A
# mean may err by twice this in posterior deviations, which is 280 effective draws.
TOLERANCE = 0.03
WATCHED = 30  # The most uncertain features, and as many of the strongest, stand for the rest.


@dataclass(frozen=True)
class Precision:
    """The stopping rule's figures, and the Monte Carlo errors that `tol` bounds."""

    mixing: Mixing
    inclusion_error: float
    mean_error: float  # In posterior deviations.
    tol: float

    @classmethod
    def of(cls, sample: Sample, starts: Array, tol: float) -> "Precision":
        """Each feature is judged by its first weight, which `starts` gives."""
        mean, variance, frequency = (each[starts] for each in sample.moments())
        doubt, strength = frequency * (1 - frequency), frequency * mean**2 / (variance + 1e-300)
        watched = np.union1d(*(np.argsort(-by)[:WATCHED] for by in (doubt, strength)))
        watched = watched[frequency[watched] > 0]
        w, frequency = sample.weights[:, starts[watched]].toarray(), frequency[watched]
        w /= np.abs(w).max(axis=0, initial=1e-300)  # In any units, squares must not overflow.
        by_chain = w.reshape(sample.n_chains, sample.size // sample.n_chains, -1)
        _, ess = r_hat_and_ess(by_chain != 0, ranked=False)
        inclusion_variance = frequency * (1 - frequency) / np.nan_to_num(ess, nan=sample.size)
        # A rarer feature's few visits say little of mixing, and `inclusion_error` covers it.
        weights = by_chain[..., frequency > 0.1]
        positions = sample.positions.reshape(*by_chain.shape[:2], -1)
        mixing = check_mixing({"weights": weights, "hyperparameters": positions}, USUAL)
        _, ess = r_hat_and_ess(by_chain[..., frequency > 0.5], ranked=False)
        least_ess = np.nanmin(ess, initial=sample.size)
        return cls(mixing, float(inclusion_variance.max(initial=0) ** 0.5), least_ess**-0.5, tol)

    @property
    def inclusion_shortfall(self) -> float:
        return (self.inclusion_error / self.tol) ** 2

    @property
    def shortfall(self) -> float:
        """How many times as long the chains need to be."""
        of_means = (self.mean_error / (2 * self.tol)) ** 2
        return max(self.mixing.shortfall, self.inclusion_shortfall, of_means)

    def doubt(self) -> Doubt:
        failures = self.mixing.failures
        for what, error, limit in (
            ("an inclusion probability", self.inclusion_error, self.tol),
            ("a standardised weight", self.mean_error, 2 * self.tol),
        ):
            if error > limit:
                failures.append(f"{what} has a Monte Carlo error of {error:.3f} (limit {limit:g})")
        remedy = "Predictions are less affected. To run longer, give {max_time} a larger value."
        return unconverged("gibbs", ", ".join(failures), remedy)
