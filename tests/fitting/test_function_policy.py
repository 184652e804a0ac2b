"""The choices that `infer` makes, as tables. Nothing is fitted."""

from math import inf

import pytest

from bayes_sparse.fitting.policy import models as policy
from bayes_sparse.fitting.policy.models import HIERARCHY, INDEPENDENT, Form

REFUSED, CHEAP, DEAR = Form(is_refused=True), Form(seconds=1.0), Form(seconds=20.0)
PLAIN, INTEGRATED = Form(), Form(hides_scales=True)


@pytest.mark.parametrize(
    ("method", "has_indicators", "hierarchy", "independent", "step"),
    [
        ("auto", False, None, None, ("read", HIERARCHY)),
        ("auto", False, CHEAP, None, ("solve", HIERARCHY)),
        ("auto", False, DEAR, None, ("read", INDEPENDENT)),
        ("gibbs", False, DEAR, None, ("solve", HIERARCHY)),
        ("auto", False, DEAR, PLAIN, ("solve", INDEPENDENT)),
        ("auto", False, DEAR, INTEGRATED, ("solve", HIERARCHY)),
        ("auto", False, DEAR, Form(hyperparameters=2), ("solve", INDEPENDENT)),
        ("auto", False, DEAR, Form(hyperparameters=3), ("solve", HIERARCHY)),
        ("auto", False, Form(seconds=inf), Form(hyperparameters=3), ("solve", INDEPENDENT)),
        ("auto", False, Form(seconds=inf), Form(hyperparameters=4), ("solve", HIERARCHY)),
        ("auto", False, DEAR, REFUSED, ("solve", HIERARCHY)),
        ("auto", False, REFUSED, None, ("read", INDEPENDENT)),
        ("auto", False, REFUSED, INTEGRATED, ("solve", INDEPENDENT)),
        ("auto", False, REFUSED, REFUSED, ("refuse", HIERARCHY)),
        ("auto", True, None, None, ("read", INDEPENDENT)),
        ("gibbs", True, None, PLAIN, ("solve", INDEPENDENT)),
        ("auto", True, None, REFUSED, ("read", HIERARCHY)),
        ("auto", True, DEAR, REFUSED, ("solve", HIERARCHY)),
        ("auto", True, REFUSED, REFUSED, ("refuse", HIERARCHY)),
        ("ep", False, None, None, ("read", INDEPENDENT)),
        ("gamp", False, None, INTEGRATED, ("solve", INDEPENDENT)),
        ("ep", True, None, REFUSED, ("refuse", INDEPENDENT)),
    ],
)
def test_which_form_is_solved(method, has_indicators, hierarchy, independent, step):
    found = {HIERARCHY: hierarchy, INDEPENDENT: independent}
    assert policy.next_step(method, has_indicators, {k: x for k, x in found.items() if x}) == step


@pytest.mark.parametrize(
    ("case", "low", "high"),
    [
        (("auto", 10, 0, 1000, inf), 6, 20),
        (("auto", 10, 0, 10**6, inf), 100, 1000),
        (("gibbs", 10, 0, 1000, inf), inf, inf),
        (("auto", 5000, 0, 1000, inf), inf, inf),
        (("auto", 10, 5, 1000, inf), inf, inf),
        (("auto", 10, 0, 1000, 2.0), inf, inf),
    ],
)
def test_when_nuts_is_an_alternative(case, low, high):
    method, *size, seconds_left = case
    assert low <= policy.nuts_seconds(method, policy.Size(*size), seconds_left) <= high


@pytest.mark.parametrize(
    ("spent", "remaining", "by_nuts", "expected"),
    [
        (0.1, 3, 12, False),
        (0.1, 30, 12, True),
        (5, 8, 12, True),
        (11, 2, 12, False),
        (1, inf, inf, False),
    ],
)
def test_when_nuts_takes_over(spent, remaining, by_nuts, expected):
    assert policy.hands_over(spent, remaining, by_nuts) == expected


@pytest.mark.parametrize(
    ("is_reference", "converged", "divergences", "expected"),
    [
        (False, True, 0, (False, False)),
        (False, True, 3, (False, False)),
        (True, True, 3, (True, True)),
        (False, False, 0, (True, False)),
        (False, False, 300, (True, True)),
    ],
)
def test_what_nuts_tries_next(is_reference, converged, divergences, expected):
    assert policy.nuts_remedies(is_reference, converged, divergences) == expected


def test_the_reference_and_the_spare_draws():
    cases = [(100, 50), (3000, 0), (800, 400)]
    assert [policy.reference_is_ours(*case) for case in cases] == [False, True, True]
    assert [policy.spare_draws(seconds) for seconds in (1e-6, 1e-3, 10)] == [1000, 400, 0]


@pytest.mark.parametrize(
    ("chains", "observations", "draws"),
    [(4, 10, 1000), (4, 1250, 500), (4, 10**6, 250), (1, 10**6, 1000)],
)
def test_the_draws_that_are_kept_beside_many_rows(chains, observations, draws):
    assert policy.draws_beside_rows(chains, observations) == draws
