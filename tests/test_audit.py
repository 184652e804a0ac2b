"""The audit's own rules, and a quick seeded part of it."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.audit import runner
from benchmarks.audit.drawing import draw_case
from benchmarks.audit.figures import figures, listing
from benchmarks.audit.scoring import Score, score_case
from benchmarks.audit.verdict import gross_errors, is_silently_wrong

SOUND = Score(0, "", losses={"model": 1.0, "ridge": 1.1, "constant": 2.0}, coverage=0.95)


@pytest.mark.parametrize(
    ("changes", "is_wrong"),
    [
        ({"n_selected": 3, "n_false": 2}, False),
        ({"n_selected": 12, "n_false": 9}, True),
        ({"n_sets": 2, "n_empty_sets": 1}, False),
        ({"n_sets": 5, "n_empty_sets": 4}, True),
        ({"n_sure_and_false": 2}, True),
        ({"n_strong": 1, "n_missed": 1}, True),
        ({"losses": {"model": 2.0, "ridge": 1.1, "constant": 2.0}}, True),
        ({"coverage": 0.6}, True),
    ],
)
def test_what_is_grossly_wrong(changes, is_wrong):
    score = replace(SOUND, **changes)
    assert bool(gross_errors(score)) == is_silently_wrong(score) == is_wrong
    assert not is_silently_wrong(replace(score, warnings=["Beware."]))


def test_no_warning_excuses_an_error():
    assert is_silently_wrong(Score(0, "", error="ValueError", warnings=["Beware."]))


def test_a_case_replays_by_its_seed():
    first, again, other = (draw_case(1, number, None) for number in (2, 2, 3))
    np.testing.assert_array_equal(first.outcome.y, again.outcome.y)
    assert first.description == again.description != other.description


def test_a_run_resumes_from_its_results(tmp_path):
    saved = replace(SOUND, number=4, description="saved", coverage=0.5)
    runner._save(saved, tmp_path / "7-4.json")
    assert runner.audit(7, [4], None, tmp_path) == [saved]
    assert "case 4: saved" in listing([saved])
    assert "| Grossly wrong without a warning | 100.0% of 1 fits |" in figures([saved])


@pytest.mark.slow
def test_a_seeded_part_of_the_audit():
    cases = {number: draw_case(0, number, None) for number in range(24)}
    scores = [score_case(number, case) for number, case in cases.items() if case]
    assert sum(score.n_strong for score in scores) >= 10
    assert not any(map(is_silently_wrong, scores)), listing(scores)
    assert np.mean([bool(score.warnings) for score in scores]) <= 0.25, listing(scores)
