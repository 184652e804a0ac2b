"""The arithmetic that the moves share."""

import math

from numba.extending import register_jitable

from bayes_sparse._runtime.jit import REORDER_SUMS, routine
from bayes_sparse._runtime.structs import Floats, Ints
from bayes_sparse.inference.mcmc.random import normal
from bayes_sparse.inference.mcmc.scales.kernel.records import Sparse, State

WALK_ACCEPTANCE = 0.4  # Near the best for a random walk in one dimension (Gelman et al. 1996).

inlined = register_jitable(forceinline=True, fastmath=REORDER_SUMS, error_model="numpy", _nrt=False)


@routine
def fill_normal(rng: Ints, values: Floats, n: int) -> None:
    for k in range(n):
        values[k] = normal(rng)


@routine
def chance(log_ratio: float) -> float:
    """The probability of accepting. A proposal with no finite density is never accepted."""
    return 0.0 if not abs(log_ratio) < math.inf else 1.0 if log_ratio > 0 else math.exp(log_ratio)


@routine
def tuning(s: State, accepted: float, wanted: float) -> float:
    """What to multiply a step by, to bring its acceptance to the wanted rate (Robbins–Monro)."""
    return math.exp((accepted - wanted) * 2 / (s.adapting + 3) ** 0.6) if s.adapting else 1.0


@routine
def copy(source: Floats, target: Floats, n: int) -> None:
    for i in range(n):
        target[i] = source[i]


@inlined
def clear(target: Floats, n: int) -> None:
    for i in range(n):
        target[i] = 0.0


@inlined
def dot(a: Floats, b: Floats, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += a[i] * b[i]
    return total


@routine
def total_of(values: Floats, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += values[i]
    return total


@inlined
def add_multiple(source: Floats, multiple: float, target: Floats, n: int) -> None:
    for i in range(n):
        target[i] += multiple * source[i]


@inlined
def row_dot(matrix: Sparse, row: int, vector: Floats) -> float:
    total, indices, values = 0.0, matrix.indices, matrix.values
    for e in range(matrix.ends[row], matrix.ends[row + 1]):
        total += values[e] * vector[indices[e]]
    return total


@inlined
def add_row(matrix: Sparse, row: int, multiple: float, target: Floats) -> None:
    indices, values = matrix.indices, matrix.values
    for e in range(matrix.ends[row], matrix.ends[row + 1]):
        target[indices[e]] += multiple * values[e]
