"""Matrices of correlations or kinships, and arrays of z-scores or of a regression's sums."""

import io
from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.features import numbers
from bayes_sparse.io.dataset import Request, some
from bayes_sparse.io.grid import Grid
from bayes_sparse.io.names import NameIndex
from bayes_sparse.io.readers.delimited import sniff

SUMS = ("XtX", "Xty", "yty")
_SNIFFED = 2**20  # Characters.


def matrix_in(content: str | Grid) -> Matrix:
    """A matrix of numbers, with or without a first row and a first column of names."""
    if isinstance(content, Grid):
        return matrix_in(pd.DataFrame(content.cells.tolist()).to_csv(header=False, index=False))
    mark = sniff(content[:_SNIFFED].split("\n"))

    octets, separator = content.strip("\n").encode(), r"\s+" if mark == " " else mark

    def parsed(**options: object) -> pd.DataFrame:
        return pd.read_csv(io.BytesIO(octets), sep=separator, header=None, **options)

    first = parsed(nrows=1, dtype=str, na_filter=False).iloc[0].tolist()
    first = first[:-1] if first[-1] == "" else first  # PLINK ends each line with its delimiter.
    n_lines = octets.count(b"\n") + 1
    has_header = (
        first[0] == ""
        or not _is_value(first[-1])
        or (n_lines == len(first) + 1 and "." not in "".join(first))
    )
    top = int(has_header and n_lines > 1)
    table = parsed(skiprows=top, converters={0: str.strip}, na_values=".", low_memory=False)
    if table.iloc[:, -1].isna().all() and table.shape[1] > len(first) and not top:
        table = table.iloc[:, :-1]
    left = int(
        not all(map(_is_value, table[0].dropna()))
        or (has_header and ((not _is_value(first[0]) and _is_value(first[-1])) or first[0] == ""))
        or table.shape[1] > len(first)
    )
    try:
        values = table.iloc[:, left:].to_numpy(float)
    except ValueError as error:
        raise ValueError(f"it must hold only numbers, beside its names ({error}).") from error
    rows, columns = table[0].tolist() if left else None, first[-values.shape[1] :] if top else None
    if values.shape[0] == values.shape[1]:
        rows, columns = rows or columns, columns or rows
    is_counted = columns in (None, *(list(map(str, range(k, k + values.shape[1]))) for k in (0, 1)))
    return values if is_counted and rows in (None, columns) else pd.DataFrame(values, rows, columns)


def _is_value(cell: str) -> bool:
    return numbers.is_number(cell) or numbers.is_missing(cell)


def summary_in(
    variables: Mapping[str, Matrix], request: Request, weights: str | None
) -> dict[str, Array]:
    """The arguments of `fit_statistics`, or else those of `fit_z_scores`, that are here."""
    index = NameIndex(list(variables))
    names = {name: name for name in SUMS}
    if request.label or request.matrix or None in map(index.find, SUMS):
        names = {"z": request.label or "z"}
        index.require(names["z"], "--z", "array")
        if weights:
            names["prior_weights"] = index.names[index.require(weights, "--prior-weights", "array")]
        if request.matrix or len(_squares(variables)) == 1:
            names["correlation"] = matrix_name(variables, request)
    places = {role: index.find(name) for role, name in (names | {"n": "n"}).items()}
    return {k: np.squeeze(variables[index.names[j]]) for k, j in places.items() if j is not None}


def matrix_name(variables: Mapping[str, Matrix], request: Request) -> str:
    squares = list(variables) if len(variables) == 1 else _squares(variables)
    if request.matrix:
        return squares[NameIndex(squares).require(request.matrix, "--matrix", "square matrix")]
    if len(squares) != 1:
        raise ValueError(f"name the correlations with --matrix. It holds {some(variables)}.")
    return squares[0]


def _squares(variables: Mapping[str, Matrix]) -> list[str]:
    return [k for k, v in variables.items() if v.ndim == 2 and v.shape[0] == v.shape[1] > 1]
