"""Fit a Langevin equation to measured trajectories, with honest error bars."""

from importlib import import_module
from typing import Any

import lazy_loader

# The names in __init__.pyi load on first use, so that `langevinfit --help` does not wait for Numba.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    return _load(name)
