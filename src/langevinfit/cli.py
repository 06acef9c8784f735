"""The `langevinfit` command."""

import json
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

import langevinfit as lf

_OUTPUT = click.Path(dir_okay=False, path_type=Path)


def _column(_context: Any, _option: Any, text: str | None) -> str | int | None:
    return int(text) if text is not None and text.strip().isdecimal() else text


def _columns(context: Any, option: Any, texts: tuple[str, ...]) -> list[Any] | None:
    names = [name.strip() for text in texts for name in text.split(",")]
    return [_column(context, option, name) for name in names] or None


def _values(_context: Any, _option: Any, texts: tuple[str, ...]) -> dict[str, float]:
    pairs = (item.partition("=") for text in texts for item in text.split(","))
    try:
        return {name.strip(): float(value) for name, _, value in pairs}
    except ValueError as error:
        raise click.BadParameter("Give name=number, and separate several by commas.") from error


def _named_columns(texts: tuple[str, ...]) -> dict[str, Any]:
    pairs = (item.partition("=") for text in texts for item in text.split(","))
    return {
        name.strip(): _column(None, None, (column or name).strip()) for name, _, column in pairs
    }


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="langevinfit")
def main() -> None:
    """Fit a Langevin equation to measured trajectories."""


@main.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--dt", type=float, help="Time between frames, unless a column holds times.")
@click.option("--time", callback=_column, help="Column of times, or of frame numbers with --dt.")
@click.option("--track", callback=_column, help="Column that tells the particles apart.")
@click.option("--coords", multiple=True, callback=_columns, help="Columns of positions: x,y.")
@click.option("--errors", multiple=True, callback=_columns, help="Columns of localisation errors.")
@click.option("--inputs", multiple=True, help="Columns that formulas may use: size,trap=Trap X.")
@click.option("--hold", multiple=True, help="An input that keeps each value until the next.")
@click.option("--exposure", type=float, help="How long the shutter is open in each frame.")
@click.option("--scale", type=float, default=1.0, help="Multiplies positions and errors.")
@click.option(
    "--dynamics",
    type=click.Choice(["overdamped", "underdamped"]),
    default="overdamped",
    show_default=True,
    help="Underdamped motion has inertia.",
)
@click.option("--order", type=int, help="Degree of a polynomial force (1).")
@click.option("--force", multiple=True, help="A formula such as '-k*x', once for each axis.")
@click.option(
    "--pairs",
    multiple=True,
    help="A radial pair force: kernels such as 'exp(-r)' or 'A*exp(-r/l)', or a number of splines.",
)
@click.option("--cutoff", type=float, help="The distance past which pairs do not interact.")
@click.option("--box", type=float, multiple=True, help="Side of a periodic box, or one per axis.")
@click.option(
    "--kernel", type=_OUTPUT, help="Plot the pair kernel to this .png, .pdf or .svg file."
)
@click.option("--start", multiple=True, callback=_values, help="Starting values: a=1,w=0.5.")
@click.option("--fix", multiple=True, callback=_values, help="Parameters to hold fixed: w=0.5.")
@click.option(
    "--diffusion",
    multiple=True,
    help="Let D vary: the degree of a polynomial, a formula, or one formula for each axis.",
)
@click.option("--derive", multiple=True, help="Also print this formula of the parameters.")
@click.option("--no-outliers", is_flag=True, help="Do not look for mislinked points and jumps.")
@click.option("--error-scale", type=float, help="Fix the factor on --errors instead of fitting it.")
@click.option(
    "--select",
    type=click.Choice(["PASTIS", "AIC", "BIC", "EBIC", "SIC"], case_sensitive=False),
    is_flag=False,
    flag_value="PASTIS",
    help="Keep only the terms that a criterion supports (PASTIS). Put it after FILE.",
)
@click.option("--p", type=float, help="The chance that PASTIS admits a spurious term (0.001).")
@click.option("--front", type=_OUTPUT, help="Plot the selection to this .png, .pdf or .svg file.")
@click.option("--json", "json_path", type=_OUTPUT, help="Also write the results to this file.")
def fit(
    file: Path,
    dynamics: str,
    inputs: tuple[str, ...],
    hold: tuple[str, ...],
    order: int | None,
    force: tuple[str, ...],
    start: dict[str, float],
    fix: dict[str, float],
    diffusion: tuple[str, ...],
    derive: tuple[str, ...],
    no_outliers: bool,
    error_scale: float | None,
    select: str | None,
    p: float | None,
    front: Path | None,
    json_path: Path | None,
    **reading: Any,
) -> None:
    """Fit the tracks in FILE, delimited text with one row per point.

    Columns go by name, or by index counting from 0. Results are in the units of the file.
    """
    _check_outputs(file, front, json_path)
    if not select and (front or p is not None):
        raise click.ClickException("--p and --front belong to a selection. Add --select.")
    if p is not None and select != "PASTIS":
        raise click.ClickException(f"--p belongs to PASTIS, and {select} has none. Leave it out.")
    if force and order is not None:
        raise click.ClickException("--order and --force both give the force. Leave one out.")
    underdamped = dynamics == "underdamped"
    with _plain_messages():
        tracks = lf.read_tracks(file, inputs=_named_columns(inputs), **reading).hold(*hold)
        click.echo(f"Read {file.name}: {tracks.summary()}", err=True)
        kind = lf.UnderdampedLangevinInference if underdamped else lf.OverdampedLangevinInference
        F = _model(
            force or (str(1 if order is None else order),),
            bool(force),
            "vector",
            tracks,
            underdamped,
        )
        D = _model(diffusion, False, "matrix", tracks, underdamped) if diffusion else None
        used = F.suited(tracks, 1).variables | (D.suited(tracks, 2).variables if D else set())
        if unused := set(tracks.inputs) - used:
            raise click.ClickException(f"No formula uses the input {min(unused)}. Check its name.")
        own = set(D.param_names if D else ()).difference(F.param_names)

        def share(values: dict[str, float], of_D: bool) -> dict[str, float]:
            mine = (key for key in values if (key in own or bool(D and key[:2] == "D.")) == of_D)
            return {key.removeprefix("D." * of_D): values[key] for key in mine}

        with _progress():
            engine = kind(tracks)
            result = engine.infer_force(
                F,
                share(start, False),
                fixed=share(fix, False),
                outliers=not no_outliers,
                error_scale=error_scale,
            )
            if D:
                result = engine.infer_diffusion(
                    D, theta_D0=share(start, True), fixed=share(fix, True)
                )
            if select and (result.force.family.free.basis or not D):
                result = engine.sparsify_force(select, p)
            if select and D and (result.diffusion.family.free.basis or not result.selection):
                result = engine.sparsify_diffusion(select, p)
        click.echo(result)
        derived = {text: result.derive(text) for text in derive}
        for text, number in derived.items():
            click.echo(f"{text} = {number}")
        if json_path:
            numbers = result.to_dict() | {"derived": {k: v.to_dict() for k, v in derived.items()}}
            json_path.write_text(json.dumps(numbers, indent=2) + "\n", encoding="utf-8")
        if front:
            from matplotlib.figure import Figure

            figure = Figure(layout="constrained")
            lf.plot_front(result, figure.subplots())
            figure.savefig(front, dpi=150)


def _model(texts: tuple[str, ...], formula: bool, rank: str, tracks: Any, underdamped: bool) -> Any:
    if not formula and len(texts) == 1 and texts[0].strip().lstrip("-").isdecimal():
        return lf.monomials(int(texts[0]), tracks.dim, underdamped, rank=rank).to_psf()
    return lf.formula(texts)


def _check_outputs(file: Path, front: Path | None, json_path: Path | None) -> None:
    for path in filter(None, (front, json_path)):
        if path.exists() and path.samefile(file):
            raise click.ClickException(f"{path} would overwrite the input. Choose another path.")
    if front and (front.suffix.lower() not in (".png", ".pdf", ".svg") or front == json_path):
        raise click.ClickException("--front needs a file of its own, ending in .png, .pdf or .svg.")


@contextmanager
def _plain_messages() -> Iterator[None]:
    """Errors and warnings as single messages, with keywords spelled as options."""

    def reworded(message: Any) -> str:
        text, *formula = str(message).split("\n")
        text = re.sub(r"\b(time|track|coords|errors|inputs)=(?=\.)", r"--\1", text)
        text = re.sub(r"^(time|track|coords|errors|inputs)=", r"--\1 ", text)
        text = re.sub(r"\bfixed=|^fixed\b", "--fix", re.sub(r"theta(_D)?0", "--start", text))
        text = text.replace("error_scale", "--error-scale")
        return "\n".join([re.sub(r"(?<![\w'/.-])dt\b", "--dt", text), *formula])

    def show(message: Any, *_: Any, **__: Any) -> None:
        click.echo(f"Warning: {reworded(message)}", err=True)

    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = show
        try:
            yield
        except (lf.InputError, lf.ConvergenceError) as error:
            raise click.ClickException(reworded(error)) from error
        except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
            raise click.ClickException(
                f"Cannot write {error.filename}: {error.strerror}."
            ) from error


@contextmanager
def _progress() -> Iterator[None]:
    """A bar for each pass over the data on a terminal, and a word when kernels must compile."""
    from numba.core import event
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    from langevinfit.progress import listening

    console = Console(stderr=True)
    bar = Progress(
        "{task.description}",
        BarColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )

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
