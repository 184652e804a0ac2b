"""Who is at risk at each time of an event, and sums over those rows.

Each stratum has a run of slots: an opening one, and then one for each distinct time of an event.
A row is at risk in the slots after `entered`, up to and including `left`. So every sum takes time
in proportion to the rows.

Ties are treated as by Efron (1977). The d events of a slot happened in some unknown order, so the
slot has d steps, and in the k-th its rows with an event are still at risk by a share of 1 − k/d.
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
# Of one slot. More tied events share these steps, which moves no estimate by a visible amount.
MOST_STEPS = 256


class Hazard(NamedTuple):
    """The estimate of the baseline hazard. All but the last are for each slot."""

    steps: Array  # The sum, over its events, of 1 / the total risk.
    variance: Array  # Of that sum.
    log_rate: Array  # The mean, over its events, of the log of 1 / the total risk.
    exposure: Array  # For each row: the sum of the steps at which it was at risk.


class Steps(NamedTuple):
    """The factors of the partial likelihood's denominator."""

    sets: Array
    counts: Array  # Of its events.
    withdrawn: Array  # The share of the set's rows with an event that is no longer at risk.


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
    totals: Floats
    tied_totals: Floats  # Of the rows that have their event there.
    cumulative_hazard: Floats
    n_steps: int
    step_sets: Indices  # This and the next three are for each step.
    counts: Floats
    withdrawn: Floats
    step_totals: Floats
    n_tied: int
    tied_rows: Indices  # This and the next are for each row whose event is tied.
    tied_sets: Indices
    missed_hazard: Floats  # For each set: what such a row was spared by its withdrawal.
    risk: Floats  # This and the next are for each row.
    exposure: Floats

    @classmethod
    def of(cls, changes: Matrix, continues: Array, counts: Array) -> Self:
        """Without ties. `changes` is a COO matrix of the shares, (sets, rows)."""
        steps = Steps(np.arange(len(counts)), counts, np.zeros(len(counts)))
        return cls.with_ties(changes, continues, steps, np.zeros(0, int), np.zeros(0, int))

    @classmethod
    def with_ties(
        cls, changes: Matrix, continues: Array, steps: Steps, tied_rows: Array, tied_sets: Array
    ) -> Self:
        n_sets, n_rows = changes.shape
        return cls(
            n_rows=n_rows,
            n_sets=n_sets,
            n_entries=changes.nnz,
            sets=changes.row,
            rows=changes.col,
            shares=changes.data,
            continues=continues,
            totals=np.zeros(n_sets),
            tied_totals=np.zeros(n_sets),
            cumulative_hazard=np.zeros(n_sets),
            n_steps=len(steps.sets),
            step_sets=steps.sets,
            counts=steps.counts,
            withdrawn=steps.withdrawn,
            step_totals=np.zeros(len(steps.sets)),
            n_tied=len(tied_rows),
            tied_rows=tied_rows,
            tied_sets=tied_sets,
            missed_hazard=np.zeros(n_sets),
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
    has_ties: bool = True  # In a matched set, the case's weight repeats the whole set instead.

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

    def steps(self, weight: Array) -> Steps:
        """In the order of the slots, which are its `sets`. A weight of k is k tied events."""
        deaths = self.deaths(weight)
        n_steps = np.clip(deaths.round(), 1, MOST_STEPS if self.has_ties else 1) * (deaths > 0)
        slots = np.repeat(np.arange(len(deaths)), n_steps.astype(int))
        k = np.arange(len(slots)) - np.searchsorted(slots, slots)
        # The mean of k/d over the events that a step stands for.
        withdrawn = np.maximum((k + 0.5) / n_steps[slots] - 0.5 / deaths[slots], 0)
        return Steps(slots, deaths[slots] / n_steps[slots], withdrawn * self.has_ties)

    def sums(self, steps: Steps) -> RiskSums:
        """Risk sets grow backward in time, so set k is slot −1 − k."""
        last, has_events = len(self.times) - 1, self.times[::-1] > -np.inf
        is_tied = np.bincount(steps.sets, steps.withdrawn, last + 1) > 0
        tied = np.flatnonzero(is_tied[self.left] & (self.event > 0))
        backward = steps._replace(sets=last - steps.sets)
        return RiskSums.with_ties(self._changes, has_events, backward, tied, last - self.left[tied])

    @cached_property
    def _changes(self) -> Matrix:
        """Going backward, a row joins the sets where it left, and drops out where it entered."""
        n_rows, n_slots = len(self.event), len(self.times)
        slots, rows = np.append(self.left, self.entered), np.tile(np.arange(n_rows), 2)
        signs, kept = np.repeat([1.0, -1.0], n_rows), self.times[slots] > -np.inf
        places = n_slots - 1 - slots[kept], rows[kept]
        return sparse.coo_array((signs[kept], places), (n_slots, n_rows))

    def summed(self, values: Array, steps: Steps) -> RiskSums:
        """With the steps' totals of some positive values, and the rows' exposures."""
        sums = self.sums(steps)
        sums.risk[:] = values
        _sum_at(sums.address)
        return sums

    def totals(self, values: Array) -> Array:
        """For each slot, the sum of some positive values over the rows at risk. 1 if it opens."""
        totals = self.summed(values, self.steps(np.ones(len(values)))).totals
        return np.where(self.times > -np.inf, totals[::-1], 1.0)

    def hazard(self, risk: Array, weight: Array) -> Hazard:
        """Given each row's relative hazard."""
        steps = self.steps(weight)
        sums = self.summed(weight * risk, steps)

        def by_slot(values: Array) -> Array:
            return np.bincount(steps.sets, steps.counts * values, len(self.times))

        rate = 1 / sums.step_totals
        log_rate = by_slot(np.log(rate)) / np.maximum(self.deaths(weight), 1e-300)
        # Subtracting what came before a late entry must not round away a row's last slot.
        least = by_slot(rate * (1 - steps.withdrawn))[self.left]
        return Hazard(by_slot(rate), by_slot(rate**2), log_rate, np.maximum(sums.exposure, least))


def relative_risk(z: Array) -> Array:
    """exp(z), up to one factor."""
    return np.exp(np.maximum(z - z.max(), LEAST_LOG_RISK))


@routine
def _sum_risks(sums: RiskSums) -> None:
    """Set each set's total of `risk`, and each step's."""
    totals, risk, rows, sets, shares = sums.totals, sums.risk, sums.rows, sums.sets, sums.shares
    for k in range(sums.n_sets):
        totals[k] = sums.tied_totals[k] = 0.0
    for e in range(sums.n_entries):
        totals[sets[e]] += shares[e] * risk[rows[e]]
    running = largest = 0.0
    for k in range(sums.n_sets):
        running = running + totals[k] if sums.continues[k] else totals[k]
        largest = max(largest, running) if sums.continues[k] else running
        totals[k] = max(running, ROUNDING * largest, 1e-300)
    for e in range(sums.n_tied):
        sums.tied_totals[sums.tied_sets[e]] += risk[sums.tied_rows[e]]
    for s in range(sums.n_steps):
        k, withdrawn = sums.step_sets[s], sums.withdrawn[s]
        sums.step_totals[s] = totals[k] - withdrawn * min(sums.tied_totals[k], totals[k])


@routine
def sum_exposures(sums: RiskSums) -> None:
    """From the totals, set each row's exposure. Its expected events are that times its risk."""
    hazard, exposure, rows, sets = sums.cumulative_hazard, sums.exposure, sums.rows, sums.sets
    for k in range(sums.n_sets):
        hazard[k] = sums.missed_hazard[k] = 0.0
    for s in range(sums.n_steps):
        step = sums.counts[s] / sums.step_totals[s]
        hazard[sums.step_sets[s]] += step
        sums.missed_hazard[sums.step_sets[s]] += sums.withdrawn[s] * step
    running = 0.0
    for k in range(sums.n_sets - 1, -1, -1):
        hazard[k] = running = running + hazard[k]
        running = running if sums.continues[k] else 0.0
    for i in range(sums.n_rows):
        exposure[i] = 0.0
    for e in range(sums.n_entries):
        exposure[rows[e]] += sums.shares[e] * hazard[sets[e]]
    for e in range(sums.n_tied):
        exposure[sums.tied_rows[e]] -= sums.missed_hazard[sums.tied_sets[e]]


@routine
def log_denominator(sums: RiskSums, z: Floats, weight: Floats) -> float:
    """Σ count × log(total of weight × eᶻ). Its gradient in z is the expected events."""
    risk, totals, counts, largest, result = sums.risk, sums.step_totals, sums.counts, -np.inf, 0.0
    for i in range(sums.n_rows):
        largest = max(largest, z[i])
    for i in range(sums.n_rows):
        risk[i] = weight[i] * elementary.exp(max(z[i] - largest, LEAST_LOG_RISK))
    _sum_risks(sums)
    for s in range(sums.n_steps):
        result += counts[s] * (elementary.log(totals[s]) + largest)
    return result


@entry_point
def _sum_at(address: int) -> None:
    sums = _risk_sums_at(address)
    _sum_risks(sums)
    sum_exposures(sums)
