"""Checking a request for states, and extending a result by them."""

from difflib import get_close_matches
from typing import Any

import numpy as np

from langevinfit.checks import count, positive_number, switch
from langevinfit.errors import InputError
from langevinfit.estimators.problem import Problem
from langevinfit.estimators.states.estimate import Request as Request
from langevinfit.estimators.states.search import MOST_STATES
from langevinfit.fitting.options import check_extensible
from langevinfit.fitting.sparsify import keeping
from langevinfit.model.memory import Active
from langevinfit.model.states import FACTORS, SCALED
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.results.result import Result
from langevinfit.selection import choose

_ROWS_PER_STATE = 20


def request(
    fit: Result, problem: Problem, n: Any, vary: Any, switching: Any, depth: Any, per_dataset: Any
) -> Request:
    """For extending this fit of this problem."""
    check_extensible(fit, problem, "States", "need")
    n, layout = count(n, "n"), fit.data.layout
    if (n or 0) > MOST_STATES:
        raise InputError(f"At most {MOST_STATES} states can be fitted, not {n}. Ask for fewer.")
    if (rows := fit.data.tally.counted_rows) < _ROWS_PER_STATE * (n or 2):
        raise InputError(
            f"The tracks have {rows} usable steps, and each state needs {_ROWS_PER_STATE}. Use "
            "more data, or fewer states."
        )
    switching = None if switching is None else switch(switching, "switching")
    if switching and n == 1:
        raise InputError("One state cannot switch. Ask for more, or leave out switching.")
    if depth is not None and (layout.inertia or layout.dim > 2):
        raise InputError(
            "depth is that of the focal slab of molecules that diffuse without inertia, and are "
            "tracked in one or two dimensions. Leave it out."
        )
    if switch(per_dataset, "per_dataset") and fit.data.source.outline.n_datasets == 1:
        raise InputError("There is only one dataset, so states cannot differ by it. Pool several.")
    depth = None if depth is None else positive_number(depth, "depth")
    return Request(n, _varied(fit, problem, vary), switching, depth, per_dataset)


def check_beside(model: StateSpaceModel, asked: Request) -> None:
    """Refuse the parts of a model that states cannot go with."""
    if "drive" in asked.varied and not isinstance(model.memory, Active):
        raise InputError(
            "The fit has no active drive that could differ by state. Fit one first, with "
            "infer_memory and a given number of modes, or leave drive out of vary=."
        )
    if model.has_temperature:
        raise InputError(
            "With inertia, friction with memory keeps all particles at one temperature, so they "
            "cannot have states. Fit an active drive instead, or leave out the states."
        )
    if model.population:
        raise InputError(
            "States cannot be fitted beside parameters that differ by track. Leave out per_track=, "
            "and name those parameters in vary= if they take a few distinct values."
        )


def _varied(fit: Result, problem: Problem, vary: Any) -> tuple[str, ...]:
    """With the diffusion's parameters as "D.a"."""
    names = [vary] if isinstance(vary, str) else vary
    if not (isinstance(names, list | tuple) and names and all(type(n) is str for n in names)):
        raise InputError(
            'vary must be "D", "Lambda", "drive", the name of a parameter, or a list of those.'
        )
    own = fit.diffusion.family.free.param_names if fit.has_diffusion_model else ()
    known = {key: f"D.{name}" for name in own for key in (name, f"D.{name}")}
    known |= {name: name for name in (*SCALED, *fit.force.family.free.param_names)}
    shared = [name for name in own if name in fit.shared]
    known |= {f"D.{name}": name for name in shared if name != "D"}
    if shared and len(own) == 1:  # D can then differ only through that parameter
        known["D"] = known[f"D.{shared[0]}"]
    for name in (name for name in names if name not in known):
        close = get_close_matches(name, known, 1)
        listed = ", ".join(map(repr, [key for key in known if not key.startswith("D.")][:12]))
        remedy = f"Did you mean {close[0]!r}?" if close else f"Choose among {listed}."
        raise InputError(f"{name!r} is no fitted parameter, so it cannot differ by state. {remedy}")
    varied = tuple(dict.fromkeys(known[name] for name in names))
    if twice := {*varied} & {*FACTORS} & {*own, *fit.params}:
        raise InputError(
            f"In vary=, {min(twice)!r} could mean a part of the model or your parameter of that "
            "name. Give the parameter another name."
        )
    if "drive" in varied and None in (fit.model.expressions, fit.diffusion.model.expressions):
        raise InputError("Beside a JAX function the drive cannot differ by state. Use a formula.")
    of_D = any(name.startswith("D.") or name in shared for name in varied)
    if "D" in varied and shared:
        raise InputError(
            f"The force shares {shared[0]!r} with the diffusion, so D cannot be scaled on its own. "
            "Name the parameters that differ by state with vary=, or give shared=[]."
        )
    for part, varies in ((fit.force, {*varied} & {*fit.params}), (fit.diffusion, of_D)):
        if varies and part.model.expressions is None:
            raise InputError("A JAX function's parameters cannot differ by state. Use a formula.")
    if "D" in varied and problem.D is not None and not fit.has_diffusion_model:
        raise InputError("D was held fixed, so it cannot differ by state. Let it be fitted.")
    if "Lambda" in varied and (problem.Lambda is not None or fit.data.has_errors):
        raise InputError(
            "The measurement noise was given, as Lambda or as per-point errors, so it cannot "
            "differ by state. Let it be fitted, or leave Lambda out of vary=."
        )
    if "D" in varied and fit.has_diffusion_model:
        function, points = fit.diffusion.standard, fit.estimate.sample
        if not function.linear or np.any(function.values(0 * fit.diffusion.weights, points)):
            raise InputError(
                "This model of the diffusion is not proportional to its parameters, so it cannot "
                "be scaled as a whole. Name those that differ by state, with vary=."
            )
    return varied


def keeping_what_varies(selection: choose.Request, asked: Request, part: str) -> choose.Request:
    """A term of the "force" or the "diffusion" that differs by state may be zero on average."""
    own = [name for name in asked.varied if name.startswith("D.") == (part == "diffusion")]
    return keeping(selection, [name.removeprefix("D.") for name in own if name not in SCALED])
