"""Normal proposals, from the likelihood as a quadratic in z and each slab as a Normal.

They only propose. Every move is accepted or refused by the true densities. A proposal's vectors
hold one score after another, (K, size), while a change's hold one column after another.
"""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, Ints, at
from bayes_sparse.inference.costs import DENSE_PRODUCT, SCALAR_STEP, SPARSE_PRODUCT
from bayes_sparse.inference.mcmc.random import normal
from bayes_sparse.inference.mcmc.selection.kernel.prior import LOG_SQRT_2PI, slab_variance
from bayes_sparse.inference.mcmc.selection.kernel.records import (
    BAND,
    Chain,
    Change,
    Frame,
    Prior,
    Proposal,
    Rows,
    State,
)
from bayes_sparse.inference.mcmc.selection.kernel.rows import column
from bayes_sparse.inference.mcmc.selection.kernel.vectors import dot, solve_lower, solve_upper


@routine
def pull_and_bend(rows: Rows, frame: Frame, j: int, k: int) -> tuple[float, float]:
    """Σ x × slope and Σ x² × curvature along column j, for score k. A sparse one is not centred."""
    design, pull, bend = rows.design, 0.0, 0.0
    slope, curvature = at(frame.slope, k * rows.M), at(frame.curvature, k * rows.M)
    if design.dense_at[j] < 0 and rows.viewed < 0:
        values, indices = design.values, design.indices
        for e in range(design.starts[j], design.starts[j + 1]):
            pull += values[e] * slope[indices[e]]
            bend += values[e] * values[e] * curvature[indices[e]]
        rows.work[0] += 2 * (
            SCALAR_STEP + SPARSE_PRODUCT * (design.starts[j + 1] - design.starts[j])
        )
        return pull, bend
    x = column(rows, j, 0, True)
    for i in range(rows.count):
        pull += x[i] * slope[i]
        bend += x[i] * x[i] * curvature[i]
    rows.work[0] += 2 * SCALAR_STEP + DENSE_PRODUCT * rows.count
    return pull, bend


@routine
def screen(rows: Rows, prior: Prior, state: State, frame: Frame, f: int) -> tuple[float, float]:
    """The quadratic's Bayes factor for adding feature f, as exp(first) / √second."""
    variance, exponent, factor = slab_variance(prior, state, f), 0.0, 1.0
    for j in range(prior.first[f], prior.first[f + 1]):
        for k in range(rows.K):
            pull, bend = pull_and_bend(rows, frame, j, k)
            narrowing = 1 + state.heat * bend * variance
            exponent += 0.5 * (state.heat * pull) ** 2 * variance / narrowing
            factor *= narrowing
            if factor > 1e20:  # Long before it can overflow.
                exponent, factor = exponent - 0.5 * math.log(factor), 1.0
    return exponent, factor


@routine
def fit_proposal(chain: Chain, state: State, frame: Frame, w: Floats, n_scores: int) -> None:
    """One step of Newton's method from w, the change's weights at this frame, for some scores."""
    rows, prior, change, proposal = chain.rows, chain.prior, chain.change, chain.proposal
    K, count, weighted = rows.K, rows.count, proposal.weighted
    width = proposal.width = 1 if change.size > BAND and rows.design.is_mostly_sparse else BAND
    # Taken one at a time, scores that compete with each other seem freer than they are.
    stiffness = state.heat * (K / (K - 1) if n_scores > 1 else 1.0)
    for k in range(n_scores):
        slope, curvature = at(frame.slope, k * rows.M), at(frame.curvature, k * rows.M)
        for start in range(0, change.size, width):
            size, place = min(width, change.size - start), k * change.size + start
            root, mean = at(proposal.root, place * width), at(proposal.mean, place)
            for c in range(size):
                j, row = change.columns[start + c], at(root, c * width)
                precision = 1 / slab_variance(prior, state, prior.feature_of[j])
                if width == 1:
                    pull, bend = pull_and_bend(rows, frame, j, k)
                    bend *= stiffness
                else:
                    x = column(rows, j, c, False)
                    for i in range(count):
                        weighted[i] = stiffness * x[i] * curvature[i]
                    for d in range(c):
                        row[d] = dot(
                            weighted, column(rows, change.columns[start + d], d, True), count
                        )
                    solve_lower(root, width, row, c)
                    pull, bend = dot(x, slope, count), dot(weighted, x, count) - dot(row, row, c)
                    rows.work[0] += (c + 4) * (SCALAR_STEP + DENSE_PRODUCT * count)
                row[c] = math.sqrt(precision + max(bend, 0.0))
                mean[c] = state.heat * pull - precision * w[(start + c) * K + k]
            solve_lower(root, width, mean, size)
            solve_upper(root, width, mean, size)
            for c in range(size):
                mean[c] += w[(start + c) * K + k]


@routine
def solve_bands(proposal: Proposal, k: int, size: int, x: Floats, transposed: bool) -> None:
    """Replace x by root⁻¹ x or by root⁻ᵀ x, with the root of score k."""
    width = proposal.width
    for start in range(0, size, width):
        root = at(proposal.root, (k * size + start) * width)
        if transposed:
            solve_upper(root, width, at(x, start), min(width, size - start))
        else:
            solve_lower(root, width, at(x, start), min(width, size - start))


@routine
def draw(
    rng: Ints, proposal: Proposal, change: Change, K: int, spread: float, noise: Floats
) -> None:
    """Set the change's new weights, from the proposal with its deviations times `spread`."""
    for k in range(K):
        for c in range(change.size):
            noise[c] = spread * normal(rng)
        solve_bands(proposal, k, change.size, noise, True)
        for c in range(change.size):
            change.new[c * K + k] = proposal.mean[k * change.size + c] + noise[c]


@routine
def distance(proposal: Proposal, size: int, K: int, w: Floats) -> tuple[float, float]:
    """The proposal's log density at its mean, and w's squared distance from there in its units."""
    width, peak, found = proposal.width, 0.0, 0.0
    for k in range(K):
        root, mean = at(proposal.root, k * size * width), at(proposal.mean, k * size)
        for c in range(size):
            lane, along = c % width, 0.0
            for d in range(c, min(c - lane + width, size)):
                along += root[d * width + lane] * (w[d * K + k] - mean[d])
            found += along * along
            peak += math.log(root[c * width + lane]) - LOG_SQRT_2PI
    return peak, found
