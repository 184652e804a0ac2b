"""Small seeded problems for the GLM engines and estimators."""

import numpy as np

from bayes_sparse.fitting.options import Options
from bayes_sparse.fitting.solve import solve
from bayes_sparse.structure.model import Model
from bayes_sparse.structure.regression import Regression


def design(rng, rows, columns, correlation=0.0):
    X = rng.normal(size=(rows, columns))
    for j in range(1, columns if correlation else 0):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    return X


def probit_problem(rows=150, columns=50, correlation=0.0, sparsity=0.1, scale=1.0, seed=0):
    """X, labels ±1, and weights drawn from the spike-and-slab prior."""
    rng = np.random.default_rng(seed)
    X = design(rng, rows, columns, correlation)
    w = scale * rng.normal(size=columns) * (rng.random(columns) < sparsity)
    return X, np.sign(X @ w + rng.normal(size=rows)), w


def planted(rows=200, columns=30, seed=0):
    """X and labels 0 and 1 that depend on the first three columns."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    return X, (X[:, :3] @ [1.5, -1.5, 1.0] + rng.normal(size=rows) > 0).astype(int)


def solve_glm(X, y, blocks, likelihood, engine, offset=0.0, seed=0, **options):
    structure = Regression.of(X, y, Model(tuple(blocks), likelihood), offset)
    return solve(structure, Options(engine, tol=3e-3, max_iter=1000, seed=seed, **options))
