"""Passage times and splitting probabilities between the places that a user names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from langevinfit.checks import counted, finite_number, normal_quantile
from langevinfit.consequences.crossings import crossings, verdict
from langevinfit.consequences.first_passage import first_passage
from langevinfit.consequences.motion import Motion
from langevinfit.consequences.regions import Region, position
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats
from langevinfit.results.derived import Derived

NEAR = 0.25  # of the distance from the start: the radius of a target that is a point in a plane
_ROUNDING = 1e-3  # of a turn, as when 2 pi is typed as 6.28


@dataclass(frozen=True, repr=False)
class Passage(Derived):
    """A mean first-passage time, as a `Derived` with the evidence for it.

    value, stderr, low, high, level: as for any `Derived`, in the tracks' unit of time.
    seen: how often the tracks went from the start to the target.
    predicted: how often they do in a simulation of the fit with the same frames and noise.
    radius: within which of the target a particle has arrived.

    >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
    >>> passage = engine.infer_force(lf.monomials(3)).first_passage(-1, 1)
    >>> bool(0.5 < passage.seen / passage.predicted < 2)
    True
    """

    seen: int
    predicted: float
    radius: float

    def to_dict(self) -> dict[str, Any]:
        """As `Derived.to_dict`, with the crossings and the radius.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> list(engine.infer_force(lf.monomials(3)).first_passage(-1, 1).to_dict())[5:]
        ['seen', 'predicted', 'radius']
        """
        predicted = None if np.isnan(self.predicted) else self.predicted
        return super().to_dict() | {
            "seen": self.seen,
            "predicted": predicted,
            "radius": self.radius,
        }

    def __repr__(self) -> str:
        within = f" to within {self.radius:.3g} of the target" * bool(self.radius)
        predicted = f", and {self.predicted:.1f} predicted" * bool(np.isfinite(self.predicted))
        counts = f"{counted(self.seen, 'crossing')} seen{within}{predicted}."
        return f"{super().__repr__()}\n{counts} {verdict(self.seen, self.predicted)}".rstrip()


def passage(motion: Motion, start: Any, target: Any, radius: Any, level: float) -> Passage:
    normal_quantile(level)
    here, (there,) = _places(motion, start, {"target": target}, radius)
    found = mean_time(motion, here, [there], level)
    origin = there._replace(centre=here + 0 * there.centre)
    apart = there._replace(periods=motion.periods * motion.units.length).offset(here[:, None])
    back = np.abs(apart).max() < _ROUNDING * np.nanmax(np.abs(there.centre - here))  # whole turns
    seen, predicted = (own[0, 1] + back * own[1, 0] for own in crossings(motion, [origin, there]))
    return Passage(**vars(found), seen=int(seen), predicted=float(predicted), radius=there.radius)


def dwell_time(
    motion: Motion, start: Any, targets: dict[str, Any], radius: Any, level: float
) -> Derived:
    return mean_time(motion, *_places(motion, start, targets, radius), level)


def splitting(
    motion: Motion, start: Any, targets: dict[str, Any], radius: Any, level: float
) -> Derived:
    normal_quantile(level)
    here, regions = _places(motion, start, targets, radius)
    found = first_passage(motion, _standard(motion, here), regions)
    return found.of(lambda own: own[1] / own[1:].sum()).chance(level)


def mean_time(motion: Motion, start: Floats, targets: Sequence[Region], level: float) -> Derived:
    """From a position in the user's units."""
    found = first_passage(motion, _standard(motion, start), targets)
    return found.of(lambda own: own[0] * motion.units.time).positive(level)


def _standard(motion: Motion, x: Floats) -> Floats:
    return (x - motion.units.origin) / motion.units.length


def _places(
    motion: Motion, start: Any, targets: dict[str, Any], radius: Any
) -> tuple[Floats, list[Region]]:
    """The start, and a region for each target, which is given by the name of its argument."""
    d, periods = motion.layout.dim, motion.periods * motion.units.length
    here = position(start, "start", d)
    centres = [position(value, name, d, partial=d > 1) for name, value in targets.items()]
    turns = (np.array(centres) - here) / periods
    ahead, behind = np.fmax.reduce(turns), np.fmax.reduce(-turns)
    # Targets on both sides must be reached the way they are given, and a lone one that is a whole
    # turn away or more is as far off either way round. So they lie on a longer ring.
    far = np.fmax(ahead, behind)
    longer = np.where(far > 1 - _ROUNDING, np.ceil(2 * (far - _ROUNDING)), 1)
    longer = np.where((ahead > 0) & (behind > 0), np.floor(ahead + behind + _ROUNDING) + 1, longer)
    regions = [Region(centre, 0.0, periods * longer) for centre in centres]
    same = len(regions) > 1 and np.array_equal(*np.isnan(centres))
    if (
        same
        and regions[0].distance(centres[1][:, None])[0]
        <= _ROUNDING * regions[0].distance(here[:, None])[0]
    ):
        raise InputError("The two targets are the same place. Move them apart.")
    gap = min(own.distance(here[:, None])[0] for own in regions)
    if radius is not None and not finite_number(radius, "radius") >= 0:
        raise InputError("radius must not be negative. Give the distance that counts as arriving.")
    for k, own in enumerate(regions):
        is_point = np.isfinite(own.centre).sum() > 1
        regions[k] = own._replace(radius=NEAR * gap * is_point if radius is None else float(radius))
        if not regions[k].distance(here[:, None])[0] > 0:
            raise InputError("The start lies in the target. Move them apart, or shrink the radius.")
        if is_point and not regions[k].radius:
            raise InputError("A path in a plane never hits one point. Give a positive radius.")
    return here, regions
