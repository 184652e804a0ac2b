"""Tables, draws, the hyperparameter lattice and mixing, each against an independent answer."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from bayes_sparse import UnsupportedModel, models
from bayes_sparse.fitting import integration as hyperparameters
from bayes_sparse.models.likelihoods.tabulated import TabulatedLikelihood
from bayes_sparse.models.priors.table import tabulate
from bayes_sparse.models.priors.tabulated import TabulatedPrior
from bayes_sparse.posterior import draws
from bayes_sparse.posterior.convergence import check_mixing
from bayes_sparse.structure.model import Term
from tests.glm_problems import solve_glm
from tests.workflow.problems import probit_problem

PRIORS = {
    "student": stats.t(3, 0, 0.01),
    "cauchy far from 0": stats.cauchy(3, 1),
    "half normal": stats.halfnorm(0, 2),
    "infinite at 0": stats.gamma(0.5),
    "uniform": stats.uniform(-1, 3),
    "beta": stats.beta(2, 5),
}


def table_of(distribution):
    return tabulate(distribution.logpdf, 1, *distribution.support())


@pytest.mark.parametrize("name", PRIORS)
@pytest.mark.parametrize(("centre", "width"), [(0.3, 3.0), (0.5, 0.3), (0.2, 1e-3), (-1.5, 0.2)])
def test_a_tabulated_prior_matches_quadrature(name, centre, width):
    prior = PRIORS[name]
    low, high = np.clip([centre - 14 * width, centre + 14 * width], *prior.support())
    breaks = [point for point in (*prior.ppf([0.01, 0.5, 0.99]), centre) if low < point < high]

    def moment(k):
        def integrand(w):
            return (w - low) ** k * prior.pdf(w) * np.exp(-0.5 * ((w - centre) / width) ** 2)

        return integrate.quad(integrand, low, high, points=breaks or None, epsabs=0, epsrel=1e-8)[0]

    mass, first, second = map(moment, range(3))
    variance = second / mass - (first / mass) ** 2
    found = TabulatedPrior(table_of(prior)).moments(centre / width**2, width**-2.0)
    assert found[0] - 0.5 * (centre / width) ** 2 == pytest.approx(np.log(mass), abs=2e-3)
    assert found[1] == pytest.approx(low + first / mass, abs=5e-3 * variance**0.5)
    assert found[2] == pytest.approx(variance, rel=5e-3)


PROBIT_TABLE = TabulatedLikelihood(tabulate(stats.norm.logcdf, 1))
FAR_TABLE = TabulatedLikelihood(tabulate(stats.norm(1e4, 0.01).logpdf, 1))


@given(st.floats(-8, 8), st.floats(-1.5, 3))
def test_a_tabulated_likelihood_matches_the_closed_forms(p, log_variance):
    tau_p = 10**log_variance
    exact = models.Probit().moments(1.0, p, tau_p)
    np.testing.assert_allclose(PROBIT_TABLE.moments(0.0, p, tau_p), exact, rtol=5e-3, atol=2e-3)
    exact = models.GaussianNoise(0.01).moments(1e4, 1e4 + p, tau_p)
    found = FAR_TABLE.moments(0.0, 1e4 + p, tau_p)
    np.testing.assert_allclose(found, exact, rtol=1e-4, atol=1e-5)


def test_a_density_too_rough_for_a_table_is_refused():
    with pytest.raises(UnsupportedModel, match="too rough"):
        tabulate(lambda w: -(w**2) + np.sin(1e4 * w), 1)


@pytest.mark.parametrize(
    "prior",
    [
        models.BernoulliGaussian(np.linspace(0.1, 0.9, 8), 2.0),
        models.BernoulliGaussianMixture(0.4, [0.1, 2.0], [0.5, 0.5]),
        models.BernoulliLaplace(0.3, 2.0),
        models.Laplace(3.0),
        models.GammaLaplace(2.0, 1.0),
        models.ElasticNet(1.0, 1.0),
        TabulatedPrior(table_of(stats.halfnorm()), 0.5),
    ],
    ids=lambda prior: type(prior).__name__,
)
def test_draws_have_the_engines_marginals(prior):
    X, y = probit_problem(40, 8, sparsity=0.3)
    blocks = [Term(prior, 8)]
    posterior = solve_glm(X, 2 * y - 1, blocks, models.Probit(), engine="gamp")
    drawn = draws.draw_weights(posterior, 100_000, np.random.default_rng(0))
    deviation = np.sqrt(posterior.variance)
    assert np.all(np.abs(drawn.weights.mean(axis=0) - posterior.mean) < 0.015 * deviation)
    np.testing.assert_allclose(drawn.weights.std(axis=0), deviation, rtol=0.04)
    np.testing.assert_allclose(drawn.included.mean(axis=0), posterior.inclusion, atol=0.006)


def test_the_copula_for_many_weights_keeps_correlations(monkeypatch):
    monkeypatch.setattr(draws, "MAX_SEQUENTIAL", 0)
    X, y = probit_problem(8, 12, correlation=0.9)
    blocks = [Term(models.Gaussian(1.0), 12)]
    posterior = solve_glm(X, y, blocks, models.GaussianNoise(0.3), engine="ep")
    drawn = draws.draw_weights(posterior, 50_000, np.random.default_rng(0))
    exact = np.linalg.inv(X.T @ X / 0.09 + np.eye(12))
    np.testing.assert_allclose(np.cov(drawn.weights.T), exact, atol=0.015)


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_the_lattice_integrates_a_skewed_and_narrow_density(dimension):
    mixing = np.tril(np.full((dimension, dimension), 0.3)) * [1, 0.05, 1][:dimension]
    parts = stats.loggamma(3)

    def solve(position):
        return parts.logpdf(np.linalg.solve(mixing, position - 4)).sum(), None

    lattice = hyperparameters.integrate(solve, dimension)
    standard = np.linalg.solve(mixing, (lattice.positions - 4).T)
    mean = standard @ lattice.probabilities
    np.testing.assert_allclose(mean, parts.mean(), atol=0.04)
    deviation = np.sqrt((standard - mean[:, None]) ** 2 @ lattice.probabilities)
    np.testing.assert_allclose(deviation, parts.std(), rtol=0.06)


def test_a_constant_is_no_failure_but_a_stuck_chain_is():
    good = np.random.default_rng(0).normal(size=(4, 500, 3))
    good[..., 0] = 0
    assert check_mixing({"w": good}).mixed
    stuck = np.zeros((4, 500), dtype=int)
    stuck[0] = 1
    mixing = check_mixing({"w": good, "included": stuck})
    assert not mixing.mixed
    assert mixing.r_hat_site == "included"
