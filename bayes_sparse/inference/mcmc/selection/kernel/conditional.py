"""The Normal posterior of the included weights, under the sums and with each slab as a Normal.

A factor's levels share no rows, so integrating their effects out is a diagonal solve
(Papaspiliopoulos, Roberts and Zanella 2020). Whitened coordinates are standard Normal under this
posterior: first the members', then the levels'.
"""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.lapack import cholesky
from bayes_sparse._runtime.structs import Floats, at
from bayes_sparse.inference.costs import DENSE_PRODUCT, MATRIX_PRODUCT, SPARSE_PRODUCT
from bayes_sparse.inference.mcmc.selection.kernel.prior import (
    NOISE_PRECISION,
    append_column,
    append_feature,
    slab_variance,
)
from bayes_sparse.inference.mcmc.selection.kernel.records import Chain, Conditional, State, Sums
from bayes_sparse.inference.mcmc.selection.kernel.vectors import (
    add_multiple,
    copy,
    dot,
    solve_lower,
    solve_upper,
)


@routine
def take_hyperparameters(chain: Chain, state: State) -> None:
    sums, prior, given, factor = chain.sums, chain.prior, chain.conditional, chain.sums.factor
    scale = given.scale = state.heat * state.derived[NOISE_PRECISION]
    precision = 1 / slab_variance(prior, state, factor.feature)
    for g in range(factor.size):
        factor.variance[g] = 1 / (scale * factor.diagonal[g] + precision)
        factor.weighted[g] = scale * factor.variance[g] * factor.pull[g]
    for t in range(sums.size):
        given.variance[t] = slab_variance(prior, state, sums.feature_of[t])
        given.pull[t] = scale * (sums.pull[t] - across_levels(sums, t))
    sums.work[0] += sums.size * (4 * SPARSE_PRODUCT + DENSE_PRODUCT * factor.size)


@routine
def across_levels(sums: Sums, t: int) -> float:
    """Weight t's sums with the levels, times the factor's `weighted`."""
    factor = sums.factor
    return dot(at(factor.cross, t * factor.size), factor.weighted, factor.size)


@routine
def weigh_levels(sums: Sums, given: Conditional, t: int) -> None:
    """Set `weighted` to how far each level's effect falls as weight t rises."""
    factor, scale = sums.factor, given.scale
    cross, variance, weighted = at(factor.cross, t * factor.size), factor.variance, factor.weighted
    for g in range(factor.size):
        weighted[g] = scale * variance[g] * cross[g]


@routine
def gram_entry(sums: Sums, given: Conditional, t: int, other: int) -> float:
    """After `weigh_levels` for t."""
    return given.scale * (sums.gram[t * sums.size + other] - across_levels(sums, other))


@routine
def append_member(sums: Sums, given: Conditional, t: int) -> None:
    row, source = at(given.gram_rows, given.size * sums.size), at(sums.gram, t * sums.size)
    scale = given.scale
    for other in range(sums.size):
        row[other] = scale * source[other]
    weigh_levels(sums, given, t)
    for other in range(sums.size if sums.factor.size else 0):
        row[other] -= scale * across_levels(sums, other)
    given.members[given.size], given.slot[t] = t, given.size
    given.size += 1
    sums.work[0] += DENSE_PRODUCT * sums.size * (4 + sums.factor.size)


@routine
def factorise(sums: Sums, given: Conditional, state: State) -> bool:
    """Find the members, their precision's root and their mean. False if rounding forbids it."""
    given.size = 0
    for t in range(sums.size):
        given.slot[t] = -1
        if state.included[sums.feature_of[t]]:
            append_member(sums, given, t)
    size, members = given.size, given.members
    for a in range(size):
        row, source = at(given.root, a * size), at(given.gram_rows, a * sums.size)
        for b in range(a + 1):
            row[b] = source[members[b]]
        row[a] += 1 / given.variance[members[a]]
        given.mean[a] = given.pull[members[a]]
    sums.work[0] += SPARSE_PRODUCT * (sums.size + size**2) + MATRIX_PRODUCT * size**3 / 3
    if not cholesky(given.lapack, given.root, size):
        return False
    solve_lower(given.root, size, given.mean, size)
    solve_upper(given.root, size, given.mean, size)
    return True


@routine
def choose_members(chain: Chain, state: State) -> None:
    """Let the change hold the members and then the levels."""
    sums, given, change, K = chain.sums, chain.conditional, chain.change, chain.prior.K
    change.size = 0
    for a in range(0, given.size, K):
        append_column(change, state, sums.weight_of[given.members[a]] // K, K)
    if sums.factor.size:
        append_feature(change, chain.prior, state, sums.factor.feature)


@routine
def _level_pulls(sums: Sums, given: Conditional, w: Floats) -> None:
    """Set `weighted` to the pull on each level that the members' weights w leave."""
    factor = sums.factor
    copy(factor.pull, factor.weighted, factor.size)
    for a in range(given.size if factor.size else 0):
        cross = at(factor.cross, given.members[a] * factor.size)
        add_multiple(cross, -w[a], factor.weighted, factor.size)
    sums.work[0] += DENSE_PRODUCT * given.size * (given.size + factor.size)


@routine
def colour(sums: Sums, given: Conditional, white: Floats, w: Floats) -> None:
    """From whitened coordinates to weights."""
    size, factor = given.size, sums.factor
    copy(white, w, size)
    solve_upper(given.root, size, w, size)
    add_multiple(given.mean, 1.0, w, size)
    _level_pulls(sums, given, w)
    for g in range(factor.size):
        variance = factor.variance[g]
        w[size + g] = (
            variance * given.scale * factor.weighted[g] + math.sqrt(variance) * white[size + g]
        )


@routine
def whiten(sums: Sums, given: Conditional, w: Floats, white: Floats) -> None:
    size, factor = given.size, sums.factor
    for a in range(size):
        white[a] = 0.0
        add_multiple(at(given.root, a * size), w[a] - given.mean[a], white, a + 1)
    _level_pulls(sums, given, w)
    for g in range(factor.size):
        variance = factor.variance[g]
        white[size + g] = (w[size + g] - variance * given.scale * factor.weighted[g]) / math.sqrt(
            variance
        )


@routine
def whiten_gradient(sums: Sums, given: Conditional, force: Floats) -> None:
    """Replace a gradient in the weights by that in whitened coordinates."""
    size, factor = given.size, sums.factor
    for g in range(factor.size):
        factor.weighted[g] = given.scale * factor.variance[g] * force[size + g]
        force[size + g] *= math.sqrt(factor.variance[g])
    for a in range(size):
        force[a] -= across_levels(sums, given.members[a])
    solve_lower(given.root, size, force, size)
