"""Numbers as people write them: decimal commas, thousands marks, units, and words for missing."""

import math
import re
from collections.abc import Iterator
from enum import Enum

import numpy as np

from bayes_sparse._runtime.arrays import Array

# With a spreadsheet's errors, and the missing values of Stata and SAS.
_MISSING = re.compile(r"|n/?a|n\.a\.|-?nan|null|none|<na>|[?–—-]|#(n/?a|nv|[a-z/0]+[!?])|\.[a-z]?")
TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
YES_OR_BLANK, NO_OR_BLANK = "yes or blank", "no or blank"  # Only saved models have the second.
_BLANK_MEANS = {YES_OR_BLANK: 0.0, NO_OR_BLANK: 1.0}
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
_DIGITS = r"(?P<digits>[+−-]?[.,]?\d(?:[\d.,'’ ]*\d)?)"
_CURRENCY = r"[A-Z]{0,2}[$€£¥₹₩₽]|USD|EUR|GBP|CHF|JPY|CAD|AUD|kr\.?"
_PRICE = re.compile(rf"(?P<minus>[−(-]?)(?P<unit>{_CURRENCY}) ?{_DIGITS}\)?")
# One letter straight after a number is a code, as in "3A", unless it is a usual unit.
_MEASURE = re.compile(rf"{_DIGITS} ?(?P<unit>(?:[^\W\d]|[$€£¥₹₩₽°‰%])(?:[^\W\d]|[$/.°·² ]|[23]$)*)")
_CODE_LETTER = re.compile(r".*\d[^gmshlLdykKM$€£¥₹₩₽°‰%\d]")
_CLOCK = re.compile(
    r"(?:(?P<days>-?\d+) days?,? \+?)?(\d+):([0-5]\d(?:\.\d+)?)(?::([0-5]\d(?:\.\d+)?))?"
)
DAYS = "day"  # The unit of a duration.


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
    return cell.casefold() in TRUTH


def may_be_a_word(cell: str) -> bool:
    """Whether a mark of a missing number is also a plausible label or level."""
    return cell.casefold() in ("none", "-", "–", "—")


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell.casefold()))


def unit_of(cell: str) -> str | None:
    """The unit of "72 kg", "45%", "$3" or "1:35"; "" for a plain number; None for anything else."""
    digits, unit = split_unit(cell)
    return unit if is_number(digits) or _CLOCK.fullmatch(digits) else None


def is_amount(cell: str) -> bool:
    """Whether it is a price or a percentage, which is never the name of a class."""
    return bool(re.fullmatch(f"{_CURRENCY}|%", (unit_of(cell) or "").upper()))


def split_unit(cell: str) -> tuple[str, str]:
    """The digits, and the unit in lower case and in the singular."""
    if clock := _CLOCK.fullmatch(cell):
        return cell, DAYS if clock["days"] else "h:mm:ss" if clock[4] else "h:mm"
    if price := _PRICE.fullmatch(cell):
        return "-" * bool(price["minus"]) + price["digits"], price["unit"].lower()
    if (measure := _MEASURE.fullmatch(cell)) and not _CODE_LETTER.fullmatch(cell):
        return measure["digits"], re.sub(r"(?<=\w\w)s$", "", measure["unit"].lower().rstrip("."))
    return cell, ""


def proven_mark(column: Array) -> str | None:
    """The decimal mark shown by the first cell that can be read in only one way."""
    if column.dtype.kind in "iuf":
        return "."
    for cell in _cells_with_marks(column):
        digits, unit = split_unit(cell)
        point, comma = _parse(digits, "."), _parse(digits, ",")
        if (point is None) != (comma is None):
            return "." if comma is None else ","
        if unit in ("$", "£") and "," in digits and AMBIGUOUS.fullmatch(digits):
            return "."  # Prices do not have three decimals.
    return None


def first_ambiguous(column: Array) -> int | None:
    """The first cell like "1,234", whose value depends on the decimal mark."""
    marked = np.flatnonzero(_has(column, ".") | _has(column, ","))
    return next((int(i) for i in marked if AMBIGUOUS.fullmatch(split_unit(column[i])[0])), None)


def to_numbers(column: Array, mark: str, form: str = "") -> tuple[Array, Array]:
    """The values of a column, NaN where there is none, and which cells are not numbers at all.

    `form` is the unit that the cells share, or says what a blank among yes or no means.
    """
    if form in _BLANK_MEANS:
        values, unreadable = to_numbers(column, mark)
        return np.where(np.isnan(values), _BLANK_MEANS[form], values), unreadable
    if column.dtype.kind in "iuf":
        return column.astype(float, copy=False), np.isinf(column)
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
    distinct = set(cells)
    unit = form if form and any(split_unit(cell)[1] for cell in distinct) else ""
    parsed = {cell: math.nan if is_missing(cell) else _in(unit, cell, mark) for cell in distinct}
    values = np.array([math.inf if parsed[cell] is None else parsed[cell] for cell in cells])
    unreadable = np.isinf(values)
    return np.where(unreadable, np.nan, values), unreadable


def unit_advice(cell: str, form: str) -> str:
    """A sentence for an error about this cell, if its unit is the cause."""
    if unit_of(cell) in (None, form) or form in _BLANK_MEANS:
        return ""
    return f" A column must have one unit throughout, and this one has {form or 'none'!r}."


def _in(unit: str, cell: str, mark: str) -> float | None:
    if not unit:
        return _parse(cell, mark)
    digits, own = split_unit(cell)
    if own != unit:  # Beside "1.2 kg", "950" may be grams. Only 0 is the same in every unit.
        return 0.0 if cell == "0" else None
    if clock := _CLOCK.fullmatch(cell):
        days, hours, minutes, seconds = (float(part or 0) for part in clock.groups())
        seconds += 60 * (minutes + 60 * (hours + 24 * days))
        return seconds / (86_400 if clock["days"] else 3600)
    return _parse(digits, mark)


def _has(column: Array, character: str) -> Array:
    return np.strings.find(column, character) >= 0


def _cells_with_marks(column: Array) -> Iterator[str]:
    yield column[0]  # It usually settles the matter, with no search.
    yield from column[_has(column, ".") | _has(column, ",")]


def _parse(cell: str, mark: str) -> float | None:
    if cell.casefold() in TRUTH:
        return TRUTH[cell.casefold()]
    digits = cell.replace("−", "-")
    if not _NUMBER[mark].fullmatch(digits):
        return None
    return float(
        re.sub(r"[ '’]", "", digits).replace("," if mark == "." else ".", "").replace(",", ".")
    )
