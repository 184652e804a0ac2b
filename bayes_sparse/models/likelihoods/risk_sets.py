"""Who is at risk at each time of an event, and sums over those rows.

Each stratum has a run of slots: an opening one, and then one for each distinct time of an event.
A row is at risk in the slots after `entered`, up to and including `left`. So every sum takes time
in proportion to the rows.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.jit import kernel, routine

# No risk counts as less than exp of this times the largest, so that no total underflows.
LEAST_LOG_RISK = -300.0
ROUNDING = 1e-14  # What is left of a sum after late entrants are subtracted is only this exact.


class Hazard(NamedTuple):
    """Breslow's estimate of the baseline hazard."""

    steps: Array  # For each slot: its events over the total risk there.
    exposure: Array  # For each row: the sum of the steps at which it was at risk.


@dataclass(frozen=True, eq=False)
class RiskSets:
    event: Array  # This and the next two are for each row.
    entered: Array
    left: Array
    times: Array  # This and the next are for each slot. An opening slot's time is −∞.
    strata: Array

    @classmethod
    def of(
        cls, time: Array, event: Array, entry: Array | None = None, strata: Array | None = None
    ) -> Self:
        """A row is at risk after `entry`, up to and including `time`. Strata count from 0."""
        entry = np.full(len(time), -np.inf) if entry is None else entry
        strata = np.zeros(len(time), int) if strata is None else strata
        distinct = np.append(-np.inf, np.unique(time[event > 0]))

        def key(times: Array) -> Array:
            return strata * len(distinct) + np.searchsorted(distinct, times, "right") - 1

        opening, ends = strata * len(distinct), key(time)
        slots = np.union1d(opening, ends[event > 0])
        first, entered, left = (
            np.searchsorted(slots, keys, "right") - 1 for keys in (opening, key(entry), ends)
        )
        is_idle = entered == left  # Never at risk at an event, so it must touch no sum.
        spans = np.where(is_idle, first, [entered, left])
        stratum, place = np.divmod(slots, len(distinct))
        return cls(np.array(event, float), spans[0], spans[1], distinct[place], stratum)

    def deaths(self, weight: Array) -> Array:
        """The weight of the events in each slot."""
        return np.bincount(self.left, weight * self.event, len(self.times))

    def totals(self, values: Array) -> Array:
        """For each slot, the sum of some positive values over the rows at risk. 1 if it opens."""
        return _totals(np.array(values, float), self.entered, self.left, self.times > -np.inf)

    def hazard(self, risk: Array, weight: Array) -> Hazard:
        """Given each row's relative hazard."""
        steps = self.deaths(weight) / self.totals(weight * risk)
        cumulative = _cumulative(steps)
        exposure = cumulative[self.left] - cumulative[self.entered]
        return Hazard(steps, np.maximum(exposure, steps[self.left]))


def relative_risk(z: Array) -> Array:
    """exp(z), up to one factor."""
    return np.exp(np.maximum(z - z.max(), LEAST_LOG_RISK))


@routine
def sum_backward(totals: Array, has_events: Array, count: int) -> None:
    """From the risk that leaves at each slot, less what enters, to the total that is at risk."""
    running = largest = 0.0
    for k in range(count - 1, -1, -1):
        running = running + totals[k] if has_events[k] else 0.0
        largest = max(largest, running) if has_events[k] else 0.0
        totals[k] = max(running, ROUNDING * largest, 1e-300) if has_events[k] else 1.0


@routine
def sum_forward(steps: Array, count: int) -> None:
    """From steps to their running sum, which starts again at each opening slot."""
    running = 0.0
    for k in range(count):
        running = running + steps[k] if steps[k] else 0.0
        steps[k] = running


@kernel
def _totals(values: Array, entered: Array, left: Array, has_events: Array) -> Array:
    totals = np.zeros(len(has_events))
    for i in range(len(values)):
        totals[left[i]] += values[i]
        totals[entered[i]] -= values[i]
    sum_backward(totals, has_events, len(totals))
    return totals


@kernel
def _cumulative(steps: Array) -> Array:
    found = steps.copy()
    sum_forward(found, len(found))
    return found
