"""What GAMPClassifier and GAMPRegressor share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import check_array, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.cluster import DaskRows, delayed_row_blocks, is_dask_array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse._runtime.threads import single_threaded_blas, thread_map
from bayes_sparse.estimators.glm import settings as gamp_settings
from bayes_sparse.fitting import doubts as gamp_doubts
from bayes_sparse.fitting.target import Outcome, Recipe
from bayes_sparse.fitting.training_set import (
    DaskTrainingSet,
    LocalTrainingSet,
    Options,
    Target,
)
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.posterior.prediction import Member, NewRows
from bayes_sparse.posterior.selection import Neighbours, select
from bayes_sparse.structure.data import group_codes

PREDICTED_ENTRIES = 4_000_000  # Rows are predicted in batches of about this many numbers.


class GAMPEstimator(SelectorMixin, BaseEstimator):
    """Subclasses turn y into targets, and the posteriors into predictions."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _check_training_data(self, X: Any, y: Any, numeric: bool) -> tuple[Any, Array]:
        if is_dask_array(X):
            delayed_row_blocks(X)
            validate_data(self, X, skip_check_array=True)
            y = column_or_1d(
                check_array(np.asarray(y), ensure_2d=False, dtype=None, input_name="y")
            )
            if len(y) != X.shape[0]:
                raise ValueError(f"X has {X.shape[0]} rows, but y has {len(y)}.")
            return X, y
        if sparse.issparse(X) and X.ndim == 2:  # Its declared shape may be far more than it stores.
            task = f"Fitting {X.shape[0]} × {X.shape[1]}"
            require_memory(20.0 * X.nnz + 400.0 * sum(X.shape), task, "Use fewer rows or columns.")
        dtype = [np.float64, np.float32] if sparse.issparse(X) else np.float64
        return validate_data(self, X, y, accept_sparse="csr", dtype=dtype, y_numeric=numeric)

    def _fit(
        self, X: Any, labels: Array, weight: Array, groups: Any, targets: list[Target], unit: float
    ) -> list[Outcome]:
        """Fit each target, and set the attributes that have a row for each."""
        settings = self.get_params(deep=False)
        binary = targets[0].positive is not None
        prior, likelihood = gamp_settings.read_model(settings, binary)
        if np.shape(getattr(prior, "sparsity", 1.0)) not in ((), (X.shape[1],)):
            raise ValueError(
                f"The prior's sparsity must be one number, or one for each of the {X.shape[1]} "
                "features of X."
            )
        max_sum = self.mode == "max-sum"
        calibrates = settings.get("calibrate", False)
        if calibrates == "auto":
            calibrates = bool(prior.free)
        recipe = Recipe(
            prior, likelihood, max_sum, self.tuning, calibrates, unit, self.tol, self.max_iter
        )
        names = getattr(self, "feature_names_in_", None)
        options = Options(
            self.standardize,
            self.fit_intercept,
            gamp_settings.forced_columns(self.always_include, X.shape[1], names),
            "gamp" if max_sum else self.engine,
            self.backend,
            int(check_random_state(self.random_state).randint(2**31 - 1)),
            likelihood.smooth or not max_sum,
            settings.get("class_weight") is not None,
            bool(likelihood.free),
        )
        size = 100.0 * len(targets) * X.shape[1]
        require_memory(size, f"Keeping {len(targets)} sets of weights", "Use fewer classes.")
        with single_threaded_blas():
            data = self._training_set(X, labels, weight, groups, options)
            inner = self.n_jobs if len(targets) == 1 else None
            outcomes = thread_map(lambda t: recipe.fit(data, t, inner), targets, self.n_jobs)
            self._describe(outcomes, data, targets)
        return outcomes

    def _training_set(
        self, X: Any, labels: Array, weight: Array, groups: Any, options: Options
    ) -> Any:
        if not is_dask_array(X):
            codes = None if groups is None else group_codes(groups, len(labels))
            return LocalTrainingSet(X, labels, weight, codes, options)
        if (
            groups is not None
            or self.tuning == "cv"
            or (self.engine, self.backend)
            not in (
                ("auto", "numba"),
                ("gamp", "numba"),
            )
        ):
            raise UnsupportedModel(
                "A Dask array cannot be used with groups, tuning='cv', engine='ep' or "
                "backend='jax'. Leave those out, or pass X.compute()."
            )
        return DaskTrainingSet(X, labels, weight, options)

    def _describe(self, outcomes: list[Outcome], data: Any, targets: list[Target]) -> None:
        layout = self.layout_ = data.layout
        posteriors = [outcome.posterior for outcome in outcomes]
        kept = len(layout.columns)
        coef, spread, inclusion = np.zeros((3, len(posteriors), self.n_features_in_))
        for k, posterior in enumerate(posteriors):
            coef[k, layout.columns] = posterior.mean[:kept] / layout.scale
            spread[k, layout.columns] = posterior.deviation()[:kept] / layout.scale
            inclusion[k, layout.columns] = posterior.inclusion[:kept]
        self.coef_, self.coef_std_, self.inclusion_probability_ = coef, spread, inclusion
        self.intercept_ = np.array(
            [
                target.offset + posterior.mean[kept:].sum() - row[layout.columns] @ layout.centre
                for target, posterior, row in zip(targets, posteriors, coef, strict=True)
            ]
        )
        neighbours = Neighbours.of(data.sample, *self._ranking())
        self.feature_groups_ = neighbours.groups(inclusion.max(axis=0))
        doubts = [doubt for posterior in posteriors for doubt in posterior.doubts]
        if self.mode == "sum-product":
            names = getattr(self, "feature_names_in_", None)
            doubts += gamp_doubts.of_correlation(neighbours, posteriors, self.engine, data.sample)
            doubts += gamp_doubts.of_duplicates(neighbours, inclusion.max(axis=0), names)
        self.doubts_ = list(dict.fromkeys(doubts))
        self.posteriors_ = posteriors
        self.converged_ = all(posterior.converged for posterior in posteriors)
        self.n_iter_ = max(posterior.n_iter for posterior in posteriors)
        self.prior_ = _one_or_each([outcome.prior for outcome in outcomes])
        self.likelihood_ = _one_or_each([outcome.likelihood for outcome in outcomes])
        self.engine_ = _one_or_each([posterior.engine for posterior in posteriors])
        self.history_ = _one_or_each([posterior.history for posterior in posteriors])
        gamp_doubts.announce(self.doubts_, self.converged_)

    def _by_batches(self, X: Any, predict: Callable[[NewRows], Array]) -> Array:
        check_is_fitted(self)

        def whole(block: Matrix) -> Array:
            block = validate_data(self, block, accept_sparse="csr", dtype=np.float64, reset=False)
            rank = max(len(p.covariance.signs) if p.covariance else 1 for p in self.posteriors_)
            stored = block.nnz if sparse.issparse(block) else block.size
            size = max(1, int(PREDICTED_ENTRIES / (stored / block.shape[0] + rank)))
            with np.errstate(all="ignore"):
                parts = [
                    predict(NewRows(block[first : first + size], self.layout_))
                    for first in range(0, block.shape[0], size)
                ]
            result = np.concatenate(parts)
            if not np.isfinite(result).all():
                raise ValueError(
                    f"Row {np.argwhere(~np.isfinite(result))[0, 0]} of X is so far from the "
                    "training data that its score overflows. Check its units."
                )
            return result

        return DaskRows(*delayed_row_blocks(X)).collect(whole) if is_dask_array(X) else whole(X)

    def _target(self, k: int) -> Any:
        from bayes_sparse.estimators.glm.checking import FittedTarget

        check_is_fitted(self)
        return FittedTarget(self, k)

    def _member(self, posterior: Posterior) -> Member:
        variance = posterior.variance * (self.mode == "sum-product")
        return Member(posterior.mean, variance, posterior.covariance)

    def _ranking(self) -> tuple[Array, Array]:
        """Each feature's inclusion probability and |mean| / deviation, over all classes."""
        strength = np.abs(self.coef_) / np.where(self.coef_std_ > 0, self.coef_std_, np.inf)
        return np.atleast_2d(self.inclusion_probability_).max(0), np.atleast_2d(strength).max(0)

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        gamp_settings.check_selection(self.get_params(deep=False))
        return select(*self._ranking(), self.feature_groups_, self.threshold, self.top_k, self.fdr)


def _one_or_each(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values
