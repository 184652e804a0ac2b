"""The argument `groups`: its columns as grouping factors, whose levels each get an intercept.

Labels alone cannot tell whether room 2 is one room in every school, or another room in each. So a
combination of columns is a factor too, and the scales that are learned settle which is meant.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.shapes import Arrays
from bayes_sparse._runtime.wording import option, row_of
from bayes_sparse.features.curves import dense_columns
from bayes_sparse.features.encoding import as_pandas
from bayes_sparse.features.ids import id_text, positions_among
from bayes_sparse.features.missing import are_missing

# A combination with fewer rows in each level, as in a crossed design, is hardly more than noise.
FEWEST_ROWS_PER_COMBINATION = 1.5
MOST_COMBINED = 3  # Columns at once, as with pupils within rooms within schools.


@dataclass(frozen=True, eq=False)
class GroupColumn:
    """A column of `groups`, and its value at each level of a factor."""

    name: str
    position: int
    values: Annotated[Array, Arrays("biufUM", ("levels",))]


@dataclass(frozen=True, eq=False)
class GroupingFactor:
    """Each level has an intercept or, with `slope`, a weight on that column less its `origin`."""

    name: str
    position: int  # Among the columns of `groups`,
    n_columns: int  # of which there were this many.
    levels: Annotated[Array, Arrays("biufUM", ("levels",))]
    parts: tuple[GroupColumn, ...] = ()  # What it is read from, unless that is the column `name`.
    slope: int | None = None  # A column of the encoded X.
    origin: float = 0.0
    unit: float = 1.0  # The root mean square of what its weights multiply.

    @property
    def columns(self) -> tuple[GroupColumn, ...]:
        return self.parts or (GroupColumn(self.name, self.position, self.levels),)

    def codes(self, table: pd.DataFrame) -> Array:
        """Each row's level, or −1 for a new or missing one."""
        if any(column.name not in table for column in self.columns):
            return np.full(len(table), -1)
        own, given = [], []
        for column in self.columns:
            distinct, code = np.unique(column.values, return_inverse=True)
            own.append(code)
            given.append(positions_among(table[column.name], pd.Series(distinct)))
        return pd.MultiIndex.from_arrays(own).get_indexer(pd.MultiIndex.from_arrays(given))

    def multipliers(self, X: Matrix) -> Array:
        """What each encoded row multiplies its level's weight by."""
        if self.slope is None:
            return np.ones(X.shape[0])
        return dense_columns(X, [self.slope])[:, 0] - self.origin

    def is_consistent(self) -> bool:
        return len(self.levels) > 1 and all(
            0 <= column.position < self.n_columns and len(column.values) == len(self.levels)
            for column in self.columns
        )


class Grouping(NamedTuple):
    """What `groups` makes of the training rows."""

    factors: list[GroupingFactor]
    codes: list[Array]  # For each of those factors.
    units: Array | None  # The first column's groups, which are held out whole.
    share: Array  # How much of an observation each row is.


def group_table(groups: Any, n_rows: int) -> pd.DataFrame:
    """A named column for each factor, from one sequence, a table, a 2-D array or a list of them."""
    groups = as_pandas(groups)
    if isinstance(groups, list | tuple) and len(groups) and is_list_like(groups[0]):
        if all(np.shape(each) == (n_rows,) for each in groups):
            columns = [pd.Series(as_pandas(each)).reset_index(drop=True) for each in groups]
            groups = pd.concat(columns, axis=1)
    elif not isinstance(groups, pd.DataFrame | pd.Series | pd.Index | pd.Categorical | dict):
        groups = np.asarray(groups, object if isinstance(groups, list | tuple) else None)
        if groups.ndim not in (1, 2):
            raise ValueError(f"groups has shape {groups.shape}, but X has {n_rows} rows.")
    table = pd.DataFrame(groups).reset_index(drop=True).infer_objects()
    if len(table) != n_rows or not table.shape[1]:
        shape = table.shape[:1] if table.shape[1] == 1 else table.shape
        raise ValueError(f"groups has shape {shape}, but X has {n_rows} rows.")
    unnamed = ["group"] if table.shape[1] == 1 else [f"group_{k}" for k in range(table.shape[1])]
    names = [x if isinstance(x, str) else other for x, other in zip(table, unnamed, strict=True)]
    if len(set(names)) < len(names):
        raise ValueError(f"The columns of groups are {names}. Give each its own name.")
    return table.set_axis(names, axis=1)


def partitions(groups: Any, is_used: Array) -> list[tuple[GroupingFactor, Array]]:
    """Each distinct way in which the columns, alone or combined, group the rows; and its codes."""
    table = group_table(groups, len(is_used))
    found: list[tuple[GroupingFactor, Array]] = []
    for position, (name, column) in enumerate(table.items()):
        called = "groups" if table.shape[1] == 1 else f"The column {name!r} of groups"
        if (is_gap := are_missing(column)).any():
            raise ValueError(
                f"{called} contains NaN or another mark of a missing value, in "
                f"{row_of(int(is_gap.argmax()), 'groups')}. Give every row a group."
            )
        factor = GroupingFactor(str(name), position, table.shape[1], _levels(column[is_used]))
        if len(factor.levels) < 2:
            raise ValueError(
                f"{called} has one value, so there are no groups to compare or to hold out. "
                "Leave it out."
            )
        found.append((factor, factor.codes(table)))
    singles = list(found)
    for size in range(2, MOST_COMBINED + 1):
        for chosen in combinations(singles, size):
            factor = _combined([each for each, _ in chosen], [code[is_used] for _, code in chosen])
            if is_used.sum() >= FEWEST_ROWS_PER_COMBINATION * len(factor.levels):
                found.append((factor, factor.codes(table)))
    return [
        (factor, code)
        for k, (factor, code) in enumerate(found)
        if not any(_are_alike(code[is_used], other[is_used]) for _, other in found[:k])
    ]


def _combined(factors: list[GroupingFactor], codes: list[Array]) -> GroupingFactor:
    parts = tuple(
        GroupColumn(factor.name, factor.position, factor.levels[code])
        for factor, code in zip(factors, np.unique(codes, axis=1), strict=True)
    )
    by_level = zip(*(part.values for part in parts), strict=True)
    levels = np.array([":".join(map(id_text, values)) for values in by_level])
    name = ":".join(part.name for part in parts)
    return replace(factors[0], name=name, levels=levels, parts=parts)


def learn_grouping(
    groups: Any, outcomes: list[Array], weight: Array, has_fixed_spread: bool = False
) -> Grouping:
    """The factors whose intercepts the outcome can show.

    An outcome that never varies within a group was observed once for that group, so the group's
    rows share one observation. Its intercept could not be told from the noise, unless the
    likelihood `has_fixed_spread`, as Poisson's has.
    """
    is_used = weight > 0
    found = partitions(groups, is_used)
    factors, codes, share = [], [], np.ones(len(weight))
    for factor, code in found:
        is_observed_once = all(is_constant_within(code[is_used], y[is_used]) for y in outcomes)
        if is_observed_once:
            share = np.minimum(share, 1 / np.bincount(code[is_used])[code])
        if has_fixed_spread or not is_observed_once:
            factors.append(factor)
            codes.append(code)
    return Grouping(factors, codes, np.maximum(found[0][1], 0), share)


def with_slopes(grouping: Grouping, X: Matrix, columns: dict[str, int], weight: Array) -> Grouping:
    """With a further factor for each of these named columns, wherever it varies within groups.

    Slopes are independent of the intercepts, which stand at 0 or at the nearest value to it.
    """
    factors, codes, is_used = [*grouping.factors], [*grouping.codes], weight > 0
    for name, column in columns.items():
        x, count = dense_columns(X, [column])[is_used, 0].astype(float), len(factors)
        origin = float(np.clip(0, x.min(), x.max()))
        unit = float(np.sqrt(np.average((x - origin) ** 2, weights=weight[is_used])))
        for factor, code in zip(grouping.factors, grouping.codes, strict=True):
            if not is_constant_within(code[is_used], x):
                own = replace(factor, name=f"{name}|{factor.name}", parts=factor.columns)
                factors.append(replace(own, slope=column, origin=origin, unit=unit))
                codes.append(code)
        if len(factors) == count:
            raise ValueError(
                f"{option('slopes')} has {name!r}, but no group has rows that differ both in it "
                "and in the outcome, so no group can have a slope of its own. Leave it out."
            )
    return grouping._replace(factors=factors, codes=codes)


def is_constant_within(codes: Array, values: Array) -> bool:
    of_group = np.empty(codes.max() + 1, values.dtype)
    of_group[codes] = values
    return bool(np.all(of_group[codes] == values))


def _are_alike(codes: Array, other: Array) -> bool:
    """Whether they are the same groups under other names, which one intercept serves."""
    return is_constant_within(codes, other) and is_constant_within(other, codes)


def _levels(column: pd.Series) -> Array:
    values = column.to_numpy()
    if values.dtype.kind in "biufM":
        return np.unique(values)
    return np.unique([id_text(value) for value in column.unique()])


def new_codes(factors: Sequence[GroupingFactor], groups: Any, n_rows: int) -> list[Array]:
    """Each factor's level in some new rows. A column is found by name, or else by position."""
    table = pd.DataFrame(index=range(n_rows)) if groups is None else group_table(groups, n_rows)
    known = {column.name: column.position for factor in factors for column in factor.columns}
    names, count = list(known), factors[0].n_columns
    if groups is None or table.columns.isin(names).any():
        if len(table.columns.difference(names)) <= count - len(names) or set(names) <= set(table):
            return [factor.codes(table) for factor in factors]
    elif table.shape[1] == count:
        table = table.iloc[:, list(known.values())].set_axis(names, axis=1)
        return [factor.codes(table) for factor in factors]
    raise ValueError(
        f"groups has the columns {list(table)}, and the fit has intercepts for {names}. Pass the "
        "columns that fit was given, or a DataFrame with some of them."
    )


def group_columns(factors: Sequence[GroupingFactor], codes: list[Array], X: Matrix) -> Matrix:
    """A column for each level, factor after factor. A row of a new level is in none."""
    parts = []
    for factor, code in zip(factors, codes, strict=True):
        values = factor.multipliers(X) * (code >= 0)
        rows, shape = np.flatnonzero(values), (len(code), len(factor.levels))
        parts.append(sparse.csr_matrix((values[rows], (rows, code[rows])), shape))
    return sparse.hstack(parts, "csr")
