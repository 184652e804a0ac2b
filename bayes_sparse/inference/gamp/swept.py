"""Swept GAMP: the stable, compiled form of generalised approximate message passing.

The symbols are those of rows.py and sweep.py.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.jit import kernel
from bayes_sparse._runtime.lanes import aligned_zeros
from bayes_sparse.inference.driver import Info
from bayes_sparse.inference.engine import Rows, State, relative_change
from bayes_sparse.inference.gamp.rows import (
    bethe_row_term,
    bethe_weight_term,
    held_out_score,
    solve_rows,
)
from bayes_sparse.inference.gamp.sweep import (
    CURVATURE,
    TAU_P,
    TAU_S,
    R,
    sweep_dense,
    sweep_sparse,
)
from bayes_sparse.models.compiled import VECTOR
from bayes_sparse.structure.block import Block
from bayes_sparse.structure.model import Model

RUNS = 64  # Neighbours are visited in runs, which spares the cache, and these in a random order.


@dataclass(frozen=True)
class SweptState(State):
    z: Array
    s: Array
    pace: Array  # The last three rows of a sweep's `weights`.
    sweeps: int = 0


@dataclass(frozen=True)
class SweptGAMP:
    block: Block
    seed: int = 0
    name = "gamp"

    def init(self, model: Model) -> SweptState:
        block, variance = self.block, model.starting_variance()
        zeros = np.zeros_like(variance)
        z, tau_p = block.offset, block.design.project(zeros, variance)[1]
        rows = Rows(block.y, block.weight, z, tau_p)
        return SweptState(
            zeros, variance, zeros, zeros, zeros, rows, z, 0 * z, fresh_pace(len(zeros))
        )

    def step(self, state: SweptState, model: Model) -> tuple[SweptState, Info]:
        block, design = self.block, self.block.design
        N, is_dense = design.shape[1], bool(len(design.dense))
        solved = solve_rows(model, state.rows.y, state.z, state.rows.tau_p, state.s, 0.05)
        M = len(block.y)
        table = aligned_zeros((4, M + -M % VECTOR) if is_dense else (M, 4))
        places = (table.ravel(), table.shape[1], 1) if is_dense else (table.ravel(), 1, 4)
        _linearise(solved, state.rows.tau_p, block.weight, *places)
        weights = np.empty((8, N))
        weights[0], weights[1], weights[5:] = state.mean, state.variance, state.pace
        priors, length = model.ungrouped(state.h, state.A).packed, -(-N // RUNS)
        runs = _shuffled(-(-N // length), self.seed, state.sweeps)
        settings = (runs, length, priors, model.max_sum, variance_pace(state.sweeps))
        if is_dense:
            sweep_dense(design.dense, *settings, table, weights)
        else:
            sweep_sparse(*design.compressed, *settings, table, weights)
        mean, variance, inclusion, h, A, step, variance_step, _ = weights
        energy = block.column_energy
        counted = 0 * variance_step if model.max_sum else variance_step  # The optimum ignores τw.
        change = relative_change(energy, mean, variance, step, counted)
        z, tau_p, s, p = _moved(solved, state.z, *places)
        if not np.isfinite(change):
            return state, {"change": np.nan}
        cavities = Rows(state.rows.y, block.weight, p, tau_p)
        moments = (mean, variance, inclusion, h, A)
        return SweptState(*moments, cavities, z, s, weights[5:], state.sweeps + 1), {
            "change": change
        }

    def resume(self, state: SweptState, model: Model) -> SweptState:
        return replace(state, pace=fresh_pace(len(state.mean)), sweeps=0)

    def stretch(self, state: SweptState, factor: float) -> SweptState:
        offset, (y, weight, _, tau_p) = self.block.offset, state.rows
        z, s, tau_p = offset + factor * (state.z - offset), state.s / factor, factor**2 * tau_p
        moments = (factor * state.mean, factor**2 * state.variance, state.inclusion)
        rows = Rows(y, weight, z - tau_p * s, tau_p)
        return SweptState(*moments, state.h, state.A, rows, z, s, state.pace, state.sweeps)

    def held_out(self, state: SweptState, model: Model) -> Rows:
        return state.rows._replace(p=held_out_score(state.rows, state.s))

    def curvature_along_mean(self, state: SweptState, model: Model) -> float:
        block = self.block
        c = solve_rows(model, state.rows.y, state.z, state.rows.tau_p, state.s, 0.05)[2]
        return float((block.weight * np.maximum(c, 0)) @ (state.z - block.offset) ** 2)

    def log_evidence(self, state: SweptState, model: Model) -> float:
        return bethe_weight_term(model, state.h, state.A) + bethe_row_term(model, *state.rows)


@kernel
def _linearise(
    solved: Array, tau_p: Array, weight: Array, table: Array, by_field: int, by_row: int
) -> None:
    """Fill a sweep's table of rows, and put r in place of s in `solved`.

    The fixed point does not depend on c, so it is kept positive, and r finite.
    """
    precision = spread = 0.0
    for i in range(len(tau_p)):
        precision += abs(solved[2, i]) + solved[0, i] ** 2
        spread += tau_p[i]
    unit = np.sqrt(spread / len(tau_p) + 1 / (precision / len(tau_p) + 1e-200))
    for i in range(len(tau_p)):
        c = solved[2, i] = max(solved[2, i], (1e-6 * abs(solved[0, i]) + 1e-100 / unit) / unit)
        solved[0, i] /= c
        at = i * by_row
        table[at + R * by_field], table[at + TAU_P * by_field] = solved[0, i], tau_p[i]
        table[at + CURVATURE * by_field] = weight[i] * c
        table[at + TAU_S * by_field] = weight[i] * solved[1, i]


@kernel
def _moved(solved: Array, z: Array, table: Array, by_field: int, by_row: int) -> Array:
    """z, τp, s and p after a sweep."""
    after = np.empty((4, len(z)))
    for i in range(len(z)):
        r, tau_p = table[i * by_row + R * by_field], max(table[i * by_row + TAU_P * by_field], 0.0)
        moved, s = z[i] + solved[0, i] - r, solved[2, i] * r
        after[0, i], after[1, i], after[2, i], after[3, i] = moved, tau_p, s, moved - tau_p * s
    return after


@kernel
def _shuffled(n: int, seed: int, sweep: int) -> Array:
    """A new order for each sweep. Seeding one of NumPy's generators takes as long as a sweep."""
    order, state = np.zeros(n, np.int64), np.uint64(seed) << np.uint64(32) ^ np.uint64(sweep)
    for k in range(n):
        state = (state ^ state >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9) + np.uint64(1)
        other = np.int64(state >> np.uint64(33)) % (k + 1)
        order[k] = order[other]
        order[other] = k
    return order


def variance_pace(iteration: int) -> float:
    """How much of its step τw takes.

    Very sparse priors set off cycles between ŵ and τw, which die out when τw is the slower. Easy
    problems finish before the slowing starts.
    """
    return min(1.0, max(1 - (iteration - 8) / 24, 0.5 - (iteration - 20) / 80, 0.25))


def fresh_pace(n: int) -> Array:
    """The last steps in ŵ and τw, and the damping, of n weights that have not moved yet."""
    return np.repeat([[0.0], [0.0], [1.0]], n, axis=1)


@dataclass(frozen=True)
class ProfiledGAMP(SweptGAMP):
    """For rows that are independent given something that they share, such as a baseline hazard.

    That is refitted before each sweep, and reaches the rows' formula through their y.
    """

    def step(self, state: SweptState, model: Model) -> tuple[SweptState, Info]:
        before, weight = state.rows.y, self.block.weight
        y = _refitted(state, model)[0]
        state, info = super().step(replace(state, rows=state.rows._replace(y=y)), model)
        moved = np.average(abs(y - before) / (abs(y) + abs(before) + 1e-300), weights=weight)
        return state, {"change": float(np.maximum(info["change"], moved))}

    def log_evidence(self, state: SweptState, model: Model) -> float:
        return super().log_evidence(state, model) + _refitted(state, model)[1]


def _refitted(state: SweptState, model: Model) -> tuple[Array, float]:
    y, weight, p, tau_p = state.rows
    return model.likelihood.refitted(y, weight, model.observe(y, p, tau_p)[1])
