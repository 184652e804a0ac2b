"""The records that describe one problem of the audit."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass
class Columns:
    """The training rows, then the held-out ones."""

    description: str
    numbers: Array  # Dense, with a column for each level of a category.
    n_train: int
    feature: Array  # The feature that each column belongs to.
    table: Any = None  # What the estimator is given in place of `numbers`, if there are categories.
    is_sparse: bool = False
    is_real: bool = False

    @property
    def n_features(self) -> int:
        return int(self.feature[-1]) + 1


@dataclass(frozen=True)
class Effects:
    description: str
    active: Array  # Positions of features.
    parts: Array  # (rows, active features): what each adds to the score, whose deviation is 1.


@dataclass(frozen=True)
class Outcome:
    """A model's simulated y, and how to fit and score it. Arrays cover all the rows."""

    description: str
    y: Array
    estimator: str  # A name in bayes_sparse.
    options: dict[str, Any]
    # (scores, rows, active features): `Effects.parts` in standard errors of one row's score.
    signal: Array
    precision: Array  # (scores, rows): the Fisher information in a row's score.
    # Held-out losses by name: "model", "ridge" and "constant". It is given the fitted estimator,
    # the held-out X and the held-out part of `by_row`.
    losses: Callable[[Any, Any, dict[str, Array]], dict[str, float]]
    by_row: dict[str, Array] = field(default_factory=dict)  # For both `fit` and `predict`.
    kinship: Array | None = None  # Among all the rows.
    useful_rows: float = np.inf  # Fewer than the training rows where events are rare.
    has_intervals: bool = False
    is_coarse: bool = False  # Limits that are small whole numbers must cover more than is asked.


@dataclass(frozen=True)
class Case:
    description: str
    columns: Columns
    effects: Effects
    outcome: Outcome
    X_train: Any
    X_test: Any
    sample_weight: Array | None
