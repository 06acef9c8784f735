"""The blocks of a pass, on several threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from itertools import chain, islice
from threading import Lock
from typing import Any, NamedTuple, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 8  # more only wait for the interpreter's lock
_BLOCK_BYTES, _BLOCK_ROWS = 58e6, 25_096  # at most; small blocks wait for the interpreter's lock


def available_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_THREADS)


class Resources(NamedTuple):
    """What a pass over the data may use. No result depends on it."""

    memory_bytes: float = 2e9
    threads: int = available_threads()

    def block_size(self, numbers_per_row: int) -> int:
        """Rows per block. A multiple of 512 would map strided reads to one cache set."""
        each = 8 * numbers_per_row
        room = self.memory_bytes / 2 / (2 * self.threads + 1)  # so many blocks are under way
        size = int(min(np.clip(_BLOCK_BYTES / each, 520, _BLOCK_ROWS), room / each))
        return max(size - 8 * (size % 512 == 0), 8)


class _PlainBlas:
    """Most products are too small to gain from BLAS's threads, which stall on a busy machine.

    The limit is the whole process's, so the first thread to come sets it and the last lifts it.
    """

    def __init__(self) -> None:
        self._lock, self._users = Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit = _thread_pools().limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.restore_original_limits()


plain_blas, _thread_pools = _PlainBlas(), cache(ThreadpoolController)


def in_order(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """Like `map`. The calls begin in their order, so one may wait for an earlier one.

    The caller's thread is one of the `threads`: rather than wait, it makes the next call itself.
    """
    _keep_freed_memory()
    items = iter(items)
    first = list(islice(items, 2))
    if threads == 1 or len(first) < 2:
        yield from map(function, chain(first, items))
        return
    pool, tasks = ThreadPoolExecutor(threads - 1), deque[list[Any]]()  # [future, item]

    def oldest() -> Result:
        for task in tasks:
            if tasks[0][0].done():
                break
            if task[0].cancel():
                task[0] = Future()
                task[0].set_result(function(task[1]))
        return tasks.popleft()[0].result()

    try:
        for item in chain(first, items):
            tasks.append([pool.submit(copy_context().run, function, item), item])
            if len(tasks) > 2 * threads:
                yield oldest()
        while tasks:
            yield oldest()
    finally:
        while tasks and tasks.pop()[0].cancel():  # one that has begun may wait for any before it
            pass
        pool.shutdown()


@cache
def _keep_freed_memory() -> None:
    """glibc hands back free memory beyond twice the largest array freed so far (see mallopt(3)).

    Each block would then fault all its pages in anew, which can take as long as its work.
    """
    np.empty(32_000_000, np.uint8)
