"""Checking a request for hidden coordinates."""

from typing import Any

from langevinfit.data.layout import state_names
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.errors import InputError
from langevinfit.estimators.problem import FilterOptions, Problem
from langevinfit.expressions.parser import parse

MOST_HIDDEN = 4


def checked_names(given: Any, tracks: Tracks) -> tuple[str, ...]:
    names = (given,) if isinstance(given, str) else given
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise InputError('hidden must be the name of a coordinate, or a list such as ["w"].')
    if len(names) > MOST_HIDDEN:
        raise InputError(
            f"At most {MOST_HIDDEN} coordinates can be hidden, not {len(names)}. Name fewer."
        )
    taken = {*state_names(tracks.dim), "t", "dataset", *tracks.inputs}
    for k, name in enumerate(names):
        if not name.isidentifier() or name in {*taken, *names[:k]} or parse(name).names != {name}:
            raise InputError(
                f"{name!r} cannot name a hidden coordinate: it is no plain word, or it means "
                "something else in a formula. Choose another, such as 'w'."
            )
    return tuple(names)


def check_estimator(problem: Problem) -> None:
    if not isinstance(problem.options, FilterOptions) or problem.lbfgs_iterations:
        raise InputError(
            "Hidden coordinates need the filter, with its own solver. Leave out eiv, huber, "
            "refinements and inner."
        )
