"""Moves of the hyperparameters with a block's u held, which all but integrates its weights out.

A few are proposed together from a Student-t that the warm-up fits. Many follow the gradient of
their marginal density under the quadratic approximation. This is the one-block update of Knorr-Held
and Rue (2002), with u held in place of drawn afresh.
"""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, Ints, at
from bayes_sparse.inference.mcmc.parts.envelope import invert_envelope
from bayes_sparse.inference.mcmc.parts.leapfrog import PATH_LENGTH, integrator, plan_path
from bayes_sparse.inference.mcmc.parts.step_sizes import tuned_leapfrog, tuned_walk
from bayes_sparse.inference.mcmc.parts.vectors import add_multiple, copy, dot, fill
from bayes_sparse.inference.mcmc.random import acceptance, normal, uniform
from bayes_sparse.inference.mcmc.scales.kernel.block import (
    MOST_STEPS,
    RECOIL,
    exchange,
    factorise,
    keep_gradient,
    unwhiten,
)
from bayes_sparse.inference.mcmc.scales.kernel.density import (
    log_target,
    prepare,
    run_formulas,
    set_factor_gradient,
)
from bayes_sparse.inference.mcmc.scales.kernel.records import (
    BOTH,
    DENSITY,
    GRADIENT,
    SCALE_GRADIENT,
    JointChain,
    ScaleProposal,
    WeightBlock,
)

DEGREES = 4  # Of the Student-t: the logarithms of scales have exponential tails.


@routine
def _propose_from_fit(rng: Ints, proposal: ScaleProposal, v: Floats) -> float:
    """Move the hyperparameters reversibly under the Student-t. Returns the log ratio."""
    d, standard, offset = proposal.d, proposal.standard, proposal.offset
    for i in range(d):
        offset[i] = v[proposal.places[i]] - proposal.mean[i]
        standard[i] = dot(at(proposal.inverse_root, i * d), offset, i + 1)
    before, chi_square = DEGREES + dot(standard, standard, d), 0.0
    for _ in range(d + DEGREES):
        chi_square += normal(rng) ** 2
    spread = math.sqrt((1 - proposal.persistence**2) * before / chi_square)
    for i in range(d):
        standard[i] = proposal.persistence * standard[i] + spread * normal(rng)
        v[proposal.places[i]] = proposal.mean[i] + dot(at(proposal.root, i * d), standard, i + 1)
    return 0.5 * (DEGREES + d) * math.log((DEGREES + dot(standard, standard, d)) / before)


@routine
def _set_marginal_gradient(chain: JointChain, block: WeightBlock) -> None:
    """The gradient at the weights' mean, plus that of −log det L, in standard units."""
    state, g, proposal = chain.state, block.curvature, block.proposal
    c, gradients, scale = state.columns, state.scales.factor_gradient, state.scales.of_weight
    prepare(state)
    factorise(chain, block)
    unwhiten(state.point, block, block.u, 0.0)
    log_target(state, GRADIENT)
    set_factor_gradient(state)
    invert_envelope(block.envelope, block.root, block.covariance, block.inversion_work)
    chain.factorings += 2  # Inverting costs about as much as so many.
    for k in range(g.n_pairs):
        one, other = g.pairs[3 * k], g.pairs[3 * k + 1]
        share = 0.5 if c.weight_of[one] == c.weight_of[other] else 1.0
        trace_term = share * g.values[k] * block.covariance[g.pairs[3 * k + 2]]
        gradients[c.factor_of[one]] -= trace_term * c.coefficient[other] * scale[c.weight_of[one]]
        gradients[c.factor_of[other]] -= trace_term * c.coefficient[one] * scale[c.weight_of[other]]
    run_formulas(state.formulas, SCALE_GRADIENT, SCALE_GRADIENT + 1)
    fill(proposal.path.gradient, 0.0, proposal.d)
    for i in range(proposal.d):
        gradient = state.scales.position_gradient[
            proposal.places[i] - state.point.n_weights - state.point.n_direct
        ]
        add_multiple(at(proposal.root, i * proposal.d), gradient, proposal.path.gradient, i + 1)


@routine
def _move_scales_along_path(chain: JointChain, block: WeightBlock, is_last: bool) -> None:
    """The path's position is the whitened offset from the saved draw."""
    point, proposal = chain.state.point, block.proposal
    for i in range(proposal.d):
        offset = dot(at(proposal.root, i * proposal.d), proposal.path.position, i + 1)
        point.v[proposal.places[i]] = point.saved[proposal.places[i]] + offset
    _set_marginal_gradient(chain, block)


_follow_path = integrator(_move_scales_along_path, is_split=False)


@routine
def _propose_by_gradient(chain: JointChain, block: WeightBlock) -> float:
    """Leapfrog steps, which are reversible even with a rough gradient. Returns the log ratio."""
    rng, proposal = chain.state.rng, block.proposal
    count, step = plan_path(rng, proposal.step_size, PATH_LENGTH, MOST_STEPS)
    fill(proposal.path.position, 0.0, proposal.d)
    _set_marginal_gradient(chain, block)
    return _follow_path(rng, proposal.path, count, step, chain, block)


@routine
def move_scales(
    chain: JointChain, block: WeightBlock, target: float, rest: float
) -> tuple[float, float]:
    """`rest` is the locals' log prior less log det L. Returns the new log target and rest."""
    state, proposal, is_stale = chain.state, block.proposal, False
    point, first = state.point, 0
    count = proposal.d  # Of proposals. Until one is fitted, each hyperparameter walks alone.
    if proposal.step_size > 0:
        count = min(count, 1)
    elif proposal.is_fitted:
        count = min(count, 1 + count // 2)
    # One is enough where the rows make it costly, and the locals mix more slowly anyway.
    if proposal.d and point.n_locals and state.design.n_scores:
        first, count = int(proposal.d * uniform(state.rng)), 1
    # The weights' move will need the last proposal's gradient.
    with_gradient = int(block.step_size > 0 and count <= 2)
    for k in range(first, first + count):
        copy(point.v, point.saved, point.n_weights + point.n_hyper)
        exchange(block.root, block.old_root)
        if proposal.step_size > 0:
            log_ratio = _propose_by_gradient(chain, block)
        elif proposal.is_fitted:
            log_ratio = _propose_from_fit(state.rng, proposal, point.v)
        else:
            point.v[proposal.places[k]] += proposal.steps[k] * (2 * uniform(state.rng) - 1)
            log_ratio = 0.0
        new_rest = prepare(state)
        new_rest -= factorise(chain, block)
        unwhiten(point, block, block.u, 1.0)
        proposed = log_target(state, BOTH if with_gradient else DENSITY)
        accepted = acceptance(log_ratio + proposed + new_rest - target - rest)
        is_stale = uniform(state.rng) >= accepted
        if is_stale:
            copy(point.saved, point.v, point.n_weights + point.n_hyper)
            exchange(block.root, block.old_root)
        else:
            target, rest = proposed, new_rest
            keep_gradient(chain, with_gradient)
        if proposal.step_size > 0:
            proposal.step_size = tuned_leapfrog(proposal.step_size, state.adapting, accepted)
        elif proposal.is_fitted:
            renewed = tuned_walk(1 - proposal.persistence, state.adapting, accepted)
            proposal.persistence = max(1 - renewed, RECOIL)
        else:
            proposal.steps[k] = tuned_walk(proposal.steps[k], state.adapting, accepted)
    if is_stale:
        prepare(state)
    return target, rest
