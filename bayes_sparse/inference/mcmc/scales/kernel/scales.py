"""Moves of the scales that leave the weights themselves, and so the likelihood, as they are.

With the moves that hold ε, these interweave the centred and non-centred forms (Yu and Meng 2011).
"""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import at
from bayes_sparse.inference.mcmc.parts.step_sizes import tuned_walk
from bayes_sparse.inference.mcmc.parts.vectors import copy
from bayes_sparse.inference.mcmc.random import uniform
from bayes_sparse.inference.mcmc.scales.kernel.density import (
    locals_of,
    prepare,
    run_formulas,
    run_scales,
)
from bayes_sparse.inference.mcmc.scales.kernel.records import FIRST_LOCAL, ScalesState


@routine
def propose_locals(state: ScalesState, block: int, step: float, with_widths: int) -> None:
    """Step each local of a block, and keep the old values and densities."""
    own, local = state.locals, locals_of(state.point)
    for e in range(own.ends[block], own.ends[block + 1]):
        own.old[e], own.old_density[e] = local[e], own.density[e]
        local[e] += step * (own.width[e] if with_widths else 1.0) * (2 * uniform(state.rng) - 1)
    run_formulas(state.formulas, FIRST_LOCAL + block, FIRST_LOCAL + block + 1)


@routine
def move_locals(state: ScalesState, block: int) -> None:
    """A Metropolis step for each local of a block, given its weights."""
    own, local, v = state.locals, locals_of(state.point), state.point.v
    propose_locals(state, block, own.step[2 * block], 1)
    run_scales(state)
    scale, of_lane, lane_of = state.scales.of_weight, state.scales.of_lane, state.scales.lane_of
    density, cell_weights, ends = own.density, own.cell_weights, own.cell_ends
    first, end, accepted = own.ends[block], own.ends[block + 1], 0
    for e in range(first, end):
        exponent, stretch = density[e] - own.old_density[e], 1.0
        for k in range(ends[e], ends[e + 1]):
            j = cell_weights[k]
            ratio = scale[j] / of_lane[lane_of[j]]
            exponent -= 0.5 * state.point.precision[j] * v[j] * v[j] * (ratio * ratio - 1)
            stretch *= ratio
        odds = abs(stretch) * math.exp(exponent)
        if uniform(state.rng) < odds and odds < math.inf:
            accepted += 1
            for k in range(ends[e], ends[e + 1]):
                j = cell_weights[k]
                v[j] *= scale[j] / of_lane[lane_of[j]]
                scale[j] = of_lane[lane_of[j]]
        else:
            local[e], density[e] = own.old[e], own.old_density[e]
    own.step[2 * block] = tuned_walk(own.step[2 * block], state.adapting, accepted / (end - first))


@routine
def shift_hyperparameter(state: ScalesState, k: int, step: float) -> tuple[float, float]:
    """Step hyperparameter k, and keep the weights in each held cell by changing their ε and local.

    Returns the locals' new log prior and the log Jacobian. The old draw is saved.
    """
    point, is_held, old = state.point, state.shifts.is_held, state.shifts.old_coefficient
    copy(point.v, point.saved, point.size)
    change = step * (2 * uniform(state.rng) - 1)
    point.v[point.n_weights + k] += change
    local, shift = locals_of(point), at(state.shifts.of_local, k * point.n_locals)
    for e in range(point.n_locals):
        local[e] += is_held[e] * shift[e] * change
    coefficient, lead, cell_of = state.columns.coefficient, state.columns.lead, state.locals.cell_of
    for j in range(point.n_weights):
        old[j] = coefficient[lead[j]]
    of_locals, log_jacobian = prepare(state), 0.0
    for j in range(point.n_weights):
        ratio = old[j] / coefficient[lead[j]]
        if is_held[cell_of[j]] and abs(ratio - 1) > 0:
            point.v[j] *= ratio
            log_jacobian += math.log(abs(ratio))
    return of_locals, log_jacobian
