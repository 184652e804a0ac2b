"""Features that give the label away."""

import numpy as np

from bayes_sparse._runtime.arrays import Array

_FEWEST_ROWS = 20  # Among fewer, a feature of two values can match two classes by chance.
_ROWS_PER_CLASS = 4
_ROUNDING = 1e-9


def copies_of_label(X: Array, y: Array) -> Array:
    """The columns that are the label in other codes or other units. X may hold NaN."""
    classes, codes, sizes = np.unique(y, return_inverse=True, return_counts=True)
    is_copy = np.zeros(X.shape[1], bool)
    if len(y) >= max(_FEWEST_ROWS, _ROWS_PER_CLASS * len(classes)):
        by_class, starts = X[np.argsort(codes)], np.cumsum(sizes) - sizes
        low, high = np.fmin.reduceat(by_class, starts), np.fmax.reduceat(by_class, starts)
        is_copy = (low == high).all(axis=0) & (low.min(axis=0) < low.max(axis=0))
        is_copy &= (~np.isnan(X)).sum(axis=0) >= _FEWEST_ROWS
    elif len(y) >= _FEWEST_ROWS and y.dtype.kind in "iuf":
        with np.errstate(all="ignore"):
            correlation = (y - y.mean()) @ (X - X[0]) / (len(y) * y.std() * X.std(axis=0))
        is_copy = np.abs(np.abs(correlation) - 1) < _ROUNDING
    return np.flatnonzero(is_copy)
