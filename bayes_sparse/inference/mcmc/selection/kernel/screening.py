"""The quadratic's Bayes factors for many features at once, which is most of the rows' work.

Dense single columns are kept in float32 tiles, in the order of visiting, so that one vector
instruction serves TILE of them.
"""

import numpy as np

from bayes_sparse._runtime import lanes
from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Singles, at
from bayes_sparse.inference.costs import MATRIX_PRODUCT, SPECIAL_FUNCTION
from bayes_sparse.inference.mcmc.parts.vectors import fill
from bayes_sparse.inference.mcmc.selection.kernel.prior import prior_log_odds, slab_variance
from bayes_sparse.inference.mcmc.selection.kernel.proposals import screen
from bayes_sparse.inference.mcmc.selection.kernel.records import (
    TILE,
    ChainRecord,
    Replica,
    RowFrame,
)
from bayes_sparse.inference.mcmc.selection.kernel.rows import view_all


@routine
def _tile_sums(tile: Singles, g: Singles, h: Singles, count: int, sums: Singles) -> None:
    """For each column of a tile (count, TILE): Σ x g in the first TILE sums, and then Σ x² h."""
    x = lanes.load(tile, 0, TILE)
    gradients, curvatures = x * g[0], x * x * h[0]
    for i in range(1, count):
        x = lanes.load(tile, i * TILE, TILE)
        gradients, curvatures = gradients + x * g[i], curvatures + x * x * h[i]
    lanes.store(sums, 0, gradients)
    lanes.store(sums, TILE, curvatures)


@routine
def round_frame(chain: ChainRecord, state: Replica, frame: RowFrame) -> None:
    """Prepare a frame's derivatives for `screen_run`, in units of a typical weight."""
    screening, size = chain.screening, chain.rows.K * chain.rows.M
    for part in range(2 if screening.unit else 0):
        source = frame.curvature if part else frame.gradient
        target = at(screening.rounded, part * size)
        factor = state.inverse_temperature * screening.unit * (screening.unit if part else 1.0)
        for i in range(size):
            x = factor * source[i]
            target[i] = x if abs(x) > 1e-20 else 0.0  # Subnormal numbers are slow.


@routine
def screen_run(
    chain: ChainRecord, state: Replica, frame: RowFrame, start: int, count: int, to: int
) -> None:
    """Screen `count` features of the schedule from `start`, a tile's first, into entry `to`."""
    rows, prior, screening = chain.rows, chain.prior, chain.screening
    order = at(chain.schedule.order, start)
    exponents, factors = at(screening.exponents, to), at(screening.factors, to)
    if not screening.unit:
        view_all(rows)
        for c in range(count):
            exponent, factors[c] = screen(rows, prior, state, frame, order[c])
            exponents[c] = exponent + prior_log_odds(prior, state, order[c])
        return
    M, K, sums, variances = rows.M, rows.K, screening.sums, screening.variances
    fill(factors, 1.0, count)
    for first in range(0, count, TILE):
        size, f = min(TILE, count - first), order[first]
        exponent, factor = at(exponents, first), at(factors, first)
        fill(exponent, prior_log_odds(prior, state, f), size)
        fill(variances, slab_variance(prior, state, f) / screening.unit**2, size)
        for c in range(0 if screening.has_one_prior else size):
            exponent[c] = prior_log_odds(prior, state, order[first + c])
            variances[c] = slab_variance(prior, state, order[first + c]) / screening.unit**2
        for k in range(K):
            g, h = at(screening.rounded, k * M), at(screening.rounded, (K + k) * M)
            _tile_sums(at(screening.tiles, (start + first) * M), g, h, M, sums)
            for c in range(size):
                gradient, narrowing = np.float64(sums[c]), 1 + sums[TILE + c] * variances[c]
                exponent[c] += 0.5 * gradient * gradient * variances[c] / narrowing
                factor[c] *= narrowing
        rows.work[0] += TILE * (K * M * MATRIX_PRODUCT + 2 * SPECIAL_FUNCTION)
