"""A file's cells as values. `features` parses them; this names the place of each that it cannot."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.features import numbers
from bayes_sparse.features.dates import read_dates
from bayes_sparse.features.missing import missing_marks
from bayes_sparse.io.dataset import Request, first_few, quoted, some
from bayes_sparse.io.labels import NEARLY_MATCH, lookalikes
from bayes_sparse.io.readers.frame import NamedGrid

IMPUTE_HINT = (
    "Fill it in, or fit the model with --impute to use the feature's training median (in Python, "
    "allow_missing=True reads it as NaN)."
)
_LISTED = 5


def amounts(frame: NamedGrid, j: int, request: Request, what: str) -> Array:
    values = numbers_in(frame, [j], [""], replace(request, allow_missing=True))
    if (missing := np.isnan(values)).any():
        raise ValueError(f"no {what} at {marked(frame, [j], missing)}. Give each sample one.")
    return values[:, 0]


def numbers_in(frame: NamedGrid, columns: list[int], forms: list[str], request: Request) -> Array:
    X = np.empty((len(frame.rows), len(columns)), order="F")
    unreadable = np.zeros_like(X, dtype=bool)
    for k, (j, mark) in enumerate(
        zip(columns, decimal_marks(frame, columns, request), strict=True)
    ):
        X[:, k], unreadable[:, k] = numbers.to_numbers(frame.columns[j], mark, forms[k])
    if unreadable.any():
        i, k = np.argwhere(unreadable)[0]
        raise ValueError(
            f"not a finite number at {marked(frame, columns, unreadable)}."
            f"{numbers.unit_advice(frame.texts(columns[k])[i], forms[k])} Correct the cell or "
            "empty it, or name the feature in --category or --ignore."
        )
    if not request.allow_missing and (missing := np.isnan(X)).any():
        raise ValueError(f"missing value at {marked(frame, columns, missing)}. {IMPUTE_HINT}")
    return X


def levels_in(frame: NamedGrid, j: int, request: Request) -> pd.Series:
    column = pd.Series(frame.texts(j).tolist(), dtype="category")
    if declared := (frame.source.categories or {}).get(frame.names[j]):
        column = column.cat.set_categories(declared)
    else:
        column = column.cat.remove_categories(missing_marks(column.cat.categories))
    if similar := lookalikes(np.array(column.cat.categories.tolist(), str)):
        request.warn(f"These levels of {quoted(frame.names[j])} {NEARLY_MATCH}: {some(similar)}.")
    return column


def dates_in(frame: NamedGrid, j: int, form: str) -> pd.Series:
    """The dates as ISO text, which needs no format to be read again."""
    dates, unreadable = read_dates(frame.texts(j), form, frame.names[j])
    if unreadable.any():
        raise ValueError(
            f"not a date at {marked(frame, [j], unreadable[:, None])}. Correct the cell or empty "
            "it, or name the feature in --category or --ignore. A number of five digits may be a "
            "date that a spreadsheet did not format as one."
        )
    return dates.astype(str).astype(object).where(dates.notna())


def marked(frame: NamedGrid, columns: list[int], mask: Array) -> str:
    """The places and the texts of the first few cells that `mask` marks in these columns."""
    places = []
    for flat in np.flatnonzero(mask)[:_LISTED]:
        i, k = divmod(int(flat), mask.shape[1])
        text = frame.texts(columns[k])[i]
        places.append(f"{frame.place(i, columns[k])} ({quoted(text) if text else 'empty'})")
    return first_few(places, _LISTED, int(mask.sum())).replace("), ", "); ")


def decimal_marks(frame: NamedGrid, columns: list[int], request: Request) -> list[str]:
    """The decimal mark of each column: its own evidence first, then that of the whole table."""
    if request.decimal is not None:
        return [request.decimal] * len(columns)
    cells, delimiter = frame.columns, frame.source.delimiter
    marks = [numbers.proven_mark(cells[j]) for j in columns]
    elsewhere: set[str | None] | None = None
    for k, j in enumerate(columns):
        if marks[k] is not None or (i := numbers.first_ambiguous(cells[j])) is None:
            continue
        if elsewhere is None:
            elsewhere = {numbers.proven_mark(column) for column in cells} - {None}
        cell = numbers.split_unit(cells[j][i])[0]
        if "." in cell and "," not in elsewhere and (elsewhere or delimiter != ";"):
            continue
        if len(elsewhere) != 1:
            raise ValueError(
                f"{quoted(cell)} at {frame.place(i, j)} could have a decimal mark or a thousands "
                "mark. Pass --decimal . or --decimal , to say which is the decimal mark."
            )
        (mark,) = elsewhere
        marks[k] = mark
        if mark is not None and mark not in cell:
            request.warn(
                f"Read {quoted(cell)} at {frame.place(i, j)} as {cell.replace(cell[-4], '')}, "
                f"since the decimal mark elsewhere is {mark!r}. Pass --decimal to settle it."
            )
    return [mark or "." for mark in marks]
