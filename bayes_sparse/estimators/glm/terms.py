"""What each column of the design is: a number, a level of a category, part of a curve, or a group.

A term is a run of columns that are in or out of the model together. A feature has one term, and
may have more, such as a curve. The columns are those of the encoded X, then the curves', then the
groups', which belong to no feature.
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

NUMBER, SECOND_LEVEL, LEVEL, GAP, CURVE, GROUP = range(6)
NO_FEATURE = -1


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
        if not (fitted.encoding_ or fitted.curves_ or fitted.factors_):
            return cls(feature, feature, kind)
        if encoding := fitted.encoding_:
            feature = encoding.feature
            n_levels = np.array(list(map(len, encoding.levels)))[feature]
            cases = [encoding.is_indicator, n_levels == 2, n_levels > 0]
            kind = np.select(cases, [GAP, SECOND_LEVEL, LEVEL], NUMBER)
        term = np.cumsum((np.diff(feature, prepend=-1) != 0) | (np.diff(kind, prepend=-1) != 0)) - 1
        curves = fitted.curves_ or []
        curve = np.repeat(np.arange(len(curves)), [each.values.shape[1] for each in curves])
        column = np.array([each.column for each in curves], np.intp)[curve]
        sizes = [len(each.levels) for each in fitted.factors_ or ()]
        factor = np.repeat(np.arange(len(sizes)), sizes)
        return cls(
            np.concatenate([feature, feature[column], np.full(len(factor), NO_FEATURE)]),
            np.concatenate([term, term[-1] + 1 + curve, term[-1] + 1 + len(curves) + factor]),
            np.concatenate([kind, np.full(len(curve), CURVE), np.full(len(factor), GROUP)]),
        )

    @property
    def n_encoded(self) -> int:
        """How many columns the encoded X has."""
        return int(np.isin(self.kind, (CURVE, GROUP), invert=True).sum())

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
    """The fit as features.py reads it, without curves or groups. It is not for predicting."""
    if not (fitted.curves_ or fitted.factors_):
        return fitted
    layout, part = fitted.layout_, copy(fitted)
    kept = layout.columns < Terms.of(fitted).n_encoded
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
