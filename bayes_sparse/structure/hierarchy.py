"""A model whose weights are Gaussian given their scales, with any likelihood by rows.

    position ~ exp(log_prior)             a few hyperparameters, on the real line
    local_l  ~ exp(its log density)       one for each weight or group, on the real line
    ε_j      ~ Normal(0, 1)
    β_k      = factor_k × scale_j × ε_j   for a column k of weight j, or factor_k alone
    z        = design @ β                 each row's predictors

A factor is a formula in the position, and a scale in the position and some locals. Means, nesting
and correlations between weights are all in the columns, so no spelling of them is special.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.symbolic.expression import Expression, Scalar, evaluate

Data: TypeAlias = Mapping[Expression, Array]  # What a variable is in each lane of a formula.
NO_WEIGHT = -1


@dataclass(frozen=True)
class Locals:
    """The prior of the locals numbered `entries`."""

    entries: Array
    local: Expression
    log_density: Scalar
    data: Data = field(default_factory=dict)


@dataclass(frozen=True)
class Scales:
    """The scale of the weights numbered `weights`. `locals` gives the number of each local."""

    weights: Array
    scale: Scalar
    locals: Data = field(default_factory=dict)
    data: Data = field(default_factory=dict)

    def some(self, lanes: Array) -> "Scales":
        locals, data = ({x: v[lanes] for x, v in each.items()} for each in (self.locals, self.data))
        return Scales(self.weights[lanes], self.scale, locals, data)


@dataclass(frozen=True)
class Noise:
    """Says that rows are Normal(z; centre, scale × unit), times exp(`log_constant`) in all."""

    centre: Array
    unit: Array
    scale: Scalar
    log_constant: float


@dataclass(frozen=True)
class Rows:
    """Rows with one formula. Predictor k of row i is row `first + k × size + i` of the design."""

    first: int
    size: int
    log_density: Scalar
    predictors: tuple[Expression, ...]
    data: Data
    noise: Noise | None = None

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + len(self.predictors) * self.size)

    def scores(self, z: Array) -> Data:
        return dict(zip(self.predictors, z[self.span].reshape(-1, self.size), strict=True))


@dataclass(frozen=True)
class Hierarchy:
    position: tuple[Expression, ...]
    log_prior: Scalar
    locals: tuple[Locals, ...]
    scales: tuple[Scales, ...]  # Any other weight has a scale of 1.
    factors: tuple[Scalar, ...]
    n_weights: int
    weight_of: Array  # For each column, in rising order but for those of `NO_WEIGHT`, at the end.
    factor_of: Array  # For each column.
    design: Matrix
    rows: tuple[Rows, ...]
    has_switches: bool = False  # Whether some scales jump, as those with an indicator do.

    @property
    def n_locals(self) -> int:
        return sum(len(block.entries) for block in self.locals)

    def at(self, position: Array) -> dict[Expression, Array]:
        """The hyperparameters' variables, from positions along a last axis."""
        return {x: position[..., k, None] for k, x in enumerate(self.position)}

    def scale(self, position: Array, local: Array) -> Array:
        """Each weight's scale. Leading axes are kept."""
        scale = np.ones((*position.shape[:-1], self.n_weights))
        for block in self.scales:
            values = {x: local[..., entries] for x, entries in block.locals.items()}
            (scale[..., block.weights],) = evaluate(
                [block.scale], {**self.at(position), **values, **block.data}
            )
        return scale

    def with_weights(self, draws: Array) -> Array:
        """Change draws of ε, the position and the locals, in place, so that each ε is its β."""
        unit, position, local = np.split(draws, np.cumsum([self.n_weights, len(self.position)]), -1)
        factor_of = np.zeros(self.n_weights + 1, dtype=int)
        factor_of[self.weight_of] = self.factor_of
        for k, factor in enumerate(evaluate(self.factors, self.at(position))):
            if factor.ndim:
                unit *= np.where(factor_of[:-1] == k, factor, 1.0)
        if self.scales:
            unit *= self.scale(position, local)
        return draws

    def coefficients(self, position: Array, local: Array, unit: Array) -> Array:
        """β at one point, where `unit` is ε."""
        factors = np.array([x.item() for x in evaluate(self.factors, self.at(position))])
        weights = np.append(self.scale(position, local) * unit, 1.0)
        return factors[self.factor_of] * weights[self.weight_of]

    def log_likelihoods(self, position: Array, local: Array, unit: Array) -> list[Array]:
        """The log density of each row of each of `rows`, at one point."""
        z, fixed = self.design @ self.coefficients(position, local, unit), self.at(position)
        return [
            np.broadcast_to(
                evaluate([rows.log_density], {**fixed, **rows.scores(z), **rows.data})[0], rows.size
            )
            for rows in self.rows
        ]

    def log_hyperprior(self, position: Array, local: Array) -> float:
        """Of the position and the locals, at one point."""
        fixed = self.at(position)
        total = evaluate([self.log_prior], fixed)[0].sum()
        for block in self.locals:
            values = {**fixed, block.local: local[block.entries], **block.data}
            total += np.broadcast_to(
                evaluate([block.log_density], values)[0], len(block.entries)
            ).sum()
        return float(total)
