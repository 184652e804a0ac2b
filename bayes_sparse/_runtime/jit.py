"""Compiling with numba, once on a machine."""

import hashlib
import inspect
import re
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.extending import register_jitable

from bayes_sparse._runtime.clock import compiling
from bayes_sparse._runtime.numba_internals import cached_c_function, cached_function, linked_only
from bayes_sparse._runtime.progress import wants_progress
from bayes_sparse._runtime.structs import CHECKS_BOUNDS, numba_type

# Lets sums vectorise, while NaN and infinity keep their meaning.
REORDER_SUMS = {"reassoc", "contract", "nsz", "arcp"}
_BARE: Any = {"fastmath": REORDER_SUMS, "error_model": "numpy", "_nrt": False}
_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(rb"^from (bayes_sparse[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_addressed: dict[Callable[..., None], Any] = {}  # Keeps their machine code alive.
_lock = threading.Lock()


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function of arrays and scalars that releases the GIL."""
    return cached(function, nogil=True, fastmath=REORDER_SUMS, error_model="numpy")


def routine(function: Callable[..., Any]) -> Any:
    """A part of an `entry_point`. It allocates nothing, and only compiled code calls it."""
    return register_jitable(**_BARE, **linked_only())(function)


def entry_point(function: Callable[..., Any]) -> Any:
    """A kernel that is made of routines."""
    return cached(function, nogil=True, **_BARE)


def address_of(function: Callable[..., None]) -> int:
    """For `call_at`: compile a function whose arguments are annotated as records, at first need."""
    with _lock:
        if function not in _addressed:
            kinds = [x.annotation for x in inspect.signature(function).parameters.values()]
            signature = numba.void(*map(numba_type, kinds))
            _addressed[function] = c_function(function, signature, **_BARE)
        return _addressed[function].address


def cached(function: Callable[..., Any], **options: Any) -> Any:
    """`numba.njit` with the disk cache. It compiles, or loads, at its first call."""
    compiled = cached_function(_stamped(function), options, _say_compiling)
    compiled.compile = compiling()(compiled.compile)
    return compiled


def c_function(
    function: Callable[..., Any], signature: Any, *inlined: Callable[..., Any], **options: Any
) -> Any:
    """`numba.cfunc` with the disk cache, for kernels to call by address. It compiles at once.

    `inlined` are the functions that it calls and that its own module does not import.
    """
    with compiling():
        return cached_c_function(_stamped(function, *inlined), signature, options, _say_compiling)


def _stamped(function: Callable[..., Any], *inlined: Callable[..., Any]) -> Callable[..., Any]:
    """Name a function after every source that it can depend on.

    Numba names a cache file after the function, and notices edits to that function's file alone.
    """
    sources: set[Path] = set()
    waiting = {Path(inspect.getfile(each)) for each in (function, *inlined)}
    while waiting:
        sources |= waiting
        waiting = {imported for file in waiting for imported in _source(file)[1]} - sources
    digests = sorted(_source(file)[0] for file in sources)
    stamp = hashlib.sha256(repr([digests, CHECKS_BOUNDS]).encode()).hexdigest()
    function.__qualname__ = f"{function.__name__}_{stamp[:12]}"
    return function


@cache
def _source(file: Path) -> tuple[str, list[Path]]:
    """A file's digest, and the package's files that it imports."""
    text = file.read_bytes() if file.is_file() else b""  # A frozen program has no sources.
    modules = [
        "/".join([*module.decode().split("."), *member])
        for module, names in _IMPORT.findall(text)
        for member in [(), *zip(re.findall(r"\w+", names.decode()))]
    ]
    files = [_ROOT / f"{module}.py" for module in modules]
    return hashlib.sha256(text).hexdigest(), [each for each in files if each.is_file()]


def _say_compiling(is_kept: bool) -> None:
    if not is_kept:
        _say_once(
            "Compiling, as every process must while no cache folder is writable. Set "
            "NUMBA_CACHE_DIR to one that is."
        )
    elif wants_progress():
        _say_once("Compiling for this machine. Later fits will start at once.")


@cache
def _say_once(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
