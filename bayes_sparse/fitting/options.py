"""How a structure is to be solved."""

import math
from dataclasses import dataclass, field

from bayes_sparse._runtime.progress import Progress

ENGINES = ("auto", "gamp", "ep", "gibbs")


@dataclass(frozen=True)
class Options:
    engine: str = "auto"
    backend: str = "numba"
    tuning: str = "auto"
    calibrate: bool = False
    tol: float | None = None
    max_iter: int | None = None
    seed: int = 0
    n_jobs: int | None = None
    chains: int = 4
    draws: int | None = None  # The least that each chain must keep.
    rival_cost: float = math.inf  # Of NumPyro's MCMC, if the caller would rather run that.
    progress: Progress = field(default_factory=Progress)
