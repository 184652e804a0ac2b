"""A thread pool that Ctrl-C can stop, and control of the BLAS threads beneath it."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from bayes_sparse._runtime.settings import check_n_jobs

Item = TypeVar("Item")
Result = TypeVar("Result")

_worker = threading.local()


def thread_count(n_jobs: int | None) -> int:
    """Read `n_jobs` as scikit-learn does: None is one thread and -1 is every core."""
    check_n_jobs(n_jobs)
    if n_jobs is None:
        return 1
    if n_jobs > 0:
        return int(n_jobs)
    from joblib import cpu_count

    return max(1, cpu_count() + 1 + int(n_jobs))


def stop_if_cancelled() -> None:
    """End a pool's task early once its caller has been interrupted. Call it between steps."""
    if any(event.is_set() for event in getattr(_worker, "cancelled", ())):
        raise CancelledError


def thread_map(
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None
) -> list[Result]:
    """Apply `function` to each item, and return the results in order."""
    items = list(items)
    threads = min(thread_count(n_jobs), len(items))
    if threads <= 1:
        return [function(item) for item in items]
    cancelled = threading.Event()
    events = (*getattr(_worker, "cancelled", ()), cancelled)
    context = copy_context()  # The caller's settings and clock.

    def task(item: Item) -> Result:
        _worker.cancelled = events
        stop_if_cancelled()
        return context.copy().run(function, item)

    with ThreadPoolExecutor(threads) as pool:
        try:
            return list(pool.map(task, items))
        finally:
            cancelled.set()


@cache
def _controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (SciPy has its own BLAS, found only once it is loaded)

    return ThreadpoolController()


class _BlasLimit:
    """The limit is process-wide, so concurrent fits share it and the last one restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.restore = ExitStack()


_limits: dict[int, _BlasLimit] = {}  # By process: a forked child must not inherit a held lock.


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Run BLAS on one thread, so that `n_jobs` alone sets the load and never the answer."""
    limit = _limits.setdefault(os.getpid(), _BlasLimit())
    with limit.lock:
        if limit.users == 0:
            limit.restore.enter_context(_controller().limit(limits=1, user_api="blas"))
        limit.users += 1
    try:
        yield
    finally:
        with limit.lock:
            limit.users -= 1
            if limit.users == 0:
                limit.restore.close()
