"""From a hierarchy to the state that the kernels work on."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.inference.mcmc.scales.formulas import Formulas, Memory
from bayes_sparse.inference.mcmc.scales.kernel import records
from bayes_sparse.inference.mcmc.scales.kernel.records import (
    BOTH,
    DENSITY,
    FIRST_DERIVATIVE,
    FIRST_LOCAL,
    GRADIENT,
    LOG_LIKELIHOOD,
    LOG_PRIOR,
)
from bayes_sparse.inference.mcmc.scales.rows import Quadratic, by_columns, compressed
from bayes_sparse.models.likelihoods.risk_sets import RiskSums
from bayes_sparse.structure.formulas import NO_WEIGHT, Rows
from bayes_sparse.structure.hierarchy import Hierarchy
from bayes_sparse.symbolic import interpreter
from bayes_sparse.symbolic.expression import (
    Expression,
    Scalar,
    depends,
    evaluate,
    gradient,
    made_of,
    substitute,
    variables,
)

FIRST_STEP = 1.5  # Of a walk in a logarithm, before the warm-up tunes it.


def direct_first(hierarchy: Hierarchy) -> tuple[Hierarchy, int]:
    """The hierarchy with its direct hyperparameters first, and how many those are."""
    weighted = np.unique(hierarchy.factor_of[hierarchy.weight_of != NO_WEIGHT])
    scaling = variables([*_of_locals(hierarchy), *(hierarchy.factors[k] for k in weighted)])
    direct = [x for x in hierarchy.position if x not in scaling]
    position = (*direct, *(x for x in hierarchy.position if x in scaling))
    return replace(hierarchy, position=position), len(direct)


def _of_locals(hierarchy: Hierarchy) -> list[Scalar]:
    return [*(x.scale for x in hierarchy.scales), *(x.log_density for x in hierarchy.locals)]


def _with_locals_in_runs(hierarchy: Hierarchy) -> tuple[Hierarchy, Array]:
    """With each block's locals numbered in a run, and the new number of each."""
    new = np.argsort(np.concatenate([np.zeros(0, int), *(x.entries for x in hierarchy.locals)]))
    scales = (replace(x, locals={k: new[v] for k, v in x.locals.items()}) for x in hierarchy.scales)
    locals = (replace(x, entries=new[x.entries]) for x in hierarchy.locals)
    return replace(hierarchy, locals=tuple(locals), scales=tuple(scales)), new


def _gradient_of_rows(rows: Rows, parts: list[Expression]) -> list[Scalar]:
    """In the predictors, and then in these parts of the formula."""
    names = {part: Expression() for part in parts}
    (density,) = substitute([rows.log_density], names)
    gradients = gradient(density, [*rows.predictors, *names.values()])
    return substitute(gradients, {name: part for part, name in names.items()})


class StateLayout:
    """What all chains share. `places` says where the given position and locals are in a draw.

    With `has_all_gradients`, the formulas include the derivatives in every hyperparameter.
    """

    def __init__(self, given: Hierarchy, exact: Quadratic, has_all_gradients: bool) -> None:
        hierarchy, n_direct = direct_first(given)
        hierarchy, local = _with_locals_in_runs(hierarchy)
        self.hierarchy, self.n_direct, self.memory = hierarchy, n_direct, Memory()
        n_weights, n_hyper = hierarchy.n_weights, len(hierarchy.position)
        self.size = n_weights + n_hyper + hierarchy.n_locals
        order = {x: k for k, x in enumerate(hierarchy.position, n_weights)}
        self.places = np.array([order[x] for x in given.position], int), n_weights + n_hyper + local
        self.memory.add(np.full(2 * n_hyper, FIRST_STEP), "hyper_step")
        self.memory.add(np.full(2 * len(hierarchy.locals), 2 * FIRST_STEP), "local_step")
        self.precision = 1.0 * (np.arange(self.size) < n_weights)
        self.precision[hierarchy.flat] = 0
        columns = np.flatnonzero(hierarchy.weight_of != NO_WEIGHT)[::-1]
        self.lead = np.zeros(n_weights, dtype=int)
        self.lead[hierarchy.weight_of[columns]] = columns
        # Where each column's weight is in v, and then each direct hyperparameter.
        self.weight_of = np.append(
            hierarchy.weight_of % (self.size + 1), n_weights + np.arange(n_direct)
        )
        halved = np.where(exact.row == exact.column, 0.5, 1.0) * exact.value
        self.squares = compressed(exact.row, exact.column, halved, exact.row.max(initial=-1) + 1)[0]
        self.design, pools = by_columns(hierarchy), _pools(hierarchy)
        self.pooled, self.pools = pools[0], pools[1:]
        self._add_formulas(has_all_gradients)
        self._add_cells()

    def state(
        self, rng: np.random.Generator, like: records.ScalesState | None = None
    ) -> records.ScalesState:
        """A new chain's state: at zero, or a copy of another."""
        hierarchy, memory, size = self.hierarchy, self.memory.filled(), self.size
        if like is not None:
            memory[:] = like.formulas.memory
        own = {name: memory[span] for name, span in self.memory.fields.items()}
        n_weights, n_locals = hierarchy.n_weights, hierarchy.n_locals
        n_scores, n_columns = hierarchy.design.shape
        changes, continues, counts = self.pools
        return records.ScalesState(
            rng=rng.integers(2**63, size=1),
            formulas=records.FormulaTable(memory=memory, totals=own["totals"], **self.formulas),
            point=records.Point(
                n_weights=n_weights,
                n_direct=self.n_direct,
                n_hyper=len(hierarchy.position),
                n_locals=n_locals,
                size=size,
                v=own["v"],
                saved=np.zeros(size),
                precision=self.precision,
            ),
            scales=records.WeightScales(
                of_weight=np.ones(size + 1),
                **{x: own[x] for x in ("factors", "factor_gradient", "position_gradient")},
                **{x: own[x] for x in ("of_lane", "gathered")},
                **self.lanes,
            ),
            locals=records.LocalScales(
                density=own["local_density"],
                step=own["local_step"],
                old=np.zeros(n_locals),
                old_density=np.zeros(n_locals),
                **self.cells,
            ),
            shifts=records.Shifts(
                step=own["hyper_step"],
                is_held=np.zeros(n_locals + n_weights),
                old_coefficient=np.zeros(n_weights),
                **self.shifts,
            ),
            columns=records.Coefficients(
                count=n_columns,
                weight_of=self.weight_of,
                factor_of=hierarchy.factor_of,
                lead=self.lead,
                coefficient=np.ones(len(self.weight_of)),
                beta=np.zeros(len(self.weight_of)),
                gradient=own["gradient"],
            ),
            design=records.ColumnRuns(
                n_scores=n_scores, z=own["z"], z_gradient=own["z_gradient"], **self.design
            ),
            squares=self.squares,
            pools=records.PooledRows(
                places=self.pooled,
                z=np.zeros(len(self.pooled)),
                weight=np.ones(len(self.pooled)),
                sums=RiskSums.of(changes, continues, counts),
            ),
        )

    def _add_formulas(self, has_all_gradients: bool) -> None:
        hierarchy, add = self.hierarchy, self.memory.add
        formulas = Formulas(self.memory, hierarchy.position)
        direct = hierarchy.position[: self.n_direct]
        others = hierarchy.position[self.n_direct :] if has_all_gradients else ()
        first = add(np.append(np.zeros(self.size), 1.0), "v") + hierarchy.n_weights
        position = {x: first + k for k, x in enumerate(hierarchy.position)}
        local, densities = first + len(position), add(hierarchy.n_locals, "local_density")
        for block in hierarchy.locals:
            start = block.entries[0]
            outputs = [(block.log_density, densities + start)]
            formulas.add(len(block.entries), {block.local: local + start}, block.data, outputs)
        self._add_scales(formulas, local)

        moving = [
            [
                x
                for x in made_of([rows.log_density], hierarchy.position)
                if depends([x], direct + others)
            ]
            for rows in hierarchy.rows
        ]
        moved = list(dict.fromkeys(x for each in moving for x in each))
        totals = add(FIRST_DERIVATIVE + len(moved), "totals")
        derivative_of = {x: totals + FIRST_DERIVATIVE + k for k, x in enumerate(moved)}
        z, z_gradient = (add(hierarchy.design.shape[0], name) for name in ("z", "z_gradient"))
        gradients = list(map(_gradient_of_rows, hierarchy.rows, moving))
        for kind in (DENSITY, BOTH, GRADIENT):
            for rows, parts, own in zip(hierarchy.rows, moving, gradients, strict=True):
                starts = {x: rows.first + k * rows.size for k, x in enumerate(rows.predictors)}
                outputs = []
                sums = [] if kind == GRADIENT else [(rows.log_density, totals + LOG_LIKELIHOOD)]
                if kind != DENSITY:
                    outputs = list(
                        zip(own, (z_gradient + k for k in starts.values()), strict=False)
                    )
                    sums += zip(
                        own[len(starts) :], map(derivative_of.__getitem__, parts), strict=True
                    )
                inputs = {x: z + start for x, start in starts.items()}
                formulas.add(rows.size, inputs, rows.data, outputs, sums)

        factors = list(enumerate(hierarchy.factors, add(len(hierarchy.factors), "factors")))
        stored = [(hierarchy.log_prior, totals + LOG_PRIOR), *formulas.shared.items()]
        formulas.add(1, position, {}, [*stored, *((value, place) for place, value in factors)])
        factor_gradient = list(enumerate(hierarchy.factors, add(len(factors), "factor_gradient")))
        n_columns = len(hierarchy.weight_of)
        of_direct = add(n_columns + len(direct), "gradient") + n_columns
        for wanted, start in (direct, of_direct), (others, add(len(others), "position_gradient")):
            chained = [*derivative_of.items(), *((x, place) for place, x in factor_gradient)]
            chained = [pair for pair in chained if wanted is others or depends(pair[:1], wanted)]
            adjoints = {Expression(): place for _, place in (chained if wanted else ())}
            total = sum(
                (x * adjoint for (x, _), adjoint in zip(chained, adjoints, strict=False)),
                hierarchy.log_prior,
            )
            outputs = [(value, place) for place, value in enumerate(gradient(total, wanted), start)]
            formulas.add(1, position | adjoints if wanted else {}, {}, outputs)

        first_rows = FIRST_LOCAL + len(hierarchy.locals) + len(hierarchy.scales)
        costs = np.roll(formulas.instructions, FIRST_LOCAL)
        self.prior_instructions = costs[0] + costs[FIRST_LOCAL:first_rows].sum() + costs[2] / 3
        self.row_instructions = costs[first_rows:].sum() / 3 + 40 * len(self.pooled)
        self._held = formulas.records  # The chains have only their addresses.
        self.formulas = {
            "interpreter": interpreter.address(),
            "addresses": np.roll([x.address for x in formulas.records], FIRST_LOCAL),
            "first_scale": FIRST_LOCAL + len(hierarchy.locals),
            "first_rows": first_rows,
            "n_parts": len(hierarchy.rows),
            "n_totals": FIRST_DERIVATIVE + len(moved),
        }

    def _add_scales(self, formulas: Formulas, local: int) -> None:
        """Locals that are not already in the order of their weights are gathered first."""
        scales, add = self.hierarchy.scales, self.memory.add
        lane_scale = add(np.ones(1 + sum(len(x.weights) for x in scales)), "of_lane")
        gathered = add(sum(len(x.weights) * len(x.locals) for x in scales), "gathered")
        lane_of, sources, lane = np.zeros(self.hierarchy.n_weights, dtype=int), list[int](), 1
        for block in scales:
            inputs, count = {}, len(block.weights)
            for variable, entries in block.locals.items():
                is_run = np.all(np.diff(entries) == 1)
                inputs[variable] = local + entries[0] if is_run else gathered + len(sources)
                sources += [] if is_run else entries.tolist()
            formulas.add(count, inputs, block.data, [(block.scale, lane_scale + lane)])
            lane_of[block.weights], lane = lane + np.arange(count), lane + count
        self.lanes = {
            "lane_of": lane_of,
            "gathered_from": np.array(sources, dtype=int),
            "n_gathered": len(sources),
        }

    def _add_cells(self) -> None:
        hierarchy, n_locals = self.hierarchy, self.hierarchy.n_locals
        cell_of = n_locals + np.arange(hierarchy.n_weights)
        shift = np.zeros((len(hierarchy.position), n_locals))
        pairs = [
            (block.weights, entries)
            for block in hierarchy.scales
            for entries in block.locals.values()
        ]
        for block in filter(lambda block: block.locals, hierarchy.scales):
            # The local with the most entries is the one that is nearest to being each weight's own.
            variable = max(block.locals, key=lambda x: len(np.unique(block.locals[x])))
            cell_of[block.weights] = block.locals[variable]
            shift[:, block.locals[variable]] = self._shifts(block.scale, variable)[:, None]
        alone = np.flatnonzero(cell_of >= n_locals)
        weights, cells = map(
            np.concatenate, zip(*pairs, (alone, n_locals + np.arange(len(alone))), strict=True)
        )
        order = np.argsort(cells, kind="stable")
        ends = np.searchsorted(cells[order], np.arange(n_locals + len(alone) + 1))
        sizes = [0, *(len(block.entries) for block in hierarchy.locals), len(alone)]
        is_shared = np.bincount(hierarchy.weight_of + 1)[hierarchy.weight_of + 1] > 1
        is_fixed = is_shared | (hierarchy.weight_of == NO_WEIGHT)
        tied = [hierarchy.factors[k] for k in np.unique(hierarchy.factor_of[is_fixed])]
        tied += [rows.log_density for rows in hierarchy.rows]
        self.cells: dict[str, Any] = {
            "cell_weights": weights[order],
            "cell_ends": ends,
            "cell_of": cell_of,
            "ends": np.cumsum(sizes),
            "width": np.maximum(np.diff(ends), 1) ** -0.5,
        }
        used = set(variables(tied))
        self.shifts = {"of_local": shift, "is_free": [x not in used for x in hierarchy.position]}

    def _shifts(self, scale: Scalar, local: Expression) -> Array:
        """For each hyperparameter, the step of the local that undoes a step in it, or else 0."""
        inputs, rng = variables([scale]), np.random.default_rng(0)
        values = {x: rng.uniform(0.1, 1, 2) for x in inputs}
        own, *others = evaluate(gradient(scale, [local, *self.hierarchy.position]), values)
        with np.errstate(all="ignore"):
            ratios = np.array([-x / own * np.ones(2) for x in others]).reshape(-1, 2)
            return np.where(np.abs(ratios[:, 0] - ratios[:, 1]) < 1e-6, ratios[:, 0], 0.0)


def _pools(hierarchy: Hierarchy) -> tuple[Array, Matrix, Array, Array]:
    """The places in z of all the pools' rows, and then what `RiskSums.of` takes."""
    pools = [rows.pools for rows in hierarchy.rows if rows.pools]
    places = np.concatenate([[], *(np.r_[rows.span] for rows in hierarchy.rows if rows.pools)])
    changes = sparse.coo_array(
        sparse.block_diag([x.increments for x in pools]) if pools else (0, 0)
    )
    continues = np.concatenate([[], *(np.append(False, x.continues[1:]) for x in pools)])
    return places, changes, continues, np.concatenate([[], *(x.counts for x in pools)])
