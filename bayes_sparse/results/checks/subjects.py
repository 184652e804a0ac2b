"""Noticing related rows in a fit without `groups`: residuals that cluster by a column of ids."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.wording import Doubt
from bayes_sparse.features.curves import dense_columns
from bayes_sparse.features.encoding import UNUSED, is_table
from bayes_sparse.features.schema import (
    NUMBER,
    Schema,
)
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.structure.regression import Regression

FEWEST_SUBJECTS, LARGEST_SHARE = 10, 0.2  # An id has many values, and none is in most rows.
LEAST_Z = 6.0  # With the fewest subjects, independent rows pass this once in 10,000 columns.
LEAST_CORRELATION = 0.05  # Between two residuals of one subject.
MOST_IN_TWO = 0.85  # Of that correlation. Two of even ten subjects seldom give so much of it.
MOST_COLUMNS, PROBED_ROWS = 50, 100  # These keep the check far cheaper than the fit.


def subject_doubts(
    schema: Schema, X: Any, regression: Regression, posterior: Posterior
) -> list[Doubt]:
    """`X` is as the user gave it."""
    model, rows = posterior.model, posterior.held_out
    if regression.data.needs_folds or not (model and rows and posterior.converged):
        return []
    candidates = list(_candidates(schema, X, regression))
    if not candidates or len(rows.y) != len(regression.y):
        return []
    with np.errstate(all="ignore"):
        slopes = np.atleast_2d(model.likelihood.moments(rows.y, rows.p, rows.tau_p)[1])
        residuals = slopes - slopes.mean(axis=1, keepdims=True)
        correlations = [
            (_correlation(residuals, codes, ordered), j) for j, codes, ordered in candidates
        ]
    correlation, j = max(correlations)
    if not correlation > LEAST_CORRELATION:
        return []
    finding = (
        "The column {column} looks like a subject's id, and rows that share it have similar errors "
        "(a correlation of {correlation:.2f}). The fit counts them as independent, so it is "
        "overconfident and may select noise."
    )
    remedy = "{phrase:Take the column out of X, and pass it to fit as groups=}."
    facts = {"column": repr(schema.labels.tolist()[j]), "correlation": correlation}
    return [Doubt("related-rows", finding, remedy, facts)]


def _candidates(
    schema: Schema, X: Any, regression: Regression
) -> Iterator[tuple[int, Array, bool]]:
    """Features that were left out as text, or taken as whole numbers; their codes; and which."""
    data = regression.data
    if schema.encoding and is_table(X):
        for j in (j for j, kind in enumerate(schema.encoding.kinds) if kind == UNUSED):
            codes = pd.factorize(X.iloc[data.rows, j])[0]
            yield j, np.where(codes < 0, codes.max() + np.cumsum(codes < 0), codes), False
    numbers = np.flatnonzero(schema.columns.kind == NUMBER)
    probe = dense_columns(data.X[data.rows[:PROBED_ROWS]], numbers)
    is_whole = (probe == np.round(probe)).all(axis=0) & (
        np.ptp(probe, axis=0) > FEWEST_SUBJECTS / 2
    )
    numbers = numbers[is_whole][:MOST_COLUMNS]
    for column, values in zip(numbers, dense_columns(data.X, numbers).T, strict=True):
        if np.all(values == np.round(values)):
            yield (
                int(schema.columns.feature[column]),
                np.unique(values[data.rows], False, True)[1],
                True,
            )


def _correlation(residuals: Array, codes: Array, is_ordered: bool) -> float:
    """Of residuals that share a code, or 0 unless it is clear and the codes behave as ids do."""
    sizes = np.bincount(codes)
    if np.sum(sizes > 1) < FEWEST_SUBJECTS or sizes.max() > LARGEST_SHARE * len(codes):
        return 0.0
    best = 0.0
    for residual in residuals:
        sums, squares, fourths = (np.bincount(codes, residual**k) for k in (1, 2, 4))
        # Products of pairs within a subject, against their spread if each sign were a coin's toss.
        products = np.sum(sums**2 - squares)
        z = products / np.sqrt(2 * np.sum(squares**2 - fourths))
        within = products / (sizes @ (sizes - 1))
        # The curved effect of a measurement, such as age, is shared by neighbouring values too.
        between = sums[1:] @ sums[:-1] / (sizes[1:] @ sizes[:-1])
        # Or it lies in one or two values, such as the first years in a job.
        in_two_values = np.sort(sums**2 - squares)[-2:].sum() > MOST_IN_TWO * products
        if z > LEAST_Z and not (is_ordered and (between > within / 2 or in_two_values)):
            best = max(best, min(float(within / np.mean(residual**2)), 1.0))
    return best
