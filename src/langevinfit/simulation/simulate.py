"""Simulated tracks from a model, or in the image of a fitted recording."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from langevinfit.checks import as_numbers, choice, count, covariance, generator, whole_number
from langevinfit.data.layout import DYNAMICS, Layout
from langevinfit.data.neighbours import in_box
from langevinfit.data.offsets import total
from langevinfit.data.tracks.degrade import keep_rows
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.errors import InputError
from langevinfit.estimators.pooling import noise_parts
from langevinfit.model.profile import Profile
from langevinfit.numerics import symmetric
from langevinfit.numerics.algebra import cholesky
from langevinfit.numerics.arrays import Floats, Mask
from langevinfit.results.result import Result
from langevinfit.simulation.linear import LinearSampler
from langevinfit.simulation.memory import Modes
from langevinfit.simulation.path import Plan, true_positions
from langevinfit.simulation.per_track import as_fitted, drawn
from langevinfit.simulation.profile import as_model
from langevinfit.simulation.states import Switching
from langevinfit.simulation.system import System
from langevinfit.terms.family import as_psf, is_model, settled
from langevinfit.terms.libraries import symmetric_matrix_basis
from langevinfit.terms.states import uses_velocity

_MOST_GROWTH = 3.0  # e-folds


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
    """Simulate tracks that follow a Langevin equation, in Ito's convention.

    Overdamped, dx = F dt + sqrt(2 D) dW. With inertia, dx = v dt and dv = F dt + sqrt(2 D) dW. Any
    consistent units will do. `Tracks.degrade` adds the faults of a measurement.

    force: a basis, a formula or its text, or a JAX function, in d dimensions. Its unit is
        length / time, or with inertia length / time^2.
    theta: its parameters, as a flat array or a dict by name.
    D: a number, a diagonal (d,), a matrix (d, d), or a model of the diffusion. Its unit is
        length^2 / time, or with inertia length^2 / time^3.
    dt: the time between frames.
    n_frames: the number of frames in each track.
    n_tracks: the number of tracks. By default one for each row of `x0` or `v0`.
    x0: the starting position, (d,) or (n_tracks, d). By default zero, or uniform over a periodic
        box.
    v0: the starting velocity, in length / time, shaped likewise. By default zero.
    dynamics: "overdamped" or "underdamped". By default the latter if the model has a velocity.
    theta_D: the parameters of a model of the diffusion, as a flat array or a dict by name.
    inputs: named covariates, each a number or one value per frame, per track or per point.
    exposure: the time for which the shutter is open in each frame, which blurs the positions.
    burn_in: the number of frames to run before the first one that is kept.
    n_substeps: integration steps per frame. By default as many as the model needs.
    seed: a whole number or a NumPy generator, for repeatable tracks.

    Returns `Tracks`, whose `to_array()` is (n_frames, n_tracks, d).

    >>> tracks = lf.simulate("-k*x", {"k": 2.0}, D=0.5, dt=0.01, n_frames=100, n_tracks=3, seed=0)
    >>> tracks.to_array().shape
    (100, 3, 1)
    """
    psf, rng = as_psf(force), generator(seed)
    dim, geometry = psf.shape[0], psf.geometry
    x, v = _per_track(x0, "x0", dim), _per_track(v0, "v0", dim)
    n_tracks = count(n_tracks, "n_tracks") or max(len(x), len(v))
    blank = np.zeros((whole_number(n_frames, "n_frames"), n_tracks, dim))
    template = Tracks.from_arrays(blank, dt=dt, exposure=exposure, inputs=inputs)

    if is_model(D):
        diffusion = as_psf(D)
    elif theta_D is not None:
        raise InputError("theta_D belongs to a model of the diffusion, and D is a number.")
    else:
        diffusion = symmetric_matrix_basis(dim).to_psf()
        theta_D = covariance(D, "D", np.ones((dim, dim)), definite=False)[np.triu_indices(dim)]
    moves = uses_velocity(psf.variables | diffusion.variables, dim) or v0 is not None
    dynamics = choice(dynamics or DYNAMICS[moves], "dynamics", DYNAMICS)
    layout = Layout(dim, inertia=bool(DYNAMICS.index(dynamics)))
    if v0 is not None and not layout.inertia:
        raise InputError("Overdamped dynamics have no velocity. Leave out v0.")

    parts = [x, v][: layout.order]
    if any(len(part) not in (1, n_tracks) for part in parts):
        raise InputError(f"x0 and v0 need one row for all tracks, or one for each of {n_tracks}.")
    states = np.hstack([np.broadcast_to(part, (n_tracks, dim)) for part in parts])
    sides = np.pad(geometry.box, (0, dim - len(geometry.box))) if geometry else np.zeros(dim)
    if geometry and x0 is None:
        if not all(geometry.box):
            raise InputError("Without a periodic box, interacting particles need their x0.")
        states[:, :dim] = rng.random((n_tracks, dim)) * np.where(sides, sides, 2 * np.pi)

    psf = settled(psf, 1, theta, "theta", template, layout)
    diffusion = settled(diffusion, 2, theta_D, "theta_D", template, layout)
    system = System(psf, diffusion, template, layout)
    lit = np.nan_to_num(template.exposure)[template.track]
    plan = Plan(template, lit, whole_number(burn_in, "burn_in", 0) * float(dt))
    substeps = count(n_substeps, "n_substeps")
    starts = states[template.track] * np.isnan(template.interval)[:, None]
    positions = true_positions(system, plan, starts, substeps, rng)
    return replace(template, positions=in_box(positions, sides))


class Replica:
    """Simulates a fitted recording. Each track starts from the best estimate of its first state."""

    def __init__(self, fit: Result, afresh: bool = True) -> None:
        """With `afresh`, discrete states are drawn from the model, as if for other particles."""
        self._fit, self._chunk = fit, fit.data.whole
        self._models = [as_fitted(part) for part in (fit.force, fit.diffusion)]
        if fit.estimate.model.has_temperature and not fit.has_diffusion_model:
            T = symmetric.unpack(fit.estimate.values["D"]) * fit.data.units.diffusion
            entries = zip(fit.diffusion.params, T[np.triu_indices(len(T))], strict=True)
            self._models[1] = fit.diffusion.model.holding(dict(entries))  # as the modes take it
        if isinstance(profile := fit.estimate.model.diffusion, Profile):
            self._models[1] = as_model(profile, fit.filtered)
        self._states = Switching(fit, afresh) if fit.estimate.model.has_states else None
        self._models = self._states.models() if self._states else self._models
        push = self._states.push() if self._states else None
        self._modes = Modes(fit, push) if fit.estimate.model.memory else None
        self._noise, whole = noise_parts(fit.estimate, fit.data.joined), self._chunk.tracks
        given = np.nan_to_num(whole.exposure)[whole.track] * bool(fit.exposure)
        longest = self._chunk.longest_exposure * self._chunk.units.time
        self._lit = given + fit.estimate.open_share * longest  # the exposure of each row

    @property
    def _is_exact(self) -> bool:
        """Whether the model is linear, and does not run away within the recording."""
        found, data = self._fit.estimate, self._fit.data
        if not found.model.is_linear or self._states or found.model.population:
            return False
        A = found.model.jacobians(found.theta, found.sample)[..., 0]
        growth = np.linalg.eigvals(A).real.max() * data.source.extent.longest * data.usual_dt[1]
        return bool(growth < _MOST_GROWTH)

    @property
    def sequential(self) -> bool:
        return self._system(self._chunk.tracks).sequential

    def tracks(self, seed: Any) -> Tracks:
        every = np.ones(self._chunk.tracks.n_points, bool)
        positions = self.drawn(generator(seed), every, strays=True).positions
        offsets = total(self._fit.data.offsets, self._chunk).T
        positions = positions + offsets * self._chunk.units.length
        return replace(self._fit.tracks, positions=positions[~np.isnan(positions).all(axis=1)])

    def sampler(self, kept: Mask) -> Callable[[np.random.Generator], Floats]:
        """Draws positions, (rows, d), at the kept rows, which run on from each track's first.

        They have no drift and no spectral lines.
        """
        fit, units = self._fit, self._chunk.units
        model, rows = fit.estimate.model, np.flatnonzero(kept)
        if model.memory or model.layout.hidden or not self._is_exact:
            return lambda rng: self.drawn(rng, kept).positions
        exact, starts = LinearSampler(fit, rows), np.zeros((len(kept), model.layout.size))
        starts[np.isnan(self._chunk.dt)] = units.standard_states(fit.first_states.T).T
        starts, tracks = starts[rows], keep_rows(self._chunk.tracks, kept)
        return lambda rng: self._measured(exact(starts, rng), tracks, kept, rng).positions

    def drawn(self, rng: np.random.Generator, kept: Mask, strays: bool = False) -> Tracks:
        """The same as tracks, with any hidden input that was drawn for them.

        With `strays` they have mislinks and jumps, if those are part of the model.
        """
        fit, whole, units = self._fit, self._chunk.tracks, self._chunk.units
        whole, first_states = drawn(fit, whole, rng)
        first_states = self._modes.with_first(first_states, rng) if self._modes else first_states
        tracks, starts = keep_rows(whole, kept), np.zeros((whole.n_points, first_states.shape[1]))
        tracks = self._states.drawn(tracks, self._lit, rng) if self._states else tracks
        mislinks = np.zeros(tracks.positions.shape)
        if self._states and strays:
            mislinks, starts[kept, : units.dim] = self._states.strays(tracks, self._lit[kept], rng)
        starts[np.isnan(whole.interval)] = first_states
        positions = self._true_positions(tracks, kept, starts[kept], rng) + mislinks
        return self._measured(positions, tracks, kept, rng)

    def _measured(
        self, positions: Floats, tracks: Tracks, kept: Mask, rng: np.random.Generator
    ) -> Tracks:
        """The tracks at these true positions, plus the noise."""
        fit, units = self._fit, self._chunk.units
        (constant, factors), dataset = self._noise, self._chunk.dataset[kept]
        if fit.error_scale and (variances := self._chunk.variances) is not None:
            errors = np.sqrt(factors[dataset, None] * variances.T[kept]) * units.length
            positions += errors * rng.standard_normal(positions.shape)
        roots, draws = cholesky(constant.T.copy())[0], rng.standard_normal(positions.shape)
        if self._states:
            draws *= np.sqrt(self._states.noise_factors(tracks, self._lit[kept]))[:, None]
        for axis in range(units.dim):
            positions += roots[:, axis, dataset].T * draws[:, axis, None] * units.length
        return replace(tracks, positions=np.where(np.isnan(tracks.positions), np.nan, positions))

    def _true_positions(
        self, tracks: Tracks, kept: Mask, starts: Floats, rng: np.random.Generator
    ) -> Floats:
        fit, units = self._fit, self._chunk.units
        if self._modes and fit.estimate.model.is_linear and not self._states:
            # Fast modes cost nothing in this way.
            starts[:, : units.dim] -= units.origin
            return LinearSampler(fit, np.flatnonzero(kept))(starts / self._modes.state, rng)
        plan = Plan(tracks, self._lit[kept], 0.0)
        return true_positions(self._system(tracks), plan, starts, None, rng)

    def _system(self, tracks: Tracks) -> System:
        held = isinstance(self._fit.estimate.model.diffusion, Profile)
        return System(
            self._models[0], self._models[1], tracks, self._chunk.units.layout, held, self._modes
        )


def _per_track(values: Any, name: str, dim: int) -> Floats:
    array = as_numbers(0.0 if values is None else values, name)
    array = np.full(dim, array) if not array.ndim else array
    if (dim > 1 and array.shape[-1] != dim) or array.ndim > 2 or not np.isfinite(array).all():
        raise InputError(f"{name} must hold {dim} finite number(s), for all tracks or for each.")
    return array.reshape(-1, dim)
