"""Sparse Bayesian classification and feature selection."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.cluster import is_dask_array
from bayes_sparse._runtime.errors import DataWarning, UnsupportedModel, warn
from bayes_sparse._runtime.wording import option, phrase, row_of
from bayes_sparse.estimators.glm import matching
from bayes_sparse.estimators.glm.attributes import attribute
from bayes_sparse.estimators.glm.checking import CheckedEstimator
from bayes_sparse.estimators.glm.settings import for_classes, for_ordered_classes, read_model
from bayes_sparse.features.encoding import as_pandas
from bayes_sparse.features.missing import are_missing
from bayes_sparse.features.schema import GROUP, Schema
from bayes_sparse.fitting.policy.regression import TALL
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.likelihoods.logistic import Logistic
from bayes_sparse.models.likelihoods.ordinal import Ordinal
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.results import prediction
from bayes_sparse.results.assembly import FitPlan
from bayes_sparse.results.fitted import Fitted, Response
from bayes_sparse.structure.data import check_weights
from bayes_sparse.structure.training_set import gathered

LOGIT_UNIT = np.pi / np.sqrt(3)  # The deviation of the noise behind a logistic model.


@dataclass(eq=False, repr=False)
class GAMPClassifier(ClassifierMixin, CheckedEstimator):
    """A linear classifier with a sparse prior, which tunes itself and selects features.

    Parameters
    ----------
    prior : str or a prior from `bayes_sparse.models`
        "bernoulli-gaussian", "bernoulli-gaussian-mixture", "bernoulli-laplace", "laplace",
        "gaussian", "elastic-net", "gamma-laplace" or "horseshoe". An object's given values are
        fixed, on the standardised scale. The rest are learned, under any NumPyro distribution
        given in their place.
    likelihood : str or a likelihood from `bayes_sparse.models`
        "probit", "logistic", "logistic-bound", "hinge" or "ordinal". The last is for ordered
        classes: in the order of an ordered Categorical, or else sorted.
    mode : "sum-product" or "max-sum"
        Posterior marginals, or the penalised optimum.
    tuning : "auto", "em", "loo" or "cv"
        "auto" maximises the evidence times a hyperprior; in max-sum it uses held-out loss.
    engine : "auto", "gamp", "ep" or "gibbs"
        "auto" samples exactly ("gibbs") where that is cheap, or where GAMP is in doubt. "gamp" is
        the fast way to predict.
    fit_intercept : bool
        The intercept is outside the sparse prior.
    standardize : "auto" or bool
        Whether to scale columns to unit variance. "auto" does so for dense X only.
    n_jobs : int or None
        Threads, over chains, classes or settings. The result does not depend on it.
    random_state : int, RandomState or None
        Seeds the chains, the order of sweeps and the folds.
    class_weight : dict, "balanced" or None
        Multiplies each class's predicted odds. It changes decisions, and adds no evidence, so the
        weights and the selection stay as they are. In max-sum it multiplies `sample_weight`.
    calibrate : "auto" or bool
        Whether probabilities are calibrated on held-out scores, rather than the posterior's own.
        "auto" calibrates unless the prior is fully fixed. No other attribute is affected.
    always_include : names, positions or a mask
        Features that get a wide Gaussian prior in place of the sparse one.
    threshold, top_k, fdr
        What `get_support` and `transform` keep: features whose discovery probability is above
        `threshold`; or, if given, at most `top_k`, within an expected false discovery rate `fdr`.
    backend : "numba" or "jax"
        "jax" runs dense GAMP on JAX's default device.
    tol, max_iter
        When to stop: by default 0.005 and 500, or in max-sum 1e-6 (hinge: 1e-4) and 20000.
        With engine="gibbs", the Monte Carlo error of a probability (0.03), and a number of
        iterations for each chain to make in place of stopping by that error.
    multiclass : "auto", "joint" or "ovr"
        One multinomial model, in which the classes share their features, or each class against
        the rest. "auto" is joint unless another option rules that out.
    verbose : bool
        Whether to tell of progress on standard error.
    smooth : "all", or names, positions or a mask
        Numeric features that get a curve beside their line. `curve` gives its shape.
    weighting : "auto", "counts" or "relative"
        Whether a `sample_weight` of k stands for k copies of the row, or only the weights' ratios
        matter, as in a survey. "auto" takes small whole numbers for counts and fractions for
        relative weights, and refuses to guess about large whole numbers.
    interactions : "all", or a list of pairs such as ("age", "dose") or "age:dose"
        Products of two features, which are selected too. `summary()` has a row "age:dose".
    slopes : names, positions or a mask
        With `groups`, the features on which each group has a slope of its own.

    Attributes
    ----------
    coef_, coef_std_, inclusion_probability_ : arrays of shape (1 or n_classes, n_features)
        The posterior in the units of X. `summary()` has intervals, and a category's levels.
    discovery_probability_ : array of shape (n_features,)
        The probability that to select a feature is right, which `threshold` and `fdr` read.
    curve_probability_ : None, or with `smooth` an array like `coef_`
        The probability that each feature's effect is not a line.
    intercept_ : array of shape (1 or n_classes,)
    cutpoints_ : None, or with "ordinal" an array of shape (n_classes − 1,)
        The log odds of at most class k are `cutpoints_[k] - X @ coef_[0]`.
    group_scale_, group_intercepts_ : dicts, with an entry for each column of `groups`
        The standard deviation of the groups' intercepts, and a table of the intercepts.
    prior_, likelihood_, engine_, history_
        What was learned, by which engine, and each iteration's change. Lists if multiclass.
    credible_sets_ : list of arrays
        Positions of correlated features, of which at least one is active with probability 0.95.
    feature_groups_ : list of arrays
        Positions of features that matter as a group but are nearly interchangeable.
    converged_, n_iter_, doubts_
        `doubts_` repeats the fit's warnings.
    """

    prior: str | Prior = "bernoulli-gaussian"
    likelihood: str | Likelihood = "probit"
    mode: str = "sum-product"
    tuning: str = "auto"
    engine: str = "auto"
    fit_intercept: bool = True
    standardize: bool | str = "auto"
    n_jobs: int | None = None
    random_state: Any = 0
    _: KW_ONLY
    class_weight: dict[Any, float] | str | None = None
    calibrate: bool | str = "auto"
    backend: str = "numba"
    multiclass: str = "auto"

    __metadata_request__predict_proba: ClassVar = {"groups": True}
    __metadata_request__decision_function: ClassVar = {"groups": True}

    classes_ = attribute(lambda fitted: fitted.response.classes)
    cutpoints_ = attribute(lambda fitted: fitted.cutpoints)

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        kinship: ArrayLike | None = None,
    ) -> Self:
        """Fit to an array, a DataFrame, a sparse matrix or a Dask array.

        Give `groups` when rows come in related sets, such as patients or runs. Each group then has
        an intercept, and calibration and held-out tuning hold out whole groups. Several columns
        give nested or crossed groups. Groups with a fixed number of cases are matched sets, and
        get the conditional logistic likelihood.
        """
        self._fit(X, y, sample_weight, groups, kinship=kinship)
        return self

    def _calibrates(self, plan: FitPlan) -> bool:
        if plan.response.is_ordered or plan.response.is_matched:
            return False  # Their held-out scores are not the odds of a class.
        if self.calibrate != "auto":
            return bool(self.calibrate)
        is_learned = bool(plan.prior.free or plan.prior.stated)
        # No one calibration suits both known groups and new ones, and tall data need none.
        is_tall = plan.regressions[0].data.shape[0] >= TALL * np.sum(
            plan.schema.columns.kind != GROUP
        )
        return is_learned and not (plan.schema.factors and is_tall)

    def _task(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None = None,
        kinship: ArrayLike | None = None,
    ) -> FitPlan:
        y_type = getattr(as_pandas(y), "dtype", None)
        schema, X, y = self._checked(X, y, numeric=False)
        settings = self.get_params(deep=False)
        prior, likelihood = read_model(settings, classifies=True)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if not isinstance(y_type, pd.CategoricalDtype) and (is_gap := are_missing(classes)).any():
            row = int(is_gap[labels].argmax())
            raise ValueError(
                f"The label in {row_of(row, 'y')} is {str(y[row])!r}, which marks a missing value. "
                "Leave out such rows. If it really is a class, make y a Categorical."
            )
        if isinstance(likelihood, Ordinal):
            classes, labels = _in_order(classes, labels, y_type)
        weight = weighted = self._row_weights(sample_weight, X)
        class_factors = None
        if self.class_weight is not None:
            with np.errstate(divide="ignore"):
                factors = compute_class_weight(
                    self.class_weight, classes=classes, y=y, sample_weight=weight
                )
            class_factors = np.nan_to_num(factors, posinf=0)
            weighted = check_weights(weight * class_factors[labels], len(y))
        present = classes[np.unique(labels[weighted > 0])]
        if len(present) < 2:
            raise ValueError(
                f"y has only one class, {present.tolist()[0]!r}, among the rows with positive "
                "weight. A classifier needs at least two classes."
            )
        response = Response(classes, class_factors, is_ordered=isinstance(likelihood, Ordinal))
        if isinstance(likelihood, Ordinal):
            totals = np.bincount(labels, weight)
            likelihood = for_ordered_classes(likelihood, totals, self.fit_intercept)
        else:
            likelihood = for_classes(settings, likelihood, len(classes))
        may_be_matched = groups is not None and len(classes) == 2 and self.mode != "max-sum"
        if may_be_matched and (sets := matching.matched_sets(groups, labels, weight)):
            self._note_matching(likelihood, kinship)
            return self._matched_plan(schema, response, X, labels, weight, sets, prior)
        # A penalised optimum claims no evidence, and weights its loss as other solvers do.
        weights_loss = self.mode == "max-sum" and self.class_weight is not None
        schema, data = self._training_set(
            schema,
            X,
            [labels],
            weighted if weights_loss else weight,
            groups,
            kinship is not None,
            needs_rows=likelihood.needs_rows,
        )
        if weights_loss:
            data, response = replace(data, needs_folds=True), replace(response, class_factors=None)
        labels, positives = labels[data.rows], [1] if len(classes) == 2 else range(len(classes))
        targets = (
            [labels * 1.0]
            if likelihood.n_scores > 1 or response.is_ordered
            else [np.where(labels == k, 1.0, -1.0) for k in positives]
        )
        schema, structures = self._regressions(
            schema, data, targets, np.zeros(len(labels)), prior, likelihood, kinship=kinship
        )
        return FitPlan(schema, response, structures, prior, likelihood)

    def _note_matching(self, likelihood: Likelihood, kinship: Any) -> None:
        obstacles = {
            option("engine", "ep"): self.engine == "ep",
            option("backend", "jax"): self.backend == "jax",
            option("tuning", self.tuning): self.tuning in ("loo", "cv"),
            option("slopes"): self.slopes is not None,
            option("interactions"): self.interactions is not None,
            option("kinship"): kinship is not None,
        }
        if any(obstacles.values()):
            raise UnsupportedModel(
                "The groups have a fixed number of cases, so they are matched sets. Their "
                "conditional likelihood cannot be used with "
                f"{max(obstacles, key=obstacles.__getitem__)}. Leave that out."
            )
        if likelihood != Logistic():
            warn(
                "The groups have a fixed number of cases, so they are matched sets, and the fit is "
                "a conditional logistic regression. Its weights are log odds ratios. Its "
                "probabilities rank the rows of a set, and are not risks in a population. Pass "
                f"{option('likelihood', 'logistic')} to accept this.",
                DataWarning,
            )

    def _matched_plan(
        self,
        schema: Schema,
        response: Response,
        X: Matrix,
        labels: Array,
        weight: Array,
        sets: matching.MatchedSets,
        prior: Prior,
    ) -> FitPlan:
        X = gathered(X) if is_dask_array(X) else X  # A set's rows bear on each other.
        distinct = np.arange(len(labels))  # Rows that look alike are still separate members.
        schema, given = self._training_set(schema, X, [distinct], weight, None)
        data, likelihood = matching.conditional(given, sets, labels)
        zeros = np.zeros(len(data.rows))
        start = likelihood.outcomes(np.exp(zeros), data.weight)
        schema, structures = self._regressions(
            schema, data, [start], zeros, prior, likelihood, LOGIT_UNIT
        )
        response = replace(response, is_matched=True)
        return matching.MatchedPlan(
            schema, response, structures, prior, likelihood, given=given, labels=labels[given.rows]
        )

    def _assembled(self, plan: FitPlan, solved: list[Posterior], seed: int, X: Any) -> Fitted:
        if isinstance(plan, matching.MatchedPlan):
            return matching.assemble_matched(plan, solved[0], seed)
        return super()._assembled(plan, solved, seed, X)

    def decision_function(
        self, X: Any, groups: ArrayLike | None = None, *, kinship: ArrayLike | None = None
    ) -> Array:
        """The log odds of the second class, or of each class against the rest."""
        log_odds = self._predicted(X, prediction.log_odds, groups, kinship)
        return log_odds[:, 0] if len(self.classes_) == 2 else log_odds

    def predict_proba(
        self, X: Any, groups: ArrayLike | None = None, *, kinship: ArrayLike | None = None
    ) -> Array:
        """Probabilities, in the order of `classes_`.

        A row of a group that fit saw uses that group's intercept. Any other is of a new group.
        """
        return self._predicted(X, prediction.probabilities, groups, kinship)

    def predict(
        self, X: Any, groups: ArrayLike | None = None, *, kinship: ArrayLike | None = None
    ) -> Array:
        log_odds = self.decision_function(X, groups, kinship=kinship)
        return self.classes_[(log_odds > 0) * 1 if log_odds.ndim == 1 else log_odds.argmax(axis=1)]

    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        kinship: ArrayLike | None = None,
    ) -> float:
        """The share of the labels that are predicted correctly."""
        return accuracy_score(
            y, self.predict(X, groups, kinship=kinship), sample_weight=sample_weight
        )


def _in_order(classes: Array, labels: Array, y_type: Any) -> tuple[Array, Array]:
    """Sorted classes and their labels, in the order of an ordered Categorical if y was one."""
    if getattr(y_type, "ordered", False):
        order = np.argsort(y_type.categories.get_indexer(classes))
        return classes[order], np.argsort(order)[labels]
    if isinstance(classes[0], str) and len(classes) > 2:
        warn(
            f"The classes are taken in alphabetical order: {' < '.join(classes[:10])}. To state "
            f"their order, {phrase('make y an ordered Categorical')}.",
            DataWarning,
        )
    return classes, labels
