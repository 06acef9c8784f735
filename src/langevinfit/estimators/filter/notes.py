"""What the filter found and did, in words."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from langevinfit.arrays import Floats, Ints
from langevinfit.checks import counted
from langevinfit.estimators.filter.camera import unusable_errors
from langevinfit.estimators.filter.schedule import Schedule
from langevinfit.estimators.filter.state import FilterState
from langevinfit.models.units import Units

# The Jacobian's spread times the median time step, past which the Gaussian closure showed a bias.
_COARSE = 0.5


class Blur(NamedTuple):
    too_smooth: bool  # whether the steps are smoother than even the blur allows
    interval: Floats | None  # of `FilterState.open_share`, where that is a parameter


def on_noise(units: Units, D: Floats, Lambda: Floats) -> Iterator[str]:
    per_step = (2 / 3 if units.underdamped else 2) * np.diag(D)
    ratio = np.sqrt(np.max(np.diag(Lambda) / per_step))
    if 0.3 < ratio < 1e4:
        size = f"{ratio:.0f}" if ratio >= 10 else f"{ratio:.1f}"
        yield f"The measurement noise is {size} times the random step between frames."


def on_errors(state: FilterState, factor: float, variance: float) -> Iterator[str]:
    if not state.has_errors:
        return
    if variance:
        low, high = np.sqrt(np.maximum(factor + np.sqrt(variance) * np.array([-1.96, 1.96]), 0))
        yield (
            f"The given errors fit best when multiplied by {factor**0.5:.3g} "
            f"(95% interval {low:.3g} to {high:.3g}), and are used so."
        )
    if unusable := state.problem.experiment.parts.total(unusable_errors):
        yield (
            f"For {counted(unusable, 'value')} the error is zero, negative or missing; the root "
            "mean square of the other errors stands in."
        )


def on_blur(state: FilterState, exposure: float | None, blur: Blur) -> Iterator[str]:
    units = state.problem.units
    if state.blur_found and blur.interval is not None:
        low, high = blur.interval
        yield (
            "The steps show motion blur, unless the force lacks a term. They fit best with the "
            f"shutter open for {state.open_share:.0%} of a frame (95% interval {low:.0%} to "
            f"{high:.0%}). The error bars allow for that: give the exposure to narrow them."
        )
    elif state.blur_found:
        yield (
            "The steps show motion blur, so the shutter is taken to be open for the whole frame. "
            "F and D are identified, but the split between blur and localisation error is not: "
            "give the exposure to settle it."
        )
    elif exposure is not None:
        yield f"Motion blur is allowed for, with an exposure of {exposure * units.time:.6g}."
    if blur.too_smooth:
        cause = "or a longer exposure" if units.underdamped else "or the motion may have inertia"
        yield (
            "The tracks are smoother than this model allows, so do not trust it as it stands. "
            f"They may have been smoothed or interpolated, the force may lack a term, {cause}."
        )


def on_tracks(state: FilterState, outliers: dict[str, Ints]) -> Iterator[str]:
    if mislinks := len(outliers["mislink"]):
        yield f"Left out as mislinked: {counted(mislinks, 'point')}, listed in the fit's outliers."
    if frozen := len(outliers["frozen"]):
        yield f"Left out as frozen: {counted(frozen, 'point')} that only repeat the one before."
    if jumps := len(outliers["jump"]):
        yield f"Tracks are cut at {counted(jumps, 'jump')}, listed in the fit's outliers."
    bridged, long = state.schedules.total(_gaps)
    if bridged:
        yield f"Bridged: {counted(bridged, 'gap')}."
    if long:
        yield f"Tracks start afresh after {counted(long, 'gap')} too long to bridge."
    if state.space.starts.shape:
        starts = counted(state.tally.segments, "start")
        yield f"The fit allows for how the {starts} of the tracks are distributed."


def _gaps(schedule: Schedule) -> tuple[int, int]:
    """How many are bridged, and how many not."""
    tracks, broken = schedule.recording.tracks, schedule.start & ~schedule.cut
    bridged = ~broken & (np.diff(tracks.frame, prepend=0) > 1)
    return int(np.sum(bridged)), int(np.sum(broken & ~np.isnan(tracks.interval)))


def on_dynamics(state: FilterState) -> Iterator[str]:
    if state.uneven:
        weighted = "Steps are weighted accordingly, and " if state.space.profile else ""
        yield (
            f"The size of the random steps varies with the state. {weighted}D is the average over "
            "the data. Fit its shape with infer_diffusion."
        )
    if state.integration.nonlinearity(state.params["theta"]) > _COARSE:
        yield (
            "The slope of the force changes much within one time step. Unless the random steps are "
            "small, the fit may be biased by more than its error bars; record faster to check."
        )
