import numpy as np
import pytest

import bayes_sparse as bs
from bayes_sparse import models as m
from bayes_sparse.fitting.approximation import probit_trial


@pytest.mark.parametrize(
    ("delta", "sparsity", "T", "relative_mse", "test_error"),
    [
        (0.25, 0.01, 16, 0.0513, 0.1061),
        (0.5, 0.02, 16, 0.0451, 0.1031),
        (0.5, 0.05, 16, 0.1659, 0.1535),
        (1, 0.05, 4, 0.1118, 0.1808),
        (1, 0.2, 16, 0.2960, 0.1973),
        (2, 0.1, 100, 0.0223, 0.0573),
    ],
)
@pytest.mark.slow
def test_reference_values_and_monte_carlo(delta, sparsity, T, relative_mse, test_error):
    prior = m.BernoulliGaussian(sparsity, np.sqrt(T / sparsity))
    found = bs.state_evolution(prior, m.Probit(), delta)
    assert (found.mse / T, found.test_error) == pytest.approx((relative_mse, test_error), rel=0.01)
    assert np.all(np.diff(found.history["mse"]) < 1e-9)
    rng = np.random.default_rng(0)
    trials = np.array([probit_trial(prior, delta, 1500, rng) for _ in range(8)])
    error = np.abs(trials.mean(axis=0) - (found.mse, found.test_error))
    assert np.all(error < 3 * trials.std(axis=0, ddof=1) / np.sqrt(8))


def test_ridge_regression_has_its_closed_form():
    found = bs.state_evolution(m.Gaussian(1.0), m.GaussianNoise(0.5), 2.0)
    exact = max(np.roots([1, 2 + 0.25 - 1, -0.25]))  # m = 1 / (1 + δ / (σ² + m))
    assert (found.mse, found.test_error) == pytest.approx((exact, exact + 0.25), rel=1e-5)


@pytest.mark.parametrize(
    ("prior", "likelihood", "mode"),
    [
        (m.Laplace(0.3), m.Logistic(), "max-sum"),
        (m.Gaussian(2.0), m.Hinge(), "sum-product"),
        (m.BernoulliLaplace(0.3, 0.3), m.Probit(0.1), "sum-product"),
    ],
)
def test_a_mismatched_model_matches_monte_carlo(prior, likelihood, mode):
    truth, n, rng = m.BernoulliGaussian(0.1, 10.0), 800, np.random.default_rng(0)
    found = bs.state_evolution(
        prior, likelihood, 1.5, true_prior=truth, true_likelihood=m.Probit(), mode=mode
    )
    assert found.mse > bs.state_evolution(truth, m.Probit(), 1.5).mse
    options = {"engine": "gamp", "fit_intercept": False, "standardize": False, "tol": 1e-3}
    trials = []
    for _ in range(12):
        w = 10 * rng.normal(size=n) * (rng.random(n) < 0.1)
        X = rng.normal(size=(1200, n)) / np.sqrt(n)
        model = bs.GAMPClassifier(prior, likelihood, mode, **options)
        coef = model.fit(X, X @ w + rng.normal(size=1200) > 0).coef_[0]
        angle = np.arccos(w @ coef / np.sqrt((w @ w + n) * (coef @ coef)))
        trials.append((np.mean((coef - w) ** 2), angle / np.pi))
    error = np.abs(np.mean(trials, axis=0) - (found.mse, found.test_error))
    assert np.all(error < 3 * np.std(trials, axis=0, ddof=1) / np.sqrt(12))


@pytest.mark.parametrize(
    "prior",
    [
        m.Laplace(0.5),
        m.ElasticNet(0.5, 0.1),
        m.GammaLaplace(4.0, 5.0),
        m.BernoulliGaussianMixture(0.2, [1, 5], [0.5, 0.5]),
    ],
)
def test_with_no_data_the_error_is_the_priors_variance(prior):
    variance = 2 * 25 / 6 if isinstance(prior, m.GammaLaplace) else np.mean(prior.second_moment())
    assert bs.state_evolution(prior, m.Logistic(), 1e-6).mse == pytest.approx(variance, rel=1e-3)
    assert bs.state_evolution(prior, m.Logistic(), 2, tol=1e-4).mse < 0.7 * variance


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((m.Gaussian(1.0), m.Hinge(), 1), "true_likelihood"),
        ((m.GammaLaplace(1.0, 1.0), m.Probit(), 1), "too heavy"),
        ((m.Gaussian(), m.Probit(), 1), "needs a value for scale"),
        ((m.Gaussian(1.0), m.Probit(), -1), "delta"),
    ],
)
def test_impossible_questions_are_refused(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        bs.state_evolution(*arguments)


def test_the_figure_has_predicted_and_measured_contours():
    import matplotlib.pyplot as plt

    axes = bs.plot.state_evolution((0.5, 1), (0.1, 0.4), n_features=200, trials=1)
    assert [len(ax.collections) for ax in axes] == [2, 2]
    plt.close(axes[0].figure)
