"""Checks of a kinship matrix, which says how alike each pair of rows is."""

from typing import Any

import numpy as np
from scipy import linalg

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.wording import option
from bayes_sparse.results.fitted import Fitted
from bayes_sparse.structure.training_set import TrainingSet

# Of the mean diagonal. Files round their entries to a few digits, which moves each eigenvalue a
# little, while a matrix of distances or of pairwise estimates is far beyond this.
ROUNDING = 1e-2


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


def kinship_of_new_rows(kinship: Any, fitted: Fitted, n_rows: int) -> Array | None:
    if kinship is None:
        return None
    background = fitted.posteriors[0].background
    if not background or background.duals is None:
        raise ValueError(
            f"The model was fitted without {option('kinship')}. Leave it out here too."
        )
    shape = n_rows, len(background.duals)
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
