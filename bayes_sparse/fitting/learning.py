"""Learning the free hyperparameters between an engine's steps: by the evidence, or by EM."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.inference.engine import Learner, State, Update
from bayes_sparse.models.compiled import log_z_of
from bayes_sparse.models.component import Domain
from bayes_sparse.structure.hyperparameters import FreeParameters, Part, coordinates
from bayes_sparse.structure.model import Model, Role
from bayes_sparse.structure.regression import Regression

# A step of 1 in a log hyperparameter counts as this much change, beside the weights' own.
HYPERPARAMETER_CHANGE = 0.4
SCALE_STEP = 0.3  # The most that a term's own log scale moves, while the state catches up.
# How far a coordinate may go from its start, so that data with no noise cannot drive it to 0.
PRIOR_REACH, LIKELIHOOD_REACH = 14.0, 7.0
LEAST_CURVATURE = 1 / 16  # Where the hyperprior is flatter than a Normal of deviation 4.


@dataclass(frozen=True)
class Coordinates:
    """The free parameters of a regression that has no stated ones, and where they began."""

    regression: Regression
    free: FreeParameters
    start: Array
    of_prior: slice
    of_likelihood: slice

    @classmethod
    def of(cls, regression: Regression, start: Model) -> "Coordinates":
        free = regression.free
        assert free
        first = len(coordinates(start.prior, free.prior.free))
        end = first + len(coordinates(start.likelihood, free.likelihood.free))
        return cls(regression, free, free.position_of(start), slice(0, first), slice(first, end))

    def bounded(self, position: Array) -> Array:
        reach = np.full(len(position), PRIOR_REACH)
        reach[self.of_likelihood] = LIKELIHOOD_REACH
        return np.clip(position, self.start - reach, self.start + reach)

    def hyperprior_expansion(self, position: Array, size: int) -> tuple[Array, Array]:
        """The log hyperprior's gradient and curvature in the first coordinates, by differences."""
        step = 1e-3
        moves = step * np.eye(len(position), size)
        pairs = moves[:, :, None] + moves[:, None, :], moves[:, :, None] - moves[:, None, :]
        around = position[:, None, None, None] + np.stack([*pairs, -pairs[1], -pairs[0]], axis=1)
        both, first, second, neither = self.regression.hyperparameters.log_density(around)
        values, vectors = np.linalg.eigh((first + second - both - neither) / (2 * step) ** 2)
        curvature = (vectors * np.maximum(values, LEAST_CURVATURE)) @ vectors.T
        return (both - neither).diagonal() / (4 * step), curvature


class EvidenceLearner:
    """Climb the evidence times the hyperprior, by Fisher scoring with the cavities held still.

    EM has the same gradient, but takes far shorter steps when most weights are poorly determined.
    """

    LONGEST_STEP = 0.5
    NUDGE = 1e-5
    CAUTION = 0.3  # Below 0.1 the two steps in the scale fight on text; above 1 little is gained.

    def __init__(self, regression: Regression, start: Model, holds_prior: bool = False) -> None:
        self.regression, self.at = regression, Coordinates.of(regression, start)
        self.moving = slice(self.at.of_prior.stop * holds_prior, self.at.of_likelihood.stop)
        size = self.moving.stop - self.moving.start
        self.gain, self.last_step, self.most_gain = (
            np.ones(size),
            np.zeros(size),
            np.full(size, 3.0),
        )
        self.reached = self.at.start[self.moving]
        self.stretch_gain, self.last_stretch = 1.0, 0.0
        self.direction = None if holds_prior else self._stretch_direction(start)

    def _stretch_direction(self, model: Model) -> Array | None:
        """How the position moves as the weights grow by e. None if the prior cannot follow them."""
        free = self.at.free
        if not (model.prior.scale_powers and set(model.prior.scale_powers) <= set(free.prior.free)):
            return None
        direction = free.position_of(model.using(model.prior.stretched(np.exp(1)))) - self.at.start
        is_own = [model.terms[k].role == Role.OWN_SCALE for k in model.scaled_terms]
        direction[self.at.of_likelihood.stop :] = is_own
        return np.round(direction)

    def __call__(self, state: State, model: Model) -> Update:
        here, moving = self.at.free.position_of(model), self.moving
        here[moving] = self.reached  # A model does not show where a simplex's logits are centred.
        prior_gradient, prior_curvature = self.at.hyperprior_expansion(here, moving.stop)
        prior_gradient, prior_curvature = prior_gradient[moving], prior_curvature[moving, moving]
        gradient, curvature = self._of_evidence(state, model, here)
        gradient, curvature = gradient + prior_gradient, curvature + prior_curvature
        if not np.isfinite(curvature).all():
            return Update(model, np.nan)
        if self.direction is not None:
            along = self.direction[moving]
            slope, information = self._of_scale(state, model)
            if model.likelihood.n_scores > 1:
                # The weights' cavities leave out the scores' covariances, and on separable classes
                # would inflate the scale without bound. It grows only while the rows agree.
                of_weights, of_hyperprior = along @ gradient, along @ prior_gradient
                agreed = min(of_weights, max(slope + of_hyperprior, 0))
                gradient += along * (agreed - of_weights) / (along @ along)
                slope = max(agreed, 0) - of_hyperprior
        step = np.zeros_like(here)
        step[moving] = self._paced(gradient, curvature)
        step, stretch = self.at.bounded(here + step) - here, 0.0
        if self.direction is not None:
            slope += along @ (prior_gradient - prior_curvature @ step[moving])
            stretch = self._log_stretch(slope, information + along @ prior_curvature @ along)
            step += stretch * self.direction
        self.reached = (here + step)[moving]
        moved = HYPERPARAMETER_CHANGE * float(np.abs(step).max())
        return Update(self.regression.model_at(here + step), moved, np.exp(stretch))

    def _of_evidence(self, state: State, model: Model, here: Array) -> tuple[Array, Array]:
        """Its gradient, and the outer product of the weights' or the rows' scores."""
        moving, size = self.moving, self.moving.stop
        gradient, curvature = np.zeros(size), np.zeros((size, size))
        parts: list[tuple[slice, Callable[[State, Model], Array], Array | float]] = [
            (slice(moving.start, self.at.of_prior.stop), _weight_log_z, 1.0),
            (self.at.of_likelihood, _row_log_z, state.rows.weight),
        ]
        for span, log_z, weight in parts:
            if len(nudged := here + self.NUDGE * np.eye(len(here))[span]):
                scores = np.array([log_z(state, self.regression.model_at(x)) for x in nudged])
                scores = (scores - log_z(state, model)) / self.NUDGE
                gradient[span] = (scores * weight).sum(axis=1)
                curvature[span, span] = (scores * weight) @ scores.T
        return gradient[moving], curvature[moving, moving]

    def _paced(self, gradient: Array, curvature: Array) -> Array:
        """Newton's step. Still cavities overstate the curvature, so a steady one is lengthened."""
        ridge = 1e-14 * curvature.trace() * np.eye(len(gradient))
        step = np.linalg.solve(curvature + ridge, gradient)
        swings = step * self.last_step < 0
        self.most_gain *= np.where(swings, 0.7, 1)  # So that slow cycles die out too.
        self.gain = np.minimum(self.gain * np.where(swings, 0.4, 1.15), self.most_gain)
        self.last_step = step
        step = self.gain * step
        return step / max(1, np.abs(step).max() / self.LONGEST_STEP)

    def _of_scale(self, state: State, model: Model) -> tuple[float, float]:
        """The evidence's slope and curvature in the log scale that weights share with their prior.

        Nearly separable classes say little of that scale, yet each weight holds the prior's where
        it is. Moving them together is parameter expansion (Liu, Rubin and Wu 1998).
        """
        slope, information = state.scale_score(model, self.regression.offset)
        rest = slice(model.selected.stop, None)  # Their priors stay as they are.
        before = model.starting_variance()[rest]
        squares = ((state.mean[rest] ** 2 + state.variance[rest]) / before).sum()
        # The slope lags behind the weights by an amount that grows with their number.
        lag = self.CAUTION * (state.A @ state.variance)
        return slope + len(before) - squares, information + 2 * squares + lag

    def _log_stretch(self, slope: float, curvature: float) -> float:
        step = float(slope / curvature)
        swings = step * self.last_stretch < 0
        self.stretch_gain = min(self.stretch_gain * (0.7 if swings else 1.3), 1.0)
        self.last_stretch, limit = step, self.LONGEST_STEP / 2
        return self.stretch_gain * min(max(step, -limit), limit) if np.isfinite(step) else 0.0


def _weight_log_z(state: State, model: Model) -> Array:
    spans = [span for _, span in model.spans()]
    return np.concatenate(
        [
            model.terms[k].log_evidence(state.h[spans[k]], state.A[spans[k]])
            for k in (0, *model.having(Role.OWN_SCALE, Role.PAIRS))
        ]
    )


def _row_log_z(state: State, model: Model) -> Array:
    y, _, p, tau_p = state.rows
    return log_z_of(model.likelihood.sum_product(), model.likelihood.theta(), y, p, tau_p)


@dataclass(frozen=True)
class EMLearner:
    """The GAMP paper's EM. In max-sum, its E step uses the sum-product moments.

    On separable data the scores' variance would grow for ever, so it stops at `ceiling`.
    """

    at: Coordinates
    ceiling: float

    def __call__(self, state: State, model: Model) -> Update:
        prior, likelihood, free = model.prior, model.likelihood, self.at.free
        if names := free.prior.free:
            alone, first = model.ungrouped(state.h, state.A).prior, slice(model.terms[0].size)
            update = alone.em_update(state.h[first], state.A[first], names)
            prior = _updated(prior, {name: update[name] for name in names})
        if names := free.likelihood.free:
            y, weight, p, tau_p = state.rows
            update = likelihood.em_update(y, p, tau_p, weight)
            likelihood = _updated(likelihood, {name: update[name] for name in names})
        if free.energy * np.mean(prior.second_moment()) > self.ceiling:
            scales = [name for name in free.prior.free if prior.domains[name] is Domain.POSITIVE]
            sparsity = float(np.mean(prior.inclusion))
            capped = replace(prior, **dict.fromkeys(scales))
            prior = capped.matching(sparsity, self.ceiling / free.energy)
        position = self.at.bounded(free.position_of(model.using(prior, likelihood)))
        moved = np.abs(position - free.position_of(model)).max()
        return Update(self.at.regression.model_at(position), HYPERPARAMETER_CHANGE * float(moved))


@dataclass(frozen=True)
class ScaleLearner:
    """Learn the terms' own scales, beside whatever `other` learns.

    Each takes a Newton step towards its mode given that its term is in, with the cavities held
    still. Unlike EM's step, that does not crawl where each level has few rows.
    """

    regression: Regression
    other: Learner | None

    def __call__(self, state: State, model: Model) -> Update:
        update = self.other(state, model) if self.other else Update(model, 0.0)
        position, scaled = self.regression.position_of(update.model), model.scaled_terms
        shifts, spans = np.array([-0.5, 0.0, 0.5]) * SCALE_STEP, model.spans()
        moves = np.eye(len(position))[:, -len(scaled) :, None] * shifts
        heights = self.regression.hyperparameters.log_density(position[:, None, None] + moves)
        for row, k in zip(heights, scaled, strict=True):
            prior, span = spans[k]
            slab, h, A = prior.slab, state.h[span], state.A[span]
            for i, shift in enumerate(shifts):
                row[i] += log_z_of(
                    slab.sum_product(), slab.stretched(np.exp(shift)).theta(), h, A
                ).sum()
        low, middle, high = heights.T
        steps = shifts[-1] * (high - low) / 2 / np.maximum(2 * middle - low - high, 1e-12)
        steps = np.clip(np.nan_to_num(steps), -SCALE_STEP, SCALE_STEP)
        position[-len(scaled) :] += steps
        moved = np.max([update.moved, *HYPERPARAMETER_CHANGE * np.abs(steps)])
        return Update(self.regression.model_at(position), float(moved), update.stretch)


def _updated(part: Part, values: dict[str, Any]) -> Part:
    """With the new values, unless they are degenerate, as when no weight is included at all."""
    sound = all(part.domains[name].holds(np.asarray(value)) for name, value in values.items())
    return replace(part, **values) if sound else part
