"""Moves on the rows of one weight at a time, under a slab that is not Normal.

A Normal proposal has the width of the whole slab, so it neither enters nor leaves a narrow peak at
0, such as a mixture's narrowest part. These moves propose the peak on purpose.
"""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse.inference.mcmc.random import accepts, normal, uniform
from bayes_sparse.inference.mcmc.selection.kernel.prior import (
    LOG_SQRT_2PI,
    append_column,
    is_normal,
    log_normal,
    log_slab,
    slab_variance,
)
from bayes_sparse.inference.mcmc.selection.kernel.proposals import pull_and_bend
from bayes_sparse.inference.mcmc.selection.kernel.records import (
    Chain,
    Prior,
    State,
    chain_at,
    state_at,
)
from bayes_sparse.inference.mcmc.selection.kernel.rows import commit, intercept_gain, move_to, view

NARROW = 0.1  # Of the slab's deviation. The other moves reach a wider peak.


def walk_weights(chain_address: int, state_address: int) -> None:
    chain, state = chain_at(chain_address), state_at(state_address)
    prior = chain.prior
    for a in range(state.n_active):
        for j in range(prior.first[state.active[a]], prior.first[state.active[a] + 1]):
            for k in range(0 if is_normal(prior, j) else prior.K):
                _walk(chain, state, j, k)


@routine
def peak_width(prior: Prior, state: State, j: int) -> float:
    """The deviation of a Normal as high at 0 as column j's slab, or 0 if that is not narrow."""
    width = math.exp(-log_slab(prior, state, j, 0.0) - LOG_SQRT_2PI)
    return width if width**2 < NARROW**2 * slab_variance(prior, state, prior.feature_of[j]) else 0.0


@routine
def _walk(chain: Chain, state: State, j: int, k: int) -> None:
    """A step of random scale, up to three deviations, or half the time a jump to any peak."""
    rows, prior, change, rng = chain.rows, chain.prior, chain.change, chain.rng
    change.size = 0
    append_column(change, state, j, prior.K)
    base = view(rows, state, change)
    precision, shortest = 1 / slab_variance(prior, state, prior.feature_of[j]), NARROW / 3
    if rows.likelihood.is_gaussian:  # Only then is the curvature the same on the way back.
        precision, shortest = (
            precision + state.heat * pull_and_bend(rows, base, j, k)[1],
            2 * NARROW,
        )
    step, peak = 3 / math.sqrt(precision) * shortest ** uniform(rng), peak_width(prior, state, j)
    old = change.old[k]
    new = peak * normal(rng) if peak and uniform(rng) < 0.5 else old + step * normal(rng)
    change.new[k] = new
    gain = move_to(rows, state, change, base, change.old, change.new, rows.trial)
    gain = state.heat * (gain - base.log_likelihood) + intercept_gain(rows, prior, state, new)
    gain += log_slab(prior, state, j, new) - log_slab(prior, state, j, old)
    if peak:
        by_step = math.exp(log_normal(new - old, step**2))
        back, forth = math.exp(log_normal(old, peak**2)), math.exp(log_normal(new, peak**2))
        gain += math.log((by_step + back) / (by_step + forth))
    if accepts(rng, gain):
        commit(rows, state, change, rows.trial, change.new)
