"""Scores on a test file, or by cross-validation."""

import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri
from sklearn import metrics, model_selection
from sklearn.base import is_classifier

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import DataWarning, warn
from bayes_sparse.cli.model import FileModel, Predictions
from bayes_sparse.estimators.survival.concordance import concordance
from bayes_sparse.estimators.survival.follow_up import FollowUp
from bayes_sparse.io.dataset import Dataset, outer_groups, quoted, some, subset
from bayes_sparse.io.labels import class_indices, label_text
from bayes_sparse.models.likelihoods.risk_sets import RiskSets

DEFAULT_FOLDS = 5
_RISK_GROUPS, _FEWEST_IN_GROUP = 5, 10


@dataclass(frozen=True)
class ScoredPredictions:
    """Predictions beside the truth: class indices (−1 if the model lacks the class), or y."""

    truth: Array
    predictions: Predictions
    folds: int | None = None
    fold: Array | None = None  # In which each sample was held out.

    @property
    def predicted(self) -> Array:
        """In the same terms as `truth`."""
        values, classes = self.predictions.values, self.predictions.classes
        return values if classes is None else class_indices(values, classes)

    def scores(self) -> dict[str, float | None]:
        """The scores, with None for any that these samples or this model cannot give."""
        truth, probabilities = self.truth, self.predictions.probabilities
        counts = {"n_samples": len(truth)} | ({"folds": self.folds} if self.folds else {})
        if self.predictions.times:
            return _survival_scores(truth, self.predicted, self.fold) | counts
        if self.predictions.classes is None:
            return (
                {
                    "rmse": metrics.root_mean_squared_error(truth, self.predicted),
                    "mae": metrics.mean_absolute_error(truth, self.predicted),
                    "r2": metrics.r2_score(truth, self.predicted) if np.ptp(truth) else None,
                }
                | self._deviance()
                | counts
            )
        log_loss = auc = None
        if probabilities is not None:
            with_unknown = np.pad(probabilities, ((0, 0), (1, 0)))  # The class −1 has none.
            log_loss = metrics.log_loss(
                truth, with_unknown, labels=np.r_[-1 : probabilities.shape[1]]
            )
            auc = _auc(truth, probabilities)
        accuracy = metrics.accuracy_score(truth, self.predicted)
        return {"accuracy": accuracy, "log_loss": log_loss, "auc": auc} | counts

    def _deviance(self) -> dict[str, float | None]:
        if not self.predictions.are_counts or self.truth.min() < 0:
            return {}
        return {"deviance": metrics.mean_poisson_deviance(self.truth, self.predicted)}


def evaluate(model: FileModel, data: Dataset) -> ScoredPredictions:
    labels = np.asarray(data.y)
    predictions = model.predict(data, times=_horizon(model, labels))
    if model.is_survival:
        return ScoredPredictions(labels, predictions)
    if predictions.classes is None:
        if labels.dtype.kind not in "biuf":
            raise ValueError(f"The model predicts numbers, and {quoted(labels[0])} is not one.")
        return ScoredPredictions(labels.astype(float), predictions)
    truth = class_indices(labels, predictions.classes)
    if (unknown := truth < 0).any():
        warn(
            f"{unknown.sum():,} samples count as errors, because the model does not know their "
            f"labels: {some(map(label_text, np.unique(labels[unknown])))}.",
            DataWarning,
        )
    return ScoredPredictions(truth, predictions)


def _horizon(model: FileModel, labels: Array) -> list[float]:
    """The time at which predicted survival is compared with what happened, if there is one."""
    if model.is_survival != bool(labels.dtype.names):
        raise ValueError("--time and --event are for a survival model, which needs them both.")
    return [_median_event_time(labels)] if model.is_survival else []


def cross_validate(
    model: FileModel,
    data: Dataset,
    n_folds: int | None,
    seed: int,
    progress: Callable[[int, int], None],
) -> ScoredPredictions:
    """Predict each fold from the others, refitting every step. Groups are never split."""
    labels, classifies = np.asarray(data.y), is_classifier(model.final)
    times = _horizon(model, labels)
    classes, truth = np.unique(labels["event"] if times else labels, return_inverse=True)
    folds = _folds(truth if classifies or (times and truth.any()) else None, data, n_folds, seed)
    survival, fold = np.zeros((len(labels), len(times), 1)), np.zeros(len(labels), int)
    values = np.zeros(len(labels), int if classifies else float)
    has_probabilities = classifies and hasattr(model.final, "predict_proba")
    probabilities = np.zeros((len(labels), len(classes))) if has_probabilities else None
    doubts: dict[str, dict[int, warnings.WarningMessage]] = {}
    for number, (train, test) in enumerate(folds, 1):
        progress(number, len(folds))
        with warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings(
                "ignore", "Filled gaps|Levels unseen|No training row", DataWarning
            )
            part = model.fitted_to(subset(data, train)).predict(subset(data, test), times=times)
        if part.survival is not None:
            survival[test], fold[test] = part.survival, number
        for each in caught:  # Doubts that differ only in figures or in names are one doubt.
            doubts.setdefault(re.sub(r"'[^']*'|[\d\s.,-]+", "", str(each.message)), {})[number] = (
                each
            )
        values[test] = class_indices(part.values, classes) if classifies else part.values
        if probabilities is not None and part.classes is not None:
            probabilities[np.ix_(test, class_indices(part.classes, classes))] = part.probabilities
    for by_fold in doubts.values():
        first = next(iter(by_fold.values()))
        warn(f"In {len(by_fold)} of {len(folds)} folds: {first.message}", first.category)
    if times:
        pooled = Predictions(values, times=times, survival=survival)
        return ScoredPredictions(labels, pooled, len(folds), fold)
    if not classifies:
        return ScoredPredictions(
            labels.astype(float), Predictions(values, are_counts=part.are_counts), len(folds)
        )
    return ScoredPredictions(
        truth, Predictions(classes[values], classes, probabilities), len(folds)
    )


def _folds(
    truth: Array | None, data: Dataset, n_folds: int | None, seed: int
) -> list[tuple[Array, Array]]:
    groups = outer_groups(data)
    units = "samples" if groups is None else "groups"
    available = len(data) if groups is None else len(np.unique(groups))
    n_folds = min(DEFAULT_FOLDS, max(2, available)) if n_folds is None else n_folds
    if not 2 <= n_folds <= available:
        raise ValueError(f"{n_folds} folds cannot be made from {available:,} {units}.")
    stratified = truth is not None and n_folds <= int(np.bincount(truth).max())
    if groups is None:
        kind = model_selection.StratifiedKFold if stratified else model_selection.KFold
    else:
        kind = model_selection.StratifiedGroupKFold if stratified else model_selection.GroupKFold
    splitter = kind(n_folds, shuffle=True, random_state=seed)
    splits = splitter.split(np.zeros(len(data)), truth, groups)
    folds = [(train, test) for train, test in splits if len(test)]
    are_classes = truth is not None and not np.asarray(data.y).dtype.names
    if are_classes and any(np.ptp(np.asarray(truth)[train]) == 0 for train, _ in folds):
        raise ValueError(
            f"Holding out a fold leaves only one class to train on. Cross-validation needs at "
            f"least two classes that each span two or more {units}."
        )
    return folds


def _auc(truth: Array, probabilities: Array) -> float | None:
    """With more than two classes, the mean over those present of each against the rest."""
    classes = [1] if probabilities.shape[1] == 2 else range(probabilities.shape[1])
    scored = [k for k in classes if 0 < np.sum(truth == k) < len(truth)]
    areas = [metrics.roc_auc_score(truth == k, probabilities[:, k]) for k in scored]
    return float(np.mean(areas)) if areas else None


def _median_event_time(y: Array) -> float:
    """The time by which half of the events have happened."""
    return float(np.median(y["time"][y["event"] | ~y["event"].any()]))


def _survival_scores(y: Array, log_hazard: Array, fold: Array | None) -> dict[str, float | None]:
    """Each fold's model has its own origin, so pairs are compared within a fold."""
    follow_up = FollowUp.of(y)
    if fold is not None:
        follow_up = replace(follow_up, strata=follow_up.strata * (fold.max() + 1) + fold)
    index = concordance(follow_up, log_hazard, np.ones(len(y)))
    return {"concordance": None if np.isnan(index) else index, "n_events": int(y["event"].sum())}


def risks_by_group(y: Array, predicted: Array, time: float) -> Array:
    """For groups of like risk by `time`: rows of predicted, observed, and its 90% limits."""
    follow_up, groups = FollowUp.of(y), []
    count = int(np.clip(len(y) // _FEWEST_IN_GROUP, 1, _RISK_GROUPS))
    for rows in np.array_split(np.argsort(predicted), count):
        sets, ones = RiskSets.of(*follow_up.arrays(rows)[:3]), np.ones(len(rows))
        deaths, at_risk = sets.deaths(ones) * (sets.times <= time), sets.totals(ones)
        survival = np.prod(1 - deaths / at_risk)
        greenwood = survival * np.sqrt(np.sum(deaths / at_risk / np.maximum(at_risk - deaths, 1)))
        observed = np.clip(1 - survival + greenwood * ndtri([0.5, 0.05, 0.95]), 0, 1)
        groups.append([predicted[rows].mean(), *observed])
    return np.transpose(groups)
