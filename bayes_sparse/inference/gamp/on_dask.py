"""Row blocks on Dask's workers, for parallel GAMP.

A block keeps no state between iterations. If its worker dies, Dask rebuilds it elsewhere from
the array's graph, and it gives the same answers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dask

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.cluster import summed
from bayes_sparse._runtime.threads import single_threaded_blas
from bayes_sparse.inference.gamp.blocks import (
    LocalBlocks,
    block_curvature,
    block_messages,
    block_weights,
)
from bayes_sparse.inference.gamp.parallel import RowSummary
from bayes_sparse.structure.block import Block
from bayes_sparse.structure.model import Model

SAMPLED_ROWS = 20_000  # The most held-out scores that come to the client, for calibration.


@dataclass(frozen=True)
class DaskBlocks(LocalBlocks):
    """Each block is a delayed `Block`."""

    n_rows: int = 1

    def messages(self, model: Model, mean: Array, variance: Array) -> tuple[Array, Any]:
        # The handle says how to recompute c, so it is valid wherever the block lives by then.
        handle = (_without_priors(model), mean, variance)
        return self._sum(_messages, *handle), handle

    def curvature(self, handle: Any, directions: Array) -> Array:
        return self._sum(_curvature, *handle, directions)

    def summary(self, model: Model, mean: Array, variance: Array, stride: int = 1) -> RowSummary:
        stride *= -(-self.n_rows // SAMPLED_ROWS)
        return super().summary(_without_priors(model), mean, variance, stride)

    def _each(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return list(dask.compute(*self._delayed(function, arguments)))

    def _sum(self, function: Callable[..., Array], *arguments: Any) -> Array:
        return summed(self._delayed(function, arguments))

    def _delayed(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> list[Any]:
        shared = dask.delayed(_Call(function, arguments), traverse=False)  # One node, sent once.
        return [dask.delayed(_Call.on)(shared, block) for block in self.blocks]


class _Call:
    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.function, self.arguments = function, arguments

    def on(self, block: Block) -> Any:
        with single_threaded_blas():
            return self.function(block, *self.arguments)


def _without_priors(model: Model) -> Model:
    return Model((), model.likelihood, model.max_sum)


def _messages(block: Block, model: Model, mean: Array, variance: Array) -> Array:
    return block_messages(block, model, mean, variance)[0]


def _curvature(
    block: Block, model: Model, mean: Array, variance: Array, directions: Array
) -> Array:
    return block_curvature(block, block_weights(block, model, mean, variance), directions)
