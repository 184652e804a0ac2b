"""Options that hold for every fit inside a `with` block."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from numbers import Integral, Real


@dataclass(frozen=True)
class Settings:
    max_time: float | None = None
    verbose: bool | None = None
    n_jobs: int | None = None


_current: ContextVar[Settings] = ContextVar("bayes_sparse.settings")


def current_settings() -> Settings:
    return _current.get(Settings())


@contextmanager
def settings(
    *, max_time: float | None = None, verbose: bool | None = None, n_jobs: int | None = None
) -> Iterator[None]:
    """Set options for the estimators and for `infer`, in this thread, until the block ends.

    `max_time` limits each fit to this many seconds of wall time, compiling apart. At the limit a
    fit returns its best answer, with a warning. `verbose=True` always shows progress, and False
    never does; by default a long fit shows it in a terminal or a notebook. `n_jobs` counts the
    threads of `infer`, and of any estimator whose own `n_jobs` is None.

    An option that is left out keeps its value from any enclosing block.
    """
    is_time = isinstance(max_time, Real) and not isinstance(max_time, bool) and max_time > 0
    if not (max_time is None or is_time):
        raise ValueError(f"max_time must be a positive number of seconds, not {max_time!r}.")
    if verbose not in (None, True, False):
        raise ValueError(f"verbose must be True or False, not {verbose!r}.")
    check_n_jobs(n_jobs)
    given = {"max_time": max_time, "verbose": verbose, "n_jobs": n_jobs}
    changes: dict = {name: value for name, value in given.items() if value is not None}
    token = _current.set(replace(current_settings(), **changes))
    try:
        yield
    finally:
        _current.reset(token)


def check_n_jobs(n_jobs: int | None) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(
            f"n_jobs must be None or a non-zero integer (-1: all cores), not {n_jobs!r}."
        )
