"""Rows in blocks for parallel GAMP: what each block computes, and blocks worked by threads."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.threads import thread_map
from bayes_sparse.inference.engine import Rows, scale_sums
from bayes_sparse.inference.gamp import scores
from bayes_sparse.inference.gamp.parallel import RowSummary
from bayes_sparse.inference.gamp.rows import along, bethe_row_term, held_out_score, solve_rows
from bayes_sparse.structure.block import Block
from bayes_sparse.structure.model import Model
from bayes_sparse.structure.sparse_rows import SparseRows

FEWEST_CURVATURE_BLOCKS = 2


@dataclass(frozen=True)
class LocalBlocks:
    """Blocks in this process. Their sizes do not depend on `n_jobs`, so neither does the answer."""

    blocks: list[Any]
    n_jobs: int | None = None

    @cached_property
    def column_energy(self) -> Array:
        totals = self._sum(block_energy)
        return totals[:-1] / totals[-1]

    def messages(self, model: Model, mean: Array, variance: Array) -> tuple[Array, Any]:
        sums, curvatures = zip(*self._each(block_messages, model, mean, variance), strict=True)
        return np.sum(sums, axis=0), curvatures

    def curvature(self, handle: Any, directions: Array) -> Array:
        # It only sets a step's length, so with many blocks a few of them are enough.
        stride = max(1, len(self.blocks) // FEWEST_CURVATURE_BLOCKS)
        pairs = list(zip(self.blocks, handle, strict=True))[::stride]
        parts = thread_map(lambda pair: block_curvature(*pair, directions), pairs, self.n_jobs)
        share = sum(c.sum() for _, c in pairs) / sum(c.sum() for c in handle)
        return np.sum(parts, axis=0) / share

    def summary(self, model: Model, mean: Array, variance: Array, stride: int = 1) -> RowSummary:
        parts = self._each(_block_summary, model, mean, variance, stride)
        *rows, held_out_p = (
            np.concatenate(each, axis=-1) for each in zip(*(p[0] for p in parts), strict=True)
        )
        return RowSummary(Rows(*rows), held_out_p, *np.sum([sums for _, sums in parts], axis=0))

    def _each(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return thread_map(lambda block: function(block, *arguments), self.blocks, self.n_jobs)

    def _sum(self, function: Callable[..., Array], *arguments: Any) -> Array:
        return np.sum(self._each(function, *arguments), axis=0)


def _counted(block: Block) -> Block:
    """Without the rows that a fold holds out, if that needs no copy of the matrix."""
    if not isinstance(block.design, SparseRows) or block.weight.all():
        return block
    kept = np.flatnonzero(block.weight)
    design = replace(block.design, rows=block.design.rows[kept])
    return Block(design, block.y[kept], block.weight[kept], block.offset[kept])


def block_weights(block: Block, model: Model, mean: Array, variance: Array) -> Array:
    """The second result of `block_messages`, for a worker that has not kept it."""
    block = _counted(block)
    return block.weight * solve_block(block, model, mean, variance)[2][-1]


def block_energy(block: Block) -> Array:
    return np.append(block.design.gram_diagonal(block.weight), block.weight.sum())


@np.errstate(all="ignore")
def solve_block(block: Block, model: Model, mean: Array, variance: Array) -> tuple[Array, ...]:
    """Each row's z and τp; then its s, τs and c, as rows of one array."""
    if model.likelihood.n_scores > 1:
        return scores.solve(block, model, mean, variance)
    z, tau_p = block.design.project(mean, variance)
    z += block.offset
    solved = solve_rows(model, block.y, z, tau_p, np.zeros_like(z), 0.01)
    solved[2] = np.maximum(solved[2], 1e-100)
    return z, tau_p, solved


@np.errstate(all="ignore")
def block_messages(block: Block, model: Model, mean: Array, variance: Array) -> tuple[Array, Array]:
    block = _counted(block)
    z, tau_p, solved = solve_block(block, model, mean, variance)
    of_scale = scale_sums(block.weight, z - tau_p * solved[0] - block.offset, tau_p, *solved[:2])
    solved *= block.weight
    gather = partial(scores.messages, block) if solved.ndim == 3 else block.design.gather
    return np.append(gather(solved), of_scale), solved[-1].copy()


@np.errstate(all="ignore")
def block_curvature(block: Block, c: Array, directions: Array) -> Array:
    block = _counted(block)
    if c.ndim == 1:
        return along(block.design.times(directions), c)
    return along(np.array([scores.times(block, d.reshape(-1, len(c))) for d in directions]), c)


@np.errstate(all="ignore")
def _block_summary(
    block: Block, model: Model, mean: Array, variance: Array, stride: int
) -> tuple[list[Array], tuple[float, float]]:
    z, tau_p, (s, *_, c) = solve_block(block, model, mean, variance)
    rows = Rows(block.y, block.weight, z - tau_p * s, tau_p)
    sample = [block.y, stride * block.weight, rows.p, tau_p, held_out_score(rows, s)]
    if stride > 1:
        chosen = np.random.default_rng(0).permutation(len(tau_p))[::stride]
        sample = [values[..., chosen] for values in sample]
    return sample, (
        bethe_row_term(model, *rows),
        along((z - block.offset)[None], block.weight * c)[0, 0],
    )
