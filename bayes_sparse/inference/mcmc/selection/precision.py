"""Whether the chains' draws are precise enough to stop."""

from dataclasses import dataclass

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.posterior.mixing import r_hat_and_ess
from bayes_sparse.posterior.sample import Sample

# The largest Monte Carlo error of an inclusion probability, so that being off by 0.1 is rare. A
# mean may err by twice this in posterior deviations, which is 280 effective draws.
TOLERANCE = 0.03
# What reviewers ask of every parameter (Vehtari and others 2021, for one chain's worth of draws).
MAX_R_HAT, LEAST_ESS = 1.05, 100
WATCHED = 30  # The most uncertain features, and as many of the strongest, stand for the rest.


@dataclass(frozen=True)
class Precision:
    r_hat: float = np.nan
    ess: float = np.nan
    inclusion_error: float = np.nan
    shortfall: float = np.inf  # How many times as long the chains need to be.

    @classmethod
    def of(cls, sample: Sample, starts: Array, tol: float) -> "Precision":
        """Each feature is judged by its first weight, which `starts` gives."""
        mean, variance, frequency = (each[starts] for each in sample.moments())
        doubt, strength = frequency * (1 - frequency), frequency * mean**2 / (variance + 1e-300)
        watched = np.union1d(*(np.argsort(-by)[:WATCHED] for by in (doubt, strength)))
        watched = watched[frequency[watched] > 0]
        w, frequency = sample.weights[:, starts[watched]].toarray(), frequency[watched]
        w /= np.abs(w).max(axis=0, initial=1e-300)  # In any units, squares must not overflow.
        is_common = frequency > 0.1  # A rarer feature's few visits say little of mixing.
        values = np.hstack([w != 0, w[:, is_common], sample.positions])
        r_hat, ess = r_hat_and_ess(values.reshape(sample.n_chains, -1, values.shape[1]), False)
        of_indicators, of_weights, of_rest = np.split(
            np.nan_to_num(ess, nan=sample.size), np.cumsum([len(watched), is_common.sum()])
        )
        error = np.sqrt(frequency * (1 - frequency) / of_indicators).max(initial=0)
        r_hat[: len(watched)][~is_common] = 1
        worst = float(np.nanmax(r_hat, initial=1))
        least = of_weights[frequency[is_common] > 0.5].min(initial=sample.size)
        shortfall = max(
            (error / tol) ** 2,
            (2 * tol) ** -2 / least,
            LEAST_ESS / of_rest.min(),
            # Chains that are wholly apart have an infinite R-hat, however soon they may meet.
            min(worst - 1, 1) / (MAX_R_HAT - 1),
        )
        return cls(worst, float(min(least, of_rest.min())), float(error), float(shortfall))

    def doubt(self) -> str:
        return (
            "The sampler's chains did not converge within their budget: R-hat is up to "
            f"{self.r_hat:.2f}, the least effective sample size is {self.ess:.0f}, and an "
            f"inclusion probability has a Monte Carlo error of {self.inclusion_error:.2f}. "
            "Predictions are less affected. To run longer, give max_time a larger value."
        )
