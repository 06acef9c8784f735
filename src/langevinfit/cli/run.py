"""What `langevinfit fit` does: read, choose the dynamics, fit, check, and write."""

import json
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np

import langevinfit as lf
from langevinfit.cli.each import fit_each
from langevinfit.cli.terminal import progress
from langevinfit.engines import ENGINES
from langevinfit.errors import InputError
from langevinfit.estimators.experiment import periods
from langevinfit.models.psf import PSF
from langevinfit.models.states import uses_velocity
from langevinfit.output import check_output, replacing
from langevinfit.report.page import check_report, draw, write_report
from langevinfit.tracks.reading.folders import list_files
from langevinfit.tracks.wrapping import unwrapped

Values = dict[str, float]  # of parameters, by name


@dataclass(frozen=True)
class Job:
    """The options, by their names."""

    reading: dict[str, Any]
    hold: tuple[str, ...]
    dynamics: str
    order: int | None
    harmonics: int | None
    period: float | None
    force: tuple[str, ...]
    pairs: tuple[str, ...]
    cutoff: float | None
    box: tuple[float, ...]
    diffusion: tuple[str, ...]
    start: Values
    fix: Values
    no_noise: bool
    no_outliers: bool
    error_scale: float | None
    select: str | None
    p: float | None
    derive: tuple[str, ...]
    report: Path | None
    json_path: Path | None
    save: Path | None
    front: Path | None
    kernel: Path | None
    each: Path | None
    jobs: int | None

    def run(self, files: Sequence[Path], typed: list[str]) -> None:
        self._check(listed := list_files(list(files)))
        if self.each:
            fit_each(self, listed, self.each, self.jobs or 1)
        else:
            self._fit_together(files, typed)

    def _fit_together(self, files: Sequence[Path], typed: list[str]) -> None:
        tracks, remarks = self.read(files), list[str]()
        click.echo(f"Read {', '.join(file.name for file in files)}: {tracks.summary()}", err=True)
        for note in tracks.notes:
            click.echo(note, err=True)

        def remark(text: str) -> None:
            remarks.append(text)
            click.echo(text, err=True)

        with progress():
            fit = self.fit(tracks, remark)
            diagnosis = fit.diagnose()
        click.echo(f"{fit}\n\n{diagnosis}")
        derived = {text: fit.derive(text) for text in self.derive}
        for text, number in derived.items():
            remarks.append(f"{text} = {number}")
            click.echo(remarks[-1])

        if self.json_path:
            more = {"derived": {text: number.to_dict() for text, number in derived.items()}}
            numbers = fit.to_dict() | more | {"diagnostics": diagnosis.to_dict()}
            with replacing(self.json_path, tracks.paths) as scratch:
                scratch.write_text(json.dumps(numbers, indent=2) + "\n", "utf-8")
        if self.save:
            fit.save(self.save)
        for path, plot in ((self.front, lf.plot_front), (self.kernel, lf.plot_kernel)):
            if path:
                with replacing(path, tracks.paths) as scratch:
                    draw(plot, fit, scratch)
        if self.report:
            write_report(fit, self.report, shlex.join(["langevinfit", "fit", *typed]), remarks)

    def read(self, files: Sequence[Path]) -> lf.Tracks:
        return lf.read_tracks(list(files), **self.reading).hold(*self.hold)

    def fit(self, tracks: lf.Tracks, remark: Callable[[str], None]) -> lf.Fit:
        underdamped = self._underdamped(tracks, remark)
        F, D = self._force(tracks, underdamped), self._diffusion(tracks, underdamped)
        if unused := set(self.reading["inputs"] or ()) - _variables(F, D, tracks):
            raise InputError(f"No formula uses the input {min(unused)}. Check its name.")
        (start, start_D), (fix, fix_D) = _shared_out(self.start, F, D), _shared_out(self.fix, F, D)
        engine = ENGINES[underdamped](tracks, threads=1 if (self.jobs or 1) > 1 else None)
        fit = engine.infer_force(
            F,
            start,
            fixed=fix,
            Lambda=0.0 if self.no_noise else None,
            outliers=not self.no_outliers,
            error_scale=self.error_scale,
        )
        if D:
            fit = engine.infer_diffusion(D, theta_D0=start_D, fixed=fix_D)
        if self.select and (fit.force.family.free.basis or not D):
            fit = engine.sparsify_force(self.select, self.p)
        if self.select and D and (fit.diffusion.family.free.basis or not fit.selection):
            fit = engine.sparsify_diffusion(self.select, self.p)
        return fit

    def _underdamped(self, tracks: lf.Tracks, remark: Callable[[str], None]) -> bool:
        if self.dynamics != "auto":
            return self.dynamics == "underdamped"
        F, D = self._force(tracks, False).suited(tracks, 1), self._diffusion(tracks, False)
        if uses_velocity(_variables(F, D, tracks), tracks.dim):
            return True
        if F.shape[0] != tracks.dim:
            return False  # the engine says what is wrong
        choice = lf.choose_dynamics(unwrapped(tracks, periods(F)))
        remark(str(choice))
        return choice.name == "underdamped"

    def _force(self, tracks: lf.Tracks, underdamped: bool) -> PSF:
        dim, own = tracks.dim, list[Any]()
        if self.force:
            own.append(lf.formula(self.force))
        elif self.harmonics is not None:
            own.append(lf.fourier(self.harmonics, dim, self._period))
        elif self.order is not None or not self.pairs:
            own.append(lf.monomials(1 if self.order is None else self.order, dim, underdamped))
        if underdamped and not self.force and self.order is None and (self.pairs or self.harmonics):
            velocities = lf.monomials(1, dim, velocity=True)
            own.append(velocities[[label for label in velocities.labels if "v" in label]])
        if self.pairs:
            own.append(self._pairs(dim))
        model = sum(own[1:], own[0])
        return model if isinstance(model, PSF) else model.to_psf()

    def _pairs(self, dim: int) -> Any:
        kernels: Any = self.pairs[0] if len(self.pairs) == 1 else list(self.pairs)
        if self.pairs[0].isdecimal() and len(self.pairs) == 1 and int(kernels) > 1:
            if self.cutoff is None or int(kernels) < 4:
                raise InputError("A number of splines needs --cutoff, and must be at least 4.")
            knots = np.linspace(0, self.cutoff, min(int(kernels), 3000) - 2)
            kernels = lf.bsplines(knots, variables="r")
        box = [side or None for side in self.box]
        return lf.radial_pairs(kernels, dim, self.cutoff, box[0] if len(box) == 1 else box or None)

    def _diffusion(self, tracks: lf.Tracks, underdamped: bool) -> PSF | None:
        if len(self.diffusion) == 1 and self.diffusion[0].strip().lstrip("-").isdecimal():
            order = int(self.diffusion[0])
            if self.harmonics is not None:
                return lf.fourier(order, tracks.dim, self._period, rank="matrix").to_psf()
            return lf.symmetric_matrix_basis(tracks.dim, order, underdamped).to_psf()
        return lf.formula(self.diffusion) if self.diffusion else None

    @property
    def _period(self) -> float:
        return self.period or 2 * np.pi

    def _check(self, files: list[Path]) -> None:
        """Before the work, so that none is lost."""
        paths = self.report, self.json_path, self.save, self.front, self.kernel, self.each
        outputs = [path for path in paths if path]
        for path in outputs:
            (check_report if path is self.report else check_output)(path, files)
        if fault := next(self._faults(outputs), None):
            raise InputError(fault)

    def _faults(self, outputs: list[Path]) -> Iterator[str]:
        if self.each and (len(outputs) > 1 or self.each.suffix.lower() != ".csv"):
            yield "--each writes one table, in a .csv file. Leave out the other outputs."
        if self.jobs and not self.each:
            yield "--jobs belongs to --each. Add that."
        if len({path.resolve() for path in outputs}) < len(outputs):
            yield "Each output needs a file of its own."
        suffixes = {path.suffix.lower() for path in (self.front, self.kernel) if path}
        if suffixes - {".png", ".pdf", ".svg"}:
            yield "A figure needs a file ending in .png, .pdf or .svg."
        if not self.select and (self.front or self.p is not None):
            yield "--p and --front belong to a selection. Add --select."
        if self.p is not None and self.select != "PASTIS":
            yield f"--p belongs to PASTIS, and {self.select} has none. Leave it out."
        if bool(self.force) + (self.order is not None) + (self.harmonics is not None) > 1:
            yield "--order, --harmonics and --force each give the force. Keep one."
        if self.period is not None and self.harmonics is None:
            yield "--period belongs to --harmonics. Add that."
        if not self.pairs and (self.cutoff is not None or self.box or self.kernel):
            yield "--cutoff, --box and --kernel belong to --pairs. Add that."


def _variables(F: PSF, D: PSF | None, tracks: lf.Tracks) -> frozenset[str]:
    return F.suited(tracks, 1).variables | (D.suited(tracks, 2).variables if D else set())


def _shared_out(values: Values, F: PSF, D: PSF | None) -> tuple[Values, Values]:
    """The force's and the diffusion's. Where both have an `a`, the diffusion's is `D.a`."""
    if D is None:
        return values, {}
    own = set(D.param_names).difference(F.param_names)
    theirs = [key for key in values if key in own or key.startswith("D.")]
    of_force = {key: value for key, value in values.items() if key not in theirs}
    return of_force, {key.removeprefix("D."): values[key] for key in theirs}
