"""The default on 10⁷ × 200, held by two local Dask workers, and again with one of them killed."""

import os
import signal
import threading
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import bayes_sparse as bs
from benchmarks.harness import timed, with_peak_memory

ROWS, COLUMNS, BLOCK, EFFECTS, EFFECT = 10_000_000, 200, 100_000, 10, 0.005
WORKER_MEMORY = "8GiB"  # Together they hold the 7.5 GiB of float32 twice over.


def run(data: Path) -> str:
    rng = da.random.default_rng(0)
    X = rng.standard_normal((ROWS, COLUMNS), chunks=(BLOCK, COLUMNS), dtype=np.float32)
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit=WORKER_MEMORY,
            host="127.0.0.1",
            dashboard_address=None,
        ) as cluster,
        Client(cluster) as client,
    ):
        X = X.persist()
        y = (
            EFFECT * X[:, :EFFECTS].sum(axis=1) + rng.standard_normal(ROWS, chunks=BLOCK)
        ).compute()
        bs.GAMPRegressor().fit(X[: 2 * BLOCK], y[: 2 * BLOCK])  # Loads the compiled kernels.
        added, (seconds, model) = with_peak_memory(
            partial(timed, partial(bs.GAMPRegressor().fit, X, y))
        )
        victim = min(client.run(os.getpid).values())
        threading.Timer(seconds / 2, os.kill, (victim, signal.SIGKILL)).start()
        again = bs.GAMPRegressor().fit(X, y)
        assert victim not in client.run(os.getpid).values()
    found = model.get_support(indices=True)
    is_exact = model.engine_ == "gibbs" and model.converged_
    return (
        f"The fit takes {seconds:.0f} s, {'converges' if is_exact else 'does not converge'} by "
        f"sampling, and adds {added / 2**20:.0f} MiB to the client. It selects {len(found)} "
        f"features, of which {np.sum(found < EFFECTS)} are among the {EFFECTS} true ones. With a "
        "worker killed halfway, the weights differ by at most "
        f"{np.abs(again.coef_ - model.coef_).max():.1g}."
    )
