"""Passes over a regression's rows, wherever they are: their likelihood, and its expansion."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import add
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.cluster import persisted
from bayes_sparse._runtime.threads import single_threaded_blas
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.structure.design import build_design
from bayes_sparse.structure.layout import Layout
from bayes_sparse.structure.mixed_design import MixedDesign
from bayes_sparse.structure.regression import Regression
from bayes_sparse.structure.sums import Coverage, Quadratics, Sums
from bayes_sparse.symbolic import expression as symbolic
from bayes_sparse.symbolic.expression import Expression
from bayes_sparse.symbolic.program import Program
from bayes_sparse.symbolic.running import run_by_lanes

Total = TypeVar("Total")
FAN_IN = 16  # Results that one task adds up, so that no process holds those of every block.


class Derivatives(NamedTuple):
    """Of each row's weighted log likelihood. The last two are (scores, rows)."""

    value: Array
    slope: Array
    curvature: Array


@dataclass(frozen=True)
class Block:
    """Some rows, held in this process."""

    design: MixedDesign
    y: Array
    weight: Array
    offset: Array

    def scores(self, w: Array) -> Array:
        """Without the offset: (scores, rows)."""
        return self.design.times(w.reshape(self.design.shape[1], -1).T)

    def derivatives(self, likelihood: Likelihood, z: Array) -> Derivatives:
        data, K = likelihood.row_data_at(self.y, self.weight, z + self.offset), len(z)
        row, scores = [Expression() for _ in data], [Expression() for _ in z]
        value, slopes, curvatures = likelihood.derivatives(row, scores, symbolic.gradient)
        program = Program.of([*row, *scores], [value, *slopes, *curvatures])
        found = run_by_lanes(program, np.vstack([data, z + self.offset]))
        found *= self.weight
        return Derivatives(found[0], found[1 : 1 + K], np.maximum(found[1 + K :], 0))

    def log_densities(self, likelihood: Likelihood, z: Array) -> Array:
        """Of each row, not weighted, at scores (scores, draws, rows) that hold the offset."""
        data = likelihood.row_data(self.y)
        row, scores = [Expression() for _ in data], [Expression() for _ in z]
        program = Program.of([*row, *scores], [likelihood.log_density(row, scores)])
        found = np.empty(z.shape[1:])
        for d in range(len(found)):
            if likelihood.coupling:
                data = likelihood.row_data_at(self.y, self.weight, z[:, d])
            found[d] = run_by_lanes(program, np.vstack([data, z[:, d]]))[0]
        return found

    def drawn_scores(self, draws: Array) -> Array:
        """Of some weights (draws, weights), with the offset: (scores, draws, rows)."""
        by_score = draws.reshape(len(draws), self.design.shape[1], -1).transpose(2, 0, 1)
        z = self.design.times(by_score.reshape(-1, self.design.shape[1]))
        z += self.offset
        return z.reshape(-1, len(draws), len(self.y))

    def log_likelihoods(self, likelihood: Likelihood, draws: Array) -> Array:
        parts = np.array_split(draws, -(-len(draws) // FAN_IN))
        found = (self.log_densities(likelihood, self.drawn_scores(part)) for part in parts)
        return np.concatenate([each @ self.weight for each in found])

    def quadratics(self, likelihood: Likelihood, draws: Array | None) -> Quadratics:
        """The mean of the second-order expansions at some weights, or at the outcomes if None."""
        K = likelihood.n_scores
        if likelihood.noise_precision is not None:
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
            return Quadratics(slope + curvature * z, curvature)
        curvature = self.weight * shares
        slope += curvature * (z - (shares * z).sum(axis=0))
        return Quadratics(slope, curvature, np.sqrt(self.weight) * shares)

    def sums(self, likelihood: Likelihood, coverage: Coverage, rows: Quadratics) -> Sums:
        is_exact = likelihood.noise_precision is not None
        squares = float(rows.slope[0] @ (self.y - self.offset)) if is_exact else 0.0
        return Sums.of(self.design, coverage, rows, squares, float(self.weight.sum()))


@dataclass(frozen=True)
class Observations:
    regression: Regression

    @cached_property
    def here(self) -> Block:
        """All the rows, which must not be on a cluster."""
        regression, data = self.regression, self.regression.data
        if "mixed" not in data.copies:
            data.copies["mixed"] = MixedDesign.of(data.design)
        return Block(data.copies["mixed"], regression.y, data.weight, regression.offset)

    def sums(self, likelihood: Likelihood, coverage: Coverage, draws: Array | None) -> Sums:
        return self._total(partial(_sums, likelihood, coverage, draws))

    def log_likelihoods(self, likelihood: Likelihood, draws: Array) -> Array:
        return self._total(partial(Block.log_likelihoods, likelihood=likelihood, draws=draws))

    def _total(self, function: Callable[[Block], Total]) -> Total:
        data = self.regression.data
        if not data.on_cluster:
            return function(self.here)
        import dask

        shared = dask.delayed(partial(_on_worker, function, data.layout), traverse=False)
        parts = [shared(*pair) for pair in zip(data.X.blocks, self._vectors, strict=True)]
        while len(parts) > 1:
            runs = (parts[start : start + FAN_IN] for start in range(0, len(parts), FAN_IN))
            parts = [dask.delayed(reduce)(add, run) for run in runs]
        return parts[0].compute()

    @cached_property
    def _vectors(self) -> list[Any]:
        """Each block's outcomes, weights and offsets, sent to the workers once."""
        import dask

        regression, data = self.regression, self.regression.data
        vectors = (
            np.split(x, data.bounds[1:-1]) for x in (regression.y, data.weight, regression.offset)
        )
        return persisted(
            [
                dask.delayed(tuple(map(_shortened, each)), traverse=False)
                for each in zip(*vectors, strict=True)
            ]
        )


def _shortened(values: Array) -> Array:
    return values if np.ptp(values) else values[:1]


def _sums(likelihood: Likelihood, coverage: Coverage, draws: Array | None, block: Block) -> Sums:
    return block.sums(likelihood, coverage, block.quadratics(likelihood, draws))


def _on_worker(
    function: Callable[[Block], Total], layout: Layout, X: Matrix, vectors: tuple[Array, ...]
) -> Total:
    design = MixedDesign.of(build_design(X, layout))
    with single_threaded_blas():
        return function(Block(design, *(np.broadcast_to(x, X.shape[0]) for x in vectors)))
