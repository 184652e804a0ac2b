"""What GAMPClassifier and GAMPRegressor share."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, check_array, check_random_state, check_X_y, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.cluster import DaskRows, delayed_row_blocks, is_dask_array
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse._runtime.progress import Progress
from bayes_sparse._runtime.threads import single_threaded_blas, thread_map
from bayes_sparse.estimators.glm import features
from bayes_sparse.estimators.glm.building import build_model, with_symbols
from bayes_sparse.estimators.glm.settings import check_selection, forced_columns
from bayes_sparse.estimators.glm.table import TableEncoding, is_table
from bayes_sparse.fitting.doubts import announce
from bayes_sparse.fitting.options import Options
from bayes_sparse.fitting.solve import solve
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.posterior.draws import as_sample
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.posterior.selection import COVERAGE, all_sets, select
from bayes_sparse.structure.data import Columns, group_codes
from bayes_sparse.structure.regression import Regression
from bayes_sparse.structure.training_set import ClusterTrainingSet, TrainingSet, gathered

if TYPE_CHECKING:
    from bayes_sparse.diagnostics.arviz_data import ArviZData

Item = TypeVar("Item")
LATTICE_DRAWS = 1000  # What stands for a posterior that is a mixture over hyperparameters.


class Task(NamedTuple):
    """What `fit` is to solve: one structure, or one for each class against the rest."""

    structures: list[Regression]
    prior: Prior
    likelihood: Likelihood
    centre: float = 0.0  # What is added to every score.


class GAMPEstimator(SelectorMixin, BaseEstimator):
    """Subclasses turn y into a `Task`, and the posteriors into predictions."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @property
    def credible_sets_(self) -> list[Array]:
        """Positions of features, of which each set holds an active one with probability 0.95."""
        check_is_fitted(self)
        inclusion = self._ranking()[0] * _as_list(self.prior_)[0].has_spike
        inclusion[self._forced()] = 0
        return all_sets(inclusion, self.shared_sets_)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The posterior by feature, in the units of X, with central intervals at this level.

        A category has a row for each level, and three or more classes a row for each class.
        `credible_set` is a position in `credible_sets_`. The last two columns are the sampler's
        Monte Carlo errors.
        """
        check_is_fitted(self)
        check_level(level)
        return features.summary(self, level)

    def transform(self, X: Any) -> Matrix:
        """The selected features. A table with categories or gaps stays a table."""
        check_is_fitted(self)
        if not is_table(X) or (
            all(t.kind in "biuf" for t in X.dtypes) and X.notna().all(axis=None)
        ):
            return super().transform(X)
        validate_data(self, X, skip_check_array=True, reset=False)
        return X.iloc[:, self.get_support()]

    def _checked(self, X: Any, y: Any, numeric: bool) -> tuple[Matrix, Array]:
        self.encoding_ = None
        if is_dask_array(X):
            delayed_row_blocks(X)
            validate_data(self, X, skip_check_array=True)
            y = check_array(np.asarray(y), ensure_2d=False, dtype=None, input_name="y")
            if len(y := column_or_1d(y)) != X.shape[0]:
                raise ValueError(f"X has {X.shape[0]} rows, but y has {len(y)}.")
            return X, y
        check = partial(validate_data, self)
        if is_table(X):
            validate_data(self, X, y, skip_check_array=True)
            self.encoding_ = TableEncoding.learn(X)
            X, check = self.encoding_.encode(X), partial(check_X_y, estimator=self)
        if sparse.issparse(X) and X.ndim == 2:  # Its declared shape may be far more than it stores.
            task = f"Fitting {X.shape[0]} × {X.shape[1]}"
            require_memory(20.0 * X.nnz + 400.0 * sum(X.shape), task, "Use fewer rows or columns.")
        dtype = [np.float64, np.float32] if sparse.issparse(X) else np.float64
        return check(X, y, accept_sparse="csr", dtype=dtype, y_numeric=numeric)

    def _forced(self) -> Array:
        names = getattr(self, "feature_names_in_", None)
        return forced_columns(self.always_include, self.n_features_in_, names)

    def _training_set(
        self, X: Matrix, outcomes: list[Array], weight: Array, groups: ArrayLike | None
    ) -> TrainingSet:
        forced = np.flatnonzero(np.isin(features.feature_of_column(self), self._forced()))
        # A table's columns never share a unit, however they are stored.
        standardize = True if self.encoding_ and self.standardize == "auto" else self.standardize
        codes = None if groups is None else group_codes(groups, len(weight))
        columns = Columns(standardize, self.fit_intercept, forced)
        given = (outcomes, weight, codes, columns, self.n_jobs)
        if is_dask_array(X) and self.engine == "gibbs":
            return replace(TrainingSet.of(gathered(X), *given), has_workers=True)
        return (ClusterTrainingSet if is_dask_array(X) else TrainingSet).of(X, *given)

    def _structures(
        self,
        data: TrainingSet,
        targets: list[Array],
        offset: Array,
        prior: Prior,
        likelihood: Likelihood,
        unit: float = 1.0,
    ) -> list[Regression]:
        if np.shape(prior.inclusion) not in ((), (self.n_features_in_,)) and not prior.stated:
            raise ValueError(
                "The prior's sparsity must be one number, or one for each of the "
                f"{self.n_features_in_} features of X."
            )
        count = len(targets) * likelihood.n_scores
        size = 100.0 * count * len(data.layout.columns)
        require_memory(size, f"Keeping {count} sets of weights", "Use fewer classes.")
        (prior, of_prior), (likelihood, of_likelihood) = (
            with_symbols(prior),
            with_symbols(likelihood),
        )
        stated, feature = of_prior + of_likelihood, features.feature_of_column(self)
        tuned = feature[data.layout.columns]
        tuned = tuned[~np.isin(tuned, self._forced())]
        model, hyperprior = build_model(
            data, tuned, prior, likelihood, self.mode == "max-sum", unit
        )
        names = getattr(self, "feature_names_in_", np.arange(self.n_features_in_))[feature]
        given = (model, hyperprior, stated if stated.size else None, names)
        return [Regression(data, target, offset, *given) for target in targets]

    def _options(self, calibrate: bool = False) -> Options:
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        limits = (self.tol, self.max_iter, seed, self.n_jobs)
        progress = Progress(bool(self.verbose))
        return Options(
            self.engine, self.backend, self.tuning, calibrate, *limits, progress=progress
        )

    def _solve(self, task: Task, options: Options) -> list[Posterior]:
        """Set the fitted attributes. Those by feature have a row for each class, or one."""
        if len(task.structures) > 1:
            options = replace(options, n_jobs=None)
        solved = thread_map(partial(solve, options=options), task.structures, self.n_jobs)
        layout = self.layout_ = task.structures[0].data.layout
        mean = features.by_column(self, [each.mean for each in solved])
        self.coef_, self.coef_std_, self.inclusion_probability_ = features.by_feature(
            self,
            mean,
            features.by_column(self, [each.deviation() for each in solved]),
            features.by_column(self, [each.inclusion for each in solved], in_units=False),
        )
        own = (
            np.hstack([each.mean[-task.likelihood.n_scores :] for each in solved])
            * layout.intercept
        )
        self.intercept_ = task.centre + own - mean[:, layout.columns] @ layout.centre
        feature = features.feature_of_column(self)
        self.feature_groups_ = _distinct([feature[g] for each in solved for g in each.groups])
        self.shared_sets_ = _distinct([feature[s] for each in solved for s in each.shared_sets])
        self.doubts_ = list(dict.fromkeys(doubt for each in solved for doubt in each.doubts))
        self.converged_ = all(each.converged for each in solved)
        self.n_iter_ = max(each.n_iter for each in solved)
        by_class = solved * task.likelihood.n_scores
        models = [each.model for each in by_class if each.model]
        self.prior_ = _one_or_each([task.prior.learned(model.prior) for model in models])
        self.likelihood_ = _one_or_each([model.likelihood for model in models])
        self.engine_ = _one_or_each([each.engine for each in by_class])
        self.history_ = _one_or_each([each.history for each in by_class])
        self.posteriors_ = [_as_saved(each, options.seed) for each in solved]
        announce(self.doubts_, self.converged_)
        return solved

    def _predicted(self, X: Any, predict: Callable[[Any, Matrix], Array]) -> Array:
        check_is_fitted(self)

        def whole(block: Matrix) -> Array:
            if is_table(block) or self.encoding_:
                validate_data(self, block, skip_check_array=True, reset=False)
                block = self.encoding_.encode(block) if self.encoding_ else block
                block = check_array(block, "csr", dtype=np.float64, input_name="X", estimator=self)
            else:
                block = validate_data(
                    self, block, accept_sparse="csr", dtype=np.float64, reset=False
                )
            with single_threaded_blas():
                return predict(self, block)

        return DaskRows(*delayed_row_blocks(X)).collect(whole) if is_dask_array(X) else whole(X)

    def _to_arviz(self, row: int, draws: int, seed: int) -> "ArviZData":
        from bayes_sparse.estimators.glm.checking import to_arviz

        check_is_fitted(self)
        return to_arviz(self, row, draws, seed)

    def _ranking(self) -> tuple[Array, Array]:
        """Each feature's inclusion probability and |mean| / deviation, over all classes."""
        strength = np.abs(self.coef_) / np.where(self.coef_std_ > 0, self.coef_std_, np.inf)
        return np.atleast_2d(self.inclusion_probability_).max(0), np.atleast_2d(strength).max(0)

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        check_selection(self.get_params(deep=False))
        inclusion, strength = self._ranking()
        before = _as_list(self.prior_)[0].inclusion * np.ones(self.n_features_in_)
        copies = np.concatenate([np.zeros(0, int), *self.feature_groups_])
        discounted = copies[inclusion[copies] < np.minimum(before[copies], COVERAGE)]
        rule = self.threshold, self.top_k, self.fdr
        return select(inclusion, strength, self.shared_sets_, discounted, *rule)


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")


def _as_saved(posterior: Posterior, seed: int) -> Posterior:
    """Without what a model file leaves out, so that a loaded estimator behaves as this one."""
    if posterior.lattice:
        posterior = replace(
            posterior, sample=as_sample(posterior, LATTICE_DRAWS, np.random.default_rng(seed))
        )
    return replace(posterior, model=None, held_out=None, calibration=None, lattice=None)


def _distinct(sets: list[Array]) -> list[Array]:
    return list({tuple(members): np.unique(members) for members in sets}.values())


def _one_or_each(values: list[Item]) -> Any:
    return values[0] if len(values) == 1 else values


def _as_list(value: Item | list[Item]) -> list[Item]:
    return value if isinstance(value, list) else [value]
