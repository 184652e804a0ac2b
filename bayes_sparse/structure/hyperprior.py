"""The parameters that a user leaves free, and the default prior on them."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from scipy.special import expit, logit, softmax

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.component import Component, Domain
from bayes_sparse.structure.problem import Model

Part = TypeVar("Part", bound=Component)

SPARSITY_SPREAD = 1.5
LOOSE_SPREAD = 4.0  # Every free parameter's log or logit is also held this loosely to its start.
PRIOR_REACH, LIKELIHOOD_REACH = 14.0, 7.0
_TOPS = {Domain.PROBABILITY: 1.0, Domain.BELOW_HALF: 0.5}


@dataclass(frozen=True)
class Hyperprior:
    """Normal priors on the logit of sparsity, and on the log of the scores' prior variance."""

    energy: float  # Σ_j mean x_j², so that the scores' variance is energy × E w².
    sparsity: float
    score_variance: float
    variance_spread: float
    factor_scale: float = 1.0  # Of the half-Normal prior on the deviation of a factor's effects.

    def matched(self, template: Model, sparsity: float, score_variance: float) -> Model:
        prior = template.prior.matching(sparsity, score_variance / self.energy)
        return template.using(prior, template.likelihood.starting(self.score_variance))

    def start(self, template: Model) -> Model:
        """Denser than the centre, since on the sparse side the evidence has poor local peaks."""
        return self.matched(template, self.sparsity**0.4, self.score_variance)

    def variance_of(self, model: Model) -> float:
        return self.energy * _mean(model.prior.second_moment())

    def residuals(self, model: Model) -> Array:
        """Deviations from the centre: minus half their squares add up to the log density."""
        sparsity = min(max(_mean(model.prior.inclusion), 1e-15), 1 - 1e-15)
        of_sparsity = model.prior.has_spike * (logit(sparsity) - logit(self.sparsity))
        of_variance = np.log(self.variance_of(model) / self.score_variance)
        return np.array([of_sparsity / SPARSITY_SPREAD, of_variance / self.variance_spread])


@dataclass(frozen=True)
class Unknowns:
    """The names of the free parameters, and their values as one unconstrained vector."""

    of_prior: tuple[str, ...]
    of_likelihood: tuple[str, ...]

    @classmethod
    def of(cls, model: Model) -> "Unknowns":
        return cls(model.prior.free, model.likelihood.free)

    def __bool__(self) -> bool:
        return bool(self.of_prior or self.of_likelihood)

    def read(self, model: Model) -> Array:
        prior, likelihood = (model.prior, self.of_prior), (model.likelihood, self.of_likelihood)
        return np.array([*_read(*prior), *_read(*likelihood)])

    def near(self, start: Array, vector: Array) -> Array:
        """Bound a vector, so that data with no noise, say, cannot drive a parameter to 0."""
        reach = np.full(len(vector), PRIOR_REACH)
        reach[len(vector) - len(self.of_likelihood) :] = LIKELIHOOD_REACH
        return np.minimum(np.maximum(vector, start - reach), start + reach)

    def stretch_direction(self, model: Model) -> Array | None:
        """How the vector moves as the weights grow by e. None if the prior cannot follow them."""
        powers = model.prior.scale_powers
        if not (powers and set(powers) <= set(self.of_prior)):
            return None
        return np.round(self.read(model.using(model.prior.stretched(np.exp(1)))) - self.read(model))

    def write(self, model: Model, vector: Array) -> Model:
        prior, used = _write(model.prior, self.of_prior, vector)
        return model.using(prior, _write(model.likelihood, self.of_likelihood, vector[used:])[0])


def _mean(value: Array | float) -> float:
    return value if isinstance(value, float) else float(np.mean(value))


def _read(part: Component, names: tuple[str, ...]) -> list[float]:
    values: list[float] = []
    for name in names:
        value, top = getattr(part, name), _TOPS.get(part.domains[name])
        values.extend((logit(np.minimum(value / top, 1 - 1e-12)) if top else np.log(value)).flat)
    return values


def _write(part: Part, names: tuple[str, ...], vector: Array) -> tuple[Part, int]:
    values: dict[str, Any] = {}
    used = 0
    for name in names:
        size, domain = getattr(getattr(part, name), "size", None), part.domains[name]
        free = vector[used : used + size] if size else vector[used]
        if top := _TOPS.get(domain):
            values[name] = top * expit(free)
        else:
            values[name] = softmax(free) if domain is Domain.SIMPLEX else np.exp(free)
        used += size or 1
    return (replace(part, **values) if names else part), used
