"""Simulated tracks from a model, or in the image of a fitted recording."""

from dataclasses import replace
from typing import Any

import numpy as np

from langevinfit import symmetric
from langevinfit.arrays import Floats
from langevinfit.checks import as_numbers, choice, count, covariance, generator, whole_number
from langevinfit.errors import InputError
from langevinfit.estimators.filter.camera import error_variances
from langevinfit.fit.fit import Fit
from langevinfit.models.basis import Basis
from langevinfit.models.family import Family, as_psf
from langevinfit.models.libraries import symmetric_matrix_basis
from langevinfit.models.psf import PSF
from langevinfit.models.states import uses_velocity
from langevinfit.simulation.path import Plan, true_positions
from langevinfit.simulation.system import System
from langevinfit.tracks.tracks import Tracks


def simulate(
    force: Any,
    theta: Any = None,
    D: Any = 1.0,
    *,
    dt: float,
    n_frames: int,
    n_tracks: int | None = None,
    x0: Any = None,
    v0: Any = None,
    dynamics: str | None = None,
    theta_D: Any = None,
    inputs: Any = None,
    exposure: float | None = None,
    burn_in: int = 0,
    n_substeps: int | None = None,
    seed: Any = None,
) -> Tracks:
    """Tracks that follow a Langevin equation. `Tracks.degrade` adds the faults of a measurement.

    force, theta: any model, and its parameters as a flat array or a dict.
    D, theta_D: a number, a diagonal or a matrix; or a model of the diffusion and its parameters.
    x0, v0: the starting state, for all tracks or for each. It is zero by default, or scattered over
        a periodic box.
    dynamics: "overdamped" or "underdamped". By default the latter if the model has a velocity.
    inputs, exposure: as for `Tracks.from_arrays`.
    burn_in: frames to run before the first one that is kept.
    n_substeps: steps per frame. By default as many as the model needs.
    """
    psf, rng = as_psf(force), generator(seed)
    dim, geometry = psf.shape[0], psf.geometry
    x = _per_track(x0, "x0", dim)
    tracks = count(n_tracks, "n_tracks") or max(len(x), len(_per_track(v0, "v0", dim)))
    blank = np.zeros((whole_number(n_frames, "n_frames"), tracks, dim))
    template = Tracks.from_arrays(blank, dt=dt, exposure=exposure, inputs=inputs)

    if isinstance(D, PSF | Basis) or isinstance(np.asarray(D, object).flat[0], str):
        diffusion = as_psf(D)
    elif theta_D is not None:
        raise InputError("theta_D belongs to a model of the diffusion, and D is a number.")
    else:
        diffusion = symmetric_matrix_basis(dim).to_psf()
        theta_D = covariance(D, "D", np.ones((dim, dim)), definite=False)[np.triu_indices(dim)]
    moves = uses_velocity(psf.variables | diffusion.variables, dim) or v0 is not None
    usual = "underdamped" if moves else "overdamped"
    underdamped = (
        choice(dynamics or usual, "dynamics", ("overdamped", "underdamped")) != "overdamped"
    )
    if v0 is not None and not underdamped:
        raise InputError("Overdamped dynamics have no velocity. Leave out v0.")

    parts = [x, _per_track(v0, "v0", dim)][: 1 + underdamped]
    if any(len(part) not in (1, tracks) for part in parts):
        raise InputError(f"x0 and v0 need one row for all tracks, or one for each of {tracks}.")
    states = np.hstack([np.broadcast_to(part, (tracks, dim)) for part in parts])
    sides = np.pad(geometry.box, (0, dim - len(geometry.box))) if geometry else np.zeros(dim)
    if geometry and x0 is None:
        if not all(geometry.box):
            raise InputError("Without a periodic box, interacting particles need their x0.")
        states[:, :dim] = rng.random((tracks, dim)) * np.where(sides, sides, 2 * np.pi)

    psf = _settled(psf, 1, theta, "theta", template, underdamped)
    diffusion = _settled(diffusion, 2, theta_D, "theta_D", template, underdamped)
    system = System(psf, diffusion, template, underdamped)
    lit = np.nan_to_num(template.exposure)[template.track]
    plan = Plan(template, lit, whole_number(burn_in, "burn_in", 0) * float(dt))
    positions = true_positions(
        system, plan, states[template.track], count(n_substeps, "n_substeps"), rng
    )
    return replace(
        template, positions=np.where(sides, positions % np.where(sides, sides, 1.0), positions)
    )


def simulate_fit(fit: Fit, seed: Any) -> Tracks:
    """Each track starts from the best estimate of its first state."""
    recording, rng, estimate = fit._problem.recording, generator(seed), fit._estimate
    tracks, units = recording.tracks, recording.units
    if estimate.smooth:
        states = estimate.smooth()[0]
    else:
        states = np.concatenate(
            [recording.interpolated[0], *recording.velocities(True)[: units.underdamped]]
        )
    force, diffusion = (part.model.holding(part.params) for part in (fit.force, fit.diffusion))
    system = System(force, diffusion, tracks, units.underdamped)
    lit = np.where(
        np.isnan(tracks.exposure), fit.exposure or 0.0, tracks.exposure * bool(fit.exposure)
    )
    starts = units.user_states(np.nan_to_num(states)).T
    positions = true_positions(system, Plan(tracks, lit[tracks.track], 0.0), starts, None, rng)

    noise, seen = fit.Lambda / units.area, ~np.isnan(tracks.positions)
    if fit.error_scale is not None and (variances := error_variances(recording, None)) is not None:
        variances = fit.error_scale**2 * variances.T
        positions += np.sqrt(variances) * units.length * rng.standard_normal(positions.shape)
        noise = noise - np.diag(np.mean(variances, axis=0, where=seen))
    kicks = rng.multivariate_normal(
        0 * noise[0], symmetric.clip(noise), len(seen), check_valid="ignore", method="eigh"
    )
    positions = np.where(seen, positions + kicks * units.length, np.nan)
    return replace(fit.tracks, positions=positions[seen.any(axis=1)])


def _settled(psf: PSF, rank: int, values: Any, what: str, tracks: Tracks, underdamped: bool) -> PSF:
    suited = Family.of(psf, rank, tracks, underdamped).psf
    given = suited.initial | suited.named({} if values is None else values, what)
    if missing := [name for name in suited.param_names if name not in given]:
        raise InputError(f"{what} lacks {missing[0]!r}. Give a value for every parameter.")
    return Family.of(psf, rank, tracks, underdamped, fixed=given).free


def _per_track(values: Any, name: str, dim: int) -> Floats:
    array = as_numbers(0.0 if values is None else values, name)
    array = np.full(dim, array) if not array.ndim else array
    if (dim > 1 and array.shape[-1] != dim) or array.ndim > 2 or not np.isfinite(array).all():
        raise InputError(f"{name} must hold {dim} finite number(s), for all tracks or for each.")
    return array.reshape(-1, dim)
