"""Dense rows on JAX's default device, for parallel GAMP."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.precision import double_precision
from bayes_sparse.inference.engine import Rows, scale_sums
from bayes_sparse.inference.gamp.parallel import RowSummary
from bayes_sparse.inference.gamp.rows import (
    LEAST_SLOPE,
    NEWTON_STEPS,
    along,
    bethe_row_term,
    held_out_score,
    newton_step,
)
from bayes_sparse.models.formula import Formula
from bayes_sparse.structure.block import Block
from bayes_sparse.structure.layout import Layout
from bayes_sparse.structure.model import Model


def device_design(X: Array, layout: Layout, rows: Array) -> Any:
    """The design, (M, N). X travels as it is, since a device centres and scales it far faster."""
    with double_precision():
        placed = (rows, layout.columns, layout.centre, layout.scale)
        return _design(jax.device_put(np.asarray(X, float)), *placed, layout.intercept)


@partial(jax.jit, static_argnums=5)
def _design(X: Any, rows: Any, columns: Any, centre: Any, scale: Any, intercept: bool) -> Any:
    chosen = (X[rows[:, None], columns] - centre) / scale
    return jnp.pad(chosen, ((0, 0), (0, int(intercept))), constant_values=1)


@dataclass(frozen=True)
class DeviceBlock(Block):
    """Its design is a `device_design`."""

    @cached_property
    def on_device(self) -> tuple[Any, ...]:
        with double_precision():
            return self.design, *map(jax.device_put, (self.y, self.weight, self.offset))

    @cached_property
    def column_energy(self) -> Array:
        with double_precision():
            return np.array(_squares(self.design, self.weight / self.weight.sum()))

    def _call(self, function: Any, model: Model, mean: Array, variance: Array) -> Any:
        formula, theta = model.formula(model.likelihood), model.likelihood.theta()
        with double_precision():
            return function(formula, model.max_sum, theta, self.on_device, mean, variance)

    def messages(self, model: Model, mean: Array, variance: Array) -> tuple[Array, Any]:
        sums, c = self._call(_messages, model, mean, variance)
        return np.asarray(sums), c

    def curvature(self, handle: Any, directions: Array) -> Array:
        with double_precision():
            return np.array(_curvature(self.on_device[0], handle, directions))

    def summary(self, model: Model, mean: Array, variance: Array) -> RowSummary:
        z, tau_p, s, _, c = map(np.asarray, self._call(_solve_rows, model, mean, variance))
        rows = Rows(self.y, self.weight, z - tau_p * s, tau_p)
        curvature = along((z - self.offset)[None], self.weight * np.maximum(c, 0))[0, 0]
        return RowSummary(rows, held_out_score(rows, s), bethe_row_term(model, *rows), curvature)


@partial(jax.jit, static_argnums=(0, 1))
def _solve_rows(
    formula: Formula, max_sum: bool, theta: Any, data: tuple[Any, ...], mean: Any, variance: Any
) -> tuple[Any, ...]:
    """z, τp, s, τs and c: the array form of `rows.solve_rows`."""
    X, y, _, offset = data
    # Written as sums, products share one pass over X. As matrix products, each would make its own.
    z, tau_p = (X * mean).sum(axis=1) + offset, (X * X * variance).sum(axis=1)
    if max_sum:
        _, s, c = formula(y, z, 0 * z, theta)
        return z, tau_p, s, c / (1 + tau_p * c), c

    def improve(carried: tuple[Any, ...]) -> tuple[Any, ...]:
        count, _, s, low, high, _ = carried
        _, target, tau_s = formula(y, z - tau_p * s, tau_p, theta)
        better, low, high = newton_step(s, low, high, target, 1 - tau_p * tau_s)
        return count + 1, jnp.max((better - s) ** 2 * tau_p), better, low, high, tau_s

    start = (0, jnp.inf, 0 * z, 0 * z - 1e300, 0 * z + 1e300, 0 * z)
    _, _, s, _, _, tau_s = jax.lax.while_loop(
        lambda carried: (carried[0] < NEWTON_STEPS) & (carried[1] > 1e-10), improve, start
    )
    return z, tau_p, s, tau_s, tau_s / jnp.maximum(1 - tau_p * tau_s, LEAST_SLOPE)


@partial(jax.jit, static_argnums=(0, 1))
def _messages(
    formula: Formula, max_sum: bool, theta: Any, data: tuple[Any, ...], mean: Any, variance: Any
) -> tuple[Any, Any]:
    X, _, weight, offset = data
    z, tau_p, s, tau_s, c = _solve_rows(formula, max_sum, theta, data, mean, variance)
    c = weight * jnp.maximum(c, 1e-100)
    of_scale = scale_sums(weight, z - tau_p * s - offset, tau_p, s, tau_s)
    g = (X * (weight * s)[:, None]).sum(axis=0)
    return jnp.hstack([g, _squares(X, weight * tau_s), _squares(X, c), *of_scale]), c


@jax.jit
def _squares(X: Any, weight: Any) -> Any:
    return (X * X * weight[:, None]).sum(axis=0)


@jax.jit
def _curvature(X: Any, c: Any, directions: Any) -> Any:
    moves: Any = jnp.stack([(X * each).sum(axis=1) for each in directions])
    return along(moves, c)
