"""Sparse Bayesian classification and feature selection."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.special import expit, log_expit, softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.estimators.glm.base import GAMPEstimator
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.posterior.prediction import NewRows, standard_score
from bayes_sparse.structure.data import check_weights

if TYPE_CHECKING:
    from bayes_sparse.diagnostics.report import Report


class GAMPClassifier(ClassifierMixin, GAMPEstimator):
    """A linear classifier with a sparse prior, which tunes itself and selects features.

    Parameters
    ----------
    prior : str or a prior from `bayes_sparse.models`
        "bernoulli-gaussian", "bernoulli-gaussian-mixture", "bernoulli-laplace", "laplace",
        "gaussian", "elastic-net" or "gamma-laplace". An object's given values are fixed, on the
        standardised scale, and the rest are learned.
    likelihood : str or a likelihood from `bayes_sparse.models`
        "probit", "logistic", "logistic-bound" or "hinge".
    mode : "sum-product" or "max-sum"
        Posterior marginals, or the penalised optimum.
    tuning : "auto", "em", "loo" or "cv"
        "auto" maximises the evidence times a hyperprior; in max-sum it uses held-out loss.
    engine : "auto", "gamp" or "ep"
        "auto" is EP where that is affordable and converges, and otherwise GAMP.
    fit_intercept : bool
        The intercept is outside the sparse prior.
    standardize : "auto" or bool
        Whether to scale columns to unit variance. "auto" does so for dense X only.
    n_jobs : int or None
        Threads, over classes or settings. The result does not depend on it.
    random_state : int, RandomState or None
        Seeds the order of sweeps and the folds.
    class_weight : dict, "balanced" or None
        Multiplies `sample_weight`. A row of weight k counts as k copies of it.
    calibrate : "auto" or bool
        Whether probabilities are calibrated on held-out scores, rather than the posterior's own.
        "auto" calibrates unless the prior is fully fixed. No other attribute is affected.
    always_include : names, positions or a mask
        Features that get a wide Gaussian prior in place of the sparse one.
    threshold, top_k, fdr
        What `get_support` and `transform` keep: features whose inclusion probability is above
        `threshold`; or, if given, at most `top_k`, within an expected false discovery rate `fdr`.
    backend : "numba" or "jax"
        "jax" runs dense GAMP on JAX's default device.
    tol, max_iter
        When to stop: by default 0.005 and 500, or in max-sum 1e-6 (hinge: 1e-4) and 20000.

    Attributes
    ----------
    coef_, coef_std_, inclusion_probability_ : arrays of shape (1 or n_classes, n_features)
        The posterior in the units of X. More than two classes are fitted each against the rest.
    intercept_ : array of shape (1 or n_classes,)
    prior_, likelihood_, engine_, history_
        What was learned, by which engine, and each iteration's change. Lists if multiclass.
    feature_groups_ : list of arrays
        Positions of features that matter as a group but are nearly interchangeable.
    converged_, n_iter_, doubts_
        `doubts_` repeats the fit's warnings.
    """

    def __init__(
        self,
        prior: str | Prior = "bernoulli-gaussian",
        likelihood: str | Likelihood = "probit",
        mode: str = "sum-product",
        tuning: str = "auto",
        engine: str = "auto",
        fit_intercept: bool = True,
        standardize: bool | str = "auto",
        n_jobs: int | None = None,
        random_state: Any = 0,
        *,
        class_weight: dict[Any, float] | str | None = None,
        calibrate: bool | str = "auto",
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
        self.class_weight = class_weight
        self.calibrate = calibrate
        self.always_include = always_include
        self.threshold = threshold
        self.top_k = top_k
        self.fdr = fdr
        self.backend = backend
        self.tol = tol
        self.max_iter = max_iter

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to an array, a DataFrame, a sparse matrix or a Dask array.

        Give `groups` when rows come in related sets, such as runs or subjects: calibration and
        held-out tuning then hold out whole groups.
        """
        X, y = self._check_training_data(X, y, numeric=False)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        weight = check_weights(sample_weight, len(y))
        if self.class_weight is not None:
            with np.errstate(divide="ignore"):
                factors = compute_class_weight(
                    self.class_weight, classes=classes, y=y, sample_weight=weight
                )
            weight = check_weights(weight * np.nan_to_num(factors, posinf=0)[labels], len(y))
        present = classes[np.unique(labels[weight > 0])]
        if len(present) < 2:
            raise ValueError(
                f"y has only one class, {present.tolist()[0]!r}, among the rows with positive "
                "weight. A classifier needs at least two classes."
            )
        self.classes_ = classes
        self._fit(X, labels, weight, groups, [1] if len(classes) == 2 else [*range(len(classes))])
        self.calibrations_ = [posterior.calibration for posterior in self.posteriors_]
        return self

    def decision_function(self, X: Any) -> Array:
        """The log odds of the second class, or of each class against the rest."""
        log_odds = self._by_batches(X, self._log_odds)
        return log_odds[:, 0] if len(self.classes_) == 2 else log_odds

    def predict_proba(self, X: Any) -> Array:
        """Probabilities, in the order of `classes_`."""
        log_odds = self.decision_function(X)
        if log_odds.ndim == 1:
            return np.column_stack([expit(-log_odds), expit(log_odds)])
        return softmax(log_expit(log_odds), axis=1)

    def predict(self, X: Any) -> Array:
        log_odds = self.decision_function(X)
        return self.classes_[(log_odds > 0) * 1 if log_odds.ndim == 1 else log_odds.argmax(axis=1)]

    def to_arviz(self, draws: int = 1000, seed: int = 0, *, label: Any = None) -> Any:
        """Independent draws from the approximate posterior, in the units of X, as ArviZ data.

        With more than two classes, `label` says which one's posterior is meant.
        """
        return self._target(self._row_of(label)).to_arviz(draws, seed)

    def validate(
        self,
        X: Any,
        y: Any,
        *,
        max_features: int = 50,
        max_rows: int = 600,
        seed: int = 0,
        draws: int | None = None,
        label: Any = None,
    ) -> "Report":
        """Solve the model with `prior_` by the fit's engine and by MCMC, and compare them.

        A larger problem is cut down to its `max_features` leading features and `max_rows` random
        rows, and the verdict is about that piece. Rows are not weighted.
        """
        k = self._row_of(label)
        X, y = validate_data(self, X, y, accept_sparse="csr", reset=False)
        if len(unseen := np.setdiff1d(y, self.classes_)):
            raise ValueError(f"y has labels that were not seen in fit: {unseen[:5].tolist()}.")
        positive = y == self.classes_[k if len(self.classes_) > 2 else 1]
        return self._target(k).validate(X, positive * 1, max_features, max_rows, seed, draws)

    def _row_of(self, label: Any) -> int:
        check_is_fitted(self)
        classes = self.classes_.tolist()
        if len(classes) > 2 and label not in classes:
            raise ValueError(f"Each class has its own posterior. Pass label=, one of {classes}.")
        return classes.index(label) if len(classes) > 2 else 0

    def _log_odds(self, rows: NewRows) -> Array:
        columns = []
        for k, calibration in enumerate(self.calibrations_):
            own = self._member(self.posteriors_[k])
            if calibration is None:
                likelihood = self.likelihood_[k] if len(self.classes_) > 2 else self.likelihood_
                columns.append(likelihood.log_odds(*rows.scores(own)))
            else:
                scores = [standard_score(*rows.scores(m)) for m in (own, *calibration.others)]
                columns.append(calibration.log_odds(scores))
        return np.column_stack(columns)
