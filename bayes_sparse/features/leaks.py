"""Features that give the label away."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayes_sparse._runtime.arrays import Array

_FEWEST_ROWS = 20  # Among fewer, a feature of two values can match two classes by chance.
_ROWS_PER_CLASS = 4
_ROUNDING = 1e-9
_ENDPOINT = r"(os|[prde]fs|dss|fu|follow[ _.-]?up|(overall[ _.-])?surv[a-z]*|vital|death|event)"
_UNIT = r"(time|days|weeks|months|years)"
_TIME = re.compile(
    rf"time|duration|surv[a-z]*|{_ENDPOINT}[ _.-]?{_UNIT}.*|{_UNIT}[ _.-](to[ _.-].*|{_ENDPOINT})"
)
_MARK = re.compile(rf"({_ENDPOINT}[ _.-]?)?(stat(us)?|event|cens(or(ed|ing)?)?|dead|death|died)")
_MOST_STATES = 3  # Censored, the event, and one that competes with it.


def copies_of_label(X: Array, y: Array) -> Array:
    """The columns that are the label in other codes or other units. X may hold NaN."""
    classes, codes, sizes = np.unique(y, return_inverse=True, return_counts=True)
    is_copy = np.zeros(X.shape[1], bool)
    if len(y) >= max(_FEWEST_ROWS, _ROWS_PER_CLASS * len(classes)):
        order, starts = np.argsort(codes), np.cumsum(sizes) - sizes
        # Nearly every column differs within a class at once, and need not be read further.
        pairs = np.flatnonzero(np.diff(codes[order]) == 0)[:_FEWEST_ROWS]
        suspects = np.flatnonzero(~(np.abs(X[order[pairs]] - X[order[pairs + 1]]) > 0).any(axis=0))
        by_class = X[:, suspects][order]
        low, high = np.fmin.reduceat(by_class, starts), np.fmax.reduceat(by_class, starts)
        # A rare level and a rare count may meet by chance, so only the larger classes can tell.
        telling = low[sizes >= min(_ROWS_PER_CLASS, sizes.max())]
        is_copy[suspects] = (low == high).all(axis=0) & (np.ptp(telling, axis=0) > 0)
        is_copy[suspects] &= (~np.isnan(by_class)).sum(axis=0) >= _FEWEST_ROWS
    elif len(y) >= _FEWEST_ROWS and y.dtype.kind in "iuf":
        with np.errstate(all="ignore"):
            correlation = (y - y.mean()) @ (X - X[0]) / (len(y) * y.std() * X.std(axis=0))
        is_copy = np.abs(np.abs(correlation) - 1) < _ROUNDING
    return np.flatnonzero(is_copy)


def censoring_pair(label: object, y: Array, X: Any, names: Sequence[object]) -> list[str] | None:
    """The names of a time and of its censoring mark, if the label is one and a feature the other.

    Only names can show it: the values are those of any amount beside any code.
    """

    def is_time(name: object, values: Array) -> bool:
        is_named = _TIME.fullmatch(str(name).casefold()) and values.dtype.kind in "iuf"
        return bool(is_named and np.nanmin(values) >= 0 and len(pd.unique(values)) > _MOST_STATES)

    def is_mark(name: object, values: Array) -> bool:
        is_named = _MARK.fullmatch(str(name).casefold())
        return bool(is_named and 1 < len(pd.unique(values)) <= _MOST_STATES)

    has_time, columns = is_time(label, y), getattr(X, "iloc", X)
    if has_time or is_mark(label, y):
        pattern, matches = (_MARK, is_mark) if has_time else (_TIME, is_time)
        for j, name in enumerate(map(str, names)):
            if pattern.fullmatch(name.casefold()) and matches(name, np.asarray(columns[:, j])):
                return [str(label), name] if has_time else [name, str(label)]
    return None
