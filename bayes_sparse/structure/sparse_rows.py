"""A sparse design read by rows, straight from the user's matrix.

The kernels work in the matrix's own columns, on a table with four numbers for each. One vector
operation then serves a stored entry, which takes a third less time than scalar code. Scaling and
centring act on the table, never on the matrix.
"""

from dataclasses import dataclass

import numpy as np

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.jit import kernel, routine
from bayes_sparse._runtime.lanes import aligned_zeros, lane, load, prefetch, store
from bayes_sparse.structure.layout import Layout

WIDTH = 4
AHEAD = 96  # The entries of a coming row that are fetched early.


@dataclass(frozen=True)
class SparseRows:
    """Some rows of a CSR matrix seen through a layout, with nothing copied."""

    X: Matrix
    rows: Array
    layout: Layout

    def project(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """X mean and X² variance."""
        layout, n = self.layout, len(self.layout.columns)
        w, v = mean[:n] / layout.scale, variance[:n] / layout.scale**2
        z, cross, square = self._products(w, -2 * layout.centre * v, v)
        tau_p = square + cross + (variance[n:].sum() + layout.centre**2 @ v)
        return z + (mean[n:].sum() - layout.centre @ w), np.maximum(tau_p, 0)

    def times(self, directions: Array) -> Array:
        """X times each of two directions."""
        layout, n = self.layout, len(self.layout.columns)
        first, second = w = directions[:, :n] / layout.scale
        shift = directions[:, n:].sum(axis=1) - w @ layout.centre
        return self._products(first, second, second)[:2] + shift[:, None]

    def gather(self, vectors: Array) -> Array:
        """Xᵀ times the first of three vectors (3, M), and X²ᵀ times the other two."""
        layout = self.layout
        sums = np.repeat(vectors.sum(axis=1, keepdims=True), len(layout.columns) + 1, axis=1)
        placed = (layout.columns, layout.centre, layout.scale)
        _gather(self._stored, self.rows, placed, vectors, self._table(), sums)
        return sums if layout.intercept else sums[:, :-1]

    def gram_diagonal(self, weight: Array) -> Array:
        return self.gather(np.stack([weight] * 3))[1]

    def _products(self, *vectors: Array) -> Array:
        """The stored rows times each of the first two vectors, and their squares times a third."""
        return _products(self._stored, self.rows, self.layout.columns, vectors, self._table())

    def _table(self) -> Array:
        return aligned_zeros((self.X.shape[1], WIDTH))

    @property
    def _stored(self) -> tuple[Array, Array, Array]:
        # Unsigned indices spare each access numba's check for a negative index.
        indices = self.X.indices
        return self.X.indptr, indices.view(f"u{indices.itemsize}"), self.X.data


@routine
def _look_ahead(stored: tuple[Array, ...], rows: Array, position: int) -> None:
    """A fold skips rows, and the processor cannot guess where the next ones lie."""
    indptr, indices, data = stored
    start = indptr[rows[min(position + 2, len(rows) - 1)]]
    for k in range(0, AHEAD, 16):
        prefetch(indices, start + k)
        prefetch(data, start + k)
        prefetch(data, start + k + 8)


@kernel
def _products(
    stored: tuple[Array, ...], rows: Array, columns: Array, vectors: tuple[Array, ...], table: Array
) -> Array:
    indptr, indices, data = stored
    for n, j in enumerate(columns):
        table[j, 0], table[j, 1], table[j, 2] = vectors[0][n], vectors[1][n], vectors[2][n]
    sums, zeros = np.empty((3, len(rows))), np.zeros(WIDTH)
    for position, i in enumerate(rows):
        _look_ahead(stored, rows, position)
        linear = square = load(zeros, 0, WIDTH)
        for k in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            x = np.float64(data[k])
            product = load(table, np.uint64(WIDTH) * indices[k], WIDTH) * x
            linear, square = linear + product, square + product * x
        sums[0, position], sums[1, position] = lane(linear, 0), lane(linear, 1)
        sums[2, position] = lane(square, 2)
    return sums


@kernel
def _gather(
    stored: tuple[Array, ...],
    rows: Array,
    placed: tuple[Array, ...],
    vectors: Array,
    table: Array,
    sums: Array,
) -> None:
    """`sums` comes holding each vector's total, which is all that centring needs."""
    indptr, indices, data = stored
    columns, centre, scale = placed
    for n, j in enumerate(columns):
        table[j, 3] = 2 * centre[n]
    unit = np.zeros(2 * WIDTH)
    unit[2] = 1
    first, second, third = load(unit, 2, WIDTH), load(unit, 1, WIDTH), load(unit, 0, WIDTH)
    for position, i in enumerate(rows):
        _look_ahead(stored, rows, position)
        linear = first * vectors[0, position]
        square = second * vectors[1, position] + third * vectors[2, position]
        for k in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            x, at = np.float64(data[k]), np.uint64(WIDTH) * indices[k]
            before = load(table, at, WIDTH)
            store(table, at, before + (linear + square * (x - lane(before, 3))) * x)
    for n, j in enumerate(columns):
        sums[0, n] = (table[j, 0] - centre[n] * sums[0, n]) / scale[n]
        for k in (1, 2):
            sums[k, n] = (table[j, k] + centre[n] ** 2 * sums[k, n]) / scale[n] ** 2
