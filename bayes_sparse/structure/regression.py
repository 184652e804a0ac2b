"""A model with its data: what both front ends build, and every engine takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.structure.block import Block
from bayes_sparse.structure.formulas import Ties
from bayes_sparse.structure.hyperparameters import FreeParameters, Hyperparameters, model_given
from bayes_sparse.structure.model import Model
from bayes_sparse.structure.training_set import TrainingSet
from bayes_sparse.symbolic.expression import Expression


@dataclass(frozen=True)
class Regression:
    """y follows `model.likelihood` at Xw + offset. Binary y is ±1.

    Each parameter of the model is a number, or a formula in the hyperparameters' position. Its
    first coordinates have a hyperprior that the user stated, and its last are `free`.
    `y` and `offset` have an entry for each of `data.rows`.
    """

    data: TrainingSet
    y: Array
    offset: Array
    model: Model
    hyperparameters: Hyperparameters = field(default_factory=Hyperparameters)
    start: Array = field(default_factory=lambda: np.zeros(0))  # A typical position.
    free: FreeParameters | None = None
    names: Array | None = None  # Of the columns of X, for messages.
    kinship: Array | None = None  # Among `data.rows`. It is the background's, in place of XXᵀ.
    ties: Ties | None = None  # Without them, each column's coefficient is its own weight.

    @classmethod
    def of(cls, X: Matrix, y: Array, model: Model, offset: Array | float = 0.0) -> "Regression":
        """With the columns as they are, and every row of weight 1."""
        y = np.array(y, dtype=float)
        return cls(TrainingSet.unchanged(X), y, np.zeros(len(y)) + offset, model)

    @cached_property
    def block(self) -> Block:
        """All the rows, which must not be on a cluster."""
        return Block(self.data.design, self.y, self.data.weight, self.offset)

    def model_at(self, position: Array) -> Model:
        return self.hyperparameters.model_at(self.model, position)

    @cached_property
    def typical_model(self) -> Model:
        return self.model_at(self.start)

    @cached_property
    def n_stated(self) -> int:
        n_free = len(self.free.position_of(self.typical_model)) if self.free else 0
        return self.hyperparameters.size - n_free

    def position_of(self, tuned: Model) -> Array:
        """With the free coordinates of a tuned model, and the stated ones at their start."""
        free = self.free.position_of(tuned) if self.free else np.zeros(0)
        return np.append(self.start[: self.n_stated], free)

    def at_stated(self, position: Array | None = None) -> "Regression":
        """With the stated hyperparameters fixed, by default at their start."""
        values = self.start[: self.n_stated] if position is None else position
        return self._given(dict(zip(self.hyperparameters.position, values.tolist(), strict=False)))

    def as_tuned(self, tuned: Model) -> "Regression":
        """With the free parameters fixed at a tuned model's, apart from the terms' own scales."""
        if self.free is None:
            return self
        values = self.free.shared_position(tuned.prior, tuned.likelihood)
        known = dict(zip(self.hyperparameters.position[self.n_stated :], values, strict=False))
        free = replace(self.free, prior=tuned.prior, likelihood=tuned.likelihood)
        return replace(self._given(known), free=free)

    def _given(self, known: Mapping[Expression, float]) -> "Regression":
        if not known:
            return self
        is_left = [x not in known for x in self.hyperparameters.position]
        return replace(
            self,
            model=model_given(self.model, known),
            hyperparameters=self.hyperparameters.given(known),
            start=self.start[is_left],
        )
