"""The rows' half of a GAMP iteration.

Legend: z = Xŵ + offset, τp = X²τw, p = z − τp s; s and τs come from the likelihood at (p, τp);
c = −ds/dz = τs / (1 − τp τs) is the curvature that a weight feels through a row.
"""

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.jit import kernel
from bayes_sparse.inference.engine import Rows
from bayes_sparse.models.compiled import address_of, call
from bayes_sparse.models.formula import Real, formula, maximum, where
from bayes_sparse.structure.problem import Model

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
    solved, out = np.empty((3, len(y))), np.zeros(4)
    for i in range(len(y)):
        s, low, high = guess[i], -1e300, 1e300
        for _ in range(NEWTON_STEPS):
            call(address, y[i], z[i] - tau_p[i] * s, tau_p[i], theta, 0, len(theta), out, 0)
            before = s
            slope: float = max(1 - tau_p[i] * out[2], LEAST_SLOPE)
            s, low, high = newton_step(s, low, high, out[1], slope)
            if (s - before) ** 2 * tau_p[i] <= tol * tol:  # p moved by under tol deviations.
                break
        solved[0, i], solved[1, i], solved[2, i] = s, out[2], out[2] / slope
    return solved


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
