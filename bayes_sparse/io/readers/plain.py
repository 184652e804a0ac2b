"""A table with nothing around it, whose columns of numbers pandas can parse by itself."""

import io
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from numpy.dtypes import StringDType

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.io.dataset import Request
from bayes_sparse.io.readers.delimited import read_delimited
from bayes_sparse.io.readers.frame import NamedGrid, find_frame
from bayes_sparse.io.readers.header import mentions
from bayes_sparse.io.readers.libsvm import is_libsvm

_END_ROWS = 8  # From each end of the file. They show its titles, units and totals, if it has any.
_WIDE = 1000  # Columns. pandas is quicker with fewer in chunks, and with more at once.
_GAPS = ("", "NA", "NaN", "nan")


class _Trial(Request):
    def warn(self, message: str) -> None:
        self.note(message)


def plain_frame(text: str, request: Request) -> NamedGrid | None:
    """None if anything in the file calls for a remark, or for reading it cell by cell."""
    content = text.encode().rstrip(b"\n")
    start, end = -1, len(content)
    for _ in range(_END_ROWS):
        start, end = content.find(b"\n", start + 1), content.rfind(b"\n", 0, end)
        if not 0 <= start <= end:
            return None
    lines = (content[:start] + content[end:]).decode().split("\n")
    trial = replace(_Trial(**vars(request)), notes=[])
    try:
        grid = read_delimited(lines, trial)
        ends = find_frame(grid, trial)
    except ValueError:
        return None
    top, delimiter, width = int(ends.has_header), str(grid.delimiter), len(ends.names)
    label = {str(request.label).casefold()} & request.known_names()
    if (
        trial.notes
        or is_libsvm(lines)
        or len(ends.rows) + top != 2 * _END_ROWS
        or mentions(np.array(ends.names), label) < len(label)  # It may name a row.
        or request.decimal == ","
        or not (delimiter == "," or (delimiter == "\t" and b"," not in content))
    ):
        return None

    def parsed(**options: object) -> pd.DataFrame:
        verbatim = {
            "keep_default_na": False,
            "skip_blank_lines": False,
            "low_memory": width < _WIDE,
        }
        return pd.read_csv(
            io.BytesIO(content),
            sep=delimiter,
            header=None,
            skipinitialspace=True,
            **verbatim,
            **options,
        )

    @cache
    def text_of_file(j: int) -> Array:
        return _stripped(parsed(usecols=[j], dtype=object)[j])

    is_number = _are_numbers(ends.source.cells, content)
    gaps = dict.fromkeys(np.flatnonzero(is_number).tolist(), _GAPS)
    texts = dict.fromkeys(np.flatnonzero(~is_number).tolist(), str)
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            table = parsed(skiprows=top, na_values=gaps if texts else _GAPS, converters=texts)
    except ValueError:
        return None
    columns = [column.to_numpy() if j in gaps else _stripped(column) for j, column in table.items()]
    n_delimiters = np.count_nonzero(np.frombuffer(content, np.uint8) == ord(delimiter))
    if (
        len(columns) != width
        or n_delimiters != (width - 1) * (len(table) + top)  # pandas pads a short row.
        or any(columns[j].dtype.kind not in "if" for j in gaps)  # A word stands among numbers.
        or _has_blank_row(columns)
    ):
        return None
    rows = np.arange(len(table)) + top + 1
    return replace(ends, columns=columns, rows=rows, text_of_file=text_of_file)


def _stripped(column: pd.Series) -> Array:
    return np.strings.strip(np.array(column.tolist(), StringDType()))


def _are_numbers(ends: Array, content: bytes) -> Array:
    """Which columns start and end with plain numbers, and can hold no code such as "007"."""
    is_number, may_be_codes = np.zeros((2, ends.shape[1]), bool)
    for j, cells in enumerate(ends.T.tolist()):
        with suppress(ValueError):
            values = [float(cell) for cell in cells if cell not in _GAPS]
            is_number[j], may_be_codes[j] = bool(values), all(map(float.is_integer, values))
    return is_number & ~may_be_codes if may_be_codes.any() and _is_padded(content) else is_number


def _is_padded(content: bytes) -> bool:
    """Whether any cell starts with a 0 and another digit."""
    octets = np.frombuffer(b"\n" + content, np.uint8)
    starts = (octets[:-2] <= ord(",")) & (octets[1:-1] == ord("0"))  # Tabs and quotes are lower.
    return bool(np.any(starts & (octets[2:] - ord("0") < 10)))


def _has_blank_row(columns: list[Array]) -> bool:
    rows = np.arange(len(columns[0]))
    for column in columns:
        rows = rows[pd.isna(column[rows]) | (column[rows] == "")]
        if not len(rows):
            return False
    return True
