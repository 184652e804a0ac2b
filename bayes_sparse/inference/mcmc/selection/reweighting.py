"""Correcting draws from an expansion by the true likelihood, in one pass over a cluster's rows."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from bayes_sparse._runtime.wording import Doubt
from bayes_sparse.inference.mcmc.selection.expanding import Expander
from bayes_sparse.inference.mcmc.selection.sums_view import SumsView
from bayes_sparse.posterior.sample import Sample

LEAST_SHARE = 0.5  # With fewer effective draws left than this, a few weights decide the answer.


def reweighted(
    sample: Sample, view: SumsView, expander: Expander, rng: np.random.Generator
) -> tuple[Sample, list[Doubt]]:
    """Systematic resampling by the importance weights, which keeps the draws' order; and doubts."""
    draws, likelihood = sample.weights.toarray(), expander.likelihood_at(sample.positions[0])
    excess = expander.observations.log_likelihoods(likelihood, draws)
    weights = softmax(excess - view.sums.log_likelihood(draws))
    points = (np.arange(sample.size) + rng.random()) / sample.size
    kept = np.minimum(np.searchsorted(np.cumsum(weights), points), sample.size - 1)
    sample = replace(sample, weights=sample.weights[kept], positions=sample.positions[kept])
    if (share := 1 / (sample.size * weights @ weights)) >= LEAST_SHARE:
        return sample, []
    finding = (
        "The likelihood is far from its quadratic expansion, whose draws keep {share:.0%} of "
        "their worth, so they do not describe the posterior."
    )
    remedy = "Use {engine:gibbs}, which gathers the rows, or pass X.compute()."
    return sample, [Doubt("poor-expansion", finding, remedy, {"share": float(share)})]
