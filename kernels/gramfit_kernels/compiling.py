"""How kernels are compiled: on first use, for one signature, without the GIL, cached on disk."""

import functools
import hashlib
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import config, njit, types
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

# fastmath would delete the compensation in double-double arithmetic, and every test for NaN.
# Kernels allocate nothing, so they need no reference counts (_nrt).
_OPTIONS = {"fastmath": False, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_first_use = threading.RLock()

before_compiling: list[Callable[[], None]] = []
"""Called whenever a kernel is not in the cache, so that an interface can explain the wait."""


def kernel(signature: str) -> Callable[[Function], Function]:
    """A function that Python calls.

    The signature lists the arguments: `f8` is a scalar, `f8[2]` a C-contiguous array of two axes
    that the kernel only reads, and `f8[2]!` one that it writes.
    """

    def decorate(function: Function) -> Function:
        compiled = None

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            nonlocal compiled
            if compiled is None:
                with _first_use:
                    compiled = compiled or _compile(function, signature)
            return compiled(*arguments)

        return cast(Function, call)

    return decorate


def step(function: Function) -> Function:
    """A function that only kernels call."""
    return cast(Function, njit(function, no_cpython_wrapper=True, **_OPTIONS))


def inlined(function: Function) -> Function:
    """A step of a few instructions, for inner loops."""
    return cast(Function, njit(function, no_cpython_wrapper=True, forceinline=True, **_OPTIONS))


def _compile(function: Callable[..., Any], signature: str) -> Any:
    dispatcher = njit(function, nogil=True, **_OPTIONS)
    with suppress(RuntimeError):  # Raised where no cache folder is writable.
        dispatcher._cache = _SourceCache(function)
    if not isinstance(dispatcher._cache, _SourceCache):
        _announce()
    dispatcher.compile(tuple(map(_numba_type, signature.split())))
    dispatcher.disable_compile()
    return dispatcher


def _announce() -> None:
    for listener in before_compiling:
        listener()


def _numba_type(word: str) -> Any:
    name, _, axes = word.partition("[")
    scalar = getattr(types, name)
    return types.Array(scalar, int(axes[0]), "C", readonly=axes[-1] != "!") if axes else scalar


@functools.cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


class _SourceCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, which by itself overlooks a change to a callee in another file."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return super()._index_key(signature, codegen), _source_digest(), config.BOUNDSCHECK

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's own method first imports its whole compiler, which a cached kernel never needs.
        rtsys.initialize(context)
        try:
            cached = self._load_overload(signature, context)
        except Exception:  # Whatever is wrong with a cache file, compiling is the remedy.
            cached = None
            with suppress(OSError):
                self.flush()
        if cached is None:
            _announce()
        return cached

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):  # A full disk costs the next process time, and nothing else.
            super().save_overload(signature, result)
