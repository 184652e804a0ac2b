"""What the moves from the sums need of the rows, when the sums are not the whole posterior."""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import at
from bayes_sparse.inference.costs import DENSE_PRODUCT, SCALAR_STEP
from bayes_sparse.inference.mcmc.random import normal
from bayes_sparse.inference.mcmc.selection.kernel.conditional import (
    choose_members,
    colour,
    whiten,
    whiten_gradient,
)
from bayes_sparse.inference.mcmc.selection.kernel.records import (
    SUMS_LEAP,
    Chain,
    Frame,
    State,
    chain_at,
    factor_at,
    state_at,
)
from bayes_sparse.inference.mcmc.selection.kernel.rows import (
    along,
    commit,
    energy,
    gradient,
    move_to,
    view_all,
)
from bayes_sparse.inference.mcmc.selection.kernel.tuning import (
    HAMILTONIAN_ACCEPTANCE,
    PATH,
    accepts_and_tunes,
    leapfrog_plan,
    step_size,
)
from bayes_sparse.inference.mcmc.selection.kernel.vectors import add_multiple, dot, total


def condition_sums(chain_address: int, state_address: int) -> None:
    """Give the next factor its turn, and set the pulls given all weights outside the sums."""
    chain, state = chain_at(chain_address), state_at(state_address)
    rows, sums, expansion, K = chain.rows, chain.sums, chain.expansion, chain.rows.K
    sums.factor = factor_at(sums.factors[chain.iteration % sums.n_factors])
    factor = sums.factor
    residual, z, offset = expansion.residual, state.frame.z, rows.likelihood.offset
    slope, curvature = expansion.slope, expansion.curvature
    for i in range(rows.M):
        residual[i] = slope[i] - curvature[i] * (z[i] - offset[i])
    whole, first = total(residual, rows.M), chain.prior.first[factor.feature]
    effects = at(state.w, first * K)
    for g in range(factor.size):
        factor.pull[g] = along(rows, first + g, residual, whole) + factor.diagonal[g] * effects[g]
    for t in range(sums.size):
        sums.pull[t] = along(rows, sums.weight_of[t], residual, whole)
        sums.pull[t] += dot(at(factor.cross, t * factor.size), effects, factor.size)
    for t in range(sums.size):
        w = state.w[sums.weight_of[t]]
        if w != 0:
            add_multiple(at(sums.gram, t * sums.size), w, sums.pull, sums.size)
            add_multiple(at(factor.cross, t * factor.size), w, factor.pull, factor.size)
    chain.work[0] += DENSE_PRODUCT * (4 * rows.M + sums.size * (factor.size + state.n_active))


def correct_weights(chain_address: int, state_address: int) -> None:
    """Split Hamiltonian Monte Carlo (Shahbaba and others 2014), after `move_by_sums`.

    The Normal part of the motion is a rotation, and is exact. Only what the sums leave out needs
    small steps, so on tall data one step gives an independent draw.
    """
    chain, state = chain_at(chain_address), state_at(state_address)
    rows, sums, given, change = chain.rows, chain.sums, chain.conditional, chain.change
    point, momentum = chain.trajectory.point, chain.trajectory.momentum
    if given.size < 0:
        return
    count = given.size + sums.factor.size
    view_all(rows)
    choose_members(chain, state)
    whiten(sums, given, change.old, point)
    for e in range(count):
        momentum[e] = normal(chain.rng)
    leaps, step = leapfrog_plan(chain.rng, step_size(chain, state, SUMS_LEAP))
    cosine, sine = math.cos(step), math.sin(step)
    before = energy(chain, state, state.frame)
    _kick(chain, state, state.frame, step / 2)
    for leap in range(leaps):
        for e in range(count):
            x, p = point[e], momentum[e]
            point[e], momentum[e] = cosine * x + sine * p, cosine * p - sine * x
        colour(sums, given, point, change.new)
        move_to(rows, state, change, state.frame, change.old, change.new, rows.trial)
        _kick(chain, state, rows.trial, step / 2 if leap == leaps - 1 else step)
    gain = before - energy(chain, state, rows.trial)
    if accepts_and_tunes(chain, state, gain, SUMS_LEAP, HAMILTONIAN_ACCEPTANCE, 2 * PATH):
        commit(rows, state, change, rows.trial, change.new)


@routine
def _kick(chain: Chain, state: State, frame: Frame, time: float) -> None:
    path, count = chain.trajectory, chain.change.size * chain.rows.K
    gradient(chain.rows, chain.prior, state, chain.change, frame, path.force)
    whiten_gradient(chain.sums, chain.conditional, path.force)
    add_multiple(path.force, time, path.momentum, count)
    add_multiple(path.point, time, path.momentum, count)  # The rotation holds the Normal's force.
    chain.work[0] += 2 * SCALAR_STEP * count
