"""CSV that a spreadsheet opens without running any of it."""

import csv
import re
from collections.abc import Iterable, Mapping
from typing import TextIO

_FORMULA_START = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
# Negative numbers, and labels such as "+" and "--", start like formulas but are not.
_HARMLESS = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[+-]+")


def as_text(cell: str) -> str:
    """A leading apostrophe is how spreadsheets mark text."""
    return f"'{cell}" if _FORMULA_START.match(cell) and not _HARMLESS.fullmatch(cell) else cell


def write_csv(stream: TextIO, columns: Mapping[str, Iterable[object]]) -> None:
    """Write named columns of equal length. Floats keep every digit."""
    plain = csv.writer(stream, lineterminator="\n")
    # A spreadsheet that splits on semicolons or tabs must not find a formula after one.
    guarded = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for row in (tuple(columns), *zip(*columns.values(), strict=True)):
        cells = [as_text(cell) if isinstance(cell, str) else cell for cell in row]
        splits = any(isinstance(cell, str) and re.search(r"[;\t\r]", cell) for cell in cells)
        (guarded if splits else plain).writerow(cells)
