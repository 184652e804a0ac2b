"""The two changes that we make to numba's private classes, and what happens without them.

If a release of numba drops a name that is used here, kernels are compiled and cached through its
public decorators alone. They then work as before, but a damaged cache is an error, and the run
that compiles may round differently from later runs.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numba


@cache
def _self_contained_pipeline() -> type:
    """Machine code that calls its own copies of the functions linked into it.

    Numba optimises each copy again, so its sums round differently. Left shared, a name goes to
    whichever copy the process met first, and the run that compiles differs from those that load.
    """
    from numba.core.codegen import JITCodeLibrary
    from numba.core.compiler import Compiler

    optimize, compile_extra = JITCodeLibrary._optimize_final_module, Compiler.compile_extra

    class Library(JITCodeLibrary):
        def _optimize_final_module(self) -> None:
            optimize(self)
            with suppress(AttributeError):
                for function in self._final_module.functions:
                    if function.linkage.name == "linkonce_odr":
                        function.linkage = "internal"

    class Pipeline(Compiler):
        def compile_extra(self, func: Callable[..., Any]) -> Any:
            with suppress(AttributeError, TypeError):
                library = Library(self.state.targetctx.codegen(), func.__qualname__)
                library.enable_object_caching()
                self.state.library = library
            return compile_extra(self, func)

    return Pipeline


def _forgiving_cache(function: Callable[..., Any], on_miss: Callable[[], None]) -> Any:
    """A disk cache whose failures cost only the time to compile."""
    from numba.core.caching import FunctionCache

    load, save = FunctionCache.load_overload, FunctionCache.save_overload

    class Cache(FunctionCache):
        def load_overload(self, *arguments: Any) -> Any:
            try:
                found = load(self, *arguments)
            except Exception:  # Unpickling a damaged file can raise anything.
                found = None
                with suppress(OSError):
                    self.flush()
            if found is None:
                on_miss()
            return found

        def save_overload(self, *arguments: Any) -> None:
            with suppress(Exception):
                save(self, *arguments)

    return Cache(function)


def cached_function(
    function: Callable[..., Any], options: dict[str, Any], on_miss: Callable[[], None]
) -> Any:
    """As `numba.njit(cache=True)`. `on_miss` is called before any compiling."""
    try:
        compiled = numba.njit(pipeline_class=_self_contained_pipeline(), **options)(function)
        _replace_cache(compiled, function, on_miss)
    except (ImportError, AttributeError, TypeError):
        return _publicly(lambda cache: numba.njit(cache=cache, **options)(function))
    return compiled


def cached_c_function(
    function: Callable[..., Any],
    signature: Any,
    options: dict[str, Any],
    on_miss: Callable[[], None],
) -> Any:
    """As `numba.cfunc(cache=True)`, which compiles at once."""
    try:
        from numba.core.ccallback import CFunc

        types, pipeline = (signature.args, signature.return_type), _self_contained_pipeline()
        compiled = CFunc(function, types, {}, options, pipeline)
        _replace_cache(compiled, function, on_miss)
        compile_now = compiled.compile
    except (ImportError, AttributeError, TypeError):
        return _publicly(lambda cache: numba.cfunc(signature, cache=cache, **options)(function))
    compile_now()
    return compiled


def _replace_cache(
    compiled: Any, function: Callable[..., Any], on_miss: Callable[[], None]
) -> None:
    if not hasattr(compiled, "_cache"):
        raise AttributeError("_cache")
    with suppress(RuntimeError):  # No folder is writable, so it compiles in memory.
        compiled._cache = _forgiving_cache(function, on_miss)


def _publicly(decorate: Callable[[bool], Any]) -> Any:
    try:
        return decorate(True)
    except RuntimeError:  # No folder is writable.
        return decorate(False)
