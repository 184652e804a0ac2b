"""From a DataFrame with categories, text, dates and gaps to a matrix of numbers.

It takes pandas alone, so that a saved model predicts without waiting for scikit-learn's import.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from numpy.dtypes import StringDType
from pandas.api.types import infer_dtype

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.errors import DataWarning, warn
from bayes_sparse._runtime.shapes import Length, floats, integers
from bayes_sparse.features import dates, numbers
from bayes_sparse.features.ids import id_text, is_id_name, is_named_id, positions_among
from bayes_sparse.features.kinds import (
    AMBIGUOUS_DATE,
    CATEGORY,
    DATE,
    EMPTY,
    ID,
    NUMBER,
    ColumnType,
    are_distinct_integers,
    are_serial_numbers,
    column_type,
    nearly_all_distinct,
)
from bayes_sparse.features.missing import missing_marks

UNUSED = "unused"
MISSING_LEVEL = "(missing)"
# In `DataFrame.attrs`: by name, the date format or unit of each column that was parsed from text.
WRITTEN_AS = "written_as"
_FEWEST_GAPS = 5  # Fewer say nothing of why values are missing, and would only fit their own rows.
_RARE_SHARE = 0.01  # Keeps the row of an unseen level to 100 entries, however many levels.
_SPARSE_GAIN = 8  # In entries. A stored entry takes more bytes and more time than a dense one.
_SMALL_MATRIX = 2_000_000  # Entries. Up to here, dense costs too little to be worth avoiding.
_LARGEST = np.sqrt(np.finfo(float).max)
_LISTED = 5


def as_pandas(X: Any) -> Any:
    """A frame or a series of any library as pandas', with its types. Anything else is as it was."""
    if isinstance(X, pd.DataFrame | pd.Series | pd.Index | np.ndarray):
        return X
    import narwhals

    wrapped = narwhals.from_native(X, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(wrapped, narwhals.Series):
        return _with_sorted_levels(wrapped.to_pandas())
    if not isinstance(wrapped, narwhals.DataFrame):
        return X
    frame = wrapped.to_pandas()
    for j in np.flatnonzero(frame.dtypes == "category"):
        frame.isetitem(j, _with_sorted_levels(frame.iloc[:, j]))
    return frame


def _with_sorted_levels(column: pd.Series) -> pd.Series:
    """Other libraries list unordered levels as they first appear, where pandas sorts them."""
    if column.dtype != "category" or column.cat.ordered:
        return column
    return column.cat.reorder_categories(column.cat.categories.sort_values())


def is_table(X: object) -> bool:
    """Whether X is a DataFrame to encode. One of sparse columns stands for a sparse matrix."""
    return isinstance(X, pd.DataFrame) and not all(isinstance(t, pd.SparseDtype) for t in X.dtypes)


@dataclass(frozen=True, eq=False)
class TableEncoding:
    """How each feature of a table becomes columns. The features keep their order.

    A number or a boolean is one column, and so is a date or a duration, in days. A category with
    two levels is one column that marks the second; with more, it has a column for each level.
    A number or a date with several gaps also has a gap indicator, a column that marks them.
    """

    names: Annotated[list[str], Length("features")]
    kinds: Annotated[list[str], Length("features")]
    levels: Annotated[list[list[str]], Length("features")]  # Empty unless it is a category.
    gaps: Annotated[Array, integers("features")]  # Empty cells in training.
    fill: Annotated[Array, floats("columns")]  # The training median, or the level's share.
    is_sparse: bool
    forms: Annotated[list[str], Length("features")]  # The date format or unit of text.
    decimal_commas: list[int]  # The features whose text had them.
    with_indicator: list[int]  # The features that have a gap indicator.

    @classmethod
    def learn(cls, frame: pd.DataFrame) -> Self:
        """The encoding of a training table. It warns of text that cannot be used."""
        if 0 in frame.shape:
            raise ValueError(f"X has the shape {frame.shape}. It needs a row and a column.")
        written_as = frame.attrs.get(WRITTEN_AS, {})
        frame = pd.DataFrame(frame)  # Without its attrs, which pandas would copy for each column.
        names = list(map(str, frame.columns))
        types = [
            ColumnType(NUMBER)
            if dtype.kind in "iuf" or dtype == np.bool_
            else _type_of(frame.iloc[:, j])
            for j, dtype in enumerate(frame.dtypes)
        ]
        ids = _ids_of(frame, types)
        kinds = [ID if j in ids else each.kind for j, each in enumerate(types)]
        forms = [written_as.get(name, each.form) for name, each in zip(names, types, strict=True)]
        gaps = np.zeros(len(names), np.int64)
        levels: list[list[str]] = [[] for _ in names]
        shares = {}
        for j in (j for j, kind in enumerate(kinds) if kind == CATEGORY):
            seen, counts = _levels_of(frame.iloc[:, j])
            gaps[j] = counts[-1] if seen[-1] == MISSING_LEVEL else 0
            if nearly_all_distinct(len(seen) - bool(gaps[j]), len(frame) - gaps[j]):
                kinds[j] = ID
            else:
                levels[j] = seen
                shares[j] = (counts[1:] if len(seen) == 2 else counts) / len(frame)
        _warn_of_ids(frame, kinds)
        kinds = [UNUSED if kind == ID else kind for kind in kinds]
        commas = [
            j
            for j, dtype in enumerate(frame.dtypes)
            if kinds[j] == NUMBER
            and dtype.kind in "OU"
            and numbers.proven_mark(_cells(frame.iloc[:, j])[1]) == ","
        ]

        measured, values = _numbers(frame, kinds, forms, commas)
        if (too_large := np.abs(values) > _LARGEST).any():
            i, k = np.argwhere(too_large)[0]
            raise ValueError(
                f"The column {names[measured[k]]!r} holds {values[i, k]:g}, which is too large "
                "to square. Correct it, or rescale the column."
            )
        gaps[measured] = np.isnan(values).sum(axis=0)
        medians = np.median(values, axis=0)
        for k in np.flatnonzero(gaps[measured]):
            medians[k] = np.nanmedian(values[:, k]) if gaps[measured[k]] < len(frame) else 0.0
        marked = [j for j in measured if _FEWEST_GAPS <= gaps[j] < len(frame)]
        parts = shares | dict(zip(measured, medians[:, None], strict=True))
        own, of_gaps = [parts[j] for j in sorted(parts)], [gaps[marked] / len(frame)]
        fill = np.concatenate(of_gaps + own if marked == [max(parts)] else own + of_gaps)
        is_sparse = len(fill) > _SPARSE_GAIN * len(parts) and len(fill) * len(frame) > _SMALL_MATRIX
        return cls(names, kinds, levels, gaps, fill, is_sparse, forms, commas, marked)

    @cached_property
    def feature(self) -> Array:
        """For each column, its feature's position. Gap indicators apart, it never decreases."""
        own = np.repeat(np.arange(len(self.names)), list(map(len, self._columns)))
        feature = np.empty(len(self.is_indicator), int)
        feature[~self.is_indicator], feature[self.is_indicator] = own, self.with_indicator
        return feature

    @cached_property
    def is_indicator(self) -> Array:
        """Which columns are gap indicators.

        Neighbouring columns of one feature are in or out of the model together. So the indicators
        come last, or first where that would put one beside its own feature.
        """
        used = [j for j, columns in enumerate(self._columns) if columns]
        own, marks = [False] * sum(map(len, self._columns)), [True] * len(self.with_indicator)
        return np.array(marks + own if self.with_indicator == used[-1:] else own + marks, bool)

    @cached_property
    def is_level(self) -> Array:
        """Which columns are one of several that make up a category."""
        return np.array([len(columns) > 1 for columns in self._columns])[self.feature]

    @cached_property
    def level(self) -> list[str | None]:
        """For each column, the level or the gap that it marks; None for a number or a date."""
        own = (level for levels in self._columns for level in levels)
        return [MISSING_LEVEL if marks else next(own) for marks in self.is_indicator]

    @cached_property
    def first(self) -> Array:
        """For each feature, the position of its first column that is no gap indicator."""
        widths = np.array(list(map(len, self._columns)))
        return np.cumsum(widths) - widths + np.argmin(self.is_indicator)

    @cached_property
    def _columns(self) -> list[list[str | None]]:
        return [
            [None] if kind in (NUMBER, DATE) else [*levels[len(levels) == 2 :]]
            for kind, levels in zip(self.kinds, self.levels, strict=True)
        ]

    @property
    def filled(self) -> pd.DataFrame:
        """For each feature with gaps in training: how many, and what stands in for them."""
        rows = {
            self.names[j]: (self.gaps[j], MISSING_LEVEL if self.levels[j] else self._stand_in(j))
            for j in np.flatnonzero(self.gaps).tolist()
            if self.kinds[j] != UNUSED
        }
        return pd.DataFrame.from_dict(rows, "index", columns=["gaps", "filled_with"])

    def encode(self, X: Matrix) -> Matrix:
        """A dense or CSR matrix, from the same features in the same order.

        A gap among numbers gets the training median, and one in a category is a level of its own.
        A level that training lacked gets the average of the levels. Both give a warning. Anything
        but a DataFrame is returned as it is if each column is one number.
        """
        if not is_table(X) and set(self.kinds) == {NUMBER} and not self.with_indicator:
            return X
        frame = pd.DataFrame(X.toarray() if hasattr(X, "toarray") else X)
        if frame.shape[1] != len(self.names):
            raise ValueError(f"X has {frame.shape[1]} features, not the {len(self.names)} of fit.")
        first = self.first
        measured, values = _numbers(frame, self.kinds, self.forms, self.decimal_commas)
        if (empty := np.isnan(values)).any():
            values = np.where(empty, self.fill[first[measured]], values)
            counts = zip(measured, empty.sum(axis=0), strict=True)
            filled = [f"{n:,} in {self.names[j]!r} ({self._shown(j)})" for j, n in counts if n]
            warn(f"Filled gaps with the training median: {_few(filled)}.", DataWarning)
        if len(measured) == len(self.fill):
            return values
        unseen: list[str] = []
        entries = [
            self._indicators(j, frame.iloc[:, j], first[j], unseen)
            for j, kind in enumerate(self.kinds)
            if kind == CATEGORY
        ]
        if unseen:
            warn(f"Levels unseen in training count as average: {_few(unseen)}.", DataWarning)
        rows, marks = np.nonzero(empty[:, np.searchsorted(measured, self.with_indicator)])
        entries.append((rows, np.flatnonzero(self.is_indicator)[marks], np.ones(len(rows))))
        shape = (len(frame), len(self.fill))
        if self.is_sparse:
            from scipy import sparse

            rows, columns = np.nonzero(values)
            entries.append((rows, first[measured][columns], values[rows, columns]))
            rows, columns, values = map(np.concatenate, zip(*entries, strict=True))
            return sparse.csr_matrix((values, (rows, columns)), shape)
        matrix = np.zeros(shape)
        matrix[:, first[measured]] = values
        for rows, columns, values in entries:
            matrix[rows, columns] = values
        return matrix

    def is_consistent(self) -> bool:
        return (
            len(self.feature) == len(self.fill)
            and all(j >= 0 and self.kinds[j] in (NUMBER, DATE) for j in self.with_indicator)
            and all(len(set(levels)) == len(levels) for levels in self.levels)
        )

    def _indicators(
        self, j: int, column: pd.Series, first: int, unseen: list[str]
    ) -> tuple[Array, Array, Array]:
        """The rows, columns and values of a category's entries. It adds to `unseen`."""
        codes, texts = factorized(column)
        levels = self.levels[j]
        places = positions_among(texts, levels)
        # An older model may have a mark such as "?" where a newer one has the level of gaps.
        marks = missing_marks({*levels, *texts} - {MISSING_LEVEL}) | {MISSING_LEVEL}
        of_gaps = max((k for k, level in enumerate(levels) if level in marks), default=-1)
        position = np.where((places < 0) & np.isin(texts, list(marks)), of_gaps, places)[codes]
        offset = position - (len(self.levels[j]) == 2)
        marked, new = np.flatnonzero(offset >= 0), np.flatnonzero(position < 0)
        if len(new):
            example = texts[codes[new[0]]]
            unseen.append(f"{len(new):,} in {self.names[j]!r} (such as {example!r})")
        shares = self.fill[first : first + len(self._columns[j])]
        common = np.flatnonzero(shares >= _RARE_SHARE)
        return (
            np.append(marked, new.repeat(len(common))),
            first + np.append(offset[marked], np.tile(common, len(new))),
            np.append(np.ones(len(marked)), np.tile(shares[common], len(new))),
        )

    def _shown(self, j: int) -> str:
        return format(self._stand_in(j), "" if self.kinds[j] == DATE else "g")

    def _stand_in(self, j: int) -> float | np.datetime64:
        value = float(self.fill[self.first[j]])
        return np.datetime64(int(value), "D") if self.kinds[j] == DATE else value


def _type_of(column: pd.Series) -> ColumnType:
    held = infer_dtype(column, skipna=True)
    if held == "categorical":
        return ColumnType(CATEGORY)
    if held.startswith(("date", "period")):
        return ColumnType(DATE, dates.ISO)
    if held.startswith("timedelta"):
        return ColumnType(NUMBER, numbers.DAYS)
    if held == "empty":
        return ColumnType(NUMBER)
    if held == "complex":
        raise ValueError(f"Complex data not supported, as in the column {column.name!r}.")
    codes, cells = _cells(column)
    of_text = column_type(cells[codes])
    if of_text.kind == AMBIGUOUS_DATE:
        raise dates.ambiguity(str(column.name), column.dropna().iloc[0])
    return ColumnType(NUMBER) if of_text.kind == EMPTY else of_text


def _ids_of(frame: pd.DataFrame, types: list[ColumnType]) -> set[int]:
    """The columns that a file's reader would take for ids. Floats and Categoricals never are."""
    ids = {
        j
        for j, (name, dtype) in enumerate(frame.dtypes.items())
        if dtype.kind in "iuOU"
        and dtype != "category"
        and types[j].kind != DATE
        and is_id_name(str(name))
        and is_named_id(str(name), j, frame.iloc[:, j].dropna())
    }
    has_ids = ids or any(each.kind == ID for each in types)
    if not has_ids and len(types) > 1 and frame.dtypes.iloc[0].kind in "iu":
        first = frame.iloc[:, 0].to_numpy(float, na_value=np.nan)
        return {0} if are_serial_numbers(first) else set()
    return ids


def _warn_of_ids(frame: pd.DataFrame, kinds: list[str]) -> None:
    names = [repr(str(name)) for name in frame.columns]
    if unused := [name for name, kind in zip(names, kinds, strict=True) if kind == ID]:
        remedy = "If one is a feature, convert it to float, or to category if it repeats."
        if len(unused) == len(kinds):
            raise ValueError(f"X has no usable column. These are ids: {_few(unused)}. {remedy}")
        warn(f"Not used, as they name the rows as ids do: {_few(unused)}. {remedy}", DataWarning)
    integers = [j for j, t in enumerate(frame.dtypes) if t.kind in "iu" and kinds[j] != ID]
    values = frame.iloc[:, integers].to_numpy(float, na_value=np.nan)
    consecutive = np.flatnonzero(np.ptp(values, axis=0) == len(frame) - 1)
    if serial := [names[integers[k]] for k in consecutive if are_distinct_integers(values[:, k])]:
        warn(
            f"Used as a feature, though it numbers the rows as an id does: {_few(serial)}. Drop "
            "it, or if it is a measurement, convert it to float.",
            DataWarning,
        )


def _cells(column: pd.Series) -> tuple[Array, Array]:
    """Codes into the column's distinct texts, as a file would hold them."""
    codes, texts = factorized(column)
    cells = ["" if text == MISSING_LEVEL else " ".join(text.split()) for text in texts]
    return codes, np.array(cells, StringDType())


def factorized(column: pd.Series) -> tuple[Array, list[str]]:
    """Codes into a list of texts, which ends with that of a gap. Texts may repeat."""
    try:
        codes, values = pd.factorize(column, sort=column.dtype == "category")
    except TypeError as error:
        raise TypeError(
            f"In the column {column.name!r}, each argument must be a string or a number ({error})."
        ) from error
    return codes, [id_text(value) or MISSING_LEVEL for value in [*values.tolist(), ""]]


def _levels_of(column: pd.Series) -> tuple[list[str], Array]:
    """The levels that occur, in a Categorical's order or else sorted, and their counts."""
    codes, texts = factorized(column)
    if column.dtype != "category":
        marks = missing_marks(set(texts) - {MISSING_LEVEL})
        texts = [MISSING_LEVEL if text in marks else text for text in texts]
    order = dict.fromkeys(texts if column.dtype == "category" else sorted(texts))
    levels = pd.Index(sorted(order, key=MISSING_LEVEL.__eq__), dtype=object)
    counts = np.bincount(levels.get_indexer(texts)[codes], minlength=len(levels))
    return levels[counts > 0].tolist(), counts[counts > 0]


def _numbers(
    frame: pd.DataFrame, kinds: list[str], forms: list[str], decimal_commas: list[int]
) -> tuple[list[int], Array]:
    """The positions of the numbers and dates, and their values with NaN for a gap."""
    measured = [j for j, kind in enumerate(kinds) if kind in (NUMBER, DATE)]
    part = frame.iloc[:, measured] if len(measured) < len(kinds) else frame.copy(deep=False)
    for k, (j, dtype) in enumerate(zip(measured, part.dtypes, strict=True)):
        if kinds[j] == DATE:
            part.isetitem(k, _as_days(part.iloc[:, k], forms[j] or dates.ISO))
        elif dtype.kind not in "biuf" or forms[j] in (numbers.YES_OR_BLANK, numbers.NO_OR_BLANK):
            part.isetitem(k, _as_numbers(part.iloc[:, k], forms[j], j in decimal_commas))
    values = part.to_numpy(np.float64, na_value=np.nan)
    if (infinite := np.isinf(values).any(axis=0)).any():
        raise ValueError(f"The column {part.columns[infinite.argmax()]!r} contains infinity.")
    return measured, values


def _as_days(column: pd.Series, form: str) -> Array:
    if column.dtype.kind in "biuf" and column.notna().any():
        example = str(column.dropna().iloc[0])
        raise _stray(column, DATE, example, " Convert the column with pandas.to_datetime.")
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    codes, cells = _cells(column)
    times, unreadable = dates.read_dates(cells, form, str(column.name))
    if unreadable.any():
        raise _stray(column, DATE, cells[unreadable][0])
    return dates.in_days(times).to_numpy()[codes]


def _as_numbers(column: pd.Series, form: str, had_commas: bool) -> Array:
    held = infer_dtype(column, skipna=True)
    if held.startswith("timedelta"):
        return (pd.to_timedelta(column) / pd.Timedelta(days=1)).to_numpy(float)
    codes, cells = _cells(column)
    mark = numbers.proven_mark(cells) or ("," if had_commas and held == "string" else None)
    if mark is None and (i := numbers.first_ambiguous(cells)) is not None and "," in cells[i]:
        raise ValueError(
            f"In the column {column.name!r}, {cells[i]!r} could have a decimal mark or a thousands "
            "mark. Convert it to numbers, as the options decimal and thousands of read_csv do."
        )
    values, unreadable = numbers.to_numbers(cells, mark or ".", form)
    if unreadable.any():
        cell = cells[unreadable][0]
        raise _stray(column, NUMBER, cell, numbers.unit_advice(cell, form))
    return values[codes]


def _stray(column: pd.Series, kind: str, text: str, advice: str = "") -> ValueError:
    return ValueError(
        f"The column {column.name!r} holds {kind}s, and {text!r} is not one."
        + (advice or " Correct it or leave it empty; or, for training, make the column a category.")
    )


def _few(phrases: list[str]) -> str:
    rest = len(phrases) - _LISTED
    return ", ".join(phrases[:_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")
