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
def _propose_from_fit(rng: Ints, q: ScaleProposal, v: Floats) -> float:
    """Move the hyperparameters reversibly under the Student-t. Returns the log ratio."""
    d, standard, offset = q.d, q.standard, q.offset
    for i in range(d):
        offset[i] = v[q.places[i]] - q.mean[i]
        standard[i] = dot(at(q.inverse_root, i * d), offset, i + 1)
    before, chi_square = DEGREES + dot(standard, standard, d), 0.0
    for _ in range(d + DEGREES):
        chi_square += normal(rng) ** 2
    spread = math.sqrt((1 - q.persistence**2) * before / chi_square)
    for i in range(d):
        standard[i] = q.persistence * standard[i] + spread * normal(rng)
        v[q.places[i]] = q.mean[i] + dot(at(q.root, i * d), standard, i + 1)
    return 0.5 * (DEGREES + d) * math.log((DEGREES + dot(standard, standard, d)) / before)


@routine
def _set_marginal_gradient(chain: JointChain, b: WeightBlock) -> None:
    """The gradient at the weights' mean, plus that of −log det L, in standard units."""
    s, g, q = chain.state, b.curvature, b.proposal
    c, gradients, scale = s.columns, s.scales.factor_gradient, s.scales.of_weight
    prepare(s)
    factorise(chain, b)
    unwhiten(s.point, b, b.u, 0.0)
    log_target(s, GRADIENT)
    set_factor_gradient(s)
    invert_envelope(b.envelope, b.root, b.covariance, b.inversion_work)
    chain.factorings += 2  # Inverting costs about as much as so many.
    for k in range(g.n_pairs):
        one, other = g.pairs[3 * k], g.pairs[3 * k + 1]
        share = 0.5 if c.weight_of[one] == c.weight_of[other] else 1.0
        trace_term = share * g.values[k] * b.covariance[g.pairs[3 * k + 2]]
        gradients[c.factor_of[one]] -= trace_term * c.coefficient[other] * scale[c.weight_of[one]]
        gradients[c.factor_of[other]] -= trace_term * c.coefficient[one] * scale[c.weight_of[other]]
    run_formulas(s.formulas, SCALE_GRADIENT, SCALE_GRADIENT + 1)
    fill(q.path.gradient, 0.0, q.d)
    for i in range(q.d):
        gradient = s.scales.position_gradient[q.places[i] - s.point.n_weights - s.point.n_direct]
        add_multiple(at(q.root, i * q.d), gradient, q.path.gradient, i + 1)


@routine
def _move_scales_along_path(chain: JointChain, b: WeightBlock, is_last: bool) -> None:
    """The path's position is the whitened offset from the saved draw."""
    p, q = chain.state.point, b.proposal
    for i in range(q.d):
        p.v[q.places[i]] = p.saved[q.places[i]] + dot(at(q.root, i * q.d), q.path.position, i + 1)
    _set_marginal_gradient(chain, b)


_follow_path = integrator(_move_scales_along_path, is_split=False)


@routine
def _propose_by_gradient(chain: JointChain, b: WeightBlock) -> float:
    """Leapfrog steps, which are reversible even with a rough gradient. Returns the log ratio."""
    rng, q = chain.state.rng, b.proposal
    count, step = plan_path(rng, q.step_size, PATH_LENGTH, MOST_STEPS)
    fill(q.path.position, 0.0, q.d)
    _set_marginal_gradient(chain, b)
    return _follow_path(rng, q.path, count, step, chain, b)


@routine
def move_scales(
    chain: JointChain, b: WeightBlock, target: float, rest: float
) -> tuple[float, float]:
    """`rest` is the locals' log prior less log det L. Returns the new log target and rest."""
    s, q, is_stale = chain.state, b.proposal, False
    p, first = s.point, 0
    count = min(q.d, 1 if q.step_size > 0 else 1 + q.d // 2 if q.is_fitted else q.d)
    if q.d and p.n_locals and s.design.n_scores:  # Rows are costly, and the locals set the pace.
        first, count = int(q.d * uniform(s.rng)), 1
    # The weights' move will need the last proposal's gradient.
    with_gradient = int(b.step_size > 0 and count <= 2)
    for k in range(first, first + count):
        copy(p.v, p.saved, p.n_weights + p.n_hyper)
        exchange(b.root, b.old_root)
        if q.step_size > 0:
            log_ratio = _propose_by_gradient(chain, b)
        elif q.is_fitted:
            log_ratio = _propose_from_fit(s.rng, q, p.v)
        else:
            p.v[q.places[k]] += q.steps[k] * (2 * uniform(s.rng) - 1)
            log_ratio = 0.0
        new_rest = prepare(s)
        new_rest -= factorise(chain, b)
        unwhiten(p, b, b.u, 1.0)
        proposed = log_target(s, BOTH if with_gradient else DENSITY)
        accepted = acceptance(log_ratio + proposed + new_rest - target - rest)
        is_stale = uniform(s.rng) >= accepted
        if is_stale:
            copy(p.saved, p.v, p.n_weights + p.n_hyper)
            exchange(b.root, b.old_root)
        else:
            target, rest = proposed, new_rest
            keep_gradient(chain, with_gradient)
        if q.step_size > 0:
            q.step_size = tuned_leapfrog(q.step_size, s.adapting, accepted)
        elif q.is_fitted:
            renewed = tuned_walk(1 - q.persistence, s.adapting, accepted)
            q.persistence = max(1 - renewed, RECOIL)
        else:
            q.steps[k] = tuned_walk(q.steps[k], s.adapting, accepted)
    if is_stale:
        prepare(s)
    return target, rest
