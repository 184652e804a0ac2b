"""The wall time of the fit in progress, against `settings(max_time=...)`.

Loops ask `is_out_of_time` between steps. Nothing else in a fit reads a clock, so a fit that ends
within its limit gives the answer that its seed always gives.
"""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from bayes_sparse._runtime.settings import current_settings
from bayes_sparse._runtime.wording import Doubt


class Clock:
    """A stopwatch that stands still while any of the fit's threads is compiling."""

    def __init__(self, limit: float) -> None:
        self.limit, self.has_cut_short = limit, False
        self._start, self._paused_at, self._pauses = time.monotonic(), 0.0, 0
        self._lock = threading.Lock()

    @property
    def elapsed(self) -> float:
        with self._lock:
            return (self._paused_at if self._pauses else time.monotonic()) - self._start

    def pause(self) -> None:
        with self._lock:
            if not self._pauses:
                self._paused_at = time.monotonic()
            self._pauses += 1

    def resume(self) -> None:
        with self._lock:
            self._pauses -= 1
            if not self._pauses:
                self._start += time.monotonic() - self._paused_at


_running: ContextVar[Clock | None] = ContextVar("bayes_sparse.clock", default=None)


@contextmanager
def timed_fit() -> Iterator[Clock]:
    """Start a fit's clock. A fit inside another shares the outer one's."""
    clock = _running.get() or Clock(current_settings().max_time or math.inf)
    token = _running.set(clock)
    try:
        yield clock
    finally:
        _running.reset(token)


@contextmanager
def compiling() -> Iterator[None]:
    """Leave this block's time out of the fit's."""
    clock = _running.get() or Clock(math.inf)
    clock.pause()
    try:
        yield
    finally:
        clock.resume()


def seconds_left() -> float:
    clock = _running.get()
    return clock.limit - clock.elapsed if clock else math.inf


def is_out_of_time() -> bool:
    """Ask only where a yes leaves work undone, since the fit then warns of it."""
    if (clock := _running.get()) is None or clock.elapsed < clock.limit:
        return False
    clock.has_cut_short = True
    return True


def note_time_limit() -> None:
    """Say that the limit has left work undone."""
    if clock := _running.get():
        clock.has_cut_short = True


def time_limit_doubts() -> tuple[Doubt, ...]:
    """What the fit in progress must tell its user about the limit."""
    if (clock := _running.get()) is None or not clock.has_cut_short:
        return ()
    finding = (
        "The fit stopped at its time limit of {limit:g} s, and returned its best answer so far."
    )
    return (
        Doubt("time-limit", finding, "Raise {max_time} to let it finish.", {"limit": clock.limit}),
    )
