"""The option `smooth`: choosing the curves, and reading them from a fit."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.cluster import is_dask_array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse.estimators.glm.curves import FEWEST_VALUES, MOST_KNOTS, Curve, dense_columns
from bayes_sparse.estimators.glm.settings import feature_positions
from bayes_sparse.estimators.glm.terms import (
    CURVE,
    NUMBER,
    Terms,
    by_design_column,
    feature_names,
)
from bayes_sparse.posterior.prediction import Member, NewRows

if TYPE_CHECKING:
    from bayes_sparse.estimators.glm.base import GAMPEstimator

CURVE_POINTS = 200


def learn_curves(estimator: "GAMPEstimator", X: Matrix, weight: Array) -> list[Curve] | None:
    """The curves that `smooth` asks for. "all" passes over the features that cannot have one."""
    if estimator.smooth is None:
        return None
    if is_dask_array(X):
        raise UnsupportedModel("smooth needs X in memory, not a Dask array. Pass X.compute().")
    terms, names = Terms.of(estimator), feature_names(estimator)
    is_all = isinstance(estimator.smooth, str) and estimator.smooth == "all"
    wanted = terms.feature if is_all else feature_positions("smooth", estimator.smooth, names)
    columns = np.flatnonzero((terms.kind == NUMBER) & np.isin(terms.feature, wanted))
    size = 24.0 * X.shape[0] * len(columns) * MOST_KNOTS
    require_memory(size, f"Giving {len(columns)} features a curve", "Name fewer in smooth.")
    pairs = zip(columns.tolist(), dense_columns(X, columns).T, strict=True)
    curves = [curve for j, x in pairs if (curve := Curve.learn(j, x.astype(float), weight))]
    lacking = np.setdiff1d(wanted, [terms.feature[curve.column] for curve in curves])
    if len(lacking) and not is_all:
        raise ValueError(
            f"smooth has {names.tolist()[lacking[0]]!r}, which is not a number with at least "
            f"{FEWEST_VALUES} distinct values, so it cannot have a curve. Leave it out."
        )
    return curves or None


def count_curves_in(fitted: "GAMPEstimator") -> None:
    """Set `curve_probability_`, and let a feature be in whenever its line or its curve is."""
    fitted.curve_probability_ = None
    if not fitted.curves_:
        return
    layout, terms = fitted.layout_, Terms.of(fitted).at(fitted.layout_.columns)
    of_curves, either = np.zeros_like(fitted.inclusion_probability_), fitted.inclusion_probability_
    for k, posterior in enumerate(fitted.posteriors_):
        inclusion = by_design_column(layout, posterior.inclusion)
        scores = inclusion.shape[1]
        rows = slice(k * scores, (k + 1) * scores)
        for first, *_ in terms.of_kinds(CURVE):
            j = terms.feature[first]
            own = terms.starts[terms.feature[terms.starts] == j]
            chance = 1 - np.prod(1 - inclusion[own, 0])
            if posterior.sample and inclusion[own].max() < 1:
                chance = posterior.sample.weights[:, own * scores].toarray().any(axis=1).mean()
            of_curves[rows, j], either[rows, j] = inclusion[first], chance
    fitted.curve_probability_ = of_curves


def with_curve_columns(fitted: "GAMPEstimator", table: pd.DataFrame) -> pd.DataFrame:
    """A table by feature, in which a feature with a curve has the probability of either term."""
    if not fitted.curves_:
        return table
    table.insert(table.columns.get_loc("inclusion_probability") + 1, "curve_probability", np.nan)
    is_line = table["level"].isna().to_numpy() if "level" in table else True
    for j in Terms.of(fitted).feature[[curve.column for curve in fitted.curves_]]:
        rows = (table.index == feature_names(fitted)[j]) & is_line
        for name in ("inclusion_probability", "curve_probability"):
            # A table of ratios may lack the first class, which the others are compared with.
            table.loc[rows, name] = np.atleast_2d(getattr(fitted, f"{name}_"))[-rows.sum() :, j]
    return table


def effect_along(fitted: "GAMPEstimator", feature: object, level: float, row: int) -> pd.DataFrame:
    """What a numeric feature adds to the score of class `row`, over its training range."""
    layout, terms, names = fitted.layout_, Terms.of(fitted), feature_names(fitted)
    is_own = terms.feature == feature_positions("feature", [feature], names)[0]
    line = np.flatnonzero(is_own & (terms.kind == NUMBER))
    if not (len(line) and line[0] in layout.columns):
        raise ValueError(f"{feature!r} is not a number that varies, so it has no curve.")
    if fitted.training_range_ is None:
        raise ValueError("This model was saved without its training range. Fit it again.")
    curve = next((each for each in fitted.curves_ or () if each.column == line[0]), None)
    least, greatest = fitted.training_range_.seen[:, line[0]]
    x = np.linspace(least, greatest, CURVE_POINTS)
    values = np.column_stack([x, curve.basis(x)]) if curve else x[:, None]
    columns = np.append(line, np.flatnonzero(is_own & (terms.kind == CURVE)))
    rows = NewRows.varying(columns, values, layout)
    is_joint = len(fitted.posteriors_) == 1
    posterior, score = fitted.posteriors_[0 if is_joint else row], row * is_joint
    variance = posterior.deviation() ** 2 * (fitted.mode != "max-sum")
    means, variance = rows.scores(Member(posterior.mean, variance, posterior.covariance))
    tails = np.array([1 - level, 1 + level]) / 2
    # Only the differences between a joint model's scores are known.
    mean = means if means.ndim == 1 else means[score] - means.mean(axis=0)
    low, high = mean + np.outer(ndtri(tails), np.sqrt(variance))
    if posterior.sample:
        z = rows.draws(posterior.sample)
        low, high = np.quantile(z[score] - z.mean(axis=0) * (len(z) > 1), tails, axis=1)
    index = pd.Index(x, name=names[terms.feature[line[0]]])
    return pd.DataFrame({"mean": mean, "lower": low, "upper": high}, index)
