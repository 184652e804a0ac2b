"""How the columns of a user's matrix become those of a design."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.shapes import floats, integers


@dataclass(frozen=True)
class Layout:
    """Which input columns a design holds, as (x − centre) / scale, and whether ones follow."""

    columns: Annotated[Array, integers("columns")]
    centre: Annotated[Array, floats("columns")]
    scale: Annotated[Array, floats("columns")]
    intercept: bool

    @classmethod
    def unchanged(cls, n_columns: int) -> "Layout":
        return cls(np.arange(n_columns), np.zeros(n_columns), np.ones(n_columns), False)

    def by_column(self, values: Array) -> Array:
        """From a value for each weight: (columns, scores), without the intercept."""
        return values.reshape(len(self.columns) + self.intercept, -1)[: len(self.columns)]

    def is_consistent(self) -> bool:
        is_distinct = len(np.unique(self.columns)) == len(self.columns)
        return is_distinct and bool(np.all(self.columns >= 0))


def beside(X: Matrix, indicators: Matrix, stays_dense: bool = False) -> Matrix:
    """X and then these sparse columns. Dense X stays dense if that no more than doubles it."""
    if not sparse.issparse(X) and (stays_dense or indicators.shape[1] <= X.shape[1]):
        return np.hstack([X, indicators.toarray()])
    return sparse.hstack([sparse.csr_matrix(X), indicators], "csr", X.dtype)
