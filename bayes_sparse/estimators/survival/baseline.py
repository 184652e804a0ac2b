"""The posterior of the baseline hazard. Given the weights, its steps are independent Gammas."""

from collections.abc import Iterator

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.estimators.survival.follow_up import FollowUp
from bayes_sparse.models.likelihoods.risk_sets import RiskSets, relative_risk
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.posterior.prediction import PREDICTING_DRAWS
from bayes_sparse.results.baseline import Baseline
from bayes_sparse.structure.block import DRAWS_AT_ONCE
from bayes_sparse.structure.observations import Observations
from bayes_sparse.structure.regression import Regression

# Of one stratum. More steps are pooled, which delays a curve by at most 1 event in this many.
MOST_STEPS = 1000


def drawn_baseline(
    regression: Regression, posterior: Posterior, follow_up: FollowUp, seed: int
) -> Baseline:
    """With a row for each of the posterior's predicting draws, in their order."""
    sets, weight = regression.model.likelihood.coupling, regression.data.weight
    assert sets
    kept, rng, rows = _kept_slots(sets), np.random.default_rng(seed), []
    deaths, firsts = sets.deaths(weight), np.append(0, kept[:-1] + 1)
    shape, strata = np.add.reduceat(deaths[: kept[-1] + 1], firsts), sets.strata[kept]
    for z, copies in _scores(regression, posterior, sets):
        steps = sets.hazard(relative_risk(z), weight).steps[: kept[-1] + 1]
        gammas = np.maximum(rng.gamma(shape, size=(copies, len(shape))), 1e-300)
        rows.append(np.log(gammas) + np.log(np.add.reduceat(steps, firsts) / shape) - z.max())
    logs, count = np.vstack(rows), max(len(follow_up.names), 1)
    starts = np.searchsorted(strata, np.arange(count + 1))
    for part in np.split(logs, starts[1:-1], axis=1):
        np.logaddexp.accumulate(part, axis=1, out=part)
    ends, used = np.zeros(count), regression.data.rows
    np.maximum.at(ends, follow_up.strata[used], follow_up.time[used])
    return Baseline(follow_up.names, starts, ends, sets.times[kept], logs)


def _kept_slots(sets: RiskSets) -> Array:
    """Evenly spaced among each stratum's slots with events, and ending with its last."""
    slots = np.flatnonzero(sets.times > -np.inf)
    strata = sets.strata[slots]
    to_go = np.searchsorted(strata, strata, "right") - 1 - np.arange(len(slots))
    return slots[to_go % -(-np.bincount(strata) // MOST_STEPS)[strata] == 0]


def _scores(
    regression: Regression, posterior: Posterior, sets: RiskSets
) -> Iterator[tuple[Array, int]]:
    """The training rows' log relative hazards, each time with how many draws they stand for."""
    if sample := posterior.sample:
        block, chosen = (
            Observations(regression).here,
            sample.rows(min(sample.size, PREDICTING_DRAWS)),
        )
        for part in np.array_split(chosen, -(-len(chosen) // DRAWS_AT_ONCE)):
            yield from ((z, 1) for z in block.drawn_scores(posterior.dense_draws(part))[0])
        return
    z, tau_p = regression.block.design.project(posterior.mean, posterior.variance)
    risk = relative_risk(z)
    expected = risk * sets.hazard(risk, regression.data.weight).exposure
    yield z + tau_p / (1 + tau_p * expected) / 2, PREDICTING_DRAWS  # The log of E exp(z).
