"""Choosing the NumPyro sampler, and the parametrisation, that suit a model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real

import jax
import jax.numpy as jnp
from numpyro import distributions as dist
from numpyro import handlers, infer
from numpyro.infer.mcmc import MCMCKernel
from numpyro.infer.reparam import LocScaleReparam
from numpyro.primitives import Messenger

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse.ppl.tracing import Message, ModelFunction, TracedModel, unwrap

_MAX_DENSE_MASS = 64  # A warm-up of 500 cannot estimate a larger covariance.
_LOCATION_SCALE = (dist.Normal, dist.Laplace, dist.Cauchy, dist.Logistic, dist.StudentT)


@dataclass(frozen=True)
class NUTS:
    """NumPyro's MCMC with settings of your own, to give as `method=`. The names are NumPyro's.

    `init_strategy` is one of its strategies, such as `init_to_value(values=...)`. With one, the
    model is sampled as it is written. What is left as None is chosen to suit the model.
    """

    target_accept_prob: float | None = None
    max_tree_depth: int = 10
    init_strategy: Callable[..., object] | None = None
    dense_mass: bool | None = None

    def __post_init__(self) -> None:
        wanted, depth = self.target_accept_prob, self.max_tree_depth
        if wanted is not None and not (isinstance(wanted, Real) and 0 < wanted < 1):
            raise ValueError(f"target_accept_prob must be between 0 and 1, not {wanted!r}.")
        if not (isinstance(depth, Integral) and 1 <= depth <= 30):
            raise ValueError(f"max_tree_depth must be an integer from 1 to 30, not {depth!r}.")
        if not (self.init_strategy is None or callable(self.init_strategy)):
            raise ValueError(
                "init_strategy must be one of NumPyro's, such as init_to_value(values={...})."
            )


@dataclass(frozen=True)
class Plan:
    discrete: tuple[str, ...]
    non_centred: tuple[str, ...]
    dense_mass: bool
    settings: NUTS

    def __str__(self) -> str:
        name = "DiscreteHMCGibbs(NUTS)" if self.discrete else "NUTS"
        return (
            f"{name} with {', '.join(self.non_centred)} non-centred" if self.non_centred else name
        )


def plans(model: TracedModel, settings: NUTS) -> list[Plan]:
    """Gibbs updates for discrete sites, and NUTS for the rest.

    The first plan keeps the model as it is written. A second has any funnel non-centred.
    """
    discrete = tuple(name for name, site in model.latent.items() if site.is_discrete)
    for name in discrete:
        if not model.latent[name].family.has_enumerate_support:
            raise UnsupportedModel(
                f"Site {name!r} is discrete, and its values cannot be listed, so no sampler here "
                "handles it. Give it a finite support, or sum it out."
            )
    funnels = () if settings.init_strategy else _scaled_by_another_site(model)
    is_dense = not (discrete or funnels) and model.size <= _MAX_DENSE_MASS
    is_dense = is_dense if settings.dense_mass is None else settings.dense_mass
    return [Plan(discrete, sites, is_dense, settings) for sites in dict.fromkeys([(), funnels])]


def build_kernel(model: TracedModel, plan: Plan, start: Callable[..., object]) -> MCMCKernel:
    reparameterised = {
        name: LocScaleReparam(
            0, ("df",) if type(model.latent[name].family) is dist.StudentT else ()
        )
        for name in plan.non_centred
    }
    nuts = infer.NUTS(
        handlers.reparam(_EntryByEntry(model.function, plan), reparameterised),
        init_strategy=start,
        dense_mass=plan.dense_mass,
        target_accept_prob=plan.settings.target_accept_prob or (0.9 if plan.discrete else 0.8),
        max_tree_depth=plan.settings.max_tree_depth,
    )
    return infer.DiscreteHMCGibbs(nuts, modified=True) if plan.discrete else nuts


class _EntryByEntry(Messenger):
    """Gibbs cannot list the values of a `to_event` site, and skips one marked for enumeration.

    Both it and the non-centring would drop a `sample_shape`.
    """

    def __init__(self, function: ModelFunction, plan: Plan) -> None:
        super().__init__(function)
        self.plan = plan

    def process_message(self, message: Message) -> None:
        name, plan = message.get("name"), self.plan
        if message["type"] != "sample" or name not in (*plan.discrete, *plan.non_centred):
            return
        if repeats := message["kwargs"]["sample_shape"]:
            message["fn"], message["kwargs"]["sample_shape"] = message["fn"].expand_by(repeats), ()
        if name in plan.discrete:
            message["fn"] = unwrap(message["fn"]).expand(message["fn"].shape())
            message["infer"] = {}


def _start_near_the_prior(site: Message) -> Array | jax.Array | None:
    """Dispersed, but never a draw from a vague prior, nor many scales away from a tight one."""
    if site["type"] != "sample" or site["is_observed"] or site["value"] is not None:
        return None
    family = unwrap(site["fn"])
    if type(family) not in _LOCATION_SCALE:
        return infer.init_to_uniform(site, radius=1)
    shape = site["fn"].shape(site["kwargs"]["sample_shape"])
    noise = jax.random.uniform(site["kwargs"]["rng_key"], shape, minval=-1)
    return family.loc + jnp.minimum(family.scale, 1.0) * noise


# Tried in turn. The last reaches a parameter that must exceed large observations.
STARTS = (
    partial(_start_near_the_prior),
    infer.init_to_uniform(),
    infer.init_to_sample(),
    infer.init_to_uniform(radius=30),
)


def _scaled_by_another_site(model: TracedModel) -> tuple[str, ...]:
    """The sites whose prior scale is itself sampled, which makes a funnel for NUTS."""
    parameters = model.tape.outputs.evaluation.parameters
    return tuple(
        name
        for name, site in model.latent.items()
        if type(site.family) in _LOCATION_SCALE
        and not (site.is_scaled or site.is_nested)
        and model.parents(parameters[name]["scale"])
    )
