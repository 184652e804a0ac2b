import re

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
from bayes_sparse.inference.mcmc.scales import engine, schemes
from bayes_sparse.ppl.binding import bind
from bayes_sparse.ppl.recognition.recognise import recognise
from bayes_sparse.ppl.simulation import log_likelihood, simulate
from bayes_sparse.structure.stated import StatedLikelihood
from tests.workflow import zoo
from tests.workflow.problems import coding_problem

# A few are held to MCMC. Importance sampling is the cheaper oracle for the others.
BY_MCMC = ["plates_and_probit_logits", "pandas_and_unknown_noise", "closure_and_laplace"]
BY_IMPORTANCE = sorted(zoo.SUPPORTED.keys() - {*BY_MCMC, "vague_precisions"})
ROWS = 3  # So few that draws from the prior cover the posterior.


def recognised(model, *args, **kwargs):
    with double_precision():
        structure = recognise(bind(model, args, kwargs), "ep").regression
    priors = [block.prior for block in structure.model.terms]
    return structure.data.X, priors, structure.model.likelihood


def weighted_prior_draws(model, args, kwargs):
    """The draws, their weights and the log evidence."""
    with double_precision():
        traced = bind(model, tuple(args), kwargs)
        prior = simulate(traced, {}, 100_000, list(traced.latent), seed=1)
        terms = log_likelihood(traced, prior, scaled=True).values()
    log_weights = sum(np.nan_to_num(x.reshape(len(x), -1).sum(axis=1), nan=-np.inf) for x in terms)
    weights = np.exp(log_weights - logsumexp(log_weights))
    assert 1 / np.sum(weights**2) > 200
    return prior, weights, logsumexp(log_weights) - np.log(len(weights))


def with_exact_normal_weights(prior, X, y):
    """For the horseshoe in noise units, where prior draws seldom fit as well as a small noise asks.

    The scales are weighted with `raw` integrated out, and `raw` is drawn given them.
    """
    sigma, cap, tau, b = (prior[site][:, None] for site in ("sigma", "cap", "tau", "b"))
    wide = sigma * tau * prior["local"]
    A = X * np.sqrt(cap * wide**2 / (cap + wide**2))[:, None]
    covariance = A @ A.transpose(0, 2, 1) + sigma[..., None] ** 2 * np.eye(len(y))
    noise = sigma * np.random.default_rng(0).normal(size=(len(b), len(y)))
    missed = y - b - np.einsum("dij,dj->di", A, prior["raw"]) - noise
    solved = np.linalg.solve(covariance, np.stack([y - b, missed], axis=2))
    logs = -(np.linalg.slogdet(covariance)[1] + np.sum((y - b) * solved[..., 0], axis=1)) / 2
    raw = prior["raw"] + np.einsum("dij,di->dj", A, solved[..., 1])
    return prior | {"raw": raw}, np.exp(logs - logsumexp(logs))


def assert_same_quartiles(fit, prior, weights, atol):
    for site, values in prior.items():
        draws = fit[site].to_numpy().reshape(-1, *values.shape[1:])
        for level in (0.25, 0.75):
            cut = np.quantile(draws, level, axis=0)
            exact = np.tensordot(weights, values <= cut, 1)
            np.testing.assert_allclose((draws <= cut).mean(axis=0), exact, atol=atol, err_msg=site)


@pytest.mark.parametrize("name", BY_MCMC)
@pytest.mark.slow
def test_models_in_many_styles_pass_validation(name):
    model, args, kwargs = zoo.SUPPORTED[name]
    report = bs.validate(model, *args, method="ep", **kwargs)
    doubtful = report.checks.query("verdict != 'pass'")["verdict"].to_dict()
    # That posterior is skewed: a weight's 97.5% quantile is 4.7, and EP's is 4.35.
    expected = {"largest error of a 2.5% or 97.5% quantile": "warn"}
    assert doubtful == (expected if name == "closure_and_laplace" else {}), report
    assert report.verdict == ("warn" if doubtful else "pass")
    exact = bs.validate(model, *args, method="gibbs", reference=report.mcmc, **kwargs)
    assert exact.verdict == "pass", exact


@pytest.mark.filterwarnings("ignore:EP weighs the columns of a category")
@pytest.mark.filterwarnings("ignore:The log density of site 'y' is not concave")
@pytest.mark.parametrize("name", BY_IMPORTANCE)
@pytest.mark.slow
def test_more_styles_match_importance_sampling_from_the_prior(name):
    model, args, kwargs = zoo.SUPPORTED[name]
    args, kwargs = [x[:ROWS] for x in args], {key: x[:ROWS] for key, x in kwargs.items()}
    prior, weights, evidence = weighted_prior_draws(model, args, kwargs)
    fit = bs.infer(model, *args, method="ep", draws=4000, **kwargs).posterior
    assert fit.attrs["log_evidence"] == pytest.approx(evidence, abs=0.3)
    assert_same_quartiles(fit, prior, weights, atol=0.1)
    fit = bs.infer(model, *args, method="gibbs", **kwargs).posterior
    assert_same_quartiles(fit, prior, weights, atol=0.07)


@pytest.mark.parametrize("name", zoo.HIERARCHIES)
@pytest.mark.slow
def test_both_schemes_of_the_sampler_match_importance_sampling(name, monkeypatch):
    model, args, kwargs = zoo.HIERARCHIES[name]
    args = [x[: ROWS + 1] for x in args]
    prior, weights, _ = weighted_prior_draws(model, args, kwargs)
    if name == "regularised_horseshoe_in_noise_units":
        prior, weights = with_exact_normal_weights(prior, *args)
    assert_same_quartiles(bs.infer(model, *args, draws=2000).posterior, prior, weights, atol=0.05)
    monkeypatch.setattr(engine, "choose", schemes.PiecewiseScheme)
    assert_same_quartiles(bs.infer(model, *args, draws=2000).posterior, prior, weights, atol=0.05)


@pytest.mark.parametrize("name", zoo.NEAR_MISSES)
def test_a_near_miss_is_refused_with_its_site_and_a_remedy(name):
    model, args, site = zoo.NEAR_MISSES[name]
    explanation = bs.explain(model, *args)
    assert not explanation.recognised
    assert re.fullmatch(f"Site '{site}' [^.]+\\. [A-Z].+\\.", explanation.reason), (
        explanation.reason
    )
    with pytest.raises(bs.UnsupportedModel, match=f"Site '{site}'"):
        bs.infer(model, *args, method="gibbs")


@pytest.mark.parametrize("name", zoo.ALMOST)
def test_a_near_miss_of_a_closed_form_is_not_taken_for_it(name):
    model, closed_form = zoo.ALMOST[name]
    explanation = bs.explain(model, zoo.X, zoo.LABELS)
    assert "gibbs" in explanation.methods
    if closed_form in ("Logistic", "Probit", "GaussianNoise"):
        assert type(recognised(model, zoo.X, zoo.LABELS)[2]) is StatedLikelihood
    else:
        assert "'w'" in explanation.refusals["ep"]


@pytest.mark.parametrize("where", ["everywhere", "near the posterior"])
def test_verification_catches_a_wrong_reading(where, monkeypatch):
    def by_name_alone(closed):  # The planted fault: any function of this name passes for JAX's.
        name = getattr(closed, "jaxpr", closed).debug_info.func_name
        return name if name == "log_ndtr" else None

    monkeypatch.setattr("bayes_sparse.ppl.graph.tape._known_name", by_name_alone)

    def log_ndtr(z):
        return jax.scipy.special.log_ndtr(z) + (where == "everywhere" or jnp.abs(z - 40) < 1)

    impostor = jax.custom_jvp(log_ndtr)
    impostor.defjvps(lambda tangent, value, z: tangent)

    def model():
        w = sample("w", dist.Normal(0, 100).expand([2]))
        sample("y", dist.Normal(w + impostor(w), 0.1), obs=np.array([40.0, 40.0]))

    assert bs.explain(model).recognised == (where != "everywhere")
    with pytest.raises(bs.UnsupportedModel, match="Site 'y' was not read correctly"):
        bs.infer(model, method="gibbs")


@pytest.mark.parametrize(
    ("prior", "likelihood"),
    [
        (models.BernoulliGaussian(np.linspace(0.1, 1, zoo.N), 2.0), models.Probit()),
        (models.BernoulliLaplace(0.2, 4.0), models.Logistic(label_noise=0.1)),
        (models.Laplace(2.0), models.Hinge()),
        (models.Gaussian(0.5), models.Probit(label_noise=0.05)),
        (models.GammaLaplace(2.0, 3.0), models.GaussianNoise(0.5)),
        (models.Horseshoe(0.1, 2.0), models.Logistic()),
    ],
    ids=lambda part: type(part).__name__,
)
def test_our_own_models_come_back_in_closed_form(prior, likelihood):
    settings = {"prior": prior, "likelihood": likelihood, "intercept_scale": 3.0}
    X, priors, found = recognised(models.sparse_glm, zoo.X, zoo.LABELS, **settings)
    scale = X[0, 0] / zoo.X[0, 0]  # A known scale moves into the design.
    np.testing.assert_allclose(X, np.column_stack([scale * zoo.X, np.full(zoo.M, 3)]))
    assert (type(priors[0]), priors[1]) == (type(prior), models.Gaussian(1.0))
    np.testing.assert_allclose(priors[0].stretched(scale).theta(), prior.theta())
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
    np.testing.assert_allclose(found, X * slab_scale)
    assert (priors, likelihood) == ([models.BernoulliGaussian(sparsity, 1.0)], models.Probit())


def test_nothing_stale_is_reused():
    state = {"X": zoo.X.copy(), "scale": 1.5, "link": lambda z: z}

    def model():
        z = state["X"] @ sample("w", dist.Normal(0.0, state["scale"]).expand([zoo.N]))
        zoo.bernoulli(state["link"](z), zoo.LABELS)

    np.testing.assert_allclose(recognised(model)[0], 1.5 * zoo.X)
    state["X"] *= 2
    state["scale"] = 3.0
    np.testing.assert_allclose(recognised(model)[0], 6 * zoo.X)
    state["link"] = jnp.abs
    with pytest.raises(bs.UnsupportedModel):
        recognised(model)


def test_solving_a_model_again_on_other_data_compiles_nothing_with_xla(caplog):
    model, args, _ = zoo.HIERARCHIES["ordinal"]
    bs.infer(model, args[0][:37], args[1][:37], draws=10)
    with jax.log_compiles():
        bs.infer(model, args[0][1:38], args[1][:37], draws=10)
        assert "Compiling" not in caplog.text
        jnp.sin(np.ones((37, 41, 3)))
    assert "Compiling" in caplog.text


@pytest.mark.parametrize("name", [*zoo.SUPPORTED, *zoo.HIERARCHIES, *zoo.NEAR_MISSES][::4])
def test_numpy_runs_a_traced_function_as_xla_does(name):
    model, args, kwargs = (zoo.NEAR_MISSES | zoo.SUPPORTED | zoo.HIERARCHIES)[name]
    with double_precision():
        traced = bind(model, args, kwargs if isinstance(kwargs, dict) else {})
        rng = np.random.default_rng(0)
        point = {
            site: x + rng.uniform(0, 0.3, x.shape) * (x.dtype.kind == "f")
            for site, x in traced.start.items()
        }
        point = {site: x.astype(traced.start[site].dtype) for site, x in point.items()}
        ours, theirs = traced.tape(traced.inputs(point))[0], traced.staged(traced.inputs(point))[0]
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-6), ours, theirs)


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
