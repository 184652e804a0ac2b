"""The columns' half of a swept GAMP iteration: one weight at a time (Manoel et al. 2015).

During a sweep each row's s is linear in z: s = c r, where the residual r falls as z rises.
`rows` holds (r, c, τs, τp) for each row. `weights` has rows ŵ, τw, P(w ≠ 0), h and A, then the
last undamped steps in ŵ and τw, and each weight's damping.
For one column, g = Σ x s, A = Σ x² τs and C = Σ x² c.

A weight disturbs the others by at most τw C times their own steps. Most weights of a sparse model
barely do, so neighbours move together, in vector instructions, until that adds up to WEAK.
"""

import numpy as np
from numba.extending import register_jitable

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.jit import REORDER_SUMS, kernel
from bayes_sparse._runtime.lanes import lane, load, load_first, store, store_first, total
from bayes_sparse.models.compiled import BATCH, BENCH_ROWS, VECTOR, apply
from bayes_sparse.models.formula import Real, formula, maximum, minimum, where
from bayes_sparse.structure.model import PackedPriors

R, CURVATURE, TAU_S, TAU_P = range(4)
# Where each row of a batch's flat bench starts: the prior's inputs and outputs, a copy of `weights`
# and the batch's own. Constant distances let the compiler use vector instructions.
H, PRECISION, _, _, MEAN, VARIANCE, INCLUSION = range(0, BENCH_ROWS * BATCH, BATCH)
W, TAU_W, STEP, VARIANCE_STEP, DAMPING, G, FELT, TARGET, MOVE, VARIANCE_MOVE, END = range(
    BENCH_ROWS * BATCH, (BENCH_ROWS + 11) * BATCH, BATCH
)
ONE = np.uint64(1)  # Unsigned indices spare each access a check for a negative one.
WEAK = 0.5

_part = register_jitable(forceinline=True, _nrt=False, fastmath=REORDER_SUMS, error_model="numpy")


@formula
def next_damping(
    damping: Real, step: Real, last_step: Real, variance_step: Real, last_variance_step: Real
) -> Real:
    """A few columns swing back and forth, mostly through τw. Only they need to be slowed."""
    swings = step * last_step < -0.7 * last_step**2
    swings |= variance_step * last_variance_step < -0.7 * last_variance_step**2
    return where(swings, maximum(0.7 * damping, 0.2), minimum(1.25 * damping, 1.0))


@formula
def reachable_variance(target: Real, current: Real, C: Real, max_sum: bool) -> Real:
    """A passing A near 0 makes a heavy-tailed prior's τw explode, so it may only grow gradually.

    In max-sum it would grow for ever while more weights than rows are active.
    """
    return minimum(target, maximum((0 if max_sum else 4) * current, (1e6 if max_sum else 10) / C))


@_part
def _place(bench: Array, k: int, w: float, g: float, A: float, C: float) -> None:
    A = max(A, 0.0)
    bench[H + k], bench[PRECISION + k], bench[G + k], bench[FELT + k] = A * w + g, A, g, C


@_part
def _update(
    first: int,
    count: int,
    priors: PackedPriors,
    max_sum: bool,
    variance_damping: float,
    weights: Array,
    bench: Array,
) -> int:
    """Move as many of the batch's weights as may move together, and return their number."""
    (table, theta), b, N = priors, 0, weights.shape[1]
    while table[b, 4] <= first:
        b += 1
    count = min(count, table[b, 4] - first)
    routine = (table[b, 0], table[b, 1] + first * table[b, 2], table[b, 2], table[b, 3])
    apply(routine, theta, bench, count, 0)
    coupling = 0.0
    for k in range(count - 1):
        coupling += bench[VARIANCE + k] * bench[FELT + k]
        if coupling > WEAK:
            count = k + 1
            break
    for k in range(0, count, VECTOR):
        at, left = first + k, count - k
        for row, place in ((0, W), (1, TAU_W), (5, STEP), (6, VARIANCE_STEP), (7, DAMPING)):
            store(bench, place + k, load_first(weights, row * N + at, left, VECTOR))
        for row, place in ((2, INCLUSION), (3, H), (4, PRECISION)):
            store_first(weights, row * N + at, left, load(bench, place + k, VECTOR))
        store(bench, TARGET + k, load(bench, VARIANCE + k, VECTOR))
    if max_sum:  # The exact minimum along each column of the linearised problem.
        for k in range(count):
            bench[H + k] = bench[FELT + k] * bench[W + k] + bench[G + k]
            bench[PRECISION + k] = bench[FELT + k]
        apply(routine, theta, bench, count, 0)
    for k in range(count if count == 1 else count + -count % VECTOR):
        variance, C, tau_w = bench[TARGET + k], bench[FELT + k], bench[TAU_W + k]
        # Newton's step, since moving w also moves s.
        stiffness = max(1.0, 1 + variance * (C - bench[PRECISION + k]))
        step = (bench[MEAN + k] - bench[W + k]) / stiffness
        variance_step = reachable_variance(variance, tau_w, C, max_sum) - tau_w
        damping = next_damping(
            bench[DAMPING + k], step, bench[STEP + k], variance_step, bench[VARIANCE_STEP + k]
        )
        bench[STEP + k], bench[VARIANCE_STEP + k], bench[DAMPING + k] = step, variance_step, damping
        bench[MOVE + k] = damping * step
        bench[VARIANCE_MOVE + k] = damping * variance_damping * variance_step
        bench[W + k] += bench[MOVE + k]
        bench[TAU_W + k] += bench[VARIANCE_MOVE + k]
    for k in range(0, count, VECTOR):
        for row, place in ((0, W), (1, TAU_W), (5, STEP), (6, VARIANCE_STEP), (7, DAMPING)):
            store_first(weights, row * N + first + k, count - k, load(bench, place + k, VECTOR))
    return count


@kernel
def sweep_dense(
    columns: Array,
    runs: Array,
    length: int,
    priors: PackedPriors,
    max_sum: bool,
    variance_damping: float,
    rows: Array,
    weights: Array,
) -> None:
    """Update `weights` (8, N) and `rows` in place. `rows` is (4, M), padded with zeros."""
    (N, M), pitch = columns.shape, rows.shape[1]
    bench, zero, most = np.ones(END), load(np.zeros(VECTOR), 0, VECTOR), 1
    for run in runs:
        first, end = run * length, min((run + 1) * length, N)
        while first < end:
            count, coupling = 0, 0.0
            while count < min(most, end - first) and not coupling > WEAK:
                j, g, A, C = first + count, zero, zero, zero
                for i in range(0, M, VECTOR):
                    x = load_first(columns, j * M + i, M - i, VECTOR)
                    x_c = x * load(rows, CURVATURE * pitch + i, VECTOR)
                    g, C = g + x_c * load(rows, R * pitch + i, VECTOR), C + x_c * x
                    A = A + x * x * load(rows, TAU_S * pitch + i, VECTOR)
                _place(bench, count, weights[0, j], total(g), total(A), total(C))
                count, coupling = count + 1, coupling + weights[1, j] * total(C)
            count = _update(first, count, priors, max_sum, variance_damping, weights, bench)
            for k in range(count):
                step, variance_step = bench[MOVE + k], bench[VARIANCE_MOVE + k]
                for i in range(0, M * (step != 0 or variance_step != 0), VECTOR):
                    x = load_first(columns, (first + k) * M + i, M - i, VECTOR)
                    store(rows, R * pitch + i, load(rows, R * pitch + i, VECTOR) - x * step)
                    at = TAU_P * pitch + i
                    store(rows, at, load(rows, at, VECTOR) + x * x * variance_step)
            first, most = first + count, min(2 * count + most // 2, BATCH)


@kernel
def sweep_sparse(
    starts: Array,
    indices: Array,
    values: Array,
    centre: Array,
    runs: Array,
    length: int,
    priors: PackedPriors,
    max_sum: bool,
    variance_damping: float,
    rows: Array,
    weights: Array,
) -> None:
    """Update `weights` (8, N) and `rows` (M, 4) in place. A row's numbers share a cache line."""
    bench, x_c, most = np.ones(END), np.zeros(BATCH), 1
    zero = load(x_c, 0, 4)
    total_s = total_c = total_tau_s = 0.0
    for i in range(len(rows)):
        total_s += rows[i, CURVATURE] * rows[i, R]
        total_c += rows[i, CURVATURE]
        total_tau_s += rows[i, TAU_S]
    r_shift = tau_p_shift = 0.0  # What centring adds to every row, applied once at the end.
    for run in runs:
        first, end = run * length, min((run + 1) * length, len(centre))
        while first < end:
            count, coupling = 0, 0.0
            while count < min(most, end - first) and not coupling > WEAK:
                j = np.uint64(first + count)
                mu, g, linear, square = centre[j], 0.0, zero, zero
                for entry in range(starts[j], starts[j + ONE]):
                    x, i = values[entry], indices[entry]
                    g += x * rows[i, CURVATURE] * rows[i, R]
                    product = load(rows, np.uint64(4) * i, 4) * x
                    linear, square = linear + product, square + product * x
                x_c[count] = lane(linear, CURVATURE) - mu * total_c
                g += r_shift * lane(linear, CURVATURE) - mu * total_s
                A = lane(square, TAU_S) + mu * (mu * total_tau_s - 2 * lane(linear, TAU_S))
                C = lane(square, CURVATURE) - mu * (x_c[count] + lane(linear, CURVATURE))
                _place(bench, count, weights[0, j], g, A, C)
                count, coupling = count + 1, coupling + weights[1, j] * C
            count = _update(first, count, priors, max_sum, variance_damping, weights, bench)
            for k in range(count):
                j, step, variance_step = (
                    np.uint64(first + k),
                    bench[MOVE + k],
                    bench[VARIANCE_MOVE + k],
                )
                if step != 0 or variance_step != 0:
                    mu = centre[j]
                    for entry in range(starts[j], starts[j + ONE]):
                        x, i = values[entry], indices[entry]
                        rows[i, R] -= x * step
                        rows[i, TAU_P] += x * (x - 2 * mu) * variance_step
                    r_shift += mu * step
                    tau_p_shift += mu * mu * variance_step
                    total_s -= x_c[k] * step
            first, most = first + count, min(2 * count + most // 2, BATCH)
    for i in range(len(rows)):
        rows[i, R] += r_shift
        rows[i, TAU_P] += tau_p_shift
