"""The Normal posterior of the included weights, under the sums and with each slab as a Normal.

A factor's levels share no rows, so integrating their effects out is a diagonal solve
(Papaspiliopoulos, Roberts and Zanella 2020). Whitened coordinates are standard Normal under this
posterior: first the active weights', then the levels'.
"""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, at
from bayes_sparse.inference.costs import DENSE_PRODUCT, MATRIX_PRODUCT, SPARSE_PRODUCT
from bayes_sparse.inference.mcmc.parts.cholesky import cholesky, solve_lower, solve_upper
from bayes_sparse.inference.mcmc.parts.vectors import add_multiple, copy, dot
from bayes_sparse.inference.mcmc.selection.kernel.prior import (
    NOISE_PRECISION,
    append_column,
    append_feature,
    slab_variance,
)
from bayes_sparse.inference.mcmc.selection.kernel.records import (
    ChainRecord,
    Conditional,
    GramSums,
    Replica,
)


@routine
def take_hyperparameters(chain: ChainRecord, state: Replica) -> None:
    sums, prior, conditional, factor = chain.sums, chain.prior, chain.conditional, chain.sums.factor
    scale = conditional.scale = state.inverse_temperature * state.derived[NOISE_PRECISION]
    precision = 1 / slab_variance(prior, state, factor.feature)
    for g in range(factor.size):
        factor.variance[g] = 1 / (scale * factor.diagonal[g] + precision)
        factor.mean[g] = scale * factor.variance[g] * factor.gradient[g]
    for t in range(sums.size):
        conditional.variance[t] = slab_variance(prior, state, sums.feature_of[t])
        conditional.gradient[t] = scale * (sums.gradient[t] - across_levels(sums, t, factor.mean))
    sums.work[0] += sums.size * (4 * SPARSE_PRODUCT + DENSE_PRODUCT * factor.size)


@routine
def across_levels(sums: GramSums, t: int, by_level: Floats) -> float:
    """Weight t's row of the Gram matrix at the factor's levels, times a vector."""
    return dot(at(sums.factor.cross, t * sums.factor.size), by_level, sums.factor.size)


@routine
def weigh_levels(sums: GramSums, conditional: Conditional, t: int) -> None:
    """Set the factor's `coefficients`: how far each level's effect falls as weight t rises."""
    factor, scale = sums.factor, conditional.scale
    cross = at(factor.cross, t * factor.size)
    variance, coefficients = factor.variance, factor.coefficients
    for g in range(factor.size):
        coefficients[g] = scale * variance[g] * cross[g]


@routine
def gram_entry(sums: GramSums, conditional: Conditional, t: int, other: int) -> float:
    """After `weigh_levels` for t."""
    return conditional.scale * (
        sums.gram[t * sums.size + other] - across_levels(sums, other, sums.factor.coefficients)
    )


@routine
def activate(sums: GramSums, conditional: Conditional, t: int) -> None:
    row = at(conditional.gram_rows, conditional.size * sums.size)
    source = at(sums.gram, t * sums.size)
    scale = conditional.scale
    for other in range(sums.size):
        row[other] = scale * source[other]
    weigh_levels(sums, conditional, t)
    for other in range(sums.size if sums.factor.size else 0):
        row[other] -= scale * across_levels(sums, other, sums.factor.coefficients)
    conditional.active[conditional.size], conditional.slot[t] = t, conditional.size
    conditional.size += 1
    sums.work[0] += DENSE_PRODUCT * sums.size * (4 + sums.factor.size)


@routine
def factorise(sums: GramSums, conditional: Conditional, state: Replica) -> bool:
    """Find the active set, its precision's root and its mean. False if rounding forbids it."""
    conditional.size = 0
    for t in range(sums.size):
        conditional.slot[t] = -1
        if state.included[sums.feature_of[t]]:
            activate(sums, conditional, t)
    size, active = conditional.size, conditional.active
    for a in range(size):
        row, source = at(conditional.root, a * size), at(conditional.gram_rows, a * sums.size)
        for b in range(a + 1):
            row[b] = source[active[b]]
        row[a] += 1 / conditional.variance[active[a]]
        conditional.mean[a] = conditional.gradient[active[a]]
    sums.work[0] += SPARSE_PRODUCT * (sums.size + size**2) + MATRIX_PRODUCT * size**3 / 3
    if not cholesky(conditional.lapack, conditional.root, size):
        return False
    solve_lower(conditional.root, size, conditional.mean, size)
    solve_upper(conditional.root, size, conditional.mean, size)
    return True


@routine
def choose_active(chain: ChainRecord, state: Replica) -> None:
    """Let the change hold the active weights and then the levels."""
    sums, conditional, change, K = chain.sums, chain.conditional, chain.change, chain.prior.K
    change.size = 0
    for a in range(0, conditional.size, K):
        append_column(change, state, sums.weight_of[conditional.active[a]] // K, K)
    if sums.factor.size:
        append_feature(change, chain.prior, state, sums.factor.feature)


@routine
def _set_level_means(sums: GramSums, conditional: Conditional, w: Floats) -> None:
    """Set the factor's `mean`: that of each level's effect, given w as the active weights."""
    factor = sums.factor
    copy(factor.gradient, factor.mean, factor.size)
    for a in range(conditional.size if factor.size else 0):
        cross = at(factor.cross, conditional.active[a] * factor.size)
        add_multiple(cross, -w[a], factor.mean, factor.size)
    for g in range(factor.size):
        factor.mean[g] *= conditional.scale * factor.variance[g]
    sums.work[0] += DENSE_PRODUCT * conditional.size * (conditional.size + factor.size)


@routine
def unwhiten(sums: GramSums, conditional: Conditional, white: Floats, w: Floats) -> None:
    """From whitened coordinates to weights."""
    size, factor = conditional.size, sums.factor
    copy(white, w, size)
    solve_upper(conditional.root, size, w, size)
    add_multiple(conditional.mean, 1.0, w, size)
    _set_level_means(sums, conditional, w)
    for g in range(factor.size):
        w[size + g] = factor.mean[g] + math.sqrt(factor.variance[g]) * white[size + g]


@routine
def whiten(sums: GramSums, conditional: Conditional, w: Floats, white: Floats) -> None:
    size, factor = conditional.size, sums.factor
    for a in range(size):
        white[a] = 0.0
        add_multiple(at(conditional.root, a * size), w[a] - conditional.mean[a], white, a + 1)
    _set_level_means(sums, conditional, w)
    for g in range(factor.size):
        white[size + g] = (w[size + g] - factor.mean[g]) / math.sqrt(factor.variance[g])


@routine
def whiten_gradient(
    sums: GramSums, conditional: Conditional, gradient: Floats, white: Floats
) -> None:
    """From a gradient in the weights to that in whitened coordinates."""
    size, factor = conditional.size, sums.factor
    for g in range(factor.size):
        factor.weighted_gradient[g] = conditional.scale * factor.variance[g] * gradient[size + g]
        white[size + g] = math.sqrt(factor.variance[g]) * gradient[size + g]
    for a in range(size):
        white[a] = gradient[a] - across_levels(
            sums, conditional.active[a], factor.weighted_gradient
        )
    solve_lower(conditional.root, size, white, size)
