"""Expectation propagation with a full covariance.

Weight j has a site exp(b w − a w²/2) and row i a site exp(d z − c z²/2). The priors' and
likelihoods' formulas are GAMP's, called on exact cavities.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.wording import option
from bayes_sparse.inference.driver import Info
from bayes_sparse.inference.engine import Rows, State, relative_change, turn
from bayes_sparse.inference.ep.gaussian import Joint, multiply_sites
from bayes_sparse.posterior.posterior import Covariance
from bayes_sparse.structure.block import Block
from bayes_sparse.structure.model import Model
from bayes_sparse.structure.regression import Regression


class Stage(NamedTuple):
    site_floor: float  # The least site precision, in units of its cavity's. −1 is no limit.
    most_damping: float
    patience: float  # How many steps may pass with no progress.


# Negative sites make EP accurate, so it starts with no limit on them. A posterior with several
# distant modes may leave it no proper fixed point. It then goes on under the next stage's limit.
STAGES = (
    Stage(-1.0, 0.9, 7),
    Stage(-0.25, 0.7, 7),
    Stage(0.01, 0.7, 10),
    Stage(0.25, 0.5, 40),
    Stage(0.5, 0.25, np.inf),
)
FIRST_UNRELIABLE_STAGE = 3  # Fits that get this far mostly fail a comparison with MCMC.
HALVINGS = 4


class Sites(NamedTuple):
    a: Array
    b: Array
    c: Array
    d: Array


class Pace(NamedTuple):
    stage: int
    damping: float
    last_step: Array
    best_change: float = np.inf
    stalled: int = 0


@dataclass(frozen=True)
class EPState(State):
    sites: Sites
    joint: Joint
    pace: Pace

    def covariance(self) -> Covariance:
        return self.joint.covariance


@dataclass(frozen=True)
class EP:
    block: Block
    name = "ep"

    @staticmethod
    def refusal(regression: Regression, backend: str) -> str | None:
        """Why EP cannot solve this, if it cannot."""
        if regression.model.max_sum:
            return (
                "EP matches posterior moments, and max-sum has no posterior. Use "
                f"{option('engine', 'gamp')}, "
                f"or {option('mode', 'sum-product')}."
            )
        if regression.model.likelihood.n_scores > 1:
            return (
                f"EP has no joint model of the classes. Use {option('multiclass', 'ovr')}, or "
                "another engine."
            )
        if backend == "jax" or regression.data.on_cluster:
            return (
                f"{option('backend', 'jax')} and a Dask array run GAMP only. Use "
                f"{option('engine', 'gamp')} with them."
            )
        return None

    @staticmethod
    def predicted_seconds(rows: int, columns: int) -> float:
        """Of a dozen iterations, on one core."""
        return 12e-9 * (rows * columns * (10 + 0.15 * min(rows, columns)) + 150 * (rows + columns))

    @cached_property
    def X(self) -> Array:
        return self.block.design.filled().T

    def init(self, model: Model) -> EPState:
        block, variance = self.block, model.starting_variance()
        zeros = np.zeros_like(variance)
        tau_p = block.design.project(zeros, variance)[1]
        c, d = _row_sites(model, Rows(block.y, block.weight, block.offset, tau_p), 0.0)
        pace = Pace(0, STAGES[0].most_damping, zeros)
        for _ in range(20):
            with suppress(np.linalg.LinAlgError):
                return self._state(model, Sites(1 / variance, zeros, c, d), pace)
            c, d = c / 1e3, d / 1e3  # Rows with almost no noise can drown the prior in rounding.
        return self._state(
            model, Sites(1 / variance, zeros, np.zeros_like(c), np.zeros_like(d)), pace
        )

    def step(self, state: EPState, model: Model) -> tuple[EPState, Info]:
        stage = STAGES[state.pace.stage]
        info = {"change": np.inf, "damping": 0.0, "site_floor": stage.site_floor}
        moved = None if state.pace.stalled > stage.patience else self._move(state, model)
        if moved:
            return moved[0], info | {"change": moved[1], "damping": moved[0].pace.damping}
        if stage is STAGES[-1]:
            return state, info | {"change": np.nan}
        return replace(state, pace=Pace(state.pace.stage + 1, 0.5, 0 * state.mean)), info

    def _move(self, state: EPState, model: Model) -> tuple[EPState, float] | None:
        """Move the sites toward their targets, halving the step until everything is proper."""
        joint, pace, energy = state.joint, state.pace, self.block.column_energy
        stage = STAGES[pace.stage]
        mean, variance = state.mean, state.variance  # No learner moves a prior under EP.
        # A site far sharper than its cavity would leave the cavity to rounding error.
        variance = np.maximum(variance, 1e-7 / (state.A + 1e-7 * np.abs(state.sites.a)))
        precision = np.maximum(1 / variance, (1 + stage.site_floor) * state.A)
        c, d = _row_sites(model, state.rows, stage.site_floor)
        direction = (
            precision - 1 / joint.variance,
            precision * mean - joint.mean / joint.variance,
            c - state.sites.c,
            d - state.sites.d,
        )
        step = mean - joint.mean
        # With Gaussian priors the step is only rounding error, and its direction means nothing.
        moving = energy @ step**2 > 1e-12 * (energy @ variance)
        reversal = moving and turn(energy, step, pace.last_step) < -0.3
        damping = pace.damping * (0.6 if reversal else 1.15)
        damping = min(max(damping, 0.1), stage.most_damping)
        for _ in range(HALVINGS if stage is not STAGES[-1] else 30):
            sites = Sites(
                *(old + damping * by for old, by in zip(state.sites, direction, strict=True))
            )
            try:
                new = self._state(model, sites, pace)
                # A variance that balloons means a nearly singular joint, which EP rarely leaves.
                if np.all(new.joint.variance < 3 * np.maximum(joint.variance, variance)):
                    break
            except np.linalg.LinAlgError:
                pass
            damping /= 2
        else:
            return None
        shift, growth = new.joint.mean - joint.mean, new.joint.variance - joint.variance
        change = max(
            relative_change(energy, mean, variance, step, 1 / precision - joint.variance),
            relative_change(energy, mean, variance, shift / damping, growth / damping),
        )
        improved = change < 0.9 * pace.best_change
        progress = (change, 0) if improved else (pace.best_change, pace.stalled + 1)
        return replace(new, pace=Pace(pace.stage, damping, step, *progress)), change

    def _state(self, model: Model, sites: Sites, pace: Pace) -> EPState:
        block = self.block
        weight, offset = block.weight, block.offset
        a, b, c, d = sites
        safe = 1e-6 * block.column_energy * (weight @ np.abs(c)) + 1e-12 * np.abs(a) + 1e-300
        joint = multiply_sites(self.X, a, b, weight * c, weight * (d - c * offset), safe)
        A, h = 1 / joint.variance - a, joint.mean / joint.variance - b
        p, tau_p = _without(joint, sites, offset, np.minimum(weight, 1))
        proper = np.all(np.isfinite(tau_p) & (tau_p >= 0)) and np.all(joint.variance > 0)
        if not proper or (pace.stage == 0 and np.any(-1e-7 * np.abs(a) > A)):
            raise np.linalg.LinAlgError("a cavity is improper")
        h, A = h - np.minimum(A, 0) * joint.mean, np.maximum(A, 0)
        _, mean, variance, inclusion = model.denoise(h, A)
        rows = Rows(block.y, weight, p, tau_p)
        return EPState(mean, variance, inclusion, h, A, rows, sites, joint, pace)

    def resume(self, state: EPState, model: Model) -> EPState:
        pace = Pace(0, STAGES[0].most_damping, 0 * state.mean)
        try:
            return self._state(model, state.sites, pace)
        except np.linalg.LinAlgError:
            return self.init(model)

    def stretch(self, state: EPState, factor: float) -> EPState:
        return state  # The sites follow the prior by themselves.

    def held_out(self, state: EPState, model: Model) -> Rows:
        return state.rows

    def curvature_along_mean(self, state: EPState, model: Model) -> float:
        return float((self.block.weight * state.sites.c) @ state.joint.z_mean**2)

    def log_evidence(self, state: EPState, model: Model) -> float:
        """The sites' joint mass, with each site scaled to match its true factor on its cavity."""
        joint, (_, b, c, d) = state.joint, state.sites
        y, weight, p, tau_p = state.rows
        offset = self.block.offset
        total = b @ joint.mean + (weight * (d - c * offset)) @ joint.z_mean - joint.log_determinant
        total += weight @ (offset * (2 * d - c * offset))
        total -= np.sum(np.log(joint.variance) + joint.mean**2 / joint.variance)
        site_mass = (2 * p * d + tau_p * d * d - c * p * p) / (1 + c * tau_p) - np.log1p(c * tau_p)
        total -= weight @ site_mass
        tilted = model.denoise(state.h, state.A)[0].sum() + weight @ model.observe(y, p, tau_p)[0]
        return float(total / 2 + tilted)


def _without(joint: Joint, sites: Sites, offset: Array, copies: Array) -> tuple[Array, Array]:
    """The mean and variance of each row's score, with `copies` of its own site taken out."""
    variance = np.maximum(joint.z_variance, 0)
    remaining = 1 - copies * sites.c * variance
    return (joint.z_mean + offset - copies * sites.d * variance) / remaining, variance / remaining


def _row_sites(model: Model, rows: Rows, floor: float) -> tuple[Array, Array]:
    _, s, tau_s = model.observe(rows.y, rows.p, rows.tau_p)
    c = tau_s / np.maximum(1 - rows.tau_p * tau_s, 1e-12)
    c = np.maximum(c, min(floor, 0) / (rows.tau_p + 1e-300))
    return c, s + c * (rows.p + rows.tau_p * s)
