"""GAMP and EP against closed forms, a sum over all supports, and each other."""

import itertools

import numpy as np
import pytest
from scipy import sparse, special, stats

from bayes_sparse import models as m
from bayes_sparse.inference.engine import run
from bayes_sparse.inference.ep.engine import EP
from bayes_sparse.inference.ep.gaussian import multiply_sites
from bayes_sparse.inference.gamp.blocks import LocalBlocks
from bayes_sparse.inference.gamp.on_jax import DeviceBlock, device_design
from bayes_sparse.inference.gamp.parallel import ParallelGAMP
from bayes_sparse.inference.gamp.swept import SweptGAMP
from bayes_sparse.structure.block import Block
from bayes_sparse.structure.design import Design
from bayes_sparse.structure.layout import Layout
from bayes_sparse.structure.model import Model, Term
from bayes_sparse.structure.sparse_rows import SparseRows
from tests.glm_problems import design, probit_problem, solve_glm


def solve(X, y, prior, likelihood, engine, **options):
    return solve_glm(X, y, [Term(prior, X.shape[1])], likelihood, engine=engine, **options)


def ridge(X, y, scale, noise):
    """The exact mean, covariance and log evidence of Bayesian linear regression."""
    covariance = np.linalg.inv(X.T @ X / noise**2 + np.eye(X.shape[1]) / scale**2)
    marginal = stats.multivariate_normal(cov=scale**2 * X @ X.T + noise**2 * np.eye(len(y)))
    return covariance @ X.T @ y / noise**2, covariance, marginal.logpdf(y)


@pytest.mark.parametrize("shape", [(60, 20), (20, 60)])
def test_ep_is_exact_for_a_gaussian_model(shape):
    rng = np.random.default_rng(0)
    X, y, offset = design(rng, *shape, 0.9), rng.normal(size=shape[0]), rng.normal(size=shape[0])
    mean, covariance, evidence = ridge(X, y - offset, 0.7, 0.5)
    found = solve(X, y, m.Gaussian(0.7), m.GaussianNoise(0.5), "ep", offset=offset)
    np.testing.assert_allclose(found.mean, mean, atol=1e-9)
    np.testing.assert_allclose(found.variance, covariance.diagonal(), rtol=1e-8)
    np.testing.assert_allclose(found.covariance.variance_along(X), np.diag(X @ covariance @ X.T))
    assert found.log_evidence == pytest.approx(evidence)
    draws = found.covariance.sample(rng, 100_000)
    np.testing.assert_allclose(np.cov(draws.T), covariance, atol=0.03 * covariance.max())


def test_gamp_is_nearly_exact_for_a_large_iid_gaussian_model():
    rng = np.random.default_rng(0)
    X, y = design(rng, 300, 200), rng.normal(size=300)
    mean, covariance, evidence = ridge(X, y, 0.1, 1.0)
    found = solve(X, y, m.Gaussian(0.1), m.GaussianNoise(1.0), "gamp")
    np.testing.assert_allclose(found.mean, mean, atol=1e-3)
    np.testing.assert_allclose(found.variance, covariance.diagonal(), rtol=0.1)
    assert found.log_evidence == pytest.approx(evidence, abs=1.5)


@pytest.mark.parametrize(("engine", "correlation"), [("gamp", 0), ("ep", 0), ("ep", 0.7)])
def test_inclusion_and_evidence_match_a_sum_over_all_supports(engine, correlation):
    rng = np.random.default_rng(1)
    X = design(rng, 80, 8, correlation)
    y = X[:, [0, 3, 6]] @ [1.0, 0.3, -0.25] + rng.normal(size=80)
    supports = np.array(list(itertools.product([0, 1], repeat=8)))
    means, _, logs = zip(*(ridge(X * s, y, 1.0, 1.0) for s in supports), strict=True)
    logs = logs + stats.bernoulli.logpmf(supports, 0.3).sum(axis=1)
    found = solve(X, y, m.BernoulliGaussian(0.3, 1.0), m.GaussianNoise(1.0), engine)
    np.testing.assert_allclose(found.inclusion, special.softmax(logs) @ supports, atol=0.05)
    np.testing.assert_allclose(found.mean, special.softmax(logs) @ means, atol=0.02)
    assert found.log_evidence == pytest.approx(special.logsumexp(logs), abs=0.2)


def test_wide_sites_may_be_negative_while_the_whole_is_proper():
    rng = np.random.default_rng(0)
    X, b, d = rng.normal(size=(10, 25)), rng.normal(size=25), rng.normal(size=10)
    a, c = np.append([-0.5, 0.0], np.full(23, 20.0)), np.append(-0.05, np.ones(9))
    precision = np.diag(a) + (X.T * c) @ X
    joint = multiply_sites(X, a, b, c, d, np.full(25, 1e-5))
    covariance = np.linalg.inv(precision)
    np.testing.assert_allclose(joint.mean, covariance @ (b + d @ X), atol=1e-7)
    np.testing.assert_allclose(joint.variance, covariance.diagonal(), rtol=1e-6)
    np.testing.assert_allclose(joint.z_variance, np.diag(X @ covariance @ X.T), rtol=1e-6)
    assert joint.log_determinant == pytest.approx(np.linalg.slogdet(precision)[1])
    with pytest.raises(np.linalg.LinAlgError):
        multiply_sites(X, a - 19, b, c, d, np.full(25, 1e-5))


@pytest.mark.parametrize("engine", ["gamp", "ep"])
@pytest.mark.parametrize("shape", [(150, 50, 0.0), (100, 200, 0.0), (150, 50, 0.9), (40, 300, 0.7)])
def test_engines_converge_over_the_tuning_range(engine, shape):
    X, y, _ = probit_problem(*shape)
    for sparsity, variance in itertools.product([0.003, 0.03, 0.3, 1], [1, 4, 16, 64]):
        prior = m.BernoulliGaussian().matching(sparsity, variance / X.shape[1])
        assert solve(X, y, prior, m.Probit(), engine).converged, prior


def test_ep_says_when_the_posterior_has_too_many_modes_for_it():
    from sklearn.datasets import load_breast_cancer
    from sklearn.preprocessing import scale

    X, y = load_breast_cancer(return_X_y=True)
    X, y = scale(X), 2.0 * y - 1
    assert not solve(X, y, m.BernoulliGaussian(0.3, 0.5), m.Probit(), "ep").doubts
    (doubt,) = solve(X, y, m.BernoulliGaussian(0.03, 3.0), m.Probit(), "ep").doubts
    assert "overconfident" in str(doubt)


@pytest.fixture(scope="module")
def counts():
    """Sparse non-negative columns with a layout that centres, scales and leaves one out."""
    rng = np.random.default_rng(0)
    X = rng.poisson(0.2, (240, 60)).astype(float)
    y = np.sign(X[:, :4] @ [2, -2, 1, -1] + rng.normal(size=240))
    layout = Layout(np.arange(59), X.mean(axis=0)[:59], X.std(axis=0)[:59], True)
    return X, layout, (y, rng.uniform(0.5, 2, 240), rng.normal(0, 0.1, 240))


@pytest.mark.parametrize(
    ("prior", "likelihood", "max_sum"),
    [
        (m.BernoulliGaussian(0.1, 0.7), m.Probit(), False),
        (m.BernoulliLaplace(0.1, 2.0), m.Logistic(0.05), False),
        (m.Laplace(8.0), m.Logistic(), True),
    ],
)
def test_every_form_of_gamp_has_the_same_fixed_point(counts, prior, likelihood, max_sum):
    X, layout, rows = counts
    model = Model((Term(prior, 59), Term(m.Gaussian(3.0), 1)), likelihood, max_sum)
    dense, compressed = Design.of(X, layout), sparse.csr_array(X)
    blocks = [
        Block(SparseRows(compressed, part, layout), *(values[part] for values in rows))
        for part in np.split(np.arange(240), [70])
    ]
    engines = [
        SweptGAMP(Block(dense, *rows)),
        SweptGAMP(Block(Design.of(compressed, layout), *rows), seed=1),
        ParallelGAMP(LocalBlocks(blocks, n_jobs=2)),
        ParallelGAMP(DeviceBlock(device_design(X, layout, np.arange(240)), *rows)),
    ]
    first, *others = (run(engine, model, tol=1e-6, max_iter=1000) for engine in engines)
    assert np.abs(first.state.mean).max() > 0.3
    for other in others:
        assert other.converged
        np.testing.assert_allclose(other.state.mean, first.state.mean, atol=1e-3)
        if max_sum:
            np.testing.assert_array_equal(other.state.mean == 0, first.state.mean == 0)
            continue
        assert other.posterior().log_evidence == pytest.approx(first.posterior().log_evidence, 1e-3)
        held_out = (fit.engine.held_out(fit.state, model).p for fit in (first, other))
        np.testing.assert_allclose(*held_out, atol=2e-3)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_neighbours_that_move_together_do_not_overshoot_when_they_are_copies(form):
    rng = np.random.default_rng(0)
    X, y = np.repeat(rng.normal(size=(45, 40)), 50, axis=1), rng.normal(size=45)
    model = Model((Term(m.Gaussian(0.02), 2000),), m.GaussianNoise(1.0))
    problem = Block(Design.of(form(X), Layout.unchanged(2000)), y, 1 + 0 * y, 0 * y)
    fit = run(SweptGAMP(problem), model, tol=1e-6, max_iter=500)
    exact = X.T @ np.linalg.solve(X @ X.T + np.eye(45) / 0.02**2, y)
    np.testing.assert_allclose(fit.state.mean, exact, atol=1e-3 * np.abs(exact).max())


def test_blocks_skip_a_folds_rows_and_measure_the_scale_as_the_sweep_does(counts):
    X, layout, (y, weight, offset) = counts
    rows = (y, weight * (np.arange(240) % 3 > 0), offset)
    model = Model((Term(m.BernoulliGaussian(0.1, 0.3), 60),), m.Probit())
    block = Block(SparseRows(sparse.csr_array(X), np.arange(240), layout), *rows)
    engines = (
        SweptGAMP(Block(Design.of(X, layout), *rows)),
        ParallelGAMP(LocalBlocks([block])),
    )
    swept, parallel = (run(engine, model, tol=1e-7, max_iter=1000).state for engine in engines)
    np.testing.assert_allclose(parallel.mean, swept.mean, atol=1e-4)
    slope, _ = parallel.scale_score(model, offset)
    assert slope == pytest.approx(swept.scale_score(model, offset)[0], rel=1e-3)
    wider, narrower = (
        run(engines[0], model.using(model.prior.stretched(np.exp(t))), tol=1e-7, max_iter=1000)
        for t in (0.01, -0.01)
    )
    assert slope == pytest.approx((wider.log_evidence() - narrower.log_evidence()) / 0.02, rel=0.01)


@pytest.mark.parametrize("kind", [SweptGAMP, EP])
def test_a_weight_counts_as_copies_of_its_row(kind):
    X, y, _ = probit_problem(60, 12, sparsity=0.4)
    copies, layout = np.random.default_rng(0).integers(0, 4, 60), Layout.unchanged(12)
    model, repeated = (
        Model((Term(m.BernoulliGaussian(0.4, 1.0), 12),), m.Probit()),
        np.repeat(np.arange(60), copies),
    )
    problems = [
        Block(Design.of(X, layout), y, copies * 1.0, 0 * y),
        Block(Design.of(X, layout, repeated), y[repeated], 1.0 + 0 * repeated, 0.0 * repeated),
    ]
    first, second = (run(kind(p), model, tol=1e-7, max_iter=500).posterior() for p in problems)
    np.testing.assert_allclose(first.mean, second.mean, atol=1e-5)
    assert first.log_evidence == pytest.approx(second.log_evidence)


@pytest.mark.parametrize("kind", [SweptGAMP, EP])
def test_held_out_scores_match_refitting_without_the_row(kind):
    X, y, _ = probit_problem(120, 80, sparsity=1, scale=0.2)
    model, layout = Model((Term(m.Gaussian(0.2), 80),), m.Probit()), Layout.unchanged(80)
    fit = run(kind(Block(Design.of(X, layout), y, y * y, 0 * y)), model, tol=1e-6, max_iter=500)
    refits = [
        solve(np.delete(X, i, 0), np.delete(y, i), model.prior, m.Probit(), "ep") for i in range(15)
    ]
    exact = np.array([X[i] @ refit.mean for i, refit in enumerate(refits)])
    error = np.abs(fit.engine.held_out(fit.state, model).p[:15] - exact).mean()
    assert error < 0.2 * np.abs(X[:15] @ fit.state.mean - exact).mean()
