"""What `langevinfit fit` does: read, choose the dynamics, fit, check, and write."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np

import langevinfit as lf
from langevinfit.cli.drift import steadied
from langevinfit.cli.each import fit_each
from langevinfit.cli.faults import check_model, check_options, integer, spline_count
from langevinfit.cli.outputs import deliver
from langevinfit.cli.per_track import with_per_track
from langevinfit.cli.terminal import progress, say_what_was_read
from langevinfit.data.layout import Layout
from langevinfit.data.reading.folders import list_files
from langevinfit.data.tracks.wrapping import unwrapped
from langevinfit.errors import InputError
from langevinfit.fitting.hidden import checked_names
from langevinfit.notes import for_command
from langevinfit.output import output_kind, same_file
from langevinfit.terms.basis import check_size
from langevinfit.terms.family import Family
from langevinfit.terms.psf import PSF
from langevinfit.terms.states import uses_velocity

Values = dict[str, float]  # of parameters, by name


@dataclass(frozen=True)
class Job:
    """The options, by their names."""

    reading: dict[str, Any]  # the keywords of `read_tracks`
    outputs: dict[str, Path]  # by kind, in the order of writing
    hold: tuple[str, ...]
    dynamics: str
    clock: str
    order: int | None
    harmonics: int | None
    period: float | None
    force: tuple[str, ...]
    range_resident: bool
    hidden: tuple[str, ...]
    pairs: tuple[str, ...]
    cutoff: float | None
    box: tuple[float, ...]
    diffusion: tuple[str, ...]
    shared: tuple[str, ...]
    states: str | None
    vary: tuple[str, ...]
    switching: str
    depth: float | None
    states_per_dataset: bool
    memory: str | None
    modes: int | None
    radius: float | None
    temperature: float | None
    per_track: tuple[str, ...]
    drift: bool
    lines: tuple[float, ...]
    no_lines: bool
    start: Values
    fix: Values
    no_noise: bool
    no_outliers: bool
    error_scale: float | None
    dataset_noise: str
    select: str | None
    p: float | None
    derive: tuple[str, ...]
    jobs: int | None

    @property
    def each(self) -> Path | None:
        """The table to write, if each file is to be fitted on its own."""
        return self.outputs.get("table")

    @property
    def degree_of_D(self) -> int | None:
        """The degree or number of harmonics that `--diffusion` gives, or None for a formula."""
        return integer(self.diffusion[0]) if len(self.diffusion) == 1 else None

    @property
    def shared_names(self) -> list[str] | None:
        """The argument `shared` of `infer_diffusion`."""
        return [] if self.shared == ("none",) else [*self.shared] or None

    @property
    def state_keywords(self) -> dict[str, Any] | None:
        """Those of `infer_states`, which any of its options asks for."""
        given = {
            "n": integer(self.states or ""),
            "vary": self.vary or None,
            "switching": {"auto": None, "yes": True, "no": False}[self.switching],
            "depth": self.depth,
            "per_dataset": self.states_per_dataset or None,
        }
        given = {key: value for key, value in given.items() if value is not None}
        return given if given or self.states else None

    @property
    def medium(self) -> dict[str, float]:
        """The keywords of a memory's modulus and viscosity, if they are given."""
        given = {"radius": self.radius, "temperature": self.temperature}
        return {key: value for key, value in given.items() if value is not None}

    def run(self, files: Sequence[Path], typed: list[str]) -> None:
        listed = list_files(list(files))
        if self.each and output_kind(self.each) == "table":
            # When the same command is run again, its glob also matches its own table.
            listed = [file for file in listed if not same_file(file, self.each)] or listed
        check_options(self, listed)
        if self.each:
            fit_each(self, listed, self.each, self.jobs or 1)
        else:
            self._fit_together(files, typed)

    def _fit_together(self, files: Sequence[Path], typed: list[str]) -> None:
        tracks, remarks = self.read(files), list[str]()
        say_what_was_read(files, tracks)

        def remark(text: str) -> None:
            remarks.append(text)
            click.echo(for_command(text), err=True)

        with progress():
            fit = self.fit(tracks, remark)
        command = shlex.join(["langevinfit", "fit", *typed])
        deliver(fit, self.derive, self.outputs, command, remarks, self.medium)

    def read(self, files: Sequence[Path]) -> lf.Tracks:
        return lf.read_tracks(list(files), **self.reading).hold(*self.hold)

    def fit(self, tracks: lf.Tracks, remark: Callable[[str], None]) -> lf.Fit:
        inertia = self._has_inertia(tracks, remark)
        F, D = self._checked_models(tracks, inertia)
        kind = lf.UnderdampedLangevinInference if inertia else lf.OverdampedLangevinInference
        engine = kind(tracks, threads=1 if (self.jobs or 1) > 1 else None, hidden=self.hidden)
        fit = engine.infer_force(
            F.psf,
            F.start,
            fixed=F.fixed,
            Lambda=0.0 if self.no_noise else None,
            outliers=not self.no_outliers,
            error_scale=self.error_scale,
            dataset_noise=self.dataset_noise,
            clock=self.clock,
            lines=False if self.no_lines else [*self.lines] or None,
            drift=self.drift,
        )
        if D:
            shared = self.shared_names
            fit = engine.infer_diffusion(D.psf, theta_D0=D.start, fixed=D.fixed, shared=shared)
        if self.memory:
            fit = engine.infer_memory(self.memory.replace("-", " "), self.modes)
        if self.state_keywords is not None:
            fit = engine.infer_states(**self.state_keywords)
        if self.select:
            for part, family, sparsify in (
                ("force", F, engine.sparsify_force),
                ("diffusion", D, engine.sparsify_diffusion),
            ):
                if family and family.free.basis:
                    fit = sparsify(self.select, self.p)
                elif family and family.free.param_names:
                    remark(f"--select keeps the whole {part}: it is not linear in its parameters.")
        return fit

    def _checked_models(self, tracks: lf.Tracks, inertia: bool) -> tuple[Family, Family | None]:
        """The force and any diffusion, with their starting and fixed values."""
        F = self.force_model(tracks.dim, inertia)
        D = self.diffusion_model(tracks.dim, inertia)
        both = (f"D.{name}" for name in self.per_track if name in self.shared)
        F, D = with_per_track([*dict.fromkeys([*self.per_track, *both])], F, D)
        (start, start_D), (fix, fix_D) = _shared_out(self.start, F, D), _shared_out(self.fix, F, D)
        layout = Layout(tracks.dim, inertia, checked_names(self.hidden, tracks))
        force = Family.of(F, 1, tracks, layout, start, fix)
        diffusion = Family.of(D, 2, tracks, layout, start_D, fix_D) if D else None
        check_model(self, tracks, force, diffusion)
        return force, diffusion

    def _has_inertia(self, tracks: lf.Tracks, remark: Callable[[str], None]) -> bool:
        if self.dynamics != "auto":
            return self.dynamics == "underdamped"
        F = self.force_model(tracks.dim, False).bind(tracks, 1)
        D = self.diffusion_model(tracks.dim, False)
        if uses_velocity(F.variables | (D.bind(tracks, 2).variables if D else set()), tracks.dim):
            return True
        if self.hidden:  # a formula with inertia has a velocity
            return False
        if self.memory not in (None, "friction"):  # those smooth the steps, as inertia would
            remark("The dynamics are taken as overdamped, as this memory would pass for inertia.")
            return False
        # The choice takes several fits, so first refuse what is wrong under either dynamics.
        try:
            self._checked_models(tracks, False)
        except InputError as fault:
            try:
                self._checked_models(tracks, True)
            except InputError:
                raise fault from None
        tracks = unwrapped(tracks, F.domain.periods)
        tracks = steadied(tracks, self.clock) if self.drift else tracks
        choice = lf.choose_dynamics(tracks, self.clock)
        remark(str(choice))
        return choice.name == "underdamped"

    def force_model(self, dim: int, inertia: bool) -> PSF:
        """The force that the options describe, for tracks with this many coordinates."""
        own = list[Any]()
        if self.force:
            own.append(lf.formula(self.force, hidden=self.hidden))
        elif self.range_resident:
            own.append(lf.range_resident(inertia, dim))
        elif self.harmonics is not None:
            own.append(lf.fourier(self.harmonics, dim, self._period))
        elif self.order is not None or not self.pairs:
            own.append(lf.monomials(1 if self.order is None else self.order, dim, inertia))
        periodic = self.harmonics is not None
        if inertia and not self.force and self.order is None and (self.pairs or periodic):
            velocities = lf.monomials(1, dim, velocity=True)
            own.append(velocities[[label for label in velocities.labels if "v" in label]])
        if self.pairs:
            own.append(self._pairs(dim))
        model = sum(own[1:], own[0])
        return model if isinstance(model, PSF) else model.to_psf()

    def _pairs(self, dim: int) -> Any:
        kernels: Any = self.pairs[0] if len(self.pairs) == 1 else list(self.pairs)
        if (splines := spline_count(self.pairs)) is not None and self.cutoff is not None:
            check_size(splines)
            knots = np.linspace(0, self.cutoff, splines - 2)
            kernels = lf.bsplines(knots, variables="r")
        box = [None if side == 0 else side for side in self.box]
        return lf.radial_pairs(kernels, dim, self.cutoff, box[0] if len(box) == 1 else box or None)

    def diffusion_model(self, dim: int, inertia: bool) -> PSF | None:
        """The diffusion that the options describe, or None for a constant."""
        if self.range_resident:
            return lf.formula("D")
        if (order := self.degree_of_D) is not None:
            if self.harmonics is not None:
                return lf.fourier(order, dim, self._period, rank="matrix").to_psf()
            return lf.symmetric_matrix_basis(dim, order, inertia).to_psf()
        return lf.formula(self.diffusion, hidden=self.hidden) if self.diffusion else None

    @property
    def _period(self) -> float:
        return 2 * np.pi if self.period is None else self.period


def _shared_out(values: Values, F: PSF, D: PSF | None) -> tuple[Values, Values]:
    """The force's and the diffusion's. Where both have an `a`, the diffusion's is `D.a`."""
    if D is None:
        return values, {}
    own = set(D.param_names).difference(F.param_names)
    theirs = [key for key in values if key in own or key.startswith("D.")]
    if twice := [key for key in theirs if f"D.{key}" in theirs]:
        raise InputError(f"{twice[0]} and D.{twice[0]} are the same parameter. Name it once.")
    of_force = {key: value for key, value in values.items() if key not in theirs}
    return of_force, {key.removeprefix("D."): values[key] for key in theirs}
