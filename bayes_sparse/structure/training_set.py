"""The rows and columns that a model is fitted to, held here or on a cluster."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.cluster import DaskRows, delayed_row_blocks, persisted, stack_rows
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse._runtime.wording import option
from bayes_sparse.structure.block import Block
from bayes_sparse.structure.data import ColumnMoments, Columns, canonical, distinct_rows
from bayes_sparse.structure.design import Design
from bayes_sparse.structure.layout import Layout, beside
from bayes_sparse.structure.sparse_rows import SparseRows

SAMPLED_ENTRIES = 2_000_000  # Enough rows to tell which columns are correlated.
# A block is large enough that its work on vectors of length N is a small part of the whole.
BLOCK_ENTRIES, ENTRIES_PER_COLUMN = 4_000_000, 100


@dataclass(frozen=True)
class TrainingSet:
    """The given `rows` of X, seen through a layout."""

    X: Matrix
    layout: Layout
    rows: Array
    weight: Array
    units: Array  # Rows of one unit are held out together.
    sample: Matrix  # Some rows of X.
    energy: Array  # Each column's weighted mean square, after the layout.
    needs_folds: bool = False  # Leaving one row out says little of a group, or of copies of a row.
    is_summary: bool = False  # The rows were made up to have some given sums, and say no more.
    sample_rows: Array | None = None  # Which rows of X are in `sample`, if not the first.
    on_cluster = False

    @classmethod
    def unchanged(cls, X: Matrix, weight: Array | None = None) -> "TrainingSet":
        rows = np.arange(X.shape[0])
        layout = Layout.unchanged(X.shape[1])
        weight = np.ones(len(rows)) if weight is None else weight
        energy = ColumnMoments.of(X, rows, weight).energy(layout)
        return cls(X, layout, rows, weight, rows, X[: _sample_size(X)], energy)

    @classmethod
    def of(
        cls,
        X: Matrix,
        outcomes: list[Array],
        weight: Array,
        groups: Array | None,
        columns: Columns,
    ) -> "TrainingSet":
        """Rows that agree in X, `outcomes` and `groups` become one, and their weights add."""
        X = canonical(X)
        distinct = distinct_rows(X, weight, outcomes + ([] if groups is None else [groups]))
        # Blocks read the matrix in place, which is fastest in its own order.
        order = (
            np.argsort(distinct.index) if _block_count(X, len(distinct.index)) > 1 else slice(None)
        )
        rows, weight = distinct.index[order], distinct.weight[order]
        units = distinct.point[order] if groups is None else groups[rows]
        moments = ColumnMoments.of(X, rows, weight)
        # A sample of over a quarter of the rows would save little time, and cost their memory.
        is_whole = len(rows) == X.shape[0] <= 4 * _sample_size(X)
        some = None if is_whole else distinct.index[: _sample_size(X)]
        sample = X if is_whole else X[some]
        layout = columns.layout(moments, sample)
        energy, needs_folds = moments.energy(layout), groups is not None
        return cls(X, layout, rows, weight, units, sample, energy, needs_folds, sample_rows=some)

    def with_indicators(self, indicators: Matrix, stays_dense: bool = False) -> "TrainingSet":
        """With these columns before the intercept, as they are: centred ones would share rows."""
        old, count, first = self.layout, indicators.shape[1], self.sample.shape[1]
        layout = Layout(
            np.append(old.columns, first + np.arange(count)),
            np.append(old.centre, np.zeros(count)),
            np.append(old.scale, np.ones(count)),
            old.intercept,
        )
        shares = self.weight @ indicators[self.rows].power(2) / self.weight.sum()
        some = slice(self.sample.shape[0]) if self.sample_rows is None else self.sample_rows
        X = self._beside(indicators, stays_dense)
        return replace(
            self,
            X=X,
            layout=layout,
            sample=X
            if self.sample is self.X
            else beside(self.sample, indicators[some], stays_dense),
            energy=np.insert(self.energy, len(old.columns), shares),
        )

    def reordered(self, order: Array) -> "TrainingSet":
        """With the design's first columns in this order."""
        old = self.layout
        order = np.append(order, np.arange(len(order), len(old.columns)))
        layout = Layout(old.columns[order], old.centre[order], old.scale[order], old.intercept)
        return replace(
            self, layout=layout, energy=np.append(self.energy[order], self.energy[len(order) :])
        )

    def _beside(self, indicators: Matrix, stays_dense: bool) -> Matrix:
        return beside(self.X, indicators, stays_dense)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.layout.columns) + self.layout.intercept

    @cached_property
    def design(self) -> Design:
        return Design.of(self.X, self.layout, self.rows)

    @cached_property
    def copies(self) -> dict[str, Any]:
        """The design as each other back end keeps it, shared by all the fits to these rows."""
        return {}

    @cached_property
    def bounds(self) -> Array:
        """Where the rows are cut into blocks. A small matrix is one block."""
        count = _block_count(self.X, len(self.rows))
        return np.linspace(0, len(self.rows), count + 1).astype(int)

    @cached_property
    def block_designs(self) -> list[Any]:
        parts = np.split(self.rows, self.bounds[1:-1])
        if len(parts) == 1 and not sparse.issparse(self.X):
            return [self.design]
        return [_block_design(self.X, self.layout, rows) for rows in parts]

    def blocks(self, *vectors: Array) -> list[Any]:
        """A `Block` for each block, from y, the weights and the offsets of all the rows."""
        parts = (np.split(vector, self.bounds[1:-1]) for vector in vectors)
        return [self._problem(*each) for each in zip(self.block_designs, *parts, strict=True)]

    def _problem(self, *parts: Any) -> Any:
        return Block(*parts)

    def folds(self, count: int, y: Array, seed: int) -> Array:
        """Each row's fold. Whole units stay together, and are dealt out by their mean outcome."""
        _, first, unit = np.unique(self.units, return_index=True, return_inverse=True)
        shuffled = np.random.default_rng(seed).permutation(len(first))
        typical = np.bincount(unit, y) / np.bincount(unit)
        fold = np.empty(len(first), int)
        fold[np.lexsort([shuffled, typical])] = np.arange(len(first)) % count
        return fold[unit]


class ClusterTrainingSet(TrainingSet):
    """X is a `DaskRows` and stays on the workers. Only moments and a few rows come here."""

    on_cluster = True

    @classmethod
    def of(
        cls,
        X: Matrix,
        outcomes: list[Array],
        weight: Array,
        groups: Array | None,
        columns: Columns,
    ) -> "TrainingSet":
        import dask

        X = DaskRows(*delayed_row_blocks(X)).transformed(_checked).persisted()
        share, weights = min(1 / len(X.blocks), 1 / 4), np.split(weight, X.bounds[1:-1])
        moments, samples = dask.compute(
            [dask.delayed(_moments)(*pair) for pair in zip(X.blocks, weights, strict=True)],
            [dask.delayed(_some_rows)(block, share) for block in X.blocks],
        )
        sample, rows = stack_rows(samples), np.arange(len(weight))
        moments = ColumnMoments.merged(moments)
        layout = columns.layout(moments, sample)
        units = rows if groups is None else groups
        firsts = zip(X.bounds, samples, strict=False)
        some = np.concatenate([start + np.arange(each.shape[0]) for start, each in firsts])
        energy, needs_folds = moments.energy(layout), groups is not None
        return cls(X, layout, rows, weight, units, sample, energy, needs_folds, sample_rows=some)

    def _beside(self, indicators: Matrix, stays_dense: bool) -> Matrix:
        import dask

        parts = (indicators[start:stop] for start, stop in pairwise(self.bounds))
        pairs = zip(self.X.blocks, parts, strict=True)
        blocks = [dask.delayed(beside)(*pair, stays_dense) for pair in pairs]
        return DaskRows(blocks, self.X.bounds).persisted()

    @cached_property
    def bounds(self) -> Array:
        return np.asarray(self.X.bounds)

    @cached_property
    def block_designs(self) -> list[Any]:
        import dask

        layout = dask.delayed(self.layout, traverse=False)
        designs = [dask.delayed(_block_design)(block, layout) for block in self.X.blocks]
        return persisted(designs)

    def blocks(self, *vectors: Array) -> list[Any]:
        return persisted(super().blocks(*vectors))

    def _problem(self, *parts: Any) -> Any:
        import dask

        return dask.delayed(Block)(*parts)


def gathered(X: Any) -> Matrix:
    """A Dask array, checked and brought to this process."""
    import dask

    blocks = DaskRows(*delayed_row_blocks(X)).transformed(_checked).persisted().blocks
    size = 12.0 * sum(dask.compute(*map(dask.delayed(stored_entries), blocks)))
    require_memory(3 * size, "Gathering X for the sampler", f"Use {option('engine', 'gamp')}.")
    return stack_rows(dask.compute(*blocks))


def entries_on_cluster(X: Any) -> int:
    import dask

    return sum(dask.compute(*map(dask.delayed(stored_entries), delayed_row_blocks(X)[0])))


def stored_entries(X: Matrix) -> int:
    return X.nnz if sparse.issparse(X) else X.size


def _block_count(X: Matrix, n_rows: int) -> int:
    """A sweep jumps among all the rows, which is slow once they outgrow the cache."""
    stored = stored_entries(X) * n_rows / X.shape[0]
    return max(1, 2 * int(stored / max(BLOCK_ENTRIES, ENTRIES_PER_COLUMN * X.shape[1]) / 2 + 0.5))


def _block_design(X: Matrix, layout: Layout, rows: Array | None = None) -> Design | SparseRows:
    rows = np.arange(X.shape[0]) if rows is None else rows
    return SparseRows(X, rows, layout) if sparse.issparse(X) else Design.of(X, layout, rows)


def _sample_size(X: Matrix, share: float = 1.0) -> int:
    return int(share * max(200, SAMPLED_ENTRIES * X.shape[0] / max(stored_entries(X), 1))) + 1


def _checked(block: Matrix) -> Matrix:
    from sklearn.utils import check_array

    return canonical(check_array(block, accept_sparse="csr", dtype=np.float64, input_name="X"))


def _moments(block: Matrix, weight: Array) -> ColumnMoments:
    return ColumnMoments.of(block, np.arange(len(weight)), weight)


def _some_rows(block: Matrix, share: float) -> Matrix:
    return block[: min(_sample_size(block, share), block.shape[0] // 8 + 1)]
