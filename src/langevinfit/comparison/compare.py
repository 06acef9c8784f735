"""Fit each file of each group on its own, and compare the groups."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from langevinfit.checks import choice, switch
from langevinfit.comparison.agreement import Outcome, refuse_faults
from langevinfit.comparison.members import Member, Unread, members_of, reference_of
from langevinfit.comparison.quantities import STIFFNESS, Wanted
from langevinfit.comparison.result import ComparedConditions
from langevinfit.comparison.scales import MEANS
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.diagnostics.dynamics import choose_dynamics
from langevinfit.engines import OverdampedLangevinInference, UnderdampedLangevinInference
from langevinfit.errors import ConvergenceError, DivergenceError, InputError
from langevinfit.fit import Fit
from langevinfit.terms.basis import Basis
from langevinfit.terms.family import as_psf
from langevinfit.terms.libraries import monomials
from langevinfit.terms.psf import PSF
from langevinfit.terms.states import uses_velocity


def compare_conditions(
    groups: Mapping[str, Any],
    quantities: Any = None,
    *,
    fit: Any = None,
    reference: str | None = None,
    temperature: float | None = None,
    mean: str = "auto",
    level: float = 0.95,
    skip_failed: bool = False,
    **reading: Any,
) -> ComparedConditions:
    """Compare fitted or derived numbers between named groups of files.

    Each file is fitted on its own and counts as one independent repeat of its condition, so the
    scatter between a group's files is part of every interval.

    groups: two or more, by name. Each is a list of members, or a dict of them by name. A member is
        a path, `Tracks`, a finished fit, or any object that the quantities' functions take. A
        folder, a pattern such as "drug/*.csv" and `Files` stand for their files, and `Tracks` that
        are a whole group stand for their datasets.
    quantities: one, a list, or a dict by name. Each is a formula for `Fit.derive`; "stiffness", for
        that of a harmonic trap along each axis; or a function from a fit to a `Derived`. By default
        they are all the free parameters that the fits share.
    fit: how files and `Tracks` are fitted. A model of the force has inertia if it has a velocity.
        A function takes `Tracks` and returns a fit, or any other object. By default the force is
        linear, and the data choose the dynamics.
    reference: the group with which the others are compared. By default the first.
    temperature: in kelvin, to have the stiffness in N/m and not in kT / length^2.
    mean: "geometric" or "arithmetic". With "auto" it is geometric for a quantity that keeps one
        sign, if no file's interval reaches zero.
    level: the confidence of the intervals, between 0 and 1.
    skip_failed: whether to leave out, with a note, a file that has no fit or lacks a quantity.
        By default that raises `InputError`, since the rest may no longer be a fair sample.
    reading: keywords of `read_tracks` for the paths, such as `dt`, `scale` and `length_unit`.

    Returns `ComparedConditions`, whose numbers are each one `Derived` in the units of the tracks.

    >>> groups = {"water": "examples/beads/water-*.csv", "syrup": "examples/beads/syrup-*.csv"}
    >>> found = lf.compare_conditions(groups, ["stiffness", "D"], fit="-k*x", temperature=295)
    >>> found.different
    {'stiffness': {'syrup': False}, 'D': {'syrup': True}}
    """
    mean, skip_failed = choice(mean, "mean", MEANS), switch(skip_failed, "skip_failed")
    wanted = Wanted.of(quantities, level, temperature, reading.get("length_unit"))
    members, fitter = members_of(groups, reading), _fitter(fit)
    reference = reference_of([*groups], reference)
    _refuse_unused(members, fit, reading, wanted)

    outcomes: list[Outcome] = []
    fits: dict[str, dict[str, Any]] = {group: {} for group in groups}
    for member in members:
        own, tracks = member.source, None
        try:
            if isinstance(own, Unread | Tracks):
                tracks = own if isinstance(own, Tracks) else own.files.read_one(own.path)
                own = fitter(tracks)
        except (InputError, ConvergenceError, DivergenceError) as error:
            outcomes.append((member, str(error)))
        else:
            fits[member.group][member.name] = own
            outcomes.append((member, wanted.measure(own, tracks)))
        if not skip_failed:
            refuse_faults(*outcomes[-1], wanted, "skip_failed=True")
    return replace(ComparedConditions.of(outcomes, wanted, reference, mean), fits=fits)


def _fitter(fit: Any) -> Callable[[Tracks], Any]:
    if callable(fit) and not isinstance(fit, Basis | PSF):
        return fit
    return partial(_fit_force, None if fit is None else as_psf(fit))


def _fit_force(force: PSF | None, tracks: Tracks) -> Fit:
    if force is None:
        inertia = choose_dynamics(tracks).name == "underdamped"
        force = monomials(1, tracks.dim, inertia).to_psf()
    else:
        inertia = uses_velocity(force.bind(tracks, 1).variables, tracks.dim)
    engine = UnderdampedLangevinInference if inertia else OverdampedLangevinInference
    return engine(tracks, hidden=force.hidden).infer_force(force)


def _refuse_unused(
    members: list[Member], fit: Any, reading: Mapping[str, Any], wanted: Wanted
) -> None:
    sources = [member.source for member in members]
    if fit is not None and not any(isinstance(own, Unread | Tracks) for own in sources):
        raise InputError("Every member is fitted already, so `fit` has no use. Leave it out.")
    unused = {*reading} - ({"length_unit"} if STIFFNESS in wanted.quantities.values() else set())
    if unused and not any(isinstance(own, Unread) and own.by_keywords for own in sources):
        raise InputError(
            f"{min(unused)!r} is no keyword of a comparison, and no member is a path to be read "
            "with it. Leave it out."
        )
