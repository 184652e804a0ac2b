"""A score test that a feature's hazard ratio stays the same over time."""

import numpy as np
from scipy.special import chdtrc

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.wording import Doubt
from bayes_sparse.features.schema import Schema
from bayes_sparse.models.likelihoods.risk_sets import RiskSets, relative_risk
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.results.checks.curvature import FALSE_ALARMS, MOST_FEATURES
from bayes_sparse.structure.regression import Regression

LEAST_SHARE = 0.01  # χ² for each event. Below it, a ratio for one deviation drifts by under 10%.


def proportionality_doubts(
    schema: Schema, regression: Regression, posterior: Posterior, z: Array
) -> list[Doubt]:
    """Of the features that are probably in, whose scores add up to z."""
    sets, weight = regression.model.likelihood.coupling, regression.data.weight
    assert sets
    columns = regression.data.layout.columns
    inclusion = posterior.inclusion[: len(columns)] * (columns < schema.n_encoded)
    tested = np.argsort(-inclusion, kind="stable")[:MOST_FEATURES]
    changing, tested = [], tested[inclusion[tested] > 0.5]
    for j in tested:
        unit = 1.0 * (np.arange(len(posterior.mean)) == j)
        x = regression.block.design.project(unit, 0 * unit)[0]
        statistic = drift_statistic(sets, weight, relative_risk(z), x)
        is_large = statistic > LEAST_SHARE * (weight @ sets.event)
        if is_large and chdtrc(1, statistic) < FALSE_ALARMS / len(tested):
            changing.append(schema.columns.feature[columns[j]])
    if not changing:
        return []
    names = ", ".join(map(repr, schema.labels[np.unique(changing)].tolist()))
    finding = (
        "The hazards are not proportional: the effect of {features} changes over time, so the "
        "hazard ratio is an average over the follow-up."
    )
    remedy = (
        'If it is a category that you only adjust for, {phrase:make it the column "strata" of y}.'
    )
    return [Doubt("not-proportional", finding, remedy, {"features": names})]


def drift_statistic(sets: RiskSets, weight: Array, risk: Array, x: Array) -> float:
    """The χ² of x times the rank of time, given x (Grambsch and Therneau 1994)."""
    x, deaths = x - x.min(), sets.deaths(weight)  # Totals are of positive values.
    total, first, second = (sets.totals(weight * risk * x**k) for k in range(3))
    mean = first / total
    information = deaths * np.maximum(second / total - mean**2, 0)
    if not information.sum() > 1e-9 * deaths.sum() * x.max() ** 2:
        return 0.0
    residual = sets.deaths(weight * x) - deaths * mean  # Schoenfeld's, added up by slot.
    place = np.unique(sets.times, return_inverse=True)[1]
    by_time = np.bincount(place, deaths)
    rank = (np.cumsum(by_time) - by_time / 2)[place] / deaths.sum()
    rank -= np.average(rank, weights=information)
    return float((rank @ residual) ** 2 / max(information @ rank**2, 1e-9))
