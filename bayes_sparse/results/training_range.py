"""The values that a fit has seen, and what to do about new rows that lie far outside them."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.errors import DataWarning, warn
from bayes_sparse._runtime.passes import in_parts
from bayes_sparse._runtime.shapes import booleans, floats
from bayes_sparse.features.schema import Schema
from bayes_sparse.structure.layout import Layout

if TYPE_CHECKING:
    from bayes_sparse.structure.training_set import TrainingSet

# One value is far if it is this many times further from the mean than any in training. For a
# feature that matters the factor is the training extreme's z-score, within these bounds: about 3
# for Normal data, and more for the heavy tails in which new records are usual.
LEAST_FACTOR, MOST_FACTOR = 3.0, 20.0
# A column has moved, as into other units or codes, if this share of the new rows, and this many,
# are outside its range by half of that range's width. With two values, one row can tell.
MOVED_SHARE, MOVED_ROWS = 0.1, 5
# Among thousands of columns, ordinary rows break such rules by chance, the more so if the training
# rows were few. So each rule also allows for those numbers, to this chance of a false alarm.
FALSE_ALARMS = 0.05
NAMED = 5


@dataclass(frozen=True, eq=False)
class TrainingRange:
    """Lower and upper limits for each column of the encoded X."""

    seen: Annotated[Array, floats(2, "columns")]
    usual: Annotated[Array, floats(2, "columns", finite=False)]  # New rows seldom pass these,
    far: Annotated[Array, floats(2, "columns", finite=False)]  # and ordinary ones never these.
    has_two_values: Annotated[Array, booleans("columns")]
    matters: Annotated[Array, booleans("columns")]
    n_rows: int

    @classmethod
    def of(cls, seen: Array, sample: Matrix, layout: Layout, matters: Array, n_rows: int) -> Self:
        """`sample` holds some of the training rows, and `matters` marks the selected columns."""
        low, high = seen
        with np.errstate(all="ignore"):
            mean, variance = _moments(sample)
            has_two_values = np.isclose(variance, (mean - low) * (high - mean), 1e-6, 0)
            has_two_values &= variance >= MOVED_SHARE * (1 - MOVED_SHARE) * (high - low) ** 2
            # A word that was seen once may be used as often as any other.
            is_rare = (low == 0) & (variance >= mean**2) & ~has_two_values
            high = np.where(is_rare, high[is_rare].max(initial=0), high)
            reach = np.maximum(high - mean, mean - low)
            factor = np.clip(reach / np.sqrt(variance), LEAST_FACTOR, MOST_FACTOR)
            sides = np.array([[-1], [1]])
            usual = np.array([low, high]) + sides * (high - low) / 2
            # With a finite variance, a new record is k times the old in at most 1 / k² of columns.
            of_rest = max(MOST_FACTOR, np.sqrt(len(layout.columns) / FALSE_ALARMS))
            far = mean + sides * reach * np.where(matters, factor, of_rest)
        is_used = np.isin(np.arange(len(low)), layout.columns)
        usual, far = (np.where(is_used, limits, sides * np.inf) for limits in (usual, far))
        return cls(seen, usual, far, has_two_values, matters, n_rows)

    def strays(self, X: Matrix) -> tuple[Array, Array]:
        """The columns that have moved or hold a far value, and an example from each."""
        columns, values = _outside(X, self.usual)
        count = np.bincount(columns, minlength=X.shape[1])
        fewest = np.maximum(MOVED_SHARE * X.shape[0], np.where(self.has_two_values, 1, MOVED_ROWS))
        # If old and new rows are alike, k extremes are all new with a chance of at most share^k.
        share = X.shape[0] / (X.shape[0] + self.n_rows)
        rivals = np.where(self.matters, self.matters.sum(), X.shape[1])
        fewest = np.maximum(fewest, np.log(FALSE_ALARMS / rivals) / np.log(share))
        low, high = self.far[:, columns]
        is_stray = (count >= fewest)[columns] | (values < low) | (values > high)
        affected, first = np.unique(columns[is_stray], return_index=True)
        return affected, values[is_stray][first]

    def held(self, X: Matrix, is_held: Array) -> Matrix:
        """X with the marked columns kept within their usual limits."""
        low, high = np.where(is_held, self.usual, [[-np.inf], [np.inf]])
        if not sparse.issparse(X):
            return np.clip(X, low, high)
        X = X.copy()
        X.data = np.clip(X.data, low[X.indices], high[X.indices])
        return X


def training_range(schema: Schema, data: "TrainingSet", inclusion: Array) -> TrainingRange:
    """`inclusion` is by feature."""
    count = schema.n_encoded
    is_pooled = not (schema.encoding or schema.factors) and bool(np.all(data.layout.scale == 1))
    of_block = partial(_extremes, is_pooled=is_pooled)
    extremes = (data.X.collect(of_block) if data.on_cluster else of_block(data.X))[:, :count]
    matters = inclusion[schema.columns.feature[:count]] > 0.5
    sample = data.sample[:, :count] if count < len(schema.columns) else data.sample
    return TrainingRange.of(_extremes(extremes), sample, data.layout, matters, len(data.rows))


def _extremes(X: Matrix, is_pooled: bool = False) -> Array:
    """Each column's least and greatest value. Sparse columns in one unit may pool theirs."""
    if not sparse.issparse(X):
        parts = np.array(in_parts(lambda at: (X[at].min(0), X[at].max(0)), len(X), X.size), float)
        return np.array([parts[:, 0].min(axis=0), parts[:, 1].max(axis=0)])
    if is_pooled:
        return np.outer([X.data.min(initial=0), X.data.max(initial=0)], np.ones(X.shape[1]))
    low, high = np.full((2, X.shape[1]), [[np.inf], [-np.inf]], X.dtype)
    np.minimum.at(low, X.indices, X.data)
    np.maximum.at(high, X.indices, X.data)
    has_zeros = np.bincount(X.indices, None, len(low)) < X.shape[0]
    return np.where(has_zeros, [np.minimum(low, 0), np.maximum(high, 0)], [low, high]).astype(float)


def warn_of_strays(limits: TrainingRange, schema: Schema, X: Matrix) -> None:
    columns, examples = limits.strays(X)
    if not len(columns):
        return
    features, names = schema.columns.feature[columns], schema.labels.tolist()
    told = []
    for column, j, example in list(zip(columns, features, examples, strict=True))[:NAMED]:
        value, low, high = (_shown(schema, j, x) for x in (example, *limits.seen[:, column]))
        told.append(f"column {names[j]!r} has {value}, and its training range is {low} to {high}")
    told += [f"and {len(columns) - NAMED:,} more columns"] * (len(columns) > NAMED)
    warn(
        f"New rows lie far outside the training data: {'; '.join(told)}. Their predictions are "
        "unreliable. Check the units, and any codes for classes or for missing values.",
        DataWarning,
    )


def _shown(schema: Schema, feature: int, value: float) -> str:
    is_date = schema.encoding and schema.encoding.kinds[feature] == "date"
    return str(np.datetime64(int(value), "D")) if is_date and abs(value) < 1e9 else f"{value:.6g}"


def _moments(X: Matrix) -> tuple[Array, Array]:
    if not sparse.issparse(X):
        return X.mean(axis=0), X.var(axis=0)
    mean, square = (np.bincount(X.indices, X.data**k, X.shape[1]) / X.shape[0] for k in (1, 2))
    return mean, np.maximum(square - mean**2, 0)


def _outside(X: Matrix, limits: Array) -> tuple[Array, Array]:
    """The columns and the values of the stored entries that lie outside these limits."""
    if sparse.issparse(X):
        at = np.flatnonzero((X.data < limits[0][X.indices]) | (X.data > limits[1][X.indices]))
        return X.indices[at], X.data[at]
    rows, columns = np.divmod(np.flatnonzero((limits[0] > X) | (limits[1] < X)), X.shape[1])
    return columns, X[rows, columns]
