"""CSV, TSV and text aligned with spaces."""

import csv
import re
from collections.abc import Iterator
from itertools import islice

from bayes_sparse.features.numbers import Kind, kind_of
from bayes_sparse.io.dataset import Request, quoted
from bayes_sparse.io.grid import Grid, build_grid

_DELIMITERS = ("\t", ";", "|", ",")  # Ties go to the earlier, as a comma may be a decimal mark.
_SPACES = " "
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": _SPACES}


def read_delimited(lines: list[str], request: Request) -> Grid:
    lines = list(lines)
    declared = re.fullmatch(r'"?sep=(.)"?', lines[0].strip(" "), re.IGNORECASE)
    if declared:
        lines[0] = ""
    for k, line in enumerate(lines):
        if not line.startswith("# "):
            break
        lines[k] = line[2:]  # NumPy's savetxt writes its header as a comment.
    chosen = request.delimiter or (declared[1] if declared else sniff(lines))
    delimiter = _DELIMITER_NAMES.get(chosen, chosen)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ValueError(
            f"--delimiter takes one character, 'tab' or 'space', not {quoted(chosen)}."
        )
    grid = build_grid(_rows(lines, delimiter), delimiter)
    if grid is None:
        raise ValueError("the file has no values.")
    return grid


def _rows(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    if delimiter == _SPACES:
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    start = 1
    try:
        for row in reader:
            if reader.line_num > start and _swallows_rows(row, delimiter):
                raise csv.Error("it runs on into the rows below")
            yield start, row
            start = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"row {start} has a quotation mark that is never closed, or an endless cell ({error})."
        ) from error


def _swallows_rows(row: list[str], delimiter: str) -> bool:
    """Whether a cell with line breaks holds a whole row's worth of numbers and delimiters."""
    for cell in row:
        if "\n" in cell:
            pieces = re.split(f"[\n{re.escape(delimiter)}]", cell)
            numbers = sum(kind_of(piece.strip()) is Kind.NUMBER for piece in pieces[:1000])
            if numbers and cell.count(delimiter) >= len(row) - 1:
                return True
    return False


def sniff(lines: list[str]) -> str:
    """The delimiter under which most of the text is numbers."""
    filled = list(islice((line for line in lines if line.strip()), 400))
    # Titles are at the top, and a long line is judged by its start.
    sample = [line[:2000] for line in filled[len(filled) // 2 :][-40:]]
    scores = {delimiter: _score(sample, delimiter) for delimiter in _DELIMITERS}
    best = max(scores, key=lambda delimiter: scores[delimiter])
    # Spaces are common inside cells, so they win only where any comma may be a decimal mark.
    separating_comma = any(re.search(r"\D,|,\D", line) for line in sample)
    if scores[best] < 0 or (best == "," and not separating_comma):
        return _SPACES if _score(sample, _SPACES) > scores[best] else ","
    return best


def _score(sample: list[str], delimiter: str) -> int:
    """How many characters are in cells that are numbers, or -1 if most lines do not split."""
    rows = [
        next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True), [])
        for line in sample
    ]
    split = [row for row in rows if len(row) > 1]
    if not split or len(split) < len(rows) / 2:
        return -1
    cells = (cell.strip() for row in split for cell in row)
    return sum(len(cell) for cell in cells if kind_of(cell) is Kind.NUMBER)
