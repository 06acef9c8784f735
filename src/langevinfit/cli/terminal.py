"""Messages and progress on the terminal."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from langevinfit.errors import ConvergenceError, DivergenceError, InputError
from langevinfit.notes import for_command
from langevinfit.progress import listening

if TYPE_CHECKING:
    from langevinfit.data.tracks.tracks import Tracks


@contextmanager
def plain_messages() -> Iterator[None]:
    """Errors and warnings as single messages."""

    def show(message: Any, *_: Any, **__: Any) -> None:
        click.echo(f"Warning: {for_command(message)}", err=True)

    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = show
        try:
            yield
        except (InputError, ConvergenceError, DivergenceError) as error:
            raise click.ClickException(for_command(error)) from error


def say_what_was_read(files: Sequence[Path], tracks: "Tracks") -> None:
    click.echo(f"Read {', '.join(file.name for file in files)}: {tracks.summary()}", err=True)
    for note in tracks.notes:
        click.echo(for_command(note), err=True)


@contextmanager
def progress() -> Iterator[None]:
    """A bar for each pass over the data on a terminal, and a word when kernels must compile."""
    from numba.core import event

    class Compiling(event.Listener):  # type: ignore[misc]
        def on_start(self, _: Any) -> None:
            _say_compiling()

        def on_end(self, _: Any) -> None:
            pass

    bar = _bar() if sys.stderr.isatty() else nullcontext()
    with bar, event.install_listener("numba:compile", Compiling()):
        yield


@cache
def _say_compiling() -> None:
    """Once in a process."""
    print("Compiling for the first time; later runs start at once.", file=sys.stderr)


@contextmanager
def _bar() -> Iterator[None]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = "{task.description}", BarColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True)
    task, stages = bar.add_task("Fitting", total=None), list[str]()

    def advance(name: str, done: int, total: int) -> None:
        if not total:  # a stage, which names all the passes until the next
            stages.append(name)
        bar.update(
            task, description=stages[-1] if stages else name, completed=done, total=total or None
        )

    with bar, listening(advance):
        yield
