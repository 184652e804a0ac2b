"""Gibbs steps on the support with every weight integrated out, under the sums.

With k members among n weights, scoring all n as the replacement of one member takes n operations,
and a change of members takes nk. The weights go along: one that enters is drawn, and the members
make room for it by their regression coefficients, so that they keep their residuals.
"""

import math

from bayes_sparse._runtime.elementary import exp as vector_exp
from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.lapack import solve_triangular
from bayes_sparse._runtime.structs import Ints, at
from bayes_sparse.inference.costs import (
    DENSE_PRODUCT,
    MATRIX_PRODUCT,
    SCALAR_STEP,
    SPARSE_PRODUCT,
    SPECIAL_FUNCTION,
)
from bayes_sparse.inference.mcmc.random import accepts, normal, uniform
from bayes_sparse.inference.mcmc.selection.kernel.conditional import (
    append_member,
    gram_entry,
    weigh_levels,
)
from bayes_sparse.inference.mcmc.selection.kernel.prior import prior_log_odds
from bayes_sparse.inference.mcmc.selection.kernel.records import (
    REMOVING_SHARE,
    Chain,
    Conditional,
    State,
    Sums,
    Tableau,
)
from bayes_sparse.inference.mcmc.selection.kernel.vectors import (
    add_multiple,
    copy,
    dot,
    solve_lower,
    total,
)

_LARGEST_EXPONENT = 600.0  # Larger odds are as good as infinite, and their sum would overflow.


@routine
def tabulate(chain: Chain, state: State) -> None:
    """After `factorise`."""
    sums, given, tableau, prior = chain.sums, chain.conditional, chain.tableau, chain.prior
    n, size, precision = sums.size, given.size, tableau.precision
    for t in range(n):
        f = sums.feature_of[t]
        weigh_levels(sums, given, t)
        precision[t] = gram_entry(sums, given, t, t) + 1 / given.variance[t]
        is_single = prior.K * (prior.first[f + 1] - prior.first[f]) == 1
        odds = prior_log_odds(prior, state, f)
        tableau.log_odds[t] = odds if is_single and odds < math.inf else -math.inf
        tableau.w[t] = state.w[sums.weight_of[t]]
    copy(given.pull, tableau.pull, n)
    copy(given.gram_rows, tableau.swept, size * n)
    for a in range(size):
        add_multiple(at(given.gram_rows, a * n), -given.mean[a], tableau.pull, n)
        for b in range(size):
            tableau.swept[a * n + given.members[b]] = -1.0 if a == b else 0.0
    solve_triangular(given.lapack, given.root, size, tableau.swept, n, False)
    for a in range(size):
        row = at(tableau.swept, a * n)
        for t in range(n):
            precision[t] -= row[t] * row[t]
    solve_triangular(given.lapack, given.root, size, tableau.swept, n, True)
    sums.work[0] += n * (SCALAR_STEP + DENSE_PRODUCT * (4 * size + 2 * sums.factor.size))
    sums.work[0] += MATRIX_PRODUCT * n * size**2


@routine
def _sweep(sums: Sums, given: Conditional, tableau: Tableau, t: int, pull: float) -> None:
    """Take the pivot row, of weight t with this pull, out of every other row."""
    n, pivot, precision = sums.size, tableau.pivot, tableau.precision
    inverse = 1 / pivot[t]
    for a in range(given.size):
        row = at(tableau.swept, a * n)
        share = row[t] * inverse
        add_multiple(pivot, -share, row, n)
        row[t] = share if inverse > 0 else -share
        given.mean[a] -= share * pull
    add_multiple(pivot, -inverse * pull, tableau.pull, n)
    for other in range(n):
        precision[other] -= inverse * pivot[other] * pivot[other]
    sums.work[0] += DENSE_PRODUCT * n * (1.5 * given.size + 4)


@routine
def _add(rng: Ints, sums: Sums, given: Conditional, tableau: Tableau, t: int) -> None:
    n, size, pivot, pull = sums.size, given.size, tableau.pivot, tableau.pull[t]
    precision = max(tableau.precision[t], 1 / given.variance[t])
    w = tableau.w[t] = pull / precision + normal(rng) / math.sqrt(precision)
    append_member(sums, given, t)
    own = at(given.gram_rows, size * n)
    copy(own, pivot, n)
    for a in range(size):
        add_multiple(at(tableau.swept, a * n), -own[given.members[a]], pivot, n)
    for a in range(size):
        pivot[given.members[a]] = tableau.swept[a * n + t]
        tableau.w[given.members[a]] -= w * tableau.swept[a * n + t]
    pivot[t], given.size = precision, size
    _sweep(sums, given, tableau, t, pull)
    row = at(tableau.swept, size * n)
    for other in range(n):
        row[other] = pivot[other] / precision
    row[t], given.mean[size], given.size = -1 / precision, pull / precision, size + 1


@routine
def _drop(sums: Sums, given: Conditional, tableau: Tableau, t: int) -> None:
    n, slot, last = sums.size, given.slot[t], given.size - 1
    mean, w, moved = given.mean[slot], tableau.w[t], given.members[last]
    copy(at(tableau.swept, slot * n), tableau.pivot, n)
    copy(at(tableau.swept, last * n), at(tableau.swept, slot * n), n)
    copy(at(given.gram_rows, last * n), at(given.gram_rows, slot * n), n)
    given.members[slot], given.mean[slot], given.slot[moved] = moved, given.mean[last], slot
    given.slot[t], given.size, tableau.w[t] = -1, last, 0.0
    _sweep(sums, given, tableau, t, mean)
    tableau.precision[t], tableau.pull[t] = -1 / tableau.pivot[t], -mean / tableau.pivot[t]
    for a in range(last):
        tableau.w[given.members[a]] += w * tableau.swept[a * n + t]


@routine
def _member_log_odds(sums: Sums, given: Conditional, tableau: Tableau, a: int) -> float:
    t = given.members[a]
    variance = -tableau.swept[a * sums.size + t]
    found = 0.5 * (given.mean[a] ** 2 / variance + math.log(variance / given.variance[t]))
    return tableau.log_odds[t] + found


@routine
def _score(sums: Sums, given: Conditional, tableau: Tableau, removed: int, unit: float) -> None:
    """Set `odds` to those of each weight's entering, over exp(unit), with a member removed."""
    n, odds, log_odds, variance = sums.size, tableau.odds, tableau.log_odds, given.variance
    precision, pull = tableau.precision, tableau.pull
    row, widening, mean = variance, 0.0, 0.0  # With none removed, any finite row will do.
    if removed >= 0:
        row = at(tableau.swept, removed * n)
        widening, mean = -1 / row[given.members[removed]], given.mean[removed]
    for t in range(n):
        share = widening * row[t]
        shrinking = 1 / math.sqrt(max((precision[t] + share * row[t]) * variance[t], 1.0))
        exponent = 0.5 * variance[t] * ((pull[t] + share * mean) * shrinking) ** 2
        odds[t] = shrinking * vector_exp(min(exponent + log_odds[t] - unit, _LARGEST_EXPONENT))
    for a in range(given.size):
        odds[given.members[a]] = 0.0
    sums.work[0] += SPECIAL_FUNCTION * n + SCALAR_STEP * (10 + given.size / 4)


@routine
def note_chances(chain: Chain, weight: float) -> None:
    """Add each single feature's conditional probability to the tally."""
    sums, given, tableau, tally = chain.sums, chain.conditional, chain.tableau, chain.tally
    _score(sums, given, tableau, -1, 0.0)
    for a in range(given.size):
        found = _member_log_odds(sums, given, tableau, a)
        tableau.odds[given.members[a]] = math.exp(min(found, _LARGEST_EXPONENT))
    for t in range(sums.size):
        if tableau.log_odds[t] > -math.inf:
            tally.chance[sums.feature_of[t]] += weight * tableau.odds[t] / (1 + tableau.odds[t])
            tally.visits[sums.feature_of[t]] += weight


@routine
def count_singles(given: Conditional, tableau: Tableau) -> int:
    found = 0
    for a in range(given.size):
        found += tableau.log_odds[given.members[a]] > -math.inf
    return found


@routine
def replace(rng: Ints, sums: Sums, given: Conditional, tableau: Tableau) -> bool:
    """Remove a single member or none, then add any single weight or none. Says if that changed."""
    n_in, removed, staying = count_singles(given, tableau), -1, -math.inf
    if uniform(rng) < REMOVING_SHARE:
        if not n_in:
            return False
        while removed < 0 or tableau.log_odds[given.members[removed]] == -math.inf:
            removed = int(uniform(rng) * given.size)
        staying = _member_log_odds(sums, given, tableau, removed)
    elif given.size == given.most:
        return False
    nothing = math.log((n_in + (removed < 0)) * (1 - REMOVING_SHARE) / REMOVING_SHARE)
    unit = max(nothing, staying)
    _score(sums, given, tableau, removed, unit)
    staying, nothing = math.exp(staying - unit), math.exp(nothing - unit)
    left = uniform(rng) * (staying + nothing + total(tableau.odds, sums.size)) - staying
    if not left >= (0.0 if removed >= 0 else nothing):
        return False
    if removed >= 0:
        _drop(sums, given, tableau, given.members[removed])
    left -= nothing
    for t in range(sums.size if left >= 0 else 0):
        left -= tableau.odds[t]
        if left < 0:
            _add(rng, sums, given, tableau, t)
            break
    return True


@routine
def flip(chain: Chain, state: State, k: int, weight: float) -> bool:
    """Add or drop the run k of weights, by Metropolis's rule. Says whether it did."""
    sums, given, tableau, flips = chain.sums, chain.conditional, chain.tableau, chain.flips
    n, weights, size = (
        sums.size,
        at(flips.weights, flips.ends[k]),
        flips.ends[k + 1] - flips.ends[k],
    )
    is_in, f = given.slot[weights[0]] >= 0, sums.feature_of[weights[0]]
    if is_in != (given.slot[weights[size - 1]] >= 0) or (
        given.size + size > given.most and not is_in
    ):
        return False
    log_odds = prior_log_odds(chain.prior, state, f)
    if k >= flips.n_groups:
        log_odds += tableau.log_odds[weights[1]]
    # Factorise the run's covariance if it is in, and otherwise its precision.
    for c in range(size):
        t, row = weights[c], at(flips.root, c * size)
        if is_in:
            for d in range(c + 1):
                row[d] = -tableau.swept[given.slot[t] * n + weights[d]]
            flips.solved[c] = given.mean[given.slot[t]]
        else:
            weigh_levels(sums, given, t)
            for d in range(c):
                row[d] = gram_entry(sums, given, t, weights[d])
            for a in range(given.size):
                entry, coefficients = given.gram_rows[a * n + t], at(tableau.swept, a * n)
                for d in range(c):
                    row[d] -= entry * coefficients[weights[d]]
            row[c], flips.solved[c] = tableau.precision[t], tableau.pull[t]
        solve_lower(flips.root, size, row, c)
        left = row[c] - dot(row, row, c)
        row[c] = math.sqrt(left)
        log_odds += 0.5 * math.log((left if is_in else 1 / left) / given.variance[t])
    solve_lower(flips.root, size, flips.solved, size)
    log_odds += 0.5 * dot(flips.solved, flips.solved, size)
    entry_cost = SPARSE_PRODUCT * given.size * (not is_in) + DENSE_PRODUCT * sums.factor.size
    sums.work[0] += size * (5 * SCALAR_STEP + size / 2 * (SCALAR_STEP + entry_cost))
    if k < flips.n_groups and state.level == 0:
        chain.tally.chance[f] += weight / (1 + math.exp(-log_odds))
        chain.tally.visits[f] += weight
    if not accepts(chain.rng, -log_odds if is_in else log_odds):
        return False
    for c in range(size):
        if is_in:
            _drop(sums, given, tableau, weights[size - 1 - c])
        else:
            _add(chain.rng, sums, given, tableau, weights[c])
    return True
