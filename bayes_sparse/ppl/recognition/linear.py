"""Linear predictors as a design: data × a coefficient × a weight, summed over columns."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import mul
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse.ppl.graph.nodes import Graph, Names, NodeBatch, batches_in, is_uniform, place_of
from bayes_sparse.ppl.recognition.dependencies import batch
from bayes_sparse.ppl.recognition.lifting import Lanes, Lifter
from bayes_sparse.structure.formulas import NO_WEIGHT
from bayes_sparse.symbolic.expression import Scalar

_ALWAYS_DENSE = 1_000_000  # Entries. Sparse storage only costs time below this.


@dataclass(frozen=True)
class Terms:
    """Term t adds value × Π factor^power × its number to a row.

    With `through`, that row is one of its columns, and reaches the design's rows from `first` on.
    """

    row: Array
    names: Names
    value: Array
    factors: tuple[tuple[Names, int], ...] = ()
    through: Array | None = None
    first: int = 0

    def __getitem__(self, index: Array | slice) -> "Terms":
        factors = tuple((names[index], power) for names, power in self.factors)
        arrays = self.row[index], self.names[index], self.value[index]
        return Terms(*arrays, factors, self.through, self.first)


class Coefficient(NamedTuple):
    """One formula for the coefficients of some weights, and which terms each lane stands for."""

    formula: Scalar
    lanes: Lanes
    weights: Array
    terms: Terms
    lane_of: Array  # For each of the terms.


class Expansion:
    """Sums that are linear in `weights`, which are numbered in order.

    Of a batch, `has_weights` says whether it depends on them, and `is_global` whether it depends
    only on hyperparameters.
    """

    def __init__(
        self,
        graph: Graph,
        weights: Collection[Names],
        has_weights: Callable[[int], bool],
        is_global: Callable[[int], bool],
    ) -> None:
        self.graph, self._has_weights, self._is_global = graph, has_weights, is_global
        sizes = [names.size for names in weights]
        self.n_weights = sum(sizes)
        self._first = dict(zip(map(batch, weights), np.cumsum([0, *sizes]).tolist(), strict=False))

    def terms(self, names: Names) -> Iterator[Terms]:
        """The terms that are not 0, with a row for each of the flat `names`."""
        for terms in self._expand(Terms(np.arange(len(names)), names, np.ones(len(names)))):
            if len((terms := terms[terms.value != 0]).row):
                yield terms

    def coefficients(self, lifter: Lifter, names: Names, first: int) -> Iterator[Coefficient]:
        """The predictor `names`, whose rows in the design start at `first`."""
        for terms in self.terms(names):
            terms = replace(terms, first=first)
            some, lane_of = distinct(terms.names, *(names for names, _ in terms.factors))
            lanes_terms = terms[some]

            def lift(lanes: Lanes, chosen: Array, of: Terms = lanes_terms) -> Scalar:
                return reduce(mul, (lanes.lift(x[chosen]) ** k for x, k in of.factors), 1.0)

            for chosen, lanes, formula in lifter.by_kind(len(some), lift):
                lane = np.full(len(some), -1)
                lane[chosen] = np.arange(len(chosen))
                mine = lane[lane_of] >= 0 if len(chosen) < len(some) else slice(None)
                weights = lanes_terms.names[chosen]
                yield Coefficient(formula, lanes, weights, terms[mine], lane[lane_of[mine]])

    def _expand(self, start: Terms) -> Iterator[Terms]:
        """The same sum, with the number of a weight, or `NO_WEIGHT`, in place of each name."""
        pending = [start]
        while pending:
            whole = pending.pop()
            for k, where in self.graph.split(whole.names):
                terms, made = whole[where], self.graph.batches[k]
                place = place_of(terms.names)
                if k in self._first:
                    yield replace(terms, names=self._first[k] + place)
                elif steps := self._step(terms, k, made, place):
                    pending += steps
                else:
                    yield replace(self._times(terms, terms.names), names=0 * place + NO_WEIGHT)

    def _step(self, terms: Terms, k: int, made: NodeBatch, place: Array) -> list[Terms]:
        if made.operation == "product":
            return self._through(terms, made, place)
        x = [names[place] for names in made.operands]
        moving = [any(map(self._has_weights, each)) for each in made.parents]
        if not any(moving):
            is_single = is_uniform(terms.names) and self._is_global(k)
            if is_single or made.operation not in ("add", "sub", "sum", "copy", "neg"):
                return []
        negated = replace(terms, value=-terms.value)
        match made.operation:
            case "copy" | "add":
                return [replace(terms, names=names) for names in x]
            case "neg" | "sub":
                return [
                    replace(t, names=n) for t, n in zip((negated, terms), x[::-1], strict=False)
                ]
            case "sum":
                repeated = terms[np.repeat(np.arange(len(place)), x[0].shape[1])]
                return [replace(repeated, names=x[0].ravel())]
            case "mul":
                return [replace(self._times(terms, x[moving[0]]), names=x[moving[1]])]
            case "div":
                return [replace(self._times(terms, x[1], -1), names=x[0])]
        unless = self.graph.apply("sub", 1.0, x[0])  # Only "where" is left.
        return [
            replace(self._times(terms, x[0]), names=x[1]),
            replace(self._times(terms, unless), names=x[2]),
        ]

    def _times(self, terms: Terms, names: Names, power: int = 1) -> Terms:
        """Multiply by a number that holds no weight, with what is data in it taken apart."""
        if (values := self.graph.values(names)) is not None:
            return replace(terms, value=terms.value * values**power)
        owners = batches_in(names)
        made = self.graph.batches[owners[0]]
        if len(owners) > 1 or made.operation not in ("copy", "mul", "div", "neg"):
            return replace(terms, factors=(*terms.factors, (names, power)))
        for k, operand in enumerate(made.operands):
            sign = -1 if k and made.operation == "div" else 1
            terms = self._times(terms, operand[place_of(names)], sign * power)
        return replace(terms, value=-terms.value) if made.operation == "neg" else terms

    def _through(self, terms: Terms, made: NodeBatch, place: Array) -> list[Terms]:
        """A matrix product. A dense matrix is kept whole wherever that is possible."""
        (names,), matrix = made.operands, made.data
        row, column = np.divmod(place, names.shape[1])
        if sparse.issparse(matrix) or not all(is_uniform(x) for x, _ in terms.factors):
            entries = sparse.coo_array(matrix[row])
            each = terms[entries.row]
            picked = names[entries.col, column[entries.row]]
            return [replace(each, names=picked, value=each.value * entries.data)]
        results, inner = [], np.arange(len(names))
        for k in np.unique(column):
            mine = column == k
            size = terms.row.max() + 1 if terms.through is None else terms.through.shape[1]
            through = _picked(matrix, terms.row[mine], row[mine], terms.value[mine], size)
            through = through if terms.through is None else terms.through @ through
            factors = tuple((np.full(len(inner), x[0]), power) for x, power in terms.factors)
            results.append(Terms(inner, names[:, k], np.ones(len(inner)), factors, through))
        return results


def _picked(matrix: Array, to: Array, rows: Array, values: Array, size: int) -> Array:
    """A matrix of `size` rows, to whose rows `to` these rows are added, times the values."""
    if len(to) == size and np.array_equal(to, np.arange(size)):
        is_whole = size == len(matrix) and np.array_equal(rows, to) and np.all(values == 1)
        return matrix if is_whole else matrix[rows] * values[:, None]
    return sparse.csr_array((values, (to, rows)), (size, len(matrix))) @ matrix


def distinct(*keys: Array) -> tuple[Array, Array]:
    """One place for each distinct tuple of keys, in order, and the one that each place has."""
    order = np.lexsort(keys[::-1])
    is_new = np.append(True, np.any([x[order][1:] != x[order][:-1] for x in keys], axis=0))
    inverse = np.empty(len(order), dtype=int)
    inverse[order] = np.cumsum(is_new) - 1
    return order[is_new], inverse


def assemble(pieces: list[tuple[Terms, Array]], shape: tuple[int, int]) -> Matrix:
    """The design, from terms and the column of each."""
    filled = sum(len(t.row) * (1 if t.through is None else len(t.through)) for t, _ in pieces)
    is_dense = shape[0] * shape[1] <= max(_ALWAYS_DENSE, 4 * filled)
    require_memory(
        3 * 8.0 * (shape[0] * shape[1] if is_dense else 2 * filled),
        f"Reading a design of {shape[0]} rows and {shape[1]} columns from the model",
        "GAMPClassifier and GAMPRegressor take the matrix directly.",
    )
    design = np.zeros(shape) if is_dense else sparse.csr_array(shape)
    for terms, columns in pieces:
        rows, values = terms.first + terms.row, terms.value
        if terms.through is not None:
            order = np.argsort(columns, kind="stable")
            columns, starts = np.unique(columns[order], return_index=True)
            values = terms.through[:, terms.row[order]] * terms.value[order]
            values = (
                values if len(starts) == len(order) else np.add.reduceat(values, starts, axis=1)
            )
            if is_dense:
                design[terms.first : terms.first + len(values), columns] += values
                continue
            rows, columns = np.meshgrid(
                terms.first + np.arange(len(values)), columns, indexing="ij"
            )
        if is_dense:
            np.add.at(design.reshape(-1), rows * shape[1] + columns, values)
        else:
            design += sparse.csr_array((values.ravel(), (rows.ravel(), columns.ravel())), shape)
    return design
