"""Sparse Bayesian linear regression and feature selection."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.estimators.glm.checking import CheckedEstimator
from bayes_sparse.estimators.glm.settings import check_level, read_model
from bayes_sparse.estimators.glm.summaries import Summary, SummaryFits
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.results import prediction
from bayes_sparse.results.assembly import FitPlan
from bayes_sparse.results.fitted import Response


@dataclass(eq=False, repr=False)
class GAMPRegressor(RegressorMixin, SummaryFits, CheckedEstimator):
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

    __metadata_request__fit: ClassVar = {"groups": True, "offset": True}
    __metadata_request__predict: ClassVar = {"groups": True, "offset": True}
    __metadata_request__score: ClassVar = {"groups": True, "offset": True}

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        *,
        kinship: ArrayLike | None = None,
    ) -> Self:
        """Fit to an array, a DataFrame, a sparse matrix or a Dask array.

        With `groups`, each group has an intercept, and tuning="loo" and "cv" hold out whole
        groups. `offset` is added to each row's score: for counts, the log of its exposure.
        `kinship` says how alike each pair of rows is, beyond their features.
        """
        self._fit(X, y, sample_weight, offset, groups, kinship=kinship)
        return self

    def _task(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        offset: ArrayLike | None,
        groups: ArrayLike | None = None,
        summary: Summary | None = None,
        kinship: ArrayLike | None = None,
    ) -> FitPlan:
        schema, X, y = self._checked(X, y, numeric=True)
        y, weight = y.astype(float), self._row_weights(sample_weight, X)
        if (largest := np.abs(y).max()) > 1e50 or 0 < largest < 1e-50:
            raise ValueError(f"y has values of about {largest:.0e}, too extreme to fit. Rescale y.")
        prior, likelihood = read_model(self.get_params(deep=False), classifies=False)
        likelihood.check(y)
        shift = _checked_offset(offset, len(y))
        schema, data = self._training_set(
            schema,
            X,
            [y, shift],
            weight * (summary.weight if summary else 1),
            groups,
            has_kinship=kinship is not None,
            needs_rows=likelihood.needs_rows,
            has_fixed_spread=likelihood.has_fixed_spread,
        )
        data = replace(data, is_summary=True) if summary else data
        y, shift = y[data.rows], shift[data.rows]
        centre, unit = likelihood.centre_and_unit(y, data.weight, shift)
        if not self.fit_intercept:
            centre, unit = 0.0, float(np.hypot(centre, unit))
        unit = max(unit, 1e-10 * abs(centre)) or 1.0
        response = Response(centre=float(centre), unit=float(unit), has_offset=bool(shift.any()))
        schema, structures = self._regressions(
            schema, data, [y], centre + shift, prior, likelihood, unit, kinship
        )
        doubts = summary.doubts if summary else ()
        return FitPlan(schema, response, structures, prior, likelihood, doubts)

    def predict(
        self,
        X: Any,
        return_std: bool = False,
        offset: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        kinship: ArrayLike | None = None,
    ) -> Array | tuple[Array, Array]:
        """The predictive mean and, if asked, its standard deviation, noise included.

        A row of a group that fit saw uses that group's intercept. Any other is of a new group.
        """
        if not (return_std or self._fitted().models[0].likelihood.is_discrete):
            mean = self._predicted(X, prediction.mean_scores, groups, kinship)
            self._note_missing(offset)
            return mean + _checked_offset(offset, len(mean))
        mean, deviation = prediction.outcome_moments(
            self._fitted(), *self._scores(X, offset, groups, kinship)
        )
        return (mean, deviation) if return_std else mean

    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        offset: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        kinship: ArrayLike | None = None,
    ) -> Array:
        """Central predictive limits, of shape (n_samples, 2). For counts they are whole numbers."""
        check_level(level)
        return prediction.interval(self._fitted(), *self._scores(X, offset, groups, kinship), level)

    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        kinship: ArrayLike | None = None,
    ) -> float:
        """R² of the predictive mean."""
        mean = self.predict(X, offset=offset, groups=groups, kinship=kinship)
        return r2_score(y, mean, sample_weight=sample_weight)

    def _scores(
        self,
        X: Any,
        offset: ArrayLike | None,
        groups: ArrayLike | None,
        kinship: ArrayLike | None = None,
    ) -> tuple[Array, Array]:
        scores = self._predicted(X, prediction.scores, groups, kinship)
        self._note_missing(offset)
        return scores, _checked_offset(offset, len(scores))


def _checked_offset(offset: ArrayLike | None, n_rows: int) -> Array:
    values = np.asarray(0.0 if offset is None else offset, dtype=float)
    if values.shape not in ((), (n_rows,)):
        raise ValueError(f"offset has shape {values.shape}, but X has {n_rows} rows.")
    if not np.isfinite(values).all():
        raise ValueError(
            "offset contains NaN or infinity. The log of an exposure of 0 is one cause."
        )
    return np.zeros(n_rows) + values
