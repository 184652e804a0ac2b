"""From the steps of a tape to the numbers of a graph."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.ppl.graph.nodes import Graph, Names
from bayes_sparse.ppl.graph.primitives import REARRANGING, as_matrices, scattered
from bayes_sparse.ppl.graph.tape import Step, Tape
from bayes_sparse.symbolic.expression import OPERATIONS

LONGEST_UNROLLED = 64  # A maximum or a product over more numbers is no formula for one row.
_RENAMED = {"logistic": "sigmoid", "add_any": "add", "and": "min", "or": "max"}
_RENAMED |= {"stop_gradient": "stop"}
_REDUCTIONS = {"reduce_max": "max", "reduce_min": "min", "reduce_prod": "mul"}
_REDUCTIONS |= {"reduce_and": "min", "reduce_or": "max"}
# Which operands of a rearranging primitive say where, not what.
_INDICES = {"gather": slice(1, 2), "scatter": slice(1, 2), "select_n": slice(0, 1)}
_INDICES |= {"dynamic_slice": slice(1, None), "dynamic_update_slice": slice(2, None)}


class Untranslatable(Exception):
    """The message says what was done to a sampled value."""


class Translation:
    """The tape's slots in `graph`, each made when it is first asked for."""

    def __init__(self, tape: Tape, graph: Graph) -> None:
        self.tape, self.graph = tape, graph
        self.known: dict[int, Names] = {}  # The caller puts the inputs here.

    def __getitem__(self, slot: int) -> Names:
        if slot in self.tape.constants and slot not in self.known:
            self.known[slot] = self.graph.constant(self.tape.constants[slot])
        if slot not in self.known:
            for step in self.tape.needed([slot])[0]:
                if step.outputs[0] not in self.known:
                    result = self._translate(step)
                    parts = result if isinstance(result, list) else [result]
                    for output, names, kind in zip(step.outputs, parts, step.types, strict=True):
                        self.known[output] = np.reshape(names, kind.shape)
        return self.known[slot]

    def _translate(self, step: Step) -> Names | list[Names]:
        graph, name, settings = self.graph, step.name, step.settings
        fixed = [self.tape.constants.get(slot) for slot in step.inputs]
        if name == "dot_general":
            return self._dot(step, fixed)
        x = [self[slot] for slot in step.inputs]
        if name == "select_n" and fixed[0] is None and len(x) == 3:
            return graph.apply("where", x[0], x[2], x[1])
        if name in REARRANGING:
            indices = _INDICES.get(name, slice(0))
            x[indices] = map(_as_index, fixed[indices])
            if settings.get("fill_value") is not None:
                settings = settings | {"fill_value": graph.constant(settings["fill_value"])}
            return REARRANGING[name](*x, **settings)
        if name == "scatter-add":
            places, updates = scattered(x[0].shape, _as_index(fixed[1]), x[2], **settings)
            adding = (np.ones(len(places)), (places, np.arange(len(places))))
            matrix = sparse.csr_array(adding, (x[0].size, len(places)))
            return graph.apply("add", x[0].reshape(-1, 1), graph.product(matrix, updates[:, None]))
        if name == "reduce_sum" or name in _REDUCTIONS:
            axes = settings["axes"]
            rows = np.moveaxis(x[0], axes, range(-len(axes), 0)).reshape(*step.types[0].shape, -1)
            if name == "reduce_sum":
                return graph.sum(rows)
            return reduce(partial(graph.apply, _REDUCTIONS[name]), _unrolled(rows, -1, name))
        if name in ("cumsum", "cumprod"):
            return self._accumulated(name, x[0], **settings)
        if name == "cholesky":
            return _cholesky(graph, x[0])
        if name == "pow" and fixed[1] is None:  # The C library's pow takes one number at a time.
            return graph.apply("exp", graph.apply("mul", x[1], graph.apply("log", x[0])))
        if name == "integer_pow":
            return graph.apply("pow", x[0], float(settings["y"]))
        kinds = step.input_types[0].dtype.kind + step.types[0].dtype.kind
        if name == "convert_element_type" and kinds not in ("fi", "fu"):
            return _differs(graph.apply, x[0], 0.0) if kinds[1] == "b" else x[0]
        if name == "logaddexp" and fixed[1] is not None and not fixed[1].any():
            return np.broadcast_to(graph.apply("softplus", x[0]), step.types[0].shape)
        if name in _FORMULAS:
            return _FORMULAS[name](graph.apply, *x)
        if _RENAMED.get(name, name) in OPERATIONS and (name, kinds) != ("div", "ii"):
            return graph.apply(_RENAMED.get(name, name), *x)
        raise Untranslatable(f"applies {name} to a sampled value")

    def _dot(self, step: Step, fixed: list[Array | None]) -> Names:
        graph, numbers = self.graph, step.settings["dimension_numbers"]
        is_batched = bool(numbers[1][0])
        operands = [
            self[slot] if value is None or is_batched else np.asarray(value, dtype=float)
            for slot, value in zip(step.inputs, fixed, strict=True)
        ]
        a, b = as_matrices(operands[0], operands[1], numbers)
        if a.dtype.kind == "f":
            return graph.product(a[0], b[0])
        if b.dtype.kind == "f":
            return graph.product(b[0].T, a[0].T).T
        return graph.sum(graph.apply("mul", a[:, :, None, :], b.swapaxes(1, 2)[:, None]))

    def _accumulated(self, name: str, x: Names, axis: int, reverse: bool) -> Names:
        x = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
        if name == "cumsum" and len(x) > LONGEST_UNROLLED:
            totals = self.graph.product(np.tri(len(x)), x.reshape(len(x), -1)).reshape(x.shape)
        else:
            totals = x.copy()
            for k, part in enumerate(_unrolled(x, 0, name)[1:]):
                totals[k + 1] = self.graph.apply(
                    "add" if name == "cumsum" else "mul", totals[k], part
                )
        return np.moveaxis(totals[:: -1 if reverse else 1], 0, axis)


def _as_index(value: Array | None) -> Array:
    if value is None:
        raise Untranslatable("uses a sampled value as an index")
    return value


def _unrolled(names: Names, axis: int, name: str) -> Names:
    if names.shape[axis] > LONGEST_UNROLLED:
        raise Untranslatable(f"applies {name} to {names.shape[axis]} sampled values at once")
    return np.moveaxis(names, axis, 0)


def _cholesky(graph: Graph, matrix: Names) -> Names:
    if matrix.shape[-1] ** 2 > LONGEST_UNROLLED:
        raise Untranslatable(f"factors a sampled matrix of {matrix.shape[-1]} rows")
    root = graph.constant(np.zeros(matrix.shape)).copy()
    for i, j in zip(*np.tril_indices(matrix.shape[-1]), strict=True):
        known = graph.sum(graph.apply("mul", root[..., i, :j], root[..., j, :j]))
        rest = graph.apply("sub", matrix[..., i, j], known)
        step = ("sqrt", rest) if i == j else ("div", rest, root[..., j, j])
        root[..., i, j] = graph.apply(*step)
    return root


def _differs(f: Callable[..., Names], a: Names, b: Names | float) -> Names:
    return f("sub", 1.0, f("eq", a, b))


def _times_log(logarithm: str, f: Callable[..., Names], x: Names, y: Names) -> Names:
    return f("where", f("eq", x, 0.0), 0.0, f("mul", x, f(logarithm, y)))


def _logaddexp(f: Callable[..., Names], a: Names, b: Names) -> Names:
    return f("add", f("max", a, b), f("softplus", f("neg", f("abs", f("sub", a, b)))))


def _betaln(f: Callable[..., Names], a: Names, b: Names) -> Names:
    return f("sub", f("add", f("lgamma", a), f("lgamma", b)), f("lgamma", f("add", a, b)))


def _polynomial(f: Callable[..., Names], x: Names, *coefficients: Names) -> Names:
    return reduce(lambda total, c: f("add", f("mul", total, x), c), coefficients[::-1])


# Each takes `Graph.apply`, then the operands.
_FORMULAS: dict[str, Callable[..., Names]] = {
    "gt": lambda f, a, b: f("lt", b, a),
    "ge": lambda f, a, b: f("le", b, a),
    "ne": _differs,
    "xor": _differs,
    "not": lambda f, a: f("sub", 1.0, a),
    "is_finite": lambda f, a: f("lt", f("abs", a), math.inf),
    "sign": lambda f, a: f("sub", f("lt", 0.0, a), f("lt", a, 0.0)),
    "clamp": lambda f, low, a, high: f("min", f("max", a, low), high),
    "square": lambda f, a: f("pow", a, 2.0),
    "rsqrt": lambda f, a: f("pow", a, -0.5),
    "exp2": lambda f, a: f("exp", f("mul", a, math.log(2))),
    "log2": lambda f, a: f("div", f("log", a), math.log(2)),
    "one_minus_square": lambda f, a: f("mul", f("sub", 1.0, a), f("add", 1.0, a)),
    "polynomial": _polynomial,
    "ndtr": lambda f, a: f("mul", 0.5, f("erfc", f("mul", a, -math.sqrt(0.5)))),
    "betaln": _betaln,
    "cos": lambda f, a: f("sin", f("add", a, math.pi / 2)),
    "atanh": lambda f, a: f("mul", 0.5, f("sub", f("log1p", a), f("log1p", f("neg", a)))),
    "logaddexp": _logaddexp,
    "xlogy": partial(_times_log, "log"),
    "xlog1py": partial(_times_log, "log1p"),
}
