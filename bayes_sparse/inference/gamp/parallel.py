"""GAMP with every weight updated at once, for accelerators and clusters.

It has the swept form's fixed points. Plain parallel steps diverge on correlated columns, so each
step is the best mix of the new direction and the last step under the local quadratic model, as
in conjugate gradients. The symbols are those of rows.py and sweep.py.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.wording import option
from bayes_sparse.inference.driver import Info
from bayes_sparse.inference.engine import Rows, State, relative_change
from bayes_sparse.inference.gamp.rows import bethe_weight_term
from bayes_sparse.inference.gamp.sweep import next_damping, reachable_variance
from bayes_sparse.inference.gamp.swept import fresh_pace, variance_pace
from bayes_sparse.structure.model import Model

PATIENCE = 15
NO_ROWS = Rows(*np.zeros((4, 0)))


class RowSummary(NamedTuple):
    rows: Rows  # All of them, or a sample whose weights stand for all.
    held_out_p: Array
    bethe_term: float
    curvature_along_mean: float


class RowSource(Protocol):
    """The rows, wherever they are kept. Their answers depend on (ŵ, τw) alone."""

    @property
    def column_energy(self) -> Array: ...

    def messages(self, model: Model, mean: Array, variance: Array) -> tuple[Array, Any]:
        """g, A, C and the two `scale_sums` as one vector, and a handle to each row's c."""

    def curvature(self, handle: Any, directions: Array) -> Array:
        """D Xᵀ diag(c) X Dᵀ, for two directions D."""

    def summary(self, model: Model, mean: Array, variance: Array) -> RowSummary: ...


@dataclass(frozen=True)
class ParallelState(State):
    last_step: Array
    pace: Array
    iterations: int = 0
    scale_sums: tuple[float, float] = (0.0, 0.0)
    summaries: list[tuple[Model, RowSummary]] = field(default_factory=list, init=False)

    def scale_score(self, model: Model, offset: Array) -> tuple[float, float]:
        return self.scale_sums


@dataclass(frozen=True)
class ParallelGAMP:
    source: RowSource
    reports_rows: bool = False  # Only learning a likelihood's parameters needs them every step.
    name = "gamp"

    def init(self, model: Model) -> ParallelState:
        if model.max_sum and not model.likelihood.smooth:
            raise UnsupportedModel(
                f"max-sum with {type(model.likelihood).__name__} runs only on the compiled back "
                "end, since its loss has a corner. Use Logistic, or "
                f"{option('mode', 'sum-product')}."
            )
        variance = model.starting_variance()
        zeros = np.zeros_like(variance)
        return ParallelState(
            zeros, variance, zeros, zeros, zeros, NO_ROWS, zeros, fresh_pace(len(zeros))
        )

    def step(self, state: ParallelState, model: Model) -> tuple[ParallelState, Info]:
        sums, handle = self.source.messages(model, state.mean, state.variance)
        g, A, C = sums[:-2].reshape(3, -1)
        A = np.maximum(A, 0)
        h = A * state.mean + g
        _, target, variance, inclusion = model.denoise(h, A)
        slope, felt = variance, A
        variance = reachable_variance(variance, state.variance, C, model.max_sum)
        if model.max_sum:
            _, target, slope, inclusion = model.denoise(C * state.mean + g, C)
            slope, felt = np.where(slope > 0, slope, 1 / C), C
        slope = np.maximum(slope, 1e-9 / (C + 1e-100))
        stiffness = np.maximum(1, 1 + slope * (C - felt))
        direction = (target - state.mean) / stiffness
        variance_step = variance - state.variance
        counted = 0 * variance_step if model.max_sum else variance_step
        energy = np.repeat(self.source.column_energy, model.likelihood.n_scores)
        change = relative_change(energy, target, variance, direction, counted)
        if not np.isfinite(change):
            return state, {"change": np.nan}
        damping = next_damping(state.pace[2], direction, state.pace[0], counted, state.pace[1])
        pace = np.stack([direction, counted, damping])
        if state.iterations > PATIENCE and not model.max_sum:
            # A few long rows can flip many inclusions at once, swamping the rest of the direction.
            reach = np.sqrt(state.variance) * max(0.1, (PATIENCE / state.iterations) ** 2 * 3)
            direction = np.clip(direction, -reach, reach)
        directions = damping * np.stack([direction, state.last_step])
        curvature = self.source.curvature(handle, directions)
        curvature += (directions * np.maximum(1 / slope - felt, 0)) @ directions.T
        step = _best_mix(curvature, directions @ (direction * stiffness / slope)) @ directions
        mean = state.mean + step
        if model.max_sum:  # Momentum would carry a weight through 0 rather than leave it there.
            mean[(target == 0) & ((mean * state.mean <= 0) | (change < 1e-3))] = 0
        variance = state.variance + damping * variance_pace(state.iterations) * variance_step
        rows = self.source.summary(model, mean, variance).rows if self.reports_rows else NO_ROWS
        moments = (mean, variance, inclusion, h, A)
        progress = (mean - state.mean, pace, state.iterations + 1, tuple(sums[-2:]))
        return ParallelState(*moments, rows, *progress), {"change": change}

    def resume(self, state: ParallelState, model: Model) -> ParallelState:
        return replace(
            state, last_step=0 * state.mean, pace=fresh_pace(len(state.mean)), iterations=0
        )

    def stretch(self, state: ParallelState, factor: float) -> ParallelState:
        return replace(state, mean=factor * state.mean, variance=factor**2 * state.variance)

    def held_out(self, state: ParallelState, model: Model) -> Rows:
        summary = self._summary(state, model)
        return summary.rows._replace(p=summary.held_out_p)

    def curvature_along_mean(self, state: ParallelState, model: Model) -> float:
        return self._summary(state, model).curvature_along_mean

    def log_evidence(self, state: ParallelState, model: Model) -> float:
        return self._summary(state, model).bethe_term + bethe_weight_term(model, state.h, state.A)

    def _summary(self, state: ParallelState, model: Model) -> RowSummary:
        """One pass over the rows answers every question about a finished run."""
        if not (state.summaries and state.summaries[0][0] is model):
            state.summaries[:] = [(model, self.source.summary(model, state.mean, state.variance))]
        return state.summaries[0][1]


def _best_mix(curvature: Array, gradient: Array) -> Array:
    """The minimum of the quadratic model over both directions, kept short and forward."""
    (along, cross), (_, last) = curvature
    determinant = along * last - cross**2
    momentum = 0.0
    if determinant > 1e-10 * along * last:
        momentum = np.clip((along * gradient[1] - cross * gradient[0]) / determinant, 0, 0.95)
    return np.array([np.clip((gradient[0] - cross * momentum) / (along + 1e-300), 0, 1), momentum])
