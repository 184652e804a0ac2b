"""Compiling with numba, cached on disk wherever that is possible."""

import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import register_jitable

# Lets sums vectorise, while NaN and infinity keep their meaning.
REORDER_SUMS = {"reassoc", "contract", "nsz", "arcp"}


class _SelfContainedLibrary(JITCodeLibrary):
    """Machine code that calls its own copies of the functions linked into it.

    Numba optimises each copy again, so its sums round differently. Left shared, a name goes to
    whichever copy the process met first, and the run that compiles differs from those that load.
    """

    def _optimize_final_module(self) -> None:
        super()._optimize_final_module()
        for function in self._final_module.functions:
            if function.linkage.name == "linkonce_odr":
                function.linkage = "internal"


class _SelfContained(Compiler):
    def compile_extra(self, func: Callable[..., Any]) -> Any:
        codegen = self.state.targetctx.codegen()
        self.state.library = _SelfContainedLibrary(codegen, func.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(func)


def cached(decorate: Callable[..., Any], function: Callable[..., Any], **options: Any) -> Any:
    """Apply a numba decorator with the disk cache, or without it if no folder is writable."""
    options["pipeline_class"] = _SelfContained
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
