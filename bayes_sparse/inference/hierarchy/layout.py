"""From a hierarchy to the state that the kernels work on."""

from dataclasses import replace

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.lanes import aligned_zeros
from bayes_sparse.inference.hierarchy.formulas import Formulas, Memory, depends, made_of
from bayes_sparse.inference.hierarchy.kernel.state import (
    FIRST_LOCAL,
    LOG_LIKELIHOOD,
    LOG_PRIOR,
    LOG_TARGET,
    State,
)
from bayes_sparse.inference.hierarchy.rows import by_columns
from bayes_sparse.structure.hierarchy import NO_WEIGHT, Hierarchy
from bayes_sparse.symbolic import interpreter
from bayes_sparse.symbolic.expression import (
    Expression,
    Scalar,
    evaluate,
    gradient,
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


def renumbered(hierarchy: Hierarchy, weights: Array, locals: Array) -> Hierarchy:
    """With these new numbers for the weights and the locals."""
    scales = [
        replace(x, weights=weights[x.weights], locals={k: locals[v] for k, v in x.locals.items()})
        for x in hierarchy.scales
    ]
    return replace(
        hierarchy,
        locals=tuple(replace(x, entries=locals[x.entries]) for x in hierarchy.locals),
        scales=tuple(scales),
        weight_of=np.append(weights, NO_WEIGHT)[hierarchy.weight_of],
    )


class Layout:
    """What all chains share. Each block of the hierarchy's locals must be a run of numbers.

    A kernel's own constants are added to `fields`, and its working arrays to `memory`.
    """

    def __init__(self, hierarchy: Hierarchy, n_direct: int) -> None:
        self.hierarchy, self.n_direct, self.memory = hierarchy, n_direct, Memory()
        n_weights = hierarchy.n_weights
        n_hyper = len(hierarchy.position)
        n_locals = hierarchy.n_locals
        n_scores, n_columns = hierarchy.design.shape
        self.size, add = n_weights + n_hyper + n_locals, self.memory.add
        n_work = self.size + 2 * n_hyper + 8
        for name, size in {"saved": self.size, "work": 4 * n_work, "beta": n_columns}.items():
            add(size, name)
        add(np.ones(n_columns + n_direct), "coefficient")
        add(np.ones(n_weights + 1), "scale", before=1)
        add(np.full(2 * n_hyper, FIRST_STEP), "hyper_step")
        add(np.full(2 * len(hierarchy.locals), 2 * FIRST_STEP), "local_step")
        add(n_scores, "z_saved")
        columns = np.flatnonzero(hierarchy.weight_of != NO_WEIGHT)[::-1]
        lead_column = np.zeros(n_weights, dtype=int)
        lead_column[hierarchy.weight_of[columns]] = columns
        self.fields: dict[str, Array | int | float] = {
            **{"n_weights": n_weights, "n_direct": n_direct, "n_hyper": n_hyper},
            **{"n_locals": n_locals, "n_scores": n_scores, "n_columns": n_columns},
            **{"weight_of": hierarchy.weight_of, "factor_of": hierarchy.factor_of},
            **{"n_work": n_work, "lead_column": lead_column, "interpreter": interpreter.address()},
            **by_columns(hierarchy),
        }
        self._add_formulas()
        self._add_members()

    def state(self, seed: int, like: State | None = None) -> State:
        """A new chain's state: at zero, or a copy of another."""
        if like is None:
            memory, fields = self.memory.filled(), self.fields
        else:
            memory = aligned_zeros(like.memory.shape)
            fields = {k: getattr(like, k) for k in self.fields}
            memory[:] = like.memory
        views = {name: memory[span] for name, span in self.memory.fields.items()}
        return State(**fields, **views, memory=memory, random=seed)

    def _add_formulas(self) -> None:
        hierarchy, add = self.hierarchy, self.memory.add
        formulas = Formulas(self.memory, hierarchy.position)
        direct = hierarchy.position[: self.n_direct]
        first = add(np.append(1.0, np.zeros(self.size)), "v", before=1) + hierarchy.n_weights
        position = {x: first + k for k, x in enumerate(hierarchy.position)}
        local, densities = first + len(position), add(hierarchy.n_locals, "local_density")
        for block in hierarchy.locals:
            start = block.entries[0]
            outputs = [(block.log_density, densities + start)]
            formulas.add(len(block.entries), {block.local: local + start}, block.data, outputs)
        self._add_scales(formulas, local)

        moving = [
            [x for x in made_of([rows.log_density], hierarchy.position) if depends([x], direct)]
            for rows in hierarchy.rows
        ]
        moved = list(dict.fromkeys(x for each in moving for x in each))
        totals = add(LOG_TARGET + 1 + len(moved), "totals")
        slope_of = {x: totals + LOG_TARGET + 1 + k for k, x in enumerate(moved)}
        z, z_slope = (add(hierarchy.design.shape[0], name) for name in ("z", "z_slope"))
        for with_slopes in (False, True):
            for rows, parts in zip(hierarchy.rows, moving, strict=True):
                starts = {x: rows.first + k * rows.size for k, x in enumerate(rows.predictors)}
                outputs, sums = [], [(rows.log_density, totals + LOG_LIKELIHOOD)]
                if with_slopes:
                    names = {part: Expression() for part in parts}
                    (density,) = substitute([rows.log_density], names)
                    slopes = gradient(density, [*rows.predictors, *names.values()])
                    slopes = substitute(slopes, {name: part for part, name in names.items()})
                    outputs = list(
                        zip(slopes, (z_slope + k for k in starts.values()), strict=False)
                    )
                    sums += zip(
                        slopes[len(starts) :], map(slope_of.__getitem__, parts), strict=True
                    )
                inputs = {x: z + start for x, start in starts.items()}
                formulas.add(rows.size, inputs, rows.data, outputs, sums)

        factors = list(enumerate(hierarchy.factors, add(len(hierarchy.factors), "factors")))
        stored = [(hierarchy.log_prior, totals + LOG_PRIOR), *formulas.shared.items()]
        formulas.add(1, position, {}, [*stored, *((value, place) for place, value in factors)])
        factor_slopes = enumerate(hierarchy.factors, add(len(factors), "factor_slopes"))
        pulled = [*slope_of.items(), *((x, k) for k, x in factor_slopes if depends([x], direct))]
        pulls = {Expression(): place for _, place in pulled}
        total = sum(
            (x * pull for (x, _), pull in zip(pulled, pulls, strict=True)), hierarchy.log_prior
        )
        slope = add(len(hierarchy.weight_of) + len(direct), "slope") + len(hierarchy.weight_of)
        outputs = [(value, place) for place, value in enumerate(gradient(total, direct), slope)]
        formulas.add(1, position | pulls, {}, outputs)

        first_rows = FIRST_LOCAL + len(hierarchy.locals) + len(hierarchy.scales)
        costs = formulas.instructions
        self.prior_instructions = sum(costs[: first_rows - FIRST_LOCAL]) + costs[-2]
        self.row_instructions = sum(costs[first_rows - FIRST_LOCAL : -2]) / 2
        self.fields |= {
            "formulas": np.roll(formulas.table, FIRST_LOCAL, axis=0),
            "code": np.concatenate(formulas.code),
            "links": np.array(formulas.links),
            "first_scale": FIRST_LOCAL + len(hierarchy.locals),
            "first_rows": first_rows,
            "n_parts": len(hierarchy.rows),
            "n_totals": LOG_TARGET + 1 + len(moved),
        }

    def _add_scales(self, formulas: Formulas, local: int) -> None:
        """Locals that are not already in the order of their weights are gathered first."""
        scales, add = self.hierarchy.scales, self.memory.add
        lane_scale = add(np.ones(1 + sum(len(x.weights) for x in scales)), "lane_scale")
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
        self.fields |= {
            "lane_of": lane_of,
            "gathered_from": np.array(sources),
            "n_gathered": len(sources),
        }

    def _add_members(self) -> None:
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
        self.fields |= {
            "members": weights[order],
            "member_ends": ends,
            "cell_of": cell_of,
            "local_ends": np.cumsum(sizes),
            "local_width": np.maximum(np.diff(ends), 1) ** -0.5,
            "shift": shift,
            "is_held": np.array([not depends(tied, [x]) for x in hierarchy.position]),
        }

    def _shifts(self, scale: Scalar, local: Expression) -> Array:
        """For each hyperparameter, the step of the local that undoes a step in it, or else 0."""
        inputs, rng = variables([scale]), np.random.default_rng(0)
        values = {x: rng.uniform(0.1, 1, 2) for x in inputs}
        own, *others = evaluate(gradient(scale, [local, *self.hierarchy.position]), values)
        with np.errstate(all="ignore"):
            ratios = np.array([-x / own * np.ones(2) for x in others]).reshape(-1, 2)
            return np.where(np.abs(ratios[:, 0] - ratios[:, 1]) < 1e-6, ratios[:, 0], 0.0)
