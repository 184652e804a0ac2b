"""The default model against enumeration and quadrature, with its density written out again here."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayes_sparse as bs


def log_evidence(y, covariance, noise):
    """Of y ~ Normal(0, covariance + noise² I), for each noise."""
    values, vectors = np.linalg.eigh(covariance)
    variances = values + noise[:, None] ** 2
    return -0.5 * np.sum((vectors.T @ y) ** 2 / variances + np.log(variances), axis=1)


def log_uniform(scale, floor, ceiling):
    below, above = np.maximum(np.log(floor / scale), 0), np.maximum(np.log(scale / ceiling), 0)
    width = np.log(ceiling / floor) + np.sqrt(np.pi / 2) * (0.1 + 0.7)
    return np.exp(-0.5 * ((below / 0.1) ** 2 + (above / 0.7) ** 2)) / width


@pytest.mark.parametrize("unit", [1.0, 1e4])
def test_the_sampler_draws_the_default_posterior(unit):
    """Two numbers share the slab, and a category has a scale of its own."""
    rng, n = np.random.default_rng(3), 30
    table = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"])
    table["kind"] = rng.permutation(np.repeat(["u", "v", "w"], n // 3))
    y = unit * (0.5 * table.a + 0.9 * (table.kind == "u") + rng.normal(size=n)).to_numpy()
    model = bs.GAMPRegressor(engine="gibbs", max_iter=20_000).fit(table, y)

    y = (y - y.mean()) / y.std()
    levels = pd.get_dummies(table.kind).to_numpy(float)
    levels = levels - levels.mean(axis=0)
    a, b = stats.zscore(table[["a", "b"]].to_numpy()).T
    kernels = np.outer(a, a), np.outer(b, b), levels @ levels.T / levels.var(axis=0).sum()
    slabs, owns, noises = np.exp(np.linspace([-1.1, -1.6, -1.2], [3, 3, 0.6], 36).T)
    shared_floor, floor = 3 / np.sqrt(n), 3 * 3**0.25 * noises / np.sqrt(n)
    mass = np.zeros((2, 2, 2, len(slabs), len(owns), len(noises)))
    for included, (i, slab), (j, own) in product(
        product([0, 1], repeat=3), enumerate(slabs), enumerate(owns)
    ):
        scales = np.multiply(included, [slab, slab, own])
        covariance = 5.0**2 + sum(s**2 * kernel for s, kernel in zip(scales, kernels, strict=True))
        prior = special.beta(1 + sum(included), 1 + 3 - sum(included))  # Beta(1, features / 3).
        prior *= log_uniform(slab, shared_floor, max(1, 2 * shared_floor))
        prior *= log_uniform(own, floor, np.maximum(1, 2 * floor))
        prior = prior * np.exp(-0.5 * (np.log(noises / 0.5**0.5) / 0.75) ** 2)
        mass[(*included, i, j)] = prior * np.exp(log_evidence(y, covariance, noises))
    mass /= mass.sum()

    expected = [mass[1].sum(), mass[:, 1].sum(), mass[:, :, 1].sum()]
    assert min(expected) > 0.05 and max(expected) < 0.98
    np.testing.assert_allclose(model.inclusion_probability_, expected, atol=0.025)
    drawn = model.to_arviz(draws=2000).posterior
    spread = model.fitted_.response.unit
    for axis, (name, grid) in enumerate(
        [("slab_scale", slabs), ("slab_scale_of_kind", owns), ("noise_scale", noises)], 3
    ):
        share = mass.sum(axis=tuple(k for k in range(6) if k != axis))
        mean = share @ np.log(grid)
        deviation = np.sqrt(share @ (np.log(grid) - mean) ** 2)
        logs = np.log(drawn[name].to_numpy() / spread)
        assert logs.mean() == pytest.approx(mean, abs=0.1 * deviation)
        assert logs.std() == pytest.approx(deviation, rel=0.1)


@pytest.mark.parametrize("engine", ["gamp", "ep"])
def test_approximations_average_over_what_a_few_features_leave_open(engine):
    for seed in (0, 2, 5):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(500, 5)), rng.normal(size=500) > 0
        exact = bs.GAMPClassifier(engine="gibbs", tol=0.01).fit(X, y).inclusion_probability_
        found = bs.GAMPClassifier(engine=engine).fit(X, y).inclusion_probability_
        np.testing.assert_allclose(found, exact, atol=0.1)


def test_a_series_of_sparsities_is_matched_by_name(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(50, 3)), columns=["a", "b", "c"])
    y, chances = rng.normal(size=50), pd.Series({"c": 0.99, "unused": 0.5, "a": 0.1, "b": 0.2})
    expected = bs.GAMPRegressor(bs.models.BernoulliGaussian([0.1, 0.2, 0.99])).fit(X, y)
    bs.save(bs.GAMPRegressor(bs.models.BernoulliGaussian(chances)), tmp_path / "model.npz")
    model = bs.load(tmp_path / "model.npz").fit(X, y)
    np.testing.assert_array_equal(model.inclusion_probability_, expected.inclusion_probability_)
    with pytest.raises(ValueError, match="no entry for 'b'"):
        bs.GAMPRegressor(bs.models.BernoulliGaussian(chances.drop("b"))).fit(X, y)
