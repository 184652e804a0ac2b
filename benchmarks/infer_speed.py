"""`infer` against NumPyro's own sampler reaching a bulk ESS of 400, on spike-and-slab probits."""

import inspect
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import arviz as az
import jax
import numpy as np
from numpyro.infer import NUTS, DiscreteHMCGibbs
from threadpoolctl import threadpool_limits

import bayes_sparse as bs
from bayes_sparse._runtime.arrays import Array
from benchmarks.harness import first_call_seconds, table

PROBLEMS = ((150, 50, 0.1), (100, 200, 0.05))
CHAINS, WARMUP, TARGET_ESS = 4, 500, 400
STEP, MOST_DRAWS = 100, 4000


def problem(rows: int, columns: int, sparsity: float, seed: int) -> tuple[Array, Array]:
    rng = np.random.default_rng(seed)
    X, w = rng.normal(size=(rows, columns)), np.zeros(columns)
    w[: round(sparsity * columns)] = rng.normal(size=round(sparsity * columns))
    return X, (X @ w + rng.normal(size=rows) > 0).astype(int)


@contextmanager
def one_core() -> Iterator[None]:
    """XLA has threads of its own, so pin every thread of the process. Linux only."""
    cores = os.sched_getaffinity(0)

    def pin(allowed: set[int]) -> None:
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), allowed)

    pin({min(cores)})
    try:
        yield
    finally:
        pin(cores)


def numpyro_run(X: Array, y: Array, sparsity: float) -> tuple[float, float, Array, float]:
    """Seconds to set up and compile, seconds to sample, the draws of w, and their smallest ESS.

    The kernel is stepped in one compiled loop, in float32, so that the sampling time holds no
    compiling and the run stops as soon as it reaches the target.
    """
    settings = {"sparsity": sparsity}
    kernel = DiscreteHMCGibbs(NUTS(bs.models.spike_slab_probit), modified=True)

    def step(state, _):
        state = kernel.sample(state, (X, y), settings)
        return state, state.z["included"] * state.z["slab"]

    keys = jax.random.split(jax.random.PRNGKey(0), CHAINS)
    start = time.process_time()
    states = [kernel.init(keys[0], WARMUP, None, (X, y), settings)]
    loop = jax.jit(lambda state: jax.lax.scan(step, state, length=STEP))
    advance = loop.lower(states[0]).compile()
    compiling = time.process_time() - start
    states += [kernel.init(key, WARMUP, None, (X, y), settings) for key in keys[1:]]
    chains: list[list[Array]] = [[] for _ in keys]
    sampling, ess = 0.0, 0.0
    for done in range(STEP, WARMUP + MOST_DRAWS + 1, STEP):
        start = time.process_time()
        for k, chain in enumerate(chains):
            states[k], chunk = advance(states[k])
            chain.append(np.asarray(chunk))
        sampling += time.process_time() - start
        if done > WARMUP:
            draws = np.array([np.concatenate(chain)[WARMUP:] for chain in chains], dtype=float)
            moving = [w for w in np.moveaxis(draws, -1, 0) if w.std() > 0]
            if (ess := min(float(az.ess(w)) for w in moving)) >= TARGET_ESS:
                break
    return compiling, sampling, draws, ess


def measure(rows: int, columns: int, sparsity: float) -> list[str]:
    def infer(seed: int):
        data = problem(rows, columns, sparsity, seed)
        start = time.process_time()
        fit = bs.infer(bs.models.spike_slab_probit, *data, sparsity=sparsity)
        return time.process_time() - start, fit

    setup = (
        "import numpy as np, arviz, numpyro, bayes_sparse as bs\nArray = None\nbs.infer\n"
        f"{inspect.getsource(problem)}data = problem({rows}, {columns}, {sparsity}, 0)"
    )
    call = f"bs.infer(bs.models.spike_slab_probit, *data, sparsity={sparsity})"
    cold, warm = first_call_seconds(setup, call)
    infer(1)  # So the timed calls are later ones, on data that this one has not seen.
    times, fits = zip(*(infer(0) for _ in range(9)), strict=True)
    later = float(np.median(times))
    compiling, sampling, draws, ess = numpyro_run(*problem(rows, columns, sparsity, 0), sparsity)
    ours = (fits[0].posterior["w"].to_numpy() != 0).mean(axis=(0, 1))
    return [
        f"{rows}×{columns}",
        f"{draws.shape[1]} ({ess:.0f})",
        f"{compiling + sampling:.1f} s",
        f"{sampling:.1f} s",
        f"{cold:.1f} s",
        f"{warm:.1f} s",
        f"{1000 * later:.0f} ms",
        f"{(compiling + sampling) / warm:.1f}×",
        f"**{sampling / later:.0f}×**",
        f"{np.abs(ours - (draws != 0).mean(axis=(0, 1))).max():.2f}",
    ]


def run(data: Path) -> str:
    header = [
        "Design",
        "Draws a chain (ESS)",
        "NumPyro, first",
        "NumPyro, later",
        "`infer`, first ever",
        "`infer`, first in a process",
        "`infer`, later",
        "Ratio, first",
        "Ratio, later",
        "Largest inclusion difference",
    ]
    with one_core(), threadpool_limits(1):
        rows = [measure(*sizes) for sizes in PROBLEMS]
    return (
        f"{table(header, rows)}\n\nProcessor time on one core, imports excluded; the first calls "
        "of `infer` are wall time in a new process, and the first ever also fills numba's disk "
        f"cache. NumPyro runs `DiscreteHMCGibbs(NUTS)` in float32: {CHAINS} chains of {WARMUP} "
        f"warm-up steps, then draws until every weight has a bulk ESS of {TARGET_ESS}. Its later "
        "time excludes compiling. `infer` has its defaults, and each call recognises and verifies "
        "the model, runs EP and returns 1000 draws as ArviZ data; its later time is the median of "
        "9 calls."
    )
