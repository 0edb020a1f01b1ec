"""Compile and cache the numba kernels.

A kernel is a C function of records and scalars. Each is compiled apart, when a model first needs
it, and kernels call each other only through a record's hooks. A step is linked into every kernel
that calls it. Neither may allocate memory or raise.
"""

import ctypes
import hashlib
import logging
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import cache, cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, cast, get_type_hints

import numpy as np
from numba.core.ccallback import CFunc
from numba.extending import register_jitable

from groupfa.models.runtime.record_types import to_numba_type
from groupfa.models.runtime.records import Record, get_hook_signature

_OPTIONS: dict[str, Any] = {
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
}
_STEP_OPTIONS = _OPTIONS | {"no_cfunc_wrapper": True}
_C_TYPES: dict[Any, Any] = {
    int: ctypes.c_int64,
    float: ctypes.c_double,
    bool: ctypes.c_bool,
    type(None): None,
}
_SOURCES = ("runtime/*.py", "likelihood/*.py", "inference/*/*.py")  # all that kernels link
_MAX_COMPILER_PROCESSES = 6
_MIN_KERNELS_PER_PROCESS = 4


class Kernel:
    """A function that is compiled on first use. Calls from Python release the GIL."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name, self._function = f"{function.__module__}:{function.__name__}", function
        self.__doc__ = function.__doc__

    def __call__(self, *arguments: Any) -> Any:
        return self._callable(*(x.address if isinstance(x, Record) else x for x in arguments))

    def bind(self, record: Record, hook: Any) -> tuple[int, int]:
        """Return the addresses of this kernel and of its first argument, for a hook's table."""
        if self._signature != [type(record), *get_hook_signature(hook)]:
            raise TypeError(f"{self.name} does not implement {hook} for {type(record).__name__}")
        return self.compiled.address, record.address

    @cached_property
    def compiled(self) -> Any:
        """numba's C callback, from the disk cache if it is there."""
        *parameters, result = map(to_numba_type, self._signature)
        # The cache notices edits to the function's own file only, but its key includes this name.
        self._function.__qualname__ = f"{self._function.__name__}_{_hash_sources()}"
        callback = CFunc(self._function, (tuple(parameters), result), {}, _OPTIONS)
        try:
            callback.enable_caching()
        except RuntimeError:  # numba found no writable cache directory
            _warn_cache_unavailable()
        callback.compile()
        return callback

    @cached_property
    def _signature(self) -> list[Any]:
        return list(get_type_hints(self._function).values())

    @cached_property
    def _callable(self) -> Callable[..., Any]:
        *parameters, result = (_C_TYPES.get(hint, ctypes.c_void_p) for hint in self._signature)
        return ctypes.CFUNCTYPE(result, *parameters)(self.compiled.address)


def kernel(function: Callable[..., Any]) -> Kernel:
    """Declare a function that Python or a hook calls."""
    return Kernel(function)


def step[F: Callable[..., Any]](function: F) -> F:
    """Declare a function that kernels and other steps call."""
    return cast(F, register_jitable(**_STEP_OPTIONS)(function))


def inline_step[F: Callable[..., Any]](function: F) -> F:
    """Declare a step that runs for every row. It is inlined, as is its vector arithmetic."""
    return cast(F, register_jitable(forceinline=True, **_STEP_OPTIONS)(function))


@register_jitable(_nrt=True)  # numba's BLAS calls need reference counting
def compute_scatter(rows: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to rows' rows."""
    np.dot(rows.T, rows, out)


def compile_kernels(kernels: Iterable[Kernel], core_count: int) -> None:
    """Load `kernels`. After the first cache miss, subprocesses help to fill the cache.

    numba compiles under a global lock, so threads would not help. This process works from the
    front of the list and the others from the back, so they need no coordination.
    """
    pending = [kernel for kernel in dict.fromkeys(kernels) if "compiled" not in vars(kernel)]
    while pending and pending.pop(0).compiled.cache_hits:
        pass
    count = min(core_count - 1, len(pending) // _MIN_KERNELS_PER_PROCESS, _MAX_COMPILER_PROCESSES)
    with ExitStack() as stack:
        for index in range(count):
            process = stack.enter_context(_start_compiler(pending[::-1][index::count]))
            stack.callback(process.kill)  # numba renames each cache file into place
        for kernel in pending:
            _ = kernel.compiled


def _start_compiler(kernels: Sequence[Kernel]) -> subprocess.Popen[bytes]:
    program = f"import sys, {__name__} as module; module.compile_by_name(sys.argv[1:])"
    command = [sys.executable, "-P", "-c", program, *(kernel.name for kernel in kernels)]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def compile_by_name(names: Iterable[str]) -> None:
    """Compile the kernels with these values of `Kernel.name`."""
    for name in names:
        _ = resolve_name(name).compiled


@cache
def _hash_sources() -> str:
    directory = Path(__file__).parents[1]
    paths = sorted(path for pattern in _SOURCES for path in directory.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]


@cache
def _warn_cache_unavailable() -> None:
    logging.getLogger("groupfa").warning(
        "No cache directory is writable, so every run compiles the sampler again: "
        "set NUMBA_CACHE_DIR to a writable directory."
    )
