"""The dependency graph of a model, number by number.

Every number has an integer name. An array of the model is an array of names, so indexing,
broadcasting and stacking leave no trace: two spellings of a model meet in one graph. Numbers are
made in batches, one for each array operation.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.symbolic.expression import OPERATIONS, Expression, Scalar, in_order

Names: TypeAlias = Array  # A batch's number in the high bits, and a place in it in the low ones.

_SHIFT = 40
_NUMBERS_AT_ONCE = 1 << 16  # In evaluating draws: a few such arrays fit the second cache.


def batch_of(names: Names) -> Array:
    return names >> _SHIFT


def place_of(names: Names) -> Array:
    return names & ((1 << _SHIFT) - 1)


def batches_in(names: Names) -> tuple[int, ...]:
    if not names.size:
        return ()
    low, high = int(names.min()) >> _SHIFT, int(names.max()) >> _SHIFT
    return (low,) if low == high else tuple(np.unique(batch_of(names)).tolist())


def is_uniform(values: Array) -> bool:
    return bool((values == values.flat[0]).all())


@dataclass(frozen=True)
class NodeBatch:
    """Numbers made by one operation: one of `OPERATIONS` on flat operands, or one of these.

    "constant": `data` holds them. "variable": they are given. "copy": the operand's, renamed.
    "sum": the operand has a row for each. "product": `data` times the operand, both matrices.
    "random": `data` draws them, given a shape and the operands.
    """

    operation: str
    size: int
    operands: tuple[Names, ...] = ()
    parents: tuple[tuple[int, ...], ...] = ()  # The batches in each operand.
    data: Matrix = None


class Graph:
    def __init__(self) -> None:
        self.batches: list[NodeBatch] = []
        self._numbers: dict[float, int] = {}

    def _add(
        self, operation: str, shape: tuple[int, ...], *operands: Names, data: Matrix = None
    ) -> Names:
        size, parents = int(np.prod(shape)), tuple(map(batches_in, operands))
        self.batches.append(NodeBatch(operation, size, operands, parents, data))
        return self.names_in(len(self.batches) - 1).reshape(shape)

    def names_in(self, batch: int) -> Names:
        return (batch << _SHIFT) + np.arange(self.batches[batch].size)

    def variable(self, shape: tuple[int, ...]) -> Names:
        return self._add("variable", shape)

    def copy(self, names: Names) -> Names:
        return self._add("copy", names.shape, names.ravel())

    def constant(self, values: Array | float) -> Names:
        values = np.asarray(values, dtype=float)
        if not values.size or not is_uniform(values):
            return self._add("constant", values.shape, data=values.ravel())
        if (number := float(values.flat[0])) not in self._numbers:
            self._numbers[number] = int(self._add("constant", (), data=np.array([number])))
        return np.broadcast_to(self._numbers[number], values.shape)

    def values(self, names: Names) -> Array | None:
        """The numbers themselves, if all are constants."""
        batches = batches_in(names)
        if any(self.batches[k].operation != "constant" for k in batches):
            return None
        if len(batches) == 1:
            return self.batches[batches[0]].data[place_of(names)]
        values = np.empty(names.shape)
        for k, where in self.split(names):
            values[where] = self.batches[k].data[place_of(names[where])]
        return values

    def split(self, names: Names) -> Iterator[tuple[int, Array | slice]]:
        """Each batch among the names, with an index of those that are its own."""
        batches = batches_in(names)
        for k in batches:
            yield k, slice(None) if len(batches) == 1 else batch_of(names) == k

    def apply(self, operation: str, *given: Names | float) -> Names:
        """An elementwise operation. A Python float is a constant."""
        operands = [self.constant(x) if isinstance(x, float) else np.asarray(x) for x in given]
        shape = np.broadcast_shapes(*(x.shape for x in operands))
        operands = [
            x.reshape(-1)[:1].reshape(()) if x.size and is_uniform(x) else x for x in operands
        ]
        known = [self.values(x) for x in operands]
        if all(x is not None for x in known):
            with np.errstate(all="ignore"):
                return np.broadcast_to(self.constant(OPERATIONS[operation](*known)), shape)
        numbers = [float(x) if x is not None and not np.ndim(x) else None for x in known]
        match operation, *numbers:
            case ("add", 0, _) | ("mul", 1, _) | ("mul", _, 0):
                result = operands[1]
            case ("add" | "sub", _, 0) | ("mul" | "div", _, 1) | ("mul", 0, _):
                result = operands[0]
            case "eq", _, other if self._is_computed(operands[0]) and (
                other in (np.inf, -np.inf) or np.array_equal(operands[0], operands[1])
            ):  # NumPyro's test that a value is real. What is computed from a draw is finite.
                result = self.constant(float(other is None))
            case "where", _, _, _ if known[0] is not None:
                result = np.where(known[0], *operands[1:])
            case _:
                operands = list(np.broadcast_arrays(*operands))
                result = self._add(operation, operands[0].shape, *(x.ravel() for x in operands))
        return np.broadcast_to(result, shape)

    def _is_computed(self, names: Names) -> bool:
        return all(self.batches[k].operation != "constant" for k in batches_in(names))

    def call(self, function: Callable[..., Scalar], *operands: Names) -> Names:
        """A function of symbolic scalars, applied to each entry."""
        inputs = [Expression() for _ in operands]
        made: dict[Scalar, Names] = dict(zip(inputs, operands, strict=True))
        result = function(*inputs)
        for node in in_order([result]):
            if given := [made[x] if isinstance(x, Expression) else x for x in node.operands]:
                made[node] = self.apply(node.operation, *given)
        names = made[result] if isinstance(result, Expression) else self.constant(result)
        return np.broadcast_to(names, np.broadcast_shapes(*map(np.shape, operands)))

    def sum(self, names: Names) -> Names:
        """Along the last axis."""
        if names.shape[-1] <= 1:
            return names[..., 0] if names.shape[-1] else self.constant(np.zeros(names.shape[:-1]))
        return self._add("sum", names.shape[:-1], names.reshape(-1, names.shape[-1]))

    def product(self, matrix: Matrix, names: Names) -> Names:
        """A constant matrix, dense or CSR, times a matrix of the graph's numbers."""
        return self._add("product", (matrix.shape[0], names.shape[1]), names, data=matrix)

    def random(self, draw: Callable[..., Array], shape: tuple[int, ...], *operands: Names) -> Names:
        flat = (np.broadcast_to(x, shape).ravel() for x in operands)
        return self._add("random", shape, *flat, data=draw)

    def ancestors(self, names: Iterable[Names], stop: Iterable[int] = ()) -> list[int]:
        """The batches that the names are in or follow from, in order, not looking past `stop`."""
        reached, ends = {k for each in names for k in batches_in(each)}, set(stop)
        for k in range(max(reached, default=-1), -1, -1):
            if k in reached and k not in ends:
                reached.update(*self.batches[k].parents)
        return sorted(reached)

    def evaluate(self, wanted: Sequence[Names], given: Mapping[int, Array], n: int) -> list[Array]:
        """`n` draws of each array, from draws of whole batches, each of shape (n, size)."""
        order = [k for k in self.ancestors(wanted, given) if k not in given]
        readers = {k: [self._reader(x) for x in self.batches[k].operands] for k in order}
        finals = [self._reader(names) for names in wanted]
        results = [np.empty((n, *names.shape)) for names in wanted]
        sizes = [x.size for k in order for x in self.batches[k].operands]
        sizes += [x.size for x in wanted]
        step = max(1, _NUMBERS_AT_ONCE // max([1, *sizes]))
        with np.errstate(all="ignore"):
            for first in range(0, n, step):
                values = {k: draws[first : first + step] for k, draws in given.items()}
                for k in order:
                    operands = [read(values) for read in readers[k]]
                    values[k] = _compute(self.batches[k], operands, min(step, n - first))
                for result, read in zip(results, finals, strict=True):
                    result[first : first + step] = read(values)
        return results

    def _reader(self, names: Names) -> Callable[[dict[int, Array]], Array]:
        batches, places = batches_in(names), place_of(names)
        if len(batches) == 1:
            (k,) = batches
            if np.array_equal(places.ravel(), np.arange(self.batches[k].size)):
                return lambda values: values[k].reshape(-1, *names.shape)
            if names.ndim == 1 and is_uniform(places):
                return lambda values: np.broadcast_to(
                    values[k][:, places[:1]], (len(values[k]), len(names))
                )
            return lambda values: np.take(values[k], places, axis=1)
        order = np.argsort(batch_of(names), axis=None, kind="stable")
        ends = np.searchsorted(batch_of(names).ravel()[order], batches, side="right")
        parts = list(zip(batches, np.split(places.ravel()[order], ends), strict=False))
        back = np.argsort(order).reshape(names.shape)

        def read(values: dict[int, Array]) -> Array:
            joined = np.empty((max([1, *(len(values[k]) for k in batches)]), names.size))
            for (k, own), end in zip(parts, ends, strict=True):
                joined[:, end - len(own) : end] = np.take(values[k], own, axis=1)
            return np.take(joined, back, axis=1)

        return read


def _compute(batch: NodeBatch, operands: list[Array], draws: int) -> Array:
    match batch.operation:
        case "random":
            return np.asarray(batch.data((draws, batch.size), *operands), dtype=float)
        case "constant":
            return batch.data[None]
        case "copy":
            return operands[0]
        case "sum":
            return np.einsum("...k->...", operands[0])  # Far quicker than `sum` along a short axis.
        case "product":
            draws, inner, columns = operands[0].shape
            product = operands[0].swapaxes(1, 2).reshape(-1, inner) @ batch.data.T
            return product.reshape(draws, columns, -1).swapaxes(1, 2).reshape(draws, -1)
    return np.asarray(OPERATIONS[batch.operation](*operands), dtype=float)
