"""Compiling with numba, cached on disk wherever that is possible."""

import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.extending import register_jitable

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


_BARE: Any = {"fastmath": REORDER_SUMS, "error_model": "numpy", "_nrt": False}


def routine(function: Callable[..., Any]) -> Any:
    """A part of an `entry_point`. It allocates nothing, and only compiled code calls it."""
    return register_jitable(**_BARE)(function)


def entry_point(function: Callable[..., Any]) -> Any:
    """A kernel made of routines from any file of its folder, compiled again when one changes."""
    files = sorted(Path(inspect.getfile(function)).parent.glob("*.py"))
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    function.__qualname__ += f"_{digest[:12]}"
    return cached(numba.njit, function, nogil=True, **_BARE)
