"""Ordinary study designs: matched sets, nested labels, groups of one row, weights and slopes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit, logsumexp
from sklearn import config_context
from sklearn.model_selection import GridSearchCV, GroupKFold

import bayes_sparse as bs
from tests.study_problems import (
    by_propensity,
    matched,
    matched_with_two_cases,
    overdispersed,
    schools,
    with_own_slopes,
)


def conditional_fit(x, y, size):
    """The optimum of the conditional likelihood in one weight, and its standard error."""

    def loss(w):
        return logsumexp(w * x.reshape(-1, size), axis=1).sum() - w[0] * x @ y

    best, step = minimize(loss, [0.0]).x, 1e-3
    return best[0], step / np.sqrt(loss(best + step) + loss(best - step) - 2 * loss(best))


@pytest.mark.parametrize(
    ("size", "form"),
    [(2, "plain"), (2, "gamp"), (4, "plain"), (4, "sparse"), (4, "first class"), (2, "nested")],
)
def test_matched_sets_get_the_conditional_likelihood(size, form):
    X, y, sets = matched(size=size)
    estimate, error = conditional_fit(X[:, 0], y, size)
    sign = -1 if form == "first class" else 1
    model = bs.GAMPClassifier(likelihood="logistic", engine="gamp" if form == "gamp" else "auto")
    model.fit(
        sparse.csr_array(X) if form == "sparse" else X,
        np.where(y, "case", "control") if form == "first class" else y,
        groups=[sets // 20, sets % 20] if form == "nested" else sets,
    )
    assert model.coef_[0, 0] == pytest.approx(sign * estimate, abs=error / 3)
    assert form == "gamp" or model.coef_std_[0, 0] == pytest.approx(error, rel=0.15)
    assert model.get_support(indices=True).tolist() == [0]
    assert model.inclusion_probability_[0, 1] == 0  # The sets were matched on it.
    of_case = model.predict_proba(X)[:, int(sign > 0)]
    assert of_case.mean() == pytest.approx(1 / size, abs=0.01)
    assert of_case[y == 1].mean() > of_case[y == 0].mean()


def test_sets_of_two_cases_get_the_exact_conditional_likelihood():
    X, y, sets = matched_with_two_cases()
    model = bs.GAMPClassifier(likelihood="logistic").fit(X, y, groups=sets)
    estimate, error = 1.0570, 0.1437  # From clogit, with its exact method.
    assert model.coef_[0, 0] == pytest.approx(estimate, abs=error / 3)
    assert model.coef_std_[0, 0] == pytest.approx(error, rel=0.15)
    with pytest.raises(bs.UnsupportedModel, match="no likelihood row by row"):
        model.to_arviz(X=X, y=y, groups=sets)


def test_matched_sets_take_the_logit_and_say_so(tmp_path):
    X, y, sets = matched()
    kept = np.arange(len(y)) % 41 > 0  # Some pairs have lost a member.
    with pytest.warns(bs.io.DataWarning, match="conditional logistic regression"):
        model = bs.GAMPClassifier().fit(X[kept], y[kept], groups=sets[kept])
    bs.save(model, tmp_path / "model.npz")
    loaded = bs.load(tmp_path / "model.npz")
    assert_array_equal(loaded.predict_proba(X, groups=sets), model.predict_proba(X))
    ratio = loaded.summary(ratios=True).iloc[0]
    assert ratio["lower"] < 3 < ratio["upper"]


def test_the_weight_of_a_matched_set_repeats_it():
    X, y, sets = matched()
    once, twice = (
        bs.GAMPClassifier(likelihood="logistic", always_include=0).fit(X[:, :1], y, weight, sets)
        for weight in (1, 2)
    )
    assert twice.coef_ == pytest.approx(once.coef_, abs=once.coef_std_.item() / 3)
    assert twice.coef_std_ == pytest.approx(once.coef_std_ / np.sqrt(2), rel=0.15)


def test_sets_that_the_conditional_likelihood_cannot_fit_are_refused():
    X, y, sets = matched(1800)
    for options, groups, message in [
        ({}, sets // 6, "too many cases in each"),
        ({}, [sets, np.arange(len(y)) % 3], "varies within them"),
        ({"engine": "ep"}, sets, "cannot be used with engine='ep'"),
    ]:
        with pytest.raises(bs.UnsupportedModel, match=message):
            bs.GAMPClassifier(**options).fit(X, y, groups=groups)
    # The balanced runs of an experiment are no matched sets.
    runs = bs.GAMPClassifier(engine="gamp").fit(X[:, :1], y, groups=sets // 50)
    assert runs.group_scale_


@pytest.mark.parametrize("is_nested", [True, False])
def test_the_same_labels_may_be_nested_or_crossed(is_nested, tmp_path):
    X, y, groups = schools(is_nested)
    model = bs.GAMPRegressor().fit(X, y, groups=groups)
    assert model.get_support()[0] and model.get_support()[1:].sum() <= 2
    assert model.group_scale_["school:room"] == pytest.approx(1.0 * is_nested, abs=0.25)
    bs.save(model, tmp_path / "model.npz")
    loaded, known = bs.load(tmp_path / "model.npz"), model.predict(X, groups=groups)
    for same in (groups[["room", "school"]], groups.to_numpy(), groups.map("{:03}".format)):
        assert_array_equal(loaded.predict(X, groups=same), known)
    assert np.std(y - known) < 1.05


def test_groups_of_one_row_take_up_the_overdispersion_of_counts():
    X, y = overdispersed()
    model = bs.GAMPRegressor(likelihood="poisson").fit(X, y, groups=np.arange(len(y)))
    estimate, error, scale = 0.5137, 0.0467, 0.7885  # From lme4's glmer.
    assert model.get_support(indices=True).tolist() == [0]
    assert model.coef_[0] == pytest.approx(estimate, abs=error / 3)
    assert model.coef_std_[0] == pytest.approx(error, rel=0.15)
    assert model.group_scale_["group"] == pytest.approx(scale, rel=0.05)
    assert not bs.GAMPRegressor().fit(X, np.log1p(y), groups=np.arange(len(y))).group_scale_


@pytest.mark.filterwarnings("ignore:The (effect|hazards)")
def test_weights_that_depend_on_the_features_are_relative():
    errors, n_false = [], 0
    for seed in range(60):
        X, y, weight = by_propensity(seed)
        model = bs.GAMPRegressor(always_include=[0, 1], engine="gibbs").fit(X, y, weight)
        errors.append((model.coef_[:2] - 0.5) / model.coef_std_[:2])
        n_false += model.get_support()[2:].sum()
    assert np.all(np.mean(np.abs(errors) < 1.96, axis=0) >= 0.88)
    assert n_false <= 6
    rescaled = bs.GAMPRegressor(always_include=[0, 1], engine="gibbs").fit(X, y, 1024 * weight)
    assert_allclose(rescaled.coef_, model.coef_)


def test_propensity_weights_select_no_noise_in_a_survival_model():
    n_false = 0
    for seed in range(20):
        X, score, weight = by_propensity(seed, noise=0)
        wait = np.random.default_rng(seed + 100).exponential(np.exp(-score))
        y = pd.DataFrame({"time": np.minimum(wait, 2), "event": wait < 2})
        n_false += bs.GAMPSurvival().fit(X, y, weight / weight.mean()).get_support()[2:].sum()
    assert n_false <= 2  # One fit in ten. Without the weights there are 4.


def test_a_search_routes_groups_and_offsets_without_being_asked():
    X, y, groups = schools(True)
    rooms, offset = groups["school"] * 4 + groups["room"], 100.0 * (np.arange(len(y)) % 5)
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(bs.GAMPRegressor(), {"threshold": [0.5]}, cv=GroupKFold(2))
        search.fit(X, y + offset, groups=rooms, offset=offset)
    assert search.best_score_ > 0.999
    assert search.best_estimator_.group_scale_
    assert search.best_estimator_.get_support()[1:].sum() <= 2


@pytest.mark.parametrize(("shift", "unit"), [(0, 1), (2000, 1), (0, 1e4)])
def test_slopes_agree_with_lme4_in_any_units(shift, unit, tmp_path):
    X, y, subject = with_own_slopes()
    X["day"] = shift + unit * X["day"]
    model = bs.GAMPRegressor(slopes=["day"]).fit(X, y, groups=subject)
    estimate, error, *scales = (
        0.5138,
        0.0697,
        2.3378,
        0.4284,
    )  # From lmer(y ~ day + (day || subject)).
    assert unit * model.coef_[0] == pytest.approx(estimate, abs=error / 3)
    assert unit * model.coef_std_[0] == pytest.approx(error, rel=0.15)
    assert list(model.group_scale_) == ["subject", "day|subject"]
    assert_allclose(model.group_summary()["mean"] * [1, unit], scales, rtol=0.1)
    bs.save(model, tmp_path / "model.npz")
    loaded = bs.load(tmp_path / "model.npz")
    assert np.std(y - loaded.predict(X, groups=subject)) < 1
    # A new subject's slope is unknown, so the doubt grows with the days.
    expected = np.sqrt(1 + scales[0] ** 2 + (scales[1] * np.array([0, 9])) ** 2)
    assert_allclose(loaded.predict(X.iloc[[0, 9]], True)[1], expected, rtol=0.12)


@pytest.mark.filterwarnings("ignore:GAMP cannot tell")
@pytest.mark.parametrize("engine", ["auto", "gamp"])
def test_a_treatment_may_work_differently_in_each_clinic(engine):
    rng, clinic = np.random.default_rng(0), np.arange(1800) // 60
    X = pd.DataFrame({"arm": np.resize(["a", "b"], 1800), "x": rng.normal(size=1800)})
    effects = 1.5 * rng.normal(size=30)
    y = rng.random(1800) < expit(X["x"] + (X["arm"] == "b") * effects[clinic])
    model = bs.GAMPClassifier(likelihood="logistic", slopes="arm", engine=engine)
    model.fit(X, y, groups=clinic)
    assert model.group_scale_["arm|group"] == pytest.approx(effects.std(), rel=0.25)
    assert np.corrcoef(model.group_intercepts_["arm|group"]["mean"], effects)[0, 1] > 0.85


@pytest.mark.parametrize(
    ("slopes", "has_groups", "message"),
    [
        ("day", False, "there are no groups"),
        ("dya", True, "slopes has 'dya', which is neither a column name"),
        ("site", True, "category of two levels"),
        ("age", True, "no group has rows that differ"),
    ],
)
def test_impossible_slopes_are_refused(slopes, has_groups, message):
    X, y, subject = with_own_slopes()
    X = X.assign(site=np.resize(list("abc"), len(y)), age=subject / 3)
    with pytest.raises(ValueError, match=message):
        bs.GAMPRegressor(slopes=slopes).fit(X, y, groups=subject if has_groups else None)


def test_frames_of_another_library_are_read_as_pandas():
    polars = pytest.importorskip("polars")
    X, y, groups = schools(True)
    table = pd.DataFrame({"x": X[:, 0], "kind": np.resize(list("abc"), len(y))})
    expected = bs.GAMPRegressor().fit(table, y, groups=groups).predict(table, groups=groups)
    table, groups = (polars.DataFrame(each.to_dict("list")) for each in (table, groups))
    model = bs.GAMPRegressor().fit(table, polars.Series(y), groups=groups)
    assert_allclose(model.predict(table, groups=groups.select("room", "school")), expected)
    with pytest.raises(ValueError, match="mark of a missing value"):
        model.fit(table, y, groups=np.resize(["a", "b", "."], len(y)))


@pytest.mark.parametrize("mark", [".", "?", "NA", ""])
def test_a_mark_of_a_missing_label_is_no_class(mark):
    X, _ = overdispersed()
    y = np.resize(["ill", "well", mark], len(X))
    with pytest.raises(ValueError, match="row 2 of y"):
        bs.GAMPClassifier().fit(X, y)
    assert mark in bs.GAMPClassifier(engine="gamp").fit(X[:, :1], pd.Categorical(y)).classes_
