"""Predictions as plain functions of an estimator's fitted attributes.

X is already encoded and checked. The command line calls these without importing scikit-learn.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse
from scipy.special import expit, log_expit, logsumexp, ndtr, ndtri, softmax

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.estimators.glm.curves import with_curves
from bayes_sparse.estimators.glm.factors import indicators, new_codes
from bayes_sparse.estimators.glm.terms import GROUP, LEVEL, SECOND_LEVEL, Terms
from bayes_sparse.estimators.glm.training_range import warn_of_strays
from bayes_sparse.posterior.prediction import PREDICTING_DRAWS, NewLevels, NewRows, standard_score
from bayes_sparse.structure.layout import beside

if TYPE_CHECKING:
    from bayes_sparse.estimators.glm.base import GAMPEstimator
    from bayes_sparse.estimators.glm.classifier import GAMPClassifier
    from bayes_sparse.estimators.glm.regressor import GAMPRegressor

PREDICTED_ENTRIES = 4_000_000  # Rows are predicted in batches of about this many numbers.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(41)
_BISECTIONS = 50
# A score's draws are pooled in bins between these quantiles, which are finest in the tails.
_BIN_EDGES = ndtr(np.linspace(-3, 3, 49))
SURELY_IN = 0.95


def log_odds(fitted: "GAMPClassifier", X: Matrix, groups: Any = None) -> Array:
    """Of each class against the rest, or with two classes of the second: (rows, classes or 1)."""

    def of_target(rows: NewRows, k: int) -> Array:
        posterior, calibration = fitted.posteriors_[k], fitted.calibrations_[k]
        if calibration or not posterior.sample:
            own = rows.posterior_scores(posterior, fitted.mode == "max-sum")
        if calibration:
            members = [own, *map(rows.scores, calibration.others)]
            found = calibration.log_odds([standard_score(*member) for member in members])
            return found[None] if found.ndim == 1 else _against_the_rest(found)
        likelihood = fitted.likelihood_[k] if len(fitted.classes_) > 2 else fitted.likelihood_
        if not posterior.sample and own[0].ndim == 2:
            return _against_the_rest(standard_score(*own))
        if not posterior.sample:
            return likelihood.log_odds(*own)[None]
        z = rows.draws(posterior.sample)
        logits = (
            z if len(z) > 1 else np.array([likelihood.noisy_log_weight(s * z[0]) for s in (-1, 1)])
        )
        return _against_the_rest(logsumexp(logits - logsumexp(logits, axis=0), axis=2))[
            len(z) == 1 :
        ]

    targets = range(len(fitted.posteriors_))
    odds = _by_batches(
        fitted, X, lambda rows: np.vstack([of_target(rows, k) for k in targets]).T, groups=groups
    )
    if fitted.class_factors_ is None:
        return odds
    # Class weights multiply each class's odds, as a change in how common it is would.
    shift = np.log(np.maximum(fitted.class_factors_, 1e-300))
    if odds.shape[1] == 1:
        return odds + (shift[1] - shift[0])
    return _against_the_rest((log_expit(odds) + shift).T).T


def probabilities(fitted: "GAMPClassifier", X: Matrix, groups: Any = None) -> Array:
    return as_probabilities(log_odds(fitted, X, groups))


def as_probabilities(odds: Array) -> Array:
    return (
        expit(np.hstack([-odds, odds])) if odds.shape[1] == 1 else softmax(log_expit(odds), axis=1)
    )


def scores(fitted: "GAMPRegressor", X: Matrix, groups: Any = None) -> Array:
    """Each row's score, before any offset: (rows, 2) for a Normal's mean and variance.

    A count's mean is exp(score), which a skewed score puts far from a Normal's. So where counts
    have draws, a row is given by the bins of its own: (rows, bins).
    """
    posterior, is_point = fitted.posteriors_[0], fitted.mode == "max-sum"

    def binned(rows: NewRows) -> Array:
        assert posterior.sample
        z = np.sort(rows.draws(posterior.sample)[0], axis=1)
        starts, counts = _bins(fitted)
        return np.logaddexp.reduceat(z, starts, axis=1) - np.log(counts)  # Keeps the mean count.

    def moments(rows: NewRows) -> Array:
        return np.column_stack(rows.posterior_scores(posterior, is_point))

    holds = fitted.likelihood_.is_discrete
    if _is_by_draws(fitted):
        return _by_batches(fitted, X, binned, holds, groups) + fitted.target_offset_
    return _by_batches(fitted, X, moments, holds, groups) + np.array([fitted.target_offset_, 0])


def _is_by_draws(fitted: "GAMPRegressor") -> bool:
    has_draws = fitted.posteriors_[0].sample is not None
    return fitted.likelihood_.is_discrete and has_draws and not fitted.is_legacy_


def _bins(fitted: "GAMPRegressor") -> tuple[Array, Array]:
    """Where each bin starts among a row's sorted draws, and how many it holds."""
    sample = fitted.posteriors_[0].sample
    assert sample
    size = min(sample.size, PREDICTING_DRAWS)
    starts = np.unique((size * _BIN_EDGES).astype(int))
    return starts, np.diff(starts, append=size)


def _nodes(
    fitted: "GAMPRegressor", of_scores: Array, offset: Array | float | None
) -> tuple[Array, Array]:
    """Values of each row's score, (rows, nodes), and the probability of each node."""
    if _is_by_draws(fitted):
        z, weights = of_scores, _bins(fitted)[1]
    else:
        z, weights = of_scores[:, :1] + np.sqrt(of_scores[:, 1:]) * _NODES, _WEIGHTS
    return z + np.reshape(0.0 if offset is None else offset, (-1, 1)), weights / weights.sum()


def mean_and_deviation(
    fitted: "GAMPRegressor", X: Matrix, offset: Array | float | None = None, groups: Any = None
) -> tuple[Array, Array]:
    return outcome_moments(fitted, scores(fitted, X, groups), offset)


def outcome_moments(
    fitted: "GAMPRegressor", of_scores: Array, offset: Array | float | None
) -> tuple[Array, Array]:
    with np.errstate(over="ignore", invalid="ignore"):
        if _is_by_draws(fitted):
            z, weights = _nodes(fitted, of_scores, offset)
            means, variances = fitted.likelihood_.predictive(z, 0 * z)
            mean = means @ weights
            variance = (variances + (means - mean[:, None]) ** 2) @ weights
        else:
            centre = of_scores[:, 0] + (0.0 if offset is None else offset)
            mean, variance = fitted.likelihood_.predictive(centre, of_scores[:, 1])
    return _finite(mean), np.sqrt(variance)


def interval(
    fitted: "GAMPRegressor", of_scores: Array, offset: Array | float | None, level: float
) -> Array:
    """Central quantiles of the predictive distribution, by bisection: (rows, 2)."""
    likelihood, goal = fitted.likelihood_, np.array([1 - level, 1 + level]) / 2
    mean, deviation = (each[:, None] for each in outcome_moments(fitted, of_scores, offset))
    if likelihood.noise_precision is not None:
        return mean + deviation * ndtri(goal)
    z, weights = _nodes(fitted, of_scores, offset)

    def is_enough(y: Array) -> Array:
        y = np.floor(y) if likelihood.is_discrete else y
        below = likelihood.cdf(
            np.maximum(y, 0)[..., None] if likelihood.is_discrete else y[..., None], z[:, None]
        )
        return (below @ weights >= goal) & ((y >= 0) | (not likelihood.is_discrete))

    reach = np.where(np.isfinite(deviation), deviation, fitted.target_scale_) * np.ones(2)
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


def _by_batches(
    fitted: "GAMPEstimator",
    X: Matrix,
    predict: Callable[[NewRows], Array],
    holds: bool = False,
    groups: Any = None,
) -> Array:
    """With `holds`, a feature that may have no effect is not followed far beyond its range.

    Under a log link, the slightest chance of an effect there would swamp the mean.
    """
    warn_of_strays(fitted, X)
    terms = Terms.of(fitted)
    is_unsure = np.atleast_2d(fitted.inclusion_probability_).max(axis=0) < SURELY_IN

    factors = fitted.factors_ or []
    codes = new_codes(factors, groups, X.shape[0]) if factors else []

    def new_rows(rows: slice) -> NewRows:
        part, own = X[rows], [code[rows] for code in codes]
        if holds and fitted.training_range_:
            part = fitted.training_range_.held(part, is_unsure[terms.feature[: X.shape[1]]])
        new_levels = None if fitted.is_legacy_ else _new_levels(fitted, terms, part, own)
        part = with_curves(part, fitted.curves_)
        part = beside(part, indicators(factors, own)) if factors else part
        return NewRows(part, fitted.layout_, new_levels)

    first = fitted.posteriors_[0]
    width = (
        PREDICTING_DRAWS if first.sample else len(first.covariance.signs) if first.covariance else 1
    )
    width *= len(first.mean) // (len(fitted.layout_.columns) + fitted.layout_.intercept)
    stored = X.nnz if sparse.issparse(X) else X.size
    size = max(1, int(PREDICTED_ENTRIES / (stored / X.shape[0] + width)))
    with np.errstate(all="ignore"):
        parts = [predict(new_rows(slice(at, at + size))) for at in range(0, X.shape[0], size)]
    return _finite(np.concatenate(parts))


def _new_levels(
    fitted: "GAMPEstimator", terms: Terms, X: Matrix, codes: list[Array]
) -> NewLevels | None:
    """A level that training lacked is encoded as an average of the levels, so it marks none."""
    layout, marks, pooling = fitted.layout_, [], []
    for columns in terms.of_kinds(LEVEL, SECOND_LEVEL):
        top = X[:, columns].max(axis=1)
        top = top.toarray().ravel() if sparse.issparse(top) else top
        has_two = terms.kind[columns[0]] == SECOND_LEVEL
        marks.append((top < 1) & ((top > 0) | (not has_two)))
        # The one weight of two levels is their difference, with twice the variance of either.
        pooling.append(
            np.isin(layout.columns, columns) / layout.scale**2 / (len(columns) + has_two)
        )
    for columns, code in zip(terms.of_kinds(GROUP), codes, strict=True):
        marks.append(code < 0)
        pooling.append(np.isin(layout.columns, columns) / len(columns))
    if not np.any(marks):
        return None
    padded = np.pad(pooling, ((0, 0), (0, int(layout.intercept))))
    return NewLevels(np.transpose(marks) * 1.0, padded)


def _finite(result: Array) -> Array:
    if not np.isfinite(result).all():
        raise ValueError(
            f"Row {np.argwhere(~np.isfinite(result))[0, 0]} of X is so far from the training data "
            "that its score overflows. Check its units."
        )
    return result
