from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from scipy.special import gammaln, logsumexp

from bayes_sparse.fitting.coding import solve_coding
from bayes_sparse.fitting.options import Options
from bayes_sparse.inference.coding.vem import fit_vem
from bayes_sparse.structure.coding import POSITIONS, CodingStructure

ALPHA, BETA = 1.5, 0.7


def signals(n=30, n_atoms=12, n_features=8, noise=0.3, seed=0):
    """Only the first third of the atoms is used."""
    rng = np.random.default_rng(seed)
    D = rng.normal(size=(n_atoms, n_features))
    D /= np.linalg.norm(D, axis=1, keepdims=True)
    codes = rng.laplace(size=(n, n_atoms)) * (np.arange(n_atoms) < n_atoms / 3)
    return codes @ D + noise * rng.normal(size=(n, n_features)), D


def coding(X, D, noise, alpha=ALPHA, beta=BETA):
    one, each = np.zeros(len(X), int), np.ones((1, len(D)))
    return CodingStructure(
        X, np.full(X.shape, noise**-2), D[None], one, one, alpha * each, beta * each
    )


def left_open(structure):
    """With two classes, gaps, an open dictionary, and log-normal factors on the noise and beta."""
    tables = np.zeros((2, len(POSITIONS), 4))
    tables[..., 0], tables[0, :, 1], tables[1, :, 3] = (
        stats.norm.logpdf(POSITIONS),
        POSITIONS,
        POSITIONS,
    )
    gaps = np.random.default_rng(0).random(structure.signals.shape) < 0.2
    return replace(
        structure,
        precision=structure.precision * ~gaps,
        dictionaries=0.1 * structure.dictionaries,
        classes=np.arange(len(gaps)) % 2,
        alpha=np.tile(structure.alpha, (2, 1)),
        beta=np.tile(structure.beta, (2, 1)),
        atom_scale=np.full(structure.dictionaries.shape, 0.5),
        hyperparameters=tables,
    )


def covariances(fit):
    return [root.T @ root for rows in fit.structure.batches for root in fit._roots(rows)]


@pytest.mark.parametrize("noise", [0.01, 0.3, 3.0])
@pytest.mark.parametrize("prior", [(ALPHA, BETA), (0.001, 0.001)])
@pytest.mark.parametrize("is_open", [False, True])
def test_the_bound_rises_at_every_step(noise, prior, is_open):
    structure = coding(*signals(noise=noise), noise, *prior)
    fit = fit_vem(left_open(structure), max_iter=60) if is_open else fit_vem(structure)
    bound = fit.history["bound"]
    assert fit.converged or is_open
    assert np.all(np.diff(bound) >= -1e-12 * abs(bound[-1])) and bound[-1] > bound[0]


def test_the_bound_is_the_expected_log_density_plus_the_entropy():
    structure = left_open(coding(*signals(n=12, n_atoms=3, n_features=3), 0.3))
    fit = fit_vem(structure)
    rates, codes, _, atoms = fit.sample(np.random.default_rng(0), 40_000).values()
    log_q = stats.gamma(fit.gamma_shape, scale=1 / fit.gamma_rate).logpdf(rates).sum(axis=(1, 2))
    for i, covariance in enumerate(covariances(fit)):
        log_q += stats.multivariate_normal(fit.codes.mean[i], covariance).logpdf(codes[:, i])
    for f, covariance in enumerate(fit.atoms.covariance[0]):
        log_q += stats.multivariate_normal(fit.atoms.mean[0, :, f], covariance).logpdf(
            atoms[:, 0, :, f]
        )
    noise, beta = np.exp(fit.position) * [0.3, BETA]
    terms = [
        stats.gamma.logpdf(rates, ALPHA, scale=1 / beta),
        stats.laplace.logpdf(codes, scale=1 / rates[:, structure.classes]),
        stats.norm.logpdf(atoms[:, 0], structure.dictionaries[0], 0.5),
        stats.norm.logpdf(structure.signals, codes @ atoms[:, 0], noise)
        * (structure.precision > 0),
    ]
    ratio = sum(t.sum(axis=(1, 2)) for t in terms) + stats.norm.logpdf(fit.position).sum() - log_q
    assert fit.history["bound"][-1] == pytest.approx(ratio.mean(), abs=4 * stats.sem(ratio))


def test_both_engines_against_quadrature():
    X, D, noise = np.array([[1.3], [-0.4]]), np.array([[0.8]]), 0.4
    grid, spacing = np.linspace(-6, 6, 1200, retstep=True)
    first, second = (stats.norm.logpdf(x, grid * D[0], noise) for x in X[:, 0])
    size = BETA + abs(grid) + abs(grid[:, None])
    prior = gammaln(ALPHA + 2) - gammaln(ALPHA) + ALPHA * np.log(BETA) - np.log(4)
    joint = first + second[:, None] + prior - (ALPHA + 2) * np.log(size)
    evidence, weights = logsumexp(joint) + 2 * np.log(spacing), np.exp(joint - logsumexp(joint))
    assert evidence - 0.2 < fit_vem(coding(X, D, noise)).history["bound"][-1] < evidence
    draws = solve_coding(coding(X, D, noise), Options("gibbs", draws=10_000)).draws
    assert draws["codes"][:, :, 0].mean() == pytest.approx(np.sum(weights * grid), rel=0.01)
    assert np.mean(draws["codes"][:, :, 1] ** 2) == pytest.approx(
        np.sum(weights.T * grid**2), rel=0.03
    )
    assert draws["rates"].mean() == pytest.approx(np.sum(weights * (ALPHA + 2) / size), rel=0.015)


def test_the_samplers_draws_do_not_depend_on_the_threads():
    structure = coding(*signals(n=4, n_atoms=3), 0.3)
    one, two = (solve_coding(structure, Options("gibbs", draws=20, n_jobs=n)).draws for n in (1, 2))
    np.testing.assert_array_equal(one["codes"], two["codes"])


def test_no_gaussian_nearby_has_a_higher_bound():
    X, D = signals(n=3, n_atoms=4, n_features=3)
    fit = fit_vem(coding(X, D, 0.3), tol=1e-7)
    rates = fit.gamma_shape[0] / fit.gamma_rate[0]

    def bound(mean, root):
        spread = np.linalg.norm(root, axis=1)
        size = stats.foldnorm(abs(mean) / spread, scale=spread).mean()
        misfit = np.sum((X[0] - mean @ D) ** 2) + np.sum((root.T @ D) ** 2)
        return -misfit / (2 * 0.3**2) - rates @ size + np.linalg.slogdet(root)[1]

    mean, root = fit.codes.mean[0], np.linalg.cholesky(covariances(fit)[0])
    for step in 1e-4 * np.random.default_rng(0).normal(size=(30, 5, 4)):
        assert bound(mean + step[0], root + np.tril(step[1:])) < bound(mean, root)


def test_running_out_of_steps_is_reported():
    assert not fit_vem(coding(*signals(), 0.3), max_iter=2).converged


@settings(max_examples=40, report_multiple_bugs=False)
@given(st.data(), st.sampled_from([2.0, 1e8, 1e200]), st.sampled_from([1e-9, 0.1, 1e9]))
def test_finite_input_gives_a_finite_posterior_or_says_why(data, size, noise):
    X, D = (data.draw(arrays(float, (n, 2), elements=st.floats(-size, size))) for n in (2, 3))
    for engine in (
        lambda structure: fit_vem(structure, max_iter=20).sample(np.random.default_rng(0), 2),
        lambda structure: solve_coding(structure, Options("gibbs", chains=1, draws=8)).draws,
    ):
        try:
            draws = engine(coding(X, D, noise))
        except ValueError as error:
            assert "rescale" in str(error)
        else:
            assert all(np.isfinite(draw).all() for draw in draws.values())
