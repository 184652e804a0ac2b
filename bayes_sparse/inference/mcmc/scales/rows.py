"""Making rows cheap: equal ones merged, Gaussian ones summed, the design stored by columns."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.inference.mcmc.parts.vectors import SparseMatrix
from bayes_sparse.structure.formulas import NO_WEIGHT, Rows
from bayes_sparse.structure.hierarchy import Hierarchy
from bayes_sparse.symbolic.expression import Expression, Scalar, log, substitute

_RUN_SHARE = 0.2  # A stretch of a column that is fuller than this is quicker stored dense.
_WORTH_MERGING = 0.9  # A merged row costs one more product, so a tenth of them must go.
_LARGEST_SQUARES = 1e10  # Beyond this ratio to the noise, sums of squares lose too many digits.


class Quadratic(NamedTuple):
    """The log density −βᵀGβ / 2, by the entries of G on and below its diagonal."""

    row: Array
    column: Array
    value: Array

    @classmethod
    def of(cls, matrix: Matrix, first: int = 0) -> "Quadratic":
        stored = sparse.coo_array(matrix)
        kept = (stored.row >= stored.col) & (stored.data != 0)
        row, column = (x[kept].astype(int) + first for x in stored.coords)
        return cls(row, column, stored.data[kept])

    @classmethod
    def empty(cls) -> "Quadratic":
        return cls(np.zeros(0, dtype=int), np.zeros(0, dtype=int), np.zeros(0))


def compressed(row: Array, column: Array, value: Array, n_rows: int) -> tuple[SparseMatrix, Array]:
    """The kernels' record of these entries, and the order in which it holds them."""
    order = np.argsort(row, kind="stable")
    starts = np.searchsorted(row[order], np.arange(n_rows + 1))
    matrix = SparseMatrix(n_rows=n_rows, starts=starts, indices=column[order], values=value[order])
    return matrix, order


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
            and not rows.pools
            and all(np.array_equal(values, values[twin]) for values in rows.data.values())
            and not (design[rows.span] != design[(starts + twin).ravel()]).sum()
        ):
            count, lanes = Expression(), some
            data = {x: values[some] for x, values in rows.data.items()} | {count: 1.0 * counts}
            rows = replace(
                rows, log_density=count * rows.log_density, data=data, noise=None, product=None
            )
        kept.append((rows, lanes))
    is_same = all(len(lanes) == rows.size for rows, lanes in kept)
    return hierarchy if is_same else _with_rows(hierarchy, kept)


class _Squares(NamedTuple):
    """Rows as −βᵀGβ / 2 and a constant, where β is these columns' own times these multipliers."""

    gram: Matrix
    columns: Array  # NO_WEIGHT stands for a column of ones.
    multipliers: list[Scalar]
    log_constant: Scalar


def _of_noise(hierarchy: Hierarchy, rows: Rows) -> _Squares:
    noise = rows.noise
    assert noise
    design = hierarchy.design[rows.span]
    is_offset = (hierarchy.weight_of == NO_WEIGHT) & (hierarchy.factor_of == 0)
    used = np.flatnonzero((abs(design).sum(axis=0) > 0) & ~is_offset)
    target = (design @ is_offset - noise.centre)[:, None]
    stack = sparse.hstack if sparse.issparse(design) else np.hstack
    design = stack([design[:, used], target]) * (1 / noise.unit)[:, None]
    height = -log(noise.scale) if noise.log_height is None else noise.log_height
    multipliers = [1 / noise.scale] * (len(used) + 1)
    return _Squares(design.T @ design, np.append(used, NO_WEIGHT), multipliers, rows.size * height)


def _of_product(hierarchy: Hierarchy, rows: Rows) -> _Squares:
    product = rows.product
    assert product
    design = sparse.csr_array(hierarchy.design[rows.span])
    sides = design[: rows.size] * product.multiple[:, None], design[rows.size :]
    left, right = (np.flatnonzero(abs(x).sum(axis=0) > 0) for x in sides)
    cross = -(sides[0].tocsr()[:, left].T @ sides[1][:, right])
    gram = sparse.block_array([[None, cross], [cross.T, None]])
    multipliers = [product.factor] * len(left) + [1.0] * len(right)
    return _Squares(gram, np.append(left, right), multipliers, 0.0)


def absorb_squares(hierarchy: Hierarchy) -> tuple[Hierarchy, Quadratic]:
    """Rows that are quadratic in the weights as sums of squares, over columns of their own."""
    log_prior, numbers = hierarchy.log_prior, dict[tuple[int, Scalar], int]()
    weight_of: list[Array] = []
    factor_of, forms, others = [], [Quadratic.empty()], []
    for rows in hierarchy.rows:
        if rows.size == 1 and not rows.predictors:
            data = {x: float(values[0]) for x, values in rows.data.items()}
            log_prior += substitute([rows.log_density], data)[0]
            continue
        if not (rows.product or (rows.noise and _keeps_its_digits(rows))):
            others.append((rows, np.arange(rows.size)))
            continue
        squares = (_of_product if rows.product else _of_noise)(hierarchy, rows)
        forms.append(Quadratic.of(squares.gram, sum(map(len, weight_of))))
        weight_of.append(np.append(hierarchy.weight_of, NO_WEIGHT)[squares.columns])
        own = np.append(hierarchy.factor_of, 0)[squares.columns].tolist()
        keys = zip(own, squares.multipliers, strict=True)
        factor_of.append(
            [len(hierarchy.factors) + numbers.setdefault(x, len(numbers)) for x in keys]
        )
        log_prior += squares.log_constant
    factors = [*hierarchy.factors, *(hierarchy.factors[k] * x for k, x in numbers)]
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


def _keeps_its_digits(rows: Rows) -> bool:
    assert rows.noise is not None
    y = rows.noise.centre / rows.noise.unit
    noise = rows.noise.scale if isinstance(rows.noise.scale, float) else 0.01 * y.std()
    return bool(y @ y <= _LARGEST_SQUARES * noise**2)


def _without_levels(design: Matrix) -> tuple[Matrix, Array]:
    """Takes from each column a value that nearly all of its rows hold, which leaves it sparse.

    Intercepts, standardised indicators and effects that sum to zero have such columns.
    """
    n_rows, level = design.shape[0], np.zeros(design.shape[1])
    full = np.flatnonzero((design != 0).sum(axis=0) > (1 - _RUN_SHARE) * n_rows)
    dense = design[:, full].toarray() if sparse.issparse(design) else design[:, full]
    usual = np.median(dense, axis=0) if len(full) else np.zeros(0)
    level[full] = usual * ((dense != usual).sum(axis=0) <= _RUN_SHARE * n_rows)
    if not level.any():
        return design, level
    ones = sparse.csr_array(np.ones((n_rows, 1)))
    return design - (
        ones @ sparse.csr_array(level[None]) if sparse.issparse(design) else level
    ), level


def by_columns(hierarchy: Hierarchy) -> dict[str, Any]:
    """The design as the kernels read it."""
    design, n_columns = hierarchy.design, len(hierarchy.weight_of)
    runs, values, used = [np.zeros((0, 4), dtype=int)], [np.zeros(0)], 0
    loose: list[tuple[Array, ...]] = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    is_single = all(len(rows.predictors) <= 1 for rows in hierarchy.rows)
    slabs = [
        (x.first + k * x.size, x.size) for x in hierarchy.rows for k in range(len(x.predictors))
    ]
    design, level = (
        _without_levels(design) if is_single and slabs else (design, np.zeros(n_columns))
    )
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
    run = run[np.argsort(run[:, 0], kind="stable")]
    return {
        "level": level,
        "runs": np.ascontiguousarray(run[:, 1:]),
        "run_ends": np.searchsorted(run[:, 0], np.arange(n_columns + 1)),
        "run_values": np.concatenate(values),
        "entries": compressed(column, row, value, n_columns)[0],
    }
