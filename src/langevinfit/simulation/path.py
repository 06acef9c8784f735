"""True positions at the times of given tracks, in steps that are fine enough for the model."""

from collections.abc import Iterator

import numpy as np

from langevinfit.data.tracks.frames import instants
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.errors import DivergenceError, InputError
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.simulation.system import Legs, System

_BATCH, _BATCH_STEPS = 4096, 200_000
_MOST_LEGS, _MOST_SUBSTEPS, _RETRIES = 300_000_000, 100_000, 3
_FAR = 1e100


class Plan:
    """Each row is reached over dark legs, none much longer than a usual step, and one lit leg.

    A frame's time is the middle of its exposure. A track runs for `lead` before its first.
    """

    def __init__(self, tracks: Tracks, exposure: Floats, lead: float) -> None:
        fresh, self.exposure = np.isnan(tracks.interval), np.fmin(exposure, tracks.interval)
        usual = np.median(tracks.interval[~fresh]) if not fresh.all() else max(lead, 1.0)
        dark = np.where(fresh, lead, tracks.interval - self.exposure)
        pieces = np.ceil(dark / (1.01 * usual) - 1e-9)
        if pieces.sum() > _MOST_LEGS:
            raise InputError("The gaps are too long to simulate. Split the tracks at the pauses.")
        counts = np.maximum(pieces + (self.exposure > 0), 1).astype(np.int64)
        self.row = np.repeat(np.arange(len(counts)), counts)
        done = np.arange(len(self.row)) - (np.cumsum(counts) - counts)[self.row]
        self.left = counts[self.row] - 1 - done  # legs still to go before the row
        self.leads = done == 0  # the first leg towards its row
        self.begins = fresh[self.row] & self.leads
        each, lit = (dark / np.maximum(pieces, 1))[self.row], done == pieces[self.row]
        start = (tracks.time - self.exposure / 2 - dark)[self.row] + done * each
        span = np.where(lit, self.exposure[self.row], each)
        self.tracks, self.legs = tracks, Legs(tracks.track[self.row], start, span)

    def waves(self, interacting: bool) -> list[Ints]:
        """Legs that can be taken side by side: those of one frame, or the n-th of each track."""
        if interacting:
            key = instants(self.tracks)[self.row] * (self.left.max() + 1) - self.left
        else:
            key = np.arange(len(self.row)) - np.searchsorted(self.legs.track, self.legs.track)
        order = np.argsort(key, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(key[order])) + 1)


def true_positions(
    system: System, plan: Plan, starts: Floats, substeps: int | None, rng: np.random.Generator
) -> Floats:
    """(rows, d), averaged over each exposure.

    `starts` has the state of each row that begins a track, and any leap before each other row.
    """
    states = np.zeros((plan.legs.track.max() + 1, starts.shape[1]))
    positions, count = np.empty((len(starts), plan.tracks.dim)), substeps or 1

    def batches() -> Iterator[Ints]:
        done, total = 0, len(plan.row)
        while done < total:
            size = int(np.clip(min(_BATCH_STEPS // count, done), 1, _BATCH))
            yield np.arange(done, done := min(done + size, total))

    for batch in batches() if system.sequential else plan.waves(bool(system.geometry)):
        legs, rows, begins = plan.legs.at(batch), plan.row[batch], plan.begins[batch]
        follows = ~begins & np.append(False, np.diff(legs.track) == 0)
        before = np.where((begins | follows)[:, None], 0.0, states[legs.track])
        before += starts[rows] * plan.leads[batch, None]
        with np.errstate(all="ignore"):
            if substeps is None and begins.any():
                own = system.substeps_needed(before[~follows], legs.at(np.flatnonzero(~follows)))
                count = int(min(max(count, np.ceil(own)), _MOST_SUBSTEPS))
            for retry in range(_RETRIES + 1):
                z = before.copy()
                integral, guess = system.advance(z, follows, legs, count, rng)
                sound = np.all(np.abs(z) < _FAR, axis=1)
                needed = system.substeps_needed(guess, legs) if sound.all() else np.inf
                if substeps or needed <= 1.5 * count or retry == _RETRIES:
                    break
                count = int(min(np.ceil(needed), 4 * count, _MOST_SUBSTEPS))
        if not sound.all():
            k = int(np.argmin(sound))
            last = z[k - 1] if follows[k] else before[k]
            raise _diverged(plan.tracks, legs.at(slice(k, k + 1)), last)
        if not substeps:
            count = int(np.ceil(min(max(needed, 0.95 * count - 1), 4 * count, _MOST_SUBSTEPS)))
        states[legs.track] = z
        ends, lit = plan.left[batch] == 0, plan.exposure[rows, None]
        blurred = np.divide(integral, lit, out=z.copy(), where=lit > 0)
        positions[rows[ends]] = blurred[ends] @ system.measured.T
    return positions


def _diverged(tracks: Tracks, leg: Legs, state: Floats) -> DivergenceError:
    place = ", ".join(f"{value:.4g}" for value in state[: tracks.dim])
    return DivergenceError(
        f"The simulation diverged just after t = {leg.start[0]:.6g}, in track "
        f"{tracks.labels[leg.track[0]]!r}, from the position ({place}). The force drives it away "
        "without limit there, or is not defined. Add a term that confines it, or start elsewhere."
    )
