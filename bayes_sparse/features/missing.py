"""The one rule for which cells hold no value, in a file or a frame and in any role."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.features import numbers

_FEWEST_CHARACTERS = 21  # So many single characters are an alphabet, with "?" and "." in it.


def missing_marks(texts: Iterable[str]) -> set[str]:
    """Those of a column's texts that stand for no value.

    "NA", "?", "." and a spreadsheet's errors always do. "None" and "-" do among numbers, but
    among words they are words like the rest.
    """
    distinct = set(texts)
    marks = {text for text in distinct if numbers.is_missing(text.strip())}
    rest = distinct - marks
    if not marks or (len(rest) > 1 and all(numbers.unit_of(text) is not None for text in rest)):
        return marks
    if len(rest) >= _FEWEST_CHARACTERS and all(len(text) == 1 for text in rest):
        marks -= {"?", "."}
    return {text for text in marks if not numbers.may_be_a_word(text.strip())}


def are_missing(column: Any) -> Array:
    """Which entries of a sequence have no value: None, NaN, NaT or one of `missing_marks`.

    A Categorical declares its levels, so none of those is taken for a mark.
    """
    column = pd.Series(column)
    if column.dtype.kind not in "OUT" or column.dtype == "category":
        return column.isna().to_numpy()
    codes, values = pd.factorize(column)
    texts = list(map(str, values))
    marks = missing_marks(texts)
    return np.array([text in marks for text in texts] + [True])[codes]
