"""A second thread for the stage of a pass that need not wait for the one before."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from itertools import chain, islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def one_ahead(
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[tuple[Item, Result]]:
    """Each item with its result, while the next one's is worked out. The calls keep their order."""
    items = iter(items)
    first = list(islice(items, 2))
    if len(first) < 2:
        yield from ((item, function(item)) for item in first)
        return
    with ThreadPoolExecutor(1) as helper:
        tasks = (
            (item, helper.submit(copy_context().run, function, item))
            for item in chain(first, items)
        )
        item, task = next(tasks)
        for following in tasks:
            yield item, task.result()
            item, task = following
        yield item, task.result()
