"""Feature lists and credible sets, on problems that mislead simpler methods."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import bayes_sparse as bs
from bayes_sparse import models as m
from tests.glm_problems import design


def test_copies_of_a_noise_column_are_no_finding():
    alone = copied = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(500, 10))
        y = 0.3 * X[:, :6].sum(axis=1) + rng.normal(size=500)
        wider = np.hstack([X, X[:, 9:] + 0.1 * rng.normal(size=(500, 2))])
        alone += bs.GAMPRegressor().fit(X, y).get_support()[9]
        model = bs.GAMPRegressor().fit(wider, y)
        copied += model.get_support()[9:].any()
        assert model.get_support()[:6].all()
    assert copied <= alone


@pytest.mark.parametrize("columns", [100, 400])
def test_a_pair_that_nearly_cancels_is_found(columns):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(200, columns))
        X[:, 1] = 0.98 * X[:, 0] + np.sqrt(1 - 0.98**2) * X[:, 1]
        model = bs.GAMPRegressor().fit(X, 5 * (X[:, 0] - X[:, 1]) + 0.5 * rng.normal(size=200))
        assert model.get_support(indices=True).tolist() == [0, 1]


@pytest.mark.parametrize("skewed", [False, True])
@pytest.mark.slow
def test_rare_genotypes_and_an_unrelated_trait(skewed):
    silently_sure = warned = 0
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X, y = rng.binomial(2, rng.uniform(0.02, 0.3, 400), (40, 400)), rng.normal(size=40)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model = bs.GAMPRegressor().fit(X, np.exp(y) if skewed else y)
        is_warned = any("'student-t'" in str(each.message) for each in caught)
        warned += is_warned
        silently_sure += model.inclusion_probability_.max() > 0.95 and not is_warned
    assert silently_sure == 0
    assert warned >= 6 if skewed else warned == 0


def test_exact_copies_share_their_probability_and_a_set():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 20))
    X[:, 7] = X[:, 0]
    y = 2 * X[:, 0] + X[:, 3] + rng.normal(size=200)
    model = bs.GAMPRegressor().fit(X, y)
    np.testing.assert_allclose(model.inclusion_probability_[[0, 7]], 0.53, atol=0.06)
    assert [members.tolist() for members in model.credible_sets_] == [[3], [0, 7]]
    assert model.summary()["credible_set"].dropna().to_dict() == {0: 1, 3: 0, 7: 1}
    with pytest.warns(bs.ApproximationWarning, match=r"duplicate each other.*\[0, 7\]"):
        bs.GAMPRegressor(engine="gamp").fit(X, y)


@pytest.mark.parametrize("binary", [False, True])
def test_sets_and_intervals_cover_on_correlated_columns(binary):
    rng, hits, covered, listed = np.random.default_rng(0), [], [], []
    for _ in range(16):
        X, w = design(rng, 150, 40, 0.95), np.zeros(40)
        w[rng.choice(40, 3, replace=False)] = rng.normal(size=3)
        y = X @ w + rng.normal(size=150)
        model = (bs.GAMPClassifier if binary else bs.GAMPRegressor)().fit(X, y > 0 if binary else y)
        table = model.summary()
        hits += [w[members].any() for members in model.credible_sets_]
        covered += list((table["lower"] <= w) & (w <= table["upper"]))
        listed += list(model.inclusion_probability_.ravel() > 0.5)
        for members in model.credible_sets_:
            assert np.abs(np.corrcoef(X[:, members].T)).min() >= 0.5
    assert len(hits) > 16
    assert np.mean(hits) > 0.9
    # An interval keeps its level among features chosen by the data, but not by their true weights:
    # a weak one that is seldom included has the interval [0, 0].
    assert sum(listed) > 20
    assert np.mean(np.compress(listed, covered)) > 0.88
    assert np.mean(covered) > 0.95


def test_the_tail_of_a_trial_with_no_events_in_one_arm():
    treated, event = np.repeat([0.0, 1.0], 100), np.arange(200) < 8
    a, b = np.meshgrid(np.linspace(-30, 10, 801), np.linspace(-30, 10, 801))
    log_density = 8 * a - 100 * (np.logaddexp(0, a) + np.logaddexp(0, a + b)) - (a**2 + b**2) / 50
    below = special.softmax(log_density).sum(axis=1).cumsum()
    model = bs.GAMPClassifier(m.Gaussian(5.0), "logistic", fit_intercept=False, standardize=False)
    model.fit(pd.DataFrame({"a": 1.0, "b": treated}), event)
    assert model.summary()["upper"]["b"] == pytest.approx(np.interp(0.975, below, b[:, 0]), abs=0.4)
    assert np.mean(model.fitted_.posteriors[0].sample.weights.toarray()[:, 1] > 0) < 0.003


def test_gamp_is_kept_for_a_large_problem_with_independent_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 1500))
    model = bs.GAMPClassifier().fit(X, X[:, :100].sum(axis=1) + rng.normal(size=1500) > 0)
    assert (model.engine_, model.doubts_) == ("gamp", [])


@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_few_wild_entries_among_near_copies_do_not_throw_the_expansion_off(n_classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 1)) + 0.02 * rng.normal(size=(3000, 3))
    scores = np.outer(50 * (X[:, 0] - X[:, 1]) + X[:, 2], np.arange(n_classes))
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    X[[0, 1, 2], [0, 1, 2]] = 3, -2, 4
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*is curved")
        model = bs.GAMPClassifier(likelihood="logistic").fit(X, y)
    peer = LogisticRegression(C=1e4, max_iter=1000).fit(X, y)
    assert model.converged_
    assert log_loss(y, model.predict_proba(X)) < 1.02 * log_loss(y, peer.predict_proba(X))


@pytest.mark.parametrize("level", [100, 1e6])
def test_large_counts_on_wide_data_select_their_few_causes(level):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2000))
    y = rng.poisson(level * np.exp(X[:, :3] @ [0.3, -0.2, 0.1]))
    model = bs.GAMPRegressor(likelihood="poisson").fit(X, y)
    assert model.get_support(indices=True).tolist() == [0, 1, 2]
    np.testing.assert_allclose(model.coef_[:3], [0.3, -0.2, 0.1], atol=0.25 / np.sqrt(level))
