"""Lets a front end follow long work without the estimators knowing of it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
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


def stage(name: str) -> None:
    """Say what the passes that follow are for."""
    if listener := _listener.get():
        listener(name, 0, 0)


def reported(items: Sequence[Item], task: str) -> Iterator[Item]:
    listener = _listener.get()
    for done, item in enumerate(items):
        if listener:
            listener(task, done, len(items))
        yield item


def blocks(total: int, size: int, task: str, backwards: bool = False) -> Iterator[slice]:
    """Cut one pass over `total` rows into blocks, and report each."""
    spans = [slice(start, min(start + size, total)) for start in range(0, total, size)]
    return reported(spans[::-1] if backwards else spans, task)
