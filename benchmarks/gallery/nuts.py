"""The peers, run so that compiling can be timed apart: NumPyro's NUTS, and nutpie's."""

import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.infer import NUTS, DiscreteHMCGibbs, init_to_uniform
from numpyro.infer.util import initialize_model

from bayes_sparse._runtime.arrays import Array

WARMUP, STEP = 500, 250


class Run(NamedTuple):
    draws: dict[str, Array]  # (chain, draw, ...)
    compiling: float  # Processor seconds.
    warmup: float  # Where it can be timed apart.
    sampling: float  # Those of the warm-up too.


def run_nuts(model: Callable[[], None], chains: int, draws: int, **settings: float) -> Run:
    start, is_discrete = time.process_time(), []

    def look() -> None:
        started = handlers.substitute(handlers.seed(model, 0), substitute_fn=init_to_uniform)
        for site in handlers.trace(started).get_trace().values():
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
    start, results, warmup = time.process_time(), [], 0.0
    for state in states:
        chunks, begun = [], time.process_time()
        for done in range(STEP, WARMUP + draws + 1, STEP):
            state, chunk = advance(state)
            chunks.append(jax.tree.map(np.asarray, chunk))
            warmup += (time.process_time() - begun) * (done == WARMUP)
        results.append(jax.tree.map(lambda *parts: np.concatenate(parts)[WARMUP:], *chunks))
    sampling = time.process_time() - start
    return Run(jax.tree.map(lambda *parts: np.stack(parts), *results), compiling, warmup, sampling)


@jax.enable_x64()
def run_nutpie(model: Callable[[], None], chains: int, draws: int) -> Run:
    """With nutpie's defaults, on the gradient as JAX compiles it in double precision."""
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    start = time.process_time()
    info = initialize_model(jax.random.PRNGKey(0), model)
    point, unravel = ravel_pytree(info.param_info.z)
    with_gradient = jax.value_and_grad(lambda x: -info.potential_fn(unravel(x)))
    compiled = jax.jit(with_gradient).lower(point).compile()

    def log_density(x: Array) -> tuple[float, Array]:
        with jax.enable_x64():  # The setting belongs to a thread.
            value, gradient = compiled(x)
        return float(value), np.asarray(gradient)

    def keep(x: Array) -> dict[str, Array]:
        return {"x": x.copy()}

    target = from_pyfunc(
        point.size, lambda: log_density, lambda *_: keep, [np.dtype(float)], [point.shape], ["x"]
    )
    compiling, start = time.process_time() - start, time.process_time()
    found = nutpie.sample(target, draws=draws, chains=chains, cores=1, seed=0, progress_bar=False)
    sampling = time.process_time() - start
    constrain = jax.jit(jax.vmap(jax.vmap(lambda x: info.postprocess_fn(unravel(x)))))
    sites = jax.tree.map(np.asarray, constrain(found.posterior["x"].to_numpy()))
    return Run(sites, compiling, 0.0, sampling)
