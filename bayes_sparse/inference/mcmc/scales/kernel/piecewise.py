"""Moves of a few weights at a time, for designs too wide to factor.

Under a shrinkage prior the data say almost nothing about almost every weight. Those are drawn
afresh from the prior, hundreds to one evaluation of the likelihood. The few that matter take small
steps, and change places with others, which is how the chain passes between explanations.

A change's load is its size squared times the likelihood's curvature, which is about twice the log
likelihood that it would lose. A heavy change has a large load.
"""

import math

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.jit import entry_point, routine
from bayes_sparse._runtime.structs import Floats, at
from bayes_sparse.inference.mcmc.parts.step_sizes import tuned_walk
from bayes_sparse.inference.mcmc.parts.vectors import copy, fill, total
from bayes_sparse.inference.mcmc.random import acceptance, normal, uniform
from bayes_sparse.inference.mcmc.scales.kernel.density import (
    add_columns,
    column_dots,
    evaluate,
    locals_of,
    log_likelihood,
    log_prior,
    log_target,
    prepare,
    record,
    run_scales,
    set_coefficients,
)
from bayes_sparse.inference.mcmc.scales.kernel.records import (
    DENSITY,
    FIRST_LOCAL,
    SAMPLE,
    PiecewiseChain,
    read_piecewise,
)
from bayes_sparse.inference.mcmc.scales.kernel.scales import (
    move_locals,
    propose_locals,
    shift_hyperparameter,
)

BATCH_LOAD = 0.5  # Changes that add up to this are accepted about seven times in ten.
HOPELESS_LOAD = 400.0  # A change of twenty deviations is never accepted, so it is not tried.
# For each weight that matters, in each iteration. A swap is seldom accepted, but goes far.
WALKS, SWAPS = 4, 24


@routine
def _information(chain: PiecewiseChain, j: int) -> float:
    """The likelihood's curvature in scale × ε."""
    curvature, factors, factor_of = 0.0, chain.state.scales.factors, chain.state.columns.factor_of
    for k in range(chain.column_ends[j], chain.column_ends[j + 1]):
        curvature += chain.information[k] * factors[factor_of[k]] ** 2
    return curvature


@routine
def _add_weight(chain: PiecewiseChain, j: int, change: float, z: Floats) -> None:
    state, first, end = chain.state, chain.column_ends[j], chain.column_ends[j + 1]
    for k in range(first, end):
        chain.beta_change[k] = change * state.scales.factors[state.columns.factor_of[k]]
    add_columns(state.design, first, end, at(chain.beta_change, first), z)


@routine
def _judge(chain: PiecewiseChain, current: float, log_ratio: float) -> tuple[bool, float]:
    """Keep the changed z or put the old one back. Returns which, and the log likelihood."""
    state, design = chain.state, chain.state.design
    proposed = log_likelihood(state, DENSITY)
    if uniform(state.rng) < acceptance(proposed - current + log_ratio):
        copy(design.z, chain.z_saved, design.n_scores)
        return True, proposed
    copy(chain.z_saved, design.z, design.n_scores)
    return False, current


@routine
def _propose_from_prior(chain: PiecewiseChain, block: int, has_locals: bool) -> None:
    """New locals and ε by moves that keep their prior, and each cell's load."""
    state, fresh = chain.state, chain.fresh
    own, local, v, scales = state.locals, locals_of(state.point), state.point.v, state.scales
    first, end = own.ends[block], own.ends[block + 1]
    if has_locals:
        propose_locals(state, block, own.step[2 * block + 1], 0)
        kept = 0
        for e in range(first, end):
            if uniform(state.rng) < acceptance(own.density[e] - own.old_density[e]):
                kept += 1
            else:
                local[e], own.density[e] = own.old[e], own.old_density[e]
        rate = kept / (end - first)
        own.step[2 * block + 1] = tuned_walk(own.step[2 * block + 1], state.adapting, rate)
        run_scales(state)
    for e in range(first, end):
        chain.loads[e] = 0.0
        for k in range(own.cell_ends[e], own.cell_ends[e + 1]):
            j = own.cell_weights[k]
            fresh[j] = normal(state.rng) if state.point.precision[j] else v[j]
            change = scales.of_lane[scales.lane_of[j]] * fresh[j] - scales.of_weight[j] * v[j]
            chain.loads[e] += _information(chain, j) * change**2


@routine
def _refresh(chain: PiecewiseChain, block: int, current: float) -> float:
    """Propose each cell of a block from its prior, and judge them in batches.

    A batch depends only on the sizes of the changes, which are the same in the reverse move.
    """
    state, fresh, loads = chain.state, chain.fresh, chain.loads
    own, local, v = state.locals, locals_of(state.point), state.point.v
    scale, of_lane, lane_of = state.scales.of_weight, state.scales.of_lane, state.scales.lane_of
    first, end = own.ends[block], own.ends[block + 1]
    cell_weights, ends = own.cell_weights, own.cell_ends
    has_locals = block < state.formulas.first_scale - FIRST_LOCAL
    _propose_from_prior(chain, block, has_locals)
    for is_heavy in range(2):  # The light ones in batches, then the others one by one.
        start, load = first, 0.0
        for e in range(first, end):
            is_mine = (not loads[e] < BATCH_LOAD) == is_heavy
            if is_mine:
                load += loads[e]
            for k in range(ends[e], ends[e + 1] if is_mine and load < HOPELESS_LOAD else 0):
                j = cell_weights[k]
                change = of_lane[lane_of[j]] * fresh[j] - scale[j] * v[j]
                _add_weight(chain, j, change, state.design.z)
            if load < BATCH_LOAD and e < end - 1:
                continue
            is_kept = False
            if load < HOPELESS_LOAD:
                is_kept, current = _judge(chain, current, 0.0)
            for each in range(start, e + 1):
                if (not loads[each] < BATCH_LOAD) != is_heavy:
                    continue
                if has_locals and not is_kept:
                    local[each], own.density[each] = own.old[each], own.old_density[each]
                for k in range(ends[each], ends[each + 1] if is_kept else 0):
                    j = cell_weights[k]
                    v[j], scale[j] = fresh[j], of_lane[lane_of[j]]
            start, load = e + 1, 0.0
    return current


@routine
def _walk(chain: PiecewiseChain, current: float) -> float:
    """Small steps for each weight that is too heavy to be drawn from its prior."""
    state, count, steps, accepted = chain.state, 0, chain.active_steps, 0
    v, scale, precision = state.point.v, state.scales.of_weight, state.point.precision
    for j in range(state.point.n_weights):
        load = _information(chain, j) * scale[j] ** 2
        if 2 * load > BATCH_LOAD * precision[j]:  # Two draws of ε differ by a variance of 2.
            chain.active[count] = j
            steps[count] = chain.weight_step / math.sqrt(precision[j] + load)
            count += 1
    for turn in range(WALKS * count):
        j, change = chain.active[turn % count], steps[turn % count] * (2 * uniform(state.rng) - 1)
        _add_weight(chain, j, scale[j] * change, state.design.z)
        is_kept, current = _judge(chain, current, -precision[j] * change * (v[j] + 0.5 * change))
        v[j] += change * is_kept
        accepted += is_kept
    if count:
        rate = accepted / (WALKS * count)
        chain.weight_step = tuned_walk(chain.weight_step, state.adapting, rate)
    return current


@routine
def _swap(chain: PiecewiseChain, current: float) -> float:
    """An active weight and another exchange their values and locals, which the prior allows."""
    state, swaps, information, count = chain.state, chain.swaps, 0.0, 0
    v, scale, local = state.point.v, state.scales.of_weight, locals_of(state.point)
    design, lead = state.design, state.columns.lead
    for k in range(swaps.count):
        information += _information(chain, swaps.weights[k]) / swaps.count
    for k in range(swaps.count):
        j = swaps.weights[k]
        if information * (scale[j] * v[j]) ** 2 > 1:
            chain.active[count] = j
            count += 1
    for _ in range(SWAPS * count):
        place, share = int(count * uniform(state.rng)), uniform(state.rng)
        low, high = 0, swaps.count - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if swaps.cumulative[middle] < share else (low, middle)
        a, b = chain.active[place], swaps.weights[low]
        if information * (scale[b] * v[b]) ** 2 > 1:
            continue
        fill(swaps.column, 0.0, design.n_scores)
        _add_weight(chain, a, 1.0, swaps.column)
        column_dots(design, lead[b], lead[b] + 1, swaps.column, swaps.overlap)
        overlap = swaps.overlap[0] * state.scales.factors[state.columns.factor_of[lead[b]]]
        sign = -1.0 if overlap < 0 else 1.0
        _add_weight(chain, a, sign * scale[b] * v[b] - scale[a] * v[a], design.z)
        _add_weight(chain, b, sign * scale[a] * v[a] - scale[b] * v[b], design.z)
        is_kept, current = _judge(chain, current, math.log(swaps.share_of[a] / swaps.share_of[b]))
        if is_kept:
            v[a], v[b], scale[a], scale[b] = sign * v[b], sign * v[a], scale[b], scale[a]
            one = state.locals.cell_of[a]
            other, density = state.locals.cell_of[b], state.locals.density
            local[one], local[other] = local[other], local[one]
            density[one], density[other] = density[other], density[one]
            chain.active[place] = b
    return current


@routine
def _cell_loads(chain: PiecewiseChain, loads: Floats) -> None:
    point, columns, cell_of = chain.state.point, chain.state.columns, chain.state.locals.cell_of
    fill(loads, 0.0, point.n_locals + point.n_weights)
    for j in range(point.n_weights):
        k = columns.lead[j]
        loads[cell_of[j]] += chain.information[k] * (columns.coefficient[k] * point.v[j]) ** 2


@routine
def _move_hyperparameter(chain: PiecewiseChain, k: int, holds: int, target: float) -> float:
    """With `holds`, a cell keeps its weights with probability load / (1 + load). Others scale."""
    state, before, after = chain.state, chain.loads, chain.new_loads
    point = state.point
    is_held, cells = state.shifts.is_held, state.point.n_locals + state.point.n_weights
    fill(is_held, 0.0, cells)
    if holds:
        _cell_loads(chain, before)
        for e in range(cells):
            is_held[e] = before[e] > 0 and uniform(state.rng) * (1 + before[e]) > 1
    step = at(state.shifts.step, holds * point.n_hyper + k)
    of_locals, log_ratio = shift_hyperparameter(state, k, step[0])
    if holds:
        _cell_loads(chain, after)
        product = 1.0
        for e in range(cells):
            product *= 1.0 if is_held[e] else (1 + before[e]) / (1 + after[e])
        log_ratio += math.log(product)
    proposed = log_target(state, DENSITY) + of_locals
    accepted = acceptance(proposed - target + log_ratio)
    step[0] = tuned_walk(step[0], state.adapting, accepted)
    if uniform(state.rng) < accepted:
        copy(state.design.z, chain.z_saved, state.design.n_scores)
        return proposed
    copy(point.saved, point.v, point.size)
    prepare(state)
    return target


@entry_point
def advance(address: int, task: int, draws: Array, thin: int) -> None:
    chain = read_piecewise(address)
    state = chain.state
    if task != SAMPLE:
        evaluate(state, task)
        return
    point, design, blocks = state.point, state.design, state.formulas.first_scale - FIRST_LOCAL
    prepare(state)
    log_target(state, DENSITY)
    copy(design.z, chain.z_saved, design.n_scores)
    for iteration in range(len(draws) * thin):
        state.adapting += state.adapting > 0
        set_coefficients(state.columns, state.scales)
        target = log_likelihood(state, DENSITY) + log_prior(state)
        target += total(state.locals.density, point.n_locals)
        for k in range(point.n_hyper):
            for holds in range(1 + (k >= point.n_direct)):
                if uniform(state.rng) < chain.hyper_share[holds * point.n_hyper + k]:
                    target = _move_hyperparameter(chain, k, holds, target)
        copy(chain.z_saved, design.z, design.n_scores)
        current = log_likelihood(state, DENSITY)
        for block in range(blocks + 1):
            current = _refresh(chain, block, current)
        current = _walk(chain, _swap(chain, current))
        for block in range(blocks):
            move_locals(state, block)
        if (iteration + 1) % thin == 0:
            record(point, current + log_prior(state), draws, iteration // thin)
