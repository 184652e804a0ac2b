"""What GAMPClassifier and GAMPRegressor share."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import Tags, check_array, check_random_state, check_X_y, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.clock import time_limit_doubts, timed_fit
from bayes_sparse._runtime.cluster import DaskRows, delayed_row_blocks, is_dask_array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse._runtime.progress import Progress
from bayes_sparse._runtime.settings import current_settings
from bayes_sparse._runtime.threads import single_threaded_blas, thread_map
from bayes_sparse._runtime.wording import Doubt, announce
from bayes_sparse.estimators.censoring import check_not_follow_up
from bayes_sparse.estimators.glm import features, grouping, scales, smoothing
from bayes_sparse.estimators.glm.building import build_model, with_symbols
from bayes_sparse.estimators.glm.curvature import curvature_doubts, curved_features
from bayes_sparse.estimators.glm.curves import Curve, with_curves
from bayes_sparse.estimators.glm.discoveries import discovery_probabilities
from bayes_sparse.estimators.glm.factors import Factor, group_table, indicators
from bayes_sparse.estimators.glm.observations import variation_doubts, warn_of_copies, weight_doubts
from bayes_sparse.estimators.glm.ratios import ratio_table
from bayes_sparse.estimators.glm.selecting import Selector
from bayes_sparse.estimators.glm.subjects import subject_doubts
from bayes_sparse.estimators.glm.terms import CURVE, LEVEL, Terms, feature_names, linear_part
from bayes_sparse.estimators.glm.training_range import TrainingRange, training_range
from bayes_sparse.features.encoding import TableEncoding, is_table
from bayes_sparse.fitting.options import Options
from bayes_sparse.fitting.solve import solve
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.posterior.draws import as_sample
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.posterior.selection import COVERAGE
from bayes_sparse.structure.data import Columns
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
    weight_doubts: tuple[str, ...] = ()


class GAMPEstimator(Selector):
    """Subclasses turn y into a `Task`, and the posteriors into predictions."""

    curves_: list[Curve] | None
    curve_probability_: Array | None
    factors_: list[Factor] | None
    training_range_: TrainingRange | None

    # Under metadata routing, `groups` that are meant for another step must not be an error here.
    __metadata_request__predict: ClassVar = {"groups": True}
    __metadata_request__score: ClassVar = {"groups": True}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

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
        check_is_fitted(self)
        check_level(level)
        if ratios:
            name, contrasts, classes = self._ratio_kind(positive)
            self._warn_if_unchecked()
            table = ratio_table(self, name, level, reference or {}, contrasts, classes)
        elif reference is not None or positive is not None:
            raise ValueError("reference and positive are for a table of ratios. Pass ratios=True.")
        else:
            table = features.summary(linear_part(self), level)
        return grouping.with_scale_columns(self, smoothing.with_curve_columns(self, table))

    def group_summary(self, level: float = 0.95) -> pd.DataFrame:
        """For each column of `groups`, the standard deviation of its groups' intercepts."""
        check_is_fitted(self)
        check_level(level)
        return grouping.scale_table(self, level)

    @property
    def group_intercepts_(self) -> dict[str, pd.DataFrame]:
        """For each column of `groups`, each group's shift from `intercept_`: its mean and sd."""
        check_is_fitted(self)
        return grouping.intercepts(self)

    def curve(self, feature: object, level: float = 0.95, *, label: object = None) -> pd.DataFrame:
        """What a numeric feature adds to the score over its training range, with a central band.

        The effect is measured from its average over the training rows. With three or more
        classes, `label` says whose score is meant.
        """
        check_is_fitted(self)
        check_level(level)
        return smoothing.effect_along(self, feature, level, self._row_of(label))

    def _checked(self, X: Any, y: Any, numeric: bool) -> tuple[Matrix, Array]:
        self.encoding_ = self.curves_ = self.factors_ = None
        check_not_follow_up(X, y)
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
        X, y = check(X, y, accept_sparse="csr", dtype=dtype, y_numeric=numeric)
        if self.encoding_:
            warn_of_copies(self.encoding_, X, y)
        return X, y

    def _threads(self) -> int | None:
        return current_settings().n_jobs if self.n_jobs is None else self.n_jobs

    def _row_of(self, label: object) -> int:
        """Which row of the attributes by feature describes this class."""
        return 0

    def _ratio_kind(self, positive: object) -> tuple[str, Array, Array | None]:
        """The name of exp(weight), then the last two arguments of `ratio_table`."""
        raise UnsupportedModel(f"The weights of {type(self).__name__} are not logs of ratios.")

    def _training_set(
        self, X: Matrix, outcomes: list[Array], weight: Array, groups: ArrayLike | None
    ) -> TrainingSet:
        self.curves_ = smoothing.learn_curves(self, X, weight)
        X = with_curves(X, self.curves_)
        # A table's columns never share a unit, however they are stored.
        standardize = True if self.encoding_ and self.standardize == "auto" else self.standardize
        columns = Columns(standardize, self.fit_intercept, self._forced_columns())
        factors, codes, units, share = grouping.of_training_rows(self, groups, X, outcomes, weight)
        given = (outcomes + codes, weight * share, units, columns, self._threads())
        if is_dask_array(X) and self.engine == "gibbs":
            X = gathered(X)
        data = (ClusterTrainingSet if is_dask_array(X) else TrainingSet).of(X, *given)
        if factors:
            self.factors_ = factors
            data = data.with_indicators(indicators(factors, codes), self.backend == "jax")
        wholes = self._tuned_terms(data.layout).of_kinds(LEVEL, CURVE)
        return scales.scaled_as_wholes(data, wholes) if wholes and standardize else data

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
        learns_scale = prior.slab.free and not (prior.stated or likelihood.stated)
        (prior, of_prior), (likelihood, of_likelihood) = (
            with_symbols(prior),
            with_symbols(likelihood),
        )
        stated, tuned = of_prior + of_likelihood, self._tuned_terms(data.layout)
        names, is_point = feature_names(self)[Terms.of(self).feature], self.mode == "max-sum"

        def built(data: TrainingSet) -> list[Regression]:
            n_levels = [len(factor.levels) for factor in self.factors_ or ()]
            parts = (prior, likelihood, is_point, unit, n_levels)
            model, hyperprior = build_model(data, tuned, *parts)
            given = (model, hyperprior, stated if stated.size else None, names)
            return [Regression(data, target, offset, *given) for target in targets]

        if learns_scale and not is_point and (wholes := tuned.of_kinds(LEVEL, CURVE)):
            data = scales.with_own_scales(built(data), wholes, self._threads())
        return built(data)

    def _weight_doubts(self, weight: Array) -> tuple[str, ...]:
        """A penalised optimum has no error bars for the weights' total to distort."""
        return () if self.mode == "max-sum" else tuple(weight_doubts(weight, self.weighting))

    def _options(self, calibrate: bool = False) -> Options:
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        limits = (self.tol, self.max_iter, seed, self._threads())
        progress = Progress(bool(self.verbose))
        return Options(
            self.engine, self.backend, self.tuning, calibrate, *limits, progress=progress
        )

    def _fit(self, *data: Any) -> None:
        """The whole fit, under one clock. `data` are the arguments of the subclass's `_task`."""
        with timed_fit():
            task = self._task(*data)
            options = self._options(self._calibrates(task))
            each = replace(options, n_jobs=None) if len(task.structures) > 1 else options
            solved = thread_map(partial(solve, options=each), task.structures, options.n_jobs)
            self._keep(task, solved, options.seed)
            self.doubts_ = self._doubts(task, solved, data[0])
        announce(map(Doubt.verbatim, self.doubts_), self.converged_)

    def _calibrates(self, task: Task) -> bool:
        return False

    def _doubts(self, task: Task, solved: list[Posterior], X: Any = None) -> list[str]:
        first, doubts = task.structures[0], [str(doubt) for each in solved for doubt in each.doubts]
        doubts = [*variation_doubts(first), *task.weight_doubts, *doubts]
        is_testable = self.mode != "max-sum" and not (task.weight_doubts or first.data.on_cluster)
        if is_testable and not (sparse.issparse(X) or first.data.is_summary):
            with single_threaded_blas():
                curved = list(map(partial(curved_features, self), task.structures, solved))
            # Related rows make any feature that they share look curved.
            doubts += subject_doubts(self, X, first, solved[0]) or curvature_doubts(
                self, np.concatenate(curved).tolist()
            )
        return list(dict.fromkeys([*doubts, *map(str, time_limit_doubts())]))

    def _keep(self, task: Task, solved: list[Posterior], seed: int) -> None:
        """Set the fitted attributes. Those by feature have a row for each class, or one."""
        self.layout_ = task.structures[0].data.layout
        self.posteriors_ = [_as_saved(each, seed) for each in solved]
        lines = linear_part(self)
        layout, of_lines = lines.layout_, lines.posteriors_
        mean = features.by_column(lines, [each.mean for each in of_lines])
        self.coef_, self.coef_std_, self.inclusion_probability_ = features.by_feature(
            lines,
            mean,
            features.by_column(lines, [each.deviation() for each in of_lines]),
            features.by_column(lines, [each.inclusion for each in of_lines], in_units=False),
        )
        smoothing.count_curves_in(self)
        self.group_scale_ = grouping.mean_scales(self, solved)
        self.discovery_probability_ = discovery_probabilities(self, task.structures, solved)
        self.training_range_ = training_range(self, task.structures[0].data)
        self.is_legacy_ = False  # A model from an older file predicts as its release did.
        own = (
            np.hstack([each.mean[-task.likelihood.n_scores :] for each in solved])
            * layout.intercept
        )
        self.intercept_ = task.centre + own - mean[:, layout.columns] @ layout.centre
        feature = Terms.of(self).feature
        self.feature_groups_ = _distinct([feature[g] for each in solved for g in each.groups])
        self.shared_sets_ = _distinct([feature[s] for each in solved for s in each.shared_sets])
        if self.curves_:  # A feature that is sure to be in, by either term, is a set by itself.
            inclusion = self._ranking()[0]
            self.shared_sets_ = [s for s in self.shared_sets_ if inclusion[s].max() < COVERAGE]
        self.converged_ = all(each.converged for each in solved)
        self.n_iter_ = max(each.convergence.iterations for each in solved)
        by_class = solved * task.likelihood.n_scores
        models = [each.model for each in by_class if each.model]
        self.prior_ = _one_or_each([task.prior.learned(model.prior) for model in models])
        self.likelihood_ = _one_or_each([model.likelihood for model in models])
        self.engine_ = _one_or_each([each.engine for each in by_class])
        self.history_ = _one_or_each([each.convergence.history for each in by_class])

    def _predicted(self, X: Any, predict: Callable[..., Array], groups: Any = None) -> Array:
        """`predict` takes the fit, the checked rows and, if there are any, their groups."""
        check_is_fitted(self)

        def whole(block: Matrix, groups: Any) -> Array:
            if is_table(block) or self.encoding_:
                validate_data(self, block, skip_check_array=True, reset=False)
                block = self.encoding_.encode(block) if self.encoding_ else block
                block = check_array(block, "csr", dtype=np.float64, input_name="X", estimator=self)
            else:
                block = validate_data(
                    self, block, accept_sparse="csr", dtype=np.float64, reset=False
                )
            with single_threaded_blas():
                return predict(self, block) if groups is None else predict(self, block, groups)

        if not is_dask_array(X):
            return whole(X, groups)
        rows = DaskRows(*delayed_row_blocks(X))
        if groups is None:
            return rows.collect(partial(whole, groups=None))
        import dask

        table, shared = group_table(groups, rows.n_rows), dask.delayed(whole, traverse=False)
        parts = (table[start:stop] for start, stop in pairwise(rows.bounds))
        return np.concatenate(dask.compute(*map(shared, rows.blocks, parts)))

    def _to_arviz(self, row: int, draws: int, seed: int) -> "ArviZData":
        from bayes_sparse.estimators.glm.checking import to_arviz

        check_is_fitted(self)
        return to_arviz(self, row, draws, seed)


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
