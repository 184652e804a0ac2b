"""A NumPyro function with its arguments bound: its sites, and its densities at any point.

Use it inside `double_precision()`. The function is only ever traced, since running it on arrays
would have XLA compile each of its operations.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpyro import distributions as dist
from numpyro import handlers, validation_enabled
from numpyro.distributions import Distribution
from numpyro.primitives import Messenger

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.clock import compiling
from bayes_sparse.models import declaration as declared
from bayes_sparse.models.declaration import DECLARED, Declaration
from bayes_sparse.ppl.graph.tape import Tape
from bayes_sparse.ppl.staging import TRACING, Staged

Point: TypeAlias = dict[str, Array]  # A value for each latent site, or draws along a first axis.
Message: TypeAlias = dict[str, Any]  # What NumPyro records of one site.
ModelFunction: TypeAlias = Callable[..., object]

_DRAWS_AT_ONCE = 250
TOLERANCE = 2e-5  # Against JAX. It leaves room for constants that the user computed in float32.
_COMMON = (dist.Normal, dist.Laplace, dist.BernoulliLogits, dist.BernoulliProbs)
Traced: TypeAlias = Any  # A JAX array or tracer, which a tape turns into an `Array`.
_BOUNDS = ("lower_bound", "upper_bound")
_NUMBERS = (jax.Array, np.ndarray, np.number, float, int)


class Evaluation(NamedTuple):
    """For each sample site, the log density of each entry and its distribution's parameters."""

    log_density: dict[str, Array]
    parameters: dict[str, dict[str, Array]]


class Outputs(NamedTuple):
    """All that is traced."""

    evaluation: Evaluation
    deterministic: dict[str, Array]
    unscaled: dict[str, Array]  # The log density of observations, without `handlers.scale`.
    log_jacobian: dict[str, Array]  # Of NumPyro's map onto the support of each latent vector.
    bounds: dict[str, dict[str, Array]]  # Of each sample site's support, where it has them.
    arguments: dict[str, list[Array]]  # Every array in an observed site's distribution.
    is_possible: dict[str, Array]  # Whether each observation is in the support.


@dataclass(frozen=True)
class Site:
    """One site, as seen at the starting point. `family` is None for a deterministic one.

    The arrays in `family` belong to a finished trace: read them from an `Evaluation`.
    """

    name: str
    family: Distribution
    value: Array
    plates: tuple[str | None, ...]
    is_scaled: bool
    declaration: Declaration | None
    joined_axes: int  # The last axes of the log density, which `to_event` makes one event.
    is_nested: bool  # Whether it is inside NumPyro's `scan` or `cond`.

    @property
    def is_discrete(self) -> bool:
        return bool(self.family.support.is_discrete)

    @property
    def is_factor(self) -> bool:
        family = self.family
        while isinstance(family, dist.MaskedDistribution):
            family = unwrap(family.base_dist)
        return isinstance(family, dist.Unit)


class TracedModel:
    """`model(*args, **kwargs)`, ready to be evaluated at other values of its latent sites."""

    def __init__(
        self, model: ModelFunction, args: tuple[object, ...], kwargs: Mapping[str, object]
    ) -> None:
        if not callable(model):
            raise ValueError(f"model must be a NumPyro function, not {type(model).__name__}.")
        self.model, self.args, self.kwargs = model, args, kwargs
        try:
            self._bind(args, kwargs)
        except Exception:
            # JAX cannot multiply by a DataFrame, but a model may want one for its column names.
            if all(as_dense(value) is value for value in (*args, *kwargs.values())):
                raise
            plain = {name: as_dense(value) for name, value in kwargs.items()}
            self._bind(tuple(map(as_dense, args)), plain)

    def _bind(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> None:
        self.function = partial(_run_prepared, self.model, args, kwargs)
        messages: dict[str, Message] = {}

        def started() -> dict[str, tuple[Array, Array | None]]:
            messages.update(trace_of(handlers.substitute(self.function, substitute_fn=_start)))
            return {name: _value_and_scale(m) for name, m in messages.items() if _is_site(m)}

        self.latent: dict[str, Site] = {}
        self.observed: dict[str, Site] = {}
        self.deterministic: dict[str, Site] = {}
        with compiling():
            values = Tape.of(started)([])
        for name, message in filter(lambda item: item[0] in values, messages.items()):
            sample = self.observed if message.get("is_observed") else self.latent
            kind = sample if message["type"] == "sample" else self.deterministic
            kind[name] = _site(message, *values[name])
        self.start: Point = {name: site.value for name, site in self.latent.items()}
        self.staged = Staged(self._outputs, list(self.start.values()))
        self.tape: Tape[Outputs] = Tape(self.staged.closed, self.staged.tree)
        self.at_start = self.tape(list(self.start.values()))
        for name, is_possible in self.at_start.is_possible.items():
            if not self.parents(self.tape.outputs.is_possible[name]):
                _check_support(self.observed[name], is_possible)

    @property
    def sites(self) -> dict[str, Site]:
        return self.latent | self.deterministic | self.observed

    def parents(self, *slots: Array | int) -> list[str]:
        """The latent sites that these slots of the tape depend on."""
        inputs = self.tape.needed(map(int, slots))[1]
        return [name for k, name in enumerate(self.latent) if k in inputs]

    def trace(self, point: Point) -> dict[str, Message]:
        """NumPyro's own trace at `point`."""
        return trace_of(handlers.substitute(self.function, data=point))

    def _outputs(self, values: list[Array]) -> Outputs:
        outputs = Outputs(Evaluation({}, {}), {}, {}, {}, {}, {}, {})
        for name, message in self.trace(dict(zip(self.latent, values, strict=True))).items():
            if message["type"] == "deterministic":
                outputs.deterministic[name] = _array(message["value"])
            elif message["type"] == "sample":
                family = unwrap(message["fn"])
                if message["is_observed"] and not self.observed[name].is_factor:
                    leaves: list[Traced] = jax.tree.leaves(family)
                    outputs.arguments[name] = list(filter(_is_traced, leaves))
                    if not isinstance(family, dist.MaskedDistribution) and not family.event_dim:
                        outputs.is_possible[name] = family.support(message["value"])
                outputs.bounds[name] = _numbers(family.support, _BOUNDS)
                outputs.evaluation.parameters[name] = _parameters(message)
                with nullcontext() if message["is_observed"] else _unvalidated():
                    density = _log_density(message)
                outputs.evaluation.log_density[name] = _scaled(density, message)
                if message["is_observed"]:
                    outputs.unscaled[name] = density
                elif family.support.event_dim and not family.support.is_discrete:
                    outputs.log_jacobian[name] = _log_jacobian(family, message["value"])
        return outputs

    def inputs(self, point: Point) -> list[Array]:
        """A point, or draws of one, as the tape takes it."""
        return [np.asarray(point[name], x.dtype) for name, x in self.start.items()]

    def by_jax(self, point: Point) -> Outputs:
        """The densities and deterministic sites by JAX itself, which has the last word."""
        return self.staged.run(_checked_outputs, self.inputs(point), hasty=True)

    def depends_on(self, shifts: Mapping[int, Array | float], with_deterministic: bool) -> bool:
        """Whether adding these to slots of the tape changes a log density at the start."""
        before, after = (
            jax.tree.leaves(
                (x.evaluation.log_density, x.deterministic if with_deterministic else ())
            )
            for x in (self.at_start, self.tape(self.inputs(self.start), shifts))
        )
        pairs = zip(before, after, strict=True)
        return not all(np.allclose(a, b, rtol=1e-10, atol=1e-10) for a, b in pairs)

    @cached_property
    def size(self) -> int:
        return sum(site.value.size for site in self.latent.values())

    @cached_property
    def indicators(self) -> int:
        return sum(site.value.size for site in self.latent.values() if site.is_discrete)

    def with_deterministic(self, draws: Point) -> Point:
        """`draws`, and the deterministic sites that follow from them, by XLA."""
        if not self.deterministic:
            return draws
        return draws | self.staged.run(_deterministic, self.inputs(draws))


def agree(ours: Mapping[str, Array], jaxs: Mapping[str, Array]) -> bool:
    """Whether each of our arrays is JAX's of that name."""
    return all(
        np.allclose(x, jaxs[name], TOLERANCE, TOLERANCE * min(1, _typical(x)), equal_nan=True)
        for name, x in ours.items()
    )


def _typical(values: Array) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def as_dense(value: Any) -> Any:
    """A table, a list of numbers or a sparse matrix as a NumPy array, with NaN for `pd.NA`."""
    dense = declared.as_dense(value)
    if isinstance(dense, pd.DataFrame | pd.Series):
        try:
            return dense.to_numpy(float, na_value=np.nan)
        except (TypeError, ValueError):
            pass  # It holds text.
    return dense


def not_finite(value: object) -> str | None:
    """The word NaN or infinity, if `value` is an array that holds one."""
    if getattr(getattr(value, "dtype", None), "kind", "") != "f":
        return None
    array = np.asarray(value)
    return None if np.isfinite(array).all() else "NaN" if np.isnan(array).any() else "infinity"


def unwrap(distribution: Distribution) -> Distribution:
    """The distribution of one entry, without `expand` and `to_event`."""
    while type(distribution) in (dist.Independent, dist.ExpandedDistribution):
        distribution = distribution.base_dist
    return distribution


class _Prepared(Messenger):
    def process_message(self, message: Message) -> None:
        if message["type"] == "sample" and message["is_observed"]:
            value = as_dense(message["value"])
            is_boolean = getattr(value, "dtype", None) == np.bool_
            message["value"] = value.astype(int) if is_boolean else value
            if any(map(_is_traced, _numbers(unwrap(message["fn"]).support, _BOUNDS).values())):
                # Or NumPy would check the support.
                message["value"] = jnp.asarray(message["value"])
        elif message["type"] == "sample" and message["name"].endswith("_unobserved"):
            # `obs_mask` leaves unused entries with no prior, on which a sampler would drift away.
            if isinstance(masked := unwrap(whole := message["fn"]), dist.MaskedDistribution):
                message["fn"] = masked.base_dist.expand(whole.batch_shape)
        elif message["type"] == "param":
            # No sampler moves a param, so every run must find it at the same start. NumPyro's
            # samplers must not see it, since they would keep its value from an earlier trace.
            if message["value"] is None and not message["args"]:  # The start is a function.
                message["value"] = handlers.seed(message["fn"], 0)()
            message["stop"] = True


def _run_prepared(
    model: ModelFunction, args: tuple[object, ...], kwargs: Mapping[str, object]
) -> None:
    with _Prepared():
        model(*args, **kwargs)


def trace_of(function: Callable[[], object]) -> dict[str, Message]:
    """NumPyro's trace, with a deterministic site for each array in a dict or a tuple."""
    with TRACING:
        whole = handlers.trace(function).get_trace()
    messages = {}
    for name, message in whole.items():
        if message["type"] != "deterministic" or not isinstance(message["value"], dict | tuple):
            messages[name] = message
            continue
        for path, value in jax.tree.leaves_with_path(message["value"]):
            part = f"{name}.{jax.tree_util.keystr(path, simple=True, separator='.')}"
            messages[part] = message | {"name": part, "value": value}
    return messages


def _is_traced(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)


def _is_site(message: Message) -> bool:
    return message["type"] in ("sample", "deterministic")


def _array(value: Array) -> Array:
    return value if isinstance(value, _NUMBERS) else jnp.asarray(value)


def _start(message: Message) -> Traced:
    """A point inside the support. A draw from a vague prior could be 0 or infinite."""
    if message["type"] == "plate" and message["args"][1] not in (None, message["args"][0]):
        raise ValueError(
            f"Plate {message['name']!r} subsamples the data. Remove its subsample_size."
        )
    if message["type"] != "sample" or message["is_observed"] or message["value"] is not None:
        return None
    support = unwrap(message["fn"]).support
    shape = message["fn"].shape(message["kwargs"].get("sample_shape", ()))
    if support is dist.constraints.boolean:
        return jax.lax.full(shape, 1, int)
    if support.is_discrete:
        return jnp.asarray(support.feasible_like(np.zeros(shape))).astype(int)
    transform = dist.biject_to(support)
    return transform(jax.lax.full(transform.inverse_shape(shape), 1e-3, float))


def _declaration(message: Message) -> Declaration | None:
    return message.get("infer", {}).get(DECLARED) if message.get("is_observed") else None


def _value_and_scale(message: Message) -> tuple[Array, Array | None]:
    value, declaration = message["value"], _declaration(message)
    if message.get("is_observed") and not isinstance(unwrap(message["fn"]), dist.Unit):
        _check_observations(message)
    elif declaration:
        value = declaration.labels
    return _array(value), message.get("scale")


def _site(message: Message, value: Array, scale: Array | None) -> Site:
    is_sample, declaration = message["type"] == "sample", _declaration(message)
    plates: list[str | None] = [None] * value.ndim
    batch_rank = value.ndim - (message["fn"].event_dim if is_sample and not declaration else 0)
    for frame in message.get("cond_indep_stack", ()):
        if batch_rank + frame.dim >= 0 and value.shape[batch_rank + frame.dim] == frame.size:
            plates[batch_rank + frame.dim] = frame.name
    return Site(
        name=message["name"],
        family=unwrap(message["fn"]) if is_sample else None,
        value=value,
        plates=tuple(plates),
        is_scaled=scale is not None and bool(np.any(scale != 1)),
        declaration=declaration,
        joined_axes=message["fn"].event_dim - _by_entry(message["fn"]).event_dim
        if is_sample
        else 0,
        is_nested=bool(message.get("_control_flow_done")),
    )


def _check_observations(message: Message) -> None:
    name, distribution, value = message["name"], message["fn"], message["value"]
    shape, predicted = np.shape(value), distribution.shape()
    if (size := np.prod(shape)) > 1 and np.prod(np.broadcast_shapes(shape, predicted)) == size**2:
        raise ValueError(
            f"Site {name!r} observes an array of shape {shape}, but its distribution has shape "
            f"{predicted}, so every observation would meet every prediction. Give both the same "
            "shape, with ravel() for example."
        )
    if isinstance(unwrap(distribution), dist.MaskedDistribution) or isinstance(value, jax.Array):
        return
    value = np.asarray(value)
    if value.dtype.kind not in "iuf" or value.size == 0:
        held = value.dtype if value.size else "an empty array"
        raise ValueError(f"The observations of site {name!r} must be numbers, not {held}.")
    if problem := not_finite(value):
        raise ValueError(f"The observations of site {name!r} contain {problem}.")


def _check_support(site: Site, is_possible: Array) -> None:
    if problem := not_finite(site.value):
        raise ValueError(f"The observations of site {site.name!r} contain {problem}.")
    if not is_possible.all():
        example = np.broadcast_to(site.value, is_possible.shape)[~is_possible][0]
        hint = " Labels must be 0 or 1." if site.family.support is dist.constraints.boolean else ""
        raise ValueError(
            f"Site {site.name!r} observes {example}, which {type(site.family).__name__} cannot "
            f"produce.{hint}"
        )


@jax.jit
def _compiled_log_prob(distribution: Distribution, value: Array) -> Array:
    """Traced once, not on every call. A user's own class might not survive being an argument."""
    return distribution.log_prob(value)


def _by_entry(distribution: Distribution) -> Distribution:
    while type(distribution) is dist.Independent:
        distribution = distribution.base_dist
    return distribution


@contextmanager
def _unvalidated() -> Iterator[None]:
    """A latent value is in its support, and NumPyro's test of that hides the density's form."""
    with TRACING, validation_enabled(False):
        yield


def _log_density(message: Message) -> Traced:
    distribution = _by_entry(message["fn"])
    if type(family := unwrap(distribution)) in _COMMON:
        shape = jnp.broadcast_shapes(distribution.shape(), jnp.shape(message["value"]))
        return jnp.broadcast_to(_compiled_log_prob(family, message["value"]), shape)
    return distribution.log_prob(message["value"])


def _scaled(density: Traced, message: Message) -> Traced:
    if (scale := message.get("scale")) is None:
        return density
    joined = (1,) * (message["fn"].event_dim - _by_entry(message["fn"]).event_dim)
    return density * jnp.reshape(scale, jnp.shape(scale) + joined)


def _log_jacobian(family: Distribution, value: Traced) -> Traced:
    transform = dist.biject_to(family.support)
    return jnp.sum(transform.log_abs_det_jacobian(transform.inv(value), value))


def _numbers(owner: object, names: tuple[str, ...]) -> dict[str, Array]:
    values = {name: getattr(owner, name, None) for name in names}
    return {name: value for name, value in values.items() if isinstance(value, _NUMBERS)}  # type: ignore[misc]


def _parameters(message: Message) -> dict[str, Array]:
    family = unwrap(message["fn"])
    if isinstance(family, dist.MaskedDistribution):
        family = unwrap(family.base_dist)
    if type(family) is dist.MultivariateNormal:
        return _numbers(family, ("loc", "scale_tril"))
    parameters = {} if family.event_shape else _numbers(family, tuple(family.arg_constraints))
    if isinstance(family, dist.GammaPoisson):  # Its mean is computed from this, and can overflow.
        parameters |= _numbers(family, ("rate",))
    if declaration := _declaration(message):
        likelihood = declaration.likelihood
        parameters |= {"score": declaration.score} | _numbers(likelihood, tuple(likelihood.domains))
    return parameters


def each_draw(function: Callable[..., Any], *batches: Any) -> Any:
    return jax.lax.map(lambda one: function(*one), batches, batch_size=_DRAWS_AT_ONCE)


def _checked_outputs(function: Callable[..., Outputs], inputs: list[Array]) -> Outputs:
    outputs = function(inputs)
    densities = Evaluation(outputs.evaluation.log_density, {})
    return outputs._replace(evaluation=densities, bounds={}, arguments={}, is_possible={})


def _deterministic(function: Callable[..., Outputs], draws: list[Array]) -> Point:
    return each_draw(lambda point: function(point).deterministic, draws)
