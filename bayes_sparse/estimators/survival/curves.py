"""Survival curves as plain functions of fitted attributes, for X that is encoded and checked."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.errors import DataWarning, warn
from bayes_sparse.estimators.glm import prediction
from bayes_sparse.estimators.survival.follow_up import stratum_names
from bayes_sparse.posterior.prediction import NewRows

if TYPE_CHECKING:
    from bayes_sparse.estimators.survival.estimator import GAMPSurvival


@dataclass(frozen=True)
class Baseline:
    """The cumulative hazard of a row whose score is 0, as a step function for each stratum."""

    strata: list[str]  # Empty without strata.
    starts: Array  # Each stratum's first step, and then the number of steps.
    ends: Array  # Each stratum's longest follow-up.
    times: Array
    log_hazard: Array  # (draws, steps)

    def at(self, stratum: int, times: Array) -> Array:
        """Its logarithm: (times, draws)."""
        own = slice(*self.starts[stratum : stratum + 2])
        steps = np.pad(self.log_hazard[:, own].T, ((1, 0), (0, 0)), constant_values=-np.inf)
        return steps[np.searchsorted(self.times[own], times, "right")]

    def positions(self, strata: Any, n_rows: int) -> Array:
        """Of each new row's stratum."""
        if not self.strata and strata is None:
            return np.zeros(n_rows, int)
        if not self.strata:
            raise ValueError("The model was fitted without strata. Leave them out.")
        if strata is None:
            raise ValueError(
                f"Each stratum has its own baseline hazard. Pass strata, from {self.strata[:10]}."
            )
        names = stratum_names(strata)
        if len(names) not in (1, n_rows):
            raise ValueError(f"strata has {len(names)} entries, but X has {n_rows} rows.")
        if len(unknown := np.setdiff1d(names, self.strata)):
            raise ValueError(
                f"The stratum {str(unknown[0])!r} was not in training, so its baseline hazard is "
                f"unknown. The model has {self.strata[:10]}."
            )
        return np.broadcast_to(np.searchsorted(self.strata, names), n_rows)


def log_relative_hazard(fitted: "GAMPSurvival", X: Matrix, groups: Any = None) -> Array:
    """Its posterior mean and deviation: (rows, 2)."""

    def moments(rows: NewRows) -> Array:
        mean, variance = rows.posterior_scores(fitted.posteriors_[0])
        return np.column_stack([mean, np.sqrt(variance)])

    return prediction._by_batches(fitted, X, moments, groups=groups)


def survival(fitted: "GAMPSurvival", X: Matrix, times: Any, strata: Any, groups: Any) -> Array:
    """The posterior mean: (rows, times)."""
    return _over_draws(fitted, X, times, strata, groups, lambda draws: draws.mean(axis=1))


def band(
    fitted: "GAMPSurvival", X: Matrix, times: Any, level: float, strata: Any, groups: Any
) -> Array:
    """Central quantiles: (rows, times, 2)."""

    def limits(draws: Array) -> Array:
        return np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=1).T

    return _over_draws(fitted, X, times, strata, groups, limits)


def _over_draws(
    fitted: "GAMPSurvival",
    X: Matrix,
    times: Any,
    strata: Any,
    groups: Any,
    summarise: Callable[[Array], Array],
) -> Array:
    baseline, times = fitted.baseline_, _checked_times(times)
    positions, done = baseline.positions(strata, X.shape[0]), 0
    if times.max() > (end := baseline.ends[positions].min()):
        warn(
            f"No training row{' of that stratum' * bool(baseline.strata)} was followed beyond time "
            f"{end:g}, so later survival is unknown, and the curve is drawn level from there.",
            DataWarning,
        )

    def of_batch(rows: NewRows) -> Array:
        nonlocal done
        z = _score_draws(fitted, rows)
        own, done = positions[done : done + len(z)], done + len(z)
        present, place = np.unique(own, return_inverse=True)
        logs = np.stack([baseline.at(stratum, times) for stratum in present], axis=1)
        return np.stack([summarise(np.exp(-np.exp(z + each[place]))) for each in logs], axis=1)

    return prediction._by_batches(fitted, X, of_batch, groups=groups)


def _score_draws(fitted: "GAMPSurvival", rows: NewRows) -> Array:
    """(rows, draws), in step with the baseline's."""
    posterior, count = fitted.posteriors_[0], len(fitted.baseline_.log_hazard)
    if posterior.sample:
        return rows.draws(posterior.sample)[0]
    mean, variance = rows.posterior_scores(posterior)
    return mean[:, None] + np.outer(np.sqrt(variance), ndtri((np.arange(count) + 0.5) / count))


def _checked_times(given: Any) -> Array:
    times = np.atleast_1d(given)
    if times.dtype.kind not in "iuf" or times.ndim > 1 or not (len(times) and np.all(times >= 0)):
        raise ValueError("times must be a number or a list of them, none negative or missing.")
    return times.astype(float)
