"""What `langevinfit compare` does: check, fit each file in a worker, compare, and write."""

import json
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import click

from langevinfit.cli.faults import check_options
from langevinfit.cli.outputs import Failures, explained, inert, takes_stdout
from langevinfit.cli.run import Job
from langevinfit.cli.workers import Death, Workers, stop_requests
from langevinfit.comparison.agreement import Outcome, refuse_faults
from langevinfit.comparison.figure import write_figure
from langevinfit.comparison.members import Member, members_of, reference_of
from langevinfit.comparison.quantities import STIFFNESS, Measured, Wanted
from langevinfit.comparison.result import ComparedConditions
from langevinfit.notes import for_command
from langevinfit.output import check_outputs, replacing
from langevinfit.results.text import bullet

# The option that asks for each kind of output, in the order of writing.
OPTIONS = {"comparison": "--json", "contrasts": "--table", "conditions": "--plot"}


@dataclass(frozen=True)
class Comparing:
    """The options, by their names. The job says how each file is read and fitted."""

    job: Job
    outputs: dict[str, Path]  # by kind
    reference: str | None
    temperature: float | None
    mean: str
    level: float
    derive: tuple[str, ...]
    skip_failed: bool

    def run(self, groups: dict[str, list[str]]) -> None:
        members = members_of(groups, self.job.reading)
        check_outputs(self.outputs, OPTIONS, [member.source.path for member in members])
        reference = reference_of([*groups], self.reference)
        quantities = [*dict.fromkeys(self.derive)] or None
        wanted = Wanted.of(quantities, self.level, self.temperature, None)
        job = replace(self.job, derive=tuple(text for text in self.derive if text != STIFFNESS))
        check_options(replace(job, jobs=None), [])
        outcomes = self._fit_all(job, wanted, members)
        self._deliver(ComparedConditions.of(outcomes, wanted, reference, self.mean))

    def _fit_all(self, job: Job, wanted: Wanted, members: list[Member]) -> list[Outcome]:
        """Stop at the first file that fails, unless such files are to be left out."""
        files, found = [member.source.path for member in members], dict[int, Measured | str]()
        measure = partial(_measure, job, wanted)
        with stop_requests() as stops, Workers(measure, files, job.jobs or 1) as workers:
            while workers.unfinished and not stops:
                for index, result in workers.collect().items():
                    if stops:
                        break
                    own = found[index] = result.advice if isinstance(result, Death) else result
                    if not self.skip_failed:
                        refuse_faults(members[index], own, wanted, "--skip-failed")
                    said = own if isinstance(own, str) else ", ".join(own.findings) or "fitted"
                    click.echo(f"{files[index]}: {said}", err=True)
        if stops:
            click.echo("Stopped. Nothing was compared or written.", err=True)
            raise click.exceptions.Exit(128 + stops[0])
        return [(member, found[index]) for index, member in enumerate(members)]

    def _deliver(self, compared: ComparedConditions) -> None:
        """Print the table, write each file whatever became of the others, and raise any failure."""
        failures = Failures()
        lines = [*compared.table_lines(), *(bullet(for_command(note)) for note in compared.notes)]
        with failures.of("Printing failed"), suppress(BrokenPipeError):  # as after `| head`
            click.echo("\n".join(lines), err=any(map(takes_stdout, self.outputs.values())))
        writers = {"comparison": _write_json, "contrasts": _write_table, "conditions": write_figure}
        bound = {kind: partial(write, compared) for kind, write in writers.items()}
        failures.write_all(self.outputs, OPTIONS, bound)


def _measure(job: Job, wanted: Wanted, file: Path) -> Measured | str:
    """Fit and check one file. Text is the reason why that failed."""
    remarks, failures = list[str](), Failures()
    try:
        with warnings.catch_warnings(record=True, action="default", category=UserWarning) as said:
            fit = job.fit(job.read([file]), remarks.append)
            found, findings = wanted.measure(fit), ["diagnostics failed"]
            with failures.of("The diagnostics failed"):
                findings = [*fit.diagnose().causes]
    except Exception as error:
        return explained(error)
    notes = *remarks, *(warning.message for warning in said), *found.notes, *failures.messages
    return found._replace(findings=(*findings, *found.findings), notes=(*map(for_command, notes),))


def _write_json(compared: ComparedConditions, path: Path) -> None:
    numbers = compared.to_dict() | {"notes": [*map(for_command, compared.notes)]}
    with replacing(path, "comparison", compared.paths) as scratch:
        scratch.write_text(json.dumps(numbers, indent=2) + "\n", "utf-8")


def _write_table(compared: ComparedConditions, path: Path) -> None:
    table = compared.to_dataframe().map(inert)
    with replacing(path, "contrasts", compared.paths) as scratch:
        table.to_csv(scratch, index=False, errors="backslashreplace")
