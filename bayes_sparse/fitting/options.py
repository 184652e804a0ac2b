"""How a structure is to be solved."""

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
    progress: Progress = field(default_factory=Progress)
