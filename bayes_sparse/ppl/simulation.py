"""Running a model for many draws: its densities at each, or forwards to new values.

NumPy does that from the dependency graph, with nothing to compile, and JAX checks the first draw.
XLA runs whatever has no graph, or fails the check.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from numpyro import distributions as dist
from numpyro import handlers
from numpyro.primitives import Messenger

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.ppl.graph.nodes import Graph, batches_in
from bayes_sparse.ppl.graph.tape import Tape
from bayes_sparse.ppl.graph.translation import Translation, Untranslatable
from bayes_sparse.ppl.staging import Staged
from bayes_sparse.ppl.tracing import (
    Message,
    ModelFunction,
    Outputs,
    Point,
    TracedModel,
    agree,
    each_draw,
    trace_of,
    unwrap,
)


def log_likelihood(model: TracedModel, draws: Point, scaled: bool = False) -> Point:
    """The log density of each event at each observed site or factor, under each draw.

    As in NumPyro's function of this name, `handlers.scale` is left out unless it is asked for.
    """
    sites = tuple((name, site.joined_axes) for name, site in model.observed.items())
    return _densities(model, draws, sites, scaled)


def log_joint(model: TracedModel, draws: Point, sites: Collection[str] | None = None) -> Array:
    """The log density of each draw, over these sample sites or all."""
    at_start = model.at_start.evaluation.log_density
    axes = tuple((name, np.ndim(at_start[name])) for name in (at_start if sites is None else sites))
    n = len(next(iter(draws.values())))
    return sum(_densities(model, draws, axes, scaled=True).values(), np.zeros(n))


def _densities(
    model: TracedModel, draws: Point, sites: tuple[tuple[str, int], ...], scaled: bool
) -> Point:
    """Each site comes with the number of last axes that its densities are added over."""
    inputs, first = model.inputs(draws), {name: draws[name][0] for name in model.latent}
    slots = model.tape.outputs.evaluation.log_density if scaled else model.tape.outputs.unscaled
    wanted = {name: (int(slots[name]), axes) for name, axes in sites}
    ours = _by_graph(model.tape, wanted, inputs, len(inputs[0]))
    if ours is not None and not any(np.isnan(x).any() for x in ours.values()):
        exact = _summed(model.by_jax(first), sites, scaled)
        if agree({name: x[0] for name, x in ours.items()}, exact):
            return ours
    return model.staged.run(_densities_by_xla, inputs, sites=sites, scaled=scaled)


def _summed(outputs: Outputs, sites: tuple[tuple[str, int], ...], scaled: bool) -> Point:
    densities = outputs.evaluation.log_density if scaled else outputs.unscaled
    return {name: densities[name].sum(tuple(range(-axes, 0))) for name, axes in sites}


def _densities_by_xla(
    function: Callable[..., Outputs], draws: list[Array], **options: Any
) -> Point:
    return each_draw(lambda point: _summed(function(point), **options), draws)


def simulate(model: TracedModel, draws: Point, n: int, sites: Collection[str], seed: int) -> Point:
    """`n` new values of `sites`, which may be observed. Sites in `draws` take its n values.

    Where a site has more entries than its draws have, the rest come from its prior.
    """

    def one(values: list[Array], key: Array) -> tuple[Point, dict[str, Any]]:
        point = dict(zip(draws, values, strict=True))
        whole = {x: value for x, value in point.items() if value.shape == model.start[x].shape}
        free = _Unobserve(handlers.substitute(model.function, data=whole), set(sites) - set(whole))
        extended = _Extend(free, {x: value for x, value in point.items() if x not in whole})
        trace = trace_of(handlers.seed(_RefuseImproper(extended), key))
        arguments = {
            f"{name} {k}": leaf
            for name in sites
            for k, leaf in enumerate(jax.tree.leaves(trace[name].get("fn")))
            if isinstance(leaf, jax.core.Tracer)
        }
        return {name: trace[name]["value"] for name in sites}, arguments

    inputs, rng = list(draws.values()), np.random.default_rng(seed)
    first, keys = (
        [values[0] for values in inputs],
        rng.integers(2**32, size=(n, 2), dtype=np.uint32),
    )
    staged = Staged(one, first, keys[0])
    tape: Tape[tuple[Point, Point]] = Tape(staged.closed, staged.tree)
    slots = {name: (int(k), 0) for name, k in (tape.outputs[0] | tape.outputs[1]).items()}
    fixed = tuple(x for x, (k, _) in slots.items() if len(inputs) not in tape.needed([k])[1])
    ours = _by_graph(tape, {x: slots[x] for x in fixed}, [x[:1] for x in inputs], 1)
    if ours is not None and (
        not fixed
        or agree(
            {name: x[0] for name, x in ours.items()},
            staged.run(_some, first, keys[0], names=fixed, hasty=True),
        )
    ):
        simulated = _by_graph(tape, {name: slots[name] for name in sites}, inputs, n, rng)
        if simulated is not None:
            return simulated
    return staged.run(_simulated_by_xla, inputs, keys)


def _some(function: Callable[..., Any], *arguments: Any, names: tuple[str, ...]) -> Point:
    values, others = function(*arguments)
    return {name: (values | others)[name] for name in names}


def _simulated_by_xla(function: Callable[..., Any], draws: list[Array], keys: Array) -> Point:
    return each_draw(lambda *one: function(*one)[0], draws, keys)


def _by_graph(
    tape: Tape,
    wanted: Mapping[str, tuple[int, int]],
    inputs: Sequence[Array],
    n: int,
    rng: np.random.Generator | None = None,
) -> Point | None:
    """n draws of each slot, added over so many last axes, or None if there is no graph of them."""
    graph, given = Graph(), dict[int, Array]()
    slots = Translation(tape, graph, rng=rng)
    for k, values in enumerate(inputs):
        slots.known[k] = graph.variable(values.shape[1:])
        given |= dict.fromkeys(
            batches_in(slots.known[k]), values.reshape(n, -1).astype(float, copy=False)
        )
    try:
        names = []
        for slot, axes in wanted.values():
            whole = slots[slot]
            kept = whole.shape[: whole.ndim - axes]
            names.append(graph.sum(whole.reshape(*kept, int(np.prod(whole.shape[len(kept) :])))))
        results = graph.evaluate(names, given, n)
    except (Untranslatable, ValueError):  # NumPy refuses some parameters, such as a rate of 1e20.
        return None
    kinds = (tape.type_of(slot, inputs) for slot, _ in wanted.values())
    return {
        name: x.astype(kind, copy=False)
        for name, x, kind in zip(wanted, results, kinds, strict=True)
    }


def covariates(model: TracedModel, data: Collection[str]) -> list[str]:
    """The observed sites among `data` that the distribution of another of them depends on."""
    observed = [name for name in data if name in model.observed]
    if not observed or len(data) < 2:
        return []

    def parameters(values: list[Array]) -> dict[str, list[Any]]:
        started = handlers.substitute(model.function, data=model.start)
        trace = trace_of(handlers.condition(started, data=dict(zip(observed, values, strict=True))))
        return {
            x: [y for y in jax.tree.leaves(trace[x]["fn"]) if isinstance(y, jax.core.Tracer)]
            for x in data
        }

    tape = Tape.of(parameters, [model.observed[name].value for name in observed])
    return [
        name
        for k, name in enumerate(observed)
        if any(k in tape.needed(tape.outputs[other])[1] for other in data if other != name)
    ]


class _Extend(Messenger):
    def __init__(self, function: ModelFunction, known: Point) -> None:
        super().__init__(function)
        self.known = known

    def postprocess_message(self, message: Message) -> None:
        if message["type"] == "sample" and (known := self.known.get(message["name"])) is not None:
            message["value"] = message["value"].at[tuple(map(slice, known.shape))].set(known)


class _RefuseImproper(Messenger):
    def process_message(self, message: Message) -> None:
        if message["type"] != "sample" or message["value"] is not None:
            return
        family = unwrap(message["fn"])
        while isinstance(family, dist.MaskedDistribution | dist.TransformedDistribution):
            family = unwrap(family.base_dist)
        if type(family).sample is dist.Distribution.sample or isinstance(
            family, dist.ImproperUniform
        ):
            raise ValueError(
                f"Site {message['name']!r} has the prior {type(family).__name__}, from which "
                "nothing can be drawn. To simulate, give it a proper prior, such as a wide Normal."
            )


class _Unobserve(Messenger):
    def __init__(self, function: ModelFunction, sites: Collection[str]) -> None:
        super().__init__(function)
        self.sites = sites

    def process_message(self, message: Message) -> None:
        if message["type"] != "sample" or message["name"] not in self.sites:
            return
        distribution = message["fn"]
        if isinstance(unwrap(distribution), dist.Unit):
            raise ValueError(
                f"Site {message['name']!r} is a factor, not a distribution, so it cannot be "
                "simulated."
            )
        if message["is_observed"]:  # The data may have given it its shape.
            shape = np.shape(message["value"])
            batch = shape[: len(shape) - distribution.event_dim]
            message["fn"] = distribution.expand(
                np.broadcast_shapes(batch, distribution.batch_shape)
            )
            message["kwargs"] = {"sample_shape": (), "rng_key": None}
            message["value"], message["is_observed"] = None, False
