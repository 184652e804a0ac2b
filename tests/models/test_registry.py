"""A new prior or likelihood takes one file and one line of the registry."""

import numpy as np
import pytest

import bayes_sparse as bs
from bayes_sparse.models import registry
from tests.models.added_likelihood import Amplified
from tests.models.added_prior import Shifted

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 4))
y = 0.5 * X @ [1, 2, 0, -1] + rng.normal(size=40)
COVARIANCE = np.linalg.inv(0.25 * X.T @ X + np.eye(4))
MEAN = COVARIANCE @ (0.5 * X.T @ y + 3)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(registry.PRIORS, "shifted", Shifted())
    monkeypatch.setitem(registry.LIKELIHOODS, "amplified", Amplified())


@pytest.mark.parametrize("engine", ["gamp", "ep", "gibbs"])
def test_it_is_fitted_saved_and_loaded(tmp_path, engine):
    options = {"engine": engine, "fit_intercept": False, "standardize": False}
    model = bs.GAMPRegressor("shifted", "amplified", **options).fit(X, y)
    np.testing.assert_allclose(model.coef_, MEAN, atol=0.05)
    np.testing.assert_allclose(model.coef_std_, COVARIANCE.diagonal() ** 0.5, rtol=0.12)
    bs.save(model, tmp_path / "model.npz")
    loaded = bs.load(tmp_path / "model.npz")
    assert (loaded.prior_, loaded.likelihood_) == (Shifted(), Amplified())
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))


@pytest.mark.parametrize("method", ["gamp", "gibbs"])
def test_it_is_inferred(method):
    parts = {"prior": bs.models.Shifted(), "likelihood": bs.models.Amplified()}
    idata = bs.infer(bs.models.sparse_glm, X, y, **parts, method=method)
    np.testing.assert_allclose(idata.posterior["w"].mean(("chain", "draw")), MEAN, atol=0.05)
