"""From a user's matrix to the engines' rows and columns."""

from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.jit import kernel
from bayes_sparse._runtime.passes import in_parts
from bayes_sparse._runtime.wording import option, phrase
from bayes_sparse.structure.design import read_only
from bayes_sparse.structure.layout import Layout

# Unscaled columns must have a size between this and its inverse: engines take its fourth power.
LARGEST_UNSCALED = 1e30
# A sparse column has a unit of its own if it is in this share of the rows, with entries this many
# times larger or smaller than most columns'. In TF-IDF they differ up to tenfold.
COMMON_SHARE, OTHER_UNIT = 0.1, 20.0


@dataclass(frozen=True)
class DistinctRows:
    """The distinct samples with positive weight, in an order that depends on their values alone.

    So shuffling the rows changes no result, and a weight of 2 is exactly a repeated row.
    """

    index: Array
    weight: Array
    point: Array  # Equal for rows with equal features, so that folds keep those together.


def distinct_rows(X: Matrix, weight: Array, labels: list[Array]) -> DistinctRows:
    """Merge the rows that agree in X and in every one of `labels`."""

    def hashed(part: slice) -> Array:
        rows = np.arange(part.start, part.stop)
        if sparse.issparse(X):
            return _hash_sparse(X.indptr, X.indices, X.data, rows)
        return _hash_dense(read_only(X), rows)

    # A sparse matrix's size is what it stores.
    keys, kept = np.concatenate(in_parts(hashed, len(weight), X.size)), np.flatnonzero(weight > 0)
    order = kept[np.argsort(keys[kept])]
    if not np.diff(keys[order]).all():
        order = kept[np.lexsort([values[kept] for values in (*labels, keys)])]
    differs = [np.append(True, v[order][1:] != v[order][:-1]) for v in (keys, *labels)]
    firsts = np.flatnonzero(np.any(differs, axis=0))
    merged = np.add.reduceat(weight[order], firsts)
    return DistinctRows(order[firsts], merged, np.cumsum(differs[0])[firsts] - 1)


@dataclass(frozen=True)
class ColumnMoments:
    total: float
    mean: Array
    variance: Array

    @classmethod
    def of(cls, X: Matrix, rows: Array, weight: Array) -> "ColumnMoments":
        parts = in_parts(lambda part: cls._of_part(X, rows[part], weight[part]), len(rows), X.size)
        return cls.merged(parts) if len(parts) > 1 else parts[0]

    @classmethod
    def _of_part(cls, X: Matrix, rows: Array, weight: Array) -> "ColumnMoments":
        total = float(weight.sum())
        share = weight / (total or 1)
        if not sparse.issparse(X):
            return cls(total, *_dense_moments(read_only(X), rows, share))
        mean, square = _sparse_moments(X.indptr, X.indices, X.data, X.shape[1], rows, share).T
        with np.errstate(all="ignore"):
            variance = square - mean**2
            return cls(total, mean, np.where(variance < 1e-12 * square, 0, variance))

    @classmethod
    def merged(cls, parts: list["ColumnMoments"]) -> "ColumnMoments":
        total = sum(part.total for part in parts)
        mean = sum(part.total / total * part.mean for part in parts)
        variance = sum(p.total / total * (p.variance + (p.mean - mean) ** 2) for p in parts)
        return cls(total, np.asarray(mean), np.asarray(variance))

    def energy(self, layout: Layout) -> Array:
        """The mean square of each column of a design with this layout."""
        square = self.variance[layout.columns] + (self.mean[layout.columns] - layout.centre) ** 2
        return np.append(square / layout.scale**2, [1.0] * layout.intercept)


@dataclass(frozen=True)
class Columns:
    """What the user asks of the columns."""

    standardize: bool | str
    intercept: bool
    forced: Array

    def layout(self, moments: ColumnMoments, sample: Matrix) -> Layout:
        """Drop the columns that say nothing, and put the always-included ones last.

        With an intercept the columns are always centred. That only moves the intercept, and
        GAMP converges in half the sweeps.
        """
        scale = not shares_a_unit(sample) if self.standardize == "auto" else bool(self.standardize)
        intercept = self.intercept
        centre = moments.mean * intercept
        with np.errstate(all="ignore"):
            size = np.sqrt(moments.variance + (moments.mean - centre) ** 2)
        informative = np.flatnonzero(~(size <= 1e-13 * np.abs(moments.mean)))
        largest = size[informative].max(initial=0)
        if not np.isfinite(largest):
            column = np.flatnonzero(~np.isfinite(size))[0]
            raise ValueError(
                f"Column {column} {phrase('of X')} has values too large to square. Rescale it."
            )
        if not scale and largest and not 1 / LARGEST_UNSCALED < largest < LARGEST_UNSCALED:
            raise ValueError(
                f"Column {size.argmax()} {phrase('of X')} has values of about {largest:.0e}, too "
                "extreme to "
                f"use unscaled. Rescale X, or pass {option('standardize', True)}."
            )
        if not scale:
            informative = informative[size[informative] > 1e-12 * largest]
        if not (intercept or len(informative)):
            raise ValueError(
                "X is all zeros, or too small to square. Rescale it, or fit an intercept."
            )
        columns = informative[np.argsort(np.isin(informative, self.forced), kind="stable")]
        return Layout(
            columns, centre[columns], size[columns] if scale else np.ones(len(columns)), intercept
        )


def shares_a_unit(X: Matrix) -> bool:
    """Whether X is sparse and, like counts or TF-IDF, has entries of one size in every column."""
    if not sparse.issparse(X):
        return False
    values, n = np.abs(X.data, dtype=float), X.shape[1]
    count = np.bincount(X.indices, values > 0, n)
    size = np.bincount(X.indices, values, n) / np.maximum(count, 1)
    common = count >= max(COMMON_SHARE * X.shape[0], 1)
    if not common.any() or np.all(
        np.abs(np.log(size[common] / np.median(size[count > 0]))) < np.log(OTHER_UNIT)
    ):
        return True
    # In long documents the commonest words are counted in hundreds. But then, unlike among
    # indicators, most other columns hold both 1 and more.
    is_graded = (np.bincount(X.indices, values == 1, n) > 0) & (size > 1)
    return bool(np.all(values == np.round(values)) and is_graded[common].mean() > 0.5)


def check_weights(sample_weight: Any, n_rows: int) -> Array:
    if sample_weight is None:
        return np.ones(n_rows)
    weight = np.array(sample_weight, dtype=float)
    weight = np.full(n_rows, weight) if weight.ndim == 0 else weight
    if weight.shape != (n_rows,):
        raise ValueError(
            f"{option('sample_weight')} has shape {weight.shape}, but X has {n_rows} rows."
        )
    if not np.all((weight >= 0) & (weight < 1e15)):
        raise ValueError(
            f"{option('sample_weight')} must hold no NaN, negative number or number above 1e15."
        )
    if not weight.any():
        raise ValueError(
            f"Every {option('sample_weight')} is zero. Give at least one row a positive weight."
        )
    return weight


def canonical(X: Matrix) -> Matrix:
    """X with no entry stored twice, copied only if it had any."""
    if sparse.issparse(X) and not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


@numba.njit(inline="always")
def _entry_hash(column: int, value: float) -> np.uint64:
    mixed = np.float64(value).view(np.uint64) + np.uint64(column) * np.uint64(0x9E3779B97F4A7C15)
    for _ in range(2):
        mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return mixed ^ (mixed >> np.uint64(32)) if value != 0 else np.uint64(0)


@kernel
def _hash_dense(X: Array, rows: Array) -> Array:
    keys = np.empty(len(rows), np.uint64)
    for position, i in enumerate(rows):
        key = np.uint64(0)
        for j in range(X.shape[1]):
            key += _entry_hash(j, X[i, j])
        keys[position] = key
    return keys


@kernel
def _hash_sparse(indptr: Array, indices: Array, data: Array, rows: Array) -> Array:
    keys = np.empty(len(rows), np.uint64)
    for position, i in enumerate(rows):
        key = np.uint64(0)
        for k in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            key += _entry_hash(indices[k], data[k])
        keys[position] = key
    return keys


@kernel
def _dense_moments(X: Array, rows: Array, share: Array) -> tuple[Array, Array]:
    # Measured from the first row, so that a constant column's variance is exactly 0.
    shift, variance = np.zeros(X.shape[1]), np.zeros(X.shape[1])
    for k, i in enumerate(rows):
        for j in range(len(shift)):
            shift[j] += share[k] * (X[i, j] - X[rows[0], j])
    mean = shift + X[rows[0]]
    for k, i in enumerate(rows):
        for j in range(len(shift)):
            variance[j] += share[k] * (X[i, j] - mean[j]) ** 2
    return mean, variance


@kernel
def _sparse_moments(
    indptr: Array, indices: Array, data: Array, n: int, rows: Array, share: Array
) -> Array:
    sums = np.zeros((n, 2))
    for position, i in enumerate(rows):
        for k in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            j, part = np.uint64(indices[k]), share[position] * data[k]
            sums[j, 0] += part
            sums[j, 1] += part * data[k]
    return sums
