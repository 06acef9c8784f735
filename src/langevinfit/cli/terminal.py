"""Messages and progress on the terminal."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from langevinfit.errors import ConvergenceError, DivergenceError, InputError
from langevinfit.notes import for_command
from langevinfit.progress import listening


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


@contextmanager
def progress() -> Iterator[None]:
    """A bar for each pass over the data on a terminal, and a word when kernels must compile."""
    from numba.core import event
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    console = Console(stderr=True)
    columns = "{task.description}", BarColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)

    class Compiling(event.Listener):  # type: ignore[misc]
        said = False

        def on_start(self, _: Any) -> None:
            if not self.said:
                console.print("Compiling for the first time; later runs start at once.")
            self.said = True

        def on_end(self, _: Any) -> None:
            pass

    task = bar.add_task("Fitting", total=None)

    def advance(name: str, done: int, total: int) -> None:
        bar.update(task, description=name, completed=done, total=total)

    with bar, listening(advance), event.install_listener("numba:compile", Compiling()):
        yield
