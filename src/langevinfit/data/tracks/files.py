"""Recordings that are not read until a fit needs them, and then perhaps elsewhere."""

from collections.abc import Callable
from inspect import signature
from itertools import pairwise
from pathlib import Path
from typing import Any

from langevinfit.data.tracks.tracks import Tracks
from langevinfit.errors import InputError


class Files:
    """Recordings on disk, which an engine takes in place of `Tracks` and reads when it needs them.

    Each file is a dataset. With an engine's `executor`, the workers read them.

    paths: a file, a folder, or a list of them. The attribute `paths` is a tuple of the files'
        absolute paths, (files,).
    reader: a function from a path to `Tracks`, in place of `read_tracks`.
    keywords: passed on with each file, as `reader(path, **keywords)`.

    >>> lf.Files(["examples/double_well.csv"], length_unit="um")
    Files('double_well.csv')
    """

    def __init__(
        self, paths: Any, reader: Callable[..., Tracks] | None = None, **keywords: Any
    ) -> None:
        from langevinfit.data.reading.folders import list_files
        from langevinfit.data.tracks.read import read_tracks

        self.paths = tuple(path.absolute() for path in list_files(paths))
        self._own_reader = reader is not None
        self._reader, self._keywords = reader or read_tracks, keywords
        try:
            signature(self._reader).bind(self.paths[0], **keywords)
        except TypeError as error:
            raise InputError(f"The files cannot be read like this: {error}.") from error
        # Read together, one recording in two formats is refused. Workers would read them apart.
        twins = (pair for pair in pairwise(self.paths) if pair[0].stem == pair[1].stem)
        if not reader and (pair := next((p for p in twins if p[0].suffix != p[1].suffix), None)):
            read_tracks(pair, **keywords)

    def read(self) -> Tracks:
        """Read all the files in this process.

        Returns `Tracks` with the datasets of each file in turn, in the units that the reader gives.

        >>> lf.Files("examples/double_well.csv", length_unit="um").read().length_unit
        'um'
        """
        files = self.following(first := self.read_one(self.paths[0]))
        return Tracks.concat([first, *map(files.read_one, self.paths[1:])])

    def following(self, first: Tracks) -> "Files":
        """Make every file project its longitudes and latitudes as the first one did.

        first: the `Tracks` of the first file.

        Returns `Files` with its `map_centre`; or these very ones if it has none, or if they have a
        centre or a reader of their own.

        >>> files = lf.Files("examples/double_well.csv")
        >>> files.following(files.read_one(files.paths[0])) is files
        True
        """
        if self._own_reader or self._keywords.get("map_centre") is not None or not first.map_centre:
            return self
        return Files(self.paths, None, **self._keywords | {"map_centre": first.map_centre})

    def read_one(self, path: Path) -> Tracks:
        """Read one of the files, and name it in any `InputError`.

        path: one of `paths`.

        Returns its `Tracks`, in the units that the reader gives.

        >>> files = lf.Files("examples/double_well.csv")
        >>> files.read_one(files.paths[0]).dim
        1
        """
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
