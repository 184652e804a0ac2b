"""Excel workbooks (.xlsx)."""

import datetime
import warnings
from itertools import islice
from typing import IO, Any

import pandas as pd

from bayes_sparse.features.numbers import AMBIGUOUS, Kind, kind_of
from bayes_sparse.io.dataset import Request, quoted, some
from bayes_sparse.io.grid import Grid, build_grid
from bayes_sparse.io.text import clean

_MAX_ROWS = 1_048_576  # Excel's own.


def read_workbook(stream: IO[bytes], request: Request) -> Grid:
    """The sheet that was asked for, or else the one that holds the data."""
    sheets = _sheets(stream, request)
    if not sheets:
        raise ValueError("it has no values. If it has formulas, open it in Excel and save it.")
    tables = {name: grid for name, grid in sheets.items() if _holds_numbers(grid)} or sheets
    names = request.known_names()
    expected = {name: grid for name, grid in tables.items() if _mentions(grid, names)} or tables
    chosen = max(expected, key=lambda name: expected[name].cells.size)
    if others := [name for name in expected if name != chosen]:
        request.warn(f"Read the sheet {quoted(chosen)}, not {some(others)}. Choose with --sheet.")
    elif len(sheets) > 1:
        request.note(f"Read the sheet {quoted(chosen)}.")
    return sheets[chosen]


def _sheets(stream: IO[bytes], request: Request) -> dict[str, Grid]:
    from openpyxl import load_workbook

    # Not pandas.read_excel, which pads a sheet out to its farthest stray cell, whatever that takes.
    grids = {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # About styles, which we never use.
        try:
            workbook = load_workbook(stream, read_only=True, data_only=True, keep_links=False)
            for sheet in workbook.worksheets:
                if request.sheet in (None, sheet.title):
                    sheet.reset_dimensions()  # The declared size is often wrong.
                    rows = (list(map(_shown, row)) for row in islice(sheet.rows, _MAX_ROWS))
                    grids[sheet.title] = build_grid(enumerate(rows, 1))
        except Exception as error:  # A damaged workbook raises nearly anything.
            raise ValueError(f"the workbook is damaged or too large ({error}).") from error
    if not grids:
        names = some(workbook.sheetnames)
        raise ValueError(f"it has no sheet {quoted(request.sheet)}, only {names}.")
    return {name: grid for name, grid in grids.items() if grid is not None}


def _shown(cell: Any) -> str:
    if type(cell.value) in (int, float) and cell.number_format.endswith("%"):
        return cell_text(round(100.0 * cell.value, 12)) + "%"  # It stores 45% as 0.45.
    return cell_text(cell.value)


def cell_text(value: object) -> str:
    """A typed value as the text that reads back as it."""
    if value is None:
        return ""
    if isinstance(value, float):
        text = repr(value)
        # A true number must not be taken for text with a thousands point.
        return text + "0" if AMBIGUOUS.fullmatch(text) else text
    if isinstance(value, bool):
        return str(value).upper()  # As Excel shows it, and writes it to CSV.
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return clean(str(pd.Timedelta(value) if isinstance(value, datetime.timedelta) else value))


def _holds_numbers(grid: Grid) -> bool:
    rows = grid.cells[-50:, :50].tolist()
    numeric_rows = sum(Kind.NUMBER in map(kind_of, row) for row in rows)
    return grid.cells.shape[1] > 1 and numeric_rows >= len(rows) / 2


def _mentions(grid: Grid, names: set[str]) -> bool:
    edges = (*grid.cells[:20].ravel().tolist(), *grid.cells[:, 0].tolist())
    return any(cell.casefold() in names for cell in edges)
