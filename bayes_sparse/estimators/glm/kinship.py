"""Checks of a kinship matrix, which says how alike each pair of rows is."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.wording import option
from bayes_sparse.features.ids import positions_among
from bayes_sparse.results.fitted import Fitted
from bayes_sparse.structure.training_set import TrainingSet

# Of the mean diagonal. Files round their entries to a few digits, which moves each eigenvalue a
# little, while a matrix of distances or of pairwise estimates is far beyond this.
ROUNDING = 1e-2


def row_names(X: Any) -> tuple[str, ...]:
    return tuple(map(str, X.index)) if isinstance(X, pd.DataFrame) else ()


def by_name(kinship: Any, rows: tuple[str, ...], columns: tuple[str, ...]) -> Any:
    """The part of a labelled kinship that has these names, in their order, on each named axis."""
    if not isinstance(kinship, pd.DataFrame) or isinstance(kinship.columns, pd.RangeIndex):
        return kinship
    for axis, names in enumerate((rows, columns)):
        own = kinship.axes[axis].map(str)
        if names and own.is_unique and (places := positions_among(names, own)).min() >= 0:
            kinship = kinship.take(places, axis=axis)
    return kinship


def checked_kinship(kinship: Any, data: TrainingSet) -> Array:
    if data.on_cluster:
        raise UnsupportedModel(f"{option('kinship')} needs X in memory. Pass X.compute().")
    count = data.X.shape[0]
    matrix = _as_matrix(kinship, (count, count), "a row and a column for each row of the data")
    slack = ROUNDING * np.abs(matrix.diagonal()).mean()
    if np.abs(matrix - matrix.T).max() > slack:
        raise ValueError(
            f"{option('kinship')} is not symmetric. Give both of its triangles, with the rows and "
            "the columns in the same order."
        )
    matrix = (matrix + matrix.T) / 2
    if linalg.lapack.dpotrf(matrix + slack * np.eye(count), overwrite_a=True)[1]:
        raise ValueError(
            f"{option('kinship')} is not positive semi-definite, so it is no covariance. Give "
            "similarities and not distances, such as Z @ Z.T / m from m standardised variants."
        )
    return matrix


def kinship_of_new_rows(kinship: Any, fitted: Fitted, X: Any) -> Array | None:
    if kinship is None:
        return None
    background = fitted.posteriors[0].background
    if not background or background.duals is None:
        raise ValueError(
            f"The model was fitted without {option('kinship')}. Leave it out here too."
        )
    shape = np.shape(X)[0], len(background.duals)
    kinship = by_name(kinship, row_names(X), fitted.kin)
    return _as_matrix(kinship, shape, "a row for each new row, and a column for each training row")


def _as_matrix(kinship: Any, shape: tuple[int, int], meaning: str) -> Array:
    matrix = np.asarray(kinship.toarray() if hasattr(kinship, "toarray") else kinship, float)
    if matrix.shape != shape:
        raise ValueError(
            f"{option('kinship')} has shape {matrix.shape}, but needs {shape}: {meaning}."
        )
    if not np.isfinite(matrix).all():
        raise ValueError(f"{option('kinship')} has missing or infinite values. Fill them in.")
    return matrix
