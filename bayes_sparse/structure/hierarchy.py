"""A model whose weights are Gaussian given their scales, with any likelihood by rows.

    position ~ exp(log_prior)             a few hyperparameters, on the real line
    local_l  ~ exp(its log density)       one for each weight or group, on the real line
    ε_j      ~ Normal(0, 1)               or flat, if its prior is among the rows
    β_k      = factor_k × scale_j × ε_j   for a column k of weight j, or factor_k alone
    z        = design @ β                 each row's predictors

A factor is a formula in the position, and a scale in the position and some locals. Means, nesting
and correlations between weights are all in the columns, so no spelling of them is special. A
prior that ties weights together, as a random walk's does, is stated as rows of their own.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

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
    """Says that rows are Normal(z; centre, scale × unit), times exp(`log_constant`) in all.

    If they are not normalised, `log_height` is what each has in place of −log(scale).
    """

    centre: Array
    unit: Array
    scale: Scalar
    log_constant: float
    log_height: "Scalar | None" = None


@dataclass(frozen=True)
class Product:
    """Says that a row's log density is its `multiple` × `factor` × both of its predictors."""

    multiple: Array
    factor: Scalar


@dataclass(frozen=True)
class Pools:
    """The log density −Σ count × log(total), where each total is a weighted sum of the rows' eᶻ.

    The risk sets of Cox's partial likelihood are such pools. Each is stored as what it adds to the
    one before, which it `continues`, so that nested pools cost no more than their largest.
    """

    increments: Matrix  # CSR, (pools, rows).
    continues: Array
    counts: Array

    @classmethod
    def of(cls, shares: Matrix, counts: Array) -> "Pools":
        """From each pool's weights, as a CSR matrix."""
        linked = sparse.block_array([[None, shares], [shares.T, None]])
        stratum = connected_components(linked, directed=False)[1][: len(counts)]
        order = np.lexsort((shares.sum(axis=1), stratum))
        shares = shares[order]
        before = sparse.eye_array(len(counts), k=-1, format="csr") @ shares
        continues = ((shares - before) < 0).sum(axis=1) == 0
        increments = sparse.csr_array(shares - before * continues[:, None])
        increments.eliminate_zeros()
        return cls(increments, continues, counts[order])

    def totals(self, values: Array) -> Array:
        """Each pool's weighted sum of the rows' values, which lie along a first axis."""
        parts = np.split(self.increments @ values, np.flatnonzero(~self.continues))
        return np.concatenate([np.cumsum(part, axis=0) for part in parts])

    def log_density(self, z: Array) -> float:
        return float(-self.counts @ (np.log(self.totals(np.exp(z - z.max()))) + z.max()))


@dataclass(frozen=True)
class Rows:
    """Rows with one formula. Predictor k of row i is row `first + k × size + i` of the design."""

    first: int
    size: int
    log_density: Scalar
    predictors: tuple[Expression, ...]
    data: Data
    noise: Noise | None = None
    product: Product | None = None
    pools: Pools | None = None  # Of the one predictor. Their density is added to the rows' own.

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
    flat: Array = field(default_factory=lambda: np.zeros(0, dtype=int))  # These weights' ε are.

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
        factor_of[self.weight_of], factor_of[self.flat] = self.factor_of, 0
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
            + (rows.pools.log_density(z[rows.span]) / rows.size if rows.pools else 0.0)
            for rows in self.rows
        ]

    def log_hyperprior(self, position: Array, local: Array) -> Array:
        """Of the position and the locals. Leading axes are kept."""
        fixed, leading = self.at(position), position.shape[:-1]
        total = np.broadcast_to(evaluate([self.log_prior], fixed)[0], (*leading, 1)).sum(axis=-1)
        for block in self.locals:
            values = {**fixed, block.local: local[..., block.entries], **block.data}
            (density,) = evaluate([block.log_density], values)
            total = total + np.broadcast_to(density, (*leading, len(block.entries))).sum(axis=-1)
        return total
