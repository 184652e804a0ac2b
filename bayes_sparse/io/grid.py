"""A rectangle of text cells: what delimited text and Excel sheets both become."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.dtypes import StringDType

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.io import limits

_CELLS_PER_BLOCK = 250_000
BYTES_PER_CELL = 64


@dataclass(frozen=True)
class Grid:
    """Stripped cells, without the rows and columns that are wholly blank."""

    cells: Array
    rows: Array  # The number of each row in the file, from 1.
    columns: Array  # Likewise for columns.
    last_columns: Array  # Where each row ended; a sheet's rows never end early.
    delimiter: str | None = None
    transposed: bool = False
    has_samples_in_columns: bool = False  # Known from the format.
    categories: dict[str, list[str]] | None = None  # Their levels, if the format declares types.
    blank_rows: tuple[tuple[int, int], ...] = ()  # The number of each, and how many cells it had.

    @property
    def row_word(self) -> str:
        return "column" if self.transposed else "row"

    @property
    def column_word(self) -> str:
        return "row" if self.transposed else "column"

    def take_rows(self, index: slice | Array) -> "Grid":
        return replace(
            self,
            cells=self.cells[index],
            rows=self.rows[index],
            last_columns=self.last_columns[index],
        )

    def without_blank_columns(self) -> "Grid":
        used = (self.cells != "").any(axis=0)
        if used.all():
            return self
        return replace(self, cells=self.cells[:, used], columns=self.columns[used])

    def transpose(self) -> "Grid":
        ends = np.full(len(self.columns), self.rows[-1])
        return Grid(self.cells.T, self.columns, self.rows, ends, self.delimiter, transposed=True)

    def text_of_row(self, i: int) -> str:
        return " ".join(filter(None, self.cells[i, :20].tolist()))


def build_grid(rows: Iterable[tuple[int, list[str]]], delimiter: str | None = None) -> Grid | None:
    """A grid from numbered rows of any lengths, or None if every cell is blank."""
    numbers: list[int] = []
    lengths: list[int] = []
    blocks: list[Array] = []
    pending: list[list[str]] = []
    blank: list[tuple[int, int]] = []
    width = 0

    def store_pending() -> None:
        limits.require_reading_memory(len(numbers) * width * BYTES_PER_CELL)
        padded = [row + [""] * (width - len(row)) for row in pending]
        blocks.append(np.strings.strip(np.array(padded, dtype=StringDType())))
        pending.clear()

    for number, row in rows:
        if not any(cell.strip() for cell in row):
            blank.append((number, len(row)))
            continue
        numbers.append(number)
        lengths.append(len(row))
        width = max(width, len(row))
        pending.append(row)
        if len(pending) * width > _CELLS_PER_BLOCK:
            store_pending()
    if pending:
        store_pending()
    if not blocks:
        return None
    cells = np.zeros((len(numbers), width), dtype=StringDType(), order="F")  # Read by columns.
    end = len(numbers)
    while blocks:
        block = blocks.pop()
        cells[end - len(block) : end, : block.shape[1]] = block
        end -= len(block)
    ends = np.array(lengths) if delimiter else np.full(len(numbers), width)
    grid = Grid(cells, np.array(numbers), np.arange(1, width + 1), ends, delimiter)
    return replace(grid, blank_rows=tuple(blank)).without_blank_columns()
