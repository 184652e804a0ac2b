"""Moves of the hyperparameters, alone or together with the weights."""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, Ints, at
from bayes_sparse.inference.costs import SCALAR_STEP
from bayes_sparse.inference.mcmc.parts.step_sizes import tuned_walk
from bayes_sparse.inference.mcmc.parts.vectors import add_multiple, copy, dot
from bayes_sparse.inference.mcmc.random import acceptance, accepts, normal, uniform
from bayes_sparse.inference.mcmc.selection.kernel.likelihood import accept_change, likelihood_gain
from bayes_sparse.inference.mcmc.selection.kernel.prior import (
    LOG_EXCLUSION,
    LOG_HYPERPRIOR,
    LOG_ODDS,
    VARIANCE,
    append_feature,
    derive,
    flip_included,
    log_slab,
    prior_log_odds,
    slab_variance,
)
from bayes_sparse.inference.mcmc.selection.kernel.records import (
    FIRST_WALK,
    THINNING_STEP,
    ChainRecord,
    FeaturePriors,
    Replica,
    Walks,
)

LONGEST_WALK = 4.0  # In a logarithm or a logit, so that a flat direction cannot overflow.


def move_hyperparameters(chain: ChainRecord, state: Replica) -> None:
    for _ in range(chain.walks.n_thinnings):
        _thin(chain, state)
    _summarise(chain.prior, state, chain.walks)
    for walk in range(chain.walks.size):
        _walk(chain, state, walk)


@routine
def _step_along(
    prior: FeaturePriors, state: Replica, walks: Walks, direction: Floats, step: float
) -> None:
    copy(state.position, walks.old_position, prior.n_hyperparameters)
    copy(state.derived, walks.old_derived, prior.derive.n_outputs)
    add_multiple(direction, step, state.position, prior.n_hyperparameters)
    derive(prior, state)


@routine
def _step_back(prior: FeaturePriors, state: Replica, walks: Walks) -> None:
    copy(walks.old_position, state.position, prior.n_hyperparameters)
    copy(walks.old_derived, state.derived, prior.derive.n_outputs)


@routine
def _summarise(prior: FeaturePriors, state: Replica, walks: Walks) -> None:
    for b in range(prior.n_blocks):
        walks.n_features[b], walks.n_weights[b], walks.squares[b] = 0, 0, 0.0
    for a in range(state.n_active):
        f = state.active[a]
        b, w = prior.block_of[f], at(state.w, prior.first[f] * prior.K)
        size = (prior.first[f + 1] - prior.first[f]) * prior.K
        walks.n_features[b] += 1
        walks.n_weights[b] += size
        walks.squares[b] += dot(w, w, size) / prior.variance[f]


@routine
def _log_prior(
    prior: FeaturePriors, state: Replica, walks: Walks, stretches: Ints, step: float
) -> float:
    """Of the whole state, with the stretched weights times exp(step), and with that Jacobian."""
    derived = state.derived
    density = derived[LOG_HYPERPRIOR]
    for b in range(prior.n_blocks):
        factor, variance = math.exp(step * stretches[b]), derived[VARIANCE + 3 * b]
        density += prior.n_spiked[b] * derived[LOG_EXCLUSION + 3 * b]
        density += walks.n_features[b] * derived[LOG_ODDS + 3 * b]
        density += walks.n_weights[b] * step * stretches[b]
        if not prior.slabs[b]:
            density -= 0.5 * walks.squares[b] * factor**2 / variance
            density -= 0.5 * walks.n_weights[b] * math.log(variance)
        for a in range(state.n_active if prior.slabs[b] else 0):
            f = state.active[a]
            if prior.block_of[f] == b:
                for e in range(prior.first[f] * prior.K, prior.first[f + 1] * prior.K):
                    density += log_slab(prior, state, e // prior.K, factor * state.w[e])
    prior.work[0] += 3 * SCALAR_STEP * prior.n_blocks
    return density


@routine
def _walk(chain: ChainRecord, state: Replica, walk: int) -> None:
    """A random walk in the position, in the log scale of some blocks' weights, or in both.

    The weights move too because separable classes leave their scale free, and because many small
    weights would hold their slab's scale in place.
    """
    prior, walks, change, K = chain.prior, chain.walks, chain.change, chain.prior.K
    stretches = at(walks.stretches, walk * prior.n_blocks)
    step = state.steps[FIRST_WALK + walk] * normal(chain.rng)
    gain = -_log_prior(prior, state, walks, stretches, 0.0)
    _step_along(prior, state, walks, at(walks.direction, walk * prior.n_hyperparameters), step)
    gain += _log_prior(prior, state, walks, stretches, step)
    if walks.moves_likelihood[walk]:
        change.size, factor = 0, math.exp(step)
        for a in range(state.n_active):
            if stretches[prior.block_of[state.active[a]]]:
                append_feature(change, prior, state, state.active[a])
        for e in range(change.size * K):
            change.new[e] *= factor
        gain += likelihood_gain(chain, state)
    tuned = tuned_walk(state.steps[FIRST_WALK + walk], chain.adapting, acceptance(gain))
    state.steps[FIRST_WALK + walk] = min(tuned, LONGEST_WALK)
    if not accepts(chain.rng, gain):
        _step_back(prior, state, walks)
    elif walks.moves_likelihood[walk]:
        accept_change(chain, state)
        _summarise(prior, state, walks)


@routine
def _append_scaled(
    chain: ChainRecord, state: Replica, f: int, factor: float, spread: float
) -> None:
    """Change feature f's weights to `factor` times themselves, plus noise of this spread."""
    change, K = chain.change, chain.prior.K
    first = change.size * K
    append_feature(change, chain.prior, state, f)
    for e in range(first, change.size * K):
        change.new[e] = factor * change.old[e] + (spread * normal(chain.rng) if spread else 0.0)
    chain.work[0] += 2 * SCALAR_STEP * K


@routine
def _thin(chain: ChainRecord, state: Replica) -> None:
    """Change the sparsity, and add or drop features at random to match it.

    With a weak signal, hundreds of tiny weights fit as well as none, and their number would drift
    by only its root in each sweep. This move leaves the prior as it is, so the likelihood alone
    judges it. All features with a spike must share one sparsity, and Normal slabs of one block.
    """
    prior, walks, rng, any_feature = chain.prior, chain.walks, chain.rng, chain.walks.spiked[0]
    before = 1 / (1 + math.exp(-prior_log_odds(prior, state, any_feature)))
    variance, gain = slab_variance(prior, state, any_feature), -state.derived[LOG_HYPERPRIOR]
    step = state.steps[THINNING_STEP] * normal(rng)
    _step_along(prior, state, walks, walks.thinning_direction, step)
    after = 1 / (1 + math.exp(-prior_log_odds(prior, state, any_feature)))
    factor = math.sqrt(slab_variance(prior, state, any_feature) / variance)
    n_flipped, chain.change.size = 0, 0
    for a in range(state.n_always, state.n_active):
        stays = uniform(rng) * before < after
        _append_scaled(chain, state, state.active[a], factor * stays, 0.0)
        walks.flipped[n_flipped] = state.active[a]
        n_flipped += not stays
    place, log_passed_over = -1.0, math.log((1 - after) / (1 - before))
    while log_passed_over < 0:
        place += 1 + math.log(uniform(rng)) // log_passed_over
        if not place < prior.n_spiked[0]:
            break
        f = walks.spiked[int(place)]
        if not state.included[f]:
            _append_scaled(chain, state, f, 0.0, math.sqrt(slab_variance(prior, state, f)))
            walks.flipped[n_flipped], n_flipped = f, n_flipped + 1
    gain += state.derived[LOG_HYPERPRIOR] + likelihood_gain(chain, state)
    gain = math.nan if math.isnan(log_passed_over) else gain
    tuned = tuned_walk(state.steps[THINNING_STEP], chain.adapting, acceptance(gain))
    state.steps[THINNING_STEP] = min(tuned, 1.0)
    if accepts(rng, gain):
        accept_change(chain, state)
        for c in range(n_flipped):
            flip_included(state, walks.flipped[c])
    else:
        _step_back(prior, state, walks)
