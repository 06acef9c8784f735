"""One value for each chunk of the data. Functions go to the values, and only answers come back."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, Generic, TypeVar

from langevinfit.numerics.backends import Allowance, Backend, Here, InMemory, Rows

T = TypeVar("T")
New = TypeVar("New")
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Chunks(Generic[T]):
    """Each function takes a chunk's value, and then that of each of the `others`.

    Those are chunks of the same data, or plain lists. A function must not change its arguments, and
    must give the same result if it is run again. It may be sent to another process, with all that
    it refers to.
    """

    backend: Backend
    handles: Sequence[Any]

    @classmethod
    def of(cls, values: Iterable[T], backend: Backend | None = None) -> Chunks[T]:
        return cls(backend or Here(), [InMemory(value) for value in values])

    def __len__(self) -> int:
        return len(self.handles)

    @property
    def is_here(self) -> bool:
        return isinstance(self.backend, Here)

    @property
    def is_whole(self) -> bool:
        """Whether there is just one, in this process."""
        return self.is_here and len(self) == 1

    @property
    def whole(self) -> T:
        assert self.is_whole
        return self.handles[0].value

    def change(
        self, step: Callable[..., tuple[New, Answer]], *others: Chunks[Any] | list[Any]
    ) -> tuple[Chunks[New], list[Answer]]:
        """The first result stays with the chunk, and the second comes back."""
        handles, answers = self.backend.run(step, self._rows(others))
        return Chunks(Here() if self.is_here else self.backend, handles), answers

    def map(self, function: Callable[..., New], *others: Chunks[Any] | list[Any]) -> Chunks[New]:
        return self.change(lambda *values: (function(*values), None), *others)[0]

    def ask(
        self, question: Callable[..., Answer], *others: Chunks[Any] | list[Any]
    ) -> list[Answer]:
        return self.backend.ask(question, self._rows(others))

    def total(self, question: Callable[..., Answer], *others: Chunks[Any] | list[Any]) -> Answer:
        return added(self.ask(question, *others))

    def take(self, indices: Iterable[int]) -> Chunks[T]:
        return replace(self, handles=[self.handles[index] for index in indices])

    def within(self, allowance: Allowance) -> Chunks[T]:
        """For a step with bulky results. One chunk alone is in memory anyway, while it is used."""
        several = self.is_here and len(self) > 1
        return replace(self, backend=Here(allowance.keep)) if several else self

    def _rows(self, others: Iterable[Chunks[Any] | list[Any]]) -> Rows:
        columns = [other if isinstance(other, Chunks) else Chunks.of(other) for other in others]
        return list(zip(self.handles, *(column.handles for column in columns), strict=True))

    def __reduce__(self) -> Any:
        raise TypeError("Chunks stay where they are. A function for them must not refer to any.")


def added(terms: Sequence[Any]) -> Any:
    """The sum of numbers or arrays, or of tuples of them field by field."""
    if not isinstance(first := terms[0], tuple):
        return reduce(add, terms)
    fields = [added(field) for field in zip(*terms, strict=True)]
    return type(first)(*fields) if hasattr(first, "_fields") else tuple(fields)
