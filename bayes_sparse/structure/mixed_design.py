"""A design in which each column is dense or sparse, whichever is quicker to read."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.structure.design import DenseDesign, Design

SPARSE_SHARE = 0.25  # A column with more of its rows filled is quicker without its indices.
STRIP_ENTRIES = 500_000  # Rows are weighted in strips that stay in the cache, and cost no memory.


@dataclass(frozen=True)
class MixedDesign:
    dense: Array  # (dense columns, M), centred.
    dense_at: Array  # Each column's place in `dense`, or −1.
    stored: Matrix  # CSC (M, N), empty at the dense columns.
    centre: Array  # Still to be subtracted from `stored`.

    @classmethod
    def of(cls, design: Design) -> "MixedDesign":
        M, N = design.shape
        if isinstance(design, DenseDesign):
            return cls(design.columns, np.arange(N), sparse.csc_array((M, N)), np.zeros(N))
        stored = sparse.csc_array((design.values, design.rows, design.starts.astype(int)), (M, N))
        counts = np.diff(stored.indptr)
        is_dense = counts >= SPARSE_SHARE * M
        dense = stored[:, is_dense].T.toarray("C")
        dense -= design.centre[is_dense, None]
        is_kept = np.repeat(~is_dense, counts)
        starts = np.append(0, np.cumsum(counts * ~is_dense))
        stored = sparse.csc_array((stored.data[is_kept], stored.indices[is_kept], starts), (M, N))
        dense_at = np.where(is_dense, np.cumsum(is_dense) - 1, -1)
        return cls(dense, dense_at, stored, design.centre * ~is_dense)

    @property
    def shape(self) -> tuple[int, int]:
        return self.stored.shape

    @cached_property
    def is_dense(self) -> Array:
        return self.dense_at >= 0

    def columns(self, chosen: Array) -> "MixedDesign":
        """`chosen` rise."""
        if len(chosen) == self.shape[1]:
            return self
        is_dense = self.is_dense[chosen]
        dense_at = np.where(is_dense, np.cumsum(is_dense) - 1, -1)
        dense = self.dense[self.dense_at[chosen[is_dense]]]
        return MixedDesign(dense, dense_at, self.stored[:, chosen], self.centre[chosen])

    def strips(self, width: int) -> list[slice]:
        """Runs of rows, for work that takes `width` numbers a row."""
        size = max(STRIP_ENTRIES // max(width, 1), width, 1)
        return [slice(start, start + size) for start in range(0, self.shape[0], size)]

    def filled(self, rows: slice = slice(None)) -> Array:
        """Every column at these rows: (N, rows)."""
        if self.is_dense.all():
            return self.dense[:, rows]
        found = self.stored[rows].T.toarray() - self.centre[:, None]
        found[self.is_dense] = self.dense[:, rows]
        return found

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
        z = weights[:, self.is_dense] @ self.dense
        if self.stored.nnz:
            z += (self.stored @ weights.T).T - (weights @ self.centre)[:, None]
        return z

    def pulls(self, values: Array) -> Array:
        """Xᵀ values."""
        found = self.stored.T @ values - self.centre * values.sum()
        found[self.is_dense] = self.dense @ values
        return found

    def bends(self, curvature: Array) -> Array:
        """The diagonal of Xᵀ diag(curvature) X."""
        found = self.stored.power(2).T @ curvature
        found += self.centre * (self.centre * curvature.sum() - 2 * (self.stored.T @ curvature))
        found[self.is_dense] = np.einsum("ji,ji,i->j", self.dense, self.dense, curvature)
        return found

    def gram(self, curvature: Array) -> Array:
        """Xᵀ diag(curvature) X."""
        if np.all(curvature == 1):
            among_dense = self.dense @ self.dense.T
        else:
            root, strips = np.sqrt(curvature), self.strips(len(self.dense))
            parts = (self.dense[:, rows] * root[rows] for rows in strips)
            among_dense = np.asarray(sum(part @ part.T for part in parts))
        if self.is_dense.all():
            return among_dense
        dense, rest = np.flatnonzero(self.is_dense), np.flatnonzero(~self.is_dense)
        found, others = np.empty((self.shape[1],) * 2), self.columns(rest)
        found[:, rest] = self.cross(others.stored, curvature)
        found[:, rest] -= np.outer(self.pulls(curvature), others.centre)
        found[np.ix_(rest, dense)] = found[np.ix_(dense, rest)].T
        found[np.ix_(dense, dense)] = among_dense
        return found

    def cross(self, other: Matrix, curvature: Array) -> Array:
        """Xᵀ diag(curvature) other, for a sparse matrix with the same rows."""
        weighted = sparse.csr_array(other.T.multiply(curvature))
        found = (weighted @ self.stored).T.toarray("C") - np.outer(
            self.centre, weighted.sum(axis=1)
        )
        for j in np.flatnonzero(self.is_dense):
            found[j] = weighted @ self.dense[self.dense_at[j]]
        return found
