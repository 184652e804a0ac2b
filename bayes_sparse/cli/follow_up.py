"""Scoring predictions of survival: concordance, and predicted risks against Kaplan and Meier's."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.estimators.survival.concordance import concordance
from bayes_sparse.estimators.survival.follow_up import FollowUp
from bayes_sparse.models.likelihoods.risk_sets import RiskSets

RISK_GROUPS, FEWEST_IN_GROUP = 5, 10


def horizon(y: Array) -> float:
    """The time by which half of the events have happened."""
    return float(np.median(y["time"][y["event"] | ~y["event"].any()]))


def scores(y: Array, log_hazard: Array, fold: Array | None) -> dict[str, float | None]:
    """Each fold's model has its own origin, so pairs are compared within a fold."""
    follow_up = FollowUp.of(y)
    if fold is not None:
        follow_up = replace(follow_up, strata=follow_up.strata * (fold.max() + 1) + fold)
    found = concordance(follow_up, log_hazard, np.ones(len(y)))
    return {"concordance": None if np.isnan(found) else found, "n_events": int(y["event"].sum())}


def risks(y: Array, predicted: Array, time: float) -> Array:
    """For groups of like risk by `time`: rows of predicted, observed, and its 90% limits."""
    follow_up, found = FollowUp.of(y), []
    count = int(np.clip(len(y) // FEWEST_IN_GROUP, 1, RISK_GROUPS))
    for rows in np.array_split(np.argsort(predicted), count):
        sets, ones = RiskSets.of(*follow_up.arrays(rows)[:3]), np.ones(len(rows))
        deaths, at_risk = sets.deaths(ones) * (sets.times <= time), sets.totals(ones)
        survival = np.prod(1 - deaths / at_risk)
        greenwood = survival * np.sqrt(np.sum(deaths / at_risk / np.maximum(at_risk - deaths, 1)))
        observed = np.clip(1 - survival + greenwood * ndtri([0.5, 0.05, 0.95]), 0, 1)
        found.append([predicted[rows].mean(), *observed])
    return np.transpose(found)
