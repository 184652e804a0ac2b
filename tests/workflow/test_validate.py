import itertools
from dataclasses import replace

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import sample
from scipy import stats
from scipy.special import softmax

import bayes_sparse as bs
from bayes_sparse import models
from bayes_sparse.diagnostics.fitted import validate_fitted
from bayes_sparse.ppl import answer
from tests.workflow import zoo
from tests.workflow.problems import probit_problem

PROBIT = models.spike_slab_probit


IID = probit_problem(150, 50)


@pytest.fixture(scope="module")
def chains():
    """MCMC on the i.i.d. problem is the slow part, so its tests share one run."""
    return bs.infer(PROBIT, *IID, method="mcmc")


@pytest.mark.parametrize("method", ["gamp", "auto"])
def test_independent_columns_pass(chains, method):
    report = bs.validate(PROBIT, *IID, reference=chains, method=method)
    assert report.verdict == "pass", report
    assert report.table["mcmc_inclusion"].max() > 0.99
    assert report.advice == ()
    assert "DiscreteHMCGibbs" in report.notes[0]


@pytest.mark.parametrize(
    ("model", "wrong"),
    [
        (PROBIT, {"sparsity": 0.5}),
        (PROBIT, {"slab_scale": 0.2}),
        (models.spike_slab_logistic, {}),
    ],
)
def test_an_engine_given_the_wrong_model_fails(chains, model, wrong):
    report = bs.validate(
        PROBIT, *IID, reference=chains, fast=bs.infer(model, *IID, method="gamp", **wrong)
    )
    assert report.verdict == "fail", report


def test_an_engine_that_did_not_converge_fails_and_warns(chains, monkeypatch):
    solve = answer.solve
    monkeypatch.setattr(answer, "solve", lambda *a, **k: replace(solve(*a, **k), converged=False))
    assert bs.validate(PROBIT, *IID, reference=chains).verdict == "fail"
    with pytest.warns(bs.ApproximationWarning, match="did not converge"):
        assert bs.infer(PROBIT, *IID).posterior.attrs["converged"] == 0


def test_correlated_columns_need_ep():
    X, y = probit_problem(60, 12, correlation=0.9, sparsity=0.2)
    report = bs.validate(PROBIT, X, y, sparsity=0.2)
    gamp = bs.validate(PROBIT, X, y, sparsity=0.2, method="gamp", reference=report.mcmc)
    assert (report.method, report.verdict) == ("ep", "pass"), report
    assert gamp.verdict == "fail"
    assert "method='ep'" in gamp.advice[0]
    assert gamp.table["error"].idxmax() in str(gamp)

    # The weights' correlations cancel in the scores, so draws without them would be too wide.
    fast, exact = (
        (data.posterior["w"].to_numpy().reshape(-1, 12) @ X.T).std(axis=0)
        for data in (report.fast, report.mcmc)
    )
    assert np.median(fast / exact) == pytest.approx(1, abs=0.15)


def test_the_report_keeps_names_as_text_and_plots(chains):
    X, y = IID
    names = [f"<script>$x^{j}" + "{$" for j in range(50)]
    report = bs.validate(PROBIT, pd.DataFrame(X, columns=names), y, reference=chains)
    assert list(report.table.index) == [f"w[{name}]" for name in names]
    assert "<script>" not in report._repr_html_()
    assert "&lt;script&gt;" in report._repr_html_()
    axes = report.plot()
    axes[0].figure.canvas.draw()
    expected = report.table[["mcmc_inclusion", "fast_inclusion"]]
    np.testing.assert_allclose(axes[2].collections[0].get_offsets(), expected)
    plt.close("all")


def test_chains_that_have_not_mixed_are_inconclusive():
    model, args, _ = zoo.SUPPORTED["closure_and_laplace"]
    report = bs.validate(model, *args, draws=20)
    assert report.verdict == "inconclusive"
    assert "not mixed" in str(report)


def test_the_reference_matches_a_sum_over_all_supports():
    def model(X, y):
        included = sample("included", dist.Bernoulli(0.3).expand([zoo.N]).to_event(1))
        sample("y", dist.Normal(X @ (included * zoo.normal_weights("slab")), 1.5), obs=y)

    X, y = zoo.X[:20], zoo.REALS[:20]
    supports = np.array(list(itertools.product((0, 1), repeat=zoo.N)))
    log_masses, means = [], []
    for support in supports:
        covariance = (X * support) @ X.T + 1.5**2 * np.eye(len(X))
        log_prior = stats.bernoulli.logpmf(support, 0.3).sum()
        log_masses.append(log_prior + stats.multivariate_normal(cov=covariance).logpdf(y))
        means.append(support * (X.T @ np.linalg.solve(covariance, y)))
    fit = bs.infer(model, X, y, method="mcmc", draws=3000).posterior
    exact = softmax(log_masses) @ supports
    assert np.any((exact > 0.2) & (exact < 0.8))
    np.testing.assert_allclose(fit["included"].mean(("chain", "draw")), exact, atol=0.02)
    weights = (fit["included"].to_numpy() * fit["slab"].to_numpy()).mean(axis=(0, 1))
    np.testing.assert_allclose(weights, softmax(log_masses) @ means, atol=0.02)


def test_a_lopsided_split_between_duplicates_is_flagged():
    X = np.column_stack([zoo.X, zoo.X[:, 0]])
    settings = {
        "prior": models.BernoulliGaussian(0.2, 1.0),
        "likelihood": models.GaussianNoise(2.0),
    }
    fast = bs.infer(models.sparse_glm, X, zoo.REALS, **settings)
    fast.posterior["included"][..., 0], fast.posterior["included"][..., -1] = 1, 0
    report = bs.validate(models.sparse_glm, X, zoo.REALS, fast=fast, **settings)
    assert report.verdict == "fail"
    assert "lopsided: w[0] 1.00, w[6] 0.00" in report.notes[-1]
    copies = report.table.iloc[[0, -1]]
    standard_error = 1 / np.sqrt(copies["ess"].min())  # Of the difference, which is ±1 in a draw.
    assert abs(np.subtract(*copies["mcmc_inclusion"])) < 3 * standard_error


def test_a_vague_gamma_hyperprior_starts_finite_and_passes():
    model, args, _ = zoo.SUPPORTED["vague_precisions"]
    report = bs.validate(model, *args)
    assert report.verdict == "pass", report
    assert {"precision", "log_sigma"} <= set(report.table.index)
    np.testing.assert_allclose(report.table.loc["log_sigma", "sd_ratio"], 1, atol=0.1)


def test_a_near_miss_falls_back_to_mcmc_and_says_why():
    def model(X, y):
        w = zoo.normal_weights()
        zoo.bernoulli(X @ w, y)
        sample("again", dist.Normal(w[0], 0.1), obs=2.0)
        sample("sorted", dist.Normal(jnp.sort(w)[0], 10), obs=0.0)

    args = zoo.X, zoo.LABELS
    with pytest.warns(UserWarning, match="'sorted' applies sort") as caught:
        fit = bs.infer(model, *args).posterior
    assert caught[0].filename == __file__
    assert fit.attrs["inference_method"] == "mcmc"
    assert "'sorted'" in fit.attrs["fallback_reason"]
    assert fit["w"][..., 0].std() < 0.11  # Only the second site makes it so narrow.
    report = bs.validate(model, *args)
    assert (report.verdict, report.fast) == ("inconclusive", None)
    assert "'sorted'" in str(report) and "sorted" in report._repr_html_()


@pytest.mark.parametrize("flag", [False, True])
def test_the_float64_flag_is_left_as_it_was(flag):
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", flag)
    try:
        report = validate_fitted(
            zoo.X,
            zoo.LABELS,
            models.Gaussian(1.0),
            models.Hinge(),
            intercept_scale=1.0,
            engine="ep",
            feature_names=list("abcdef"),
        )
        assert jax.config.jax_enable_x64 is flag
        assert (jax.numpy.ones(1).dtype == np.float64) == flag
    finally:
        jax.config.update("jax_enable_x64", before)
    assert report.verdict == "pass", report
    assert report.mcmc.posterior["w"].dtype == np.float64
    assert list(report.table.index[-2:]) == ["w[f]", "intercept"]
