"""A Regression whose unknown parameters are all symbols, as the samplers take it."""

from dataclasses import replace

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.fitting.integration import find_mode
from bayes_sparse.structure.hyperparameters import Hyperparameters, of_factors, of_free_parameters
from bayes_sparse.structure.hyperprior import Unknowns
from bayes_sparse.structure.problem import Model
from bayes_sparse.structure.regression import Regression
from bayes_sparse.symbolic.program import Program


def in_symbols(regression: Regression) -> tuple[Regression, Hyperparameters]:
    """The position holds the stated hyperparameters, the free ones, then the factors' scales."""
    model, named, hyperprior = regression.model, _stated(regression), regression.hyperprior
    if Unknowns.of(model):
        assert hyperprior
        free, model = of_free_parameters(
            model, hyperprior.start(at_prior_mode(regression).model), hyperprior
        )
        named += free
    if model.learned_factors:
        assert hyperprior
        scales, model = of_factors(model, hyperprior)
        named += scales
    return replace(regression, model=model), named


def typical_position(regression: Regression, tuned: Model | None = None) -> Array:
    """Of `in_symbols`: where some tuning ended, or else at the centre of the hyperprior."""
    position, hyperprior = _prior_mode(_stated(regression)), regression.hyperprior
    if unknowns := Unknowns.of(regression.model):
        assert hyperprior
        template = at_prior_mode(regression).model
        centre = hyperprior.matched(template, hyperprior.sparsity, hyperprior.score_variance)
        position = np.append(position, unknowns.read(tuned or centre))
    for _ in regression.model.learned_factors:
        assert hyperprior
        position = np.append(position, np.log(hyperprior.factor_scale / 2))
    return position


def at_prior_mode(regression: Regression) -> Regression:
    """With the stated hyperparameters fixed."""
    stated = _stated(regression)
    return stated.fix(regression, _prior_mode(stated))[0] if stated.size else regression


def _stated(regression: Regression) -> Hyperparameters:
    stated = regression.hyperparameters or Hyperparameters()
    assert isinstance(stated, Hyperparameters)
    return stated


def _prior_mode(stated: Hyperparameters) -> Array:
    if not stated.size:
        return np.zeros(0)
    log_prior = Program.of(stated.position, [stated.log_prior])
    return find_mode(lambda at: log_prior(at)[0], np.zeros(stated.size), np.eye(stated.size))
