"""The kernel's moves as machine code, each compiled when a chain first needs it."""

import threading
from collections.abc import Callable
from typing import Any

from bayes_sparse._runtime.jit import addressed_routine

_compiled: dict[Callable[..., None], Any] = {}
_lock = threading.Lock()


def address_of(move: Callable[..., None]) -> int:
    """`move` takes the addresses of records."""
    with _lock:
        if move not in _compiled:
            _compiled[move] = addressed_routine(move)
        return _compiled[move].address
