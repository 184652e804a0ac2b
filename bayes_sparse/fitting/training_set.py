"""The training data as the tuner sees it, held here or on a cluster."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.cluster import DaskRows, delayed_row_blocks, stack_rows
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse.fitting.solve import engines_for, ep_is_affordable
from bayes_sparse.inference.engine import Engine
from bayes_sparse.inference.gamp.blocks import BlockedProblem
from bayes_sparse.inference.gamp.parallel import ParallelGAMP
from bayes_sparse.structure.data import (
    ColumnMoments,
    DistinctRows,
    canonical,
    choose_layout,
    distinct_rows,
)
from bayes_sparse.structure.design import Design, Layout, build_design
from bayes_sparse.structure.problem import Problem
from bayes_sparse.structure.sparse_rows import SparseRows

SAMPLED_ENTRIES = 2_000_000  # Enough rows to tell which columns are correlated.
# A block is large enough that its work on vectors of length N is a small part of the whole.
BLOCK_ENTRIES, ENTRIES_PER_COLUMN = 4_000_000, 100


@dataclass(frozen=True)
class Options:
    standardize: bool | str
    intercept: bool
    forced: Array
    engine: str
    backend: str
    seed: int
    smooth: bool  # False where max-sum meets a corner, which only sweeps can handle.
    reweighted: bool  # Whether class weights made rows into several copies.
    learns_likelihood: bool

    def layout(self, moments: ColumnMoments, is_sparse: bool) -> Layout:
        scale = not is_sparse if self.standardize == "auto" else bool(self.standardize)
        return choose_layout(moments, scale, self.intercept, self.forced)


@dataclass(frozen=True)
class Target:
    """What to fit to the labels: one class against the rest, or numbers about an offset."""

    positive: int | None = None
    offset: float = 0.0

    def problem(self, design: Any, labels: Array, weight: Array, kind: type = Problem) -> Any:
        y = labels if self.positive is None else np.where(labels == self.positive, 1, -1)
        return kind(design, y.astype(float), weight, np.full(len(y), self.offset))


class LocalTrainingSet:
    def __init__(
        self, X: Matrix, labels: Array, weight: Array, groups: Array | None, options: Options
    ) -> None:
        X, self.options = canonical(X), options
        rows = distinct_rows(X, weight, labels, *([] if groups is None else [groups]))
        self.sample = X[rows.index[: _sample_size(X)]]
        self.bounds = _block_bounds(X, len(rows.index), options)
        if len(self.bounds) > 2:  # Blocks read the matrix in place, which is fastest in its order.
            order = np.argsort(rows.index)
            rows = DistinctRows(rows.index[order], rows.weight[order], rows.point[order])
        self.labels, self.weight = labels[rows.index], rows.weight
        # Leaving one row out says little of a group, of copies of a row, or at a corner.
        self.needs_folds = groups is not None or options.reweighted or not options.smooth
        self.units = rows.point if groups is None else groups[rows.index]
        self.n_units = len(np.unique(self.units))
        if groups is not None and self.n_units < 2:
            raise ValueError("groups has one value, so no group can be held out. Leave it out.")
        moments = ColumnMoments.of(X, rows.index, rows.weight)
        self.layout = options.layout(moments, sparse.issparse(X))
        if options.backend == "jax" and sparse.issparse(X):
            raise ValueError("backend='jax' takes dense X. Use backend='numba' for sparse X.")
        if options.engine == "ep":
            size = 80.0 * len(rows.index) * len(self.layout.columns)
            require_memory(size, f"EP on {X.shape[0]} × {X.shape[1]}", "Use engine='gamp'.")
        self.X, self.rows, self.n_rows = X, rows.index, len(rows.index)

    @cached_property
    def design(self) -> Design:
        return build_design(self.X, self.layout, self.rows)

    def engines(self, target: Target, n_jobs: int | None) -> Iterator[Engine]:
        """The engines to try, best first. Each is built only if it is needed."""
        options = self.options
        if options.backend == "jax":
            from bayes_sparse.inference.gamp.on_jax import JaxProblem

            problem = target.problem(self.design, self.labels, self.weight, JaxProblem)
            yield ParallelGAMP(problem, options.learns_likelihood)
            return
        if len(self.bounds) > 2:
            blocks = [
                target.problem(self._block(self.rows[span]), self.labels[span], self.weight[span])
                for span in map(slice, self.bounds, self.bounds[1:])
            ]
            yield ParallelGAMP(BlockedProblem(blocks, n_jobs), options.learns_likelihood)
        problem = target.problem(self.design, self.labels, self.weight)
        yield from engines_for(problem, options.engine, options.seed)

    def _block(self, rows: Array) -> Any:
        return _block_design(self.X, self.layout, rows)

    def folds(self, count: int) -> Array:
        """Each row's fold. Whole groups stay together; single rows are dealt out by label."""
        _, first, unit = np.unique(self.units, return_index=True, return_inverse=True)
        shuffled = np.random.default_rng(self.options.seed).permutation(len(first))
        typical_label = np.bincount(unit, self.labels) / np.bincount(unit)
        fold = np.empty(len(first), int)
        fold[np.lexsort([shuffled, typical_label])] = np.arange(len(first)) % count
        return fold[unit]

    def without(self, engine: Any, held_out: Array) -> Engine:
        """The engine with some rows' weights set to 0. It still predicts those rows."""
        weight, problem = self.weight * ~held_out, engine.problem
        if isinstance(problem, BlockedProblem):
            parts = zip(problem.blocks, np.split(weight, self.bounds[1:-1]), strict=True)
            blocks = [replace(block, weight=part) for block, part in parts]
            return replace(engine, problem=replace(problem, blocks=blocks))
        return replace(engine, problem=replace(problem, weight=weight))


class DaskTrainingSet:
    """X stays on the workers. Only the labels, column moments and a few rows come here."""

    needs_folds = False

    def __init__(self, X: Any, labels: Array, weight: Array, options: Options) -> None:
        import dask

        blocks, bounds = delayed_row_blocks(X)
        self.options, self.n_rows = options, X.shape[0]
        self.labels, self.weights = np.split(labels, bounds[1:-1]), np.split(weight, bounds[1:-1])
        blocks = DaskRows(blocks, bounds).transformed(_checked).persisted().blocks
        share = min(1 / len(blocks), 1 / 4)
        moments, samples = dask.compute(
            [dask.delayed(_moments)(*pair) for pair in zip(blocks, self.weights, strict=True)],
            [dask.delayed(_some_rows)(block, share) for block in blocks],
        )
        self.sample = stack_rows(samples)
        self.layout = options.layout(ColumnMoments.merged(moments), sparse.issparse(self.sample))
        layout = dask.delayed(self.layout, traverse=False)
        self.designs = DaskRows([dask.delayed(_block_design)(b, layout) for b in blocks], bounds)
        self.designs = self.designs.persisted()

    def engines(self, target: Target, n_jobs: int | None) -> Iterator[Engine]:
        import dask

        from bayes_sparse.inference.gamp.on_dask import DaskProblem

        parts = zip(self.designs.blocks, self.labels, self.weights, strict=True)
        blocks = [dask.delayed(target.problem)(*part) for part in parts]
        blocks = DaskRows(blocks, self.designs.bounds).persisted().blocks
        yield ParallelGAMP(DaskProblem(blocks, n_rows=self.n_rows), self.options.learns_likelihood)


def _block_bounds(X: Matrix, n_rows: int, options: Options) -> Array:
    """Where a large matrix is cut for parallel GAMP. Any other is one block, and is swept.

    A sweep jumps among all the rows, which is slow once they outgrow the cache, and cannot be
    shared among threads.
    """
    stored = (X.nnz if sparse.issparse(X) else X.size) * n_rows / X.shape[0]
    count = 2 * int(stored / max(BLOCK_ENTRIES, ENTRIES_PER_COLUMN * X.shape[1]) / 2 + 0.5)
    for_ep = options.engine == "ep" or (
        options.engine == "auto" and ep_is_affordable(n_rows, X.shape[1])
    )
    if count < 2 or for_ep or not options.smooth:
        count = 1
    return np.linspace(0, n_rows, count + 1).astype(int)


def _block_design(X: Matrix, layout: Layout, rows: Array | None = None) -> Any:
    rows = np.arange(X.shape[0]) if rows is None else rows
    return SparseRows(X, rows, layout) if sparse.issparse(X) else build_design(X, layout, rows)


def _sample_size(X: Matrix, share: float = 1.0) -> int:
    stored = X.nnz if sparse.issparse(X) else X.size
    return int(share * max(200, SAMPLED_ENTRIES * X.shape[0] / max(stored, 1))) + 1


def _checked(block: Matrix) -> Matrix:
    return canonical(check_array(block, accept_sparse="csr", dtype=np.float64, input_name="X"))


def _moments(block: Matrix, weight: Array) -> ColumnMoments:
    return ColumnMoments.of(block, np.arange(len(weight)), weight)


def _some_rows(block: Matrix, share: float) -> Matrix:
    return block[: min(_sample_size(block, share), block.shape[0] // 8 + 1)]
