"""How kernels are compiled: on first use, for one signature, without the GIL, cached on disk."""

import functools
import hashlib
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

from numba import config, njit, types
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

# fastmath would delete the compensation in double-double arithmetic, and every test for NaN.
# Kernels allocate nothing, so they need no reference counts (_nrt).
_OPTIONS = {"fastmath": False, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_first_use = threading.RLock()
_compilers: dict[Callable[..., Any], Callable[[], Any]] = {}

before_compiling: list[Callable[[], None]] = []
"""Called whenever a kernel is not in the cache, so that an interface can explain the wait."""


def kernel(signature: str, *, brief: bool = False) -> Callable[[Function], Function]:
    """A function that Python calls.

    The signature lists the arguments: `f8` is a scalar, `f8[2]` a C-contiguous array of two axes
    that the kernel only reads, and `f8[2]!` one that it writes. A `brief` kernel keeps the GIL,
    since handing it to another thread and waiting for it back would take longer than the work.
    """

    def decorate(function: Function) -> Function:
        compiled = None

        def ready() -> Any:
            nonlocal compiled
            with _first_use:
                compiled = compiled or _compile(function, signature, brief)
            return compiled

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            return (compiled or ready())(*arguments)

        _compilers[call] = ready
        return cast(Function, call)

    return decorate


def warm(*kernels: Callable[..., Any]) -> None:
    """Compile these kernels now, so that other processes find them in the cache."""
    for function in kernels:
        _compilers[function]()


def step(function: Function) -> Function:
    """A function that only kernels call."""
    return cast(Function, _Step(function))


def inlined(function: Function) -> Function:
    """A step of a few instructions, for inner loops."""
    return cast(Function, _Step(function, forceinline=True))


class _LinkedOnly(JITCodeLibrary):  # type: ignore[misc]
    """A step's code. Kernels link it in and optimise the whole, so it needs no machine code."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _StepCompiler(Compiler):  # type: ignore[misc]
    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        super().__init__(typing, target, _LinkedOnly(target.codegen(), "step"), *rest)


class _Step(CPUDispatcher):  # type: ignore[misc]
    """Compiled once for each list of types, where Numba would again for each literal integer."""

    def __init__(self, function: Callable[..., Any], **options: bool) -> None:
        options |= {"nopython": True, "no_cpython_wrapper": True}
        super().__init__(function, targetoptions=_OPTIONS | options, pipeline_class=_StepCompiler)

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        return super().get_call_template(tuple(map(types.unliteral, arguments)), keywords)


def _compile(function: Callable[..., Any], signature: str, brief: bool) -> Any:
    dispatcher = njit(function, nogil=not brief, **_OPTIONS)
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
def _digest(module: str) -> bytes:
    """Of a module's source, and of the kernel modules that it imports."""
    source = Path(__file__).with_name(f"{module}.py").read_text("utf-8")
    imports = re.findall(r"^from gramfit_kernels(?:\.(\w+)| import (.+))", source, re.MULTILINE)
    names = [name for one, several in imports for name in (one or several).split(", ")]
    return hashlib.sha256(b"".join([source.encode(), *map(_digest, names)])).digest()


class _SourceCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, with a file of its own for each version of the sources and each processor.

    By itself it overlooks a change to a callee in another file, and processes that write different
    versions at once can take each other's file.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        target = cpu_target.target_context.codegen().magic_tuple(), config.BOUNDSCHECK
        sources = _digest(function.__module__.rpartition(".")[2])
        stamp = hashlib.sha256(sources + repr(target).encode()).hexdigest()[:16]
        name = f"{self._impl.filename_base}.{stamp}"
        self._cache_file = IndexDataCacheFile(self._cache_path, name, stamp)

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
