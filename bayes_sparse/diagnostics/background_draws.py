"""Draws of a dense background, of which a fit keeps only the mean and the variance.

Given the training rows and a draw of everything else, the background is a ridge regression on the
residuals. That is exact for Gaussian noise. Any other likelihood is replaced by its quadratic
expansion at the posterior mean.
"""

from typing import NamedTuple

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.memory import require_memory

_FLATTEST = 1e-8  # A row's curvature is at least this, so that its expansion has a peak.


class RidgeDraws(NamedTuple):
    """Each has the draws first."""

    weights: Array
    scores: Array  # What the weights add to each row's score.
    held_out_mean: Array  # Of that, had the row's own outcome not been seen. So is the variance.
    held_out_variance: Array


def ridge_draws(
    columns: Array,
    residuals: Array,
    curvature: Array,
    weight: Array,
    scale: Array,
    sharpness: Array,
    rng: np.random.Generator,
) -> RidgeDraws:
    """Weights are Normal(0, scale²), and residuals Normal(columns @ weights, 1 / precision).

    A row's precision is its `weight` × `curvature` × the draw's `sharpness`. `residuals` has shape
    (draws, rows), and `scale` and `sharpness` have shape (draws, 1).
    """
    require_memory(40.0 * columns.size, "Drawing the background", "Leave out X= and y=.")
    curvature = np.maximum(curvature, _FLATTEST)
    root = np.sqrt(weight * curvature)
    left, singular, right = np.linalg.svd(columns * root[:, None], full_matrices=False)
    variance = 1 / (scale**-2 + sharpness * singular**2)
    mean = variance * sharpness * singular * ((residuals * root) @ left)
    rotated = mean + np.sqrt(variance) * rng.standard_normal(mean.shape)
    # Directions that the rows do not span keep their prior.
    weights = scale * rng.standard_normal((len(mean), columns.shape[1]))
    weights += (rotated - weights @ right.T) @ right

    basis = columns @ right.T
    row_variance = variance @ basis.T**2
    leverage = np.minimum(sharpness * curvature * np.minimum(weight, 1) * row_variance, 1 - 1e-12)
    held_out = (mean @ basis.T - leverage * residuals) / (1 - leverage)
    return RidgeDraws(weights, weights @ columns.T, held_out, row_variance / (1 - leverage))
