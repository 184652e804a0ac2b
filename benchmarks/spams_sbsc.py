"""The paper's SBSC with SPAMS as its solver: the peer for speed. It starts from our first atoms."""

import numpy as np
import spams

from bayes_sparse._runtime.arrays import Array


def weighted_lasso(X: Array, dictionary: Array, weights: Array) -> Array:
    """Codes as a sparse matrix. SPAMS halves the squared error, and takes signals as columns."""
    halves = np.array(np.broadcast_to(weights / 2, (len(X), len(dictionary))), order="C").T
    atoms = np.asfortranarray(dictionary.T)
    return spams.lassoWeighted(X.T, atoms, halves, lambda1=1.0, mode=2, numThreads=1).T


def updated_atoms(X: Array, codes: Array, atoms: Array) -> Array:
    """Equation 31 for sparse codes, then unit length."""
    used = codes.getnnz(axis=0) > 0
    codes = codes[:, used]
    fitted = np.linalg.solve((codes.T @ codes).toarray() + 1e-3 * np.eye(used.sum()), codes.T @ X)
    atoms = atoms.copy()
    atoms[used] = fitted / np.linalg.norm(fitted, axis=1, keepdims=True)
    return atoms


def paper_weights(codes: Array, noise: float) -> Array:
    """Equation 24, times 2σ²."""
    return 2 * noise / (0.01 + np.asarray(abs(codes).mean(axis=0)).ravel())


def fit_predict(
    X: Array, y: Array, X_test: Array, atoms: Array, noise: float, shared_rounds: int, rounds: int
) -> Array:
    """Learn a shared L1 dictionary from `atoms`, adapt it to each class, and classify."""
    for _ in range(shared_rounds):
        # With equal weights SPAMS has a faster routine.
        codes = spams.lasso(X.T, D=np.asfortranarray(atoms.T), lambda1=0.075, numThreads=1).T
        atoms = updated_atoms(X, codes, atoms)
    objectives = []
    for label in np.unique(y):
        own, dictionary = X[y == label], atoms
        weights = np.full(len(atoms), 2 * noise / (0.01 + 1.5 / len(atoms)))
        for _ in range(rounds):
            codes = weighted_lasso(own, dictionary, weights)
            dictionary, weights = updated_atoms(own, codes, dictionary), paper_weights(codes, noise)
        codes = weighted_lasso(X_test, dictionary, weights)
        objectives.append(np.sum((X_test - codes @ dictionary) ** 2, axis=1) + abs(codes) @ weights)
    return np.unique(y)[np.argmin(objectives, axis=0)]
