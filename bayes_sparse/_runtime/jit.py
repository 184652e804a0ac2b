"""Compiling with numba, cached on disk wherever that is possible."""

from collections.abc import Callable
from typing import Any

import numba

# Lets sums vectorise, while NaN and infinity keep their meaning.
REORDER_SUMS = {"reassoc", "contract", "nsz", "arcp"}


def cached(decorate: Callable[..., Any], function: Callable[..., Any], **options: Any) -> Any:
    """Apply a numba decorator with the disk cache, or without it if no folder is writable."""
    try:
        return decorate(cache=True, **options)(function)
    except RuntimeError as error:
        if "cannot cache" not in str(error):
            raise
        return decorate(**options)(function)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function of arrays and scalars that releases the GIL.

    Numba notices edits to the kernel's own file only, so a kernel calls no kernel from another.
    """
    return cached(numba.njit, function, nogil=True, fastmath=REORDER_SUMS, error_model="numpy")
