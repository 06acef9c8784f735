"""A whole fit, with its tracks. Every number is in the user's units, so none depends on our own."""

from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from langevinfit.data.dataset import Dataset
from langevinfit.data.layout import Layout
from langevinfit.data.points import Points
from langevinfit.errors import InputError
from langevinfit.estimators.problem import Estimate, Problem
from langevinfit.fitting.hidden import checked_names
from langevinfit.model.parameters import Parameters
from langevinfit.numerics.arrays import Floats, read_only
from langevinfit.numerics.symmetric import pack
from langevinfit.output import replacing
from langevinfit.results.function import FittedFunction
from langevinfit.results.result import JOINT, Result, noise_units
from langevinfit.results.shown import expanded, shown
from langevinfit.saving import consistency, document
from langevinfit.saving.assumptions import assumptions, with_assumptions
from langevinfit.saving.compression import inflates_too_far
from langevinfit.saving.discovery import loaded_discovery, saved_discovery
from langevinfit.saving.memory import saved_memory, with_memory
from langevinfit.saving.offsets import loaded_offsets, saved_offsets
from langevinfit.saving.per_track import saved_population, with_per_track, with_saved_population
from langevinfit.saving.rules import DamageError, require
from langevinfit.saving.schema import DATASETS, FIT, FUNCTION, NAMED
from langevinfit.saving.states import check_states, saved_states, with_states
from langevinfit.saving.values import decoded, encoded
from langevinfit.terms.jax.function import JaxFunction
from langevinfit.terms.joined import Joined
from langevinfit.terms.psf import PSF

Fitted = TypeVar("Fitted", bound=Result)
_EXACT = ("log_likelihood", "exposure", "D", "Lambda")  # loaded to the last bit
# Besides `DamageError`, what the models' own code raises when given parts that no rule foresaw.
_SIGNS_OF_DAMAGE = (
    *(ValueError, LookupError, TypeError, AttributeError),
    *(ArithmeticError, AssertionError, RecursionError),
)


def save(fit: Result, path: Path) -> None:
    """Write the fit as JSON, unless that would overwrite anything but an earlier saved fit."""
    with replacing(path, "fit", fit.tracks.paths) as scratch:
        scratch.write_text(as_text(fit), "utf-8")


def own_functions(fit: Result) -> list[PSF]:
    """The user's own functions among a fit's models, which a file cannot hold."""
    models = fit.force.family.psf, fit.diffusion.family.psf
    parts = (part for m in models for part in (m.parts if isinstance(m, Joined) else (m,)))
    return [part for part in parts if isinstance(part, JaxFunction)]


def as_text(fit: Result) -> str:
    """The text of the file that holds this fit."""
    estimate, units = fit.estimate, fit.data.units
    parts = [fit.force, fit.diffusion][: 1 + fit.has_diffusion_model]
    to_saved = _to_saved(fit, [shown(part).to_shown for part in parts])
    plain = *_EXACT, "estimator", "iterations", "substeps", "error_scale", "calls", "shared"
    content = {key: getattr(fit, key) for key in plain}
    content |= (
        assumptions(estimate, units)
        | {
            "D": fit.whole_D[0],
            "hidden": units.layout.hidden,
            "inertia": units.layout.inertia,
            "notes": estimate.notes,
            "tracks": fit.tracks,
            "sources": [*map(str, fit.tracks.paths)],  # which no output may overwrite
            "functions": [_function(part) for part in parts],
            # A root keeps its precision where the terms are nearly collinear, and a covariance not.
            "covariance_root": to_saved @ fit.roots[0][:, : fit.joint_root.shape[1]],
            "datasets": _datasets(fit),
            "named": _named(fit),
            "memory": saved_memory(estimate),
            "states": saved_states(fit),
            "discovery": saved_discovery(fit.discovery),
            "population": saved_population(estimate),
            "offsets": saved_offsets(fit.data),
            "null_space": to_saved @ estimate.null_space[estimate.reported.index(*JOINT)],
            "observations": estimate.observations,
            "outliers": estimate.outliers,
            "sample_rows": estimate.sample.covariates.rows,
            "sample_states": units.user_states(estimate.sample.states),
            "first_states": fit.first_states,
        }
    )
    data = encoded(content)["dict"]
    if inflates_too_far(data):  # as copies of one track may; `load` would refuse them
        data = encoded(content, level=0)["dict"]
    return document.written(data)


def from_text(kind: type[Fitted], text: str | bytes, path: str, functions: list[PSF]) -> Fitted:
    """The fit in the text of a file. `path` names that file in messages."""
    try:
        content = document.read(text, path)
        require(not inflates_too_far(content), "its arrays claim more bytes than it could hold")
        with np.errstate(all="ignore"):  # what overflows is refused by the check that follows
            return _rebuilt(kind, decoded({"dict": content}, functions))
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


def _datasets(fit: Result) -> dict[str, Any] | None:
    """The noise of each of several datasets."""
    if not (groups := fit.estimate.model.observation.groups):
        return None
    factors = np.zeros(max(groups) + 1)
    return {
        "groups": np.array(groups),
        "Lambda": np.array(fit.dataset_Lambda),
        "root": fit.roots[1],  # its first columns are those of the covariance root
        "error_scales": np.sqrt(fit.estimate.values["error_factor"])
        if fit.error_scale
        else factors,
    }


def _named(fit: Result) -> dict[str, Any] | None:
    """The numbers that further parts of the model report."""
    if not (names := fit.estimate.named):
        return None
    return {"names": names, "values": fit.estimate.reported["named"], "root": fit.roots[2]}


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


def _to_saved(fit: Result, own: list[Floats]) -> Floats:
    """The matrix from the estimate's joint vector to the saved one, given each function's own."""
    matrix, p = fit.to_user.copy(), own[0].shape
    matrix[: p[0], : p[1]] = own[0]
    for rows in own[1:]:
        matrix[len(matrix) - len(rows) :, matrix.shape[1] - rows.shape[1] :] = rows
    return matrix


def _rebuilt(kind: type[Fitted], saved: dict[str, Any]) -> Fitted:
    """The fit with these fields. It is first built blank, to learn the map to the saved form."""
    FIT.check("fit", saved)
    tracks = replace(saved["tracks"], paths=tuple(map(Path, saved["sources"])))
    parts, layout, families = saved["functions"], Layout(tracks.dim, saved["inertia"]), []
    seen, layout = layout, replace(layout, hidden=checked_names(saved["hidden"], tracks))
    for rank, part in enumerate(parts, 1):
        FUNCTION.check(("force", "diffusion")[rank - 1], part)
        families.append(consistency.checked_family(part, rank, tracks, layout))
    families[-1] = replace(families[-1], shared=saved["shared"])
    families = with_per_track(families, saved["population"])
    consistency.check_shared(families, parts)
    made = parts[0]["selection"]  # the data stay as the whole library had them
    data = Dataset.of(tracks, seen).bind(
        (made.library.to_psf() if made else families[0].psf).domain
    )
    if layout.hidden:  # any units will do, as all is saved in the user's
        unseen = saved["sample_states"][seen.size :]
        data = data.hiding(layout.hidden, unseen.mean(axis=1), unseen.std(axis=1))
    data = data.less(loaded_offsets(saved["offsets"], data))
    consistency.check_against_tracks(saved, data)
    if (datasets := saved["datasets"]) is not None:
        DATASETS.check("datasets", datasets)
        consistency.check_datasets(saved, data)
    for family, part in zip(families, parts, strict=True):
        consistency.check_polynomials(family, part["centre"], data.units)
    free = [np.isin(f.psf.param_names, f.free.param_names) for f in families]
    force, diffusion = families[0], families[1] if parts[1:] else None
    problem = Problem(data, force, force.standardised(data), diffusion=diffusion)
    problem, units = problem.about(parts[0]["theta"][free[0]])[0], data.units
    noises = np.zeros(0)
    if datasets:
        problem = replace(problem, noise_groups=datasets["groups"])
        noises = pack(np.transpose(datasets["Lambda"] / units.area)).T.ravel()
    if (named := saved["named"]) is not None:
        NAMED.check("named", named)
    reported = Parameters.of(
        theta=np.zeros(free[0].sum()),
        D=pack(saved["D"] / units.diffusion),
        Lambda=pack(saved["Lambda"] / units.area),
        theta_D=np.zeros(sum(map(np.sum, free[1:]))),
        dataset_Lambda=noises,
        named=named["values"] if named else np.zeros(0),
    )
    states = units.standard_states(saved["sample_states"])
    estimate = Estimate(
        model=problem.model,
        values={},
        reported=reported,
        root=np.zeros((len(reported.vector), 0)),
        null_space=np.zeros((len(reported.vector), 0)),
        log_likelihood=0.0,
        observations=saved["observations"],
        sample=Points(states, data.whole.covariates(saved["sample_rows"])),
        steps=saved["iterations"],
        substeps=saved["substeps"],
        notes=saved["notes"],
        named=named["names"] if named else (),
        exposure=saved["exposure"] and saved["exposure"] / units.time,
        error_scale=saved["error_scale"],
        outliers=saved["outliers"],
        offsets=data.offsets,
    )
    estimate = with_assumptions(estimate, problem, saved)
    estimate = with_saved_population(estimate, families, data, saved["population"])
    blank = Result.of(saved["estimator"], problem, estimate)
    maps, weights = [], []
    for own, part, kept in zip((blank.force, blank.diffusion), parts, free, strict=False):
        maps.append(expanded(own, part["centre"])[1])
        weights.append(np.linalg.solve(maps[-1][kept], part["theta_about_centre"][kept]))
    forward = _to_saved(blank, maps)
    rows = forward.any(axis=1)
    root, null = saved["covariance_root"], saved["null_space"]
    require(len(forward) == len(root), "the covariance must have a row for each parameter")
    require(root[~rows] == 0, "a fixed parameter must have no error")
    root, null = (np.linalg.solve(forward[rows], own[rows]) for own in (root, null))
    further = [datasets["root"] / noise_units(data, len(noises))] if datasets else []
    for own in further + ([named["root"]] if named else []):
        root = np.vstack([np.pad(root, [(0, 0), (0, own.shape[1] - root.shape[1])]), own])
        null = np.pad(null, [(0, len(own)), (0, 0)])
    reported = reported.with_values(dict(zip(("theta", "theta_D"), weights, strict=False)))
    values = {**estimate.values, **dict(zip(("theta", "D"), weights, strict=False))}
    estimate = replace(estimate, reported=reported, values=values, root=root, null_space=null)
    estimate = with_memory(estimate, problem, saved["memory"])
    if saved["states"] is not None:
        estimate = with_states(estimate, problem, saved["states"])
    fit = kind.of(saved["estimator"], problem, estimate)
    consistency.check_fit(fit, saved)
    check_states(fit)
    exact = {key: saved[key] for key in _EXACT}
    exact |= {
        "D": read_only(saved["D"][: units.dim, : units.dim]),
        "Lambda": read_only(saved["Lambda"]),
    }
    for key, part in zip(("force", "diffusion"), parts, strict=False):
        given = {"selection": part["selection"], "given_theta": part["theta"]}
        exact[key] = replace(getattr(fit, key), **given)
    exact["discovery"] = loaded_discovery(saved["discovery"])
    return replace(fit, **exact, calls=saved["calls"], _first_states=saved["first_states"])
