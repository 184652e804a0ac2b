"""Learning hyperparameters between an engine's steps: by EM, or by the evidence."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.inference.engine import Lesson, State
from bayes_sparse.models.compiled import evaluate
from bayes_sparse.models.component import Domain
from bayes_sparse.structure.hyperprior import LOOSE_SPREAD, Hyperprior, Part, Unknowns
from bayes_sparse.structure.problem import Model

# A step of 1 in a log hyperparameter counts as this much change, beside the weights' own.
HYPERPARAMETER_CHANGE = 0.4


@dataclass
class EvidenceLearner:
    """Climb the evidence times the hyperprior, by Fisher scoring with the cavities held still.

    EM has the same gradient, but takes far shorter steps when most weights are poorly determined.
    """

    unknowns: Unknowns
    hyperprior: Hyperprior
    centre: Array  # Every parameter is also held loosely to this.
    offset: Array
    gain: Array = field(init=False)
    last_step: Array = field(init=False)

    LONGEST_STEP = 0.5
    NUDGE = 1e-5
    CAUTION = 0.3  # Below 0.1 the two steps in the scale fight on text; above 1 little is gained.

    def __post_init__(self) -> None:
        self.gain, self.last_step = np.ones_like(self.centre), np.zeros_like(self.centre)

    def __call__(self, state: State, model: Model) -> Lesson:
        here = self.unknowns.read(model)
        nudged = [self.unknowns.write(model, at) for at in here + self.NUDGE * np.eye(len(here))]
        residuals = self.hyperprior.residuals(model)
        slopes = np.array([self.hyperprior.residuals(m) - residuals for m in nudged]) / self.NUDGE
        gradient = -slopes @ residuals - (here - self.centre) / LOOSE_SPREAD**2
        curvature = slopes @ slopes.T + np.eye(len(here)) / LOOSE_SPREAD**2
        split = len(here) - len(self.unknowns.of_likelihood)
        for span, log_z, weight in (
            (slice(split), _weight_log_z, 1.0),
            (slice(split, None), _row_log_z, state.rows.weight),
        ):
            if nudged[span]:
                base = log_z(state, model)
                scores = np.array([log_z(state, m) - base for m in nudged[span]]) / self.NUDGE
                gradient[span] += np.sum(scores * weight, axis=1)
                curvature[span, span] += (scores * weight) @ scores.T
        if not np.isfinite(curvature).all():
            return Lesson(model, np.nan)
        step = np.linalg.lstsq(curvature, gradient)[0]
        # Still cavities overstate the curvature, so a steady direction earns a longer step.
        swings = step * self.last_step < 0
        self.gain, self.last_step = np.minimum(self.gain * np.where(swings, 0.4, 1.15), 3), step
        step = self.gain * step
        step /= max(1, np.abs(step).max() / self.LONGEST_STEP)
        step = self.unknowns.near(self.centre, here + step) - here
        following = self.unknowns.write(model, here + step)
        stretch = self._log_stretch(state, model, following)
        following = following.using(following.prior.stretched(np.exp(stretch)))
        moved = np.abs(self.unknowns.read(following) - here).max()
        return Lesson(following, HYPERPARAMETER_CHANGE * float(moved), np.exp(stretch))

    def _log_stretch(self, state: State, model: Model, following: Model) -> float:
        """A scoring step for the scale that the weights share with their prior.

        Nearly separable classes say little of that scale, yet each weight holds the prior's where
        it is. Moving them together is parameter expansion (Liu, Rubin and Wu 1998).
        """
        powers, (y, weight, p, tau_p) = model.prior.scale_powers, state.rows
        is_free = powers and set(powers) <= set(self.unknowns.of_prior)
        if not (is_free and len(y)) or np.ptp(self.offset):
            return 0.0
        _, s, tau_s = model.observe(y, p, tau_p)
        scores = np.atleast_2d(s * (p - self.offset[0]) + tau_p * (s * s - tau_s)).sum(axis=0)
        rest = slice(model.tuned.stop, None)  # Their priors stay as they are.
        squares = (state.mean**2 + state.variance)[rest] / model.starting_variance()[rest]
        nudged = following.using(following.prior.stretched(np.exp(self.NUDGE)))
        residuals = self._residuals(following)
        slopes = (self._residuals(nudged) - residuals) / self.NUDGE
        gradient = weight @ scores + np.sum(1 - squares) - slopes @ residuals
        curvature = weight @ scores**2 + 2 * squares.sum() + slopes @ slopes
        # The gradient lags behind the weights by an amount that grows with their number.
        step = gradient / (curvature + self.CAUTION * state.A @ state.variance)
        return float(np.clip(np.nan_to_num(step), -self.LONGEST_STEP / 2, self.LONGEST_STEP / 2))

    def _residuals(self, model: Model) -> Array:
        loose = (self.unknowns.read(model) - self.centre) / LOOSE_SPREAD
        return np.append(self.hyperprior.residuals(model), loose)


def _weight_log_z(state: State, model: Model) -> Array:
    span = model.tuned
    return replace(model, blocks=model.blocks[:1]).denoise(state.h[span], state.A[span])[0]


def _row_log_z(state: State, model: Model) -> Array:
    y, _, p, tau_p = state.rows
    return evaluate(model.likelihood.sum_product(), model.likelihood.theta(), y, p, tau_p)[0]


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


def _updated(part: Part, values: dict[str, Any]) -> Part:
    """With the new values, unless they are degenerate, as when no weight is included at all."""
    sound = all(part.domains[name].holds(np.asarray(value)) for name, value in values.items())
    return replace(part, **values) if sound else part
