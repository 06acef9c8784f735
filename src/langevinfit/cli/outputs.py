"""The outputs of one fit. Each is tried whatever became of the others."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from langevinfit.cli.terminal import progress
from langevinfit.consequences.headline import Headline, headline
from langevinfit.consequences.named import Named
from langevinfit.diagnostics.diagnosis import Diagnosis, with_options
from langevinfit.errors import ConvergenceError, DivergenceError, InputError
from langevinfit.expressions.parser import parse
from langevinfit.fit import Fit
from langevinfit.notes import for_command
from langevinfit.output import replacing, same_file, standard_stream
from langevinfit.results.derived import Derived
from langevinfit.results.text import bullet, results

# The option that asks for each kind of output, in the order of writing.
OPTIONS = {
    "fit": "--save",
    "json": "--json",
    "states": "--probabilities",
    "front": "--front",
    "kernel": "--kernel",
    "report": "--report",
    "table": "--each",
}


def explained(error: Exception) -> str:
    """The message for the user, with the type of any exception that is not one of our own."""
    if isinstance(error, InputError | ConvergenceError | DivergenceError):
        return for_command(error)
    if isinstance(error, MemoryError):
        return "The memory ran out. Fit fewer points or terms, or lower --jobs."
    if isinstance(error, OSError):
        return f"{error}."
    return f"Unexpected {error!r}. Please report it as a bug."


def takes_stdout(path: Path) -> bool:
    """Whether this output goes to standard output, which printed text must then leave to it."""
    return standard_stream(path) == 1 and not same_file(path, Path(os.devnull))


class Failures:
    """The messages of steps that failed, kept so that the later steps can still run."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    @contextmanager
    def of(self, heading: str) -> Iterator[None]:
        """Note any exception under this heading, and carry on."""
        try:
            yield
        except Exception as error:
            self.messages.append(f"{heading}: {explained(error)}")

    def write_all(
        self,
        paths: Mapping[str, Path],
        options: Mapping[str, str],
        writers: Mapping[str, Callable[[Path], None]],
    ) -> None:
        """Write each output, by its kind. Then raise all the failures, earlier ones included."""
        written = []
        for kind, path in paths.items():
            with self.of(f"{options[kind]} failed"):
                writers[kind](path)
                written.append(str(path))
        if self.messages:
            kept = [f"Written all the same: {', '.join(written)}."] if written else []
            raise click.ClickException("\n".join([*self.messages, *kept]))


def derive_all(fit: Fit, formulas: Sequence[str], failures: Failures) -> dict[str, Derived]:
    """The number for each formula that has one. The others are noted in `failures`."""
    derived = {}
    for text in formulas:
        with failures.of(f"Cannot derive {text}"):
            dropped = {name for name, (value, _) in fit.estimates().items() if np.isnan(value)}
            if not Named.read(text) and (gone := dropped & parse(text).names):
                raise InputError(f"--select dropped {min(gone)}. Leave out the term, or --select.")
            derived[text] = fit.derive(text)
    return derived


def deliver(
    fit: Fit,
    formulas: Sequence[str],
    paths: Mapping[str, Path],
    command: str,
    remarks: list[str],
    medium: Mapping[str, Any],
    closing: Callable[[bool], list[str]] | None = None,
) -> None:
    """Print the fit and the derived numbers, write the files, and then raise any failures.

    paths: by the kind of output.
    command, remarks: what was typed, and what was said while fitting, for the report.
    medium: the radius and the temperature, or nothing.
    closing: gives the last lines to print, from whether the fit passed its diagnostics.
    """
    notes = [bullet(for_command(note)) for note in fit.notes]
    failures, diagnosis, lead = Failures(), None, Headline([], {})
    with failures.of("The summary failed"), progress():
        lead = headline(fit)
    lines = [str(fit.discovery), ""] if fit.discovery else []
    lines += [*results(fit, lead.lines), *[""] * bool(notes), *notes]
    with failures.of("The diagnostics failed"), progress():
        diagnosis = with_options(fit.diagnose())
        lines += ["", str(diagnosis)]
    derived = derive_all(fit, formulas, failures)
    if medium and fit.memory and fit.memory.kind == "friction":
        with failures.of("Cannot derive the viscosity"):
            derived["Viscosity in Pa s"] = fit.memory.viscosity(**medium)
    said = [f"{text} = {number}" for text, number in derived.items()]
    last = ["", *closing(not diagnosis or diagnosis.passed)] if closing else []
    with failures.of("Printing failed"), suppress(BrokenPipeError):  # as after `| head`
        click.echo("\n".join([*lines, *said, *last]), err=any(map(takes_stdout, paths.values())))

    numbers = {text: number.to_dict() for text, number in derived.items()}
    summary = {name: number.to_dict() for name, number in lead.numbers.items()}
    writers: dict[str, Callable[[Path], None]] = {
        "fit": fit.save,
        "json": partial(_write_json, fit, {"summary": summary, "derived": numbers}, diagnosis),
        "states": partial(_write_probabilities, fit),
        "front": partial(_write_figure, fit, kind="front"),
        "kernel": partial(_write_figure, fit, kind="kernel"),
        "report": partial(
            _write_report, fit, command=command, remarks=[*remarks, *said], medium=medium
        ),
    }
    failures.write_all(paths, OPTIONS, writers)


def inert(cell: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


def _write_figure(fit: Fit, path: Path, **keywords: Any) -> None:
    from langevinfit.report.page import write_figure  # slow to import

    write_figure(fit, path, **keywords)


def _write_report(fit: Fit, path: Path, **keywords: Any) -> None:
    from langevinfit.report.page import write_report  # slow to import

    write_report(fit, path, **keywords)


def _write_probabilities(fit: Fit, path: Path) -> None:
    if not fit.states:
        raise InputError("The model has no states. Leave out --probabilities.")
    table = fit.states.probabilities()
    table["track"] = table["track"].map(inert)
    with replacing(path, "states", fit.tracks.paths) as scratch:
        table.to_csv(scratch, index=False, errors="backslashreplace")


def _write_json(fit: Fit, derived: dict[str, Any], diagnosis: Diagnosis | None, path: Path) -> None:
    checks = None if diagnosis is None else diagnosis.to_dict()
    numbers = fit.to_dict() | {"notes": [*map(for_command, fit.notes)]}
    numbers |= derived | {"diagnostics": checks}
    with replacing(path, "json", fit.tracks.paths) as scratch:
        scratch.write_text(json.dumps(numbers, indent=2) + "\n", "utf-8")
