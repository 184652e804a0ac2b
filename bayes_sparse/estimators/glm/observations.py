"""How much the rows can tell: what their weights mean, and whether X gives y away."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.cluster import is_dask_array
from bayes_sparse._runtime.errors import DataWarning, warn
from bayes_sparse._runtime.wording import option, phrase
from bayes_sparse.features.curves import dense_columns
from bayes_sparse.features.encoding import TableEncoding
from bayes_sparse.features.leaks import copies_of_label
from bayes_sparse.structure.data import check_weights

USUAL_COUNT = 10.0  # Whole weights with a larger mean may as well be a survey's as counts of rows.
COMMON_SHARE = 0.05  # A column that is in fewer rows cannot show how the weights depend on it.
BEYOND_CHANCE = 1.5  # Standard errors, past the largest that so many columns show by chance.
ENTRIES_AT_ONCE = 4_000_000


def row_weights(sample_weight: ArrayLike | None, X: Matrix, weighting: str) -> Array:
    """How many observations each row is worth."""
    weight = check_weights(sample_weight, X.shape[0])
    if weighting == "counts":
        return weight
    if weighting == "auto" and np.allclose(weight, weight.round(), rtol=1e-12, atol=0):
        if (mean := weight[weight > 0].mean()) > USUAL_COUNT:
            raise ValueError(
                f"{option('sample_weight')} holds whole numbers that average {mean:.4g}, which "
                "could be a survey's weights or counts of repeated rows. Say which, with "
                f"{option('weighting', 'relative')} or {option('weighting', 'counts')}."
            )
        return weight
    weight = weight / weight.max()
    weight *= weight.sum() / (weight @ weight)  # They now add up to Kish's effective size.
    return weight if is_dask_array(X) else weight / _design_effect(X, weight)


def _design_effect(X: Matrix, weight: Array) -> float:
    """The most by which Kish's size understates the variance of a feature's weight.

    That variance is the sandwich Σw²x² / (Σwx²)², where the posterior's is 1 / Σwx². They differ
    if the heaviest rows are those with extreme x, as under inverse-probability weights.
    """
    is_used = 1.0 * (weight > 0)
    by_row = np.array([weight, weight**2, is_used / is_used.sum()])
    if sparse.issparse(X):
        X = X[:, is_used @ (X != 0) >= COMMON_SHARE * is_used.sum()]
    effects = [1.0]
    by_chance = np.sqrt(2 * np.log(X.shape[1] + 1)) + BEYOND_CHANCE
    for columns in np.array_split(np.arange(X.shape[1]), 1 + np.prod(X.shape) // ENTRIES_AT_ONCE):
        x = dense_columns(X, columns)
        with np.errstate(all="ignore"):
            squares = (x - weight @ x / weight.sum()) ** 2
            model, sandwich, mean = by_row @ squares
            spread = np.sqrt(by_row[2] @ (squares - mean) ** 2) + 1e-9 * mean
            is_clear = sandwich - model > by_chance * spread * np.linalg.norm(weight**2 - weight)
            effects += (sandwich / model)[is_clear & (sandwich < np.inf)].tolist()
    return max(effects)


def warn_of_copies(encoding: TableEncoding, X: Matrix, y: Array) -> None:
    # A table is sparse for its many levels, which would take too much memory to examine.
    columns = np.flatnonzero(~(encoding.is_level & sparse.issparse(X)))
    copies = columns[copies_of_label(dense_columns(X, columns), y)]
    if names := [repr(encoding.names[j]) for j in np.unique(encoding.feature[copies])]:
        warn(
            f"The label alone settles the value of {', '.join(names[:5])}, so the model's scores "
            f"mean little. If that is a copy of the label, {phrase('drop it from X')}.",
            DataWarning,
        )
