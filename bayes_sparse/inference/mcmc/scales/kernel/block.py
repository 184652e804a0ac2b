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
def factorise(chain: JointChain, block: WeightBlock) -> float:
    """Fill the block's root for the present coefficients, and return log det L."""
    columns, point, e, g = chain.state.columns, chain.state.point, block.envelope, block.curvature
    lower, centre, c = block.root.lower, block.root.centre, columns.coefficient
    pairs, values = g.pairs, g.values
    fill(lower, 0.0, e.n_stored)
    for i in range(e.n):
        lower[e.base[i] + i], centre[i] = point.precision[block.places[i]], 0.0
    for k in range(g.n_pairs):
        lower[pairs[3 * k + 2]] += c[pairs[3 * k]] * c[pairs[3 * k + 1]] * values[k]
    set_beta(columns, point)
    for k in range(g.outside.n_rows):
        own = g.columns[k]
        centre[g.row_of[k]] += c[own] * (g.gradient[own] - row_dot(g.outside, k, columns.beta))
    chain.factorings += 1
    return factorise_envelope(e, block.root)


@routine
def exchange(one: EnvelopeRoot, other: EnvelopeRoot) -> None:
    one.lower, other.lower = other.lower, one.lower
    one.inverse_diagonal, other.inverse_diagonal = other.inverse_diagonal, one.inverse_diagonal
    one.centre, other.centre = other.centre, one.centre


@routine
def whiten(point: Point, block: WeightBlock) -> None:
    """u from v."""
    for i in range(block.envelope.n):
        block.weights[i] = point.v[block.places[i]]
    whiten_by_envelope(block.envelope, block.root, block.weights, block.u)


@routine
def unwhiten(point: Point, block: WeightBlock, u: Floats, share: float) -> None:
    """v from this share of u."""
    n, weights = block.envelope.n, block.weights
    centre, v, places = block.root.centre, point.v, block.places
    for i in range(n):
        weights[i] = share * u[i] + centre[i]
    solve_envelope_upper(block.envelope, block.root, weights)
    for i in range(n):
        v[places[i]] = weights[i]


@routine
def keep_gradient(chain: JointChain, is_known: int) -> None:
    columns, chain.has_gradient = chain.state.columns, is_known
    if is_known:
        copy(columns.gradient, chain.kept_gradient, columns.count + chain.state.point.n_direct)


@routine
def _set_path_gradient(state: ScalesState, block: WeightBlock, in_beta: Floats) -> None:
    """The log density's gradient in u, from that in β."""
    in_u, g, c = block.path.gradient, block.curvature, state.columns.coefficient
    for i in range(block.envelope.n):
        in_u[i] = -state.point.precision[block.places[i]] * state.point.v[block.places[i]]
    for k in range(g.outside.n_rows):
        in_u[g.row_of[k]] += c[g.columns[k]] * in_beta[g.columns[k]]
    solve_envelope_lower(block.envelope, block.root, in_u)


@routine
def _move_along_path(chain: JointChain, block: WeightBlock, is_last: bool) -> None:
    unwhiten(chain.state.point, block, block.path.position, 1.0)
    block.proposed = log_target(chain.state, BOTH if is_last else GRADIENT)
    _set_path_gradient(chain.state, block, chain.state.columns.gradient)


_follow_path = integrator(_move_along_path, is_split=True)


@routine
def move_weights(chain: JointChain, block: WeightBlock, target: float) -> float:
    """Returns the log target after the move."""
    state, n, u, path = chain.state, block.envelope.n, block.u, block.path
    copy(state.point.v, state.point.saved, state.point.n_weights + state.point.n_direct)
    if (
        block.step_size == 0
    ):  # The approximation is exact, so the path is one rotation with no gradient.
        fill_normal(state.rng, path.momentum, n)
        for i in range(n):
            path.position[i] = RECOIL * u[i] + math.sin(PATH_LENGTH) * path.momentum[i]
        unwhiten(state.point, block, path.position, 1.0)
        block.proposed = log_target(state, DENSITY)
        kinetic_loss = 0.5 * (dot(path.position, path.position, n) - dot(u, u, n))
    else:
        if not chain.has_gradient:
            log_target(state, GRADIENT)
            keep_gradient(chain, 1)
        copy(u, path.position, n)
        _set_path_gradient(state, block, chain.kept_gradient)
        length = PATH_LENGTH * (1 + (block.longest - 1) * uniform(state.rng))
        count, step = plan_path(state.rng, block.step_size, length, MOST_STEPS)
        kinetic_loss = _follow_path(state.rng, path, count, step, chain, block)
    accepted = acceptance(block.proposed - target + kinetic_loss)
    block.step_size = tuned_leapfrog(block.step_size, state.adapting, accepted)
    if uniform(state.rng) < accepted:
        keep_gradient(chain, int(block.step_size > 0))
        copy(path.position, u, n)
        return block.proposed
    copy(state.point.saved, state.point.v, state.point.n_weights + state.point.n_direct)
    return target
