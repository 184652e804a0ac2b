"""From a DataFrame with categories, text, dates and gaps to a matrix of numbers.

scikit-learn learns the levels and the medians. Applying them takes pandas alone, so that a saved
model starts to predict without waiting for scikit-learn's import.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.errors import DataWarning, warn

NUMBER, DATE, CATEGORY, UNUSED = "number", "date", "category", "unused"
MISSING_LEVEL = "(missing)"
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?")
_CODE = re.compile(r"0\d+")  # "007" names something, and measures nothing.
_WHOLE = re.compile(r"^(-?\d+)\.0+$")  # A gap turns pandas' integers into floats.
_MANY_LEVELS = 10  # Fewer distinct values than this are a category, however few the rows.
_NEARLY_ALL = 0.8
_RARE_SHARE = 0.01  # Keeps the row of an unseen level to 100 entries, however many levels.
_SPARSE_GAIN = 8  # In entries. A stored entry takes more bytes and more time than a dense one.
_SMALL_MATRIX = 2_000_000  # Entries. Up to here, dense costs too little to be worth avoiding.
_LARGEST = np.sqrt(np.finfo(float).max)
_LISTED = 5


def is_table(X: object) -> bool:
    """Whether X is a DataFrame to encode. One of sparse columns stands for a sparse matrix."""
    return isinstance(X, pd.DataFrame) and not all(isinstance(t, pd.SparseDtype) for t in X.dtypes)


def nearly_all_distinct(n_distinct: int, n_values: int) -> bool:
    """Whether text names its rows, as ids and remarks do, rather than grouping them."""
    return n_distinct >= _MANY_LEVELS and n_distinct > _NEARLY_ALL * n_values


@dataclass(frozen=True, eq=False)
class TableEncoding:
    """How each feature of a table becomes columns. The features keep their order.

    A number or a boolean is one column, and so is a date or a duration, in days. A category with
    two levels is one column that marks the second; with more, it has a column for each level.
    """

    names: list[str]
    kinds: list[str]
    levels: list[list[str]]  # Empty unless the feature is a category.
    gaps: Array  # (features,) empty cells in training.
    fill: Array  # (columns,) the training median, or the level's share of the training rows.
    is_sparse: bool

    @classmethod
    def learn(cls, frame: pd.DataFrame) -> Self:
        """The encoding of a training table. It warns of text that cannot be used."""
        from sklearn.impute import SimpleImputer

        if 0 in frame.shape:
            raise ValueError(f"X has the shape {frame.shape}. It needs a row and a column.")
        names = list(map(str, frame.columns))
        kinds = [
            NUMBER if dtype.kind in "biuf" else _kind_of(frame.iloc[:, j])
            for j, dtype in enumerate(frame.dtypes)
        ]
        gaps = np.zeros(len(names), np.int64)
        levels: list[list[str]] = [[] for _ in names]
        shares = {}
        for j in (j for j, kind in enumerate(kinds) if kind == CATEGORY):
            found, counts = _levels_of(frame.iloc[:, j])
            gaps[j] = counts[-1] * (found[-1] == MISSING_LEVEL)
            if nearly_all_distinct(len(found) - bool(gaps[j]), len(frame) - gaps[j]):
                kinds[j] = UNUSED
            else:
                levels[j], shares[j] = found, counts[len(found) == 2 :] / len(frame)
        if unused := [repr(names[j]) for j, kind in enumerate(kinds) if kind == UNUSED]:
            if len(unused) == len(names):
                raise ValueError(f"X holds only text that is nearly all distinct: {_few(unused)}.")
            warn(f"Not used, as nearly every value is distinct text: {_few(unused)}.", DataWarning)

        measured, numbers = _numbers(frame, kinds)
        if (too_large := np.abs(numbers) > _LARGEST).any():
            i, k = np.argwhere(too_large)[0]
            raise ValueError(
                f"The column {names[measured[k]]!r} holds {numbers[i, k]:g}, which is too large "
                "to square. Correct it, or rescale the column."
            )
        gaps[measured] = np.isnan(numbers).sum(axis=0)
        medians = np.median(numbers, axis=0)
        if (has_gaps := gaps[measured] > 0).any():
            imputer = SimpleImputer(strategy="median", keep_empty_features=True)
            medians[has_gaps] = imputer.fit(numbers[:, has_gaps]).statistics_
        parts = shares | dict(zip(measured, medians[:, None], strict=True))
        fill = np.concatenate([parts[j] for j in sorted(parts)])
        is_sparse = len(fill) > _SPARSE_GAIN * len(parts) and len(fill) * len(frame) > _SMALL_MATRIX
        return cls(names, kinds, levels, gaps, fill, is_sparse)

    @cached_property
    def feature(self) -> Array:
        """For each column, the position of its feature in the table. It never decreases."""
        return np.repeat(np.arange(len(self.names)), list(map(len, self._columns)))

    @cached_property
    def level(self) -> list[str | None]:
        """For each column, the level that it marks; None for a number or a date."""
        return [level for levels in self._columns for level in levels]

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
        but a DataFrame is returned as it is if every feature is a number.
        """
        if not is_table(X) and set(self.kinds) == {NUMBER}:
            return X
        frame = pd.DataFrame(X)
        if frame.shape[1] != len(self.names):
            raise ValueError(f"X has {frame.shape[1]} features, not the {len(self.names)} of fit.")
        first = np.searchsorted(self.feature, np.arange(len(self.names)))
        measured, numbers = _numbers(frame, self.kinds)
        if (empty := np.isnan(numbers)).any():
            numbers = np.where(empty, self.fill[first[measured]], numbers)
            counts = zip(measured, empty.sum(axis=0), strict=True)
            told = [f"{n:,} in {self.names[j]!r} ({self._shown(j)})" for j, n in counts if n]
            warn(f"Filled gaps with the training median: {_few(told)}.", DataWarning)
        if len(measured) == len(self.fill):
            return numbers
        unseen: list[str] = []
        entries = [
            self._indicators(j, frame.iloc[:, j], first[j], unseen)
            for j, kind in enumerate(self.kinds)
            if kind == CATEGORY
        ]
        if unseen:
            warn(f"Levels unseen in training count as average: {_few(unseen)}.", DataWarning)
        shape = (len(frame), len(self.fill))
        if self.is_sparse:
            from scipy import sparse

            rows, columns = np.nonzero(numbers)
            entries.append((rows, first[measured][columns], numbers[rows, columns]))
            rows, columns, values = map(np.concatenate, zip(*entries, strict=True))
            return sparse.csr_matrix((values, (rows, columns)), shape)
        matrix = np.zeros(shape)
        matrix[:, first[measured]] = numbers
        for rows, columns, values in entries:
            matrix[rows, columns] = values
        return matrix

    def _indicators(
        self, j: int, column: pd.Series, first: int, unseen: list[str]
    ) -> tuple[Array, Array, Array]:
        """The rows, columns and values of a category's entries. It adds to `unseen`."""
        codes, texts = _factorized(column)
        position = pd.Index(self.levels[j], dtype=object).get_indexer(texts)[codes]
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
        value = float(self.fill[np.searchsorted(self.feature, j)])
        return np.datetime64(int(value), "D") if self.kinds[j] == DATE else value


def _kind_of(column: pd.Series) -> str:
    held = infer_dtype(column, skipna=True)
    if held == "categorical":
        return CATEGORY
    if held.startswith(("date", "period")):
        return DATE
    if held in ("boolean", "empty") or held.startswith("timedelta"):
        return NUMBER
    if held == "complex":
        raise ValueError(f"Complex data not supported, as in the column {column.name!r}.")
    texts = pd.Series([text for text in _factorized(column)[1] if text != MISSING_LEVEL])
    if len(texts) and all(map(ISO_DATE.fullmatch, texts)):
        return DATE
    is_number = pd.to_numeric(texts, errors="coerce").notna()
    # Among many numbers, a word is a slip. Reading the column as numbers will name it.
    is_mostly_numbers = is_number.sum() >= _MANY_LEVELS and is_number.mean() > _NEARLY_ALL
    has_numbers = is_number.all() or is_mostly_numbers
    return NUMBER if has_numbers and not any(map(_CODE.fullmatch, texts)) else CATEGORY


def _factorized(column: pd.Series) -> tuple[Array, list[str]]:
    """Codes into a list of texts, which ends with that of a gap. Texts may repeat."""
    try:
        codes, values = pd.factorize(column, sort=column.dtype == "category")
    except TypeError as error:
        raise TypeError(
            f"In the column {column.name!r}, each argument must be a string or a number ({error})."
        ) from error
    texts = [_WHOLE.sub(r"\1", str(value).strip()) or MISSING_LEVEL for value in values.tolist()]
    return codes, [*texts, MISSING_LEVEL]


def _levels_of(column: pd.Series) -> tuple[list[str], Array]:
    """The levels that occur, in a Categorical's order or else sorted, and their counts."""
    from sklearn.preprocessing import OrdinalEncoder

    codes, texts = _factorized(column)
    order = dict.fromkeys(texts if column.dtype == "category" else sorted(texts))
    levels = np.array(sorted(order, key=MISSING_LEVEL.__eq__), object)
    encoder = OrdinalEncoder(categories=[levels], dtype=np.intp)
    position = np.ravel(encoder.fit_transform(np.array(texts, object)[:, None]))
    counts = np.bincount(position[codes], minlength=len(levels))
    return levels[counts > 0].tolist(), counts[counts > 0]


def _numbers(frame: pd.DataFrame, kinds: list[str]) -> tuple[list[int], Array]:
    """The positions of the numbers and dates, and their values with NaN for a gap."""
    measured = [j for j, kind in enumerate(kinds) if kind in (NUMBER, DATE)]
    part = frame.iloc[:, measured] if len(measured) < len(kinds) else frame.copy(deep=False)
    for k, dtype in enumerate(part.dtypes):
        if dtype.kind not in "biuf":
            part.isetitem(k, _as_numbers(part.iloc[:, k], kinds[measured[k]]))
    values = part.to_numpy(np.float64, na_value=np.nan)
    if (infinite := np.isinf(values).any(axis=0)).any():
        raise ValueError(f"The column {part.columns[infinite.argmax()]!r} contains infinity.")
    return measured, values


def _as_numbers(column: pd.Series, kind: str) -> Array:
    day = pd.Timedelta(days=1)
    if infer_dtype(column, skipna=True).startswith("timedelta"):
        return (pd.to_timedelta(column) / day).to_numpy(float)
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    codes, texts = _factorized(column)
    if kind == DATE:
        dates = pd.to_datetime(pd.Series(texts), errors="coerce", format="ISO8601", utc=True)
        values = (dates - pd.Timestamp(0, unit="s", tz="UTC")) / day
    else:
        values = pd.Series(map(_number, texts))
    for text in np.array(texts)[values.isna()].tolist():
        if text not in (MISSING_LEVEL, "nan"):
            raise ValueError(
                f"The column {column.name!r} holds {kind}s, and {text!r} is not one. Correct it or "
                "leave it empty; or, for training, make the column a category."
            )
    return values.to_numpy(float)[codes]


def _number(text: str) -> float:
    try:
        return float({"True": "1", "False": "0"}.get(text, text))
    except ValueError:
        return np.nan


def _few(phrases: list[str]) -> str:
    rest = len(phrases) - _LISTED
    return ", ".join(phrases[:_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")
