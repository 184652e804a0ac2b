"""The runs of one model, and the files that keep them."""

import hashlib
import time
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import arviz  # noqa: F401  Importing it is no part of a first call.
import jax
import numpy as np
from threadpoolctl import threadpool_limits

import bayes_sparse
from bayes_sparse import infer
from bayes_sparse.diagnostics.arviz_data import draws_of
from bayes_sparse.ppl.binding import bind
from benchmarks.gallery.models import GALLERY, WIDE
from benchmarks.gallery.nuts import Run, run_nutpie, run_nuts
from benchmarks.gallery.refused import REFUSED
from benchmarks.gallery.structured import ALL_RATINGS
from benchmarks.harness import one_core

# NUTS does not mix on these in any time that we can wait, so they have no reference.
LARGE = {"ALLAML_horseshoe": WIDE, "InstEval": ALL_RATINGS}
CASES = GALLERY | LARGE | REFUSED
PARTS = ("ours", "other", "nuts", "nutpie", "reference")  # "other" is ours, in the second spelling.
REFERENCE_DRAWS = 2500
MOST_FOR_DENSE_MASS = 64  # The warm-up cannot estimate a larger covariance.


@cache
def source_digest() -> str:
    files = sorted(Path(bayes_sparse.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:12]


@dataclass(frozen=True)
class Store:
    """The saved runs of one model. Ours are kept for one version of the package's source."""

    folder: Path
    name: str

    def missing(self, skip: Collection[str]) -> list[str]:
        if self.name in GALLERY:  # nutpie samples no discrete site.
            parts = [x for x in PARTS if not (x == "nutpie" and "spike" in self.name)]
        else:
            parts = ["ours"] if self.name == "InstEval" else ["ours", "nuts"]
        return [part for part in parts if part not in skip and not self._path(part).exists()]

    def save(self, part: str, run: Run) -> None:
        path = self._path(part)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".draft.npz")
        np.savez(draft, _seconds=run[1:], **run.draws)
        draft.replace(path)

    def load(self, part: str) -> Run | None:
        if not self._path(part).exists():
            return None
        with np.load(self._path(part)) as saved:
            draws = dict(saved)
        return Run(draws, *draws.pop("_seconds"))

    def _path(self, part: str) -> Path:
        folder = source_digest() if part in ("ours", "other") else "peers"
        return self.folder / folder / f"{self.name}-{part}.npz"


def fill_the_compile_cache(data: Path) -> None:
    """With a model for each sampler, so that no first call pays for what is compiled only once."""
    for case in GALLERY["linear"], GALLERY["group_spike_and_slab"]:
        infer(case.model, **case.load(data), other=False)


def measure(store: Store, data: Path, skip: Collection[str]) -> None:
    name, case = store.name, CASES[store.name]
    model = partial(case.model, **case.load(data))
    with one_core(), threadpool_limits(1):
        for part in store.missing(skip):
            spelling = {} if name in REFUSED else {"other": part == "other"}
            store.save(part, _run(name, part, partial(model, **spelling)))


def _run(name: str, part: str, model: partial) -> Run:
    if part == "nuts":  # With NumPyro's defaults, single precision among them.
        return run_nuts(model, 4 if name in REFUSED else 2, 500 if name in LARGE else 1000)
    if part == "nutpie":
        return run_nutpie(model, 2, 1000)
    if part == "reference":
        return _reference(name, model)
    first = _infer(name, model)
    if part == "other" or name not in GALLERY:
        return first
    later = min((_infer(name, model) for _ in range(2)), key=lambda run: run.sampling)
    return later._replace(compiling=first.sampling - later.sampling)


def _infer(name: str, model: partial) -> Run:
    """A whole call. For a model that we should solve, a fallback or a doubt is an error."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore" if name in REFUSED else "error")
        start = time.process_time()
        fit = infer(model)
    seconds = time.process_time() - start
    if (fit.posterior.attrs["inference_method"] == "mcmc") != (name in REFUSED):
        raise RuntimeError(f"{name} was solved by {fit.posterior.attrs['inference_method']}.")
    return Run(draws_of(fit), 0.0, 0.0, seconds)


def _reference(name: str, model: partial) -> Run:
    with jax.enable_x64():
        if "spike" in name:  # Gibbs steps mix slowly, and a spike makes quantiles jump.
            return run_nuts(model, 4, 8 * REFERENCE_DRAWS)
        if "horseshoe" in name or name == "r2d2":
            return run_nuts(model, 4, REFERENCE_DRAWS, target_accept_prob=0.95)
        is_small = bind(model, (), {}).size <= MOST_FOR_DENSE_MASS
        return run_nuts(model, 4, REFERENCE_DRAWS, dense_mass=is_small)
