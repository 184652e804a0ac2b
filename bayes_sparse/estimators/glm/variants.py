"""Z-scores, correlations and prior weights, checked and matched variant by variant."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import linalg

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse._runtime.wording import phrase
from bayes_sparse.features.encoding import as_pandas
from bayes_sparse.features.ids import id_text

ROUNDING = 0.011  # Correlations are published to two decimals at worst.
LEAST_WEIGHT = 1e-12  # Of the largest. A prior weight of 0 has no logarithm.


@dataclass(frozen=True)
class Variants:
    """The variants that all the arguments have. Those that are not `usable` get no weight."""

    names: pd.Index | None
    z: Array
    n: Array | None
    prior_weights: Array | None
    correlation: Array  # As it was given, and never written to.
    places: tuple[Array, Array]  # Each variant's row and column in it.
    usable: Array
    left_out: Counter[str]  # How many, for each reason.

    @classmethod
    def of(
        cls,
        z: Any,
        correlation: Any,
        n: Any = None,
        prior_weights: Any = None,
        called: tuple[str, str] = ("z", "correlation"),
    ) -> Self:
        """`called` has the names of the first two arguments, for errors."""
        of_z, of_matrix = called
        given = {
            of_z: z,
            "n": n if np.ndim(n) or isinstance(n, dict) else None,
            "prior_weights": prior_weights,
        }
        vectors = {name: _as_vector(x, name) for name, x in given.items() if x is not None}
        matrix, rows, columns = _as_square(correlation, of_matrix)
        left_out: Counter[str] = Counter()
        labels = {name: _labels(x.index) for name, x in vectors.items()}
        in_order = np.arange(len(matrix))
        # What has no names of its own follows the order of z, and z that of the correlations.
        labels[of_z], columns = _shared(
            labels[of_z], columns, len(vectors[of_z]), len(matrix), of_z
        )
        for name in list(vectors)[1:]:
            sizes = len(vectors[name]), len(vectors[of_z])
            labels[name] = _shared(labels[name], labels[of_z], *sizes, name)[0]
        table = {name: _once_each(x.set_axis(labels[name])) for name, x in vectors.items()}
        is_common = np.all([columns.isin(x.index) for x in table.values()], axis=0)
        kept = in_order[is_common & ~columns.duplicated(keep=False)]
        repeated = {*columns[columns.duplicated()], *labels[of_z].difference(table[of_z].index)}
        left_out["named twice"] = len(repeated)
        left_out["not in every input"] = len({*columns, *labels[of_z]} - repeated) - len(kept)
        if not len(kept):
            raise ValueError(
                f"No variant is in all of {', '.join(vectors)} and {of_matrix}. One starts with "
                f"{labels[of_z][0]!r}, and another with {columns[0]!r}. Give them the same names."
            )
        names = columns[kept]
        values = {name: x[names].to_numpy() for name, x in table.items()}
        if n is not None and "n" not in values:
            values["n"] = np.full(len(kept), float(n))
        places = kept if rows is None else rows.get_indexer_for(names), kept
        is_missing = ~np.all([np.isfinite(x) for x in values.values()], axis=0)
        is_constant = _lack_correlations(matrix, places) & ~is_missing
        left_out["with a missing value"] = int(is_missing.sum())
        left_out["constant or without correlations"] = int(is_constant.sum())
        usable = ~(is_missing | is_constant)
        if not usable.any():
            raise ValueError(f"No variant can be used: {describe(left_out)}.")
        _check_sizes(values.get("n"), usable)
        weights = _checked_weights(values.get("prior_weights"), usable)
        shown = None if names.equals(_positions(len(matrix))) else names
        return cls(shown, values[of_z], values.get("n"), weights, matrix, places, usable, left_out)

    def without(self, positions: Array) -> Self:
        return replace(self, usable=self.usable & ~np.isin(np.arange(len(self.z)), positions))

    def matrix(self) -> Array:
        """A checked copy of the usable variants' correlations."""
        rows, columns = (each[self.usable] for each in self.places)
        task = f"Decomposing the correlations of {len(rows):,} variants"
        require_memory(24.0 * len(rows) ** 2, task, "Fit smaller regions.")
        matrix = np.ascontiguousarray(self.correlation[np.ix_(rows, columns)], float)
        check_symmetric(matrix, "correlation")
        _check_correlations(matrix)
        return matrix


def describe(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in counts.items() if count)


def _as_vector(given: Any, name: str) -> pd.Series:
    given = as_pandas(given)
    given = given.squeeze(axis=1) if isinstance(given, pd.DataFrame) else given
    if not isinstance(given, pd.Series | dict):
        given = np.atleast_1d(np.squeeze(given))
    if np.ndim(given) > 1 or not len(given):
        raise ValueError(f"{name} has shape {np.shape(given)}. Give one number for each variant.")
    return pd.Series(given).astype(float)


def _as_square(correlation: Any, name: str) -> tuple[Array, pd.Index | None, pd.Index | None]:
    """The matrix, the names of its rows if they are in another order, and those of its columns."""
    correlation = as_pandas(correlation)
    matrix = np.asarray(correlation)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} has shape {matrix.shape}. Give a square matrix.")
    matrix = matrix if matrix.dtype.kind == "f" else matrix.astype(float)
    if not isinstance(correlation, pd.DataFrame):
        return matrix, None, None
    rows, columns = _labels(correlation.index), _labels(correlation.columns)
    is_reordered = not rows.equals(columns) and set(rows) == set(columns)
    if columns.equals(_positions(len(matrix))) and not is_reordered:
        return matrix, None, rows
    return matrix, rows if is_reordered and rows.is_unique else None, columns


def _labels(index: pd.Index) -> pd.Index:
    return pd.Index(list(map(id_text, index.tolist())), dtype=object)


def _positions(count: int) -> pd.Index:
    return _labels(pd.RangeIndex(count))


def _shared(
    own: pd.Index, other: pd.Index | None, count: int, expected: int, name: str
) -> tuple[pd.Index, pd.Index]:
    """Labels for both. Where either has none but its positions, they are matched by position."""
    is_unnamed = own.equals(_positions(count))
    if other is not None:
        has_positions = other.equals(_positions(expected))
        if not (is_unnamed or has_positions) or set(own) == set(other):
            return own, other
    if count != expected:
        raise ValueError(
            f"{name} has shape ({count},), where there are {expected} variants. Give it one entry "
            "for each, or give names to both: a Series, and a DataFrame of correlations."
        )
    labels = other if is_unnamed and other is not None else own
    return labels, labels


def _once_each(values: pd.Series) -> pd.Series:
    """A repeat is harmless. Of two different values for one name, neither can be trusted."""
    values = values[~values.rename("value").reset_index().duplicated().to_numpy()]
    return values[~values.index.duplicated(keep=False)]


def _lack_correlations(matrix: Array, places: tuple[Array, Array]) -> Array:
    """A variant that is constant in a panel has NaN, or else 0, on the diagonal."""
    lacking = ~(np.abs(matrix[places]) > 0)
    is_gap = ~np.isfinite(matrix)[np.ix_(*places)] & ~lacking & ~lacking[:, None]
    counts = is_gap.sum(axis=0)
    while counts.max() > 0:  # The variant with the most gaps goes first.
        j = counts.argmax()
        counts -= is_gap[j]
        lacking[j], counts[j] = True, 0
    return lacking


def _check_sizes(n: Array | None, usable: Array) -> None:
    if n is not None and n[usable].min() <= 2:
        raise ValueError(f"n must be the number of people, at least 3, not {n[usable].min():g}.")


def _checked_weights(weights: Array | None, usable: Array) -> Array | None:
    if weights is None:
        return None
    if weights[usable].min() < 0 or weights[usable].max() == 0:
        raise ValueError("The prior weights must not be negative, or all 0. Give no logarithms.")
    return np.fmax(weights / weights[usable].max(), LEAST_WEIGHT)


def check_symmetric(correlation: Array, name: str) -> None:
    if not linalg.issymmetric(correlation, atol=ROUNDING):
        i, j = np.unravel_index(np.abs(correlation - correlation.T).argmax(), correlation.shape)
        raise ValueError(
            f"{name} is not symmetric: its entries [{i}, {j}] and [{j}, {i}] differ. Give the "
            "whole matrix, and not one triangle, with its rows and columns in the same order."
        )


def _check_correlations(matrix: Array) -> None:
    least, most = matrix.min(), matrix.max()
    if np.abs(matrix.diagonal() - 1).max() > ROUNDING or max(most, -least) > 1 + ROUNDING:
        raise ValueError(
            "correlation must have 1 on its diagonal, and entries from -1 to 1. Divide a "
            f"covariance matrix by its deviations, or {phrase('pass sums to fit_statistics')}."
        )
    # Estimates that crowd around 0 fall on both sides of it, unless they were squared.
    is_one_sided = least >= 0 and np.sum((matrix > 0) & (matrix < ROUNDING)) > 2 * len(matrix)
    if is_one_sided and not _is_from_a_formula(matrix):
        raise ValueError(
            "correlation has many entries near 0 and no negative one, so it seems to hold r². "
            "Give the signed correlations r, as from PLINK's --r and not --r2."
        )


def _is_from_a_formula(matrix: Array) -> bool:
    """As 0.9 ** distance is: it falls away from its diagonal, or one row holds all its values."""
    if not np.triu(np.diff(matrix) > 0).any():
        return True
    return len(np.unique(matrix)) <= max(len(np.unique(row)) for row in matrix)
