import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayes_sparse as bs

CODERS = ["bayes", "l1", "reweighted"]
RNG = np.random.default_rng(0)
ATOMS = np.linalg.qr(RNG.normal(size=(20, 8)))[0].T
X = (RNG.laplace(size=(400, 8)) * (RNG.random((400, 8)) < 0.25)) @ ATOMS
X += 0.01 * RNG.normal(size=X.shape)
X /= np.median(np.linalg.norm(X, axis=1))


@parametrize_with_checks([bs.SparseDictionary(n_atoms=8, max_iter=5)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("coder", CODERS)
def test_planted_signals_are_learned(coder):
    fit = bs.SparseDictionary(coder, 12, noise=0.02 if coder == "bayes" else 0.002).fit(X)
    assert fit.converged_
    assert fit.history_[-1] < fit.history_[0]
    if coder != "bayes":  # Its rates make any popular atom cheap, even a blend of planted ones.
        assert np.abs(ATOMS @ fit.components_.T).max(axis=1).min() > 0.98
    assert np.mean((fit.inverse_transform(fit.transform(X)) - X) ** 2) < 0.1 * X.var()


@pytest.mark.parametrize("coder", CODERS)
def test_transform_uses_the_penalty_of_the_fit(coder):
    options = {"coder": coder, "n_atoms": 12, "noise": 0.003, "beta_0": 0.02}
    fit = bs.SparseDictionary(**options).fit(X)
    expected = 0.0
    for _ in range(10):
        rates = {"bayes": fit.rates_, "l1": 50, "reweighted": 2.5 / (0.05 + abs(expected))}[coder]
        expected = bs.weighted_lasso(X, fit.components_, 0.006 * rates)
    assert expected.any()
    np.testing.assert_allclose(fit.transform(X), expected, atol=1e-8)
    np.testing.assert_array_equal(bs.SparseDictionary(**options).fit_transform(X), fit.transform(X))


@pytest.mark.parametrize("e_step", ["paper", "full"])
def test_one_round_is_the_papers_e_and_m_steps(e_step):
    options = {"n_atoms": 12, "e_step": e_step, "alpha": 2.0, "beta": 3.0, "warm_start": True}
    fit = bs.SparseDictionary(**options, max_iter=1).fit(X)
    codes = fit.transform(X)
    fit.fit(X)
    size, used = np.abs(codes).sum(axis=0), codes.any(axis=0)
    rates = 1 / (0.01 + size / 400) if e_step == "paper" else (2 + 400) / (3 + size)
    np.testing.assert_allclose(fit.rate_posterior_.mean(), rates)
    S = codes[:, used]
    atoms = np.linalg.solve(S.T @ S + 1e-3 * np.eye(used.sum()), S.T @ X)
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    np.testing.assert_allclose(fit.components_[used], atoms, atol=1e-9)
    assert not fit.converged_


def test_five_samples_fit_ten_atoms():
    assert bs.SparseDictionary(n_atoms=10).fit_transform(X[:5]).shape == (5, 10)


def test_codes_are_in_the_units_of_the_data():
    estimator = bs.SparseDictionary(n_atoms=12, max_iter=3)
    scaled = estimator.fit_transform(1e100 * X)
    np.testing.assert_allclose(scaled / 1e100, estimator.fit_transform(X), atol=1e-8)


@settings(max_examples=150)
@given(st.data(), st.sampled_from([1e-310, 1.0, 1e140, 1e308]), st.sampled_from(CODERS))
def test_finite_input_gives_finite_codes_or_says_why(data, size, coder):
    shape = data.draw(st.tuples(st.integers(1, 6), st.integers(1, 4)))
    rows = data.draw(arrays(float, shape, elements=st.floats(-size, size)))
    try:
        assert np.isfinite(bs.SparseDictionary(coder, 4, max_iter=3).fit_transform(rows)).all()
    except (ValueError, bs.ApproximationWarning) as error:
        assert "rescale" in str(error) or "linearly dependent" in str(error)


GAPS = RNG.random(X.shape) < 0.3


def test_a_code_comes_from_the_entries_that_are_there():
    fit = bs.SparseDictionary("l1", 12).fit(X)
    codes = fit.transform(np.where(GAPS, np.nan, X)[:5])
    for code, x, seen in zip(codes, X, ~GAPS, strict=False):
        np.testing.assert_allclose(code, bs.weighted_lasso(x[seen], fit.components_[:, seen], 0.15))
    assert codes.any()
    with pytest.raises(ValueError, match="infinity"):
        fit.transform(np.where(GAPS, np.nan, np.inf))


def test_atoms_are_learned_and_gaps_are_filled_with_honest_error_bars():
    gappy = np.where(GAPS, np.nan, 1e6 * X)
    fit = bs.SparseDictionary("l1", 10, noise=0.002).fit(gappy)
    assert np.abs(ATOMS @ fit.components_.T).max(axis=1).min() > 0.95
    mean, deviation = fit.reconstruct(gappy, return_std=True)
    errors = (mean - 1e6 * X)[GAPS]
    assert errors.std() < 0.3e6 * X.std()
    assert 0.85 < np.mean(np.abs(errors) < 1.645 * deviation[GAPS]) < 0.95
    assert deviation[GAPS].mean() > deviation[~GAPS].mean()


def test_draws_have_the_codes_means_and_deviations():
    fit = bs.SparseDictionary(n_atoms=8).fit(5 * X)
    mean, deviation = fit.transform(5 * X[:20], return_std=True)
    codes = fit.to_arviz(5 * X[:20], draws=4000).posterior["codes"][0].to_numpy()
    assert np.all(np.abs(codes.mean(axis=0) - mean) < 0.08 * deviation)
    np.testing.assert_allclose(codes.std(axis=0), deviation, rtol=0.06)
    assert np.mean((fit.inverse_transform(mean) - 5 * X[:20]) ** 2) < 0.1 * np.var(5 * X)
