"""Each row's score without that row, from a sampler's draws."""

import numpy as np

from bayes_sparse.posterior.posterior import Posterior, Rows
from bayes_sparse.posterior.prediction import PREDICTING_DRAWS
from bayes_sparse.structure.observations import Observations
from bayes_sparse.structure.regression import Regression

# The more rows there are, the less any one of them moves its score, and the fewer draws it needs.
SCORES, FEWEST_DRAWS = 1_000_000, 16


def left_out(regression: Regression, posterior: Posterior) -> Rows:
    """By weighting the draws with 1 / its likelihood, capped at √draws times their mean.

    The cap is that of Ionides (2008).
    """
    assert posterior.sample and posterior.model
    block, sample, likelihood = (
        Observations(regression).here,
        posterior.sample,
        posterior.model.likelihood,
    )
    K, M = likelihood.n_scores, len(block.y)
    count = min(sample.size, PREDICTING_DRAWS, max(SCORES // (M * K), FEWEST_DRAWS))
    draws = sample.weights[sample.rows(count)].toarray()
    if count < min(sample.size, PREDICTING_DRAWS):  # Their mean would carry their own noise.
        draws += (posterior.mean - draws.mean(axis=0)) * draws.any(axis=0)
    z = block.drawn_scores(draws)
    share = block.log_densities(likelihood, z)
    share *= -np.minimum(block.weight, 1)
    share -= share.max(axis=0)
    np.exp(share, out=share)
    np.minimum(share, share.sum(axis=0) / np.sqrt(count), out=share)
    share /= share.sum(axis=0)
    mean = np.einsum("kdi,di->ki", z, share)
    z -= mean[:, None]
    variance = np.einsum("kdi,kdi,di->i", z, z, share) / K
    return Rows(block.y, block.weight, mean[0] if K == 1 else mean, variance)
