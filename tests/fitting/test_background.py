"""The background and the kinship, against enumeration and against a mixed model's own algebra."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special, stats

import bayes_sparse as bs
from bayes_sparse import models as m
from tests.fitting.test_default_model import log_evidence


def polygenic(rows, columns, seed=0, share=0.4):
    """Two effects that stand out, and a small one in every column."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    w = rng.normal(size=columns) * np.sqrt(share / columns)
    w[[3, 7]] += 0.6, -0.6
    return X, X @ w + np.sqrt(1 - share) * rng.normal(size=rows), w


def families(n_families=40, size=6, seed=0):
    """Column 0 has an effect. Columns 1 to 10 are alike within a family, as the outcome is."""
    rng, rows = np.random.default_rng(seed), n_families * size
    X, family = rng.normal(size=(rows, 20)), np.arange(rows) // size
    X[:, 1:11] = rng.normal(size=(n_families, 10))[family] + 0.2 * X[:, 1:11]
    kinship = 1.0 * (family[:, None] == family)
    y = 0.5 * X[:, 0] + 1.5 * rng.normal(size=n_families)[family] + rng.normal(size=rows)
    return X, y, kinship


@pytest.mark.parametrize("given", ["wide", "tall", "kinship"])
def test_the_posterior_is_that_of_enumeration(given):
    rng, n = np.random.default_rng(1), {"wide": 5, "tall": 40, "kinship": 24}[given]
    p, noise, slab, sparsity = 6 if given == "wide" else 3, 0.6, 0.8, 0.3
    X = stats.zscore(rng.normal(size=(n, p)))
    y = X @ np.resize([0.6, 0.2, -0.2], p) + noise * rng.normal(size=n)
    kinship = np.kron(np.eye(6), np.ones((4, 4))) if given == "kinship" else None
    settings = {"background": True, "fit_intercept": False, "engine": "gibbs", "tol": 0.005}
    model = bs.GAMPRegressor(
        m.BernoulliGaussian(sparsity, slab), m.GaussianNoise(noise), **settings
    )
    model.fit(X, y, kinship=kinship)

    unit = model.fitted_.response.unit
    top = unit if given == "kinship" else min(unit / np.sqrt(p), noise / np.sqrt(n))
    logs = np.log(top) + np.linspace(-7, 0.5, 90)
    below, above = np.maximum(np.log(top) - 4 - logs, 0), np.maximum(logs - np.log(top), 0)
    log_prior = -0.5 * ((below / 0.7) ** 2 + (above / 0.1) ** 2)
    K, supports = X @ X.T if kinship is None else kinship, np.array([*product([0, 1], repeat=p)])
    heights, means = [], []
    for included, (log_tau, height) in product(supports, zip(logs, log_prior, strict=True)):
        covariance = (X * included * slab**2) @ X.T + np.exp(2 * log_tau) * K
        height += stats.bernoulli.logpmf(included, sparsity).sum()
        heights.append(height + log_evidence(y, covariance, np.array([noise]))[0])
        variance = included * slab**2 + np.exp(2 * log_tau) * (kinship is None)
        means.append(variance * (X.T @ np.linalg.solve(covariance + noise**2 * np.eye(n), y)))
    share = special.softmax(heights)
    expected = share.reshape(len(supports), -1).sum(axis=1) @ supports
    np.testing.assert_allclose(model.inclusion_probability_, expected, atol=0.025)
    np.testing.assert_allclose(model.coef_, share @ means, atol=0.025)


@pytest.mark.parametrize("shape", [(300, 600), (1200, 150), (20_000, 120)])
def test_small_effects_go_to_the_background_and_improve_predictions(shape):
    X, y, w = polygenic(*shape)
    model, bare = (bs.GAMPRegressor(background=b).fit(X, y) for b in ("auto", False))
    assert {3, 7} <= set(model.get_support(indices=True)) and model.engine_ == "gibbs"
    assert np.sum((model.coef_ - w) ** 2) < 1.02 * np.sum((bare.coef_ - w) ** 2)
    assert model.inclusion_probability_.sum() < bare.inclusion_probability_.sum() + 0.5
    low, high = model.background_share_interval_
    assert 0 <= low < model.background_share_ < high < 0.6
    assert bare.background_share_ == 0


def test_the_share_is_small_without_a_background():
    X, y, _ = polygenic(400, 300, share=0.0)
    assert bs.GAMPRegressor().fit(X, y).background_share_ < 0.03


@pytest.mark.parametrize("form", ["sparse", "sums", "dask", "gamp"])
def test_every_form_of_the_data_has_the_same_background(form):
    X, y, _ = polygenic(500, 400)
    X, y = X - X.mean(axis=0), y - y.mean()
    expected, model = bs.GAMPRegressor().fit(X, y), bs.GAMPRegressor(random_state=1)
    if form == "sums":
        model.fit_statistics(X.T @ X, X.T @ y, y @ y, len(y))
    elif form == "dask":
        model.fit(pytest.importorskip("dask.array").from_array(X, (200, -1)), y)
    else:
        model.set_params(engine="gamp" if form == "gamp" else "auto")
        model.fit(sparse.csr_array(X) if form == "sparse" else X, y)
    assert expected.background_share_ > 0.1
    assert model.background_share_ == pytest.approx(expected.background_share_, abs=0.05)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=0.03)


@pytest.mark.parametrize("engine", ["gamp", "gibbs"])
def test_classes_may_have_one(engine):
    X, y, w = polygenic(400, 100, share=0.4)
    model = bs.GAMPClassifier(background=True, engine=engine).fit(X, y > 0)
    small = np.delete(np.arange(100), [3, 7])
    assert np.corrcoef(model.coef_[0, small], w[small])[0, 1] > 0.4


@pytest.mark.filterwarnings("ignore:The effect of .* is curved")  # As the fit without one says.
@pytest.mark.parametrize("is_binary", [False, True])
def test_a_kinship_takes_up_what_families_share(is_binary):
    false = np.zeros(2)
    for seed in range(3):
        X, y, kinship = families(seed=seed)
        kind, y = (bs.GAMPClassifier, y > 0) if is_binary else (bs.GAMPRegressor, y)
        fits = kind().fit(X, y, kinship=kinship), kind().fit(X, y)
        assert fits[0].doubts_ == []
        false += [np.ravel(fit.inclusion_probability_)[1:11].sum() for fit in fits]
        assert fits[0].background_share_ > 0.4
    assert false[0] < 0.15 * 30 < false[1]  # The prior gives each of these 30 columns 0.13.
    assert is_binary or false[0] < 0.5 * false[1]  # Labels say less, so there the ratio is 0.55.


def test_a_labelled_kinship_is_matched_to_the_rows(tmp_path):
    X, y, kinship = families()
    names, order = [f"mouse {k}" for k in range(240)], np.random.default_rng(0).permutation(240)
    table, shuffled = pd.DataFrame(X, names), pd.DataFrame(kinship, names, names).iloc[order, order]
    old, new = slice(0, None, 2), slice(1, None, 2)
    plain = bs.GAMPRegressor().fit(X[old], y[old], kinship=kinship[old, old])
    bs.save(bs.GAMPRegressor().fit(table[old], y[old], kinship=shuffled), tmp_path / "model.npz")
    found = bs.load(tmp_path / "model.npz").predict(table[new], kinship=shuffled)
    np.testing.assert_allclose(found, plain.predict(X[new], kinship=kinship[new, old]), atol=0.1)
    assert np.mean((found - y[new]) ** 2) < 0.7 * np.mean((plain.predict(X[new]) - y[new]) ** 2)


def test_a_saved_model_keeps_its_background(tmp_path):
    X, y, _ = polygenic(150, 200)
    model = bs.GAMPRegressor().fit(X, y)
    bs.save(model, tmp_path / "model.npz")
    loaded = bs.load(tmp_path / "model.npz")
    assert [*loaded.background_share_interval_] == [*model.background_share_interval_]
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda K: K[1:, 1:], r"needs \(240, 240\)"),
        (lambda K: np.triu(K), "symmetric"),
        (lambda K: K - 0.5 * np.eye(len(K)), "positive semi-definite"),
        (lambda K: np.where(K == 0, np.nan, K), "NaN|missing|finite"),
    ],
)
def test_a_bad_kinship_is_refused(spoil, words):
    X, y, kinship = families()
    with pytest.raises(ValueError, match=words):
        bs.GAMPRegressor().fit(X, y, kinship=spoil(kinship))
