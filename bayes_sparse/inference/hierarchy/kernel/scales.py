"""Moves of the scales that leave the weights themselves, and so the likelihood, as they are."""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, at
from bayes_sparse.inference.hierarchy.kernel.density import prepare, run_formulas, run_scales
from bayes_sparse.inference.hierarchy.kernel.state import (
    FIRST_LOCAL,
    State,
    copy,
    scratch,
    tuning,
    uniform,
)

WALK_ACCEPTANCE = 0.4  # Near the best for a random walk in one dimension.


@routine
def propose_locals(s: State, block: int, step: float, widths: int) -> None:
    """Step each local of a block. Scratch rows 0 and 1 get the old values and log densities."""
    first, end = s.local_ends[block], s.local_ends[block + 1]
    local, old, width = at(s.v, s.n_weights + s.n_hyper), scratch(s, 0), s.local_width
    copy(at(s.local_density, first), at(scratch(s, 1), first), end - first)
    for e in range(first, end):
        old[e] = local[e]
        local[e] += step * (width[e] if widths else 1.0) * (2 * uniform(s) - 1)
    run_formulas(s, FIRST_LOCAL + block, FIRST_LOCAL + block + 1)


@routine
def move_locals(s: State, block: int) -> None:
    """A Metropolis step for each local of a block, given its weights."""
    propose_locals(s, block, s.local_step[2 * block], 1)
    run_scales(s)
    local, old, old_density = at(s.v, s.n_weights + s.n_hyper), scratch(s, 0), scratch(s, 1)
    v, scale, lane_scale, lane_of = s.v, s.scale, s.lane_scale, s.lane_of
    density, members, ends = s.local_density, s.members, s.member_ends
    first, end, accepted = s.local_ends[block], s.local_ends[block + 1], 0
    for e in range(first, end):
        exponent, stretch = density[e] - old_density[e], 1.0
        for k in range(ends[e], ends[e + 1]):
            j = members[k]
            ratio = scale[j] / lane_scale[lane_of[j]]
            exponent -= 0.5 * v[j] * v[j] * (ratio * ratio - 1)
            stretch *= ratio
        odds = abs(stretch) * math.exp(exponent)
        if uniform(s) < odds and odds < math.inf:
            accepted += 1
            for k in range(ends[e], ends[e + 1]):
                j = members[k]
                v[j] *= scale[j] / lane_scale[lane_of[j]]
                scale[j] = lane_scale[lane_of[j]]
        else:
            local[e], density[e] = old[e], old_density[e]
    s.local_step[2 * block] *= tuning(s, accepted / (end - first), WALK_ACCEPTANCE)


@routine
def shift_hyperparameter(s: State, k: int, step: float, held: Floats) -> tuple[float, float]:
    """Step hyperparameter k, and keep the weights in each held cell by changing their ε and local.

    Returns the locals' new log prior and the log Jacobian. `saved` gets the old draw.
    """
    v, n, old = s.v, s.n_weights, scratch(s, 0)
    copy(v, s.saved, n + s.n_hyper + s.n_locals)
    change = step * (2 * uniform(s) - 1)
    v[n + k] += change
    local, shift = at(v, n + s.n_hyper), at(s.shift, k * s.n_locals)
    for e in range(s.n_locals):
        local[e] += held[e] * shift[e] * change
    coefficient, lead, cell_of = s.coefficient, s.lead_column, s.cell_of
    for j in range(n):
        old[j] = coefficient[lead[j]]
    log_prior, log_jacobian = prepare(s), 0.0
    for j in range(n):
        ratio = old[j] / coefficient[lead[j]]
        if held[cell_of[j]] and abs(ratio - 1) > 0:
            v[j] *= ratio
            log_jacobian += math.log(abs(ratio))
    return log_prior, log_jacobian
