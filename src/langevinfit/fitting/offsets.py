"""Checking a request for a drift or for spectral lines, and posing it."""

from dataclasses import replace
from typing import Any

import numpy as np

from langevinfit.checks import as_numbers
from langevinfit.errors import InputError
from langevinfit.estimators.filter.drift import with_drift
from langevinfit.estimators.filter.lines import with_given_lines
from langevinfit.estimators.problem import FilterOptions, Problem

_APART = 0.5  # cycles over the longest track or dataset, under which two sines are all but one


def posed(problem: Problem, lines: Any, drift: bool) -> Problem:
    """With the offsets that `lines` and `drift` ask for. The problem has its estimator already."""
    is_switch = lines is None or isinstance(lines, bool | np.bool_)
    frequencies = [] if is_switch else _frequencies(problem, lines)
    if reason := _obstacle(problem):
        if drift or frequencies or (is_switch and lines):
            what = "A drift" if drift else "Spectral lines"
            raise InputError(
                f"{what} {reason}, or leave out {'infer_drift' if drift else 'lines='}."
            )
        return problem
    assert isinstance(problem.options, FilterOptions)
    seeks = is_switch and (lines is None or bool(lines))
    problem = replace(problem, options=problem.options._replace(lines=seeks))
    problem = with_drift(problem) if drift else problem
    return with_given_lines(problem, frequencies) if frequencies else problem


def _obstacle(problem: Problem) -> str:
    """What keeps this problem from having offsets, with its remedy; empty if nothing does."""
    if not isinstance(problem.options, FilterOptions):
        return "can be fitted only by the filter. Leave out eiv, huber and refinements"
    if problem.data.geometry or problem.force.flexible or problem.lbfgs_iterations:
        return (
            "cannot be fitted with pair forces, neural networks or L-BFGS. Fit a force on one "
            "particle with the default steps"
        )
    return ""


def _frequencies(problem: Problem, lines: Any) -> list[float]:
    """Checked against the frames, which must be able to tell each from the others and from rest."""
    given = np.atleast_1d(as_numbers(lines, "lines"))
    if given.ndim > 1 or not np.all((given > 0) & np.isfinite(given)):
        raise InputError(
            "lines must be True, False or positive frequencies, in cycles per unit of time."
        )
    data = problem.data
    dt = np.concatenate(data.chunks.ask(lambda chunk: chunk.dt[~np.isnan(chunk.dt)][:100_000]))
    spans = data.chunks.ask(lambda chunk: (chunk.tracks.time.min(), chunk.tracks.time.max()))
    steps, known = np.ptp(spans) / data.units.time, [0.0]
    for frequency in given.tolist():
        for other, sign in ((other, sign) for other in known for sign in (1, -1)):
            cycles = (frequency + sign * other) * data.units.time * dt
            if np.quantile(np.abs(cycles - np.round(cycles)), 0.99) * steps < _APART:
                like = f"one at {other:g}" if other else "a constant"
                raise InputError(
                    f"In these frames a line at {frequency:g} looks like {like}. Leave it out."
                )
        known.append(frequency)
    return known[1:]
