"""Predictions for new rows. X is already encoded and checked.

Every kind of prediction goes through `by_batches`, and differs only in what it makes of the scores.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse
from scipy.special import expit, log_expit, logsumexp, ndtr, ndtri, softmax

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.wording import row_of
from bayes_sparse.features.schema import (
    GROUP,
    LEVEL,
    SECOND_LEVEL,
)
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.posterior.prediction import PREDICTING_DRAWS, NewLevels, NewRows, standard_score
from bayes_sparse.results.fitted import Fitted
from bayes_sparse.results.training_range import warn_of_strays

if TYPE_CHECKING:
    from bayes_sparse.models.likelihoods.base import Likelihood

PREDICTED_ENTRIES = 4_000_000  # Rows are predicted in batches of about this many numbers.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(41)
_BISECTIONS = 50
# A score's draws are pooled in bins between these quantiles, which are finest in the tails.
_BIN_EDGES = ndtr(np.linspace(-3, 3, 49))
SURELY_IN = 0.95


def by_batches(
    fitted: Fitted,
    X: Matrix,
    groups: Any,
    predict: Callable[[NewRows, slice], Array],
    kinship: Array | None = None,
) -> Array:
    """`predict` takes some rows in the posterior's coordinates, and their positions in X."""
    schema, layout, limits = fitted.schema, fitted.layout, fitted.training_range
    if limits:
        warn_of_strays(limits, schema, X)
    codes = schema.group_codes(groups, X.shape[0])
    # Under a log link, the slightest chance of an effect far beyond a feature's range would swamp
    # the mean. So a feature that may have no effect is not followed there.
    has_log_link = fitted.response.classes is None and _likelihood(fitted).is_discrete
    is_unsure = (fitted.inclusion < SURELY_IN)[schema.columns.feature[: schema.n_encoded]]

    def predicted(batch: slice) -> Array:
        part, own = X[batch], [code[batch] for code in codes]
        if has_log_link and limits:
            part = limits.held(part, is_unsure)
        related = None if kinship is None else kinship[batch]
        new_levels = _new_levels(fitted, part, own)
        return predict(NewRows(schema.design(part, own), layout, new_levels, related), batch)

    first = fitted.posteriors[0]
    rank = len(first.covariance.signs) if first.covariance else 1
    width = (PREDICTING_DRAWS if first.sample else rank) * _likelihood(fitted).n_scores
    stored = X.nnz if sparse.issparse(X) else X.size
    size = max(1, int(PREDICTED_ENTRIES / (stored / X.shape[0] + width)))
    with np.errstate(all="ignore"):
        parts = [predicted(slice(at, at + size)) for at in range(0, X.shape[0], size)]
    return _finite(np.concatenate(parts))


def log_odds(fitted: Fitted, X: Matrix, groups: Any = None, kinship: Array | None = None) -> Array:
    """Of each class against the rest, or with two classes of the second: (rows, classes or 1)."""

    def of_batch(rows: NewRows, _: slice) -> Array:
        if fitted.response.is_ordered:
            return _ordered_log_odds(rows, fitted.posteriors[0]).T
        odds = np.vstack([_log_odds(rows, each) for each in fitted.posteriors]).T
        return odds + fitted.response.centre

    odds = by_batches(fitted, X, groups, of_batch, kinship)
    if fitted.response.class_factors is None:
        return odds
    # Class weights multiply each class's odds, as a change in how common it is would.
    shift = np.log(np.maximum(fitted.response.class_factors, 1e-300))
    if odds.shape[1] == 1:
        return odds + (shift[1] - shift[0])
    return _against_the_rest((log_expit(odds) + shift).T).T


def _ordered_log_odds(rows: NewRows, posterior: Posterior) -> Array:
    """(classes, rows), with the cutpoints at their posterior mean."""
    assert posterior.model
    likelihood = posterior.model.likelihood
    marks = np.eye(len(likelihood.theta()) + 1)
    if posterior.sample:
        z = rows.draws(posterior)
        logs = [logsumexp(likelihood.log_density([*mark], [*z]), axis=1) for mark in marks]
    else:
        mean, variance = rows.posterior_scores(posterior)
        logs = [likelihood.moments(k + 0 * mean, mean, variance)[0] for k in range(len(marks))]
    return _against_the_rest(np.array(logs))


def _log_odds(rows: NewRows, posterior: Posterior) -> Array:
    """(scores, rows)"""
    assert posterior.model
    likelihood: Any = posterior.model.likelihood  # Binary, or multinomial.
    if calibration := posterior.calibration:
        members = [rows.posterior_scores(posterior), *map(rows.scores, calibration.others)]
        logits = calibration.log_odds([standard_score(*member) for member in members])
        return logits[None] if logits.ndim == 1 else _against_the_rest(logits)
    if not posterior.sample:
        mean, variance = rows.posterior_scores(posterior)
        if mean.ndim == 2:
            return _against_the_rest(standard_score(mean, variance))
        return likelihood.log_odds(mean, variance)[None]
    logits = rows.draws(posterior)
    if likelihood.n_scores == 1:
        logits = np.array([likelihood.noisy_log_weight(sign * logits[0]) for sign in (-1, 1)])
    odds = _against_the_rest(logsumexp(logits - logsumexp(logits, axis=0), axis=2))
    return odds[1:] if likelihood.n_scores == 1 else odds


def probabilities(
    fitted: Fitted, X: Matrix, groups: Any = None, kinship: Array | None = None
) -> Array:
    odds = log_odds(fitted, X, groups, kinship)
    if odds.shape[1] == 1:
        return expit(np.hstack([-odds, odds]))
    return softmax(log_expit(odds), axis=1)


def scores(fitted: Fitted, X: Matrix, groups: Any = None, kinship: Array | None = None) -> Array:
    """Each row's score, before any offset: (rows, 2) for a Normal's mean and variance.

    A count's mean is exp(score), which a skewed score puts far from a Normal's. So where counts
    have draws, a row is given by the bins of its own: (rows, bins).
    """
    posterior, centre = fitted.posteriors[0], fitted.response.centre

    def binned(rows: NewRows, _: slice) -> Array:
        assert posterior.sample
        z = np.sort(rows.draws(posterior)[0], axis=1)
        starts, counts = _bins(fitted)
        return np.logaddexp.reduceat(z, starts, axis=1) - np.log(counts)  # Keeps the mean count.

    def moments(rows: NewRows, _: slice) -> Array:
        return np.column_stack(rows.posterior_scores(posterior))

    if _is_by_draws(fitted):
        return by_batches(fitted, X, groups, binned, kinship) + centre
    return by_batches(fitted, X, groups, moments, kinship) + np.array([centre, 0])


def mean_scores(
    fitted: Fitted, X: Matrix, groups: Any = None, kinship: Array | None = None
) -> Array:
    """The first column of `scores`, for amounts. It takes one product, and no draws."""
    schema, layout, posterior = fitted.schema, fitted.layout, fitted.posteriors[0]
    if fitted.training_range:
        warn_of_strays(fitted.training_range, schema, X)
    design = schema.design(X, schema.group_codes(groups, X.shape[0]))
    own, intercept = np.split(posterior.mean, [len(layout.columns)])
    weights = np.bincount(layout.columns, own / layout.scale, design.shape[1])
    with np.errstate(all="ignore"):
        mean = design @ weights - layout.centre @ weights[layout.columns]
    if kinship is not None and posterior.background:
        mean += (kinship @ posterior.background.duals)[:, 0]
    return _finite(mean + (intercept.sum() + fitted.response.centre))


def _likelihood(fitted: Fitted) -> "Likelihood":
    return fitted.models[0].likelihood


def _is_by_draws(fitted: Fitted) -> bool:
    return _likelihood(fitted).is_discrete and fitted.posteriors[0].sample is not None


def _bins(fitted: Fitted) -> tuple[Array, Array]:
    """Where each bin starts among a row's sorted draws, and how many it holds."""
    sample = fitted.posteriors[0].sample
    assert sample
    size = min(sample.size, PREDICTING_DRAWS)
    starts = np.unique((size * _BIN_EDGES).astype(int))
    return starts, np.diff(starts, append=size)


def _nodes(fitted: Fitted, of_scores: Array, offset: Array | float | None) -> tuple[Array, Array]:
    """Values of each row's score, (rows, nodes), and the probability of each node."""
    if _is_by_draws(fitted):
        z, weights = of_scores, _bins(fitted)[1]
    else:
        z, weights = of_scores[:, :1] + np.sqrt(of_scores[:, 1:]) * _NODES, _WEIGHTS
    return z + np.reshape(0.0 if offset is None else offset, (-1, 1)), weights / weights.sum()


def outcome_moments(
    fitted: Fitted, of_scores: Array, offset: Array | float | None
) -> tuple[Array, Array]:
    with np.errstate(over="ignore", invalid="ignore"):
        if _is_by_draws(fitted):
            z, weights = _nodes(fitted, of_scores, offset)
            means, variances = _likelihood(fitted).predictive(z, 0 * z)
            mean = means @ weights
            variance = (variances + (means - mean[:, None]) ** 2) @ weights
        else:
            centre = of_scores[:, 0] + (0.0 if offset is None else offset)
            mean, variance = _likelihood(fitted).predictive(centre, of_scores[:, 1])
    return _finite(mean), np.sqrt(variance)


def interval(fitted: Fitted, of_scores: Array, offset: Array | float | None, level: float) -> Array:
    """Central quantiles of the predictive distribution, by bisection: (rows, 2)."""
    likelihood, goal = _likelihood(fitted), np.array([1 - level, 1 + level]) / 2
    mean, deviation = (each[:, None] for each in outcome_moments(fitted, of_scores, offset))
    if likelihood.is_gaussian:
        return mean + deviation * ndtri(goal)
    z, weights = _nodes(fitted, of_scores, offset)

    def is_enough(y: Array) -> Array:
        y = np.floor(y) if likelihood.is_discrete else y
        below = likelihood.cdf(
            np.maximum(y, 0)[..., None] if likelihood.is_discrete else y[..., None], z[:, None]
        )
        return (below @ weights >= goal) & ((y >= 0) | (not likelihood.is_discrete))

    reach = np.where(np.isfinite(deviation), deviation, fitted.response.unit) * np.ones(2)
    for _ in range(_BISECTIONS):
        if not (is_short := is_enough(mean - reach) | ~is_enough(mean + reach)).any():
            break
        reach = np.where(is_short, 4 * reach, reach)
    low, high = mean - reach, mean + reach
    for _ in range(_BISECTIONS):
        enough = is_enough(middle := (low + high) / 2)
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        if likelihood.is_discrete and np.all(high - low < 1):
            break
    return np.floor(high) if likelihood.is_discrete else high


def _against_the_rest(logits: Array) -> Array:
    """From (classes, rows). The leading class is done apart, since 1 − p would round to 0."""
    leads = np.arange(len(logits))[:, None] == logits.argmax(axis=0)
    top, rest = logits.max(axis=0), logsumexp(np.where(leads, -np.inf, logits), axis=0)
    others = np.exp(rest - top) + 1 - np.exp(logits - top)
    return logits - np.where(leads, rest, top + np.log(np.where(leads, 1, others)))


def _new_levels(fitted: Fitted, X: Matrix, codes: list[Array]) -> NewLevels | None:
    """A level that training lacked is encoded as an average of the levels, so it marks none."""
    layout, marks, pooling = fitted.layout, [], []
    for columns in fitted.schema.columns.of_kinds(LEVEL, SECOND_LEVEL):
        top = X[:, columns].max(axis=1)
        top = top.toarray().ravel() if sparse.issparse(top) else top
        has_two = fitted.schema.columns.kind[columns[0]] == SECOND_LEVEL
        marks.append((top < 1) & ((top > 0) | (not has_two)))
        # The one weight of two levels is their difference, with twice the variance of either.
        pooling.append(
            np.isin(layout.columns, columns) / layout.scale**2 / (len(columns) + has_two)
        )
    by_factor = fitted.schema.columns.of_kinds(GROUP)
    for factor, columns, code in zip(fitted.schema.factors, by_factor, codes, strict=True):
        marks.append((code < 0) * factor.multipliers(X) ** 2)
        pooling.append(np.isin(layout.columns, columns) / len(columns))
    if not np.any(marks):
        return None
    padded = np.pad(pooling, ((0, 0), (0, int(layout.intercept))))
    return NewLevels(np.transpose(marks) * 1.0, padded)


def _finite(result: Array) -> Array:
    if not np.isfinite(result).all():
        row = row_of(np.argwhere(~np.isfinite(result))[0, 0], "X")
        raise ValueError(
            f"The score of {row} overflows, since the row is so far from the training data. "
            "Check its units."
        )
    return result
