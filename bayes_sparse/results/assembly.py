"""From solved regressions to a `Fitted`, with the doubts that the training rows raise."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.threads import single_threaded_blas
from bayes_sparse._runtime.wording import Doubt
from bayes_sparse.features.schema import Schema
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.posterior.draws import as_sample
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.results.checks.curvature import curvature_doubts
from bayes_sparse.results.checks.subjects import subject_doubts
from bayes_sparse.results.discoveries import discovery_probabilities
from bayes_sparse.results.fitted import Fitted, Response
from bayes_sparse.results.training_range import training_range
from bayes_sparse.structure.hyperprior_text import hyperprior_text
from bayes_sparse.structure.regression import Regression
from bayes_sparse.structure.training_set import TrainingSet

LATTICE_DRAWS = 1000  # What stands for a posterior that is a mixture over hyperparameters.


@dataclass(frozen=True)
class FitPlan:
    """What a fit is to solve: one regression, or one for each class against the rest."""

    schema: Schema
    response: Response
    regressions: list[Regression]
    prior: Prior
    likelihood: Likelihood
    input_doubts: tuple[Doubt, ...] = ()  # About the z-scores.


def assemble(plan: FitPlan, solved: list[Posterior], seed: int) -> Fitted:
    """The fit, without its doubts."""
    data = plan.regressions[0].data
    fitted = Fitted(
        plan.schema,
        data.layout,
        plan.response,
        posteriors=tuple(_without_rows(each, seed) for each in solved),
        priors=tuple(plan.prior.learned(each.model.prior) for each in solved if each.model),
        group_scale=_group_scales(plan.schema, solved),
        discovery=np.zeros(plan.schema.n_features),
        n_rows=round(data.weight.sum()) if data.is_summary else _n_given_rows(data),
        hyperprior=hyperprior_text(plan.regressions[0]),
    )
    inclusion = fitted.inclusion
    return replace(
        fitted,
        discovery=discovery_probabilities(plan.schema, inclusion, plan.regressions, solved),
        training_range=None if data.is_summary else training_range(plan.schema, data, inclusion),
    )


def data_doubts(plan: FitPlan, solved: list[Posterior], X: Any) -> list[Doubt]:
    """All that the inputs, the runs and the residuals show. `X` is as the user gave it."""
    first, of_runs = plan.regressions[0], [doubt for each in solved for doubt in each.doubts]
    doubts = [*_variation_doubts(first), *plan.input_doubts, *of_runs]
    has_plain_rows = not (sparse.issparse(X) or first.data.on_cluster or first.data.is_summary)
    has_plain_rows &= first.kinship is None
    if has_plain_rows and not (first.model.max_sum or plan.input_doubts):
        # Related rows make any feature that they share look curved, so they are told of first.
        with single_threaded_blas():
            of_subjects = subject_doubts(plan.schema, X, first, solved[0])
            doubts += of_subjects or curvature_doubts(plan.schema, plan.regressions, solved)
    return list(dict.fromkeys(doubts))


def _n_given_rows(data: TrainingSet) -> int:
    return len(data.rows) if data.on_cluster else data.X.shape[0]


def _without_rows(posterior: Posterior, seed: int) -> Posterior:
    """A fit keeps nothing of its training rows, and draws in place of a lattice's many fits."""
    if posterior.lattice:
        sample = as_sample(posterior, LATTICE_DRAWS, np.random.default_rng(seed))
        posterior = replace(posterior, sample=sample)
    return replace(posterior, held_out=None, lattice=None)


def _group_scales(schema: Schema, solved: list[Posterior]) -> dict[str, float]:
    """The sampler's posterior means, or else the estimates; averaged over separate classes."""
    scales = []
    for posterior in solved:
        model, sample = posterior.model, posterior.sample
        assert model
        if sample and sample.factor_scales:
            scales.append(np.mean(sample.factor_scales, axis=1))
        else:
            scales.append(np.sqrt([model.terms[b].prior.second_moment() for b in model.factors]))
    names = [factor.name for factor in schema.factors]
    return dict(zip(names, np.mean(scales, axis=0).tolist(), strict=True))


def _variation_doubts(regression: Regression) -> list[Doubt]:
    """Whether there is anything to learn from."""
    data = regression.data
    if len(data.rows) == 1:
        finding = (
            "There is only one distinct row, which can show no effect and no noise, so the fit's "
            "error bars mean nothing."
        )
        return [Doubt("one-row", finding, "Give it more rows.")]
    if not len(data.layout.columns):
        finding = "Every column {phrase:of X} is constant, so only the intercept was fitted."
        return [Doubt("constant-features", finding, "Check X.")]
    if not (np.ptp(regression.y) or np.ptp(regression.offset)):
        finding = (
            "y is constant, at {value:g}, so no feature can explain it and the fit's error bars "
            "mean nothing."
        )
        return [Doubt("constant-outcome", finding, "Check y.", {"value": float(regression.y[0])})]
    return []
