"""A block's weights given everything else, under the quadratic approximation: a Normal.

With its precision LLᵀ, u = Lᵀ(weights − mean) is nearly standard Normal whatever the scales are.
So split Hamiltonian Monte Carlo in u gives a nearly independent draw in one to four steps.
"""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats
from bayes_sparse.inference.mcmc.parts.envelope import (
    EnvelopeRoot,
    factorise_envelope,
    solve_envelope_lower,
    solve_envelope_upper,
    whiten_by_envelope,
)
from bayes_sparse.inference.mcmc.parts.leapfrog import PATH_LENGTH, integrator, plan_path
from bayes_sparse.inference.mcmc.parts.step_sizes import tuned_leapfrog
from bayes_sparse.inference.mcmc.parts.vectors import copy, dot, fill, row_dot
from bayes_sparse.inference.mcmc.random import acceptance, fill_normal, uniform
from bayes_sparse.inference.mcmc.scales.kernel.density import log_target, set_beta
from bayes_sparse.inference.mcmc.scales.kernel.records import (
    BOTH,
    DENSITY,
    GRADIENT,
    JointChain,
    Point,
    ScalesState,
    WeightBlock,
)

RECOIL = math.cos(PATH_LENGTH)  # The correlation of a standard Normal's draws a path apart.
MOST_STEPS = 64  # Beyond this the approximation is so poor that a longer path would not mend it.


@routine
def factorise(chain: JointChain, b: WeightBlock) -> float:
    """Fill the block's root for the present coefficients, and return log det L."""
    columns, point, e, g = chain.state.columns, chain.state.point, b.envelope, b.curvature
    lower, centre, c = b.root.lower, b.root.centre, columns.coefficient
    pairs, values = g.pairs, g.values
    fill(lower, 0.0, e.n_stored)
    for i in range(e.n):
        lower[e.base[i] + i], centre[i] = point.precision[b.places[i]], 0.0
    for k in range(g.n_pairs):
        lower[pairs[3 * k + 2]] += c[pairs[3 * k]] * c[pairs[3 * k + 1]] * values[k]
    set_beta(columns, point)
    for k in range(g.outside.n_rows):
        own = g.columns[k]
        centre[g.row_of[k]] += c[own] * (g.gradient[own] - row_dot(g.outside, k, columns.beta))
    chain.factorings += 1
    return factorise_envelope(e, b.root)


@routine
def exchange(one: EnvelopeRoot, other: EnvelopeRoot) -> None:
    one.lower, other.lower = other.lower, one.lower
    one.inverse_diagonal, other.inverse_diagonal = other.inverse_diagonal, one.inverse_diagonal
    one.centre, other.centre = other.centre, one.centre


@routine
def whiten(p: Point, b: WeightBlock) -> None:
    """u from v."""
    for i in range(b.envelope.n):
        b.weights[i] = p.v[b.places[i]]
    whiten_by_envelope(b.envelope, b.root, b.weights, b.u)


@routine
def unwhiten(p: Point, b: WeightBlock, u: Floats, share: float) -> None:
    """v from this share of u."""
    n, weights, centre, v, places = b.envelope.n, b.weights, b.root.centre, p.v, b.places
    for i in range(n):
        weights[i] = share * u[i] + centre[i]
    solve_envelope_upper(b.envelope, b.root, weights)
    for i in range(n):
        v[places[i]] = weights[i]


@routine
def keep_gradient(chain: JointChain, is_known: int) -> None:
    columns, chain.has_gradient = chain.state.columns, is_known
    if is_known:
        copy(columns.gradient, chain.kept_gradient, columns.count + chain.state.point.n_direct)


@routine
def _set_path_gradient(s: ScalesState, b: WeightBlock, in_beta: Floats) -> None:
    """The log density's gradient in u, from that in β."""
    in_u, g, c = b.path.gradient, b.curvature, s.columns.coefficient
    for i in range(b.envelope.n):
        in_u[i] = -s.point.precision[b.places[i]] * s.point.v[b.places[i]]
    for k in range(g.outside.n_rows):
        in_u[g.row_of[k]] += c[g.columns[k]] * in_beta[g.columns[k]]
    solve_envelope_lower(b.envelope, b.root, in_u)


@routine
def _move_along_path(chain: JointChain, b: WeightBlock, is_last: bool) -> None:
    unwhiten(chain.state.point, b, b.path.position, 1.0)
    b.proposed = log_target(chain.state, BOTH if is_last else GRADIENT)
    _set_path_gradient(chain.state, b, chain.state.columns.gradient)


_follow_path = integrator(_move_along_path, is_split=True)


@routine
def move_weights(chain: JointChain, b: WeightBlock, target: float) -> float:
    """Returns the log target after the move."""
    s, n, u, path = chain.state, b.envelope.n, b.u, b.path
    copy(s.point.v, s.point.saved, s.point.n_weights + s.point.n_direct)
    if (
        b.step_size == 0
    ):  # The approximation is exact, so the path is one rotation with no gradient.
        fill_normal(s.rng, path.momentum, n)
        for i in range(n):
            path.position[i] = RECOIL * u[i] + math.sin(PATH_LENGTH) * path.momentum[i]
        unwhiten(s.point, b, path.position, 1.0)
        b.proposed = log_target(s, DENSITY)
        kinetic_loss = 0.5 * (dot(path.position, path.position, n) - dot(u, u, n))
    else:
        if not chain.has_gradient:
            log_target(s, GRADIENT)
            keep_gradient(chain, 1)
        copy(u, path.position, n)
        _set_path_gradient(s, b, chain.kept_gradient)
        length = PATH_LENGTH * (1 + (b.longest - 1) * uniform(s.rng))
        count, step = plan_path(s.rng, b.step_size, length, MOST_STEPS)
        kinetic_loss = _follow_path(s.rng, path, count, step, chain, b)
    accepted = acceptance(b.proposed - target + kinetic_loss)
    b.step_size = tuned_leapfrog(b.step_size, s.adapting, accepted)
    if uniform(s.rng) < accepted:
        keep_gradient(chain, int(b.step_size > 0))
        copy(path.position, u, n)
        return b.proposed
    copy(s.point.saved, s.point.v, s.point.n_weights + s.point.n_direct)
    return target
