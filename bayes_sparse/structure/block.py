"""A block of rows in this process: its likelihood, and the expansion of that."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.structure.sums import Coverage, Quadratics, Sums
from bayes_sparse.symbolic import expression as symbolic
from bayes_sparse.symbolic.expression import Expression
from bayes_sparse.symbolic.program import Program
from bayes_sparse.symbolic.running import run_by_lanes

DRAWS_AT_ONCE = 16  # Their scores are held together.


class Derivatives(NamedTuple):
    """Of each row's weighted log likelihood. The last two are (scores, rows)."""

    value: Array
    slope: Array
    curvature: Array


@dataclass(frozen=True)
class Block:
    """Some rows, with z = Xw + offset. A row of weight k counts as k copies. Binary y is ±1."""

    design: Any  # A `Design`. Parallel GAMP also takes `SparseRows`, or an array on a device.
    y: Array
    weight: Array
    offset: Array

    @cached_property
    def column_energy(self) -> Array:
        """Each column's weighted mean square."""
        return self.design.gram_diagonal(self.weight) / self.weight.sum()

    def scores(self, w: Array) -> Array:
        """Without the offset: (scores, rows)."""
        return self.design.times(w.reshape(self.design.shape[1], -1).T)

    def derivatives(self, likelihood: Likelihood, z: Array) -> Derivatives:
        data, K = likelihood.row_data_at(self.y, self.weight, z + self.offset), len(z)
        row, scores = [Expression() for _ in data], [Expression() for _ in z]
        value, slopes, curvatures = likelihood.derivatives(row, scores, symbolic.gradient)
        program = Program.of([*row, *scores], [value, *slopes, *curvatures])
        outputs = run_by_lanes(program, np.vstack([data, z + self.offset]))
        outputs *= self.weight
        return Derivatives(outputs[0], outputs[1 : 1 + K], np.maximum(outputs[1 + K :], 0))

    def log_densities(self, likelihood: Likelihood, z: Array) -> Array:
        """Of each row, not weighted, at scores (scores, draws, rows) that hold the offset."""
        data = likelihood.row_data(self.y)
        row, scores = [Expression() for _ in data], [Expression() for _ in z]
        program = Program.of([*row, *scores], [likelihood.log_density(row, scores)])
        densities = np.empty(z.shape[1:])
        for d in range(len(densities)):
            if likelihood.coupling:
                data = likelihood.row_data_at(self.y, self.weight, z[:, d])
            densities[d] = run_by_lanes(program, np.vstack([data, z[:, d]]))[0]
        return densities

    def drawn_scores(self, draws: Array) -> Array:
        """Of some weights (draws, weights), with the offset: (scores, draws, rows)."""
        by_score = draws.reshape(len(draws), self.design.shape[1], -1).transpose(2, 0, 1)
        z = self.design.times(by_score.reshape(-1, self.design.shape[1]))
        z += self.offset
        return z.reshape(-1, len(draws), len(self.y))

    def log_likelihoods(self, likelihood: Likelihood, draws: Array) -> Array:
        parts = np.array_split(draws, -(-len(draws) // DRAWS_AT_ONCE))
        densities = (self.log_densities(likelihood, self.drawn_scores(part)) for part in parts)
        return np.concatenate([each @ self.weight for each in densities])

    def quadratics(self, likelihood: Likelihood, draws: Array | None) -> Quadratics:
        """The mean of the second-order expansions at some weights, or at the outcomes if None."""
        K = likelihood.n_scores
        if likelihood.is_gaussian:
            return Quadratics((self.weight * (self.y - self.offset))[None], self.weight[None])
        points: Iterator[Array]
        if draws is not None:
            points = map(self.scores, draws)
        elif likelihood.is_discrete:
            points = iter([(likelihood.as_score(self.y) - self.offset)[None]])
        else:
            points = iter([np.zeros((K, len(self.y)))])
        means = np.zeros((4, K, len(self.y)))
        for z in points:
            _, slope, curvature = self.derivatives(likelihood, z)
            shares = likelihood.shares(z) if K > 1 else 0 * z
            for mean, value in zip(means, (z, slope, curvature, shares), strict=True):
                mean += value
        z, slope, curvature, shares = means / (1 if draws is None else len(draws))
        if K == 1:
            factor = likelihood.typical_precision(self.y)
            return Quadratics((slope + curvature * z) / factor, curvature / factor)
        curvature = self.weight * shares
        slope += curvature * (z - (shares * z).sum(axis=0))
        return Quadratics(slope, curvature, np.sqrt(self.weight) * shares)

    def sums(self, likelihood: Likelihood, coverage: Coverage, rows: Quadratics) -> Sums:
        is_exact = likelihood.is_gaussian
        squares = float(rows.slope[0] @ (self.y - self.offset)) if is_exact else 0.0
        return Sums.of(self.design, coverage, rows, squares, float(self.weight.sum()))
