"""What a table prints must not depend much on the seed, and a short run must say what failed."""

import numpy as np
import pytest
from sklearn.datasets import load_diabetes

import bayes_sparse as bs
from bayes_sparse.inference.mcmc.selection.precision import Precision
from bayes_sparse.posterior.convergence import USUAL, check_mixing


def test_interval_limits_hardly_vary_with_the_seed():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    tables = [bs.GAMPRegressor(random_state=seed).fit(X, y).summary() for seed in range(12)]
    limits = np.array([table[["lower", "upper"]].T for table in tables])
    errors = abs(limits - limits.mean(axis=0)) / tables[0]["sd"].to_numpy()
    assert np.median(errors.max(axis=(1, 2))) < 0.15


@pytest.mark.parametrize(
    ("inclusion_error", "mean_error", "named"),
    [(0.02, 0.09, "a standardised weight"), (0.05, 0.05, "an inclusion probability")],
)
def test_a_short_run_names_only_the_figure_that_failed(inclusion_error, mean_error, named):
    draws = np.random.default_rng(0).normal(size=(4, 100, 1))
    precision = Precision(check_mixing({"w": draws}, USUAL), inclusion_error, mean_error, 0.035)
    text = str(precision.doubt())
    assert precision.shortfall > 1
    assert f"{named} has a Monte Carlo error" in text
    assert text.count("(limit") == 1 and "ESS" not in text
