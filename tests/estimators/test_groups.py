import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline

import bayes_sparse as bs
from bayes_sparse.estimators.glm import base
from bayes_sparse.estimators.preprocessing import WithinGroupScaler

unrelated = pytest.mark.filterwarnings("ignore:The effect of")  # Related rows look curved.
approximate = pytest.mark.filterwarnings("ignore:GAMP cannot tell")


def visits(n_groups=60, size=5, n_noise=8, scale=1.0, seed=0):
    """Column 0 varies by row, and the rest by group. Only the first two matter."""
    rng = np.random.default_rng(seed)
    groups, effects = np.arange(n_groups).repeat(size), scale * rng.normal(size=n_groups)
    X = rng.normal(size=(n_groups, 2 + n_noise))[groups]
    X[:, 0] = rng.normal(size=len(groups))
    score = X[:, 0] - X[:, 1] + effects[groups]
    return X, score + 0.5 * rng.normal(size=len(groups)), groups, effects


X, Y, GROUPS, EFFECTS = visits()


@pytest.fixture(scope="module")
def model():
    return bs.GAMPRegressor(fdr=0.05).fit(X, Y, groups=pd.Series(GROUPS, name="patient"))


@unrelated
def test_noise_that_is_constant_within_groups_is_not_selected():
    X, y, groups, _ = visits(n_groups=100, size=12, n_noise=30)
    with_groups, without = (
        bs.GAMPRegressor(fdr=0.05).fit(X, y, groups=given) for given in (groups, None)
    )
    assert with_groups.get_support(indices=True).tolist() == [0, 1]
    assert without.get_support()[2:].sum() >= 5


@unrelated
def test_the_scale_and_the_intercepts_are_reported(model):
    table, scales = model.summary(), model.group_summary()
    assert len(table) == X.shape[1]
    assert (table["group_scale"] == model.group_scale_["patient"]).all()
    assert scales.loc["patient", "lower"] < EFFECTS.std() < scales.loc["patient", "upper"]
    assert np.corrcoef(model.group_intercepts_["patient"]["mean"], EFFECTS)[0, 1] > 0.93
    draws = model.to_arviz().posterior
    assert draws["w"].shape[-1] == X.shape[1]
    assert draws["intercept_patient"].shape[-1] == len(EFFECTS)
    assert float(draws["group_scale"].mean()) == pytest.approx(scales["mean"].item(), rel=0.02)
    plain = bs.GAMPRegressor().fit(X, Y)
    assert plain.group_scale_ == plain.group_intercepts_ == {}
    assert "group_scale" not in plain.summary()


def test_a_known_group_uses_its_intercept_and_a_new_one_is_wider(model):
    known, narrow = model.predict(X, True, groups=GROUPS)
    new, wide = model.predict(X, True)
    assert_allclose(known - new, model.group_intercepts_["patient"]["mean"][GROUPS], atol=1e-9)
    assert_allclose(new, X @ model.coef_ + model.intercept_)
    assert narrow.max() < 0.65 < 0.9 < wide.min()
    for unknown in (GROUPS + 1000, np.full(len(Y), np.nan)):
        assert_array_equal(model.predict_interval(X, groups=unknown), model.predict_interval(X))
    for same in (GROUPS * 1.0, GROUPS.astype(str), GROUPS.tolist(), GROUPS[:, None]):
        assert_array_equal(model.predict(X, True, groups=same)[0], known)
    assert_allclose(model.predict(X, groups=GROUPS), known, atol=1e-12)
    assert model.score(X, Y, groups=GROUPS) > 0.9 > model.score(X, Y)


@pytest.mark.parametrize(("n_groups", "scale"), [(150, 1.0), (150, 10.0), (4, 3.0)])
@pytest.mark.filterwarnings("ignore:New rows lie far")
def test_intervals_for_new_groups_cover(n_groups, scale):
    covered = []
    for seed in range(1 if n_groups > 10 else 12):
        X, y, groups, _ = visits(n_groups + 400, n_noise=0, scale=scale, seed=seed)
        old = groups < n_groups
        fitted = bs.GAMPRegressor(always_include=0).fit(X[old, :1], y[old], groups=groups[old])
        low, high = fitted.predict_interval(X[~old, :1]).T
        covered.append(np.mean((low < y[~old]) & (y[~old] < high)))
    assert 0.92 < np.mean(covered) < 0.98


@pytest.mark.parametrize("likelihood", ["student-t", "poisson", "negative-binomial"])
def test_other_likelihoods_find_the_scale(likelihood):
    rng = np.random.default_rng(1)
    y = Y if likelihood == "student-t" else rng.poisson(np.exp(1 + X[:, 0] / 2 + EFFECTS[GROUPS]))
    fitted = bs.GAMPRegressor(likelihood=likelihood).fit(X, y, groups=GROUPS)
    assert fitted.group_scale_["group"] == pytest.approx(EFFECTS.std(), abs=0.2)
    known, new = (np.diff(fitted.predict_interval(X, groups=g)).mean() for g in (GROUPS, None))
    assert known < 0.7 * new


@approximate
@pytest.mark.parametrize("engine", ["auto", "gamp"])
@pytest.mark.parametrize(
    "likelihood", ["probit", "logistic", pytest.param("hinge", marks=pytest.mark.slow)]
)
def test_two_classes(likelihood, engine):
    fitted = bs.GAMPClassifier(likelihood=likelihood, engine=engine).fit(X, Y > 0, groups=GROUPS)
    assert np.corrcoef(fitted.group_intercepts_["group"]["mean"], EFFECTS)[0, 1] > 0.65
    known, new = (log_loss(Y > 0, fitted.predict_proba(X, groups=g)) for g in (GROUPS, None))
    assert known < 0.8 * new


@approximate
@pytest.mark.parametrize("engine", ["auto", "gamp"])
def test_nested_groups(engine):
    X, y, patient, _ = visits(n_groups=120, n_noise=0)
    shifts = 2 * np.random.default_rng(5).normal(size=30)
    groups = pd.DataFrame({"patient": patient, "site": patient // 4})
    fitted = bs.GAMPRegressor(engine=engine).fit(X, y + shifts[groups["site"]], groups=groups)
    assert fitted.group_scale_ == pytest.approx({"patient": 1, "site": shifts.std()}, rel=0.2)
    known = groups, groups[["site"]], None
    assert np.all(np.diff([fitted.predict(X, True, groups=g)[1].mean() for g in known]) > 0.4)


@pytest.mark.parametrize("multiclass", ["joint", "ovr"])
@pytest.mark.filterwarnings("ignore:The effect of")  # On the middle class against the rest.
def test_many_classes(multiclass):
    X, y, groups, _ = visits(n_groups=30, size=8, n_noise=1)
    labels = np.digitize(y, [-0.7, 0.7])
    fitted = bs.GAMPClassifier(multiclass=multiclass).fit(X, labels, groups=groups)
    known, new = (log_loss(labels, fitted.predict_proba(X, groups=g)) for g in (groups, None))
    assert known < 0.8 * new < 0.8 * np.log(3)
    assert fitted.group_intercepts_["group"]["class"].tolist() == [0, 1, 2] * 30


@pytest.mark.bounds
def test_crossed_groups_in_every_form():
    rng = np.random.default_rng(2)
    rater = rng.integers(25, size=len(Y))
    y, table = Y + 3 * rng.normal(size=25)[rater], pd.DataFrame({"a": GROUPS, "b": rater})
    fitted = bs.GAMPRegressor().fit(X, y, groups=table)
    assert fitted.group_scale_ == pytest.approx({"a": 1, "b": 3}, rel=0.3)
    assert {"group_scale_a", "group_scale_b"} < set(fitted.summary())
    expected = fitted.predict(X, groups=table)
    for form in (table.to_numpy(), [GROUPS, rater], table.to_numpy().tolist()):
        assert_array_equal(bs.GAMPRegressor().fit(X, y, groups=form).coef_, fitted.coef_)
        assert_array_equal(fitted.predict(X, groups=form), expected)
    assert_array_equal(fitted.predict(X, groups=table[["b", "a"]]), expected)
    assert_array_equal(
        fitted.predict(X, groups=table[["b"]]), fitted.predict(X, groups=table.assign(a=-1))
    )
    for wrong in (GROUPS, table.rename(columns={"b": "c"})):
        with pytest.raises(ValueError, match="Pass the columns that fit was given"):
            fitted.predict(X, groups=wrong)


@pytest.mark.filterwarnings("ignore:This list of features is unchecked")
@pytest.mark.parametrize("engine", ["auto", "gamp"])
@pytest.mark.parametrize("classifies", [False, True])
def test_an_outcome_that_is_constant_within_groups_counts_once_for_each(classifies, engine):
    X, y, groups, _ = visits(n_groups=150, size=6, n_noise=20)
    X, y = X[:, 1:], (y - X[:, 0])[::6]
    estimator, y = (bs.GAMPClassifier, y > 0) if classifies else (bs.GAMPRegressor, y)
    by_visit = estimator(fdr=0.05, engine=engine).fit(X, y[groups], groups=groups)
    by_group = estimator(engine=engine).fit(X[::6], y)
    assert by_visit.get_support(indices=True).tolist() == [0]
    assert_allclose(by_visit.inclusion_probability_, by_group.inclusion_probability_, atol=0.1)
    assert_allclose(by_visit.coef_std_.max(), by_group.coef_std_.max(), rtol=0.2)


@approximate
@pytest.mark.parametrize(
    "options",
    [
        {"engine": "gamp"},
        {"engine": "gamp", "tuning": "em"},
        {"engine": "ep"},
        {"tuning": "cv"},
        {"backend": "jax"},
        {"prior": "horseshoe"},
        {"prior": "laplace", "mode": "max-sum"},
        {"prior": bs.models.Gaussian(1.0), "engine": "ep"},
    ],
    ids=str,
)
def test_every_way_of_fitting_has_intercepts(model, options):
    fitted = bs.GAMPRegressor(**options).fit(X, Y, groups=GROUPS)
    assert fitted.group_scale_["group"] == pytest.approx(model.group_scale_["patient"], rel=0.2)
    assert_allclose(fitted.predict(X, groups=GROUPS), model.predict(X, groups=GROUPS), atol=0.25)


def test_sparse_and_dask_input_agree(model):
    import dask.array as da

    for form in (sparse.csr_array(X), da.from_array(X, (110, -1))):
        fitted = bs.GAMPRegressor(standardize=True).fit(form, Y, groups=GROUPS)
        found = fitted.predict(form, groups=GROUPS)
        assert_allclose(found, model.predict(X, groups=GROUPS), atol=0.06)


@unrelated
def test_approximations_say_what_they_cannot_do(monkeypatch):
    with pytest.warns(bs.ApproximationWarning, match="differs between groups"):
        bs.GAMPRegressor(engine="gamp").fit(X, Y, groups=GROUPS)
    bs.GAMPRegressor(engine="gamp").fit(X[:, :1], Y, groups=GROUPS)
    monkeypatch.setattr(base, "MOST_DENSE_ENTRIES", 1000)
    with pytest.raises(bs.UnsupportedModel, match="60 groups are too many"):
        bs.GAMPRegressor(engine="ep").fit(X, Y, groups=GROUPS)


def test_a_row_of_no_weight_brings_no_group():
    fitted = bs.GAMPRegressor().fit(X, Y, sample_weight=GROUPS < 50, groups=GROUPS)
    assert_array_equal(
        fitted.coef_, bs.GAMPRegressor().fit(X[:250], Y[:250], groups=GROUPS[:250]).coef_
    )


def test_saving_keeps_the_groups(tmp_path):
    names = np.array([f"p{k}" for k in GROUPS], object)
    table = pd.DataFrame({"x": X[:, 0], "z": X[:, 1], "kind": np.array(list("abc"))[GROUPS % 3]})
    fitted = bs.GAMPClassifier(likelihood="logistic", smooth=["x"]).fit(table, Y > 0, groups=names)
    bs.save(fitted, tmp_path / "model.npz")
    loaded = bs.load(tmp_path / "model.npz")
    for groups in (names, None):
        assert_array_equal(*(m.predict_proba(table, groups=groups) for m in (fitted, loaded)))
    pd.testing.assert_frame_equal(loaded.summary(ratios=True), fitted.summary(ratios=True))
    assert loaded.group_intercepts_["group"].index[0] == "p0"
    assert loaded.curve("x")["mean"].is_monotonic_increasing


def test_groups_that_are_routed_to_another_step_are_no_error():
    with config_context(enable_metadata_routing=True):
        final = bs.GAMPClassifier().set_fit_request(groups=False)
        pipeline = make_pipeline(WithinGroupScaler(), final).fit(X[:, :1], Y > 0, groups=GROUPS)
        assert pipeline.predict_proba(X[:, :1], groups=GROUPS).shape == (len(Y), 2)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (np.zeros(len(Y)), "groups has one value"),
        (pd.DataFrame({"a": GROUPS, "b": "x"}), "'b' of groups has one value"),
        ([None, *GROUPS[1:]], "contains NaN"),
        (GROUPS[1:], r"shape \(299,\), but X has 300 rows"),
        ("patient", "groups has shape"),
        (pd.DataFrame(np.c_[GROUPS, GROUPS % 7], columns=["a", "a"]), "its own name"),
    ],
)
def test_bad_groups_are_refused(groups, message):
    with pytest.raises(ValueError, match=message):
        bs.GAMPRegressor().fit(X, Y, groups=groups)


@pytest.mark.filterwarnings("ignore:Not used, as")
def test_a_column_of_ids_is_noticed_if_the_residuals_cluster_by_it():
    rng = np.random.default_rng(3)
    table = pd.DataFrame({"x": X[:, 0], "subject": GROUPS})
    for estimator, y in (bs.GAMPRegressor, Y), (bs.GAMPClassifier, Y > 0):
        with pytest.warns(bs.ApproximationWarning, match="'subject' looks like a subject's id"):
            estimator().fit(table, y)
        assert not estimator().fit(table[["x"]], y, groups=table["subject"]).doubts_
    bs.GAMPRegressor().fit(table, X[:, 0] + rng.normal(size=len(Y)))
    # Text in which few values repeat is left out of the model.
    ids = np.append(np.arange(150), np.arange(1000))
    table = pd.DataFrame({"x": rng.normal(size=len(ids)), "who": [f"p{k}" for k in ids]})
    with pytest.warns(bs.ApproximationWarning, match="'who' looks like a subject's id"):
        bs.GAMPRegressor().fit(table, table.x + rng.normal(size=1000)[ids])


def test_a_curved_effect_of_whole_numbers_is_no_id():
    age = np.random.default_rng(4).integers(20, 80, len(Y))
    with pytest.warns(bs.ApproximationWarning, match="is curved") as told:
        bs.GAMPRegressor().fit(age[:, None], np.sin(age / 6) + X[:, 0] / 2)
    assert "subject" not in str(told[0].message)


@unrelated
def test_an_effect_of_one_whole_number_is_no_id():
    rng = np.random.default_rng(4)
    years = rng.integers(15, size=(1500, 1))
    model = bs.GAMPRegressor().fit(years, 1.5 * (years[:, 0] == 7) + rng.normal(size=1500))
    assert "subject" not in str(model.doubts_)


def test_validate_uses_the_groups(model):
    assert model.validate(X, Y, groups=GROUPS, max_rows=1).verdict == "pass"
    with pytest.raises(ValueError, match="Pass the same groups"):
        model.validate(X, Y)


@pytest.mark.slow
@pytest.mark.parametrize("classifies", [False, True])
def test_numpyro_agrees(classifies):
    X, y, groups, _ = visits(n_groups=25, n_noise=2)
    estimator, y = (bs.GAMPClassifier, y > 0) if classifies else (bs.GAMPRegressor, y)
    groups = [groups, np.arange(len(y)) % 7]
    report = estimator(engine="gibbs").fit(X, y, groups=groups).validate(X, y, groups=groups)
    assert report.verdict == "pass", str(report)


def test_gamp_settles_on_a_small_scale_for_groups_that_do_not_differ():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 12))
    y = (X[:, :3] + rng.gumbel(size=(600, 3)) / 2).argmax(axis=1)
    model = bs.GAMPClassifier(engine="gamp").fit(X, y, groups=np.arange(600) // 20)
    assert model.converged_
    assert np.max([*model.group_scale_.values()]) < 0.4
