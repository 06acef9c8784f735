"""The options of the command. Nothing heavy is imported here, so that `--help` answers at once."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from langevinfit.cli.terminal import plain_messages

if TYPE_CHECKING:
    from langevinfit.cli.run import Job

CRITERIA = ("PASTIS", "AIC", "BIC", "EBIC", "SIC")
_OUTPUT = click.Path(dir_okay=False, readable=False, path_type=Path)


def _column(_context: Any, _option: Any, text: str | None) -> str | int | None:
    return int(text) if text is not None and text.strip().isdecimal() else text


def _items(texts: tuple[str, ...]) -> list[str]:
    return [item.strip() for text in texts for item in text.split(",")]


def _names(_context: Any, _option: Any, texts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_items(texts)))


def _columns(context: Any, option: Any, texts: tuple[str, ...]) -> list[Any] | None:
    if texts == ("none",) and option.name == "errors":
        return []
    return [_column(context, option, name) for name in _items(texts)] or None


def _role(context: Any, option: Any, text: str | None) -> list[Any] | None:
    """A comma parts two columns, unless a space follows, as in the name "Time, s"."""
    if text is None:
        return None
    return [_column(context, option, name) for name in re.split(r",(?! )", text) if text != "none"]


def _named_columns(context: Any, option: Any, texts: tuple[str, ...]) -> dict[str, Any] | None:
    pairs = (item.partition("=") for item in _items(texts))
    return {name: _column(context, option, column or name) for name, _, column in pairs} or None


def _values(_context: Any, _option: Any, texts: tuple[str, ...]) -> dict[str, float]:
    pairs = [item.partition("=") for item in _items(texts)]
    if twice := _repeated(name.strip() for name, _, _ in pairs):
        raise click.BadParameter(f"{twice[0]!r} is given twice. Keep one value.")
    try:
        return {name.strip(): float(value) for name, _, value in pairs}
    except ValueError as error:
        raise click.BadParameter("Give name=number, and separate several by commas.") from error


def _numbers(_context: Any, _option: Any, texts: tuple[str, ...]) -> tuple[float, ...]:
    try:
        return tuple(map(float, _items(texts)))
    except ValueError as error:
        raise click.BadParameter("Give numbers, and separate several by commas.") from error


def _repeated(items: Iterable[Any]) -> list[Any]:
    return [item for item, count in Counter(items).items() if count > 1]


def _option(name: str, text: str, **settings: Any) -> click.Option:
    return click.Option([name], help=text, **settings)


def _list(name: str, text: str, callback: Any = None, **settings: Any) -> click.Option:
    return _option(name, text, multiple=True, callback=callback, **settings)


_READING = [
    _option("--dt", "Time between frames, unless a column holds times.", type=float),
    _option(
        "--time", "Column of times, or of frames with --dt; date,time; or none.", callback=_role
    ),
    _option("--track", "Columns that tell the particles apart, or none.", callback=_role),
    _list("--coords", "Columns of positions: x,y.", _columns),
    _list("--errors", "Columns of localisation errors, or none.", _columns),
    _option("--exposure", "How long the shutter is open in each frame.", type=float),
    _option("--scale", "Multiplies positions and errors.", type=float, default=1.0),
    _list("--inputs", "Columns that formulas may use: size,trap=Trap X.", _named_columns),
    _option(
        "--layout",
        "What each row or column holds: a point (the default), or a whole track.",
        type=click.Choice(["points", "rows", "columns"]),
    ),
    _list("--only", "The tracks or animals to keep.", lambda _, __, t: _items(t) or None),
    _option("--since", "The first time to keep: a number, or a date."),
    _option("--until", "The last time to keep."),
    _option("--bodypart", "Which part of an estimated pose."),
    _option("--likelihood", "The least to keep (DeepLabCut: 0.6).", type=float),
    _option("--key", "The sheet or the array, if there are several.", callback=_column),
    _option("--date-format", "Such as '%d/%m/%Y %H:%M', if dates are ambiguous."),
    _option("--timezone", "Such as Europe/Paris, for dates in local time."),
    _option("--length-unit", "Its name, if the file has none: um."),
    _option("--time-unit", "Its name, if the file has none: s."),
]
_MODEL = [
    _list("--hold", "An input that keeps each value until the next."),
    _option(
        "--dynamics",
        "Underdamped motion has inertia. By default the data decide.",
        type=click.Choice(["auto", "overdamped", "underdamped"]),
        default="auto",
    ),
    _option(
        "--clock",
        "Whether uneven time stamps are true, or a regular camera's. By default the data decide.",
        type=click.Choice(["auto", "stamps", "regular"]),
        default="auto",
    ),
    _option("--order", "Degree of a polynomial force (1).", type=int),
    _option("--harmonics", "Instead, a periodic force with this many harmonics.", type=int),
    _option("--period", "Of that force (2 pi).", type=float),
    _list("--force", "Instead, a formula such as '-k*x', once for each axis."),
    _option("--range-resident", "Instead, an animal that keeps to a home range.", is_flag=True),
    _list("--hidden", "Coordinates that were not measured. Give each a --force too.", _names),
    _list("--pairs", "A radial pair force: kernels, 'A*exp(-r/l)', or a number of splines."),
    _option("--cutoff", "The distance past which pairs do not interact.", type=float),
    _list("--box", "Side of a periodic box, or one for each axis.", type=float),
    _list("--diffusion", "Let D vary: a polynomial's degree, a formula, or one for each axis."),
    _list(
        "--shared", "Parameters common to the force and D, or none. By default, by name.", _names
    ),
    _option(
        "--states",
        "Fit discrete states: this many or, with no number, as many as the data support.",
        is_flag=False,
        flag_value="auto",
        metavar="[N]",
    ),
    _list(
        "--vary", "What differs by state: D (the default), Lambda, drive, parameters: D,c.", _names
    ),
    _option(
        "--switching",
        "Whether a particle can change its state. By default the data decide.",
        type=click.Choice(["auto", "yes", "no"]),
        default="auto",
    ),
    _option("--depth", "Of the focal slab, so that states count what leaves it.", type=float),
    _option("--states-per-dataset", "Each dataset has its own fractions and rates.", is_flag=True),
    _option(
        "--memory",
        "Fit friction that lasts, an active drive, a slow detector, or anomalous diffusion.",
        type=click.Choice(["friction", "active", "detector", "power-law"]),
    ),
    _option("--modes", "How many that memory has. By default the data decide.", type=int),
    _option("--radius", "Of the bead in metres, for the medium's modulus.", type=float),
    _option("--temperature", "In kelvin, likewise.", type=float),
    _list("--per-track", "Parameters that differ from track to track: cx,cy.", _names),
    _option("--drift", "Fit a drift of any shape that simultaneous tracks share.", is_flag=True),
    _list("--lines", "Frequencies of hum to fit: 50,100. By default they are sought.", _numbers),
    _option("--no-lines", "Do not look for spectral lines.", is_flag=True),
    _list("--start", "Starting values of parameters: a=1,w=0.5.", _values),
    _list("--fix", "Parameters to hold fixed: w=0.5.", _values),
    _option("--no-noise", "Take the positions to be exact.", is_flag=True),
    _option("--no-outliers", "Do not look for mislinked points and jumps.", is_flag=True),
    _option("--error-scale", "Fix the factor on --errors instead of fitting it.", type=float),
    _option(
        "--dataset-noise",
        "One measurement noise for all datasets, or one for each. By default the data decide.",
        type=click.Choice(["auto", "shared", "separate"]),
        default="auto",
    ),
    _option(
        "--select",
        f"Keep only the terms that a criterion supports: {', '.join(CRITERIA)} (the first).",
        is_flag=False,
        flag_value=CRITERIA[0],
        metavar="[CRITERION]",
    ),
    _option("--p", "The chance that PASTIS admits a spurious term (0.001).", type=float),
    _list(
        "--derive",
        "Also print this formula of the parameters, or a number such as 'first_passage(-1, 1)'.",
    ),
]
_OUTPUTS = [
    _option("--report", "Write a web page with figures to this file.", type=_OUTPUT),
    _option("--json", "Write the results to this file.", type=_OUTPUT),
    _option("--save", "Write the whole fit to this file, for langevinfit.load.", type=_OUTPUT),
    _option("--probabilities", "Write each point's state to this .csv file.", type=_OUTPUT),
    _option("--front", "Plot the selection to this .png, .pdf or .svg file.", type=_OUTPUT),
    _option("--kernel", "Plot the pair kernel likewise.", type=_OUTPUT),
    _option("--each", "Fit each file on its own, into a row of this .csv table.", type=_OUTPUT),
    _option("--jobs", "How many of those to fit at once (1).", type=click.IntRange(1)),
]


class _Remembering(click.Command):
    """Keeps the arguments as typed, for the report, and lets no value override another."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["typed"] = list(args)
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option in _repeated(given):
            if not (option.multiple or option.is_flag or ctx.resilient_parsing):
                raise click.UsageError(f"{option.opts[0]} takes one value. Give it once.", ctx)
        return super().parse_args(ctx, args)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="langevinfit")
def main() -> None:
    """Fit a Langevin equation to measured trajectories."""


@main.command(cls=_Remembering, params=[*_READING, *_MODEL, *_OUTPUTS])
@click.argument("files", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.pass_context
def fit(context: click.Context, /, files: tuple[Path, ...], **given: Any) -> None:
    """Fit the tracks in FILES. Several files, or a folder, are datasets of one fit.

    Columns go by name, or by index counting from 0. Results are in the units of the file.
    """
    files = (*_taken_as_values(given), *files)
    if not files:
        output = next((value for value in given.values() if isinstance(value, Path)), None)
        taken = f" {output} is taken as an output, even if a glob put it there." if output else ""
        raise click.UsageError(f"Name a file of tracks.{taken}")
    from langevinfit.cli.outputs import OPTIONS

    outputs = {kind: path for kind, flag in OPTIONS.items() if (path := given.pop(flag[2:]))}
    with plain_messages():
        _job(given, outputs).run(files, context.meta["typed"])


def _taken_as_values(given: dict[str, Any]) -> list[Path]:
    """The files that came after a bare --states or --select. Those options get their defaults."""
    files = list[Path]()
    if (select := given["select"]) is not None and select.upper() not in CRITERIA:
        if not os.path.exists(select):
            raise click.BadParameter(f"Choose from {', '.join(CRITERIA)}.", param_hint="--select")
        files, given["select"] = [Path(select)], CRITERIA[0]
    if (states := given["states"]) not in (None, "auto") and not states.isdecimal():
        if not os.path.exists(states):
            raise click.BadParameter("Give a whole number, or none at all.", param_hint="--states")
        files, given["states"] = [Path(states), *files], "auto"
    return files


def _job(given: dict[str, Any], outputs: dict[str, Path]) -> "Job":
    """The job that the values of the reading options, the model's and --jobs describe."""
    from langevinfit.cli.run import Job

    reading = {str(option.name): given.pop(str(option.name)) for option in _READING}
    given["select"] = given["select"] and given["select"].upper()
    return Job(reading, outputs, **given)


@main.command("compile")
def compile_kernels() -> None:
    """Compile every kernel now, so that no later fit waits for one."""
    from langevinfit import warmup

    warmup.compile_kernels()
