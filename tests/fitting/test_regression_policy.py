"""What "auto" does next, case by case. Nothing here is fitted."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayes_sparse.fitting.policy.regression import (
    BUDGET,
    PROMISING,
    Approximate,
    Continue,
    Expand,
    Findings,
    Finish,
    Refine,
    Sample,
    SampleScales,
    Situation,
    companion,
    is_cut_short,
    next_step,
)

TALL = Situation(n_rows=50_000, n_weights=200, is_gaussian=True, summing_cost=0.1)
TALL_CLASSES = replace(TALL, is_gaussian=False)
SMALL = Situation(n_rows=100, n_weights=50, summing_cost=1e-4)
WIDE = Situation(n_rows=70, n_weights=7000, summing_cost=0.1)
CLUSTER = replace(TALL_CLASSES, n_rows=10**7, has_rows=False, summing_cost=20.0)
NOTHING = Findings()
PILOT = Findings(spent=0.05, gamp_converged=True, n_active=5, n_features=5, rows_iteration=1e-4)
DENSE_PILOT = replace(PILOT, n_active=3000, n_features=3000, rows_iteration=0.01)
SUMMED = Findings(
    0.5, n_active=5, rows_iteration=0.02, expanded=Expand(None, 1), sums_iteration=1e-5
)
SMALL_SUMMED = replace(SUMMED, rows_iteration=1e-4)
DRAWING = replace(
    SUMMED,
    sampled=Sample(True, 0, False, 100, 1),
    iterations=400,
    drawing_cost=0.1,
    shortfall=3,
)
LOST = replace(DRAWING, spent=BUDGET, gamp_converged=True, n_active=300, shortfall=50)
GAMP, APPROXIMATION, DRAWS = Approximate("gamp"), Finish(False), Finish(True)
ALL, SOME = ("sum", None), ("sum", PROMISING)

CHEAP = replace(DRAWING, converged=True, drawing_cost=1e-3)
CASES = {
    "a named approximation runs": (replace(TALL, engine="ep"), NOTHING, Approximate("ep")),
    "and is the answer": (replace(TALL, engine="gamp"), PILOT, APPROXIMATION),
    "what cannot be sampled goes to GAMP": (replace(TALL, can_sample=False), NOTHING, GAMP),
    "local scales": (replace(SMALL, scales_cost=0.5), NOTHING, SampleScales()),
    "are the answer": (replace(SMALL, scales_cost=0.5), Findings(has_sampled_scales=True), DRAWS),
    "unless they are dear": (replace(SMALL, can_sample=False, scales_cost=9), NOTHING, GAMP),
    "and not asked for": (replace(SMALL, engine="gibbs", scales_cost=9), NOTHING, SampleScales()),
    "tall data are summed at once": (TALL, NOTHING, ALL),
    "and so are a cluster's, at any cost": (CLUSTER, NOTHING, ALL),
    "unless the sums cannot stand for them": (replace(CLUSTER, sums_suffice=False), NOTHING, GAMP),
    "the budget grows to cover dear sums": (replace(TALL_CLASSES, summing_cost=90), NOTHING, ALL),
    "unless the user limits it": (
        replace(TALL_CLASSES, summing_cost=9, max_time=20),
        NOTHING,
        GAMP,
    ),
    "and to cover dear iterations": (
        replace(WIDE, easy_iteration=1),
        replace(PILOT, rows_iteration=1),
        SOME,
    ),
    "a wide category is left to the rows": (replace(TALL, widest_feature=700), PILOT, SOME),
    "wide amounts need no pilot": (replace(WIDE, is_quadratic=True), NOTHING, SOME),
    "the hinge has no expansion": (replace(SMALL, is_smooth=False), PILOT, "rows"),
    "wide data start from GAMP": (WIDE, NOTHING, GAMP),
    "which is never taken as checked": (WIDE, PILOT, SOME),
    "a failed GAMP is no obstacle": (WIDE, replace(PILOT, gamp_converged=False), SOME),
    "sampling that cannot finish is not begun": (WIDE, DENSE_PILOT, APPROXIMATION),
    "as where many features are in doubt": (
        WIDE,
        replace(PILOT, n_features=60, n_uncertain=50),
        APPROXIMATION,
    ),
    "lost chains give way to GAMP": (WIDE, LOST, APPROXIMATION),
    "which is run then, if it has not been": (WIDE, replace(LOST, gamp_converged=None), GAMP),
    "unless it failed too": (WIDE, replace(LOST, gamp_converged=False), DRAWS),
    "or few features are active": (WIDE, replace(LOST, n_active=5), DRAWS),
    "unless it was asked for": (replace(WIDE, engine="gibbs"), DENSE_PILOT, SOME),
    "a longer max_time affords it": (replace(WIDE, max_time=10_000), DENSE_PILOT, SOME),
    "a shorter one does not": (replace(WIDE, max_time=0.06), PILOT, APPROXIMATION),
    "max_iter stops an unconverged GAMP": (
        replace(WIDE, max_iter=2),
        replace(PILOT, gamp_converged=False),
        APPROXIMATION,
    ),
    "exact sums need no rows": (TALL, SUMMED, "sums"),
    "nor do nearly exact ones": (SMALL, replace(SMALL_SUMMED, roughness=0.01), "sums"),
    "rough sums are helped": (SMALL, replace(SMALL_SUMMED, roughness=0.3), "sums rows"),
    "but not with very many active": (
        SMALL,
        replace(SUMMED, roughness=0.4, n_active=100, n_features=100),
        GAMP,
    ),
    "useless sums are dropped": (SMALL, replace(SMALL_SUMMED, roughness=5), "rows"),
    "and so are dear ones": (SMALL, replace(SMALL_SUMMED, sums_iteration=0.1), "rows"),
    "on tall data too": (TALL_CLASSES, replace(SUMMED, roughness=5), "rows"),
    "sums would miss a narrow peak": (
        replace(TALL, has_normal_slabs=False),
        SMALL_SUMMED,
        "sums rows",
    ),
    "some sums need the rows": (
        WIDE,
        replace(PILOT, expanded=Expand(PROMISING, 1)),
        "sums rows rarely",
    ),
    "a cluster's smooth sums": (CLUSTER, replace(SUMMED, spent=160, roughness=0.001), "sums"),
    "a cluster's rough sums": (CLUSTER, replace(SUMMED, roughness=0.5), GAMP),
    "chains go on": (TALL, DRAWING, "continue"),
    "a small model then refines its limits": (Situation(), CHEAP, Refine()),
    "once": (Situation(), replace(CHEAP, is_refined=True), DRAWS),
    "and goes on if that shows a rare mode": (
        Situation(),
        replace(CHEAP, is_refined=True, converged=False, shortfall=2.0),
        "continue",
    ),
    "until they converge": (TALL, replace(DRAWING, converged=True), DRAWS),
    "or the budget is spent": (TALL, replace(DRAWING, spent=TALL.budget), DRAWS),
    "though the nearly done may run over": (
        TALL,
        replace(DRAWING, spent=TALL.budget, shortfall=1.2),
        "continue",
    ),
    "or they plainly cannot finish": (TALL, replace(DRAWING, shortfall=1e5), DRAWS),
    "chains that stick under an expansion get the rows' moves": (
        SMALL,
        replace(DRAWING, rows_iteration=1e-4, inclusion_shortfall=50),
        "sums rows",
    ),
    "as do those that have left the sums' variances": (
        replace(SMALL, is_quadratic=True),
        replace(DRAWING, rows_iteration=1e-4, inclusion_shortfall=50, has_drifted=True),
        "sums rows",
    ),
    "trapped chains are tempered": (TALL, replace(DRAWING, inclusion_shortfall=50), "sums hot"),
    "at the time limit draws are kept": (TALL, replace(DRAWING, is_late=True), DRAWS),
    "unless there are hardly any": (
        WIDE,
        replace(DRAWING, is_late=True, iterations=4, gamp_converged=True),
        APPROXIMATION,
    ),
}


def in_words(step):
    match step:
        case Expand():
            return "sum", step.most
        case Sample():
            moves = {"sums": step.by_sums, "rows": step.rows_every, "hot": step.is_tempered}
            words = [name for name, is_used in moves.items() if is_used]
            return " ".join(words + ["rarely"] * (step.rows_every > 1))
        case Continue():
            return "continue"
    return step


@pytest.mark.parametrize("case", CASES)
def test_the_next_step(case):
    situation, findings, expected = CASES[case]
    assert in_words(next_step(situation, findings)) == expected


@given(st.floats(0, 100), st.floats(1e-4, 30), st.floats(1, 1e4), st.floats(0.1, 100))
def test_chains_are_never_continued_past_the_budget(spent, cost, shortfall, max_time):
    findings = replace(DRAWING, spent=spent, drawing_cost=cost, shortfall=shortfall)
    step = next_step(replace(TALL, max_time=max_time), findings)
    assert step == DRAWS or spent < step.until <= max_time * (1 + 1e-12)


def test_only_a_limit_that_changed_the_answer_is_blamed():
    hurried = replace(WIDE, max_time=0.06)
    assert is_cut_short(hurried, PILOT)
    assert not is_cut_short(hurried, DENSE_PILOT)
    assert not is_cut_short(WIDE, DENSE_PILOT)


def test_ep_gives_way_to_gamp_if_it_is_far_beyond_the_limit():
    slow = replace(WIDE, engine="ep", ep_cost=60)
    assert next_step(slow, NOTHING) == Approximate("ep")
    assert not is_cut_short(replace(slow, max_time=30), PILOT)
    assert next_step(replace(slow, max_time=1), NOTHING) == GAMP
    assert is_cut_short(replace(slow, max_time=1), PILOT)


def test_tall_data_need_no_dense_companion():
    assert companion(TALL_CLASSES, "gibbs") is None
    assert companion(replace(WIDE, ep_cost=0.1), "gibbs") == "ep"
    assert companion(replace(WIDE, ep_cost=100), "gibbs") == "gamp"
