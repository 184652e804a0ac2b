"""Moves from the sums: a run of collapsed steps on the support, then all the weights at once.

Unless the sums are exact, the run is a proposal. It is reversible under the sums, so one step of
Metropolis's rule on the rows corrects it (the surrogate transitions of Liu 2001, section 9.4).
"""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import at
from bayes_sparse.inference.costs import SCALAR_STEP
from bayes_sparse.inference.mcmc.random import accepts, normal, uniform
from bayes_sparse.inference.mcmc.selection.kernel.conditional import (
    choose_members,
    colour,
    factorise,
    take_hyperparameters,
    weigh_levels,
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
    Chain,
    State,
    chain_at,
    state_at,
)
from bayes_sparse.inference.mcmc.selection.kernel.tableau import (
    count_singles,
    flip,
    note_chances,
    replace,
    tabulate,
)
from bayes_sparse.inference.mcmc.selection.kernel.trial import (
    accept_change,
    changed_misfit,
    likelihood_gain,
    misfit,
)
from bayes_sparse.inference.mcmc.selection.kernel.tuning import (
    WALK_ACCEPTANCE,
    accepts_and_tunes,
    step_size,
)
from bayes_sparse.inference.mcmc.selection.kernel.vectors import add_multiple, copy

PAIRS_EVERY = 4  # Iterations for each pair's turn. Few posteriors need that move, and then rarely.
CLEAR_SIGNAL = 4.0  # A slab's variance over a weight's squared error, at which z is typically 2.


def move_by_sums(chain_address: int, state_address: int) -> None:
    """Leaves the conditional at the new support, with a size of −1 if it could not be found."""
    chain, state = chain_at(chain_address), state_at(state_address)
    sums, given = chain.sums, chain.conditional
    take_hyperparameters(chain, state)
    is_sound = factorise(sums, given, state)
    chance = _chance_of_walk(chain) * (state.n_always < chain.prior.n_features)
    if is_sound and (chance == 1 or uniform(chain.rng) < chance):
        tabulate(chain, state)
        if _walk_supports(chain, state, 1 / chance):
            _settle(chain, state)
            is_sound = factorise(sums, given, state)
    if not is_sound:
        given.size = -1
    elif sums.is_exact or not chain.has_rows:
        choose_members(chain, state)
        white, count = chain.trajectory.point, given.size + sums.factor.size
        for e in range(count):
            white[e] = normal(chain.rng)
        colour(sums, given, white, chain.change.new)
        if sums.is_exact or accepts(chain.rng, _slab_gain(chain, state)):
            likelihood_gain(chain, state)
            accept_change(chain, state)
        chain.work[0] += 2 * SCALAR_STEP * count


@routine
def _chance_of_walk(chain: Chain) -> float:
    """Less than 1 where the slab is so narrow that the data can hardly tell members apart.

    Members are then many, a run costs the square of their number, and thinning mixes them sooner.
    This may depend on the hyperparameters, because the run leaves them alone.
    """
    sums, given, signal = chain.sums, chain.conditional, 0.0
    if not chain.walks.n_thinnings:
        return 1.0
    for t in range(sums.size):
        if chain.prior.log_odds[sums.feature_of[t]] < math.inf:
            signal = max(signal, given.variance[t] * sums.gram[t * sums.size + t])
    return min(given.scale * signal / CLEAR_SIGNAL, 1.0) ** 2


@routine
def _walk_supports(chain: Chain, state: State, weight: float) -> bool:
    """Steps of random kinds, so that the run is reversible. Says whether any changed something.

    `weight` is how many iterations this one stands for in the tally.
    """
    sums, given, tableau, flips = chain.sums, chain.conditional, chain.tableau, chain.flips
    if state.level == 0:
        note_chances(chain, weight)
    if state.level == 0 and chain.adaptation and flips.n_replacements:
        # Two turns for each member, and for two newcomers.
        wanted = 2 * (count_singles(given, tableau) + 2)
        flips.n_replacements += 2 * chain.adaptation * (wanted - flips.n_replacements)
    n_flips = flips.n_groups + flips.n_pairs / PAIRS_EVERY
    n_steps, has_changed = n_flips + flips.n_replacements, False
    # An even or odd count would toss a feature whose odds are even back to where it was.
    share = step_size(chain, state, SUPPORT_SHARE) * (0.5 + uniform(chain.rng))
    for _ in range(math.ceil(share * n_steps)):
        k = uniform(chain.rng) * n_steps
        if k >= n_flips:
            has_changed |= replace(chain.rng, sums, given, tableau)
        else:
            run = int(k + max(k - flips.n_groups, 0) * (PAIRS_EVERY - 1))
            has_changed |= flip(chain, state, run, weight)
    return has_changed


@routine
def _slab_gain(chain: Chain, state: State) -> float:
    """The change's gain in the log of the slabs over the Normals that the sums take them for."""
    prior, change, found = chain.prior, chain.change, 0.0
    for e in range(change.size * prior.K):
        j = change.columns[e // prior.K]
        for w, sign in ((change.new[e], 1), (change.old[e], -1)):
            if w != 0 and not is_normal(prior, j):
                variance = slab_variance(prior, state, prior.feature_of[j])
                found += sign * (log_slab(prior, state, j, w) - log_normal(w, variance))
    return found


@routine
def _settle(chain: Chain, state: State) -> None:
    """Make the tableau's support and weights the state's, if the rows agree."""
    sums, given, prior, change = chain.sums, chain.conditional, chain.prior, chain.change
    w, factor, K = chain.tableau.w, sums.factor, prior.K
    change.size = 0
    if factor.size:
        append_feature(change, prior, state, factor.feature)
    for t in range(0, sums.size, K):
        if given.slot[t] >= 0 or state.included[sums.feature_of[t]]:
            append_column(change, state, sums.weight_of[t] // K, K)
            copy(at(w, t), at(change.new, (change.size - 1) * K), K)
            weigh_levels(sums, given, t)
            add_multiple(
                factor.weighted, state.w[sums.weight_of[t]] - w[t], change.new, factor.size
            )
    gain = likelihood_gain(chain, state)
    if not sums.is_exact:
        gain += 0.5 * given.scale * (changed_misfit(chain, state) - misfit(sums, prior, state.w))
        gain += _slab_gain(chain, state)
        if not accepts_and_tunes(chain, state, gain, SUPPORT_SHARE, WALK_ACCEPTANCE, 1.0):
            return
    accept_change(chain, state)
    for t in range(sums.size):
        if state.included[sums.feature_of[t]] != (given.slot[t] >= 0):
            flip_included(state, sums.feature_of[t])
