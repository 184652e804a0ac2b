"""The groups' intercepts: which of them a fit takes on, and reading them from it."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.errors import ApproximationWarning, warn
from bayes_sparse.estimators.glm.factors import Grouping, learn_grouping
from bayes_sparse.estimators.glm.terms import GROUP, Terms, by_design_column
from bayes_sparse.posterior.posterior import Posterior

if TYPE_CHECKING:
    from bayes_sparse.estimators.glm.base import GAMPEstimator

MOST_DENSE_ENTRIES = 10_000_000  # EP and JAX store the groups' indicators whole: 1 GB in EP.


def of_training_rows(
    estimator: "GAMPEstimator", groups: Any, X: Matrix, outcomes: list[Array], weight: Array
) -> Grouping:
    whole = np.ones(len(weight))
    if groups is None:
        return Grouping([], [], None, whole)
    grouping = learn_grouping(groups, outcomes, weight)
    if estimator.mode == "max-sum":  # A penalised optimum claims no evidence.
        grouping = grouping._replace(share=whole)
    n_levels = sum(len(factor.levels) for factor in grouping.factors)
    is_large = n_levels > max(X.shape[1], MOST_DENSE_ENTRIES / len(weight))
    if is_large and (estimator.engine == "ep" or estimator.backend == "jax"):
        warn(
            f"The intercepts of the {n_levels:,} groups were not fitted, as they are too many for "
            "engine='ep' and backend='jax'. So related rows count as independent, and error bars "
            "are too narrow. Leave out those options.",
            ApproximationWarning,
        )
        return grouping._replace(factors=[], codes=[])
    return grouping


def mean_scales(fitted: "GAMPEstimator", solved: list[Posterior]) -> dict[str, float]:
    """The sampler's posterior means, or else the estimates; averaged over separate classes."""

    def of(posterior: Posterior) -> Array:
        if posterior.sample and (draws := posterior.sample.factor_scales):
            return np.mean(draws, axis=1)
        model = posterior.model
        assert model
        return np.sqrt([model.blocks[b].prior.second_moment() for b in model.factors])

    names = [factor.name for factor in fitted.factors_ or ()]
    return dict(zip(names, np.mean(list(map(of, solved)), axis=0).tolist(), strict=True))


def scale_table(fitted: "GAMPEstimator", level: float) -> pd.DataFrame:
    """An approximation only estimates each scale, and so has no interval."""
    rows = []
    for k, factor in enumerate(fitted.factors_ or ()):
        samples = [each.sample for each in fitted.posteriors_ if each.sample]
        draws = [sample.factor_scales[k] for sample in samples if sample.factor_scales]
        pooled = np.concatenate(draws or [np.array([np.nan])])
        limits = np.quantile(pooled, [(1 - level) / 2, (1 + level) / 2])
        rows.append([len(factor.levels), fitted.group_scale_[factor.name], pooled.std(), *limits])
    index = pd.Index(list(fitted.group_scale_), name="groups")
    return pd.DataFrame(rows, index, ["n_groups", "mean", "sd", "lower", "upper"])


def with_scale_columns(fitted: "GAMPEstimator", table: pd.DataFrame) -> pd.DataFrame:
    """As columns, so that the table keeps its one row for each feature."""
    for name, scale in fitted.group_scale_.items():
        table["group_scale" if len(fitted.group_scale_) == 1 else f"group_scale_{name}"] = scale
    return table


def intercepts(fitted: "GAMPEstimator") -> dict[str, pd.DataFrame]:
    """For each factor a table by group and, with three or more classes, by class."""
    layout, found = fitted.layout_, {}
    mean, sd = (
        np.hstack([by_design_column(layout, values(each)) for each in fitted.posteriors_])
        for values in (lambda each: each.mean, Posterior.deviation)
    )
    by_factor = Terms.of(fitted).at(layout.columns).of_kinds(GROUP)
    for factor, columns in zip(fitted.factors_ or (), by_factor, strict=True):
        index = pd.Index(factor.levels.repeat(mean.shape[1]), name=factor.name)
        table = pd.DataFrame({"mean": mean[columns].ravel(), "sd": sd[columns].ravel()}, index)
        if mean.shape[1] > 1:
            table.insert(0, "class", np.resize(fitted.classes_, len(table)))
        found[factor.name] = table
    return found
