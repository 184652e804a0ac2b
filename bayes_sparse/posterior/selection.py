"""Choosing features by inclusion probability, and finding those that stand in for each other."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayes_sparse._runtime.arrays import Array, Matrix

INTERCHANGEABLE = 0.95
EXAMINED = 100
FEWEST_ENTRIES = 10  # Rarer sparse columns coincide by chance.


def select(
    inclusion: Array,
    strength: Array,
    groups: list[Array],
    threshold: float,
    top_k: int | None,
    fdr: float | None,
) -> Array:
    """A mask: the top k, or the most that keep the expected false share within `fdr`, or else
    those above `threshold`. `strength` breaks ties."""
    if top_k is None and fdr is None:
        mask = inclusion > threshold
        for group in groups:  # Features that share one role must not all be lost for sharing it.
            if min(inclusion[group].sum(), 1) > threshold and not mask[group].any():
                mask[group[inclusion[group] > 0.9 * inclusion[group].max()]] = True
        return mask
    order = np.lexsort([-strength, -inclusion])
    count = len(order) if top_k is None else top_k
    if fdr is not None:
        false_share = np.cumsum(1 - inclusion[order]) / np.arange(1, len(order) + 1)
        count = min(count, int(np.sum(false_share <= fdr)))
    mask = np.zeros(len(order), bool)
    mask[order[:count]] = True
    return mask


@dataclass(frozen=True)
class Neighbours:
    """The leading features' correlations with every other."""

    leading: Array
    correlation: Matrix  # (len(leading), N), absolute, sparse, without each feature's own 1.

    @classmethod
    def of(cls, X: Matrix, inclusion: Array, strength: Array) -> "Neighbours":
        leading = np.lexsort([-strength, -inclusion])[:EXAMINED]
        leading = leading[inclusion[leading] >= min(0.1, inclusion.max() / 2)]
        if sparse.issparse(X):
            leading = leading[(sparse.csr_array(X)[:, leading] != 0).sum(axis=0) >= FEWEST_ENTRIES]
        with np.errstate(all="ignore"):
            rows, columns, values = _correlations(X, leading)
        kept = (values > 0.5) & (leading[rows] != columns)
        entries = (values[kept], (rows[kept], columns[kept]))
        return cls(leading, sparse.csr_array(entries, shape=(len(leading), X.shape[1])))

    def typical_correlation(self) -> float:
        """The median over leading features of the largest correlation with any other column."""
        if not len(self.leading):
            return 0.0
        return float(np.median(self.correlation.max(axis=1).toarray()))

    def groups(self, inclusion: Array, level: float = INTERCHANGEABLE) -> list[Array]:
        """Sets of features correlated above `level` whose inclusions add up to at least a half."""
        rows, columns = (self.correlation >= level).nonzero()
        links = (np.ones(len(rows)), (self.leading[rows], columns))
        _, part = connected_components(sparse.coo_array(links, shape=(len(inclusion),) * 2))
        found = [np.flatnonzero(part == label) for label in np.unique(part[columns])]
        return [group for group in found if inclusion[group].sum() >= 0.5]


def _correlations(X: Matrix, leading: Array) -> tuple[Array, Array, Array]:
    """Positions and absolute values. Sparse columns that share no row are left out."""
    if not sparse.issparse(X):
        X = X - X.mean(axis=0)
        X /= np.linalg.norm(X, axis=0)
        values = np.abs(X[:, leading].T @ X)
        rows, columns = np.nonzero(values > 0.5)
        return rows, columns, values[rows, columns]
    X, n = sparse.csr_array(X, dtype=float), X.shape[0]
    mean = X.sum(axis=0) / n
    size = np.sqrt(X.multiply(X).sum(axis=0) - n * mean**2)
    products = (X[:, leading].T @ X).tocoo()
    first, second = leading[products.row], products.col
    values = (products.data - n * mean[first] * mean[second]) / (size[first] * size[second])
    return products.row, second, np.abs(values)
