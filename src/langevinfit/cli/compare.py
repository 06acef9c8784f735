"""The options of `langevinfit compare`. Nothing heavy is imported here."""

import os
from pathlib import Path
from typing import Any

import click

from langevinfit.cli.options import (
    _MODEL,
    _OUTPUT,
    _READING,
    _job,
    _list,
    _option,
    _Remembering,
    _repeated,
    _taken_as_values,
)
from langevinfit.cli.terminal import plain_messages

_MARK = "\0"  # stands among the files wherever a group begins; no path can hold it
_OWN = [
    _list("--group", "A condition's name. Its files, folders or patterns follow.", metavar="NAME"),
    _option("--reference", "The group with which the others are compared (the first)."),
    _list("--derive", "Compare this formula, or stiffness. By default, every parameter."),
    _option("--temperature", "In kelvin, to compare a trap's stiffness in N/m.", type=float),
    _option(
        "--mean",
        "How a group's files are averaged. By default geometric, if a quantity keeps its sign.",
        type=click.Choice(["auto", "geometric", "arithmetic"]),
        default="auto",
    ),
    _option("--level", "The confidence of the intervals (0.95).", type=float, default=0.95),
    _option("--skip-failed", "Leave out files that have no fit, and say so.", is_flag=True),
    _option("--plot", "Draw the comparison to this .png, .pdf or .svg file.", type=_OUTPUT),
    _option("--json", "Write the results to this file.", type=_OUTPUT),
    _option("--table", "Write every number to this .csv file.", type=_OUTPUT),
    _option("--jobs", "How many files to fit at once (1).", type=click.IntRange(1)),
]
_SHARED = [option for option in _MODEL if option.name not in ("derive", "radius", "temperature")]


class _Grouping(_Remembering):
    """Keeps track of which files follow which --group, as click itself does not."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        marked = list[str]()
        for before, word in zip(["", *args], args, strict=False):
            marked += (
                [word, _MARK] if before == "--group" or word.startswith("--group=") else [word]
            )
        return super().parse_args(ctx, marked)


@click.command(
    cls=_Grouping,
    params=[*_OWN, *_READING, *_SHARED],
    options_metavar="",
    short_help="Compare fitted numbers between named groups of files.",
)
@click.argument("files", nargs=-1, metavar="--group NAME FILES... --group NAME FILES... [OPTIONS]")
def compare(files: tuple[str, ...], group: tuple[str, ...], **given: Any) -> None:
    """Compare fitted numbers between named groups of files, allowing for the scatter between files.

    Each file is fitted on its own. With no --group, each folder in FILES is a group of that name.

    \b
    langevinfit compare --group control wt*.csv --group drug dr*.csv --derive D
    langevinfit compare control/ drug/ --derive stiffness --plot stiffness.png
    """
    if taken := _taken_as_values(given):
        raise click.UsageError(
            f"{taken[0]} is taken as the value of --states or --select. Put that after the files."
        )
    groups = _groups(group, files)
    from langevinfit.cli.groups import OPTIONS, Comparing

    outputs = {kind: path for kind, flag in OPTIONS.items() if (path := given.pop(flag[2:]))}
    own = {key: given.pop(key) for key in ("reference", "temperature", "mean", "level")}
    own |= {key: given.pop(key) for key in ("derive", "skip_failed")}
    job = _job(given | {"derive": (), "radius": None, "temperature": None}, {})
    with plain_messages():
        Comparing(job, outputs, **own).run(groups)


def _groups(names: tuple[str, ...], words: tuple[str, ...]) -> dict[str, list[str]]:
    """The paths of each group, from the arguments and the marks among them."""
    parts: list[list[str]] = [[]]
    for word in words:
        if word == _MARK:
            parts.append([])
        else:
            parts[-1].append(word)
    loose = parts.pop(0)
    if not names and all(map(os.path.isdir, loose)):
        names = tuple(Path(os.path.abspath(folder)).name for folder in loose)
        parts, loose = [[folder] for folder in loose], []
    if loose:
        raise click.UsageError(f"{loose[0]} is in no group. Put --group NAME before it.")
    if len(names) < 2 or len(names) != len(parts):
        raise click.UsageError(
            "Name two groups or more: --group control a*.csv --group drug b*.csv"
        )
    if twice := _repeated(names):
        raise click.UsageError(f"Two groups are named {twice[0]!r}. Name each once, with --group.")
    for name, paths in zip(names, parts, strict=True):
        if os.path.isfile(name) and Path(name).suffix:
            raise click.UsageError(f"{name} is a file. Give the group's name before its files.")
        if not paths:
            raise click.UsageError(f"The group {name!r} is empty. List its files after its name.")
    return dict(zip(names, parts, strict=True))
