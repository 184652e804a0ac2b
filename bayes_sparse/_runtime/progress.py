"""Telling of a long fit's progress on standard error."""

import sys
import time

from bayes_sparse._runtime.settings import current_settings

SECONDS_BETWEEN_LINES = 2.0
SECONDS_BEFORE_UNASKED = 3.0  # About when a person starts to wonder whether anything is happening.


def is_watched() -> bool:
    """Whether standard error goes to a person: a terminal, or a notebook's cell."""
    stream = sys.stderr
    in_notebook = type(stream).__module__.startswith("ipykernel")
    return in_notebook or bool(stream and not stream.closed and stream.isatty())


def wants_progress() -> bool:
    verbose = current_settings().verbose
    return is_watched() if verbose is None else verbose


class Progress:
    """Plain lines, which read the same in a terminal, a notebook and a log.

    `verbose` is an estimator's own option. Without it, `settings` and the stream decide.
    """

    def __init__(self, verbose: bool = False) -> None:
        is_asked = verbose or current_settings().verbose
        self.on, self.start = verbose or wants_progress(), time.monotonic()
        self.due = self.start + (SECONDS_BETWEEN_LINES / 2 if is_asked else SECONDS_BEFORE_UNASKED)

    def __call__(self, message: str) -> None:
        if self.on and (now := time.monotonic()) >= self.due:
            self.due = now + SECONDS_BETWEEN_LINES
            print(f"[{now - self.start:.0f} s] {message}", file=sys.stderr, flush=True)
