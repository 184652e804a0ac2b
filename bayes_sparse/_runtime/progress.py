"""Telling of a long fit's progress on standard error."""

import sys
import time
from dataclasses import dataclass, field

SECONDS_BETWEEN_LINES = 2.0


@dataclass
class Progress:
    """Plain lines, which read the same in a terminal, a notebook and a log. Silent unless `on`."""

    on: bool = False
    start: float = field(default_factory=time.monotonic)
    due: float = field(default_factory=lambda: time.monotonic() + SECONDS_BETWEEN_LINES / 2)

    def __call__(self, message: str) -> None:
        if self.on and (now := time.monotonic()) >= self.due:
            self.due = now + SECONDS_BETWEEN_LINES
            print(f"[{now - self.start:.0f} s] {message}", file=sys.stderr, flush=True)
