"""A jaxpr as one flat list of steps, with whatever is constant already worked out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import jax
import numpy as np
from jax.extend import core

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.ppl.graph.primitives import IN_NUMPY, Settings, addressed

Tree = TypeVar("Tree")

# Functions that stay whole, since a graph has a better formula for each than JAX's steps.
NAMED = ("betaln", "logaddexp", "log_ndtr", "ndtr", "xlogy", "xlog1py")
_CALLS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint")


@dataclass(frozen=True)
class Step:
    """`name` is a primitive's, or one of `NAMED`, which `body` then computes."""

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

    def run(self, operands: list[Array]) -> list[Array]:
        if self.body:
            return self.body(operands)
        if self.name in IN_NUMPY and all(type(x) is np.ndarray for x in operands):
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
        self.steps: list[Step] = []
        self.n_inputs = self._n_slots = len(closed.jaxpr.invars)
        self._results = self._inline(closed, list(range(self.n_inputs)))
        self._tree = tree or jax.tree.structure(self._results)
        self.outputs: Tree = jax.tree.unflatten(self._tree, self._results)
        self._fold()

    @classmethod
    def of(cls, function: Callable[..., Tree], *example: object) -> "Tape[Tree]":
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*example)
        return cls(closed, jax.tree.structure(shapes))

    def __call__(self, inputs: Sequence[Array]) -> Tree:
        values = self.constants | dict(enumerate(map(np.asarray, inputs)))
        with np.errstate(all="ignore"):
            for step in self.steps:
                results = step.run([values[slot] for slot in step.inputs])
                values.update(zip(step.outputs, results, strict=True))
        return jax.tree.unflatten(self._tree, [values[slot] for slot in self._results])

    def needed(self, slots: Iterable[int]) -> tuple[list[Step], set[int]]:
        """The steps that lead to `slots`, and the inputs that those read."""
        wanted, steps = set(slots), []
        for step in reversed(self.steps):
            if not wanted.isdisjoint(step.outputs):
                wanted.update(step.inputs)
                steps.append(step)
        return steps[::-1], {slot for slot in wanted if slot < self.n_inputs}

    def stray_indices(self) -> Iterator[tuple[int, int, int]]:
        """Each look-up past the end of an array, which JAX clips: its slot, the index, the size."""
        for step in self.steps:
            if step.name != "gather" or step.settings["mode"].name == "CLIP":
                continue
            if (indices := self.constants.get(step.inputs[1])) is None:
                continue
            shape, numbers = step.input_types[0].shape, step.settings["dimension_numbers"]
            if not addressed(shape, indices, numbers, step.settings["slice_sizes"])[1].all():
                for k, axis in enumerate(numbers.start_index_map):
                    if (largest := int(indices[..., k].max())) >= shape[axis]:
                        yield step.inputs[0], largest, shape[axis]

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
                self.steps.append(Step(name, equation, tuple(operands), tuple(results), body))
            slots.update(zip(equation.outvars, results, strict=True))
        return [slot_of(atom) for atom in jaxpr.outvars]

    def _fold(self) -> None:
        steps, self.steps = self.needed(self._results)[0], []
        with np.errstate(all="ignore"):
            for step in steps:
                if all(slot in self.constants for slot in step.inputs):
                    results = step.run([self.constants[slot] for slot in step.inputs])
                    self.constants.update(zip(step.outputs, results, strict=True))
                else:
                    self.steps.append(step)
        read = {slot for step in self.steps for slot in step.inputs}.union(self._results)
        self.constants = {slot: x for slot, x in self.constants.items() if slot in read}


def _known_name(closed: core.ClosedJaxpr | core.Jaxpr) -> str | None:
    """Which of `NAMED` this is. A user's own function of such a name may mean anything."""
    source = getattr(closed, "jaxpr", closed).debug_info
    name = source.func_name.lstrip("_")
    is_jaxs = Path(source.func_filename or "").is_relative_to(Path(jax.__file__).parent)
    return name if name in NAMED and is_jaxs else None


def _plain(value: Array) -> Array:
    """As NumPy holds it. A random key has no such form."""
    is_key = jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key)
    return value if is_key else np.asarray(value)
