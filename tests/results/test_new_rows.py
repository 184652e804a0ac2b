"""Predictions where the posterior is skewed, or the rows are unlike those of training."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import bayes_sparse as bs
from bayes_sparse.io import DataWarning


@pytest.mark.filterwarnings("ignore:The sampler did not converge")
@pytest.mark.parametrize("likelihood", ["poisson", "negative-binomial"])
@pytest.mark.parametrize("seed", [0, 1])
def test_a_group_of_zeros_is_predicted_near_zero(likelihood, seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.repeat([0.0, 1], 120), rng.normal(size=(240, 8))])
    model = bs.GAMPRegressor(likelihood=likelihood).fit(X, rng.poisson(500 * X[:, 0]))
    mean, limits = model.predict(X[[0, -1]]), model.predict_interval(X[[0, -1]])
    assert mean[0] < 0.02
    assert mean[1] == pytest.approx(500, rel=0.03)
    assert limits[0].tolist() == [0, 0]
    np.testing.assert_allclose(limits[1], stats.poisson.interval(0.95, 500), rtol=0.05)


def test_count_predictions_match_the_conjugate_answer():
    """With so wide a prior, the rate given 3 events in 10 units of exposure is Gamma(3, 10)."""
    X, y = np.repeat([[0.0], [1]], 10, axis=0), np.r_[1, 1, 1, [0] * 7, [2] * 10]
    model = bs.GAMPRegressor(likelihood="poisson", always_include=[0]).fit(X, y)
    exact, offset = stats.nbinom(3, 10 / 110), np.log(100)
    mean, deviation = model.predict(X[:1], True, offset)
    assert (mean[0], deviation[0]) == pytest.approx((exact.mean(), exact.std()), rel=0.12)
    limits = model.predict_interval(X[:1], 0.8, offset)[0]
    np.testing.assert_allclose(limits, exact.interval(0.8), rtol=0.15, atol=1)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_far_value_of_an_unselected_feature_leaves_a_count_sensible(form):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=200), rng.lognormal(5, 2, (200, 20))])
    y = rng.poisson(np.exp(1 + 0.5 * X[:, 0]))
    model = bs.GAMPRegressor(likelihood="poisson", standardize=True).fit(form(X), y)
    new = np.tile(np.median(X, axis=0), (20, 1))
    new[range(20), range(1, 21)] = 77 * X[:, 1:].max(axis=0)
    with pytest.warns(DataWarning, match="column 1 has .* and 15 more columns"):
        assert np.all(model.predict(form(new)) < 6)


@pytest.fixture(scope="module")
def patients():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "bmi": rng.normal(27, 4, 600).round(1),
            "height": rng.normal(170, 9, 600).round(),
            "kg": rng.normal(75, 12, 600).round(),
            "smoker": rng.integers(2, size=600),
            "seen": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(300, size=600), "D"),
        }
    )
    y = 0.1 * X["height"] + X["smoker"] + rng.normal(size=600) > 17.5
    return bs.GAMPClassifier().fit(X[:300], y[:300]), X[300:]


@pytest.mark.parametrize(
    ("rows", "column", "change"),
    [
        (1, "bmi", lambda x: 999.0),
        (1, "height", lambda x: x / 100),
        (50, "kg", lambda x: x * 2.2),
        (1, "smoker", lambda x: 2),
        (50, "smoker", lambda x: x + 1),
    ],
)
def test_far_rows_get_a_warning_that_names_the_column(patients, rows, column, change):
    model, X = patients
    model.predict(X)
    new = X[:rows].assign(**{column: change(X[column][:rows])})
    with pytest.warns(DataWarning, match=rf"'{column}' has .*training range is [\d.]+ to [\d.]+\."):
        model.predict_proba(new)


def test_a_date_is_shown_as_one(patients):
    model, X = patients
    with pytest.warns(DataWarning, match="'seen' has 1900-01-01.* is 2020-01-0. to 2020-10"):
        model.predict(X[:1].assign(seen=pd.Timestamp("1900-01-01")))


def words(rng, shape):
    return rng.poisson(rng.gamma(0.2, 5, shape) / np.arange(1, shape[1] + 1) ** 0.7)


@pytest.mark.filterwarnings("ignore::bayes_sparse.ApproximationWarning")
@pytest.mark.parametrize(
    ("draw", "rows", "columns"),
    [
        (lambda rng, shape: rng.normal(size=shape), 40, 3000),
        (lambda rng, shape: rng.lognormal(0, 1, shape), 200, 30),
        (lambda rng, shape: rng.standard_t(2.5, shape), 30, 3000),
        (lambda rng, shape: rng.choice([-2, 0, 2], shape, p=[0.3, 0.67, 0.03]), 30, 3000),
        (lambda rng, shape: rng.binomial(2, rng.uniform(0.01, 0.5, shape[1]), shape), 200, 1000),
        (words, 200, 2000),
        (lambda rng, shape: sparse.csr_array(words(rng, shape)), 200, 2000),
    ],
)
def test_ordinary_held_out_rows_get_none(draw, rows, columns):
    rng = np.random.default_rng(0)
    X = draw(rng, (2 * rows, columns))
    y = X @ np.eye(1, columns)[0] + rng.normal(size=2 * rows)
    model = bs.GAMPRegressor(engine="gamp").fit(X[:rows], y[:rows])
    assert len(model.predict(X[rows:])) == rows


@pytest.mark.parametrize("likelihood", ["gaussian", "poisson"])
@pytest.mark.parametrize("engine", ["auto", "gamp"])
def test_an_unseen_level_is_drawn_from_the_levels_prior(likelihood, engine):
    rng = np.random.default_rng(0)
    codes = np.append(rng.integers(60, size=400), np.arange(60, 560))
    X = pd.DataFrame({"x": rng.normal(size=900), "site": [f"s{code}" for code in codes]})
    effects = np.append(*(stats.zscore(rng.normal(size=count)) for count in (60, 500)))
    score = X["x"] + 2 * effects[codes]
    y = score + rng.normal(size=900) / 2
    y = y if likelihood == "gaussian" else rng.poisson(np.exp(3 + score / 3))
    model = bs.GAMPRegressor(likelihood=likelihood, engine=engine).fit(X[:400], y[:400])
    with pytest.warns(DataWarning, match="unseen"):
        low, high = model.predict_interval(X).T
    assert 0.92 < np.mean(((low <= y) & (y <= high))[400:]) < 0.99
    np.testing.assert_allclose(model.predict_interval(X[:5]).T, [low[:5], high[:5]], 1e-9)


def test_an_unseen_level_makes_a_class_less_sure():
    rng = np.random.default_rng(0)
    codes = rng.integers(30, size=600)
    X = pd.DataFrame({"x": rng.normal(size=600), "site": pd.Categorical(codes)})
    y = X["x"] + 2 * rng.normal(size=30)[codes] + rng.normal(size=600) > 0
    model = bs.GAMPClassifier(calibrate=False).fit(X, y)
    over_sites = model.predict_proba(X.assign(x=2.0))[:, 1].mean()
    with pytest.warns(DataWarning, match="unseen"):
        new = model.predict_proba(pd.DataFrame({"x": [2.0], "site": ["new"]}))[0, 1]
    assert new == pytest.approx(over_sites, abs=0.06)
