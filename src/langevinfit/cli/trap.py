"""`langevinfit trap`. Nothing heavy is imported until it runs, so that `--help` answers at once."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from langevinfit.cli.options import _OUTPUT, _READING, _column, _list, _option, _Remembering
from langevinfit.cli.terminal import plain_messages, say_what_was_read
from langevinfit.errors import InputError
from langevinfit.notes import for_command
from langevinfit.output import check_output, figure_metadata, replacing, same_file

if TYPE_CHECKING:
    from langevinfit.calibration.result import TrapCalibration


def _pair(_context: Any, _option: Any, text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        first, second = map(float, text.split(","))
    except ValueError as error:
        raise click.BadParameter("Give two numbers, with a comma between them.") from error
    return first, second


def _pairs(context: Any, option: Any, texts: tuple[str, ...]) -> list[Any]:
    return [_pair(context, option, text) for text in texts]


def _diode(context: Any, option: Any, text: str) -> Any:
    words = {"auto": None, "yes": True, "no": False}
    if text not in words and "," not in text:
        raise click.BadParameter("Give auto, yes or no, or a corner and a share: 8000,0.4.")
    return words[text] if text in words else _pair(context, option, text)


def _axial(context: Any, option: Any, text: str | None) -> Any:
    return False if text == "none" else _column(context, option, text)


_READ = [option for option in _READING if option.name != "inputs"]
_TRAP = [
    _option("--temperature", "In kelvin.", type=float, required=True),
    _option(
        "--radius", "Of the bead, in metres. Needed unless the signal is a length.", type=float
    ),
    _option("--radius-error", "Its standard deviation, to include in the errors.", type=float),
    _option("--viscosity", "In Pa s (that of water).", type=float),
    _option("--wall-distance", "From the bead's centre to a wall, in metres.", type=float),
    _option("--axial", "The coordinate towards that wall (z), or none.", callback=_axial),
    _option("--bead-density", "In kg/m3 (1050).", type=float),
    _option("--fluid-density", "In kg/m3 (998).", type=float),
    _option("--no-hydrodynamics", "Leave out the inertia of fluid and bead.", is_flag=True),
    _option("--band", "To fit, in Hz: 100,20000. By default the data decide.", callback=_pair),
    _list("--exclude", "A range to leave out, in Hz: 45,55.", _pairs),
    _option("--no-lines", "Do not look for spectral lines.", is_flag=True),
    _option(
        "--diode",
        "Whether the detector filters: auto, yes, no, or its corner and instant share: 8000,0.4.",
        default="auto",
        callback=_diode,
    ),
    _option("--level", "The confidence of the intervals (0.95).", type=float, default=0.95),
    _option("--json", "Write the results to this file.", type=_OUTPUT),
    _option("--plot", "Draw the spectrum to this .png, .pdf or .svg file.", type=_OUTPUT),
]
_KINDS = {"json": "calibration", "plot": "spectrum"}  # of the outputs, by their options
_NAMES = "|".join(str(option.name) for option in _TRAP)
_KEYWORD = re.compile(rf"""(?<!\w)'[^']*'(?!\w)|^({_NAMES})(?= )|(?<![\w/.-])({_NAMES})=""")


@click.command(cls=_Remembering, params=[*_READ, *_TRAP])
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def trap(files: tuple[Path, ...], no_hydrodynamics: bool, no_lines: bool, **given: Any) -> None:
    """Calibrate a trap from the power spectrum of the bead in FILES.

    The signal may be in volts or any other unit if --radius is given, and times are in seconds
    unless they have a unit. Several files are pooled, as recordings of one bead in one trap.
    """
    import langevinfit as lf
    from langevinfit.data.reading.folders import list_files

    reading = {str(option.name): given.pop(str(option.name)) for option in _READ}
    paths = {option: path for option in _KINDS if (path := given.pop(option))}
    with plain_messages():
        for option, path in paths.items():
            check_output(path, _KINDS[option], list_files(list(files)))
        if len(paths) > 1 and same_file(*paths.values()):
            raise InputError("--json and --plot lead to one file. Give each a file of its own.")
        tracks = lf.read_tracks(list(files), **reading)
    say_what_was_read(files, tracks)
    try:
        found = lf.calibrate_trap(
            tracks, hydrodynamics=not no_hydrodynamics, lines=not no_lines, **given
        )
    except InputError as error:
        raise click.ClickException(_with_options(str(error))) from error
    _deliver(found, paths, tracks.paths)


def _with_options(message: str) -> str:
    """The message with options in place of the keywords of `calibrate_trap`."""

    def spelled(match: re.Match[str]) -> str:
        keyword = match[1] or match[2]
        return f"--{keyword.replace('_', '-')}" if keyword else match[0]

    message = message.replace("hydrodynamics=False", "--no-hydrodynamics")
    return for_command(_KEYWORD.sub(spelled, re.sub(r"\bcoords=", "--coords", message)))


def _deliver(found: "TrapCalibration", paths: dict[str, Path], inputs: tuple[Path, ...]) -> None:
    """Print the calibration and write each file, whatever became of the others."""
    from dataclasses import replace

    from langevinfit.cli.outputs import Failures, takes_stdout
    from langevinfit.notes import Note

    found = replace(found, notes=tuple(Note(n.code, _with_options(n)) for n in found.notes))
    failures = Failures()
    with failures.of("Printing failed"), suppress(BrokenPipeError):  # as after `| head`
        click.echo(str(found), err=any(map(takes_stdout, paths.values())))
    for option, path in paths.items():
        with failures.of(f"--{option} failed"), replacing(path, _KINDS[option], inputs) as scratch:
            if option == "json":
                scratch.write_text(json.dumps(found.to_dict(), indent=2) + "\n", "utf-8")
            else:
                _draw(found, scratch)
    if failures.messages:
        raise click.ClickException("\n".join(failures.messages))


def _draw(found: "TrapCalibration", path: Path) -> None:
    """On a figure of its own, which needs no display and has room for both panels."""
    from matplotlib.figure import Figure

    from langevinfit.calibration.figure import plot_calibration

    figure = Figure(figsize=(5.6, 4.8), layout="constrained")
    plot_calibration(found, figure.subplots())
    figure.savefig(path, dpi=150, metadata=figure_metadata("spectrum"))
