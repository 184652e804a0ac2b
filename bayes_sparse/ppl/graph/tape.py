"""A jaxpr as one flat list of steps, with whatever is constant already worked out."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.extend import core

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.ppl.graph.primitives import IN_NUMPY, Settings, addressed

Tree = TypeVar("Tree")

# Functions that stay whole, since a graph has a better formula for each than JAX's steps.
NAMED: tuple[str, ...] = ("betaln", "logaddexp", "log_ndtr", "ndtr", "xlogy", "xlog1py")
NAMED += ("searchsorted",)  # It has none, but a refusal should not name the scan inside it.
# Random draws stay whole too, since NumPy makes them with no compiling. One that a later version
# of its library calls something else is left to XLA.
RANDOM = ("normal", "uniform", "poisson", "binomial")
_HOMES = {"binomial": numpyro}
_CALLS = (
    "jit",
    "pjit",
    "closed_call",
    "custom_jvp_call",
    "custom_vjp_call",
    "checkpoint",
    "remat2",
)
# In single precision the order of a long sum shows in its result, so the order must be JAX's.
_LONG_SUMS = ("reduce_sum", "dot_general", "cumsum", "scatter-add")


@dataclass(frozen=True)
class TapeStep:
    """`name` is a primitive's, or one of `NAMED` or `RANDOM`, which `body` then computes."""

    name: str
    equation: core.JaxprEqn
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    body: "Tape | None" = None

    @property
    def settings(self) -> dict[str, Settings]:
        return self.equation.params

    @property
    def types(self) -> list[Any]:
        return [variable.aval for variable in self.equation.outvars]

    @property
    def input_types(self) -> list[Any]:
        return [atom.aval for atom in self.equation.invars]

    @property
    def size(self) -> int:
        """About how many arithmetic operations it is."""
        kinds = self.input_types if self.name.startswith(("dot", "reduce")) else self.types
        return max(int(np.prod(kind.shape)) for kind in kinds) * self.settings.get("length", 1)

    def run(self, operands: list[Array]) -> list[Array]:
        if self.body:
            return self.body(operands)
        is_rounded = self.name in _LONG_SUMS and self.types[0].dtype in (np.float16, np.float32)
        if (
            self.name in IN_NUMPY
            and not is_rounded
            and all(type(x) is np.ndarray for x in operands)
        ):
            try:
                return self._typed(IN_NUMPY[self.name](*operands, **self.settings))
            except (TypeError, np.linalg.LinAlgError):
                pass  # Another version's parameters, or a matrix for which JAX would give NaN.
        primitive = self.equation.primitive
        result = primitive.bind(*operands, **self.settings)
        return [_plain(x) for x in (result if primitive.multiple_results else [result])]

    def _typed(self, result: Array | list[Array]) -> list[Array]:
        parts = result if isinstance(result, list) else [result]
        pairs = zip(parts, self.types, strict=True)
        return [np.asarray(x, dtype=kind.dtype).reshape(kind.shape) for x, kind in pairs]


class Tape(Generic[Tree]):
    """Values live in numbered slots, the first of which are the inputs.

    `outputs` is the traced function's result, with a slot in place of each array.
    """

    def __init__(self, closed: core.ClosedJaxpr, tree: Any = None) -> None:
        self.constants: dict[int, Array] = {}
        self.steps: list[TapeStep] = []
        self.n_inputs = self._n_slots = len(closed.jaxpr.invars)
        self._results = self._inline(closed, list(range(self.n_inputs)))
        self._tree = tree or jax.tree.structure(self._results)
        self._fold()
        self.outputs: Tree = jax.tree.unflatten(self._tree, self._results)

    @classmethod
    def of(cls, function: Callable[..., Tree], *example: object) -> "Tape[Tree]":
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*example)
        return cls(closed, jax.tree.structure(shapes))

    def __call__(
        self, inputs: Sequence[Array], shifts: Mapping[int, Array | float] | None = None
    ) -> Tree:
        """`shifts` are added to these slots, to see whether the results depend on them."""
        values = self.values(dict(enumerate(map(_plain, inputs))), self.steps, shifts)
        return jax.tree.unflatten(self._tree, [values[slot] for slot in self._results])

    def values(
        self,
        inputs: dict[int, Array],
        steps: list[TapeStep],
        shifts: Mapping[int, Array | float] | None = None,
    ) -> dict[int, Array]:
        values = self.constants | inputs
        with np.errstate(all="ignore"):
            for step in steps:
                results = step.run([values[slot] for slot in step.inputs])
                for slot, x in zip(step.outputs, results, strict=True):
                    is_shifted = shifts and slot in shifts
                    values[slot] = np.asarray(x + shifts[slot], x.dtype) if is_shifted else x  # type: ignore[index]
        return values

    def needed(
        self, slots: Iterable[int], reads: Callable[[TapeStep], Iterable[int]] = lambda x: x.inputs
    ) -> tuple[list[TapeStep], set[int]]:
        """The steps that lead to `slots`, and the inputs that those read."""
        wanted, steps = set(slots), []
        for step in reversed(self.steps):
            if not wanted.isdisjoint(step.outputs):
                wanted.update(reads(step))
                steps.append(step)
        return steps[::-1], {slot for slot in wanted if slot < self.n_inputs}

    def type_of(self, slot: int, inputs: Sequence[Array]) -> np.dtype:
        if slot < self.n_inputs or slot in self.constants:
            return (inputs[slot] if slot < self.n_inputs else self.constants[slot]).dtype
        step = next(step for step in self.steps if slot in step.outputs)
        return step.types[step.outputs.index(slot)].dtype

    def stray_indices(self) -> Iterator[tuple[TapeStep, Array, int, int]]:
        """Each look-up outside an array, for which the function itself chose no value.

        With it come which of its results are stray, one such index and the array's size.
        """
        for step in self.steps:
            if step.name != "gather" or (indices := self.constants.get(step.inputs[1])) is None:
                continue
            mode, fill = step.settings["mode"].name, step.settings["fill_value"]
            if mode == "CLIP" or (mode == "FILL_OR_DROP" and fill is not None and fill == fill):
                continue
            shape, numbers = step.input_types[0].shape, step.settings["dimension_numbers"]
            is_inside = addressed(shape, indices, numbers, step.settings["slice_sizes"])[1]
            for k, axis in enumerate(() if is_inside.all() else numbers.start_index_map):
                least, most, size = (
                    int(indices[..., k].min()),
                    int(indices[..., k].max()),
                    shape[axis],
                )
                if least < 0 or most >= size:  # JAX has already added the size to a negative one.
                    yield step, ~is_inside, most if most >= size else least - size, size

    def _new_slot(self, value: Array | None = None) -> int:
        self._n_slots += 1
        if value is not None:
            self.constants[self._n_slots] = _plain(value)
        return self._n_slots

    def _inline(self, closed: core.ClosedJaxpr | core.Jaxpr, inputs: list[int]) -> list[int]:
        jaxpr = getattr(closed, "jaxpr", closed)
        slots = dict(zip(jaxpr.invars, inputs, strict=True))
        slots |= zip(
            jaxpr.constvars, map(self._new_slot, getattr(closed, "consts", ())), strict=True
        )

        def slot_of(atom: Any) -> int:
            if isinstance(atom, core.Literal):
                return self._new_slot(np.asarray(atom.val, dtype=cast(Any, atom.aval).dtype))
            return slots[atom]

        for equation in jaxpr.eqns:
            name, settings = equation.primitive.name, equation.params
            operands = [slot_of(atom) for atom in equation.invars]
            body: Tape | None = None
            inner: Any = (
                settings.get("call_jaxpr", settings.get("jaxpr")) if name in _CALLS else None
            )
            if name == "cond" and (platforms := settings.get("branches_platforms")):
                ours = [k for k, names in enumerate(platforms) if names is None or "cpu" in names]
                inner, operands = settings["branches"][ours[0]], operands[1:]
            elif inner is not None and (known := _known_name(inner)):
                name, body, inner = known, Tape(inner), None
            if inner is not None:
                results = self._inline(inner, operands)
            else:
                results = [self._new_slot() for _ in equation.outvars]
                self.steps.append(TapeStep(name, equation, tuple(operands), tuple(results), body))
            slots.update(zip(equation.outvars, results, strict=True))
        return [slot_of(atom) for atom in jaxpr.outvars]

    def _fold(self) -> None:
        pending, kept = self.needed(self._results)[0][::-1], []
        renamed: dict[int, int] = {}
        with np.errstate(all="ignore"):
            while pending:
                step = pending.pop()
                if renamed:
                    step = replace(step, inputs=tuple(renamed.get(k, k) for k in step.inputs))
                known = [self.constants.get(slot) for slot in step.inputs]
                if all(x is not None for x in known):
                    self.constants.update(zip(step.outputs, step.run(known), strict=True))  # type: ignore[arg-type]
                elif step.name == "scan" and (closed := _without_scan(step, known)):
                    self.steps = []
                    results = self._inline(closed, list(step.inputs))
                    renamed.update(zip(step.outputs, results, strict=True))
                    pending += self.needed(results)[0][::-1]
                else:
                    kept.append(step)
        self.steps, self._results = kept, [renamed.get(slot, slot) for slot in self._results]
        read = {slot for step in self.steps for slot in step.inputs}.union(self._results)
        self.constants = {slot: x for slot, x in self.constants.items() if slot in read}


def _without_scan(step: TapeStep, known: list[Array | None]) -> core.ClosedJaxpr | None:
    if not {"num_consts", "num_carry", "length", "reverse", "jaxpr"} <= step.settings.keys():
        return None  # Another version's parameters.
    function = _all_at_once(step.settings, Tape(step.settings["jaxpr"]), known)
    return jax.make_jaxpr(function)(*step.input_types) if function else None


def _all_at_once(
    settings: dict[str, Any], body: Tape, known: Sequence[Array | None]
) -> Callable[..., list[Array]] | None:
    """A scan as a function of whole arrays, or None. `known` holds its constant operands.

    That needs a carry that looks only a few steps back. It is so of a time series whose states are
    sampled or observed: the carry is then the last few of them.
    """
    first, count, length = settings["num_consts"], settings["num_carry"], settings["length"]
    if settings["reverse"] or not length:
        return None
    reads = [body.needed([slot])[1] for slot in body.outputs[:count]]
    settled, rounds = _counters(body, reads, known, first, length), 0
    counters = dict(settled)
    while ready := [
        k
        for k in range(count)
        if k not in settled
        and all(j - first in settled for j in reads[k] if 0 <= j - first < count)
    ]:
        settled, rounds = settled | dict.fromkeys(ready, np.zeros(0)), rounds + 1
    if len(settled) < count:
        return None

    def scan(*operands: Any) -> list[Any]:
        fixed, start, xs = operands[:first], operands[first:][:count], operands[first + count :]
        closed = settings["jaxpr"]
        step = jax.vmap(lambda *x: jax.core.eval_jaxpr(closed.jaxpr, closed.consts, *fixed, *x))
        after = [jnp.broadcast_to(x, (length, *x.shape)) for x in start]
        for _ in range(rounds + 1):
            before = [
                counters[k] if k in counters else jnp.concatenate([x[None], after[k][:-1]])
                for k, x in enumerate(start)
            ]
            after = step(*before, *xs)
        return [*(x[-1] for x in after[:count]), *after[count:]]

    return scan


def _counters(
    body: Tape, reads: list[set[int]], known: Sequence[Array | None], first: int, length: int
) -> dict[int, Array]:
    """The value, before each step, of every carry that follows from its own start alone."""
    counters = {}
    for k, inputs in enumerate(reads):
        if inputs == {first + k} and isinstance(value := known[first + k], np.ndarray):
            steps, series = body.needed([body.outputs[k]])[0], [value]
            for _ in range(length - 1):
                series.append(body.values({first + k: series[-1]}, steps)[body.outputs[k]])
            counters[k] = np.array(series)
    return counters


def _known_name(closed: core.ClosedJaxpr | core.Jaxpr) -> str | None:
    """Which of `NAMED` or `RANDOM` this is. A user's function of such a name may mean anything."""
    source = getattr(getattr(closed, "jaxpr", closed), "debug_info", None)
    name, file = getattr(source, "func_name", "").lstrip("_"), getattr(source, "func_filename", "")
    is_theirs = Path(file or "").is_relative_to(Path(_HOMES.get(name, jax).__file__ or "").parent)
    return name if name in (*NAMED, *RANDOM) and is_theirs else None


def _plain(value: Array) -> Array:
    """As NumPy holds it. A random key has no such form."""
    is_key = jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key)
    return value if is_key else np.asarray(value)
