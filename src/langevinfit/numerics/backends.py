"""Where the chunks are kept, and who runs a function on them."""

from __future__ import annotations

import os
import pickle
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle, repeat
from mmap import ACCESS_COPY, mmap
from operator import attrgetter
from typing import Any

from langevinfit.errors import InputError
from langevinfit.numerics.threads import plain_blas

_ALIGNMENT = 64  # bytes
_CLOSED = "The executor has shut down. Keep it open while the engine fits, or make a new engine."

Step = Callable[..., tuple[Any, Any]]  # gives a value to keep or None, and an answer to send back
Rows = Sequence[Sequence[Any]]  # the handles of the arguments, for each chunk


class Backend(ABC):
    @abstractmethod
    def run(self, step: Step, rows: Rows) -> tuple[list[Any], list[Any]]:
        """The handles of what is kept, and the answers."""

    def ask(self, question: Callable[..., Any], rows: Rows) -> list[Any]:
        return self.run(lambda *values: (None, question(*values)), rows)[1]


def backend_for(executor: Any) -> Backend:
    if hasattr(executor, "submit") and hasattr(executor, "gather"):
        return OnCluster(executor)
    if not isinstance(executor, Executor):
        raise InputError("executor must be one of concurrent.futures, or a Dask client.")
    return OnExecutor(executor)


class InMemory:
    def __init__(self, value: Any, answer: Any = None) -> None:
        self.value, self.answer = value, answer

    def __sizeof__(self) -> int:
        """Dask reads this, and so knows better than to move it."""
        return _size(self.value)


class OnDisk:
    """A private temporary file, which goes with the object that made it."""

    def __init__(self) -> None:
        descriptor, self._path = tempfile.mkstemp(prefix="langevinfit-")
        os.close(descriptor)
        weakref.finalize(self, os.unlink, self._path)

    @property
    def value(self) -> Any:
        """Its arrays are mapped, so that only what is used gets read."""
        with open(self._path, "rb") as file:
            stream, sizes = pickle.load(file)
            end, mapped = file.tell(), memoryview(mmap(file.fileno(), 0, access=ACCESS_COPY))
        buffers = []
        for size in sizes:
            end += -end % _ALIGNMENT + size
            buffers.append(mapped[end - size : end])
        return pickle.loads(stream, buffers=buffers)

    def write(self, value: Any) -> None:
        stream, buffers = _taken_apart(value)
        with open(self._path, "wb") as file:
            pickle.dump((stream, [buffer.nbytes for buffer in buffers]), file)
            for buffer in buffers:
                file.writelines([bytes(-file.tell() % _ALIGNMENT), buffer])


class Allowance:
    """Memory for bulky values in this process. What would take more goes to disk."""

    def __init__(self, memory_bytes: float) -> None:
        self._room = memory_bytes
        self._sizes = weakref.WeakKeyDictionary[InMemory, int]()

    def keep(self, value: Any) -> InMemory | OnDisk:
        if (size := _size(value)) + sum(self._sizes.values()) <= self._room:
            self._sizes[kept := InMemory(value)] = size
            return kept
        (file := OnDisk()).write(value)
        return file


@dataclass(frozen=True)
class Here(Backend):
    """This process, one chunk at a time."""

    keep: Callable[[Any], InMemory | OnDisk] = InMemory

    def run(self, step: Step, rows: Rows) -> tuple[list[Any], list[Any]]:
        def one(row: Sequence[Any]) -> tuple[Any, Any]:
            value, answer = step(*(handle.value for handle in row))
            return self.keep(value), answer

        handles, answers = zip(*map(one, rows), strict=True)
        return list(handles), list(answers)


class OnExecutor(Backend):
    """Any process of a pool may get any task, so they keep the chunks in files that they share."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def run(self, step: Step, rows: Rows) -> tuple[list[Any], list[Any]]:
        import cloudpickle

        if isinstance(self._executor, ThreadPoolExecutor):
            with _cancelling([self._submit(_work, step, *row) for row in rows]) as tasks:
                kept = [task.result() for task in tasks]
            return kept, [handle.answer for handle in kept]
        files, sent = [OnDisk() for _ in rows], cloudpickle.dumps(step)
        pairs = zip(files, rows, strict=True)
        submitted = [self._submit(_work_to_file, sent, file, *row) for file, row in pairs]
        with _cancelling(submitted) as tasks:
            return files, [task.result() for task in tasks]

    def _submit(self, *call: Any) -> Future[Any]:
        try:
            return self._executor.submit(*call)
        except RuntimeError as error:
            raise InputError(_CLOSED) from error


class OnCluster(Backend):
    """Dask leaves each result with its worker, and repeats the steps to any that it loses."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def run(self, step: Step, rows: Rows) -> tuple[list[Any], list[Any]]:
        kept = self._submit(_work, step, rows)
        return kept, self._client.gather(self._client.map(attrgetter("answer"), kept, pure=False))

    def ask(self, question: Callable[..., Any], rows: Rows) -> list[Any]:
        """In one task for each chunk, and not two."""
        return self._client.gather(self._submit(_call, question, rows))

    def _submit(self, task: Callable[..., Any], function: Any, rows: Rows) -> list[Any]:
        client = self._client
        places: Iterator[dict[str, Any]] = repeat({})
        if client.status != "running":
            raise InputError(_CLOSED)
        if isinstance(rows[0][0], InMemory) and (workers := client.nthreads()):
            # Left to itself, whichever worker is ready first would read, and keep, most files.
            places = ({"workers": [name], "allow_other_workers": True} for name in cycle(workers))
        return [client.submit(task, function, *row, pure=False, **next(places)) for row in rows]


def _call(function: Callable[..., Any], *handles: Any) -> Any:
    with plain_blas:
        return function(*(handle.value for handle in handles))


def _work(step: Step, *handles: Any) -> InMemory:
    return InMemory(*_call(step, *handles))


def _work_to_file(step: bytes, file: OnDisk, *handles: Any) -> Any:
    done = _work(pickle.loads(step), *handles)
    file.write(done.value)
    return done.answer


@contextmanager
def _cancelling(tasks: list[Any]) -> Iterator[list[Any]]:
    try:
        yield tasks
    finally:
        for task in tasks:
            task.cancel()


def _taken_apart(value: Any) -> tuple[bytes, list[memoryview]]:
    """Its pickle, and the memory of its arrays, which is not copied."""
    import cloudpickle

    buffers: list[pickle.PickleBuffer] = []
    stream = cloudpickle.dumps(value, 5, buffer_callback=buffers.append)
    return stream, [buffer.raw() for buffer in buffers]


def _size(value: Any) -> int:
    stream, buffers = _taken_apart(value)
    return len(stream) + sum(buffer.nbytes for buffer in buffers)
