"""Log densities known only by their values, and their moments under a Gaussian pull.

A table is a flat array: G nodes, the log density at each, and its slope at each. Between nodes it
is a cubic, and outside them the density is 0. Tabulated priors and likelihoods both use it.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.special import expit

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.jit import kernel

# Maps points of shape (any, R) to R separate log densities, one for each column.
LogDensity: TypeAlias = Callable[[Array], Array]

SEARCH_POINTS = 64
_IMPOSSIBLE = -1e12
_NEGLIGIBLE = 30.0  # In nats below the peak.
_REACH = 1e7  # In widths from the centre.
_GAUSS_POINTS, _GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(4)


def tabulate(
    log_density: LogDensity, count: int, low: Array | float = -np.inf, high: Array | float = np.inf
) -> Array:
    """Tables of shape (count, 3G) for densities on (low, high), refined until they are accurate.

    The nodes crowd around each density's peak or, if it is monotone, its shoulder.
    """
    bounded = bool(np.isfinite(low).all() or np.isfinite(high).all())

    def values_at(x: Array) -> Array:
        values = np.nan_to_num(log_density(x), nan=_IMPOSSIBLE, posinf=_IMPOSSIBLE)
        return np.maximum(values, _IMPOSSIBLE)

    def unbounded(t: Array) -> Array:
        if not bounded:
            return values_at(t)
        t = np.clip(t, -40, 40)
        return values_at(constrain(t, low, high)) + log_jacobian(t, low, high)

    centre, width = _locate(unbounded, count)
    span = np.arcsinh((30 / width) if bounded else np.full(count, _REACH))
    for cells in (512 if count == 1 else 256, 1024, 4096):  # A shared table can afford more.
        t = centre + width * np.sinh(np.linspace(-1, 1, 2 * cells + 1)[:, None] * span)
        x = np.sort(constrain(t, low, high), axis=0)
        values = values_at(x)
        if (values.max(axis=0) <= _IMPOSSIBLE).any():
            break
        tables = _with_slopes(x[::2], values[::2])
        if _worst_error(tables, x[1::2].T.copy(), values[1::2].T.copy()) < 2e-3:
            return tables
    raise UnsupportedModel("has a density that is too rough to integrate numerically")


def constrain(t: Array, low: Array | float, high: Array | float) -> Array:
    """Map the real line onto (low, high), where either bound may be infinite."""
    below, above = np.isfinite(low).all(), np.isfinite(high).all()
    if below and above:
        return low + (high - low) * expit(t)
    if below or above:
        distance = np.exp(np.minimum(t, 300))
        return low + distance if below else high - distance
    return t


def log_jacobian(t: Array, low: Array | float, high: Array | float) -> Array:
    """The log of the slope of `constrain`."""
    below, above = np.isfinite(low).all(), np.isfinite(high).all()
    if below and above:
        return np.log(high - low) - np.logaddexp(0, t) - np.logaddexp(0, -t)
    return np.asarray(t if below or above else 0 * t)


def in_chunks(log_density: LogDensity) -> LogDensity:
    """Call `log_density` with one number of points only, so that JAX compiles it once."""

    def chunked(points: Array) -> Array:
        padded = np.pad(points, ((0, -len(points) % SEARCH_POINTS), (0, 0)), mode="edge")
        chunks = np.split(padded, len(padded) // SEARCH_POINTS)
        return np.concatenate([log_density(chunk) for chunk in chunks])[: len(points)]

    return chunked


def _locate(log_density: LogDensity, count: int) -> tuple[Array, Array]:
    columns = np.arange(count)
    points = np.repeat(1e-3 * np.sinh(np.linspace(-30, 30, SEARCH_POINTS))[:, None], count, axis=1)
    for _ in range(7):
        values = log_density(points)
        best = values.argmax(axis=0)
        peak, top = points[best, columns], values[best, columns]
        before, after = points[np.clip([best - 1, best + 1], 0, SEARCH_POINTS - 1), columns]
        points = np.linspace(before, after, SEARCH_POINTS)

    def distance_to_drop(origin: Array, direction: Array | float, drop: float) -> Array:
        steps = np.repeat(np.geomspace(1e-10, 1e11, SEARCH_POINTS)[:, None], count, axis=1)
        for _ in range(8):
            fallen = log_density(origin + direction * steps) < top - drop
            first = np.where(fallen.any(axis=0), fallen.argmax(axis=0), SEARCH_POINTS - 1)
            near, far = steps[np.maximum(first - 1, 0), columns], steps[first, columns]
            if (far - near)[fallen.any(axis=0)].max(initial=0) < 1e-2:
                break
            steps = np.linspace(near, far, SEARCH_POINTS)
        return np.where(fallen.any(axis=0), far, np.inf)

    left, right = (distance_to_drop(peak, side, 0.5) for side in (-1.0, 1.0))
    width = np.minimum(left, right)
    flat, monotone = np.isinf(width), np.isinf(left) != np.isinf(right)
    if monotone.any():
        downhill = np.where(np.isinf(left), 1.0, -1.0)
        peak = np.where(monotone, peak + downhill * np.where(flat, 0, width), peak)
        width = np.where(monotone, np.minimum(distance_to_drop(peak, downhill, 2.0), width), width)
    return np.where(flat, 0.0, peak), np.where(flat, 1.0, width)


def _with_slopes(nodes: Array, values: Array) -> Array:
    widths = np.maximum(np.diff(nodes, axis=0), 1e-200)  # Nodes coincide next to a bound.
    secants = np.diff(values, axis=0) / widths
    share = widths[1:] / (widths[1:] + widths[:-1])
    inner = share * secants[:-1] + (1 - share) * secants[1:]
    # Hyman's limiter keeps the cubic from overshooting beside a cliff.
    limit = 3 * np.minimum(np.abs(secants[:-1]), np.abs(secants[1:]))
    slopes = [secants[:1], np.clip(inner, -limit, limit), secants[-1:]]
    return np.ascontiguousarray(np.concatenate([nodes, values, *slopes]).T)


@kernel
def _cubic(table: Array, cell: int, x: float) -> float:
    size = len(table) // 3
    width = table[cell + 1] - table[cell]
    u = (x - table[cell]) / width
    rise = table[size + cell + 1] - table[size + cell]
    left, right = table[2 * size + cell] * width - rise, table[2 * size + cell + 1] * width - rise
    return table[size + cell] + u * (rise + (1 - u) * (left * (1 - u) - right * u))


@kernel
def _worst_error(tables: Array, points: Array, values: Array) -> float:
    """The largest, over tables, of the mean error at one point in each cell that matters."""
    worst = 0.0
    for k in range(len(tables)):
        total, cells, top = 0.0, 0, values[k].max()
        for cell in range(points.shape[1]):
            if values[k, cell] > top - _NEGLIGIBLE and tables[k, cell + 1] > tables[k, cell]:
                total += min(abs(_cubic(tables[k], cell, points[k, cell]) - values[k, cell]), 0.2)
                cells += 1
        worst = max(worst, total / max(cells, 1))
    return worst


@kernel
def pulled_moments(table: Array, centre: float, h: float, A: float) -> tuple[float, float, float]:
    """The log mass, and the mean and variance of d, for density(centre + d) × exp(hd − Ad²/2).

    Each cell is integrated only where the product is large, in pieces that resolve the pull.
    """
    size = len(table) // 3
    peaks, gradients, heights = np.empty(size - 1), np.empty(size - 1), np.full(size - 1, -np.inf)
    top, origin = -np.inf, 0.0
    for cell in range(size - 1):
        low, high = table[cell] - centre, table[cell + 1] - centre
        if high > low:
            slope = h + (table[size + cell + 1] - table[size + cell]) / (high - low)
            d = low if slope <= A * low else high if slope >= A * high else slope / A
            height = _cubic(table, cell, centre + d) + d * (h - 0.5 * A * d)
            peaks[cell], gradients[cell], heights[cell] = d, abs(slope - A * d), height
            steepness = max(math.sqrt(A), gradients[cell], 1 / (high - low))
            heights[cell] -= math.log(steepness)  # Now about the log of the cell's mass.
            if heights[cell] > top:
                top, origin = heights[cell], d
    mass, first, second = 0.0, 0.0, 0.0
    for cell in range(size - 1):
        if heights[cell] < top - _NEGLIGIBLE:
            continue
        steepness = max(math.sqrt(A), gradients[cell] / 3, 1e-300)
        low = max(table[cell] - centre, peaks[cell] - 9 / steepness)
        high = min(table[cell + 1] - centre, peaks[cell] + 9 / steepness)
        pieces = 1 + int(2 * (high - low) * steepness)
        half = (high - low) / (2 * pieces)
        for piece in range(pieces):
            for k in range(len(_GAUSS_POINTS)):
                d = low + half * (2 * piece + 1 + _GAUSS_POINTS[k])
                height = _cubic(table, cell, centre + d) + d * (h - 0.5 * A * d) - top
                weight = half * _GAUSS_WEIGHTS[k] * math.exp(min(height, 600.0))
                mass += weight
                first += weight * (d - origin)
                second += weight * (d - origin) ** 2
    if mass == 0:  # The peak is narrower than a rounding error.
        return top, origin, 0.0
    shift = first / mass
    return top + math.log(mass), origin + shift, max(second / mass - shift * shift, 0.0)
