"""One chain of the sampler: its states, and the records and moves that it works with."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.inference.mcmc.selection.kernel import records
from bayes_sparse.inference.mcmc.selection.kernel.collapsed import move_by_sums
from bayes_sparse.inference.mcmc.selection.kernel.corrected import condition_sums, correct_weights
from bayes_sparse.inference.mcmc.selection.kernel.hamiltonian import move_weights
from bayes_sparse.inference.mcmc.selection.kernel.hyperparameters import move_hyperparameters
from bayes_sparse.inference.mcmc.selection.kernel.support import move_support
from bayes_sparse.inference.mcmc.selection.kernel.sweep import REBUILD_EVERY, sample
from bayes_sparse.inference.mcmc.selection.kernel.weights import walk_weights
from bayes_sparse.inference.mcmc.selection.moves import address_of
from bayes_sparse.inference.mcmc.selection.rows_view import RowsView, new_frame
from bayes_sparse.inference.mcmc.selection.sums_view import SumsView
from bayes_sparse.inference.mcmc.selection.target import Target
from bayes_sparse.inference.mcmc.selection.walks import walks_record

ADAPTATION = 0.2  # Each acceptance or refusal in the warm-up changes a step by about half this.


@dataclass(frozen=True)
class Views:
    """How the chains see the data. Without `rows`, the sums are taken for the whole likelihood."""

    target: Target
    sums: SumsView | None
    rows: RowsView | None = None
    by_rows: bool = False  # Whether the rows propose moves too, and do not only correct the sums.

    @property
    def is_exact(self) -> bool:
        """Whether the sums' moves need no correction."""
        return self.target.has_normal_slabs and (self.target.is_gaussian or not self.rows)

    @property
    def moves(self) -> list[Callable[..., None]]:
        found: list[Callable[..., None]] = []
        if self.by_rows:
            found += [move_support] * bool(len(self.target.spiked))
            found += [walk_weights] * (not self.target.has_normal_slabs) + [move_weights]
        if self.sums:
            found += [condition_sums] * bool(self.rows and self.sums.rows) + [move_by_sums]
            found += [correct_weights] * bool(self.rows and not self.is_exact)
        return [*found, move_hyperparameters]


class Chain:
    def __init__(self, target: Target, seed: int) -> None:
        self.target, self.work = target, np.zeros(1)
        size, n_features = target.starts[-1], len(target.has_spike)
        self.width = size + len(target.position) + 1
        prior, self._slabs = target.prior_record(self.work)
        self.record = records.Chain(
            rng=[seed],
            work=self.work,
            prior=prior,
            change=records.Change(
                columns=np.zeros(target.first[-1], int),
                **{name: np.zeros(size) for name in ("old", "new", "zeros")},
            ),
            tally=records.Tally(
                **{x: np.zeros(n_features) for x in ("visits", "chance", "interest")}
            ),
            trajectory=records.Trajectory(
                **{name: np.zeros(size) for name in ("point", "momentum", "velocity", "force")},
                pool=np.zeros(target.first[-1], int),
            ),
        )
        self.start_at(np.zeros(size), ~target.has_spike, target.position)

    @property
    def cold(self) -> records.State:
        return min(self.states, key=lambda state: state.level)

    def start_at(self, w: Array, included: Array, position: Array) -> None:
        """`included` is by feature. `prepare` must follow."""
        has_spike = self.target.has_spike
        always, active = np.flatnonzero(~has_spike), np.flatnonzero(included & has_spike)
        self.states = [
            records.State(
                w=w,
                included=included | ~has_spike,
                active=np.resize(np.append(always, active), len(included)),
                n_active=len(always) + len(active),
                n_always=len(always),
                position=position,
            )
        ]

    def prepare(self, views: Views, heats: Array) -> None:
        """Go on from the coldest state with these moves, at each of these heats."""
        target, record, cold = self.target, self.record, self.cold
        M = len(views.rows.block.y) if views.rows else 0
        self.states = [
            records.State(
                **{x: getattr(cold, x).copy() for x in ("w", "included", "active", "position")},
                n_active=cold.n_active,
                n_always=cold.n_always,
                derived=np.zeros(len(target.derive.outputs)),
                frame=new_frame(M, target.K),
                heat=heat,
                level=level,
            )
            for level, heat in enumerate(heats)
        ]
        record.states = np.array([state.address for state in self.states])
        record.n_levels = len(heats)
        record.moves, record.n_moves = np.array([*map(address_of, views.moves)]), len(views.moves)
        record.has_rows = bool(views.rows)
        if views.rows:
            record.rows = views.rows.rows(self.work)
        if views.rows and views.by_rows:
            record.proposal, record.scores = views.rows.proposal(), views.rows.scores()
            record.trajectory.typical = new_frame(M, 1)
        if views.sums:
            self.see(views)
        covers_all = bool(views.rows or (views.sums and views.sums.can_hold_all))
        record.walks = walks_record(
            target, views.by_rows, bool(views.rows), covers_all, len(heats) > 1
        )
        # Leaps and the run of collapsed steps start whole, and walks at a third of a logarithm.
        steps = np.full(records.FIRST_WALK + record.walks.size, 1 / 3)
        steps[: records.THINNING_STEP] = 1.0
        record.steps = np.tile(steps, len(heats))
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
        for sums in self.record.tally.fields().values():
            sums[:] = 0

    def step(self) -> float:
        """One iteration of the warm-up, and its work."""
        self.record.adaptation, self.work[0] = ADAPTATION, 0.0
        sample(self.record.address, 1, 1, *self._room(1))
        return float(self.work[0])

    def _room(self, draws: int) -> tuple[Array, Array, Array]:
        """For the CSR arrays of one draw at least, and of all unless that takes much memory."""
        size = self.width + min((draws - 1) * self.width, 2**16)
        return np.zeros(draws + 1, np.int32), np.empty(size, np.int32), np.empty(size)

    def run(self, draws: int, thin: int, adapting: bool) -> tuple[Matrix, float]:
        record, parts = self.record, []
        record.adaptation, self.work[0] = ADAPTATION * adapting, 0.0
        while draws:
            ends, places, values = self._room(draws)
            made = sample(record.address, draws, thin, ends, places, values)
            stored = (values[: ends[made]].copy(), places[: ends[made]].copy(), ends[: made + 1])
            parts.append(sparse.csr_array(stored, shape=(made, self.width)))
            draws -= made
        return parts[0] if len(parts) == 1 else sparse.vstack(parts, "csr"), float(self.work[0])
