"""A user's function as a generalised linear model: its design, priors and likelihood."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse.ppl.recognition.links import Link
from bayes_sparse.ppl.recognition.observation import Observation
from bayes_sparse.ppl.recognition.roles import Roles, Term
from bayes_sparse.ppl.recognition.terms import TermPrior, term_weights
from bayes_sparse.ppl.tracing import Evaluation, Point, TracedModel

_TANGENTS_AT_ONCE = 256


@dataclass(frozen=True)
class Conditional:
    """The model with its hyperparameters fixed. They multiply each term's columns by a factor."""

    evaluation: Evaluation
    priors: tuple[TermPrior, ...]
    observation: Observation
    factors: Array


@dataclass(frozen=True)
class RecognisedGLM:
    """The predictor is offset + Σ_t factor_t X_t w_t, over the terms t.

    `derivative` is that of the observed site's parameter with respect to the weights, at the
    origin.
    """

    model: TracedModel
    roles: Roles
    link: Link
    derivative: Array

    @cached_property
    def observation(self) -> Observation:
        return self._observation(self._at_origin)

    @cached_property
    def _at_origin(self) -> Evaluation:
        return self.model.evaluate(self.roles.origin)

    @cached_property
    def X(self) -> Array:
        with np.errstate(all="ignore"):
            return self.derivative / self.link.slope(self.observation.offset)[:, None]

    @cached_property
    def sizes(self) -> list[int]:
        """The number of columns of each term."""
        return [self.roles.origin[term.site].size for term in self.roles.terms]

    def by_term(self, columns: Array) -> list[Array]:
        """Split the last axis among the terms."""
        return np.split(columns, np.cumsum(self.sizes)[:-1], axis=-1)

    def given(self, hyperparameters: Point) -> Conditional:
        origin = self.roles.origin | hyperparameters
        evaluation = self.model.evaluate(origin) if hyperparameters else self._at_origin
        priors = tuple(TermPrior(self.model, term, origin, evaluation) for term in self.roles.terms)
        batch = {name: origin[name][None] for name in self.roles.hyperparameters}
        return Conditional(
            evaluation, priors, self._observation(evaluation), self.factors(batch)[0]
        )

    def factors(self, draws: Point) -> Array:
        """What the hyperparameters in each draw multiply each term's columns by: (draws, terms)."""
        roles = self.roles
        if not roles.hyperparameters:
            return np.ones((1, len(roles.terms)))
        hyperparameters = {name: draws[name] for name in roles.hyperparameters}
        factors = []
        for term, X in zip(roles.terms, self.by_term(self.X), strict=True):
            row, column = np.unravel_index(np.abs(X).argmax(), X.shape)
            parameter, change = self.model.staged.run(
                _one_derivative,
                roles.origin,
                hyperparameters,
                row,
                column,
                site=term.site,
                output=(roles.observed, roles.parameter, self.observation.shape),
            )
            with np.errstate(all="ignore"):
                factors.append(
                    change / self.link.slope(self.link.inverse(parameter)) / X[row, column]
                )
        return np.column_stack(factors)

    def weights(self, draws: Point) -> Array:
        """What multiplies the columns of `X` in each draw: (draws, columns)."""
        parts = [term_weights(self.model, term, draws) for term in self.roles.terms]
        return np.hstack(parts) * np.repeat(self.factors(draws), self.sizes, axis=1)

    def weight_site(self, term: Term, weights: Array, draws: Point) -> str | None:
        """The site that holds the term's `weights`, up to a constant factor, if there is one."""
        for name in (*self.model.deterministic, term.site):
            if draws[name].size == weights.size:
                mine, theirs = weights[:200].ravel(), draws[name][:200].ravel()
                if theirs.any() and np.allclose(mine, theirs * (mine @ theirs) / (theirs @ theirs)):
                    return name
        return None

    def _observation(self, evaluation: Evaluation) -> Observation:
        name = self.roles.observed
        return Observation(
            self.model.observed[name],
            self.roles.parameter,
            self.link,
            evaluation.parameters[name],
            evaluation.log_density[name].shape,
        )


def parameter_derivative(model: TracedModel, roles: Roles) -> Array:
    """d(the observed site's parameter) / d(weights) at the origin: (rows, columns)."""
    shape = model.evaluate(roles.origin).log_density[roles.observed].shape
    sites = tuple(term.site for term in roles.terms)
    rows, columns = int(np.prod(shape)), sum(roles.origin[name].size for name in sites)
    require_memory(
        5 * 8.0 * rows * columns,
        f"Reading a design of {rows} rows and {columns} columns from the model",
        "GAMPClassifier and GAMPRegressor take the matrix directly.",
    )
    output = (roles.observed, roles.parameter, shape)
    return model.staged.run(_jacobian, roles.origin, sites=sites, output=output)


def _parameter(function: Callable[..., Any], point: Any, output: tuple[Any, ...]) -> Any:
    site, parameter, shape = output
    return jnp.broadcast_to(function(point)[0].parameters[site][parameter], shape).ravel()


def _jacobian(
    function: Callable[..., Any], origin: Point, sites: tuple[str, ...], output: tuple[Any, ...]
) -> Any:
    ends = np.cumsum([origin[name].size for name in sites])

    def parameter(weights: Any) -> Any:
        parts = zip(sites, jnp.split(weights, ends[:-1]), strict=True)
        point = origin | {name: part.reshape(origin[name].shape) for name, part in parts}
        return _parameter(function, point, output).astype(float)

    def along_axes(linear: Callable[[Any], Any], size: int) -> Any:
        def along(k: Any) -> Any:
            return linear(jnp.zeros(size).at[k].set(1.0))

        return jax.lax.map(along, jnp.arange(size), batch_size=_TANGENTS_AT_ONCE)

    rows, zeros = int(np.prod(output[2])), jnp.zeros(ends[-1])
    if rows >= len(zeros):
        return along_axes(jax.linearize(parameter, zeros)[1], len(zeros)).T
    return along_axes(jax.vjp(parameter, zeros)[1], rows)[0]


def _one_derivative(
    function: Callable[..., Any],
    origin: Point,
    hyperparameters: Point,
    row: int,
    column: int,
    site: str,
    output: tuple[Any, ...],
) -> Any:
    direction = jnp.zeros(origin[site].size).at[column].set(1.0).reshape(origin[site].shape)

    def one(values: Point) -> Any:
        def parameter(weights: Any) -> Any:
            return _parameter(function, origin | values | {site: weights}, output)[row]

        return jax.jvp(parameter, (origin[site],), (direction,))

    return jax.lax.map(one, hyperparameters, batch_size=_TANGENTS_AT_ONCE)
