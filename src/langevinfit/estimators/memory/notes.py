"""What a memory leaves open, as notes: motion too fast to see, and kinds that fit as well."""

from collections.abc import Iterator, Sequence

import numpy as np

from langevinfit.estimators.problem import Estimate, Trial
from langevinfit.model.extension import Extension
from langevinfit.model.memory import Active, Detector, Friction, Memory, PowerLaw
from langevinfit.notes import Note

TIE = 3.0  # nats, or odds of 20
_BEYOND = 5.0  # durations of a track; a slower return to the trap counts as none
_RIVALS = {
    "friction": (
        "friction with memory",
        "That keeps the bead in equilibrium, so measure its response to a known force",
    ),
    "active": (
        "an active drive",
        "That takes energy, so compare the response to a known force, or stop the drive",
    ),
    "detector": (
        "a slow detector",
        "Its time belongs to the instrument, so record another particle or a known signal",
    ),
    "inertia": (
        "inertia",
        "Its time belongs to the particle, so record another one or a known signal",
    ),
}


def notes(found: Estimate, unit: float) -> Iterator[Note]:
    """`unit` is the user's time in one standard step."""
    memory = found.model.memory
    assert memory
    if isinstance(memory, Friction | PowerLaw):
        yield Note(
            "fast motion",
            "Whatever relaxes well within one frame is counted as measurement noise, so the "
            "localisation error is an upper limit.",
        )
    if "times" in found.values:
        edges = np.abs(found.values["times"][:, None] - np.log(memory.time_limits))
        for fast in np.flatnonzero(edges.min(axis=0) < 1e-3) == 0:
            yield Note(
                "mode out of reach",
                f"A mode is {'faster than the frames' if fast else 'slower than the tracks'} can "
                "follow, so its time is only a limit. Ask for fewer modes, or record "
                f"{'faster' if fast else 'for longer'}.",
            )
    if found.model.is_linear and not (found.model.has_states or found.model.population):
        yield from _equivalents(found, memory, unit)


def on_rivals(trials: Sequence[Trial], n: int) -> Iterator[Note]:
    """Of the other kinds that were fitted, against the one asked for with so many modes."""
    own = next(t for t in trials if t.kind == trials[0].kind and t.n == n)
    for rival in (t for t in trials if t.kind != own.kind):
        if (lead := rival.score - own.score) > TIE:
            yield Note(
                "better memory",
                f"The data prefer {_RIVALS[rival.kind][0]}, by {lead:,.1f} in log-likelihood. Fit "
                f'that, with infer_memory("{rival.kind}").',
            )
        elif lead > -TIE:
            yield _tie(rival.kind)


def _equivalents(found: Estimate, memory: Memory, unit: float) -> Iterator[Note]:
    """A linear model shows only its spectrum, whose poles other kinds can share out otherwise."""
    model, named = found.model, dict(zip(found.named, found.reported["named"], strict=True))
    if isinstance(memory, PowerLaw):
        return
    rates, slowest = np.exp(-found.values["times"]), 1 / (_BEYOND * memory.reach[1])
    if isinstance(memory, Friction):
        poles = -np.linalg.eigvals(Extension(model, found.values).jacobian)
        if np.any((poles.imag == 0) & (poles.real > slowest) & (poles.real < rates.min())):
            yield _tie("active")
        return
    slopes, d = model.jacobians(found.theta, found.sample).mean(axis=-1), len(found.D)
    if model.layout.inertia:  # the poles of the trap, if it does not ring
        k, g = (-np.trace(own) / d for own in np.split(slopes[d:], 2, axis=1))
        traps = g / 2 + np.array([-1, 1]) * np.sqrt(g**2 / 4 - k) if g**2 > 4 * k else np.zeros(0)
    else:
        traps = -np.trace(slopes)[None] / d
    if isinstance(memory, Detector) and not model.layout.inertia:
        yield _tie("active")
        if rates.min() < traps[0]:  # it could not be made the faster, as a true detector can
            yield _tie("friction")
        error = np.linalg.norm(
            found.root[found.reported.index("named")[found.named.index("strength_0")]]
        )
        if memory.n == 1 and named["strength_0"] > max(1 - 2 * error, 0.5):
            yield _tie("inertia")
    elif isinstance(memory, Active) and memory.n == 1:
        drive = np.trace(np.linalg.solve(found.D, memory.drives(found.values)[0])) / d
        below = traps**2 < rates[0] * (rates[0] + drive)  # the zero of the spectrum
        if not model.layout.inertia:
            yield _tie("detector" if below[0] else "friction")
        for rate in traps[below & (traps > slowest)][:1]:
            yield Note(
                "rival memory",
                f"A rate of the trap and one over the drive's time can change places: a rate of "
                f"{rates[0] / unit:.3g} with a time of {unit / rate:.3g} fits just as well. Change "
                "the trap's stiffness to see which follows it.",
            )


def _tie(kind: str) -> Note:
    name, remedy = _RIVALS[kind]
    return Note("rival memory", f"{name.capitalize()} describes these data just as well. {remedy}.")
