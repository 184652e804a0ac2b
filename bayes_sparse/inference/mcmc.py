"""The reference: NumPyro's samplers, chosen to suit the model and run until they have mixed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from numpyro import distributions as dist
from numpyro import handlers
from numpyro.infer import NUTS, DiscreteHMCGibbs, init_to_uniform
from numpyro.infer.reparam import LocScaleReparam

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.precision import double_precision
from bayes_sparse._runtime.threads import stop_if_cancelled, thread_map
from bayes_sparse.inference.mixing import MIN_ESS, Mixing, check_mixing
from bayes_sparse.models.staging import Staged
from bayes_sparse.models.tracing import Point, TracedModel

FIRST_DRAWS = 1000
MAX_DRAWS = 16_000
MAX_DIVERGING = 0.02
_MAX_STORED_NUMBERS = 100_000_000
_MAX_DENSE_MASS = 64
_STEPS_AT_ONCE = 50  # Few enough that Ctrl-C is noticed.
_LOCATION_SCALE = (dist.Normal, dist.Laplace, dist.Cauchy, dist.Logistic, dist.StudentT)


@dataclass(frozen=True)
class Chains:
    """Draws of the latent and deterministic sites, each of shape (chain, draw, ...)."""

    draws: Point
    statistics: dict[str, Array]
    sampler: str
    mixing: Mixing

    @property
    def converged(self) -> bool:
        # Under Gibbs a step that suits one set of indicators can diverge under another, harmlessly.
        diverging = 0.0 if "Gibbs" in self.sampler else self.statistics["diverging"].mean()
        return self.mixing.mixed and bool(diverging <= MAX_DIVERGING)

    @property
    def summary(self) -> str:
        diverging = self.statistics["diverging"]
        chains, draws = diverging.shape
        text = f"{self.sampler}, {chains} chains of {draws} draws: {self.mixing}"
        return f"{text}, {diverging.sum()} divergences" if diverging.any() else text


def sample(
    model: TracedModel,
    *,
    chains: int = 4,
    draws: int | None = None,
    warmup: int = 500,
    seed: int = 0,
    n_jobs: int | None = -1,
) -> Chains:
    """Take `draws` draws a chain or, if it is None, as many as the chains need to mix."""
    kernel, sampler = _choose_kernel(model)
    keys = jax.random.split(jax.random.PRNGKey(seed), chains)
    start = Staged(lambda key: kernel.init(key, warmup, None, (), {}), keys[0])
    states = [start(key) for key in keys]
    if not all(np.isfinite(_nuts_state(state).potential_energy) for state in states):
        raise ValueError(
            "MCMC found no starting point with a finite log density. Check that the observations "
            "are possible under the model, and standardise large columns."
        )
    advance = Staged(partial(_advance, kernel, warmup, tuple(model.latent)), states[0])
    chunks: list[list[Any]] = [[] for _ in range(chains)]

    def extend(chain: int, length: int) -> None:
        with double_precision():  # The setting belongs to a thread.
            while len(chunks[chain]) * _STEPS_AT_ONCE < warmup + length:
                stop_if_cancelled()
                states[chain], chunk = advance(states[chain])
                chunks[chain].append(chunk)

    extend(0, 1 - warmup)  # Compile once, before the threads start.
    sites = {**model.latent, **model.deterministic}
    numbers = chains * sum(site.value.size for site in sites.values())
    most = draws or int(np.clip(_MAX_STORED_NUMBERS // numbers, FIRST_DRAWS, MAX_DRAWS))
    length = draws or FIRST_DRAWS
    while True:
        thread_map(partial(extend, length=length), range(chains), n_jobs)
        latent, statistics = _join(chunks, slice(warmup, warmup + length))
        flat = {name: v.reshape(chains * length, *v.shape[2:]) for name, v in latent.items()}
        everything = {
            name: values.reshape(chains, length, *values.shape[1:])
            for name, values in model.with_deterministic(flat).items()
        }
        mixing = check_mixing(everything)
        hopeless = mixing.ess * most / length < MIN_ESS / 4
        if mixing.mixed or hopeless or length >= most:
            return Chains(everything, statistics, sampler, mixing)
        length = min(2 * length, most)


def _choose_kernel(model: TracedModel) -> tuple[Any, str]:
    discrete = [site for site in model.latent.values() if site.is_discrete]
    for site in discrete:
        if not site.family.has_enumerate_support:
            raise UnsupportedModel(
                f"Site {site.name!r} is discrete with unbounded support, which no sampler here "
                "handles. Give it a finite support, or sum it out."
            )
    # NUTS would try to sum out a site that is marked for enumeration.
    function = handlers.infer_config(model.function, lambda site: {"enumerate": None})
    if funnels := _scaled_by_another_site(model):
        function = handlers.reparam(function, {name: LocScaleReparam(0) for name in funnels})
    size = sum(site.value.size for site in model.latent.values())
    nuts = NUTS(
        function,
        init_strategy=init_to_uniform(radius=1),
        dense_mass=not discrete and not funnels and size <= _MAX_DENSE_MASS,
        target_accept_prob=0.9 if funnels or discrete else 0.8,
    )
    suffix = f" with {', '.join(funnels)} non-centred" if funnels else ""
    if discrete:
        return DiscreteHMCGibbs(nuts, modified=True), "DiscreteHMCGibbs(NUTS)" + suffix
    return nuts, "NUTS" + suffix


def _scaled_by_another_site(model: TracedModel) -> list[str]:
    """The sites whose prior scale is itself sampled, which makes a funnel for NUTS."""
    moved = {
        name: site.value if site.is_discrete else 0.9 * site.value
        for name, site in model.latent.items()
    }
    before, after = (model.evaluate(point).parameters for point in (model.start, moved))
    return [
        name
        for name, site in model.latent.items()
        if type(site.family) in _LOCATION_SCALE
        and not site.is_scaled
        and not np.array_equal(before[name]["scale"], after[name]["scale"])
    ]


def _nuts_state(state: Any) -> Any:
    return getattr(state, "hmc_state", state)


def _advance(kernel: Any, warmup: int, names: tuple[str, ...], state: Any) -> tuple[Any, Any]:
    # A kernel keeps what `init` computes, which must belong to this trace. The state is unused.
    kernel.init(jax.random.PRNGKey(0), warmup, None, (), {})
    constrain: Callable[[Point], Point] = kernel.postprocess_fn((), {})

    def step(state: Any, _: None) -> tuple[Any, Any]:
        state = kernel.sample(state, (), {})
        nuts = _nuts_state(state)
        values = constrain(state.z)
        statistics = {
            "diverging": nuts.diverging,
            "energy": nuts.energy,
            "n_steps": nuts.num_steps,
            "acceptance_rate": nuts.accept_prob,
        }
        return state, ({name: values[name] for name in names}, statistics)

    return jax.lax.scan(step, state, length=_STEPS_AT_ONCE)


def _join(chunks: list[list[Any]], kept: slice) -> tuple[Point, dict[str, Array]]:
    chains = [jax.tree.map(lambda *parts: np.concatenate(parts)[kept], *chain) for chain in chunks]
    return jax.tree.map(lambda *parts: np.stack(parts), *chains)
