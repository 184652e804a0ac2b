"""Moves of one feature in which the other included weights make room for it.

In a table whose columns overlap, a feature can seldom enter or leave while the rest stand still.
These moves are exact for a surrogate, the likelihood as one fixed quadratic in z, with the other
weights integrated out. They are then accepted by how far the truth differs from it.

`table` is the surrogate's precision bordered by its pull, swept (Goodnight 1979) on the included
columns. Between included columns it holds minus their covariance, and their means in the border.
"""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, at
from bayes_sparse.inference.spike_slab.kernel.basics import (
    accepts,
    copy,
    dot,
    normal,
    prior_log_odds,
    slab_variance,
    uniform,
)
from bayes_sparse.inference.spike_slab.kernel.memory import BLOCK, PER_PRODUCT, Replica, Sampler
from bayes_sparse.inference.spike_slab.kernel.proposals import solve_upper
from bayes_sparse.inference.spike_slab.kernel.rows import (
    commit,
    log_likelihood,
    move_to,
    total,
    view_all,
)
from bayes_sparse.inference.spike_slab.kernel.support import set_included

WORST_CONDITION = 1e8  # Beyond it, sweeping back and forth would lose too many digits.


@routine
def _sweep(t: Sampler, k: int, sign: float) -> None:
    """Include column k in the table, or with a sign of −1 leave it out again."""
    n, table, pivots = t.N + 1, t.table, at(t.table, (t.N + 1) ** 2)
    copy(at(table, k * n), pivots, n)
    inverse = 1 / pivots[k]
    for i in range(n):
        row, factor = at(table, i * n), pivots[i] * inverse
        for j in range(n):
            row[j] -= factor * pivots[j]
        row[k] = sign * factor
    for j in range(n):
        table[k * n + j] = sign * pivots[j] * inverse
    table[k * n + k] = -inverse
    t.work += n * (5.0 + PER_PRODUCT * n)


@routine
def _sweep_feature(t: Sampler, f: int, sign: float) -> None:
    for j in range(t.first[f], t.first[f + 1]):
        _sweep(t, j, sign)


@routine
def _log_bayes_factor(t: Sampler, s: Replica, f: int, sign: float) -> float:
    """Leaves the Cholesky factor of sign × f's block in `root`, and its border solved in `mean`."""
    n, first, found = t.N + 1, t.first[f], 0.0
    for c in range(t.first[f + 1] - first):
        row, entries = at(t.root, c * BLOCK), at(t.table, (first + c) * n)
        for d in range(c):
            above = at(t.root, d * BLOCK)
            row[d] = (sign * entries[first + d] - dot(row, above, d)) / above[d]
        row[c] = math.sqrt(sign * entries[first + c] - dot(row, row, c))
        t.mean[c] = (entries[t.N] - dot(row, t.mean, c)) / row[c]
        found += 0.5 * (t.mean[c] ** 2 - math.log(slab_variance(t, s, f))) - sign * math.log(row[c])
        t.work += 30.0 + 5.0 * c
    return found


@routine
def _excess(t: Sampler, s: Replica, frame: Floats, scale: float) -> float:
    """The tempered log likelihood less the surrogate's."""
    found = 0.0
    for i in range(t.M):
        z = frame[i] - t.offset[i]
        found += z * (t.surrogate[i] - 0.5 * t.surrogate[t.M + i] * z)
    return s.heat * log_likelihood(t, frame) - scale * found


@routine
def _settle(t: Sampler, s: Replica, scale: float) -> bool:
    """Move to `new`, which was proposed so as to leave the surrogate's posterior as it is."""
    move_to(t, s, s.frame, t.old, t.new, t.trial)
    accepted = accepts(t, _excess(t, s, t.trial, scale) - _excess(t, s, s.frame, scale))
    if accepted:
        commit(t, s, t.trial, t.new)
    copy(s.w, t.old, t.N)
    copy(s.w, t.new, t.N)
    return accepted


@routine
def _shear(t: Sampler, s: Replica, j: int, f: int, amount: float) -> None:
    """Add `amount` of the table's row j to the included weights, other than those of feature f."""
    row = at(t.table, j * (t.N + 1))
    for i in range(t.N):
        if s.included[t.feature_of[i]] and t.feature_of[i] != f:
            t.new[i] += amount * row[i]
    t.work += t.N


@routine
def _flip(t: Sampler, s: Replica, f: int, scale: float) -> None:
    first, size, is_in = t.first[f], t.first[f + 1] - t.first[f], s.included[f] == 1
    odds = prior_log_odds(t, s, f) + _log_bayes_factor(t, s, f, -1.0 if is_in else 1.0)
    if not accepts(t, -odds if is_in else odds):
        return
    if is_in:
        _sweep_feature(t, f, -1.0)
    for c in range(size):
        t.mean[c] = 0.0 if is_in else t.mean[c] + normal(t)
    solve_upper(t.root, t.mean, size, 1)
    for c in range(size):
        t.new[first + c] = t.mean[c]
        _shear(t, s, first + c, f, t.old[first + c] - t.mean[c])
    if _settle(t, s, scale):
        set_included(s, f, not is_in)
    if s.included[f]:
        _sweep_feature(t, f, 1.0)


@routine
def collapse(t: Sampler, s: Replica) -> None:
    """Offer each feature a flip, then draw included weights from their marginals."""
    n, table, scale = t.N + 1, t.table, s.heat
    if t.is_quadratic:  # The noise may have changed since the surrogate was made.
        scale *= total(at(s.frame, 2 * t.M), t.M) / total(at(t.surrogate, t.M), t.M)
    for e in range(n * n):
        table[e] = scale * t.gram[e]
    for j in range(t.N):
        precision = 1 / slab_variance(t, s, t.feature_of[j])
        if not table[j * n + j] < WORST_CONDITION * precision:
            return
        table[j * n + j] += precision
        t.chosen[j], t.old[j], t.new[j] = j, s.w[j], s.w[j]
    t.n_chosen = t.N
    view_all(t)
    for j in range(t.N):
        if s.included[t.feature_of[j]]:
            _sweep(t, j, 1.0)
    for c in range(t.n_order):
        # Flipping in turn would only toss the features back and forth whose odds are even.
        if t.first[t.order[c] + 1] - t.first[t.order[c]] <= BLOCK and uniform(t) < 0.8:
            _flip(t, s, t.order[c], scale)
    for _ in range(t.N * t.is_quadratic):
        j = int(uniform(t) * t.N)
        if s.included[t.feature_of[j]]:
            variance = -table[j * n + j]
            change = table[j * n + t.N] + math.sqrt(variance) * normal(t) - t.new[j]
            _shear(t, s, j, -1, -change / variance)
    if t.is_quadratic:
        _settle(t, s, scale)
