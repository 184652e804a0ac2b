"""The sites of a traced model in one dependency graph."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import jax
import numpy as np
from numpyro import distributions as dist
from numpyro.distributions import constraints

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.ppl.graph.nodes import Graph, Names, batch_of
from bayes_sparse.ppl.graph.tape import Tape
from bayes_sparse.ppl.graph.translation import (
    LONGEST_UNROLLED,
    Translation,
    Untranslatable,
    as_multiple,
)
from bayes_sparse.ppl.recognition import families
from bayes_sparse.ppl.recognition.families import ROW_DENSITIES
from bayes_sparse.ppl.recognition.refusal import listed, refusal
from bayes_sparse.ppl.tracing import Site, TracedModel
from bayes_sparse.symbolic.expression import sigmoid

INDICATOR = "indicator"
LINKED = "linked"  # A site on the real line whose entries depend on each other, as in a series.
_ARITHMETIC = "Use arithmetic, elementwise functions, sums and indexing by data."


@dataclass(frozen=True)
class Latent:
    """A latent site. `value` is a function of `position`, whose log density is `log_density`."""

    site: Site
    kind: str
    position: Names
    value: Names
    log_slope: Names  # Adds up to the log determinant of that function.
    log_density: Names
    parameters: dict[str, Names] = field(default_factory=dict)

    @property
    def is_elementwise(self) -> bool:
        return not self.site.family.event_shape and self.kind != LINKED


def batch(names: Names) -> int:
    """The batch of an array that is one whole batch."""
    return int(batch_of(names.flat[0]))


class Dependencies:
    def __init__(self, model: TracedModel) -> None:
        self.model, self.graph = model, Graph()
        self._slots = Translation(model.tape, self.graph, _idle_maxima(model))
        self.latent: dict[str, Latent] = {}
        for k, (name, site) in enumerate(model.latent.items()):
            with _reading(name):
                self.latent[name] = self._latent(k, site)
        self.observed: dict[str, Names] = {}  # Each entry's log density.
        self.arguments: dict[str, list[Names]] = {}
        outputs = model.tape.outputs
        for name in model.observed:
            if parents := model.parents(*outputs.bounds[name].values()):
                raise refusal(
                    name,
                    f"has a support that depends on {listed(parents)}",
                    "Use a distribution whose support is fixed.",
                )
            self.observed[name] = self._row_densities(name)
            slots = [
                *outputs.arguments.get(name, ()),
                *outputs.evaluation.parameters[name].values(),
            ]
            self.arguments[name] = [self._read(k) for k in slots if int(k) in self._slots.known]

        try:
            self.deterministic: dict[str, Names] | None = {
                name: self._read(slot) for name, slot in outputs.deterministic.items()
            }
        except Untranslatable:
            self.deterministic = None

    def _row_densities(self, name: str) -> Names:
        site = self.model.observed[name]
        if site.is_scaled or type(site.family) not in ROW_DENSITIES:
            return self.own_density(name)
        (keys, formula), given = ROW_DENSITIES[type(site.family)], self.parameters(name)
        densities = self.graph.call(
            formula, self.graph.constant(site.value), *(given[key] for key in keys)
        )
        return np.broadcast_to(densities, self.model.at_start.evaluation.log_density[name].shape)

    def own_density(self, name: str) -> Names:
        """The log density of a site's value, as the function itself computes it."""
        with _reading(name):
            return self._read(self.model.tape.outputs.evaluation.log_density[name])

    def parameters(self, name: str) -> dict[str, Names]:
        slots = self.model.tape.outputs.evaluation.parameters[name]
        with _reading(name):
            return {key: self._read(slot) for key, slot in slots.items()}

    def _read(self, slot: Array) -> Names:
        return self._slots[int(slot)]

    def _latent(self, slot: int, site: Site) -> Latent:
        graph, family, shape = self.graph, site.family, site.value.shape
        if not site.value.size:
            raise refusal(site.name, "is empty", "Leave it out.")
        if self.model.at_start.evaluation.log_density[site.name].size > site.value.size:
            raise refusal(site.name, "has a prior whose shape is not that of its value")
        standard = None if site.is_scaled else families.STANDARD.get(type(family))
        parameters, density = {}, None
        own = self.model.tape.outputs.evaluation.parameters[site.name].values()
        if site.name in self.model.parents(*own):
            if site.is_discrete or family.support not in (
                constraints.real,
                constraints.real_vector,
            ):
                advice = "Sample a state that can take any real value, and transform that."
                raise refusal(site.name, "is a series whose states are bounded or discrete", advice)
            kind, position, slope = LINKED, graph.variable(shape), graph.constant(0.0)
            value = position
        elif site.is_discrete:
            kind, position, parameters = INDICATOR, graph.variable(shape), self._probability(site)
            value, slope = position, graph.constant(0.0)
        elif type(family) is dist.MultivariateNormal and not site.is_scaled:
            kind, position = "Normal", graph.variable(shape)
            value, slope = self._correlated(position, **self.parameters(site.name))
            density = graph.call(families.normal, position)
        elif family.support.event_dim:
            position, value, slope = self._transformed(site)
            kind = "other" if graph.values(slope) is None else LINKED  # So the map is linear.
        else:
            parameters = self.bounds(site.name)
            standard = standard or families.BY_BOUNDS[tuple(sorted(parameters))]
            kind, position = standard.kind, graph.variable(shape)
            parameters |= self.parameters(site.name) if standard.log_density else {}
            given = [position, *(parameters[key] for key in standard.parameters)]
            value = graph.call(standard.value, *given)
            slope = graph.call(standard.log_slope, *given)
            if standard.log_density:
                shapes = [parameters[standard.shape]] if standard.shape else []
                density = graph.call(standard.log_density, position, *shapes)
        value = self._slots.known[slot] = graph.copy(value)
        if density is None:
            density = self.own_density(site.name)
            if family.event_shape or family.support.event_dim:
                density = np.append(density, slope)
            else:
                density = graph.apply("add", density, slope)
        return Latent(site, kind, position, value, slope, density, parameters)

    def bounds(self, name: str) -> dict[str, Names]:
        """The finite ends of a site's support."""
        slots, start = self.model.tape.outputs.bounds[name], self.model.at_start.bounds[name]
        return {
            key: self._read(slot) for key, slot in slots.items() if np.isfinite(start[key]).all()
        }

    def _probability(self, site: Site) -> dict[str, Names]:
        if type(site.family) not in (dist.BernoulliProbs, dist.BernoulliLogits) or site.is_scaled:
            advice = "Sum it out, with a mixture distribution or logsumexp."
            raise refusal(site.name, "is discrete, but not a plain Bernoulli indicator", advice)
        ((key, given),) = self.parameters(site.name).items()
        return {"probability": given if key == "probs" else self.graph.call(sigmoid, given)}

    def _correlated(self, position: Names, loc: Names, scale_tril: Names) -> tuple[Names, Names]:
        graph, size = self.graph, position.shape[-1]
        if scale_tril.size == size**2 and (multiple := as_multiple(graph, scale_tril)):
            scaled = graph.apply("mul", multiple[0], position).reshape(-1, size)
            mixed = graph.product(multiple[1].reshape(size, size), scaled.T).T
        else:
            mixed = graph.sum(graph.apply("mul", scale_tril, position[..., None, :]))
        diagonal = np.broadcast_to(np.diagonal(scale_tril, 0, -2, -1), position.shape)
        return graph.apply("add", loc, mixed.reshape(position.shape)), graph.apply("log", diagonal)

    def _transformed(self, site: Site) -> tuple[Names, Names, Names]:
        """A simplex, ordered vector or correlation matrix, by NumPyro's own bijection."""
        transform = dist.biject_to(site.family.support)
        position = self.graph.variable(tuple(transform.inverse_shape(site.value.shape)))

        def forward(t: Array) -> tuple[Array, Array]:
            return transform(t), transform.log_abs_det_jacobian(t, transform(t))

        try:
            tape = Tape.of(forward, np.zeros(position.shape))
        except jax.errors.UnexpectedTracerError:
            raise refusal(site.name, "is a vector whose support is computed in the model") from None
        slots = Translation(tape, self.graph)
        slots.known[0] = position
        return position, slots[int(tape.outputs[0])], slots[int(tape.outputs[1])]


def _idle_maxima(model: TracedModel) -> set[int]:
    """The slots of long maxima that only guard exponentials from overflow, and so cancel."""
    repeats: dict[Hashable, list[int]] = {}  # One maximum may be computed twice.
    for step in model.tape.steps:
        if step.name == "reduce_max" and step.size > LONGEST_UNROLLED * np.prod(
            step.types[0].shape
        ):
            repeats.setdefault((step.inputs, step.settings["axes"]), []).append(step.outputs[0])

    def cancel(slots: list[int]) -> bool:
        return not any(model.depends_on(dict.fromkeys(slots, x), False) for x in (-300.0, 300.0))

    return {slot for slots in repeats.values() if cancel(slots) for slot in slots}


@contextmanager
def _reading(site: str) -> Iterator[None]:
    try:
        yield
    except Untranslatable as error:
        raise refusal(site, str(error), error.advice or _ARITHMETIC) from None
