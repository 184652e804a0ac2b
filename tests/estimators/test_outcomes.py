"""Counts, outliers, many classes, categories and odd units."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.linear_model import LinearRegression, LogisticRegressionCV, PoissonRegressor
from sklearn.metrics import log_loss

import bayes_sparse as bs

ENGINES = pytest.mark.parametrize("engine", ["auto", "gamp", "ep"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@ENGINES
@pytest.mark.parametrize("likelihood", ["poisson", "negative-binomial"])
def test_counts_with_an_exposure(rng, likelihood, engine):
    X, offset = rng.normal(size=(2400, 15)), rng.normal(1, 1, 2400)
    mean = np.exp(0.5 * X[:, 0] - 0.4 * X[:, 1] + offset)
    y = rng.poisson(mean if likelihood == "poisson" else mean * rng.gamma(3, 1 / 3, 2400))
    model = bs.GAMPRegressor(likelihood=likelihood, engine=engine)
    model.fit(X[:400], y[:400], offset=offset[:400])
    exposure = np.exp(offset[:400])
    oracle = PoissonRegressor(alpha=0).fit(X[:400, :2], y[:400] / exposure, exposure)
    assert model.get_support(indices=True).tolist() == [0, 1]
    np.testing.assert_allclose(model.coef_[:2], oracle.coef_, atol=0.07)
    assert np.median(model.predict(X, offset=offset) / mean) == pytest.approx(1, abs=0.07)
    limits = model.predict_interval(X[400:], 0.9, offset[400:])
    assert limits.min() == 0
    np.testing.assert_array_equal(limits, limits.round())
    assert np.mean((limits[:, 0] <= y[400:]) & (y[400:] <= limits[:, 1])) > 0.9
    assert np.mean((limits[:, 0] < y[400:]) & (y[400:] < limits[:, 1])) < 0.9
    with pytest.warns(UserWarning, match="fitted with an offset"):
        model.predict(X)


def test_counts_that_do_not_suit_the_model_are_named(rng):
    X = rng.normal(size=(300, 5))
    model = bs.GAMPRegressor(likelihood="poisson")
    with pytest.warns(bs.ApproximationWarning, match="negative-binomial"):
        model.fit(X, rng.negative_binomial(1, 0.1, 300))
    with pytest.raises(ValueError, match=r"counts, but y holds 0\.5"):
        model.fit(X, np.full(300, 0.5))


@pytest.mark.parametrize("seed", range(5))
def test_piecewise_exponential_rows_are_not_called_overdispersed(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(400, 5))
    time = rng.exponential(np.exp(1 - 0.7 * X[:, 0]))
    person, start = np.nonzero(time[:, None] > np.arange(4))
    left = time[person] - start
    model = bs.GAMPRegressor(likelihood="poisson")
    model.fit(X[person], left < 1, offset=np.log(np.minimum(left, 1)))
    assert not model.doubts_
    assert model.coef_[0] == pytest.approx(0.7, abs=0.2)


@pytest.mark.filterwarnings("ignore::bayes_sparse.ApproximationWarning")
@pytest.mark.parametrize("form", ["numbers", "classes", "text"])
def test_a_copy_of_the_label_is_pointed_out(rng, form):
    frame = pd.DataFrame(rng.normal(size=(60, 3)), columns=["a", "b", "y"])
    y = frame["y"] * 1.8 + 32 if form == "numbers" else frame["y"] > 0
    if form != "numbers":
        frame["y"] = y * 1.0 if form == "classes" else np.where(y, "ill", "well")
    estimator = bs.GAMPRegressor if form == "numbers" else bs.GAMPClassifier
    with pytest.warns(bs.io.DataWarning, match="label alone settles the value of 'y'"):
        estimator(engine="gamp").fit(frame, y)


@ENGINES
def test_student_t_ignores_outliers(rng, engine):
    X = rng.normal(size=(150, 20))
    clean = 2 * X[:, 0] - X[:, 1] + 0.5 * rng.normal(size=150)
    model = bs.GAMPRegressor(likelihood="student-t", engine=engine)
    model.fit(X, clean + 200 * (np.arange(150) < 5))
    assert model.get_support(indices=True).tolist() == [0, 1]
    np.testing.assert_allclose(model.coef_[:2], LinearRegression().fit(X[:, :2], clean).coef_, 0.05)


@pytest.mark.parametrize("engine", ["auto", "gamp"])
@pytest.mark.filterwarnings("ignore:.*use_legacy_attributes")  # scikit-learn 1.9 asks for it.
def test_classes_share_features_at_the_stated_false_discovery_rate(rng, engine):
    false, found = [], []
    effects = [rng.permutation([-1, -0.3, 0.3, 1]) for _ in range(5)]
    for _ in range(6):
        X = rng.normal(size=(1300, 100))
        y = (X[:, :5] @ effects + rng.gumbel(size=(1300, 4))).argmax(axis=1)
        model = bs.GAMPClassifier(engine=engine, fdr=0.1).fit(X[:300], y[:300])
        chosen = model.get_support(indices=True)
        false, found = [*false, np.mean(chosen >= 5)], [*found, np.sum(chosen < 5)]
    assert np.mean(false) <= 0.12
    assert np.mean(found) > 4.5
    assert model.coef_.shape == model.inclusion_probability_.shape == (4, 100)
    assert not np.ptp(model.inclusion_probability_, axis=0).any()
    options = {"scoring": "neg_log_loss", "l1_ratios": (0,), "use_legacy_attributes": False}
    peers = [bs.GAMPClassifier(engine="gamp", multiclass="ovr"), LogisticRegressionCV(**options)]
    loss = log_loss(y[300:], model.predict_proba(X[300:]))
    for peer in peers:
        assert loss < log_loss(y[300:], peer.fit(X[:300], y[:300]).predict_proba(X[300:]))


@pytest.fixture
def visits(rng):
    frame = pd.DataFrame(
        {
            "site": rng.choice(["north", "south", "east"], 400),
            "ward": pd.Categorical(rng.choice(list("abcdef"), 400)),
            "age": rng.normal(60, 10, 400),
            "smoker": rng.random(400) < 0.3,
        }
    )
    return frame, 1.0 * (frame["site"] == "east") + 0.05 * (frame["age"] - 60)


@pytest.mark.parametrize("engine", ["auto", "gamp"])
@pytest.mark.parametrize("likelihood", ["gaussian", "poisson"])
def test_a_category_is_one_feature(rng, visits, engine, likelihood):
    frame, score = visits
    y = score + rng.normal(size=400) if likelihood == "gaussian" else rng.poisson(np.exp(score))
    model = bs.GAMPRegressor(likelihood=likelihood, engine=engine, threshold=0.9).fit(frame, y)
    assert model.get_feature_names_out().tolist() == ["site", "age"]
    levels = model.summary().loc["site"].set_index("level")
    assert (levels["inclusion_probability"] > 0.95).all()
    assert levels["mean"]["east"] - levels["mean"]["north"] == pytest.approx(1, abs=0.2)


def test_a_level_has_the_error_bar_of_its_contrast_with_the_average(rng, visits):
    frame, score = visits
    y = score + rng.normal(size=400)
    levels = bs.GAMPRegressor().fit(frame, y).summary().loc["site"].set_index("level")
    exact = np.sqrt(1 / frame["site"].value_counts()[levels.index] - 1 / 400)
    np.testing.assert_allclose(levels["sd"], exact, rtol=0.15)
    with pytest.warns(bs.ApproximationWarning, match="category or group one at a time"):
        bs.GAMPRegressor(engine="ep").fit(frame, y)


def test_gaps_are_filled_and_reported(rng, visits):
    frame, score = visits
    frame.loc[:9, ["site", "age"]] = None
    with pytest.warns(bs.io.DataWarning, match="age"):
        model = bs.GAMPClassifier().fit(frame, rng.random(400) < special.ndtr(score))
    assert model.get_feature_names_out().tolist() == ["site", "age"]
    with pytest.warns(bs.io.DataWarning, match=r"10 in 'age' \(59\.8\d{0,3}\)"):
        assert np.isfinite(model.predict_proba(frame)).all()


@pytest.mark.parametrize(
    "options",
    [
        {"engine": "gibbs"},
        {"engine": "gamp"},
        {"engine": "ep"},
        {"engine": "gamp", "tuning": "em"},
        {"prior": "laplace", "mode": "max-sum"},
        {"engine": "gamp", "likelihood": "student-t"},
    ],
    ids=str,
)
@pytest.mark.parametrize("unit", [1e-9, 3e7, 1e12])
def test_the_units_of_y_do_not_matter(rng, options, unit):
    X = rng.normal(size=(200, 20))
    y = 2 * X[:, 0] - 1.5 * X[:, 1] + 0.5 * rng.normal(size=200)
    plain, scaled = (bs.GAMPRegressor(**options).fit(X, c * y) for c in (1, unit))
    np.testing.assert_allclose(scaled.coef_ / unit, plain.coef_, atol=0.01)
    np.testing.assert_allclose(scaled.coef_std_[:2] / unit, plain.coef_std_[:2], rtol=0.1)
    np.testing.assert_allclose(scaled.predict(X, True)[1] / unit, plain.predict(X, True)[1], 0.02)


def test_sparse_columns_in_mixed_units_give_the_dense_answer(rng):
    X = np.column_stack([rng.random((400, 20)) < 0.1, rng.normal(50_000, 15_000, 400)])
    y = 3 * X[:, 0] - 3 * X[:, 1] + X[:, 20] / 15_000 + 0.5 * rng.normal(size=400)
    dense, compressed = (bs.GAMPRegressor().fit(x, y) for x in (X, sparse.csr_array(X)))
    assert compressed.get_support(indices=True).tolist() == [0, 1, 20]
    np.testing.assert_allclose(compressed.predict(X), dense.predict(X), atol=0.05)
    counts = sparse.csr_array(rng.poisson(rng.uniform(0.05, 1, 30), (400, 30)))
    assert not np.ptp(bs.GAMPClassifier(engine="gamp").fit(counts, y > 3).fitted_.layout.scale)
