"""The one loop that every compiled sampler runs in.

Work is counted, never timed, so a seed gives the same draws under any load and at any `n_jobs`.
Its unit is a predicted second of one core. Only a fit's time limit can cut a run short.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bayes_sparse._runtime.arrays import Matrix
from bayes_sparse._runtime.clock import note_time_limit, seconds_left
from bayes_sparse._runtime.cluster import stack_rows
from bayes_sparse._runtime.progress import Progress
from bayes_sparse._runtime.threads import stop_if_cancelled, thread_map

SLICE = 0.05  # The most work in one call of a kernel, during which Ctrl-C and the clock must wait.
WINDOWS = (0.2, 0.3, 0.5)  # Shares of the warm-up, after each of which the chains adapt together.
WARMUP_SHARE = 0.4  # The most that the warm-up takes of the time that is left.
FEWEST_DRAWS = 4  # Split R-hat needs two in each half of a chain.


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
    # For reports of progress, if this run is part of a fit: the work before it, and the budget.
    used: tuple[float, float] | None = None


@dataclass(frozen=True)
class Sampled:
    draws: list[Matrix]  # For each chain.
    converged: bool
    iterations: int  # Of each chain, after the warm-up.
    work: float
    shortfalls: list[float]  # At each check.
    thin: int
    warmup_work: float


@dataclass
class _Runner:
    """Advances the chains side by side, so that they are equally long whenever they stop."""

    chains: Sequence[Chain]
    plan: Plan
    n_jobs: int | None
    say: Progress
    work: float = 0.0
    reach: int = 1  # The iterations that fit in a slice.

    def advance(self, count: int, thin: int, adapting: bool, reserve: float = 0.0) -> list[Matrix]:
        """`count` draws, or fewer if only `reserve` seconds are left."""
        parts: list[Sequence[Matrix]] = []
        made = since = 0  # Draws, and iterations since the last.
        while made < count:
            stop_if_cancelled()
            if seconds_left() <= reserve:
                note_time_limit()
                if made >= FEWEST_DRAWS:
                    break
                count, thin, since = min(count, FEWEST_DRAWS), 1, 0
            # One draw may take longer than a slice, and is then made in pieces.
            whole = 0 if since else min(self.reach // thin, count - made)
            size, gap = (whole, thin) if whole else (1, min(self.reach, thin - since))
            part = self._slice(size, gap, adapting)
            since = (since + size * gap) % thin
            if not since:
                parts.append(part)
                made += size
        return [stack_rows(each) for each in zip(*parts, strict=True)]

    def _slice(self, draws: int, thin: int, adapting: bool) -> Sequence[Matrix]:
        results = thread_map(
            lambda chain: chain.run(draws, thin, adapting), self.chains, self.n_jobs
        )
        parts, costs = zip(*results, strict=True)
        self.work += sum(costs)
        self.reach = max(1, int(min(draws * thin * SLICE / max(*costs, 1e-9), 64 * self.reach)))
        before, budget = self.plan.used or (0.0, self.plan.budget)
        used = min((before + self.work) / budget, 1) if budget else 1
        self.say(
            f"Sampling: {'warming up' if adapting else 'drawing'}, {used:.0%} of the budget used"
        )
        return parts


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
    runner = _Runner(chains, plan, n_jobs, progress or Progress())
    if earlier:
        draws, thin, iterations = earlier.draws, earlier.thin, earlier.iterations
        runner.work, before, shortfalls = earlier.work, earlier.warmup_work, [*earlier.shortfalls]
    else:
        for k, share in enumerate(WINDOWS if plan.warmup else ()):
            window = max(1, round(share * plan.warmup))
            thin, left = -(-window // plan.most_draws), seconds_left()
            reserve = left * (1 - WARMUP_SHARE * share) if left < np.inf else 0.0
            if left <= 0 and k:
                break
            draws = runner.advance(window // thin, thin, True, reserve)
            if adapt:
                adapt(draws)
        before, thin = runner.work, max(1, plan.least_draws // plan.most_draws)
        draws = runner.advance(plan.least_draws // thin, thin, False)
        iterations, shortfalls = draws[0].shape[0] * thin, [shortfall(draws)]
    while not shortfalls[-1] <= 1:
        affordable = (plan.budget - runner.work) / (runner.work - before)
        # An estimate from a short run is rough: overshoot a little, and never trust it far.
        wanted = np.nan_to_num(1.15 * shortfalls[-1] - 1, nan=np.inf)
        growth = min(max(wanted, 0.3), 1.0, affordable)
        if growth < 0.1 or seconds_left() <= 0:
            break
        while draws[0].shape[0] * (1 + growth) > 2 * plan.most_draws:
            draws, thin = [each[1::2] for each in draws], 2 * thin
        more = runner.advance(max(1, int(growth * draws[0].shape[0])), thin, False)
        draws = [stack_rows(pair) for pair in zip(draws, more, strict=True)]
        iterations += more[0].shape[0] * thin
        shortfalls.append(shortfall(draws))
    converged = bool(shortfalls[-1] <= 1)
    if not converged and seconds_left() <= 0:
        note_time_limit()
    return Sampled(draws, converged, iterations, runner.work, shortfalls, thin, before)
