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
# A stratum with no events gets half of one, as in Jeffreys' interval, and a curve of so many steps.
HALF_EVENT, QUIET_STEPS = 0.5, 20


def drawn_baseline(
    regression: Regression, posterior: Posterior, follow_up: FollowUp, seed: int
) -> Baseline:
    """With a row for each of the posterior's predicting draws, in their order."""
    sets, weight = regression.model.likelihood.coupling, regression.data.weight
    assert sets
    kept, rng, rows = _kept_slots(sets), np.random.default_rng(seed), []
    firsts, count = np.append(0, kept[:-1] + 1), max(len(follow_up.names), 1)
    time, _, entry, stratum = follow_up.arrays(regression.data.rows)
    ends = np.zeros(count)
    np.maximum.at(ends, stratum, time)
    quiet = np.setdiff1d(np.flatnonzero(ends), sets.strata[kept])
    shares = np.arange(1, QUIET_STEPS + 1) / QUIET_STEPS
    # A quiet stratum's step comes at the start of its stretch of time, so that no band is empty.
    quiet_times = np.maximum(np.outer(ends[quiet], shares - shares[0]), np.finfo(float).tiny)
    own = np.flatnonzero(np.isin(stratum, quiet))
    # For how much of the time up to the end of each step each of those strata's rows was at risk.
    watched = np.minimum(time[own, None] / np.outer(ends[stratum[own]], shares), 1)
    watched *= 1 - entry[own, None].clip(0) / time[own, None].clip(1e-300)
    for z, copies in _scores(regression, posterior, sets):
        risk = relative_risk(z)
        hazard = sets.hazard(risk, weight)
        mean, variance = (np.add.reduceat(x[: kept[-1] + 1], firsts) for x in hazard[:2])
        # A sum of several steps is drawn as the Gamma with its mean and variance.
        steps = rng.gamma(mean**2 / variance, variance / mean, (copies, len(kept)))
        if len(quiet):
            at_risk = np.zeros((count, QUIET_STEPS))
            np.add.at(at_risk, stratum[own], (weight * risk)[own, None] * watched)
            rises = np.diff(1 / at_risk[quiet], prepend=0)
            gammas = rng.gamma(HALF_EVENT, size=(copies, len(quiet), 1))
            steps = np.hstack([steps, (gammas * rises).reshape(copies, -1)])
        rows.append(np.log(np.maximum(steps, 1e-300)) - z.max())
    strata = np.append(sets.strata[kept], quiet.repeat(QUIET_STEPS))
    order = np.argsort(strata, kind="stable")
    logs, starts = np.vstack(rows)[:, order], np.searchsorted(strata[order], np.arange(count + 1))
    for part in np.split(logs, starts[1:-1], axis=1):
        np.logaddexp.accumulate(part, axis=1, out=part)
    times = np.append(sets.times[kept], quiet_times)[order]
    return Baseline(follow_up.names, starts, ends, times, logs)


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
