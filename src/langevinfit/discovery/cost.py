"""What a candidate costs to fit, judged from its size alone, so that no clock steers the search.

The unit is about a second on two cores of a desktop computer.
"""

from math import comb

from langevinfit.discovery.candidates import Candidate, Space

_PLAIN = 3e-6  # for each measured value, under a linear force
_STATES = 1e-5  # for each step, each state's square, and each entry of the state's covariance
_FEWEST_STEPS = 3000  # states on fewer cost no less, as their likelihood is flatter
_LADDER = 6  # the modes of a power law


def cost(own: Candidate, space: Space, steps: int) -> float:
    """Of a trial on so many steps."""
    modes = _LADDER if own.memory == "power law" else own.modes or bool(own.memory)
    size = space.dim * (1 + own.inertia + modes)
    stepped = own.is_curved(space) or (isinstance(own.diffusion, int) and own.diffusion > 0)
    effort = (1 + size / space.dim) ** 2 / 2 * (1 + stepped * (2 + _terms(own, space) / 8))
    found = _PLAIN * steps * space.dim * effort * (1 + bool(own.memory)) * (1 + 80 * own.by_track)
    if own.states > 1:
        starts = 1 + len({*own.vary} - {"D", "Lambda", "drive"}) / 2
        paths = own.states**3 / 2 * starts * (1 + stepped * (4 + _terms(own, space) / 4))
        found += _STATES * max(steps, _FEWEST_STEPS) * paths * (size + space.dim) ** 2 / 3
    return float(found)


def _terms(own: Candidate, space: Space) -> int:
    def count(order: str | int) -> int:
        if isinstance(order, str):
            return 2
        if space.period is not None:
            return int((2 * order + 1) ** space.dim)
        return comb(space.dim * (1 + own.inertia) + order, order)

    return space.dim * count(own.force) + 2 * comb(space.dim + 1, 2) * count(own.diffusion)
