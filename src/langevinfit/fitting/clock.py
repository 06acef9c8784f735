"""Whether uneven time stamps are when the frames were taken, or a computer's delays in noting them.

Each dataset's likelihood decides, under a linear force. On the wrong clock, the length of a step
tells nothing of how far the particle went.
"""

from collections.abc import Container
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from langevinfit.checks import choice
from langevinfit.data.dataset import Dataset
from langevinfit.data.layout import Layout
from langevinfit.data.tracks.degrade import keep_rows
from langevinfit.data.tracks.grid import Grid, datasets, is_even, on_grids, retimed
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.data.tracks.wrapping import unwrapped
from langevinfit.errors import ConvergenceError, InputError
from langevinfit.estimators.filter import estimate as filtering
from langevinfit.estimators.filter.iterate import Iterate, solve
from langevinfit.estimators.filter.replay import restore
from langevinfit.estimators.problem import Estimate, Problem, Stalled
from langevinfit.fitting import aliases
from langevinfit.fitting.rivals import Lead
from langevinfit.notes import Note
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.threads import Resources
from langevinfit.terms.family import Family
from langevinfit.terms.libraries import monomials

CLOCKS = ("auto", "stamps", "regular")
_SAMPLES = 1000, 30_000  # steps of a dataset: the second only if the first cannot decide
_MOST_AXES = 3  # any coordinate shows the clock, and a linear force has their square in terms
_LIKELIER = float(np.log(10))  # nats by which the grid must lead where no dataset decides alone
_STEPS = 25  # of the solver: a linear fit on the right clock takes under half
_NEAR = 0.5  # standard errors from the peak, which costs an eighth of a nat
_FAILURES = Stalled, InputError, ConvergenceError


class _Rivals(NamedTuple):
    """The first steps of one dataset on both clocks."""

    stamped: Tracks
    regular: Tracks
    step: float
    jitter: float
    whole: bool  # whether it has no more steps


def on_clock(data: Dataset, clock: Any, periods: Floats) -> tuple[Dataset, tuple[Note, ...]]:
    """The data with each dataset on the clock that was asked for or is likelier, and notes."""
    source, inertia, resources = data.source, data.layout.inertia, data.resources
    forced = choice(clock, "clock", CLOCKS) == "regular"
    if clock == "stamps" or all(source.pieces.ask(lambda piece: is_even(piece.tracks))):
        return data, ()
    found, leads = dict[int, _Rivals](), dict[int, Lead]()
    wanted: Container[int] = range(source.outline.n_datasets)
    for steps in _SAMPLES:
        for own in source.ask_recordings(partial(_rivals, wanted, forced, steps, periods)):
            found |= own
            leads |= {} if forced else {j: _lead(two, inertia, resources) for j, two in own.items()}
        if not (wanted := {j for j in leads if not (leads[j].verdict or found[j].whole)}):
            break

    # Short recordings that each lean one way would still bias a joint fit, so they vote together.
    together = sum(lead.nats for lead in leads.values() if not lead.verdict) > _LIKELIER
    regular = {j for j in found if forced or (leads[j].verdict or 2 * together - 1) > 0}
    notes = tuple(
        _note(code, {j: found[j] for j in sorted(group)}, leads, source.outline)
        for code, group in (("regular clock", regular), ("stamps kept", {*found} - regular))
        if group
    )
    if regular:
        source = source.revised(partial(on_grids, regular), inertia)
        data = Dataset.of(source, data.layout, resources)
    return data, notes


def _rivals(
    wanted: Container[int], forced: bool, steps: int, periods: Floats, tracks: Tracks, first: int
) -> dict[int, _Rivals]:
    def sample(own: Tracks) -> Tracks:
        own = unwrapped(keep_rows(replace(own, inputs={}), kept), periods)
        errors = None if own.errors is None else own.errors[:, axes]
        return replace(own, positions=own.positions[:, axes], errors=errors, names=own.names[axes])

    found, axes = {}, slice(_MOST_AXES)
    for index, own in datasets(tracks, first):
        if index in wanted and (grid := Grid.of(own)) and (forced or grid.plausible):
            kept = np.cumsum(~np.isnan(own.interval)) <= steps
            both = sample(own), sample(retimed(own, grid))
            found[index] = _Rivals(*both, grid.step, grid.jitter, bool(kept[-1]))
    return found


def _lead(rivals: _Rivals, inertia: bool, resources: Resources) -> Lead:
    """Of the grid over the stamps; none if a linear force fits on neither."""
    dim = rivals.regular.dim
    force = Family(monomials(1, dim, inertia).to_psf(), {}, {}, {})
    with suppress(*_FAILURES):
        regular = Dataset.of(rivals.regular, Layout(dim, inertia), resources)
        on_grid = Problem(regular, force, force.standardised(regular), max_steps=_STEPS)
        both = on_grid, replace(on_grid, data=Dataset.of(rivals.stamped, regular.units, resources))
        found = [_estimate(problem) for problem in both]
        if either := found[0] or found[1]:
            return Lead.of(*(_filtered(p, own, either) for p, own in zip(both, found, strict=True)))
    return Lead(0.0, 0.0)


def _estimate(problem: Problem) -> Estimate | None:
    """None unless the fit reaches the peak of its likelihood."""
    try:
        found = aliases.estimate(problem, filtering.attempts)
    except _FAILURES:
        return None
    return None if found.has("unsettled") else found


def _filtered(problem: Problem, own: Estimate | None, other: Estimate) -> Iterate:
    """A fit that was refused as ill determined may still be the likelier, so it is not forfeited.

    Its likelihood is then the highest that can be reached from the other clock's estimate.
    """
    iterate = restore(problem, own or other)
    with suppress(*_FAILURES):
        return iterate if own else solve(iterate, _NEAR, warm=True)
    return iterate


def _note(code: str, group: dict[int, _Rivals], leads: dict[int, Lead], outline: Tracks) -> Note:
    def spread(values: list[float], form: str) -> str:
        return " to ".join(dict.fromkeys(format(end(values), form) for end in (min, max)))

    which = ", ".join(map(str, [*group][:8])) + f" and {len(group) - 8} more" * (len(group) > 8)
    which = f" of dataset{'s' * (len(group) > 1)} {which}" * (outline.n_datasets > 1)
    step = spread([own.step for own in group.values()], ".5g")
    jitter = spread([own.jitter for own in group.values()], ".2g")
    text = f"The time stamps{which} scatter by {jitter} frames about a regular step of {step}. "
    lead = sum(leads[index].nats for index in group if leads)
    by = f" by {abs(lead):,.0f} in log-likelihood"
    if code == "regular clock":
        why = f"The motion follows that grid better{by}" if leads else "That grid was asked for"
        return Note(code, f"{text}{why}, so the fit and its tracks have the grid's times.")
    why = f"follows the stamps better{by}" if lead < -_LIKELIER else "cannot tell the two apart"
    return Note(code, f"{text}The motion {why}, so they are kept.")
