"""The samplers' shared routines, each against NumPy or a closed form."""

import numba
import numpy as np
import pytest
from scipy import sparse, special

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import at
from bayes_sparse.inference.mcmc.parts.cholesky import extend_root, solve_lower, solve_upper
from bayes_sparse.inference.mcmc.parts.leapfrog import Trajectory, integrator, new_trajectory
from bayes_sparse.inference.mcmc.parts.step_sizes import WALK_ACCEPTANCE, tuned_walk
from bayes_sparse.models.likelihoods.risk_sets import RiskSums, log_denominator, sum_exposures

path_at, sums_at = Trajectory.reader(), RiskSums.reader()


def test_a_factor_grown_by_rows_solves_the_system_even_with_a_copied_column():
    @numba.njit
    def solve(matrix, ridge, x):
        for i in range(len(x)):
            extend_root(at(matrix, 0), len(x), i, ridge)
        solve_lower(at(matrix, 0), len(x), x, len(x))
        solve_upper(at(matrix, 0), len(x), x, len(x))
        return x

    X = np.random.default_rng(0).normal(size=(9, 4))[:, [0, 1, 2, 1, 3]]
    expected = np.linalg.solve(X.T @ X + 0.01 * np.eye(5), X[0])
    np.testing.assert_allclose(solve(X.T @ X, 0.01, X[0].copy()), expected)


@routine
def toward_mean(path, mean, is_last):
    path.gradient[0] = mean - path.position[0]


def energy_error(is_split):
    """Of a path under Normal(3, 1), as a function of the number and size of its steps."""
    follow = integrator(toward_mean, is_split)

    @numba.njit
    def error(address, rng, count, step):
        path = path_at(address)
        path.position[0], path.gradient[0] = 1.0, 2.0
        kinetic_loss = follow(rng, path, count, step, path, 3.0)
        return abs(kinetic_loss + 2 - (path.position[0] - 3) ** 2 / 2), path.position[0]

    path = new_trajectory(1)
    return lambda count, step: error(path.address, np.array([7]), count, step)


def test_the_leapfrog_is_of_second_order_and_the_split_one_is_exact_for_a_unit_normal():
    plain, split = energy_error(False), energy_error(True)
    assert plain(50, 0.02)[0] / plain(100, 0.01)[0] == pytest.approx(4, rel=0.01)
    error, end = split(1, 1.0)
    assert error < 1e-12
    assert end == pytest.approx(plain(100, 0.01)[1], abs=1e-4)


@pytest.mark.parametrize("step", [1e-3, 1e3])
def test_a_walk_on_a_normal_is_tuned_to_its_rate_and_then_left_alone(step):
    for adapting in range(1, 200):
        acceptance = 2 / np.pi * np.arctan(2 / step)  # Gelman et al. 1996.
        step = tuned_walk(step, adapting, acceptance)
    assert acceptance == pytest.approx(WALK_ACCEPTANCE, abs=0.01)
    assert tuned_walk(step, 0, 1.0) == step


def test_risk_sums_take_any_shares_of_the_rows():
    @numba.njit
    def evaluate(address, z, weight):
        result = log_denominator(sums_at(address), z, weight)
        sum_exposures(sums_at(address))
        return result

    rng = np.random.default_rng(0)
    shares = rng.random((6, 8)) * (rng.random((6, 8)) < 0.7)
    continues, counts = np.array([0, 1, 1, 0, 1, 0]), rng.uniform(1, 3, 6)
    changes = shares - continues[:, None] * np.roll(shares, 1, axis=0)
    sums = RiskSums.of(sparse.coo_array(changes), continues, counts)
    z, weight = 900 + rng.normal(size=8), rng.uniform(0.5, 2, 8)
    logs = special.logsumexp(z[None], b=shares * weight, axis=1)
    assert evaluate(sums.address, z, weight) == pytest.approx(counts @ logs, rel=1e-12)
    expected = counts @ (shares * weight * np.exp(z - logs[:, None]))
    np.testing.assert_allclose(sums.risk * sums.exposure, expected)
