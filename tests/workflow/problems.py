"""Seeded problems drawn from the models themselves."""

import numpy as np


def probit_problem(rows, columns, correlation=0.0, sparsity=0.1, seed=0):
    """Columns follow an AR(`correlation`) process, and the weights a spike and a unit slab."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    for j in range(1, columns):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    w = np.zeros(columns)
    active = rng.choice(columns, max(1, round(sparsity * columns)), replace=False)
    w[active] = rng.normal(size=len(active))
    return X, (X @ w + rng.normal(size=rows) > 0).astype(int)


def coding_problem(signals, features, atoms, noise=0.3, seed=0):
    """A dictionary, and signals that use the first third of its atoms."""
    rng = np.random.default_rng(seed)
    dictionary = rng.normal(size=(atoms, features))
    dictionary /= np.linalg.norm(dictionary, axis=1, keepdims=True)
    codes = rng.laplace(size=(signals, atoms)) * np.where(np.arange(atoms) < atoms / 3, 1.0, 0.05)
    return dictionary, codes @ dictionary + noise * rng.normal(size=(signals, features))
