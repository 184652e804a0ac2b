import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers, sample
from numpyro.infer.util import log_density
from scipy import sparse, stats
from scipy.special import ndtr

import bayes_sparse as bs
from bayes_sparse import models
from bayes_sparse._runtime.precision import double_precision
from bayes_sparse.ppl import answer
from tests.workflow import zoo

PROBIT, X, Y = models.spike_slab_probit, zoo.X, zoo.LABELS


def flat(data, site):
    values = data.posterior[site].to_numpy()
    return values.reshape(-1, *values.shape[2:])


def test_models_simulate_under_their_stated_site_names():
    hyperpriors = {"sparsity": dist.Beta(1, 1), "intercept_scale": dist.HalfNormal(1)}
    trace = handlers.trace(handlers.seed(PROBIT, 0)).get_trace(X, **hyperpriors)
    sites = {name for name, site in trace.items() if site["type"] != "plate"}
    assert sites == {*hyperpriors, "included", "slab", "w", "intercept", "y"}
    assert set(np.asarray(trace["y"]["value"])) <= {0, 1}


def test_probit_keeps_its_far_tail():
    point = {"included": np.ones(1, int), "slab": np.ones(1)}
    with double_precision():
        total, _ = log_density(PROBIT, (np.array([[-40.0]]), np.ones(1)), {}, point)
    assert float(total) - np.log(0.1) - stats.norm.logpdf(1) == pytest.approx(-804.608, abs=1e-3)


def test_a_gaussian_model_gives_the_exact_posterior_and_evidence():
    errors = np.linspace(0.5, 1.5, zoo.M)
    design = X + X[:, :1]

    def model():
        w = sample("w", dist.Normal(0.5, 2.0).expand([zoo.N]))
        sample("y", dist.Normal(design @ w + 1, errors), obs=zoo.REALS)

    fit = bs.infer(model, method="ep", draws=20_000)
    covariance = np.linalg.inv(design.T / errors**2 @ design + np.eye(zoo.N) / 4)
    mean = covariance @ (design.T @ ((zoo.REALS - 1) / errors**2) + 0.5 / 4)
    whitened = (flat(fit, "w") - mean) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    np.testing.assert_allclose(whitened.mean(axis=0), 0, atol=0.03)
    np.testing.assert_allclose(np.cov(whitened.T), np.eye(zoo.N), atol=0.04)
    marginal = stats.multivariate_normal(
        design.sum(axis=1) / 2 + 1, 4 * design @ design.T + np.diag(errors**2)
    )
    assert fit.posterior.attrs["log_evidence"] == pytest.approx(
        marginal.logpdf(zoo.REALS), abs=0.01
    )


def test_a_noise_hyperprior_is_integrated_to_its_conjugate_posterior():
    def model():
        variance = sample("variance", dist.InverseGamma(3.0, 2.0))
        w = jnp.sqrt(variance) * zoo.normal_weights("raw")
        sample("y", dist.Normal(X @ w, jnp.sqrt(variance)), obs=zoo.REALS)

    fit = bs.infer(model, method="ep", draws=8000)
    residual = zoo.REALS @ np.linalg.solve(X @ X.T + np.eye(zoo.M), zoo.REALS)
    exact = stats.invgamma(3 + zoo.M / 2, scale=2 + residual / 2)
    assert stats.kstest(flat(fit, "variance"), exact.cdf).statistic < 0.025
    assert "integrated over variance" in fit.posterior.attrs["hyperparameters"]


@pytest.mark.parametrize("name", ["poisson_with_exposure", "student_prior_with_offset"])
def test_gamp_runs_on_tables_too(name):
    model, args, kwargs = zoo.SUPPORTED[name]
    gamp, ep = (flat(bs.infer(model, *args, method=m, **kwargs), "w") for m in ("gamp", "ep"))
    assert np.all(np.abs(gamp.mean(axis=0) - ep.mean(axis=0)) < 0.5 * ep.std(axis=0))


def test_the_form_of_the_input_does_not_matter_and_it_is_not_written_to():
    frozen = X.copy()
    frozen.flags.writeable = False
    expected = flat(bs.infer(PROBIT, frozen, Y), "w")
    forms = [
        (X.tolist(), Y.tolist()),
        (sparse.csr_array(X), Y > 0),
        (pd.DataFrame(X), pd.Series(Y)),
    ]
    for form in forms:
        np.testing.assert_array_equal(flat(bs.infer(PROBIT, *form), "w"), expected)
    single = flat(bs.infer(PROBIT, jnp.asarray(X, jnp.float32), jnp.asarray(Y)), "w")
    np.testing.assert_allclose(single.mean(axis=0), expected.mean(axis=0), atol=1e-3)
    assert not np.array_equal(flat(bs.infer(PROBIT, X, Y, seed=1), "w"), expected)


def test_two_threads_get_their_own_answers():
    def solve(sparsity):
        return flat(bs.infer(PROBIT, X, Y, sparsity=sparsity), "w")

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(solve, [0.1, 0.8] * 2))
    np.testing.assert_equal(together, [solve(0.1), solve(0.8)] * 2)


def spoiled(array, value):
    array = array.astype(float)
    array.flat[3] = value
    return array


def users_model(X, y=None):
    zoo.bernoulli(X @ zoo.normal_weights(), y)


def subsampled(X, y):
    w = zoo.normal_weights()
    with numpyro.plate("rows", len(X), subsample_size=10) as rows:
        zoo.bernoulli(X[rows] @ w, y[rows])


@pytest.mark.parametrize("model", [PROBIT, users_model])
@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ((spoiled(X, np.nan), Y), "X contains NaN"),
        ((spoiled(X, np.inf), Y), "X contains infinity"),
        ((X, spoiled(Y, np.nan)), "y contains NaN"),
        ((X, 2 * Y - 1), "0 or 1"),
        ((X, Y[:-1]), "shape"),
        ((X,), "no observed site"),
    ],
)
def test_bad_data_is_named_before_any_engine_runs(model, args, cause, monkeypatch):
    monkeypatch.setattr(answer, "solve", None)
    with pytest.raises(ValueError, match=cause):
        bs.infer(model, *args)


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (PROBIT, {"method": "nuts"}, "method must be"),
        (PROBIT, {"draws": 0}, "draws must be"),
        (PROBIT, {"seed": None}, "seed must be"),
        (PROBIT, {"sparsity": 2}, "sparsity must be"),
        (PROBIT, {"intercept_scale": 0}, "intercept_scale must be"),
        (PROBIT, {"coords": {"gene": range(6)}}, "the dimensions are feature"),
        (PROBIT, {"coords": {"feature": range(5)}}, "5 labels"),
        (PROBIT, {"dims": {"beta": ["gene"]}}, "the model's sites"),
        (models.sparse_glm, {"prior": models.Laplace(), "likelihood": models.Probit()}, "rate"),
        (subsampled, {}, "subsample"),
        ("probit", {}, "NumPyro function"),
    ],
)
def test_bad_options_are_named(model, options, cause):
    with pytest.raises(ValueError, match=cause):
        bs.infer(model, X, Y, **options)


def test_predict_runs_the_model_that_was_solved():
    y = (zoo.SCORE + 1.5 > 0).astype(int)
    settings = {"prior": models.Laplace(1.0), "likelihood": models.Probit(), "intercept_scale": 3.0}
    fit = bs.infer(models.sparse_glm, X, y, method="ep", draws=2000, **settings)
    new = np.random.default_rng(1).normal(size=(9, zoo.N))
    drawn = bs.predict(models.sparse_glm, fit, new)["y"]
    assert drawn.shape == (2000, 9)
    exact = ndtr(flat(fit, "w") @ new.T + flat(fit, "intercept")[:, None]).mean(axis=0)
    np.testing.assert_allclose(drawn.mean(axis=0), exact, atol=0.03)
    with pytest.raises(ValueError, match="same columns"):
        bs.predict(models.sparse_glm, fit, new[:, :4])
    with pytest.raises(ValueError, match="'intercept'"):
        bs.predict(models.sparse_glm, fit, new, intercept_scale=None)
    with pytest.raises(ValueError, match="cannot simulate"):
        bs.predict(models.sparse_glm, fit, new, likelihood=models.Hinge())


def test_predict_ignores_observations_and_asks_for_other_arrays():
    model, args, kwargs = zoo.SUPPORTED["poisson_with_exposure"]
    fit = bs.infer(model, *args, **kwargs)
    without = bs.predict(model, fit, X, **kwargs)["count"]
    np.testing.assert_array_equal(bs.predict(model, fit, *args, **kwargs)["count"], without)
    assert np.corrcoef(without.mean(axis=0), zoo.COUNTS)[0, 1] > 0.8
    with pytest.raises(ValueError, match="Pass exposure="):
        bs.predict(model, fit, X)


def test_predict_refuses_reordered_columns():
    table = pd.DataFrame(X, columns=list("abcdef"))
    with pytest.raises(ValueError, match="order"):
        bs.predict(PROBIT, bs.infer(PROBIT, table, Y), table[list("fabcde")])


@pytest.mark.slow
def test_simulation_based_calibration_tells_a_sound_engine_from_an_overconfident_one():
    design = X[:25] + 2 * X[:25, :1]
    ep, gamp = (
        bs.simulation_based_calibration(PROBIT, design, sparsity=0.5, method=m, simulations=100)
        for m in ("ep", "gamp")
    )
    assert (ep.verdict, gamp.verdict) == ("pass", "fail"), (ep, gamp)
    assert gamp.table.loc["w", "spread"] > 1.05
    assert ep.ranks["w"].shape == (100, zoo.N)


@pytest.mark.slow
def test_simulation_based_calibration_runs_mcmc_on_any_model():
    def model():
        sample(
            "y",
            dist.Poisson(1 + sample("rate", dist.Exponential(0.2))).expand([2]),
            obs=np.array([3, 4]),
        )

    result = bs.simulation_based_calibration(model, method="mcmc", simulations=12, draws=9)
    assert (result.method, result.verdict) == ("mcmc", "pass")
    assert len(np.unique(result.ranks["rate"])) > 4


def test_importing_the_workflow_leaves_jax_in_float32():
    program = "import bayes_sparse as bs, jax; bs.validate; assert not jax.config.jax_enable_x64"
    subprocess.run([sys.executable, "-c", program], check=True)
