"""How many draws `infer` asks of the spike-and-slab sampler, beyond those that mixing needs."""

import numpy as np

from bayes_sparse.fitting.policy.models import spare_draws
from bayes_sparse.inference.mcmc.selection.engine import iteration_cost
from bayes_sparse.structure.regression import Regression


def cheap_draws(regression: Regression, chains: int) -> int:
    stated = regression.hyperparameters
    typical = stated.fix(regression, np.zeros(stated.size))[0] if stated else regression
    return spare_draws(chains * iteration_cost(regression, typical.model.prior_inclusion().sum()))
