"""The columns' half of a swept GAMP iteration: one weight at a time (Manoel et al. 2015).

During a sweep each row's s is linear in z: s = c r, where the residual r falls as z rises.
`rows` holds (r, c, τs, τp) for each row. `weights` has rows ŵ, τw, P(w ≠ 0), h and A, then the
last undamped steps in ŵ and τw, and each weight's damping.
For one column, g = Σ x s, A = Σ x² τs and C = Σ x² c.
"""

import numba
import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.jit import kernel
from bayes_sparse.models.compiled import call
from bayes_sparse.models.formula import Real, formula, maximum, minimum, where
from bayes_sparse.structure.problem import PackedPriors

R, CURVATURE, TAU_S, TAU_P = range(4)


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
    return minimum(target, 1e6 / C if max_sum else maximum(4 * current, 10 / C))


@numba.njit(inline="always")
def _update(
    j: int,
    g: float,
    A: float,
    C: float,
    priors: PackedPriors,
    max_sum: bool,
    variance_damping: float,
    weights: Array,
    out: Array,
) -> tuple[float, float]:
    block, table, theta = priors
    b = block[j]
    address, start, length = table[b, 0], table[b, 1] + j * table[b, 2], table[b, 3]
    w, A = weights[0, j], max(A, 0.0)
    h = A * w + g
    call(address, h, A, 0.0, theta, start, length, out, 0)
    variance_step = reachable_variance(out[2], weights[1, j], C, max_sum) - weights[1, j]
    if max_sum:  # The exact minimum along this column of the linearised problem.
        call(address, C * w + g, C, 0.0, theta, start, length, out, 0)
        step = out[1] - w
    else:  # Newton's step, since moving w also moves s.
        step = (out[1] - w) / max(1.0, 1 + out[2] * (C - A))
    damping = next_damping(weights[7, j], step, weights[5, j], variance_step, weights[6, j])
    weights[7, j] = damping
    weights[0, j] += damping * step
    weights[1, j] += damping * variance_damping * variance_step
    weights[2, j], weights[3, j], weights[4, j] = out[3], h, A
    weights[5, j], weights[6, j] = step, variance_step
    return damping * step, damping * variance_damping * variance_step


@kernel
def sweep_dense(
    columns: Array,
    order: Array,
    priors: PackedPriors,
    max_sum: bool,
    variance_damping: float,
    rows: Array,
    weights: Array,
) -> None:
    """Update `weights` (8, N) and `rows` (4, M) in place."""
    r, c, tau_s, tau_p = rows[R], rows[CURVATURE], rows[TAU_S], rows[TAU_P]
    out = np.zeros(4)
    for j in order:
        g = A = C = 0.0
        for i in range(len(r)):
            x = columns[j, i]
            g += x * c[i] * r[i]
            A += x * x * tau_s[i]
            C += x * c[i] * x
        step, variance_step = _update(j, g, A, C, priors, max_sum, variance_damping, weights, out)
        if step != 0 or variance_step != 0:
            for i in range(len(r)):
                x = columns[j, i]
                r[i] -= x * step
                tau_p[i] += x * x * variance_step


@kernel
def sweep_sparse(
    starts: Array,
    indices: Array,
    values: Array,
    centre: Array,
    order: Array,
    priors: PackedPriors,
    max_sum: bool,
    variance_damping: float,
    rows: Array,
    weights: Array,
) -> None:
    """Update `weights` (8, N) and `rows` (M, 4) in place. A row's numbers share a cache line."""
    out = np.zeros(4)
    total_s = total_c = total_tau_s = 0.0
    for i in range(len(rows)):
        total_s += rows[i, CURVATURE] * rows[i, R]
        total_c += rows[i, CURVATURE]
        total_tau_s += rows[i, TAU_S]
    r_shift = tau_p_shift = 0.0  # What centring adds to every row, applied once at the end.
    for j in order:
        first, last, mu = starts[j], starts[j + 1], centre[j]
        g = A = C = x_c = 0.0
        for k in range(first, last):
            x, i = values[k], indices[k]
            g += x * rows[i, CURVATURE] * rows[i, R]
            A += x * (x - 2 * mu) * rows[i, TAU_S]
            C += x * rows[i, CURVATURE] * x
            x_c += x * rows[i, CURVATURE]
        g += r_shift * x_c - mu * total_s
        A += mu * mu * total_tau_s
        C += mu * (mu * total_c - 2 * x_c)
        step, variance_step = _update(j, g, A, C, priors, max_sum, variance_damping, weights, out)
        if step != 0 or variance_step != 0:
            for k in range(first, last):
                x, i = values[k], indices[k]
                rows[i, R] -= x * step
                rows[i, TAU_P] += x * (x - 2 * mu) * variance_step
            r_shift += mu * step
            tau_p_shift += mu * mu * variance_step
            total_s -= (x_c - mu * total_c) * step
    for i in range(len(rows)):
        rows[i, R] += r_shift
        rows[i, TAU_P] += tau_p_shift
