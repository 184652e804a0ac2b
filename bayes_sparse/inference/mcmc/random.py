"""The random numbers of every compiled sampler.

A generator is one 64-bit integer, held in an array so that routines can advance it. It is copied
with the rest of a chain's state, so a chain can go on in another process.
"""

import math

import numpy as np

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, Ints


@routine
def uniform(rng: Ints) -> float:
    """Strictly between 0 and 1, by SplitMix64 (Steele, Lea and Flood 2014)."""
    x = np.uint64(rng[0]) + np.uint64(0x9E3779B97F4A7C15)
    rng[0] = np.int64(x)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (float(np.int64((x ^ (x >> np.uint64(31))) >> np.uint64(12))) + 0.5) * 2.0**-52


@routine
def normal(rng: Ints) -> float:
    """By Marsaglia's polar method."""
    while True:
        a, b = 2 * uniform(rng) - 1, 2 * uniform(rng) - 1
        square = a * a + b * b
        if square < 1:
            return a * math.sqrt(-2 * math.log(square) / square)


@routine
def fill_normal(rng: Ints, values: Floats, count: int) -> None:
    for i in range(count):
        values[i] = normal(rng)


@routine
def accepts(rng: Ints, log_ratio: float) -> bool:
    """Metropolis's rule. NaN is refused."""
    return math.log(uniform(rng)) < log_ratio


@routine
def acceptance(log_ratio: float) -> float:
    """Metropolis's probability of accepting. It is 0 unless both densities are finite."""
    return math.exp(min(log_ratio, 0.0)) if abs(log_ratio) < math.inf else 0.0
