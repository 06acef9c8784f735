"""`langevinfit discover`. Nothing heavy is imported until it runs, so that `--help` is quick."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from langevinfit.cli.options import _OUTPUTS, _READING, _option, _Remembering
from langevinfit.cli.terminal import plain_messages, progress, say_what_was_read
from langevinfit.output import check_outputs

_READ = [option for option in _READING if option.name != "inputs"]
_SEARCH = [
    _option("--period", "Of the coordinates, if they are angles: 6.283185307.", type=float),
    _option("--depth", "Of the focal slab, so that states count what leaves it.", type=float),
]
_WRITE = [own for own in _OUTPUTS if own.name in ("report", "json", "save", "probabilities")]


@click.command(cls=_Remembering, params=[*_READ, *_SEARCH, *_WRITE])
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.pass_context
def discover(context: click.Context, /, files: tuple[Path, ...], **given: Any) -> None:
    """Find the simplest model that describes the tracks in FILES, and fit it.

    It tries inertia, a nonlinear force, a varying D, states, parameters for each track, memory and
    drift, and keeps what matters. Several files, or a folder, are datasets of one fit.
    """
    import langevinfit as lf
    from langevinfit.cli.outputs import OPTIONS, deliver
    from langevinfit.data.reading.folders import list_files
    from langevinfit.results.discovery import closing_lines, command

    outputs = {kind: path for kind, flag in OPTIONS.items() if (path := given.get(flag[2:]))}
    reading = {str(option.name): given[str(option.name)] for option in _READ}
    with plain_messages():
        check_outputs(outputs, OPTIONS, list_files(list(files)))
        tracks = lf.read_tracks(list(files), **reading)
        say_what_was_read(files, tracks)
        with progress():
            fit = lf.discover(tracks, given["period"], given["depth"])
        assert fit.discovery
        typed = _as_typed(context, files)
        closing = partial(closing_lines, fit.discovery, typed, _in_python(context, files, reading))
        deliver(fit, (), outputs, command(fit.discovery, typed), [], {}, closing)


def _as_typed(context: click.Context, files: tuple[Path, ...]) -> list[str]:
    """The files, and the options that read them."""
    values = context.command.make_parser(context).parse_args(list(context.meta["typed"]))[0]
    found = [f"./{file}" if str(file).startswith("-") else str(file) for file in files]
    for option in (own for own in _READ if _was_typed(context, str(own.name))):
        own = values[str(option.name)]
        for text in own if option.multiple else [own]:
            found += [option.opts[0], text]
    return found


def _in_python(context: click.Context, files: tuple[Path, ...], reading: dict[str, Any]) -> str:
    paths = [*map(str, files)]
    given = (f", {key}={own!r}" for key, own in reading.items() if _was_typed(context, key))
    return f"tracks = lf.read_tracks({paths if paths[1:] else paths[0]!r}{''.join(given)})"


def _was_typed(context: click.Context, name: str) -> bool:
    return context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE
