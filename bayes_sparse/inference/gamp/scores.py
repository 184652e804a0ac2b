"""The rows' half of GAMP when each row has K competing scores.

As in Byrne and Schniter's (2016) simplified hybrid GAMP, covariances between the scores are left
out. Weights are (N, K), flattened. Arrays over rows are (K, M), except that the scores share τp.
"""

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.special import softened
from bayes_sparse.structure.block import Block
from bayes_sparse.structure.design import Design
from bayes_sparse.structure.model import Model

NEWTON_STEPS = 3  # τp times the curvature is below 1, so the equation is nearly linear.


def times(block: Block, weights: Array) -> Array:
    """X times each column of an (N, any) matrix, as rows."""
    if isinstance(block.design, Design):
        return weights.T @ block.design.dense
    pairs = np.pad(weights.T, ((0, weights.shape[1] % 2), (0, 0))).reshape(-1, 2, len(weights))
    return np.concatenate(list(map(block.design.times, pairs)))[: weights.shape[1]]


def solve(block: Block, model: Model, mean: Array, variance: Array) -> tuple[Array, ...]:
    """z and τp; then s, τs and c, as one array."""
    K = model.likelihood.n_scores
    shared = variance.reshape(-1, K).mean(axis=1)
    z, tau_p = (
        times(block, mean.reshape(-1, K)) + block.offset,
        block.design.project(shared, shared)[1],
    )
    if model.max_sum:  # The loss's own derivatives.
        _, s, c = model.observe(block.y, z, 0 * tau_p)
        # A badly mistaken row has no curvature, and would draw an endless step.
        share = np.maximum((np.arange(K)[:, None] == block.y) - s, s / 2)
        return z, tau_p, np.array([s, c / (1 + tau_p * c), np.maximum(c, np.abs(s) / 4), share])
    sharpness, s = softened(1.0, tau_p), np.zeros_like(z)
    is_label = np.arange(K)[:, None] == block.y
    for _ in range(NEWTON_STEPS):
        _, target, tau_s = model.observe(block.y, z - tau_p * s, tau_p)
        # The Hessian is diagonal but for one outer product of the probabilities.
        share = is_label - target / sharpness
        ease = 1 / (1 + tau_p * sharpness**2 * share)
        step = ease * (target - s)
        s += step + (1 - ease) * (share * step).sum(axis=0) / (share * ease).sum(axis=0)
    return (
        z,
        tau_p,
        np.array(
            [s, tau_s, tau_s / (1 - tau_p * tau_s), sharpness**2 * share / (1 - tau_p * tau_s)]
        ),
    )


def messages(block: Block, weighted: Array) -> Array:
    """Rows g, A and C, from the weighted s, τs and c."""
    if not isinstance(block.design, Design):
        each = [block.design.gather(np.ascontiguousarray(v)) for v in weighted[:3].swapaxes(0, 1)]
        return np.stack(each, axis=2).reshape(3, -1)
    A = block.design.squared @ weighted[1].T
    C = A * (weighted[2].sum(axis=1) / (weighted[1].sum(axis=1) + 1e-300))  # It only sets a step.
    return np.array([block.design.dense @ weighted[0].T, A, C]).reshape(3, -1)
