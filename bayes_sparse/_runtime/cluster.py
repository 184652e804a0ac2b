"""Work on the rows of a matrix where they are: here, or in a Dask array's workers."""

import sys
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import count
from operator import add
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.threads import single_threaded_blas, thread_map

# A function, and the sorted row numbers of each matrix to call it with.
Task: TypeAlias = tuple[Callable[..., Any], Sequence[Array]]
Progress: TypeAlias = Callable[[int, int], None] | None  # Tasks done, and tasks in all.
FAN_IN = 16  # Results that one task adds up, so that no process holds those of every block.


def is_dask_array(X: Any) -> bool:
    """Whether X is a Dask array. It never imports Dask."""
    return isinstance(X, getattr(sys.modules.get("dask.array"), "Array", ()))


def delayed_row_blocks(X: Any) -> tuple[list[Any], Array]:
    """A Dask matrix as delayed blocks of whole rows, and the row numbers that bound them."""
    if X.ndim != 2:
        raise ValueError(f"X must have shape (n_samples, n_features), not {X.shape}.")
    if np.isnan(X.shape).any():
        raise ValueError("The Dask array's size is unknown; call X.compute_chunk_sizes() first.")
    if 0 in X.shape:
        raise ValueError(f"X is empty: its shape is {X.shape}.")
    blocks, sizes = X.rechunk({1: -1}).to_delayed().ravel(), np.array(X.chunks[0])
    return list(blocks[sizes > 0]), np.cumsum([0, *sizes[sizes > 0]])


def persisted(values: list[Any]) -> list[Any]:
    """Delayed values, kept in the workers' memory. Without a cluster, they stay lazy."""
    import dask

    client = getattr(dask.base.get_scheduler(), "__self__", None)  # However it was named.
    has_cluster = hasattr(client, "persist")
    return list(dask.persist(*values)) if has_cluster else values


def summed(parts: list[Any]) -> Any:
    """The total of delayed values, added in a fixed tree so that timing never changes it."""
    import dask

    while len(parts) > 1:
        runs = (parts[start : start + FAN_IN] for start in range(0, len(parts), FAN_IN))
        parts = [dask.delayed(reduce)(add, run) for run in runs]
    return parts[0].compute()


def stack_rows(blocks: Sequence[Matrix]) -> Matrix:
    """One matrix from dense or sparse blocks."""
    if len(blocks) == 1:
        return blocks[0]
    return sparse.vstack(blocks, "csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks)


class LocalRows:
    """A matrix in this process, worked on by threads."""

    def __init__(self, X: Matrix, n_jobs: int | None) -> None:
        self.X, self.n_rows, self.n_jobs = X, X.shape[0], n_jobs

    def transformed(self, function: Callable[[Matrix], Matrix]) -> "LocalRows":
        """The rows after a function that treats each on its own."""
        return LocalRows(self.collect(function), self.n_jobs)

    def persisted(self) -> "LocalRows":
        return self

    def collect(self, function: Callable[[Matrix], Array]) -> Array:
        """The results of a function that treats each row on its own."""
        return _on_one_blas_thread(function, self.X)

    def run(self, tasks: Sequence[Task], progress: Progress = None) -> list[Any]:
        """The result of each task."""
        done = count(1)

        def run_one(task: Task) -> Any:
            result = _on_one_blas_thread(task[0], *(self.X[rows] for rows in task[1]))
            if progress:
                progress(next(done), len(tasks))
            return result

        # The largest go first, so that the threads finish together.
        order = np.argsort([-sum(map(len, rows)) for _, rows in tasks], kind="stable")
        results = thread_map(run_one, [tasks[k] for k in order], self.n_jobs)
        return [results[k] for k in order.argsort()]


class DaskRows:
    """The same for row blocks on Dask's workers. Only the functions' results come back."""

    def __init__(self, blocks: list[Any], bounds: Array) -> None:
        self.blocks, self.bounds, self.n_rows = blocks, bounds, int(bounds[-1])

    def transformed(self, function: Callable[[Matrix], Matrix]) -> "DaskRows":
        return DaskRows(self._apply(function), self.bounds)

    def persisted(self) -> "DaskRows":
        return DaskRows(persisted(self.blocks), self.bounds)

    def collect(self, function: Callable[[Matrix], Array]) -> Array:
        import dask

        return np.concatenate(dask.compute(*self._apply(function)))

    def lazy(self, function: Callable[[Matrix], Array], n_columns: int) -> Any:
        """The results as a Dask array, for when they are as large as the input."""
        import dask.array

        blocks = zip(self._apply(function), np.diff(self.bounds).tolist(), strict=True)
        return dask.array.concatenate(
            [dask.array.from_delayed(block, (size, n_columns), float) for block, size in blocks]
        )

    def run(self, tasks: Sequence[Task], progress: Progress = None) -> list[Any]:
        import dask

        distinct = {id(rows): rows for _, selections in tasks for rows in selections}
        gathered = {key: self._gather(rows) for key, rows in distinct.items()}
        call = dask.delayed(_on_one_blas_thread)
        calls = [call(_opaque(f), *(gathered[id(rows)] for rows in each)) for f, each in tasks]
        results = list(dask.compute(*calls))
        if progress:
            progress(len(tasks), len(tasks))
        return results

    def _apply(self, function: Callable[[Matrix], Any]) -> list[Any]:
        import dask

        shared = _opaque(function)
        return [dask.delayed(_on_one_blas_thread)(shared, block) for block in self.blocks]

    def _gather(self, rows: Array) -> Any:
        import dask

        pieces = np.split(rows, np.searchsorted(rows, self.bounds[1:-1]))
        blocks = zip(self.blocks, pieces, self.bounds, strict=False)
        return dask.delayed(stack_rows)([b[at - first] for b, at, first in blocks if len(at)])


Rows: TypeAlias = LocalRows | DaskRows


def _opaque(function: Callable[..., Any]) -> Any:
    """One node of the graph, so that the arrays a function carries are sent once."""
    import dask

    return dask.delayed(function, traverse=False)


def _on_one_blas_thread(function: Callable[..., Any], *matrices: Matrix) -> Any:
    with single_threaded_blas():
        return function(*matrices)
