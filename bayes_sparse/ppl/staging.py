"""Compile a JAX function once for each distinct computation, whatever numbers it closes over.

A model may read its data from arguments, closures or globals, so nothing about the Python function
tells whether a compiled copy is still right. It is therefore traced on every use. The cache is
keyed on the operations in the trace, and the numbers in it are passed in afresh.
"""

import threading
from collections.abc import Callable, Hashable
from functools import cached_property, lru_cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax.extend import core

from bayes_sparse._runtime.clock import compiling

# NumPyro has one stack of handlers for the whole process, so threads take turns to run models.
TRACING = threading.RLock()
# Derivative rules are new objects in each trace. They cannot change a value.
_RULES = {"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"}
# JAX reuses the trace of a jitted function, so it need be walked only once.
_inner_fingerprints: WeakKeyDictionary[Any, Hashable] = WeakKeyDictionary()
# For code that runs a few times, compiling is all of the cost. These make it a third as long.
_HASTY: dict[str, Any] = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}


class Staged:
    """`function`, traced at the shapes of `example`."""

    def __init__(self, function: Callable[..., Any], *example: Any) -> None:
        with TRACING, compiling():
            self.closed, shapes = jax.make_jaxpr(function, return_shape=True)(*example)
        self._inputs, self.tree = jax.tree.structure(example), jax.tree.structure(shapes)

    @cached_property
    def _numbers(self) -> Any:
        jaxpr = self.closed.jaxpr
        literals = [
            atom.val
            for atoms in (*(eqn.invars for eqn in jaxpr.eqns), jaxpr.outvars)
            for atom in atoms
            if _is_real_number(atom)
        ]
        # One array for all the literals, since each argument of a compiled call has its cost.
        return jax.device_put((list(self.closed.consts), np.array(literals, dtype=float)))

    @cached_property
    def _code(self) -> "_Code":
        with TRACING:
            return _shared(_Code(self.closed.jaxpr, (self._inputs, self.tree)))

    def __call__(self, *arguments: Any) -> Any:
        return self.run(call, *arguments)

    def run(
        self,
        transform: Callable[..., Any],
        *arguments: Any,
        hasty: bool = False,
        **options: Hashable,
    ) -> Any:
        """`transform(function, *arguments, **options)`, compiled, as NumPy arrays.

        `transform` must be a module-level function, since it is part of the cache's key.
        """
        arguments = (self._numbers, *arguments)
        compiled = self._code.compiled(transform, tuple(options.items()), arguments, hasty)
        return jax.tree.map(np.asarray, compiled(*arguments))


class _Code:
    """The operations of a trace, without its data."""

    def __init__(self, jaxpr: Any, trees: tuple[Any, Any]) -> None:
        self._jaxpr, self._outputs = jaxpr, trees[1]
        self._key = (trees, _fingerprint(jaxpr, outermost=True))
        self._compiled: dict[Hashable, Callable[..., Any]] = {}

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Code) and self._key == other._key

    def lift_numbers(self) -> None:
        """Turn constants and real literals into the leading arguments."""
        lifted: list[Any] = []

        def lift(atom: Any) -> Any:
            if not _is_real_number(atom):
                return atom
            lifted.append(core.Var(atom.aval))
            return lifted[-1]

        old = self._jaxpr
        equations = [eqn.replace(invars=[lift(atom) for atom in eqn.invars]) for eqn in old.eqns]
        outputs = [lift(atom) for atom in old.outvars]
        inputs = [*old.constvars, *lifted, *old.invars]
        self._jaxpr = old.replace(constvars=[], invars=inputs, outvars=outputs, eqns=equations)

    def compiled(
        self, transform: Callable[..., Any], options: tuple[Any, ...], arguments: Any, hasty: bool
    ) -> Callable[..., Any]:
        def run(numbers: tuple[Any, Any], *arguments: Any) -> Any:
            return transform(partial(self._evaluate, numbers), *arguments, **dict(options))

        leaves, tree = jax.tree.flatten(arguments)
        key = transform, options, tree, tuple((x.shape, x.dtype) for x in leaves)
        if key not in self._compiled:
            with TRACING, compiling():
                lowered = jax.jit(run).lower(*arguments)
                try:
                    self._compiled[key] = lowered.compile(_HASTY if hasty else None)
                except jax.errors.JaxRuntimeError:  # An XLA that does not know these options.
                    self._compiled[key] = lowered.compile()
        return self._compiled[key]

    def _evaluate(self, numbers: tuple[Any, Any], *arguments: Any) -> Any:
        constants, packed = numbers
        lifted = self._jaxpr.invars[len(constants) :][: len(packed)]
        literals = [packed[k].astype(variable.aval.dtype) for k, variable in enumerate(lifted)]
        inputs = (*constants, *literals, *jax.tree.leaves(arguments))
        flat = jax.core.eval_jaxpr(self._jaxpr, [], *inputs)
        return jax.tree.unflatten(self._outputs, flat)


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


@lru_cache(maxsize=64)
def _shared(code: _Code) -> _Code:
    """The first code seen with this fingerprint, which holds the compiled functions."""
    code.lift_numbers()
    return code


def _is_real_number(atom: Any) -> bool:
    is_scalar = isinstance(atom, core.Literal) and not np.shape(atom.val)
    return is_scalar and getattr(atom.aval.dtype, "kind", "") == "f"


def _fingerprint(jaxpr: Any, outermost: bool = False) -> Hashable:
    inputs = [*jaxpr.constvars, *jaxpr.invars]
    positions = {variable: k for k, variable in enumerate(inputs)}

    def name(atom: Any) -> Hashable:
        if not isinstance(atom, core.Literal):
            return positions[atom]
        return atom.aval, None if outermost and _is_real_number(atom) else _frozen(atom.val)

    steps = []
    for equation in jaxpr.eqns:
        settings = tuple((k, _frozen(v)) for k, v in equation.params.items() if k not in _RULES)
        operands = tuple(map(name, equation.invars))
        steps.append((equation.primitive, operands, settings))
        for variable in equation.outvars:
            positions[variable] = len(positions)
    return tuple(v.aval for v in inputs), tuple(steps), tuple(map(name, jaxpr.outvars))


def _frozen(value: Any) -> Hashable:
    if hasattr(value, "eqns"):
        if value not in _inner_fingerprints:
            _inner_fingerprints[value] = _fingerprint(getattr(value, "jaxpr", value))
        return _inner_fingerprints[value], _frozen(tuple(getattr(value, "consts", ())))
    if isinstance(value, tuple | list):
        return tuple(map(_frozen, value))
    if hasattr(value, "__array__") and not isinstance(value, type):
        if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        array = np.asarray(value)
        return array.dtype, array.shape, array.tobytes()
    try:
        hash(value)
    except TypeError:
        return object()  # Equal to nothing, so the function is compiled again.
    return value
