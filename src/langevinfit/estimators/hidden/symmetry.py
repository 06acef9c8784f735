"""Changes of the hidden coordinates that the parameters can undo, so that no data can fix them."""

from collections.abc import Iterator
from itertools import compress, product

import numpy as np

from langevinfit.data.points import Points
from langevinfit.errors import NotIdentifiableError
from langevinfit.estimators.problem import Problem
from langevinfit.estimators.straighten import matching
from langevinfit.notes import Note
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.terms.states import component_names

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
    felt = np.linalg.matrix_power(links, layout.size)[: layout.dim, first:].sum(axis=0)
    for name in compress(names, felt == 0):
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
            break
        changes = changes.reshape(len(changes), -1).T
        changes = changes / np.maximum(np.linalg.norm(changes, axis=0), 1e-300)
        undone = np.linalg.lstsq(slopes, changes)[0]
        _, rests, ways = np.linalg.svd(changes - slopes @ undone, full_matrices=False)
        if rests[-1] < _EXACT:
            free = compress(names, np.abs(ways[-1, : len(names)]) > 1e-3)
            raise _loose(what, [*free], _moved(problem, undone @ ways[-1], theta, points))
    if problem.model.is_linear:
        _check_spectrum(problem, theta, points)


def _check_spectrum(problem: Problem, theta: Floats, points: Points) -> None:
    """A linear model shows only its spectrum, which may have fewer numbers than it has."""
    model, layout, rng = problem.model, problem.data.layout, np.random.default_rng(0)
    A, d = model.jacobians(theta, points.at(slice(1)))[..., 0], layout.dim
    rates = np.abs(np.linalg.eigvals(A))
    omega = np.geomspace(
        0.3 * rates[rates > 1e-9].min(initial=1.0), 3 * rates.max(initial=0.1), 4 * len(A)
    )
    G = np.linalg.inv(1j * omega[:, None, None] * np.eye(len(A)) - A)
    kicked = G[..., layout.forced]
    # Each noise is such that it shows about as much as the others.
    D = np.diag(
        rng.uniform(0.5, 2, layout.n_forced) / np.sum(np.abs(kicked[len(A), :d]) ** 2, axis=0)
    )
    D = D if problem.D is None else problem.D
    spectra = kicked @ D @ kicked.conj().mT
    slopes = (model.mean_slopes(theta, points) @ np.linalg.inv(problem.drift.to_user)).T
    halves = [kicked[:, :d] @ own.reshape(layout.n_forced, -1) @ spectra[..., :d] for own in slopes]
    changes = dict(
        zip(problem.force.free.param_names, (h + h.conj().mT for h in halves), strict=True)
    )
    names, free = component_names(d, 2, layout.hidden), model.parameters().holding("theta").free
    for name, unit, fitted in zip(
        names, symmetric.generators(len(D)).T, free[len(theta) :], strict=False
    ):
        if fitted and problem.D is None:
            changes[name] = kicked[:, :d] @ unit @ kicked[:, :d].conj().mT
    size = np.abs(np.trace(spectra[:, :d, :d], axis1=1, axis2=2))[:, None, None]
    rows = {key: np.ravel(own / size).view(float) for key, own in changes.items()}
    rows = {key: own / np.linalg.norm(own) for key, own in rows.items() if own.any()}
    ways, rests, _ = np.linalg.svd(np.array([*rows.values()]))
    if len(rows) > len(rests) or rests[-1] < _EXACT:
        tied = ", ".join(compress(rows, np.abs(ways[:, -1]) > 1e-4))
        raise NotIdentifiableError(
            f"The data cannot identify these formulas: {tied} can change together with no effect "
            "on what is measured. Hold one of them with fixed=, or give D. For a medium with "
            "memory, infer_memory ties the noises to the friction."
        )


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
