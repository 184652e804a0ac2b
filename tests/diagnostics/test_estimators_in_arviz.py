"""An estimator's ArviZ data. CI runs this file under ArviZ 0.23 and 1.x."""

import tracemalloc

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from scipy.special import logsumexp

import bayes_sparse as bs
from bayes_sparse import models

pytestmark = [
    pytest.mark.arviz,
    pytest.mark.filterwarnings("ignore:Estimated shape parameter:UserWarning"),
    pytest.mark.filterwarnings("ignore:The inplace keyword"),  # From pandas, about ArviZ 0.23.
    pytest.mark.filterwarnings("ignore:Passing a dict or None"),  # From matplotlib, likewise.
]

IS_OLD = az.__version__.startswith("0.")
RNG = np.random.default_rng(0)
N = 120
X = pd.DataFrame(RNG.normal(size=(N, 4)) * [1, 10, 1, 1] + [0, 50, 0, 0], columns=list("abcd"))
SCORE = X["a"].to_numpy() + 0.06 * (X["b"].to_numpy() - 50)
GROUPS = pd.Series(np.arange(N) % 8, name="site")
EXPOSURE = RNG.uniform(0, 1, N)
NOISY = SCORE + RNG.normal(size=N)
CASES = {
    "amounts": (bs.GAMPRegressor(), 100 + 5 * NOISY, {}),
    "classes": (bs.GAMPClassifier(), np.where(NOISY > 0, "yes", "no"), {}),
    "three classes": (bs.GAMPClassifier(), np.digitize(NOISY, [-0.7, 0.7]), {}),
    "counts": (
        bs.GAMPRegressor(likelihood="negative-binomial"),
        RNG.poisson(np.exp(0.7 * SCORE + EXPOSURE)),
        {"offset": EXPOSURE},
    ),
    "groups": (bs.GAMPRegressor(), NOISY + RNG.normal(size=8)[GROUPS], {"groups": GROUPS}),
}


def elpd(data):
    result = az.loo(data)
    return (result.elpd_loo if IS_OLD else result.elpd), result.se


@pytest.mark.parametrize("name", CASES)
def test_loo_compare_and_a_predictive_plot_work(name):
    estimator, y, by_row = CASES[name]
    tables = {"with": X, "without": X[["c", "d"]]}
    fits = {
        key: estimator.fit(table, y, **by_row).to_arviz(400, X=table, y=y, **by_row)
        for key, table in tables.items()
    }
    assert list(az.compare(fits).index) == ["with", "without"]
    data = fits["with"]
    assert data.log_likelihood["y"].shape == (data.posterior.sizes["chain"], 100, N)
    drawn, seen = data.posterior_predictive["y"].to_numpy(), data.observed_data["y"].to_numpy()
    assert np.corrcoef(drawn.mean(axis=(0, 1)), seen)[0, 1] > 0.5
    assert drawn.mean() == pytest.approx(seen.mean(), abs=0.1 * seen.std())
    assert drawn.std() == pytest.approx(seen.std(), rel=0.25)
    if IS_OLD:
        az.plot_ppc(data, num_pp_samples=5)
    elif name == "classes":
        az.plot_ppc_pava(data, backend="matplotlib")
    else:
        az.plot_ppc_dist(data, num_samples=5, kind="ecdf", backend="matplotlib")
    plt.close("all")


def test_the_chains_are_the_samplers_and_no_draw_repeats():
    estimator = bs.GAMPRegressor().fit(X, NOISY)
    sample = estimator.fitted_.posteriors[0].sample
    posterior = estimator.to_arviz(draws=10 * sample.size).posterior
    assert posterior["w"].shape == (sample.n_chains, sample.size // sample.n_chains, 4)
    assert len(np.unique(posterior["intercept"])) == sample.size
    assert float(az.rhat(posterior["intercept"].to_numpy())) < 1.05
    assert float(posterior["intercept"].mean()) == pytest.approx(estimator.intercept_, abs=0.05)
    assert estimator.to_arviz(draws=3).posterior["intercept"].size == 3


def test_the_log_likelihood_and_log_prior_are_the_models():
    prior = models.BernoulliGaussian(0.3, 2.0)
    estimator = bs.GAMPRegressor(prior, standardize=False, fit_intercept=False)
    data = estimator.fit(X.to_numpy(), NOISY).to_arviz(40, X=X.to_numpy(), y=NOISY)
    w, noise = data.posterior["w"].to_numpy(), data.posterior["noise_scale"].to_numpy()
    expected = stats.norm.logpdf(NOISY, w @ X.to_numpy().T, noise[..., None])
    np.testing.assert_allclose(data.log_likelihood["y"], expected, atol=1e-8)
    expected = np.where(w != 0, np.log(0.3) + stats.norm.logpdf(w, 0, 2), np.log(0.7))
    np.testing.assert_allclose(data.log_prior["w"], expected.sum(axis=2))
    assert data.log_prior["hyperparameters"].to_numpy().std() > 0


def test_survival_has_a_term_of_the_partial_likelihood_for_each_event():
    y = pd.DataFrame({"time": RNG.exponential(np.exp(-SCORE)), "event": RNG.random(N) < 0.7})
    data = bs.GAMPSurvival().fit(X, y).to_arviz(400, X=X, y=y)
    events = np.flatnonzero(y.event & (y.time < y.time.max()))
    z = X.to_numpy() @ data.posterior["w"].to_numpy()[0, 0]
    expected = [z[i] - logsumexp(z[y.time >= y.time[i]]) for i in events]
    np.testing.assert_allclose(data.log_likelihood["y"][0, 0], expected, atol=1e-8)
    assert elpd(data)[0] < sum(expected) + 3


@pytest.mark.slow
def test_loo_agrees_with_refitting():
    table, y, densities = X[:40], NOISY[:40], []
    for i in range(len(y)):
        fit = bs.GAMPRegressor().fit(table.drop(i), np.delete(y, i))
        held_out = fit.to_arviz(X=table[i : i + 1], y=y[i : i + 1]).log_likelihood["y"]
        densities.append(np.log(np.exp(held_out.to_numpy()).mean()))
    estimate, error = elpd(bs.GAMPRegressor().fit(table, y).to_arviz(4000, X=table, y=y))
    assert estimate == pytest.approx(sum(densities), abs=error / 2)


@pytest.mark.parametrize("has_kinship", [False, True])
def test_a_background_is_integrated_out_of_the_log_likelihood(has_kinship):
    wide = RNG.normal(size=(60, 100))
    y = wide @ RNG.normal(size=100) / 10 + 2 * wide[:, 0] + RNG.normal(size=60) / 2
    kinship = wide @ wide.T / 100
    table, by_row = (wide[:, :3], {"kinship": kinship}) if has_kinship else (wide, {})
    estimator = bs.GAMPRegressor(standardize=False, fit_intercept=False).fit(table, y, **by_row)
    data = estimator.to_arviz(X=table, y=y, **by_row)
    draw = data.posterior.isel(chain=0, draw=0)
    assert has_kinship or draw["included"].sum() < (draw["w"] != 0).sum() == 100

    sparse_part = estimator.fitted_.posteriors[0].sample.weights[:1].toarray()[0]
    covariance = float(draw["background_scale"]) ** 2 * kinship * (1 if has_kinship else 100)
    precision = np.linalg.inv(covariance + float(draw["noise_scale"]) ** 2 * np.eye(60))
    spread = precision.diagonal() ** -0.5
    errors = precision @ (y - table @ sparse_part) * spread**2
    expected = stats.norm.logpdf(errors, scale=spread)
    np.testing.assert_allclose(data.log_likelihood["y"][0, 0], expected, atol=1e-6)
    for each in (data, estimator.to_arviz()):
        w = each.posterior["w"].stack(sample=["chain", "draw"]).to_numpy()
        assert np.median(abs(w.mean(axis=1) - estimator.coef_) / estimator.coef_std_) < 0.1
        assert np.median(w.std(axis=1) / estimator.coef_std_) == pytest.approx(1, abs=0.15)


def test_a_wide_model_takes_memory_in_proportion():
    wide = sparse.random_array((200, 50_000), density=0.01, format="csr", rng=RNG)
    y = RNG.normal(size=200)
    estimator = bs.GAMPRegressor(models.BernoulliGaussian(1e-4, 1.0), engine="gamp").fit(wide, y)
    estimator.to_arviz(1, X=wide, y=y)  # So that imports are not counted.
    tracemalloc.start()
    data = estimator.to_arviz(X=wide, y=y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert data.posterior["w"].shape == (1, 240, 50_000)
    assert peak < 500e6


def test_rows_that_do_not_suit_the_fit_are_refused():
    estimator = bs.GAMPRegressor().fit(X, CASES["groups"][1], groups=GROUPS)
    with pytest.raises(ValueError, match="Pass the same groups"):
        estimator.to_arviz(X=X, y=NOISY)
    with pytest.raises(ValueError, match="X has 120 rows, but y has 5"):
        estimator.to_arviz(X=X, y=NOISY[:5], groups=GROUPS)
    with pytest.raises(ValueError, match="Pass X="):
        estimator.to_arviz(y=NOISY)
    with pytest.raises(TypeError, match="and no weights"):
        estimator.to_arviz(X=X, y=NOISY, weights=EXPOSURE)
