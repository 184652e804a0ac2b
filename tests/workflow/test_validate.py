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
    def unconverged(*arguments, solve=answer.solve):
        posterior = solve(*arguments)
        return replace(posterior, convergence=replace(posterior.convergence, converged=False))

    monkeypatch.setattr(answer, "solve", unconverged)
    assert bs.validate(PROBIT, *IID, reference=chains).verdict == "fail"
    with pytest.warns(bs.ApproximationWarning, match="did not converge"):
        assert bs.infer(PROBIT, *IID).posterior.attrs["converged"] == 0


@pytest.mark.slow
def test_correlated_columns_need_ep():
    X, y = probit_problem(60, 12, correlation=0.9, sparsity=0.2)
    report = bs.validate(PROBIT, X, y, sparsity=0.2, method="ep")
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


@pytest.mark.slow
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


@pytest.mark.slow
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
    assert set(report.worst.index[:2]) == {"w[0]", "w[6]"}
    copies = report.table.iloc[[0, -1]]
    standard_error = 1 / np.sqrt(copies["ess"].min())  # Of the difference, which is ±1 in a draw.
    assert abs(np.subtract(*copies["mcmc_inclusion"])) < 3 * standard_error


@pytest.mark.slow
def test_a_vague_gamma_hyperprior_starts_finite_and_passes():
    model, args, _ = zoo.SUPPORTED["vague_precisions"]
    report = bs.validate(model, *args)
    assert report.verdict == "pass", report
    assert {"precision", "log_sigma"} <= set(report.table.index)
    np.testing.assert_allclose(report.table.loc["log_sigma", "sd_ratio"], 1, atol=0.1)


@pytest.mark.slow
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
        table = pd.DataFrame(zoo.X, columns=list("abcdef"))
        estimator = bs.GAMPClassifier(models.Gaussian(1.0), "hinge", engine="gibbs")
        report = estimator.fit(table, zoo.LABELS).validate(table, zoo.LABELS)
        assert jax.config.jax_enable_x64 is flag
        assert (jax.numpy.ones(1).dtype == np.float64) == flag
    finally:
        jax.config.update("jax_enable_x64", before)
    assert report.verdict == "pass", report
    assert report.mcmc.posterior["w"].dtype == np.float64 and "NUTS" in report.notes[0]
    assert list(report.table.index[-2:]) == ["w[f]", "intercept"]


def test_a_wide_model_is_checked_whole_against_our_sampler():
    X, y = probit_problem(100, 400, sparsity=0.005, seed=1)
    report = bs.validate(PROBIT, X, y, sparsity=0.005, method="gibbs")
    assert (report.verdict, len(report.table)) == ("pass", 400), report
    assert "one sampler" in str(report) and report.table["error"].max() > 0
    wrong = bs.infer(PROBIT, X, y, sparsity=0.2, method="gamp")
    assert (
        bs.validate(PROBIT, X, y, sparsity=0.005, fast=wrong, reference=report.mcmc).verdict
        == "fail"
    )
    with pytest.raises(ValueError, match="reference must be"):
        bs.validate(PROBIT, X, y, sparsity=0.005, reference=wrong)


def test_wrong_tails_fail_where_means_and_deviations_pass():
    model, args, _ = zoo.SUPPORTED["closure_and_laplace"]
    fast = bs.infer(model, *args)
    w = fast.posterior["w"].to_numpy()
    w[:] = w.mean(axis=(0, 1)) + w.std(axis=(0, 1)) * np.sign(w - np.median(w, axis=(0, 1)))
    verdicts = bs.validate(model, *args, fast=fast, reference="gibbs").checks["verdict"]
    assert dict(verdicts[verdicts != "pass"]) == {
        "largest error of a 2.5% or 97.5% quantile": "fail"
    }


@pytest.mark.parametrize("engine", ["gamp", "gibbs"])
def test_an_estimator_is_checked_as_it_was_fitted_and_saved(engine, tmp_path):
    X, y = probit_problem(200, 120, sparsity=0.02, seed=1)
    X = X * np.linspace(1, 50, 120) + 3
    bs.save(bs.GAMPClassifier(engine=engine).fit(X, y), tmp_path / "model")
    fitted = bs.load(tmp_path / "model")
    report = fitted.validate(X, y)
    assert (report.verdict, report.method, report.cut) == ("pass", engine, ""), report
    table = report.table[:120]
    np.testing.assert_allclose(table["fast_inclusion"], fitted.inclusion_probability_[0], atol=0.03)
    assert np.all(abs(table["fast_mean"] - fitted.coef_[0]) <= 0.2 * fitted.coef_std_[0] + 1e-4)
    assert (table["fast_mean"] != table["mcmc_mean"]).any()
    assert "a new fit to these rows" in str(fitted.validate(X[:150], y[:150])).partition("\n")[0]


def test_the_advice_names_separation():
    y = (zoo.X[:, 0] > 0).astype(int)
    settings = {"prior": models.Gaussian(30.0), "likelihood": models.Logistic()}
    estimator = bs.GAMPClassifier(**settings, engine="gamp").fit(zoo.X, y)
    long_run = {"reference": "gibbs", "draws": 10_000}  # GAMP's error is only just over the limit.
    for report in (
        bs.validate(models.sparse_glm, zoo.X, y, method="gamp", **long_run, **settings),
        estimator.validate(zoo.X, y, max_features=1),
    ):
        assert report.verdict != "pass" and "separable" in report.advice[0]
        assert "duplicate" not in str(report)
