"""Double precision in JAX, for one block and one thread at a time.

JAX 0.10 remembers what it converted a NumPy array to, by the array's identity alone. So data that
a live float32 function has seen would reach us rounded, and data that we saw first would break the
user's next function. Inside the block JAX is therefore handed views, which are new to it.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

_thread = threading.local()
_lock = threading.Lock()
_open_blocks = 0


@contextmanager
def double_precision() -> Iterator[None]:
    """Compute in float64 inside the block, and leave the user's own setting as it was."""
    import jax

    outer, _thread.is_inside = getattr(_thread, "is_inside", False), True
    _count_block(+1)
    try:
        with jax.enable_x64(True):
            yield
    finally:
        _count_block(-1)
        _thread.is_inside = outer


def _count_block(change: int) -> None:
    """JAX's conversion is wrapped while any thread is in a block, and only then.

    The conversion is private. A JAX without it is left as it is.
    """
    global _open_blocks
    with _lock:
        _open_blocks += change
        home: Any = sys.modules.get("jax._src.dtypes")
        convert = getattr(home, "canonicalize_value", None)
        is_wrapped = isinstance(convert, partial) and convert.func is _convert_a_view
        if _open_blocks and convert and not is_wrapped:
            home.canonicalize_value = partial(_convert_a_view, convert)
        elif is_wrapped and not _open_blocks:
            home.canonicalize_value = home.canonicalize_value.args[0]


def _convert_a_view(convert: Callable[..., object], value: object, *more: Any, **named: Any) -> Any:
    if type(value) is np.ndarray and getattr(_thread, "is_inside", False):
        value = value.view()
    return convert(value, *more, **named)
