"""Checking a request for a memory."""

from typing import Any

from langevinfit.checks import choice, whole_number
from langevinfit.errors import InputError
from langevinfit.estimators.memory.estimate import Request as Request
from langevinfit.estimators.memory.search import MOST_MODES
from langevinfit.estimators.problem import Problem
from langevinfit.fitting.options import check_extensible
from langevinfit.model.memory import KINDS
from langevinfit.results.result import Result

_ROWS_PER_MODE, _SHORTEST = 15, 4  # the second is of the longest track, in points
_MOST_AXES = 3


def request(fit: Result, problem: Problem, kind: Any, n: Any) -> Request:
    """For extending this fit of this problem."""
    kind, layout = choice(kind, "kind", tuple(KINDS)), fit.data.layout
    n = None if n is None else whole_number(n, "n", 0)
    check_extensible(fit, problem, "A memory", "needs")
    if layout.hidden:
        raise InputError(
            "A memory cannot be fitted beside hidden coordinates. Write its mode as one of those."
        )
    if layout.dim > _MOST_AXES:
        raise InputError(
            f"A memory acts alike on up to {_MOST_AXES} axes of space, and the tracks have "
            f"{layout.dim} coordinates. Choose fewer."
        )
    if (n or 0) > MOST_MODES:
        raise InputError(f"At most {MOST_MODES} modes can be fitted, not {n}. Ask for fewer.")
    if kind == "power law" and n is not None:
        raise InputError("A power law has one exponent, and no number of modes. Leave out n.")
    if kind == "power law" and layout.inertia:
        raise InputError(
            "A power law is one of the positions, with no inertia. Fit overdamped dynamics."
        )
    if kind == "friction" and layout.inertia and (problem.D is not None or fit.has_diffusion_model):
        raise InputError(
            "With inertia, D follows from the friction and the temperature. Fit this memory with a "
            "D that is neither held nor given a model."
        )
    rows, longest = fit.data.tally.counted_rows, fit.data.source.extent.longest
    fewest = _SHORTEST + layout.inertia
    if rows < _ROWS_PER_MODE * (n or 1) or longest < fewest:
        raise InputError(
            f"The tracks have {rows} usable steps, and at most {longest} points each. A memory "
            f"needs {_ROWS_PER_MODE} steps for each mode, and tracks of {fewest} points. "
            "Use more data."
        )
    return Request(kind, n)
