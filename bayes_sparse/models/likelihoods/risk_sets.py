"""Who is at risk at each time of an event, and sums over those rows.

Each stratum has a run of slots: an opening one, and then one for each distinct time of an event.
A row is at risk in the slots after `entered`, up to and including `left`. So every sum takes time
in proportion to the rows.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from bayes_sparse._runtime import elementary
from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.jit import entry_point, routine
from bayes_sparse._runtime.structs import Floats, Indices, Ints, Struct

# No risk counts as less than exp of this times the largest, so that no total underflows.
LEAST_LOG_RISK = -300.0
ROUNDING = 1e-14  # What is left of a sum after late entrants are subtracted is only this exact.


class Hazard(NamedTuple):
    """Breslow's estimate of the baseline hazard."""

    steps: Array  # For each slot: its events over the total risk there.
    exposure: Array  # For each row: the sum of the steps at which it was at risk.


class RiskSums(Struct):
    """Nested sets of rows, as both samplers and `RiskSets` sum over them. One serves one thread.

    A set is stored as the shares of rows that it adds to the set before, if it `continues` that.
    """

    n_rows: int
    n_sets: int
    n_entries: int
    sets: Indices  # This and the next two are for each entry.
    rows: Indices
    shares: Floats
    continues: Ints  # This and the next three are for each set.
    counts: Floats  # Of its events.
    totals: Floats
    cumulative_hazard: Floats
    risk: Floats  # This and the next are for each row.
    exposure: Floats

    @classmethod
    def of(cls, changes: Matrix, continues: Array, counts: Array) -> Self:
        """`changes` is a COO matrix of the shares, (sets, rows)."""
        n_sets, n_rows = changes.shape
        return cls(
            n_rows=n_rows,
            n_sets=n_sets,
            n_entries=changes.nnz,
            sets=changes.row,
            rows=changes.col,
            shares=changes.data,
            continues=continues,
            counts=counts,
            totals=np.zeros(n_sets),
            cumulative_hazard=np.zeros(n_sets),
            risk=np.zeros(n_rows),
            exposure=np.zeros(n_rows),
        )


_risk_sums_at = RiskSums.reader()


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

    def sums(self, weight: Array) -> RiskSums:
        """The denominators of the partial likelihood, with ties as in Breslow (1974).

        Risk sets grow backward in time, so set k is slot −1 − k.
        """
        has_events = self.times[::-1] > -np.inf
        return RiskSums.of(self._changes, has_events, self.deaths(weight)[::-1])

    @cached_property
    def _changes(self) -> Matrix:
        """Going backward, a row joins the sets where it left, and drops out where it entered."""
        n_rows, n_slots = len(self.event), len(self.times)
        slots, rows = np.append(self.left, self.entered), np.tile(np.arange(n_rows), 2)
        signs, kept = np.repeat([1.0, -1.0], n_rows), self.times[slots] > -np.inf
        places = n_slots - 1 - slots[kept], rows[kept]
        return sparse.coo_array((signs[kept], places), (n_slots, n_rows))

    def _summed(self, risk: Array, weight: Array) -> RiskSums:
        sums = self.sums(weight)
        sums.risk[:] = risk
        _sum_at(sums.address)
        return sums

    def totals(self, values: Array) -> Array:
        """For each slot, the sum of some positive values over the rows at risk. 1 if it opens."""
        totals = self._summed(values, np.ones(len(values))).totals
        return np.where(self.times > -np.inf, totals[::-1], 1.0)

    def hazard(self, risk: Array, weight: Array) -> Hazard:
        """Given each row's relative hazard."""
        sums = self._summed(weight * risk, weight)
        steps = (sums.counts / sums.totals)[::-1]
        return Hazard(steps, np.maximum(sums.exposure, steps[self.left]))


def relative_risk(z: Array) -> Array:
    """exp(z), up to one factor."""
    return np.exp(np.maximum(z - z.max(), LEAST_LOG_RISK))


@routine
def _sum_risks(sums: RiskSums) -> None:
    """Set each set's total of `risk`."""
    totals, risk, rows, sets, shares = sums.totals, sums.risk, sums.rows, sums.sets, sums.shares
    for k in range(sums.n_sets):
        totals[k] = 0.0
    for e in range(sums.n_entries):
        totals[sets[e]] += shares[e] * risk[rows[e]]
    running = largest = 0.0
    for k in range(sums.n_sets):
        running = running + totals[k] if sums.continues[k] else totals[k]
        largest = max(largest, running) if sums.continues[k] else running
        totals[k] = max(running, ROUNDING * largest, 1e-300)


@routine
def sum_exposures(sums: RiskSums) -> None:
    """From the totals, set each row's exposure. Its expected events are that times its risk."""
    hazard, exposure, rows, sets = sums.cumulative_hazard, sums.exposure, sums.rows, sums.sets
    running = 0.0
    for k in range(sums.n_sets - 1, -1, -1):
        hazard[k] = running = running + sums.counts[k] / sums.totals[k]
        running = running if sums.continues[k] else 0.0
    for i in range(sums.n_rows):
        exposure[i] = 0.0
    for e in range(sums.n_entries):
        exposure[rows[e]] += sums.shares[e] * hazard[sets[e]]


@routine
def log_denominator(sums: RiskSums, z: Floats, weight: Floats) -> float:
    """Σ count × log(total of weight × eᶻ). Its gradient in z is the expected events."""
    risk, totals, counts, largest, result = sums.risk, sums.totals, sums.counts, -np.inf, 0.0
    for i in range(sums.n_rows):
        largest = max(largest, z[i])
    for i in range(sums.n_rows):
        risk[i] = weight[i] * elementary.exp(max(z[i] - largest, LEAST_LOG_RISK))
    _sum_risks(sums)
    for k in range(sums.n_sets):
        result += counts[k] * (elementary.log(totals[k]) + largest)
    return result


@entry_point
def _sum_at(address: int) -> None:
    sums = _risk_sums_at(address)
    _sum_risks(sums)
    sum_exposures(sums)
