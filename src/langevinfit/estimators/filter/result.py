"""The filter's solution as an estimate, with error bars that do not take the model on trust."""

from functools import partial
from typing import NamedTuple

import numpy as np

from langevinfit.arrays import Floats, Mask
from langevinfit.estimators.filter import camera, notes
from langevinfit.estimators.filter.equations import Pass
from langevinfit.estimators.filter.smoother import smooth
from langevinfit.estimators.filter.statespace import Params, StateSpace
from langevinfit.estimators.information import blind_directions
from langevinfit.estimators.problem import Estimate, Integration
from langevinfit.estimators.solver import Equations
from langevinfit.flow import symmetric


class Solved(NamedTuple):
    space: StateSpace
    integration: Integration
    params: Params
    equations: Equations
    free: Mask
    steps: int
    blur_found: bool
    too_smooth: bool


def summarise(solved: Solved) -> Estimate:
    space, integration, params, equations, free, *_ = solved
    schedule, last = space.schedule, equations.memory
    covariance = equations.covariance(free, int(schedule.counted_rows.sum()))
    report, factor = _reported(space, last)[:, free], space.selectors()["error_factor"][0, free]
    D = symmetric.unpack(last.mean_D if space.profile else params["D"])
    Lambda = camera.mean_noise(space, params)
    if space.problem.Lambda is not None:  # any excess over it stands for a shorter exposure
        Lambda += space.problem.Lambda - symmetric.unpack(params["Lambda"])
    frozen = schedule.left_out & schedule.recording.frozen
    verdicts = {"mislink": schedule.left_out & ~frozen, "frozen": frozen, "jump": schedule.cut}
    outliers = {kind: np.flatnonzero(rows) for kind, rows in verdicts.items()}
    flow = integration.latest
    findings = [
        *notes.on_noise(space, D, Lambda),
        *notes.on_errors(
            space, float(params["error_factor"][0]), float(factor @ covariance @ factor)
        ),
        *notes.on_blur(space, solved.blur_found, solved.too_smooth),
        *notes.on_tracks(space, outliers),
        *notes.on_dynamics(space, integration.nonlinearity(params["theta"])),
    ]
    return Estimate(
        theta=params["theta"],
        D=D,
        Lambda=Lambda,
        covariance=report @ covariance @ report.T,
        blind=report[: len(params["theta"])] @ blind_directions(equations.normal(free)[0]),
        log_likelihood=last.log_likelihood,
        observations=schedule.counted.sum(axis=1).astype(float),
        states=integration.states,
        steps=solved.steps,
        substeps=flow.most_substeps,
        notes=findings,
        exposure=None if schedule.exposure is None else float(schedule.exposure.max()),
        error_scale=None if space.errors is None else float(params["error_factor"][0]) ** 0.5,
        outliers=outliers,
        smooth=partial(smooth, space, params, flow, last.beliefs),
    )


def _reported(space: StateSpace, last: Pass) -> Floats:
    """The derivatives of theta, the mean D and the mean Lambda by the solver's parameters."""
    rows = space.selectors()
    D = last.mean_D_slope @ np.concatenate([rows["D"], rows["profile"]])
    constant = rows["Lambda"] * (space.problem.Lambda is None)
    by_errors = np.outer(symmetric.pack(camera.mean_errors(space)), rows["error_factor"])
    return np.concatenate([rows["theta"], D, constant + by_errors])
