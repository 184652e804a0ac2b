"""What each column of the design is: a number, a level of a category, or part of a curve.

A term is a run of columns that are in or out of the model together. A feature has one term, and
may have more, such as a curve. The columns are those of the encoded X, and then the curves'.
"""

from copy import copy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.structure.layout import Layout

if TYPE_CHECKING:
    from bayes_sparse.estimators.glm.base import GAMPEstimator

NUMBER, SECOND_LEVEL, LEVEL, GAP, CURVE = range(5)


@dataclass(frozen=True)
class Terms:
    """Each array has an entry for each column."""

    feature: Array
    term: Array  # It never decreases.
    kind: Array

    @classmethod
    def of(cls, fitted: "GAMPEstimator") -> Self:
        feature = np.arange(fitted.n_features_in_)
        kind = np.full(len(feature), NUMBER)
        if encoding := fitted.encoding_:
            feature = encoding.feature
            n_levels = np.array(list(map(len, encoding.levels)))[feature]
            is_number = np.array([level is None for level in encoding.level])
            cases = [is_number, n_levels == 2, n_levels > 0]
            kind = np.select(cases, [NUMBER, SECOND_LEVEL, LEVEL], GAP)
        term = np.cumsum(np.diff(feature, prepend=-1) != 0) - 1
        curves = fitted.curves_ or []
        curve = np.repeat(np.arange(len(curves)), [each.values.shape[1] for each in curves])
        column = np.array([each.column for each in curves], np.intp)[curve]
        return cls(
            np.append(feature, feature[column]),
            np.append(term, term[-1] + 1 + curve),
            np.append(kind, np.full(len(curve), CURVE)),
        )

    def at(self, columns: Array) -> "Terms":
        return Terms(self.feature[columns], self.term[columns], self.kind[columns])

    @property
    def starts(self) -> Array:
        """The first column of each term."""
        return np.flatnonzero(np.diff(self.term, prepend=-1))

    def of_kinds(self, *kinds: int) -> list[Array]:
        """The columns of each term of these kinds."""
        columns = np.flatnonzero(np.isin(self.kind, kinds))
        return np.split(columns, self.at(columns).starts[1:]) if len(columns) else []


def feature_names(fitted: "GAMPEstimator") -> Array:
    return getattr(fitted, "feature_names_in_", np.arange(fitted.n_features_in_))


def by_design_column(layout: Layout, values: Array) -> Array:
    """From a value for each weight: (columns of the layout, scores), without the intercept."""
    return values.reshape(len(layout.columns) + layout.intercept, -1)[: len(layout.columns)]


def linear_part(fitted: "GAMPEstimator") -> "GAMPEstimator":
    """The fit as features.py reads it, without the curves' weights. It is not for predicting."""
    if not fitted.curves_:
        return fitted
    layout, part = fitted.layout_, copy(fitted)
    kept = Terms.of(fitted).kind[layout.columns] != CURVE
    part.layout_ = Layout(
        layout.columns[kept], layout.centre[kept], layout.scale[kept], layout.intercept
    )
    kept = np.append(kept, np.ones(int(layout.intercept), bool))
    part.posteriors_ = [
        _restricted(each, np.flatnonzero(kept.repeat(len(each.mean) // len(kept))))
        for each in fitted.posteriors_
    ]
    return part


def _restricted(posterior: Posterior, weights: Array) -> Posterior:
    marginals = ("mean", "variance", "inclusion", "h", "A")
    sample = posterior.sample
    return replace(
        posterior,
        **{name: getattr(posterior, name)[weights] for name in marginals},
        covariance=None,
        sample=sample and replace(sample, weights=sample.weights[:, weights]),
    )
