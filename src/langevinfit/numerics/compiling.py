"""The decorators that compile kernels, and their cache on disk.

A compiled kernel holds its callees, its options and the constants that it read, from whichever
module. Numba's own cache watches only the kernel's file. Ours names its files after a fingerprint
of every source that a kernel can depend on, so a stale one is never so much as opened.
"""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite
import numba
import numpy
import scipy
from numba.core.caching import CompileResultCacheImpl, FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parents[1]
# No module with a kernel imports from these, however indirectly, so editing them recompiles
# nothing. A test holds them to that. Any other file counts, and so does a new one.
_KERNEL_FREE = (
    *("cli/", "data/reading/", "diagnostics/", "engines.py", "estimators/filter/", "fit.py"),
    *("fitting/", "model/", "report/", "results/", "saving/"),
    *("calibration/", "comparison/", "consequences/", "discovery/"),
)


def kernel(function: Function, **options: Any) -> Function:
    """Compile on first use and cache on disk. The fast-math flags keep NaN and infinity."""
    options |= {"fastmath": {"contract", "reassoc", "nsz"}, "error_model": "numpy"}
    compiled = numba.njit(function, nogil=True, no_cfunc_wrapper=True, **options)
    if _FINGERPRINT:
        with suppress(RuntimeError):  # neither the package's folder nor the user's is writable
            compiled._cache = _Cache(function)  # as `enable_caching` does, with Numba's own class
    return cast(Function, compiled)


def bare_kernel(function: Function) -> Function:
    """A kernel that allocates nothing, so it can pass arrays on without counting references."""
    return kernel(function, _nrt=False)


def inlined(function: Function) -> Function:
    """A bare kernel that is a step of others."""
    return kernel(function, _nrt=False, forceinline=True)


def inner(function: Function) -> Function:
    """A bare kernel that Python must never call: it has no entry, which would compile slowly."""
    return kernel(function, _nrt=False, no_cpython_wrapper=True)


def kernel_sources() -> list[str]:
    """The files that a kernel may depend on, as paths within the package."""
    # An editor's lock file, such as ".#name.py", is no module.
    modules = (path for path in _PACKAGE.rglob("*.py") if path.stem.isidentifier())
    names = (path.relative_to(_PACKAGE).as_posix() for path in modules)
    return sorted(name for name in names if not name.startswith(_KERNEL_FREE))


def _fingerprint() -> str | None:
    """A hash of the kernels' sources, and of the versions of all that compiles or runs them.

    It is None if there are no source files, as in a zip archive. Nothing is cached then.
    """
    versions = [sys.version, *(module.__version__ for module in (numba, llvmlite, numpy, scipy))]
    digest, names = hashlib.sha256(repr(versions).encode()), kernel_sources()
    for name in names:
        digest.update(b"\0".join([name.encode(), (_PACKAGE / name).read_bytes(), b""]))
    return digest.hexdigest()[:16] if names else None


_FINGERPRINT = _fingerprint()


class _Naming(CompileResultCacheImpl):  # type: ignore[misc]
    """Numba's name for a kernel's files, such as "module.kernel-12.py311", and the fingerprint."""

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return f"{super().get_filename_base(fullname, abiflags)}.{_FINGERPRINT}"


class _Cache(FunctionCache):  # type: ignore[misc]
    """The cache of one kernel. Writing to it clears its folder of stale kernels."""

    _impl_class = _Naming

    def save_overload(self, sig: Any, data: Any) -> None:
        python = self._impl.filename_base.split(".")[-2]  # another Python may share the folder
        with suppress(OSError):  # a full disk must not cost the user their fit
            if _fingerprint() != _FINGERPRINT:
                return  # upgraded while running, so this kernel may mix old and new sources
            super().save_overload(sig, data)
            for path in Path(self.cache_path).glob(f"*.{python}.*nb[ic]"):
                if f".{_FINGERPRINT}." not in path.name:
                    path.unlink(missing_ok=True)
