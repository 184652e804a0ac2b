"""The parts of a Regression that a NumPyro function can have, and that have no closed form.

    position ~ exp(log_prior)             a few hyperparameters, on the real line
    local_l  ~ exp(its log density)       one for each weight or group, on the real line
    ε_j      ~ Normal(0, 1)               the weights; or flat, if their prior is among the outcomes
    β_k      = factor_k × scale_j × ε_j   for a column k of weight j, or factor_k alone
    z        = design @ β                 each row's predictors

A factor is a formula in the position, and a scale in the position and some locals. Means, nesting
and correlations between weights are all in the columns, so no spelling of them is special. A
prior that ties weights together, as a random walk's does, is stated as an outcome of its own.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.symbolic.expression import Expression, Scalar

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


@dataclass(frozen=True, eq=False)
class Outcomes(Likelihood):
    """The likelihood of several runs of rows, each with a formula of its own."""

    parts: tuple[Rows, ...]


@dataclass(frozen=True)
class Ties:
    """How the columns' coefficients β are made from the weights ε."""

    locals: tuple[Locals, ...]
    scales: tuple[Scales, ...]  # Any other weight has a scale of 1.
    factors: tuple[Scalar, ...]
    weight_of: Array  # For each column, in rising order but for those of `NO_WEIGHT`, at the end.
    factor_of: Array  # For each column.
    has_switches: bool = False  # Whether some scales jump, as those with an indicator do.
    flat: Array = field(default_factory=lambda: np.zeros(0, dtype=int))  # These weights' ε are.

    @property
    def n_locals(self) -> int:
        return sum(len(block.entries) for block in self.locals)
