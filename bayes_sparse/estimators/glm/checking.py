"""Handing a fitted GAMP estimator to the diagnostics, which load JAX and ArviZ."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse.diagnostics.fitted import posterior_to_arviz, validate_fitted
from bayes_sparse.diagnostics.report import Report
from bayes_sparse.estimators.glm.building import WIDE_SCALE
from bayes_sparse.estimators.glm.settings import forced_columns
from bayes_sparse.models.priors.gaussian import Gaussian
from bayes_sparse.posterior.prediction import NewRows
from bayes_sparse.structure.design import Layout
from bayes_sparse.structure.problem import Model, PriorBlock


class FittedTarget:
    """One of an estimator's posteriors, with the model that it belongs to."""

    def __init__(self, estimator: Any, k: int) -> None:
        if estimator.mode == "max-sum":
            raise UnsupportedModel("max-sum gives no posterior to check. Use mode='sum-product'.")
        self.layout, self.posterior = estimator.layout_, estimator.posteriors_[k]
        several = len(estimator.posteriors_) > 1
        self.prior = estimator.prior_[k] if several else estimator.prior_
        self.likelihood = estimator.likelihood_[k] if several else estimator.likelihood_
        self.offset = getattr(estimator, "target_offset_", 0.0)
        self.unit = getattr(estimator, "target_scale_", 1.0)
        names = getattr(estimator, "feature_names_in_", None)
        self.names = np.arange(estimator.n_features_in_) if names is None else names
        forced = forced_columns(estimator.always_include, len(self.names), names)
        self.tuned = self.layout.columns[~np.isin(self.layout.columns, forced)]

    def to_arviz(self, draws: int, seed: int) -> Any:
        posterior, n = self.posterior, len(self.tuned)
        blocks = [PriorBlock(self.prior.for_columns(self.tuned), n)]
        for variance, A in zip(posterior.variance[n:], posterior.A[n:], strict=True):
            # The rest have Gaussian priors, whose precision is what the data did not supply.
            blocks.append(PriorBlock(Gaussian(max(1 / variance - A, 1e-12 * A) ** -0.5), 1))
        posterior = replace(posterior, model=Model(tuple(blocks), self.likelihood))
        return posterior_to_arviz(posterior, self.layout, self.names, self.offset, draws, seed)

    def validate(
        self, X: Matrix, y: Array, max_features: int, max_rows: int, seed: int, draws: int | None
    ) -> Report:
        """Solve the model on the leading features and some rows, by the engine and by MCMC."""
        if min(max_features, max_rows) < 1 or not len(self.tuned):
            raise ValueError("validate needs at least one row, and one feature that varies.")
        posterior, layout = self.posterior, self.layout
        n = len(self.tuned)
        strength = np.abs(posterior.mean[:n]) / np.sqrt(posterior.variance[:n] + 1e-300)
        chosen = np.sort(np.lexsort([-strength, -posterior.inclusion[:n]])[:max_features])
        chosen = np.append(chosen, np.arange(n, len(layout.columns)))
        rows = np.sort(np.random.default_rng(seed).permutation(len(y))[:max_rows])
        piece = Layout(layout.columns[chosen], layout.centre[chosen], layout.scale[chosen], False)
        design = NewRows(X[rows], piece).times(np.eye(len(chosen)))
        prior = self.prior.for_columns(piece.columns)
        if n < len(layout.columns):  # Always-included features.
            prior = prior.including(np.where(chosen < n, prior.inclusion, 1.0))
        return validate_fitted(
            design,
            y[rows] - self.offset,
            prior,
            self.likelihood,
            intercept_scale=WIDE_SCALE * self.unit if layout.intercept else None,
            engine=posterior.engine,
            feature_names=self.names[piece.columns],
            seed=seed,
            draws=draws,
        )
