"""What features and labels both need of a table's cells: their places and decimal marks."""

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.features import numbers
from bayes_sparse.io.dataset import Request, first_few, quoted
from bayes_sparse.io.readers.frame import Frame

_LISTED = 5


def marked(frame: Frame, columns: list[int], mask: Array) -> str:
    """The places and the texts of the first few cells that `mask` marks in these columns."""
    listed = [divmod(int(k), mask.shape[1]) for k in np.flatnonzero(mask)[:_LISTED]]
    return _places(frame, [(i, columns[k]) for i, k in listed], int(mask.sum()))


def _places(frame: Frame, cells: list[tuple[int, int]], total: int) -> str:
    texts = [frame.body.cells[i, j] for i, j in cells]
    places = [
        f"{frame.place(i, j)} ({quoted(text) if text else 'empty'})"
        for (i, j), text in zip(cells, texts, strict=True)
    ]
    return first_few(places, _LISTED, total).replace("), ", "); ")


def decimal_marks(frame: Frame, columns: list[int], request: Request) -> list[str]:
    """The decimal mark of each column: its own evidence first, then that of the whole table."""
    if request.decimal is not None:
        return [request.decimal] * len(columns)
    cells, delimiter = frame.body.cells, frame.body.delimiter
    marks = [numbers.proven_mark(cells[:, j]) for j in columns]
    elsewhere: set[str | None] | None = None
    for k, j in enumerate(columns):
        if marks[k] is not None or (i := numbers.first_ambiguous(cells[:, j])) is None:
            continue
        if elsewhere is None:
            elsewhere = {numbers.proven_mark(column) for column in cells.T} - {None}
        cell = numbers.split_unit(cells[i, j])[0]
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
