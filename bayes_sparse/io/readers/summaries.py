"""Published summaries: z-scores with their correlations, or the sums of a regression."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.features import numbers
from bayes_sparse.io.dataset import Request, quoted, some
from bayes_sparse.io.grid import Grid
from bayes_sparse.io.names import NameIndex
from bayes_sparse.io.readers.cells import amounts
from bayes_sparse.io.readers.columns import TableColumns
from bayes_sparse.io.readers.frame import find_frame

SUMS = ("XtX", "Xty", "yty")
_Z_NAMES = ("z", "zscore", "z_score", "z-score", "z_stat", "t_stat")
_EFFECT_NAMES, _ERROR_NAMES = ("beta", "b", "effect"), ("se", "stderr", "standard_error")
_ID_NAMES = ("rsid", "snp", "variant", "variant_id", "id", "feature", "name")


def z_scores_in(grid: Grid, request: Request) -> pd.Series:
    """From a row for each feature. `request.label` names the z-scores, and `request.id` the ids."""
    frame = find_frame(grid, request)
    columns = TableColumns(frame, request)

    def first(names: tuple[str, ...]) -> int | None:
        return next((j for j in map(columns.index.find, names) if j is not None), None)

    z = first(_Z_NAMES) if columns.label is None else columns.label
    z = 0 if len(frame.names) == 1 else z
    effect, error = first(_EFFECT_NAMES), first(_ERROR_NAMES)
    if z is not None:
        scores, source = amounts(frame, z, request, "z-score"), columns.names([z])
    elif effect is not None and error is not None:
        errors = amounts(frame, error, request, "standard error")
        if errors.min() <= 0:
            raise ValueError(f"{frame.place(int(errors.argmin()), error)} must be above 0.")
        scores = amounts(frame, effect, request, "effect") / errors
        source = f"{columns.names([effect])} over {columns.names([error])}"
    else:
        raise ValueError(f"name the column of z-scores with --z. It has {some(frame.names)}.")
    request.note(f"The z-scores are {source}.")
    ids = first(_ID_NAMES) if columns.id is None else columns.id
    ids = next(filter(columns.is_text, columns.identifiers()), None) if ids is None else ids
    return pd.Series(scores, None if ids is None else columns.cells(ids))


def square_in(grid: Grid) -> Matrix:
    """A matrix of numbers, with or without a first row and a first column of names."""
    cells = grid.cells
    if grid.last_columns[0] < grid.columns[-1]:  # R gives the column of names no heading.
        cells = np.vstack([np.roll(cells[:1], 1), cells[1:]])
    has_corner = not numbers.is_number(cells[0, 0])
    top = int(len(cells) > cells.shape[1] or (len(cells) == cells.shape[1] and has_corner))
    left = cells.shape[1] - len(cells) + top
    if left not in (0, 1):
        raise ValueError(f"its {len(cells):,} rows and {cells.shape[1]:,} columns are no square.")
    values, unreadable = numbers.to_numbers(cells[top:, left:].ravel(), ".")
    if unreadable.any():
        raise ValueError(f"{quoted(cells[top:, left:].flat[unreadable.argmax()])} is not a number.")
    rows, columns = cells[top:, 0].tolist(), cells[0, left:].tolist()
    names = columns if top else rows if left else []
    matrix = values.reshape(len(rows), -1)
    if all(map(numbers.is_number, names)):  # Positions, as pandas writes them, are no names.
        return matrix
    return pd.DataFrame(matrix, rows if left else names, names)


def summary_in(variables: Mapping[str, Matrix], request: Request) -> dict[str, Array]:
    """The arguments of `fit_statistics`, or else those of `fit_z_scores`, that are here."""
    index = NameIndex(list(variables))
    names = {name: name for name in SUMS}
    if request.label or request.matrix or None in map(index.find, SUMS):
        names = {"z": request.label or "z"}
        index.require(names["z"], "--z", "array")
        if request.matrix or len(_squares(variables)) == 1:
            names["correlation"] = square_name(variables, request)
    places = {role: index.find(name) for role, name in (names | {"n": "n"}).items()}
    return {k: np.squeeze(variables[index.names[j]]) for k, j in places.items() if j is not None}


def square_name(variables: Mapping[str, Matrix], request: Request) -> str:
    squares = _squares(variables)
    if request.matrix:
        return squares[NameIndex(squares).require(request.matrix, "--matrix", "square matrix")]
    if len(squares) != 1:
        raise ValueError(f"name the correlations with --matrix. It holds {some(variables)}.")
    return squares[0]


def _squares(variables: Mapping[str, Matrix]) -> list[str]:
    return [k for k, v in variables.items() if v.ndim == 2 and v.shape[0] == v.shape[1] > 1]
