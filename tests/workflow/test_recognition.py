import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpyro import sample
from scipy.special import logsumexp

import bayes_sparse as bs
from bayes_sparse import models
from bayes_sparse._runtime.precision import double_precision
from bayes_sparse.ppl import staging
from bayes_sparse.ppl.binding import bind
from bayes_sparse.ppl.recognition.recognise import recognise
from bayes_sparse.ppl.simulation import simulate
from tests.workflow import zoo
from tests.workflow.problems import coding_problem

# The first twelve are held to MCMC. Importance sampling is the cheaper oracle for the others.
BY_MCMC, BY_IMPORTANCE = list(zoo.SUPPORTED)[:12], list(zoo.SUPPORTED)[12:]


def recognised(model, *args, method="auto", **kwargs):
    with double_precision():
        recognition = recognise(bind(model, args, kwargs), method)
        if not hasattr(recognition, "given"):
            return recognition
        conditional = recognition.given({})
        priors = [term.prior for term in conditional.priors]
        return recognition.X, priors, conditional.observation.rows.likelihood


@pytest.mark.parametrize("name", BY_MCMC)
def test_models_in_many_styles_pass_validation(name):
    model, args, kwargs = zoo.SUPPORTED[name]
    report = bs.validate(model, *args, **kwargs)
    assert report.method == "ep"
    assert report.verdict == "pass", report


@pytest.mark.parametrize("name", [name for name in BY_IMPORTANCE if name != "vague_precisions"])
def test_more_styles_match_importance_sampling_from_the_prior(name):
    model, args, kwargs = zoo.SUPPORTED[name]
    rows = 3  # So few that draws from the prior cover the posterior.
    args = [value[:rows] for value in args]
    fit = bs.infer(model, *args, method="ep", draws=4000, **kwargs).posterior
    with double_precision():
        traced = bind(model, tuple(args), kwargs)
        prior = simulate(traced, {}, 100_000, list(traced.latent), seed=1)
        (pointwise,) = traced.log_likelihood(prior).values()
    log_weights = np.nan_to_num(pointwise.reshape(-1, rows).sum(axis=1), nan=-np.inf)
    weights = np.exp(log_weights - logsumexp(log_weights))
    assert 1 / np.sum(weights**2) > 200
    evidence = logsumexp(log_weights) - np.log(len(weights))
    assert fit.attrs["log_evidence"] == pytest.approx(evidence, abs=0.3)
    for site, values in prior.items():
        draws = fit[site].to_numpy()[0]
        for level in (0.25, 0.75):
            cut = np.quantile(draws, level, axis=0)
            exact = np.tensordot(weights, values <= cut, 1)
            np.testing.assert_allclose((draws <= cut).mean(axis=0), exact, atol=0.1, err_msg=site)


@pytest.mark.parametrize("name", zoo.NEAR_MISSES)
def test_a_near_miss_is_refused_and_its_site_named(name):
    model, args, site = zoo.NEAR_MISSES[name]
    with pytest.raises(bs.UnsupportedModel, match=f"Site '{site}'"):
        bs.infer(model, *args, method="ep")


def test_a_difference_only_where_the_posterior_lies_is_caught():
    def model(X, y):
        w = zoo.normal_weights()
        near_the_mode = jnp.abs(w - mode).max() < 0.3
        sample("y", dist.Normal(X @ w + near_the_mode, 0.2), obs=y)

    mode = np.linalg.lstsq(zoo.X, zoo.REALS)[0]
    recognised(model, zoo.X, zoo.REALS)  # Random points miss it.
    with pytest.raises(bs.UnsupportedModel, match="Site 'y'"):
        bs.infer(model, zoo.X, zoo.REALS, method="ep")


@pytest.mark.parametrize(
    ("prior", "likelihood"),
    [
        (models.BernoulliGaussian(np.linspace(0.1, 1, zoo.N), 2.0), models.Probit()),
        (models.BernoulliLaplace(0.2, 4.0), models.Logistic(label_noise=0.1)),
        (models.Laplace(2.0), models.Hinge()),
        (models.Gaussian(0.5), models.Probit(label_noise=0.05)),
        (models.GammaLaplace(2.0, 3.0), models.GaussianNoise(0.5)),
    ],
    ids=lambda part: type(part).__name__,
)
def test_our_own_models_come_back_in_closed_form(prior, likelihood):
    settings = {"prior": prior, "likelihood": likelihood, "intercept_scale": 3.0}
    X, priors, found = recognised(models.sparse_glm, zoo.X, zoo.LABELS, **settings)
    np.testing.assert_allclose(X, np.column_stack([zoo.X, np.ones(zoo.M)]))
    assert priors == [prior, models.Gaussian(3.0)]
    assert found == likelihood


@pytest.mark.parametrize(
    "prior",
    [models.ElasticNet(1.0, 2.0), models.BernoulliGaussianMixture(0.3, [0.2, 2.0], [0.7, 0.3])],
    ids=lambda prior: type(prior).__name__,
)
def test_a_table_of_our_own_prior_has_its_moments(prior):
    settings = {"prior": prior, "likelihood": models.Logistic()}
    _, (tabulated,), _ = recognised(models.sparse_glm, zoo.X, zoo.LABELS, **settings)
    h, A = np.array([0.0, 3.0, -40.0, 2000.0]), np.array([0.1, 2.0, 30.0, 1e4])
    np.testing.assert_allclose(tabulated.moments(h, A), prior.moments(h, A), rtol=2e-3, atol=1e-4)


@settings(max_examples=15)
@given(st.integers(0, 2**32 - 1), st.floats(-5, 5), st.floats(0.01, 0.99), st.floats(0.01, 100))
def test_any_data_and_settings_are_read_back(seed, log_size, sparsity, slab_scale):
    X = np.random.default_rng(seed).normal(size=zoo.X.shape) * 10**log_size
    settings = {"sparsity": sparsity, "slab_scale": slab_scale}
    found, priors, likelihood = recognised(models.spike_slab_probit, X, zoo.LABELS, **settings)
    np.testing.assert_allclose(found, X)
    assert (priors, likelihood) == ([models.BernoulliGaussian(**settings)], models.Probit())


def test_nothing_stale_is_reused_and_new_numbers_compile_nothing():
    state = {"X": zoo.X.copy(), "scale": 1.5, "bend": 0.0, "link": lambda z: z}

    def model():
        z = state["X"] @ sample("w", dist.Normal(0.0, state["scale"]).expand([zoo.N]))
        zoo.bernoulli(state["link"](z + state["bend"] * z**2), zoo.LABELS)

    recognised(model)
    compiled = staging._shared.cache_info().misses
    state["X"] *= 2
    state["scale"] = 3.0
    X, priors, _ = recognised(model)
    np.testing.assert_allclose(X, 2 * zoo.X)
    assert priors == [models.Gaussian(3.0)]
    state["bend"] = 0.1
    with pytest.raises(bs.UnsupportedModel):
        recognised(model)
    assert staging._shared.cache_info().misses == compiled
    state |= {"bend": 0.0, "link": jnp.tanh}
    with pytest.raises(bs.UnsupportedModel):
        recognised(model)


def test_constants_inside_a_jitted_helper_are_not_reused():
    for factor in (2.0, 3.0):
        helper = jax.jit(lambda w, factor=factor: (factor * zoo.X) @ w / factor**2)

        def model(helper=helper):
            zoo.bernoulli(helper(zoo.normal_weights()), zoo.LABELS)

        np.testing.assert_allclose(recognised(model)[0], zoo.X / factor)


DICTIONARY, SIGNALS = coding_problem(5, 4, 7)


def coding_by_columns(D, x, bend=0.0):
    rate = sample("lam", dist.Gamma(2.0, 1.0).expand([7, 1]))
    codes = sample("unit", dist.Laplace().expand([7, 5])) / rate
    sample("x", dist.Normal(D.T @ (codes + bend * codes**3) + 1, 0.3), obs=x.T + 1)


def test_coding_is_the_same_however_it_is_laid_out():
    settings = {"alpha": 2.0, "beta": 1.0, "noise_scale": 0.3}
    ours = bs.infer(models.gamma_laplace_coding, DICTIONARY, SIGNALS, **settings).posterior
    theirs = bs.infer(coding_by_columns, DICTIONARY, SIGNALS).posterior
    assert ours.attrs["inference_method"] == theirs.attrs["inference_method"] == "vem"
    codes = (theirs["unit"].to_numpy() / theirs["lam"].to_numpy()).swapaxes(2, 3)
    np.testing.assert_allclose(codes, ours["codes"], atol=1e-6)
    assert np.abs(codes.mean(axis=1)).max() > 0.5


def test_each_engine_refuses_the_other_kind_of_model():
    with pytest.raises(bs.UnsupportedModel, match="Site 'x'"):
        bs.infer(coding_by_columns, DICTIONARY, SIGNALS, bend=1e-3, method="vem")
    with pytest.raises(bs.UnsupportedModel, match="method='vem'"):
        bs.infer(coding_by_columns, DICTIONARY, SIGNALS, method="gamp")
    with pytest.raises(bs.UnsupportedModel, match="variational EM"):
        bs.infer(models.spike_slab_probit, zoo.X, zoo.LABELS, method="vem")


def test_a_hyperprior_in_coding_is_fixed_at_an_estimate_and_says_so():
    dictionary, signals = coding_problem(20, 12, 4)
    settings = {"alpha": 1.0, "beta": 1.0, "noise_scale": dist.HalfNormal(2.0)}
    fit = bs.infer(models.gamma_laplace_coding, dictionary, signals, **settings).posterior
    assert "fixed at an estimate" in fit.attrs["hyperparameters"]
    assert fit["noise_scale"].mean() == pytest.approx(0.3, rel=0.15)
