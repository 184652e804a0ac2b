"""Passes over a regression's rows, wherever they are: their likelihood, and its expansion."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.cluster import persisted, summed
from bayes_sparse._runtime.threads import single_threaded_blas
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.structure.block import Block
from bayes_sparse.structure.design import Design
from bayes_sparse.structure.layout import Layout
from bayes_sparse.structure.regression import Regression
from bayes_sparse.structure.sums import Coverage, Sums

Total = TypeVar("Total")


@dataclass(frozen=True)
class Observations:
    regression: Regression

    @cached_property
    def here(self) -> Block:
        """All the rows, which must not be on a cluster."""
        block = self.regression.block
        return replace(block, design=block.design.mixed)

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
        return summed([shared(*pair) for pair in zip(data.X.blocks, self._vectors, strict=True)])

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
    design = Design.of(X, layout).mixed
    with single_threaded_blas():
        return function(Block(design, *(np.broadcast_to(x, X.shape[0]) for x in vectors)))
