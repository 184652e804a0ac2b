"""Credible sets: correlated features of which one is probably active (Wang et al. 2020)."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.jit import kernel

COVERAGE = 0.95
PURITY = 0.5  # The least correlation between two members of a credible set, as in susieR.
FAINTEST_MEMBER, FAINTEST_LEADER = 2e-4, 0.01
MOST_LEADERS, MOST_CANDIDATES = 200, 1000
FEW_COLUMNS = 32  # So few sparse columns multiply faster when they are made dense.


class Correlations:
    """Absolute correlations between the columns of a matrix. A constant column has none."""

    def __init__(self, X: Matrix) -> None:
        self.X: Matrix = (
            sparse.csc_array(X, dtype=float) if sparse.issparse(X) else np.asarray(X, float)
        )
        self.mean = self.X.mean(axis=0)

    @cached_property
    def size(self) -> Array:
        X = self.X
        if sparse.issparse(X):
            return np.sqrt(np.maximum(X.multiply(X).sum(axis=0) - X.shape[0] * self.mean**2, 0))
        step = max(1, 2**15 // X.shape[1])
        parts = (X[start : start + step] - self.mean for start in range(0, len(X), step))
        return np.sqrt(sum(np.einsum("ij,ij->j", part, part) for part in parts))

    @cached_property
    @np.errstate(all="ignore")
    def scale(self) -> Array:
        is_constant = ~(self.size > 1e-13 * np.sqrt(self.X.shape[0]) * np.abs(self.mean))
        return np.where(is_constant, 0, 1 / self.size)

    @np.errstate(all="ignore")
    def between(self, some: Array, others: Array | slice = slice(None)) -> Array:
        X, mean, scale = self.X, self.mean, self.scale
        if sparse.issparse(X):
            whole = X if isinstance(others, slice) and others == slice(None) else X[:, others]
            chosen = X[:, some].toarray("C") if len(some) <= FEW_COLUMNS else X[:, some]
            products = whole.T @ chosen
            products = products.toarray("C") if sparse.issparse(products) else products
            _normalise(products, X.shape[0] * mean[others], scale[others], mean[some], scale[some])
            return products.T
        products, totals = np.zeros((len(some), len(mean[others]))), np.zeros(len(some))
        for strip in np.array_split(X, min(8, 1 + X.size // 2**19)):  # Lest X be held twice.
            centred = strip[:, some] - mean[some]
            products += centred.T @ strip[:, others]
            totals += centred.sum(axis=0)
        _normalise(products, totals, scale[some], mean[others], scale[others])
        return products


@kernel
def _normalise(products: Array, totals: Array, own: Array, mean: Array, scale: Array) -> None:
    for i in range(len(totals)):
        for j in range(len(mean)):
            products[i, j] = abs(products[i, j] - totals[i] * mean[j]) * own[i] * scale[j]


def shared_sets(
    inclusion: Array, correlations: Correlations, draws_of: Callable[[Array], Array]
) -> list[Array]:
    """Sets of correlated features that each hold an active one with probability COVERAGE.

    A feature that is that probable alone is in none of them. `draws_of(features)` says which are
    included in each draw: probabilities do not add, since members may be in together.
    """
    pool = np.flatnonzero((inclusion < COVERAGE) & (inclusion >= FAINTEST_MEMBER))
    if len(pool) > MOST_CANDIDATES:
        pool = pool[
            inclusion[pool] >= -np.partition(-inclusion[pool], MOST_CANDIDATES)[MOST_CANDIDATES]
        ]
    pool = pool[np.argsort(-inclusion[pool], kind="stable")][:MOST_CANDIDATES]
    n_leaders = min(MOST_LEADERS, np.count_nonzero(inclusion[pool] >= FAINTEST_LEADER))
    is_near = correlations.between(pool[:n_leaders], pool) >= PURITY
    leaders = np.flatnonzero(is_near @ inclusion[pool] >= COVERAGE)
    if not len(leaders):
        return []
    kept = np.union1d(leaders, np.flatnonzero(is_near[leaders].any(axis=0)))
    pool, leaders = pool[kept], np.searchsorted(kept, leaders)
    is_pure, included = correlations.between(pool, pool) >= PURITY, draws_of(pool)
    by_feature = np.ascontiguousarray(included.T, np.uint8)
    is_free, sets = np.ones(len(pool), bool), []
    for leader in leaders:
        near = is_pure[leader] & is_free
        if is_free[leader] and inclusion[pool] @ near >= COVERAGE:
            members = _grown(by_feature, is_pure, near, leader)
            is_free &= ~members
            sets += [np.sort(pool[members])] * bool(members.any())
    return sets


@kernel
def _grown(included: Array, is_pure: Array, near: Array, leader: int) -> Array:
    """From the leader, add whichever feature covers most further draws. Marks none if it fails."""
    n, draws = included.shape
    members, missed = np.zeros(n, np.bool_), np.ones(draws, np.uint8)
    # Gains only fall, so one is counted again only when its old value could win.
    gains, best, left = np.empty(n, np.int64), leader, draws
    for j in range(n):
        gains[j] = draws * near[j]
    while True:
        members[best] = True
        for d in range(draws):
            left -= missed[d] & included[best, d]
            missed[d] &= ~included[best, d]
        if left / draws <= 1 - COVERAGE:
            return members
        last, most, reach = best, np.int32(0), 0
        for j in range(n):
            gains[j] *= is_pure[last, j]
            if gains[j] > most:
                gain = np.int32(0)
                for d in range(draws):
                    gain = np.int32(gain + (missed[d] & included[j, d]))
                gains[j] = gain
                if gain > most:
                    best, most = j, gain
            reach += gains[j]
        if (left - reach) / draws > 1 - COVERAGE:
            return np.zeros(n, np.bool_)


def all_sets(inclusion: Array, shared: Sequence[Array]) -> list[Array]:
    """The credible sets, of one feature or several, with the most probable feature first."""
    sets = [*np.flatnonzero(inclusion >= COVERAGE)[:, None], *shared]
    return sorted(sets, key=lambda members: -inclusion[members].max())
