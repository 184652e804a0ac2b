"""Moves on the rows of the active weights, which leave the active set as it is.

Hamiltonian Monte Carlo moves them all at once. With sums at hand it is split around their Normal.
Otherwise its mass matrix is the weights' banded precision at the rows' typical curvature, which is
frozen after the warm-up, and so does not depend on the weights that move.

A Normal proposal has the width of the whole slab, so it neither enters nor leaves a narrow peak at
0, such as a mixture's narrowest part. `walk_weights` proposes that peak on purpose.
"""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, at
from bayes_sparse.inference.costs import SCALAR_STEP
from bayes_sparse.inference.mcmc.parts.leapfrog import PATH_LENGTH, integrator, plan_path
from bayes_sparse.inference.mcmc.parts.step_sizes import learning_rate, tuned_leapfrog
from bayes_sparse.inference.mcmc.parts.vectors import add_multiple, copy, fill, total
from bayes_sparse.inference.mcmc.random import acceptance, accepts, normal, uniform
from bayes_sparse.inference.mcmc.selection.kernel.conditional import (
    choose_active,
    unwhiten,
    whiten,
    whiten_gradient,
)
from bayes_sparse.inference.mcmc.selection.kernel.prior import (
    LOG_SQRT_2PI,
    append_column,
    is_normal,
    log_normal,
    log_slab,
    log_slabs,
    slab_gradient,
    slab_variance,
)
from bayes_sparse.inference.mcmc.selection.kernel.proposals import (
    column_derivatives,
    draw,
    fit_proposal,
    solve_bands,
)
from bayes_sparse.inference.mcmc.selection.kernel.records import (
    BAND,
    BANDED_STEP,
    SPLIT_STEP,
    ChainRecord,
    FeaturePriors,
    Replica,
    RowFrame,
)
from bayes_sparse.inference.mcmc.selection.kernel.rows import (
    column_dot,
    commit,
    intercept_gain,
    move_to,
    view,
    view_all,
)

MOST_STEPS = 12  # Of a trajectory. Beyond this, a shorter one leaves more time for the other moves.
NARROW = 0.1  # Of the slab's deviation. The other moves reach a wider peak.
PEAK_REACH = 4.0  # In a narrow peak's widths. Beyond, its steep sides no longer upset a leapfrog.


def move_weights(chain: ChainRecord, state: Replica) -> None:
    rows, change = chain.rows, chain.change
    if state.level == 0 and chain.adapting:
        _note_curvature(chain, state.frame)
    view_all(rows)
    is_normal_posterior = _choose_columns(chain, state) and rows.likelihood.is_gaussian
    if is_normal_posterior and change.size <= BAND:
        fit_proposal(chain, state, state.frame, change.old, rows.K)
        draw(chain.rng, chain.proposal, change, rows.K, 1.0)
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
def _note_curvature(chain: ChainRecord, frame: RowFrame) -> None:
    """Move the typical curvature toward the frame's, as a mean over the scores."""
    M, K, typical = chain.rows.M, chain.rows.K, chain.typical.curvature
    share = learning_rate(chain.adapting) if total(typical, M) else 1.0
    add_multiple(typical, -share, typical, M)
    for k in range(K):
        add_multiple(at(frame.curvature, k * M), share / K, typical, M)


@routine
def _is_in_peak(prior: FeaturePriors, state: Replica, j: int, w: Floats) -> bool:
    """Whether any of w, as column j's K weights, lies in a narrow peak of its slab."""
    if is_normal(prior, j):
        return False
    nearest = math.inf
    for k in range(prior.K):
        nearest = min(nearest, abs(w[k]))
    return nearest < PEAK_REACH * _peak_width(prior, state, j)


@routine
def _choose_columns(chain: ChainRecord, state: Replica) -> bool:
    """All but those in a narrow peak, which would stop the rest. Says whether all are Normal."""
    prior, movable, count, are_normal = chain.prior, chain.movable, 0, True
    for a in range(state.n_active):
        for j in range(prior.first[state.active[a]], prior.first[state.active[a] + 1]):
            are_normal &= is_normal(prior, j)
            if not _is_in_peak(prior, state, j, at(state.w, j * prior.K)):
                movable[count], count = j, count + 1
    # Correlated columns often stand side by side, and so share a band, but not always.
    for c in range(count if count > BAND and chain.iteration % 4 == 1 else 0):
        d = int(uniform(chain.rng) * (c + 1))
        movable[c], movable[d] = movable[d], movable[c]
    chain.change.size = 0
    for c in range(count):
        append_column(chain.change, state, movable[c], prior.K)
    return are_normal


@routine
def _log_density(chain: ChainRecord, state: Replica, frame: RowFrame) -> float:
    """At the change's new weights, whose frame this is."""
    of_slabs = log_slabs(chain.prior, state, chain.change, chain.change.new)
    return state.inverse_temperature * frame.log_likelihood + of_slabs


@routine
def _set_gradient(chain: ChainRecord, state: Replica, frame: RowFrame) -> None:
    """Of `_log_density`, in the change's new weights."""
    rows, change = chain.rows, chain.change
    for k in range(rows.K):
        by_row = at(frame.gradient, k * rows.M)
        whole = total(by_row, rows.M)
        for c in range(change.size):
            j, e = change.columns[c], c * rows.K + k
            change.gradient[e] = state.inverse_temperature * column_dot(rows, j, by_row, whole)
            change.gradient[e] += slab_gradient(chain.prior, state, j, change.new[e])
    chain.work[0] += 2 * SCALAR_STEP * change.size * rows.K


@routine
def _whiten_by_bands(chain: ChainRecord) -> None:
    """Give the trajectory the change's gradient. It holds one score after another."""
    size, K = chain.change.size, chain.rows.K
    for k in range(K):
        whitened = at(chain.trajectory.gradient, k * size)
        for c in range(size):
            whitened[c] = chain.change.gradient[c * K + k]
        solve_bands(chain.proposal, 0, size, whitened, False)


@routine
def _move_by_bands(chain: ChainRecord, state: Replica, is_last: bool) -> None:
    """The trajectory's position is the whitened offset from the old weights."""
    rows, change, offset, K = chain.rows, chain.change, chain.proposal.offset, chain.rows.K
    for k in range(K):
        copy(at(chain.trajectory.position, k * change.size), offset, change.size)
        solve_bands(chain.proposal, 0, change.size, offset, True)
        for c in range(change.size):
            change.new[c * K + k] = change.old[c * K + k] + offset[c]
    move_to(rows, state, change, state.frame, change.old, change.new, rows.trial)
    _set_gradient(chain, state, rows.trial)
    _whiten_by_bands(chain)


@routine
def _move_by_conditional(chain: ChainRecord, state: Replica, is_last: bool) -> None:
    rows, change, path = chain.rows, chain.change, chain.trajectory
    unwhiten(chain.sums, chain.conditional, path.position, change.new)
    move_to(rows, state, change, state.frame, change.old, change.new, rows.trial)
    _set_gradient(chain, state, rows.trial)
    whiten_gradient(chain.sums, chain.conditional, change.gradient, path.gradient)


_follow_bands = integrator(_move_by_bands, is_split=False)
_follow_conditional = integrator(_move_by_conditional, is_split=True)


def correct_weights(chain: ChainRecord, state: Replica) -> None:
    """Split HMC around the Normal that `move_by_sums` left. On tall data one step is enough."""
    rows, sums, conditional, change = chain.rows, chain.sums, chain.conditional, chain.change
    if conditional.size < 0:
        return
    path, tuned = chain.trajectory, state.steps[SPLIT_STEP]
    path.size = conditional.size + sums.factor.size
    view_all(rows)
    choose_active(chain, state)
    whiten(sums, conditional, change.old, path.position)
    _set_gradient(chain, state, state.frame)
    whiten_gradient(sums, conditional, change.gradient, path.gradient)
    count, step = plan_path(chain.rng, tuned, PATH_LENGTH, MOST_STEPS)
    gain = -_log_density(chain, state, state.frame)
    gain += _follow_conditional(chain.rng, path, count, step, chain, state)
    gain += _log_density(chain, state, rows.trial)
    state.steps[SPLIT_STEP] = tuned_leapfrog(tuned, chain.adapting, acceptance(gain))
    if accepts(chain.rng, gain):
        commit(rows, state, change, rows.trial, change.new)


@routine
def _follow_trajectory(chain: ChainRecord, state: Replica) -> None:
    rows, change, K = chain.rows, chain.change, chain.rows.K
    typical = state.frame if rows.likelihood.is_gaussian else chain.typical
    fit_proposal(chain, state, typical, change.old, 1)
    path, tuned = chain.trajectory, state.steps[BANDED_STEP]
    path.size = change.size * K
    fill(path.position, 0.0, path.size)
    _set_gradient(chain, state, state.frame)
    _whiten_by_bands(chain)
    # The best step shrinks with the fourth root of the dimension (Beskos et al. 2013).
    count, step = plan_path(chain.rng, tuned * path.size**-0.25, PATH_LENGTH, MOST_STEPS)
    gain = -_log_density(chain, state, state.frame)
    gain += _follow_bands(chain.rng, path, count, step, chain, state)
    gain += _log_density(chain, state, rows.trial)
    state.steps[BANDED_STEP] = tuned_leapfrog(tuned, chain.adapting, acceptance(gain))
    accepted = accepts(chain.rng, gain)
    for c in range(change.size):  # No trajectory starts in a narrow peak, so none may end in one.
        accepted &= not _is_in_peak(chain.prior, state, change.columns[c], at(change.new, c * K))
    if accepted:
        commit(rows, state, change, rows.trial, change.new)


@routine
def _shift_scores(chain: ChainRecord, state: Replica, c: int) -> None:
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


def walk_weights(chain: ChainRecord, state: Replica) -> None:
    prior = chain.prior
    for a in range(state.n_active):
        for j in range(prior.first[state.active[a]], prior.first[state.active[a] + 1]):
            for k in range(0 if is_normal(prior, j) else prior.K):
                _walk(chain, state, j, k)


@routine
def _peak_width(prior: FeaturePriors, state: Replica, j: int) -> float:
    """The deviation of a Normal as high at 0 as column j's slab, or 0 if that is not narrow."""
    width = math.exp(-log_slab(prior, state, j, 0.0) - LOG_SQRT_2PI)
    return width if width**2 < NARROW**2 * slab_variance(prior, state, prior.feature_of[j]) else 0.0


@routine
def _walk(chain: ChainRecord, state: Replica, j: int, k: int) -> None:
    """A step of random scale, up to three deviations, or half the time a jump to any peak."""
    rows, prior, change, rng = chain.rows, chain.prior, chain.change, chain.rng
    change.size = 0
    append_column(change, state, j, prior.K)
    base = view(rows, state, change)
    precision, shortest = 1 / slab_variance(prior, state, prior.feature_of[j]), NARROW / 3
    if rows.likelihood.is_gaussian:  # Only then is the curvature the same on the way back.
        precision += state.inverse_temperature * column_derivatives(rows, base, j, k)[1]
        shortest = 2 * NARROW
    step, peak = 3 / math.sqrt(precision) * shortest ** uniform(rng), _peak_width(prior, state, j)
    old = change.old[k]
    new = peak * normal(rng) if peak and uniform(rng) < 0.5 else old + step * normal(rng)
    change.new[k] = new
    gain = move_to(rows, state, change, base, change.old, change.new, rows.trial)
    gain = state.inverse_temperature * (gain - base.log_likelihood)
    gain += intercept_gain(rows, prior, state, new)
    gain += log_slab(prior, state, j, new) - log_slab(prior, state, j, old)
    if peak:
        by_step = math.exp(log_normal(new - old, step**2))
        back, forth = math.exp(log_normal(old, peak**2)), math.exp(log_normal(new, peak**2))
        gain += math.log((by_step + back) / (by_step + forth))
    if accepts(rng, gain):
        commit(rows, state, change, rows.trial, change.new)
