"""Moves that change which features are in.

Each starts from a reduced state, without the features in question, and proposes from there
regardless of where it came from. The two directions then share their normaliser, and a state's
weight is its true density over the stand-in's.
"""

import math

from bayes_sparse._runtime.elementary import exp as quick_exp
from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, at
from bayes_sparse.inference.spike_slab.kernel.basics import (
    accepts,
    copy,
    fill,
    prior_log_odds,
    uniform,
)
from bayes_sparse.inference.spike_slab.kernel.memory import BLOCK, TILE, Replica, Sampler
from bayes_sparse.inference.spike_slab.kernel.proposals import (
    distance,
    draw,
    log_slabs,
    screen,
    stand_in,
)
from bayes_sparse.inference.spike_slab.kernel.rows import (
    commit,
    intercept_gain,
    log_likelihood,
    move_to,
    view,
    view_all,
)
from bayes_sparse.inference.spike_slab.kernel.scores import prepare, score

# A strong feature's weight lies about this far beyond where the stand-in at 0 puts it. One step of
# Newton's method from there mixed better on microarrays than four from 0.
OVERSHOOT = 1.8
REMOVING_SHARE = 0.75  # Of replacements. Toggling adds features too, but cannot swap them.
# A stand-in that is too sure of a feature would never offer the way back, so it could not enter.
SUREST = 3.0  # In log odds.
ROUNDING_MARGIN = 1.01  # Far more than float32 can put a probability off by.
WIDE_SHARE, WIDE = 0.2, 2.0  # Some proposals are wider, to cover tails that a Normal lacks.


@routine
def choose(t: Sampler, s: Replica, f: int, other: int) -> None:
    """Choose the columns of a feature and, unless it is −1, of another. `old` gets the weights."""
    t.n_chosen = 0
    for feature in (f, other):
        for j in range(t.first[feature], t.first[feature + 1]) if feature >= 0 else range(0):
            t.chosen[t.n_chosen] = j
            copy(at(s.w, j * t.K), at(t.old, t.n_chosen * t.K), t.K)
            t.n_chosen += 1
    fill(t.point, 0.0, t.n_chosen * t.K)


@routine
def set_included(s: Replica, f: int, value: bool) -> None:
    if f < 0:
        return
    s.included[f] = value
    if value:
        a = s.n_active
        while a and s.active[a - 1] > f:
            s.active[a], a = s.active[a - 1], a - 1
        s.active[a] = f
    else:
        for a in range(s.n_active - 1):
            s.active[a] = s.active[a + (s.active[a] >= f)]
    s.n_active += 1 if value else -1


@routine
def weigh(t: Sampler, s: Replica, reduced: Floats, is_strong: bool, current: float) -> float:
    """The log of an unbiased estimate of the chosen features' Bayes factor, from one draw.

    That is `old`, at the log likelihood `current`. If that is NaN it is `new`, drawn here, whose
    frame is left in `trial`. `point` must hold zeros, and does again afterwards.
    """
    size = t.n_chosen * t.K
    stand_in(t, s, reduced, t.point, 0, t.K)
    if is_strong and not t.is_quadratic:
        for e in range(size):
            t.new[e] = t.mean[e] * OVERSHOOT
        move_to(t, s, reduced, t.point, t.new, t.trial)
        stand_in(t, s, t.trial, t.new, 0, t.K)
    w, wide = t.old, WIDE ** (1 / math.sqrt(size))
    if math.isnan(current):
        draw(t, wide if uniform(t) < WIDE_SHARE else 1.0, 0, t.K)
        w, current = t.new, move_to(t, s, reduced, t.point, t.new, t.trial)
    peak, square = distance(t, w, 0, t.K)
    log_wide = peak - 0.5 * square / wide**2 - size * math.log(wide)
    narrow = (1 - WIDE_SHARE) * math.exp(peak - 0.5 * square - log_wide)
    gain = s.heat * (current - log_likelihood(t, reduced)) + log_slabs(t, s, w, 0, t.K)
    gain += intercept_gain(t, s, w[0]) - intercept_gain(t, s, 0.0)
    return gain - log_wide - math.log(WIDE_SHARE + narrow)


@routine
def _pair_score(t: Sampler, s: Replica, reduced: Floats) -> float:
    """The stand-in's log Bayes factor for the two chosen columns together."""
    stand_in(t, s, reduced, t.point, 0, 1)
    determinant = (t.root[0] * t.root[BLOCK + 1]) ** 2
    for c in range(2):
        f = t.feature_of[t.chosen[c]]
        determinant *= t.variance[f] * s.derived[1 + 3 * t.prior_of[f]]
    return 0.5 * (distance(t, t.point, 0, 1)[1] - math.log(determinant))


@routine
def toggle(t: Sampler, s: Replica, f: int, other: int, u: float) -> bool:
    """Add or drop a feature, or it and another together, as the uniform u proposes."""
    is_in, odds = s.included[f] == 1, prior_log_odds(t, s, f)
    base = reduced = s.frame
    view_all(t)
    if is_in or other >= 0:
        choose(t, s, f, other)
        base = reduced = view(t, s)
    if is_in:
        reduced = t.reduced
        move_to(t, s, base, t.old, t.point, reduced)
    if other >= 0:
        exponent, factor = _pair_score(t, s, reduced), 1.0
        odds += prior_log_odds(t, s, other)
    else:
        exponent, factor = screen(t, s, reduced, f, t.viewed >= 0)
    exponent -= 0.5 * math.log(factor)
    if other < 0 and s.level == 0:
        t.chance[f] += 1 / (1 + quick_exp(-odds - exponent))
        t.visits[f] += 1
    exponent = min(exponent, SUREST - odds)
    if t.first[f + 1] - t.first[f] > 1:  # Its columns were scored apart, which may err either way.
        exponent = max(exponent, -SUREST - odds)
    if (u * (1 + quick_exp(-odds - exponent)) < 1) == is_in:
        return False
    if not is_in:
        choose(t, s, f, other)
        base = reduced = view(t, s)
    excess = weigh(t, s, reduced, False, log_likelihood(t, base) if is_in else math.nan)
    excess -= exponent
    if not accepts(t, -excess if is_in else excess):
        return False
    commit(t, s, reduced if is_in else t.trial, t.point if is_in else t.new)
    set_included(s, f, not is_in)
    set_included(s, other, not is_in)
    return True


@routine
def visit(t: Sampler, s: Replica, start: int, count: int, turn: int) -> None:
    """Toggle a run of `order`. Most features are out, and a tile's odds show that they stay."""
    chances, factors, is_stale = t.exponents, t.factors, True
    for c in range(count):
        f, u, lane = t.order[start + c], uniform(t), c % TILE
        if t.tile_unit and (is_stale or lane == 0):
            if is_stale:
                prepare(t, s, s.frame)
            size, is_stale = min(TILE, count - c + lane), False
            score(t, s, s.frame, start + c - lane, size, 0)
            for d in range(size):
                chances[d] = 1 / (1 + quick_exp(-chances[d]) * math.sqrt(factors[d]))
        if not t.tile_unit or s.included[f] or not u > ROUNDING_MARGIN * chances[lane]:
            is_stale |= toggle(t, s, f, -1, u)
        elif s.level == 0:
            t.chance[f] += chances[lane]
            t.visits[f] += 1
        other = t.partner[f]
        if other >= 0 and (turn + f) % t.pairs_every == 0 and s.included[f] == s.included[other]:
            is_stale |= toggle(t, s, f, other, uniform(t))
    t.work += 6.0 * count


@routine
def batch_of(t: Sampler, batch: int) -> tuple[int, int]:
    """Where in `order` a batch starts, and its length."""
    start = t.n_hot + batch * t.batch_size
    return start, min(t.batch_size, t.n_order - start)


@routine
def replace(t: Sampler, s: Replica) -> None:
    """Remove an active feature or none, then add any that is out or none, by their Bayes factors.

    Only one batch of the features that are not hot takes part. Given the removed one it is random,
    unless that is in it, so its members count `n_batches` times.
    """
    removed, batch, reduced = -1, int(uniform(t) * t.n_batches), s.frame
    view_all(t)
    if uniform(t) < REMOVING_SHARE:
        if not s.n_active:
            return
        removed, reduced = s.active[int(uniform(t) * s.n_active)], t.reduced
        if t.rank[removed] >= t.n_hot:
            batch = (t.rank[removed] - t.n_hot) // t.batch_size
        choose(t, s, removed, -1)
        move_to(t, s, s.frame, t.old, t.point, reduced)
    start, size = batch_of(t, batch)
    n_hot, exponents, factors, odds = t.n_hot, t.exponents, t.factors, t.odds
    count, cold = n_hot + size, math.log(t.n_batches)
    prepare(t, s, reduced)
    score(t, s, reduced, 0, n_hot, 0)
    score(t, s, reduced, start, size, n_hot)
    for c in range(n_hot, count):
        exponents[c] += cold
    place = added_place = -1
    for a in range(s.n_active):
        c = t.rank[s.active[a]]
        if c < n_hot or start <= c < start + size:
            c -= (start - n_hot) * (c >= n_hot)
            if s.active[a] == removed:
                place = c
            else:
                exponents[c] = -math.inf
    others = s.n_active - (removed >= 0)
    top = nothing = math.log((others + 1) * (1 - REMOVING_SHARE) / REMOVING_SHARE)
    for c in range(count):
        top = max(top, exponents[c])
    total = math.exp(nothing - top)
    for c in range(count):
        odds[c] = quick_exp(exponents[c] - top) / math.sqrt(factors[c])
        total += odds[c]
    added, left = -1, uniform(t) * total
    for c in range(count):
        left -= odds[c]
        if left < 0:
            added, added_place = t.order[c + (start - n_hot) * (c >= n_hot)], c
            break
    for c in range(count if t.adaptation else 0):
        t.interest[t.order[c + (start - n_hot) * (c >= n_hot)]] += odds[c] / total
    t.work += 3.0 * count
    if added == removed:
        return
    log_ratio = 0.0
    for f, c, sign in ((removed, place, -1), (added, added_place, 1)):
        if f >= 0:
            exponent = exponents[c] - prior_log_odds(t, s, f) - cold * (c >= n_hot)
            choose(t, s, f, -1)
            current = log_likelihood(t, s.frame) if sign < 0 else math.nan
            estimate = weigh(t, s, reduced, True, current)
            log_ratio += sign * (estimate - exponent + 0.5 * math.log(factors[c]))
    if accepts(t, log_ratio):
        commit(t, s, t.trial if added >= 0 else reduced, t.new if added >= 0 else t.point)
        if removed >= 0:
            first = t.first[removed]
            fill(at(s.w, first * t.K), 0.0, (t.first[removed + 1] - first) * t.K)
        set_included(s, removed, False)
        set_included(s, added, True)
