"""The stand-in's Bayes factors for many features at once, which is most of a sampler's work.

Dense single columns are kept in float32 tiles, in the order of visiting, so that one vector
instruction serves TILE of them.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, at
from bayes_sparse.inference.spike_slab.kernel.basics import fill, prior_log_odds, slab_variance
from bayes_sparse.inference.spike_slab.kernel.memory import PER_TILE_ROW, TILE, Replica, Sampler
from bayes_sparse.inference.spike_slab.kernel.proposals import screen

_intrinsic: Any = intrinsic


@_intrinsic
def _tile_sums(_: Any, tile: Any, g: Any, h: Any, count: Any, sums: Any) -> Any:
    """For a tile (count, TILE): Σ x g, then Σ x² h, as 2 × TILE doubles."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        tile, g, h, count, sums = values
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
def prepare(t: Sampler, s: Replica, frame: Floats) -> None:
    """Round a frame's slopes and curvatures for `score`, in units of a typical weight."""
    size, unit, rounded = t.K * t.M * (t.tile_unit != 0), t.tile_unit, t.rounded
    for part in range(2):
        source, factor = at(frame, (1 + part) * size), s.heat * unit ** (1 + part)
        for i in range(size):
            x = factor * source[i]
            rounded[part * size + i] = x if abs(x) > 1e-20 else 0.0  # Subnormal numbers are slow.


@routine
def score(t: Sampler, s: Replica, frame: Floats, start: int, count: int, to: int) -> None:
    """For `count` features from order[start], the odds of entering as exp(exponent) / √factor.

    They go to `exponents` and `factors` from entry `to`. `start` begins a tile.
    """
    exponents, factors, order = at(t.exponents, to), at(t.factors, to), at(t.order, start)
    if not t.tile_unit:
        for c in range(count):
            exponent, factors[c] = screen(t, s, frame, order[c], False)
            exponents[c] = exponent + prior_log_odds(t, s, order[c])
        return
    M, K, sums, variances = t.M, t.K, t.scratch, at(t.scratch, 2 * TILE)
    fill(factors, 1.0, count)
    for first in range(0, count, TILE):
        size, f = min(TILE, count - first), order[first]
        exponent, factor = at(exponents, first), at(factors, first)
        fill(exponent, prior_log_odds(t, s, f), size)
        fill(variances, slab_variance(t, s, f) / t.tile_unit**2, size)
        for c in range(0 if t.has_one_prior else size):
            exponent[c] = prior_log_odds(t, s, order[first + c])
            variances[c] = slab_variance(t, s, order[first + c]) / t.tile_unit**2
        for k in range(K):
            g, h = at(t.rounded, k * M), at(t.rounded, (K + k) * M)
            _tile_sums(at(t.tiles, (start + first) * M), g, h, M, sums)
            for c in range(size):
                narrowing = 1 + sums[TILE + c] * variances[c]
                exponent[c] += 0.5 * sums[c] * sums[c] * variances[c] / narrowing
                factor[c] *= narrowing
        t.work += K * (40.0 + PER_TILE_ROW * M)
