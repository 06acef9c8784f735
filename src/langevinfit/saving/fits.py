"""A whole fit, with its tracks. Every number is in the user's units, so none depends on our own."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from langevinfit.arrays import Floats, read_only
from langevinfit.errors import InputError
from langevinfit.estimators.experiment import Experiment
from langevinfit.estimators.information import covariance_root
from langevinfit.estimators.problem import Estimate, Problem, Unknown
from langevinfit.estimators.solver import MAX_STEPS
from langevinfit.estimators.source import Source
from langevinfit.fit.fit import Fit
from langevinfit.fit.function import FittedFunction
from langevinfit.fit.run import build_fit
from langevinfit.fit.shown import expanded, shown
from langevinfit.models.jax.function import JaxFunction
from langevinfit.models.joined import Joined
from langevinfit.models.protocol import Sites
from langevinfit.models.psf import PSF
from langevinfit.output import replacing
from langevinfit.saving import document
from langevinfit.saving.compression import inflates_too_far
from langevinfit.saving.consistency import (
    check_against_tracks,
    check_fit,
    check_polynomials,
    checked_family,
)
from langevinfit.saving.rules import DamageError, require
from langevinfit.saving.schema.fit import FIT, FUNCTION
from langevinfit.saving.values import decoded, encoded
from langevinfit.symmetric import pack
from langevinfit.threads import available_threads

_PLAIN = (
    *("estimator", "findings", "iterations", "substeps", "log_likelihood"),
    *("exposure", "error_scale", "D", "Lambda"),
)
# Besides `DamageError`, what the models' own code raises when given parts that no rule foresaw.
_SIGNS_OF_DAMAGE = (
    *(ValueError, LookupError, TypeError, AttributeError),
    *(ArithmeticError, AssertionError, RecursionError),
)


def save(fit: Fit, path: Path) -> None:
    with replacing(path, "fit", fit.tracks.paths) as scratch:
        scratch.write_text(as_text(fit), "utf-8")


def own_functions(fit: Fit) -> list[PSF]:
    """The parts of its models that a file cannot hold."""
    models = fit.force.family.psf, fit.diffusion.family.psf
    parts = (part for m in models for part in (m.parts if isinstance(m, Joined) else (m,)))
    return [part for part in parts if isinstance(part, JaxFunction)]


def as_text(fit: Fit) -> str:
    problem, estimate, units = fit._problem, fit._estimate, fit.force.units
    parts = [fit.force, fit.diffusion][: 1 + fit.has_diffusion_model]
    to_saved = _to_saved(fit, [shown(part).to_shown for part in parts])
    content = {key: getattr(fit, key) for key in _PLAIN} | {
        "underdamped": units.underdamped,
        "tracks": fit.tracks,
        "sources": [*map(str, fit.tracks.paths)],  # which no output may overwrite
        "functions": [_function(part) for part in parts],
        # A root keeps its precision where the terms are nearly collinear, and a covariance not.
        "covariance_root": to_saved @ covariance_root(estimate.covariance),
        "blind": to_saved @ estimate.blind,
        "observations": estimate.observations,
        "outliers": estimate.outliers,
        "uneven": estimate.uneven,
        "open_share": estimate.open_share,
        "sample_rows": estimate.sites.when.rows,
        "sample_states": units.user_states(estimate.sites.states),
        "first_states": fit._first_states,
        "integrator": problem.integrator,
        "n_substeps": problem.n_substeps,
        "calls": fit._calls,
    }
    data = encoded(content)["dict"]
    if inflates_too_far(data):  # as copies of one track may; `load` would refuse them
        data = encoded(content, level=0)["dict"]
    return document.written(data)


def load(path: str | PathLike[str], *functions: PSF) -> Fit:
    """The fit that `Fit.save` wrote, with this release or an earlier one.

    path: the saved file. One that was edited or damaged raises `InputError`.
    functions: the models from `from_jax` that the fit has, which a file cannot hold.

        fit.save("fit.json")
        again = lf.load("fit.json")
    """
    try:
        text = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    return from_text(text, str(path), list(functions))


def from_text(text: str | bytes, path: str, functions: list[PSF]) -> Fit:
    """The fit in the text of a file. `path` names that file in messages."""
    try:
        content = document.read(text, path)
        require(not inflates_too_far(content), "its arrays claim more bytes than it could hold")
        with np.errstate(all="ignore"):  # what overflows is refused by the check that follows
            return _rebuilt(decoded({"dict": content}, functions))
    except document.UnreadableError as error:
        raise InputError(str(error)) from None
    except _SIGNS_OF_DAMAGE as error:
        cause = str(error).split(". ")[0].split("\n")[0].removesuffix(".")[:300]
        if not isinstance(error, DamageError):
            cause = f"its parts do not make a fit ({cause})"
        other = " Or it was fitted with another function than the one given." * bool(functions)
        raise InputError(
            f"{path} is damaged or was edited: {cause}.{other} Restore it from a copy, or fit and "
            "save again."
        ) from error


def _function(part: FittedFunction) -> dict[str, Any]:
    family, about = part.family, shown(part)
    return {
        "model": family.psf,
        "fixed": family.fixed,
        "bounds": family.bounds,
        "theta": part.theta,
        "centre": about.centre,  # the errors, and these, are of its polynomial terms about that
        "theta_about_centre": about.values,
        "selection": part.selection,
    }


def _to_saved(fit: Fit, own: list[Floats]) -> Floats:
    """From the estimate's joint vector, with these maps for the force and any diffusion."""
    matrix, p = fit._to_user.copy(), own[0].shape
    matrix[: p[0], : p[1]] = own[0]
    for rows in own[1:]:
        matrix[len(matrix) - len(rows) :, matrix.shape[1] - rows.shape[1] :] = rows
    return matrix


def _rebuilt(data: dict[str, Any]) -> Fit:
    """First with no parameters, to learn the maps from our own to the saved ones."""
    FIT.check("fit", data)
    tracks = replace(data["tracks"], paths=tuple(map(Path, data["sources"])))
    saved, families = data["functions"], []
    for rank, part in enumerate(saved, 1):
        FUNCTION.check(("force", "diffusion")[rank - 1], part)
        families.append(checked_family(part, rank, tracks, data["underdamped"]))
    experiment = Experiment.of(Source.whole(tracks), data["underdamped"]).suited(families[0].psf)
    check_against_tracks(data, experiment)
    for family, part in zip(families, saved, strict=True):
        check_polynomials(family, part["centre"], experiment.units)
    units, unknowns = experiment.units, [Unknown.of(family, experiment) for family in families]
    free = [np.isin(f.psf.param_names, f.free.param_names) for f in families]
    unknowns[0] = unknowns[0].about(saved[0]["theta"][free[0]], experiment)[0]
    problem = Problem(
        experiment=experiment,
        force=unknowns[0],
        D=None,
        Lambda=None,
        integrator=data["integrator"],
        n_substeps=data["n_substeps"],
        max_steps=MAX_STEPS,
        lbfgs_iterations=None,
        memory_bytes=2e9,
        threads=available_threads(),
        reweigh=False,
        diffusion=unknowns[1] if saved[1:] else None,
    )
    states = (data["sample_states"] - units.state_origin[:, None]) / units.state[:, None]
    sizes, D = [unknown.model.n_params for unknown in unknowns], data["D"] / units.diffusion
    total = sum(sizes) + 2 * len(pack(D))
    estimate = Estimate(
        theta=np.zeros(sizes[0]),
        D=D,
        Lambda=data["Lambda"] / units.area,
        theta_D=np.zeros(sum(sizes[1:])),
        covariance=np.zeros((total, total)),
        blind=np.zeros((total, 0)),
        log_likelihood=0.0,
        observations=data["observations"],
        sites=Sites(np.ascontiguousarray(states), problem.recording.when(data["sample_rows"])),
        steps=data["iterations"],
        substeps=data["substeps"],
        resume=None,
        exposure=data["exposure"] and data["exposure"] / units.time,
        open_share=data["open_share"],
        error_scale=data["error_scale"],
        outliers=data["outliers"],
        uneven=data["uneven"],
        first_states=data["first_states"],
    )
    blank = build_fit(data["estimator"], problem, estimate)
    maps = [
        expanded(f, part["centre"])[1]
        for f, part in zip((blank.force, blank.diffusion), saved, strict=False)
    ]
    weights = [
        np.linalg.solve(m[f], s["theta_about_centre"][f])
        for m, f, s in zip(maps, free, saved, strict=True)
    ]
    forward = _to_saved(blank, maps)
    rows = forward.any(axis=1)
    require(len(forward) == len(data["blind"]), "the covariance must have a row for each parameter")
    require(data["covariance_root"][~rows] == 0, "a fixed parameter must have no error")
    root, blind = (
        np.linalg.solve(forward[rows], data[key][rows]) for key in ("covariance_root", "blind")
    )
    estimate = replace(estimate, theta=weights[0], theta_D=np.concatenate([[], *weights[1:]]))
    fit = build_fit(
        data["estimator"], problem, replace(estimate, covariance=root @ root.T, blind=blind)
    )
    check_fit(fit, data)
    exact = {
        key: replace(getattr(fit, key), selection=part["selection"], given_theta=part["theta"])
        for key, part in zip(("force", "diffusion"), saved, strict=False)
    }
    plain = {key: read_only(v) if isinstance(v := data[key], np.ndarray) else v for key in _PLAIN}
    return replace(fit, **plain, **exact, _calls=data["calls"])  # type: ignore[arg-type]
