"""Messages and progress on the terminal."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from langevinfit.errors import ConvergenceError, DivergenceError, InputError
from langevinfit.progress import listening

_KEYWORDS = (
    "time|track|coords|errors|scale|inputs|only|layout|bodypart|key|timezone|date_format|"
    "length_unit"
)


def reworded(message: Any) -> str:
    """With keywords spelled as options. Lines after the first show the user's own formula."""
    text, *formula = str(message).split("\n")
    text = re.sub(rf"(?<![\w'])({_KEYWORDS})=\[\]", r"--\1 none", text)
    text = re.sub(rf"(?<![\w'])({_KEYWORDS})=(?=[.,]| |$)", r"--\1", text)
    text = re.sub(rf"(?<![\w'])({_KEYWORDS})=", r"--\1 ", text)
    text = re.sub(r"\bfixed=|^fixed\b", "--fix", re.sub(r"theta(_D)?0", "--start", text))
    text = text.replace("dataset_noise", "--dataset_noise")
    text = re.sub(r"--(\w+)_", r"--\1-", text.replace("error_scale", "--error_scale"))
    return "\n".join([re.sub(r"(?<![\w'/.-])dt\b", "--dt", text), *formula])


@contextmanager
def plain_messages() -> Iterator[None]:
    """Errors and warnings as single messages."""

    def show(message: Any, *_: Any, **__: Any) -> None:
        click.echo(f"Warning: {reworded(message)}", err=True)

    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = show
        try:
            yield
        except (InputError, ConvergenceError, DivergenceError) as error:
            raise click.ClickException(reworded(error)) from error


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
