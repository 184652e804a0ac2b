"""`infer` against NUTS on a gallery of models: accuracy, and effective samples a second.

The long runs of NUTS that accuracy is judged by are not timed. To keep them for next time, name a
folder in GALLERY_CACHE.
"""

import os
import pickle
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from threadpoolctl import threadpool_limits

import bayes_sparse as bs
from bayes_sparse._runtime.arrays import Array
from bayes_sparse.diagnostics.arviz_data import draws_of
from bayes_sparse.posterior.mixing import r_hat_and_ess
from benchmarks.gallery.models import GALLERY, WIDE, Case
from benchmarks.gallery.nuts import Run, run_nuts
from benchmarks.harness import in_a_new_process, one_core, table

REFERENCE_DRAWS = 2500


def cached(name: str, work: Callable[[], Run]) -> Run:
    if "GALLERY_CACHE" not in os.environ:
        return work()
    path = Path(os.environ["GALLERY_CACHE"]) / f"{name}.pickle"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(work()))
    return pickle.loads(path.read_bytes())


def peer(case: Case, data: Path, chains: int = 2, draws: int = 1000) -> Run:
    """With NumPyro's defaults, single precision among them."""
    return run_nuts(partial(case.model, **case.load(data), other=False), chains, draws)


def reference(case: Case, data: Path) -> Run:
    model, name = partial(case.model, **case.load(data), other=False), case.model.__name__
    settings = {"target_accept_prob": 0.95} if "horseshoe" in name else {"dense_mass": True}
    draws = REFERENCE_DRAWS
    if "spike" in name:  # Gibbs steps mix slowly, and a spike makes quantiles jump.
        settings, draws = {}, 8 * draws
    with jax.enable_x64():
        return cached(f"{name}-reference", lambda: run_nuts(model, 4, draws, **settings))


def ours(case: Case, data: Path, other: bool) -> tuple[float, dict[str, Array]]:
    """Processor seconds of a whole call of `infer`, and its draws. A fallback is an error."""
    arguments = case.load(data)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        start = time.process_time()
        fit = bs.infer(case.model, **arguments, other=other)
    return time.process_time() - start, draws_of(fit)


def first_call(name: str, data: Path) -> float:
    """Processor seconds in a new process, after its imports."""
    setup = (
        "import arviz, pathlib, bayes_sparse as bs, benchmarks.gallery as g\nbs.infer\n"
        f"case = g.GALLERY.get({name!r}, g.WIDE)\n"
        f"arguments = case.load(pathlib.Path({str(data)!r}))"
    )
    return in_a_new_process(setup, "bs.infer(case.model, **arguments, other=False)")


def least_ess(draws: dict[str, Array]) -> float:
    return min(np.nanmin(r_hat_and_ess(x.astype(float))[1], initial=np.inf) for x in draws.values())


def errors(draws: dict[str, Array], exact: dict[str, Array]) -> Array:
    """The largest errors of a mean, a deviation and a 95% limit, in posterior deviations.

    Positive sites are compared by their logarithms, since a half-Cauchy has no mean.
    """
    worst = np.zeros(3)
    for name in (draws.keys() & exact.keys()) - {"included"}:
        a, b = (x[name].reshape(-1, x[name][0, 0].size) for x in (draws, exact))
        a, b = (np.log(a), np.log(b)) if min(a.min(), b.min()) > 0 else (a, b)
        a, b = a[:, b.std(axis=0) > 0], b[:, b.std(axis=0) > 0]
        limits = np.quantile(a, [0.025, 0.975], axis=0) - np.quantile(b, [0.025, 0.975], axis=0)
        found = a.mean(axis=0) - b.mean(axis=0), a.std(axis=0) - b.std(axis=0), limits
        worst = np.maximum(worst, [np.abs(x / b.std(axis=0)).max() for x in found])
    return worst


class Measured(NamedTuple):
    name: str
    seconds: float
    gain: float
    first: float
    first_of_nuts: float
    errors: Array

    def cells(self) -> list[str]:
        first = f"{self.first:.1f} / {self.first_of_nuts:.0f}"
        return [self.name.replace("_", " "), f"{self.seconds:.2f}", f"{self.gain:.0f}×", first]


def measure(name: str, case: Case, data: Path) -> Measured:
    is_wide = case is WIDE
    nuts = peer(case, data, draws=500 if is_wide else 1000)
    runs = (ours(case, data, other=False) for _ in range(1 if is_wide else 3))
    seconds, draws = min(runs, key=lambda each: each[0])
    gain = least_ess(draws) / seconds / (least_ess(nuts.draws) / nuts.sampling)
    first, worst = seconds, np.full(3, np.nan)
    if not is_wide:  # There NUTS does not mix, and a first call takes as long as any other.
        exact, other = reference(case, data).draws, ours(case, data, other=True)[1]
        first, worst = (
            first_call(name, data),
            np.maximum(errors(draws, exact), errors(other, exact)),
        )
    found = Measured(name, seconds, gain, first, nuts.compiling + nuts.sampling, worst)
    print(*found.cells(), "errors", worst.round(2), sep="\t", flush=True)
    return found


def run(data: Path) -> str:
    """Prints every model's figures, and returns those of the slowest, middle and fastest."""
    with one_core(), threadpool_limits(1):
        found = sorted((measure(*item, data) for item in GALLERY.items()), key=lambda x: x.gain)
        wide = measure("ALLAML horseshoe", WIDE, data)
    shown = [each.cells() for each in (found[0], found[len(found) // 2], found[-1], wide)]
    median = np.median([each.gain for each in found])
    mean, deviation, limit = np.max([each.errors for each in found], axis=0)
    return (
        f"{table(['Model', 'Seconds', 'Gain', 'First call: ours / NUTS, s'], shown)}\n\n"
        f"The median gain over {len(found)} models is **{median:.0f}×**. "
        f"The largest errors are {mean:.2f} posterior deviations in a mean, {deviation:.0%} in a "
        f"deviation and {limit:.2f} in a 95% limit."
    )
