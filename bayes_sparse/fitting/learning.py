"""Learning hyperparameters between an engine's steps: by EM, or by the evidence."""

from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from scipy.special import expit, logit, softmax

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.inference.engine import State
from bayes_sparse.models.compiled import evaluate
from bayes_sparse.models.component import Component, Domain
from bayes_sparse.structure.problem import Model

Part = TypeVar("Part", bound=Component)

# A step of 1 in a log hyperparameter counts as this much change, beside the weights' own.
HYPERPARAMETER_CHANGE = 0.1
SPARSITY_SPREAD = 1.5
PRIOR_REACH, LIKELIHOOD_REACH = 14.0, 7.0


@dataclass(frozen=True)
class Hyperprior:
    """Normal priors on the logit of sparsity, and on the log of the scores' prior variance."""

    energy: float  # Σ_j mean x_j², so that the scores' variance is energy × E w².
    sparsity: float
    score_variance: float
    variance_spread: float

    def variance_of(self, model: Model) -> float:
        return self.energy * float(np.mean(model.prior.second_moment()))

    def residuals(self, model: Model) -> Array:
        """Deviations from the centre: minus half their squares add up to the log density."""
        sparsity = np.clip(np.mean(getattr(model.prior, "sparsity", 0.5)), 1e-15, 1 - 1e-15)
        of_sparsity = logit(sparsity) - logit(self.sparsity)
        of_variance = np.log(self.variance_of(model) / self.score_variance)
        return np.array([of_sparsity / SPARSITY_SPREAD, of_variance / self.variance_spread])


@dataclass(frozen=True)
class Unknowns:
    """The names of the free parameters, and their values as one unconstrained vector."""

    of_prior: tuple[str, ...]
    of_likelihood: tuple[str, ...]

    def __bool__(self) -> bool:
        return bool(self.of_prior or self.of_likelihood)

    def read(self, model: Model) -> Array:
        prior, likelihood = (model.prior, self.of_prior), (model.likelihood, self.of_likelihood)
        return np.array([*_read(*prior), *_read(*likelihood)])

    def near(self, start: Array, vector: Array) -> Array:
        """Bound a vector, so that data with no noise, say, cannot drive a parameter to 0."""
        reach = np.full(len(vector), PRIOR_REACH)
        reach[len(vector) - len(self.of_likelihood) :] = LIKELIHOOD_REACH
        return np.clip(vector, start - reach, start + reach)

    def write(self, model: Model, vector: Array) -> Model:
        prior, used = _write(model.prior, self.of_prior, vector)
        return model.using(prior, _write(model.likelihood, self.of_likelihood, vector[used:])[0])


def _read(part: Component, names: tuple[str, ...]) -> list[float]:
    values: list[float] = []
    for name in names:
        value, domain = np.atleast_1d(getattr(part, name)), part.domains[name]
        top = {Domain.PROBABILITY: 1.0, Domain.BELOW_HALF: 0.5}.get(domain)
        values.extend(logit(np.minimum(value / top, 1 - 1e-12)) if top else np.log(value))
    return values


def _write(part: Part, names: tuple[str, ...], vector: Array) -> tuple[Part, int]:
    values: dict[str, Any] = {}
    used = 0
    for name in names:
        shape, domain = np.shape(getattr(part, name)), part.domains[name]
        size = shape[0] if shape else 1
        forward = {Domain.POSITIVE: np.exp, Domain.SIMPLEX: softmax}.get(domain, expit)
        value = forward(vector[used : used + size]) * (0.5 if domain is Domain.BELOW_HALF else 1)
        values[name], used = value.reshape(shape), used + size
    return (replace(part, **values) if names else part), used


@dataclass
class EvidenceLearner:
    """Climb the evidence times the hyperprior, by Fisher scoring with the cavities held still.

    EM has the same gradient, but takes far shorter steps when most weights are poorly determined.
    """

    unknowns: Unknowns
    hyperprior: Hyperprior
    centre: Array  # Every parameter is also held loosely to this.
    gain: Array = field(init=False)
    last_step: Array = field(init=False)

    LOOSE_SPREAD = 4.0
    LONGEST_STEP = 0.5
    NUDGE = 1e-5

    def __post_init__(self) -> None:
        self.gain, self.last_step = np.ones_like(self.centre), np.zeros_like(self.centre)

    def __call__(self, state: State, model: Model) -> tuple[Model, float]:
        here = self.unknowns.read(model)
        nudged = [self.unknowns.write(model, at) for at in here + self.NUDGE * np.eye(len(here))]
        residuals = self.hyperprior.residuals(model)
        slopes = np.array([self.hyperprior.residuals(m) - residuals for m in nudged]) / self.NUDGE
        gradient = -slopes @ residuals - (here - self.centre) / self.LOOSE_SPREAD**2
        curvature = slopes @ slopes.T + np.eye(len(here)) / self.LOOSE_SPREAD**2
        split = len(_read(model.prior, self.unknowns.of_prior))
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
            return model, np.nan
        step = np.linalg.lstsq(curvature, gradient)[0]
        # Still cavities overstate the curvature, so a steady direction earns a longer step.
        swings = step * self.last_step < 0
        self.gain, self.last_step = np.minimum(self.gain * np.where(swings, 0.4, 1.15), 3), step
        step = self.gain * step
        step /= max(1, np.abs(step).max() / self.LONGEST_STEP)
        step = self.unknowns.near(self.centre, here + step) - here
        return self.unknowns.write(model, here + step), HYPERPARAMETER_CHANGE * float(
            np.abs(step).max()
        )


def _weight_log_z(state: State, model: Model) -> Array:
    prior, span = model.prior, model.tuned
    return evaluate(prior.sum_product(), prior.theta(), state.h[span], state.A[span])[0]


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

    def __call__(self, state: State, model: Model) -> tuple[Model, float]:
        prior, likelihood, names = model.prior, model.likelihood, self.unknowns
        if names.of_prior:
            update = prior.em_update(state.h[model.tuned], state.A[model.tuned], names.of_prior)
            prior = _updated(prior, {name: update[name] for name in names.of_prior})
        if names.of_likelihood:
            y, weight, p, tau_p = state.rows
            likelihood = _updated(likelihood, likelihood.em_update(y, p, tau_p, weight))
        following = model.using(prior, likelihood)
        if self.hyperprior.variance_of(following) > self.ceiling:
            scales = [name for name in names.of_prior if prior.domains[name] is Domain.POSITIVE]
            sparsity = float(np.mean(getattr(prior, "sparsity", 1.0)))
            capped = replace(prior, **dict.fromkeys(scales))
            following = following.using(
                capped.matching(sparsity, self.ceiling / self.hyperprior.energy)
            )
        bounded = names.near(self.start, names.read(following))
        moved = np.abs(bounded - names.read(model)).max()
        return names.write(model, bounded), HYPERPARAMETER_CHANGE * float(moved)


def _updated(part: Part, values: dict[str, Any]) -> Part:
    """With the new values, unless they are degenerate, as when no weight is included at all."""
    sound = all(part.domains[name].holds(np.asarray(value)) for name, value in values.items())
    return replace(part, **values) if sound else part
