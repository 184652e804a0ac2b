"""How a structure is to be solved."""

from dataclasses import dataclass

ENGINES = ("auto", "gamp", "ep")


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
