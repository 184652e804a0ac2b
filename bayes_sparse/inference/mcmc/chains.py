"""The one loop that every compiled sampler runs in.

Work is counted, never timed, so a seed gives the same draws under any load and at any `n_jobs`.
Its unit is a predicted second of one core.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bayes_sparse._runtime.arrays import Matrix
from bayes_sparse._runtime.clock import is_out_of_time
from bayes_sparse._runtime.cluster import stack_rows
from bayes_sparse._runtime.progress import Progress
from bayes_sparse._runtime.threads import stop_if_cancelled, thread_map

SLICE = 0.1  # The most work in one call of a kernel, during which Ctrl-C must wait.
WINDOWS = (0.2, 0.3, 0.5)  # Shares of the warm-up, after each of which the chains adapt together.


class Chain(Protocol):
    def run(self, draws: int, thin: int, adapting: bool) -> tuple[Matrix, float]:
        """Make draws × thin iterations. Returns a row for each draw, dense or CSR, and the work."""


@dataclass(frozen=True)
class Plan:
    """Counts are for each chain. A long run is thinned to between 1 and 2 times `most_draws`."""

    warmup: int
    least_draws: int
    most_draws: int
    budget: float  # For all chains together. The warm-up and the least draws are made regardless.
    stride: float = 2.0  # The most that a run grows, as a share of its length, between two checks.


@dataclass(frozen=True)
class Sampled:
    draws: list[Matrix]  # For each chain.
    converged: bool
    iterations: int  # Of each chain, after the warm-up.
    work: float
    shortfalls: list[float]  # At each check.
    thin: int
    warmup_work: float


def run_chains(
    chains: Sequence[Chain],
    plan: Plan,
    shortfall: Callable[[list[Matrix]], float],
    adapt: Callable[[list[Matrix]], None] | None = None,
    n_jobs: int | None = None,
    progress: Progress | None = None,
    earlier: Sampled | None = None,
) -> Sampled:
    """Warm up, then draw until the answer is precise enough or the budget is spent.

    `shortfall` says how many times as long the chains need to be, so 1 or less ends the run.
    `adapt` is given the draws of each window of the warm-up. An `earlier` run of these chains is
    continued, and its work counts against the budget.
    """
    work, say, status = [0.0] * len(chains), progress or Progress(), "warming up"

    def advance(count: int, thin: int, adapting: bool) -> list[Matrix]:
        def one(k: int) -> Matrix:
            parts, reach, done = [], 1, 0  # The last two are counts of iterations.
            while done < count * thin:
                stop_if_cancelled()
                # One draw may take longer than a slice, and is then made in pieces.
                whole = 0 if done % thin else min(reach // thin, count - done // thin)
                size, gap = (whole, thin) if whole else (1, min(reach, thin - done % thin))
                part, spent = chains[k].run(size, gap, adapting)
                work[k], done = work[k] + spent, done + size * gap
                parts += [] if done % thin else [part]
                reach = max(1, int(min(size * gap * SLICE / max(spent, 1e-9), 64 * reach)))
                used = sum(work) / max(plan.budget, sum(work))
                say(f"Sampling: {status}, {used:.0%} of the budget used")
            return stack_rows(parts)

        return thread_map(one, range(len(chains)), n_jobs)

    if earlier:
        draws, thin, iterations = earlier.draws, earlier.thin, earlier.iterations
        work[0], before, shortfalls = earlier.work, earlier.warmup_work, [*earlier.shortfalls]
    else:
        for share in WINDOWS if plan.warmup else ():
            window = max(1, round(share * plan.warmup))
            thin = -(-window // plan.most_draws)
            draws = advance(window // thin, thin, True)
            if adapt:
                adapt(draws)
        status, before = "first draws", sum(work)
        thin = max(1, plan.least_draws // plan.most_draws)
        draws, iterations = advance(plan.least_draws // thin, thin, False), plan.least_draws
        shortfalls = [shortfall(draws)]
    while not shortfalls[-1] <= 1:
        affordable = (plan.budget - sum(work)) / (sum(work) - before)
        # An estimate from a short run is rough: overshoot a little, and never trust it far.
        wanted = np.nan_to_num(1.15 * shortfalls[-1] - 1, nan=np.inf)
        growth = min(max(wanted, 0.3), plan.stride, affordable)
        if growth < 0.1 or is_out_of_time():
            break
        status = f"about {min(1 / shortfalls[-1], 1):.0%} of the precision reached"
        while draws[0].shape[0] * (1 + growth) > 2 * plan.most_draws:
            draws, thin = [each[1::2] for each in draws], 2 * thin
        count = max(1, int(growth * draws[0].shape[0]))
        draws = [stack_rows(pair) for pair in zip(draws, advance(count, thin, False), strict=True)]
        iterations += count * thin
        shortfalls.append(shortfall(draws))
    converged = bool(shortfalls[-1] <= 1)
    return Sampled(draws, converged, iterations, sum(work), shortfalls, thin, before)
