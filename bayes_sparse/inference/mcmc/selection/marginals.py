"""Each weight's moments from the draws, with more care for those that were seldom drawn."""

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.inference.mcmc.selection.chain import Views
from bayes_sparse.inference.mcmc.selection.expanding import Expander
from bayes_sparse.inference.mcmc.selection.kernel.prior import NOISE_PRECISION
from bayes_sparse.posterior.sample import Sample

FEWEST_DRAWS = 5  # With fewer, a weight's own draws say less of its size than its conditional does.
RARE = 0.05  # Below this, averaging conditional probabilities beats counting draws.


def marginals(
    sample: Sample, chance: Array, views: Views, expander: Expander
) -> tuple[Array, Array, Array]:
    """Means, variances and inclusion. `chance` is each feature's mean conditional probability."""
    target, sizes = views.target, np.diff(views.target.starts)
    mean, variance, frequency = sample.moments()
    counted = frequency[target.starts[:-1]]
    # A feature that never entered is still ranked, by the quadratic.
    inclusion = np.where(counted > 0, counted, np.minimum(chance, 0.5 / sample.size))
    if target.is_gaussian and target.has_normal_slabs:
        inclusion = np.where((counted < RARE) & (sizes == 1) & (chance > 0), chance, inclusion)
    inclusion, is_seen = np.repeat(inclusion, sizes), frequency * sample.size >= FEWEST_DRAWS
    moments = np.array([mean, variance + mean**2]) / np.maximum(frequency, 1e-300)
    if not is_seen.all():
        position = sample.positions.mean(axis=0)
        moments = np.where(is_seen, moments, _conditional_moments(mean, position, views, expander))
    first, second = inclusion * moments
    is_plain = is_seen & (inclusion == frequency)  # There the difference would lose digits.
    return first, np.where(is_plain, variance, np.maximum(second - first**2, 0)), inclusion


def _conditional_moments(mean: Array, position: Array, views: Views, expander: Expander) -> Array:
    """E w and E w² of each weight if it were included, with the others at their means."""
    target, gradient, curvature = views.target, np.zeros_like(mean), np.zeros_like(mean)
    if views.sums and views.sums.is_covered.all():
        sums, scale = views.sums.sums, target.derive(position)[NOISE_PRECISION]
        gradient[sums.weights], curvature[sums.weights] = (
            scale * sums.gradient(mean),
            scale * sums.gram.diagonal(),
        )
    else:
        block = expander.observations.here
        _, slopes, curvatures = block.derivatives(
            expander.likelihood_at(position), block.scores(mean)
        )
        for k in range(target.K):
            gradient[k :: target.K] = block.design.transposed_times(slopes[k])
            curvature[k :: target.K] = block.design.gram_diagonal(curvatures[k])
    variance = 1 / (curvature + 1 / np.repeat(target.variances(position), np.diff(target.starts)))
    centre = variance * (gradient + curvature * mean)
    return np.array([centre, variance + centre**2])
