"""Hierarchies of Beta or Gamma numbers, against quadrature of their marginal likelihoods."""

import numpy as np
import pytest
from numpyro import distributions as dist
from numpyro import plate, sample
from scipy import stats

import bayes_sparse as bs

COUNTS = np.array([18, 17, 16, 15, 14, 14, 13, 12, 11, 11, 10, 10, 10, 9, 8, 7, 2, 0])
TRIALS = 45
LOGS = np.linspace(-6, 10, 400)
A, B = np.exp(LOGS)[:, None, None], np.exp(LOGS)[None, :, None]


def beta_binomial(y):
    a, b = sample("a", dist.LogNormal(1, 2)), sample("b", dist.LogNormal(1, 2))
    with plate("player", len(y)):
        sample("y", dist.Binomial(TRIALS, sample("rate", dist.Beta(a, b))), obs=y)


def gamma_poisson(y):
    a, b = sample("a", dist.LogNormal(1, 2)), sample("b", dist.LogNormal(1, 2))
    rate = sample("rate", dist.Gamma(a, b).expand([len(y)]))
    sample("y", dist.Poisson(TRIALS * rate), obs=y)


CASES = {
    beta_binomial: lambda: (
        stats.betabinom.logpmf(COUNTS, TRIALS, A, B),
        (A + COUNTS) / (A + B + TRIALS),
    ),
    gamma_poisson: lambda: (
        stats.nbinom.logpmf(COUNTS, A, B / (B + TRIALS)),
        (A + COUNTS) / (B + TRIALS),
    ),
}


@pytest.mark.parametrize("model", CASES)
def test_the_posterior_is_exact_and_well_mixed(model):
    log_likelihood, means = CASES[model]()
    prior = stats.norm.pdf(LOGS, 1, 2)
    mass = np.exp(log_likelihood.sum(axis=2)) * np.outer(prior, prior)
    mass /= mass.sum()

    data = bs.infer(model, COUNTS)
    posterior = data.posterior
    assert set(posterior.data_vars) == {"a", "b", "rate"}
    assert posterior.attrs["inference_method"] == "gibbs" and posterior.attrs["ess"] > 400
    rate, log_a = posterior["rate"].to_numpy(), np.log(posterior["a"].to_numpy())
    errors = rate.mean(axis=(0, 1)) - np.einsum("ij,ijk->k", mass, means)
    assert np.all(abs(errors) < 0.1 * rate.std(axis=(0, 1)))
    mean = mass.sum(axis=1) @ LOGS
    assert log_a.mean() == pytest.approx(mean, abs=0.1 * log_a.std())
    assert log_a.std() == pytest.approx(np.sqrt(mass.sum(axis=1) @ (LOGS - mean) ** 2), rel=0.1)


def test_chains_that_never_move_are_no_answer():
    def model(y):
        shape = sample("shape", dist.LogNormal(1, 1))
        rate = sample("rate", dist.Gamma(shape, 10).expand([len(y)]).to_event())
        sample("y", dist.Poisson(TRIALS * rate), obs=y)

    with pytest.raises(bs.UnsupportedModel, match="never moved"):
        bs.infer(model, COUNTS, method="gibbs")
