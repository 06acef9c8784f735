"""The space in which a model places the tracks: its periods, and who interacts."""

from typing import NamedTuple

import numpy as np

from langevinfit.data.layout import state_names
from langevinfit.data.neighbours import Geometry
from langevinfit.data.steps import own_steps
from langevinfit.data.tracks.frames import with_missed_frames
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.data.tracks.wrapping import unwrapped
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats


class Domain(NamedTuple):
    periods: Floats  # (d,), NaN along an axis that has none
    geometry: Geometry | None  # if particles interact
    uncrossable: tuple[int, ...]  # axes of a periodic box along which the force does not repeat

    def prepared(self, tracks: Tracks) -> Tracks:
        """The tracks unwrapped and, if particles interact, with a row for each missed frame."""
        for axis in self.uncrossable:
            steps = own_steps(tracks.positions.T, tracks.interval)[0][axis]
            if np.any(np.abs(steps) > self.periods[axis] / 2):
                raise InputError(
                    f"Particles cross the periodic boundary along {state_names(tracks.dim)[axis]}, "
                    "but the force on each does not repeat with the box. Use fourier terms with "
                    "the box as their period."
                )
        tracks = unwrapped(tracks, self.periods)
        return with_missed_frames(tracks) if self.geometry else tracks
