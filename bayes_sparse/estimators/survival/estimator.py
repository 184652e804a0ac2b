"""Sparse Bayesian survival regression and feature selection."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.cluster import is_dask_array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.wording import option
from bayes_sparse.estimators.glm.checking import CheckedEstimator
from bayes_sparse.estimators.glm.settings import check_level, read_model
from bayes_sparse.estimators.survival.baseline import drawn_baseline
from bayes_sparse.estimators.survival.concordance import concordance
from bayes_sparse.estimators.survival.follow_up import FollowUp
from bayes_sparse.models.likelihoods.cox import Cox
from bayes_sparse.models.likelihoods.risk_sets import RiskSets, relative_risk
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.results import survival
from bayes_sparse.results.assembly import FitPlan, assemble, data_doubts
from bayes_sparse.results.checks.proportionality import proportionality_doubts
from bayes_sparse.results.fitted import Fitted, Response
from bayes_sparse.structure.data import check_weights
from bayes_sparse.structure.training_set import TrainingSet, gathered

# The log cumulative hazard at an event is minus the score plus Gumbel noise of this deviation.
SCORE_UNIT = np.pi / np.sqrt(6)
# A hazard that 5% survive, and the share of the events at it that misleads the residuals' tests.
SURE_HAZARD, SURE_SHARE = 3.0, 0.03


@dataclass(frozen=True, kw_only=True)
class SurvivalPlan(FitPlan):
    follow_up: FollowUp


@dataclass(eq=False, repr=False)
class GAMPSurvival(CheckedEstimator):
    """Cox's proportional hazards with a sparse prior, which tunes itself and selects features.

    The parameters and attributes are those of `GAMPRegressor`, and a weight is a log hazard ratio.
    `engine` is "auto", "gamp" or "gibbs". Ties are treated by Efron's method.
    """

    prior: str | Prior = "bernoulli-gaussian"
    _: KW_ONLY
    engine: str = "auto"
    standardize: bool | str = "auto"
    n_jobs: int | None = None
    random_state: Any = 0

    # The other estimators' options, of which this one has only these values.
    likelihood, mode, tuning, backend, fit_intercept = "cox", "sum-product", "auto", "numba", True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit to an array, a DataFrame or a sparse matrix.

        `y` is a DataFrame with the columns "time" and "event" (1, or 0 if the row was censored),
        or scikit-survival's structured array. It may also have "entry", the time after which the
        row was at risk, and "strata", of which each has its own baseline hazard. With `groups`,
        each group has an intercept, which is a shared log-normal frailty.
        """
        self._fit(X, y, sample_weight, groups)
        return self

    def predict(
        self, X: Any, return_std: bool = False, groups: ArrayLike | None = None
    ) -> Array | tuple[Array, Array]:
        """The log of each row's hazard relative to the average training row's.

        A row of a group that fit saw uses that group's intercept. Any other is of a new group.
        """
        mean, deviation = self._predicted(X, survival.log_relative_hazard, groups).T
        return (mean, deviation) if return_std else mean

    def predict_survival(
        self, X: Any, times: ArrayLike, *, strata: Any = None, groups: ArrayLike | None = None
    ) -> Array:
        """The probability of no event up to and including each time: (n_samples, n_times).

        It is NaN after the longest follow-up of the row's stratum.
        """
        return survival.survival(self._fitted(), self._gathered(X), times, strata, groups)

    def predict_survival_interval(
        self,
        X: Any,
        times: ArrayLike,
        level: float = 0.95,
        *,
        strata: Any = None,
        groups: ArrayLike | None = None,
    ) -> Array:
        """Central posterior limits of `predict_survival`: (n_samples, n_times, 2)."""
        check_level(level)
        return survival.band(self._fitted(), self._gathered(X), times, level, strata, groups)

    def predict_median(
        self, X: Any, *, strata: Any = None, groups: ArrayLike | None = None
    ) -> Array:
        """The time by which half of such rows have had the event. NaN if follow-up ends sooner."""
        return survival.median(self._fitted(), self._gathered(X), strata, groups)

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> float:
        """Harrell's concordance, within strata: 0.5 is chance, and 1 a perfect ranking."""
        follow_up, scores = FollowUp.of(y), np.asarray(self.predict(X, groups=groups))
        if len(scores) != len(follow_up.time):
            raise ValueError(f"X has {len(scores)} rows, but y has {len(follow_up.time)}.")
        index = concordance(follow_up, scores, check_weights(sample_weight, len(scores)))
        if np.isnan(index):
            raise ValueError(
                "Concordance needs an event that another row outlasts, and y has none."
            )
        return index

    def _task(self, X: Any, y: Any, sample_weight: ArrayLike | None, groups: Any = None) -> FitPlan:
        follow_up = FollowUp.of(y)
        # Every row bears on every other, so blocks of rows cannot be worked apart.
        schema, X, _ = self._checked(
            gathered(X) if is_dask_array(X) else X, follow_up.time, numeric=True
        )
        fixed = {name: getattr(self, name) for name in ("likelihood", "mode", "tuning")}
        prior, _ = read_model(self.get_params(deep=False) | fixed, classifies=False)
        if self.engine == "ep":
            raise UnsupportedModel(
                f"EP has no survival model. Use {option('engine', 'gamp')} or 'gibbs'."
            )
        weight = self._row_weights(sample_weight, X)
        if not weight @ follow_up.event:
            raise ValueError(
                "y has no events: every row is censored, so there is nothing to learn from. Check "
                "that the event is 1 where it happened."
            )
        schema, data = self._training_set(schema, X, follow_up.arrays(), weight, groups)
        data = _without_intercept(data)
        likelihood = Cox(RiskSets.of(*follow_up.arrays(data.rows)))
        _require_comparisons(likelihood, data)
        zeros = np.zeros(len(data.rows))
        start = likelihood.outcomes(np.exp(zeros), data.weight)
        schema, structures = self._regressions(
            schema, data, [start], zeros, prior, likelihood, SCORE_UNIT
        )
        return SurvivalPlan(schema, Response(), structures, prior, likelihood, follow_up=follow_up)

    def _assembled(self, plan: FitPlan, solved: list[Posterior], seed: int, X: Any) -> Fitted:
        assert isinstance(plan, SurvivalPlan)
        assert isinstance(plan.likelihood, Cox)
        (structure,), (posterior,) = plan.regressions, solved
        fitted = assemble(plan, solved, seed)
        (kept,), (model,) = fitted.posteriors, fitted.models
        # Residuals are taken under the baseline that suits the fit.
        z = structure.block.design.project(posterior.mean, posterior.variance)[0]
        y = plan.likelihood.outcomes(relative_risk(z), structure.data.weight) * np.exp(-z.max())
        doubts = data_doubts(replace(plan, regressions=[replace(structure, y=y)]), solved, X)
        if _ties_hide_the_shape(plan.likelihood, z, structure.data.weight):
            doubts = [doubt for doubt in doubts if doubt.code != "curved"]
        elif posterior.converged:
            doubts += proportionality_doubts(plan.schema, structure, posterior, z)
        without_risk_sets = replace(kept, model=replace(model, likelihood=Cox()))
        baseline = drawn_baseline(structure, kept, plan.follow_up, seed)
        return replace(
            fitted, posteriors=(without_risk_sets,), baseline=baseline, doubts=tuple(doubts)
        )

    def _gathered(self, X: Any) -> Matrix:
        return self._encoded(gathered(X) if is_dask_array(X) else X)


def _without_intercept(data: TrainingSet) -> TrainingSet:
    """The baseline hazard takes its place, and the columns stay centred."""
    if not len(data.layout.columns):
        raise ValueError("X has 1 sample, or only constant columns, so no hazard can differ.")
    return replace(data, layout=replace(data.layout, intercept=False), energy=data.energy[:-1])


def _ties_hide_the_shape(likelihood: Cox, z: Array, weight: Array) -> bool:
    """Rows that are sure to have their event within one tied time cannot be ranked, so a straight
    and lasting effect seems to level off among them."""
    sets, risk = likelihood.risk_sets, relative_risk(z)
    assert sets
    is_sure = risk * sets.hazard(risk, weight).steps[sets.left] > SURE_HAZARD
    return bool(np.average(is_sure, weights=weight * sets.event) > SURE_SHARE)


def _require_comparisons(likelihood: Cox, data: TrainingSet) -> None:
    sets, ones = likelihood.risk_sets, np.ones(len(data.rows))
    assert sets
    if sets.totals(ones).max() < 1.5:
        raise ValueError(
            "No event happens while another row of its stratum is at risk, so no hazards can be "
            "compared. Check the times, the entries and the strata."
        )
