"""Holding the filter's assumptions against its result: mislinks, gaps, blur and a varying D."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from langevinfit import symmetric
from langevinfit.estimators.constraints import Cone
from langevinfit.estimators.filter import camera, gaps
from langevinfit.estimators.filter.mislinks import Screen
from langevinfit.estimators.filter.profile import DiffusionProfile
from langevinfit.estimators.filter.state import FilterState
from langevinfit.estimators.identifiability import check_rates
from langevinfit.estimators.information import capped_inverse
from langevinfit.estimators.solver import Solver

# Borderline points and gaps could change sides for ever, so their reviews are counted.
_MAX_SCREENINGS = 8
_MAX_BRIDGINGS = 3
_BLUR_SIGNIFICANCE = 1e-3


class Review:
    """Each call returns whether an assumption changed, so that the fit must be solved again."""

    def __init__(self, state: FilterState, starts_are_new: bool = False) -> None:
        self._starts_are_new = starts_are_new
        self._state, self._reviews, self._bridgings = state, 0, 0
        self.refined = False  # whether it has shortened the substeps
        self._reopen_verdicts()

    def __call__(self) -> bool:
        state = self._state
        self._reviews += 1
        state.renew_sites()
        if not state.problem.force.flexible:
            self._check_rates()
            self.refined |= state.refine()
        # Mislinks would pass for noise or for a varying D, and blur for a varying D too.
        screened = self.screen(rough=False)
        found = (not screened or self._reviews > 2) and (
            (negative_noise(state) and assume_blur(state)) or self._find_profile()
        )
        if found:
            self._reopen_verdicts()
        bridged = self._bridge()
        if bridged or not self._starts_are_new:
            state.renew_starts()
        self._starts_are_new = True
        return screened or found or bridged

    def screen(self, rough: bool) -> bool:
        state = self._state
        self._screenings += 1
        if not state.options.outliers or self._screenings > _MAX_SCREENINGS:
            return False
        return state.reschedule(self._screen(rough))

    def _reopen_verdicts(self) -> None:
        """Under a new model, any point may be tried again."""
        self._screen, self._screenings = Screen(self._state), 0

    def _check_rates(self) -> None:
        """Give up early on a rate that the frames do not resolve: its valley is long and curved."""
        state, p = self._state, self._state.problem.n_params
        covariance = capped_inverse(state.equations.normal(state.free())[0])[:p, :p]
        check_rates(state.problem, state.params["theta"], covariance / 4, state.integration.sites)

    def _bridge(self) -> bool:
        state = self._state
        if self._bridgings == _MAX_BRIDGINGS:
            return False
        schedules = gaps.bridged(state.schedules, state.integration, state.params["theta"])
        self._bridgings += schedules is not state.schedules
        return state.reschedule(schedules)

    def _find_profile(self) -> bool:
        state = self._state
        if state.space.profile or state.space.varying or state.problem.D is not None:
            return False
        profile = DiffusionProfile.if_needed(state.passes, symmetric.unpack(state.params["D"]))
        state.uneven = profile is not None
        state.space = replace(state.space, profile=profile if state.problem.reweigh else None)
        return state.space.profile is not None


def assume_blur(state: FilterState, open_share: float = 1.0) -> bool:
    """Wherever the exposure is unknown. Returns whether that is news."""
    if state.blur_found or not state.problem.experiment.exposure_unknown:
        return False
    state.params["shutter"] = np.full(len(state.space.index["shutter"]), open_share**2)
    state.blur_found = state.reschedule(
        state.schedules.map(lambda own: replace(own, exposure=camera.full_exposure(own.recording)))
    )
    return True


def negative_noise(state: FilterState) -> bool:
    """Whether the steps are smoother than any noise allows: a pull of Lambda below zero."""
    free, at = state.free(), state.space.index["Lambda"]
    free[at] = True
    others = [limit for limit in state.solver(free).limits if limit.at is not at]
    bounded, loose = Solver(free, [*others, Cone(at)]), Solver(free, others)
    with_bound, without = (s.aim(state.evaluated, state.equations) for s in (bounded, loose))
    pull = bounded.distance(without - with_bound, state.equations)
    return bool(pull**2 > chdtri(len(at), 2 * _BLUR_SIGNIFICANCE))
