"""NumPyro's sampler, stepped in one compiled loop so that compiling can be timed apart."""

import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from numpyro import handlers
from numpyro.infer import NUTS, DiscreteHMCGibbs

from bayes_sparse._runtime.arrays import Array

WARMUP, STEP = 500, 250


class Run(NamedTuple):
    draws: dict[str, Array]  # (chain, draw, ...)
    compiling: float  # Processor seconds.
    sampling: float  # Those of the warm-up too.


def run_nuts(model: Callable[[], None], chains: int, draws: int, **settings: float) -> Run:
    start, is_discrete = time.process_time(), []

    def look() -> None:
        for site in handlers.trace(handlers.seed(model, 0)).get_trace().values():
            if site["type"] == "sample" and not site["is_observed"]:
                is_discrete.append(site["fn"].support.is_discrete)

    jax.eval_shape(look)
    kernel = NUTS(model, **settings)
    kernel = DiscreteHMCGibbs(kernel, modified=True) if any(is_discrete) else kernel
    keys = jax.random.split(jax.random.PRNGKey(0), chains)
    first = jax.jit(lambda key: kernel.init(key, WARMUP, None, (), {}))
    states = [first(key) for key in keys]

    def loop(state):
        kernel.init(keys[0], WARMUP, None, (), {})  # What it keeps must belong to this trace.
        constrain = kernel.postprocess_fn((), {})

        def step(state, _):
            state = kernel.sample(state, (), {})
            return state, constrain(state.z)

        return jax.lax.scan(step, state, length=STEP)

    advance = jax.jit(loop).lower(states[0]).compile()
    compiling = time.process_time() - start
    start, results = time.process_time(), []
    for state in states:
        chunks = []
        for _ in range((WARMUP + draws) // STEP):
            state, chunk = advance(state)
            chunks.append(jax.tree.map(np.asarray, chunk))
        results.append(jax.tree.map(lambda *parts: np.concatenate(parts)[WARMUP:], *chunks))
    sampling = time.process_time() - start
    return Run(jax.tree.map(lambda *parts: np.stack(parts), *results), compiling, sampling)
