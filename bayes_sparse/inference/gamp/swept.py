"""Swept GAMP: the stable, compiled form of generalised approximate message passing.

The symbols are those of rows.py and sweep.py.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.inference.driver import Info
from bayes_sparse.inference.engine import Rows, State, relative_change
from bayes_sparse.inference.gamp.rows import (
    bethe_row_term,
    bethe_weight_term,
    held_out_score,
    solve_rows,
)
from bayes_sparse.inference.gamp.sweep import TAU_P, R, sweep_dense, sweep_sparse
from bayes_sparse.structure.design import DenseDesign
from bayes_sparse.structure.problem import Model, Problem

SHUFFLED_RUNS = 512


@dataclass(frozen=True)
class SweptState(State):
    z: Array
    s: Array
    pace: Array  # The last three rows of a sweep's `weights`.
    sweeps: int = 0


@dataclass(frozen=True)
class SweptGAMP:
    problem: Problem
    seed: int = 0
    name = "gamp"

    def init(self, model: Model) -> SweptState:
        problem, variance = self.problem, model.starting_variance()
        zeros = np.zeros_like(variance)
        z, tau_p = problem.offset, problem.design.project(zeros, variance)[1]
        rows = Rows(problem.y, problem.weight, z, tau_p)
        return SweptState(
            zeros, variance, zeros, zeros, zeros, rows, z, 0 * z, fresh_pace(len(zeros))
        )

    def step(self, state: SweptState, model: Model) -> tuple[SweptState, Info]:
        problem, design = self.problem, self.problem.design
        s, tau_s, c = solve_rows(model, problem.y, state.z, state.rows.tau_p, state.s, 0.05)
        # The fixed point does not depend on c, so keep it positive, and s / c finite.
        unit = np.sqrt(state.rows.tau_p.mean() + 1 / (np.abs(c).mean() + np.mean(s * s) + 1e-200))
        c = np.maximum(c, (1e-6 * np.abs(s) + 1e-100 / unit) / unit)
        residual = s / c
        row_fields = (residual, problem.weight * c, problem.weight * tau_s, state.rows.tau_p)
        weights = np.empty((8, len(state.mean)))
        weights[0], weights[1], weights[5:] = state.mean, state.variance, state.pace
        priors = model.ungrouped(state.h, state.A).packed
        variance_damping = variance_pace(state.sweeps)
        settings = (self._order(state.sweeps), priors, model.max_sum, variance_damping)
        if isinstance(design, DenseDesign):
            rows = np.stack(row_fields)
            sweep_dense(design.columns, *settings, rows, weights)
        else:
            rows = np.column_stack(row_fields).T
            stored = (design.starts, design.rows, design.values, design.centre)
            sweep_sparse(*stored, *settings, rows.T, weights)
        mean, variance, inclusion, h, A, step, variance_step, _ = weights
        energy = problem.column_energy
        counted = 0 * variance_step if model.max_sum else variance_step  # The optimum ignores τw.
        change = relative_change(energy, mean, variance, step, counted)
        z, tau_p, s = state.z + residual - rows[R], np.maximum(rows[TAU_P], 0), c * rows[R]
        if not np.isfinite(change):
            return state, {"change": np.nan}
        cavities = Rows(problem.y, problem.weight, z - tau_p * s, tau_p)
        moments = (mean, variance, inclusion, h, A)
        return SweptState(*moments, cavities, z, s, weights[5:], state.sweeps + 1), {
            "change": change
        }

    def resume(self, state: SweptState, model: Model) -> SweptState:
        return replace(state, pace=fresh_pace(len(state.mean)), sweeps=0)

    def stretch(self, state: SweptState, factor: float) -> SweptState:
        offset, rows = self.problem.offset, state.rows
        z, s = offset + factor * (state.z - offset), state.s / factor
        tau_p = factor**2 * rows.tau_p
        rows = rows._replace(p=z - tau_p * s, tau_p=tau_p)
        mean, variance = factor * state.mean, factor**2 * state.variance
        return replace(state, mean=mean, variance=variance, z=z, s=s, rows=rows)

    def held_out(self, state: SweptState, model: Model) -> Rows:
        return state.rows._replace(p=held_out_score(state.rows, state.s))

    def curvature_along_mean(self, state: SweptState, model: Model) -> float:
        problem = self.problem
        c = solve_rows(model, problem.y, state.z, state.rows.tau_p, state.s, 0.05)[2]
        return float((problem.weight * np.maximum(c, 0)) @ (state.z - problem.offset) ** 2)

    def log_evidence(self, state: SweptState, model: Model) -> float:
        return bethe_weight_term(model, state.h, state.A) + bethe_row_term(model, *state.rows)

    def _order(self, sweep: int) -> Array:
        """A new random order each sweep. Many columns go in short runs, which spares the cache."""
        n = self.problem.design.shape[1]
        length = -(-n // SHUFFLED_RUNS)
        runs = np.random.default_rng([self.seed, sweep]).permutation(-(-n // length))
        order = (length * runs[:, None] + np.arange(length)).ravel()
        return order[order < n]


def variance_pace(iteration: int) -> float:
    """How much of its step τw takes.

    Very sparse priors set off cycles between ŵ and τw, which die out when τw is the slower. Easy
    problems finish before the slowing starts.
    """
    return float(np.interp(iteration, [8, 20, 40], [1, 0.5, 0.25]))


def fresh_pace(n: int) -> Array:
    """The last steps in ŵ and τw, and the damping, of n weights that have not moved yet."""
    return np.repeat([[0.0], [0.0], [1.0]], n, axis=1)
