"""How the features of X become the columns of a design, and what each of those columns is.

The columns are those of the encoded X, then the curves', then the groups' and the pairs', which
belong to no feature. A term is a run of columns that are in or out of the model together. A feature
has one term, and may have more, such as a curve.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse._runtime.shapes import Arrays, Length, integers
from bayes_sparse._runtime.wording import option, phrase
from bayes_sparse.features.curves import (
    FEWEST_VALUES,
    MOST_KNOTS,
    Curve,
    dense_columns,
    with_curves,
)
from bayes_sparse.features.encoding import TableEncoding, is_table
from bayes_sparse.features.factors import GroupingFactor, group_columns, new_codes
from bayes_sparse.features.pairs import Pair, with_products
from bayes_sparse.structure.layout import beside

NUMBER, SECOND_LEVEL, LEVEL, GAP, CURVE, GROUP, PAIR = range(7)  # The kinds of column.
NO_FEATURE = -1


@dataclass(frozen=True)
class DesignColumns:
    """Each array has an entry for each column."""

    feature: Array
    term: Array  # A term's columns are side by side.
    kind: Array

    def __len__(self) -> int:
        return len(self.kind)

    def at(self, columns: Array) -> "DesignColumns":
        return DesignColumns(self.feature[columns], self.term[columns], self.kind[columns])

    @property
    def starts(self) -> Array:
        """The first column of each term."""
        return np.flatnonzero(np.diff(self.term, prepend=-1))

    @property
    def wholes(self) -> list[Array]:
        """The columns of each category and of each curve."""
        return self.of_kinds(LEVEL, CURVE)

    def of_kinds(self, *kinds: int) -> list[Array]:
        """The columns of each term of these kinds."""
        columns = np.flatnonzero(np.isin(self.kind, kinds))
        return np.split(columns, self.at(columns).starts[1:]) if len(columns) else []


@dataclass(frozen=True, eq=False)
class Schema:
    n_features: Annotated[int, Length("features")]
    names: Annotated[Array, Arrays("O", ("features",))] | None
    encoding: TableEncoding | None  # If X was a table.
    forced: Annotated[Array, integers()]  # The features that are in every model.
    curves: tuple[Curve, ...] = ()
    factors: tuple[GroupingFactor, ...] = ()
    pairs: tuple[Pair, ...] = ()

    @classmethod
    def learn(cls, X: Matrix, names: Array | None = None, always_include: Any = None) -> Self:
        """The features as lines and categories. Curves and factors are added to it."""
        encoding = TableEncoding.learn(X) if is_table(X) else None
        schema = cls(X.shape[1], names, encoding, forced=np.zeros(0, int))
        return replace(schema, forced=schema.positions("always_include", always_include))

    def with_curves(self, X: Matrix, smooth: Any, weight: Array) -> Self:
        """With curves learned from encoded rows. "all" skips the features that cannot have one."""
        feature = self.columns.feature
        is_all = isinstance(smooth, str) and smooth == "all"
        wanted = feature if is_all else self.positions("smooth", smooth)
        columns = np.flatnonzero((self.columns.kind == NUMBER) & np.isin(feature, wanted))
        size, task = (
            24.0 * X.shape[0] * len(columns) * MOST_KNOTS,
            f"Giving {len(columns)} features",
        )
        require_memory(size, f"{task} a curve", f"Name fewer in {option('smooth')}.")
        pairs = zip(columns.tolist(), dense_columns(X, columns).T, strict=True)
        curves = [curve for j, x in pairs if (curve := Curve.learn(j, x.astype(float), weight))]
        lacking = np.setdiff1d(wanted, [feature[curve.column] for curve in curves])
        if len(lacking) and not is_all:
            raise ValueError(
                f"{option('smooth')} has {self.labels.tolist()[lacking[0]]!r}, which is not a "
                f"number with at least {FEWEST_VALUES} distinct values, so it cannot have a curve. "
                "Leave it out."
            )
        return replace(self, curves=tuple(curves))

    def slope_columns(self, slopes: Any) -> dict[str, int]:
        """The encoded column of each of these features, by the feature's name."""
        columns, is_line = {}, np.isin(self.columns.kind, (NUMBER, SECOND_LEVEL))
        for j in self.positions("slopes", slopes):
            name = self.labels.tolist()[j]
            if not len(own := np.flatnonzero(is_line & (self.columns.feature == j))):
                raise ValueError(
                    f"{option('slopes')} has {name!r}, which is neither a number nor a category of "
                    f"two levels, so it has no slope. Make it another column of {option('groups')}."
                )
            columns[str(name)] = int(own[0])
        return columns

    def encode(self, X: Matrix) -> Matrix:
        return self.encoding.encode(X) if self.encoding else X

    def group_codes(self, groups: Any, n_rows: int) -> list[Array]:
        """Each factor's level in some new rows, or −1 where it is new."""
        return new_codes(self.factors, groups, n_rows) if self.factors else []

    def design(self, X: Matrix, group_codes: list[Array]) -> Matrix:
        """Every column, from encoded rows."""
        X = with_curves(X, self.curves)
        X = beside(X, group_columns(self.factors, group_codes, X)) if self.factors else X
        return with_products(X, self.pairs)

    @cached_property
    def labels(self) -> Array:
        """Each feature's name, or its position if X had no names."""
        return np.arange(self.n_features) if self.names is None else self.names

    @property
    def n_encoded(self) -> int:
        """How many columns the encoded X has."""
        return len(self.encoding.feature) if self.encoding else self.n_features

    @cached_property
    def columns(self) -> DesignColumns:
        feature = np.arange(self.n_features)
        kind = np.full(len(feature), NUMBER)
        if encoding := self.encoding:
            feature = encoding.feature
            n_levels = np.array(list(map(len, encoding.levels)))[feature]
            cases = [encoding.is_indicator, n_levels == 2, n_levels > 0]
            kind = np.select(cases, [GAP, SECOND_LEVEL, LEVEL], NUMBER)
        term = np.cumsum((np.diff(feature, prepend=-1) != 0) | (np.diff(kind, prepend=-1) != 0)) - 1
        curves, factors = self.curves, self.factors
        curve = np.repeat(np.arange(len(curves)), [each.values.shape[1] for each in curves])
        column = np.array([each.column for each in curves], np.intp)[curve]
        factor = np.repeat(np.arange(len(factors)), [len(each.levels) for each in factors])
        pair = np.repeat(np.arange(len(self.pairs)), [each.size for each in self.pairs])
        added = [curve, len(curves) + factor, len(curves) + len(factors) + pair]
        return DesignColumns(
            np.concatenate(
                [feature, feature[column], np.full(len(factor) + len(pair), NO_FEATURE)]
            ),
            np.append(term, term[-1] + 1 + np.concatenate(added)),
            np.append(kind, np.repeat([CURVE, GROUP, PAIR], list(map(len, added)))),
        )

    @property
    def products(self) -> tuple[Array, list[str], list[str | None]]:
        """The pairs' columns, each one's name, and the levels in it if it has any."""
        levels = self.encoding.level if self.encoding else [None] * self.n_features
        parts = [both for pair in self.pairs for both in pair.columns.T]
        return (
            np.flatnonzero(self.columns.kind == PAIR),
            [":".join(map(str, self.labels[self.columns.feature[both]])) for both in parts],
            [":".join(filter(None, (levels[k] for k in both))) or None for both in parts],
        )

    @property
    def curved_features(self) -> Array:
        return self.columns.feature[[curve.column for curve in self.curves]]

    @cached_property
    def forced_columns(self) -> Array:
        """A feature that is always included has its line so, and its curve may still be out."""
        columns = self.columns
        return np.flatnonzero(np.isin(columns.feature, self.forced) & (columns.kind != CURVE))

    def selectable(self, columns: Array) -> DesignColumns:
        """Those of these columns that have the sparse prior. A layout has them first."""
        is_open = (self.columns.feature[columns] != NO_FEATURE) & ~np.isin(
            columns, self.forced_columns
        )
        return self.columns.at(columns[is_open])

    def positions(self, option_name: str, given: Any) -> Array:
        """Of the features that an option gives by name, by position or by a mask."""
        chosen = np.atleast_1d([] if given is None else given)
        if chosen.dtype == bool and chosen.shape == (self.n_features,):
            return np.flatnonzero(chosen)
        known = {name: j for j, name in enumerate(() if self.names is None else self.names)}
        positions = [known.get(feature, feature) for feature in chosen.tolist()]
        for position in positions:
            if type(position) is not int or not 0 <= position < self.n_features:
                raise ValueError(
                    f"{option(option_name)} has {position!r}, which is neither a column name "
                    f"{phrase('of X')} nor a position from 0 to {self.n_features - 1}."
                )
        return np.unique(np.array(positions, dtype=int))

    def is_consistent(self) -> bool:
        return (
            (not self.encoding or len(self.encoding.names) == self.n_features)
            and all(0 <= curve.column < self.n_encoded for curve in self.curves)
            and all(0 <= (factor.slope or 0) < self.n_encoded for factor in self.factors)
            and all(np.all((x.columns >= 0) & (x.columns < self.n_encoded)) for x in self.pairs)
            and bool(np.all((self.forced >= 0) & (self.forced < self.n_features)))
        )
