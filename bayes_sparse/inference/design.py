"""The design matrix, stored by columns for the sweeps."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.jit import kernel
from bayes_sparse._runtime.threads import thread_count, thread_map


@dataclass(frozen=True)
class DenseDesign:
    columns: Array  # (N, M), C order

    @property
    def shape(self) -> tuple[int, int]:
        return self.columns.shape[1], self.columns.shape[0]

    @property
    def n_stored(self) -> int:
        return self.columns.size

    def dense(self) -> Array:
        return self.columns.T

    def project(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """X mean and X² variance."""
        return mean @ self.columns, _dense_spread(self.columns, variance)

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
    values: Array  # float32: sweeps over large matrices wait on memory.
    centre: Array
    n_rows: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, len(self.centre)

    @property
    def n_stored(self) -> int:
        return len(self.values)

    def dense(self) -> Array:
        stored = sparse.csc_matrix((self.values, self.rows, self.starts), self.shape)
        return stored.toarray(order="F") - self.centre

    def project(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        sums = np.empty((self.n_rows, 2))
        sums[:] = -self.centre @ mean, self.centre**2 @ variance
        _sparse_project(self.starts, self.rows, self.values, self.centre, mean, variance, sums)
        return sums[:, 0].copy(), np.maximum(sums[:, 1], 0)

    def gather(self, vectors: Array) -> Array:
        sums = _sparse_gather(self.starts, self.rows, self.values, self.centre, vectors.T.copy())
        totals = vectors.sum(axis=1, keepdims=True)
        sums[0] -= self.centre * totals[0]
        sums[1:] += self.centre**2 * totals[1:]
        return sums

    def squares(self, weight: Array) -> Array:
        return self.gather(np.stack([weight] * 3))[1]


Design: TypeAlias = DenseDesign | SparseDesign


@dataclass(frozen=True)
class Layout:
    """Which input columns a design holds, as (x − centre) / scale, and whether ones follow."""

    columns: Array
    centre: Array
    scale: Array
    intercept: bool

    @classmethod
    def unchanged(cls, n_columns: int) -> "Layout":
        return cls(np.arange(n_columns), np.zeros(n_columns), np.ones(n_columns), False)


def build_design(
    X: Matrix, layout: Layout, rows: Array | None = None, n_jobs: int | None = None
) -> Design:
    """Copy the given rows of X into a design. Sparse input stays sparse."""
    rows = np.arange(X.shape[0]) if rows is None else rows
    if sparse.issparse(X):
        return _build_sparse(X.tocsr(), layout, rows, n_jobs)
    columns = np.ones((len(layout.columns) + layout.intercept, len(rows)))
    X = np.asarray(X, dtype=np.float64).view()
    X.flags.writeable = False  # One compiled form then serves read-only input too.
    _copy_dense(X, rows, layout.columns, layout.centre, layout.scale, columns)
    return DenseDesign(columns)


def _build_sparse(X: Matrix, layout: Layout, rows: Array, n_jobs: int | None) -> SparseDesign:
    n = len(layout.columns)
    place = np.full(X.shape[1], -1)
    place[layout.columns] = np.arange(n)
    edges = np.linspace(0, len(rows), thread_count(n_jobs) + 1).astype(int)
    parts = range(len(edges) - 1)
    counts = np.array(
        thread_map(
            lambda k: _count(X.indptr, X.indices, rows[edges[k] : edges[k + 1]], place, n),
            parts,
            n_jobs,
        )
    )
    starts = np.cumsum([0, *counts.sum(axis=0).tolist(), *[len(rows)] * layout.intercept])
    cursors = starts[:n] + counts.cumsum(axis=0) - counts
    new_rows, values = np.empty(starts[-1], np.uint32), np.empty(starts[-1], np.float32)
    if layout.intercept:
        new_rows[starts[n] :], values[starts[n] :] = np.arange(len(rows)), 1
    source, target = (X.indptr, X.indices, X.data), (new_rows, values)
    thread_map(
        lambda k: _transpose(
            source, rows, edges[k : k + 2], place, layout.scale, cursors[k], target
        ),
        parts,
        n_jobs,
    )
    centre = np.append(layout.centre / layout.scale, [0.0] * layout.intercept)
    return SparseDesign(starts, new_rows, values, centre, len(rows))


@kernel
def _copy_dense(
    X: Array, rows: Array, chosen: Array, centre: Array, scale: Array, columns: Array
) -> None:
    for first in range(0, len(rows), 32):  # A strip of rows stays in cache while it is turned.
        for j in range(len(chosen)):
            for i in range(first, min(first + 32, len(rows))):
                columns[j, i] = (X[rows[i], chosen[j]] - centre[j]) / scale[j]


@kernel
def _count(indptr: Array, indices: Array, rows: Array, place: Array, n: int) -> Array:
    counts = np.zeros(n + 1, np.int64)  # The last entry takes the columns that are left out.
    for i in rows:
        for k in range(indptr[i], indptr[i + 1]):
            counts[place[indices[k]]] += 1
    return counts[:n]


@kernel
def _transpose(
    source: tuple[Array, Array, Array],
    rows: Array,
    span: Array,
    place: Array,
    scale: Array,
    cursor: Array,
    target: tuple[Array, Array],
) -> None:
    indptr, indices, data = source
    new_rows, values = target
    for i in range(span[0], span[1]):
        for k in range(indptr[rows[i]], indptr[rows[i] + 1]):
            j = place[indices[k]]
            if j >= 0:
                new_rows[cursor[j]], values[cursor[j]] = i, data[k] / scale[j]
                cursor[j] += 1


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
        for k in range(np.uint64(starts[j]), np.uint64(starts[j + 1])):
            x = np.float64(values[k])
            sums[rows[k], 0] += x * mean[j]
            sums[rows[k], 1] += x * (x - 2 * centre[j]) * variance[j]


@kernel
def _sparse_gather(
    starts: Array, rows: Array, values: Array, centre: Array, vectors: Array
) -> Array:
    sums = np.empty((3, len(centre)))
    for j in range(len(centre)):
        first = second = third = 0.0
        for k in range(np.uint64(starts[j]), np.uint64(starts[j + 1])):
            x, i = np.float64(values[k]), rows[k]
            first += x * vectors[i, 0]
            second += x * (x - 2 * centre[j]) * vectors[i, 1]
            third += x * (x - 2 * centre[j]) * vectors[i, 2]
        sums[0, j], sums[1, j], sums[2, j] = first, second, third
    return sums
