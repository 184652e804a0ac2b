"""Fitting what guides the moves: the likelihood's curvature, and its quadratic approximation."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.inference.mcmc.scales.envelope import Envelope
from bayes_sparse.inference.mcmc.scales.kernel.records import EVALUATE, EVALUATE_ROWS, Curvature
from bayes_sparse.inference.mcmc.scales.layout import StateLayout
from bayes_sparse.inference.mcmc.scales.rows import Quadratic, compressed, entries
from bayes_sparse.structure.formulas import Rows
from bayes_sparse.structure.hierarchy import Hierarchy
from bayes_sparse.symbolic.expression import depends

Task = Callable[[Any, int], None]  # Runs a kernel on a chain.
_AVERAGED = 4  # Draws, where each takes several gradients.
_NUDGE = 1e-5  # For differences of gradients.


class RowCurvature:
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
        self.pooled = [rows.span for rows in hierarchy.rows if rows.pools]
        self.is_concave = True  # As far as has been seen.

    def fit(self, chain: Any, run: Task, scores: Array) -> None:
        """Its average over these draws of z."""
        if self.index.shape[1] == 1:  # One secant does that, and also spans a kink.
            blocks = self._secant(chain, run, scores.mean(axis=0), scores.std(axis=0))
        else:  # Secants would blur a direction in which the likelihood is flat, as softmax has.
            some = scores[:: -(-len(scores) // _AVERAGED)]
            blocks = np.mean([self._secant(chain, run, z, 0 * z) for z in some], axis=0)
        if self.pooled:  # Alone, a pooled row's curvature is minus its gradient, as for −eᶻ.
            chain.state.design.z[:] = scores.mean(axis=0)
            run(chain, EVALUATE_ROWS)
        for span in self.pooled:
            is_mine = (self.index[:, 0] >= span.start) & (self.index[:, 0] < span.stop)
            blocks[is_mine, 0, 0] = -chain.state.design.z_gradient[span]
        positive = _positive(blocks)
        self.is_concave &= bool(np.abs(positive - blocks).sum() <= 0.2 * np.abs(blocks).sum())
        self.matrix.data[:] = positive.ravel()[self._order]

    def _secant(self, chain: Any, run: Task, z: Array, spread: Array) -> Array:
        spread = np.append(np.maximum(spread, _NUDGE * (np.abs(z) + np.abs(z).mean() + 1e-3)), 1.0)
        blocks = np.empty((*self.index.shape, self.index.shape[1]))
        for k, index in enumerate(self.index.T):
            step, gradients = np.zeros(len(spread)), []
            step[index] = spread[index]
            for sign in (-1, 1):
                chain.state.design.z[:] = z + sign * step[:-1]
                run(chain, EVALUATE_ROWS)
                gradients.append(np.append(chain.state.design.z_gradient, 0.0))
            blocks[:, k] = (gradients[0] - gradients[1])[self.index] / (2 * spread[index, None])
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
    if not design.shape[0]:
        return exact.row, exact.column
    of_rows = Quadratic.of(_gram(design, RowCurvature(hierarchy).matrix))
    keys = np.concatenate([part.row * size + part.column for part in (of_rows, exact)])
    return np.divmod(np.unique(keys), size)


def _gram(design: Matrix, curvature: Matrix) -> Matrix:
    product = design.T @ (curvature @ design)
    return product.tocsr() if sparse.issparse(product) else product


class Approximation:
    """The log likelihood as −xᵀGx / 2 + gradient·x, with x as β and the direct hyperparameters.

    G is kept for the pairs `one` ≥ `other`, and each block has a copy of those that it needs.
    """

    def __init__(self, layout: StateLayout, exact: Quadratic, meeting: tuple[Array, Array]) -> None:
        hierarchy, n_direct, size = layout.hierarchy, layout.n_direct, len(layout.weight_of)
        self.layout, self.rows, self.gradient = layout, RowCurvature(hierarchy), np.zeros(size)
        self.is_exact = not (hierarchy.design.shape[0] or n_direct)
        # An offset that moves with the direct hyperparameters is part of their own curvature.
        direct = hierarchy.position[:n_direct]
        is_moved = np.array([bool(direct) and depends([x], direct) for x in hierarchy.factors])
        is_moved = np.append(is_moved[hierarchy.factor_of], np.zeros(n_direct, dtype=bool))
        full = np.divmod(np.arange(n_direct * size), size)
        one = np.append(meeting[0], size - n_direct + full[0])
        other = np.append(meeting[1], full[1])
        kept = (one >= other) & ~is_moved[one] & ~is_moved[other]
        self.one, self.other = one[kept], other[kept]
        known = sparse.csr_array((exact.value, (exact.row, exact.column)), (size, size))
        self._exact = entries(known, self.one, self.other)
        self._copies: list[tuple[Array, Array, Array | float]] = []

    def of_block(self, envelope: Envelope) -> Curvature:
        layout = self.layout
        direct = layout.hierarchy.n_weights + np.arange(layout.n_direct)
        rows = np.full(layout.size + 1, -1)
        rows[np.append(envelope.order, direct)] = np.arange(len(envelope.first))
        row_of = rows[layout.weight_of]
        pairs = self.one, self.other
        late, early = np.where(row_of[self.one] > row_of[self.other], pairs, pairs[::-1])
        inside = np.flatnonzero(row_of[early] >= 0)
        across = np.flatnonzero((row_of[early] < 0) & (row_of[late] >= 0))
        columns = np.flatnonzero(row_of >= 0)
        own = np.searchsorted(columns, late[across])
        outside, order = compressed(own, early[across], self._exact[across], len(columns))
        late, early = late[inside], early[inside]
        # Two columns of one weight meet on both sides of G's diagonal, but on the precision's.
        multiple = np.where((row_of[late] == row_of[early]) & (late != early), 2.0, 1.0)
        curvature = Curvature(
            n_pairs=len(inside),
            pairs=np.column_stack([late, early, envelope.base[row_of[late]] + row_of[early]]),
            values=self._exact[inside] * multiple,
            columns=columns,
            row_of=row_of[columns],
            outside=outside,
            gradient=self.gradient,
        )
        self._copies += [(curvature.values, inside, multiple), (outside.values, across[order], 1.0)]
        return curvature

    def fit(self, chain: Any, run: Task, draws: Array) -> None:
        """Match the log density's mean gradient and curvature over the draws, for every chain."""
        if self.is_exact:
            return
        hierarchy, state = self.layout.hierarchy, chain.state
        v, before, n_columns = state.point.v[:-1], state.point.v.copy(), state.columns.count
        points, gradients, scores = [], [], []
        for draw in draws:
            v[:] = draw
            run(chain, EVALUATE)
            points.append(state.columns.beta.copy())
            gradients.append(state.columns.gradient.copy())
            scores.append(state.design.z.copy())
        v[:] = draws.mean(axis=0)
        values, is_direct = self._exact.copy(), self.one >= n_columns
        if hierarchy.design.shape[0]:
            self.rows.fit(chain, run, np.array(scores))
            gram = _gram(hierarchy.design, self.rows.matrix)
            for rows in hierarchy.rows:
                if rows.pools:
                    gram = gram - _pooled_means(hierarchy, rows, np.mean(scores, axis=0))
            values[~is_direct] += entries(gram, self.one[~is_direct], self.other[~is_direct])
        if self.layout.n_direct:
            some = draws[:: -(-len(draws) // _AVERAGED)]
            rows = np.mean([self._direct_rows(chain, run, draw) for draw in some], axis=0)
            values[is_direct] = rows[self.one[is_direct] - n_columns, self.other[is_direct]]
        x, halved = np.mean(points, axis=0), np.where(self.one == self.other, 0.5, 1.0) * values
        gradient = np.mean(gradients, axis=0) + np.bincount(
            self.one, halved * x[self.other], len(x)
        )
        gradient += np.bincount(self.other, halved * x[self.one], len(x))
        if np.isfinite(gradient).all():
            self.gradient[:] = gradient
            for copy, index, multiple in self._copies:
                copy[:] = values[index] * multiple
        state.point.v[:] = before

    def _direct_rows(self, chain: Any, run: Task, draw: Array) -> Array:
        v, gradient, rows = chain.state.point.v, chain.state.columns.gradient, []
        v[:-1] = draw
        run(chain, EVALUATE)
        before = gradient.copy()
        for k in self.layout.hierarchy.n_weights + np.arange(self.layout.n_direct):
            v[k] += (step := _NUDGE * (1 + abs(draw[k])))
            run(chain, EVALUATE)
            rows.append((before - gradient) / step)
            v[k] = draw[k]
        return np.array(rows)


def _pooled_means(hierarchy: Hierarchy, rows: Rows, z: Array) -> Matrix:
    """A pool's curvature is its columns' covariance: their mean square, less this."""
    assert rows.pools
    design = sparse.csr_array(hierarchy.design[rows.span]).toarray()
    shares = np.exp(z[rows.span] - z[rows.span].max())[:, None]
    means = rows.pools.totals(shares * design) / rows.pools.totals(shares)
    return (means.T * rows.pools.counts) @ means
