"""Moves of a few weights at a time, for designs too wide to factor.

Under a shrinkage prior the data say almost nothing about almost every weight. Those are drawn
afresh from the prior, hundreds to one evaluation of the likelihood. The few that matter take small
steps, and change places with others, which is how the chain passes between explanations.
"""

import math

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.jit import entry_point, routine
from bayes_sparse._runtime.structs import Floats, at
from bayes_sparse.inference.hierarchy.kernel.density import (
    add_columns,
    column_dots,
    log_likelihood,
    log_target,
    prepare,
    run_scales,
    set_coefficients,
)
from bayes_sparse.inference.hierarchy.kernel.joint import EVALUATE, EVALUATE_ROWS
from bayes_sparse.inference.hierarchy.kernel.scales import (
    WALK_ACCEPTANCE,
    move_locals,
    propose_locals,
    shift_hyperparameter,
)
from bayes_sparse.inference.hierarchy.kernel.state import (
    FIRST_LOCAL,
    LOG_PRIOR,
    LOG_TARGET,
    State,
    chance,
    clear,
    copy,
    dot,
    fill_normal,
    inlined,
    read_state,
    scratch,
    total_of,
    tuning,
    uniform,
)

# A change's load is its size squared times the likelihood's curvature.
BATCH_LOAD = 0.5  # Changes that add up to this are accepted about seven times in ten.
HOPELESS_LOAD = 400.0
ACTIVE_LOAD = 0.25
WALKS, SWAPS = 4, 24  # For each active weight, in each iteration.


@inlined
def _information(s: State, j: int) -> float:
    """The likelihood's curvature in scale × ε."""
    total = 0.0
    for k in range(s.column_ends[j], s.column_ends[j + 1]):
        total += s.information[k] * s.factors[s.factor_of[k]] ** 2
    return total


@routine
def _add_weight(s: State, j: int, change: float, z: Floats) -> None:
    first, end = s.column_ends[j], s.column_ends[j + 1]
    for k in range(first, end):
        s.beta[k] = change * s.factors[s.factor_of[k]]
    add_columns(s, first, end, at(s.beta, first), z)


@routine
def _judge(s: State, current: float, log_ratio: float) -> tuple[bool, float]:
    """Keep the changed z or put the old one back. Returns which, and the log likelihood."""
    proposed = log_likelihood(s, 0)
    if uniform(s) < chance(proposed - current + log_ratio):
        copy(s.z, s.z_saved, s.n_scores)
        return True, proposed
    copy(s.z_saved, s.z, s.n_scores)
    return False, current


@routine
def _refresh(s: State, block: int, current: float) -> float:
    """Propose each local and its weights by a move that keeps their prior, and judge in batches.

    A batch depends only on the sizes of the changes, which are the same in the reverse move.
    """
    first, end, has_locals = (
        s.local_ends[block],
        s.local_ends[block + 1],
        block < s.first_scale - FIRST_LOCAL,
    )
    local, old, old_density, fresh = (
        at(s.v, s.n_weights + s.n_hyper),
        scratch(s, 0),
        scratch(s, 1),
        scratch(s, 2),
    )
    v, scale, lane_scale, lane_of = s.v, s.scale, s.lane_scale, s.lane_of
    density, members, ends, loads = s.local_density, s.members, s.member_ends, scratch(s, 3)
    if has_locals:
        propose_locals(s, block, s.local_step[2 * block + 1], 0)
        kept = 0
        for e in range(first, end):
            if uniform(s) < chance(density[e] - old_density[e]):
                kept += 1
            else:
                local[e], density[e] = old[e], old_density[e]
        s.local_step[2 * block + 1] *= tuning(s, kept / (end - first), WALK_ACCEPTANCE)
        run_scales(s)
    fill_normal(s, fresh, s.n_weights)
    for e in range(first, end):
        loads[e] = 0.0
        for k in range(ends[e], ends[e + 1]):
            j = members[k]
            loads[e] += (
                _information(s, j) * (lane_scale[lane_of[j]] * fresh[j] - scale[j] * v[j]) ** 2
            )
    for is_heavy in range(2):  # The light ones in batches, then the others one by one.
        start, load = first, 0.0
        for e in range(first, end):
            is_mine = (not loads[e] < BATCH_LOAD) == is_heavy
            if is_mine:
                load += loads[e]
            for k in range(ends[e], ends[e + 1] if is_mine and load < HOPELESS_LOAD else 0):
                j = members[k]
                _add_weight(s, j, lane_scale[lane_of[j]] * fresh[j] - scale[j] * v[j], s.z)
            if load < BATCH_LOAD and e < end - 1:
                continue
            is_kept = False
            if load < HOPELESS_LOAD:
                is_kept, current = _judge(s, current, 0.0)
            for each in range(start, e + 1):
                if (not loads[each] < BATCH_LOAD) != is_heavy:
                    continue
                if has_locals and not is_kept:
                    local[each], density[each] = old[each], old_density[each]
                for k in range(ends[each], ends[each + 1] if is_kept else 0):
                    j = members[k]
                    v[j], scale[j] = fresh[j], lane_scale[lane_of[j]]
            start, load = e + 1, 0.0
    return current


@routine
def _walk(s: State, current: float) -> float:
    """Small steps for each weight whose prior is wider than its likelihood."""
    count, steps, accepted = 0, scratch(s, 0), 0
    for j in range(s.n_weights):
        load = _information(s, j) * s.scale[j] ** 2
        if load > ACTIVE_LOAD:
            s.active[count], steps[count] = j, s.weight_step / math.sqrt(1 + load)
            count += 1
    for turn in range(WALKS * count):
        j, change = s.active[turn % count], steps[turn % count] * (2 * uniform(s) - 1)
        _add_weight(s, j, s.scale[j] * change, s.z)
        is_kept, current = _judge(s, current, -change * (s.v[j] + 0.5 * change))
        s.v[j] += change * is_kept
        accepted += is_kept
    if count:
        s.weight_step *= tuning(s, accepted / (WALKS * count), WALK_ACCEPTANCE)
    return current


@routine
def _swap(s: State, current: float) -> float:
    """An active weight and another exchange their values and locals, which the prior allows."""
    v, scale, local, overlap = s.v, s.scale, at(s.v, s.n_weights + s.n_hyper), scratch(s, 0)
    information, count = 0.0, 0
    for k in range(s.n_swappable):
        information += _information(s, s.swappable[k]) / s.n_swappable
    for k in range(s.n_swappable):
        j = s.swappable[k]
        if information * (scale[j] * v[j]) ** 2 > 1:
            s.active[count] = j
            count += 1
    for _ in range(SWAPS * count):
        place, share, low, high = int(count * uniform(s)), uniform(s), 0, s.n_swappable - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if s.swap_shares[middle] < share else (low, middle)
        a, b = s.active[place], s.swappable[low]
        if information * (scale[b] * v[b]) ** 2 > 1:
            continue
        clear(s.z_slope, s.n_scores)
        _add_weight(s, a, 1.0, s.z_slope)
        column_dots(s, s.lead_column[b], s.lead_column[b] + 1, s.z_slope, overlap)
        sign = -1.0 if overlap[0] * s.factors[s.factor_of[s.lead_column[b]]] < 0 else 1.0
        _add_weight(s, a, sign * scale[b] * v[b] - scale[a] * v[a], s.z)
        _add_weight(s, b, sign * scale[a] * v[a] - scale[b] * v[b], s.z)
        is_kept, current = _judge(s, current, math.log(s.swap_share_of[a] / s.swap_share_of[b]))
        if is_kept:
            v[a], v[b], scale[a], scale[b] = sign * v[b], sign * v[a], scale[b], scale[a]
            one, other, density = s.cell_of[a], s.cell_of[b], s.local_density
            local[one], local[other] = local[other], local[one]
            density[one], density[other] = density[other], density[one]
            s.active[place] = b
    return current


@routine
def _cell_loads(s: State, loads: Floats) -> None:
    clear(loads, s.n_locals + s.n_weights)
    for j in range(s.n_weights):
        k = s.lead_column[j]
        loads[s.cell_of[j]] += s.information[k] * (s.coefficient[k] * s.v[j]) ** 2


@routine
def _move_hyperparameter(s: State, k: int, holds: int, target: float) -> float:
    """With `holds`, a cell keeps its weights with probability load / (1 + load). Others scale."""
    cells, held, before, after = (
        s.n_locals + s.n_weights,
        scratch(s, 1),
        scratch(s, 2),
        scratch(s, 3),
    )
    clear(held, cells)
    if holds:
        _cell_loads(s, before)
        for e in range(cells):
            held[e] = before[e] > 0 and uniform(s) * (1 + before[e]) > 1
    step = at(s.hyper_step, holds * s.n_hyper + k)
    log_prior, log_ratio = shift_hyperparameter(s, k, step[0], held)
    if holds:
        _cell_loads(s, after)
        product = 1.0
        for e in range(cells):
            product *= 1.0 if held[e] else (1 + before[e]) / (1 + after[e])
        log_ratio += math.log(product)
    proposed = log_target(s, 0) + log_prior
    accepted = chance(proposed - target + log_ratio)
    step[0] *= tuning(s, accepted, WALK_ACCEPTANCE)
    if uniform(s) < accepted:
        copy(s.z, s.z_saved, s.n_scores)
        return proposed
    copy(s.saved, s.v, s.n_weights + s.n_hyper + s.n_locals)
    prepare(s)
    return target


@entry_point
def advance(address: int, task: int, draws: Array, thin: int) -> None:
    s = read_state(address)
    prepare(s)
    if task == EVALUATE_ROWS:
        log_likelihood(s, 1)
        return
    if task == EVALUATE:
        s.totals[LOG_TARGET] = log_target(s, 1)
        return
    blocks = s.first_scale - FIRST_LOCAL
    log_target(s, 0)
    copy(s.z, s.z_saved, s.n_scores)
    for draw in range(len(draws)):
        for _ in range(thin):
            s.adapting += s.adapting > 0
            set_coefficients(s)
            target = log_likelihood(s, 0) + s.totals[LOG_PRIOR] - 0.5 * dot(s.v, s.v, s.n_weights)
            target += total_of(s.local_density, s.n_locals)
            for k in range(s.n_hyper):
                for holds in range(1 + (k >= s.n_direct)):
                    if uniform(s) < s.hyper_share[holds * s.n_hyper + k]:
                        target = _move_hyperparameter(s, k, holds, target)
            copy(s.z_saved, s.z, s.n_scores)
            current = log_likelihood(s, 0)
            for block in range(blocks + 1):
                current = _refresh(s, block, current)
            current = _swap(s, current)
            _walk(s, current)
            for block in range(blocks):
                move_locals(s, block)
        for i in range(draws.shape[1]):
            draws[draw, i] = s.v[i]
