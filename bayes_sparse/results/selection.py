"""Which features a fit selects, and its credible sets. All are positions in X."""

from collections.abc import Iterable

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import warn
from bayes_sparse._runtime.wording import option
from bayes_sparse.posterior.selection import COVERAGE, all_sets
from bayes_sparse.results.fitted import Fitted

NEARLY_AS_PROBABLE = 0.75  # As the leader of its credible set, and so selected with it.


def support(fitted: Fitted, threshold: float, top_k: int | None, fdr: float | None) -> Array:
    """A mask: the top k, or the most that keep the expected false share within `fdr`, or else
    those whose discovery probability is above `threshold`."""
    if top_k is None and fdr is None:
        return _above(fitted, threshold)
    weights, discovery = fitted.weights, fitted.discovery
    strength = np.abs(weights.mean) / np.where(weights.deviation > 0, weights.deviation, np.inf)
    order = np.lexsort([-strength.max(axis=0), -(fitted.inclusion if fdr is None else discovery)])
    count = len(order) if top_k is None else top_k
    if fdr is not None:
        false_share = np.cumsum(1 - discovery[order]) / np.arange(1, len(order) + 1)
        count = min(count, int(np.sum(false_share <= fdr)))
    mask = np.zeros(len(order), bool)
    mask[order[:count]] = True
    return mask


def _above(fitted: Fitted, threshold: float) -> Array:
    inclusion, mask = fitted.inclusion, fitted.discovery > threshold
    # Features that share one role must not be lost, or told apart by chance, for sharing it.
    for members in _shared_sets(fitted) if threshold <= COVERAGE else ():
        mask[members[inclusion[members] > NEARLY_AS_PROBABLE * inclusion[members].max()]] = True
    return mask


def credible_sets(fitted: Fitted) -> list[Array]:
    inclusion = fitted.inclusion * fitted.priors[0].has_spike
    inclusion[fitted.schema.forced] = 0
    return all_sets(inclusion, _shared_sets(fitted))


def feature_groups(fitted: Fitted) -> list[Array]:
    """Features that matter as a group, but are nearly interchangeable."""
    return _as_features(fitted, (group for each in fitted.posteriors for group in each.groups))


def _shared_sets(fitted: Fitted) -> list[Array]:
    """The sets of several features."""
    sets = _as_features(fitted, (s for each in fitted.posteriors for s in each.shared_sets))
    if fitted.schema.curves:  # A feature that is sure to be in, by either term, is a set by itself.
        sets = [members for members in sets if fitted.inclusion[members].max() < COVERAGE]
    return sets


def _as_features(fitted: Fitted, sets: Iterable[Array]) -> list[Array]:
    """From sets of columns, each set once."""
    features = (fitted.schema.columns.feature[columns] for columns in sets)
    return list({tuple(members): np.unique(members) for members in features}.values())


def warn_if_unchecked(fitted: Fitted) -> None:
    """If the selection rests on an approximation."""
    engines = sorted({each.engine.upper() for each in fitted.posteriors if each.engine != "gibbs"})
    if engines and fitted.priors[0].has_spike and fitted.schema.selectable(fitted.layout.columns):
        from bayes_sparse.fitting.doubts import CONFIRM_ELSEWHERE  # These load numba.
        from bayes_sparse.fitting.policy.regression import resists_sampling

        remedy = f"Before you publish it, fit with {option('engine', 'gibbs')}."
        if resists_sampling(fitted.inclusion, fitted.n_rows):
            remedy = CONFIRM_ELSEWHERE
        warn(
            f"This list of features is unchecked: it comes from the {' and '.join(engines)} "
            "approximation, and not from the exact sampler. "
            f"{remedy} To accept the approximation, choose its engine by name."
        )
