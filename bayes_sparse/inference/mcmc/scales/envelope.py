"""Orders and blocks of the weights, in which their precision's Cholesky factor stays sparse.

Weights that meet few others, as group effects and the states of a series do, come first, in a
narrow band. The rest follow as full rows. So the work is linear in the number of the former.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from bayes_sparse._runtime.arrays import Array, Matrix

_OVERHEAD = 10  # Of each stored entry of the factor, in products.
_LEVEL = 8  # One level's effects, such as its intercept and slopes, lie within so many weights.
_LARGE = 50  # A factor with fewer levels is cheap enough to be in every block.


@dataclass(frozen=True)
class Envelope:
    """Row i is weight `order[i]`, and holds columns `first[i]` to i. Full rows follow the head."""

    order: Array
    n_head: int
    first: Array

    @classmethod
    def of(cls, meets: Matrix, weights: Array, n_last: int) -> "Envelope":
        """The cheapest for these weights, and `n_last` more rows. `meets` is symmetric, and CSR."""
        meets = meets[weights][:, weights] if len(weights) < meets.shape[0] else meets
        degree, candidates = np.diff(meets.indptr), []
        ranked = np.argsort(degree, kind="stable")
        limits = 1.5 ** np.arange(np.log(degree.max() + 1) / np.log(1.5) + 1)
        for size in np.unique(np.append(0, np.searchsorted(degree[ranked], limits, "right"))):
            head, first = ranked[:size], np.zeros(len(weights) + n_last, dtype=int)
            if size:
                inner = meets[head][:, head]
                band = reverse_cuthill_mckee(inner, symmetric_mode=True)
                head, place, entries = head[band], np.argsort(band), inner.tocoo()
                first[:size] = np.arange(size)
                np.minimum.at(first, place[entries.row], place[entries.col])
            candidates.append(cls(weights[np.append(head, ranked[size:])], int(size), first))
        return min(candidates, key=lambda each: each.products)

    @property
    def lengths(self) -> Array:
        return np.arange(1, len(self.first) + 1) - self.first

    @property
    def base(self) -> Array:
        """Column j of row i is stored at `base[i] + j`."""
        return np.cumsum(self.lengths) - self.lengths - self.first

    @property
    def head_end(self) -> Array:
        """For each column, where the rows of the head that may hold it end."""
        ends = np.zeros(len(self.first), dtype=int)
        np.maximum.at(ends, self.first[: self.n_head], np.arange(1, self.n_head + 1))
        return np.maximum.accumulate(ends)

    @cached_property
    def products(self) -> float:
        """In one factorisation. Full rows are taken four at a time, which halves their cost."""
        n = len(self.first)
        begun = np.cumsum(np.bincount(self.first[: self.n_head], minlength=n))
        in_head = begun - np.minimum(np.arange(n), self.n_head)
        in_tail = n - np.maximum(np.arange(n), self.n_head)
        return float((2 * in_head + in_tail) @ (self.lengths + _OVERHEAD))


def meeting(one: Array, other: Array, n: int) -> Matrix:
    """The symmetric pattern of these pairs of weights."""
    pairs = np.append(one, other), np.append(other, one)
    return sparse.csr_array((np.ones(len(pairs[0]), dtype=bool), pairs), (n, n))


def crossed_blocks(meets: Matrix) -> list[Array]:
    """Each large factor with all the small terms (Papaspiliopoulos, Roberts and Zanella 2020).

    A factor is a run of weights that do not meet, but for those of one level.
    """
    n, entries = meets.shape[0], meets.tocoo()
    is_far, latest = entries.col < entries.row - _LEVEL, np.full(n, -1)
    np.maximum.at(latest, entries.row[is_far], entries.col[is_far])
    starts = [0]
    for j, met in enumerate(latest.tolist()):
        if met >= starts[-1]:
            starts.append(j)
    runs = np.split(np.arange(n), starts[1:])
    small = [run for run in runs if len(run) < _LARGE]
    return [np.sort(np.concatenate([run, *small])) for run in runs if len(run) >= _LARGE]
