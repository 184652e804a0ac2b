"""GAMP on simulated problems: the experiment that state evolution predicts."""

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.fitting.approximation import approximate
from bayes_sparse.fitting.options import Options
from bayes_sparse.models.likelihoods.probit import Probit
from bayes_sparse.models.priors.bernoulli_gaussian import BernoulliGaussian
from bayes_sparse.structure.model import Model, Term
from bayes_sparse.structure.regression import Regression


def probit_trial(prior: BernoulliGaussian, delta: float, n: int, rng: np.random.Generator) -> Array:
    """The mean squared error and the test error of matched GAMP on one problem of n features."""
    w = prior.slab_scale * rng.standard_normal(n) * (rng.random(n) < prior.sparsity)
    X = rng.standard_normal((max(1, round(delta * n)), n)) / np.sqrt(n)
    y = np.sign(X @ w + rng.standard_normal(len(X)))
    structure = Regression.of(X, y, Model((Term(prior, n),), Probit()))
    estimate = approximate(structure, Options("gamp")).mean
    # A new row's noisy true score and its estimate are jointly Normal, so the error is an angle.
    cosine = w @ estimate / np.sqrt((w @ w + n) * (estimate @ estimate))
    return np.array([np.mean((estimate - w) ** 2), np.arccos(cosine) / np.pi])
