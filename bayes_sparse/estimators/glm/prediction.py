"""Predictions as plain functions of an estimator's fitted attributes.

X is already encoded and checked. The command line calls these without importing scikit-learn.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.special import expit, log_expit, logsumexp, softmax

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.posterior.prediction import PREDICTING_DRAWS, NewRows, standard_score

if TYPE_CHECKING:
    from bayes_sparse.estimators.glm.base import GAMPEstimator
    from bayes_sparse.estimators.glm.classifier import GAMPClassifier
    from bayes_sparse.estimators.glm.regressor import GAMPRegressor

PREDICTED_ENTRIES = 4_000_000  # Rows are predicted in batches of about this many numbers.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(41)
_BISECTIONS = 50


def log_odds(fitted: "GAMPClassifier", X: Matrix) -> Array:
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
    return _by_batches(fitted, X, lambda rows: np.vstack([of_target(rows, k) for k in targets]).T)


def probabilities(fitted: "GAMPClassifier", X: Matrix) -> Array:
    return as_probabilities(log_odds(fitted, X))


def as_probabilities(odds: Array) -> Array:
    return (
        expit(np.hstack([-odds, odds])) if odds.shape[1] == 1 else softmax(log_expit(odds), axis=1)
    )


def scores(fitted: "GAMPRegressor", X: Matrix) -> Array:
    """The mean and variance of each row's score, before any offset: (rows, 2)."""
    posterior, is_point = fitted.posteriors_[0], fitted.mode == "max-sum"
    found = _by_batches(
        fitted, X, lambda rows: np.column_stack(rows.posterior_scores(posterior, is_point))
    )
    return found + np.array([fitted.target_offset_, 0])


def mean_and_deviation(
    fitted: "GAMPRegressor", X: Matrix, offset: Array | float | None = None
) -> tuple[Array, Array]:
    return outcome_moments(fitted, scores(fitted, X), offset)


def outcome_moments(
    fitted: "GAMPRegressor", of_scores: Array, offset: Array | float | None
) -> tuple[Array, Array]:
    with np.errstate(over="ignore", invalid="ignore"):
        mean, variance = fitted.likelihood_.predictive(_shifted(of_scores, offset), of_scores[:, 1])
    return _finite(mean), np.sqrt(variance)


def interval(
    fitted: "GAMPRegressor", of_scores: Array, offset: Array | float | None, level: float
) -> Array:
    """Central quantiles of the predictive distribution, by bisection: (rows, 2)."""
    likelihood, goal = fitted.likelihood_, np.array([1 - level, 1 + level]) / 2
    centre, spread = _shifted(of_scores, offset), np.sqrt(of_scores[:, 1])
    mean, deviation = (each[:, None] for each in outcome_moments(fitted, of_scores, offset))
    z = (centre[:, None] + spread[:, None] * _NODES)[:, None]

    def is_enough(y: Array) -> Array:
        y = np.floor(y) if likelihood.is_discrete else y
        below = likelihood.cdf(
            np.maximum(y, 0)[..., None] if likelihood.is_discrete else y[..., None], z
        )
        return (below @ _WEIGHTS / _WEIGHTS.sum() >= goal) & (
            (y >= 0) | (not likelihood.is_discrete)
        )

    reach = np.where(np.isfinite(deviation), deviation, fitted.target_scale_) * np.ones(2)
    for _ in range(_BISECTIONS):
        if not (is_short := is_enough(mean - reach) | ~is_enough(mean + reach)).any():
            break
        reach = np.where(is_short, 4 * reach, reach)
    low, high = mean - reach, mean + reach
    for _ in range(_BISECTIONS):
        enough = is_enough(middle := (low + high) / 2)
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    return np.floor(high) if likelihood.is_discrete else high


def _shifted(of_scores: Array, offset: Array | float | None) -> Array:
    return of_scores[:, 0] + (0.0 if offset is None else offset)


def _against_the_rest(logits: Array) -> Array:
    """From (classes, rows). The leading class is done apart, since 1 − p would round to 0."""
    leads = np.arange(len(logits))[:, None] == logits.argmax(axis=0)
    top, rest = logits.max(axis=0), logsumexp(np.where(leads, -np.inf, logits), axis=0)
    others = np.exp(rest - top) + 1 - np.exp(logits - top)
    return logits - np.where(leads, rest, top + np.log(np.where(leads, 1, others)))


def _by_batches(fitted: "GAMPEstimator", X: Matrix, predict: Callable[[NewRows], Array]) -> Array:
    first = fitted.posteriors_[0]
    width = (
        PREDICTING_DRAWS if first.sample else len(first.covariance.signs) if first.covariance else 1
    )
    width *= len(first.mean) // (len(fitted.layout_.columns) + fitted.layout_.intercept)
    stored = X.nnz if sparse.issparse(X) else X.size
    size = max(1, int(PREDICTED_ENTRIES / (stored / X.shape[0] + width)))
    with np.errstate(all="ignore"):
        parts = [
            predict(NewRows(X[at : at + size], fitted.layout_)) for at in range(0, X.shape[0], size)
        ]
    return _finite(np.concatenate(parts))


def _finite(result: Array) -> Array:
    if not np.isfinite(result).all():
        raise ValueError(
            f"Row {np.argwhere(~np.isfinite(result))[0, 0]} of X is so far from the training data "
            "that its score overflows. Check its units."
        )
    return result
