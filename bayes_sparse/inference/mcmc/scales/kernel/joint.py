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
def _move_given_weights(s: ScalesState) -> float:
    """Move the locals and hyperparameters with β held. Returns the log prior's gain."""
    p, shifts = s.point, s.shifts
    run_formulas(s.formulas, FORWARD, FORWARD + 1)  # Undo what a refused move wrote.
    start = log_prior(s)
    for e in range(p.n_locals + p.n_weights):
        shifts.is_held[e] = 1.0
    for _ in range(LOCAL_PASSES):
        for block in range(s.formulas.first_scale - FIRST_LOCAL):
            move_locals(s, block)
    for k in range(p.n_direct, p.n_hyper):
        if shifts.is_free[k]:
            set_coefficients(s.columns, s.scales)
            before = total(s.locals.density, p.n_locals) + log_prior(s)
            step = shifts.step[p.n_hyper + k]
            of_locals, log_jacobian = shift_hyperparameter(s, k, step)
            accepted = acceptance(of_locals + log_prior(s) + log_jacobian - before)
            shifts.step[p.n_hyper + k] = tuned_walk(step, s.adapting, accepted)
            if uniform(s.rng) >= accepted:
                copy(p.saved, p.v, p.size)
                prepare(s)
    set_coefficients(s.columns, s.scales)
    return log_prior(s) - start


@routine
def _enter(chain: JointChain, b: WeightBlock) -> float:
    """Whiten the block for the rest as it now is. Returns the locals' log prior less log det L."""
    s = chain.state
    rest = total(s.locals.density, s.point.n_locals) - factorise(chain, b)
    whiten(s.point, b)
    return rest


@routine
def _climb(s: ScalesState, b: WeightBlock, target: float) -> float:
    """Newton's step to the approximation's mean, shortened until it is uphill."""
    p, share = s.point, 1.0
    copy(p.v, p.saved, p.size)
    while share > 1e-12:
        unwhiten(p, b, b.u, 1 - share)
        proposed = log_target(s, DENSITY)
        if target <= proposed and proposed < math.inf:
            whiten(p, b)
            return proposed
        share /= 3
    copy(p.saved, p.v, p.size)
    return target


@entry_point
def advance(address: int, task: int, draws: Array, thin: int) -> None:
    """SAMPLE fills `draws`. CLIMB takes a Newton step, then `thin` moves of the scales."""
    chain = read_joint(address)
    s = chain.state
    if task != SAMPLE and task != CLIMB:
        evaluate(s, task)
        return
    prepare(s)
    target, rest, chain.has_gradient, s.result = log_target(s, DENSITY), 0.0, 0, 0.0
    for k in range(chain.n_blocks if task == CLIMB else 0):
        b = read_block(chain.blocks[k])
        rest = _enter(chain, b)
        climbed = _climb(s, b, target)
        target, s.result = climbed, s.result + climbed - target
        for _ in range(thin):
            s.adapting += 1
            target, rest = move_scales(chain, b, target, rest)
    for iteration in range(len(draws) * thin):
        s.adapting += s.adapting > 0
        if s.point.n_locals:
            target += _move_given_weights(s)
            chain.has_gradient *= s.point.n_direct == 0  # Their prior may hold what has just moved.
        for k in range(chain.n_blocks):
            b = read_block(chain.blocks[k])
            if iteration == 0 or s.point.n_locals or chain.n_blocks > 1:
                rest = _enter(chain, b)
            target, rest = move_scales(chain, b, target, rest)
            target = move_weights(chain, b, target)
        if (iteration + 1) % thin == 0:
            record(s.point, target, draws, iteration // thin)
