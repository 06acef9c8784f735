"""Overdamped or underdamped: which describes the steps better, where that can be told."""

from typing import NamedTuple

import numpy as np

from langevinfit.data.tracks.degrade import keep_rows
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.diagnostics.diagnosis import ALARM
from langevinfit.diagnostics.innovations import InnovationChecks
from langevinfit.errors import ConvergenceError, InputError, NotIdentifiableError
from langevinfit.fitting.engine import PlainEngine
from langevinfit.results.result import Result
from langevinfit.terms.libraries import monomials

_POINTS = 30_000
_MOST_CURVED = 4  # coordinates for which a cubic force is tried
_CLEAR = 3.0  # standard errors of the gain in log-likelihood


class Dynamics(NamedTuple):
    name: str  # "overdamped" or "underdamped"
    certain: bool
    reason: str

    def __str__(self) -> str:
        return f"The dynamics are taken as {self.name}: {self.reason}."


def choose_dynamics(tracks: Tracks) -> Dynamics:
    """Blur and inertia both smooth the steps. Blur links only neighbouring ones."""
    if not isinstance(tracks, Tracks):
        raise InputError(f"choose_dynamics takes Tracks, not {type(tracks).__name__}.")
    sample = keep_rows(tracks, np.cumsum(~np.isnan(tracks.interval)) <= _POINTS)
    try:
        light = PlainEngine(sample, False).infer_force(monomials(1, tracks.dim))
    except (ConvergenceError, NotIdentifiableError):
        if _with_inertia(sample):
            return Dynamics("underdamped", True, "no overdamped model fits")
        return Dynamics("overdamped", False, "neither fits with a linear force")
    white = _white(light)
    # A force that bends strongly also leaves a straight one with smooth residuals.
    if not white and (curved := _with_curvature(sample)) and _white(curved):
        light, white = curved, True
    blurred = light.estimate.has("blur found")
    if white and not blurred and not np.any(tracks.exposure > 0):
        return Dynamics("overdamped", True, "successive steps show no inertia")

    heavy = _with_inertia(sample)
    gain, error = _gain(heavy, light) if heavy else (-np.inf, 0.0)
    if gain > _CLEAR * error:
        return Dynamics("underdamped", True, f"inertia raises the log-likelihood by {gain:,.0f}")
    if gain > -_CLEAR * error:
        rival = "motion blur" if light.exposure else "a model without it"
        remedy = "Give the exposure, or record faster" if blurred else "Record faster"
        return Dynamics("overdamped", False, f"the data cannot tell inertia from {rival}. {remedy}")
    if blurred:
        reason = "the steps are smooth over one frame only, which blur explains better than inertia"
        if heavy is None:
            reason = (
                "the steps are smooth over one frame only, as under blur. Inertia that fades "
                "within a frame cannot be told from that"
            )
        return Dynamics("overdamped", heavy is not None, reason)
    return Dynamics("overdamped", True, "inertia does not improve the fit")


def _white(fit: Result) -> bool:
    return fit.n_observations < 60 or InnovationChecks(fit).memory().chance > 10 * ALARM


def _with_curvature(tracks: Tracks) -> Result | None:
    """In one dimension, what a force leaves unexplained cannot pass for inertia."""
    if not 1 < tracks.dim <= _MOST_CURVED:
        return None
    try:
        basis = monomials(3, tracks.dim)
        return PlainEngine(tracks, False).infer_force(basis, max_outer=15)
    except (ConvergenceError, InputError):
        return None


def _with_inertia(tracks: Tracks) -> Result | None:
    try:
        return PlainEngine(tracks, True).infer_force(monomials(1, tracks.dim, True))
    except (ConvergenceError, InputError):
        return None


def _gain(fit: Result, other: Result) -> tuple[float, float]:
    """Over the points that both count, less a nat for each further parameter; and its error."""
    states = fit.filtered, other.filtered
    both = np.all([state.chunk.counted.all(axis=0) for state in states], axis=0)
    gains = np.subtract(*(state.about.log_density[both] for state in states))
    spare = len(fit.theta) - len(other.theta)
    return float(gains.sum() - spare), float(max(gains.std() * np.sqrt(len(gains)), 1.0))
