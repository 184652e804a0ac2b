"""Normal proposals, from the likelihood as a quadratic in z and each slab as a Normal.

They only propose. Every move is accepted or refused by the true densities. A proposal's vectors
hold one score after another, (K, size), while a change's hold one column after another. g and h
are each row's gradient and curvature.
"""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, Ints, at
from bayes_sparse.inference.costs import DENSE_PRODUCT, SCALAR_STEP, SPARSE_PRODUCT
from bayes_sparse.inference.mcmc.parts.cholesky import extend_root, solve_lower, solve_upper
from bayes_sparse.inference.mcmc.parts.vectors import dot
from bayes_sparse.inference.mcmc.random import fill_normal
from bayes_sparse.inference.mcmc.selection.kernel.prior import LOG_SQRT_2PI, slab_variance
from bayes_sparse.inference.mcmc.selection.kernel.records import (
    BAND,
    BandedNormal,
    ChainRecord,
    Change,
    FeaturePriors,
    Replica,
    RowData,
    RowFrame,
)
from bayes_sparse.inference.mcmc.selection.kernel.rows import column


@routine
def column_derivatives(rows: RowData, frame: RowFrame, j: int, k: int) -> tuple[float, float]:
    """The gradient Σ x g and curvature Σ x² h of weight (j, k). A sparse column is not centred."""
    design, gradient, curvature = rows.design, 0.0, 0.0
    g, h = at(frame.gradient, k * rows.M), at(frame.curvature, k * rows.M)
    if design.dense_at[j] < 0 and rows.viewed < 0:
        values = design.entries.values
        indices, starts = design.entries.indices, design.entries.starts
        for e in range(starts[j], starts[j + 1]):
            gradient += values[e] * g[indices[e]]
            curvature += values[e] * values[e] * h[indices[e]]
        rows.work[0] += 2 * (SCALAR_STEP + SPARSE_PRODUCT * (starts[j + 1] - starts[j]))
        return gradient, curvature
    x = column(rows, j, 0, True)
    for i in range(rows.count):
        gradient += x[i] * g[i]
        curvature += x[i] * x[i] * h[i]
    rows.work[0] += 2 * SCALAR_STEP + DENSE_PRODUCT * rows.count
    return gradient, curvature


@routine
def screen(
    rows: RowData, prior: FeaturePriors, state: Replica, frame: RowFrame, f: int
) -> tuple[float, float]:
    """The quadratic's Bayes factor for adding feature f, as exp(first) / √second."""
    variance, exponent, factor = slab_variance(prior, state, f), 0.0, 1.0
    for j in range(prior.first[f], prior.first[f + 1]):
        for k in range(rows.K):
            gradient, curvature = column_derivatives(rows, frame, j, k)
            narrowing = 1 + state.inverse_temperature * curvature * variance
            exponent += 0.5 * (state.inverse_temperature * gradient) ** 2 * variance / narrowing
            factor *= narrowing
            if factor > 1e20:  # Long before it can overflow.
                exponent, factor = exponent - 0.5 * math.log(factor), 1.0
    return exponent, factor


@routine
def fit_proposal(
    chain: ChainRecord, state: Replica, frame: RowFrame, w: Floats, n_scores: int
) -> None:
    """One step of Newton's method from w, the change's weights at this frame, for some scores."""
    rows, prior, change, proposal = chain.rows, chain.prior, chain.change, chain.proposal
    K, count, weighted = rows.K, rows.count, proposal.weighted
    width = proposal.width = 1 if change.size > BAND and rows.design.is_mostly_sparse else BAND
    # Taken one at a time, scores that compete with each other seem freer than they are.
    stiffness = state.inverse_temperature * (K / (K - 1) if n_scores > 1 else 1.0)
    for k in range(n_scores):
        g, h = at(frame.gradient, k * rows.M), at(frame.curvature, k * rows.M)
        for start in range(0, change.size, width):
            size, place = min(width, change.size - start), k * change.size + start
            root, mean = at(proposal.root, place * width), at(proposal.mean, place)
            for c in range(size):
                j, row = change.columns[start + c], at(root, c * width)
                precision = 1 / slab_variance(prior, state, prior.feature_of[j])
                if width == 1:
                    gradient, curvature = column_derivatives(rows, frame, j, k)
                    row[c] = stiffness * curvature
                else:
                    x = column(rows, j, c, False)
                    for i in range(count):
                        weighted[i] = stiffness * x[i] * h[i]
                    for d in range(c + 1):
                        other = column(rows, change.columns[start + d], d, True)
                        row[d] = dot(weighted, other, count)
                    gradient = dot(x, g, count)
                    rows.work[0] += (c + 4) * (SCALAR_STEP + DENSE_PRODUCT * count)
                extend_root(root, width, c, precision)
                mean[c] = state.inverse_temperature * gradient - precision * w[(start + c) * K + k]
            solve_lower(root, width, mean, size)
            solve_upper(root, width, mean, size)
            for c in range(size):
                mean[c] += w[(start + c) * K + k]


@routine
def solve_bands(proposal: BandedNormal, k: int, size: int, x: Floats, transposed: bool) -> None:
    """Replace x by root⁻¹ x or by root⁻ᵀ x, with the root of score k."""
    width = proposal.width
    for start in range(0, size, width):
        root = at(proposal.root, (k * size + start) * width)
        if transposed:
            solve_upper(root, width, at(x, start), min(width, size - start))
        else:
            solve_lower(root, width, at(x, start), min(width, size - start))


@routine
def draw(rng: Ints, proposal: BandedNormal, change: Change, K: int, spread: float) -> None:
    """Set the change's new weights, from the proposal with its deviations times `spread`."""
    for k in range(K):
        fill_normal(rng, proposal.offset, change.size)
        solve_bands(proposal, k, change.size, proposal.offset, True)
        for c in range(change.size):
            change.new[c * K + k] = proposal.mean[k * change.size + c] + spread * proposal.offset[c]


@routine
def distance(proposal: BandedNormal, size: int, K: int, w: Floats) -> tuple[float, float]:
    """The proposal's log density at its mean, and w's squared distance from there in its units."""
    width, peak, square = proposal.width, 0.0, 0.0
    for k in range(K):
        root, mean = at(proposal.root, k * size * width), at(proposal.mean, k * size)
        for c in range(size):
            lane, whitened = c % width, 0.0
            for d in range(c, min(c - lane + width, size)):
                whitened += root[d * width + lane] * (w[d * K + k] - mean[d])
            square += whitened * whitened
            peak += math.log(root[c * width + lane]) - LOG_SQRT_2PI
    return peak, square
