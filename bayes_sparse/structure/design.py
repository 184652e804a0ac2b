"""The design matrix, stored by columns for the sweeps."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.jit import kernel
from bayes_sparse.structure.layout import Layout


@dataclass(frozen=True)
class DenseDesign:
    columns: Array  # (N, M), C order

    @property
    def shape(self) -> tuple[int, int]:
        return self.columns.shape[1], self.columns.shape[0]

    def dense(self) -> Array:
        return self.columns.T

    @cached_property
    def squared(self) -> Array:
        return self.columns**2

    def project(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """X mean and X² variance."""
        return mean @ self.columns, _dense_spread(self.columns, variance)

    def times(self, directions: Array) -> Array:
        return directions @ self.columns

    def gather(self, vectors: Array) -> Array:
        """Xᵀ times the first of three vectors (3, M), and X²ᵀ times the other two."""
        return _dense_gather(self.columns, vectors)

    def squares(self, weight: Array) -> Array:
        return self.gather(np.stack([weight] * 3))[1]


@dataclass(frozen=True)
class SparseDesign:
    """Compressed columns, each with `centre` subtracted implicitly."""

    starts: Array
    rows: Array
    values: Array
    centre: Array
    n_rows: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, len(self.centre)

    def dense(self) -> Array:
        stored = sparse.csc_matrix((self.values, self.rows, self.starts), self.shape)
        return stored.toarray(order="F") - self.centre

    def project(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        sums = np.empty((self.n_rows, 2))
        sums[:] = -self.centre @ mean, self.centre**2 @ variance
        _sparse_project(self.starts, self.rows, self.values, self.centre, mean, variance, sums)
        return sums[:, 0].copy(), np.maximum(sums[:, 1], 0)

    def squares(self, weight: Array) -> Array:
        stored = (self.starts, self.rows, self.values, self.centre)
        return _sparse_squares(*stored, weight) + self.centre**2 * weight.sum()


Design: TypeAlias = DenseDesign | SparseDesign


def build_design(X: Matrix, layout: Layout, rows: Array | None = None) -> Design:
    """Copy the given rows of X into a design. Sparse input stays sparse."""
    rows = np.arange(X.shape[0]) if rows is None else rows
    if sparse.issparse(X):
        return _build_sparse(X.tocsr(), layout, rows)
    columns = np.ones((len(layout.columns) + layout.intercept, len(rows)))
    _copy_dense(read_only(X), rows, layout.columns, layout.centre, layout.scale, columns)
    return DenseDesign(columns)


def read_only(X: Array) -> Array:
    """A float64 view. Kernels that take only such views compile once, whatever the user passed."""
    view = np.asarray(X, dtype=np.float64).view()
    view.flags.writeable = False
    return view


def _build_sparse(X: Matrix, layout: Layout, rows: Array) -> SparseDesign:
    chosen = sparse.csc_array(X[rows], dtype=np.float64)[:, layout.columns]
    chosen.data /= np.repeat(layout.scale, np.diff(chosen.indptr))
    ones = sparse.csc_array(np.ones((len(rows), int(layout.intercept))))
    chosen = sparse.hstack([chosen, ones], format="csc")
    centre = np.append(layout.centre / layout.scale, [0.0] * layout.intercept)
    # Unsigned indices spare each access numba's check for a negative index.
    starts, indices = chosen.indptr.astype(np.uint64), chosen.indices.astype(np.uint32)
    return SparseDesign(starts, indices, chosen.data, centre, len(rows))


@kernel
def _copy_dense(
    X: Array, rows: Array, chosen: Array, centre: Array, scale: Array, columns: Array
) -> None:
    for first in range(0, len(rows), 32):  # A strip of rows stays in cache while it is turned.
        for j in range(len(chosen)):
            for i in range(first, min(first + 32, len(rows))):
                columns[j, i] = (X[rows[i], chosen[j]] - centre[j]) / scale[j]


@kernel
def _dense_spread(columns: Array, variance: Array) -> Array:
    spread = np.zeros(columns.shape[1])
    for j in range(len(columns)):
        for i in range(len(spread)):
            spread[i] += columns[j, i] ** 2 * variance[j]
    return spread


@kernel
def _dense_gather(columns: Array, vectors: Array) -> Array:
    sums = np.empty((3, len(columns)))
    for j in range(len(columns)):
        first = second = third = 0.0
        for i in range(columns.shape[1]):
            x = columns[j, i]
            first += x * vectors[0, i]
            second += x * x * vectors[1, i]
            third += x * x * vectors[2, i]
        sums[0, j], sums[1, j], sums[2, j] = first, second, third
    return sums


@kernel
def _sparse_project(
    starts: Array,
    rows: Array,
    values: Array,
    centre: Array,
    mean: Array,
    variance: Array,
    sums: Array,
) -> None:
    for j in range(len(centre)):
        for k in range(starts[j], starts[j + 1]):
            x = values[k]
            sums[rows[k], 0] += x * mean[j]
            sums[rows[k], 1] += x * (x - 2 * centre[j]) * variance[j]


@kernel
def _sparse_squares(
    starts: Array, rows: Array, values: Array, centre: Array, weight: Array
) -> Array:
    sums = np.zeros(len(centre))
    for j in range(len(centre)):
        for k in range(starts[j], starts[j + 1]):
            sums[j] += values[k] * (values[k] - 2 * centre[j]) * weight[rows[k]]
    return sums
