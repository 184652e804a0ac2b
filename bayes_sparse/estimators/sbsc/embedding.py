"""The space in which SBSC codes a sample: centred, partly whitened, and on the unit sphere."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.cluster import Rows, stack_rows
from bayes_sparse._runtime.shapes import floats
from bayes_sparse._runtime.threads import single_threaded_blas, thread_map
from bayes_sparse.inference.coding.lasso import dense, row_blocks, row_lengths, typical_length

_POWER = 0.4  # 0.5 would whiten fully.
_FLOOR = 0.3  # Variances below this share of the average are hardly changed.
_MAX_DIRECTIONS = 256
_ROWS_AT_ONCE = 2048
_OUTLIER = 100.0  # Times the median distance from the centre.


@dataclass(frozen=True)
class Embedding:
    """Subtract `mean`, scale each of `directions` by its gain, append `offset`, and normalise.

    A code sees only a row's direction. The constant feature turns length into direction too.
    """

    mean: Annotated[Array, floats("features")]
    directions: Annotated[Array, floats("directions", "features")]  # Orthonormal.
    gains: Annotated[Array, floats("directions")]
    offset: float

    def __call__(self, X: Matrix) -> Matrix:
        return self.with_lengths(X)[0]

    def with_lengths(self, X: Matrix) -> tuple[Matrix, Array]:
        """The unit rows, and the lengths they had."""
        X = self.whitened(X)
        lengths = np.hypot(row_lengths(X), self.offset)
        lengths[lengths == 0] = 1.0
        constant = np.full((len(lengths), 1), self.offset)
        if sparse.issparse(X):
            X = sparse.hstack([X, sparse.csr_array(constant)], "csr")
            X.data /= np.repeat(lengths, np.diff(X.indptr))
        else:
            X = np.hstack([X, constant])
            X /= lengths[:, None]
        return X, lengths

    def on_threads(self, X: Matrix, n_jobs: int | None) -> Matrix:
        blocks = row_blocks(X.shape[0], _ROWS_AT_ONCE)
        return stack_rows(thread_map(lambda rows: self(X[rows]), blocks, n_jobs))

    def undone(self, rows: Array) -> "Embedding":
        """From embedded rows like these to what they would have been without whitening."""
        directions, gains = np.pad(self.directions, ((0, 0), (0, 1))), 1 / self.gains
        if len(gains):  # The constant keeps its size beside the rest.
            after, before = (row_lengths(A) for A in (self.in_input_space(rows), rows[:, :-1]))
            directions = np.vstack([directions, np.arange(rows.shape[1]) == len(self.mean)])
            gains = np.append(gains, typical_length(after) / typical_length(before))
        return Embedding(np.zeros(rows.shape[1]), directions, gains, 0.0)

    def whitened(self, X: Matrix) -> Matrix:
        if len(self.gains) == 0 and not self.mean.any():
            return X
        return self._scaled(dense(X) - self.mean, self.gains)

    def in_input_space(self, atoms: Array) -> Array:
        """Atoms as differences from the mean, in the user's features."""
        return self._scaled(atoms[:, :-1].copy(), 1 / self.gains)

    def _scaled(self, X: Array, gains: Array) -> Array:
        with single_threaded_blas():
            X += X @ self.directions.T * (gains - 1) @ self.directions
        return X


def fit_embedding(
    rows: Rows, labels: Array, among: Array, n_features: int, whiten: bool | str, seed: int
) -> Embedding:
    """Estimate the embedding from a sample of the given rows, where those rows are."""
    size = 4096 if n_features <= 1024 else 1024  # Keeps the eigenproblem within 1024².
    sample = np.sort(np.random.default_rng(seed).permutation(among)[:size])
    return rows.run([(partial(_estimate, labels=labels[sample], whiten=whiten), [sample])])[0]


def _estimate(X: Matrix, labels: Array, whiten: bool | str) -> Embedding:
    plain = Embedding(np.zeros(X.shape[1]), np.empty((0, X.shape[1])), np.empty(0), 0.0)
    if not whiten or (whiten == "auto" and sparse.issparse(X)):
        lengths = row_lengths(X)
        typical = typical_length(lengths)
        all_alike = np.mean((lengths > 0) & (np.abs(lengths - typical) > 1e-3 * typical)) < 0.01
        return replace(plain, offset=0.0 if all_alike else typical)
    X = dense(X)
    distance = row_lengths(X - np.median(X, axis=0))
    ordinary = distance <= _OUTLIER * typical_length(distance)
    X, labels = X[ordinary], labels[ordinary]
    embedding = Embedding(X.mean(axis=0), *_within_class_directions(X, labels), 0.0)
    return replace(embedding, offset=typical_length(row_lengths(embedding.whitened(X))) / 2)


def _within_class_directions(X: Array, labels: Array) -> tuple[Array, Array]:
    """The directions in which classes vary most, and gains that damp them."""
    deviations, classes = X.copy(), np.unique(labels)
    for label in classes:
        deviations[labels == label] -= X[labels == label].mean(axis=0)
    n_rows, n_features = X.shape
    if (size := np.abs(deviations).max()) <= 1e-14 * np.abs(X).max():
        return np.empty((0, n_features)), np.empty(0)
    deviations /= size
    is_wide = n_features > n_rows
    gram = deviations @ deviations.T if is_wide else deviations.T @ deviations
    variances, vectors = np.linalg.eigh(gram)
    # With few rows for each feature the variances are mostly chance, so the floor rises.
    floor = variances.sum() * (_FLOOR / n_features + 1 / (n_rows - len(classes)))
    kept = np.flatnonzero(variances > 1e-6 * floor)[-_MAX_DIRECTIONS:]
    directions = vectors[:, kept].T
    if is_wide:
        directions = directions @ deviations / np.sqrt(variances[kept, None])
    largest_left_out = max(variances[kept[0] - 1], 0) if kept[0] else 0.0
    gains = ((floor + largest_left_out) / (floor + variances[kept])) ** _POWER
    return np.ascontiguousarray(directions), gains
