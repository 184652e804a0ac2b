"""The probability that to select a feature is to be right.

Where the slab is hard to tell from the spike, as among rare words, inclusion probabilities stay at
the prior's, and passing a threshold is no finding. Two things mend that. A weight counts only if
its sign is right, as in the local false sign rate (Stephens 2017). And a fit that predicts no
better than a constant is not believed when it says that more than one feature matters, so each
feature's own evidence must then outweigh their number, much as in Bonferroni's correction.
A sparsity that the user gave is taken at its word.
"""

import numpy as np
from scipy import sparse
from scipy.special import expit, logit, ndtr

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.features.schema import CURVE, LEVEL, NO_FEATURE, DesignColumns, Schema
from bayes_sparse.fitting.held_out import fails_to_predict
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.structure.regression import Regression

_CERTAIN = 1 - 1e-12  # So that odds stay finite.


def discovery_probabilities(
    schema: Schema, by_feature: Array, regressions: list[Regression], solved: list[Posterior]
) -> Array:
    """Each feature's inclusion probability, `by_feature`, less the part that is no finding."""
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
    return by_feature * np.minimum(share, 1)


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
    before = layout.by_column(posterior.model.prior_inclusion())[:, 0]
    believed = inclusion
    sceptical = min(regression.free.sparsity, 1 / (len(columns.starts) + 1))
    if before[0] > sceptical and fails_to_predict(regression, posterior):
        odds, prior_odds = (logit(np.minimum(p, _CERTAIN)) for p in (inclusion, before))
        believed = expit(odds - prior_odds + logit(sceptical))
    return np.where(tuned, believed * sureness, inclusion)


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
