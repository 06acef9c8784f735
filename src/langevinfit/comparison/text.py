"""A comparison in words: its table, and the notes on what its intervals allow for."""

from collections.abc import Iterator, Mapping, Sized

from langevinfit.checks import counted
from langevinfit.comparison.contrasts import Contrasts
from langevinfit.data.reading.tables.names import listed
from langevinfit.notes import Note
from langevinfit.results.derived import Derived
from langevinfit.results.text import bullet as bullet

_VERDICTS = {True: "different", False: "no difference shown", None: "undecided, with one file each"}


def rows(found: Contrasts, files: Mapping[str, Sized], reference: str) -> list[str]:
    """The lines of one quantity."""
    cells: list[tuple[str, Derived | str]] = []
    for group, value in found.values.items():
        cells.append((f"{group} ({counted(len(files[group]), 'file')})", value))
    for group, different in found.different.items():
        cells.append((f"{group} - {reference}", found.differences[group]))
        cells.append((f"{group} / {reference}", f"{found.ratios[group]}: {_VERDICTS[different]}"))
    width = max(len(title) for title, _ in cells)
    return [f"  {title:{width}}  {number}" for title, number in cells]


def on_intervals(
    files: Mapping[str, Mapping[str, Mapping[str, Derived]]], level: float
) -> Iterator[Note]:
    """`files` is by quantity, group and file."""
    sizes = [{group: len(own) for group, own in groups.items()} for groups in files.values()]
    alone = [group for group in sizes[0] if any(own[group] == 1 for own in sizes)]
    if any(max(own.values()) > 1 for own in sizes):
        yield Note("scatter", "The intervals allow for the scatter between each group's files.")
    if any(max(own.values()) == 1 for own in sizes):
        yield Note(
            "one file each",
            "Each group has one file, so the scatter between files is unknown. The intervals hold "
            "for these very recordings, and cannot show that the conditions differ. Record several "
            "files of each.",
        )
    elif alone:
        yield Note(
            "one file",
            f"One file cannot show how the files of {listed(alone)} scatter, so they are taken to "
            "scatter as those of the other groups do: by the same factor under a geometric mean, "
            "and else by the same amount. Record more to check that.",
        )
    if (n := len(sizes[0]) - 1) > 1:
        yield Note(
            "several groups",
            f"The intervals of the {n} differences from the reference are widened, so that all "
            f"hold together with {100 * level:g}% confidence. So are those of the ratios.",
        )
    if len(sizes) > 1:
        yield Note(
            "several quantities",
            f"Each of the {len(sizes)} quantities has its own chance of {100 * (1 - level):.3g}% "
            "to be called different when it is not.",
        )
