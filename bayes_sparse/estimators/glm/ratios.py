"""A table for a paper: odds or rate ratios, with intervals."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.estimators.glm.terms import (
    GAP,
    LEVEL,
    SECOND_LEVEL,
    Terms,
    by_design_column,
    feature_names,
)
from bayes_sparse.posterior.posterior import Posterior

if TYPE_CHECKING:
    from bayes_sparse.estimators.glm.base import GAMPEstimator

FEWEST_DRAWS = 40  # With fewer draws that include a feature, none lies in a tail of 2.5%.


def ratio_table(
    fitted: "GAMPEstimator",
    name: str,
    level: float,
    reference: Mapping[Any, Any],
    class_contrasts: Array,
    classes: Array | None,
) -> pd.DataFrame:
    """`class_contrasts` is (a posterior's scores, rows), and `classes` labels several rows."""
    layout, terms = fitted.layout_, Terms.of(fitted)
    contrasts, levels = _against_references(fitted, terms, reference)
    # From the design's weights to the table's rows.
    scaled = sparse.diags_array(1 / layout.scale) @ contrasts[layout.columns]
    scaled.resize((len(layout.columns) + layout.intercept, scaled.shape[1]))
    weights_to_rows = sparse.kron(scaled, class_contrasts, "csc")
    feature, by_class = terms.feature[: len(levels)], []
    for posterior in fitted.posteriors_:
        inclusion = np.zeros(len(terms.feature))
        inclusion[layout.columns] = by_design_column(layout, posterior.inclusion)[:, 0]
        inclusion = inclusion[: len(levels)].repeat(class_contrasts.shape[1])
        logs = _log_ratios(posterior, weights_to_rows, inclusion, level)
        with np.errstate(over="ignore"):
            by_class.append(np.vstack([inclusion, np.exp(logs)]).reshape(7, len(levels), -1))
    is_gap = terms.kind[: len(levels)] == GAP
    order, found = np.lexsort([is_gap, feature]), np.concatenate(by_class, axis=2)
    rows, headings = order.repeat(found.shape[2]), [name, "lower", "upper"]
    table = pd.DataFrame(
        found[:, order].reshape(7, -1).T,
        pd.Index(feature_names(fitted)[feature[rows]], name="feature"),
        ["inclusion_probability", *headings, *(f"{each}_if_included" for each in headings)],
    )
    if classes is not None:
        table.insert(0, "class", np.resize(classes, len(table)))
    if any(levels):
        table.insert(0, "level", np.array(levels, object)[rows])
    return table


def _against_references(
    fitted: "GAMPEstimator", terms: Terms, reference: Mapping[Any, Any]
) -> tuple[Matrix, list[str | None]]:
    """(columns, the table's rows): each level less its reference. Then each row's level."""
    encoding, count = fitted.encoding_, terms.n_encoded
    levels: list[str | None] = list(encoding.level) if encoding else [None] * count
    contrasts = sparse.eye_array(len(terms.kind), count, format="lil")
    names, chosen = feature_names(fitted).tolist(), dict(reference)
    for columns in terms.of_kinds(LEVEL, SECOND_LEVEL):
        assert encoding
        j = terms.feature[columns[0]]
        known = encoding.levels[j]
        wanted = str(chosen.pop(names[j], known[0]))
        if wanted not in known:
            raise ValueError(f"{names[j]!r} has no level {wanted!r}. Choose from {known[:20]}.")
        if len(known) != 2:
            base = columns[known.index(wanted)]
            contrasts[base, columns] = -1.0 * (columns != base)
        elif wanted == known[1]:
            contrasts[columns[0], columns[0]], levels[columns[0]] = -1.0, known[0]
    if chosen:
        raise ValueError(f"reference has {next(iter(chosen))!r}, which is not a category of X.")
    return contrasts.tocsr(), levels


def _log_ratios(posterior: Posterior, contrasts: Matrix, inclusion: Array, level: float) -> Array:
    """Rows of the mean and the two limits; then the same, given that the feature is in."""
    tails, mean = np.array([1 - level, 1 + level]) / 2, posterior.mean @ contrasts
    centre = mean / np.maximum(inclusion, 1e-300)
    if sample := posterior.sample:
        draws = sparse.csc_array(sample.weights @ contrasts)
        contrast = replace(posterior, mean=mean, sample=replace(sample, weights=draws))
        given = np.full((3, len(mean)), np.nan)
        for k in np.flatnonzero(np.diff(draws.indptr) >= FEWEST_DRAWS):
            values = draws.data[draws.indptr[k] : draws.indptr[k + 1]]
            given[:, k] = values.mean(), *np.quantile(values, tails)
    else:
        within = posterior.slab_moments()[1] ** 2 @ contrasts**2
        if posterior.covariance:
            total = posterior.covariance.variance_along(contrasts.T) / np.maximum(inclusion, 1e-300)
            # Its covariance has no spike, so it describes only the features that are surely in.
            within = np.where(inclusion > tails[1], total - (1 - inclusion) * centre**2, within)
        within = np.maximum(within, 0)
        variance = inclusion * (within + (1 - inclusion) * centre**2)
        contrast = replace(
            posterior, mean=mean, variance=variance, inclusion=inclusion, scale_variance=0.0
        )
        given = centre + np.outer([0, *ndtri(tails)], np.sqrt(within))
    given[:, abs(contrasts).sum(axis=0) == 0] = 0  # A reference level, or a constant column.
    return np.vstack([mean, contrast.limits(level), given])
