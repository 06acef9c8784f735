"""Which gaps to bridge. After a longer one, the track starts afresh."""

from dataclasses import replace

import numpy as np

from langevinfit.arrays import Floats
from langevinfit.checks import counted
from langevinfit.errors import InputError, NotIdentifiableError
from langevinfit.estimators.filter.schedule import Schedule
from langevinfit.estimators.integration import Integration
from langevinfit.estimators.problem import Problem
from langevinfit.estimators.recording import Recording
from langevinfit.flow.integrate import MAX_SPAN
from langevinfit.flow.rate import rate

# In usual time steps: always bridged, and bridged before the force is known.
_ALWAYS, _AT_FIRST = 2.5, 6.5


def first_limit(recording: Recording) -> Floats:
    relative = recording.dt / recording.usual_dt
    return recording.usual_dt * max(_AT_FIRST, 1.001 * np.nanquantile(relative, 0.8))


def bridged(schedule: Schedule, integration: Integration, theta: Floats) -> Schedule:
    """Bridge while a Gaussian still describes the state, and the flow's cost stays bounded.

    The first ends when the Jacobian's spread over the data has had time to act. For a linear force
    it never does.
    """
    recording, A = schedule.recording, integration.jacobians(theta)
    fastest = max(float(np.quantile(rate(A), 0.9)), 0.4 / integration.longest_step)
    horizon = 1 / max(integration.nonlinearity(theta), 4 * fastest / MAX_SPAN, 1e-12)
    longest = np.maximum(_ALWAYS * recording.usual_dt, horizon)
    # A margin keeps borderline gaps from changing sides at every review.
    was = recording.dt <= schedule.longest
    if not np.any(np.where(was, recording.dt > 1.3 * longest, recording.dt < longest / 1.3)):
        return schedule
    return replace(schedule, longest=longest)


def check_enough_steps(problem: Problem, schedule: Schedule) -> None:
    recording, n_params, rows = problem.recording, problem.n_params, schedule.counted_rows
    units = recording.units
    usable = int(schedule.counted.sum(axis=1).min())
    needed = -(-n_params // units.dim) + units.order * units.dim + 3
    if usable < needed:
        raise InputError(
            f"The tracks have {counted(usable, 'usable step')} (one takes {units.order + 1} linked "
            f"points), and this model needs at least {needed}. Use more data or fewer terms."
        )

    # Single steps of one length show only the sum of diffusion and noise.
    told = (
        problem.D is not None or problem.Lambda is not None or recording.tracks.errors is not None
    )
    alone = np.bincount(schedule.segment[rows]).max() == 1
    if alone and not told and np.ptp(recording.dt[rows]) < 0.1:
        raise NotIdentifiableError(
            "The tracks are too short to tell diffusion from measurement noise. Use longer ones, "
            "or fix Lambda (to 0 if the positions are exact)."
        )
