"""Sparse Bayesian linear regression and feature selection."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import validate_data

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.estimators.glm.base import GAMPEstimator
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.posterior.prediction import NewRows
from bayes_sparse.structure.data import check_weights

if TYPE_CHECKING:
    from bayes_sparse.diagnostics.report import Report


class GAMPRegressor(RegressorMixin, GAMPEstimator):
    """Linear regression with a sparse prior, which tunes itself and selects features.

    The parameters and attributes are those of `GAMPClassifier`, except that the likelihood is
    "gaussian" or a `GaussianNoise`, `coef_` has shape (n_features,) and `intercept_` is a number.
    """

    def __init__(
        self,
        prior: str | Prior = "bernoulli-gaussian",
        likelihood: str | Likelihood = "gaussian",
        mode: str = "sum-product",
        tuning: str = "auto",
        engine: str = "auto",
        fit_intercept: bool = True,
        standardize: bool | str = "auto",
        n_jobs: int | None = None,
        random_state: Any = 0,
        *,
        always_include: Any = None,
        threshold: float = 0.5,
        top_k: int | None = None,
        fdr: float | None = None,
        backend: str = "numba",
        tol: float | None = None,
        max_iter: int | None = None,
    ) -> None:
        self.prior = prior
        self.likelihood = likelihood
        self.mode = mode
        self.tuning = tuning
        self.engine = engine
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.always_include = always_include
        self.threshold = threshold
        self.top_k = top_k
        self.fdr = fdr
        self.backend = backend
        self.tol = tol
        self.max_iter = max_iter

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to an array, a DataFrame, a sparse matrix or a Dask array.

        With `groups`, tuning="loo" and "cv" hold out whole groups.
        """
        X, y = self._check_training_data(X, y, numeric=True)
        y, weight = y.astype(float), check_weights(sample_weight, len(y))
        if (largest := np.abs(y).max()) > 1e50 or 0 < largest < 1e-50:
            raise ValueError(f"y has values of about {largest:.0e}, too extreme to fit. Rescale y.")
        # Summed over sorted values, so that the order of the rows changes nothing.
        values, position = np.unique(y[weight > 0], return_inverse=True)
        mass = np.bincount(position, weight[weight > 0])
        offset = float(np.average(values, weights=mass)) if self.fit_intercept else 0.0
        unit = float(np.sqrt(np.average((values - offset) ** 2, weights=mass)))
        unit = max(unit, 1e-10 * abs(offset)) or 1.0
        self._fit(X, y, weight, groups, None, offset, unit)
        self.coef_, self.coef_std_ = self.coef_[0], self.coef_std_[0]
        self.inclusion_probability_ = self.inclusion_probability_[0]
        self.intercept_ = self.intercept_[0]
        self.target_offset_, self.target_scale_ = offset, unit
        return self

    def predict(self, X: Any, return_std: bool = False) -> Array | tuple[Array, Array]:
        """The predictive mean and, if asked, its standard deviation, noise included."""
        mean, variance = self._by_batches(X, self._scores).T
        mean = mean + self.target_offset_
        return (mean, np.sqrt(variance + self.likelihood_.scale**2)) if return_std else mean

    def to_arviz(self, draws: int = 1000, seed: int = 0) -> Any:
        """Independent draws from the approximate posterior, in the units of X, as ArviZ data."""
        return self._target(0).to_arviz(draws, seed)

    def validate(
        self,
        X: Any,
        y: Any,
        *,
        max_features: int = 50,
        max_rows: int = 600,
        seed: int = 0,
        draws: int | None = None,
    ) -> "Report":
        """Check the engine against MCMC, as `GAMPClassifier.validate` does."""
        target = self._target(0)
        X, y = validate_data(self, X, y, accept_sparse="csr", y_numeric=True, reset=False)
        return target.validate(X, y, max_features, max_rows, seed, draws)

    def _scores(self, rows: NewRows) -> Array:
        return np.column_stack(rows.scores(self._member(self.posteriors_[0])))
