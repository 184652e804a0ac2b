"""From the numbers of a graph to symbolic scalars."""

from collections.abc import Callable
from functools import reduce
from operator import add

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.ppl.graph.nodes import Graph, Names, NodeBatch, batch_of, place_of
from bayes_sparse.ppl.graph.translation import LONGEST_CHAIN, LONGEST_UNROLLED, Untranslatable
from bayes_sparse.symbolic.expression import Scalar, apply


def scalar_formula(graph: Graph, name: Names, known: dict[int, Scalar]) -> Scalar:
    """One number, from those in `known`, which gains every number on the way."""
    if int(name) not in known:
        known[int(name)] = formula_at(
            graph.batches[batch_of(name)],
            place_of(name),
            lambda operand: scalar_formula(graph, operand, known),
            float,
            LONGEST_CHAIN,
        )
    return known[int(name)]


def sum_width(made: NodeBatch) -> int:
    return made.operands[0].shape[1] if made.operation == "sum" else 0


def formula_at(
    made: NodeBatch,
    place: Array,
    lift: Callable[[Names], Scalar],
    constant: Callable[[Array], Scalar],
    longest: int = LONGEST_UNROLLED,
) -> Scalar:
    """The batch's operation at these places, on its lifted operands."""
    if made.operation == "constant":
        return constant(made.data[place])
    if made.operation not in ("sum", "product"):
        operands = [lift(names[place]) for names in made.operands]
        return operands[0] if made.operation == "copy" else apply(made.operation, *operands)
    (names,) = made.operands
    if (width := sum_width(made) or len(names)) > longest:
        raise Untranslatable(f"adds up {width} terms that are not linear in the weights")
    if made.operation == "sum":
        return reduce(add, (lift(names[place, j]) for j in range(width)))
    row, column = np.divmod(place, names.shape[1])
    matrix = made.data.toarray() if sparse.issparse(made.data) else made.data
    return reduce(add, (constant(matrix[row, j]) * lift(names[j, column]) for j in range(width)))
