"""A sparse design read by rows, straight from the user's matrix."""

from dataclasses import dataclass

import numpy as np

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.jit import kernel
from bayes_sparse.inference.design import Layout


@dataclass(frozen=True)
class SparseRows:
    """Some rows of a CSR matrix seen through a layout, with nothing copied.

    The kernels work in the matrix's own columns; scaling and centring act on vectors of length N.
    """

    X: Matrix
    rows: Array
    layout: Layout

    def project(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """X mean and X² variance."""
        layout, n = self.layout, len(self.layout.columns)
        w, v = mean[:n] / layout.scale, variance[:n] / layout.scale**2
        spread = self._spread(w, v, -2 * layout.centre * v)
        sums = _project(*self._stored, self.rows, spread)
        sums[0] += mean[n:].sum() - layout.centre @ w
        sums[1] += variance[n:].sum() + layout.centre**2 @ v
        return sums[0], np.maximum(sums[1], 0)

    def times(self, directions: Array) -> Array:
        """X times each of two directions."""
        layout, n = self.layout, len(self.layout.columns)
        w = directions[:, :n] / layout.scale
        shift = directions[:, n:].sum(axis=1) - w @ layout.centre
        return _times(*self._stored, self.rows, self._spread(*w)) + shift[:, None]

    def gather(self, vectors: Array) -> Array:
        """Xᵀ times the first of three vectors (3, M), and X²ᵀ times the other two."""
        layout, totals = self.layout, vectors.sum(axis=1, keepdims=True)
        sums = np.zeros((self.X.shape[1], 4))
        sums[layout.columns, 3] = 2 * layout.centre
        _gather(*self._stored, self.rows, vectors, sums)
        sums = sums[layout.columns, :3].T
        sums[0] = (sums[0] - layout.centre * totals[0]) / layout.scale
        sums[1:] = (sums[1:] + layout.centre**2 * totals[1:]) / layout.scale**2
        return np.hstack([sums, totals]) if layout.intercept else sums

    def squares(self, weight: Array) -> Array:
        return self.gather(np.stack([weight] * 3))[1]

    def _spread(self, *vectors: Array) -> Array:
        spread = np.zeros((self.X.shape[1], len(vectors)))
        spread[self.layout.columns] = np.column_stack(vectors)
        return spread

    @property
    def _stored(self) -> tuple[Array, Array, Array]:
        # Unsigned indices spare each access numba's check for a negative index.
        indices = self.X.indices
        return self.X.indptr, indices.view(f"u{indices.itemsize}"), self.X.data


@kernel
def _project(indptr: Array, indices: Array, data: Array, rows: Array, spread: Array) -> Array:
    sums = np.empty((2, len(rows)))
    for position, i in enumerate(rows):
        z = tau_p = 0.0
        for k in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            x, j = data[k], indices[k]
            z += x * spread[j, 0]
            tau_p += x * (x * spread[j, 1] + spread[j, 2])
        sums[0, position], sums[1, position] = z, tau_p
    return sums


@kernel
def _times(indptr: Array, indices: Array, data: Array, rows: Array, spread: Array) -> Array:
    sums = np.empty((2, len(rows)))
    for position, i in enumerate(rows):
        first = second = 0.0
        for k in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            first += data[k] * spread[indices[k], 0]
            second += data[k] * spread[indices[k], 1]
        sums[0, position], sums[1, position] = first, second
    return sums


@kernel
def _gather(
    indptr: Array, indices: Array, data: Array, rows: Array, vectors: Array, sums: Array
) -> None:
    """Add into the first three entries of each row of `sums`. The fourth holds twice the centre."""
    for position, i in enumerate(rows):
        first, second, third = vectors[0, position], vectors[1, position], vectors[2, position]
        for k in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            x, j = data[k], indices[k]
            square = x * (x - sums[j, 3])
            sums[j, 0] += x * first
            sums[j, 1] += square * second
            sums[j, 2] += square * third
