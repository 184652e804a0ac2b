"""Learning hyperparameters between an engine's steps: by EM, or by the evidence."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.inference.engine import Learner, Lesson, State
from bayes_sparse.models.compiled import log_z_of
from bayes_sparse.models.component import Domain
from bayes_sparse.structure.hyperprior import LOOSE_SPREAD, Hyperprior, Part, Unknowns
from bayes_sparse.structure.problem import Model

# A step of 1 in a log hyperparameter counts as this much change, beside the weights' own.
HYPERPARAMETER_CHANGE = 0.4
FACTOR_STEP = 0.3  # The most that the log of a factor's scale moves, while the state catches up.


class EvidenceLearner:
    """Climb the evidence times the hyperprior, by Fisher scoring with the cavities held still.

    EM has the same gradient, but takes far shorter steps when most weights are poorly determined.
    """

    LONGEST_STEP = 0.5
    NUDGE = 1e-5
    CAUTION = 0.3  # Below 0.1 the two steps in the scale fight on text; above 1 little is gained.

    def __init__(self, unknowns: Unknowns, hyperprior: Hyperprior, start: Model, offset: Array):
        self.unknowns, self.hyperprior, self.offset = unknowns, hyperprior, offset
        self.centre = self.here = unknowns.read(start)  # Each is also held loosely to its start.
        self.gain, self.last_step = np.ones_like(self.centre), np.zeros_like(self.centre)
        self.most_gain = 3 * self.gain
        self.stretch_gain, self.last_stretch = 1.0, 0.0
        self.identity = np.eye(len(self.centre))
        self.direction = unknowns.stretch_direction(start)

    def __call__(self, state: State, model: Model) -> Lesson:
        """`model` is the start, or the last lesson's."""
        here = self.here
        nudged = [self.unknowns.write(model, at) for at in here + self.NUDGE * self.identity]
        residuals = self.hyperprior.residuals(model)
        slopes = np.array([self.hyperprior.residuals(m) - residuals for m in nudged]) / self.NUDGE
        pull = -slopes @ residuals - (here - self.centre) / LOOSE_SPREAD**2
        stiffness = slopes @ slopes.T + self.identity / LOOSE_SPREAD**2
        gradient, curvature = pull.copy(), stiffness.copy()
        split = len(here) - len(self.unknowns.of_likelihood)
        for span, log_z, weight in (
            (slice(split), _weight_log_z, None),
            (slice(split, None), _row_log_z, state.rows.weight),
        ):
            if nudged[span]:
                scores = np.array([log_z(state, m) for m in nudged[span]])
                scores -= log_z(state, model)
                weighted = scores if weight is None else scores * weight
                gradient[span] += weighted.sum(axis=1) / self.NUDGE
                curvature[span, span] += weighted @ scores.T / self.NUDGE**2
        if not np.isfinite(curvature).all():
            return Lesson(model, np.nan)
        along = self.direction
        if along is not None:
            slope, information = self._of_scale(state, model)
            if model.likelihood.n_scores > 1:
                # The weights' cavities leave out the scores' covariances, and on separable classes
                # would inflate the scale without bound. It grows only while the rows agree.
                of_weights, of_hyperprior = along @ gradient, along @ pull
                agreed = min(of_weights, max(slope + of_hyperprior, 0))
                gradient += along * (agreed - of_weights) / (along @ along)
                slope = max(agreed, 0) - of_hyperprior
        step = np.linalg.solve(curvature + 1e-14 * curvature.trace() * self.identity, gradient)
        # Still cavities overstate the curvature, so a steady direction earns a longer step.
        swings = step * self.last_step < 0
        self.most_gain *= np.where(swings, 0.7, 1)  # So that slow cycles die out too.
        self.gain = np.minimum(self.gain * np.where(swings, 0.4, 1.15), self.most_gain)
        self.last_step = step
        step = self.gain * step
        step /= max(1, np.abs(step).max() / self.LONGEST_STEP)
        step, stretch = self.unknowns.near(self.centre, here + step) - here, 0.0
        if along is not None:
            stretch = self._log_stretch(
                slope + along @ (pull - stiffness @ step), information + along @ stiffness @ along
            )
            step += stretch * along
        self.here, moved = here + step, HYPERPARAMETER_CHANGE * float(np.abs(step).max())
        return Lesson(self.unknowns.write(model, self.here), moved, np.exp(stretch))

    def _of_scale(self, state: State, model: Model) -> tuple[float, float]:
        """The evidence's slope and curvature in the log scale that weights share with their prior.

        Nearly separable classes say little of that scale, yet each weight holds the prior's where
        it is. Moving them together is parameter expansion (Liu, Rubin and Wu 1998).
        """
        slope, information = state.scale_score(model, self.offset)
        rest = slice(model.tuned.stop, None)  # Their priors stay as they are.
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
    block, h, A = model.blocks[0], state.h[model.tuned], state.A[model.tuned]
    if block.is_grouped:
        return block.denoise_groups(h, A)[0][0]
    return log_z_of(model.formula(block.prior), block.prior.theta(), h, A)


def _row_log_z(state: State, model: Model) -> Array:
    y, _, p, tau_p = state.rows
    return log_z_of(model.likelihood.sum_product(), model.likelihood.theta(), y, p, tau_p)


@dataclass(frozen=True)
class EMLearner:
    """The GAMP paper's EM. In max-sum, its E step uses the sum-product moments.

    On separable data the scores' variance would grow for ever, so it stops at `ceiling`.
    """

    unknowns: Unknowns
    hyperprior: Hyperprior
    start: Array
    ceiling: float

    def __call__(self, state: State, model: Model) -> Lesson:
        prior, likelihood, names = model.prior, model.likelihood, self.unknowns
        if names.of_prior:
            alone = model.ungrouped(state.h, state.A).prior
            update = alone.em_update(state.h[model.tuned], state.A[model.tuned], names.of_prior)
            prior = _updated(prior, {name: update[name] for name in names.of_prior})
        if names.of_likelihood:
            y, weight, p, tau_p = state.rows
            update = likelihood.em_update(y, p, tau_p, weight)
            likelihood = _updated(likelihood, {name: update[name] for name in names.of_likelihood})
        following = model.using(prior, likelihood)
        if self.hyperprior.variance_of(following) > self.ceiling:
            scales = [name for name in names.of_prior if prior.domains[name] is Domain.POSITIVE]
            sparsity = float(np.mean(prior.inclusion))
            capped = replace(prior, **dict.fromkeys(scales))
            following = following.using(
                capped.matching(sparsity, self.ceiling / self.hyperprior.energy)
            )
        bounded = names.near(self.start, names.read(following))
        moved = np.abs(bounded - names.read(model)).max()
        return Lesson(names.write(model, bounded), HYPERPARAMETER_CHANGE * float(moved))


@dataclass(frozen=True)
class FactorLearner:
    """Learn the scales of these blocks' factors, beside whatever `other` learns.

    This is MacKay's (1992) form of the EM update, with the half-Normal hyperprior. It has the same
    fixed point, and does not crawl where each level has few rows.
    """

    blocks: list[int]
    hyperprior: Hyperprior
    other: Learner | None

    def __call__(self, state: State, model: Model) -> Lesson:
        lesson = self.other(state, model) if self.other else Lesson(model, 0.0)
        scales, steps, width = {}, [], self.hyperprior.factor_scale**2
        for b in self.blocks:
            prior, span = model.spans()[b]
            old = float(prior.second_moment())
            # From the cavities, since the state's damped variances lag the scale and would cycle.
            variance = 1 / (state.A[span] + 1 / old)
            determined = np.sum(1 - variance / old)
            squares = np.sum((state.h[span] * variance) ** 2) + old
            new = 2 * squares / (determined + np.sqrt(determined**2 + 4 * squares / width))
            step = np.nan_to_num(np.log(new / old) / 2)
            steps.append(np.clip(step, -FACTOR_STEP, FACTOR_STEP))
            scales[b] = float(np.sqrt(old) * np.exp(steps[-1]))
        moved = np.max([lesson.moved, *HYPERPARAMETER_CHANGE * np.abs(steps)])
        return Lesson(lesson.model.with_factor_scales(scales), float(moved), lesson.stretch)


def _updated(part: Part, values: dict[str, Any]) -> Part:
    """With the new values, unless they are degenerate, as when no weight is included at all."""
    sound = all(part.domains[name].holds(np.asarray(value)) for name, value in values.items())
    return replace(part, **values) if sound else part
