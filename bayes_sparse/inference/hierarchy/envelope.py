"""An order of the weights in which their precision's Cholesky factor stays sparse.

Weights that meet few others, as the effects of one group do, come first, in small blocks. The rest
follow as full rows, so the work grows only linearly with the number of groups.
"""

from dataclasses import dataclass

import numpy as np

from bayes_sparse._runtime.arrays import Array

_LARGEST_BLOCK = 8


@dataclass(frozen=True)
class Envelope:
    """Row i holds columns `first[i]` to i. Its column j is at `base[i] + j`."""

    order: Array  # The weight in each row.
    n_head: int
    first: Array
    head_end: Array  # Where the block of each row ends.

    @classmethod
    def of(cls, one: Array, other: Array, n_weights: int, n_last: int) -> "Envelope":
        """From the pairs of weights that meet in some row. `n_last` full rows follow them."""
        source, target = np.append(one, other), np.append(other, one)
        order = np.argsort(source, kind="stable")
        ends, target = np.searchsorted(source[order], np.arange(n_weights + 1)), target[order]
        block = np.full(n_weights, n_weights)  # That is, none.
        members: dict[int, list[int]] = {n_weights: []}
        for j in np.argsort(np.diff(ends), kind="stable").tolist():
            near = set(block[target[ends[j] : ends[j + 1]]].tolist())
            if len(joined := [j, *(k for each in near for k in members[each])]) <= _LARGEST_BLOCK:
                block[joined], members[j] = j, joined
        order = np.argsort(block, kind="stable")
        labels = np.append(block[order], [n_weights] * n_last)
        is_head = labels < n_weights
        first, end = (np.searchsorted(labels, labels, side) * is_head for side in ("left", "right"))
        return cls(order, int(is_head.sum()), first, end)

    @property
    def lengths(self) -> Array:
        return np.arange(1, len(self.first) + 1) - self.first

    @property
    def base(self) -> Array:
        return np.cumsum(self.lengths) - self.lengths - self.first

    @property
    def products(self) -> float:
        """In one factorisation."""
        tail = len(self.first) - self.n_head
        return tail**2 * (self.n_head / 2 + tail / 6)
