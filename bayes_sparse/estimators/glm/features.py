"""A fit in the user's terms: by the features of X, in their units."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.features.encoding import MISSING_LEVEL
from bayes_sparse.posterior.posterior import Posterior

if TYPE_CHECKING:
    from bayes_sparse.estimators.glm.base import GAMPEstimator

WATCHED = 500  # Monte Carlo errors are estimated for this many weights. The rest are rarely in.


def feature_of_column(fitted: "GAMPEstimator") -> Array:
    return fitted.encoding_.feature if fitted.encoding_ else np.arange(fitted.n_features_in_)


def by_column(fitted: "GAMPEstimator", values: list[Array], in_units: bool = True) -> Array:
    """From a value for each weight of each posterior: (classes or 1, encoded columns)."""
    layout = fitted.layout_
    kept = len(layout.columns)
    rows = np.vstack([each.reshape(kept + layout.intercept, -1).T for each in values])
    found = np.zeros((len(rows), len(feature_of_column(fitted))))
    found[:, layout.columns] = rows[:, :kept] / (layout.scale if in_units else 1)
    return found


def by_feature(
    fitted: "GAMPEstimator", mean: Array, deviation: Array, inclusion: Array
) -> list[Array]:
    """A category of several levels gets the spread of their effects over the training rows.

    A number with a gap indicator keeps its own weight, and is included if either column is.
    """
    if not (encoding := fitted.encoding_):
        return [mean, deviation, inclusion]
    feature = encoding.feature
    share = np.where(encoding.is_level, encoding.fill, ~encoding.is_indicator)

    def total(values: Array) -> Array:
        return np.array([np.bincount(feature, row * share, len(encoding.names)) for row in values])

    centre, surest = total(mean), np.zeros((len(mean), len(encoding.names)))
    np.maximum.at(surest.T, feature, inclusion.T)
    spread = np.sqrt(total((mean - centre[:, feature]) ** 2))
    has_levels = np.bincount(feature, encoding.is_level, len(encoding.names)) > 0
    return [np.where(has_levels, spread, centre), np.sqrt(total(deviation**2)), surest]


def summary(fitted: "GAMPEstimator", level: float) -> pd.DataFrame:
    posteriors, feature = (
        [_with_levels_centred(fitted, p) for p in fitted.posteriors_],
        feature_of_column(fitted),
    )
    limits = [posterior.limits(level) for posterior in posteriors]
    errors = [_errors(posterior) for posterior in posteriors]
    columns = {
        "inclusion_probability": by_column(fitted, [p.inclusion for p in posteriors], False),
        "mean": by_column(fitted, [p.mean for p in posteriors]),
        "sd": by_column(fitted, [p.deviation() for p in posteriors]),
        "lower": by_column(fitted, [low for low, _ in limits]),
        "upper": by_column(fitted, [high for _, high in limits]),
        "mcse_inclusion": by_column(fitted, [each[0] for each in errors], False),
        "mcse_mean": by_column(fitted, [each[1] for each in errors]),
    }
    n_rows, n_columns = columns["mean"].shape
    membership = np.full(fitted.n_features_in_, np.nan)
    for number, members in reversed(list(enumerate(fitted.credible_sets_))):
        membership[members] = number
    # A feature that has no column, such as an id, still has its row.
    source = np.append(feature, np.setdiff1d(np.arange(fitted.n_features_in_), feature))
    is_indicator = np.zeros(len(source), bool)
    is_indicator[:n_columns] = fitted.encoding_.is_indicator if fitted.encoding_ else False
    order = np.lexsort([is_indicator, source])
    source, padding = np.repeat(source[order], n_rows), ((0, 0), (0, len(source) - n_columns))
    names = getattr(fitted, "feature_names_in_", np.arange(fitted.n_features_in_))
    names = names[source]
    if names.dtype == object:  # So that the feature's own name still finds its one row.
        names[np.repeat(is_indicator[order], n_rows)] += f" {MISSING_LEVEL}"
    table = pd.DataFrame(
        {name: np.pad(values, padding).T[order].ravel() for name, values in columns.items()},
        index=pd.Index(names, name="feature"),
    )
    table.insert(5, "credible_set", pd.array(membership[source], "Int64"))
    if n_rows > 1:
        table.insert(0, "class", np.resize(fitted.classes_, len(table)))
    if fitted.encoding_ and any(fitted.encoding_.level):
        levels = np.array([*fitted.encoding_.level, *[None] * padding[1][1]], object)
        table.insert(0, "level", np.repeat(levels[order], n_rows))
    return table


def _with_levels_centred(fitted: "GAMPEstimator", posterior: Posterior) -> Posterior:
    """Each level's effect against the average row, since what all levels share is unknowable."""
    layout, encoding = fitted.layout_, fitted.encoding_
    if not (encoding and layout.intercept):
        return posterior
    feature, size = encoding.feature[layout.columns], len(posterior.mean)
    is_level = encoding.is_level[layout.columns]
    if not is_level.any():
        return posterior
    members = sparse.csr_array(
        (is_level * 1.0, (np.arange(len(feature)), feature)),
        (len(feature) + 1, len(encoding.names)),
    )
    share, scale = np.append(layout.centre / layout.scale, 0), np.append(layout.scale, 0)
    each = sparse.eye_array(size // (len(feature) + 1))
    gather, spread = (sparse.kron(members * by[:, None], each, "csr") for by in (share, scale))
    if sample := posterior.sample:
        sample = replace(
            sample, weights=sparse.csr_array(sample.weights - sample.weights @ gather @ spread.T)
        )
        mean, variance, _ = sample.moments()
        return replace(posterior, mean=mean, variance=variance, sample=sample)
    return replace(posterior, mean=posterior.mean - spread @ (posterior.mean @ gather))


def _errors(posterior: Posterior) -> Array:
    """Monte Carlo errors of inclusion and of the mean. An approximation has none to state."""
    if not (sample := posterior.sample) or posterior.engine != "gibbs":
        return np.full((2, len(posterior.mean)), np.nan)
    share = posterior.inclusion
    errors = np.sqrt(
        np.array([share * (1 - share), posterior.variance])
        / min(posterior.convergence.ess, sample.size)
    )
    watched = np.argsort(-share, kind="stable")[:WATCHED]
    errors[:, watched] = sample.monte_carlo_errors(watched)[:2]
    return errors
