"""Interactions: the columns that a pair of features adds to the design.

They are products of centred columns. So a feature's own weight is its effect where the other is at
its mean, and a product tells little that its parts already do.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.shapes import Arrays, floats
from bayes_sparse.features.curves import dense_columns


@dataclass(frozen=True, eq=False)
class Pair:
    """A category has a product for each level. They are in or out of the model together."""

    columns: Annotated[Array, Arrays("i", (2, "products"))]  # Of the encoded X.
    centres: Annotated[Array, floats(2, "products")]

    @property
    def size(self) -> int:
        return self.columns.shape[1]


def products(X: Matrix, pairs: Sequence[Pair]) -> Array:
    """(rows, all the pairs' products)"""
    columns = np.hstack([pair.columns for pair in pairs])
    centres = np.hstack([pair.centres for pair in pairs])
    return (dense_columns(X, columns[0]) - centres[0]) * (dense_columns(X, columns[1]) - centres[1])


def with_products(X: Matrix, pairs: Sequence[Pair]) -> Matrix:
    if not pairs:
        return X
    added = products(X, pairs)
    return sparse.hstack([X, added], "csr") if sparse.issparse(X) else np.hstack([X, added])
