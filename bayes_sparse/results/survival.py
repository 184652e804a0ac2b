"""Survival curves of new rows, for X that is encoded and checked."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtri

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.errors import DataWarning, warn
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.posterior.prediction import NewRows
from bayes_sparse.results.fitted import Fitted
from bayes_sparse.results.prediction import by_batches, scores


def log_relative_hazard(fitted: Fitted, X: Matrix, groups: Any = None) -> Array:
    """Its posterior mean and deviation: (rows, 2)."""
    mean, variance = scores(fitted, X, groups).T
    return np.column_stack([mean, np.sqrt(variance)])


def survival(fitted: Fitted, X: Matrix, times: Any, strata: Any, groups: Any) -> Array:
    """The posterior mean: (rows, times)."""
    return _over_draws(fitted, X, times, strata, groups, lambda draws: draws.mean(axis=1))


def band(fitted: Fitted, X: Matrix, times: Any, level: float, strata: Any, groups: Any) -> Array:
    """Central quantiles: (rows, times, 2)."""

    def limits(draws: Array) -> Array:
        return np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=1).T

    return _over_draws(fitted, X, times, strata, groups, limits)


def _over_draws(
    fitted: Fitted,
    X: Matrix,
    times: Any,
    strata: Any,
    groups: Any,
    summarise: Callable[[Array], Array],
) -> Array:
    baseline, times = fitted.baseline, _checked_times(times)
    assert baseline
    positions = baseline.positions(strata, X.shape[0])
    is_unknown = times > baseline.ends[positions, None]
    if is_unknown.any():
        warn(
            f"No training row{' of that stratum' * bool(baseline.strata)} was followed beyond time "
            f"{baseline.ends[positions].min():g}, so later survival is unknown, and is NaN.",
            DataWarning,
        )

    def of_batch(rows: NewRows, batch: slice) -> Array:
        z = _score_draws(rows, fitted.posteriors[0], len(baseline.log_hazard))
        present, place = np.unique(positions[batch], return_inverse=True)
        logs = np.stack([baseline.at(stratum, times) for stratum in present], axis=1)
        return np.stack([summarise(np.exp(-np.exp(z + each[place]))) for each in logs], axis=1)

    summaries = by_batches(fitted, X, groups, of_batch)
    summaries[is_unknown] = np.nan
    return summaries


def median(fitted: Fitted, X: Matrix, strata: Any, groups: Any) -> Array:
    """The first time at which `survival` is at most a half, or NaN if it stays above that."""
    baseline = fitted.baseline
    assert baseline
    positions = baseline.positions(strata, X.shape[0])

    def of_batch(rows: NewRows, batch: slice) -> Array:
        z = _score_draws(rows, fitted.posteriors[0], len(baseline.log_hazard))
        low, high = baseline.starts[positions[batch]], baseline.starts[positions[batch] + 1]
        while (is_open := low < high).any():  # Bisection among the stratum's steps.
            middle = (low + high) // 2
            log_hazard = baseline.log_hazard.take(middle, axis=1, mode="clip").T
            is_past = np.exp(-np.exp(z + log_hazard)).mean(axis=1) <= 0.5
            low = np.where(is_open & ~is_past, middle + 1, low)
            high = np.where(is_open & is_past, middle, high)
        return low

    steps = by_batches(fitted, X, groups, of_batch)
    is_reached = steps < baseline.starts[positions + 1]
    return np.where(is_reached, baseline.times.take(steps, mode="clip"), np.nan)


def _score_draws(rows: NewRows, posterior: Posterior, count: int) -> Array:
    """(rows, draws), in step with the baseline's."""
    if posterior.sample:
        return rows.draws(posterior)[0]
    mean, variance = rows.posterior_scores(posterior)
    return mean[:, None] + np.outer(np.sqrt(variance), ndtri((np.arange(count) + 0.5) / count))


def _checked_times(given: Any) -> Array:
    times = np.atleast_1d(given)
    if times.dtype.kind not in "iuf" or times.ndim > 1 or not (len(times) and np.all(times >= 0)):
        raise ValueError("times must be a number or a list of them, none negative or missing.")
    return times.astype(float)
