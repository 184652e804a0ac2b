"""A model with its data: what both front ends build, and `solve` takes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.structure.hyperprior import Hyperprior
from bayes_sparse.structure.problem import Model, Problem
from bayes_sparse.structure.training_set import TrainingSet


class Hyperparameters(Protocol):
    """Parameters with hyperpriors that the user stated, as one position on the real line."""

    @property
    def size(self) -> int: ...

    def fix(self, structure: "Regression", position: Array) -> tuple["Regression", float]:
        """The structure at this position, and the position's log prior density."""


@dataclass(frozen=True)
class Regression:
    """y follows `model.likelihood` at Xw + offset. Binary y is ±1.

    Each parameter of the model is fixed; or is None, and has the default `hyperprior`; or is set
    by `hyperparameters`. `y` and `offset` have an entry for each of `data.rows`.
    """

    data: TrainingSet
    y: Array
    offset: Array
    model: Model
    hyperprior: Hyperprior | None = None
    hyperparameters: Hyperparameters | None = None
    names: Array | None = None  # Of the columns of X, for messages.

    @classmethod
    def of(cls, X: Matrix, y: Array, model: Model, offset: Array | float = 0.0) -> "Regression":
        """With the columns as they are, and every row of weight 1."""
        y = np.array(y, dtype=float)
        return cls(TrainingSet.unchanged(X), y, np.zeros(len(y)) + offset, model)

    @cached_property
    def problem(self) -> Problem:
        return Problem(self.data.design, self.y, self.data.weight, self.offset)
