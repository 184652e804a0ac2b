"""Sparse Bayesian linear regression and feature selection."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.clock import timed_fit
from bayes_sparse._runtime.errors import UnsupportedModel, warn
from bayes_sparse._runtime.threads import single_threaded_blas
from bayes_sparse._runtime.wording import option
from bayes_sparse.estimators.glm.base import GAMPEstimator
from bayes_sparse.estimators.glm.observations import row_weights
from bayes_sparse.estimators.glm.settings import check_level, read_model
from bayes_sparse.estimators.glm.summaries import Summary
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.results import prediction
from bayes_sparse.results.assembly import FitPlan
from bayes_sparse.results.fitted import Response

if TYPE_CHECKING:
    from bayes_sparse.diagnostics.arviz_data import ArviZData
    from bayes_sparse.diagnostics.report import Report


@dataclass(eq=False, repr=False)
class GAMPRegressor(RegressorMixin, GAMPEstimator):
    """Linear regression with a sparse prior, which tunes itself and selects features.

    The parameters and attributes are those of `GAMPClassifier`, except that `coef_` has shape
    (n_features,), `intercept_` is a number, and the likelihood is "gaussian", "student-t", or for
    counts "poisson" or "negative-binomial". The score of a count is the log of its mean.
    """

    prior: str | Prior = "bernoulli-gaussian"
    likelihood: str | Likelihood = "gaussian"
    mode: str = "sum-product"
    tuning: str = "auto"
    engine: str = "auto"
    fit_intercept: bool = True
    standardize: bool | str = "auto"
    n_jobs: int | None = None
    random_state: Any = 0
    _: KW_ONLY
    backend: str = "numba"

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> Self:
        """Fit to an array, a DataFrame, a sparse matrix or a Dask array.

        With `groups`, each group has an intercept, and tuning="loo" and "cv" hold out whole
        groups. `offset` is added to each row's score: for counts, the log of its exposure.
        """
        self._fit(X, y, sample_weight, offset, groups)
        return self

    def fit_statistics(self, XtX: Any, Xty: ArrayLike, yty: float, n: int) -> Self:
        """Fit to the sums of n rows whose columns, and whose y, were centred.

        The posterior is that of `fit` on those rows, so `predict` takes and gives centred values.
        A DataFrame or a Series gives the features their names.
        """
        return self._fit_summary(partial(Summary.of_statistics, XtX, Xty, yty, n))

    def fit_z_scores(self, z: ArrayLike, correlation: Any, n: int) -> Self:
        """Fit to each feature's own z-score in a study of n people, and their signed correlations.

        The weights are those of standardised features, in deviations of the trait. A warning names
        the features whose z-scores disagree with the correlations.
        """
        return self._fit_summary(partial(Summary.of_z_scores, z, correlation, n))

    def _fit_summary(self, summarise: Callable[[], Summary]) -> Self:
        likelihood = read_model(self.get_params(deep=False), classifies=False)[1]
        if likelihood.noise_precision is None or self.smooth or self.tuning in ("loo", "cv"):
            raise UnsupportedModel(
                "Sums and z-scores hold all that the rows say only about lines with Gaussian "
                f"noise. Use {option('likelihood', 'gaussian')} and {option('tuning', 'auto')} "
                f"without {option('smooth')}, or fit the rows."
            )
        with timed_fit():
            with single_threaded_blas():
                summary = summarise()
            self._fit(summary.X, summary.y, None, None, None, summary)
        return self

    def _task(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        offset: ArrayLike | None,
        groups: ArrayLike | None = None,
        summary: Summary | None = None,
    ) -> FitPlan:
        schema, X, y = self._checked(X, y, numeric=True)
        y, weight = y.astype(float), row_weights(sample_weight, len(y), self.weighting)
        if (largest := np.abs(y).max()) > 1e50 or 0 < largest < 1e-50:
            raise ValueError(f"y has values of about {largest:.0e}, too extreme to fit. Rescale y.")
        prior, likelihood = read_model(self.get_params(deep=False), classifies=False)
        likelihood.check(y)
        shift = _checked_offset(offset, len(y))
        schema, data = self._training_set(
            schema, X, [y, shift], weight * (summary.weight if summary else 1), groups
        )
        data = replace(data, is_summary=True) if summary else data
        y, shift = y[data.rows], shift[data.rows]
        centre, unit = likelihood.centre_and_unit(y, data.weight, shift)
        if not self.fit_intercept:
            centre, unit = 0.0, float(np.hypot(centre, unit))
        unit = max(unit, 1e-10 * abs(centre)) or 1.0
        response = Response(centre=float(centre), unit=float(unit), has_offset=bool(shift.any()))
        structures = self._regressions(schema, data, [y], centre + shift, prior, likelihood, unit)
        doubts = summary.doubts if summary else self._weight_doubts(weight)
        return FitPlan(schema, response, structures, prior, likelihood, doubts)

    def predict(
        self,
        X: Any,
        return_std: bool = False,
        offset: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Array | tuple[Array, Array]:
        """The predictive mean and, if asked, its standard deviation, noise included.

        A row of a group that fit saw uses that group's intercept. Any other is of a new group.
        """
        mean, deviation = prediction.outcome_moments(
            self._fitted(), *self._scores(X, offset, groups)
        )
        return (mean, deviation) if return_std else mean

    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        offset: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Array:
        """Central predictive limits, of shape (n_samples, 2). For counts they are whole numbers."""
        check_level(level)
        return prediction.interval(self._fitted(), *self._scores(X, offset, groups), level)

    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> float:
        """R² of the predictive mean."""
        mean = self.predict(X, offset=offset, groups=groups)
        return r2_score(y, mean, sample_weight=sample_weight)

    def to_arviz(self, draws: int = 1000, seed: int = 0) -> "ArviZData":
        """One chain of draws from the posterior, in the units of X, as ArviZ data."""
        return self._to_arviz(draws, seed)

    def validate(
        self,
        X: Any,
        y: ArrayLike,
        *,
        max_features: int = 50,
        max_rows: int = 600,
        seed: int = 0,
        draws: int | None = None,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> "Report":
        """Check the fitted posterior against MCMC, as `GAMPClassifier.validate` does."""
        self._note_missing(offset)
        data = (X, y, sample_weight, offset, groups)
        return self._validate(data, (max_rows, max_features), seed, draws)

    def _scores(
        self, X: Any, offset: ArrayLike | None, groups: ArrayLike | None
    ) -> tuple[Array, Array]:
        scores = self._predicted(X, prediction.scores, groups)
        self._note_missing(offset)
        return scores, _checked_offset(offset, len(scores))

    def _note_missing(self, offset: ArrayLike | None) -> None:
        if offset is None and self._fitted().response.has_offset:
            warn(
                "The model was fitted with an offset and none was given, so 0 is used: for counts, "
                f"an exposure of 1. Pass {option('offset')}.",
                UserWarning,
            )


def _checked_offset(offset: ArrayLike | None, n_rows: int) -> Array:
    values = np.asarray(0.0 if offset is None else offset, dtype=float)
    if values.shape not in ((), (n_rows,)):
        raise ValueError(f"offset has shape {values.shape}, but X has {n_rows} rows.")
    if not np.isfinite(values).all():
        raise ValueError(
            "offset contains NaN or infinity. The log of an exposure of 0 is one cause."
        )
    return np.zeros(n_rows) + values
