"""The reference: NumPyro's samplers, chosen to suit the model and run until they have mixed."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc import HMCState
from numpyro.infer.hmc_gibbs import HMCGibbsState
from numpyro.infer.mcmc import MCMCKernel

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.clock import is_out_of_time, seconds_left
from bayes_sparse._runtime.precision import double_precision
from bayes_sparse._runtime.progress import Progress
from bayes_sparse._runtime.settings import current_settings
from bayes_sparse._runtime.threads import stop_if_cancelled, thread_map
from bayes_sparse._runtime.wording import Doubt
from bayes_sparse.fitting.policy.models import Remedies, nuts_remedies
from bayes_sparse.posterior.convergence import (
    STRICT,
    Convergence,
    Mixing,
    check_mixing,
    unconverged,
)
from bayes_sparse.ppl.mcmc_kernel import NUTS, STARTS, Plan, build_kernel, plans
from bayes_sparse.ppl.recognition.refusal import listed
from bayes_sparse.ppl.staging import Staged, call
from bayes_sparse.ppl.tracing import Point, TracedModel

State: TypeAlias = HMCState | HMCGibbsState
Chunk: TypeAlias = tuple[Point, dict[str, Array]]  # Some draws, and their statistics.

FIRST_DRAWS = 1000
MAX_DRAWS = 16_000
MAX_DIVERGING = 0.02
_MAX_STORED_NUMBERS = 100_000_000
_STEPS_AT_ONCE = 50
_ROUND = 1.0  # The seconds between looks at the clock and at Ctrl-C. The draws do not depend on it.
_FEWEST_STEPS = 8  # R-hat needs four draws, after as many to warm up.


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
    def convergence(self) -> Convergence:
        n_draws = self.statistics["diverging"].shape[1]
        return self.mixing.ended("mcmc", self.mixing.mixed and not self.diverged, n_draws)

    @property
    def divergences(self) -> int:
        # Under Gibbs a step that suits one set of indicators can diverge under another, harmlessly.
        return 0 if "Gibbs" in self.sampler else int(self.statistics["diverging"].sum())

    @property
    def doubts(self) -> tuple[Doubt, ...]:
        doubts = []
        if self.divergences:
            finding = (
                "NUTS had {count} divergent transitions, so it may have missed part of the "
                "posterior."
            )
            remedy = "Pass method=bs.NUTS(target_accept_prob=0.999), or tighten vague priors."
            doubts.append(Doubt("divergences", finding, remedy, {"count": self.divergences}))
        if not self.mixing.mixed:
            cause = f"the chains have not mixed at {listed(self.mixing.unmixed)} ({self.summary})"
            doubts.append(unconverged("mcmc", cause, "Raise draws= and warmup=."))
        return tuple(doubts)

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
    is_reference: bool = True,
) -> Chains:
    """Take `draws` draws a chain or, if it is None, as many as the chains need to mix."""
    sites = model.latent | model.deterministic
    numbers = chains * sum(site.value.size for site in sites.values())
    most = draws or int(np.clip(_MAX_STORED_NUMBERS // numbers, FIRST_DRAWS, MAX_DRAWS))
    length = draws or FIRST_DRAWS
    # Non-centring suits weights that the data say little about, and hurts the others. It is the
    # better guess, but only the user's own spelling is sure to be no slower than plain NUTS.
    plan, *others = plans(model, settings or NUTS())[:: -1 if is_reference else 1]
    if plan.dense_mass and not is_reference:  # The same holds for a mass that may be misjudged.
        plan, others = replace(plan, dense_mass=False), [plan]
    sampler = _Sampler(model, plan, chains, warmup, seed)
    result = sampler.run(length)

    def also_try(other: Plan) -> None:
        nonlocal plan, sampler, result
        if not is_out_of_time():
            rival = _Sampler(model, other, chains, warmup, seed)
            if _merit(outcome := rival.run(length)) > _merit(result):
                plan, sampler, result = other, rival, outcome

    def remedies() -> Remedies:
        is_on_course = result.mixing.ess >= STRICT.ess / (1 if is_reference else 4)
        return nuts_remedies(is_reference, is_on_course and not result.diverged, result.divergences)

    if others and remedies().reparameterise:
        also_try(others[0])
    if remedies().shorten_steps and plan.settings.target_accept_prob is None:
        also_try(replace(plan, settings=replace(plan.settings, target_accept_prob=0.99)))
    while not result.mixing.mixed and length < most and not is_out_of_time():
        if result.mixing.ess * most / length < STRICT.ess / 4:
            break  # Even the longest run would fall far short.
        length = min(3 * length // 2, most)
        result = sampler.run(length)
    return result


def _merit(chains: Chains) -> tuple[bool, int, float]:
    return chains.mixing.ess >= STRICT.ess / 4, -chains.divergences, chains.mixing.ess


class _Sampler:
    """Chains that can be extended."""

    def __init__(self, model: TracedModel, plan: Plan, chains: int, warmup: int, seed: int) -> None:
        self.model, self.warmup = model, warmup
        self.name, keys = str(plan), np.asarray(jax.random.split(jax.random.PRNGKey(seed), chains))
        for strategy in [plan.settings.init_strategy] if plan.settings.init_strategy else STARTS:
            kernel = build_kernel(model, plan, strategy)
            start = Staged(partial(_first_state, kernel, warmup), keys[0])
            self.states = [start.run(call, key, hasty=True) for key in keys]
            if all(np.isfinite(_nuts_state(state).potential_energy) for state in self.states):
                break
        else:
            raise ValueError(
                "MCMC found no starting point with a finite log density. Check that the "
                "observations are possible under the model, and standardise large columns."
            )
        advance = partial(_advance, kernel, warmup, tuple(model.latent))
        self.advance = Staged(advance, self.states[0], np.array(0))
        self.chunks: list[list[Chunk]] = [[] for _ in keys]
        self.done, self.progress = 0, Progress()
        self._extend(0, count=0)  # Compile once, before the threads start.

    def run(self, length: int) -> Chains:
        """At the time limit the chains are shorter, and their draws may be from the warm-up."""
        chains, steps, pace = len(self.chunks), self.warmup + length, 1
        while self.done < steps and (self.done < _FEWEST_STEPS or not is_out_of_time()):
            count, start = min(pace, steps - self.done), time.monotonic()
            thread_map(
                partial(self._extend, count=count), range(chains), current_settings().n_jobs or -1
            )
            self.done, rate = self.done + count, count / max(time.monotonic() - start, 1e-6)
            pace = int(np.clip(rate * min(_ROUND, seconds_left() / 4), 1, 2 * pace))
            self.progress(f"NUTS: {self.done} of {steps} iterations")
        first = self.warmup if self.done == steps else min(self.warmup, self.done // 2)
        length = self.done - first
        latent, statistics = _join(self.chunks, slice(first, self.done))
        flat = {name: v.reshape(chains * length, *v.shape[2:]) for name, v in latent.items()}
        draws = {
            name: values.reshape(chains, length, *values.shape[1:])
            for name, values in self.model.with_deterministic(flat).items()
        }
        return Chains(draws, statistics, self.name, check_mixing(draws))

    def _extend(self, chain: int, count: int) -> None:
        with double_precision():  # The setting belongs to a thread.
            for done in range(0, max(count, 1), _STEPS_AT_ONCE):
                stop_if_cancelled()
                size = min(count - done, _STEPS_AT_ONCE)
                self.states[chain], chunk = self.advance(self.states[chain], np.array(size))
                self.chunks[chain].append(jax.tree.map(itemgetter(slice(size)), chunk))


def _first_state(kernel: MCMCKernel, warmup: int, key: Array) -> State:
    return kernel.init(key, warmup, None, (), {})


def _nuts_state(state: State) -> HMCState:
    return getattr(state, "hmc_state", state)


def _advance(
    kernel: MCMCKernel, warmup: int, names: tuple[str, ...], state: State, count: Array
) -> tuple[State, Chunk]:
    # A kernel keeps what `init` computes, which must belong to this trace. The state is unused.
    kernel.init(jax.random.PRNGKey(0), warmup, None, (), {})
    constrain: Callable[[Point], Point] = kernel.postprocess_fn((), {})

    def record(state: State) -> Chunk:
        nuts = _nuts_state(state)
        values = constrain(state.z)
        statistics = {
            "diverging": nuts.diverging,
            "energy": nuts.energy,
            "n_steps": nuts.num_steps,
            "acceptance_rate": nuts.accept_prob,
        }
        return {name: values[name] for name in names}, statistics

    def step(k: Array, carry: tuple[State, Chunk]) -> tuple[State, Chunk]:
        state = kernel.sample(carry[0], (), {})
        return state, jax.tree.map(lambda rows, x: rows.at[k].set(x), carry[1], record(state))

    shapes = jax.eval_shape(record, state)
    empty = jax.tree.map(lambda x: jnp.zeros((_STEPS_AT_ONCE, *x.shape), x.dtype), shapes)
    return jax.lax.fori_loop(0, count, step, (state, empty))


def _join(chunks: list[list[Chunk]], kept: slice) -> tuple[Point, dict[str, Array]]:
    chains = [jax.tree.map(lambda *parts: np.concatenate(parts)[kept], *chain) for chain in chunks]
    return jax.tree.map(lambda *parts: np.stack(parts), *chains)
