"""What each program writes. To add one, put a module here with a subclass of `Program`."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

from langevinfit.data.reading.formats.file import File
from langevinfit.data.reading.tables.table import Reading, Table


class Program:
    """A program overrides the steps that its files need. None may claim those of another."""

    suffixes: Sequence[str] = ()  # of its text files, for which a folder is searched
    keywords: Sequence[str] = ()  # of `read_tracks`, that only its tables take

    def members(self, folder: Path) -> list[Path] | None:
        """The recordings in a folder, if the program saved that folder with a list of them."""
        return None

    def load(self, file: File, reading: Reading) -> Table | None:
        """The table in a file of its own format, or None for any other file."""
        return None

    def recognises(self, table: Table) -> bool:
        """Whether it wrote this table, whatever kind of file or DataFrame now holds it."""
        return False

    def tidy(self, table: Table, reading: Reading) -> Table:
        """Its table without the rows that do not count, and with the keywords that it implies."""
        return table


@cache
def programs() -> list[Program]:
    modules = [
        import_module(f"{__name__}.{found.name}").__name__ for found in iter_modules(__path__)
    ]
    return [kind() for kind in Program.__subclasses__() if kind.__module__ in modules]
