"""A ready model of an animal that keeps to a home range."""

from __future__ import annotations

from dataclasses import dataclass, fields

from langevinfit.checks import switch, whole_number
from langevinfit.data.layout import state_names
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.errors import InputError
from langevinfit.terms.formula import Formula, formula


def range_resident(inertia: bool = True, dim: int = 2, *, per_track: bool | None = None) -> Formula:
    """Build the force on an animal that keeps to a home range, with the same rates on every axis.

    It is -k*(x - cx) - g*vx along x: the Ornstein-Uhlenbeck process with foraging, or without
    inertia the plain one. Follow it with `infer_diffusion("D")`, which makes the noise the same
    along every axis too.

    inertia: whether the velocity persists from fix to fix, as for the underdamped engine.
    dim: the number of coordinates.
    per_track: whether each track has a centre of its own. By default the tracks must be those of
        one animal.

    Returns a `PSF` for the force. The fit prints the range, the speed and the timescales.

    >>> lf.range_resident().param_names
    ('k', 'cx', 'g', 'cy')
    """
    names, friction = state_names(dim := whole_number(dim, "dim")), switch(inertia, "inertia")
    pairs = zip(names[:dim], names[dim:], strict=True)
    texts = tuple(f"-k*({x} - c{x})" + f" - g*{v}" * friction for x, v in pairs)
    if per_track is None:
        return _OneAnimal(texts, "axes", dim, 1, (), ())
    return formula(
        texts, per_track=[f"c{x}" for x in names[:dim] if switch(per_track, "per_track")]
    )


@dataclass(frozen=True, repr=False)
class _OneAnimal(Formula):
    def bind(self, tracks: Tracks, rank: int) -> Formula:
        """As a plain formula."""
        if len(labels := dict.fromkeys(tracks.labels)) > 1 and not self.per_track:
            raise InputError(
                f"There are {len(labels)} animals, and each has a range of its own. Choose one, as "
                f"with only={next(iter(labels))!r}, or let their centres differ with per_track=."
            )
        plain = Formula(**{own.name: getattr(self, own.name) for own in fields(self)})
        return plain.bind(tracks, rank)
