"""An estimator's prior and likelihood as the model of a Regression."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayes_sparse.estimators.glm.terms import Terms
from bayes_sparse.models.likelihoods.base import BinaryLikelihood, Likelihood
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.models.priors.gaussian import Gaussian
from bayes_sparse.structure.hyperparameters import Hyperparameters
from bayes_sparse.structure.hyperprior import Hyperprior, Part
from bayes_sparse.structure.problem import Model, PriorBlock
from bayes_sparse.structure.training_set import TrainingSet
from bayes_sparse.symbolic.expression import Expression

# The prior deviation of the intercept, and of each always-included feature's part of the score.
# Max-sum leaves them unpenalised, as other solvers do.
WIDE_SCALE, FLAT_SCALE = 5.0, 1e5
CLASS_SCORE_VARIANCE = 8.0


def sparse_block(prior: Prior, terms: Terms, n_scores: int) -> PriorBlock:
    """The prior of these columns. A term has the sparsity of its feature."""
    starts, size = n_scores * terms.starts, n_scores * len(terms.feature)
    own = prior.for_columns(np.repeat(terms.feature, n_scores))
    return PriorBlock(own, size, starts if len(starts) < size else None)


def factor_block(n_levels: int, n_scores: int) -> PriorBlock:
    """Normal intercepts, with one scale that is to be learned."""
    return PriorBlock(Gaussian(), n_levels * n_scores, np.array([0]), is_factor=True)


def build_model(
    data: TrainingSet,
    terms: Terms,
    prior: Prior,
    likelihood: Likelihood,
    max_sum: bool,
    unit: float,
    n_levels: Sequence[int] = (),
) -> tuple[Model, Hyperprior]:
    """`terms` are those of the design's first columns, which have the sparse prior.

    The last columns before the intercept are those of factors with `n_levels` levels.
    `unit` is the size of a typical score: 1 for classes, and for numbers the spread of y.
    """
    n, scores = len(terms.feature), likelihood.n_scores
    scale = unit * (FLAT_SCALE if max_sum else WIDE_SCALE)
    end = len(data.layout.columns)
    forced, intercept = (
        [PriorBlock(Gaussian(scale / np.sqrt(each)), scores) for each in energy]
        for energy in (data.energy[n : end - sum(n_levels)], data.energy[end:])
    )
    factors = [factor_block(count, scores) for count in n_levels]
    is_classes = isinstance(likelihood, BinaryLikelihood) or scores > 1
    count = len(terms.starts) + 1
    hyperprior = Hyperprior(
        energy=float(data.energy[:n].sum()) or 1.0,
        sparsity=min(min(len(data.rows), count) ** 0.5 / count, 0.2),
        score_variance=CLASS_SCORE_VARIANCE if is_classes else unit**2 / 2,
        factor_scale=2 * unit,  # A few groups may be more alike than their kind.
        variance_spread=1.5 if is_classes else 1.0,  # The variance of y bounds that of the scores.
    )
    blocks = (sparse_block(prior, terms, scores), *forced, *factors, *intercept)
    return Model(blocks, likelihood, max_sum), hyperprior


def with_symbols(part: Part) -> tuple[Part, Hyperparameters]:
    """A prior or a likelihood, with a symbol in place of each NumPyro distribution."""
    found = Hyperparameters()
    for name in part.stated:
        from bayes_sparse.ppl.hyperprior import hyperprior

        position, program = Expression(), hyperprior(getattr(part, name))
        if not part.domains[name].holds(program([np.array([-5.0, 0.0, 5.0])])[0]):
            raise ValueError(
                f"{type(part).__name__}: {name} must be {part.domains[name].value}, and its "
                f"hyperprior, {type(getattr(part, name)).__name__}, also gives other values."
            )
        value, log_density = program.inline([position])
        found += Hyperparameters(
            (part.site_names.get(name, name),), (position,), log_density, (value,)
        )
        part = replace(part, **{name: value})
    return part, found
