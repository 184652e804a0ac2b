"""The reference: NumPyro's samplers, chosen to suit the model and run until they have mixed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import jax
import numpy as np
from numpyro.infer.hmc import HMCState
from numpyro.infer.hmc_gibbs import HMCGibbsState
from numpyro.infer.mcmc import MCMCKernel

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.precision import double_precision
from bayes_sparse._runtime.threads import stop_if_cancelled, thread_map
from bayes_sparse.posterior.mixing import MIN_ESS, Mixing, check_mixing
from bayes_sparse.ppl.mcmc_kernel import NUTS, STARTS, Plan, build_kernel, first_plan
from bayes_sparse.ppl.staging import Staged
from bayes_sparse.ppl.tracing import Point, TracedModel

State: TypeAlias = HMCState | HMCGibbsState
Chunk: TypeAlias = tuple[Point, dict[str, Array]]  # Some draws, and their statistics.

FIRST_DRAWS = 1000
MAX_DRAWS = 16_000
MAX_DIVERGING = 0.02
_MAX_STORED_NUMBERS = 100_000_000
_STEPS_AT_ONCE = 50  # Few enough that Ctrl-C is noticed.


@dataclass(frozen=True)
class Chains:
    """Draws of the latent and deterministic sites, each of shape (chain, draw, ...)."""

    draws: Point
    statistics: dict[str, Array]
    sampler: str
    mixing: Mixing

    @property
    def diverged(self) -> bool:
        return self.divergences > MAX_DIVERGING * self.statistics["diverging"].size

    @property
    def converged(self) -> bool:
        return self.mixing.mixed and not self.diverged

    @property
    def divergences(self) -> int:
        # Under Gibbs a step that suits one set of indicators can diverge under another, harmlessly.
        return 0 if "Gibbs" in self.sampler else int(self.statistics["diverging"].sum())

    @property
    def doubts(self) -> tuple[str, ...]:
        doubt = (
            f"NUTS had {self.divergences} divergent transitions, so it may have missed part of the "
            "posterior. Pass method=bs.NUTS(target_accept_prob=0.999), or tighten vague priors."
        )
        return (doubt,) if self.divergences else ()

    @property
    def summary(self) -> str:
        diverging = self.statistics["diverging"]
        chains, draws = diverging.shape
        text = f"{self.sampler}; {chains} chains of {draws} draws: {self.mixing}"
        return f"{text}, {diverging.sum()} divergences" if diverging.any() else text


def sample(
    model: TracedModel,
    *,
    chains: int = 4,
    draws: int | None = None,
    warmup: int = 500,
    seed: int = 0,
    settings: NUTS | None = None,
) -> Chains:
    """Take `draws` draws a chain or, if it is None, as many as the chains need to mix."""
    sites = model.latent | model.deterministic
    numbers = chains * sum(site.value.size for site in sites.values())
    most = draws or int(np.clip(_MAX_STORED_NUMBERS // numbers, FIRST_DRAWS, MAX_DRAWS))
    length = draws or FIRST_DRAWS
    plan = first_plan(model, settings or NUTS())
    sampler = _Sampler(model, plan, chains, warmup, seed)
    result = sampler.run(length)

    def also_try(other: Plan) -> None:
        nonlocal plan, sampler, result
        rival = _Sampler(model, other, chains, warmup, seed)
        if _merit(outcome := rival.run(length)) > _merit(result):
            plan, sampler, result = other, rival, outcome

    if plan.non_centred and (result.divergences or result.mixing.ess < MIN_ESS):
        # Non-centring suits weights that the data say little about, and hurts the others.
        also_try(replace(plan, non_centred=()))
    if result.divergences and plan.settings.target_accept_prob is None:
        also_try(replace(plan, settings=replace(plan.settings, target_accept_prob=0.99)))
    while not result.mixing.mixed and length < most:
        if result.mixing.ess * most / length < MIN_ESS / 4:
            break  # Even the longest run would fall far short.
        length = min(3 * length // 2, most)
        result = sampler.run(length)
    return result


def _merit(chains: Chains) -> tuple[bool, int, float]:
    return chains.mixing.ess >= MIN_ESS / 4, -chains.divergences, chains.mixing.ess


class _Sampler:
    """Chains that can be extended."""

    def __init__(self, model: TracedModel, plan: Plan, chains: int, warmup: int, seed: int) -> None:
        self.model, self.warmup = model, warmup
        self.name, keys = str(plan), jax.random.split(jax.random.PRNGKey(seed), chains)
        for strategy in [plan.settings.init_strategy] if plan.settings.init_strategy else STARTS:
            kernel = build_kernel(model, plan, strategy)
            start = Staged(partial(_first_state, kernel, warmup), keys[0])
            self.states = [start(key) for key in keys]
            if all(np.isfinite(_nuts_state(state).potential_energy) for state in self.states):
                break
        else:
            raise ValueError(
                "MCMC found no starting point with a finite log density. Check that the "
                "observations are possible under the model, and standardise large columns."
            )
        advance = partial(_advance, kernel, warmup, tuple(model.latent))
        self.advance = Staged(advance, self.states[0])
        self.chunks: list[list[Chunk]] = [[] for _ in keys]
        self._extend(0, steps=1)  # Compile once, before the threads start.

    def run(self, length: int) -> Chains:
        chains, steps = len(self.chunks), self.warmup + length
        thread_map(partial(self._extend, steps=steps), range(chains), n_jobs=-1)
        latent, statistics = _join(self.chunks, slice(self.warmup, steps))
        flat = {name: v.reshape(chains * length, *v.shape[2:]) for name, v in latent.items()}
        draws = {
            name: values.reshape(chains, length, *values.shape[1:])
            for name, values in self.model.with_deterministic(flat).items()
        }
        return Chains(draws, statistics, self.name, check_mixing(draws))

    def _extend(self, chain: int, steps: int) -> None:
        with double_precision():  # The setting belongs to a thread.
            while len(self.chunks[chain]) * _STEPS_AT_ONCE < steps:
                stop_if_cancelled()
                self.states[chain], chunk = self.advance(self.states[chain])
                self.chunks[chain].append(chunk)


def _first_state(kernel: MCMCKernel, warmup: int, key: Array) -> State:
    return kernel.init(key, warmup, None, (), {})


def _nuts_state(state: State) -> HMCState:
    return getattr(state, "hmc_state", state)


def _advance(
    kernel: MCMCKernel, warmup: int, names: tuple[str, ...], state: State
) -> tuple[State, Chunk]:
    # A kernel keeps what `init` computes, which must belong to this trace. The state is unused.
    kernel.init(jax.random.PRNGKey(0), warmup, None, (), {})
    constrain: Callable[[Point], Point] = kernel.postprocess_fn((), {})

    def step(state: State, _: None) -> tuple[State, Chunk]:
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


def _join(chunks: list[list[Chunk]], kept: slice) -> tuple[Point, dict[str, Array]]:
    chains = [jax.tree.map(lambda *parts: np.concatenate(parts)[kept], *chain) for chain in chunks]
    return jax.tree.map(lambda *parts: np.stack(parts), *chains)
