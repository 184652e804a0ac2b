"""Row blocks on Dask's workers, for parallel GAMP.

A block keeps no state between iterations. If its worker dies, Dask rebuilds it elsewhere from
the array's graph, and it gives the same answers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import dask
import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.threads import single_threaded_blas
from bayes_sparse.inference.engine import Rows
from bayes_sparse.inference.gamp_parallel import RowSummary
from bayes_sparse.inference.gamp_rows import bethe_row_term, held_out_score, solve_rows
from bayes_sparse.inference.problem import Model, Problem

SAMPLED_ROWS = 20_000


@dataclass(frozen=True)
class DaskProblem:
    blocks: list[Any]  # Each a delayed `Problem`.
    n_rows: int

    @cached_property
    def column_energy(self) -> Array:
        totals = self._sum(_energy)
        return totals[:-1] / totals[-1]

    def messages(self, model: Model, mean: Array, variance: Array) -> tuple[Array, Any]:
        # Recomputing c beats keeping it: the handle is then valid wherever the block now lives.
        handle = (_without_priors(model), mean, variance)
        return self._sum(_messages, *handle), handle

    def curvature(self, handle: Any, directions: Array) -> Array:
        return self._sum(_curvature, *handle, directions)

    def summary(self, model: Model, mean: Array, variance: Array) -> RowSummary:
        stride = -(-self.n_rows // SAMPLED_ROWS)
        parts = dask.compute(*self._map(_summary, _without_priors(model), mean, variance, stride))
        *rows, held_out_p = np.concatenate([sample for sample, _ in parts], axis=1)
        return RowSummary(Rows(*rows), held_out_p, sum(term for _, term in parts))

    def _map(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        shared = dask.delayed(
            _Call(function, arguments), traverse=False
        )  # Sent once, not per block.
        return [dask.delayed(_Call.on)(shared, block) for block in self.blocks]

    def _sum(self, function: Callable[..., Array], *arguments: Any) -> Array:
        """Added on the workers in a fixed tree, so the total never depends on their timing."""
        parts = self._map(function, *arguments)
        while len(parts) > 1:
            parts = [dask.delayed(sum)(parts[k : k + 8]) for k in range(0, len(parts), 8)]
        return parts[0].compute()


class _Call:
    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.function, self.arguments = function, arguments

    def on(self, block: Problem) -> Any:
        with single_threaded_blas(), np.errstate(all="ignore"):
            return self.function(block, *self.arguments)


def _without_priors(model: Model) -> Model:
    return Model((), model.likelihood, model.max_sum)


def _energy(block: Problem) -> Array:
    return np.append(block.design.squares(block.weight), block.weight.sum())


def _solve(block: Problem, model: Model, mean: Array, variance: Array) -> tuple[Array, ...]:
    z, tau_p = block.design.project(mean, variance)
    z += block.offset
    s, tau_s, c = solve_rows(model, block.y, z, tau_p, np.zeros_like(z), 1e-4)
    return z, tau_p, s, tau_s, np.maximum(c, 1e-100)


def _messages(block: Problem, model: Model, mean: Array, variance: Array) -> Array:
    return block.design.gather(block.weight * np.stack(_solve(block, model, mean, variance)[2:]))


def _curvature(
    block: Problem, model: Model, mean: Array, variance: Array, directions: Array
) -> Array:
    moves = np.array([block.design.project(direction, variance)[0] for direction in directions])
    return (moves * block.weight * _solve(block, model, mean, variance)[4]) @ moves.T


def _summary(
    block: Problem, model: Model, mean: Array, variance: Array, stride: int
) -> tuple[Array, float]:
    z, tau_p, s, _, _ = _solve(block, model, mean, variance)
    rows = Rows(block.y, block.weight, z - tau_p * s, tau_p)
    sample = np.stack([block.y, stride * block.weight, rows.p, tau_p, held_out_score(rows, s)])
    chosen = np.random.default_rng(0).permutation(len(z))[::stride]
    return sample[:, chosen], bethe_row_term(model, *rows)
