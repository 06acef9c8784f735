"""Lets a front end follow long work without the estimators knowing of it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, int, int], None]
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Call `listener(task, done, total)` as each pass over the data advances."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def blocks(total: int, size: int, task: str, backwards: bool = False) -> Iterator[slice]:
    """Cut one pass over `total` rows into blocks, and report each."""
    listener, starts = _listener.get(), range(0, total, size)
    for done, start in enumerate(reversed(starts) if backwards else starts):
        if listener:
            listener(task, done, len(starts))
        yield slice(start, min(start + size, total))
