"""Reasons, in words, not to trust a fit."""

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.errors import ApproximationWarning, warn
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.posterior.selection import Neighbours

# Against MCMC, GAMP's error bars hold up at a correlation of 0.5 and are 3 times too narrow at 0.9.
STRONG_CORRELATION = 0.75
DUPLICATE = 0.9999


class NotConverged(ApproximationWarning, ConvergenceWarning):
    """Either of its parents' filters catches it."""


def of_correlation(
    neighbours: Neighbours, posteriors: list[Posterior], requested: str, sample: Matrix
) -> list[str]:
    if all(posterior.engine == "ep" for posterior in posteriors):
        return []
    correlation = neighbours.typical_correlation()
    by_chance = np.sqrt(2 * np.log(sample.shape[1] + 1) / sample.shape[0])
    if correlation <= max(STRONG_CORRELATION, by_chance):
        return []
    why = "EP was too costly here or did not converge" if requested == "auto" else "EP would not be"
    return [
        f"The leading features are strongly correlated with others (typically {correlation:.2f}), "
        f"so GAMP's error bars and inclusion probabilities are overconfident; {why}. Predictions "
        "are less affected. Try engine='ep', on fewer features if need be."
    ]


def of_duplicates(neighbours: Neighbours, inclusion: Array, names: Array | None) -> list[str]:
    lopsided = [g for g in neighbours.groups(inclusion, DUPLICATE) if np.ptp(inclusion[g]) > 0.2]
    if not lopsided:
        return []
    listed = "; ".join(str((g if names is None else names[g]).tolist()) for g in lopsided[:5])
    return [
        f"These features duplicate each other, yet their inclusion probabilities differ: {listed}. "
        "Read each group as one feature (see feature_groups_), or drop the copies."
    ]


def announce(doubts: list[str], converged: bool) -> None:
    if doubts and converged:
        warn(" ".join(doubts))
    elif doubts:
        advice = " Raise max_iter, or use a less sparse prior or another engine."
        warn(" ".join(doubts) + advice, NotConverged)
