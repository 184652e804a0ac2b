"""The one file that imports from `numba.core`, and what happens without its private classes.

`cgutils` has no fallback. Numba's guide to extensions writes its intrinsics with it, as we do.
If a release of numba drops any other name that is used here, kernels are compiled and cached
through its public decorators alone. They then work as before, but compiling takes longer, a damaged
cache is an error, and the run that compiles may round differently from later runs.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numba
from numba import extending
from numba.core import cgutils as cgutils

intrinsic: Any = extending.intrinsic  # Its type hints do not know that callers omit one argument.


def _pipeline_with(library_class: type) -> type:
    from numba.core.compiler import Compiler

    compile_extra = Compiler.compile_extra

    class Pipeline(Compiler):
        def compile_extra(self, func: Callable[..., Any]) -> Any:
            with suppress(AttributeError, TypeError):
                library = library_class(self.state.targetctx.codegen(), func.__qualname__)
                library.enable_object_caching()
                self.state.library = library
            return compile_extra(self, func)

    return Pipeline


def _relink(module: Any, before: tuple[str, ...], after: str) -> None:
    for function in module.functions:
        if not function.is_declaration and function.linkage.name in before:
            function.linkage = after


@cache
def _self_contained_pipeline() -> type:
    """Machine code that calls its own copies of the functions linked into it.

    Numba optimises each copy again, so its sums round differently. Left shared, a name goes to
    whichever copy the process met first, and the run that compiles differs from those that load.
    """
    from numba.core.codegen import JITCodeLibrary

    optimize = JITCodeLibrary._optimize_final_module

    class Library(JITCodeLibrary):
        def _optimize_final_module(self) -> None:
            with suppress(AttributeError):
                _relink(self._final_module, ("linkonce_odr",), "internal")
            optimize(self)

    return _pipeline_with(Library)


@cache
def linked_only() -> dict[str, type]:
    """Options for a function that only compiled code calls, so that it gets no machine code.

    Numba would optimise and assemble each such function with all that it calls, and then do so
    again in every caller. That is most of the time that compiling takes.
    """
    try:
        from numba.core.codegen import JITCodeLibrary

        optimize = JITCodeLibrary._optimize_final_module
        for_linking = JITCodeLibrary._get_module_for_linking

        class Library(JITCodeLibrary):
            unoptimized = None

            def _optimize_final_module(self) -> None:
                with suppress(AttributeError):
                    self.unoptimized = self._final_module.clone()
                    _relink(self.unoptimized, ("external",), "linkonce_odr")
                    _relink(self._final_module, ("external", "linkonce_odr"), "internal")
                optimize(self)  # It drops the functions, which nothing now refers to.

            def _get_module_for_linking(self) -> Any:
                return self.unoptimized or for_linking(self)

        return {"pipeline_class": _pipeline_with(Library)}
    except (ImportError, AttributeError):
        return {}


def _forgiving_cache(function: Callable[..., Any], on_miss: Callable[[bool], None]) -> Any:
    """A disk cache whose failures cost only the time to compile."""
    from numba.core.caching import FunctionCache

    load, save = FunctionCache.load_overload, FunctionCache.save_overload

    class Cache(FunctionCache):
        def load_overload(self, *arguments: Any) -> Any:
            try:
                compiled = load(self, *arguments)
            except Exception:  # Unpickling a damaged file can raise anything.
                compiled = None
                with suppress(OSError):
                    self.flush()
            if compiled is None:
                on_miss(True)
            return compiled

        def save_overload(self, *arguments: Any) -> None:
            with suppress(Exception):
                save(self, *arguments)

    return Cache(function)


def cached_function(
    function: Callable[..., Any], options: dict[str, Any], on_miss: Callable[[bool], None]
) -> Any:
    """As `numba.njit(cache=True)`. Before any compiling, `on_miss` is told if that can be kept."""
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
    on_miss: Callable[[bool], None],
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
    compiled: Any, function: Callable[..., Any], on_miss: Callable[[bool], None]
) -> None:
    if not hasattr(compiled, "_cache"):
        raise AttributeError("_cache")
    try:
        compiled._cache = _forgiving_cache(function, on_miss)
    except RuntimeError:  # No folder is writable, so it compiles in memory.
        compiled._cache.load_overload = lambda *_: on_miss(False)


def _publicly(decorate: Callable[[bool], Any]) -> Any:
    try:
        return decorate(True)
    except RuntimeError:  # No folder is writable.
        return decorate(False)
