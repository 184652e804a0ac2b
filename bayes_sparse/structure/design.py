"""The design matrix, stored by columns: a dense part and a sparse part."""

from dataclasses import dataclass
from functools import cached_property, reduce
from operator import iadd
from typing import Any

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.jit import kernel
from bayes_sparse._runtime.passes import in_parts, is_on_device, resident
from bayes_sparse.structure.layout import Layout

SPARSE_SHARE = 0.25  # A column with more of its rows filled is quicker without its indices.
STRIP_ENTRIES = 500_000  # Rows are weighted in strips that stay in the cache, and cost no memory.


@dataclass(frozen=True)
class Design:
    """M rows and N columns. It is built all dense or all sparse, as GAMP's sweeps read it."""

    dense: Array  # (dense columns, M), centred.
    dense_at: Array  # Each column's place in `dense`, or −1.
    stored: Matrix  # CSC (M, N), empty at the dense columns.
    centre: Array  # Still to be subtracted from `stored`.

    @classmethod
    def of(cls, X: Matrix, layout: Layout, rows: Array | None = None) -> "Design":
        """Copy the given rows of X. Sparse input stays sparse."""
        rows = np.arange(X.shape[0]) if rows is None else rows
        M, N = len(rows), len(layout.columns) + layout.intercept
        if not sparse.issparse(X):
            dense, placed = np.empty((N, M)), (layout.columns, layout.centre, layout.scale)
            dense[len(layout.columns) :] = 1
            in_parts(
                lambda at: _copy_dense(read_only(X), rows, at.start, at.stop, *placed, dense),
                M,
                M * N,
            )
            return cls(dense, np.arange(N), sparse.csc_array((M, N)), np.zeros(N))
        stored = sparse.csc_array(X.tocsr()[rows], dtype=np.float64)[:, layout.columns]
        stored.data /= np.repeat(layout.scale, np.diff(stored.indptr))
        ones = sparse.csc_array(np.ones((M, int(layout.intercept))))
        centre = np.append(layout.centre / layout.scale, [0.0] * layout.intercept)
        return cls(np.zeros((0, M)), np.full(N, -1), sparse.hstack([stored, ones], "csc"), centre)

    @cached_property
    def mixed(self) -> "Design":
        """With each column dense or sparse, whichever is quicker to read."""
        if len(self.dense):
            return self
        stored, counts = self.stored, np.diff(self.stored.indptr)
        is_dense = counts >= SPARSE_SHARE * self.shape[0]
        dense = stored[:, is_dense].T.toarray("C")
        dense -= self.centre[is_dense, None]
        is_kept = np.repeat(~is_dense, counts)
        starts = np.append(0, np.cumsum(counts * ~is_dense))
        rest = sparse.csc_array((stored.data[is_kept], stored.indices[is_kept], starts), self.shape)
        dense_at = np.where(is_dense, np.cumsum(is_dense) - 1, -1)
        return Design(dense, dense_at, rest, self.centre * ~is_dense)

    @property
    def shape(self) -> tuple[int, int]:
        return self.stored.shape

    @cached_property
    def compressed(self) -> tuple[Array, Array, Array, Array]:
        """The sparse part for a kernel. Unsigned indices spare numba's check for negative ones."""
        indices = self.stored.indices.astype(np.int32, copy=False).view(np.uint32)
        return self.stored.indptr.astype(np.uint64), indices, self.stored.data, self.centre

    @cached_property
    def resident(self) -> Any:
        """The dense part, where the passes over it run."""
        return resident(self.dense)

    @cached_property
    def squared(self) -> Array:
        """Of the dense part."""
        return self.dense**2

    @cached_property
    def is_dense(self) -> Array:
        return self.dense_at >= 0

    def columns(self, chosen: Array) -> "Design":
        """`chosen` rise."""
        if len(chosen) == self.shape[1]:
            return self
        is_dense = self.is_dense[chosen]
        dense_at = np.where(is_dense, np.cumsum(is_dense) - 1, -1)
        dense = self.dense[self.dense_at[chosen[is_dense]]]
        return Design(dense, dense_at, self.stored[:, chosen], self.centre[chosen])

    def strips(self, width: int, rows: slice = slice(None)) -> list[slice]:
        """Runs of these rows, for work that takes `width` numbers a row."""
        size, (first, end, _) = (
            max(STRIP_ENTRIES // max(width, 1), width, 1),
            rows.indices(self.shape[0]),
        )
        return [slice(start, min(start + size, end)) for start in range(first, end, size)]

    def filled(self, rows: slice = slice(None)) -> Array:
        """Every column at these rows: (N, rows)."""
        if self.is_dense.all():
            return self.dense[:, rows]
        values = self.stored[rows].T.toarray() - self.centre[:, None]
        values[self.is_dense] = self.dense[:, rows]
        return values

    def as_sparse(self) -> Matrix:
        """Without the centres."""
        if not len(self.dense):
            return self.stored
        places = sparse.eye_array(self.shape[1], format="csr")[self.is_dense]
        return self.stored + sparse.csc_array(self.dense.T) @ places

    def times(self, weights: Array) -> Array:
        """The scores (draws, M) of some weights (draws, N)."""
        used = np.flatnonzero(weights.any(axis=0))
        if 2 * len(used) < self.shape[1]:  # Copying the few columns costs less than reading all.
            return self.columns(used).times(weights[:, used])
        z = np.require(resident(weights[:, self.is_dense]) @ self.resident, requirements="W")
        if self.stored.nnz:
            z += (self.stored @ weights.T).T - (weights @ self.centre)[:, None]
        return z

    def transposed_times(self, values: Array) -> Array:
        """Xᵀ values."""
        products = self.stored.T @ values - self.centre * values.sum()
        products[self.is_dense] = self.resident @ values
        return products

    def gram_diagonal(self, curvature: Array) -> Array:
        """The diagonal of Xᵀ diag(curvature) X."""
        diagonal = self.centre**2 * curvature.sum()
        if self.stored.nnz:
            diagonal += _sparse_squares(*self.compressed, curvature)
        diagonal[self.is_dense] = _dense_squares(self.dense, curvature)
        return diagonal

    def gram(self, curvature: Array) -> Array:
        """Xᵀ diag(curvature) X."""
        among_dense = self._dense_gram(curvature)
        if self.is_dense.all():
            return among_dense
        dense, rest = np.flatnonzero(self.is_dense), np.flatnonzero(~self.is_dense)
        gram, others = np.empty((self.shape[1],) * 2), self.columns(rest)
        gram[:, rest] = self.cross(others.stored, curvature)
        gram[:, rest] -= np.outer(self.transposed_times(curvature), others.centre)
        gram[np.ix_(rest, dense)] = gram[np.ix_(dense, rest)].T
        gram[np.ix_(dense, dense)] = among_dense
        return gram

    def _dense_gram(self, curvature: Array) -> Array:
        dense, root = self.resident, None if np.all(curvature == 1) else np.sqrt(curvature)

        def of_rows(rows: slice) -> Any:
            part = dense[:, rows] if root is None else dense[:, rows] * root[rows]
            return part @ part.T

        def by_strips(rows: slice) -> Array:
            if root is None:
                return of_rows(rows)
            return reduce(iadd, map(of_rows, self.strips(len(dense), rows)))

        if is_on_device():
            return np.array(of_rows(slice(None)))
        return reduce(iadd, in_parts(by_strips, self.shape[0], dense.size))

    def cross(self, other: Matrix, curvature: Array) -> Array:
        """Xᵀ diag(curvature) other, for a sparse matrix with the same rows."""
        weighted = sparse.csr_array(other.T.multiply(curvature))
        products = (weighted @ self.stored).T.toarray("C") - np.outer(
            self.centre, weighted.sum(axis=1)
        )
        for j in np.flatnonzero(self.is_dense):
            products[j] = weighted @ self.dense[self.dense_at[j]]
        return products

    def project(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """X mean and X² variance."""
        at = self.is_dense
        z, spread = mean[at] @ self.dense, _dense_spread(self.dense, variance[at])
        if at.all():
            return z, spread
        sums = np.empty((self.shape[0], 2))
        sums[:] = -self.centre @ mean, self.centre**2 @ variance
        _sparse_project(*self.compressed, mean, variance, sums)
        return z + sums[:, 0], spread + np.maximum(sums[:, 1], 0)

    def gather(self, vectors: Array) -> Array:
        """For a dense design: Xᵀ times the first of three vectors, and X²ᵀ times the other two."""
        return _dense_gather(self.dense, vectors)


def read_only(X: Array) -> Array:
    """A float64 view. Kernels that take only such views compile once, whatever the user passed."""
    view = np.asarray(X, dtype=np.float64).view()
    view.flags.writeable = False
    return view


@kernel
def _copy_dense(
    X: Array,
    rows: Array,
    start: int,
    stop: int,
    chosen: Array,
    centre: Array,
    scale: Array,
    columns: Array,
) -> None:
    for first in range(start, stop, 32):  # A strip of rows stays in cache while it is turned.
        for j in range(len(chosen)):
            for i in range(first, min(first + 32, stop)):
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


@kernel
def _dense_squares(columns: Array, weight: Array) -> Array:
    sums = np.zeros(len(columns))
    for j in range(len(columns)):
        total = 0.0
        for i in range(len(weight)):
            total += columns[j, i] ** 2 * weight[i]
        sums[j] = total
    return sums
