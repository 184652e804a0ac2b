"""An estimator's prior and likelihood as a Structure."""

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.likelihoods.base import BinaryLikelihood, Likelihood
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.models.priors.gaussian import Gaussian
from bayes_sparse.structure.hyperprior import Hyperprior
from bayes_sparse.structure.problem import Model, PriorBlock
from bayes_sparse.structure.training_set import TrainingSet

# The prior deviation of the intercept, and of each always-included feature's part of the score.
# Max-sum leaves them unpenalised, as other solvers do.
WIDE_SCALE, FLAT_SCALE = 5.0, 1e5
BINARY_SCORE_VARIANCE = 8.0


def build_model(
    data: TrainingSet,
    prior: Prior,
    likelihood: Likelihood,
    max_sum: bool,
    forced: Array,
    unit: float,
) -> tuple[Model, Hyperprior]:
    """`unit` is the size of a typical score: 1 for classes, the deviation of y for numbers."""
    tuned = data.layout.columns[~np.isin(data.layout.columns, forced)]
    n, scale = len(tuned), unit * (FLAT_SCALE if max_sum else WIDE_SCALE)
    wide = [PriorBlock(Gaussian(scale / np.sqrt(each)), 1) for each in data.energy[n:]]
    binary = isinstance(likelihood, BinaryLikelihood)
    hyperprior = Hyperprior(
        energy=float(data.energy[:n].sum()) or 1.0,
        sparsity=min(np.sqrt(min(len(data.rows), n + 1)) / (n + 1), 0.2),
        score_variance=BINARY_SCORE_VARIANCE if binary else unit**2 / 2,
        variance_spread=1.5 if binary else 1.0,  # The variance of y bounds that of the scores.
    )
    return Model((PriorBlock(prior.for_columns(tuned), n), *wide), likelihood, max_sum), hyperprior
