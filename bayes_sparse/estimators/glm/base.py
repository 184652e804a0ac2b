"""How the GAMP estimators check their input, and fit it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import Tags, check_array, check_random_state, check_X_y, column_or_1d
from sklearn.utils.validation import validate_data

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.clock import time_limit_doubts, timed_fit
from bayes_sparse._runtime.cluster import DaskRows, delayed_row_blocks, is_dask_array
from bayes_sparse._runtime.errors import UnsupportedModel, warn
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse._runtime.passes import passes_on
from bayes_sparse._runtime.progress import Progress
from bayes_sparse._runtime.settings import current_settings
from bayes_sparse._runtime.threads import single_threaded_blas, thread_map
from bayes_sparse._runtime.wording import announce, option
from bayes_sparse.estimators.censoring import check_not_follow_up
from bayes_sparse.estimators.glm.attributes import FittedAttributes
from bayes_sparse.estimators.glm.kinship import (
    by_name,
    checked_kinship,
    kinship_of_new_rows,
    row_names,
)
from bayes_sparse.estimators.glm.observations import row_weights, warn_of_copies
from bayes_sparse.features.curves import with_curves
from bayes_sparse.features.encoding import as_pandas, is_table
from bayes_sparse.features.factors import (
    Grouping,
    GroupingFactor,
    group_columns,
    group_table,
    learn_grouping,
    with_slopes,
)
from bayes_sparse.features.schema import Schema
from bayes_sparse.fitting.default_model import Assumptions, default_regression, scaled_as_wholes
from bayes_sparse.fitting.interactions import with_interactions
from bayes_sparse.fitting.options import Options
from bayes_sparse.fitting.policy.regression import gathers
from bayes_sparse.fitting.solve import solve
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.results.assembly import FitPlan, assemble, data_doubts
from bayes_sparse.results.fitted import Fitted
from bayes_sparse.structure.data import Columns
from bayes_sparse.structure.hyperparameters import Hyperparameters, Part
from bayes_sparse.structure.regression import Regression
from bayes_sparse.structure.training_set import (
    ClusterTrainingSet,
    TrainingSet,
    entries_on_cluster,
    gathered,
)

MOST_DENSE_ENTRIES = 10_000_000  # EP and JAX store the groups' indicators whole: 1 GB in EP.


@dataclass(eq=False, repr=False, kw_only=True)
class GAMPEstimator(FittedAttributes):
    """Subclasses turn X and y into a `FitPlan`, and choose what to predict.

    The fields are the options that they all take by keyword. `GAMPClassifier` describes them.
    """

    always_include: Any = None
    threshold: float = 0.5
    top_k: int | None = None
    fdr: float | None = None
    tol: float | None = None
    max_iter: int | None = None
    verbose: bool = False
    smooth: Any = None
    weighting: str = "auto"
    slopes: Any = None
    interactions: Any = None
    background: bool | str = "auto"

    # Under metadata routing, a search or a pipeline passes these on without being asked to.
    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__predict: ClassVar = {"groups": True}
    __metadata_request__score: ClassVar = {"groups": True}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _fit(self, *data: Any, kinship: Any = None) -> None:
        """The whole fit, under one clock. `data` are the arguments of the subclass's `_task`."""
        self.__dict__.pop("fitted_", None)  # A failure must not leave the last fit's answers.
        kin, related = tuple[str, ...](), {}
        if kinship is not None:
            kin = row_names(data[0])
            related["kinship"] = by_name(kinship, kin, kin)
        with timed_fit(), passes_on(self._threads(), self.backend):
            plan = self._task(*data, **related)
            options = self._options(self._calibrates(plan))
            each = replace(options, n_jobs=None) if len(plan.regressions) > 1 else options
            solved = thread_map(partial(solve, options=each), plan.regressions, options.n_jobs)
            fitted = self._assembled(plan, solved, options.seed, as_pandas(data[0]))
            self.fitted_ = replace(fitted, doubts=(*fitted.doubts, *time_limit_doubts()), kin=kin)
        announce(self.fitted_.doubts, self.fitted_.converged)

    def _assembled(self, plan: FitPlan, solved: list[Posterior], seed: int, X: Any) -> Fitted:
        return replace(assemble(plan, solved, seed), doubts=tuple(data_doubts(plan, solved, X)))

    def _calibrates(self, plan: FitPlan) -> bool:
        return False

    def _threads(self) -> int | None:
        return current_settings().n_jobs if self.n_jobs is None else self.n_jobs

    def _options(self, calibrate: bool = False) -> Options:
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        limits = (self.tol, self.max_iter, seed, self._threads())
        progress = Progress(bool(self.verbose))
        return Options(
            self.engine, self.backend, self.tuning, calibrate, *limits, progress=progress
        )

    def _checked(self, X: Any, y: Any, numeric: bool) -> tuple[Schema, Matrix, Array]:
        """The features of X, then X encoded, and y."""
        X, y = as_pandas(X), as_pandas(y)
        check_not_follow_up(X, y)
        if is_dask_array(X):
            delayed_row_blocks(X)
            validate_data(self, X, skip_check_array=True)
            y = check_array(np.asarray(y), ensure_2d=False, dtype=None, input_name="y")
            if len(y := column_or_1d(y)) != X.shape[0]:
                raise ValueError(f"X has {X.shape[0]} rows, but y has {len(y)}.")
            return self._schema(X), X, y
        if not is_table(X):
            X, y = validate_data(self, X, y, y_numeric=numeric, **_accepted(X))
            return self._schema(X), X, y
        validate_data(self, X, y, skip_check_array=True)
        schema = self._schema(X)
        X = schema.encode(X)
        X, y = check_X_y(X, y, y_numeric=numeric, estimator=self, **_accepted(X))
        assert schema.encoding
        warn_of_copies(schema.encoding, X, y)
        return schema, X, y

    def _schema(self, X: Matrix) -> Schema:
        return Schema.learn(X, getattr(self, "feature_names_in_", None), self.always_include)

    def _row_weights(self, sample_weight: ArrayLike | None, X: Matrix) -> Array:
        """A penalised optimum has no error bars, and weights its loss as other solvers do."""
        is_loss = self.mode == "max-sum" and self.weighting == "auto"
        return row_weights(sample_weight, X, "counts" if is_loss else self.weighting)

    def _training_set(
        self,
        schema: Schema,
        X: Matrix,
        outcomes: list[Array],
        weight: Array,
        groups: ArrayLike | None,
        has_kinship: bool = False,
        has_fixed_spread: bool = False,
        needs_rows: bool = False,
    ) -> tuple[Schema, TrainingSet]:
        """The schema with its curves and factors, and the rows with their columns."""
        for name in ("smooth", "slopes", "interactions"):
            if getattr(self, name) is not None and is_dask_array(X):
                raise UnsupportedModel(
                    f"{option(name)} needs X in memory, not a Dask array. Pass X.compute()."
                )
        if self.smooth is not None:
            schema = schema.with_curves(X, self.smooth, weight)
            X = with_curves(X, schema.curves)
        # A table's columns never share a unit, however they are stored.
        standardize = True if schema.encoding and self.standardize == "auto" else self.standardize
        columns = Columns(standardize, self.fit_intercept, schema.forced_columns)
        grouping = Grouping([], [], None, np.ones(len(weight)))
        if groups is not None:
            grouping = learn_grouping(groups, outcomes, weight, has_fixed_spread)
        if slopes := schema.slope_columns(self.slopes):
            if groups is None:
                raise ValueError(
                    f"{option('slopes')} gives each group a slope of its own, and there are no "
                    f"groups. Pass {option('groups')}, or leave it out."
                )
            grouping = with_slopes(grouping, X, slopes, weight)
        factors, codes, units, share = grouping
        self._require_room(factors, X)
        if self.mode != "max-sum":  # A penalised optimum claims no evidence.
            weight = weight * share
        if has_kinship:  # Rows that look alike may have different kin, and so are not merged.
            outcomes = [*outcomes, np.arange(len(weight))]
        given = (outcomes + codes, weight, units, columns)
        shape, stored = (len(weight), X.shape[1]), partial(entries_on_cluster, X)
        if is_dask_array(X) and gathers(self.engine, shape, needs_rows, stored):
            X = gathered(X)
        data = (ClusterTrainingSet if is_dask_array(X) else TrainingSet).of(X, *given)
        if factors:
            schema = replace(schema, factors=tuple(factors))
            data = data.with_indicators(group_columns(factors, codes, X), self.backend == "jax")
        candidates = schema.selectable(data.layout.columns)
        return schema, scaled_as_wholes(data, candidates) if standardize else data

    def _require_room(self, factors: list[GroupingFactor], X: Matrix) -> None:
        n_levels = sum(len(factor.levels) for factor in factors)
        is_large = n_levels > max(X.shape[1], MOST_DENSE_ENTRIES / X.shape[0])
        if is_large and (self.engine == "ep" or self.backend == "jax"):
            raise UnsupportedModel(
                f"The {n_levels:,} groups are too many for {option('engine', 'ep')} and "
                f"{option('backend', 'jax')}. Leave out those options."
            )

    def _regressions(
        self,
        schema: Schema,
        data: TrainingSet,
        targets: list[Array],
        offset: Array,
        prior: Prior,
        likelihood: Likelihood,
        unit: float = 1.0,
        kinship: Any = None,
    ) -> tuple[Schema, list[Regression]]:
        """The schema with its pairs, and a regression for each target."""
        prior = prior.for_features(schema.labels)
        count = len(targets) * likelihood.n_scores
        size = 100.0 * count * len(data.layout.columns)
        require_memory(size, f"Keeping {count} sets of weights", "Use fewer classes.")
        prior, of_prior = _with_stated_symbols(prior)
        likelihood, of_likelihood = _with_stated_symbols(likelihood)
        stated, max_sum = of_prior + of_likelihood, self.mode == "max-sum"
        background = self.background
        if max_sum or self.tuning != "auto":
            if background is True or kinship is not None:
                raise UnsupportedModel(
                    f"A background or a kinship needs {option('mode', 'sum-product')} and "
                    f"{option('tuning', 'auto')}."
                )
            background = False
        if kinship is not None:
            kinship = checked_kinship(kinship, data)
        assumptions = Assumptions(prior, likelihood, stated, unit, max_sum, background, kinship)

        def regressions(assumptions: Assumptions) -> list[Regression]:
            first = default_regression(schema, data, targets[0], offset, assumptions)
            return [replace(first, y=target) for target in targets]

        if self.interactions is not None:
            if data.is_summary:
                raise UnsupportedModel(
                    "Sums and z-scores say nothing of products of features. Leave out "
                    f"{option('interactions')}, or fit the rows."
                )
            additive = regressions(replace(assumptions, background=False, kinship=None))
            schema, data, odds = with_interactions(schema, data, additive, self.interactions)
            assumptions = replace(assumptions, pairs=odds)
        return schema, regressions(assumptions)

    def _encoded(self, X: Any) -> Matrix:
        """New rows, checked against those of the fit."""
        schema, X = self._fitted().schema, as_pandas(X)
        if not (is_table(X) or schema.encoding):
            return validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False)
        validate_data(self, X, skip_check_array=True, reset=False)
        return check_array(
            schema.encode(X), "csr", dtype=np.float64, input_name="X", estimator=self
        )

    def _predicted(
        self, X: Any, predict: Callable[..., Array], groups: Any, kinship: Any = None
    ) -> Array:
        """`predict` takes the fit, the encoded rows and their groups."""
        fitted = self._fitted()
        if kinship is not None:
            X = gathered(X) if is_dask_array(X) else X
            predict = partial(predict, kinship=kinship_of_new_rows(kinship, fitted, X))

        def of_block(block: Matrix, groups: Any) -> Array:
            block = self._encoded(block)
            with single_threaded_blas():
                return predict(fitted, block, groups)

        if not is_dask_array(X):
            return of_block(X, groups)
        rows = DaskRows(*delayed_row_blocks(X))
        if groups is None:
            return rows.collect(partial(of_block, groups=None))
        import dask

        table, shared = group_table(groups, rows.n_rows), dask.delayed(of_block, traverse=False)
        parts = (table[start:stop] for start, stop in pairwise(rows.bounds))
        return np.concatenate(dask.compute(*map(shared, rows.blocks, parts)))

    def _note_missing(self, offset: ArrayLike | None) -> None:
        if offset is None and self._fitted().response.has_offset:
            warn(
                "The model was fitted with an offset and none was given, so 0 is used: for counts, "
                f"an exposure of 1. Pass {option('offset')}.",
                UserWarning,
            )


def _with_stated_symbols(part: Part) -> tuple[Part, Hyperparameters]:
    if not part.stated:
        return part, Hyperparameters()
    from bayes_sparse.ppl.hyperprior import with_stated_symbols  # It loads JAX.

    return with_stated_symbols(part)


def _accepted(X: Any) -> dict[str, Any]:
    """The arguments of scikit-learn's check of X, which may copy it."""
    if not sparse.issparse(X):
        return {"accept_sparse": "csr", "dtype": np.float64}
    if X.ndim == 2:  # Its declared shape may be far more than it stores.
        task = f"Fitting {X.shape[0]} × {X.shape[1]}"
        require_memory(20.0 * X.nnz + 400.0 * sum(X.shape), task, "Use fewer rows or columns.")
    return {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}
