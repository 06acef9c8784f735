"""Recordings that are not read until a fit needs them, and then perhaps elsewhere."""

from collections.abc import Callable
from inspect import signature
from pathlib import Path
from typing import Any

from langevinfit.errors import InputError
from langevinfit.tracks.tracks import Tracks


class Files:
    """A folder or a list of files, each a dataset, for the workers of an engine's `executor`.

    Each is read as `reader(path, **keywords)`, which is `read_tracks` unless you give your own.
    """

    def __init__(
        self, paths: Any, reader: Callable[..., Tracks] | None = None, **keywords: Any
    ) -> None:
        from langevinfit.tracks.reading.files import list_files
        from langevinfit.tracks.reading.read import read_tracks

        self.paths = tuple(path.absolute() for path in list_files(paths))
        self._reader, self._keywords = reader or read_tracks, keywords
        try:
            signature(self._reader).bind(self.paths[0], **keywords)
        except TypeError as error:
            raise InputError(f"The files cannot be read like this: {error}.") from error

    def read(self) -> Tracks:
        """All of them, in this process."""
        return Tracks.concat(self.read_one(path) for path in self.paths)

    def read_one(self, path: Path) -> Tracks:
        try:
            tracks = self._reader(path, **self._keywords)
        except InputError as error:
            if path.name in str(error):
                raise
            raise InputError(f"In {path}: {error}") from error
        if not isinstance(tracks, Tracks):
            raise InputError(f"The reader must return Tracks, not {type(tracks).__name__}.")
        return tracks

    def __repr__(self) -> str:
        more = f" and {len(self.paths) - 1} more" * (len(self.paths) > 1)
        return f"Files({self.paths[0].name!r}{more})"
