"""A scan as operations on whole arrays, where its carry only looks a few steps back.

That is so of a time series whose states are sampled or observed: the carry is then the last few of
them, and every step can be computed at once.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from bayes_sparse._runtime.arrays import Array

if TYPE_CHECKING:
    from bayes_sparse.ppl.graph.tape import Tape


def all_at_once(
    settings: dict[str, Any], body: "Tape", known: Sequence[Array | None]
) -> Callable[..., list[Array]] | None:
    """A function of the scan's operands, or None. `known` holds those that are constants."""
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
    body: "Tape", reads: list[set[int]], known: Sequence[Array | None], first: int, length: int
) -> dict[int, Array]:
    """The value, before each step, of every carry that follows from its own start alone."""
    found = {}
    for k, inputs in enumerate(reads):
        if inputs == {first + k} and isinstance(value := known[first + k], np.ndarray):
            steps, series = body.needed([body.outputs[k]])[0], [value]
            for _ in range(length - 1):
                series.append(body.values({first + k: series[-1]}, steps)[body.outputs[k]])
            found[k] = np.array(series)
    return found
