"""Worker processes that can be stopped at once, and whose death costs only the item in hand.

A compiled kernel cannot be interrupted, so the work is never done in the process that waits.
"""

import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import get_context, parent_process, resource_tracker
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

_POLL_SECONDS = 0.1  # the longest that a request to stop goes unnoticed
_STOPPING = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class Death(NamedTuple):
    """Stands for the result of an item whose worker ended before it answered."""

    status: int  # the exit status, or minus the number of the signal

    def __str__(self) -> str:
        if self.status < 0:
            return f"was killed by signal {-self.status}"
        return f"ended with status {self.status}"

    @property
    def advice(self) -> str:
        """What to tell the user about the file that was in hand."""
        return f"Its process {self}. If memory ran out, lower --jobs; else fit this file alone."


class Workers:
    """Applies a function to items, `count` at a time. No process outlives the `with` block."""

    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any], count: int) -> None:
        self._function, self._count = function, count
        self._waiting = deque(enumerate(items))
        self._processes: dict[Any, Any] = {}  # by the connection to each
        self._busy: dict[Any, int] = {}  # the index of the item in hand, by connection

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes.values():
            process.kill()
        for connection in list(self._processes):
            self._bury(connection)

    @property
    def unfinished(self) -> bool:
        return bool(self._waiting or self._busy)

    def collect(self) -> dict[int, Any]:
        """Hand out work, wait briefly, and return the new results by the index of their item."""
        while self._waiting and len(self._busy) < self._count:
            self._hand_out()
        results = {}
        ready: list[Any] = wait(list(self._busy), _POLL_SECONDS)
        for connection in ready:
            index = self._busy.pop(connection)
            try:
                results[index] = connection.recv()
            except (EOFError, OSError):
                results[index] = Death(self._bury(connection))
        return results

    def _hand_out(self) -> None:
        alive = (end for end, process in self._processes.items() if process.is_alive())
        connection = next((end for end in alive if end not in self._busy), None) or self._start()
        self._busy[connection], item = self._waiting.popleft()
        with suppress(OSError):  # a worker's death shows when its result is due
            connection.send(item)

    def _start(self) -> Any:
        context = get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(self._function, theirs))
        with theirs, _ctrl_c_blocked():
            process.start()
        self._processes[ours] = process
        return ours

    def _bury(self, connection: Any) -> int:
        """Wait for a worker to end, free what it held, and return its exit status."""
        process = self._processes.pop(connection)
        connection.close()
        process.join(1.0)  # one that is already ending gets to leave its own status
        process.kill()
        process.join()
        return int(process.exitcode)


@contextmanager
def stop_requests() -> Iterator[list[int]]:
    """Note Ctrl-C, termination and hang-up in a list, so that they cut no step short."""
    received: list[int] = []
    may_listen = threading.current_thread() is threading.main_thread()
    earlier = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in _STOPPING
        if may_listen and signal.getsignal(number) not in (signal.SIG_IGN, None)  # as under nohup
    }
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@contextmanager
def _ctrl_c_blocked() -> Iterator[None]:
    """A process started meanwhile inherits the block, so Ctrl-C cannot break into its imports."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # starting it later would lift the block
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


def _serve(function: Callable[[Any], Any], connection: "Connection[Any, Any]") -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            connection.send(function(connection.recv()))


def _end_with_parent() -> None:
    """Leave no orphan if the parent is killed outright. Kernels release the interpreter's lock."""
    if parent := parent_process():
        parent.join()
        os._exit(1)
