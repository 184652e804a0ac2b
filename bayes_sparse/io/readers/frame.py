"""Finding the table in a grid: its header, and the titles and totals that surround it."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.dtypes import StringDType

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.features.numbers import Kind, kind_of
from bayes_sparse.io import names as words
from bayes_sparse.io.dataset import Request, first_few, quoted, some
from bayes_sparse.io.grid import Grid
from bayes_sparse.io.readers.header import TOP_ROWS, header_and_start, mentions

_SUMMARY = re.compile(r"(grand )?(totals?|sum|summe|gesamt|mean|average|median|sd|stdev):?")


@dataclass(frozen=True)
class NamedGrid:
    """Columns of data, and a distinct name for each: "1", "2", ... if there is no header."""

    columns: list[Array]  # Text, unless pandas has parsed a column of plain numbers.
    names: tuple[str, ...]
    rows: Array  # The number of each in the file.
    has_header: bool
    source: Grid  # It says how the file was written.
    unnamed_first: bool = False
    units: tuple[str, ...] = ()  # The texts that were left out below the header.
    text_of_file: Callable[[int], Array] | None = None  # A parsed column as written, in every row.

    @classmethod
    def of(cls, body: Grid, header: Sequence[str] | None = None) -> "NamedGrid":
        names = words.made_distinct(list(map(str, header or body.columns.tolist())))
        return cls(list(body.cells.T), names, body.rows, header is not None, body)

    def is_parsed(self, j: int) -> bool:
        return self.columns[j].dtype.kind in "iuf"

    def texts(self, j: int) -> Array:
        if self.text_of_file and self.columns[j].dtype.kind == "f":  # "1.10" may be a code.
            return self.text_of_file(j)[self.rows - 1]
        return self.columns[j].astype(StringDType(), copy=False)

    def take_rows(self, index: Array) -> "NamedGrid":
        return replace(self, columns=[each[index] for each in self.columns], rows=self.rows[index])

    def place(self, i: int, j: int) -> str:
        """A cell's position, as the user sees it in the file."""
        name = quoted(self.names[j]) if self.has_header else self.names[j]
        return f"{self.source.row_word} {self.rows[i]}, {self.source.column_word} {name}"


def find_frame(grid: Grid, request: Request) -> NamedGrid:
    if grid.categories is None:
        grid = _without_footer(grid, request)
    if request.samples_in_columns or grid.has_samples_in_columns or _label_is_a_row(grid, request):
        grid = _transposed(grid, request)
        request = replace(request, header=None)
    header, start = header_and_start(grid, request)
    if start >= len(grid.rows):
        raise ValueError("it has no rows of data: there are names or text, but no numbers below.")
    top = start if header is None else header
    if top:
        titles = first_few([quoted(grid.text_of_row(i)) for i in range(top)], 3)
        request.note(f"Skipped above the table: {titles}.")
    if header is None:
        body = grid.take_rows(slice(start, None)).without_blank_columns()
        _check_row_lengths(body, Counter(body.last_columns.tolist()).most_common(1)[0][0])
        return NamedGrid.of(body)
    for i in range(header + 1, start):
        request.warn(
            f"Left out {grid.row_word} {grid.rows[i]}, which has no numbers and looks like units "
            f"or descriptions: {quoted(grid.text_of_row(i))}."
        )
    units = tuple(sorted(set(grid.cells[header + 1 : start].ravel().tolist())))
    if top or start > 1:
        grid = grid.take_rows(np.r_[header, start : len(grid.rows)]).without_blank_columns()
    return replace(_named_frame(grid, request), units=units)


def with_blank_rows(frame: NamedGrid, grid: Grid) -> NamedGrid:
    """The frame with its samples that have no value at all, which the grid leaves out."""
    body = frame.source
    above = grid.rows[grid.rows < body.rows[0]].max(initial=0)
    below = grid.rows[grid.rows > body.rows[-1]].min(initial=np.iinfo(int).max)
    # An empty line is spacing, unless a sample would be written just so.
    is_bare = grid.delimiter is None or len(frame.names) == 1
    blank = [
        number
        for number, length in grid.blank_rows
        if (above < number < body.rows[-1] and is_bare)
        or (above < number < below and length >= len(frame.names) and grid.delimiter)
        or (above < number < below and grid.categories is not None)
    ]
    if body.transposed or not blank:
        return frame
    at = np.searchsorted(body.rows, blank)
    columns = [np.insert(column, at, "") for column in frame.columns]
    return replace(frame, columns=columns, rows=np.insert(body.rows, at, blank))


def _is_a_new_sample(grid: Grid, i: int, request: Request, *, is_summary: bool) -> bool:
    """Whether a whole row's first text, such as "average", stands where the model expects text."""
    like = request.like
    if not (like and like.feature_names) or grid.last_columns[i] < grid.columns[-1]:
        return False
    names = {like.feature_names[k].casefold() for k in like.text_features or ()}
    if like.id and not (is_summary or request.wants_labels):
        names.add(like.id.casefold())
    return mentions(grid.cells[:TOP_ROWS, np.argmax(grid.cells[i] != "")], names) > 0


def _without_footer(grid: Grid, request: Request) -> Grid:
    end = len(grid.rows)
    while end > 2 and grid.cells.shape[1] > 1:
        filled = [cell for cell in grid.cells[end - 1].tolist() if cell]
        is_summary = (
            _SUMMARY.fullmatch(filled[0].casefold())
            and not request.samples_in_columns
            and not (request.like and request.like.samples_in_columns)
            and np.sum(grid.cells[:, :3] == filled[0]) == 1
        )
        # A lone word may be the id of a sample with no measurements.
        is_footnote = (
            len(filled) == 1
            and grid.cells[end - 1, 0]
            and kind_of(filled[0]) is Kind.TEXT
            and (" " in filled[0] or not filled[0][0].isalnum())
        )
        if not (is_summary or is_footnote):
            break
        if _is_a_new_sample(grid, end - 1, request, is_summary=bool(is_summary)):
            break
        end -= 1
        request.warn(
            f"Left out row {grid.rows[end]}, which looks like a "
            f"{'summary' if is_summary else 'footnote'}: {quoted(grid.text_of_row(end))}."
        )
    return grid.take_rows(slice(end))


def _label_is_a_row(grid: Grid, request: Request) -> bool:
    """Whether the names we expect run down the first column, and not along any row."""
    known = request.known_names()
    if not known or grid.cells.shape[1] < 2:
        return bool(request.like and request.like.samples_in_columns)
    down = mentions(grid.cells[:, 0], known)
    along = max(mentions(row, known) for row in grid.cells[:50])
    if down != along:
        return down > along
    if down != 1:
        return False
    # One name, at the start of a row. It heads that row if the values beside it repeat, and
    # those in its column do not.
    i = next(i for i, cell in enumerate(grid.cells[:, 0].tolist()) if cell.casefold() in known)
    if request.label is None or grid.cells[i, 0].casefold() != request.label.casefold():
        return False
    beside, column = grid.cells[i, 1:].tolist(), grid.cells[:, 0].tolist()
    return len(set(beside)) <= len(beside) / 2 and len(set(column)) > len(column) / 2


def _transposed(grid: Grid, request: Request) -> Grid:
    filled = (grid.cells[:TOP_ROWS] != "").sum(axis=1)
    top = int(np.argmax(filled > np.median(filled[len(filled) // 2 :]) / 2))
    if request.header:
        top = int(np.searchsorted(grid.rows[:-1], request.header))
    if top:
        request.note(f"Skipped above the table: {some(map(grid.text_of_row, range(top)), 3)}.")
    grid = _with_row_names_shifted(grid.take_rows(slice(top, None)).without_blank_columns())
    _check_row_lengths(grid, int(grid.columns[np.flatnonzero(grid.cells[0] != "")[-1]]))
    request.note("Samples are in columns.")
    return grid.transpose()


def _with_row_names_shifted(grid: Grid) -> Grid:
    """R writes no header cell above its row names, which leaves the header one cell short."""
    header, row_names = grid.cells[0], grid.cells[1:, 0].tolist()
    if not (
        row_names
        and np.all(grid.last_columns[1:] == grid.last_columns[0] + 1)
        and header[-1] == ""
        and not words.is_id_name(header[0], strict=True)
        and len(set(row_names)) == len(row_names)
        and (
            all(kind_of(name) is Kind.TEXT for name in row_names[:TOP_ROWS])
            or row_names == [str(k + 1) for k in range(len(row_names))]
        )
    ):
        return grid
    cells = grid.cells.copy()
    cells[0] = ["", *header[:-1].tolist()]
    return replace(grid, cells=cells, last_columns=np.full(len(cells), grid.last_columns[1]))


def _check_row_lengths(body: Grid, expected: int) -> None:
    """A row with too many or too few cells has shifted values, so nothing in it can be used."""
    if body.delimiter is None or body.transposed:
        return
    needed = body.columns[body.columns <= expected].max(initial=0)
    too_long = (body.cells[:, body.columns > expected] != "").any(axis=1)
    wrong = np.flatnonzero(too_long | (body.last_columns < needed))
    if wrong.size:
        i = wrong[0]
        raise ValueError(
            f"row {body.rows[i]} has {body.last_columns[i]} cells where {expected} are expected "
            f"({wrong.size:,} such rows): {quoted(body.text_of_row(i))}. Put quotes around any "
            f"cell that holds the delimiter {body.delimiter!r}, and give every row all its cells."
        )


def _named_frame(grid: Grid, request: Request) -> NamedGrid:
    grid = _with_row_names_shifted(grid)
    header, body = grid.cells[0].tolist(), grid.take_rows(slice(1, None))
    _check_row_lengths(body, int(grid.last_columns[0]))
    names = [
        " ".join(name.split()) or f"{grid.column_word} {number}"
        for name, number in zip(header, grid.columns.tolist(), strict=True)
    ]
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        if request.label in repeated:
            raise ValueError(f"more than one {grid.column_word} is named {quoted(request.label)}.")
        request.warn(f"Repeated names were numbered in order: {some(repeated)}.")
    return replace(NamedGrid.of(body, names), unnamed_first=header[0] == "")
