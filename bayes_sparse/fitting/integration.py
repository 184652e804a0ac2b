"""Integrating over a few hyperparameters, on a lattice around their posterior's mode.

This is the grid of Rue, Martino and Chopin (2009, section 3.1), grown outwards from the mode for as
long as the density matters, so that it follows a skewed or curved posterior.
"""

from collections import deque
from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.posterior.posterior import Lattice, Solution
from bayes_sparse.structure.hyperparameters import Hyperparameters

_LIMIT = 30.0  # Positions are logs or logits, so nothing of interest lies beyond this.
_DROP = 6.0  # In nats below the mode.
_SPACING = {1: 0.5, 2: 0.8, 3: 1.25}  # In standard deviations, by dimension.
_MAX_POINTS = {1: 80, 2: 300, 3: 600}
MOST_INTEGRATED = max(_MAX_POINTS)


def find_mode(log_density: Callable[[Array], float], start: Array, axes: Array) -> Array:
    """Climb from `start`, with first steps along the rows of `axes`."""

    def loss(position: Array) -> float:
        value = log_density(position) if np.abs(position).max() < _LIMIT else -np.inf
        return -value if np.isfinite(value) else 1e300

    simplex = np.vstack([start, start - axes])
    options = {"initial_simplex": simplex, "xatol": 0.1, "fatol": 0.05, "maxfev": 60 * len(start)}
    return minimize(loss, start, method="Nelder-Mead", options=options).x


def prior_mode(stated: Hyperparameters) -> Array:
    origin = np.zeros(stated.size)
    if not stated.size:
        return origin
    return find_mode(lambda at: float(stated.log_density(at)), origin, np.eye(stated.size))


def integrate(
    solve: Callable[[Array], tuple[float, Solution]], dimension: int
) -> Lattice[Solution]:
    """`solve` gives the log posterior density of a position on the real line, and a solution."""

    def log_density(position: Array) -> float:
        return solve(position)[0]

    mode, axes = np.zeros(dimension), np.eye(dimension)
    for _ in range(5):  # The simplex stalls on a narrow ridge, until it is given the ridge's axes.
        mode = find_mode(log_density, mode, axes)
        axes = _principal_axes(log_density, mode)
        if log_density(mode) > max(map(log_density, mode + np.vstack([axes, -axes]) / 2)):
            break
    steps = _SPACING[dimension] * axes
    while (lattice := _grow(solve, mode, steps)) is None:
        steps = 1.6 * steps
    return lattice


def _principal_axes(log_density: Callable[[Array], float], mode: Array) -> Array:
    """Rows of one standard deviation each, and never longer than 1.5."""
    top, axes = log_density(mode), 0.05 * np.eye(len(mode))
    for _ in range(4):  # Differences are only as good as their step, so refine it.
        ahead = [log_density(mode + axis) + log_density(mode - axis) - 2 * top for axis in axes]
        hessian = np.diag(ahead)
        for i, j in zip(*np.triu_indices(len(mode), 1), strict=True):
            both = axes[i] + axes[j]
            diagonal = log_density(mode + both) + log_density(mode - both) - 2 * top
            hessian[i, j] = hessian[j, i] = (diagonal - ahead[i] - ahead[j]) / 2
        if not np.isfinite(hessian).all():
            axes = axes / 4
            continue
        curvatures, directions = np.linalg.eigh(-hessian)
        axes = directions.T @ axes / np.sqrt(np.maximum(curvatures, 1e-2))[:, None]
        lengths = np.linalg.norm(axes, axis=1, keepdims=True)
        axes /= np.maximum(lengths / 1.5, 1)
        if curvatures.max() < 3 and (curvatures.min() > 0.1 or lengths.max() > 1.5):
            break
    return axes


def _grow(
    solve: Callable[[Array], tuple[float, Solution]], mode: Array, steps: Array
) -> Lattice[Solution] | None:
    """The lattice with these steps, or None if it would need too many points."""
    dimension = len(mode)
    moves = np.vstack([np.eye(dimension, dtype=int), -np.eye(dimension, dtype=int)])
    waiting, seen = deque([(0,) * dimension]), {(0,) * dimension}
    positions, densities, solutions = [], [-np.inf], []
    while waiting:
        index = np.array(waiting.popleft())
        position = mode + index @ steps
        if np.abs(position).max() > _LIMIT:
            continue
        density, solution = solve(position)
        if not density > max(densities) - _DROP:
            continue
        positions.append(position)
        densities.append(density)
        solutions.append(solution)
        if len(positions) > _MAX_POINTS[dimension]:
            return None
        neighbours = [tuple(row) for row in index + moves if tuple(row) not in seen]
        seen.update(neighbours)
        waiting.extend(neighbours)
    if not positions:
        raise ValueError("The evidence is not finite at any value of the hyperparameters tried.")
    return Lattice(np.array(positions), softmax(densities[1:]), solutions, steps)
