"""Fitting what guides the moves: the likelihood's curvature, and from it a Gaussian stand-in."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.inference.hierarchy.envelope import Envelope
from bayes_sparse.inference.hierarchy.formulas import depends
from bayes_sparse.inference.hierarchy.kernel.joint import EVALUATE, EVALUATE_ROWS
from bayes_sparse.inference.hierarchy.kernel.state import State
from bayes_sparse.inference.hierarchy.layout import Layout
from bayes_sparse.inference.hierarchy.rows import Quadratic, entries
from bayes_sparse.structure.hierarchy import NO_WEIGHT, Hierarchy

Task = Callable[[State, int], None]
_AVERAGED = 4  # Draws, where each takes several gradients.
_NUDGE = 1e-5  # For differences of gradients.


class Curvature:
    """Of each row's log density in its predictors, made positive, as one sparse matrix."""

    def __init__(self, hierarchy: Hierarchy) -> None:
        n_scores = hierarchy.design.shape[0]
        most = max([1, *(len(x.predictors) for x in hierarchy.rows)])
        blocks = [np.zeros((0, most), dtype=int)]
        for rows in hierarchy.rows:
            blocks.append(np.full((rows.size, most), n_scores))  # A spare place, for padding.
            blocks[-1][:, : len(rows.predictors)] = (
                np.arange(n_scores)[rows.span].reshape(-1, rows.size).T
            )
        self.index = np.concatenate(blocks)
        one, other = np.broadcast_arrays(self.index[:, :, None], self.index[:, None])
        used = np.flatnonzero((one < n_scores) & (other < n_scores))
        self._order = used[np.argsort(one.ravel()[used], kind="stable")]
        starts = np.searchsorted(one.ravel()[self._order], np.arange(n_scores + 1))
        layout = np.ones(len(used)), other.ravel()[self._order], starts
        self.matrix = sparse.csr_array(layout, (n_scores, n_scores))
        self.is_concave = True  # As far as has been seen.

    def fit(self, state: State, run: Task, scores: Array) -> None:
        """Its average over these draws of z."""
        if self.index.shape[1] == 1:  # One secant does that, and also spans a kink.
            blocks = self._secant(state, run, scores.mean(axis=0), scores.std(axis=0))
        else:  # Secants would blur a direction in which the likelihood is flat, as softmax has.
            some = scores[:: -(-len(scores) // _AVERAGED)]
            blocks = np.mean([self._secant(state, run, z, 0 * z) for z in some], axis=0)
        positive = _positive(blocks)
        self.is_concave &= bool(np.abs(positive - blocks).sum() <= 0.2 * np.abs(blocks).sum())
        self.matrix.data[:] = positive.ravel()[self._order]

    def _secant(self, state: State, run: Task, z: Array, spread: Array) -> Array:
        spread = np.append(np.maximum(spread, _NUDGE * (np.abs(z) + np.abs(z).mean() + 1e-3)), 1.0)
        blocks = np.empty((*self.index.shape, self.index.shape[1]))
        for k, index in enumerate(self.index.T):
            step, slopes = np.zeros(len(spread)), []
            step[index] = spread[index]
            for sign in (-1, 1):
                state.z[:] = z + sign * step[:-1]
                run(state, EVALUATE_ROWS)
                slopes.append(np.append(state.z_slope, 0.0))
            blocks[:, k] = (slopes[0] - slopes[1])[self.index] / (2 * spread[index, None])
        return np.where(np.isfinite(blocks), blocks, 0.0)


def _positive(blocks: Array) -> Array:
    """Cholesky's steps on each block, with every entry clipped to what the diagonal allows."""
    if blocks.shape[1] == 1:
        return np.maximum(blocks, 0)
    rest, result = (blocks + blocks.swapaxes(1, 2)) / 2, np.zeros_like(blocks)
    for k in range(blocks.shape[1]):
        limits = np.sqrt(np.maximum(np.diagonal(rest, 0, 1, 2), 0))
        column = np.clip(rest[:, k] / np.maximum(limits[:, [k]], 1e-150), -limits, limits)
        column[:, :k], column[:, k] = 0, limits[:, k]
        part = column[:, :, None] * column[:, None]
        rest, result = rest - part, result + part
    return result


def meeting_columns(hierarchy: Hierarchy, exact: Quadratic) -> tuple[Array, Array]:
    """The pairs of columns that share a row, each with the later one first."""
    design, size = abs(hierarchy.design), len(hierarchy.weight_of)
    found = Quadratic.of(_gram(design, Curvature(hierarchy).matrix))
    keys = np.concatenate([part.row * size + part.column for part in (found, exact)])
    return np.divmod(np.unique(keys), size)


def _gram(design: Matrix, curvature: Matrix) -> Matrix:
    product = design.T @ (curvature @ design)
    return product.tocsr() if sparse.issparse(product) else product


class StandIn:
    """−xᵀGx / 2 + pull·x, where x is β and then the direct hyperparameters."""

    def __init__(
        self, layout: Layout, exact: Quadratic, meeting: tuple[Array, Array], envelope: Envelope
    ) -> None:
        hierarchy, n_direct = layout.hierarchy, layout.n_direct
        self.layout, self.curvature = layout, Curvature(hierarchy)
        n_columns, direct = len(hierarchy.weight_of), hierarchy.position[:n_direct]
        # An offset that moves with the direct hyperparameters is part of their own curvature.
        is_moved = np.array([depends([x], direct) for x in hierarchy.factors])[hierarchy.factor_of]
        place = np.append(hierarchy.weight_of, hierarchy.n_weights + np.arange(n_direct))
        full = np.divmod(np.arange(n_direct * len(place)), len(place))
        one, other = np.append(meeting[0], n_columns + full[0]), np.append(meeting[1], full[1])
        is_moved = np.append(is_moved, np.zeros(n_direct, dtype=bool))
        kept = (one >= other) & ~is_moved[one] & ~is_moved[other]
        kept &= np.maximum(place[one], place[other]) > NO_WEIGHT
        order = np.argsort(np.minimum(place[one], place[other])[kept] == NO_WEIGHT, kind="stable")
        self.one, self.other = one, other = one[kept][order], other[kept][order]
        late, early = np.where(place[one] > place[other], (one, other), (other, one))
        n_pairs = int(np.count_nonzero(place[early] != NO_WEIGHT))
        places = np.where(
            place[early] == NO_WEIGHT, place[late], envelope.base[place[late]] + place[early]
        )
        self._multiple = np.where((place[one] == place[other]) & (one != other), 2.0, 1.0)
        keys, known = one * len(place) + other, exact.row * len(place) + exact.column
        self._exact = np.zeros(len(keys))
        _, ours, theirs = np.intersect1d(keys, known, assume_unique=True, return_indices=True)
        self._exact[ours] = exact.value[theirs]
        table, n_root = np.column_stack([late, early, places]), int(envelope.lengths.sum())
        for name in ("root", "other_root"):
            layout.memory.add(n_root + 2 * len(envelope.first), name)
        layout.memory.add(len(place), "kept_slope")
        layout.fields |= {
            **{"n_pairs": n_pairs, "pairs": table[:n_pairs], "place_of": place},
            **{"n_pulls": len(table) - n_pairs, "pulls": table[n_pairs:], "n_root": n_root},
            **{"curvature": self._exact * self._multiple, "pull": np.zeros(len(place))},
            **{"n_head": envelope.n_head, "head_end": envelope.head_end},
            **{"row_base": envelope.base, "row_first": envelope.first, "n_exact": len(exact.row)},
            "exact_pairs": np.column_stack([exact.row, exact.column]),
            "exact_values": np.where(exact.row == exact.column, 0.5, 1.0) * exact.value,
        }

    @property
    def is_exact(self) -> bool:
        return not (self.layout.hierarchy.rows or self.layout.n_direct)

    def fit(self, state: State, run: Task, draws: Array) -> None:
        """Match the log density's mean slope and curvature over the draws, for every chain."""
        hierarchy, before = self.layout.hierarchy, state.v.copy()
        direct, n_columns = state.v[hierarchy.n_weights :][: self.layout.n_direct], len(state.beta)
        points, slopes, scores = [], [], []
        for draw in draws:
            state.v[:] = draw
            run(state, EVALUATE)
            points.append(np.append(state.beta, direct))
            slopes.append(state.slope.copy())
            scores.append(state.z.copy())
        state.v[:] = draws.mean(axis=0)
        values, is_direct = self._exact.copy(), self.one >= n_columns
        if hierarchy.design.shape[0]:
            self.curvature.fit(state, run, np.array(scores))
            gram = _gram(hierarchy.design, self.curvature.matrix)
            values[~is_direct] += entries(gram, self.one[~is_direct], self.other[~is_direct])
        if len(direct):
            some = draws[:: -(-len(draws) // _AVERAGED)]
            rows = np.mean([self._direct_rows(state, run, draw) for draw in some], axis=0)
            values[is_direct] = rows[self.one[is_direct] - n_columns, self.other[is_direct]]
        x, halved = np.mean(points, axis=0), np.where(self.one == self.other, 0.5, 1.0) * values
        pull = np.mean(slopes, axis=0) + np.bincount(self.one, halved * x[self.other], len(x))
        pull += np.bincount(self.other, halved * x[self.one], len(x))
        if np.isfinite(pull).all():
            state.curvature[:], state.pull[:] = values * self._multiple, pull
        state.v[:] = before

    def _direct_rows(self, state: State, run: Task, draw: Array) -> Array:
        state.v[:], rows = draw, []
        run(state, EVALUATE)
        slope = state.slope.copy()
        for k in self.layout.hierarchy.n_weights + np.arange(self.layout.n_direct):
            state.v[k] += (step := _NUDGE * (1 + abs(draw[k])))
            run(state, EVALUATE)
            rows.append((slope - state.slope) / step)
            state.v[k] = draw[k]
        return np.array(rows)
