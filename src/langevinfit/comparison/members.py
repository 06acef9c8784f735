"""The members of each group: files, tracks or finished fits, each under a name of its own."""

import glob
import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from langevinfit.data.reading.folders import list_files
from langevinfit.data.reading.tables.names import listed
from langevinfit.data.tracks.files import Files
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.errors import InputError
from langevinfit.output import output_kind
from langevinfit.results.result import Result

_OUR_OWN = ("table", "conditions", "comparison", "contrasts")  # that a glob finds on a second run


class Unread(NamedTuple):
    """A file, and how to read it."""

    path: Path
    files: Files
    by_keywords: bool  # whether the comparison's own keywords say how


class Member(NamedTuple):
    group: str
    name: str
    source: Any  # `Unread`, `Tracks`, or what a fit gave

    def __str__(self) -> str:
        return f"{self.name!r} of the group {self.group!r}"


def members_of(groups: Any, reading: Mapping[str, Any]) -> list[Member]:
    """Those of all the groups, in order. Nothing is read yet.

    reading: the keywords of `read_tracks`, for the members that are paths.
    """
    if not isinstance(groups, Mapping) or len(groups) < 2:
        raise InputError(
            "A comparison needs at least two groups by name, such as "
            '{"control": ["a.csv", "b.csv"], "drug": ["c.csv", "d.csv"]}.'
        )
    found = []
    for group, given in groups.items():
        if not isinstance(group, str) or not group.strip():
            raise InputError(f"The name of a group must be some text, not {group!r}.")
        if not (named := [*_named(given, reading)]):
            raise InputError(f"The group {group!r} is empty. Give it a file, or leave it out.")
        counts = Counter(name for name, _ in named)
        for number, (name, source) in enumerate(named, 1):
            own = name if name and counts[name] == 1 else f"{name or group} #{number}"
            found.append(Member(group, own, source))
    _refuse_repeats(found)
    return found


def reference_of(groups: list[str], reference: Any) -> str:
    """The group with which the others are compared: by default the first."""
    if reference is not None and reference not in groups:
        raise InputError(f"The reference {reference!r} is no group. Choose from {listed(groups)}.")
    return groups[0] if reference is None else str(reference)


def counted_twice(first: Member, second: Member) -> InputError:
    return InputError(
        f"{first} and {second} are the same recording, which must not count twice. Keep one."
    )


def _named(given: Any, reading: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The members of one group. The name is empty if a member has none."""
    if isinstance(given, Mapping):
        for name, own in given.items():
            yield from ((str(name), source) for _, source in _unfolded([own], reading))
    elif isinstance(given, Tracks) and given.n_datasets > 1:
        for k in range(given.n_datasets):
            name = str(given.paths[k]) if len(given.paths) == given.n_datasets else f"dataset {k}"
            yield name, given.take(given.dataset == k)
    else:
        several = isinstance(given, Collection | Iterator) and not isinstance(given, str)
        is_record = hasattr(given, "_fields")  # such as a calibration that is a named tuple
        yield from _unfolded([*given] if several and not is_record else [given], reading)


def _unfolded(items: list[Any], reading: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """A folder, a pattern and `Files` each stand for their files."""
    paths = [path for item in items if _is_path(item) for path in _matches(item)]
    if paths:
        files = Files(paths, **reading)
        yield from ((str(path), Unread(path, files, True)) for path in paths)
    for item in items:
        if isinstance(item, Files):
            yield from ((str(path), Unread(path, item, False)) for path in item.paths)
        elif isinstance(item, Tracks | Result):
            sources = (item if isinstance(item, Tracks) else item.data.source.outline).paths
            yield str(sources[0]) if len(sources) == 1 else "", item
        elif not _is_path(item):
            yield "", item


def _is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)


def _matches(item: Any) -> list[Path]:
    paths = [item] if os.path.exists(item) else sorted(glob.glob(os.fspath(item), recursive=True))
    if not paths:
        raise InputError(f"No file matches {os.fspath(item)!r}. Check the path.")
    return [path for path in list_files(paths) if output_kind(path) not in _OUR_OWN]


def _refuse_repeats(members: list[Member]) -> None:
    """Those that show before any work is done. A copy shows only once it is read."""
    seen: dict[Any, Member] = {}
    for member in members:
        key: Any = id(source := member.source)
        if isinstance(source, Unread):  # other `Files` may pick other tracks from the same file
            key = os.path.realpath(source.path), source.by_keywords or id(source.files)
        if (first := seen.setdefault(key, member)) is not member:
            raise counted_twice(first, member)
