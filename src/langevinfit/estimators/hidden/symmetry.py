"""Changes of the hidden coordinates that the parameters can undo, so that no data can fix them."""

from collections.abc import Iterator
from itertools import compress, product

import numpy as np

from langevinfit.data.points import Points
from langevinfit.errors import NotIdentifiableError
from langevinfit.estimators.problem import Problem
from langevinfit.estimators.straighten import matching
from langevinfit.notes import Note
from langevinfit.numerics.arrays import Floats

_EXACT = 1e-7  # a relative residual that is only rounding


def check_fixed(problem: Problem, theta: Floats) -> None:
    """Refuse a force that leaves a hidden coordinate's scale or origin free, or never feels it.

    Stretching or shifting it changes the force to first order, which is held against the changes
    that the parameters can make, near these values of theirs.
    """
    data, drift, rng = problem.data, problem.drift, np.random.default_rng(0)
    layout, points = data.layout, data.sample()
    names, first = layout.hidden, layout.order * layout.dim
    points.states[first:] = rng.standard_normal(points.states[first:].shape)
    theta = drift.from_user(drift.to_user @ theta * rng.uniform(0.8, 1.2, len(theta)))
    F, A, _ = (np.nan_to_num(part) for part in drift.at(theta, points))
    links = layout.jacobian(A).any(axis=-1) | np.eye(layout.size, dtype=bool)
    for name in compress(
        names, ~np.linalg.matrix_power(links, layout.size)[: layout.dim, first:].any(axis=0)
    ):
        raise NotIdentifiableError(
            f"The hidden coordinate {name!r} does not act on anything that is measured, so the "
            "data say nothing of it. Use it in the force on a measured axis, or leave it out."
        )
    w = data.units.user_states(points.states)[first:] / data.units.state[first:, None]
    shifts = A[:, first:].swapaxes(0, 1)
    stretches = shifts * w[:, None] - np.eye(len(F))[layout.dim :, :, None] * F
    slopes = np.nan_to_num(np.hstack(list(drift.sensitivity(theta, points)))).T
    for what, changes in (("origin", shifts), ("scale", np.vstack([stretches, shifts]))):
        if what == "scale" and problem.D is not None:  # its own diffusion then sets the scale
            return
        changes = changes.reshape(len(changes), -1).T
        changes = changes / np.maximum(np.linalg.norm(changes, axis=0), 1e-300)
        undone = np.linalg.lstsq(slopes, changes)[0]
        _, rests, ways = np.linalg.svd(changes - slopes @ undone, full_matrices=False)
        if rests[-1] < _EXACT:
            free = compress(names, np.abs(ways[-1, : len(names)]) > 1e-3)
            raise _loose(what, [*free], _moved(problem, undone @ ways[-1], theta, points))


def on_signs(problem: Problem, theta: Floats, sample: Points) -> Iterator[Note]:
    """If some hidden coordinates can change their signs, and the parameters follow."""
    drift, units = problem.drift, problem.data.units
    names, (low, high) = units.layout.hidden, problem.force.limits
    for signs in list(product((1, -1), repeat=len(names)))[1:]:
        turn = np.append(np.ones(len(units.state) - len(names)), signs)[:, None]
        mirrored = sample._replace(
            states=units.standard_states(turn * units.user_states(sample.states))
        )
        wanted = turn[units.layout.forced] * drift.values(theta, mirrored)
        other = matching(drift, wanted, theta, np.eye(len(theta)), sample)
        same = np.linalg.norm(drift.values(other, sample) - wanted) < _EXACT * np.linalg.norm(
            wanted
        )
        if same and np.all((low <= drift.to_user @ other) & (drift.to_user @ other <= high)):
            flipped = " and ".join(
                repr(name) for name, s in zip(names, signs, strict=True) if s < 0
            )
            moved = _moved(problem, other - theta, theta, sample)
            remedy = f"Bound one of {', '.join(moved)} to" if moved else "Only a further term could"
            yield Note(
                "hidden sign",
                f"The data do not fix the sign of {flipped}: its mirror image fits just as well. "
                f"{remedy} choose between them.",
            )
            return


def _moved(problem: Problem, change: Floats, theta: Floats, points: Points) -> list[str]:
    """The user's parameters that this change of theta moves."""
    drift = problem.drift
    each = np.linalg.inv(drift.to_user).T @ np.hstack(list(drift.sensitivity(theta, points)))
    effects = np.abs(drift.to_user @ change) * np.linalg.norm(np.nan_to_num(each), axis=1)
    least = 1e-5 * max(effects.max(initial=0.0), 1e-3)
    return [*compress(problem.force.free.param_names, effects > least)]


def _loose(what: str, names: list[str], moved: list[str]) -> NotIdentifiableError:
    listed, value = " and ".join(map(repr, names)), "1" if what == "scale" else "0"
    remedy = "Write a number for one of its coefficients."
    if moved:
        remedy = f"Replace one of {', '.join(moved)} by {value}, or hold it with fixed=."
    return NotIdentifiableError(
        f"The formulas do not fix the {what} of the hidden {listed}: any other fits just as well, "
        f"with other parameters. {remedy}"
    )
