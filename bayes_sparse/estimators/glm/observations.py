"""How much the rows can tell: what their weights mean, and whether y is worth predicting."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.errors import DataWarning, warn
from bayes_sparse.estimators.glm.curves import dense_columns
from bayes_sparse.features.encoding import TableEncoding
from bayes_sparse.features.leaks import copies_of_label
from bayes_sparse.structure.data import check_weights
from bayes_sparse.structure.regression import Regression

# Weights pass for counts if their mean is within this factor of 1, which changes error bars by a
# fifth; or if they are whole numbers with a mean that repeated rows could well have.
NEAR_ONE, USUAL_COUNT = 1.5, 10.0


def row_weights(sample_weight: ArrayLike | None, n_rows: int, weighting: str) -> Array:
    """How many observations each row is worth."""
    weight = check_weights(sample_weight, n_rows)
    if weighting != "relative":
        return weight
    weight = weight / weight.max()
    return weight * weight.sum() / (weight @ weight)  # They add up to Kish's effective size.


def weight_doubts(weight: Array, weighting: str) -> list[str]:
    mean = weight[weight > 0].mean()
    are_counts = np.all(weight == np.round(weight)) and mean <= USUAL_COUNT
    if weighting != "auto" or are_counts or 1 / NEAR_ONE <= mean <= NEAR_ONE:
        return []
    return [
        f"sample_weight averages {mean:.4g}, so the {np.count_nonzero(weight):,} rows count as "
        f"{weight.sum():,.0f} observations, and error bars and inclusion probabilities follow "
        "that number. For survey or other relative weights, pass weighting='relative'. If they "
        "do count repeated rows, pass weighting='counts'."
    ]


def warn_of_copies(encoding: TableEncoding, X: Matrix, y: Array) -> None:
    # A table is sparse for its many levels, which would take too much memory to examine.
    columns = np.flatnonzero(~(encoding.is_level & sparse.issparse(X)))
    copies = columns[copies_of_label(dense_columns(X, columns), y)]
    if names := [repr(encoding.names[j]) for j in np.unique(encoding.feature[copies])]:
        warn(
            f"The label alone settles the value of {', '.join(names[:5])}, so the model's scores "
            "mean little. If that is a copy of the label, drop it from X.",
            DataWarning,
        )


def variation_doubts(structure: Regression) -> list[str]:
    """Whether there is anything to learn from."""
    data = structure.data
    if len(data.rows) == 1:
        return [
            "There is only one distinct row, which can show no effect and no noise, so the fit's "
            "error bars mean nothing. Give it more rows."
        ]
    if not len(data.layout.columns):
        return ["Every column of X is constant, so only the intercept was fitted. Check X."]
    if not (np.ptp(structure.y) or np.ptp(structure.offset)):
        return [
            f"y is constant, at {structure.y[0]:g}, so no feature can explain it and the fit's "
            "error bars mean nothing. Check y."
        ]
    return []
