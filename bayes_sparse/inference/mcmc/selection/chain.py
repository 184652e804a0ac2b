"""One chain of the sampler: its states, and the records and moves that it works with."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.jit import address_of
from bayes_sparse.inference.mcmc.parts.leapfrog import new_trajectory
from bayes_sparse.inference.mcmc.selection.kernel import records
from bayes_sparse.inference.mcmc.selection.kernel.collapsed import condition_sums, move_by_sums
from bayes_sparse.inference.mcmc.selection.kernel.hyperparameters import move_hyperparameters
from bayes_sparse.inference.mcmc.selection.kernel.support import move_support
from bayes_sparse.inference.mcmc.selection.kernel.sweep import REBUILD_EVERY, sample
from bayes_sparse.inference.mcmc.selection.kernel.weights import (
    correct_weights,
    move_weights,
    walk_weights,
)
from bayes_sparse.inference.mcmc.selection.rows_view import RowsView, new_frame
from bayes_sparse.inference.mcmc.selection.sums_view import SumsView
from bayes_sparse.inference.mcmc.selection.target import Target
from bayes_sparse.inference.mcmc.selection.walks import walks_record

FIRST_WALK_STEP = 1 / 3  # In a logarithm or a logit, before the warm-up tunes it.


@dataclass(frozen=True)
class Views:
    """How the chains see the data. Without `rows`, the sums are taken for the whole likelihood."""

    target: Target
    sums: SumsView | None
    rows: RowsView | None = None
    rows_every: int = 0  # Iterations for each in which the rows propose moves. With 0, none.

    @property
    def by_rows(self) -> bool:
        return self.rows_every > 0

    @property
    def is_exact(self) -> bool:
        """Whether the sums' moves need no correction."""
        return self.target.has_normal_slabs and (self.target.is_gaussian or not self.rows)

    @property
    def moves(self) -> list[Callable[..., None]]:
        target, sums, by_rows = self.target, self.sums, self.by_rows
        is_made: dict[Callable[..., None], object] = {
            move_support: by_rows and len(target.spiked),
            walk_weights: by_rows and not target.has_normal_slabs,
            move_weights: by_rows,
            condition_sums: sums and self.rows and sums.rows,
            move_by_sums: sums,
            correct_weights: sums and self.rows and not self.is_exact,
            move_hyperparameters: True,
        }
        return [move for move, condition in is_made.items() if condition]


class SelectionChain:
    def __init__(self, target: Target, seed: int) -> None:
        self.target, self.work = target, np.zeros(1)
        size, n_features = target.starts[-1], len(target.has_spike)
        self.width = size + len(target.position) + 1
        prior, self._slabs = target.prior_record(self.work)
        self.record = records.ChainRecord(
            rng=[seed],
            work=self.work,
            prior=prior,
            change=records.Change(
                columns=np.zeros(target.first[-1], int),
                **{name: np.zeros(size) for name in ("old", "new", "zeros", "gradient")},
            ),
            tally=records.Tally(
                **{x: np.zeros(n_features) for x in ("visits", "chance", "interest")}
            ),
            trajectory=new_trajectory(size),
            movable=np.zeros(target.first[-1], int),
        )
        self.start_at(np.zeros(size), ~target.has_spike, target.position)

    @property
    def cold(self) -> records.Replica:
        return min(self.states, key=lambda state: state.level)

    def start_at(self, w: Array, included: Array, position: Array) -> None:
        """`included` is by feature. `prepare` must follow."""
        has_spike = self.target.has_spike
        always, active = np.flatnonzero(~has_spike), np.flatnonzero(included & has_spike)
        self.states = [
            records.Replica(
                w=w,
                included=included | ~has_spike,
                active=np.resize(np.append(always, active), len(included)),
                n_active=len(always) + len(active),
                n_always=len(always),
                position=position,
            )
        ]

    def prepare(self, views: Views, ladder: Array) -> None:
        """Go on from the coldest state with these moves, at this ladder of inverse temperatures."""
        target, record, cold = self.target, self.record, self.cold
        M = len(views.rows.block.y) if views.rows else 0
        self.states = [
            records.Replica(
                **{x: getattr(cold, x).copy() for x in ("w", "included", "active", "position")},
                n_active=cold.n_active,
                n_always=cold.n_always,
                derived=np.zeros(len(target.derive.outputs)),
                frame=new_frame(M, target.K),
                inverse_temperature=beta,
                level=level,
            )
            for level, beta in enumerate(ladder)
        ]
        record.states = np.array([state.address for state in self.states])
        record.n_levels = len(ladder)
        record.moves, record.n_moves = np.array([*map(address_of, views.moves)]), len(views.moves)
        record.rows_every = max(views.rows_every, 1)
        record.n_row_moves = len({move_support, walk_weights, move_weights} & set(views.moves))
        record.has_rows = bool(views.rows)
        if views.rows:
            record.rows = views.rows.rows(self.work)
        if views.rows and views.by_rows:
            record.proposal, record.screening = views.rows.proposal(), views.rows.screening()
            record.typical = new_frame(M, 1)
        if views.sums:
            self.see(views)
        record.walks = walks_record(target, views.by_rows, bool(views.rows), len(ladder) > 1)
        for state in self.states:
            state.steps = np.full(records.FIRST_WALK + record.walks.size, FIRST_WALK_STEP)
            state.steps[[records.BANDED_STEP, records.SPLIT_STEP, records.SUPPORT_SHARE]] = 1.0
        record.iteration = REBUILD_EVERY * -(-record.iteration // REBUILD_EVERY)
        self.forget()

    def see(self, views: Views) -> None:
        """Take other sums, and keep all else."""
        assert views.sums
        fields, self._factors = views.sums.records(views.is_exact, self.work)
        for name, value in fields.items():
            setattr(self.record, name, value)
        self.record.flips.n_replacements = views.sums.replacements_for(self.cold.included)

    def forget(self) -> None:
        """Start a new tally, and a new window of tuning."""
        self.record.adapting = 0
        for sums in self.record.tally.fields().values():
            sums[:] = 0

    def step(self) -> float:
        """One iteration of the warm-up, and its work."""
        self.record.adapting, self.work[0] = max(self.record.adapting, 1), 0.0
        sample(self.record.address, 1, 1, *self._room(1))
        return float(self.work[0])

    def _room(self, draws: int) -> tuple[Array, Array, Array]:
        """For the CSR arrays of one draw at least, and of all unless that takes much memory."""
        size = self.width + min((draws - 1) * self.width, 2**16)
        return np.zeros(draws + 1, np.int32), np.empty(size, np.int32), np.empty(size)

    def run(self, draws: int, thin: int, adapting: bool) -> tuple[Matrix, float]:
        record, parts = self.record, []
        record.adapting, self.work[0] = max(record.adapting, 1) * adapting, 0.0
        while draws:
            ends, places, values = self._room(draws)
            made = sample(record.address, draws, thin, ends, places, values)
            stored = (values[: ends[made]].copy(), places[: ends[made]].copy(), ends[: made + 1])
            parts.append(sparse.csr_array(stored, shape=(made, self.width)))
            draws -= made
        return parts[0] if len(parts) == 1 else sparse.vstack(parts, "csr"), float(self.work[0])
