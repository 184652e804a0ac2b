"""A NumPyro function with its arguments bound: its sites, and its densities at any point.

Use it inside `double_precision()`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions as dist
from numpyro import handlers
from numpyro.primitives import Messenger

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.declaration import DECLARED, Declaration, as_dense
from bayes_sparse.ppl.staging import TRACING, Staged

Point: TypeAlias = dict[str, Array]  # A value for each latent site, or draws along a first axis.

_DRAWS_AT_ONCE = 250
_COMMON = (dist.Normal, dist.Laplace, dist.BernoulliLogits, dist.BernoulliProbs)


class Evaluation(NamedTuple):
    """For each sample site, the log density of each entry and its distribution's parameters."""

    log_density: dict[str, Array]
    parameters: dict[str, dict[str, Array]]


@dataclass(frozen=True)
class Site:
    """One site, as seen at the starting point. `family` is None for a deterministic one."""

    name: str
    family: Any
    value: Array
    plates: tuple[str | None, ...]
    is_scaled: bool
    declaration: Declaration | None

    @property
    def is_discrete(self) -> bool:
        return bool(self.family.support.is_discrete)


class TracedModel:
    """`model(*args, **kwargs)`, ready to be evaluated at other values of its latent sites."""

    def __init__(
        self, model: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> None:
        if not callable(model):
            raise ValueError(f"model must be a NumPyro function, not {type(model).__name__}.")
        self.model, self.args, self.kwargs = model, args, kwargs
        try:
            self._bind(model, args, kwargs)
        except Exception:
            # JAX cannot multiply by a DataFrame, but a model may want one for its column names.
            if all(as_dense(value) is value for value in (*args, *kwargs.values())):
                raise
            plain = {name: as_dense(value) for name, value in kwargs.items()}
            self._bind(model, tuple(map(as_dense, args)), plain)

    def _bind(
        self, model: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> None:
        self.function = partial(_run_with_array_observations, model, args, kwargs)
        self.latent: dict[str, Site] = {}
        self.observed: dict[str, Site] = {}
        self.deterministic: dict[str, Site] = {}
        started = handlers.substitute(self.function, substitute_fn=_start)
        for name, message in _trace(started).items():
            if message["type"] == "plate" and message["args"][1] not in (None, message["args"][0]):
                raise ValueError(f"Plate {name!r} subsamples the data. Remove its subsample_size.")
            if message["type"] == "deterministic":
                self.deterministic[name] = _site(message)
            elif message["type"] == "sample":
                (self.observed if message["is_observed"] else self.latent)[name] = _site(message)
        for site in self.observed.values():
            _check_observations(site)
        self.start: Point = {name: site.value for name, site in self.latent.items()}
        self.staged = Staged(self._outputs, self.start)

    @property
    def sites(self) -> dict[str, Site]:
        return self.latent | self.deterministic | self.observed

    def trace(self, point: Point) -> dict[str, Any]:
        """NumPyro's own trace at `point`."""
        return _trace(handlers.substitute(self.function, data=point))

    def _outputs(self, point: Point) -> tuple[Evaluation, dict[str, Any]]:
        evaluation, derived = Evaluation({}, {}), {}
        for name, message in self.trace(point).items():
            if message["type"] == "deterministic":
                derived[name] = jnp.asarray(message["value"])
            elif message["type"] == "sample":
                evaluation.log_density[name] = _log_density(message)
                evaluation.parameters[name] = _parameters(message)
        return evaluation, derived

    def evaluate(self, point: Point) -> Evaluation:
        return self.staged.run(_evaluation, point)

    def with_deterministic(self, draws: Point) -> Point:
        """`draws`, and the deterministic sites that follow from them."""
        return draws | self.staged.run(_deterministic, draws) if self.deterministic else draws

    def log_likelihood(self, draws: Point) -> Point:
        """The log density of each observation under each draw."""
        return self.staged.run(_log_likelihood, draws, sites=tuple(self.observed))


def not_finite(value: Any) -> str | None:
    """The word NaN or infinity, if `value` is an array that holds one."""
    if getattr(getattr(value, "dtype", None), "kind", "") != "f" or np.isfinite(value).all():
        return None
    return "NaN" if np.isnan(value).any() else "infinity"


def unwrap(distribution: Any) -> Any:
    """The distribution of one entry, without `expand` and `to_event`."""
    while type(distribution) in (dist.Independent, dist.ExpandedDistribution):
        distribution = distribution.base_dist
    return distribution


class _ArrayObservations(Messenger):
    def process_message(self, message: dict[str, Any]) -> None:
        if message["type"] == "sample" and message["is_observed"]:
            value = as_dense(message["value"])
            is_boolean = getattr(value, "dtype", None) == np.bool_
            message["value"] = value.astype(int) if is_boolean else value


def _run_with_array_observations(
    model: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> None:
    with _ArrayObservations():
        model(*args, **kwargs)


def _trace(function: Callable[[], Any]) -> dict[str, Any]:
    with TRACING:
        return handlers.trace(function).get_trace()


def _start(message: dict[str, Any]) -> Any:
    value = _starting_value(message)
    return None if value is None else jax.device_put(value)


def _starting_value(message: dict[str, Any]) -> Array | None:
    """A point inside the support. A draw from a vague prior could be 0 or infinite."""
    if message["type"] == "plate" and message["args"][1] is not None:
        return np.arange(message["args"][1])
    if message["type"] != "sample" or message["is_observed"] or message["value"] is not None:
        return None
    support = unwrap(message["fn"]).support
    shape = message["fn"].shape(message["kwargs"].get("sample_shape", ()))
    if support is dist.constraints.real:
        return np.full(shape, 1e-3)
    if support is dist.constraints.boolean:
        return np.ones(shape, dtype=int)
    if support.is_discrete:
        return np.asarray(support.feasible_like(np.zeros(shape))).astype(int)
    transform = dist.biject_to(support)
    return np.asarray(transform(np.full(transform.inverse_shape(shape), 1e-3)), dtype=float)


def _site(message: dict[str, Any]) -> Site:
    is_sample = message["type"] == "sample"
    declaration = message.get("infer", {}).get(DECLARED) if message.get("is_observed") else None
    is_factor = is_sample and isinstance(unwrap(message["fn"]), dist.Unit)
    value = np.asarray(declaration.labels if declaration and is_factor else message["value"])
    plates: list[str | None] = [None] * value.ndim
    batch_rank = value.ndim - (message["fn"].event_dim if is_sample and not declaration else 0)
    for frame in message["cond_indep_stack"]:
        if batch_rank + frame.dim >= 0 and value.shape[batch_rank + frame.dim] == frame.size:
            plates[batch_rank + frame.dim] = frame.name
    scale = message.get("scale")
    return Site(
        name=message["name"],
        family=unwrap(message["fn"]) if is_sample else None,
        value=value,
        plates=tuple(plates),
        is_scaled=scale is not None and bool(np.any(np.asarray(scale) != 1)),
        declaration=declaration,
    )


def _check_observations(site: Site) -> None:
    if isinstance(site.family, dist.MaskedDistribution | dist.Unit):
        return
    if site.value.dtype.kind not in "iuf" or site.value.size == 0:
        found = site.value.dtype if site.value.size else "an empty array"
        raise ValueError(f"The observations of site {site.name!r} must be numbers, not {found}.")
    if problem := not_finite(site.value):
        raise ValueError(f"The observations of site {site.name!r} contain {problem}.")
    support = site.family.support
    if not support.event_dim and not np.all(inside := support(site.value)):
        example = np.broadcast_to(site.value, np.shape(inside))[~np.asarray(inside)][0]
        hint = " Labels must be 0 or 1." if support is dist.constraints.boolean else ""
        raise ValueError(
            f"Site {site.name!r} observes {example}, which {type(site.family).__name__} cannot "
            f"produce.{hint}"
        )


@jax.jit
def _compiled_log_prob(distribution: Any, value: Any) -> Any:
    """Traced once, not on every call. A user's own class might not survive being an argument."""
    return distribution.log_prob(value)


def _log_density(message: dict[str, Any]) -> Any:
    distribution = message["fn"]
    while type(distribution) is dist.Independent:
        distribution = distribution.base_dist
    if type(family := unwrap(distribution)) in _COMMON:
        shape = jnp.broadcast_shapes(distribution.shape(), jnp.shape(message["value"]))
        density = jnp.broadcast_to(_compiled_log_prob(family, message["value"]), shape)
    else:
        density = distribution.log_prob(message["value"])
    return density if message["scale"] is None else density * message["scale"]


def _parameters(message: dict[str, Any]) -> dict[str, Any]:
    if message["is_observed"] and (declaration := message["infer"].get(DECLARED)):
        return {"score": declaration.score, "label_noise": declaration.likelihood.label_noise}
    family = unwrap(message["fn"])
    if isinstance(family, dist.MaskedDistribution):
        family = unwrap(family.base_dist)
    if family.event_shape:
        return {}
    values = {name: getattr(family, name, None) for name in family.arg_constraints}
    kinds = (jax.Array, np.ndarray, np.number, float, int)
    return {name: value for name, value in values.items() if isinstance(value, kinds)}


def _evaluation(function: Callable[..., Any], point: Point) -> Evaluation:
    return function(point)[0]


def each_draw(function: Callable[..., Any], *batches: Any) -> Any:
    return jax.lax.map(lambda one: function(*one), batches, batch_size=_DRAWS_AT_ONCE)


def _deterministic(function: Callable[..., Any], draws: Point) -> Point:
    return each_draw(lambda point: function(point)[1], draws)


def _log_likelihood(function: Callable[..., Any], draws: Point, sites: tuple[str, ...]) -> Point:
    def one(point: Point) -> Point:
        densities = function(point)[0].log_density
        return {name: densities[name] for name in sites}

    return each_draw(one, draws)
