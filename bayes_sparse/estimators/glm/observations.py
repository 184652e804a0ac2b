"""How much the rows can tell: what their weights mean, and whether X gives y away."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.errors import DataWarning, warn
from bayes_sparse._runtime.wording import Doubt, phrase
from bayes_sparse.features.curves import dense_columns
from bayes_sparse.features.encoding import TableEncoding
from bayes_sparse.features.leaks import copies_of_label
from bayes_sparse.structure.data import check_weights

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


def weight_doubts(weight: Array, weighting: str) -> tuple[Doubt, ...]:
    mean = weight[weight > 0].mean()
    are_counts = np.all(weight == np.round(weight)) and mean <= USUAL_COUNT
    if weighting != "auto" or are_counts or 1 / NEAR_ONE <= mean <= NEAR_ONE:
        return ()
    finding = (
        "{sample_weight} averages {mean:.4g}, so the {rows:,} rows count as {total:,.0f} "
        "observations, and error bars and inclusion probabilities follow that number."
    )
    remedy = (
        "For survey or other relative weights, pass {weighting:relative}. If they do count "
        "repeated rows, pass {weighting:counts}."
    )
    facts = {
        "mean": float(mean),
        "rows": int(np.count_nonzero(weight)),
        "total": float(weight.sum()),
    }
    return (Doubt("weights-not-counts", finding, remedy, facts),)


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
