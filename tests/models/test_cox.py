"""The partial likelihood in NumPy, in JAX and in the sampler's kernel, against its definition."""

import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy import stats
from scipy.optimize import approx_fprime
from scipy.special import logsumexp

import bayes_sparse as bs
from bayes_sparse._runtime.precision import double_precision
from bayes_sparse.estimators.survival.follow_up import FollowUp
from bayes_sparse.models.likelihoods.risk_sets import RiskSets
from bayes_sparse.structure.block import Block
from tests.survival_problems import cohort, log_partial_likelihood


@pytest.mark.parametrize("seed", range(8))
def test_rows_add_up_to_the_partial_likelihood_and_have_its_slopes(seed):
    X, y = cohort(seed, n=25, is_plain=seed == 0)
    weight, z = np.random.default_rng(seed).integers(1, 4, 25), 3 * X[:, 2] + 40 * seed
    likelihood = bs.models.Cox(RiskSets.of(*FollowUp.of(y).arrays()))
    block = Block(None, np.zeros(25), 1.0 * weight, np.zeros(25))
    value, slope, _ = block.derivatives(likelihood, z[None])
    other = block.log_densities(likelihood, X[None, None, :, 0])[0] @ weight
    expected = log_partial_likelihood(np.array([z, X[:, 0]]), y, weight)
    assert value.sum() - other == pytest.approx(expected[0] - expected[1], rel=1e-8)
    slopes = approx_fprime(z - z.mean(), log_partial_likelihood, 1e-7, y, weight)
    np.testing.assert_allclose(slope[0], slopes, atol=1e-4)


@pytest.mark.parametrize("y", [-5.0, -0.01, 0.01, 2.0])
def test_moments_given_the_baseline_match_quadrature(y):
    z = np.linspace(-15, 15, 60_001)
    logs = (y > 0) * z - abs(y) * np.exp(z) + stats.norm.logpdf(z, 0.4, 1.2)
    mass = np.exp(logs - logsumexp(logs))
    mean, variance = mass @ z, mass @ z**2 - (mass @ z) ** 2
    expected = logsumexp(logs, b=z[1] - z[0]), (mean - 0.4) / 1.44, (1 - variance / 1.44) / 1.44
    found = bs.models.Cox().moments(np.array([y]), np.array([0.4]), np.array([1.44]))
    np.testing.assert_allclose(np.ravel(found), expected, atol=1e-4)


def test_the_numpyro_function_has_the_partial_likelihood():
    X, y = cohort(n=40)
    w, given = np.arange(6) / 3, {"entry": y["entry"], "strata": y["strata"]}
    with double_precision():
        values = {"included": np.ones(6), "slab": w}
        trace = log_density(bs.models.spike_slab_cox, (X, y["time"], y["event"]), given, values)[1]
    assert float(trace["y"]["fn"].log_factor) == pytest.approx(log_partial_likelihood(X @ w, y))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"time": [1, -1, 2]}, "negative"),
        ({"event": [0, 0, 0]}, "at least one"),
        ({"event": [1, 2, 2]}, "censored"),
        ({"entry": [0, 2, 0]}, "before its time"),
        ({"strata": [0, 1]}, "shape"),
    ],
)
def test_the_numpyro_function_refuses_impossible_follow_up(change, message):
    with pytest.raises(ValueError, match=message):
        bs.models.spike_slab_cox(np.eye(3), **{"time": [1, 2, 3], "event": [1, 0, 1]} | change)
