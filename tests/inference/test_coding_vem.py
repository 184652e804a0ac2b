import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from scipy.special import gammaln, logsumexp

import bayes_sparse as bs
from bayes_sparse._runtime.precision import double_precision
from bayes_sparse.inference.coding.vem import fit_coding_vem

PRIOR = {"alpha": 1.5, "beta": 0.7}


def signals(n=30, n_atoms=12, n_features=8, noise=0.3, seed=0):
    """Only the first third of the atoms is used."""
    rng = np.random.default_rng(seed)
    D = rng.normal(size=(n_atoms, n_features))
    D /= np.linalg.norm(D, axis=1, keepdims=True)
    codes = rng.laplace(size=(n, n_atoms)) * (np.arange(n_atoms) < n_atoms / 3)
    return codes @ D + noise * rng.normal(size=(n, n_features)), D


def covariances(fit):
    return [np.linalg.inv(fit.gram + np.diag(sites)) for sites in fit.site_precision]


@pytest.mark.parametrize("noise", [0.01, 0.3, 3.0])
@pytest.mark.parametrize("prior", [PRIOR, {"alpha": 0.001, "beta": 0.001}])
def test_the_bound_rises_at_every_step(noise, prior):
    X, D = signals(noise=noise)
    fit = fit_coding_vem(X, D, **prior, noise_scale=noise)
    assert fit.converged
    assert np.all(np.diff(fit.history["bound"]) >= -1e-12 * abs(fit.bound))
    assert not fit.code_mean.any() or fit.bound > fit.history["bound"][0]


def test_the_bound_is_the_numpyro_models_expected_log_density_plus_entropy():
    import jax
    from numpyro.infer.util import log_density

    X, D = signals(n=4, n_atoms=5, n_features=3)
    fit = fit_coding_vem(X, D, **PRIOR, noise_scale=0.3)
    draws = fit.sample(np.random.default_rng(0), 100_000)
    log_q = stats.gamma(fit.gamma_shape, scale=1 / fit.gamma_rate).logpdf(draws["rate"]).sum(1)
    for i, (mean, covariance) in enumerate(zip(fit.code_mean, covariances(fit), strict=True)):
        log_q += stats.multivariate_normal(mean, covariance).logpdf(draws["codes"][:, i])
    model = (bs.models.gamma_laplace_coding, (D, X), {**PRIOR, "noise_scale": 0.3})
    with double_precision():
        log_p = np.asarray(jax.jit(jax.vmap(lambda draw: log_density(*model, draw)[0]))(draws))
    assert fit.bound == pytest.approx(np.mean(log_p - log_q), abs=4 * stats.sem(log_p - log_q))


def test_the_bound_is_just_below_the_evidence_found_by_quadrature():
    X, D, noise = np.array([[1.3], [-0.4]]), np.array([[0.8]]), 0.4
    grid, spacing = np.linspace(-6, 6, 1200, retstep=True)
    first, second = (stats.norm.logpdf(x, grid * D[0], noise) for x in X[:, 0])
    alpha, beta = PRIOR.values()
    prior = gammaln(alpha + 2) - gammaln(alpha) + alpha * np.log(beta) - np.log(4)
    prior = prior - (alpha + 2) * np.log(beta + abs(grid) + abs(grid[:, None]))
    evidence = logsumexp(first + second[:, None] + prior) + 2 * np.log(spacing)
    assert evidence - 0.2 < fit_coding_vem(X, D, **PRIOR, noise_scale=noise).bound < evidence


def test_no_gaussian_nearby_has_a_higher_bound():
    X, D = signals(n=3, n_atoms=4, n_features=3)
    fit = fit_coding_vem(X, D, **PRIOR, noise_scale=0.3, tol=1e-7)

    def bound(mean, root):
        spread = np.linalg.norm(root, axis=1)
        size = stats.foldnorm(abs(mean) / spread, scale=spread).mean()
        misfit = np.sum((X[0] - mean @ D) ** 2) + np.sum((root.T @ D) ** 2)
        return -misfit / (2 * 0.3**2) - fit.rate_mean @ size + np.linalg.slogdet(root)[1]

    mean, root = fit.code_mean[0], np.linalg.cholesky(covariances(fit)[0])
    for step in 1e-4 * np.random.default_rng(0).normal(size=(30, 5, 4)):
        assert bound(mean + step[0], root + np.tril(step[1:])) < bound(mean, root)


def test_running_out_of_steps_is_reported():
    assert not fit_coding_vem(*signals(), **PRIOR, noise_scale=0.3, max_iter=2).converged


@pytest.mark.parametrize("bad", [{"alpha": 0}, {"beta": np.nan}, {"noise_scale": -1}])
def test_bad_options_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        fit_coding_vem(*signals(), **{**PRIOR, "noise_scale": 0.3, **bad})


@settings(max_examples=60)
@given(st.data(), st.sampled_from([2.0, 1e8, 1e200]), st.sampled_from([1e-9, 0.1, 1e9]))
def test_finite_input_gives_a_finite_posterior_or_says_why(data, size, noise):
    X, D = (data.draw(arrays(float, (n, 2), elements=st.floats(-size, size))) for n in (2, 3))
    try:
        fit = fit_coding_vem(X, D, **PRIOR, noise_scale=noise, max_iter=20)
    except ValueError as error:
        assert "rescale" in str(error)
        return
    assert all(np.isfinite(draw).all() for draw in fit.sample(np.random.default_rng(0), 2).values())
