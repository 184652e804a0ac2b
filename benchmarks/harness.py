"""Timing, memory and tables, shared by every benchmark."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from os import environ
from typing import TypeVar

from threadpoolctl import threadpool_limits

Result = TypeVar("Result")


def timed(work: Callable[[], Result], repeats: int = 1) -> tuple[float, Result]:
    """The best wall-clock seconds over `repeats`, with BLAS and OpenMP on one thread."""
    best = float("inf")
    with threadpool_limits(1):
        for _ in range(repeats):
            start = time.perf_counter()
            result = work()
            best = min(best, time.perf_counter() - start)
    return best, result


def with_peak_memory(work: Callable[[], Result]) -> tuple[float, Result]:
    """How far resident memory rose during `work`, in bytes. Linux only."""
    import ctypes

    def resident(field: str) -> float:
        with open("/proc/self/status") as lines:
            return next(1024.0 * int(line.split()[1]) for line in lines if line.startswith(field))

    ctypes.CDLL(None).malloc_trim(0)  # Otherwise reusing freed pages would look free of charge.
    with open("/proc/self/clear_refs", "w") as reset_peak:
        reset_peak.write("5")
    before = resident("VmRSS")
    result = work()
    return resident("VmHWM") - before, result


def first_call_seconds(setup: str, statement: str) -> tuple[float, float]:
    """Seconds for `statement` in a new process: with an empty compile cache, then a filled one."""
    program = (
        f"import time\n{setup}\nstart = time.perf_counter()\n{statement}\n"
        "print(time.perf_counter() - start)"
    )
    with tempfile.TemporaryDirectory() as cache:
        env = {**environ, "NUMBA_CACHE_DIR": cache}
        cold, warm = (
            float(subprocess.check_output([sys.executable, "-c", program], env=env).split()[-1])
            for _ in range(2)
        )
    return cold, warm


def in_a_new_process(setup: str, statement: str) -> float:
    """Processor seconds for `statement`, after `setup`."""
    program = (
        f"import time\n{setup}\nstart = time.process_time()\n{statement}\n"
        "print(time.process_time() - start)"
    )
    return float(
        subprocess.check_output([sys.executable, "-W", "ignore", "-c", program]).split()[-1]
    )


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


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
