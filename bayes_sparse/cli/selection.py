"""The features that a fitted GAMP estimator selects, as a table."""

from copy import copy
from typing import Any, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator

from bayes_sparse.cli.model import Model
from bayes_sparse.io.labels import label_text

Table: TypeAlias = dict[str, list[Any]]


def selected_features(
    model: Model,
    threshold: float | None = None,
    top: int | None = None,
    fdr: float | None = None,
    *,
    standardised: bool = False,
) -> Table:
    """Most probable first, by the given rule or else the estimator's own.

    With more than two classes, a feature's row describes the class that most probably uses it.
    """
    estimator = (with_standardised_weights if standardised else copy)(model.gamp("Selection"))
    if (threshold, top, fdr) != (None, None, None):
        estimator.set_params(threshold=0.5 if threshold is None else threshold, top_k=top, fdr=fdr)
    chosen = estimator.get_support(indices=True)
    inclusion, weight, spread = (
        np.atleast_2d(values)[:, chosen]
        for values in (estimator.inclusion_probability_, estimator.coef_, estimator.coef_std_)
    )
    strength = np.abs(weight) / np.where(spread > 0, spread, np.inf)
    target = np.lexsort([strength, inclusion], axis=0)[-1]
    order = np.lexsort([-strength.max(axis=0), -inclusion.max(axis=0)])
    entries, names = (target[order], order), model.feature_names()
    group_of = {j: k for k, group in enumerate(estimator.feature_groups_, 1) for j in group}
    table: Table = {"feature": [names[j] for j in chosen[order]]}
    if len(inclusion) > 1:
        table["class"] = [label_text(label) for label in estimator.classes_[target[order]]]
    return table | {
        "inclusion_probability": inclusion[entries].tolist(),
        "weight": weight[entries].tolist(),
        "weight_std": spread[entries].tolist(),
        "group": [group_of.get(j) for j in chosen[order]],
    }


def interchangeable_groups(model: Model) -> list[list[str]]:
    """Sets of features that matter together, even if none is selected alone."""
    names = model.feature_names()
    return [[names[j] for j in group] for group in model.final.feature_groups_]


def with_standardised_weights(estimator: BaseEstimator) -> BaseEstimator:
    """A copy for plotting, whose weights are on the prior's scale and so can be compared."""
    scaled, scale = copy(estimator), np.ones(estimator.n_features_in_)
    scale[estimator.layout_.columns] = estimator.layout_.scale
    scaled.coef_, scaled.coef_std_ = estimator.coef_ * scale, estimator.coef_std_ * scale
    return scaled
