"""Many files, fitted one by one into one table. A bad file costs only its own row."""

import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import pandas as pd

from langevinfit.checks import counted
from langevinfit.cli.terminal import reworded
from langevinfit.errors import ConvergenceError, DivergenceError, InputError
from langevinfit.fit.tables import parameters
from langevinfit.output import replacing

if TYPE_CHECKING:
    from langevinfit.cli.run import Job


def fit_each(job: "Job", files: list[Path], path: Path, workers: int) -> None:
    spawn, rows = get_context("spawn"), []
    with ProcessPoolExecutor(workers, spawn) if workers > 1 else ThreadPoolExecutor(1) as pool:
        for row in pool.map(partial(_row, job), files):
            rows.append(row)
            click.echo(f"{row['file']}: {row['error'] or row['findings'] or 'fitted'}", err=True)
    table = pd.DataFrame(rows).convert_dtypes()
    with replacing(path, files) as scratch:
        table.map(_inert).rename(columns=_inert).to_csv(scratch, index=False)
    failed = sum(bool(row["error"]) for row in rows)
    click.echo(f"Fitted {len(rows) - failed} of {counted(len(rows), 'file')} into {path}.")
    if failed:
        raise click.exceptions.Exit(1)


def _row(job: "Job", file: Path) -> dict[str, Any]:
    row: dict[str, Any] = {"file": str(file), "error": ""}
    remarks: list[str] = []
    try:
        with warnings.catch_warnings(record=True, action="default", category=UserWarning) as said:
            fit = job.fit(tracks := job.read([file]), remarks.append)
            derived = {text: fit.derive(text) for text in job.derive}
            row["findings"] = ", ".join(fit.diagnose().causes)
    except (InputError, ConvergenceError, DivergenceError) as error:
        return row | {"error": reworded(error)}
    row |= {"dynamics": fit.dynamics, "points": fit.n_points, "tracks": fit.n_tracks}
    row |= {"length unit": tracks.length_unit, "time unit": tracks.time_unit}
    numbers = parameters(fit) | {text: (d.value, d.stderr) for text, d in derived.items()}
    for name, pair in numbers.items():
        name = f"{name} (fitted)" if name in (*row, "notes") else name
        row[name], row[f"{name} stderr"] = pair
    notes = *tracks.notes, *remarks, *(reworded(warning.message) for warning in said), *fit.notes
    return row | {"notes": " ".join(notes)}


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
