"""Sampling a hierarchy until its draws can be trusted."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.progress import Progress
from bayes_sparse.inference.driver import History
from bayes_sparse.inference.hierarchy.kernel.state import State
from bayes_sparse.inference.hierarchy.schemes import Scheme, choose
from bayes_sparse.inference.mcmc.chains import WINDOWS, Plan, run_chains
from bayes_sparse.posterior.mixing import MAX_R_HAT, MIN_ESS, r_hat_and_ess
from bayes_sparse.structure.hierarchy import Hierarchy

DRAWS, FEWEST_DRAWS = 1000, 250  # Of each chain.
# Work, in predicted seconds of one core.
BUDGET = 60.0
_LEAST_BUDGET = 30.0  # About what NumPyro's MCMC, the alternative, takes on a small model.
_ON_PRECISION = 5.0  # Up to this much goes into making the draws nearly independent.
_NEGLIGIBLE = 0.15  # Nobody waits for this much.
ON_TAILS = 0.4  # Up to this much goes into more draws than mixing needs, for steadier quantiles.
_PER_STORED_NUMBER = 4e-8
_PATIENCE = 100  # A chain that needs this many times the usual run is not going to mix.
_STORED_NUMBERS = 16_000_000
_WATCHED, _STRETCHES = 6, 10


class Draws(NamedTuple):
    """Each of shape (chain, draw, entries)."""

    unit: Array
    position: Array
    local: Array


@dataclass(frozen=True)
class SampledHierarchy:
    """`r_hat` and `ess` are the worst over the hyperparameters, the locals and the weights."""

    draws: Draws
    converged: bool
    r_hat: float
    ess: float
    iterations: int
    history: History

    @property
    def doubts(self) -> tuple[str, ...]:
        doubt = (
            f"The sampler's chains did not converge within their budget: R-hat is up to "
            f"{self.r_hat:.2f} and the least effective sample size is {self.ess:.0f}. Standardise "
            "the columns or tighten vague priors, ask for more draws, or use method='mcmc'."
        )
        return () if self.converged else (doubt,)


@dataclass
class _Chain:
    scheme: Scheme
    state: State
    stride: int = 1
    cost: float = 0.0  # Of one iteration.

    def run(self, draws: int, thin: int, adapting: bool) -> tuple[Array, float]:
        scheme, state, iterations = self.scheme, self.state, draws * thin * self.stride
        state.adapting, state.evaluations = max(state.adapting, 1) * adapting, 0
        sampled = scheme.sample(state, draws, thin * self.stride)
        work = iterations * scheme.fixed_cost + state.evaluations * scheme.likelihood_cost
        self.cost = work / iterations
        return sampled, work


def sample(
    hierarchy: Hierarchy,
    *,
    chains: int = 4,
    draws: int | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: Progress | None = None,
) -> SampledHierarchy:
    scheme = choose(hierarchy)
    states = scheme.start(max(chains, 2), np.random.default_rng(seed))
    running, layout = [_Chain(scheme, state) for state in states], scheme.layout
    cost = len(states) * (scheme.fixed_cost + 2 * scheme.likelihood_cost)  # Of a round of draws.
    count = max(draws or _default_draws(cost, len(states) * layout.size), FEWEST_DRAWS)
    windows, worst = iter(WINDOWS), [np.nan, np.nan]

    def adapt(window: list[Array]) -> None:
        scheme.adapt(states, np.concatenate(window))
        for state in states:
            state.adapting = 1
        if next(windows) == WINDOWS[-1]:
            values = layout.hierarchy.with_weights(np.array(window))
            time = values.shape[0] * values.shape[1] / np.quantile(_mixing(values)[1], 0.05)
            work = count * sum(chain.cost for chain in running)
            # Thinning to independence wastes some work, which matters only if there is much.
            stride = max(min(time, _NEGLIGIBLE / work), min(time / 1.5, _ON_PRECISION / work))
            for chain in running:
                chain.stride = int(max(1, stride))

    def shortfall(so_far: list[Array]) -> float:
        values = layout.hierarchy.with_weights(np.array(so_far))
        if hierarchy.has_switches:  # A weight that is never switched on is no failure.
            values = values[..., values.any(axis=(0, 1))]
        r_hat, ess = _mixing(values)
        worst[:] = r_hat.max(), ess.min()
        # Among thousands of entries some R-hat is high by chance, by about this much.
        limit = MAX_R_HAT - 1 + np.log(layout.size) / np.maximum(ess, MIN_ESS)
        return max(MIN_ESS / ess.min(), ((r_hat - 1) / limit).max())

    budget = np.clip(_PATIENCE * count * cost, _LEAST_BUDGET, BUDGET * max(1, count / DRAWS))
    plan = Plan(scheme.warmup, count, count, budget)
    sampled = run_chains(running, plan, shortfall, adapt, n_jobs, progress)
    kept = np.array(sampled.draws[:chains])
    if draws:
        kept = kept[:, np.linspace(0, kept.shape[1] - 1, draws).astype(int)]
    ends = np.cumsum([hierarchy.n_weights, len(hierarchy.position)])
    parts = (np.take(kept, columns, axis=2) for columns in np.split(scheme.columns, ends))
    history = {"change": np.sqrt(np.array(sampled.shortfalls) / MIN_ESS)}  # In deviations.
    iterations = sampled.iterations * running[0].stride
    return SampledHierarchy(
        Draws(*parts), sampled.converged, worst[0], worst[1], iterations, history
    )


def _default_draws(cost: float, numbers: int) -> int:
    """More where they cost next to nothing, and fewer where they would fill the memory."""
    more = int(np.clip(ON_TAILS / (DRAWS * (cost + _PER_STORED_NUMBER * numbers)), 1, 3))
    return min(more * DRAWS, _STORED_NUMBERS // numbers)


def _mixing(values: Array) -> tuple[Array, Array]:
    """R-hat and ESS of the worst entries: those whose means vary most between long stretches."""
    chains, n, size = values.shape
    if size > 2 * _WATCHED:
        length = n // _STRETCHES
        means = (
            values[:, : _STRETCHES * length].reshape(chains, _STRETCHES, length, size).mean(axis=2)
        )
        halves = means.reshape(2 * chains, -1, size).mean(axis=1)
        variance = values.var(axis=(0, 1))  # Of every draw, or heavy tails would pose as slow.
        with np.errstate(all="ignore"):
            spreads = [x.reshape(-1, size).var(axis=0) / variance for x in (means, halves)]
        count = _WATCHED + size // 100  # NaN, of an entry that has never moved, sorts last too.
        values = values[..., np.union1d(*(np.argsort(x)[-count:] for x in spreads))]
    r_hat, ess = r_hat_and_ess(values, ranked=False)
    return np.nan_to_num(r_hat, nan=np.inf), np.nan_to_num(ess, nan=1)
