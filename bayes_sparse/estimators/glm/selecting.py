"""A fitted GAMP estimator as a selector of features."""

from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.errors import warn
from bayes_sparse.estimators.glm.settings import check_selection, feature_positions
from bayes_sparse.estimators.glm.terms import CURVE, GROUP, Terms, feature_names
from bayes_sparse.features.encoding import is_table
from bayes_sparse.posterior.selection import COVERAGE, all_sets, select
from bayes_sparse.structure.layout import Layout

Item = TypeVar("Item")


class Selector(SelectorMixin, BaseEstimator):
    """Which features are open to selection, and which of them the posterior selects."""

    @property
    def credible_sets_(self) -> list[Array]:
        """Positions of features, of which each set holds an active one with probability 0.95."""
        check_is_fitted(self)
        self._warn_if_unchecked()
        inclusion, discovery = self._ranking()[0], self._discovery()
        inclusion = inclusion * (discovery > 0.5) * _as_list(self.prior_)[0].has_spike
        inclusion[self._forced()] = 0
        return all_sets(inclusion, self._found_sets())

    def transform(self, X: Any) -> Matrix:
        """The selected features. A table with categories or gaps stays a table."""
        check_is_fitted(self)
        if not is_table(X) or (
            all(t.kind in "biuf" for t in X.dtypes) and X.notna().all(axis=None)
        ):
            return super().transform(X)
        validate_data(self, X, skip_check_array=True, reset=False)
        return X.iloc[:, self.get_support()]

    def _forced(self) -> Array:
        return feature_positions("always_include", self.always_include, feature_names(self))

    def _forced_columns(self) -> Array:
        """A feature that is always included has its line so, and its curve may still be out."""
        terms = Terms.of(self)
        return np.flatnonzero(np.isin(terms.feature, self._forced()) & (terms.kind != CURVE))

    def _tuned_terms(self, layout: Layout) -> Terms:
        """The design's first columns, which have the sparse prior."""
        terms, columns = Terms.of(self), layout.columns
        is_tuned = (terms.kind[columns] != GROUP) & ~np.isin(columns, self._forced_columns())
        return terms.at(columns[is_tuned])

    def _ranking(self) -> tuple[Array, Array]:
        """Each feature's inclusion probability and |mean| / deviation, over all classes."""
        strength = np.abs(self.coef_) / np.where(self.coef_std_ > 0, self.coef_std_, np.inf)
        return np.atleast_2d(self.inclusion_probability_).max(0), np.atleast_2d(strength).max(0)

    def _discovery(self) -> Array:
        stored = self.discovery_probability_
        return self._ranking()[0] if stored is None else stored

    def _found_sets(self) -> list[Array]:
        """The sets of several features, without those that hold only by the prior's say."""
        discovery = self._discovery()
        return [members for members in self.shared_sets_ if discovery[members].sum() > 0.5]

    def _warn_if_unchecked(self) -> None:
        """Those who only predict, or who chose the engine, are not told."""
        engines = sorted({name.upper() for name in _as_list(self.engine_) if name != "gibbs"})
        is_spiked = _as_list(self.prior_)[0].has_spike and len(self._tuned_terms(self.layout_).term)
        if self.engine == "auto" and engines and is_spiked:
            warn(
                f"This list of features is unchecked: it comes from the {' and '.join(engines)} "
                "approximation, and not from the exact sampler. Before you publish it, fit with "
                "engine='gibbs'. To accept the approximation, choose its engine by name."
            )

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        check_selection(self.get_params(deep=False))
        self._warn_if_unchecked()
        inclusion, strength = self._ranking()
        before = _as_list(self.prior_)[0].inclusion * np.ones(self.n_features_in_)
        copies = np.concatenate([np.zeros(0, int), *self.feature_groups_])
        discounted = copies[inclusion[copies] < np.minimum(before[copies], COVERAGE)]
        rule = self.threshold, self.top_k, self.fdr
        return select(inclusion, self._discovery(), strength, self._found_sets(), discounted, *rule)


def _as_list(value: Item | list[Item]) -> list[Item]:
    return value if isinstance(value, list) else [value]
