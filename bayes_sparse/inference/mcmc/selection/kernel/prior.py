"""The prior at a state's hyperparameters, and the state's list of included features."""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, at, call_at
from bayes_sparse.inference.costs import SCALAR_STEP
from bayes_sparse.inference.mcmc.selection.kernel.records import (
    LANES,
    Change,
    FeaturePriors,
    Replica,
    Routine,
    routine_at,
)

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
# A state's `derived` holds the first two of these, the next three for each block, and then the
# likelihood's constants.
LOG_HYPERPRIOR, NOISE_PRECISION, VARIANCE, LOG_ODDS, LOG_EXCLUSION = range(5)


@routine
def execute(program: Routine, count: int) -> None:
    call_at(program.interpreter, program.code, program.length, program.registers, LANES, count)


@routine
def output(program: Routine, k: int) -> Floats:
    return at(program.registers, program.outputs[k] * LANES)


@routine
def derive(prior: FeaturePriors, state: Replica) -> None:
    """Bring `derived` up to date with the position."""
    program = prior.derive
    for k in range(prior.n_hyperparameters):
        program.registers[k * LANES] = state.position[k]
    execute(program, 1)
    for k in range(program.n_outputs):
        state.derived[k] = output(program, k)[0]
    prior.work[0] += SCALAR_STEP * program.length


@routine
def slab_variance(prior: FeaturePriors, state: Replica, f: int) -> float:
    return prior.variance[f] * state.derived[VARIANCE + 3 * prior.block_of[f]]


@routine
def prior_log_odds(prior: FeaturePriors, state: Replica, f: int) -> float:
    return prior.log_odds[f] + state.derived[LOG_ODDS + 3 * prior.block_of[f]]


@routine
def is_normal(prior: FeaturePriors, j: int) -> bool:
    return not prior.slabs[prior.block_of[prior.feature_of[j]]]


@routine
def log_normal(w: float, variance: float) -> float:
    return -0.5 * (w * w / variance + math.log(variance)) - LOG_SQRT_2PI


@routine
def log_slab(prior: FeaturePriors, state: Replica, j: int, w: float) -> float:
    f, H = prior.feature_of[j], prior.n_hyperparameters
    prior.work[0] += SCALAR_STEP
    if is_normal(prior, j):
        return log_normal(w, slab_variance(prior, state, f))
    program = routine_at(prior.slabs[prior.block_of[f]])
    program.registers[0] = w
    for k in range(H):
        program.registers[(1 + k) * LANES] = state.position[k]
    for k in range(program.n_inputs - 1 - H):
        program.registers[(1 + H + k) * LANES] = prior.slab_data[j * prior.slab_width + k]
    execute(program, 1)
    prior.work[0] += SCALAR_STEP * program.length
    return output(program, 0)[0]


@routine
def slab_gradient(prior: FeaturePriors, state: Replica, j: int, w: float) -> float:
    f = prior.feature_of[j]
    if is_normal(prior, j):
        return -w / slab_variance(prior, state, f)
    log_slab(prior, state, j, w)
    return output(routine_at(prior.slabs[prior.block_of[f]]), 1)[0]


@routine
def log_slabs(prior: FeaturePriors, state: Replica, change: Change, w: Floats) -> float:
    """Of w, as the weights of the change's columns."""
    density = 0.0
    for c in range(change.size):
        for k in range(prior.K):
            density += log_slab(prior, state, change.columns[c], w[c * prior.K + k])
    return density


@routine
def append_column(change: Change, state: Replica, j: int, K: int) -> None:
    """Make column j part of the change, with its weights in both `old` and `new`."""
    change.columns[change.size] = j
    for k in range(K):
        change.old[change.size * K + k] = change.new[change.size * K + k] = state.w[j * K + k]
    change.size += 1


@routine
def append_feature(change: Change, prior: FeaturePriors, state: Replica, f: int) -> None:
    for j in range(prior.first[f], prior.first[f + 1]):
        append_column(change, state, j, prior.K)


@routine
def set_weights(state: Replica, change: Change, w: Floats, K: int) -> None:
    for c in range(change.size):
        for k in range(K):
            state.w[change.columns[c] * K + k] = w[c * K + k]


@routine
def flip_included(state: Replica, f: int) -> None:
    active, a = state.active, state.n_active
    if state.included[f]:
        for b in range(state.n_always, a - 1):
            active[b] = active[b + (active[b] >= f)]
    else:
        while a > state.n_always and active[a - 1] > f:
            active[a], a = active[a - 1], a - 1
        active[a] = f
    state.n_active += 1 - 2 * state.included[f]
    state.included[f] = 1 - state.included[f]
