"""An estimator's posterior as ArviZ data, and its check against MCMC."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.validation import validate_data

from bayes_sparse.estimators.glm.base import GAMPEstimator

if TYPE_CHECKING:
    from bayes_sparse.diagnostics.arviz_data import ArviZData
    from bayes_sparse.diagnostics.report import Report


class CheckedEstimator(GAMPEstimator):
    def _to_arviz(self, draws: int, seed: int, label: object = None) -> "ArviZData":
        from bayes_sparse.diagnostics.fitted import to_arviz  # It loads JAX and ArviZ.

        return to_arviz(self._fitted(), label, draws, seed)

    def _validate(
        self,
        data: tuple[Any, ...],
        limits: tuple[int, int],
        seed: int,
        draws: int | None,
        k: int = 0,
    ) -> "Report":
        """Check posterior k. `data` are the arguments of `_task`."""
        from bayes_sparse.diagnostics.fitted import require_posterior, validate

        fitted, twin = self._fitted(), clone(self)
        require_posterior(fitted)
        if min(limits) < 1 or not len(fitted.layout.columns):
            raise ValueError("validate needs at least one row, and one feature that varies.")
        validate_data(self, data[0], skip_check_array=True, reset=False)
        return validate(fitted, k, twin._task(*data), twin._options(), limits, seed, draws)


class CheckedRegressor(CheckedEstimator):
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


class CheckedClassifier(CheckedEstimator):
    def to_arviz(self, draws: int = 1000, seed: int = 0, *, label: object = None) -> "ArviZData":
        """One chain of draws from the posterior, in the units of X, as ArviZ data.

        With more than two classes, `label` says which one's weights are meant.
        """
        return self._to_arviz(draws, seed, label)

    def validate(
        self,
        X: Any,
        y: ArrayLike,
        *,
        max_features: int = 50,
        max_rows: int = 600,
        seed: int = 0,
        draws: int | None = None,
        label: object = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> "Report":
        """Check the fitted posterior, whole, against MCMC. Pass the data that it was fitted to.

        Up to `max_features` and `max_rows` the reference is NumPyro's MCMC, and beyond them the
        compiled sampler. A model of each class against the rest needs `label`.
        """
        fitted = self._fitted()
        k = fitted.response.score_of(label) if len(fitted.posteriors) > 1 else 0
        if len(unseen := np.setdiff1d(np.asarray(y), self.classes_)):
            raise ValueError(f"y has labels that were not seen in fit: {unseen[:5].tolist()}.")
        data = (X, y, sample_weight, groups)
        return self._validate(data, (max_rows, max_features), seed, draws, k)


class CheckedSurvival(CheckedEstimator):
    def to_arviz(self, draws: int = 1000, seed: int = 0) -> "ArviZData":
        """One chain of draws from the posterior, in the units of X, as ArviZ data."""
        return self._to_arviz(draws, seed)
