"""Lazily compiled Numba kernels with a self-repairing disk cache."""

import gc
import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property, update_wrapper
from pathlib import Path
from traceback import walk_tb
from types import CodeType, ModuleType
from typing import Any

import numpy as np

_compile_callbacks: list[Callable[[str], object]] = []


class Kernel:
    """A function callable from Python or from another kernel. Numba is imported on the first call."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        update_wrapper(self, function)
        self._function, self._options, self._is_cached = function, options, True
        # Hash the source now, because an upgrade could replace the file before the first call.
        _hash_source(function.__module__)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        n_failures = 0
        while True:
            try:
                return self.dispatcher(*args, **kwargs)
            except Exception as error:
                # Unpickling a corrupt cache file can raise any exception type, so the origin is checked instead.
                if n_failures == 2 or not _is_cache_error(error):
                    raise
            n_failures += 1
            for kernel in self._collect_call_graph():
                if n_failures == 1:
                    kernel._delete_cache_files()
                else:
                    kernel._is_cached = False
                vars(kernel).pop("dispatcher", None)

    @cached_property
    def dispatcher(self) -> Any:
        """The `numba.njit` dispatcher of the function."""
        njit = _import_numba().njit
        # Numba invalidates only on changes to the function's own file. It names cache files after the function, so a
        # fingerprint of all dependencies in the name prevents stale hits.
        self._function.__qualname__ = f"{self._function.__name__}_{self._fingerprint}"
        try:
            return njit(self._function, cache=self._is_cached, **self._options)
        except RuntimeError:
            # No cache directory is writable, as in a read-only install for a user without a home directory.
            return njit(self._function, **self._options)

    @cached_property
    def _fingerprint(self) -> str:
        parts = [
            _build_cache_key(value) for kernel in self._collect_call_graph() for value in kernel._iterate_dependencies()
        ]
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]

    def _iterate_dependencies(self) -> Iterator[Any]:
        """Yield the function, its compile options, its annotations and the globals that it reads."""
        function = self._function
        yield from (function, self._options, *inspect.get_annotations(function).values())
        names = list(_iterate_names(function.__code__))
        for value in (function.__globals__[name] for name in names if name in function.__globals__):
            yield value
            if isinstance(value, ModuleType) and _is_same_package(value.__name__, function):
                yield from (getattr(value, name) for name in names if hasattr(value, name))

    def _collect_call_graph(self) -> list[Kernel]:
        """Return this kernel and all kernels that it calls, directly or indirectly."""
        kernels = [self]
        for kernel in kernels:
            for value in kernel._iterate_dependencies():
                if isinstance(value, Kernel) and value not in kernels:
                    kernels.append(value)
        return kernels

    def _delete_cache_files(self) -> None:
        if directory := self.dispatcher.stats.cache_path:
            for path in Path(directory).glob(f"*.{self._function.__qualname__}-*"):
                with suppress(OSError):
                    path.unlink()


def _is_cache_error(error: Exception) -> bool:
    """Return whether `error` came from a corrupt or unwritable cache, in which case the kernel has not run."""
    # Concurrent writers can store one signature's code under another, which then fails to unbox its arguments.
    if isinstance(error, TypeError) and str(error).startswith("can't unbox array"):
        return True
    return any(frame.f_globals.get("__name__") == "numba.core.caching" for frame, _ in walk_tb(error.__traceback__))


def _iterate_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_names(constant)


def _is_same_package(module: str, function: Callable[..., Any]) -> bool:
    return module.partition(".")[0] == function.__module__.partition(".")[0]


def _build_cache_key(value: Any) -> Any:
    """Return the part of `value` that affects machine code: a constant, a tuple's fields or a source hash."""
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, value.tobytes()
    if isinstance(value, int | float | str | tuple | dict | np.generic):
        return value
    if isinstance(value, type):
        return getattr(value, "_fields", value.__name__)
    function = inspect.unwrap(value) if callable(value) else None
    return _hash_source(function.__module__) if inspect.isfunction(function) else None


@cache
def _hash_source(module: str) -> str:
    path = getattr(sys.modules.get(module), "__file__", None)
    return hashlib.sha256(Path(path).read_bytes()).hexdigest() if path and Path(path).is_file() else ""


def register_compile_callback(callback: Callable[[str], object]) -> None:
    """Register `callback` to be called once, with a message for the user, when a kernel starts compiling."""
    _compile_callbacks.append(callback)


@cache
def _import_numba() -> Any:
    """Import Numba, and register the `Kernel` type and a compilation listener with it."""
    import numba
    from numba.core import event
    from numba.extending import typeof_impl

    class CompileListener(event.Listener):
        def __init__(self) -> None:
            self._gc_states: list[bool] = []

        def on_start(self, compile_event: Any) -> None:
            advice = "later commands load them from the cache"
            if not compile_event.data["dispatcher"].stats.cache_path:
                advice = "set NUMBA_CACHE_DIR to a writable directory to cache them"
            while _compile_callbacks:
                _compile_callbacks.pop()(f"Compiling Numba kernels; {advice}.")
            # Garbage collection takes a tenth of the compile time.
            self._gc_states.append(gc.isenabled())
            gc.disable()

        def on_end(self, _: Any) -> None:
            if self._gc_states and self._gc_states.pop():
                gc.enable()

    typeof_impl.register(Kernel)(lambda kernel, _: numba.typeof(kernel.dispatcher))
    event.register("numba:compile", CompileListener())
    return numba
