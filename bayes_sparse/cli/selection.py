"""The features that a fitted GAMP estimator selects, and its credible sets, as tables."""

from argparse import Namespace
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.cli.model import FileModel, steps_of
from bayes_sparse.features.encoding import MISSING_LEVEL
from bayes_sparse.features.kinds import DATE
from bayes_sparse.features.schema import NUMBER
from bayes_sparse.io.dataset import first_few
from bayes_sparse.io.labels import label_text
from bayes_sparse.io.names import NameIndex
from bayes_sparse.results import tables
from bayes_sparse.results.fitted import Fitted
from bayes_sparse.results.ratios import ratio_table

Table: TypeAlias = dict[str, list[Any]]
STANDARDISED = "standard deviations"  # The unit of an outcome that is known by its z-scores.
Z_SCALE = "z"  # That of one whose number of people is not known.
_LEVEL = 0.95  # Of the intervals.

# What a weight adds to. Any other likelihood of a regression describes the label itself.
_SCALES = {
    "Probit": "probit score",
    **dict.fromkeys(("Logistic", "Multinomial", "Ordinal"), "log odds"),
    **dict.fromkeys(("Poisson", "NegativeBinomial"), "log mean"),
    "Cox": "log hazard",
}


class Rule(NamedTuple):
    """Which features to keep. With nothing given, the estimator's own rule does."""

    threshold: float | None = None
    top: int | None = None
    fdr: float | None = None

    @classmethod
    def asked(cls, arguments: Namespace) -> "Rule":
        return cls(*(getattr(arguments, name, None) for name in cls._fields))

    def of(self, estimator: BaseEstimator) -> tuple[float, int | None, float | None]:
        if self == Rule():
            return estimator.threshold, estimator.top_k, estimator.fdr
        return 0.5 if self.threshold is None else self.threshold, self.top, self.fdr

    def support(self, estimator: BaseEstimator) -> Array:
        threshold, top, fdr = self.of(estimator)
        return copy(estimator).set_params(threshold=threshold, top_k=top, fdr=fdr).get_support()


def left_out(estimator: BaseEstimator, rule: Rule) -> str:
    """Why features above the threshold are not selected, if there are any such."""
    threshold, top, fdr = rule.of(estimator)
    is_above = estimator.fitted_.inclusion > threshold
    if top or fdr or not (count := np.sum(is_above & ~rule.support(estimator))):
        return ""
    return (
        f"Of the features with an inclusion probability above {threshold:g}, {count:,} did not "
        "count as found. That happens when the direction of an effect is in doubt, when a feature "
        "only copies another, or when the model does not clearly predict better than a constant."
    )


def ranked_rows(model: FileModel, rule: Rule, also: ArrayLike = ()) -> pd.DataFrame:
    """The rows of `summary()` that the rule keeps, most probable first, named by position.

    Those at the positions `also` are kept too. With more than two classes, a row describes the
    class that most surely uses the feature.
    """
    fitted = model.gamp("Selection")
    rows = tables.summary(replace(fitted, schema=replace(fitted.schema, names=None)), _LEVEL)
    rows = rows[~rows.index.isin(replace(fitted.schema, names=None).products[1])]
    rows = rows.set_axis(rows.index.astype(int))
    rows = rows[rule.support(model.final)[rows.index] | np.isin(rows.index, also)].reset_index()
    rows = rows.assign(strength=(rows["mean"].abs() / rows["sd"]).replace([np.inf, np.nan], 0))
    sureness = ["inclusion_probability", "strength"]
    if "class" in rows:
        rows = rows.sort_values(sureness, ascending=False, kind="stable")
        rows = rows.drop_duplicates(rows.columns.intersection(["feature", "level"])).sort_index()
    best = rows.groupby("feature")[sureness].transform("max")
    return rows.iloc[np.lexsort([rows["feature"], -best["strength"], -best[sureness[0]]])]


def as_table(model: FileModel, rows: pd.DataFrame) -> Table:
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
    table |= {name: _plain(rows[name]) for name in ("level", "curve_probability") if name in rows}
    pairs = zip(features, table.get("level", [None] * len(features)), strict=True)
    scale = weight_scale(model)
    return table | {"scale": [f"{scale} {_per(model, *pair)}" for pair in pairs]}


def with_pairs(model: FileModel, table: Table, rule: Rule) -> Table:
    """With a row for each product of the pairs that are probably in."""
    fitted = model.gamp()
    if not fitted.schema.pairs:
        return table
    rows = tables.summary(fitted, _LEVEL).rename(columns={"mean": "weight", "sd": "weight_std"})
    rows = rows.loc[_probable_pairs(fitted, rows, rule)].reset_index()
    rows = rows.assign(scale=f"{weight_scale(model)} per unit of the product")
    more = {name: _plain(column) for name, column in rows.reindex(columns=list(table)).items()}
    return {name: values + more[name] for name, values in table.items()}


def _probable_pairs(fitted: Fitted, rows: pd.DataFrame, rule: Rule) -> list[str]:
    if not (names := list(dict.fromkeys(fitted.schema.products[1]))):
        return []
    inclusion = rows.loc[names, "inclusion_probability"].groupby(level=0).max()
    threshold = 0.5 if rule.threshold is None else rule.threshold
    return inclusion[inclusion > threshold].sort_values(ascending=False).index.tolist()


def ratio_rows(
    model: FileModel, ranked: pd.DataFrame, reference: list[tuple[str, str]], positive: str | None
) -> pd.DataFrame:
    """The rows of `summary(ratios=True)` for the features of `ranked`, in that order."""
    fitted, names = model.gamp("A table of ratios"), model.feature_names()
    index = NameIndex(names)
    levels = {names[index.require(name, "--reference", "feature")]: x for name, x in reference}
    classes = {label_text(label): label for label in getattr(model.final, "classes_", ())}
    table = ratio_table(fitted, _LEVEL, levels, classes.get(positive or "", positive))
    features = ranked.drop_duplicates("feature")
    sets = pd.Series(features["credible_set"].array, [names[j] for j in features["feature"]])
    sets = sets.reindex([*sets.index, *_probable_pairs(fitted, table, Rule())])
    table = table.loc[sets.index.intersection(table.index, sort=False)].rename_axis("feature")
    table = table.drop(columns=table.filter(regex="^group_scale").columns)
    return table.assign(credible_set=sets[table.index].array)


def ratios_as_table(rows: pd.DataFrame) -> Table:
    table = {str(name): _plain(column) for name, column in rows.reset_index().items()}
    return table | ({"class": list(map(label_text, table["class"]))} if "class" in table else {})


def weight_scale(model: FileModel) -> str:
    """The quantity that the weights add to."""
    likelihood = np.ravel(model.final.likelihood_)[0]
    otherwise = "score" if hasattr(model.final, "classes_") else model.layout.label or "outcome"
    if model.layout.label_form == STANDARDISED:
        return f"{STANDARDISED} of the outcome"
    if model.layout.label_form == Z_SCALE:
        return "z-score"
    return _SCALES.get(type(likelihood).__name__, otherwise)


def _per(model: FileModel, j: int, level: str | None) -> str:
    encoding = model.final.encoding_
    if encoding and (levels := encoding.levels[j]):
        return f"against {levels[0]}" if len(levels) == 2 else "against the average"
    if level == MISSING_LEVEL:
        return "against the median"
    if encoding and encoding.kinds[j] == DATE:
        return "per day"
    if encoding is None and model.layout.label_form in (STANDARDISED, Z_SCALE):
        return "per standard deviation"
    return "per unit after preprocessing" if len(steps_of(model.estimator)) > 1 else "per unit"


def _plain(column: pd.Series) -> list[object]:
    return column.astype(object).where(column.notna(), None).tolist()


def credible_sets(model: FileModel, most: int) -> Table:
    """A row for each set, with up to `most` of its members and their inclusion probabilities."""
    names, inclusion = model.feature_names(), model.final.fitted_.inclusion
    sets = [sorted(members, key=lambda j: -inclusion[j]) for members in model.final.credible_sets_]
    return {
        "credible_set": list(range(len(sets))),
        "size": list(map(len, sets)),
        "features": [
            first_few([f"{names[j]} ({inclusion[j]:.2f})" for j in s], most) for s in sets
        ],
    }


def common_scale(fitted: Fitted) -> Array:
    """What each feature's weight is multiplied by, so that weights can be compared."""
    scale = np.ones(fitted.schema.n_features)
    is_amount = fitted.columns.kind == NUMBER  # A level or a gap is present or it is not.
    scale[fitted.columns.feature[is_amount]] = fitted.layout.scale[is_amount]
    return scale
