"""Array types, and the decorator that compiles a kernel over them."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.signedinteger[Any]]
Mask = NDArray[np.bool_]

Function = TypeVar("Function", bound=Callable[..., Any])


def read_only(array: Floats) -> Floats:
    array.flags.writeable = False
    return array


def kernel(function: Function, **options: Any) -> Function:
    """Compile on first use and cache on disk. The fast-math flags keep NaN and infinity."""
    import numba

    options |= {"fastmath": {"contract", "reassoc", "nsz"}, "error_model": "numpy"}
    compiled = numba.njit(function, nogil=True, **options)
    with suppress(RuntimeError):  # neither the package's folder nor the user's can be written to
        compiled.enable_caching()
    return cast(Function, compiled)


def bare_kernel(function: Function) -> Function:
    """One that allocates nothing, so that it can pass arrays on without counting references."""
    return kernel(function, _nrt=False)


def inlined(function: Function) -> Function:
    """A bare kernel that is a step of others."""
    return kernel(function, _nrt=False, forceinline=True)
