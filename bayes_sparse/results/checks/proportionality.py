"""A score test that a feature's hazard ratio stays the same over time."""

import numpy as np
from scipy.special import chdtrc

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.wording import Doubt
from bayes_sparse.features.schema import Schema
from bayes_sparse.models.likelihoods.risk_sets import RiskSets, Steps, relative_risk
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.results.checks.curvature import FALSE_ALARMS
from bayes_sparse.structure.regression import Regression

LEAST_SHARE = 0.01  # χ² for each event. Below it, a ratio for one deviation drifts by under 10%.
MOST_TESTED = 20  # Of the columns that one pass over all of them finds most suspect.


def proportionality_doubts(
    schema: Schema, regression: Regression, posterior: Posterior, z: Array
) -> list[Doubt]:
    """At the fit's scores z. An effect that changes sign may be 0 on average, so all are tested."""
    sets, weight = regression.model.likelihood.coupling, regression.data.weight
    assert sets
    design, columns = regression.block.design.mixed, regression.data.layout.columns
    risk, steps = weight * relative_risk(z), sets.steps(weight)
    lines = np.flatnonzero(columns < schema.n_encoded)
    drifts = design.transposed_times(_drift_residuals(sets, steps, weight, risk))[lines]
    suspicion = drifts**2 / regression.data.energy[lines]
    changing = []
    for j in lines[np.argsort(-suspicion, kind="stable")[:MOST_TESTED]]:
        x = design.times(1.0 * (np.arange(len(posterior.mean)) == j)[None])[0]
        statistic = _drift_statistic(sets, steps, weight, risk, x)
        is_large = statistic > LEAST_SHARE * (weight @ sets.event)
        if is_large and chdtrc(1, statistic) < FALSE_ALARMS / len(lines):
            changing.append(schema.columns.feature[columns[j]])
    if not changing:
        return []
    names = ", ".join(map(repr, schema.labels[np.unique(changing)].tolist()))
    finding = (
        "The hazards are not proportional: the effect of {features} changes over time, so the "
        "hazard ratio is an average over the follow-up, and may hide the effect."
    )
    remedy = (
        'If you only adjust for it, {phrase:make it the column "strata" of y}, with a number cut '
        "into a few bands."
    )
    return [Doubt("not-proportional", finding, remedy, {"features": names})]


def _time_ranks(sets: RiskSets, weight: Array) -> Array:
    """For each slot, the share of all events that came before its time."""
    place = np.unique(sets.times, return_inverse=True)[1]
    by_time = np.bincount(place, sets.deaths(weight))
    return (np.cumsum(by_time) - by_time / 2)[place] / by_time.sum()


def _drift_residuals(sets: RiskSets, steps: Steps, weight: Array, risk: Array) -> Array:
    """Each row's events less its expected ones, counted by how late they come."""
    lateness = _time_ranks(sets, weight) - 0.5
    expected = sets.summed(risk, steps._replace(counts=steps.counts * lateness[steps.sets]))
    return weight * sets.event * lateness[sets.left] - risk * expected.exposure


def _drift_statistic(sets: RiskSets, steps: Steps, weight: Array, risk: Array, x: Array) -> float:
    """The χ² of x times the rank of time, given x (Grambsch and Therneau 1994)."""
    x = x - x.min()  # Totals are of positive values.
    total, first, second = (sets.summed(risk * x**k, steps).step_totals for k in range(3))
    mean = first / total
    information, expected = (
        np.bincount(steps.sets, steps.counts * each, len(sets.times))
        for each in (np.maximum(second / total - mean**2, 0), mean)
    )
    if not information.sum() > 1e-9 * steps.counts.sum() * x.max() ** 2:
        return 0.0
    residual = sets.deaths(weight * x) - expected  # Schoenfeld's, added up by slot.
    rank = _time_ranks(sets, weight)
    rank -= np.average(rank, weights=information)
    # The model's own variance fails for a rare feature, of which one event can give all the score.
    slot_mean = expected / np.maximum(sets.deaths(weight), 1e-300)
    observed = sets.deaths(weight * (x - slot_mean[sets.left]) ** 2)
    return float((rank @ residual) ** 2 / max(information @ rank**2, observed @ rank**2, 1e-9))
