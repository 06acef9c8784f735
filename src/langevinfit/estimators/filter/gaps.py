"""Which gaps to bridge. After a longer one, the track starts afresh."""

from dataclasses import replace

import numpy as np

from langevinfit.arrays import Floats
from langevinfit.errors import InputError
from langevinfit.estimators.filter.schedule import Schedule
from langevinfit.estimators.problem import Integration
from langevinfit.estimators.recording import Recording
from langevinfit.flow.integrate import MAX_SPAN, rate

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
    fastest = float(np.quantile(rate(A), 0.9))
    horizon = 1 / max(integration.nonlinearity(theta), 4 * fastest / MAX_SPAN, 1e-12)
    longest = np.maximum(_ALWAYS * recording.usual_dt, horizon)
    # A margin keeps borderline gaps from changing sides at every review.
    was = recording.dt <= schedule.longest
    if not np.any(np.where(was, recording.dt > 1.3 * longest, recording.dt < longest / 1.3)):
        return schedule
    return replace(schedule, longest=longest)


def check_enough_steps(schedule: Schedule, n_params: int) -> None:
    units = schedule.recording.units
    usable, needed = schedule.counted.sum(axis=1).min(), -(-n_params // units.dim) + units.dim + 3
    if usable < needed:
        raise InputError(
            f"The tracks have {usable} usable steps (one takes {units.order + 1} linked points), "
            f"and {n_params} terms need at least {needed}. Use more data or fewer terms."
        )
