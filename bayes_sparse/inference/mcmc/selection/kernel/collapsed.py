"""Moves from the sums: a run of collapsed steps on the support, then all the weights at once.

Unless the sums are exact, the run is a proposal. It is reversible under the sums, so one step of
Metropolis's rule on the rows corrects it (the surrogate transitions of Liu 2001, section 9.4).
"""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import at
from bayes_sparse.inference.costs import DENSE_PRODUCT, SCALAR_STEP
from bayes_sparse.inference.mcmc.parts.step_sizes import learning_rate, tuned_walk
from bayes_sparse.inference.mcmc.parts.vectors import add_multiple, copy, total
from bayes_sparse.inference.mcmc.random import acceptance, accepts, fill_normal, uniform
from bayes_sparse.inference.mcmc.selection.kernel.conditional import (
    across_levels,
    choose_active,
    factorise,
    take_hyperparameters,
    unwhiten,
    weigh_levels,
)
from bayes_sparse.inference.mcmc.selection.kernel.likelihood import (
    accept_change,
    changed_misfit,
    likelihood_gain,
    misfit,
)
from bayes_sparse.inference.mcmc.selection.kernel.prior import (
    append_column,
    append_feature,
    flip_included,
    is_normal,
    log_normal,
    log_slab,
    slab_variance,
)
from bayes_sparse.inference.mcmc.selection.kernel.records import (
    SUPPORT_SHARE,
    ChainRecord,
    Replica,
    factor_at,
)
from bayes_sparse.inference.mcmc.selection.kernel.rows import column_dot
from bayes_sparse.inference.mcmc.selection.kernel.tableau import (
    count_singles,
    flip,
    note_chances,
    replace,
    tabulate,
)

PAIRS_EVERY = 4  # Iterations for each pair's turn. Few posteriors need that move, and then rarely.


def move_by_sums(chain: ChainRecord, state: Replica) -> None:
    """Leaves the conditional at the new support, with a size of −1 if it cannot be factorised."""
    sums, conditional = chain.sums, chain.conditional
    take_hyperparameters(chain, state)
    is_sound = factorise(sums, conditional, state)
    if is_sound and state.n_always < chain.prior.n_features:
        tabulate(chain, state)
        if _walk_supports(chain, state):
            _settle(chain, state)
            is_sound = factorise(sums, conditional, state)
    if not is_sound:
        conditional.size = -1
    elif sums.is_exact or not chain.has_rows:
        choose_active(chain, state)
        white, count = chain.trajectory.position, conditional.size + sums.factor.size
        fill_normal(chain.rng, white, count)
        unwhiten(sums, conditional, white, chain.change.new)
        if sums.is_exact or accepts(chain.rng, _slab_gain(chain, state)):
            likelihood_gain(chain, state)
            accept_change(chain, state)
        chain.work[0] += 2 * SCALAR_STEP * count


@routine
def _walk_supports(chain: ChainRecord, state: Replica) -> bool:
    """Steps of random kinds, so that the run is reversible. Says whether any changed something."""
    sums, conditional, tableau, flips = chain.sums, chain.conditional, chain.tableau, chain.flips
    if state.level == 0:
        note_chances(chain)
    if state.level == 0 and chain.adapting and flips.n_replacements:
        # Two turns for each active feature, and four for adding one.
        wanted = 2 * (count_singles(conditional, tableau) + 2)
        flips.n_replacements += learning_rate(chain.adapting) * (wanted - flips.n_replacements)
    n_flips = flips.n_groups + flips.n_pairs / PAIRS_EVERY
    n_steps, has_changed = n_flips + flips.n_replacements, False
    # The count is random, or a feature at even odds would be flipped back and forth in a cycle.
    share = state.steps[SUPPORT_SHARE] * (0.5 + uniform(chain.rng))
    for _ in range(math.ceil(share * n_steps)):
        k = uniform(chain.rng) * n_steps
        if k >= n_flips:
            has_changed |= replace(chain.rng, sums, conditional, tableau)
        else:
            run = int(k + max(k - flips.n_groups, 0) * (PAIRS_EVERY - 1))
            has_changed |= flip(chain, state, run)
    return has_changed


@routine
def _slab_gain(chain: ChainRecord, state: Replica) -> float:
    """The change's gain in the log of the slabs over the Normals that the sums take them for."""
    prior, change, gain = chain.prior, chain.change, 0.0
    for e in range(change.size * prior.K):
        j = change.columns[e // prior.K]
        for w, sign in ((change.new[e], 1), (change.old[e], -1)):
            if w != 0 and not is_normal(prior, j):
                variance = slab_variance(prior, state, prior.feature_of[j])
                gain += sign * (log_slab(prior, state, j, w) - log_normal(w, variance))
    return gain


@routine
def _settle(chain: ChainRecord, state: Replica) -> None:
    """Make the tableau's support and weights the state's, if the rows agree."""
    sums, conditional, prior, change = chain.sums, chain.conditional, chain.prior, chain.change
    w, factor, K = chain.tableau.w, sums.factor, prior.K
    change.size = 0
    if factor.size:
        append_feature(change, prior, state, factor.feature)
    for t in range(0, sums.size, K):
        if conditional.slot[t] >= 0 or state.included[sums.feature_of[t]]:
            append_column(change, state, sums.weight_of[t] // K, K)
            copy(at(w, t), at(change.new, (change.size - 1) * K), K)
            weigh_levels(sums, conditional, t)
            add_multiple(
                factor.coefficients, state.w[sums.weight_of[t]] - w[t], change.new, factor.size
            )
    gain = likelihood_gain(chain, state)
    if not sums.is_exact:
        added_misfit = changed_misfit(chain, state) - misfit(sums, prior, state.w)
        gain += 0.5 * conditional.scale * added_misfit
        gain += _slab_gain(chain, state)
        share = tuned_walk(state.steps[SUPPORT_SHARE], chain.adapting, acceptance(gain))
        state.steps[SUPPORT_SHARE] = min(share, 1.0)
        if not accepts(chain.rng, gain):
            return
    accept_change(chain, state)
    for t in range(sums.size):
        if state.included[sums.feature_of[t]] != (conditional.slot[t] >= 0):
            flip_included(state, sums.feature_of[t])


def condition_sums(chain: ChainRecord, state: Replica) -> None:
    """Give the next factor its turn, and set the gradients given all weights outside the sums."""
    rows, sums, expansion, K = chain.rows, chain.sums, chain.expansion, chain.rows.K
    sums.factor = factor_at(sums.factors[chain.iteration % sums.n_factors])
    factor, n_outside = sums.factor, 0
    for a in range(state.n_active):
        n_outside += not sums.is_covered[state.active[a]]
    if not (n_outside or factor.size):
        copy(sums.linear, sums.gradient, sums.size)
        return
    residual, z, offset = expansion.residual, state.frame.z, rows.likelihood.offset
    gradient, curvature = expansion.gradient, expansion.curvature
    for i in range(rows.M):
        residual[i] = gradient[i] - curvature[i] * (z[i] - offset[i])
    whole, first = total(residual, rows.M), chain.prior.first[factor.feature]
    effects = at(state.w, first * K)
    for g in range(factor.size):
        factor.gradient[g] = column_dot(rows, first + g, residual, whole)
        factor.gradient[g] += factor.diagonal[g] * effects[g]
    for t in range(sums.size):
        sums.gradient[t] = column_dot(rows, sums.weight_of[t], residual, whole)
        sums.gradient[t] += across_levels(sums, t, effects)
    for t in range(sums.size):
        w = state.w[sums.weight_of[t]]
        if w != 0:
            add_multiple(at(sums.gram, t * sums.size), w, sums.gradient, sums.size)
            add_multiple(at(factor.cross, t * factor.size), w, factor.gradient, factor.size)
    chain.work[0] += DENSE_PRODUCT * (4 * rows.M + sums.size * (factor.size + state.n_active))
