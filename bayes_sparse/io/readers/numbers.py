"""Numbers as people write them: decimal commas, thousands marks, and words for missing."""

import math
import re
from collections.abc import Iterator
from enum import Enum

import numpy as np

from bayes_sparse._runtime.arrays import Array

_MISSING = {"", "na", "n/a", "n.a.", "nan", "-nan", "null", "none", "<na>", "?", ".", "-", "–", "—"}
_SPREADSHEET_ERROR = re.compile(r"#(n/a|nv|[a-z/0]+[!?])")
_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{thousands} '’]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][+-]?\d+)?"
    )
    for mark, thousands in ((".", ","), (",", "."))
}
# "(1.5)", "<0.01", "$3": meant as a number, so worth an error rather than a shrug.
_DECORATED = re.compile(r"[^\w]{0,3}(\d[\d ',]*\.?\d*|\d[\d .]*,\d+|\.\d+|inf|infinity)[^\w]{0,3}")
AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


class Kind(Enum):
    MISSING = "missing"
    NUMBER = "number"
    TEXT = "text"


def kind_of(cell: str) -> Kind:
    """What a cell is meant to be, under either decimal mark."""
    if is_missing(cell):
        return Kind.MISSING
    return Kind.NUMBER if is_number(cell) or _DECORATED.fullmatch(cell.casefold()) else Kind.TEXT


def is_number(cell: str) -> bool:
    return _parse(cell, ".") is not None or _parse(cell, ",") is not None


def is_truth(cell: str) -> bool:
    return cell.casefold() in _TRUTH


def is_absent(cell: str) -> bool:
    """Whether a label or a level is missing. "None", "-" and "?" are plausible ones."""
    return cell.casefold() in ("", "na", "n/a", "#n/a", "nan", "<na>", "null")


def is_missing(cell: str) -> bool:
    cell = cell.casefold()
    return cell in _MISSING or (cell[0] == "#" and bool(_SPREADSHEET_ERROR.fullmatch(cell)))


def proven_mark(column: Array) -> str | None:
    """The decimal mark shown by the first cell that can be read in only one way."""
    for cell in _cells_with_marks(column):
        point, comma = _parse(cell, "."), _parse(cell, ",")
        if (point is None) != (comma is None):
            return "." if comma is None else ","
    return None


def first_ambiguous(column: Array) -> int | None:
    """The first cell like "1,234", whose value depends on the decimal mark."""
    marked = np.flatnonzero(_has(column, ".") | _has(column, ","))
    return next((int(i) for i in marked if AMBIGUOUS.fullmatch(column[i])), None)


def to_numbers(column: Array, mark: str) -> tuple[Array, Array]:
    """The values of a column, NaN where there is none, and which cells are not numbers at all."""
    other_mark = "," if mark == "." else "."
    # float() would take "1_2" for 12.
    if not (_has(column, other_mark).any() or _has(column, "_").any()):
        try:
            plain = column if mark == "." else np.strings.replace(column, ",", ".")
            values = plain.astype(np.float64)
            return values, np.isinf(values)
        except ValueError:
            pass
    cells = column.tolist()
    parsed = {cell: math.nan if is_missing(cell) else _parse(cell, mark) for cell in set(cells)}
    values = np.array([math.inf if parsed[cell] is None else parsed[cell] for cell in cells])
    unreadable = np.isinf(values)
    return np.where(unreadable, np.nan, values), unreadable


def _has(column: Array, character: str) -> Array:
    return np.strings.find(column, character) >= 0


def _cells_with_marks(column: Array) -> Iterator[str]:
    yield column[0]  # It usually settles the matter, with no search.
    yield from column[_has(column, ".") | _has(column, ",")]


def _parse(cell: str, mark: str) -> float | None:
    if cell.casefold() in _TRUTH:
        return _TRUTH[cell.casefold()]
    digits = cell.replace("−", "-").removesuffix("%").rstrip()
    if not _NUMBER[mark].fullmatch(digits):
        return None
    value = float(
        re.sub(r"[ '’]", "", digits).replace("," if mark == "." else ".", "").replace(",", ".")
    )
    return value / 100 if cell.endswith("%") else value
