"""From the steps of a tape to the numbers of a graph."""

import math
from collections.abc import Callable, Collection
from functools import cache, partial, reduce

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.ppl.graph.nodes import Graph, Names, is_uniform, place_of
from bayes_sparse.ppl.graph.primitives import REARRANGING, as_matrices, scattered
from bayes_sparse.ppl.graph.tape import RANDOM, Tape, TapeStep
from bayes_sparse.symbolic.expression import OPERATIONS

LONGEST_UNROLLED = 64  # A maximum or a sum over more numbers is no formula for one row.
LONGEST_CHAIN = 1024  # The same, for a formula in the hyperparameters, which is run only once.
_RENAMED = {"logistic": "sigmoid", "add_any": "add", "stop_gradient": "stop"}
_LOGICAL = ("and", "or", "xor", "not", "reduce_and", "reduce_or")  # Bitwise, but for booleans.
_RENAMED |= {"and": "min", "or": "max"}
_REDUCTIONS = {"reduce_max": "max", "reduce_min": "min", "reduce_prod": "mul"}
_REDUCTIONS |= {"reduce_and": "min", "reduce_or": "max"}
# Which operands of a rearranging primitive say where, not what.
_INDICES = {"gather": slice(1, 2), "scatter": slice(1, 2), "select_n": slice(0, 1)}
_INDICES |= {"dynamic_slice": slice(1, None), "dynamic_update_slice": slice(2, None)}
SAMPLE_THE_STATES = "For a series, sample each state given the ones before, in a scan or a factor."
FIX_THE_COVARIANCE = (
    "For a Gaussian process, fix the length scale and sample only the amplitude, or write it as "
    "Normal weights on fixed basis functions, whose scales may depend on both."
)


class Untranslatable(Exception):
    """The message says what was done to a sampled value."""

    def __init__(self, message: str, advice: str = "") -> None:
        super().__init__(message)
        self.advice = advice


class Translation:
    """The tape's slots in `graph`, each made when it is first asked for.

    The slots in `idle` are taken for 0. With `rng`, random draws are translated too. With
    `block_products`, a batch of products with fixed matrices is one sparse product, and its terms
    take no names of their own.
    """

    def __init__(
        self,
        tape: Tape,
        graph: Graph,
        idle: Collection[int] = (),
        rng: np.random.Generator | None = None,
        block_products: bool = False,
    ) -> None:
        self.tape, self.graph, self.idle, self.rng = tape, graph, idle, rng
        self.block_products = block_products
        self.known: dict[int, Names] = {}  # The caller puts the inputs here.

    def __getitem__(self, slot: int) -> Names:
        if slot in self.tape.constants and slot not in self.known:
            self.known[slot] = self.graph.constant(self.tape.constants[slot])
        if slot not in self.known:
            for step in self.tape.needed([slot], self._reads)[0]:
                if step.outputs[0] not in self.known:
                    result = self._translate(step)
                    parts = result if isinstance(result, list) else [result]
                    for output, names, kind in zip(step.outputs, parts, step.types, strict=True):
                        self.known[output] = np.reshape(names, kind.shape)
        if slot not in self.known:
            raise Untranslatable("uses a random key")
        return self.known[slot]

    def _reads(self, step: TapeStep) -> tuple[int, ...]:
        is_random = self.rng and step.name in (*RANDOM, "random_gamma")
        return () if step.outputs[0] in self.idle else step.inputs[bool(is_random) :]

    def _translate(self, step: TapeStep) -> Names | list[Names]:
        graph, name, settings = self.graph, step.name, step.settings
        fixed = [self.tape.constants.get(slot) for slot in step.inputs]
        kinds = "".join(
            getattr(x.dtype, "kind", "?") for x in (*step.input_types[:1], step.types[0])
        )
        if step.outputs[0] in self.idle:
            return graph.constant(np.zeros(step.types[0].shape))
        if name == "scan":
            raise Untranslatable(
                "is computed by a scan that carries a sampled value all the way", SAMPLE_THE_STATES
            )
        if "c" in kinds:
            raise Untranslatable("is computed through complex numbers")
        if name in _LOGICAL and kinds != "bb":
            raise Untranslatable(f"applies a bitwise {name} to a sampled value")
        if name == "dot_general":
            return self._dot(step, fixed)
        x = [self[slot] for slot in self._reads(step)]
        if self.rng and len(x) < len(step.inputs):
            return graph.random(
                partial(_DRAWS[name], self.rng, **_options(step)), step.types[0].shape, *x
            )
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
            if (known := graph.values(x[0])) is not None:
                return graph.constant(step.run([known.astype(step.types[0].dtype)])[0])
            return reduce(partial(graph.apply, _REDUCTIONS[name]), _unrolled(rows, -1, name))
        if name == "argmax":
            return _argmax(graph, _unrolled(x[0], settings["axes"][0], name))
        if name == "cumlogsumexp":
            sums = self._accumulated("cumsum", graph.apply("exp", x[0]), **settings)
            return graph.apply("log", sums)
        if name in ("cumsum", "cumprod"):
            return self._accumulated(name, x[0], **settings)
        if name in ("cholesky", "triangular_solve") and (scaled := self._of_a_multiple(step, x)):
            return scaled
        if name == "cholesky":
            return _cholesky(graph, x[0])
        if name == "pow" and fixed[1] is None and (fixed[0] is None or np.all(fixed[0] > 0)):
            # The C library's pow takes one number at a time.
            return graph.apply("exp", graph.apply("mul", x[1], graph.apply("log", x[0])))
        if name == "integer_pow":
            return graph.apply("pow", x[0], float(settings["y"]))
        if name == "convert_element_type" and kinds not in ("fi", "fu"):
            return _differs(graph.apply, x[0], 0.0) if kinds[1] == "b" else x[0]
        if name == "logaddexp" and fixed[1] is not None and not fixed[1].any():
            return np.broadcast_to(graph.apply("softplus", x[0]), step.types[0].shape)
        if name in _FORMULAS:
            return _FORMULAS[name](graph.apply, *x)
        if _RENAMED.get(name, name) in OPERATIONS and (name, kinds) != ("div", "ii"):
            return graph.apply(_RENAMED.get(name, name), *x)
        raise Untranslatable(f"applies {name} to a sampled value")

    def _of_a_multiple(self, step: TapeStep, x: list[Names]) -> list[Names] | None:
        """A factor or a solve of a fixed matrix times one sampled number, as in a kernel."""
        graph, parts = self.graph, [as_multiple(self.graph, names) for names in x]
        if not all(parts):
            return None
        (first, *others), matrices = zip(*filter(None, parts), strict=True)
        multiple = graph.apply("div", others[0], first) if others else graph.apply("sqrt", first)
        return [graph.apply("mul", multiple, graph.constant(step.run(list(matrices))[0]))]

    def _dot(self, step: TapeStep, fixed: list[Array | None]) -> Names:
        graph, numbers = self.graph, step.settings["dimension_numbers"]
        by_terms = bool(numbers[1][0]) and not self.block_products
        operands = [
            self[slot] if value is None or by_terms else np.asarray(value, dtype=float)
            for slot, value in zip(step.inputs, fixed, strict=True)
        ]
        a, b = as_matrices(operands[0], operands[1], numbers)
        if a.dtype.kind == "f":
            return graph.product(_block_diagonal(a), b.reshape(-1, b.shape[2]))
        if b.dtype.kind == "f":
            product = graph.product(_block_diagonal(b.mT), a.mT.reshape(-1, a.shape[1]))
            return product.reshape(len(a), -1, a.shape[1]).mT
        return graph.sum(graph.apply("mul", a[:, :, None, :], b.swapaxes(1, 2)[:, None]))

    def _accumulated(self, name: str, x: Names, axis: int, reverse: bool) -> Names:
        x = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
        if name == "cumsum" and len(x) > LONGEST_UNROLLED:
            totals = self.graph.product(np.tri(len(x)), x.reshape(len(x), -1)).reshape(x.shape)
        else:
            totals = x.copy()
            for k, part in enumerate(_unrolled(x, 0, name, LONGEST_CHAIN)[1:]):
                totals[k + 1] = self.graph.apply(
                    "add" if name == "cumsum" else "mul", totals[k], part
                )
        return np.moveaxis(totals[:: -1 if reverse else 1], 0, axis)


def _block_diagonal(blocks: Array) -> Matrix:
    if (count := len(blocks)) == 1:
        return blocks[0]
    return sparse.bsr_array((blocks, np.arange(count), np.arange(count + 1))).tocsr()


def _as_index(value: Array | None) -> Array:
    if value is None:
        raise Untranslatable("uses a sampled value as an index")
    return value


def _unrolled(names: Names, axis: int, name: str, longest: int = LONGEST_UNROLLED) -> Names:
    if names.shape[axis] > longest:
        raise Untranslatable(f"applies {name} to {names.shape[axis]} sampled values at once")
    return np.moveaxis(names, axis, 0)


def as_multiple(
    graph: Graph, names: Names, apply: Callable[[str, int, int], Names] | None = None
) -> tuple[Names, Array] | None:
    """The names as one number times fixed ones, if that is how they were computed."""
    # A product that is reached by two paths, as in x + x.T, must have one name.
    apply = apply or cache(lambda name, *x: graph.apply(name, *map(np.asarray, x)))
    one, values, seen = graph.constant(1.0), np.zeros(names.shape), set()
    for k, where in graph.split(names):
        made, own = graph.batches[k], names[where]
        if made.operation == "constant":
            values[where] = graph.values(own)
            seen |= {int(one)} if values[where].any() else set()
            continue
        if is_uniform(own):
            number, values[where] = np.asarray(own.flat[0]), 1.0
        elif made.operation in ("add", "mul", "div"):
            a, b = (as_multiple(graph, x[place_of(own)], apply) for x in made.operands)
            if not (a and b) or (made.operation == "add" and a[0] != b[0]):
                return None
            number = (
                a[0] if made.operation == "add" else apply(made.operation, int(a[0]), int(b[0]))
            )
            values[where] = OPERATIONS[made.operation](a[1], b[1])
        else:
            return None
        seen.add(int(number))
    return None if len(seen) > 1 else (np.asarray(min(seen, default=one)), values)


def _argmax(graph: Graph, parts: Names) -> Names:
    best, place = parts[0], graph.constant(np.zeros(parts[0].shape))
    for k, part in enumerate(parts[1:], 1):
        place = graph.apply("where", graph.apply("lt", best, part), float(k), place)
        best = graph.apply("max", best, part)
    return place


def _cholesky(graph: Graph, matrix: Names) -> Names:
    if matrix.shape[-1] ** 2 > LONGEST_UNROLLED:
        raise Untranslatable(
            f"has a sampled covariance matrix of {matrix.shape[-1]} rows, which hides any sparse "
            "structure that it has",
            FIX_THE_COVARIANCE,
        )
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


def _options(step: TapeStep) -> dict[str, bool]:
    return {"log_space": step.settings["log_space"]} if step.name == "random_gamma" else {}


def _gamma(rng: np.random.Generator, shape: tuple[int, ...], a: Array, log_space: bool) -> Array:
    """A Gamma(a + 1) times a uniform to the power 1 / a is a Gamma(a), and never rounds to 0."""
    if not log_space:
        return rng.standard_gamma(a, shape)
    return np.log(rng.standard_gamma(a + 1, shape)) - rng.standard_exponential(shape) / a


# Each takes a generator and a shape, then the operands that follow the key.
_DRAWS: dict[str, Callable[..., Array]] = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "uniform": lambda rng, shape, low, high: low + (high - low) * rng.random(shape),
    "poisson": lambda rng, shape, rate: rng.poisson(rate, shape),
    "binomial": lambda rng, shape, p, n: rng.binomial(n.astype(int), p, shape),
    "random_gamma": _gamma,
}
