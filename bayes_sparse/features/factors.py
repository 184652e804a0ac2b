"""The argument `groups`: its columns as grouping factors, whose levels each get an intercept."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.shapes import Arrays
from bayes_sparse.features.encoding import factorized


@dataclass(frozen=True, eq=False)
class GroupingFactor:
    name: str
    position: int  # Among the columns of `groups`,
    n_columns: int  # of which there were this many.
    levels: Annotated[Array, Arrays("biufUM", ("levels",))]

    def codes(self, column: pd.Series) -> Array:
        """Each row's level, or −1 for a new or missing one. As in a file, 7, 7.0 and "7" agree."""
        own, texts = factorized(pd.Series(self.levels))
        position = {texts[code]: k for k, code in enumerate(own)}
        codes, texts = factorized(column)
        return np.array([position.get(text, -1) for text in texts])[codes]

    def is_consistent(self) -> bool:
        return 0 <= self.position < self.n_columns and len(self.levels) > 1


class Grouping(NamedTuple):
    """What `groups` makes of the training rows."""

    factors: list[GroupingFactor]
    codes: list[Array]  # For each of those factors.
    units: Array | None  # The first column's groups, which are held out whole.
    share: Array  # How much of an observation each row is.


def group_table(groups: Any, n_rows: int) -> pd.DataFrame:
    """A named column for each factor, from one sequence, a table, a 2-D array or a list of them."""
    if isinstance(groups, list | tuple) and len(groups) and is_list_like(groups[0]):
        if all(np.shape(each) == (n_rows,) for each in groups):
            columns = [pd.Series(each).reset_index(drop=True) for each in groups]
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


def learn_grouping(groups: Any, outcomes: list[Array], weight: Array) -> Grouping:
    """The factors whose intercepts the outcome can show.

    An outcome that never varies within a group was observed once for that group. Intercepts would
    explain all of it, so the group's rows share one observation instead.
    """
    table, is_used = group_table(groups, len(weight)), weight > 0
    codes: list[Array] = []
    factors, share, units = [], np.ones(len(weight)), None
    for position, (name, column) in enumerate(table.items()):
        called = "groups" if table.shape[1] == 1 else f"The column {name!r} of groups"
        if column.isna().any():
            raise ValueError(f"{called} contains NaN. Give every row a group.")
        factor = GroupingFactor(str(name), position, table.shape[1], _levels(column[is_used]))
        if len(factor.levels) < 2:
            raise ValueError(
                f"{called} has one value, so there are no groups to compare or to hold out. "
                "Leave it out."
            )
        code = factor.codes(column)
        units = np.maximum(code, 0) if units is None else units
        if all(is_constant_within(code[is_used], each[is_used]) for each in outcomes):
            share = np.minimum(share, 1 / np.bincount(code[is_used])[code])
        elif not any(_are_alike(code[is_used], other[is_used]) for other in codes):
            factors.append(factor)
            codes.append(code)
    return Grouping(factors, codes, units, share)


def is_constant_within(codes: Array, values: Array) -> bool:
    of_group = np.empty(codes.max() + 1, values.dtype)
    of_group[codes] = values
    return bool(np.all(of_group[codes] == values))


def _are_alike(codes: Array, other: Array) -> bool:
    """Whether they are the same groups under other names, which one intercept serves."""
    return is_constant_within(codes, other) and is_constant_within(other, codes)


def _levels(column: pd.Series) -> Array:
    codes, texts = factorized(column)
    values = column.to_numpy()
    if values.dtype.kind in "biufM":
        return np.unique(values)
    return np.unique(np.array(texts)[np.unique(codes)])


def new_codes(factors: Sequence[GroupingFactor], groups: Any, n_rows: int) -> list[Array]:
    """Each factor's level in some new rows. Its column is found by name, or else by position."""
    table = pd.DataFrame() if groups is None else group_table(groups, n_rows)
    names, count = [factor.name for factor in factors], factors[0].n_columns
    if groups is None or table.columns.isin(names).any():
        unknown = table.columns.difference(names)
        if len(unknown) <= count - len(factors) or set(names) <= set(table):
            new = np.full(n_rows, -1)
            return [each.codes(table[each.name]) if each.name in table else new for each in factors]
    elif table.shape[1] == count:
        return [factor.codes(table.iloc[:, factor.position]) for factor in factors]
    raise ValueError(
        f"groups has the columns {list(table)}, and the fit has intercepts for {names}. Pass the "
        "columns that fit was given, or a DataFrame with some of them."
    )


def indicators(factors: Sequence[GroupingFactor], codes: list[Array]) -> Matrix:
    """A column for each level, factor after factor. A new level marks none."""
    parts = []
    for factor, code in zip(factors, codes, strict=True):
        rows, shape = np.flatnonzero(code >= 0), (len(code), len(factor.levels))
        parts.append(sparse.csr_matrix((np.ones(len(rows)), (rows, code[rows])), shape))
    return sparse.hstack(parts, "csr")
