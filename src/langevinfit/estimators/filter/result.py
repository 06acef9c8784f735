"""The filter's solution as an estimate."""

from collections.abc import Callable
from functools import partial

import numpy as np

from langevinfit import symmetric
from langevinfit.arrays import Floats, Ints, Mask
from langevinfit.estimators.filter import notes, shutter
from langevinfit.estimators.filter.schedule import Schedule
from langevinfit.estimators.filter.state import FilterState
from langevinfit.estimators.filter.statespace import Params
from langevinfit.estimators.information import blind_directions
from langevinfit.estimators.problem import Estimate, Problem
from langevinfit.estimators.solver import Equations


def summarise(
    state: FilterState,
    equations: Equations,
    free: Mask,
    covariance: Floats,
    blur: notes.Blur,
    resume: Callable[[Problem, int, bool], Estimate],
) -> Estimate:
    """`covariance` is that of the solver's whole vector."""
    space, integration, params = state.space, state.integration, state.params
    units, last, factor = space.problem.units, equations.memory, space.index["error_factor"][0]
    (D, D_slope), Lambda = mean_D(state, params, equations), state.mean_noise()
    if space.problem.Lambda is not None:  # any excess over it stands for a shorter exposure
        Lambda += space.problem.Lambda - symmetric.unpack(params["Lambda"])
    verdicts = zip(*state.schedules.ask(_verdicts), strict=True)
    outliers = dict(zip(("mislink", "frozen", "jump"), map(np.concatenate, verdicts), strict=True))
    exposure = max(state.schedules.ask(partial(_longest_exposure, params["shutter"]))) or None
    flow, report = integration.latest, _reported(state, D_slope)
    findings = [
        *notes.on_noise(units, D, Lambda),
        *notes.on_errors(state, float(params["error_factor"][0]), covariance[factor, factor]),
        *notes.on_blur(state, exposure, blur),
        *notes.on_tracks(state, outliers),
        *notes.on_dynamics(state),
    ]
    return Estimate(
        theta=params["theta"],
        D=D,
        Lambda=Lambda,
        theta_D=params["D"] if space.varying else np.zeros(0),
        covariance=report @ covariance @ report.T,
        blind=report[:, free] @ blind_directions(equations.normal(free)[0]),
        log_likelihood=last.log_likelihood,
        observations=state.tally.counted.astype(float),
        sites=integration.sites,
        steps=state.steps,
        substeps=flow.most_substeps,
        resume=resume,
        notes=findings,
        exposure=exposure,
        open_share=state.open_share,
        error_scale=float(params["error_factor"][0]) ** 0.5 if state.has_errors else None,
        outliers=outliers,
        uneven=state.uneven,
        filtered=state,
    )


def _verdicts(schedule: Schedule) -> list[Ints]:
    """The rows in the whole of the mislinks, the frozen points and the jumps."""
    frozen = schedule.left_out & schedule.recording.frozen
    kinds = schedule.left_out & ~frozen, frozen, schedule.cut
    return [schedule.recording.first + np.flatnonzero(rows) for rows in kinds]


def _longest_exposure(s: Floats, schedule: Schedule) -> float:
    exposure = shutter.exposure(schedule, np.flatnonzero(~schedule.start), s)
    return 0.0 if exposure is None else float(exposure.max(initial=0.0))


def mean_D(state: FilterState, params: Params, at: Equations | None) -> tuple[Floats, Floats]:
    """Over the data, with the derivatives of its coordinates by those of D and the profile."""
    space, packed, slope = state.space, params["D"], np.eye(len(params["D"]))
    if space.varying:
        packed, slope = space.varying.mean(params["D"])
    elif space.profile and at:
        mean = at.memory.profile_sum / state.tally.counted_rows
        packed, slope = mean[:, 0], mean[:, 1:]
    return symmetric.unpack(packed), slope


def _reported(state: FilterState, D_slope: Floats) -> Floats:
    """The derivatives of theta, the mean D, the mean Lambda and theta_D by the solver's vector."""
    space, rows = state.space, state.space.selectors()
    D = D_slope @ np.concatenate([rows["D"], rows["profile"]])
    constant = rows["Lambda"] * (space.problem.Lambda is None)
    by_errors = np.outer(symmetric.pack(np.diag(state.tally.mean_errors)), rows["error_factor"])
    theta_D = rows["D"] if space.varying else rows["D"][:0]
    return np.concatenate([rows["theta"], D, constant + by_errors, theta_D])
