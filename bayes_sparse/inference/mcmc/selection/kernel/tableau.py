"""Gibbs steps on the active set with every weight integrated out, under the sums.

With k of n weights active, the odds of all n as the replacement of one take n operations, and a
change of the set takes nk. The weights go along: one that enters is drawn, and the active ones make
room for it by their regression coefficients, so that they keep their residuals.
"""

import math

from bayes_sparse._runtime.elementary import exp as vector_exp
from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Ints, at
from bayes_sparse.inference.costs import (
    DENSE_PRODUCT,
    MATRIX_PRODUCT,
    SCALAR_STEP,
    SPARSE_PRODUCT,
    SPECIAL_FUNCTION,
)
from bayes_sparse.inference.mcmc.parts.cholesky import extend_root, solve_lower, solve_triangular
from bayes_sparse.inference.mcmc.parts.vectors import add_multiple, copy, dot, total
from bayes_sparse.inference.mcmc.random import accepts, normal, uniform
from bayes_sparse.inference.mcmc.selection.kernel.conditional import (
    activate,
    gram_entry,
    weigh_levels,
)
from bayes_sparse.inference.mcmc.selection.kernel.prior import prior_log_odds
from bayes_sparse.inference.mcmc.selection.kernel.records import (
    REMOVING_SHARE,
    ChainRecord,
    Conditional,
    GramSums,
    Replica,
    Tableau,
)

_LARGEST_EXPONENT = 600.0  # Larger odds are as good as infinite, and their sum would overflow.


@routine
def tabulate(chain: ChainRecord, state: Replica) -> None:
    """After `factorise`."""
    sums, conditional, tableau, prior = chain.sums, chain.conditional, chain.tableau, chain.prior
    n, size, precision = sums.size, conditional.size, tableau.precision
    for t in range(n):
        f = sums.feature_of[t]
        weigh_levels(sums, conditional, t)
        precision[t] = gram_entry(sums, conditional, t, t) + 1 / conditional.variance[t]
        is_single = prior.K * (prior.first[f + 1] - prior.first[f]) == 1
        odds = prior_log_odds(prior, state, f)
        tableau.log_odds[t] = odds if is_single and odds < math.inf else -math.inf
        tableau.w[t] = state.w[sums.weight_of[t]]
    copy(conditional.gradient, tableau.gradient, n)
    copy(conditional.gram_rows, tableau.swept, size * n)
    for a in range(size):
        add_multiple(at(conditional.gram_rows, a * n), -conditional.mean[a], tableau.gradient, n)
        for b in range(size):
            tableau.swept[a * n + conditional.active[b]] = -1.0 if a == b else 0.0
    solve_triangular(conditional.lapack, conditional.root, size, tableau.swept, n, False)
    for a in range(size):
        row = at(tableau.swept, a * n)
        for t in range(n):
            precision[t] -= row[t] * row[t]
    solve_triangular(conditional.lapack, conditional.root, size, tableau.swept, n, True)
    sums.work[0] += n * (SCALAR_STEP + DENSE_PRODUCT * (4 * size + 2 * sums.factor.size))
    sums.work[0] += MATRIX_PRODUCT * n * size**2


@routine
def _sweep(
    sums: GramSums, conditional: Conditional, tableau: Tableau, t: int, gradient: float
) -> None:
    """Take the pivot row, of weight t with this gradient, out of every other row."""
    n, pivot, precision = sums.size, tableau.pivot, tableau.precision
    inverse = 1 / pivot[t]
    for a in range(conditional.size):
        row = at(tableau.swept, a * n)
        share = row[t] * inverse
        add_multiple(pivot, -share, row, n)
        row[t] = share if inverse > 0 else -share
        conditional.mean[a] -= share * gradient
    add_multiple(pivot, -inverse * gradient, tableau.gradient, n)
    for other in range(n):
        precision[other] -= inverse * pivot[other] * pivot[other]
    sums.work[0] += DENSE_PRODUCT * n * (1.5 * conditional.size + 4)


@routine
def _add(rng: Ints, sums: GramSums, conditional: Conditional, tableau: Tableau, t: int) -> None:
    n, size, pivot, gradient = sums.size, conditional.size, tableau.pivot, tableau.gradient[t]
    precision = max(tableau.precision[t], 1 / conditional.variance[t])
    w = tableau.w[t] = gradient / precision + normal(rng) / math.sqrt(precision)
    activate(sums, conditional, t)
    own = at(conditional.gram_rows, size * n)
    copy(own, pivot, n)
    for a in range(size):
        add_multiple(at(tableau.swept, a * n), -own[conditional.active[a]], pivot, n)
    for a in range(size):
        pivot[conditional.active[a]] = tableau.swept[a * n + t]
        tableau.w[conditional.active[a]] -= w * tableau.swept[a * n + t]
    pivot[t], conditional.size = precision, size
    _sweep(sums, conditional, tableau, t, gradient)
    row = at(tableau.swept, size * n)
    for other in range(n):
        row[other] = pivot[other] / precision
    row[t] = -1 / precision
    conditional.mean[size], conditional.size = gradient / precision, size + 1


@routine
def _drop(sums: GramSums, conditional: Conditional, tableau: Tableau, t: int) -> None:
    n, slot, last = sums.size, conditional.slot[t], conditional.size - 1
    mean, w, moved = conditional.mean[slot], tableau.w[t], conditional.active[last]
    copy(at(tableau.swept, slot * n), tableau.pivot, n)
    copy(at(tableau.swept, last * n), at(tableau.swept, slot * n), n)
    copy(at(conditional.gram_rows, last * n), at(conditional.gram_rows, slot * n), n)
    conditional.active[slot] = moved
    conditional.mean[slot], conditional.slot[moved] = conditional.mean[last], slot
    conditional.slot[t], conditional.size, tableau.w[t] = -1, last, 0.0
    _sweep(sums, conditional, tableau, t, mean)
    tableau.precision[t], tableau.gradient[t] = -1 / tableau.pivot[t], -mean / tableau.pivot[t]
    for a in range(last):
        tableau.w[conditional.active[a]] += w * tableau.swept[a * n + t]


@routine
def _active_log_odds(sums: GramSums, conditional: Conditional, tableau: Tableau, a: int) -> float:
    t = conditional.active[a]
    variance = -tableau.swept[a * sums.size + t]
    squared_z, shrinkage = conditional.mean[a] ** 2 / variance, variance / conditional.variance[t]
    return tableau.log_odds[t] + 0.5 * (squared_z + math.log(shrinkage))


@routine
def _set_odds(
    sums: GramSums, conditional: Conditional, tableau: Tableau, removed: int, unit: float
) -> None:
    """Set `odds` to those of each weight's entering, over exp(unit), with one removed."""
    n, odds, log_odds, variance = sums.size, tableau.odds, tableau.log_odds, conditional.variance
    precision, gradient = tableau.precision, tableau.gradient
    row, widening, mean = variance, 0.0, 0.0  # With none removed, any finite row will do.
    if removed >= 0:
        row = at(tableau.swept, removed * n)
        widening, mean = -1 / row[conditional.active[removed]], conditional.mean[removed]
    for t in range(n):
        share = widening * row[t]
        shrinking = 1 / math.sqrt(max((precision[t] + share * row[t]) * variance[t], 1.0))
        exponent = 0.5 * variance[t] * ((gradient[t] + share * mean) * shrinking) ** 2
        odds[t] = shrinking * vector_exp(min(exponent + log_odds[t] - unit, _LARGEST_EXPONENT))
    for a in range(conditional.size):
        odds[conditional.active[a]] = 0.0
    sums.work[0] += SPECIAL_FUNCTION * n + SCALAR_STEP * (10 + conditional.size / 4)


@routine
def note_chances(chain: ChainRecord) -> None:
    """Add each single feature's conditional probability to the tally."""
    sums, conditional, tableau, tally = chain.sums, chain.conditional, chain.tableau, chain.tally
    _set_odds(sums, conditional, tableau, -1, 0.0)
    for a in range(conditional.size):
        log_odds = _active_log_odds(sums, conditional, tableau, a)
        tableau.odds[conditional.active[a]] = math.exp(min(log_odds, _LARGEST_EXPONENT))
    for t in range(sums.size):
        if tableau.log_odds[t] > -math.inf:
            tally.chance[sums.feature_of[t]] += tableau.odds[t] / (1 + tableau.odds[t])
            tally.visits[sums.feature_of[t]] += 1


@routine
def count_singles(conditional: Conditional, tableau: Tableau) -> int:
    count = 0
    for a in range(conditional.size):
        count += tableau.log_odds[conditional.active[a]] > -math.inf
    return count


@routine
def replace(rng: Ints, sums: GramSums, conditional: Conditional, tableau: Tableau) -> bool:
    """Remove an active single weight or none, then add any or none. Says if the set changed."""
    n_in, removed, staying = count_singles(conditional, tableau), -1, -math.inf
    if uniform(rng) < REMOVING_SHARE:
        if not n_in:
            return False
        while removed < 0 or tableau.log_odds[conditional.active[removed]] == -math.inf:
            removed = int(uniform(rng) * conditional.size)
        staying = _active_log_odds(sums, conditional, tableau, removed)
    elif conditional.size == conditional.most:
        return False
    nothing = math.log((n_in + (removed < 0)) * (1 - REMOVING_SHARE) / REMOVING_SHARE)
    unit = max(nothing, staying)
    _set_odds(sums, conditional, tableau, removed, unit)
    staying, nothing = math.exp(staying - unit), math.exp(nothing - unit)
    left = uniform(rng) * (staying + nothing + total(tableau.odds, sums.size)) - staying
    if not left >= (0.0 if removed >= 0 else nothing):
        return False
    if removed >= 0:
        _drop(sums, conditional, tableau, conditional.active[removed])
    left -= nothing
    for t in range(sums.size if left >= 0 else 0):
        left -= tableau.odds[t]
        if left < 0:
            _add(rng, sums, conditional, tableau, t)
            break
    return True


@routine
def flip(chain: ChainRecord, state: Replica, k: int) -> bool:
    """Add or drop the run k of weights, by Metropolis's rule. Says whether it did."""
    sums, conditional, tableau, flips = chain.sums, chain.conditional, chain.tableau, chain.flips
    n, size = sums.size, flips.ends[k + 1] - flips.ends[k]
    weights = at(flips.weights, flips.ends[k])
    is_in, f = conditional.slot[weights[0]] >= 0, sums.feature_of[weights[0]]
    has_room = is_in or conditional.size + size <= conditional.most
    if is_in != (conditional.slot[weights[size - 1]] >= 0) or not has_room:
        return False
    log_odds = prior_log_odds(chain.prior, state, f)
    if k >= flips.n_groups:
        log_odds += tableau.log_odds[weights[1]]
    # Factorise the run's covariance if it is in, and otherwise its precision.
    for c in range(size):
        t, row = weights[c], at(flips.root, c * size)
        if is_in:
            for d in range(c + 1):
                row[d] = -tableau.swept[conditional.slot[t] * n + weights[d]]
            flips.solved[c] = conditional.mean[conditional.slot[t]]
        else:
            weigh_levels(sums, conditional, t)
            for d in range(c):
                row[d] = gram_entry(sums, conditional, t, weights[d])
            for a in range(conditional.size):
                entry, coefficients = conditional.gram_rows[a * n + t], at(tableau.swept, a * n)
                for d in range(c):
                    row[d] -= entry * coefficients[weights[d]]
            row[c] = tableau.precision[t] - 1 / conditional.variance[t]
            flips.solved[c] = tableau.gradient[t]
        extend_root(flips.root, size, c, 0.0 if is_in else 1 / conditional.variance[t])
        left = row[c] ** 2
        log_odds += 0.5 * math.log((left if is_in else 1 / left) / conditional.variance[t])
    solve_lower(flips.root, size, flips.solved, size)
    log_odds += 0.5 * dot(flips.solved, flips.solved, size)
    entry_cost = SPARSE_PRODUCT * conditional.size * (not is_in) + DENSE_PRODUCT * sums.factor.size
    sums.work[0] += size * (5 * SCALAR_STEP + size / 2 * (SCALAR_STEP + entry_cost))
    if k < flips.n_groups and state.level == 0:
        chain.tally.chance[f] += 1 / (1 + math.exp(-log_odds))
        chain.tally.visits[f] += 1
    if not accepts(chain.rng, -log_odds if is_in else log_odds):
        return False
    for c in range(size):
        if is_in:
            _drop(sums, conditional, tableau, weights[size - 1 - c])
        else:
            _add(chain.rng, sums, conditional, tableau, weights[c])
    return True
