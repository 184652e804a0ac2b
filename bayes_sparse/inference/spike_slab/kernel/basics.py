"""Random numbers, and running programs."""

import math

import numpy as np

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, at, call_at
from bayes_sparse.inference.spike_slab.kernel.memory import (
    LANES,
    Replica,
    Routine,
    Sampler,
    routine_at,
)

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


@routine
def uniform(t: Sampler) -> float:
    """Strictly between 0 and 1, by SplitMix64 (Steele, Lea and Flood 2014)."""
    x = np.uint64(t.random[0]) + np.uint64(0x9E3779B97F4A7C15)
    t.random[0] = np.int64(x)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (float(np.int64((x ^ (x >> np.uint64(31))) >> np.uint64(12))) + 0.5) * 2.0**-52


@routine
def normal(t: Sampler) -> float:
    return math.sqrt(-2 * math.log(uniform(t))) * math.cos(2 * math.pi * uniform(t))


@routine
def accepts(t: Sampler, log_ratio: float) -> bool:
    """Metropolis's rule. NaN is refused."""
    return math.log(uniform(t)) < log_ratio


@routine
def tune(t: Sampler, steps: Floats, k: int, accepted: bool, goal: float, most: float) -> None:
    if t.adaptation:
        steps[k] = min(steps[k] * math.exp(t.adaptation * (accepted - goal)), most)


@routine
def copy(source: Floats, target: Floats, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@routine
def fill(target: Floats, value: float, count: int) -> None:
    for i in range(count):
        target[i] = value


@routine
def dot(a: Floats, b: Floats, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += a[i] * b[i]
    return total


@routine
def execute(t: Sampler, program: Routine, count: int) -> None:
    call_at(t.interpreter, program.code, program.length, program.registers, LANES, count)
    t.work += 6.0 * program.length


@routine
def output(program: Routine, k: int) -> Floats:
    return at(program.registers, program.outputs[k] * LANES)


@routine
def derive(t: Sampler, s: Replica) -> None:
    """Bring `derived` up to date with the position."""
    program = routine_at(t.hyperparameters)
    for k in range(t.n_hyperparameters):
        program.registers[k * LANES] = s.position[k]
    execute(t, program, 1)
    for k in range(program.n_outputs):
        s.derived[k] = output(program, k)[0]


@routine
def slab_variance(t: Sampler, s: Replica, f: int) -> float:
    return t.variance[f] * s.derived[1 + 3 * t.prior_of[f]]


@routine
def prior_log_odds(t: Sampler, s: Replica, f: int) -> float:
    return t.log_odds[f] + s.derived[2 + 3 * t.prior_of[f]]


@routine
def log_slab(t: Sampler, s: Replica, j: int, w: float) -> float:
    f = t.feature_of[j]
    if not t.slabs[t.prior_of[f]]:
        variance = slab_variance(t, s, f)
        t.work += 10.0
        return -0.5 * (w * w / variance + math.log(variance)) - LOG_SQRT_2PI
    program = routine_at(t.slabs[t.prior_of[f]])
    program.registers[0] = w
    for k in range(t.n_hyperparameters):
        program.registers[(1 + k) * LANES] = s.position[k]
    for k in range(1 + t.n_hyperparameters, program.n_inputs):
        program.registers[k * LANES] = t.slab_data[j * t.slab_width + k - 1 - t.n_hyperparameters]
    execute(t, program, 1)
    return output(program, 0)[0]


@routine
def slab_slope(t: Sampler, s: Replica, j: int, w: float) -> float:
    f = t.feature_of[j]
    if not t.slabs[t.prior_of[f]]:
        return -w / slab_variance(t, s, f)
    log_slab(t, s, j, w)
    return output(routine_at(t.slabs[t.prior_of[f]]), 1)[0]
