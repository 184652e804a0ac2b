"""Hamiltonian Monte Carlo (Neal 2011) on the rows, for all the included weights at once.

The mass matrix is their banded precision at the rows' typical curvature. That is frozen after the
warm-up, and so does not depend on the weights that move. The momentum is kept in its units.
"""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, at
from bayes_sparse.inference.costs import SCALAR_STEP
from bayes_sparse.inference.mcmc.random import accepts, normal, uniform
from bayes_sparse.inference.mcmc.selection.kernel.prior import (
    append_column,
    is_normal,
    log_slab,
    slab_variance,
)
from bayes_sparse.inference.mcmc.selection.kernel.proposals import draw, fit_proposal, solve_bands
from bayes_sparse.inference.mcmc.selection.kernel.records import (
    BAND,
    ROWS_LEAP,
    Chain,
    Frame,
    Prior,
    State,
    chain_at,
    state_at,
)
from bayes_sparse.inference.mcmc.selection.kernel.rows import (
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
from bayes_sparse.inference.mcmc.selection.kernel.vectors import add_multiple, copy, total
from bayes_sparse.inference.mcmc.selection.kernel.weights import peak_width

PEAK_REACH = 4.0  # In a narrow peak's widths. Beyond, its steep sides no longer upset a leapfrog.


def move_weights(chain_address: int, state_address: int) -> None:
    chain, state = chain_at(chain_address), state_at(state_address)
    rows, change = chain.rows, chain.change
    if state.level == 0 and chain.adaptation:
        _note_curvature(chain, state.frame)
    view_all(rows)
    is_normal_posterior = _choose_columns(chain, state) and rows.likelihood.is_gaussian
    if is_normal_posterior and change.size <= BAND:
        fit_proposal(chain, state, state.frame, change.old, rows.K)
        draw(chain.rng, chain.proposal, change, rows.K, 1.0, chain.trajectory.velocity)
        move_to(rows, state, change, state.frame, change.old, change.new, rows.trial)
        commit(rows, state, change, rows.trial, change.new)
    elif change.size:
        _follow_trajectory(chain, state)
    if rows.K > 1:
        for c in range(change.size):
            _shift_scores(chain, state, c)
        move_to(rows, state, change, state.frame, change.old, change.new, rows.trial)
        commit(rows, state, change, rows.trial, change.new)


@routine
def _note_curvature(chain: Chain, frame: Frame) -> None:
    """Move the typical curvature toward the frame's, as a mean over the scores."""
    M, K, typical = chain.rows.M, chain.rows.K, chain.trajectory.typical.curvature
    share = chain.adaptation / 2 if total(typical, M) else 1.0
    add_multiple(typical, -share, typical, M)
    for k in range(K):
        add_multiple(at(frame.curvature, k * M), share / K, typical, M)


@routine
def _is_in_peak(prior: Prior, state: State, j: int, w: Floats) -> bool:
    """Whether any of w, as column j's K weights, lies in a narrow peak of its slab."""
    if is_normal(prior, j):
        return False
    nearest = math.inf
    for k in range(prior.K):
        nearest = min(nearest, abs(w[k]))
    return nearest < PEAK_REACH * peak_width(prior, state, j)


@routine
def _choose_columns(chain: Chain, state: State) -> bool:
    """All but those in a narrow peak, which would stop the rest. Says whether all are Normal."""
    prior, pool, count, are_normal = chain.prior, chain.trajectory.pool, 0, True
    for a in range(state.n_active):
        for j in range(prior.first[state.active[a]], prior.first[state.active[a] + 1]):
            are_normal &= is_normal(prior, j)
            if not _is_in_peak(prior, state, j, at(state.w, j * prior.K)):
                pool[count], count = j, count + 1
    # Correlated columns often stand side by side, and so share a band, but not always.
    for c in range(count if count > BAND and chain.iteration % 4 == 1 else 0):
        d = int(uniform(chain.rng) * (c + 1))
        pool[c], pool[d] = pool[d], pool[c]
    chain.change.size = 0
    for c in range(count):
        append_column(chain.change, state, pool[c], prior.K)
    return are_normal


@routine
def _kick(chain: Chain, state: State, frame: Frame, time: float) -> None:
    path, size, K = chain.trajectory, chain.change.size, chain.rows.K
    gradient(chain.rows, chain.prior, state, chain.change, frame, path.force)
    for k in range(K):
        for c in range(size):
            path.velocity[c] = path.force[c * K + k]
        solve_bands(chain.proposal, 0, size, path.velocity, False)
        add_multiple(path.velocity, time, at(path.momentum, k * size), size)
    chain.work[0] += 3 * SCALAR_STEP * size * K


@routine
def _drift(chain: Chain, state: State, time: float) -> None:
    rows, change, path = chain.rows, chain.change, chain.trajectory
    for k in range(rows.K):
        for c in range(change.size):
            path.velocity[c] = path.momentum[k * change.size + c]
        solve_bands(chain.proposal, 0, change.size, path.velocity, True)
        for c in range(change.size):
            change.new[c * rows.K + k] += time * path.velocity[c]
    move_to(rows, state, change, state.frame, change.old, change.new, rows.trial)


@routine
def _follow_trajectory(chain: Chain, state: State) -> None:
    rows, change, K = chain.rows, chain.change, chain.rows.K
    typical = state.frame if rows.likelihood.is_gaussian else chain.trajectory.typical
    fit_proposal(chain, state, typical, change.old, 1)
    for e in range(change.size * K):
        chain.trajectory.momentum[e] = normal(chain.rng)
    longest = step_size(chain, state, ROWS_LEAP) * (change.size * K) ** -0.25
    leaps, step = leapfrog_plan(chain.rng, longest)
    before = energy(chain, state, state.frame)
    _kick(chain, state, state.frame, step / 2)
    for leap in range(leaps):
        _drift(chain, state, step)
        _kick(chain, state, rows.trial, step / 2 if leap == leaps - 1 else step)
    gain = before - energy(chain, state, rows.trial)
    accepted = accepts_and_tunes(chain, state, gain, ROWS_LEAP, HAMILTONIAN_ACCEPTANCE, 1.5 * PATH)
    for c in range(change.size):  # No trajectory starts in a narrow peak, so none may end in one.
        accepted &= not _is_in_peak(chain.prior, state, change.columns[c], at(change.new, c * K))
    if accepted:
        commit(rows, state, change, rows.trial, change.new)


@routine
def _shift_scores(chain: Chain, state: State, c: int) -> None:
    """Add one number to a changing column's K weights, which only their prior notices."""
    prior, change, K = chain.prior, chain.change, chain.prior.K
    j = change.columns[c]
    w, noise = at(state.w, j * K), normal(chain.rng)
    mean, spread = total(w, K) / K, math.sqrt(slab_variance(prior, state, prior.feature_of[j]) / K)
    shift, gain = spread * noise - mean, 0.5 * (noise**2 - (mean / spread) ** 2)
    for k in range(K):
        gain += log_slab(prior, state, j, w[k] + shift) - log_slab(prior, state, j, w[k])
        change.old[c * K + k], change.new[c * K + k] = w[k], w[k] + shift
    if _is_in_peak(prior, state, j, at(change.new, c * K)) or not accepts(chain.rng, gain):
        copy(w, at(change.new, c * K), K)
