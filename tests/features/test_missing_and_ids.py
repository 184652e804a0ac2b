"""The rules that files and frames share."""

import pandas as pd
import pytest

from bayes_sparse.features.ids import positions_among
from bayes_sparse.features.missing import are_missing


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (["a", ".", "?", "NA", "", None, "#N/A"], [1, 2, 3, 4, 5, 6]),
        (["mild", "None", "-"], []),
        ([1, 2, "-", "None"], [2, 3]),
        (list("abcdefghijklmnopqrstuvwxyz?."), []),
        (pd.Categorical(["NA", "EU", None]), [2]),
    ],
)
def test_missing_marks(column, expected):
    assert are_missing(column).nonzero()[0].tolist() == expected


def test_an_id_is_found_in_any_spelling_that_only_one_id_has():
    assert positions_among(["007", "7.0", 70.0, None, "x"], [7, 70]).tolist() == [0, 0, 1, -1, -1]
    assert positions_among([7, "07", 8], ["07", "007", "08"]).tolist() == [-1, 0, 2]
