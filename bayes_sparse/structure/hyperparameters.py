"""A model's unknown parameters, as formulas in one position on the real line."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
from scipy.special import logit

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.component import Component, Domain, Parameter
from bayes_sparse.models.formula import is_symbolic
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.structure.model import Model, Term
from bayes_sparse.symbolic import expression
from bayes_sparse.symbolic.expression import Expression, Scalar, substitute
from bayes_sparse.symbolic.program import Program

Part = TypeVar("Part", bound=Component)
_UPPER_BOUNDS = {Domain.PROBABILITY: 1.0, Domain.BELOW_HALF: 0.5}


@dataclass(frozen=True)
class Hyperparameters:
    """The hyperprior that every engine uses. `values` are the parameters that have `names`."""

    names: tuple[str, ...] = ()
    position: tuple[Expression, ...] = ()
    log_prior: Scalar = 0.0  # The density of the position, so with its Jacobian.
    values: tuple[Scalar, ...] = ()

    @property
    def size(self) -> int:
        return len(self.position)

    def __add__(self, other: "Hyperparameters") -> "Hyperparameters":
        return Hyperparameters(
            self.names + other.names,
            self.position + other.position,
            self.log_prior + other.log_prior,
            self.values + other.values,
        )

    @cached_property
    def _density(self) -> Program:
        return Program.of(self.position, [self.log_prior])

    def log_density(self, positions: Array) -> Array:
        """At positions whose coordinates lie along a first axis."""
        return self._density(positions)[0]

    def named(self, positions: Array) -> dict[str, Array]:
        """Each parameter's values, from positions of shape (draws, size)."""
        values = Program.of(self.position, self.values)(positions.T)
        return dict(zip(self.names, values, strict=True))

    def given(self, known: Mapping[Expression, Scalar]) -> "Hyperparameters":
        """Those that remain once some coordinates are known."""
        log_prior, *values = substitute([self.log_prior, *self.values], known)
        unknown = [k for k, value in enumerate(values) if is_symbolic(value)]
        return Hyperparameters(
            tuple(self.names[k] for k in unknown),
            tuple(x for x in self.position if x not in known),
            log_prior,
            tuple(values[k] for k in unknown),
        )

    def model_at(self, model: Model, position: Array) -> Model:
        return model_given(model, dict(zip(self.position, position.tolist(), strict=True)))


def model_given(model: Model, known: Mapping[Expression, Scalar]) -> Model:
    return with_parameters(model, partial(_given, known=known))


def part_given(part: Part, known: Mapping[Expression, Scalar]) -> Part:
    return _changed(part, partial(_given, known=known))


def _given(parameter: Parameter, known: Mapping[Expression, Scalar]) -> Parameter:
    if isinstance(parameter, tuple):
        values = substitute(parameter, known)
        return tuple(values) if any(map(is_symbolic, values)) else values
    return substitute([parameter], known)[0]


def with_parameters(model: Model, value_of: Callable[[Parameter], Parameter]) -> Model:
    """The model with `value_of` each parameter that is a symbol, or a tuple of symbols."""
    terms = tuple(_with_prior(term, _changed(term.prior, value_of)) for term in model.terms)
    background = value_of(model.background) if is_symbolic(model.background) else model.background
    likelihood = _changed(model.likelihood, value_of)
    return replace(model, terms=terms, likelihood=likelihood, background=background)


def _with_prior(term: Term, prior: Prior) -> Term:
    """Once the sparsity is known, relative odds become a sparsity for each weight."""
    if term.odds is None or is_symbolic(prior.inclusion):
        return term if prior is term.prior else replace(term, prior=prior)
    odds = term.odds * prior.inclusion / (1 - prior.inclusion + 1e-12)
    return replace(term, prior=prior.including(odds / (1 + odds)), odds=None)


def _changed(part: Part, value_of: Callable[[Parameter], Parameter]) -> Part:
    values = {name: value_of(getattr(part, name)) for name in part.symbolic}
    return replace(part, **values) if values else part


def with_symbols(template: Part, typical: Part) -> tuple[Part, Hyperparameters]:
    """A symbol for each free parameter, in the coordinates that `coordinates` reads.

    `typical` has a value for each, which gives the length of a list.
    """
    symbols, free = {}, Hyperparameters()
    for name in template.free:
        shape, domain = np.shape(getattr(typical, name)), template.domains[name]
        position = tuple(Expression() for _ in range(shape[0] if shape else 1))
        if bound := _UPPER_BOUNDS.get(domain):
            values = tuple(bound * expression.sigmoid(x) for x in position)
        else:
            values = tuple(map(expression.exp, position))
        if domain is Domain.SIMPLEX:
            values = tuple(x / sum(values) for x in values)
        site = template.site_names.get(name, name)
        names = tuple(f"{site}_{k}" for k in range(len(values))) if shape else (site,)
        symbols[name] = values if shape else values[0]
        free += Hyperparameters(names, position, 0.0, values)
    return template.fill(**symbols), free


def coordinates(part: Component, names: tuple[str, ...]) -> list[float]:
    """The logits or logarithms of these parameters."""
    position: list[float] = []
    for name in names:
        value, bound = getattr(part, name), _UPPER_BOUNDS.get(part.domains[name])
        free = logit(np.minimum(value / bound, 1 - 1e-12)) if bound else np.log(value)
        if bound and np.ndim(free):  # Relative odds have a mean of 1.
            free = np.log(np.mean(np.exp(free)))
        position.extend(np.ravel(free).tolist())
    return position


@dataclass(frozen=True)
class FreeParameters:
    """The last coordinates of a position: those that the user left to be learned.

    They are the prior's free parameters, the likelihood's, the log scale of each term that has
    one of its own, and of the background. An approximation optimises them, and this record says
    where it can start.
    """

    prior: Prior  # With None for a free parameter, and the likelihood likewise.
    likelihood: Likelihood
    energy: float  # Σ_j mean x_j², so that the scores' variance is energy × E w².
    sparsity: float  # The typical one, and the typical variance of the scores.
    score_variance: float
    variance_spread: float  # The prior deviation of that variance's logarithm.

    def position_of(self, model: Model) -> Array:
        scales = [model.terms[k].log_scale for k in model.scaled_terms]
        if model.has_background:
            scales.append(np.log(model.background))
        return np.array([*self.shared_position(model.prior, model.likelihood), *scales])

    def matched(self, sparsity: float, score_variance: float) -> tuple[Prior, Likelihood]:
        prior = self.prior.matching(sparsity, score_variance / self.energy)
        return prior, self.likelihood.starting(self.score_variance)

    def moved_to(self, model: Model, sparsity: float, score_variance: float) -> Array:
        """The position of `model`, with its prior and likelihood as `matched` gives them."""
        prior, likelihood = self.matched(sparsity, score_variance)
        return self.position_of(model.using(prior, likelihood))

    def shared_position(self, prior: Prior, likelihood: Likelihood) -> list[float]:
        return coordinates(prior, self.prior.free) + coordinates(likelihood, self.likelihood.free)
