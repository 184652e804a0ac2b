"""The attributes, tables and selection of a GAMP estimator, which are all read from `fitted_`."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.estimators.glm.settings import check_level, check_selection
from bayes_sparse.features.encoding import as_pandas, is_table
from bayes_sparse.results import selection, tables
from bayes_sparse.results.fitted import Fitted
from bayes_sparse.results.ratios import ratio_table


def attribute(read: Callable[[Fitted], Any]) -> Any:
    """A property that is read from the fit. Before there is one, it is no attribute."""
    return property(lambda estimator: read(estimator._fitted()))


def _by_score(read: Callable[[Fitted], Array | None]) -> Any:
    """A classifier has a row for each score, even if there is one. The others have that row."""

    def shaped(fitted: Fitted) -> Array | None:
        rows = read(fitted)
        return rows[0] if rows is not None and fitted.response.classes is None else rows

    return attribute(shaped)


def _by_class(read: Callable[[Fitted], Any]) -> Any:
    """`read` gives a value for each posterior. A joint model's stands for each of its classes."""

    def shaped(fitted: Fitted) -> Any:
        values, count = list(read(fitted)), fitted.response.n_scores
        return values[0] if count == 1 else values * (count // len(values))

    return attribute(shaped)


class FittedAttributes(SelectorMixin, BaseEstimator):
    fitted_: Fitted

    coef_ = _by_score(lambda fitted: fitted.weights.mean)
    coef_std_ = _by_score(lambda fitted: fitted.weights.deviation)
    inclusion_probability_ = _by_score(lambda fitted: fitted.weights.inclusion)
    curve_probability_ = _by_score(lambda fitted: fitted.weights.curve_probability)
    intercept_ = _by_score(lambda fitted: fitted.intercept)
    discovery_probability_ = attribute(lambda fitted: fitted.discovery)
    feature_groups_ = attribute(selection.feature_groups)
    background_share_ = attribute(lambda fitted: fitted.background_share)
    background_share_interval_ = attribute(lambda fitted: fitted.background_share_interval)
    group_scale_ = attribute(lambda fitted: fitted.group_scale)
    group_intercepts_ = attribute(tables.group_intercepts)
    encoding_ = attribute(lambda fitted: fitted.schema.encoding)
    prior_ = _by_class(lambda fitted: fitted.priors)
    likelihood_ = _by_class(lambda fitted: [model.likelihood for model in fitted.models])
    engine_ = _by_class(lambda fitted: [each.engine for each in fitted.posteriors])
    history_ = _by_class(lambda fitted: [each.convergence.history for each in fitted.posteriors])
    n_iter_ = attribute(lambda fitted: max(p.convergence.iterations for p in fitted.posteriors))
    converged_ = attribute(lambda fitted: fitted.converged)
    doubts_ = attribute(lambda fitted: list(map(str, fitted.doubts)))

    @property
    def credible_sets_(self) -> list[Array]:
        """Positions of features, of which each set holds an active one with probability 0.95."""
        self._warn_if_unchecked()
        return selection.credible_sets(self._fitted())

    def summary(
        self,
        level: float = 0.95,
        *,
        ratios: bool = False,
        reference: Mapping[Any, Any] | None = None,
        positive: object = None,
    ) -> pd.DataFrame:
        """The posterior by feature, in the units of X, with central intervals at this level.

        A category has a row for each level, and three or more classes a row for each class.
        `credible_set` is a position in `credible_sets_`. The last two columns are the sampler's
        Monte Carlo errors, and after them a fit with `groups` gives the groups' scale.

        With `ratios`, the table has odds or rate ratios, also given that the feature is in.
        `reference` maps a category to the level that its others are compared with, by default its
        first. `positive` is the one of two classes whose odds are meant, by default the second.
        """
        check_level(level)
        if ratios:
            table = ratio_table(self._fitted(), level, reference or {}, positive)
        elif reference is not None or positive is not None:
            raise ValueError("reference and positive are for a table of ratios. Pass ratios=True.")
        else:
            table = tables.summary(self._fitted(), level)
        self._warn_if_unchecked()
        return table

    def group_summary(self, level: float = 0.95) -> pd.DataFrame:
        """For each column of `groups`, the standard deviation of its groups' intercepts.

        With `slopes`, a row such as "dose|patient" gives that of the groups' slopes.
        """
        check_level(level)
        return tables.group_summary(self._fitted(), level)

    def curve(self, feature: object, level: float = 0.95, *, label: object = None) -> pd.DataFrame:
        """What a numeric feature adds to the score over its training range, with a central band.

        The effect is measured from its average over the training rows. With three or more
        classes, `label` says whose score is meant.
        """
        check_level(level)
        return tables.curve(self._fitted(), feature, level, label)

    def transform(self, X: Any) -> Matrix:
        """The selected features. A table with categories or gaps stays a table."""
        check_is_fitted(self)
        given, X = X, as_pandas(X)
        if not is_table(X) or (
            all(t.kind in "biuf" for t in X.dtypes) and X.notna().all(axis=None)
        ):
            return super().transform(given)
        validate_data(self, X, skip_check_array=True, reset=False)
        return X.iloc[:, self.get_support()]

    def _get_support_mask(self) -> Array:
        check_selection(self.get_params(deep=False))
        self._warn_if_unchecked()
        return selection.support(self._fitted(), self.threshold, self.top_k, self.fdr)

    def _warn_if_unchecked(self) -> None:
        """Those who only predict, or who chose the engine, are not told."""
        if self.engine == "auto":
            selection.warn_if_unchecked(self._fitted())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fitted_")

    def _fitted(self) -> Fitted:
        check_is_fitted(self)
        return self.fitted_
