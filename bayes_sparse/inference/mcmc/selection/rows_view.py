"""How the sampler sees the data row by row: the design's records, and the order of its visits."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.jit import address_of
from bayes_sparse.inference.costs import DENSE_PRODUCT, SPECIAL_FUNCTION
from bayes_sparse.inference.mcmc.parts.vectors import SparseMatrix
from bayes_sparse.inference.mcmc.selection.kernel import records
from bayes_sparse.inference.mcmc.selection.kernel.likelihood import (
    evaluate_by_risk_sets,
    evaluate_by_rows,
)
from bayes_sparse.inference.mcmc.selection.kernel.prior import VARIANCE
from bayes_sparse.inference.mcmc.selection.kernel.records import BAND, LANES, TILE
from bayes_sparse.inference.mcmc.selection.partners import partners_in_columns
from bayes_sparse.inference.mcmc.selection.target import Target, routine_of
from bayes_sparse.structure.block import Block
from bayes_sparse.symbolic import interpreter

FREQUENT = 0.004  # A feature that would enter this often is worth a visit at every iteration.
MOST_PAIRS = 10  # Moves of two partners in an iteration. Each costs a pass, and few are needed.
MOST_REPLACEMENTS = 6  # In an iteration. Each screens every frequent feature.
MOST_TILED_SCORES = 30  # A tile multiplies a factor for each score, and more could overflow.


def row_cost(target: Target) -> float:
    """Of one row's likelihood."""
    operations = target.likelihood[0].code[:, 0]
    special = np.count_nonzero(operations >= interpreter.SQRT)
    return DENSE_PRODUCT * (len(operations) + 4 * target.K) + SPECIAL_FUNCTION * special


def new_frame(M: int, K: int) -> records.RowFrame:
    fields = {name: np.zeros(K * M) for name in ("z", "gradient", "curvature")}
    return records.RowFrame(**fields, log_density=np.zeros(M))


@dataclass(frozen=True)
class RowsView:
    """What all chains share. Each method makes one chain's record."""

    target: Target
    block: Block

    @cached_property
    def _design(self) -> records.PackedColumns:
        target, design, stored = self.target, self.block.design, self.block.design.stored
        is_single = (np.diff(target.starts) == 1)[target.feature_of]
        return records.PackedColumns(
            dense=design.dense,
            dense_at=design.dense_at,
            entries=SparseMatrix(starts=stored.indptr, indices=stored.indices, values=stored.data),
            centre=design.centre,
            is_local=is_single & ~design.is_dense & (not target.model.likelihood.coupling),
            is_mostly_sparse=design.is_dense.mean() < 0.5,
            intercept=design.shape[1] - 1 if target.regression.data.layout.intercept else -1,
        )

    @cached_property
    def _row_data(self) -> Array:
        if sets := self.target.model.likelihood.coupling:
            return sets.event[None]
        return np.ascontiguousarray(self.target.model.likelihood.row_data(self.block.y), float)

    def rows(self, work: Array) -> records.RowData:
        target, block, M = self.target, self.block, len(self.block.y)
        sets = target.model.likelihood.coupling
        likelihood = records.RowLikelihood(
            evaluate=address_of(evaluate_by_risk_sets if sets else evaluate_by_rows),
            program=routine_of(target.likelihood[0]),
            data=self._row_data,
            n_data=len(self._row_data),
            weight=block.weight,
            offset=block.offset,
            first_constant=VARIANCE + 3 * len(target.model.terms),
            row_cost=row_cost(target),
            is_gaussian=target.is_gaussian,
            viewed_weight=np.zeros(LANES),
        )
        if sets:
            likelihood.risk_sums = sets.sums(sets.steps(block.weight))
        return records.RowData(
            M=M,
            K=target.K,
            design=self._design,
            likelihood=likelihood,
            **{name: new_frame(M, target.K) for name in ("gathered", "reduced", "trial")},
            unpacked=np.zeros(0 if block.design.is_dense.all() else BAND * M),
            work=work,
        )

    def proposal(self) -> records.BandedNormal:
        size, M = self.target.starts[-1], len(self.block.y)
        return records.BandedNormal(
            mean=np.zeros(size),
            root=np.zeros(size * BAND),
            weighted=np.zeros(M),
            offset=np.zeros(size),
        )

    def schedule(
        self, interest: Array, n_active: float, n_levels: int, every: int
    ) -> records.Schedule:
        """For all chains. The most interesting features are frequent, and the rest in batches."""
        spiked = self.target.spiked
        batch_size = TILE * max(1, -(-int(np.sum(interest[spiked] > FREQUENT)) // TILE))
        n_frequent = min(batch_size, len(spiked))
        batch_size *= every  # So that rarer visits still reach each feature as often.
        order = spiked[np.argsort(-interest[spiked], kind="stable")]
        order[:n_frequent].sort()
        order[n_frequent:].sort()
        rank = np.zeros(len(interest), int)
        rank[order] = np.arange(len(order))
        # With many active features, no single one holds the rest in place.
        each = int(np.clip(n_active, 2, MOST_REPLACEMENTS)) if n_active < BAND else 2
        # Under tempering, most replacements that succeed do so at the flatter levels.
        counts = np.minimum(np.arange(n_levels) + 1, each) if n_levels > 1 else np.array([each])
        n_paired = np.count_nonzero(self._partner[order[: n_frequent + batch_size]] >= 0)
        self._fill_tiles(order)
        return records.Schedule(
            order=order,
            size=len(order),
            rank=rank,
            n_frequent=n_frequent,
            n_batches=max(1, -(-(len(order) - n_frequent) // batch_size)),
            batch_size=batch_size,
            n_replacements=counts * (len(spiked) > 1),
            partner=self._partner,
            pairs_every=max(3, n_paired // MOST_PAIRS),
        )

    def screening(self) -> records.Screening:
        target, spiked = self.target, self.target.spiked
        screening = records.Screening(
            **{name: np.zeros(len(spiked)) for name in ("exponents", "factors", "chances", "odds")}
        )
        if self._tiles is not None:
            priors = np.column_stack(list(target.features.values()))[spiked]
            screening.tiles, screening.has_one_prior = (
                self._tiles,
                bool(np.all(priors == priors[0])),
            )
            screening.unit = np.sqrt(target.variances(target.position)[spiked].mean())
            screening.rounded = np.zeros(2 * target.K * len(self.block.y), np.float32)
            screening.sums, screening.variances = np.zeros(2 * TILE, np.float32), np.zeros(TILE)
        return screening

    @cached_property
    def _tiles(self) -> Array | None:
        """Room for the tiles, if the columns are dense and single and their squares fit float32."""
        target, spiked = self.target, self.target.spiked
        columns = target.first[spiked]
        if len(spiked) < TILE // 4 or not self.block.design.is_dense[columns].all():
            return None
        if np.diff(target.first)[spiked].max() > 1 or target.K > MOST_TILED_SCORES:
            return None
        if not 1e-12 < target.regression.data.energy[columns].max() < 1e12:
            return None
        return np.zeros((-(-len(spiked) // TILE), len(self.block.y), TILE), np.float32)

    def _fill_tiles(self, order: Array) -> None:
        design = self.block.design
        for k, tile in enumerate(() if self._tiles is None else self._tiles):
            columns = self.target.first[order[k * TILE : (k + 1) * TILE]]
            tile[:, : len(columns)] = design.dense[design.dense_at[columns]].T

    @cached_property
    def _partner(self) -> Array:
        """For each feature of one dense column with a spike, the most correlated such feature."""
        target, design = self.target, self.block.design
        is_single = target.has_spike & (np.diff(target.starts) == 1)
        singles = np.flatnonzero(is_single & design.is_dense[target.first[:-1]])
        best = partners_in_columns(design.dense, design.dense_at[target.first[singles]])
        partner = np.full(len(is_single), -1)
        partner[singles] = np.where(best < 0, -1, singles[best])
        return partner
