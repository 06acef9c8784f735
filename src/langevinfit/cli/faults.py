"""The checks that come before the fit, so that no mistake in the options costs any work."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations, product
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from langevinfit.cli.outputs import OPTIONS
from langevinfit.consequences.named import Named
from langevinfit.data.source import Extent
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.errors import InputError
from langevinfit.estimators.memory.search import MOST_MODES
from langevinfit.estimators.states.search import MOST_STATES
from langevinfit.expressions.parser import column_of, parse, pointing
from langevinfit.fitting.shared_names import asked_names
from langevinfit.model.states import SCALED
from langevinfit.output import check_outputs
from langevinfit.results.si import in_SI
from langevinfit.selection.criteria import Criterion, penalties
from langevinfit.terms.family import Family
from langevinfit.terms.psf import PSF
from langevinfit.terms.states import component_names

if TYPE_CHECKING:
    from langevinfit.cli.run import Job

_NAMES_SHOWN = 40
_LEAST_SPLINES = 4  # cubic ones, over a single interval


def check_options(job: "Job", files: Sequence[Path]) -> None:
    """Check all that needs no data. The paths come first, since a glob causes other faults too."""
    check_outputs(job.outputs, OPTIONS, files)
    for faults in (_output_faults(job), _number_faults(job), _model_faults(job)):
        if fault := next(faults, None):
            raise InputError(fault)
    for text in job.derive:
        _ = Named.read(text) or parse(text)
    if job.each:
        _check_for_any_file(job)


def check_model(job: "Job", tracks: Tracks, force: Family, diffusion: Family | None) -> None:
    """Check the options against the tracks that were read and the models that suit them."""
    used = force.psf.variables | (diffusion.psf.variables if diffusion else set())
    if unused := {*(job.reading["inputs"] or ()), *job.hold} - used:
        raise InputError(f"No formula uses the input {min(unused)}. Check its name.")
    if job.no_noise and tracks.errors is not None:
        raise InputError(
            "--no-noise takes the positions to be exact, but the tracks have localisation errors. "
            "Add --errors none, or leave out --no-noise."
        )
    for family in filter(None, (force, diffusion)):
        if both := family.start.keys() & family.fixed.keys():
            raise InputError(f"--start and --fix both name {min(both)}. Leave it out of one.")
    if diffusion and job.shared_names:
        asked_names(job.shared_names, force.psf, diffusion.psf)
    if job.medium:
        in_SI(*map(str, tracks.units_with(None, None)))
    models = force.psf, diffusion.psf if diffusion else None
    known = derivable(tracks.dim, *models, tracks.n_datasets)
    _check_names(job.derive, known + _further(job, tracks.dim, tracks.n_datasets))
    fitted = [*SCALED, *force.free.param_names, *(diffusion.free.param_names if diffusion else ())]
    for name in (name for name in job.vary if name.removeprefix("D.") not in fitted):
        raise InputError(
            f"--vary names {name!r}, which is none of {', '.join(fitted[:_NAMES_SHOWN])}."
        )
    if job.select:
        if not (force.free.basis or (diffusion and diffusion.free.basis)):
            raise InputError(
                "--select needs free terms that are linear in their parameters, and this model has "
                "none, or is not linear. Hold the others with --fix, or leave out --select."
            )
        name, p, gamma = Criterion.of(job.select, job.p, None)
        penalties(name, 1, np.e, p, Extent.of(tracks).duration, gamma)


def derivable(dim: int, F: PSF, D: PSF | None, datasets: int = 1) -> list[str]:
    """The names that `Fit.derive` will know, unless a selection drops some."""
    matrix, own = component_names(dim, 2, F.hidden), D.param_names if D else ()
    noises = [f"Lambda{name[1:]}" for name in component_names(dim, 2)]
    names = [*F.param_names, *matrix, *noises, *own, *["D"] * (dim == 1)]
    names += [f"{name}[{index}]" for index in range(datasets) for name in noises]
    return [*names, *(f"mean {name}" for name in matrix), *(f"D.{name}" for name in own)]


def _of_states(job: "Job", datasets: int) -> list[str]:
    """The names that states may add."""
    if job.state_keywords is None:
        return []
    n = range(min(job.state_keywords.get("n", MOST_STATES), MOST_STATES))
    own = [f"fraction_{i}" for i in n] + [f"rate_{i}_{j}" for i, j in permutations(n, 2)]
    if job.states_per_dataset:
        own = [f"{name}[{k}]" for k in range(datasets) for name in own]
    varied = ["D", *job.vary, *(f"D.{name}" for name in job.vary)]
    varied += [name.removeprefix("D.") for name in job.vary]  # if it is shared
    return [f"{name}_{i}" for name in varied for i in n] + own


def _further(job: "Job", dim: int, datasets: int) -> list[str]:
    """The names that states, spreads across tracks and a memory may add."""
    found = [f"spread_{own}" for name in job.per_track for own in (name, name.removeprefix("D."))]
    axes = ["", *(name[1:] for name in component_names(dim, 2))]
    if job.memory == "power-law":
        found += ["exponent", "coefficient"]
    elif job.memory:
        stems = "time", *(f"strength{own}" for own in axes[: None if job.memory == "active" else 1])
        found += [f"{stem}_{j}" for j in range(job.modes or MOST_MODES) for stem in stems]
        found += [f"T{own}" for own in axes if job.memory == "friction"]
    return _of_states(job, datasets) + found


def integer(text: str) -> int | None:
    """The integer that the text spells, or None if it is a formula."""
    return int(text) if re.fullmatch(r"\s*[-+]?\d{1,100}\s*", text) else None


def spline_count(pairs: Sequence[str]) -> int | None:
    """The number of splines that `--pairs` asks for, if any. A 1 is the constant kernel."""
    return next((n for n in map(integer, pairs) if n not in (None, 1)), None)


def _check_names(formulas: Iterable[str], known: list[str], more_axes: bool = False) -> None:
    """With `more_axes`, a name may also belong to tracks whose coordinates are x0, x1 and so on."""
    names = list(dict.fromkeys(known))
    for text in (text for text in formulas if not Named.read(text)):
        for word in sorted(parse(text).names.difference(names)):
            if not (more_axes and re.search(r"x\d", word)):
                listed = (key if key.isidentifier() else f"`{key}`" for key in names[:_NAMES_SHOWN])
                problem = f"--derive uses {word}, which is not one of {', '.join(listed)}."
                raise pointing(text, column_of(text, word), problem)


def _check_for_any_file(job: "Job") -> None:
    """Refuse a model or a name that is wrong whatever dimension and dynamics a file may have."""
    given = max(len(job.force) - len(job.hidden), 0) or len(job.reading["coords"] or ())
    possible = {"auto": (False, True), "overdamped": (False,), "underdamped": (True,)}[job.dynamics]
    known, errors = list[str](), []
    last = max(map(int, re.findall(r"\[(\d{1,4})\]", " ".join(job.derive))), default=0)  # dataset
    for dim, inertia in product([given] if given else [1, 2, 3], possible):
        try:
            F, D = job.force_model(dim, inertia), job.diffusion_model(dim, inertia)
        except InputError as error:
            errors.append(error)
            continue
        known += derivable(dim, F, D, 1 + last) + _further(job, dim, 1 + last)
        if not job.derive:
            return
    if not known:
        raise errors[0]
    _check_names(job.derive, known, more_axes=not given)


def _output_faults(job: "Job") -> Iterator[str]:
    if job.each and len(job.outputs) > 1:
        yield "--each writes one table. Leave out the other outputs."
    if "states" in job.outputs and job.state_keywords is None:
        yield "--probabilities are those of states. Add --states."
    if job.jobs is not None and not job.each:
        yield "--jobs belongs to --each. Add that."


def _number_faults(job: "Job") -> Iterator[str]:
    """Each comparison is one that NaN fails."""
    sizes = {"--period": job.period, "--cutoff": job.cutoff, "--error-scale": job.error_scale}
    sizes |= {"--depth": job.depth, "--radius": job.radius, "--temperature": job.temperature}
    for option, size in sizes.items():
        if size is not None and not 0 < size < inf:
            yield f"{option} must be a positive number, not {size:g}."
    for frequency in job.lines:
        if not 0 < frequency < inf:
            yield f"--lines must be positive frequencies, not {frequency:g}."
    for side in job.box:
        if not 0 <= side < inf:
            yield f"--box must be a positive number, or 0 for an open axis, not {side:g}."
    degrees = {"--order": job.order, "--harmonics": job.harmonics, "--diffusion": job.degree_of_D}
    for option, degree in degrees.items():
        if degree is not None and degree < 0:
            yield f"{option} must be a whole number of at least 0, not {degree}."
    if (n := integer(job.states or "")) is not None and not 1 <= n <= MOST_STATES:
        yield f"--states must be from 1 to {MOST_STATES}, not {n}."
    if job.p is not None and not 0 < job.p < 1:
        yield f"--p must lie between 0 and 1, such as 0.001, not {job.p:g}."
    for option, values in (("--start", job.start), ("--fix", job.fix)):
        for name, value in values.items():
            if not -inf < value < inf:
                yield f"{option} must give {name} a finite number, not {value:g}."


def _model_faults(job: "Job") -> Iterator[str]:
    if job.lines and job.no_lines:
        yield "--lines and --no-lines contradict each other. Keep one."
    if job.shared and not job.diffusion:
        yield "--shared belongs to --diffusion. Add that."
    if job.pairs and (job.lines or job.drift):
        yield "--drift and --lines cannot go with --pairs. Leave out one or the other."
    if not job.select and ("front" in job.outputs or job.p is not None):
        yield "--p and --front belong to a selection. Add --select."
    if job.p is not None and job.select != "PASTIS":
        yield f"--p belongs to PASTIS, and {job.select} has none. Leave it out."
    if job.hidden and (not job.force or job.pairs or job.degree_of_D is not None):
        yield "--hidden needs formulas: a --force for each measured axis, and for each name."
    if job.modes is not None and job.memory in (None, "power-law"):
        yield "--modes belongs to --memory friction, active or detector. Add one of those."
    if not 0 <= (job.modes or 0) <= MOST_MODES:
        yield f"--modes must be from 0 to {MOST_MODES}."
    if job.medium and (len(job.medium) < 2 or job.memory not in ("friction", "power-law")):
        yield "--radius and --temperature go together, with --memory friction or power-law."
    if job.medium and job.each:
        yield "--each writes no modulus or viscosity. Leave out --radius and --temperature."
    if job.medium and job.memory == "power-law" and "report" not in job.outputs:
        yield "A power law has no viscosity, and its modulus is drawn in the report. Add --report."
    if bool(job.force) + (job.order is not None) + (job.harmonics is not None) > 1:
        yield "--order, --harmonics and --force each give the force. Keep one."
    if job.range_resident and (
        job.force or job.pairs or job.diffusion or {job.order, job.harmonics} != {None}
    ):
        yield "--range-resident gives the force and the diffusion. Leave out the other models."
    if job.period is not None and job.harmonics is None:
        yield "--period belongs to --harmonics. Add that."
    if job.period is not None and job.harmonics == 0 and job.degree_of_D in (None, 0):
        yield "--harmonics 0 is a constant force, which has no period. Leave out --period."
    if not job.pairs and (job.cutoff is not None or job.box or "kernel" in job.outputs):
        yield "--cutoff, --box and --kernel belong to --pairs. Add that."
    if (splines := spline_count(job.pairs)) is not None:
        if splines < _LEAST_SPLINES or job.cutoff is None:
            yield f"A number of splines needs --cutoff, and must be at least {_LEAST_SPLINES}."
        if len(job.pairs) > 1:
            yield "A number of splines cannot go with other kernels. Give --pairs once."
