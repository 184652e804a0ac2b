"""Making rows cheap: equal ones merged, Gaussian ones summed, the design stored by columns."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.structure.hierarchy import NO_WEIGHT, Hierarchy, Rows
from bayes_sparse.symbolic.expression import Expression, Scalar, log

_RUN_SHARE = 0.2  # A stretch of a column that is fuller than this is quicker stored dense.
_WORTH_MERGING = 0.9
_LARGEST_SQUARES = 1e10  # Beyond this ratio to the noise, sums of squares lose too many digits.


class Quadratic(NamedTuple):
    """The log density −βᵀGβ / 2, by the entries of G on and below its diagonal."""

    row: Array
    column: Array
    value: Array

    @classmethod
    def of(cls, matrix: Matrix, first: int = 0) -> "Quadratic":
        row, column = matrix.nonzero()
        row, column = row[row >= column].astype(int), column[row >= column].astype(int)
        return cls(row + first, column + first, entries(matrix, row, column))


def entries(matrix: Matrix, row: Array, column: Array) -> Array:
    return np.asarray(matrix[row, column]).ravel() if len(row) else np.zeros(0)


def _with_rows(hierarchy: Hierarchy, kept: list[tuple[Rows, Array]]) -> Hierarchy:
    """Only these lanes of these rows, whose data are already cut down."""
    parts, chosen, first = [], [np.zeros(0, dtype=int)], 0
    for rows, lanes in kept:
        chosen += [rows.first + k * rows.size + lanes for k in range(len(rows.predictors))]
        parts.append(replace(rows, first=first, size=len(lanes)))
        first = parts[-1].span.stop
    return replace(hierarchy, rows=tuple(parts), design=hierarchy.design[np.concatenate(chosen)])


def merge_equal_rows(hierarchy: Hierarchy) -> Hierarchy:
    rng, design, kept = np.random.default_rng(0), hierarchy.design, []
    keys = design @ rng.uniform(1, 2, design.shape[1])
    for rows in hierarchy.rows:
        columns = np.array([*rows.scores(keys).values(), *rows.data.values(), np.zeros(rows.size)])
        key = rng.uniform(1, 2, len(columns)) @ columns
        _, some, inverse, counts = np.unique(key, True, True, True)
        twin, lanes = some[inverse], np.arange(rows.size)
        starts = rows.first + rows.size * np.arange(len(rows.predictors))[:, None]
        if (
            len(some) < _WORTH_MERGING * rows.size
            and all(np.array_equal(values, values[twin]) for values in rows.data.values())
            and not (design[rows.span] != design[(starts + twin).ravel()]).sum()
        ):
            count, lanes = Expression(), some
            data = {x: values[some] for x, values in rows.data.items()} | {count: 1.0 * counts}
            rows = replace(rows, log_density=count * rows.log_density, data=data, noise=None)
        kept.append((rows, lanes))
    is_same = all(len(lanes) == rows.size for rows, lanes in kept)
    return hierarchy if is_same else _with_rows(hierarchy, kept)


def absorb_noise(hierarchy: Hierarchy) -> tuple[Hierarchy, Quadratic]:
    """Gaussian rows as sums of squares, over columns of their own that are divided by the noise."""
    factors, log_prior = list(hierarchy.factors), hierarchy.log_prior
    weight_of: list[Array] = []
    factor_of, forms, others = [], [Quadratic.of(np.zeros((0, 0)))], []
    for rows in hierarchy.rows:
        if rows.noise is None or not _keeps_its_digits(rows):
            others.append((rows, np.arange(rows.size)))
            continue
        design, (centre, unit) = hierarchy.design[rows.span], (rows.noise.centre, rows.noise.unit)
        is_offset = (hierarchy.weight_of == NO_WEIGHT) & (hierarchy.factor_of == 0)
        used = np.flatnonzero((abs(design).sum(axis=0) > 0) & ~is_offset)
        target = (design @ is_offset - centre)[:, None]
        stack = sparse.hstack if sparse.issparse(design) else np.hstack
        design = stack([design[:, used], target]) * (1 / unit)[:, None]
        forms.append(Quadratic.of(_compressed(design.T @ design), sum(len(x) for x in weight_of)))
        weight_of.append(np.append(hierarchy.weight_of[used], NO_WEIGHT))
        factor_of.append(len(factors) + np.append(hierarchy.factor_of[used], 0))
        inverse: Scalar = 1 / rows.noise.scale
        factors += [factor * inverse for factor in hierarchy.factors]
        log_prior = log_prior - rows.size * log(rows.noise.scale)
    exact = Quadratic(*map(np.concatenate, zip(*forms, strict=True)))
    if not weight_of:
        return hierarchy, exact
    rest = _with_rows(hierarchy, others)
    is_missing = ~np.isin(hierarchy.weight_of, np.concatenate(weight_of))
    used = np.flatnonzero((abs(rest.design).sum(axis=0) > 0) | is_missing)
    blank = sparse.csr_array((rest.design.shape[0], sum(map(len, weight_of))))
    design = sparse.hstack([blank, sparse.csr_array(rest.design[:, used])], format="csr")
    return replace(
        rest,
        log_prior=log_prior,
        factors=tuple(factors),
        weight_of=np.concatenate([*weight_of, hierarchy.weight_of[used]]),
        factor_of=np.concatenate([*factor_of, hierarchy.factor_of[used]]),
        design=design if sparse.issparse(rest.design) else design.toarray(),
    ), exact


def _compressed(matrix: Matrix) -> Matrix:
    return matrix.tocsr() if sparse.issparse(matrix) else matrix


def _keeps_its_digits(rows: Rows) -> bool:
    assert rows.noise is not None
    y = rows.noise.centre / rows.noise.unit
    noise = rows.noise.scale if isinstance(rows.noise.scale, float) else 0.01 * y.std()
    return bool(y @ y < _LARGEST_SQUARES * noise**2)


def by_columns(hierarchy: Hierarchy) -> dict[str, Array]:
    """The design as the kernels read it."""
    design, n_columns = hierarchy.design, len(hierarchy.weight_of)
    runs, values, used = [np.zeros((0, 4), dtype=int)], [np.zeros(0)], 0
    loose: list[tuple[Array, ...]] = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    is_single = all(len(rows.predictors) <= 1 for rows in hierarchy.rows)
    slabs = [
        (x.first + k * x.size, x.size) for x in hierarchy.rows for k in range(len(x.predictors))
    ]
    for first, size in [(0, design.shape[0])] if is_single and slabs else slabs:
        slab = design[first : first + size]
        is_full = (slab != 0).sum(axis=0) > _RUN_SHARE * size
        full, thin = np.flatnonzero(is_full), np.flatnonzero(~is_full)
        dense = slab[:, full].T
        values.append((dense.toarray() if sparse.issparse(dense) else dense).ravel())
        starts = used + size * np.arange(len(full))
        runs.append(np.column_stack(np.broadcast_arrays(full, first, size, starts)))
        used += size * len(full)
        row, column = slab[:, thin].nonzero()
        loose.append((thin[column], first + row, entries(slab, row, thin[column])))
    run, (column, row, value) = np.concatenate(runs), map(np.concatenate, zip(*loose, strict=True))
    run, order = run[np.argsort(run[:, 0], kind="stable")], np.argsort(column, kind="stable")
    return {
        "runs": run[:, 1:],
        "run_ends": np.searchsorted(run[:, 0], np.arange(n_columns + 1)),
        "run_values": np.concatenate(values),
        "entry_rows": row[order],
        "entry_ends": np.searchsorted(column[order], np.arange(n_columns + 1)),
        "entry_values": value[order],
    }
