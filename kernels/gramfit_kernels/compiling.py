"""How kernels are compiled: on first use, for one signature, without the GIL, cached on disk.

Every use of a name that Numba does not document belongs here: `_Cache`, and `no_cfunc_wrapper`.
"""

import functools
import hashlib
import importlib
import pickle
import pkgutil
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite
import numba
from numba import config, njit, types
from numba.core import serialize
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.extending import register_jitable
from numba.misc.appdirs import user_cache_dir

Function = TypeVar("Function", bound=Callable[..., Any])

# fastmath would delete the compensation in double-double arithmetic, and every test for NaN.
# Kernels allocate nothing, so they need no reference counts (_nrt). Wrappers for callers in C
# would add a fifth to the time of compiling.
_OPTIONS = {"fastmath": False, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_first_use = threading.RLock()
_compilers: dict[Callable[..., Any], Callable[[], Any]] = {}

before_compiling: list[Callable[[], None]] = []
"""Called whenever a kernel is not in the cache, so that an interface can explain the wait."""


def kernel(signature: str, *, brief: bool = False) -> Callable[[Function], Function]:
    """A function that Python calls.

    The signature lists the arguments: `f8` is a scalar, `f8[2]` a C-contiguous array of two axes
    that the kernel only reads, and `f8[2]!` one that it writes. `Name(f8[2],i8)` is a named tuple
    of the kernel's module; Numba converts no tuples, so its arrays must all be writable.

    A `brief` kernel keeps the GIL, since handing it to another thread and waiting for it back
    would take longer than the work.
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


def compile_all() -> list[Path | None]:
    """Compile every kernel. Gives the file that caches each, or None if it was not saved."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f"gramfit_kernels.{module.name}")
    return [ready()._cache.file() for ready in [*_compilers.values()]]


def step(function: Function) -> Function:
    """A function that only kernels call."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A step of a few instructions, for inner loops."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def _compile(function: Callable[..., Any], signature: str, brief: bool) -> Any:
    with _jit_enabled():
        dispatcher = njit(function, nogil=not brief, **_OPTIONS)
        dispatcher._cache = _Cache(function, signature, dispatcher.targetctx)
        dispatcher.compile(tuple(_numba_type(word, function) for word in signature.split()))
    dispatcher.disable_compile()
    return dispatcher


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """Set NUMBA_DISABLE_JIT aside: kernels use vector instructions, which Python cannot run."""
    config.reload_config()  # Or the compiler would, if the variable was set after Numba's import.
    disabled, config.DISABLE_JIT = config.DISABLE_JIT, 0
    try:
        yield
    finally:
        config.DISABLE_JIT = disabled


def _numba_type(word: str, function: Callable[..., Any]) -> Any:
    if word.endswith(")"):
        name, _, members = word[:-1].replace("]", "]!").partition("(")
        fields = [_numba_type(member, function) for member in members.split(",")]
        return types.NamedTuple(fields, function.__globals__[name])
    name, _, axes = word.partition("[")
    scalar = getattr(types, name)
    return types.Array(scalar, int(axes[0]), "C", readonly=axes[-1] != "!") if axes else scalar


@functools.cache
def _digest(module: str) -> bytes:
    """Of a module's source, and of the kernel modules that it imports."""
    source = cast(bytes, pkgutil.get_data("gramfit_kernels", f"{module}.py")).decode()
    imports = re.findall(r"^from gramfit_kernels(?:\.(\w+)| import (.+))", source, re.MULTILINE)
    names = [name for one, several in imports for name in (one or several).strip().split(", ")]
    return hashlib.sha256(b"".join([source.encode(), *map(_digest, names)])).digest()


class _Cache:
    """A kernel's machine code on disk, after a checksum, in a file named for all that shaped it.

    Numba's own cache runs a damaged file, overlooks a change to a callee in another module, and
    imports the whole compiler before it loads anything.
    """

    def __init__(self, function: Callable[..., Any], signature: str, context: Any) -> None:
        module, processor = function.__module__.rpartition(".")[2], context.codegen().magic_tuple()
        tools = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
        target = repr((signature, processor, tools, config.BOUNDSCHECK)).encode()
        stamp = hashlib.sha256(_digest(module) + target).hexdigest()[:16]
        folders = [Path(__file__).with_name("__pycache__"), Path(user_cache_dir("gramfit", False))]
        if config.CACHE_DIR:
            folders = [Path(config.CACHE_DIR, "gramfit")]
        self._paths = [folder / f"{module}.{function.__name__}.{stamp}.nbc" for folder in folders]

    def file(self) -> Path | None:
        return next(filter(Path.is_file, self._paths), None)

    def load_overload(self, signature: Any, context: Any) -> Any:
        for path in self._paths:
            with suppress(OSError):
                content = path.read_bytes()
                checksum, code = content[:32], content[32:]
                # This also passes over a file that another process is still writing.
                if checksum == hashlib.sha256(code).digest():
                    rtsys.initialize(context)
                    return CompileResult._rebuild(context, *pickle.loads(code))
        for listener in before_compiling:
            listener()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        assert not result.library.has_dynamic_globals, "its addresses would suit no other process"
        code = serialize.dumps(result._reduce())
        for path in self._paths:
            with suppress(OSError):  # Nowhere to write costs the next process time, and no more.
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(hashlib.sha256(code).digest() + code)
                return
