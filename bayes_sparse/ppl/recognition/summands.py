"""A log density that the function has already added up, as the rows and pools inside it."""

from functools import cache

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.ppl.graph.formulas import sum_width
from bayes_sparse.ppl.graph.nodes import Names, batches_in, place_of
from bayes_sparse.ppl.graph.translation import LONGEST_UNROLLED, Untranslatable
from bayes_sparse.ppl.recognition.lifting import Lifter
from bayes_sparse.structure.formulas import Pools

_SIGNS = {"add": (1.0, 1.0), "sub": (1.0, -1.0), "neg": (-1.0,), "copy": (1.0,)}


class Summands:
    """`rows` add up to the density, with the `pools` over the numbers in `members`."""

    def __init__(self, lifter: Lifter, densities: Names, is_by_row: bool) -> None:
        """With `is_by_row` each density stays one row, unless it holds a pool."""
        self._lifter, self._graph = lifter, lifter.graph
        self._holds = cache(self._holds_uncached)
        self._opens_sums = not is_by_row
        rows, logs = self._opened(densities.ravel())
        self.rows = np.concatenate(rows) if rows else np.zeros(0, dtype=int)
        if not logs and all(len(part) == 1 for part in rows):  # It was one row all along.
            self.rows = densities.ravel()
        self.pools: Pools | None = None
        if logs:
            self.pools, self.members = self._pools(logs)
        self.is_whole = np.array_equal(self.rows, densities.ravel())

    def _opened(self, densities: Names) -> tuple[list[Names], list[tuple[Names, Names]]]:
        """The rows, and the operand and multiple of each logarithm of a pool."""
        graph, rows, logs = self._graph, [], []
        if not any(map(self._holds, batches_in(densities))):
            return [densities], []
        pending = [(densities, graph.constant(np.ones(len(densities))))]
        while pending:
            whole, multiples = pending.pop()
            for k, where in graph.split(whole):
                names, multiple, made = whole[where], multiples[where], graph.batches[k]
                if not self._holds(k):
                    rows.append(graph.apply("mul", multiple, names))
                    continue
                x = [operand[place_of(names)] for operand in made.operands]
                if made.operation == "log":
                    logs.append((x[0], multiple))
                elif made.operation == "sum":
                    pending.append((x[0].ravel(), np.repeat(multiple, x[0].shape[1])))
                elif made.operation in _SIGNS:
                    signed = (graph.apply("mul", multiple, s) for s in _SIGNS[made.operation])
                    pending += zip(x, signed, strict=True)
                else:
                    inside = int(any(map(self._holds, made.parents[1])))
                    pending.append(
                        (x[inside], graph.apply(made.operation, multiple, x[1 - inside]))
                    )
        return rows, logs

    def _holds_uncached(self, k: int) -> bool:
        """Whether a batch is, or is linear in, something to be opened."""
        made, lifter = self._graph.batches[k], self._lifter
        if made.operation == "log":
            return any(map(self._is_pool, made.parents[0]))
        if made.operation not in ("sum", "mul", "div", *_SIGNS) or lifter.use(k).is_linear:
            return False
        holding = [any(map(self._holds, each)) for each in made.parents]
        if made.operation in ("mul", "div"):
            is_global = [all(map(lifter.is_global, each)) for each in made.parents]
            is_second = made.operation == "mul" and holding[1] and is_global[0] and not holding[0]
            return is_second or (holding[0] and is_global[1] and not holding[1])
        return any(holding) or (made.operation == "sum" and self._opens_sums)

    def _is_pool(self, k: int) -> bool:
        made = self._graph.batches[k]
        if made.operation == "abs":  # As logsumexp takes, in case it is given signs.
            return any(map(self._is_pool, made.parents[0]))
        width = len(made.operands[0]) if made.operation == "product" else sum_width(made)
        return width > LONGEST_UNROLLED and bool(self._lifter.use(k).nonlinear)

    def _pools(self, logs: list[tuple[Names, Names]]) -> tuple[Pools, Names]:
        totals, multiples = map(np.concatenate, zip(*logs, strict=True))
        if (counts := self._graph.values(multiples)) is None or np.any(counts > 0):
            raise Untranslatable(
                "adds the logarithm of a long sum that is not linear in the weights"
            )
        totals, inverse = np.unique(totals[counts < 0], return_inverse=True)
        pool, names, value = self._exponents(totals)
        members, member = np.unique(names, return_inverse=True)
        shares = sparse.csr_array((value, (pool, member)), (len(totals), len(members)))
        return Pools.of(shares, np.bincount(inverse, -counts[counts < 0])), members

    def _exponents(self, totals: Names) -> tuple[Array, Names, Array]:
        """Each total as a sum of value × exp(a linear predictor)."""
        graph, collected = self._graph, []
        pending = [(np.arange(len(totals)), totals, np.ones(len(totals)))]
        while pending:
            pools, whole, values = pending.pop()
            for k, where in graph.split(whole):
                pool, value, made = pools[where], values[where], graph.batches[k]
                place = place_of(whole[where])
                if made.operation == "product":
                    row, column = np.divmod(place, made.operands[0].shape[1])
                    entries = sparse.coo_array(made.data[row])
                    names = made.operands[0][entries.col, column[entries.row]]
                    pending.append((pool[entries.row], names, value[entries.row] * entries.data))
                    continue
                x = [operand[place] for operand in made.operands]
                known = [graph.values(operand) for operand in x]
                if made.operation == "sum":
                    width = x[0].shape[1]
                    pending.append((np.repeat(pool, width), x[0].ravel(), np.repeat(value, width)))
                elif (
                    made.operation == "mul"
                    and (mask := known[0] if known[1] is None else known[1]) is not None
                ):
                    inside, kept = x[known[1] is None], mask != 0
                    pending.append((pool[kept], inside[kept], (value * mask)[kept]))
                elif made.operation == "abs" and self._is_pool(k):
                    pending.append((pool, x[0], value))
                elif made.operation == "exp":
                    collected += [(pool[at], x[0][at], value[at]) for at in self._linear(x[0])]
                elif made.operation != "constant" or made.data[place].any():
                    raise Untranslatable("adds up many terms that are not linear in the weights")
        pool, names, value = map(np.concatenate, zip(*collected, strict=True))
        if np.any(value < 0):
            raise Untranslatable("takes the logarithm of a long sum with negative terms")
        return pool, names, value

    def _linear(self, names: Names) -> list[Array | slice]:
        """Where these exponents are linear predictors. The others must be −∞, as a mask makes."""
        collected = []
        for k, where in self._graph.split(names):
            if self._lifter.use(k).is_linear:
                collected.append(where)
            elif not np.all(self._graph.values(names[where]) == -np.inf):
                raise Untranslatable("adds up many exponentials that are not of linear predictors")
        return collected
