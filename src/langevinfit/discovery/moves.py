"""What to try next: additions that the score tests point to, and what may have become needless."""

from __future__ import annotations

from collections.abc import Iterator
from math import comb
from typing import NamedTuple

import numpy as np

from langevinfit.diagnostics.confinement import FEWEST_TRACKS
from langevinfit.diagnostics.patterns import Evidence
from langevinfit.discovery.candidates import (
    BY_TRACK,
    CENTRAL,
    FLOWING,
    FREE,
    TETHERED,
    Candidate,
    Space,
)
from langevinfit.discovery.trials import Trial
from langevinfit.discovery.words import MEMORIES, NUMBERS, force_name

_HINT = 0.01  # the p-value of a score test at which its cause is worth a fit
_STRAYS = 0.005  # of the points; more may be a state of their own
_PLAIN = 5.0  # standard errors
_MOST_MODES, _MOST_STATES = 3, 4
_FEW_TERMS, _MOST_TERMS = 10, 70  # of a polynomial force or diffusion
_DEGREES, _HARMONICS = (1, 3, 5), (1, 2, 4, 8)
_FIRST = 1e9  # the promise of a move that must come before the others


class Move(NamedTuple):
    what: str
    candidate: Candidate
    promise: float | None = None  # the gain that a score test expects, if one can tell
    fuller: Candidate | None = None  # to be taken instead, if what it adds matters


def additions(trial: Trial, space: Space) -> list[Move]:
    """The most promising first."""
    kinds = _of_time, richer_forces, _of_place, _of_size, _of_states
    found = [move for kind in kinds for move in kind(trial, space)]
    return sorted(found, key=lambda own: -(_FIRST / 2 if own.promise is None else own.promise))


def settles(trial: Trial, move: Move) -> bool:
    """Whether this trial rules out a rival move, which would be slow to fit.

    Tracks that plainly switch do not each keep one D. A drive differs from inertia only by a
    diffusion of the position, which would have left the innovations correlated.
    """
    if move.candidate.diffusion == BY_TRACK:
        return bool(trial.candidate.switching) and not _may_keep_states(trial)
    heavy = mimics_inertia(move) and trial.candidate.inertia
    return heavy and trial.checks.memory().chance >= _HINT


def mimics_inertia(move: Move) -> bool:
    own = move.candidate
    return own.memory in ("active", "power law") and not own.inertia and own.states == 1


def removals(trial: Trial, space: Space) -> Iterator[Move]:
    """The costliest parts first, so that later trials are quicker."""
    own = trial.candidate
    if own.states > 1 and (own.memory or own.diffusion or own.is_curved(space)):
        yield Move("states", own.without_states)
    if own.memory and "drive" not in own.vary:
        yield Move(MEMORIES[own.memory], own._replace(memory=None, modes=None))
    if own.diffusion:
        what = "a D for each track" if own.diffusion == BY_TRACK else "a D that varies"
        yield Move(what, own._replace(diffusion=0))
    if own.inertia and (own.memory or own.states > 1 or own.is_curved(space)):
        yield Move("inertia", own._replace(inertia=False))
    if "Lambda" in own.vary and not _noises_differ(trial):
        yield Move(
            "a separate noise in each state", own._replace(vary=_without(own.vary, "Lambda"))
        )
    if own.switching and _may_keep_states(trial):
        yield Move("switching", own._replace(switching=False))
    yield from _simpler_forces(own, space)


def _noises_differ(trial: Trial) -> bool:
    """Whether the states' localisation errors are so far apart that no fit need confirm it."""
    own = trial.fit.states.localisation_error if trial.fit.states else None
    assert own is not None
    return bool(np.max(own.value - _PLAIN * own.stderr) > np.min(own.value + _PLAIN * own.stderr))


def _may_keep_states(trial: Trial) -> bool:
    """Whether the switches are so few that the tracks may be populations after all."""
    assert trial.fit.states
    rates = trial.fit.states.rates
    return not _switching(trial) and not np.any(rates.value > _PLAIN * rates.stderr)


def _simpler_forces(own: Candidate, space: Space) -> Iterator[Move]:
    if isinstance(own.force, int) and own.force > 1:
        lower = [k for k in _ladder(own, space) if k < own.force][-1]
        yield Move(force_name(own.force, space), own._replace(force=lower))
    elif own.force == TETHERED:
        yield Move("a centre for each track", own._replace(force=1))
    elif own.force != FREE and space.period is None:
        unpulled = own._replace(vary=_without(own.vary, "k"))
        what = "the force, except friction" if own.inertia else "the force"
        yield Move(what, unpulled._replace(force=FREE))
        if own.force != FLOWING:
            yield Move("the restoring force", unpulled._replace(force=FLOWING))
        if own.force == 1 and space.dim > 1:
            yield Move("the force's anisotropy", own._replace(force=CENTRAL))


def _without(names: tuple[str, ...], name: str) -> tuple[str, ...]:
    return tuple(own for own in names if own != name)


def _promise(evidence: Evidence) -> float | None:
    """None unless the test gives a hint."""
    return evidence.pattern().gain if evidence.chance < _HINT else None


def _of_time(trial: Trial, space: Space) -> Iterator[Move]:
    """What correlates the steps."""
    own, estimate, checks = trial.candidate, trial.fit.estimate, trial.checks
    if "drive" in own.vary:
        return
    promise, too_smooth = _promise(checks.memory()), estimate.has("too smooth")
    smoothed = promise is not None or too_smooth or estimate.has("blur found")
    if smoothed and not own.inertia and space.depth is None:
        heavy = own._replace(inertia=True, memory=None, modes=None)
        # Without inertia, the fit may have been too poor to show a force.
        fuller = heavy._replace(force=1) if own.force in (FREE, FLOWING, CENTRAL) else None
        yield Move("inertia", heavy, _FIRST if too_smooth else 2 * (promise or 0.0), fuller)
    if promise is None:
        return
    if own.states > 1 and checks.persistent:
        return  # the drive is left to the states
    kinds = ("friction", "power law")[: 2 - own.inertia - (own.states > 1)]
    if too_smooth or checks.persistent:
        waits = too_smooth and not own.memory  # a power law is slow, and seldom so smooth
        kinds = ("active", *kinds[1 : 2 - waits])
    for kind in kinds:
        if kind != own.memory:
            modes = None if kind == "power law" else 1
            new = own._replace(memory=kind, modes=modes)
            # Tracks that start together and spread ever more slowly pass for trapped ones.
            if kind == "power law" and own.force in (1, CENTRAL) and space.period is None:
                yield Move(MEMORIES[kind], new._replace(force=FREE), promise, new)
            else:
                yield Move(MEMORIES[kind], new, promise)
    if own.modes and own.modes < _MOST_MODES and own.states == 1:
        what = f"a memory of {NUMBERS[own.modes + 1]} time scales"
        yield Move(what, own._replace(modes=own.modes + 1), promise)


def richer_forces(trial: Trial, space: Space) -> Iterator[Move]:
    """The next degree, if the score test hints at a missing term, or a trial costs little."""
    own, promise = trial.candidate, _promise(trial.checks.force())
    simple = own.force in (1, CENTRAL) and own.states == 1 and not (own.memory or own.by_track)
    if promise is None and simple and own._replace(force=3).terms(space) <= _FEW_TERMS:
        promise = 0.0
    if own.force != TETHERED and promise is not None:
        degree = own.force if isinstance(own.force, int) else int(not promise)
        for higher in [k for k in _ladder(own, space) if k > degree][: 2 - bool(degree)]:
            shared = own._replace(force=higher, vary=_without(own.vary, "k"))
            what = force_name(higher, space) + " after all" * (higher == 1)
            yield Move(what, shared, promise)
            if own.states > 2:  # the others may only have stood in for it
                yield Move(f"{what} and only two states", shared._replace(states=2), promise)


def _of_place(trial: Trial, space: Space) -> Iterator[Move]:
    own, checks = trial.candidate, trial.checks
    many = checks.n_tracks >= FEWEST_TRACKS and space.period is None and own.force != TETHERED
    if many and (promise := _promise(checks.confinement())) is not None:
        yield Move("a centre for each track", own.without_states._replace(force=TETHERED), promise)


def _of_size(trial: Trial, space: Space) -> Iterator[Move]:
    """What makes the steps differ in size, but for states."""
    own, checks = trial.candidate, trial.checks
    if own.diffusion == BY_TRACK:
        return
    weighted = trial.fit.estimate.has("weighted steps")
    if (promise := _promise((checks.unweighted() if weighted else checks).diffusion())) is not None:
        size, degree = space.dim * (1 + own.inertia), 2 + int(own.diffusion)
        if degree <= 4 and comb(size + degree, degree) * comb(space.dim + 1, 2) <= _MOST_TERMS:
            what = "a D that varies" + " more freely" * (degree > 2)
            yield Move(what, own._replace(diffusion=degree), promise)
    differ = checks.tracks() if checks.n_tracks >= FEWEST_TRACKS else None
    if differ and "size" in differ.detail and (promise := _promise(differ)) is not None:
        yield Move("a D for each track", own.without_states._replace(diffusion=BY_TRACK), promise)


def one_more_state(trial: Trial) -> Move | None:
    """A mixture leaves no sign of a further state that a score test could find."""
    if not 1 < (own := trial.candidate).states < _MOST_STATES:
        return None
    more = own._replace(states=own.states + 1, switching=_switching(trial))
    return Move(f"{NUMBERS[more.states]} states", more)


def _switching(trial: Trial) -> bool | None:
    """Populations need several tracks."""
    return True if trial.checks.n_tracks < FEWEST_TRACKS else None


def _of_states(trial: Trial, space: Space) -> Iterator[Move]:
    own, checks = trial.candidate, trial.checks
    if own.states > 1:
        persists = checks.memory().chance < _HINT and checks.persistent
        persists = persists or own.inertia or own.memory == "active"
        # If only one state travels, the innovations hardly show it, but simulations do.
        if "drive" not in own.vary and (persists or trial.misses_spread):
            yield Move("a speed for each state", _driven(own, space))
        return
    hints = [_promise(checks.bouts())]
    hints += [_promise(checks.tracks())] if checks.n_tracks >= FEWEST_TRACKS else []
    strays = sum(
        len(rows) for kind, rows in trial.fit.estimate.outliers.items() if kind != "frozen"
    )
    heavy = checks.tails().chance < _HINT or strays > _STRAYS * len(checks.rows)
    if heavy or space.depth or any(hint is not None for hint in hints):
        vary = ("D",) if space.has_errors else ("D", "Lambda")
        mixed = own._replace(diffusion=0, states=2, switching=_switching(trial), vary=vary)
        mixed = mixed._replace(force=1) if own.force == TETHERED else mixed
        if own.memory == "power law" or (own.memory == "friction" and own.inertia):
            mixed = mixed._replace(memory=None, modes=None)
        promise = max(hint or 0.0 for hint in hints) + strays
        yield Move("two states", mixed, None if heavy else promise)
        if own.varies:
            yield Move(
                "two states beside a D that varies",
                mixed._replace(diffusion=own.diffusion),
                promise,
            )


def _driven(own: Candidate, space: Space) -> Candidate:
    """An active drive in place of inertia. Each state sets its strength, so it can stop at once."""
    force = CENTRAL if own.force == 1 and space.period is None else own.force
    vary = *own.vary, "drive", *["k"] * (force == CENTRAL)
    return own._replace(inertia=False, force=force, memory="active", modes=1, vary=vary)


def _ladder(own: Candidate, space: Space) -> list[int]:
    """The degrees that may be tried. The first two always are, though they may prove too costly."""
    ladder = _DEGREES if space.period is None else _HARMONICS
    return [
        k for k in ladder if k <= ladder[1] or own._replace(force=k).terms(space) <= _MOST_TERMS
    ]
