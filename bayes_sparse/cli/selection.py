"""The features that a fitted GAMP estimator selects, and its credible sets, as tables."""

from copy import copy
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.cli.model import Model, steps_of
from bayes_sparse.columns.kinds import DATE
from bayes_sparse.estimators.glm.features import feature_of_column
from bayes_sparse.estimators.glm.table import MISSING_LEVEL
from bayes_sparse.io.dataset import first_few
from bayes_sparse.io.labels import label_text

Table: TypeAlias = dict[str, list[Any]]

# What a weight adds to. Any other likelihood of a regression describes the label itself.
_SCALES = {
    "Probit": "probit score",
    **dict.fromkeys(("Logistic", "Multinomial"), "log odds"),
    **dict.fromkeys(("Poisson", "NegativeBinomial"), "log mean"),
}


def ranked_rows(
    model: Model, threshold: float | None = None, top: int | None = None, fdr: float | None = None
) -> pd.DataFrame:
    """The rows of `summary()`, most probable first, by the given rule or else the estimator's own.

    With more than two classes, a row describes the class that most surely uses the feature.
    """
    estimator = copy(model.gamp("Selection"))
    if (threshold, top, fdr) != (None, None, None):
        estimator.set_params(threshold=0.5 if threshold is None else threshold, top_k=top, fdr=fdr)
    vars(estimator).pop("feature_names_in_", None)  # So that its rows are named by position.
    estimator.always_include = model.final._forced()
    rows = estimator.summary().reset_index()
    rows = rows[estimator.get_support()[rows["feature"]]]
    rows = rows.assign(strength=(rows["mean"].abs() / rows["sd"]).replace([np.inf, np.nan], 0))
    sureness = ["inclusion_probability", "strength"]
    if "class" in rows:
        rows = rows.sort_values(sureness, ascending=False, kind="stable")
        rows = rows.drop_duplicates(rows.columns.intersection(["feature", "level"])).sort_index()
    best = rows.groupby("feature")[sureness].transform("max")
    return rows.iloc[np.lexsort([rows["feature"], -best["strength"], -best[sureness[0]]])]


def as_table(model: Model, rows: pd.DataFrame) -> Table:
    """Ranked rows under the names and in the columns that `select` prints."""
    names, features = model.feature_names(), rows["feature"].tolist()
    group_of = {j: k for k, group in enumerate(model.final.feature_groups_, 1) for j in group}
    table: Table = {"feature": [names[j] for j in features]}
    if "class" in rows:
        table["class"] = list(map(label_text, rows["class"]))
    table |= {
        "inclusion_probability": _plain(rows["inclusion_probability"]),
        "weight": _plain(rows["mean"]),
        "weight_std": _plain(rows["sd"]),
        "group": [group_of.get(j) for j in features],
        **{name: _plain(rows[name]) for name in ("lower", "upper", "credible_set")},
    }
    if "level" in rows:
        table["level"] = _plain(rows["level"])
    pairs = zip(features, table.get("level", [None] * len(features)), strict=True)
    return table | {"scale": [f"{weight_scale(model)} {_per(model, *pair)}" for pair in pairs]}


def weight_scale(model: Model) -> str:
    """The quantity that the weights add to."""
    likelihood = np.ravel(model.final.likelihood_)[0]
    otherwise = "score" if hasattr(model.final, "classes_") else model.layout.label or "outcome"
    return _SCALES.get(type(likelihood).__name__, otherwise)


def _per(model: Model, j: int, level: str | None) -> str:
    encoding = model.final.encoding_
    if encoding and (levels := encoding.levels[j]):
        return f"against {levels[0]}" if len(levels) == 2 else "against the average"
    if level == MISSING_LEVEL:
        return "against the median"
    if encoding and encoding.kinds[j] == DATE:
        return "per day"
    return "per unit" + " after preprocessing" * (len(steps_of(model.estimator)) > 1)


def _plain(column: pd.Series) -> list[object]:
    return column.astype(object).where(column.notna(), None).tolist()


def credible_sets(estimator: BaseEstimator, names: list[str], most: int) -> Table:
    """A row for each set, with up to `most` of its members and their inclusion probabilities."""
    inclusion = np.atleast_2d(estimator.inclusion_probability_).max(axis=0)
    sets = [sorted(members, key=lambda j: -inclusion[j]) for members in estimator.credible_sets_]
    return {
        "credible_set": list(range(len(sets))),
        "size": list(map(len, sets)),
        "features": [
            first_few([f"{names[j]} ({inclusion[j]:.2f})" for j in s], most) for s in sets
        ],
    }


def common_scale(estimator: BaseEstimator) -> Array:
    """What each feature's weight is multiplied by, so that weights can be compared."""
    scale, feature = np.ones(estimator.n_features_in_), feature_of_column(estimator)
    layout, encoding = estimator.layout_, estimator.encoding_
    # A level or a gap is present or it is not.
    is_mark = encoding.is_level | encoding.is_indicator if encoding else np.zeros(len(scale), bool)
    is_amount = ~is_mark[layout.columns]
    scale[feature[layout.columns[is_amount]]] = layout.scale[is_amount]
    return scale
