"""Moves of the hyperparameters, alone or together with the weights."""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, Ints, at
from bayes_sparse.inference.costs import SCALAR_STEP
from bayes_sparse.inference.mcmc.parts.step_sizes import tuned_walk
from bayes_sparse.inference.mcmc.parts.vectors import add_multiple, copy, dot
from bayes_sparse.inference.mcmc.random import acceptance, accepts, normal
from bayes_sparse.inference.mcmc.selection.kernel.likelihood import accept_change, likelihood_gain
from bayes_sparse.inference.mcmc.selection.kernel.prior import (
    LOG_EXCLUSION,
    LOG_HYPERPRIOR,
    LOG_ODDS,
    VARIANCE,
    append_feature,
    derive,
    log_slab,
)
from bayes_sparse.inference.mcmc.selection.kernel.records import (
    FIRST_WALK,
    ChainRecord,
    FeaturePriors,
    Replica,
    Walks,
)

LONGEST_WALK = 4.0  # In a logarithm or a logit, so that a flat direction cannot overflow.


def move_hyperparameters(chain: ChainRecord, state: Replica) -> None:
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
