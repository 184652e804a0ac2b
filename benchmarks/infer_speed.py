"""`infer` against NumPyro's own sampler reaching a bulk ESS of 400, on spike-and-slab probits."""

import inspect
import time
from pathlib import Path

import arviz as az
import jax
import numpy as np
from numpyro.infer import NUTS, DiscreteHMCGibbs
from threadpoolctl import threadpool_limits

import bayes_sparse as bs
from bayes_sparse._runtime.arrays import Array
from benchmarks.harness import in_a_new_process, one_core, table

PROBLEMS = ((150, 50, 0.1), (100, 200, 0.05))
CHAINS, WARMUP, TARGET_ESS = 4, 500, 400
STEP, MOST_DRAWS = 100, 4000


def problem(rows: int, columns: int, sparsity: float, seed: int) -> tuple[Array, Array]:
    rng = np.random.default_rng(seed)
    X, w = rng.normal(size=(rows, columns)), np.zeros(columns)
    w[: round(sparsity * columns)] = rng.normal(size=round(sparsity * columns))
    return X, (X @ w + rng.normal(size=rows) > 0).astype(int)


def numpyro_run(X: Array, y: Array, sparsity: float) -> tuple[float, Array]:
    """Seconds to sample, and the draws of w.

    The kernel is stepped in one compiled loop, in float32, so that the sampling time holds no
    compiling and the run stops as soon as it reaches the target.
    """
    settings = {"sparsity": sparsity}
    kernel = DiscreteHMCGibbs(NUTS(bs.models.spike_slab_probit), modified=True)

    def step(state, _):
        state = kernel.sample(state, (X, y), settings)
        return state, state.z["included"] * state.z["slab"]

    keys = jax.random.split(jax.random.PRNGKey(0), CHAINS)
    states = [kernel.init(keys[0], WARMUP, None, (X, y), settings)]
    loop = jax.jit(lambda state: jax.lax.scan(step, state, length=STEP))
    advance = loop.lower(states[0]).compile()
    states += [kernel.init(key, WARMUP, None, (X, y), settings) for key in keys[1:]]
    chains: list[list[Array]] = [[] for _ in keys]
    sampling = 0.0
    for done in range(STEP, WARMUP + MOST_DRAWS + 1, STEP):
        start = time.process_time()
        for k, chain in enumerate(chains):
            states[k], chunk = advance(states[k])
            chain.append(np.asarray(chunk))
        sampling += time.process_time() - start
        if done > WARMUP:
            draws = np.array([np.concatenate(chain)[WARMUP:] for chain in chains], dtype=float)
            moving = [w for w in np.moveaxis(draws, -1, 0) if w.std() > 0]
            if min(float(az.ess(w)) for w in moving) >= TARGET_ESS:
                break
    return sampling, draws


def measure(rows: int, columns: int, sparsity: float) -> list[str]:
    def infer(seed: int, method: str = "auto"):
        data = problem(rows, columns, sparsity, seed)
        start = time.process_time()
        fit = bs.infer(bs.models.spike_slab_probit, *data, sparsity=sparsity, method=method)
        return time.process_time() - start, fit

    setup = (
        "import numpy as np, arviz, jax, numpyro, bayes_sparse as bs\nArray = None\nbs.infer\n"
        "from numpyro.infer import MCMC, NUTS, DiscreteHMCGibbs\n"
        f"{inspect.getsource(problem)}data = problem({rows}, {columns}, {sparsity}, 0)"
    )
    infer(1)  # So the disk cache is filled, and the timed calls meet new data.
    first = in_a_new_process(
        setup, f"bs.infer(bs.models.spike_slab_probit, *data, sparsity={sparsity})"
    )
    one_chain = in_a_new_process(
        setup,
        "kernel = DiscreteHMCGibbs(NUTS(bs.models.spike_slab_probit), modified=True)\n"
        f"mcmc = MCMC(kernel, num_warmup={WARMUP}, num_samples=1000, progress_bar=False)\n"
        f"mcmc.run(jax.random.PRNGKey(0), *data, sparsity={sparsity})\n"
        "jax.block_until_ready(mcmc.get_samples())",
    )
    times, fits = zip(*(infer(0) for _ in range(5)), strict=True)
    later = float(np.median(times))
    by_ep = float(np.median([infer(0, "ep")[0] for _ in range(5)]))
    sampling, draws = numpyro_run(*problem(rows, columns, sparsity, 0), sparsity)
    ours = (fits[0].posterior["w"].to_numpy() != 0).mean(axis=(0, 1))
    return [
        f"{rows}×{columns}",
        f"{one_chain:.1f} / {first:.2f} s",
        f"**{one_chain / first:.0f}×**",
        f"{sampling:.1f} / {later:.2f} s",
        f"**{sampling / later:.0f}×**",
        f"{sampling / by_ep:.0f}×",
        f"{np.abs(ours - (draws != 0).mean(axis=(0, 1))).max():.2f}",
    ]


def run(data: Path) -> str:
    header = [
        "Design",
        "First: NumPyro / `infer`",
        "Ratio",
        "Later",
        "Gain",
        "By EP",
        "Inclusion gap",
    ]
    with one_core(), threadpool_limits(1):
        rows = [measure(*sizes) for sizes in PROBLEMS]
    return table(header, rows)
