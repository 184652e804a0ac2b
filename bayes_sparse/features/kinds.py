"""Deciding what a column of text holds, from all of its values."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.features import dates, numbers

NUMBER, DATE, CATEGORY, ID, EMPTY = "number", "date", "category", "id", "empty"
AMBIGUOUS_DATE = "ambiguous date"
_CODE = re.compile(r"0\d+")  # "007" names something, and measures nothing.
_MANY_LEVELS = 10  # Fewer distinct values than this are a category, however few the rows.
_FEW_LEVELS = 20  # No more are expected of a scale such as 0, 1, 2, 3+.
_NEARLY_ALL = 0.8
_MOST_UNITS = 4  # Numbers that are followed by more different words are text, as addresses are.


class ColumnType(NamedTuple):
    kind: str
    form: str = ""  # A date's format, or a number's unit: what it takes to read new rows alike.


def column_type(cells: Array) -> ColumnType:
    """The type of a column of text, from a file or from a DataFrame.

    A stray word among numbers or dates does not change their kind. Reading them then names it.
    """
    if cells.dtype.kind in "iuf" or _are_plain_numbers(
        cells
    ):  # The same answer as below, much sooner.
        return ColumnType(NUMBER)
    counts = Counter(cells.tolist())
    filled = {text: n for text, n in counts.items() if not numbers.is_missing(text)}
    if not filled:
        return ColumnType(EMPTY)
    n_filled = sum(filled.values())
    if all(map(numbers.is_truth, filled)):
        is_ticked = all(numbers.TRUTH[text.casefold()] for text in filled)
        marks = counts.keys() - filled.keys()  # "None" may be a no, but "NA" is a gap.
        has_blanks = marks and all(not text or numbers.may_be_a_word(text) for text in marks)
        return ColumnType(NUMBER, numbers.YES_OR_BLANK if is_ticked and has_blanks else "")
    like_dates = list(filter(dates.looks_like_date, filled))
    serials = list(filter(dates.looks_like_serial, filled)) if like_dates else []
    is_mostly_dates = sum(map(filled.__getitem__, like_dates + serials)) > _NEARLY_ALL * n_filled
    if is_mostly_dates and (forms := dates.formats_of(like_dates)):
        return ColumnType(DATE, forms[0]) if len(forms) == 1 else ColumnType(AMBIGUOUS_DATE)
    if (unit := _unit_of_numbers(filled)) is not None:
        return ColumnType(NUMBER, unit)
    return ColumnType(ID if nearly_all_distinct(len(filled), n_filled) else CATEGORY)


def _are_plain_numbers(cells: Array) -> bool:
    try:
        values = cells.astype(float)
    except ValueError:
        return False
    if not len(values := values[~np.isnan(values)]):
        return False
    if (values != np.round(values)).any():
        return True
    # Whole numbers may be codes: "007", or "1_2", which float() takes for 12.
    is_padded = np.strings.startswith(cells, "0") & (cells != "0")
    return not (is_padded.any() or (np.strings.find(cells, "_") >= 0).any())


def _unit_of_numbers(filled: Mapping[str, int]) -> str | None:
    """The usual unit, which may be "", or None if the texts are not meant as numbers."""
    unit_of = {text: numbers.unit_of(text) for text in filled}
    units: Counter[str] = Counter()
    for text, unit in unit_of.items():
        if unit is not None:
            units[unit] += filled[text]
    are_digits = all(text.isdecimal() for text, unit in unit_of.items() if unit == "")
    if (are_digits and any(map(_CODE.fullmatch, filled))) or len(units) > _MOST_UNITS:
        return None
    usual = max(units, key=units.__getitem__, default="")
    others = [text for text, unit in unit_of.items() if unit != usual and text != "0"]
    words = {t for t in others if unit_of[t] is None and numbers.kind_of(t) is numbers.Kind.TEXT}
    n_filled, n_others, n_words = (sum(map(filled.__getitem__, t)) for t in (filled, others, words))
    has_many_numbers = len(filled) - len(words) >= _MANY_LEVELS
    is_text = (
        n_words > (_NEARLY_ALL if has_many_numbers else 0.5) * n_filled
        or (words and all(numbers.is_truth(t) or t in words for t in filled))  # No, Av, Gd.
        or (len(filled) <= min(_FEW_LEVELS, n_filled / 4) and n_others >= n_filled / 20)  # 2, 3+.
        or (len(units) > 1 and "" not in units and not has_many_numbers)  # 1 week, 1 month.
        or len(words) >= _FEW_LEVELS  # Codes, of which only some have letters.
    )
    return None if is_text else usual


def nearly_all_distinct(n_distinct: int, n_values: int) -> bool:
    """Whether text names its rows, as ids and remarks do, rather than grouping them."""
    return n_distinct >= _MANY_LEVELS and n_distinct > _NEARLY_ALL * n_values


def are_distinct_integers(values: Array) -> bool:
    """Whether there are too many of them for measurements to be so by chance."""
    is_whole = len(values) >= _MANY_LEVELS and bool(np.all(values == np.abs(np.round(values))))
    return is_whole and len(np.unique(values)) == len(values)


def are_serial_numbers(values: Array) -> bool:
    """Whether the values number the rows: in order, or with none skipped."""
    if not are_distinct_integers(values):
        return False
    steps = np.sign(np.diff(values.astype(float)))
    return bool(abs(steps.sum()) == len(steps) or np.ptp(values) < len(values))
