"""The filter's solution as an estimate, with error bars that do not take the model on trust."""

import numpy as np

from langevinfit.arrays import Floats, Mask
from langevinfit.estimators.filter import camera
from langevinfit.estimators.filter.equations import Pass
from langevinfit.estimators.filter.statespace import Params, StateSpace
from langevinfit.estimators.information import blind_directions, capped_inverse
from langevinfit.estimators.problem import Estimate, Integration
from langevinfit.estimators.solver import Equations
from langevinfit.flow import symmetric

# The observed scatter of the scores takes over from the model's once it rests on this many points
# per parameter. With fewer it is itself noisy, and too small on average.
_POINTS_PER_PARAMETER = 30


def summarise(
    space: StateSpace, integration: Integration, params: Params, equations: Equations, free: Mask, steps: int, notes: list[str]
) -> Estimate:
    last: Pass = equations.memory
    G, scatter = equations.G[np.ix_(free, free)], last.scatter[np.ix_(free, free)]
    points = space.schedule.counted.any(axis=0).sum()
    trust = points / (points + _POINTS_PER_PARAMETER * len(G))
    blind, inverse = blind_directions(G), capped_inverse(G)
    covariance = inverse + trust * inverse @ (scatter - G) @ inverse

    report = _reported(space, last)[:, free]
    return Estimate(
        theta=params["theta"],
        D=symmetric.unpack(last.mean_D if space.profile else params["D"]),
        Lambda=camera.mean_noise(space, params),
        covariance=report @ covariance @ report.T,
        blind=report[: len(params["theta"])] @ blind,
        log_likelihood=last.log_likelihood,
        observations=space.schedule.counted.sum(axis=1).astype(float),
        states=integration.states,
        steps=steps,
        substeps=integration.latest.most_substeps,
        notes=notes,
    )


def _reported(space: StateSpace, last: Pass) -> Floats:
    """The derivatives of theta, the mean D and the mean Lambda by the solver's parameters."""
    unit = np.eye(sum(map(len, space.index.values())))
    rows = {name: unit[at] for name, at in space.index.items()}
    D = last.mean_D_slope @ np.concatenate([rows["D"], rows["profile"]])
    Lambda = rows["Lambda"] + np.outer(symmetric.pack(camera.mean_errors(space)), rows["error_factor"])
    return np.concatenate([rows["theta"], D, Lambda])
