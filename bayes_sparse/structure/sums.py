"""A log likelihood as a quadratic in the weights, which is all that the rows then say."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.structure.design import Design


class Coverage(NamedTuple):
    """The columns whose products with each other are summed, and the factors beside them."""

    columns: Array
    factors: tuple[range, ...] = ()  # The columns of each, which are indicators of its levels.


class Quadratics(NamedTuple):
    """Each row's log likelihood as slope·z − z·(diag(curvature) − coupling couplingᵀ)·z / 2.

    All are (scores, rows), and z has no offset in it.
    """

    slope: Array
    curvature: Array
    coupling: Array | None = None


class LevelSums(NamedTuple):
    diagonal: Array
    linear: Array
    cross: Array  # With the covered columns: (columns, levels).


@dataclass(frozen=True)
class Sums:
    """The log likelihood is −(squares − 2 linear·w + w·gram·w) / 2, up to a constant.

    With Gaussian noise those are yᵀy, Xᵀy and XᵀX of `count` rows, and it is exact once it is
    divided by the noise's variance. Sums of separate rows add.
    """

    coverage: Coverage
    gram: Array
    linear: Array
    squares: float
    count: float
    levels: tuple[LevelSums, ...] = ()

    @classmethod
    def of(
        cls,
        design: Design,
        coverage: Coverage,
        rows: Quadratics,
        squares: float,
        count: float,
    ) -> "Sums":
        covered, K = design.columns(coverage.columns), len(rows.slope)
        linear = np.column_stack([covered.transposed_times(slope) for slope in rows.slope]).ravel()
        if rows.coupling is None:
            gram = covered.gram(rows.curvature[0])
        else:
            gram = np.zeros((len(linear), len(linear)))
            for strip in covered.strips(len(linear)):
                part = (covered.filled(strip)[:, None] * rows.coupling[:, strip]).reshape(
                    len(linear), -1
                )
                gram -= part @ part.T
            for k in range(K):
                gram[k::K, k::K] += covered.gram(rows.curvature[k])
        levels = []
        for factor in coverage.factors:
            members, curvature = design.columns(np.array(factor)), rows.curvature[0]
            cross = covered.cross(members.as_sparse(), curvature)
            levels.append(
                LevelSums(
                    members.gram_diagonal(curvature), members.transposed_times(rows.slope[0]), cross
                )
            )
        return cls(coverage, gram, linear, squares, count, tuple(levels))

    def __add__(self, other: "Sums") -> "Sums":
        levels = tuple(
            LevelSums(*map(np.add, own, theirs))
            for own, theirs in zip(self.levels, other.levels, strict=True)
        )
        totals = self.squares + other.squares, self.count + other.count
        return Sums(
            self.coverage, self.gram + other.gram, self.linear + other.linear, *totals, levels
        )

    @cached_property
    def weights(self) -> Array:
        """The number of each covered weight."""
        K = len(self.linear) // max(len(self.coverage.columns), 1)
        return (K * self.coverage.columns[:, None] + np.arange(K)).ravel()

    def gradient(self, w: Array) -> Array:
        """Of the log likelihood at all the weights, in the covered ones."""
        covered = w[self.weights]
        gradient = self.linear - covered[covered != 0] @ self.gram[covered != 0]
        for factor, levels in zip(self.coverage.factors, self.levels, strict=True):
            gradient -= levels.cross @ w[factor.start : factor.stop]
        return gradient

    def log_likelihood(self, draws: Array) -> Array:
        """Of some weights (draws, all weights), with no more than one factor."""
        w = draws[:, self.weights]
        doubled = np.einsum("dj,dj->d", w, 2 * self.linear - w @ self.gram) - self.squares
        for factor, levels in zip(self.coverage.factors, self.levels, strict=True):
            effects = draws[:, factor.start : factor.stop]
            slopes = 2 * (levels.linear - w @ levels.cross) - levels.diagonal * effects
            doubled += np.einsum("dg,dg->d", effects, slopes)
        return doubled / 2
