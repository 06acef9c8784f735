"""A ready model of an animal that keeps to a home range."""

from __future__ import annotations

from dataclasses import dataclass, replace

from langevinfit.checks import switch, whole_number
from langevinfit.data.layout import state_names
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.terms.formula import Formula


def range_resident(inertia: bool = True, dim: int = 2) -> Formula:
    """Build the force on an animal that keeps to a home range, with the same rates on every axis.

    It is -k*(x - cx) - g*vx along x: the Ornstein-Uhlenbeck process with foraging, or without
    inertia the plain one. If there are several tracks, each has a centre of its own. Follow it with
    `infer_diffusion("D")`, which makes the noise the same along every axis too.

    inertia: whether the velocity persists from fix to fix, as for the underdamped engine.
    dim: the number of coordinates.

    Returns a `PSF` for the force. The fit prints the range, the speed and the timescales.

    >>> lf.range_resident().param_names
    ('k', 'cx', 'g', 'cy')
    """
    names, friction = state_names(dim := whole_number(dim, "dim")), switch(inertia, "inertia")
    texts = (
        f"-k*({x} - c{x})" + f" - g*{v}" * friction
        for x, v in zip(names[:dim], names[dim:], strict=True)
    )
    return _Resident(tuple(texts), "axes", dim, 1, (), ())


@dataclass(frozen=True, repr=False)
class _Resident(Formula):
    def bind(self, tracks: Tracks, rank: int) -> Formula:
        """As a plain formula."""
        centres = [f"c{x}" for x in state_names(self.dim)[: self.dim] if tracks.n_tracks > 1]
        own = {key: getattr(self, key) for key in self.__dataclass_fields__}
        plain = replace(Formula(**own), per_track=tuple(dict.fromkeys([*self.per_track, *centres])))
        return plain.bind(tracks, rank)
