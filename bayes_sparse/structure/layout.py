"""How the columns of a user's matrix become those of a design."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix


@dataclass(frozen=True)
class Layout:
    """Which input columns a design holds, as (x − centre) / scale, and whether ones follow."""

    columns: Array
    centre: Array
    scale: Array
    intercept: bool

    @classmethod
    def unchanged(cls, n_columns: int) -> "Layout":
        return cls(np.arange(n_columns), np.zeros(n_columns), np.ones(n_columns), False)


def beside(X: Matrix, indicators: Matrix, stays_dense: bool = False) -> Matrix:
    """X and then these sparse columns. Dense X stays dense if that no more than doubles it."""
    if not sparse.issparse(X) and (stays_dense or indicators.shape[1] <= X.shape[1]):
        return np.hstack([X, indicators.toarray()])
    return sparse.hstack([sparse.csr_matrix(X), indicators], "csr", X.dtype)
