"""The quadratic's Bayes factors for many features at once, which is most of the rows' work.

Dense single columns are kept in float32 tiles, in the order of visiting, so that one vector
instruction serves TILE of them.
"""

from functools import partial
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import at, bare_pointer
from bayes_sparse.inference.costs import MATRIX_PRODUCT, SPECIAL_FUNCTION
from bayes_sparse.inference.mcmc.selection.kernel.prior import prior_log_odds, slab_variance
from bayes_sparse.inference.mcmc.selection.kernel.proposals import screen
from bayes_sparse.inference.mcmc.selection.kernel.records import TILE, Chain, Frame, Scores, State
from bayes_sparse.inference.mcmc.selection.kernel.rows import view_all
from bayes_sparse.inference.mcmc.selection.kernel.vectors import fill

_intrinsic: Any = intrinsic


@_intrinsic
def _tile_sums(_: Any, tile: Any, g: Any, h: Any, count: Any, sums: Any) -> Any:
    """For a tile (count, TILE): Σ x g, then Σ x² h, as 2 × TILE doubles."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        tile, g, h, count, sums = map(partial(bare_pointer, builder), signature.args, values)
        single, double = (ir.VectorType(kind, TILE) for kind in (ir.FloatType(), ir.DoubleType()))
        lanes = ir.Constant(ir.VectorType(ir.IntType(32), TILE), None)
        totals = [cgutils.alloca_once_value(builder, ir.Constant(single, None)) for _ in range(2)]
        with cgutils.for_range(builder, count) as loop:
            row = builder.gep(builder.bitcast(tile, single.as_pointer()), [loop.index])
            x = builder.load(row, align=4)
            for total, factors, power in zip(totals, (g, h), (x, builder.fmul(x, x)), strict=True):
                factor = builder.load(builder.gep(factors, [loop.index]))
                spread = builder.insert_element(
                    ir.Constant(single, None), factor, ir.IntType(32)(0)
                )
                term = builder.fmul(
                    power, builder.shuffle_vector(spread, spread, lanes), flags=["contract"]
                )
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        for k, total in enumerate(totals):
            target = builder.gep(builder.bitcast(sums, double.as_pointer()), [ir.IntType(64)(k)])
            builder.store(builder.fpext(builder.load(total), double), target, align=8)
        return context.get_dummy_value()

    return numba.void(tile, g, h, numba.int64, sums), generate


@routine
def round_frame(scores: Scores, frame: Frame, heat: float, size: int) -> None:
    """Prepare a frame's slopes and curvatures for `score`, in units of a typical weight."""
    for part in range(2 if scores.unit else 0):
        source, target = frame.curvature if part else frame.slope, at(scores.rounded, part * size)
        factor = heat * scores.unit * (scores.unit if part else 1.0)
        for i in range(size):
            x = factor * source[i]
            target[i] = x if abs(x) > 1e-20 else 0.0  # Subnormal numbers are slow.


@routine
def score(chain: Chain, state: State, frame: Frame, start: int, count: int, to: int) -> None:
    """Score `count` features of the schedule from `start`, which begins a tile, into entry `to`."""
    rows, prior, scores, order = (
        chain.rows,
        chain.prior,
        chain.scores,
        at(chain.schedule.order, start),
    )
    exponents, factors = at(scores.exponents, to), at(scores.factors, to)
    if not scores.unit:
        view_all(rows)
        for c in range(count):
            exponent, factors[c] = screen(rows, prior, state, frame, order[c])
            exponents[c] = exponent + prior_log_odds(prior, state, order[c])
        return
    M, K, sums, variances = rows.M, rows.K, scores.sums, scores.variances
    fill(factors, 1.0, count)
    for first in range(0, count, TILE):
        size, f = min(TILE, count - first), order[first]
        exponent, factor = at(exponents, first), at(factors, first)
        fill(exponent, prior_log_odds(prior, state, f), size)
        fill(variances, slab_variance(prior, state, f) / scores.unit**2, size)
        for c in range(0 if scores.has_one_prior else size):
            exponent[c] = prior_log_odds(prior, state, order[first + c])
            variances[c] = slab_variance(prior, state, order[first + c]) / scores.unit**2
        for k in range(K):
            slope, curvature = at(scores.rounded, k * M), at(scores.rounded, (K + k) * M)
            _tile_sums(at(scores.tiles, (start + first) * M), slope, curvature, M, sums)
            for c in range(size):
                narrowing = 1 + sums[TILE + c] * variances[c]
                exponent[c] += 0.5 * sums[c] * sums[c] * variances[c] / narrowing
                factor[c] *= narrowing
        rows.work[0] += TILE * (K * M * MATRIX_PRODUCT + 2 * SPECIAL_FUNCTION)
