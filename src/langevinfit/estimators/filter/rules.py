"""The filter's assumptions, each with the rule that revises it, in the order they are tried."""

from dataclasses import replace
from functools import partial
from math import inf

import numpy as np

from langevinfit.discretise.substeps import refined
from langevinfit.estimators.filter.blur import revise_blur
from langevinfit.estimators.filter.closure import revise_closure
from langevinfit.estimators.filter.gaps import revise_gaps
from langevinfit.estimators.filter.iterate import Iterate
from langevinfit.estimators.filter.mislinks import revise_mislinks
from langevinfit.estimators.filter.noise import revise_noise
from langevinfit.estimators.filter.per_track import revise_starts
from langevinfit.estimators.filter.track_strays import revise_track_strays
from langevinfit.estimators.filter.varying import revise_diffusion, revise_noise_profile
from langevinfit.estimators.identifiability import check_rates
from langevinfit.estimators.loop import Rule
from langevinfit.estimators.pooling import MOST_REGROUPINGS


def resample(iterate: Iterate) -> Iterate:
    """Draw the representative sample from the latest filtered states."""
    return replace(iterate, about=iterate.about.resampled(iterate.data))


def refuse_fast_rates(iterate: Iterate) -> None:
    """Give up early on a rate that the frames do not resolve: its valley is long and curved."""
    at, equations, _ = iterate.solved
    if at.is_free("theta"):
        pick = at.selector("theta")[:, at.free]
        # With half the errors, so that only a clear case is refused before the fit has converged.
        covariance = pick @ equations.inverse(at.free) @ pick.T
        check_rates(iterate.problem, iterate.values["theta"], covariance / 4, iterate.about.sample)


def revise_substeps(iterate: Iterate) -> Iterate | None:
    """Shorten the substeps, if the force is so well known that their error would show."""
    at, equations, _ = iterate.solved
    if not at.is_free("theta"):
        return None
    information = equations.G[np.ix_(*[at.index("theta")] * 2)]
    theta, sample = iterate.values["theta"], iterate.about.sample
    model = refined(iterate.model, theta, information, iterate.data, sample)
    return iterate.revised(model=model) if model else None


MISLINKS = Rule(revise_mislinks, most=8)
ROUGH_MISLINKS = Rule(partial(revise_mislinks, rough=True), most=8)
VARYING_D = Rule(revise_diffusion, waits=True, reopens=(MISLINKS,))
INITIAL_LAW = Rule(revise_starts, minor=True)
_NOISES = (
    Rule(revise_noise, most=MOST_REGROUPINGS, reopens=(MISLINKS,)),
    Rule(revise_track_strays, most=2),
)
_STEPS = (
    MISLINKS,
    Rule(revise_closure),
    # Mislinks would pass for noise or for a varying D, and blur for a varying D too.
    Rule(revise_blur, waits=True, reopens=(MISLINKS,)),
    VARYING_D,
    Rule(revise_noise_profile, waits=True, reopens=(MISLINKS,)),
    Rule(revise_gaps, most=3, reopens=(INITIAL_LAW,)),
)
RULES = (
    Rule(resample, most=inf, minor=True),
    *_NOISES,
    Rule(refuse_fast_rates),
    Rule(revise_substeps, most=inf, minor=True),
    *_STEPS,
    INITIAL_LAW,
)
WITH_MEMORY = *_NOISES, *_STEPS  # the others judge a force that acts alone
