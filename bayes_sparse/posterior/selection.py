"""Choosing features: by inclusion probability, and by credible sets of correlated ones."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix

COVERAGE = 0.95
PURITY = 0.5  # The least correlation between two members of a credible set, as in susieR.
FAINTEST_MEMBER, FAINTEST_LEADER = 2e-4, 0.01
MOST_LEADERS, MOST_CANDIDATES = 200, 1000


def select(
    inclusion: Array,
    strength: Array,
    sets: Sequence[Array],
    threshold: float,
    top_k: int | None,
    fdr: float | None,
) -> Array:
    """A mask: the top k, or the most that keep the expected false share within `fdr`, or else
    those above `threshold`. `strength` breaks ties."""
    if top_k is None and fdr is None:
        mask = inclusion > threshold
        # Features that share one role must not be lost, or told apart by chance, for sharing it.
        for members in sets if threshold <= COVERAGE else ():
            mask[members[inclusion[members] > 0.75 * inclusion[members].max()]] = True
        return mask
    order = np.lexsort([-strength, -inclusion])
    count = len(order) if top_k is None else top_k
    if fdr is not None:
        false_share = np.cumsum(1 - inclusion[order]) / np.arange(1, len(order) + 1)
        count = min(count, int(np.sum(false_share <= fdr)))
    mask = np.zeros(len(order), bool)
    mask[order[:count]] = True
    return mask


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

    @np.errstate(all="ignore")
    def between(self, some: Array, others: Array | slice = slice(None)) -> Array:
        X, mean = self.X, self.mean
        if sparse.issparse(X):
            products = (X[:, some].T @ X[:, others]).toarray()
            products -= X.shape[0] * np.outer(mean[some], mean[others])
        else:
            centred = X[:, some] - mean[some]
            products = centred.T @ X[:, others] - np.outer(centred.sum(axis=0), mean[others])
        is_constant = ~(self.size > 1e-13 * np.sqrt(X.shape[0]) * np.abs(mean))
        scale = np.where(is_constant, 0, 1 / self.size)
        products *= scale[some, None]
        products *= scale[others]
        return np.abs(products, out=products)


def shared_sets(
    inclusion: Array, correlations: Correlations, draws_of: Callable[[Array], Array]
) -> list[Array]:
    """Sets of correlated features that each hold an active one with probability COVERAGE.

    A feature that is that probable alone is in none of them. `draws_of(features)` says which are
    included in each draw: probabilities do not add, since members may be in together.
    """
    order = np.argsort(-inclusion, kind="stable")
    order = order[(inclusion[order] < COVERAGE) & (inclusion[order] >= FAINTEST_MEMBER)]
    pool = order[:MOST_CANDIDATES]
    n_leaders = min(MOST_LEADERS, np.count_nonzero(inclusion[pool] >= FAINTEST_LEADER))
    is_near = correlations.between(pool[:n_leaders], pool) >= PURITY
    is_free, sets = np.ones(len(pool), bool), []
    for leader in np.flatnonzero(is_near @ inclusion[pool] >= COVERAGE):
        near = np.flatnonzero(is_near[leader] & is_free)
        if is_free[leader] and inclusion[pool[near]].sum() >= COVERAGE:
            is_pure = correlations.between(pool[near], pool[near]) >= PURITY
            members = near[
                _grown(draws_of(pool[near]), is_pure, int(np.searchsorted(near, leader)))
            ]
            if len(members):
                is_free[members] = False
                sets.append(np.sort(pool[members]))
    return sets


def _grown(included: Array, is_pure: Array, leader: int) -> list[int]:
    """From the leader, add whichever feature covers most further draws. Empty if that fails."""
    members, missed, allowed = [leader], ~included[:, leader], is_pure[leader].copy()
    while missed.mean() > 1 - COVERAGE:
        gains = included[missed].sum(axis=0) * allowed
        if not gains.any():
            return []
        members.append(int(gains.argmax()))
        missed &= ~included[:, members[-1]]
        allowed &= is_pure[members[-1]]
    return members


def all_sets(inclusion: Array, shared: Sequence[Array]) -> list[Array]:
    """The credible sets, of one feature or several, with the most probable feature first."""
    sets = [*np.flatnonzero(inclusion >= COVERAGE)[:, None], *shared]
    return sorted(sets, key=lambda members: -inclusion[members].max())
