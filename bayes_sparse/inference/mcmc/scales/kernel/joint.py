"""An iteration of the joint scheme: the locals, then each block's hyperparameters and weights."""

import math

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.jit import entry_point, routine
from bayes_sparse.inference.mcmc.parts.step_sizes import tuned_walk
from bayes_sparse.inference.mcmc.parts.vectors import copy, total
from bayes_sparse.inference.mcmc.random import acceptance, uniform
from bayes_sparse.inference.mcmc.scales.kernel.block import (
    factorise,
    move_weights,
    unwhiten,
    whiten,
)
from bayes_sparse.inference.mcmc.scales.kernel.collapsed import move_scales
from bayes_sparse.inference.mcmc.scales.kernel.density import (
    evaluate,
    log_prior,
    log_target,
    prepare,
    record,
    run_formulas,
    set_coefficients,
)
from bayes_sparse.inference.mcmc.scales.kernel.records import (
    CLIMB,
    DENSITY,
    FIRST_LOCAL,
    FORWARD,
    SAMPLE,
    JointChain,
    ScalesState,
    WeightBlock,
    read_block,
    read_joint,
)
from bayes_sparse.inference.mcmc.scales.kernel.scales import move_locals, shift_hyperparameter

LOCAL_PASSES = 3  # So many Metropolis steps are nearly a draw, and cost less than one factoring.


@routine
def _move_given_weights(state: ScalesState) -> float:
    """Move the locals and hyperparameters with β held. Returns the log prior's gain."""
    point, shifts = state.point, state.shifts
    run_formulas(state.formulas, FORWARD, FORWARD + 1)  # Undo what a refused move wrote.
    start = log_prior(state)
    for e in range(point.n_locals + point.n_weights):
        shifts.is_held[e] = 1.0
    for _ in range(LOCAL_PASSES):
        for block in range(state.formulas.first_scale - FIRST_LOCAL):
            move_locals(state, block)
    for k in range(point.n_direct, point.n_hyper):
        if shifts.is_free[k]:
            set_coefficients(state.columns, state.scales)
            before = total(state.locals.density, point.n_locals) + log_prior(state)
            step = shifts.step[point.n_hyper + k]
            of_locals, log_jacobian = shift_hyperparameter(state, k, step)
            accepted = acceptance(of_locals + log_prior(state) + log_jacobian - before)
            shifts.step[point.n_hyper + k] = tuned_walk(step, state.adapting, accepted)
            if uniform(state.rng) >= accepted:
                copy(point.saved, point.v, point.size)
                prepare(state)
    set_coefficients(state.columns, state.scales)
    return log_prior(state) - start


@routine
def _enter(chain: JointChain, block: WeightBlock) -> float:
    """Whiten the block for the rest as it now is. Returns the locals' log prior less log det L."""
    state = chain.state
    rest = total(state.locals.density, state.point.n_locals) - factorise(chain, block)
    whiten(state.point, block)
    return rest


@routine
def _climb(state: ScalesState, block: WeightBlock, target: float) -> float:
    """Newton's step to the approximation's mean, shortened until it is uphill."""
    point, share = state.point, 1.0
    copy(point.v, point.saved, point.size)
    while share > 1e-12:
        unwhiten(point, block, block.u, 1 - share)
        proposed = log_target(state, DENSITY)
        if target <= proposed and proposed < math.inf:
            whiten(point, block)
            return proposed
        share /= 3
    copy(point.saved, point.v, point.size)
    return target


@entry_point
def advance(address: int, task: int, draws: Array, thin: int) -> None:
    """SAMPLE fills `draws`. CLIMB takes a Newton step, then `thin` moves of the scales."""
    chain = read_joint(address)
    state = chain.state
    if task != SAMPLE and task != CLIMB:
        evaluate(state, task)
        return
    prepare(state)
    target, rest, chain.has_gradient, state.result = log_target(state, DENSITY), 0.0, 0, 0.0
    for k in range(chain.n_blocks if task == CLIMB else 0):
        block = read_block(chain.blocks[k])
        rest = _enter(chain, block)
        climbed = _climb(state, block, target)
        target, state.result = climbed, state.result + climbed - target
        for _ in range(thin):
            state.adapting += 1
            target, rest = move_scales(chain, block, target, rest)
    for iteration in range(len(draws) * thin):
        state.adapting += state.adapting > 0
        if state.point.n_locals:
            target += _move_given_weights(state)
            if state.point.n_direct:  # Their prior may depend on what has just moved.
                chain.has_gradient = 0
        for k in range(chain.n_blocks):
            block = read_block(chain.blocks[k])
            if iteration == 0 or state.point.n_locals or chain.n_blocks > 1:
                rest = _enter(chain, block)
            target, rest = move_scales(chain, block, target, rest)
            target = move_weights(chain, block, target)
        if (iteration + 1) % thin == 0:
            record(state.point, target, draws, iteration // thin)
