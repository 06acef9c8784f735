"""Which gaps to bridge. After a longer one, the track starts afresh."""

from dataclasses import replace

import numpy as np

from langevinfit.arrays import Floats
from langevinfit.checks import counted
from langevinfit.errors import InputError, NotIdentifiableError
from langevinfit.estimators.experiment import Experiment
from langevinfit.estimators.filter.schedule import Schedule, Tally
from langevinfit.estimators.integration import Integration
from langevinfit.estimators.problem import Problem
from langevinfit.flow.integrate import MAX_SPAN
from langevinfit.flow.rate import rate
from langevinfit.parts.parts import Parts
from langevinfit.parts.statistics import quantiles

# In usual time steps: always bridged, and bridged before the force is known.
_ALWAYS, _AT_FIRST = 2.5, 6.5


def first_limit(experiment: Experiment) -> tuple[float, float]:
    (most,) = quantiles(experiment.parts, lambda own: own.dt / own.usual_dt, [0.8])
    return max(_AT_FIRST, 1.001 * most), 0.0


def bridged(schedules: Parts[Schedule], integration: Integration, theta: Floats) -> Parts[Schedule]:
    """Bridge while a Gaussian still describes the state, and the flow's cost stays bounded.

    The first ends when the Jacobian's spread over the data has had time to act. For a linear force
    it never does. If no gap changes sides, the same object comes back.
    """
    rates = rate(integration.jacobians(theta))
    fastest = max(float(np.quantile(rates, 0.9)), 0.4 / integration.longest_step)
    limit = _ALWAYS, 1 / max(integration.nonlinearity(theta), 4 * fastest / MAX_SPAN, 1e-12)

    def changes(schedule: Schedule) -> bool:
        """A margin keeps borderline gaps from changing sides at every review."""
        dt, longest = schedule.recording.dt, replace(schedule, bridged=limit).longest()
        return bool(
            np.where(dt <= schedule.longest(), dt > 1.3 * longest, dt < longest / 1.3).any()
        )

    if not any(schedules.ask(changes)):
        return schedules
    return schedules.map(lambda schedule: replace(schedule, bridged=limit))


def check_enough_steps(problem: Problem, schedules: Parts[Schedule], tally: Tally) -> None:
    units, usable = problem.units, int(tally.counted.min())
    needed = -(-problem.n_params // units.dim) + units.order * units.dim + 3
    if usable < needed:
        raise InputError(
            f"The tracks have {counted(usable, 'usable step')} (one takes {units.order + 1} linked "
            f"points), and this model needs at least {needed}. Use more data or fewer terms."
        )

    # Single steps of one length show only the sum of diffusion and noise.
    told = problem.D is not None or problem.Lambda is not None or tally.errors.any()
    if not told and tally.counted_rows <= tally.segments:
        steps = np.concatenate(schedules.ask(_shortest_and_longest))
        if np.ptp(steps) < 0.1:
            raise NotIdentifiableError(
                "The tracks are too short to tell diffusion from measurement noise. Use longer "
                "ones, or fix Lambda (to 0 if the positions are exact)."
            )


def _shortest_and_longest(schedule: Schedule) -> Floats:
    steps = schedule.recording.dt[schedule.counted_rows]
    return np.array([steps.min(), steps.max()]) if steps.size else steps
