"""How well a fit predicts other data, and how close it is to a known model."""

from typing import Any, NamedTuple

import numpy as np

from langevinfit.checks import as_numbers, covariance
from langevinfit.data.dataset import Dataset
from langevinfit.data.offsets import drift_of
from langevinfit.data.tracks.degrade import keep_rows
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.errors import InputError
from langevinfit.estimators.filter.lines import with_lines_like
from langevinfit.estimators.filter.replay import replay
from langevinfit.estimators.states.replay import Replay
from langevinfit.fitting.clock import on_clock
from langevinfit.fitting.engine import repeat
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats, Mask
from langevinfit.results.result import Result
from langevinfit.terms.family import Family, as_psf, is_model, settled


class Score(NamedTuple):
    """Higher is better. Compare it between fits of the same dynamics on the same tracks."""

    log_likelihood: float  # per step, in nats
    stderr: float  # of that mean. Two models on the same tracks differ by far less than this.
    n_steps: int


class Comparison(NamedTuple):
    force_nmse: float  # the squared error of the force over its mean square, weighted by 1 / D
    expected_nmse: float  # what the fit's error bars predict for it
    D_error: float | None  # the root mean square relative error of D


def score(fit: Result, tracks: Tracks | None) -> Score:
    if drift_of(fit.estimate.offsets):
        raise InputError(
            "A fit with a drift cannot be scored, since a drift of any shape predicts nothing of "
            "other tracks. Compare the log_likelihood of fits to the same tracks."
        )
    if tracks is None:
        early = _first_half(fit)
        a, b = keep_rows(fit.tracks, early), keep_rows(fit.tracks, ~early)
        densities = np.append(_densities(repeat(fit, a), b), _densities(repeat(fit, b), a))
    else:
        densities = _densities(fit, tracks)
    stderr = densities.std() / np.sqrt(len(densities))
    return Score(float(densities.mean()), float(stderr), len(densities))


def _first_half(fit: Result) -> Mask:
    """Every other track; or, if they are few or interact, the first half of each dataset's time."""
    tracks = fit.tracks
    if not fit.model.geometry and np.bincount(tracks.dataset).min() >= 4:
        return tracks.track % 2 == 0
    dataset = tracks.dataset[tracks.track]
    middles = [np.median(tracks.time[dataset == index]) for index in range(tracks.n_datasets)]
    return tracks.time <= np.array(middles)[dataset]


def _densities(fit: Result, tracks: Tracks) -> Floats:
    if not isinstance(tracks, Tracks):
        raise InputError(f"score takes Tracks, not {type(tracks).__name__}.")
    fit.data.source.outline.units_with(tracks.length_unit, tracks.time_unit)
    fit.data.source.outline.check_map(tracks)
    units = fit.data.units
    for rank, part in enumerate((fit.force, fit.diffusion), 1):
        if "dataset" in part.model.variables:
            part.check_inputs({"dataset": tracks.n_datasets - 1})
        Family.of(part.model.holding(part.params), rank, tracks, units.layout)
    stamped, clock = Dataset.of(tracks, units, fit.data.resources), fit.calls[0][1].get("clock")
    tracks = on_clock(stamped, clock or "auto", fit.model.domain.periods)[0].source.tracks
    data = Dataset.of(tracks, units, fit.data.resources, fit.model.domain)
    data = with_lines_like(data, fit.estimate.offsets)
    if (states := fit.estimate.model.states) and states.n > 1:
        if states.chain.groups > 1:
            fit.force.check_inputs({"dataset": tracks.n_datasets - 1})
        found = Replay(fit.problem(data.joined), fit.estimate, fitted=False).filtered
    else:
        iterate = replay(fit.problem(data), fit.estimate)
        found = iterate.whole(iterate.parameters.values)
    whole = found.chunk.counted.all(axis=0)
    # The lines' amplitudes are fitted to these tracks, which gains half a nat for each.
    leverage = found.chunk.leverage
    gained = leverage.shares[:, whole].sum(axis=0) / 2 if leverage else 0.0
    return found.about.log_density[whole] - gained - np.log(units.length).sum()


def compare(fit: Result, force: Any, theta: Any, D: Any, theta_D: Any) -> Comparison:
    """The errors of a fit against a known model, at a representative sample of the states."""
    units, points = fit.data.units, fit.estimate.sample

    def true(model: Any, rank: int, values: Any, what: str) -> Floats:
        psf = settled(
            as_psf(model, units.layout.hidden), rank, values, what, fit.tracks, units.layout
        )
        if psf.geometry and not fit.model.geometry:
            raise InputError("The known model has pair terms, so the fit needs some too.")
        return psf.standardised(units).values(np.zeros(0), points)

    if callable(force) and not is_model(force):
        if units.layout.hidden:
            raise InputError("With hidden coordinates, give the known force as a list of formulas.")
        state = np.split(units.user_states(points.states).T, units.layout.order, axis=1)
        exact = (as_numbers(force(*state), "The force").reshape(-1, units.dim) / units.force).T
    else:
        exact = true(force, 1, theta, "theta")
    whiten = np.linalg.inv(np.linalg.cholesky(fit.estimate.D))
    residual = whiten @ (fit.force.standard.values(fit.force.weights, points) - exact)
    size, D_error = np.sum((whiten @ exact) ** 2), None
    if D is not None:
        fitted = symmetric.unpack(fit.diffusion.standard.values(fit.diffusion.weights, points)).T
        if is_model(D):
            known = symmetric.unpack(true(D, 2, theta_D, "theta_D")).T
        else:
            constant = covariance(D, "D", units.diffusion, definite=True)
            known = np.broadcast_to(constant, fitted.shape)
        error, whole = (np.sum((whiten @ part @ whiten.T) ** 2) for part in (fitted - known, known))
        D_error = float(np.sqrt(error / whole))
    nmse = float(np.sum(residual**2) / size) if size else np.nan
    return Comparison(nmse, fit.force_error().nmse, D_error)
