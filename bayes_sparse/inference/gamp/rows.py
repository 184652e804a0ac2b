"""The rows' half of a GAMP iteration.

Legend: z = Xŵ + offset, τp = X²τw, p = z − τp s; s and τs come from the likelihood at (p, τp);
c = −ds/dz = τs / (1 − τp τs) is the curvature that a weight feels through a row.
"""

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.jit import kernel
from bayes_sparse.inference.engine import Rows
from bayes_sparse.models.compiled import BATCH, BENCH_ROWS, OUTPUT, address_of, apply
from bayes_sparse.models.formula import Real, formula, maximum, where
from bayes_sparse.structure.model import Model

NEWTON_STEPS = 40
LEAST_SLOPE = 1e-9


@formula
def newton_step(s: Real, low: Real, high: Real, target: Real, slope: Real) -> tuple[Real, ...]:
    """One step toward s = target(s), kept inside a shrinking bracket (low, high)."""
    low, high = where(target > s, s, low), where(target < s, s, high)
    proposal = s + (target - s) / maximum(slope, LEAST_SLOPE)
    return where((proposal < low) | (proposal > high), 0.5 * (low + high), proposal), low, high


def solve_rows(model: Model, y: Array, z: Array, tau_p: Array, s: Array, tol: float) -> Array:
    """Solve s = s(y, z − τp s, τp) for every row from the guess `s`. Returns rows s, τs and c."""
    if model.max_sum and model.likelihood.smooth:  # The solution is the loss's own derivatives.
        _, s, c = model.observe(y, z, np.zeros_like(z))
        return np.stack([s, c / (1 + tau_p * c), c])
    if model.max_sum:
        # At a corner s is not a function of z. Take one step of the method of multipliers instead.
        tau = 2 * np.sqrt(1 + tau_p)
        return np.stack([model.observe(y, z - tau * s, tau)[1], 1 / (tau + tau_p), 1 / tau])
    address = address_of(model.formula(model.likelihood))
    return _solve_rows(address, model.likelihood.theta(), y, z, tau_p, s, tol)


@kernel
def _solve_rows(
    address: int, theta: Array, y: Array, z: Array, tau_p: Array, guess: Array, tol: float
) -> Array:
    solved, bench = np.empty((3, len(y))), np.ones((BENCH_ROWS, BATCH))
    s, low, high = np.empty(BATCH), np.empty(BATCH), np.empty(BATCH)
    for first in range(0, len(y), BATCH):
        count, at = min(BATCH, len(y) - first), np.uint64(first)
        for k in range(np.uint64(count)):
            s[k], low[k], high[k] = guess[at + k], -1e300, 1e300
            bench[0, k], bench[2, k] = y[at + k], tau_p[at + k]
        for _ in range(NEWTON_STEPS):
            for k in range(np.uint64(count)):
                bench[1, k] = z[at + k] - bench[2, k] * s[k]
            apply((address, 0, 0, len(theta)), theta, bench, count, 0)
            unsettled = 0
            for k in range(count):
                before, slope = s[k], 1 - bench[2, k] * bench[OUTPUT + 2, k]
                target = bench[OUTPUT + 1, k]
                s[k], low[k], high[k] = newton_step(before, low[k], high[k], target, slope)
                unsettled += (s[k] - before) ** 2 * bench[2, k] > tol * tol  # In deviations of p.
            if not unsettled:
                break
        for k in range(np.uint64(count)):
            tau_s = bench[OUTPUT + 2, k]
            solved[0, at + k], solved[1, at + k] = s[k], tau_s
            solved[2, at + k] = tau_s / max(1 - bench[2, k] * tau_s, LEAST_SLOPE)
    return solved


def along(moves: Array, c: Array) -> Array:
    """The rows' curvature between each pair of moves of their scores, from the weighted c."""
    if c.ndim == 2:  # What raises all of a row's scores alike has none.
        moves = moves - ((moves * c).sum(axis=1) / (c.sum(axis=0) + 1e-300))[:, None]
    return (moves * c).reshape(len(moves), -1) @ moves.reshape(len(moves), -1).T


def held_out_score(rows: Rows, s: Array) -> Array:
    """p, allowing for rows that count as less than one copy. At weight 0 it is z."""
    return rows.p + np.maximum(1 - rows.weight, 0) * rows.tau_p * s


def bethe_row_term(model: Model, y: Array, weight: Array, p: Array, tau_p: Array) -> float:
    """The rows' share of the Bethe approximation to the log evidence."""
    log_z, s, _ = model.observe(y, p, tau_p)
    return float(weight @ (log_z + 0.5 * tau_p * np.atleast_2d(s * s).sum(axis=0)))


def bethe_weight_term(model: Model, h: Array, A: Array) -> float:
    """The weights' share: minus each marginal's divergence from its prior."""
    log_z, mean, variance, _ = model.denoise(h, A)
    return float(np.sum(log_z - h * mean + 0.5 * A * (mean**2 + variance)))
