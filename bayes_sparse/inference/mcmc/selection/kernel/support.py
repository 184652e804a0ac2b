"""Moves on the rows that change which features are in.

Each starts from a reduced state, without the features in question, and proposes from there
regardless of where it came from. The two directions then share their normaliser, and a state's
importance weight is its true density over the proposal's. The proposals are informed by a quadratic
expansion of the likelihood, in the manner of Zanella (2020).
"""

import math

from bayes_sparse._runtime.elementary import exp as vector_exp
from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import at
from bayes_sparse.inference.costs import SCALAR_STEP
from bayes_sparse.inference.mcmc.parts.vectors import fill
from bayes_sparse.inference.mcmc.random import accepts, uniform
from bayes_sparse.inference.mcmc.selection.kernel.prior import (
    append_feature,
    flip_included,
    log_slabs,
    prior_log_odds,
    slab_variance,
)
from bayes_sparse.inference.mcmc.selection.kernel.proposals import (
    distance,
    draw,
    fit_proposal,
    screen,
)
from bayes_sparse.inference.mcmc.selection.kernel.records import (
    BAND,
    REMOVING_SHARE,
    TILE,
    ChainRecord,
    Replica,
    RowFrame,
    Schedule,
)
from bayes_sparse.inference.mcmc.selection.kernel.rows import (
    commit,
    intercept_gain,
    move_to,
    view,
    view_all,
)
from bayes_sparse.inference.mcmc.selection.kernel.screening import round_frame, screen_run

# A strong feature's weight lies about this far beyond where the quadratic at 0 puts it. One step of
# Newton's method from there mixed better on microarrays than four from 0.
OVERSHOOT = 1.8
# A quadratic that is too sure of a feature would never offer the way back, so it could not enter.
SUREST_LOG_ODDS = 3.0
WIDE_SHARE = 0.2  # Of proposals that are twice as wide, to cover tails that a Normal lacks.


def move_support(chain: ChainRecord, state: Replica) -> None:
    schedule = chain.schedule
    visit = chain.iteration // chain.rows_every
    turn, batch = divmod(visit, schedule.n_batches)
    start, size = _batch(schedule, batch)
    _visit(chain, state, 0, schedule.n_frequent, visit)
    _visit(chain, state, start, size, turn)
    for _ in range(schedule.n_replacements[state.level]):
        _replace(chain, state)


@routine
def _batch(schedule: Schedule, batch: int) -> tuple[int, int]:
    """Where in the order a batch starts, and its length."""
    start = schedule.n_frequent + batch * schedule.batch_size
    return start, min(schedule.batch_size, schedule.size - start)


@routine
def _choose(chain: ChainRecord, state: Replica, f: int, other: int) -> None:
    """Let the change hold a feature and, unless it is −1, another."""
    chain.change.size = 0
    append_feature(chain.change, chain.prior, state, f)
    if other >= 0:
        append_feature(chain.change, chain.prior, state, other)


@routine
def _log_bayes_factor(
    chain: ChainRecord, state: Replica, reduced: RowFrame, is_strong: bool, current: float
) -> float:
    """The log of an unbiased estimate of the changing features' Bayes factor, from one draw.

    That is the old weights, at the log likelihood `current`. If that is NaN it is new ones, drawn
    here, whose frame is left in `trial`.
    """
    rows, prior, change, proposal = chain.rows, chain.prior, chain.change, chain.proposal
    K, size = rows.K, change.size * rows.K
    fit_proposal(chain, state, reduced, change.zeros, K)
    if is_strong and not rows.likelihood.is_gaussian:
        for e in range(size):
            change.new[e] = OVERSHOOT * proposal.mean[e % K * change.size + e // K]
        move_to(rows, state, change, reduced, change.zeros, change.new, rows.trial)
        fit_proposal(chain, state, rows.trial, change.new, K)
    w, wide = change.old, 2 ** (1 / math.sqrt(size))
    if math.isnan(current):
        spread = wide if uniform(chain.rng) < WIDE_SHARE else 1.0
        draw(chain.rng, proposal, change, K, spread)
        w = change.new
        current = move_to(rows, state, change, reduced, change.zeros, w, rows.trial)
    peak, square = distance(proposal, change.size, K, w)
    log_wide = peak - 0.5 * square / wide**2 - size * math.log(wide)
    narrow = (1 - WIDE_SHARE) * math.exp(peak - 0.5 * square - log_wide)
    gain = state.inverse_temperature * (current - reduced.log_likelihood)
    gain += log_slabs(prior, state, change, w)
    gain += intercept_gain(rows, prior, state, w[0]) - intercept_gain(rows, prior, state, 0.0)
    chain.work[0] += SCALAR_STEP * (20 + 5 * size)
    return gain - log_wide - math.log(WIDE_SHARE + narrow)


@routine
def _screen_pair(
    chain: ChainRecord, state: Replica, reduced: RowFrame, f: int, other: int
) -> float:
    """The quadratic's log Bayes factor for two columns together."""
    prior, proposal, zeros = chain.prior, chain.proposal, chain.change.zeros
    fit_proposal(chain, state, reduced, zeros, chain.rows.K)
    determinant = (proposal.root[0] * proposal.root[BAND + 1]) ** 2
    determinant *= slab_variance(prior, state, f) * slab_variance(prior, state, other)
    return 0.5 * (
        distance(proposal, chain.change.size, chain.rows.K, zeros)[1] - math.log(determinant)
    )


@routine
def _toggle(chain: ChainRecord, state: Replica, f: int, other: int, u: float) -> bool:
    """Add or drop a feature, or it and another together, as the uniform u proposes."""
    rows, prior, change = chain.rows, chain.prior, chain.change
    is_in, odds = state.included[f] == 1, prior_log_odds(prior, state, f)
    base = reduced = state.frame
    view_all(rows)
    if is_in or other >= 0:
        _choose(chain, state, f, other)
        base = reduced = view(rows, state, change)
    if is_in:
        reduced = rows.reduced
        move_to(rows, state, change, base, change.old, change.zeros, reduced)
    if other >= 0:
        screened = _screen_pair(chain, state, reduced, f, other)
        odds += prior_log_odds(prior, state, other)
    else:
        exponent, factor = screen(rows, prior, state, reduced, f)
        screened = exponent - 0.5 * math.log(factor)
        if state.level == 0:
            chain.tally.chance[f] += 1 / (1 + math.exp(-odds - screened))
            chain.tally.visits[f] += 1
    screened = min(screened, SUREST_LOG_ODDS - odds)
    if prior.first[f + 1] - prior.first[f] > 1:  # Its columns are screened apart, so it may err.
        screened = max(screened, -SUREST_LOG_ODDS - odds)
    if (u * (1 + math.exp(-odds - screened)) < 1) == is_in:
        return False
    if not is_in:
        _choose(chain, state, f, other)
        base = reduced = view(rows, state, change)
    current = base.log_likelihood if is_in else math.nan
    excess = _log_bayes_factor(chain, state, reduced, False, current) - screened
    if not accepts(chain.rng, -excess if is_in else excess):
        return False
    commit(
        rows, state, change, reduced if is_in else rows.trial, change.zeros if is_in else change.new
    )
    flip_included(state, f)
    if other >= 0:
        flip_included(state, other)
    return True


@routine
def _visit(chain: ChainRecord, state: Replica, start: int, count: int, turn: int) -> None:
    """Toggle a run of the order. A tile's odds settle most visits, in which a feature stays out."""
    schedule, screening, tally, is_stale = chain.schedule, chain.screening, chain.tally, True
    exponents, factors, chances = screening.exponents, screening.factors, screening.chances
    for c in range(count):
        f, u, lane = schedule.order[start + c], uniform(chain.rng), c % TILE
        if screening.unit and (is_stale or lane == 0):
            if is_stale:
                round_frame(chain, state, state.frame)
            size, is_stale = min(TILE, count - c + lane), False
            screen_run(chain, state, state.frame, start + c - lane, size, 0)
            for d in range(size):
                chances[d] = 1 / (1 + vector_exp(-exponents[d]) * math.sqrt(factors[d]))
        # The margin is far more than float32 can put a probability off by.
        if not screening.unit or state.included[f] or not u > 1.01 * chances[lane]:
            is_stale |= _toggle(chain, state, f, -1, u)
        elif state.level == 0:
            tally.chance[f] += chances[lane]
            tally.visits[f] += 1
        other = schedule.partner[f]
        is_pairs_turn = other >= 0 and (turn + f) % schedule.pairs_every == 0
        if is_pairs_turn and state.included[f] == state.included[other]:
            is_stale |= _toggle(chain, state, f, other, uniform(chain.rng))
    chain.work[0] += SCALAR_STEP / 2 * count


@routine
def _replace(chain: ChainRecord, state: Replica) -> None:
    """Remove an active feature or none, then add any that is out or none, by their Bayes factors.

    Beside the frequent features only one batch takes part: the removed feature's, or else a random
    one. So the odds of a feature in a batch count `n_batches` times.
    """
    rows, prior, change, schedule = chain.rows, chain.prior, chain.change, chain.schedule
    removed, reduced, n_frequent = -1, state.frame, schedule.n_frequent
    batch, n_in = int(uniform(chain.rng) * schedule.n_batches), state.n_active - state.n_always
    view_all(rows)
    if uniform(chain.rng) < REMOVING_SHARE:
        if not n_in:
            return
        removed = state.active[state.n_always + int(uniform(chain.rng) * n_in)]
        reduced = rows.reduced
        if schedule.rank[removed] >= n_frequent:
            batch = (schedule.rank[removed] - n_frequent) // schedule.batch_size
        _choose(chain, state, removed, -1)
        move_to(rows, state, change, state.frame, change.old, change.zeros, reduced)
    start, size = _batch(schedule, batch)
    exponents = chain.screening.exponents
    factors, odds = chain.screening.factors, chain.screening.odds
    count = n_frequent + size
    skipped, log_batches = start - n_frequent, math.log(schedule.n_batches)
    round_frame(chain, state, reduced)
    screen_run(chain, state, reduced, 0, n_frequent, 0)
    screen_run(chain, state, reduced, start, size, n_frequent)
    for c in range(n_frequent, count):
        exponents[c] += log_batches
    removed_place = added_place = -1
    for a in range(state.n_always, state.n_active):
        c = schedule.rank[state.active[a]]
        if c < n_frequent or start <= c < start + size:
            c -= skipped * (c >= n_frequent)
            if state.active[a] == removed:
                removed_place = c
            else:
                exponents[c] = -math.inf
    top = nothing = math.log((n_in + (removed < 0)) * (1 - REMOVING_SHARE) / REMOVING_SHARE)
    for c in range(count):
        top = max(top, exponents[c])
    whole = math.exp(nothing - top)
    for c in range(count):
        odds[c] = vector_exp(exponents[c] - top) / math.sqrt(factors[c])
        whole += odds[c]
    added, left = -1, uniform(chain.rng) * whole
    for c in range(count):
        left -= odds[c]
        if left < 0:
            added, added_place = schedule.order[c + skipped * (c >= n_frequent)], c
            break
    for c in range(count if chain.adapting else 0):
        chain.tally.interest[schedule.order[c + skipped * (c >= n_frequent)]] += odds[c] / whole
    if added == removed:
        return
    log_ratio = 0.0
    for f, c, sign in ((removed, removed_place, -1), (added, added_place, 1)):
        if f >= 0:
            screened = exponents[c] - 0.5 * math.log(factors[c]) - log_batches * (c >= n_frequent)
            screened -= prior_log_odds(prior, state, f)
            _choose(chain, state, f, -1)
            current = state.frame.log_likelihood if sign < 0 else math.nan
            log_ratio += sign * (_log_bayes_factor(chain, state, reduced, True, current) - screened)
    if not accepts(chain.rng, log_ratio):
        return
    if added >= 0:
        commit(rows, state, change, rows.trial, change.new)
        flip_included(state, added)
    else:
        commit(rows, state, change, reduced, change.zeros)
    if removed >= 0:
        first = prior.first[removed]
        fill(at(state.w, first * rows.K), 0.0, (prior.first[removed + 1] - first) * rows.K)
        flip_included(state, removed)
