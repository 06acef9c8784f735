"""The filter's solution as an estimate."""

from collections.abc import Callable

import numpy as np

from langevinfit import symmetric
from langevinfit.arrays import Floats, Mask
from langevinfit.estimators.filter import camera, notes
from langevinfit.estimators.filter.state import FilterState
from langevinfit.estimators.filter.statespace import Params, StateSpace
from langevinfit.estimators.information import blind_directions
from langevinfit.estimators.problem import Estimate, Problem
from langevinfit.estimators.solver import Equations


def summarise(
    state: FilterState,
    equations: Equations,
    free: Mask,
    covariance: Floats,
    too_smooth: bool,
    resume: Callable[[Problem, int, bool], Estimate],
) -> Estimate:
    """`covariance` is that of the solver's whole vector."""
    space, integration, params = state.space, state.integration, state.params
    schedule, last, factor = space.schedule, equations.memory, space.index["error_factor"][0]
    (D, D_slope), Lambda = mean_D(space, params, equations), camera.mean_noise(space, params)
    if space.problem.Lambda is not None:  # any excess over it stands for a shorter exposure
        Lambda += space.problem.Lambda - symmetric.unpack(params["Lambda"])
    frozen = schedule.left_out & schedule.recording.frozen
    verdicts = {"mislink": schedule.left_out & ~frozen, "frozen": frozen, "jump": schedule.cut}
    outliers = {kind: np.flatnonzero(rows) for kind, rows in verdicts.items()}
    flow, report = integration.latest, _reported(space, D_slope)
    findings = [
        *notes.on_noise(space, D, Lambda),
        *notes.on_errors(space, float(params["error_factor"][0]), covariance[factor, factor]),
        *notes.on_blur(space, state.blur_found, too_smooth),
        *notes.on_tracks(space, outliers),
        *notes.on_dynamics(space, state.uneven, integration.nonlinearity(params["theta"])),
    ]
    return Estimate(
        theta=params["theta"],
        D=D,
        Lambda=Lambda,
        theta_D=params["D"] if space.varying else np.zeros(0),
        covariance=report @ covariance @ report.T,
        blind=report[:, free] @ blind_directions(equations.normal(free)[0]),
        log_likelihood=last.log_likelihood,
        observations=schedule.counted.sum(axis=1).astype(float),
        sites=integration.sites,
        steps=state.steps,
        substeps=flow.most_substeps,
        resume=resume,
        notes=findings,
        exposure=None if schedule.exposure is None else float(schedule.exposure.max()),
        error_scale=None if space.errors is None else float(params["error_factor"][0]) ** 0.5,
        outliers=outliers,
        uneven=state.uneven,
        filtered=state,
    )


def mean_D(space: StateSpace, params: Params, at: Equations | None) -> tuple[Floats, Floats]:
    """Over the data, with the derivatives of its coordinates by those of D and the profile."""
    packed, slope = params["D"], np.eye(len(params["D"]))
    if space.varying:
        packed, slope = space.varying.mean(params["D"])
    elif space.profile and at:
        packed, slope = at.memory.profile_mean[:, 0], at.memory.profile_mean[:, 1:]
    return symmetric.unpack(packed), slope


def _reported(space: StateSpace, D_slope: Floats) -> Floats:
    """The derivatives of theta, the mean D, the mean Lambda and theta_D by the solver's vector."""
    rows = space.selectors()
    D = D_slope @ np.concatenate([rows["D"], rows["profile"]])
    constant = rows["Lambda"] * (space.problem.Lambda is None)
    by_errors = np.outer(symmetric.pack(camera.mean_errors(space)), rows["error_factor"])
    theta_D = rows["D"] if space.varying else rows["D"][:0]
    return np.concatenate([rows["theta"], D, constant + by_errors, theta_D])
