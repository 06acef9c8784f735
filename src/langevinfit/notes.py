"""Remarks on a fit that people can read, and that programs can tell apart."""

from typing import Any


class Note(str):
    """A sentence with a `code`. The wording may change between releases, and the code does not."""

    code: str

    def __new__(cls, code: str, text: str) -> "Note":
        note = super().__new__(cls, text)
        note.code = code
        return note

    @property
    def text(self) -> str:
        return str(self)

    def __getnewargs__(self) -> Any:
        return self.code, self.text
