"""Many files, fitted one by one into one table. A bad file costs only its own row."""

import time
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import pandas as pd

from langevinfit.checks import counted
from langevinfit.cli.outputs import Failures, derive_all, explained, inert, takes_stdout
from langevinfit.cli.workers import Death, Workers, stop_requests
from langevinfit.errors import InputError
from langevinfit.notes import for_command
from langevinfit.output import is_stream, replacing

if TYPE_CHECKING:
    from langevinfit.cli.run import Job

Row = dict[str, Any]

# Every table begins with these, by which `output_kind` knows it.
_COLUMNS = ("file", "error", "findings", "dynamics", "points", "tracks", "length unit", "time unit")
_REST_PER_WRITE = 20  # so that rewriting the growing table takes at most a twentieth of the time


class _Table:
    """The finished rows, and the file that keeps up with them."""

    def __init__(self, path: Path, files: list[Path]) -> None:
        self.rows: dict[int, Row] = {}  # by the index of the file
        self._path, self._files = path, files
        self._written, self._due = 0, 0.0

    def keep_up(self) -> None:
        """Save the rows so far, in case the command is killed. A stream gets only the last."""
        start = time.monotonic()
        if self._written < len(self.rows) and start >= self._due and not is_stream(self._path):
            with suppress(InputError):  # `finish` tries again, and reports
                self._write()
            self._due = start + _REST_PER_WRITE * (time.monotonic() - start)

    def finish(self) -> None:
        """Write the table, or print it if that fails. With no rows, an earlier table stays."""
        try:
            if self._written < len(self.rows):
                self._write()
        except InputError as error:
            click.echo(self._text(), nl=False)
            raise InputError(f"{error} The table is on standard output instead.") from error

    def _write(self) -> None:
        with replacing(self._path, "table", self._files) as scratch:
            scratch.write_bytes(self._text())
        self._written = len(self.rows)

    def _text(self) -> bytes:
        rows = (self.rows[index] for index in sorted(self.rows))
        table = pd.DataFrame([{key: inert(cell) for key, cell in row.items()} for row in rows])
        numbers = [name for name in table if name not in (*_COLUMNS, "notes")]
        table = table.reindex(columns=[*_COLUMNS, *numbers, "notes"])
        table = table.astype({"points": "Int64", "tracks": "Int64"}).rename(columns=inert)
        return table.to_csv(index=False).encode("utf-8", "backslashreplace")


def fit_each(job: "Job", files: list[Path], path: Path, count: int) -> None:
    """Fit every file in `count` worker processes, and exit non-zero unless all went well."""
    table = _Table(path, files)
    try:
        with stop_requests() as stops, Workers(partial(_row, job), files, count) as workers:
            while workers.unfinished and not stops:
                for index, result in workers.collect().items():
                    if isinstance(result, Death) and stops:
                        continue  # the signal that stops the command also reached its worker
                    row = _lost(files[index], result) if isinstance(result, Death) else result
                    table.rows[index] = row
                    outcome = row["error"] or row["findings"] or "fitted"
                    click.echo(f"{row['file']}: {outcome}", err=True)
                table.keep_up()
    finally:
        table.finish()
    rows = table.rows.values()
    if len(rows) < len(files):
        kept = f"Their rows are in {path}." if rows else f"Nothing was written to {path}."
        click.echo(f"Stopped after {len(rows)} of {counted(len(files), 'file')}. {kept}", err=True)
        raise click.exceptions.Exit(128 + stops[0])
    fitted = f"{sum('dynamics' in row for row in rows)} of {counted(len(rows), 'file')}"
    click.echo(f"Fitted {fitted} into {path}.", err=takes_stdout(path))
    if any(row["error"] for row in rows):
        raise click.exceptions.Exit(1)


def _lost(file: Path, death: Death) -> Row:
    return {"file": str(file), "error": death.advice}


def _row(job: "Job", file: Path) -> Row:
    try:
        return {"file": str(file)} | _results(job, file)
    except Exception as error:
        return {"file": str(file), "error": explained(error)}


def _results(job: "Job", file: Path) -> Row:
    """The cells of one file. A derived number or a check that fails costs only its own."""
    remarks, failures = list[str](), Failures()
    row: Row = dict.fromkeys(_COLUMNS[1:], "")
    with warnings.catch_warnings(record=True, action="default", category=UserWarning) as said:
        fit = job.fit(tracks := job.read([file]), remarks.append)
        derived = derive_all(fit, job.derive, failures)
        with failures.of("The diagnostics failed"):
            diagnosis = fit.diagnose()
            row["findings"] = ", ".join([*diagnosis.causes, *diagnosis.warnings])
    row |= {"error": " ".join(failures.messages), "dynamics": fit.dynamics}
    row |= {"points": fit.n_points, "tracks": fit.n_tracks}
    row |= {"length unit": tracks.length_unit, "time unit": tracks.time_unit}
    numbers = fit.estimates() | {text: (d.value, d.stderr) for text, d in derived.items()}
    for name, pair in numbers.items():
        name = f"{name} (fitted)" if name in ("file", *row, "notes") else name
        row[name], row[f"{name} stderr"] = pair
    notes = *tracks.notes, *remarks, *(warning.message for warning in said), *fit.notes
    return row | {"notes": " ".join(map(for_command, notes))}
