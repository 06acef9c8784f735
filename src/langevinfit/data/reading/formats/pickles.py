"""The lists, dicts and strings in a pickle, read without importing or calling anything."""

import io
import pickle
from typing import Any


class Inert:
    """Stands in for every class and function that a pickle names, and keeps what it is given."""

    state: Any = None

    def __init__(self, *_: Any) -> None:
        pass

    def __call__(self, *_: Any) -> "Inert":
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[Inert]:
        return type("Inert", (Inert,), {})  # a class of its own, as a pickle can set attributes


def plain_data(data: bytes) -> Any:
    """What a pickle holds, with an `Inert` in the place of any other object."""
    return _Unpickler(io.BytesIO(data), encoding="latin-1").load()
