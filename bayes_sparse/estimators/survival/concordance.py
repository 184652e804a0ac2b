"""Harrell's concordance, in n log n time."""

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.jit import kernel
from bayes_sparse.estimators.survival.follow_up import FollowUp
from bayes_sparse.models.likelihoods.risk_sets import RiskSets

_REMOVE, _ADD_CENSORED, _COMPARE, _ADD_EVENT = range(4)  # What happens at one time, in order.


def concordance(follow_up: FollowUp, score: Array, weight: Array) -> float:
    """The share of pairs in which the row whose event came first has the higher score.

    A pair is an event and a row of its stratum that was then at risk and outlasted it. Equal
    scores count a half. NaN if there is no pair.
    """
    sets, ranks = RiskSets.of(*follow_up.arrays()), np.unique(score, return_inverse=True)[1]
    used = np.flatnonzero(sets.left > sets.entered)
    events = used[sets.event[used] > 0]
    rows = np.concatenate([used, used, events])
    slots = np.concatenate([sets.entered[used], sets.left[used], sets.left[events]])
    adding = np.where(sets.event[used], _ADD_EVENT, _ADD_CENSORED)
    actions = np.concatenate([0 * used + _REMOVE, adding, 0 * events + _COMPARE])
    order = np.lexsort([actions, -slots])  # Backward in time.
    right, pairs = _counted(actions[order], ranks[rows[order]], weight[rows[order]], len(score))
    return right / pairs if pairs > 1e-9 * weight.max() ** 2 else np.nan


@kernel
def _counted(actions: Array, ranks: Array, weight: Array, size: int) -> tuple[float, float]:
    """Fenwick's tree holds the weight of the rows at risk, by the rank of their score."""
    tree, at_risk, right, pairs = np.zeros(size + 1), 0.0, 0.0, 0.0
    for a in range(len(actions)):
        if actions[a] == _COMPARE:
            for end in (ranks[a], ranks[a] + 1):  # Without its equals, and with them.
                k = end
                while k:
                    right, k = right + weight[a] * tree[k] / 2, k - (k & -k)
            pairs += weight[a] * at_risk
        else:
            change, k = -weight[a] if actions[a] == _REMOVE else weight[a], ranks[a] + 1
            at_risk += change
            while k <= size:
                tree[k], k = tree[k] + change, k + (k & -k)
    return right, pairs
