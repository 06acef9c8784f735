"""Telling a memory from what it passes for, by fitting one."""

import numpy as np

from langevinfit.data.tracks.degrade import keep_rows
from langevinfit.errors import ConvergenceError, InputError
from langevinfit.estimators.memory.starts import correlation, octave_sums
from langevinfit.fitting import memory
from langevinfit.fitting.engine import repeat
from langevinfit.fitting.extensions import Extensions
from langevinfit.fitting.recipe import Recipe
from langevinfit.results.result import Result

_ROWS = 50_000


def with_mode(fit: Result, kind: str) -> Result | None:
    """The fit with one mode of this kind; None if it cannot have one, or fails."""
    problem = fit.problem(fit.data)
    try:
        return Recipe(problem).extended(fit, Extensions(memory.request(fit, problem, kind, 1)))
    except (ConvergenceError, InputError):
        return None


def viscoelastic(fit: Result, gain: float) -> tuple[Result, Result] | None:
    """The fit without and with friction that fades within a track, if that gains clearly, and
    about as much in log-likelihood as a rival cause would.

    Slow friction passes for a force, or a track's own centre. Of a long recording, both fits take
    only the first rows.
    """
    model, least = fit.estimate.model, np.log(fit.n_observations)
    plain = fit.estimator == "filter" and not (model.memory or model.states or model.population)
    if not plain or correlation(octave_sums(fit.filtered.chunk, fit.filtered.about)) < max(
        gain / 2, least
    ):
        return None
    if fit.data.n_rows > 2 * _ROWS and fit.data.chunks.is_here and not fit.model.geometry:
        try:
            fit = repeat(fit, keep_rows(fit.tracks, np.arange(fit.tracks.n_points) < _ROWS))
        except (ConvergenceError, InputError):
            return None
    if not ((found := with_mode(fit, "friction")) and found.memory):
        return None
    longest = fit.data.source.extent.longest * fit.data.usual_dt[0] * fit.data.units.time
    fades = found.estimate.trials[1].score > 0 and found.memory.times.high[0] < longest
    return (fit, found) if fades else None
