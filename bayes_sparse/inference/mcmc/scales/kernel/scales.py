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
def propose_locals(s: ScalesState, block: int, step: float, with_widths: int) -> None:
    """Step each local of a block, and keep the old values and densities."""
    own, local = s.locals, locals_of(s.point)
    for e in range(own.ends[block], own.ends[block + 1]):
        own.old[e], own.old_density[e] = local[e], own.density[e]
        local[e] += step * (own.width[e] if with_widths else 1.0) * (2 * uniform(s.rng) - 1)
    run_formulas(s.formulas, FIRST_LOCAL + block, FIRST_LOCAL + block + 1)


@routine
def move_locals(s: ScalesState, block: int) -> None:
    """A Metropolis step for each local of a block, given its weights."""
    own, local, v = s.locals, locals_of(s.point), s.point.v
    propose_locals(s, block, own.step[2 * block], 1)
    run_scales(s)
    scale, of_lane, lane_of = s.scales.of_weight, s.scales.of_lane, s.scales.lane_of
    density, cell_weights, ends = own.density, own.cell_weights, own.cell_ends
    first, end, accepted = own.ends[block], own.ends[block + 1], 0
    for e in range(first, end):
        exponent, stretch = density[e] - own.old_density[e], 1.0
        for k in range(ends[e], ends[e + 1]):
            j = cell_weights[k]
            ratio = scale[j] / of_lane[lane_of[j]]
            exponent -= 0.5 * s.point.precision[j] * v[j] * v[j] * (ratio * ratio - 1)
            stretch *= ratio
        odds = abs(stretch) * math.exp(exponent)
        if uniform(s.rng) < odds and odds < math.inf:
            accepted += 1
            for k in range(ends[e], ends[e + 1]):
                j = cell_weights[k]
                v[j] *= scale[j] / of_lane[lane_of[j]]
                scale[j] = of_lane[lane_of[j]]
        else:
            local[e], density[e] = own.old[e], own.old_density[e]
    own.step[2 * block] = tuned_walk(own.step[2 * block], s.adapting, accepted / (end - first))


@routine
def shift_hyperparameter(s: ScalesState, k: int, step: float) -> tuple[float, float]:
    """Step hyperparameter k, and keep the weights in each held cell by changing their ε and local.

    Returns the locals' new log prior and the log Jacobian. The old draw is saved.
    """
    p, is_held, old = s.point, s.shifts.is_held, s.shifts.old_coefficient
    copy(p.v, p.saved, p.size)
    change = step * (2 * uniform(s.rng) - 1)
    p.v[p.n_weights + k] += change
    local, shift = locals_of(p), at(s.shifts.of_local, k * p.n_locals)
    for e in range(p.n_locals):
        local[e] += is_held[e] * shift[e] * change
    coefficient, lead, cell_of = s.columns.coefficient, s.columns.lead, s.locals.cell_of
    for j in range(p.n_weights):
        old[j] = coefficient[lead[j]]
    of_locals, log_jacobian = prepare(s), 0.0
    for j in range(p.n_weights):
        ratio = old[j] / coefficient[lead[j]]
        if is_held[cell_of[j]] and abs(ratio - 1) > 0:
            p.v[j] *= ratio
            log_jacobian += math.log(abs(ratio))
    return of_locals, log_jacobian
