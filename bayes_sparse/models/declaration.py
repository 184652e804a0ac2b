"""What our own NumPyro functions share with the code that reads them."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

DECLARED = "bayes_sparse_likelihood"
MAX_DENSE_ENTRIES = 200_000_000


class Declaration(NamedTuple):
    """What a model of ours says of its observed site. Recognition still verifies it."""

    likelihood: Any
    score: Any
    labels: Any


def as_dense(value: Any) -> Any:
    """A table, a list of numbers or a sparse matrix as a NumPy array. Anything else as it is."""
    if sparse.issparse(value):
        if np.prod(value.shape, dtype=float) > MAX_DENSE_ENTRIES:
            raise ValueError(
                f"A NumPyro model needs a dense matrix, and a sparse one of shape {value.shape} "
                "is too large for that. GAMPClassifier and GAMPRegressor keep it sparse."
            )
        return value.toarray()
    if isinstance(value, list | np.matrix) or hasattr(value, "to_numpy"):
        try:
            array = np.asarray(value)
            array = array.astype(float) if array.dtype == object else array
        except (TypeError, ValueError):
            return value
        return array if array.dtype.kind in "biuf" else value
    return value
