"""What a user does with the result. CI runs this file under ArviZ 0.23 and 1.x."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.special import log_ndtr

import bayes_sparse as bs
from bayes_sparse import models
from bayes_sparse.posterior.convergence import r_hat_and_ess
from bayes_sparse.ppl.answer import TOLERANCE
from tests.workflow import zoo

pytestmark = pytest.mark.arviz

NAMES = list("abcdef")
TABLE = pd.DataFrame(zoo.X, columns=NAMES)
IS_OLD = az.__version__.startswith("0.")


@pytest.fixture(scope="module")
def fit():
    extras = {"log_likelihood": True, "posterior_predictive": True, "intercept_scale": 1.0}
    return bs.infer(models.spike_slab_probit, TABLE, zoo.LABELS, method="ep", **extras)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_sites_have_named_dimensions_and_indicators_are_integers(fit):
    assert fit.posterior["w"].dims == ("chain", "draw", "feature")
    assert list(fit.posterior["feature"].to_numpy()) == NAMES
    assert fit.posterior["included"].dtype.kind == "i"
    np.testing.assert_array_equal(fit.posterior["w"] != 0, fit.posterior["included"] == 1)
    np.testing.assert_array_equal(fit.observed_data["y"], zoo.LABELS)
    assert fit.posterior_predictive["y"].dims == ("chain", "draw", "row")


def test_the_large_groups_are_opt_in_and_dims_can_be_given():
    model, args, _ = zoo.SUPPORTED["closure_and_laplace"]
    plain = bs.infer(model, *args, dims={"w": ["gene"]}, coords={"gene": NAMES})
    assert not hasattr(plain, "log_likelihood") and not hasattr(plain, "posterior_predictive")
    assert plain.posterior["w"].sel(gene="a").mean() > 1


def test_the_pointwise_log_likelihood_is_the_models(fit):
    z = fit.posterior["w"].to_numpy() @ zoo.X.T + fit.posterior["intercept"].to_numpy()[..., None]
    expected = log_ndtr((2 * zoo.LABELS - 1) * z)
    np.testing.assert_allclose(fit.log_likelihood["y"], expected, atol=1e-9)


def test_independent_draws_do_not_pose_as_converged_chains(fit):
    summary = az.summary(fit, var_names=["w"])
    assert list(summary.index) == [f"w[{name}]" for name in NAMES]
    assert summary["r_hat"].astype(float).isna().all()
    assert list(fit.sample_stats.data_vars) == ["lp"]
    assert "not a Markov chain" in fit.posterior.attrs["draws_are"]


@pytest.mark.filterwarnings("ignore:Estimated shape parameter", "ignore:The inplace keyword")
def test_loo_and_compare_prefer_the_better_model(fit):
    weak = bs.infer(
        models.spike_slab_probit, TABLE, zoo.LABELS, slab_scale=0.05, log_likelihood=True
    )
    loo = az.loo(fit)
    assert zoo.M * np.log(0.5) < (loo.elpd_loo if IS_OLD else loo.elpd) < 0
    assert az.compare({"weak": weak, "full": fit}).index[0] == "full"


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::PendingDeprecationWarning")
@pytest.mark.filterwarnings("ignore:Dataset.to_array is deprecated")  # Inside ArviZ 1.x.
def test_the_usual_plots_draw(fit):
    az.plot_forest(fit, var_names=["w"])
    az.plot_trace(fit, var_names=["intercept"])
    (az.plot_posterior if IS_OLD else az.plot_dist)(fit, var_names=["intercept"])
    if IS_OLD:
        az.plot_ppc(fit, num_pp_samples=10)
    else:
        az.plot_ppc_pava(fit)
    assert len(plt.get_fignums()) == 4


def test_a_saved_result_still_predicts(fit, tmp_path):
    pytest.importorskip("h5netcdf")
    fit.to_netcdf(tmp_path / "fit.nc")
    loaded = az.from_netcdf(tmp_path / "fit.nc")
    before, after = (bs.predict(models.spike_slab_probit, d, TABLE[:4]) for d in (fit, loaded))
    np.testing.assert_array_equal(before["y"], after["y"])


def test_mcmc_has_chains_and_our_diagnostics_are_arvizs():
    model, args, _ = zoo.SUPPORTED["closure_and_laplace"]
    chains = bs.infer(model, *args, method="mcmc")
    assert chains.sample_stats["diverging"].shape == (4, 1000)
    r_hat, ess = r_hat_and_ess(chains.posterior["w"].to_numpy())
    np.testing.assert_allclose(r_hat, az.rhat(chains)["w"], atol=1e-6)
    np.testing.assert_allclose(ess, az.ess(chains)["w"], rtol=0.05)
    assert len(bs.plot.convergence(chains).lines) == 4


def test_our_plots_show_the_draws(fit):
    ax = plt.subplots()[1]
    assert bs.plot.inclusion(fit, top=3, ax=ax) is ax
    expected = fit.posterior["included"].mean(("chain", "draw")).to_series().nlargest(3)
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], expected)
    assert [label.get_text() for label in ax.get_yticklabels()] == list(expected.index)
    interval = bs.plot.weights(fit, interval=0.5).collections[0].get_segments()[0][:, 0]
    np.testing.assert_allclose(interval, fit.posterior["w"].sel(feature="a").quantile([0.25, 0.75]))
    # The engine promises no more than its stopping rule. This fit ends at half of that.
    assert bs.plot.convergence(fit).lines[0].get_ydata()[-1] <= TOLERANCE
    with pytest.raises(ValueError, match="Pass site="):
        bs.plot.weights(fit, site="beta")


def test_a_fitted_estimator_converts_and_plots():
    table = TABLE * [1, 10, 100, 1, 1, 1] + 5
    estimator = bs.GAMPClassifier().fit(table, zoo.LABELS)
    posterior = estimator.to_arviz().posterior
    w = posterior["w"].to_numpy()[0]
    assert np.all(np.abs(w.mean(axis=0) - estimator.coef_) < 0.3 * estimator.coef_std_)
    intercept = posterior["intercept"].to_numpy()
    assert abs(intercept.mean() - estimator.intercept_) < 0.3 * intercept.std()
    assert bs.plot.weights(estimator).get_yticklabels()[0].get_text() == "a"
    assert bs.plot.inclusion(estimator).patches[0].get_width() > 0.9
    assert bs.plot.convergence(estimator).get_title() == "Converged"


def test_the_reliability_diagram_counts_outcomes():
    ax = bs.plot.calibration([0, 0, 1, 0, 1, 1], [0.1, 0.1, 0.1, 0.1, 0.9, 1.0])
    np.testing.assert_allclose(ax.lines[-1].get_xydata(), [[0.1, 0.25], [0.95, 1.0]])
