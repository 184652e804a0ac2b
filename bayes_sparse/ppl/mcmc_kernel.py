"""Choosing the NumPyro sampler, and the parametrisation, that suit a model."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions as dist
from numpyro import handlers
from numpyro.infer import NUTS, DiscreteHMCGibbs, init_to_uniform
from numpyro.infer.reparam import LocScaleReparam
from numpyro.primitives import Messenger

from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse.ppl.tracing import TracedModel, unwrap

_MAX_DENSE_MASS = 64
_LOCATION_SCALE = (dist.Normal, dist.Laplace, dist.Cauchy, dist.Logistic, dist.StudentT)


@dataclass(frozen=True)
class Plan:
    discrete: tuple[str, ...]
    non_centred: tuple[str, ...]
    dense_mass: bool
    acceptance: float

    def __str__(self) -> str:
        name = "DiscreteHMCGibbs(NUTS)" if self.discrete else "NUTS"
        return (
            f"{name} with {', '.join(self.non_centred)} non-centred" if self.non_centred else name
        )


def first_plan(model: TracedModel) -> Plan:
    """Gibbs updates for discrete sites, and NUTS for the rest with any funnel non-centred."""
    discrete = tuple(name for name, site in model.latent.items() if site.is_discrete)
    for name in discrete:
        if not model.latent[name].family.has_enumerate_support:
            raise UnsupportedModel(
                f"Site {name!r} is discrete, and its values cannot be listed, so no sampler here "
                "handles it. Give it a finite support, or sum it out."
            )
    funnels = _scaled_by_another_site(model)
    if discrete:
        return Plan(discrete, funnels, dense_mass=False, acceptance=0.9)
    size = sum(site.value.size for site in model.latent.values())
    return Plan((), funnels, dense_mass=not funnels and size <= _MAX_DENSE_MASS, acceptance=0.8)


def build_kernel(model: TracedModel, plan: Plan) -> Any:
    function = handlers.reparam(
        _EntryByEntry(model.function, plan.discrete),
        {name: LocScaleReparam(0) for name in plan.non_centred},
    )
    nuts = NUTS(
        function,
        init_strategy=partial(_start_near_the_prior),
        dense_mass=plan.dense_mass,
        target_accept_prob=plan.acceptance,
    )
    return DiscreteHMCGibbs(nuts, modified=True) if plan.discrete else nuts


class _EntryByEntry(Messenger):
    """Gibbs cannot list the values of a `to_event` site, and skips one marked for enumeration."""

    def __init__(self, function: Any, sites: tuple[str, ...]) -> None:
        super().__init__(function)
        self.sites = sites

    def process_message(self, message: dict[str, Any]) -> None:
        if message["type"] == "sample" and message["name"] in self.sites:
            message["fn"] = unwrap(message["fn"]).expand(message["fn"].shape())
            message["infer"] = {}


def _start_near_the_prior(site: dict[str, Any]) -> Any:
    """Dispersed, but never a draw from a vague prior, nor many scales away from a tight one."""
    if site["type"] != "sample" or site["is_observed"] or site["value"] is not None:
        return None
    family = unwrap(site["fn"])
    if type(family) not in _LOCATION_SCALE:
        return init_to_uniform(site, radius=1)
    shape = site["fn"].shape(site["kwargs"]["sample_shape"])
    noise = jax.random.uniform(site["kwargs"]["rng_key"], shape, minval=-1)
    return family.loc + jnp.minimum(family.scale, 1.0) * noise


def _scaled_by_another_site(model: TracedModel) -> tuple[str, ...]:
    """The sites whose prior scale is itself sampled, which makes a funnel for NUTS."""
    moved = {
        name: site.value if site.is_discrete else np.asarray(0.9 * site.value)
        for name, site in model.latent.items()
    }
    before, after = (model.evaluate(point).parameters for point in (model.start, moved))
    return tuple(
        name
        for name, site in model.latent.items()
        if type(site.family) in _LOCATION_SCALE
        and not site.is_scaled
        and not np.array_equal(before[name]["scale"], after[name]["scale"])
    )
