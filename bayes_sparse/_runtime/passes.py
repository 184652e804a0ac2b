"""Where a fit's passes over X run: on some threads, or on JAX's default device.

Work is cut into the same parts whatever the number of threads, so the answer does not depend on it.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.threads import thread_map

Result = TypeVar("Result")
PART_ENTRIES = 8_000_000  # A thread's task is at least this large.
MOST_PARTS = 16  # Each may return a Gram matrix.


class Place(NamedTuple):
    n_jobs: int | None = None
    is_device: bool = False


_HERE = Place()
_place: ContextVar[Place] = ContextVar("bayes_sparse.passes", default=_HERE)


@contextmanager
def passes_on(n_jobs: int | None, backend: str) -> Iterator[None]:
    with ExitStack() as stack:
        if backend == "jax":
            from bayes_sparse._runtime.precision import double_precision

            stack.enter_context(double_precision())
        stack.callback(_place.reset, _place.set(Place(n_jobs, backend == "jax")))
        yield


def is_on_device() -> bool:
    return _place.get().is_device


def resident(values: Array) -> Any:
    """The array where the passes run. NumPy's operators work on it in either place."""
    if not is_on_device():
        return values
    import jax

    return jax.device_put(values)


def in_parts(function: Callable[[slice], Result], length: int, entries: int) -> list[Result]:
    """`function` of each run of `length` items, which hold so many entries in all."""
    count = max(min(1 + entries // PART_ENTRIES, MOST_PARTS, length), 1)
    ends = np.linspace(0, length, count + 1).astype(int).tolist()
    return thread_map(function, map(slice, ends, ends[1:]), _place.get().n_jobs)
