"""Room to work in that outlasts a call, as to make it can take longer than the work."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Generic, TypeVar

Room = TypeVar("Room")

_KINDS = 6  # that are kept, the latest


class Spares(Generic[Room]):
    """No two threads have the same room at once."""

    def __init__(self) -> None:
        self._unused = lru_cache(_KINDS)(lambda _: list[Room]())

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Rooms hold addresses, which mean nothing to another process."""
        return Spares, ()

    @contextmanager
    def borrowed(self, kind: Hashable, make: Callable[[], Room]) -> Iterator[Room]:
        unused = self._unused(kind)
        try:
            room = unused.pop()
        except IndexError:
            room = None
        yield (room := room or make())
        unused.append(room)
