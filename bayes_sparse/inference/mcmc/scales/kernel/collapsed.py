"""Moves of the hyperparameters with a block's u held, which all but integrates its weights out.

A few are proposed together from a Student-t that the warm-up fits. Many follow the gradient of
their marginal density under the quadratic approximation.
"""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, Ints, at
from bayes_sparse.inference.mcmc.random import normal, uniform
from bayes_sparse.inference.mcmc.scales.kernel.block import colour, exchange, factor, keep_slope
from bayes_sparse.inference.mcmc.scales.kernel.cholesky import invert
from bayes_sparse.inference.mcmc.scales.kernel.density import (
    log_target,
    prepare,
    run_formulas,
    set_factor_slopes,
)
from bayes_sparse.inference.mcmc.scales.kernel.hamiltonian import RECOIL, path, tuned_leap
from bayes_sparse.inference.mcmc.scales.kernel.records import (
    BOTH,
    DENSITY,
    SCALE_SLOPES,
    SLOPES,
    Block,
    Joint,
    Proposal,
)
from bayes_sparse.inference.mcmc.scales.kernel.vectors import (
    WALK_ACCEPTANCE,
    add_multiple,
    chance,
    clear,
    copy,
    dot,
    fill_normal,
    tuning,
)

DEGREES = 4  # Of the Student-t: the logarithms of scales have exponential tails.


@routine
def _propose_from_fit(rng: Ints, q: Proposal, v: Floats) -> float:
    """Move the hyperparameters reversibly under the Student-t. Returns the log ratio."""
    d, standard, noise = q.d, q.standard, q.noise
    for i in range(d):
        noise[i] = v[q.places[i]] - q.mean[i]
        standard[i] = dot(at(q.inverse_root, i * d), noise, i + 1)
    before, chi_square = DEGREES + dot(standard, standard, d), 0.0
    for _ in range(d + DEGREES):
        chi_square += normal(rng) ** 2
    spread = math.sqrt((1 - q.persistence**2) * before / chi_square)
    for i in range(d):
        standard[i] = q.persistence * standard[i] + spread * normal(rng)
        v[q.places[i]] = q.mean[i] + dot(at(q.root, i * d), standard, i + 1)
    return 0.5 * (DEGREES + d) * math.log((DEGREES + dot(standard, standard, d)) / before)


@routine
def _set_marginal_force(chain: Joint, b: Block) -> None:
    """The slope at the weights' mean, plus that of −log det L, in standard units."""
    s, g, q = chain.state, b.curvature, b.proposal
    c, slopes, scale = s.columns, s.scales.factor_slopes, s.scales.of_weight
    prepare(s)
    factor(chain, b)
    colour(s.point, b, b.u, 0.0)
    log_target(s, SLOPES)
    set_factor_slopes(s)
    invert(b.envelope, b.root, b.covariance, b.moved, b.force)
    chain.factorings += 2  # Inverting costs about as much as so many.
    for k in range(g.n_pairs):
        one, other = g.pairs[3 * k], g.pairs[3 * k + 1]
        share = 0.5 if c.weight_of[one] == c.weight_of[other] else 1.0
        pull = share * g.values[k] * b.covariance[g.pairs[3 * k + 2]]
        slopes[c.factor_of[one]] -= pull * c.coefficient[other] * scale[c.weight_of[one]]
        slopes[c.factor_of[other]] -= pull * c.coefficient[one] * scale[c.weight_of[other]]
    run_formulas(s.formulas, SCALE_SLOPES, SCALE_SLOPES + 1)
    clear(q.force, q.d)
    for i in range(q.d):
        slope = s.scales.position_slopes[q.places[i] - s.point.n_weights - s.point.n_direct]
        add_multiple(at(q.root, i * q.d), slope, q.force, i + 1)


@routine
def _propose_by_gradient(chain: Joint, b: Block) -> float:
    """Leapfrog steps, which are reversible whatever the force is. Returns the log ratio."""
    s, q = chain.state, b.proposal
    d, momentum = q.d, q.noise
    count, step = path(s.rng, q.leap, 1.0)
    fill_normal(s.rng, momentum, d)
    log_ratio = 0.5 * dot(momentum, momentum, d)
    _set_marginal_force(chain, b)
    for _ in range(count):
        add_multiple(q.force, step / 2, momentum, d)
        for i in range(d):
            s.point.v[q.places[i]] += step * dot(at(q.root, i * d), momentum, i + 1)
        _set_marginal_force(chain, b)
        add_multiple(q.force, step / 2, momentum, d)
    return log_ratio - 0.5 * dot(momentum, momentum, d)


@routine
def move_scales(chain: Joint, b: Block, target: float, rest: float) -> tuple[float, float]:
    """`rest` is the locals' log prior less log det L. Returns the new log target and rest."""
    s, q, is_stale = chain.state, b.proposal, False
    p, first = s.point, 0
    count = min(q.d, 1 if q.leap > 0 else 1 + q.d // 2 if q.is_fitted else q.d)
    if q.d and p.n_locals and s.design.n_scores:  # Rows are costly, and the locals set the pace.
        first, count = int(q.d * uniform(s.rng)), 1
    with_slopes = int(b.leap > 0 and count <= 2)  # The weights' move will need the last one's.
    for k in range(first, first + count):
        copy(p.v, p.saved, p.n_weights + p.n_hyper)
        exchange(b.root, b.old_root)
        if q.leap > 0:
            log_ratio = _propose_by_gradient(chain, b)
        elif q.is_fitted:
            log_ratio = _propose_from_fit(s.rng, q, p.v)
        else:
            p.v[q.places[k]] += q.steps[k] * (2 * uniform(s.rng) - 1)
            log_ratio = 0.0
        new_rest = prepare(s)
        new_rest -= factor(chain, b)
        colour(p, b, b.u, 1.0)
        proposed = log_target(s, BOTH if with_slopes else DENSITY)
        accepted = chance(log_ratio + proposed + new_rest - target - rest)
        is_stale = uniform(s.rng) >= accepted
        if is_stale:
            copy(p.saved, p.v, p.n_weights + p.n_hyper)
            exchange(b.root, b.old_root)
        else:
            target, rest = proposed, new_rest
            keep_slope(chain, with_slopes)
        if q.leap > 0:
            q.leap = tuned_leap(s, q.leap, accepted)
        elif q.is_fitted:
            renewed = (1 - q.persistence) * tuning(s, accepted, WALK_ACCEPTANCE)
            q.persistence = max(1 - renewed, RECOIL)
        else:
            q.steps[k] *= tuning(s, accepted, WALK_ACCEPTANCE)
    if is_stale:
        prepare(s)
    return target, rest
