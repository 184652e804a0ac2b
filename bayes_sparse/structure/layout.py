"""How the columns of a user's matrix become those of a design."""

from dataclasses import dataclass

import numpy as np

from bayes_sparse._runtime.arrays import Array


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
