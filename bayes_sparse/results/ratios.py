"""A table for a paper: odds, rate or hazard ratios, with intervals."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.wording import option, phrase
from bayes_sparse.features.schema import (
    GAP,
    LEVEL,
    SECOND_LEVEL,
    Schema,
)
from bayes_sparse.models.likelihoods.logistic import Logistic
from bayes_sparse.models.likelihoods.ordinal import Ordinal
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.results.fitted import Fitted
from bayes_sparse.results.tables import with_curves_and_groups

FEWEST_DRAWS = 40  # With fewer draws that include a feature, none lies in a tail of 2.5%.


def ratio_table(
    fitted: Fitted, level: float, reference: Mapping[Any, Any], positive: object = None
) -> pd.DataFrame:
    name, layout, terms = _ratio_name(fitted), fitted.layout, fitted.schema.columns
    class_contrasts, classes = _between_classes(fitted, positive)
    contrasts, levels = _against_references(fitted.schema, reference)
    products, product_names, product_levels = fitted.schema.products
    feature, shown = terms.feature[: len(levels)], np.append(np.arange(len(levels)), products)
    order = np.lexsort([terms.kind[: len(levels)] == GAP, feature])
    order = np.append(order, np.arange(len(levels), len(shown)))
    names = pd.Index([*fitted.schema.labels[feature].tolist(), *product_names], name="feature")
    of_products = sparse.eye_array(len(terms), format="csc")[:, products]
    contrasts, levels = sparse.hstack([contrasts, of_products], "csr"), levels + product_levels
    # From the design's weights to the table's rows.
    scaled = sparse.diags_array(1 / layout.scale) @ contrasts[layout.columns]
    scaled.resize((len(layout.columns) + layout.intercept, scaled.shape[1]))
    weights_to_rows = sparse.kron(scaled, class_contrasts, "csc")
    by_class = []
    for posterior in fitted.posteriors:
        inclusion = np.zeros(len(terms.feature))
        inclusion[layout.columns] = layout.by_column(posterior.inclusion)[:, 0]
        inclusion = inclusion[shown].repeat(class_contrasts.shape[1])
        logs = _log_ratios(posterior, weights_to_rows, inclusion, level)
        with np.errstate(over="ignore"):
            by_class.append(np.vstack([inclusion, np.exp(logs)]).reshape(7, len(levels), -1))
    figures = np.concatenate(by_class, axis=2)
    rows, headings = order.repeat(figures.shape[2]), [name, "lower", "upper"]
    table = pd.DataFrame(
        figures[:, order].reshape(7, -1).T,
        names[rows],
        ["inclusion_probability", *headings, *(f"{each}_if_included" for each in headings)],
    )
    if classes is not None:
        table.insert(0, "class", np.resize(classes, len(table)))
    if any(levels):
        table.insert(0, "level", np.array(levels, object)[rows])
    return with_curves_and_groups(fitted, table)


def _ratio_name(fitted: Fitted) -> str:
    """What exp(weight) is."""
    likelihood = fitted.models[0].likelihood
    if fitted.baseline:
        return "hazard_ratio"
    if fitted.response.classes is None:
        if not likelihood.is_discrete:
            raise UnsupportedModel(
                f"Rate ratios are for counts, with {option('likelihood', 'poisson')} or "
                "'negative-binomial'. These weights are differences in y, "
                f"{phrase('which summary() gives')}."
            )
        return "rate_ratio"
    if not (isinstance(likelihood, Logistic | Ordinal) or likelihood.n_scores > 1):
        raise UnsupportedModel(
            f"The weights of a {type(likelihood).__name__.lower()} model are not log odds ratios. "
            f"Fit with {option('likelihood', 'logistic')}."
        )
    return "odds_ratio"


def _between_classes(fitted: Fitted, positive: object) -> tuple[Array, Array | None]:
    """(a posterior's scores, the table's rows for a column), and the classes of several rows."""
    classes = fitted.response.classes
    if classes is None:
        if positive is not None:
            kind = "survival model" if fitted.baseline else "regression"
            raise ValueError(
                f"{option('positive')} names a class, and a {kind} has none. Leave it out."
            )
        return np.ones((1, 1)), None
    labels = classes.tolist()
    if positive is not None and (len(labels) > 2 or positive not in labels):
        raise ValueError(
            f"{option('positive')} must be one of two classes. It is {positive!r}, and the classes "
            f"are {labels}."
        )
    if fitted.response.n_scores == 1:  # Of ordered classes, the odds are of a higher one.
        return np.array([[-1.0 if positive == labels[0] else 1.0]]), None
    if len(fitted.posteriors) > 1:
        return np.ones((1, 1)), classes
    each = np.eye(len(labels))  # A joint model compares every class with the first.
    return each[:, 1:] - each[:, :1], classes[1:]


def _against_references(
    schema: Schema, reference: Mapping[Any, Any]
) -> tuple[Matrix, list[str | None]]:
    """(columns, the table's rows): each level less its reference. Then each row's level."""
    encoding, count, terms = schema.encoding, schema.n_encoded, schema.columns
    levels: list[str | None] = list(encoding.level) if encoding else [None] * count
    contrasts = sparse.eye_array(len(terms.kind), count, format="lil")
    names, chosen = schema.labels.tolist(), dict(reference)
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
        raise ValueError(
            f"{option('reference')} has {next(iter(chosen))!r}, which is not a category "
            f"{phrase('of X')}."
        )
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
