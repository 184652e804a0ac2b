"""What GAMPClassifier and GAMPRegressor share."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import check_array, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.cluster import DaskRows, delayed_row_blocks, is_dask_array
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse._runtime.threads import thread_map
from bayes_sparse.estimators.glm.building import build_model
from bayes_sparse.estimators.glm.settings import check_selection, forced_columns, read_model
from bayes_sparse.fitting.doubts import announce
from bayes_sparse.fitting.options import Options
from bayes_sparse.fitting.solve import solve
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.posterior.prediction import Member, NewRows
from bayes_sparse.posterior.selection import select
from bayes_sparse.structure.data import Columns, group_codes
from bayes_sparse.structure.structure import Structure
from bayes_sparse.structure.training_set import ClusterTrainingSet, TrainingSet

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
        self,
        X: Matrix,
        labels: Array,
        weight: Array,
        groups: ArrayLike | None,
        positives: list[int] | None = None,
        offset: float = 0.0,
        unit: float = 1.0,
    ) -> None:
        """Fit numbers about an offset, or each class in `positives` against the rest."""
        settings = self.get_params(deep=False)
        prior, likelihood = read_model(settings, positives is not None)
        if np.shape(prior.inclusion) not in ((), (X.shape[1],)):
            raise ValueError(
                f"The prior's sparsity must be one number, or one for each of the {X.shape[1]} "
                "features of X."
            )
        count, names = len(positives or [0]), getattr(self, "feature_names_in_", None)
        require_memory(
            100.0 * count * X.shape[1], f"Keeping {count} sets of weights", "Use fewer classes."
        )
        forced = forced_columns(self.always_include, X.shape[1], names)
        codes = None if groups is None else group_codes(groups, len(labels))
        kind = ClusterTrainingSet if is_dask_array(X) else TrainingSet
        data = kind.of(
            X, [labels], weight, codes, Columns(self.standardize, self.fit_intercept, forced)
        )
        if settings.get("class_weight") is not None:
            data = replace(data, needs_folds=True)
        model, hyperprior = build_model(
            data, prior, likelihood, self.mode == "max-sum", forced, unit
        )
        calibrate = settings.get("calibrate", False)
        options = Options(
            self.engine,
            self.backend,
            self.tuning,
            bool(prior.free) if calibrate == "auto" else calibrate,
            self.tol,
            self.max_iter,
            int(check_random_state(self.random_state).randint(2**31 - 1)),
            self.n_jobs if count == 1 else None,
        )
        y, offsets = labels[data.rows], np.full(len(data.rows), offset)
        targets = [y] if positives is None else [np.where(y == k, 1.0, -1.0) for k in positives]
        structures = [Structure(data, t, offsets, model, hyperprior, names=names) for t in targets]
        self.layout_ = data.layout
        self._describe(
            thread_map(partial(solve, options=options), structures, self.n_jobs), prior, offset
        )

    def _describe(self, posteriors: list[Posterior], prior: Prior, offset: float) -> None:
        layout = self.layout_
        kept = len(layout.columns)
        coef, spread, inclusion = np.zeros((3, len(posteriors), self.n_features_in_))
        for k, posterior in enumerate(posteriors):
            coef[k, layout.columns] = posterior.mean[:kept] / layout.scale
            spread[k, layout.columns] = posterior.deviation()[:kept] / layout.scale
            inclusion[k, layout.columns] = posterior.inclusion[:kept]
        self.coef_, self.coef_std_, self.inclusion_probability_ = coef, spread, inclusion
        centred = [offset + posterior.mean[kept:].sum() for posterior in posteriors]
        self.intercept_ = centred - coef[:, layout.columns] @ layout.centre
        groups = {tuple(group): group for posterior in posteriors for group in posterior.groups}
        self.feature_groups_ = list(groups.values())
        self.doubts_ = list(dict.fromkeys(doubt for each in posteriors for doubt in each.doubts))
        self.posteriors_ = posteriors
        self.converged_ = all(posterior.converged for posterior in posteriors)
        self.n_iter_ = max(posterior.n_iter for posterior in posteriors)
        models = [posterior.model for posterior in posteriors if posterior.model]
        self.prior_ = _one_or_each([prior.fill(**vars(model.prior)) for model in models])
        self.likelihood_ = _one_or_each([model.likelihood for model in models])
        self.engine_ = _one_or_each([posterior.engine for posterior in posteriors])
        self.history_ = _one_or_each([posterior.history for posterior in posteriors])
        announce(self.doubts_, self.converged_)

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
        check_selection(self.get_params(deep=False))
        return select(*self._ranking(), self.feature_groups_, self.threshold, self.top_k, self.fdr)


def _one_or_each(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values
