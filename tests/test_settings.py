"""`bs.settings`, and the clock that holds a fit to `max_time`."""

import threading
from itertools import count

import numpy as np
import pytest

import bayes_sparse as bs
from bayes_sparse._runtime import clock
from bayes_sparse._runtime.settings import Settings, current_settings
from tests.glm_problems import design, planted


def test_blocks_nest_and_end_and_stay_in_their_thread():
    seen = []
    with bs.settings(max_time=5, n_jobs=2), bs.settings(max_time=1, verbose=False):
        assert current_settings() == Settings(1, False, 2)
        other = threading.Thread(target=lambda: seen.append(current_settings()))
        other.start()
        other.join()
    assert [current_settings(), *seen] == [Settings()] * 2


@pytest.mark.parametrize(
    "given", [{"max_time": 0}, {"max_time": np.nan}, {"max_time": "1"}, {"n_jobs": 0}]
)
def test_a_bad_setting_is_named(given):
    with pytest.raises(ValueError, match=next(iter(given))), bs.settings(**given):
        pass


def test_compiling_is_left_out_of_the_time(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(clock.time, "monotonic", lambda: now[0])
    with bs.settings(max_time=10), clock.timed_fit():
        with clock.compiling():
            now[0] += 60
        now[0] += 4
        assert clock.seconds_left() == 6


@pytest.mark.parametrize("shape", [(300, 40), (40, 600)])
@pytest.mark.parametrize("looks", [1, 4, 16])
def test_a_fit_that_is_stopped_anywhere_returns_an_answer_and_says_so(monkeypatch, shape, looks):
    """The time runs out at the clock's nth reading, so the test does not depend on speed."""
    rng, readings = np.random.default_rng(0), count()
    X = design(rng, *shape, 0.9)
    y = X[:, 0] - X[:, 20] + rng.normal(size=len(X)) > 0
    monkeypatch.setattr(clock.Clock, "elapsed", property(lambda _: 1e3 * (next(readings) >= looks)))
    with bs.settings(max_time=30), pytest.warns(bs.ApproximationWarning, match="time limit of 30"):
        model = bs.GAMPClassifier().fit(X, y)
    assert np.isfinite([model.coef_, model.coef_std_, model.inclusion_probability_]).all()
    assert np.isfinite(model.predict_proba(X)).all()


def test_a_limit_that_is_not_reached_changes_nothing():
    X, y = planted()
    with bs.settings(max_time=30):
        limited = bs.GAMPClassifier().fit(X, y)
    np.testing.assert_array_equal(limited.coef_, bs.GAMPClassifier().fit(X, y).coef_)
