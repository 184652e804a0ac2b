"""The compiled samplers behind `infer`: against NumPyro, in ArviZ, and beside the estimators."""

import re
import warnings

import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import sample

import bayes_sparse as bs
from bayes_sparse import models
from bayes_sparse.models import registry
from bayes_sparse.posterior.convergence import r_hat_and_ess
from tests.workflow import zoo
from tests.workflow.problems import probit_problem

X = (zoo.X[:, :4] + 0.7 * zoo.X[:, :1])[:30]
CLASSES = np.digitize(zoo.REALS, [-0.3, 1.2])
MIXTURE = models.BernoulliGaussianMixture(0.5, [0.3, 2.0], [0.6, 0.4])
# Every prior meets one likelihood, since each pair costs NumPyro a compilation.
PAIRS = [
    (models.BernoulliGaussian(dist.Beta(2, 2), 1.0), models.Probit(), zoo.LABELS),
    (MIXTURE, models.GaussianNoise(dist.LogNormal(0, 0.5)), zoo.REALS),
    (models.BernoulliLaplace(0.4, 1.5), models.Poisson(), zoo.COUNTS),
    (models.Laplace(dist.Gamma(4, 2)), models.Hinge(), zoo.LABELS),
    (models.Gaussian(0.8), models.Multinomial(3), CLASSES),
    (models.ElasticNet(1.0, 2.0), models.StudentT(dist.LogNormal(0, 0.5)), zoo.REALS),
    (models.GammaLaplace(4.0, 2.0), models.NegativeBinomial(dist.Gamma(4, 1)), zoo.COUNTS),
    (models.Horseshoe(0.3, 1.0), models.Logistic(label_noise=0.05), zoo.LABELS),
]


def test_the_pairs_cover_the_registry():
    # Cox takes no plain y, and cutpoints need an intercept. Both have tests of their own.
    every = {*registry.classes().values()} - {models.Ordinal}
    assert {type(part) for pair in PAIRS for part in pair[:2]} == every - {models.Cox}


@pytest.mark.parametrize(
    ("prior", "likelihood", "y"), PAIRS, ids=[type(pair[0]).__name__ for pair in PAIRS]
)
@pytest.mark.slow
def test_both_samplers_match_numpyro(prior, likelihood, y):
    call, settings = (models.sparse_glm, X, y[: len(X)]), {"prior": prior, "likelihood": likelihood}
    report = bs.validate(*call, method="gibbs", **settings)
    assert (report.verdict, report.mcmc.posterior.attrs["inference_method"]) == ("pass", "mcmc")
    # infer gives a prior with no spike to the sampler of hierarchies, so try the estimators' too.
    kind = bs.GAMPClassifier if y is zoo.LABELS or y is CLASSES else bs.GAMPRegressor
    estimator = kind(prior, likelihood, engine="gibbs", fit_intercept=False, standardize=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The counts vary")
        estimator.fit(*call[1:])
    w = report.mcmc.posterior["w"].to_numpy()
    w = w - w.mean(axis=2, keepdims=True) if y is CLASSES else w
    assert report.table["error"].max() < 0.2 and report.table["mcmc_sd"].min() > 0.01
    np.testing.assert_allclose(report.table["sd_ratio"], 1, atol=0.2)
    np.testing.assert_allclose(
        (estimator.coef_ - w.mean(axis=(0, 1))) / w.std(axis=(0, 1)), 0, atol=0.2
    )
    np.testing.assert_allclose(estimator.coef_std_ / w.std(axis=(0, 1)), 1, atol=0.2)


@pytest.mark.slow
def test_an_estimators_horseshoe_is_sampled_with_its_scales_in_any_units():
    y, weight = 1e6 * zoo.REALS, 1.0 + np.arange(zoo.M) % 2
    estimator = bs.GAMPRegressor("horseshoe").fit(zoo.X, y, sample_weight=weight)
    report = estimator.validate(zoo.X, y, sample_weight=weight)
    assert (report.method, report.verdict) == ("gibbs", "pass"), report
    assert "NUTS" in report.notes[0] and "global_scale" in report.table.index
    assert (
        bs.GAMPClassifier("horseshoe", engine="gibbs").fit(X, CLASSES[:30]).score(X, CLASSES[:30])
        > 0.6
    )


@pytest.mark.slow
def test_a_tabulated_prior_and_likelihood_match_numpyro():
    def model(X, y):
        included = sample("included", dist.Bernoulli(0.4).expand([X.shape[1]]))
        slab = sample("slab", dist.Logistic(0.3, sample("s", dist.Gamma(6, 8))).expand([4]))
        sample("y", dist.Gumbel(X @ (included * slab), 0.9), obs=y)

    report = bs.validate(model, X, zoo.REALS[: len(X)], method="gibbs")
    assert report.verdict == "pass", report
    assert "2.5% or 97.5%" in str(report)
    off = [
        x.posterior["slab"].where(x.posterior["included"] == 0) for x in (report.fast, report.mcmc)
    ]
    assert float(off[0].std()) == pytest.approx(float(off[1].std()), rel=0.1)


COPIES = np.column_stack([zoo.X, zoo.X[:, 0]])
NOISY = {"prior": models.BernoulliGaussian(0.2, 1.0), "likelihood": models.GaussianNoise(1.0)}


@pytest.fixture(scope="module")
def fit():
    table = pd.DataFrame(COPIES, columns=list("abcdefg"))
    return bs.infer(
        models.sparse_glm, table, zoo.REALS, method="gibbs", chains=3, draws=700, **NOISY
    )


def test_the_draws_are_chains_with_their_precision(fit):
    attrs, w = fit.posterior.attrs, fit.posterior["w"].to_numpy()
    assert w.shape == (3, 700, 7) and (attrs["inference_method"], attrs["converged"]) == (
        "gibbs",
        1,
    )
    r_hat, ess = r_hat_and_ess(w[..., :2], ranked=False)
    assert r_hat.max() <= attrs["r_hat"] + 0.01 < 1.06 and ess.min() > 280
    assert attrs["ess"] > 280 and 0 < attrs["inclusion_error"] < 0.03
    shares = fit.posterior["included"].mean(("chain", "draw"))
    assert abs(shares[0] - shares[6]) < 0.1 and shares[0] + shares[6] > 1


def test_credible_sets_are_the_estimators_and_are_plotted(fit):
    estimator = bs.GAMPRegressor(**NOISY, fit_intercept=False, standardize=False)
    estimator.fit(COPIES, zoo.REALS)
    sets = {tuple(members) for members in bs.credible_sets(fit, COPIES)}
    assert sets == set(map(tuple, estimator.credible_sets_)) >= {(0, 6), (1,)}
    for ax in (bs.plot.credible_sets(fit, COPIES), bs.plot.credible_sets(estimator)):
        assert {tuple(part.get_offsets()[:, 0]) for part in ax.collections} == sets
    assert "and 1 more" in ax.get_legend().get_texts()[-1].get_text()
    plt.close("all")
    with pytest.raises(ValueError, match="Pass X"):
        bs.plot.credible_sets(fit)
    with pytest.raises(ValueError, match="each of the 7 entries"):
        bs.credible_sets(fit, zoo.X)
    with pytest.raises(ValueError, match="spike-and-slab"):
        bs.credible_sets(bs.infer(zoo.closure_and_laplace), zoo.X)


@pytest.mark.parametrize(
    ("model", "settings", "methods"),
    [
        (models.spike_slab_poisson, {}, ["gibbs", "ep"]),
        (models.spike_slab_negative_binomial, {"concentration": dist.Gamma(4, 1)}, ["auto"]),
        (models.spike_slab_student_t, {"noise_scale": 0.5}, ["auto", "gamp"]),
        (models.spike_slab_multinomial, {"n_classes": 3}, ["auto"]),
    ],
)
@pytest.mark.slow
def test_ready_made_models_recover_their_own_data_under_an_offset(model, settings, methods):
    rng = np.random.default_rng(0)
    design, w = rng.normal(size=(300, 20)), np.r_[0.7, -0.7, np.zeros(18)]
    offset = design[:, 2]  # Were it dropped, feature 2 would be selected.
    z = design @ w + offset
    if "n_classes" in settings:
        offset = np.outer(offset, [1, 0, -1])
        y = (np.outer(z, [1, 0, -1]) + rng.gumbel(size=(300, 3))).argmax(axis=1)
    elif "noise_scale" in settings:
        y = z + 0.5 * rng.standard_t(4, 300)
    else:
        y = rng.poisson(np.exp(z) * (rng.gamma(4, 0.25, 300) if settings else 1))
    for method in methods:
        fit = bs.infer(
            model, design, y, method=method, offset=offset, intercept_scale=2.0, **settings
        )
        assert sorted(map(list, bs.credible_sets(fit, design))) == [[0], [1]]
        mean = fit.posterior["w"].mean(("chain", "draw")).to_numpy()
        np.testing.assert_allclose(mean if mean.ndim == 1 else (mean[0] - mean[2]) / 2, w, atol=0.2)
    assert bs.predict(model, fit, design[:5], offset=offset[:5])["y"].shape[1:] == (5,)
    with pytest.raises(ValueError, match="offset must be"):
        bs.infer(model, design, y, offset=offset[:5], **settings)


def doubts_of(work):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", bs.ApproximationWarning)
        return work(), [str(each.message) for each in caught]


@pytest.mark.parametrize("cause", ["strongly correlated", "vary"])
def test_both_front_ends_have_the_same_doubts(cause):
    design, y = probit_problem(200, 30, correlation=0.92 * (cause != "vary"))
    kind, likelihood = bs.GAMPClassifier, models.Probit()
    if cause == "vary":
        kind, likelihood = bs.GAMPRegressor, models.Poisson()
        y = np.random.default_rng(0).negative_binomial(0.3, 0.1, len(y))
    settings = {"prior": models.BernoulliGaussian(0.1, 1.0), "likelihood": likelihood}
    estimator = kind(**settings, engine="gamp", fit_intercept=False, standardize=False)
    _, ours = doubts_of(lambda: bs.infer(models.sparse_glm, design, y, method="gamp", **settings))
    _, theirs = doubts_of(lambda: estimator.fit(design, y))
    assert cause in ours[0]  # The figures differ a little, since infer's tolerance is tighter.
    ours = [text.replace("method=", "engine=") for text in ours]
    assert [re.sub(r"\d", "", x) for x in ours] == [re.sub(r"\d", "", x) for x in theirs]


@pytest.mark.parametrize("method", ["gibbs", "ep"])
def test_both_front_ends_take_hyperpriors(method):
    settings = {
        "prior": models.BernoulliGaussian(dist.Beta(8, 2), 1.0),
        "likelihood": models.GaussianNoise(dist.LogNormal(1, 0.1)),  # Far above the data's.
    }
    fit = bs.infer(models.sparse_glm, zoo.X, zoo.REALS, method=method, **settings).posterior
    estimator = bs.GAMPRegressor(**settings, engine=method, fit_intercept=False, standardize=False)
    estimator.set_params(tol=0.01 if method == "gibbs" else None).fit(zoo.X, zoo.REALS)
    mean = fit.mean(("chain", "draw"))
    np.testing.assert_allclose(estimator.inclusion_probability_, mean["included"], atol=0.07)
    np.testing.assert_allclose(estimator.coef_, mean["w"], atol=0.04)
    assert estimator.likelihood_.scale == pytest.approx(float(mean["noise_scale"]), rel=0.03)
    assert mean["noise_scale"] > 1.5
