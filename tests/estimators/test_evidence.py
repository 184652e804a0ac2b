"""What counts as evidence for a feature: categories, shuffled labels, weights and empty data."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.metrics import balanced_accuracy_score

import bayes_sparse as bs
from bayes_sparse import models as m
from bayes_sparse.fitting.policy import regression as policy
from bayes_sparse.inference.mcmc.selection.engine import Sampler


def with_category(seed, rows, levels, spread, slope=1.0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=rows), "noise": rng.normal(size=rows)})
    codes = rng.integers(levels, size=(2, rows))
    X["site"], X["idle"] = (pd.Categorical(each) for each in codes)
    effects = spread * rng.normal(size=levels)
    return X, slope * X["x"] + effects[codes[0]] + rng.normal(size=rows)


@pytest.mark.parametrize(
    ("rows", "levels", "spread", "slope", "is_binary"),
    [(1000, 200, 1, 1, True), (250, 50, 1.3, 1, True), (600, 60, 0.6, 30, False)],
)
def test_a_category_of_many_levels_is_selected(rows, levels, spread, slope, is_binary):
    X, y = with_category(0, rows, levels, spread, slope)
    model = bs.GAMPClassifier().fit(X, y > 0) if is_binary else bs.GAMPRegressor().fit(X, y)
    assert model.get_feature_names_out().tolist() == ["x", "site"]
    assert np.ravel(model.inclusion_probability_)[2] > 0.95
    if not is_binary:
        assert model.coef_[0] == pytest.approx(slope, abs=3 / np.sqrt(rows))


@pytest.mark.parametrize("levels", [4, 40])
def test_a_category_with_no_effect_is_not(levels):
    fits = [bs.GAMPRegressor().fit(*with_category(seed, 200, levels, 0)) for seed in range(8)]
    assert sum(fit.get_support()[2:].sum() for fit in fits) <= 1


def sentences(rng, rows=1500, words=20_000):
    """TF-IDF of short texts with Zipf frequencies, in which most words occur once."""
    frequency = 1 / np.arange(1, words + 1)
    used = rng.choice(words, (rows, 25), p=frequency / frequency.sum())
    X = sparse.csr_array((np.log(used + 2.0).ravel(), (np.repeat(range(rows), 25), used.ravel())))
    return sparse.csr_array(X / np.sqrt((X**2).sum(axis=1))[:, None])


def test_shuffled_labels_on_text_select_nothing():
    rng = np.random.default_rng(0)
    for _ in range(4):
        X = sentences(rng)
        model = bs.GAMPClassifier(engine="gamp", calibrate=False).fit(X, rng.random(1500) < 0.5)
        assert model.inclusion_probability_.sum() < 5
        assert not model.get_support().any()
        assert not model.set_params(fdr=0.2).get_support().any()
        assert model.credible_sets_ == []


def test_noise_is_seldom_selected():
    selected = included = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        model = bs.GAMPRegressor().fit(rng.normal(size=(60, 100)), rng.normal(size=60))
        selected += model.get_support().any()
        included += model.inclusion_probability_.max() > 0.5
    assert selected <= 4 and included <= 4


@pytest.mark.filterwarnings("ignore:The hazards are not proportional")
def test_chains_do_not_start_where_the_sums_of_rare_words_have_run_away(monkeypatch):
    starts, use = [], Sampler.use

    def noting(sampler, *moves):
        starts.extend(chain.cold.w.copy() for chain in sampler.chains)
        use(sampler, *moves)

    monkeypatch.setattr(Sampler, "use", noting)
    rng = np.random.default_rng(1)
    X = sentences(rng, 200, 400)
    y = pd.DataFrame({"time": rng.exponential(size=200), "event": rng.random(200) < 0.5})
    assert bs.GAMPSurvival().fit(X, y).converged_
    assert starts and np.isfinite(starts).all()


def test_rare_words_are_not_selected_for_their_prior_alone():
    rng = np.random.default_rng(0)
    X = sentences(rng)
    w = 8 * rng.normal(size=X.shape[1])
    w[[5, 9]] = 60, -60
    model = bs.GAMPClassifier(engine="gamp", calibrate=False)
    model.fit(X, X @ w + rng.normal(size=1500) > np.median(X @ w))
    chosen = model.inclusion_probability_[0] > 0.5
    assert chosen[[5, 9]].all() and (X > 0).sum(axis=0)[chosen].min() > 5
    assert np.mean(model.coef_[0, chosen] * w[chosen] < 0) < 0.2


@pytest.mark.parametrize("n_classes", [2, 3])
def test_class_weights_change_decisions_and_add_no_evidence(n_classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(800, 12))
    y = (rng.random(800) < special.expit(1.5 * X[:, 0] - 4)) * 1
    y[(y == 0) & (rng.random(800) < 0.5 * (n_classes - 2))] = 2
    plain, balanced = (bs.GAMPClassifier(class_weight=w).fit(X, y) for w in (None, "balanced"))
    pd.testing.assert_frame_equal(plain.summary(), balanced.summary())
    assert balanced.get_support(indices=True).tolist() == [0]
    tilted = plain.predict_proba(X) / np.bincount(y)
    np.testing.assert_allclose(balanced.predict_proba(X), tilted / tilted.sum(1, keepdims=True))
    scores = [balanced_accuracy_score(y, each.predict(X)) for each in (plain, balanced)]
    assert scores[1] > scores[0] + 0.05


@pytest.mark.parametrize("size", [1000, 1 / 300])
def test_survey_weights(size):
    rng = np.random.default_rng(0)
    X, weight = rng.normal(size=(300, 20)), rng.integers(500, 1500, 300) * size / 1000
    y = X[:, 0] + rng.normal(size=300)
    if size > 1:  # Whole numbers could be counts.
        with pytest.raises(ValueError, match="weighting='relative'"):
            bs.GAMPRegressor().fit(X, y, weight)
    model = bs.GAMPRegressor(weighting="relative" if size > 1 else "auto").fit(X, y, weight)
    assert model.get_support(indices=True).tolist() == [0]
    assert model.coef_std_[0] == pytest.approx(np.sqrt(weight @ weight) / weight.sum(), rel=0.2)


def test_a_table_of_counts_may_say_so():
    X, y, counts = [[0.0], [0], [1], [1]], [0, 1, 0, 1], [400, 100, 250, 250]
    model = bs.GAMPClassifier(likelihood="logistic", weighting="counts").fit(X, y, counts)
    assert model.coef_[0, 0] == pytest.approx(np.log(4), abs=0.05)


@pytest.mark.parametrize(
    ("rows", "x_scale", "y_scale", "words"),
    [(30, 1, 0, "y is constant"), (30, 0, 1, "Every column of X is constant"), (1, 1, 1, "one")],
)
def test_data_that_can_tell_nothing(rows, x_scale, y_scale, words):
    rng = np.random.default_rng(0)
    X, y = 2 + x_scale * rng.normal(size=(rows, 3)), 5 + y_scale * rng.normal(size=rows)
    with pytest.warns(bs.ApproximationWarning, match=words):
        model = bs.GAMPRegressor().fit(X, y)
    assert not model.get_support().any()


@pytest.mark.parametrize("correlation", [0.99, 0.9997])
def test_gamp_warns_of_one_group_of_near_copies_among_independent_features(correlation):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 40))
    X[:, 1:3] = correlation * X[:, :1] + np.sqrt(1 - correlation**2) * X[:, 1:3]
    y = X[:, 0] + X[:, 10:30].sum(axis=1) + rng.normal(size=400)
    with pytest.warns(bs.ApproximationWarning, match=r"near-copies of each other: \[0, 1, 2\]"):
        bs.GAMPRegressor(engine="gamp").fit(X, y)


def test_an_unchecked_list_says_so_only_where_it_is_read(monkeypatch):
    X = np.random.default_rng(0).normal(size=(60, 4))
    y = X[:, 0] + X[::-1, 1] > 0
    monkeypatch.setattr(policy, "BUDGET", 0.0)  # So "auto" is left with an approximation.
    monkeypatch.setattr(policy, "EASY_ITERATIONS", 0)
    model = bs.GAMPClassifier(likelihood="logistic").fit(X, y)
    assert model.engine_ != "gibbs"
    model.predict_proba(X)
    readers = [
        model.summary,
        model.get_support,
        lambda: model.summary(ratios=True),
        lambda: model.credible_sets_,
        lambda: model.transform(X),
    ]
    for read in readers:
        with pytest.warns(bs.ApproximationWarning, match="list of features is unchecked"):
            read()
    model.set_params(engine="gamp")
    for read in readers:
        read()


def test_a_fit_far_worse_than_a_constant_warns():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100, 80)), rng.normal(size=100)
    with pytest.warns(bs.ApproximationWarning, match="far worse than a constant"):
        bs.GAMPRegressor(m.Gaussian(100.0), engine="ep").fit(X, y)


def test_noise_that_grows_with_the_mean_is_named():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(500, 3))
    mean = 1 + 10 * X[:, 0]
    with pytest.warns(bs.ApproximationWarning, match="noise grows with the mean.*logarithm"):
        bs.GAMPRegressor().fit(X, mean * (1 + 0.2 * rng.normal(size=500)))


def test_brief_exposures_are_not_overdispersion():
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(1000, 3))
        time = rng.exponential(np.exp(1 - 0.5 * X[:, 0]))
        fit = bs.GAMPRegressor(likelihood="poisson", engine="gamp").fit
        assert fit(X, time < 1, offset=np.log(np.minimum(time, 1))).doubts_ == []
    exposure = rng.uniform(0.01, 10, 1000)
    with pytest.warns(bs.ApproximationWarning, match="counts vary"):
        fit(X, rng.poisson(exposure * rng.gamma(1, 1, 1000)), offset=np.log(exposure))


def test_a_fit_obeys_the_settings(monkeypatch):
    from bayes_sparse._runtime.clock import is_out_of_time
    from bayes_sparse.estimators.glm import base

    solve, threads = base.solve, []

    def noting(structure, options):
        threads.append(options.n_jobs)
        posterior = solve(structure, options)
        is_out_of_time()
        return posterior

    monkeypatch.setattr(base, "solve", noting)
    X = np.random.default_rng(0).normal(size=(50, 3))
    with bs.settings(n_jobs=2):
        bs.GAMPRegressor(n_jobs=1).fit(X[:, 1:], X[:, 0])
        with bs.settings(max_time=1e-9), pytest.warns(bs.ApproximationWarning, match="time limit"):
            model = bs.GAMPRegressor().fit(X[:, 1:], X[:, 0])
    assert threads == [1, 2]
    assert "time limit" in model.doubts_[-1]


def test_the_sampler_is_not_advised_where_it_would_not_converge():
    rng = np.random.default_rng(0)
    X = sentences(rng, 3000, 8000)
    score = X[:, :600] @ (20 * rng.normal(size=600))
    model = bs.GAMPClassifier().fit(X, score + rng.normal(size=3000) > np.median(score))
    with pytest.warns(bs.ApproximationWarning, match="confirm them on new data") as caught:
        model.get_support()
    assert "gibbs" not in str(caught[0].message)
