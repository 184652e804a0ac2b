"""Telling the row of names from the titles above it, the units below it, and data."""

import re
from itertools import pairwise

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.features.numbers import Kind, kind_of
from bayes_sparse.io import names as words
from bayes_sparse.io.dataset import Request
from bayes_sparse.io.grid import Grid

TOP_ROWS = 200  # The header is looked for this far down.
_PROBED_COLUMNS = 100  # From each end.
_PROBED_ROWS = 30


def header_and_start(grid: Grid, request: Request) -> tuple[int | None, int]:
    """The index of the header, if there is one, and of the first row of data."""
    if request.header == 0:
        return None, 0
    if request.header is not None:
        matches = np.flatnonzero(grid.rows == request.header)
        if not matches.size:
            raise ValueError(f"--header {request.header} is not a row with values.")
        return int(matches[0]), int(matches[0]) + 1
    top = _Top(grid)
    known = request.known_names()
    # A line of the preamble may pass for data, but not if the expected names come after it.
    near = (i for i in top.rows[:_PROBED_ROWS] if top.could_be_names(i) and not top.is_data(i))
    skip = next((i for i in near if mentions(grid.cells[i], known)), 0)
    first_data = next((i for i in top.rows[skip:] if top.is_data(i)), len(top.rows))
    named = [mentions(row, known) for row in grid.cells[: first_data + 1]]
    candidates = [i for i in range(first_data) if top.could_be_names(i)]
    if first_data in top.rows and (
        named[first_data] > max(named[:first_data], default=0)
        or (not candidates and _is_numeric_header(grid, first_data, request))
    ):
        request.note(f"The numbers in {grid.row_word} {grid.rows[first_data]} are taken as names.")
        return first_data, first_data + 1
    candidates = [i for i in range(first_data) if named[i]] or candidates
    if not candidates:
        return None, next((i for i in top.rows if not top.is_title(i)), 0)
    # Rows of units or of group names have gaps and repeats; names have none.
    header = max(candidates, key=lambda i: (named[i], len(set(top.cells[i].tolist()) - {""})))
    start = header + 1
    like = request.like
    if like and like.units and start < len(top.rows):
        start += set(grid.cells[start].tolist()) <= {"", *like.units}
    while start < first_data < len(top.rows) and top.is_units(start):
        if like and set(_kinds(grid.cells[start].tolist())) == {Kind.MISSING}:
            break  # A row of dashes may be a sample, and then needs its prediction.
        start += 1
    return header, start


def mentions(cells: Array, known: set[str]) -> int:
    return len(known.intersection(map(str.casefold, cells.tolist())))


class _Top:
    """The first rows of a grid, judged against what each column holds further down."""

    def __init__(self, grid: Grid) -> None:
        probed = np.arange(grid.cells.shape[1])
        probed = np.union1d(probed[:_PROBED_COLUMNS], probed[-_PROBED_COLUMNS:])
        self.cells = grid.cells[:TOP_ROWS][:, probed]
        self.rows = range(len(self.cells))
        self.is_short = grid.last_columns < np.median(grid.last_columns[-_PROBED_ROWS:]) - 1
        lower = grid.cells[len(grid.cells) // 2 :][-_PROBED_ROWS:][:, probed]
        kinds = np.array([[kind_of(cell) for cell in row] for row in lower.tolist()])
        if (has_number := np.any(kinds == Kind.NUMBER, axis=1)).any():
            lower, kinds = lower[has_number], kinds[has_number]
        numbers, texts = (np.sum(kinds == kind, axis=0) for kind in (Kind.NUMBER, Kind.TEXT))
        self.numeric = (numbers > 0) & (numbers >= texts)
        self.used = (lower != "").mean(axis=0) >= 0.5

    def could_be_names(self, i: int) -> bool:
        has_words = self._count(i, Kind.TEXT) > 0 or not self.numeric.any()
        return has_words and self._is_full(i) and not self.is_short[i]

    def is_data(self, i: int) -> bool:
        numbers = self._count(i, Kind.NUMBER)
        return numbers > 0 and numbers >= self._count(i, Kind.TEXT) and self._is_full(i)

    def is_title(self, i: int) -> bool:
        """Text that stops short. Any other row is a sample, however empty."""
        return not self._is_full(i) and kind_of(self._filled(i)[0]) is Kind.TEXT

    def is_units(self, i: int) -> bool:
        if self._count(i, Kind.NUMBER) > self._count(i, Kind.TEXT):
            return False
        for j in np.flatnonzero(self.used & ~self.numeric):
            cell = self.cells[i, j]
            if kind_of(cell) is Kind.TEXT and cell in self.cells[i + 1 :, j].tolist():
                return False  # It has a real label, so it is a sample.
        return self._count(i, Kind.TEXT) > 0 or "-" in self._filled(i)[:1]

    def _count(self, i: int, kind: Kind) -> int:
        """How many of the row's cells in numeric columns are of this kind."""
        return sum(kind_of(cell) is kind for cell in self.cells[i][self.numeric].tolist())

    def _filled(self, i: int) -> list[str]:
        return [cell for cell in self.cells[i].tolist() if cell] or [""]

    def _is_full(self, i: int) -> bool:
        filled = self._filled(i)
        if len(filled) <= 2 and filled[0].endswith(":"):  # A remark, such as "Samples:", "72".
            return False
        count = np.sum(self.cells[i][self.used] != "")
        beside_an_index = self.used.sum() == 2 and self.cells[i, 0] == ""
        return bool(count > self.used.sum() / 2 or beside_an_index)


def _is_numeric_header(grid: Grid, i: int, request: Request) -> bool:
    """Whether a row of numbers names the columns, as wavelengths or pandas' 0, 1, 2 do."""
    row = grid.cells[i].tolist()
    if request.like and request.like.feature_names and set(request.like.feature_names) <= set(row):
        return True
    for j in (0, 1, -1)[: len(row)]:
        is_role = words.is_role_name(row[j]) and len(row[j]) > 1
        if is_role and np.sum(grid.cells[:, j] == row[j]) == 1:
            return True
    if len(grid.rows) < i + 2:
        return False
    here, below = _plain_numbers(row), _plain_numbers(grid.cells[i + 1].tolist())
    first = int(here[0]) if here else 0
    if len(here) >= 2 and first in (0, 1) and here == list(range(first, first + len(here))):
        has_name = len(here) >= 3 and _kinds(row) != _kinds(grid.cells[i + 1].tolist())
        if len(here) >= (6 if first else 4) or has_name or _only_whole_row(grid, i):
            return True
    return len(here) >= max(12, len(row) - 3) and _is_ordered(here) and not _is_ordered(below)


def _only_whole_row(grid: Grid, i: int) -> bool:
    """Whether the row is all digits, above a column in which every number has decimals."""
    below = grid.cells[i + 1 :][:_PROBED_ROWS]
    has_decimals = (np.strings.find(below, ".") >= 0) | (np.strings.find(below, ",") >= 0)
    is_whole = np.strings.isdecimal(grid.cells[i]).all()
    return bool(len(below) >= 3 and is_whole and has_decimals.all(axis=0).any())


def _kinds(cells: list[str]) -> list[Kind]:
    return [kind_of(cell) for cell in cells]


def _plain_numbers(cells: list[str]) -> list[float]:
    return [float(cell) for cell in cells if re.fullmatch(r"\d{1,15}(\.\d+)?", cell)]


def _is_ordered(values: list[float]) -> bool:
    return {np.sign(b - a) for a, b in pairwise(values)} in ({1}, {-1})
