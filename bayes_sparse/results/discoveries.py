"""The probability that to select a feature is to be right: that it is in, with its likelier sign.

This is one less the local false sign rate of Stephens (2017).
"""

import numpy as np
from scipy import sparse
from scipy.special import ndtr

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.features.schema import CURVE, LEVEL, NO_FEATURE, PAIR, DesignColumns, Schema
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.structure.regression import Regression


def discovery_probabilities(
    schema: Schema, by_feature: Array, regressions: list[Regression], solved: list[Posterior]
) -> Array:
    """Each feature's inclusion probability, `by_feature`, less the part that is no finding.

    A pair needs both its parts, so they are at least as probable as it is.
    """
    layout = regressions[0].data.layout
    columns = schema.columns.at(layout.columns)
    credited, included = np.zeros((2, schema.n_features))
    own = columns.feature != NO_FEATURE
    for regression, posterior in zip(regressions, solved, strict=True):
        inclusion = layout.by_column(posterior.inclusion)[:, 0]
        believed = _by_column(regression, posterior, columns, inclusion)
        np.maximum.at(included, columns.feature[own], inclusion[own])
        np.maximum.at(credited, columns.feature[own], believed[own])
    share = np.divide(credited, included, out=np.ones_like(credited), where=included > 0)
    discovery = by_feature * np.minimum(share, 1)
    for pair, products in zip(schema.pairs, columns.of_kinds(PAIR), strict=True):
        of_pair = max(layout.by_column(each.inclusion)[products[0], 0] for each in solved)
        np.maximum.at(discovery, schema.columns.feature[pair.columns[:, 0]], of_pair)
    return discovery


def _by_column(
    regression: Regression, posterior: Posterior, columns: DesignColumns, inclusion: Array
) -> Array:
    assert posterior.model and regression.free
    template, layout = regression.model, regression.data.layout
    tuned = np.arange(len(inclusion)) < template.selected.stop // template.likelihood.n_scores
    if regression.free.prior.inclusion is not None or not tuned.any():
        return inclusion
    sureness = layout.by_column(_sign_sureness(posterior)).max(axis=1)
    sureness[np.isin(columns.kind, (LEVEL, CURVE))] = 1  # These have no one sign.
    return np.where(tuned, inclusion * sureness, inclusion)


def _sign_sureness(posterior: Posterior) -> Array:
    """For each weight, the probability of its likelier sign, given that it is included."""
    assert posterior.model
    if not (sample := posterior.sample):
        centre, spread = posterior.slab_moments()
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.nan_to_num(ndtr(np.abs(centre) / spread), nan=0.5)
    draws, size, scores = sample.weights, len(posterior.mean), posterior.model.likelihood.n_scores
    if scores > 1:  # Only the differences between classes are known.
        draws = draws @ sparse.kron(sparse.eye_array(size // scores), np.eye(scores) - 1 / scores)
    draws = sparse.csr_array(draws)
    up, down = (np.bincount(draws.indices, sign * draws.data > 0, size) for sign in (1, -1))
    return np.maximum(up, down) / np.maximum(up + down, 1)
