"""Blur that noise hides from `negative_noise`: a finished fit is held against one with blur."""

import numpy as np

from langevinfit.estimators.filter import shutter
from langevinfit.estimators.filter.review import assume_blur
from langevinfit.estimators.filter.state import LOOSE, FilterState
from langevinfit.estimators.solver import TOLERANCE, Unconverged

_LEAD = 2.0  # nats; sharp data reach it in at most 2.3% of fits
_ASTRAY = 4.5  # nats, or three standard errors


def with_hidden_blur(state: FilterState) -> FilterState | None:
    """The fit with blur, if it is the likelier one."""
    if state.blur_found or not state.problem.experiment.exposure_unknown:
        return None
    try:
        return _with_inertia(state) if state.space.has_shutter else _with_varying_D(state)
    except Unconverged:
        return None


def _with_inertia(state: FilterState) -> FilterState | None:
    """The score tells. D and the noise are let go for it, as one fixed too high looks like blur."""
    free, index = state.free(), state.space.index
    free[index["D"]] = free[index["Lambda"]] = True
    free[index["error_factor"]] = state.has_errors
    doubt, rival = state.doubt(state.equations, free), state.copy()
    if doubt.gains.max() <= _LEAD:
        return None
    assume_blur(rival, np.sqrt(max(doubt.shifts[doubt.gains.argmax()], shutter.LEAST)))
    rival.solve(LOOSE)
    rival.solve(TOLERANCE, settled=True)
    # Under a force that bends much within a step, a long exposure can be a false root.
    foretold = np.interp(rival.open_share**2, doubt.shifts, doubt.gains)
    return rival if foretold > doubt.gains.max() - _ASTRAY else None


def _with_varying_D(state: FilterState) -> FilterState | None:
    """Without inertia, blur differs from noise only in that it scales with D."""
    rival, space = state.copy(), state.space
    varies = space.profile or (space.varying and space.varying.varies)
    if not (varies and state.free()[space.index["Lambda"]].all()):
        return None
    assume_blur(rival)
    for tolerance in (state.rough, LOOSE):
        rival.solve(tolerance)
        behind = state.equations.memory.log_likelihood - rival.equations.memory.log_likelihood
        if behind + _LEAD > 2 * (tolerance**2 - LOOSE**2):  # 4 times what is left to gain
            return None
    rival.solve(TOLERANCE, settled=True)
    return rival
