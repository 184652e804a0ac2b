"""The function that `to_numpyro` returns, under NumPyro's own tools."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import distributions as dist
from numpyro import handlers, infer
from scipy import stats
from scipy.special import log_softmax

import bayes_sparse as bs
from bayes_sparse._runtime.precision import double_precision
from bayes_sparse.structure.hyperprior_text import with_hyperprior

RNG = np.random.default_rng(1)
N = 80
X = pd.DataFrame(RNG.normal(size=(N, 4)) * [1, 10, 1, 1] + [0, 50, 0, 0], columns=list("abcd"))
SCORE = X["a"].to_numpy() + 0.03 * (X["b"].to_numpy() - 50)
NOISY = SCORE + RNG.normal(size=N)
TABLE = X.assign(kind=RNG.choice(list("uvw"), N))[["a", "kind", "b", "c"]]
GROUPS = np.arange(N) % 5
TIMES = pd.DataFrame(
    {"time": RNG.exponential(np.exp(-SCORE)).round(1), "event": RNG.random(N) < 0.8}
).assign(strata=np.arange(N) % 2)
COUNTS = RNG.poisson(np.exp(0.6 * NOISY + 1))
LIKELIHOODS = {
    "gaussian": (bs.GAMPRegressor(), 100 + 5 * NOISY, {}),
    "student-t": (bs.GAMPRegressor(likelihood="student-t"), NOISY, {}),
    "poisson": (bs.GAMPRegressor(likelihood="poisson"), RNG.poisson(np.exp(0.5 * SCORE)), {}),
    "negative-binomial": (
        bs.GAMPRegressor(likelihood="negative-binomial"),
        COUNTS,
        {"offset": RNG.random(N) / 2},
    ),
    "probit": (bs.GAMPClassifier(), np.where(NOISY > 0, "yes", "no"), {}),
    "logistic": (bs.GAMPClassifier(likelihood="logistic"), NOISY > 0, {}),
    "multinomial": (bs.GAMPClassifier(), np.digitize(NOISY, [-0.7, 0.7]), {}),
    "ordinal": (bs.GAMPClassifier(likelihood="ordinal"), np.digitize(NOISY, [-1, 0, 1]), {}),
    "cox": (bs.GAMPSurvival(), TIMES, {"sample_weight": 1.0 + np.arange(N) % 2}),
}


def check_against_plain_numpyro(name):
    estimator, y, by_row = LIKELIHOODS[name]
    estimator.set_params(engine="gibbs", tol=0.01).fit(X, y, **by_row)
    kernel = infer.DiscreteHMCGibbs(infer.NUTS(estimator.to_numpyro()), modified=True)
    chain = infer.MCMC(kernel, num_warmup=500, num_samples=4000, progress_bar=False)
    chain.run(jax.random.key(0), X, y, **by_row)
    draws = {name: np.asarray(x) for name, x in chain.get_samples().items()}
    inclusion = np.atleast_2d(estimator.inclusion_probability_)[0]
    np.testing.assert_allclose(draws["included"].mean(axis=0), inclusion, atol=0.08)
    w = draws["w"] - draws["w"].mean(axis=1, keepdims=True) * (name == "multinomial")
    np.testing.assert_allclose((w.mean(axis=0) - estimator.coef_) / w.std(axis=0), 0, atol=0.2)


@pytest.mark.slow
def test_plain_numpyro_agrees_with_the_estimator():
    """A test below ties each other likelihood's density to the fit's."""
    check_against_plain_numpyro("cox")


@pytest.mark.slow
@pytest.mark.parametrize("has_kinship", [False, True])
def test_validate_covers_a_background(has_kinship):
    markers = np.random.default_rng(2).normal(size=(N, 12))
    y = 50 + NOISY + markers.sum(axis=1) / 4
    table = X if has_kinship else np.hstack([X, markers])
    by_row = {"kinship": markers @ markers.T / 12} if has_kinship else {}
    estimator = bs.GAMPRegressor(background=True).fit(table, y, **by_row)
    report = estimator.validate(table, y, **by_row)
    assert str(report).startswith("The sampler against NumPyro's MCMC: pass"), report
    assert report.table.loc["background_scale", "error"] < 0.3
    intercept = report.table.loc["intercept"]
    assert intercept["mcmc_mean"] == pytest.approx(
        estimator.intercept_, abs=intercept["mcmc_sd"] / 4
    )


def traced(function, *args, seed=0, **kwargs):
    with double_precision():
        return handlers.trace(handlers.seed(function, seed)).get_trace(*args, **kwargs)


@pytest.mark.parametrize("name", [name for name in LIKELIHOODS if name != "cox"])
def test_the_function_has_the_likelihood_of_the_fit(name):
    estimator, y, by_row = LIKELIHOODS[name]
    data = estimator.fit(X, y, **by_row).to_arviz(4, X=X, y=y, **by_row)
    sample = estimator.fitted_.posteriors[0].sample
    point = {name: x[0] for name, x in sample.hyperparameters.items()}
    weights = sample.weights[:1].toarray()[0]
    function = handlers.substitute(estimator.to_numpyro(), point | {"standardised_w": weights})
    sites = traced(function, X, y, **by_row)
    for site in ("w", "intercept"):
        np.testing.assert_allclose(sites[site]["value"], data.posterior[site][0, 0], atol=1e-9)
    with double_precision():
        densities = sites["y"]["fn"].log_prob(sites["y"]["value"])
    np.testing.assert_allclose(densities, data.log_likelihood["y"][0, 0], atol=1e-8)


def test_a_loaded_model_draws_from_its_hyperprior_without_data(tmp_path):
    bs.save(bs.GAMPRegressor().fit(TABLE, NOISY, groups=GROUPS), tmp_path / "model")
    estimator = bs.load(tmp_path / "model")
    simulate = infer.Predictive(estimator.to_numpyro(), num_samples=600)
    draws = simulate(jax.random.key(0), TABLE[:7], groups=GROUPS[:7])
    assert draws["y"].shape == (600, 7) and draws["included"].shape == (600, 4)

    # A random walk on the joint density knows nothing of its division into sites.
    fitted, rng = estimator.fitted_, np.random.default_rng(0)
    _, hyperparameters, start = with_hyperprior(fitted.models[0], fitted.hyperprior)
    walkers = np.tile(start[:, None], 1500)
    for _ in range(1000):
        moved = walkers + 0.4 * rng.normal(size=walkers.shape)
        gain = hyperparameters.log_density(moved) - hyperparameters.log_density(walkers)
        walkers = np.where(np.log(rng.random(1500)) < gain, moved, walkers)
    for name, values in hyperparameters.named(walkers.T).items():
        assert stats.ks_2samp(values, np.asarray(draws[name])).statistic < 0.1, name


@pytest.mark.parametrize("case", [0, 1])
def test_matched_sets_have_their_conditional_likelihood(case):
    sets, noisy = np.arange(N) // 4, NOISY.reshape(-1, 4)
    is_case = (noisy == noisy.max(axis=1, keepdims=True)).ravel()
    y = is_case == case
    estimator = bs.GAMPClassifier(likelihood="logistic").fit(X, y, groups=sets)
    sites = traced(estimator.to_numpyro(), X, y, groups=sets, seed=3)
    z = (2 * case - 1) * X.to_numpy() @ np.asarray(sites["w"]["value"])
    assert np.ptp(z) > 0
    expected = log_softmax(z.reshape(-1, 4), axis=1).ravel()[is_case].sum()
    assert float(sites["y"]["fn"].log_factor) == pytest.approx(expected)
    report = estimator.validate(X, y, groups=sets, max_rows=1)
    assert not report.cut
    assert report.table["mcmc_mean"].iloc[0] == pytest.approx(estimator.coef_[0, 0], rel=0.15)


def test_slopes_have_a_site_of_their_own():
    estimator = bs.GAMPRegressor(slopes=["a"]).fit(X, NOISY, groups=GROUPS)
    sites = traced(estimator.to_numpyro(), X, NOISY, groups=GROUPS)
    value = {name: np.asarray(site["value"]) for name, site in sites.items()}
    own = value["intercept_group"][GROUPS] + value["slope_a|group"][GROUPS] * X["a"]
    np.testing.assert_allclose(sites["y"]["fn"].loc, value["intercept"] + X @ value["w"] + own)
    assert estimator.to_arviz(8).posterior["slope_a|group"].shape == (4, 2, 5)
    assert "a Normal slope on 'a'" in estimator.methods()


def test_a_pair_has_a_weight_and_an_indicator():
    y = NOISY + X["a"] * X["c"]
    estimator = bs.GAMPRegressor(interactions=["a:c", "b:d"]).fit(X, y)
    expected = estimator.summary()["inclusion_probability"]
    ours = estimator.to_arviz().posterior["included"].mean(("chain", "draw")).to_series()
    assert list(ours.index) == [*"abcd", "a:c", "b:d"] and ours["a:c"] > 0.95
    refit = bs.infer(estimator.to_numpyro(), X, y).posterior["included"].mean(("chain", "draw"))
    np.testing.assert_allclose([ours, refit], [expected, expected], atol=0.1)
    assert "named in advance: a:c, b:d." in estimator.methods()


def test_the_indicators_are_in_the_order_of_the_features():
    function = bs.GAMPRegressor().fit(TABLE, NOISY).to_numpyro()
    sites = traced(handlers.substitute(function, {"included": np.array([0, 1, 0, 0])}), TABLE)
    assert np.flatnonzero(sites["w"]["value"]).tolist() == [1, 2, 3]


def test_a_prior_can_be_changed_and_the_model_refitted():
    estimator = bs.GAMPRegressor().fit(X, NOISY)
    same = bs.infer(estimator.to_numpyro(), X, NOISY).posterior
    assert same.attrs["inference_method"] == "gibbs"
    inclusion = same["included"].mean(("chain", "draw"))
    np.testing.assert_allclose(inclusion, estimator.inclusion_probability_, atol=0.1)
    changed = bs.infer(estimator.to_numpyro({"sparsity": dist.Beta(1, 500)}), X, NOISY).posterior
    assert changed["included"].to_numpy()[..., 2:].mean() < 0.02 < inclusion[2:].mean()
    with pytest.raises(ValueError, match="can name only noise_scale, sparsity, slab_scale"):
        estimator.to_numpyro({"tau": dist.HalfCauchy()})
