"""What to do next in solving a Regression. Costs are in the unit of `inference/costs.py`.

The answer comes from the sampler whenever its chains can be expected to converge within the budget.
GAMP answers otherwise, and no short run is taken to have checked it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.inference.mcmc.selection.expanding import PROMISING, WIDEST_SUMMED

# About as long as people wait for a fit before they stop it. Those who name the sampler wait
# more, as do those whose model nothing else solves.
BUDGET, NAMED_BUDGET = 20.0, 120.0
# The sampler of scales is exact, so it is preferred until its wait is one that a user would mind.
SCALES_PATIENCE = {"auto": 3.0, "gibbs": 60.0}
# The budget also grows by what an easy problem of its size needs: the sums, and so many iterations
# of each chain with this many active features.
EASY_ITERATIONS, EASY_ACTIVE = 1000, 10
PREPARING_SHARE = 0.25  # Of the budget, that may go into the sums before any draw is kept.
# The sums cover this many weights whole, in 32 MB. Beyond that they cover the most promising few,
# since each of their moves reads every weight that they cover.
MOST_SUMMED = 2048
MOST_GATHERED = 20_000_000  # Stored entries, which take 160 MB.
# With this many rows for each weight, the prior hardly matters to predictions. With its inverse,
# reading a column is quicker than reading its sums.
TALL = 10
# The sums' error, as the variance that each weight adds to the log likelihood. Below the first,
# most of their moves are accepted. Above the second, hardly any are.
SMOOTH, ROUGH = 0.05, 1.0
SUMS_WORTH = (
    10  # Iterations by rows, that mix about as well as one with the weights integrated out.
)
# Of each chain. Four times this many independent draws just meet the stopping rule.
USUAL_DRAWS, FEWEST_DRAWS = 100, 20
# The chains need this many more iterations for each active feature, and for each pair of an active
# feature and one in doubt, since the latter take turns in place of the former.
ITERATIONS_PER_ACTIVE, ITERATIONS_PER_PAIR = 10, 20
# Where the sums are a good likeness, the rows' moves only look after the features that they lack.
RARELY = 6
AUTO_TOLERANCE = 0.035  # An error of 0.1 in a probability is then about three standard errors.
FEW_ACTIVE = 30  # With more than this, no single feature holds the rest in place.
TRAPPED = 5000  # Iterations. Where fewer would do, tempering costs more than it gains.
HOPELESS = 10_000  # Predicted iterations. Chains on words that needed more did not converge.
OVERESTIMATE = 4.0  # Early estimates of the work that remains run high by up to this much.
GROWTH = 4.0  # How much a run grows between two decisions.
TEMPERATURES = 4  # Three did not free the chains on microarrays, and five cost more.
NEARLY_DONE = 1.5  # Chains that need less than this times their length may so overrun the budget.
STUCK = 4.0  # Chains that need this many times their length are far from mixed.
# The limits of a 95% interval need ten times the draws that a mean does. A model small enough to be
# printed whole gets so many in each chain, if they cost no more than a wait that nobody notices.
LIMIT_DRAWS, MOST_PRINTED, UNNOTICED = 2000, 50, 0.2
QUICK_COMPANION = 0.5  # Up to this cost EP is the companion, whose held-out scores beat GAMP's.


def budget_for(engine: str, max_time: float | None, least_work: float = 0.0) -> float:
    """What any sampler may spend. An easy problem never gets a worse answer for being large."""
    return max_time or (NAMED_BUDGET if engine == "gibbs" else BUDGET) + least_work


def gathers(
    engine: str, shape: tuple[int, int], needs_rows: bool, count_stored: Callable[[], int]
) -> bool:
    """Whether a cluster's rows are brought here. Sums cannot stand for the rows of wide data."""
    rows, columns = shape
    if engine != "auto" or not (needs_rows or rows <= columns):
        return engine == "gibbs"
    return rows * columns <= MOST_GATHERED or count_stored() <= MOST_GATHERED  # That takes a pass.


def engine_for(engine: str, can_approximate: bool) -> str:
    return "gibbs" if engine == "auto" and not can_approximate else engine


@dataclass(frozen=True)
class Situation:
    """What is known before any work."""

    engine: str = "auto"
    n_rows: int = 100
    n_weights: int = 10
    n_chains: int = 4
    can_sample: bool = True  # By the sampler that selects features.
    has_rows: bool = True  # In this process.
    has_one_score: bool = True
    is_gaussian: bool = False
    is_quadratic: bool = False  # In the scores, as Gaussian noise of any variances is.
    widest_feature: int = 1  # In columns, of those that may be in or out.
    is_smooth: bool = True  # Whether the likelihood has a curvature to expand by.
    has_normal_slabs: bool = True
    sums_suffice: bool = True  # Whether expansions can stand for the rows, if those are not here.
    scales_cost: float | None = None  # Of the sampler of scales, if it can solve this.
    is_tuned_by_gamp: bool = False
    max_iter: int | None = None
    summing_cost: float = 0.0  # Of one expansion of every column.
    easy_iteration: float = 0.0  # The cost of one by the rows, with `EASY_ACTIVE` features in.
    ep_cost: float = 0.0  # Of a whole run.
    max_time: float | None = None

    @property
    def budget(self) -> float:
        sums = self.summing_work if self.n_weights <= MOST_SUMMED else 0.0
        chains = self.n_chains * EASY_ITERATIONS * self.easy_iteration
        return budget_for(self.engine, self.max_time, sums + chains)

    @property
    def summing_work(self) -> float:
        """Newton's method takes several expansions, and the warm-up three more."""
        return self.summing_cost * (1 if self.is_gaussian else 8)


@dataclass(frozen=True)
class Approximate:
    engine: str


@dataclass(frozen=True)
class SampleScales:
    pass


@dataclass(frozen=True)
class Expand:
    most: int | None  # Columns that the sums cover, or None for all.
    budget: float


@dataclass(frozen=True)
class Sample:
    """Start the chains with these moves. They stop when they converge, or once `until` is spent."""

    by_sums: bool
    rows_every: int  # Iterations for each with the rows' moves. With 0 there are none.
    is_tempered: bool
    draws: int
    until: float


@dataclass(frozen=True)
class Continue:
    until: float


@dataclass(frozen=True)
class Refine:
    """Make `LIMIT_DRAWS`. If they show a mode that the first draws missed, sampling goes on."""


@dataclass(frozen=True)
class Finish:
    with_draws: bool  # Or else with the approximation.


Step: TypeAlias = Approximate | SampleScales | Expand | Sample | Continue | Refine | Finish


@dataclass(frozen=True)
class Findings:
    """What the steps so far have shown. None means that the step has not been taken."""

    spent: float = 0.0
    is_late: bool = False  # Whether the wall time is up.
    gamp_converged: bool | None = None
    n_active: float = 0.0  # Weights, by the latest estimate.
    n_features: float = 0.0  # The features that those are of.
    n_uncertain: float = 0.0  # The sum of p (1 − p), over the approximation's features.
    rows_iteration: float = 0.0  # The cost of one of one chain, with that many active.
    expanded: Expand | None = None
    sums_iteration: float = 0.0
    roughness: float = 0.0
    has_sampled_scales: bool = False
    sampled: Sample | None = None
    converged: bool = False
    is_refined: bool = False
    iterations: int = 0  # Of each chain, so far.
    shortfall: float = math.inf  # How many times as many the chains need.
    inclusion_shortfall: float = 0.0  # The same for the inclusion probabilities alone.
    drawing_cost: float = 0.0  # Of those iterations.
    has_drifted: bool = False  # Whether a chain has left the variances that the sums assume.


def next_step(situation: Situation, findings: Findings) -> Step:
    if findings.sampled:
        return _while_sampling(situation, findings)
    has_approximation, is_named = findings.gamp_converged is not None, situation.engine == "gibbs"
    approximation = Finish(False) if has_approximation else Approximate("gamp")
    if situation.engine in ("gamp", "ep"):
        return Finish(False) if has_approximation else Approximate(_named(situation))
    if _suits_scales(situation):
        if findings.has_sampled_scales:
            return Finish(True)
        is_tuned = has_approximation or not situation.is_tuned_by_gamp
        return SampleScales() if is_tuned else approximation
    if not situation.can_sample or (findings.is_late and has_approximation and not is_named):
        return approximation
    if situation.is_tuned_by_gamp or (situation.max_iter and not is_named):
        if not has_approximation:
            return approximation
        if situation.max_iter and not (findings.gamp_converged or is_named):
            return approximation  # The user said when to stop.
    preparing = PREPARING_SHARE * situation.budget
    if not findings.expanded:
        if _sums_cover_all(situation):
            return Expand(None, preparing)
        if not situation.has_rows:
            return approximation
        can_expand = situation.has_one_score and situation.is_smooth and not findings.is_late
        # A quadratic's promising sums show how many features are active, sooner than GAMP does.
        if not (has_approximation or (situation.is_quadratic and can_expand)):
            return approximation
        if not (is_named or _is_affordable(situation, findings, _rows_run(findings))):
            return approximation
        if can_expand:
            return Expand(PROMISING, preparing)
    by_sums, rows_every = _moves(situation, findings)
    if not (by_sums or rows_every):
        return approximation
    iteration = by_sums * findings.sums_iteration
    iteration += findings.rows_iteration / rows_every if rows_every else 0.0
    run = USUAL_DRAWS * (1 + bool(rows_every)) * iteration
    if not by_sums or findings.roughness * findings.n_active > FEW_ACTIVE * ROUGH:
        run = iteration * _rows_iterations(findings)  # The sums' moves will seldom be accepted.
    if not (is_named or _is_affordable(situation, findings, run)):
        return approximation
    return _start(situation, findings, by_sums, rows_every, False, iteration)


def _suits_scales(situation: Situation) -> bool:
    if situation.scales_cost is None or situation.engine == "gibbs":
        return situation.scales_cost is not None
    return not situation.is_tuned_by_gamp and situation.scales_cost <= SCALES_PATIENCE["auto"]


def _named(situation: Situation) -> str:
    """EP's steps cannot be interrupted, so it is not begun if it is far beyond the user's limit."""
    return (
        "gamp"
        if situation.ep_cost > OVERESTIMATE * (situation.max_time or math.inf)
        else situation.engine
    )


def _sums_cover_all(situation: Situation) -> bool:
    if not (situation.is_smooth and (situation.has_rows or situation.sums_suffice)):
        return False
    is_narrow = situation.n_weights <= min(MOST_SUMMED, TALL * situation.n_rows)
    if situation.has_rows and situation.widest_feature > WIDEST_SUMMED:
        return False
    # GAMP would read a cluster's rows dozens of times, so there the sums are never the dearer.
    is_affordable = situation.summing_work <= situation.budget or not situation.has_rows
    has_use = situation.has_one_score or situation.n_rows >= situation.n_weights
    return is_narrow and is_affordable and has_use


def _rows_run(findings: Findings) -> float:
    """The cost of one chain that moves by rows alone."""
    return findings.rows_iteration * _rows_iterations(findings)


def _rows_iterations(findings: Findings) -> float:
    for_each = ITERATIONS_PER_ACTIVE + ITERATIONS_PER_PAIR * findings.n_uncertain
    return USUAL_DRAWS + for_each * findings.n_features


def _is_affordable(situation: Situation, findings: Findings, chain: float) -> bool:
    spent = findings.spent if situation.has_rows else 0.0  # A cluster's workers paid for the sums.
    return spent + situation.n_chains * chain <= situation.budget


def _moves(situation: Situation, findings: Findings) -> tuple[bool, int]:
    """Whether the chains move by the sums, and how often by the rows."""
    if not findings.expanded:
        return False, 1
    if not situation.has_rows:  # Importance weights must then make up all of the sums' error.
        return findings.roughness * findings.n_active < ROUGH, 0
    if findings.sums_iteration > SUMS_WORTH * findings.rows_iteration:
        return False, 1
    if findings.roughness >= ROUGH:
        return False, 1
    if findings.roughness > SMOOTH or not situation.has_normal_slabs:
        return True, 1  # Sums would miss a slab's narrow peak, however many rows there are.
    if not findings.expanded.most:
        return True, 0
    return True, 1 if situation.widest_feature > WIDEST_SUMMED else RARELY


def _start(
    situation: Situation,
    findings: Findings,
    by_sums: bool,
    rows_every: int,
    is_tempered: bool,
    iteration: float,
) -> Sample:
    """The first draws are made whatever they cost, so they may take only a share of the budget."""
    round_cost = situation.n_chains * iteration
    affordable = PREPARING_SHARE * situation.budget / max(round_cost, 1e-12)
    draws = int(
        min(max(affordable, FEWEST_DRAWS), USUAL_DRAWS * (1 + bool(rows_every) + is_tempered))
    )
    return Sample(
        by_sums, rows_every, is_tempered, draws, findings.spent + GROWTH * draws * round_cost
    )


def _while_sampling(situation: Situation, findings: Findings) -> Step:
    assert findings.sampled
    sampled, is_named = findings.sampled, situation.engine == "gibbs"
    if findings.is_late:  # Chains that have hardly moved say less than an approximation does.
        has_moved = findings.iterations >= FEWEST_DRAWS
        return Finish(has_moved or is_named or not findings.gamp_converged)
    left = situation.budget - (findings.spent if situation.has_rows else findings.drawing_cost)
    if findings.converged and _is_worth_refining(situation, findings):
        return Refine()
    if findings.converged or (is_named and situation.max_iter):
        return Finish(True)
    if findings.shortfall < NEARLY_DONE and not situation.max_time:
        left += (NEARLY_DONE - 1) * situation.budget
    if left <= 0:
        return _give_up(situation, findings)
    # The sums' error was measured where they were made, and chains may stick where it is larger.
    can_add_rows = situation.has_rows and sampled.rows_every != 1
    if situation.is_quadratic:
        can_add_rows = findings.has_drifted and not sampled.rows_every
    is_cheap = _is_affordable(situation, findings, GROWTH * _rows_run(findings))
    if can_add_rows and is_cheap and findings.inclusion_shortfall > STUCK:
        iteration = findings.sums_iteration + findings.rows_iteration
        return _start(situation, findings, True, 1, False, iteration)
    is_trapped = findings.iterations * findings.inclusion_shortfall > TRAPPED
    if is_trapped and findings.n_active < FEW_ACTIVE and not sampled.is_tempered:
        iteration = (
            TEMPERATURES * findings.drawing_cost / (situation.n_chains * findings.iterations)
        )
        if situation.n_chains * iteration * USUAL_DRAWS < left:
            return _start(situation, findings, sampled.by_sums, sampled.rows_every, True, iteration)
    if (
        not findings.drawing_cost / GROWTH < left
        or findings.drawing_cost * (findings.shortfall - 1) > OVERESTIMATE * left
    ):
        return _give_up(situation, findings)
    return Continue(findings.spent + min(left, (GROWTH - 1) * findings.drawing_cost))


def _give_up(situation: Situation, findings: Findings) -> Step:
    """Among many active features, chains that are far from mixed predict worse than GAMP does."""
    is_lost = findings.shortfall > STUCK and findings.n_active >= FEW_ACTIVE
    if not is_lost or situation.engine == "gibbs":
        return Finish(True)
    if findings.gamp_converged is None:
        return Approximate("gamp")
    return Finish(not findings.gamp_converged)


def _is_worth_refining(situation: Situation, findings: Findings) -> bool:
    if findings.is_refined or situation.max_iter or not situation.has_rows:
        return False
    cost = findings.drawing_cost * LIMIT_DRAWS / max(findings.iterations, 1)
    return cost <= UNNOTICED and situation.n_weights <= MOST_PRINTED


def resists_sampling(inclusion: Array, n_rows: int) -> bool:
    """From an approximation: whether even `engine="gibbs"` would run out of budget, as on text."""
    uncertain = float(inclusion @ (1 - inclusion))
    findings = Findings(n_features=float(inclusion.sum()), n_uncertain=uncertain)
    return len(inclusion) > max(n_rows, MOST_SUMMED) and _rows_iterations(findings) > HOPELESS


def is_cut_short(situation: Situation, findings: Findings) -> bool:
    """At the finish: whether it would have gone on without the user's limit."""
    if not situation.max_time or findings.converged:
        return False
    if situation.engine == "ep":
        return _named(situation) != "ep"
    unlimited = replace(
        situation, max_time=max(situation.max_time, replace(situation, max_time=None).budget)
    )
    return not isinstance(next_step(unlimited, replace(findings, is_late=False)), Finish)


def companion(situation: Situation, engine: str) -> str | None:
    """The engine of the dense fit that joins this engine's posterior in predicting, if any does."""
    is_quick = situation.engine != "gamp" and situation.ep_cost <= QUICK_COMPANION
    rows_for_each = TALL**2 if is_quick else TALL  # The sparse prior drops weak effects till then.
    is_plenty = situation.n_rows >= rows_for_each * situation.n_weights
    if engine == "gibbs" and (is_plenty or not situation.has_rows):
        return None
    return "ep" if engine == "ep" or is_quick else "gamp"
