"""A fit as tables: by the features of X and by groups, in the user's units."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.features.encoding import MISSING_LEVEL
from bayes_sparse.features.schema import (
    CURVE,
    GROUP,
    LEVEL,
    NUMBER,
)
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.posterior.prediction import Member, NewRows
from bayes_sparse.results.fitted import Fitted
from bayes_sparse.results.selection import credible_sets

WATCHED = 500  # Monte Carlo errors are estimated for this many weights. The rest are rarely in.
CURVE_POINTS = 200


def summary(fitted: Fitted, level: float) -> pd.DataFrame:
    schema, encoding, by_column = fitted.schema, fitted.schema.encoding, fitted.by_column
    posteriors = [_with_levels_centred(fitted, each) for each in fitted.posteriors]
    limits = [posterior.limits(level) for posterior in posteriors]
    errors = [_monte_carlo_errors(fitted, posterior) for posterior in posteriors]
    columns = {
        "inclusion_probability": by_column([p.inclusion for p in posteriors], in_units=False),
        "mean": by_column([p.mean for p in posteriors]),
        "sd": by_column([p.deviation() for p in posteriors]),
        "lower": by_column([low for low, _ in limits]),
        "upper": by_column([high for _, high in limits]),
        "mcse_inclusion": by_column([each[0] for each in errors], in_units=False),
        "mcse_mean": by_column([each[1] for each in errors]),
    }
    n_rows, n_columns = len(columns["mean"]), schema.n_encoded
    feature, membership = schema.columns.feature[:n_columns], np.full(schema.n_features, np.nan)
    for number, members in reversed(list(enumerate(credible_sets(fitted)))):
        membership[members] = number
    # A feature that has no column, such as an id, still has its row.
    source = np.append(feature, np.setdiff1d(np.arange(schema.n_features), feature))
    is_indicator = np.zeros(len(source), bool)
    is_indicator[:n_columns] = encoding.is_indicator if encoding else False
    order = np.lexsort([is_indicator, source])
    names = schema.labels[source[order]]
    if names.dtype == object:  # So that the feature's own name still finds its one row.
        names[is_indicator[order]] += f" {MISSING_LEVEL}"
    levels = np.full(len(source), None)
    levels[:n_columns] = encoding.level if encoding else None
    products, product_names, product_levels = schema.products
    shown = np.append(np.where(order < n_columns, order, -1), products)  # −1 is a column of zeros.
    table = pd.DataFrame(
        {name: np.pad(x, ((0, 0), (0, 1))).T[shown].ravel() for name, x in columns.items()},
        index=pd.Index([*names.tolist(), *product_names], name="feature").repeat(n_rows),
    )
    sets = np.append(membership[source[order]], np.full(len(products), np.nan))
    table.insert(5, "credible_set", pd.array(sets.repeat(n_rows), "Int64"))
    if n_rows > 1 and (classes := fitted.response.classes) is not None:
        table.insert(0, "class", np.resize(classes, len(table)))
    if any(levels):
        levels = np.array([*levels[order], *product_levels], object)
        table.insert(0, "level", levels.repeat(n_rows))
    return with_curves_and_groups(fitted, table)


def with_curves_and_groups(fitted: Fitted, table: pd.DataFrame) -> pd.DataFrame:
    """A table by feature, with columns for the curves' probabilities and the groups' scales.

    A feature with a curve gets the inclusion probability of either term.
    """
    weights, after = fitted.weights, table.columns.get_loc("inclusion_probability") + 1
    if weights.curve_probability is not None:
        table.insert(after, "curve_probability", np.nan)
        is_line = table["level"].isna().to_numpy() if "level" in table else True
        for j in fitted.schema.curved_features:
            rows = (table.index == fitted.schema.labels[j]) & is_line
            # A table of ratios may lack the first class, which the others are compared with.
            shown = slice(-rows.sum(), None)
            table.loc[rows, "inclusion_probability"] = weights.inclusion[shown, j]
            table.loc[rows, "curve_probability"] = weights.curve_probability[shown, j]
    for name, scale in fitted.group_scale.items():
        table["group_scale" if len(fitted.group_scale) == 1 else f"group_scale_{name}"] = scale
    return table


def _with_levels_centred(fitted: Fitted, posterior: Posterior) -> Posterior:
    """Each level's effect against the average row, since what all levels share is unknowable."""
    layout, is_level = fitted.layout, fitted.columns.kind == LEVEL
    if not layout.centre[is_level].any():  # With no intercept or baseline, the levels replace it.
        return posterior
    feature, size = fitted.columns.feature * is_level, len(posterior.mean)
    n_columns = len(feature) + layout.intercept
    members = sparse.csr_array(
        (is_level * 1.0, (np.arange(len(feature)), feature)),
        (n_columns, fitted.schema.n_features),
    )
    share, scale = (
        np.pad(x, (0, int(layout.intercept))) for x in (layout.centre / layout.scale, layout.scale)
    )
    each = sparse.eye_array(size // n_columns)
    gather, spread = (sparse.kron(members * by[:, None], each, "csr") for by in (share, scale))
    if sample := posterior.sample:
        sample = replace(
            sample, weights=sparse.csr_array(sample.weights - sample.weights @ gather @ spread.T)
        )
        mean, variance, _ = sample.moments()
        return replace(posterior, mean=mean, variance=variance, sample=sample)
    return replace(posterior, mean=posterior.mean - spread @ (posterior.mean @ gather))


def _monte_carlo_errors(fitted: Fitted, posterior: Posterior) -> Array:
    """Monte Carlo errors of inclusion and of the mean. An approximation has none to state."""
    if not (sample := posterior.sample) or posterior.engine != "gibbs":
        return np.full((2, len(posterior.mean)), np.nan)
    share = posterior.inclusion
    errors = np.sqrt(
        np.array([share * (1 - share), posterior.variance])
        / min(posterior.convergence.ess, sample.size)
    )
    is_shown = np.isin(fitted.columns.kind, (CURVE, GROUP), invert=True)
    is_shown = np.append(is_shown, [True] * fitted.layout.intercept)
    shown = np.flatnonzero(is_shown.repeat(len(share) // len(is_shown)))
    watched = shown[np.argsort(-share[shown], kind="stable")[:WATCHED]]
    errors[:, watched] = sample.monte_carlo_errors(watched)[:2]
    return errors


def group_summary(fitted: Fitted, level: float) -> pd.DataFrame:
    """An approximation only estimates each scale, and so has no interval."""
    rows = []
    for k, factor in enumerate(fitted.schema.factors):
        samples = [each.sample for each in fitted.posteriors if each.sample]
        draws = [sample.factor_scales[k] for sample in samples if sample.factor_scales]
        pooled = np.concatenate(draws or [np.array([np.nan])])
        limits = np.quantile(pooled, [(1 - level) / 2, (1 + level) / 2])
        rows.append([len(factor.levels), fitted.group_scale[factor.name], pooled.std(), *limits])
    index = pd.Index(list(fitted.group_scale), name="groups")
    return pd.DataFrame(rows, index, ["n_groups", "mean", "sd", "lower", "upper"])


def group_intercepts(fitted: Fitted) -> dict[str, pd.DataFrame]:
    """For each factor a table by group and, with three or more classes, by class."""
    layout, tables = fitted.layout, {}
    mean, sd = (
        np.hstack([layout.by_column(values(each)) for each in fitted.posteriors])
        for values in (lambda each: each.mean, Posterior.deviation)
    )
    by_factor = fitted.columns.of_kinds(GROUP)
    for factor, columns in zip(fitted.schema.factors, by_factor, strict=True):
        index = pd.Index(factor.levels.repeat(mean.shape[1]), name=factor.name)
        table = pd.DataFrame({"mean": mean[columns].ravel(), "sd": sd[columns].ravel()}, index)
        if mean.shape[1] > 1 and (classes := fitted.response.classes) is not None:
            table.insert(0, "class", np.resize(classes, len(table)))
        tables[factor.name] = table
    return tables


def curve(fitted: Fitted, feature: object, level: float, label: object) -> pd.DataFrame:
    """What a numeric feature adds to the score of this class, over its training range."""
    schema, layout = fitted.schema, fitted.layout
    posterior, score = fitted.posterior_of(fitted.response.score_of(label))
    is_own = schema.columns.feature == schema.positions("feature", [feature])[0]
    line = np.flatnonzero(is_own & (schema.columns.kind == NUMBER))
    if not (len(line) and line[0] in layout.columns):
        raise ValueError(f"{feature!r} is not a number that varies, so it has no curve.")
    if fitted.training_range is None:
        raise ValueError("This model was saved without its training range. Fit it again.")
    spline = next((each for each in schema.curves if each.column == line[0]), None)
    least, greatest = fitted.training_range.seen[:, line[0]]
    x = np.linspace(least, greatest, CURVE_POINTS)
    values = np.column_stack([x, spline.basis(x)]) if spline else x[:, None]
    columns = np.append(line, np.flatnonzero(is_own & (schema.columns.kind == CURVE)))
    rows = NewRows.varying(columns, values, layout)
    variance = posterior.deviation() ** 2 * (not fitted.is_point)
    means, variance = rows.scores(Member(posterior.mean, variance, posterior.covariance))
    tails = np.array([1 - level, 1 + level]) / 2
    # Only the differences between a joint model's scores are known.
    mean = means if means.ndim == 1 else means[score] - means.mean(axis=0)
    low, high = mean + np.outer(ndtri(tails), np.sqrt(variance))
    if posterior.sample:
        z = rows.draws(posterior)
        low, high = np.quantile(z[score] - z.mean(axis=0) * (len(z) > 1), tails, axis=1)
    index = pd.Index(x, name=schema.labels[schema.columns.feature[line[0]]])
    return pd.DataFrame({"mean": mean, "lower": low, "upper": high}, index)
