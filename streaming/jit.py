"""Compiles the numeric kernels, and keeps them in the user's cache."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path
from xxhash import xxh3_64_hexdigest

F = TypeVar("F", bound=Callable[..., Any])

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Ints = NDArray[np.int64]
Words = NDArray[np.uint32]
Records = NDArray[Any]
Record = Any
wide = cast(Callable[[Any], int], np.int64)
"""Widens a number to 64 bits. In a kernel `int` would leave it at its own width, or make a literal of it."""
index = cast(Callable[[Any], int], np.uint64)
"""Marks an index as never negative, which spares a kernel the test for one."""

# numba notices a change to a kernel's own file, but not to the kernels and constants that it takes from others.
_SOURCES = sorted(Path(__file__).parent.glob("[fmps]*/*.py"))
_DIGEST = xxh3_64_hexdigest(b"".join(text for text in map(Path.read_bytes, _SOURCES) if b"streaming.jit" in text))
_numba: Any = numba  # its stubs leave out the settings and flags used here
_CACHE = _numba.config.CACHE_DIR or user_cache_path("slatestream") / "kernels"
_OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "arcp", "nsz", "afn"}, "no_cfunc_wrapper": True}


def kernel(function: F) -> F:
    """Compile a function that Python calls, on first use."""
    default, _numba.config.CACHE_DIR = _numba.config.CACHE_DIR, str(Path(_CACHE, _DIGEST))
    try:
        return cast(F, _numba.njit(function, cache=True, **_OPTIONS))
    finally:
        _numba.config.CACHE_DIR = default


def step(function: F) -> F:
    """Compile a function that only kernels call. It may not allocate, which spares it all reference counting."""
    return cast(F, _numba.njit(function, no_cpython_wrapper=True, _nrt=False, **_OPTIONS))
