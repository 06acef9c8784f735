"""The mean time to reach any of some regions, and the chance of each, on a grid or by simulation.

Both methods give the time in standard units, and then the chances. The start is in standard units.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from langevinfit.consequences import grid
from langevinfit.consequences.ensemble import Ensemble, first_regimes, settled, walls
from langevinfit.consequences.motion import Motion
from langevinfit.consequences.regions import Region
from langevinfit.consequences.uncertain import Solutions
from langevinfit.consequences.walkers import PAIRS, WALKERS, Walkers, averaged, twin_errors
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats, Ints

_MARGIN = 0.25  # of the box's width, beyond the start and the targets
_FAR, _SETTLED = 3.0, 0.02  # a box so many widths wider may change a passage by so much
_MOST_STEPS = 12_000
_STRAGGLERS = (
    0.02  # of the walkers; their remaining time follows from the rate of the last arrivals
)
_FEWEST_ARRIVALS = 50
_RESOLVED = 40.0  # steps in the time to diffuse, or to drift, to the nearest target
_LINEAR = 0.5  # the most that the twins' errors may change the logarithm of the time


def first_passage(motion: Motion, start: Floats, targets: Sequence[Region]) -> Solutions[Floats]:
    if grid.suits(motion, np.fmax.reduce([own.centre for own in targets])):
        return _on_grid(motion, start, targets)
    return _simulated(motion, start, targets)


def _spanning(motion: Motion, box: Floats, start: Floats, targets: Sequence[Region]) -> Floats:
    """The box, with room for the start and for the targets along the axes that do not wrap."""
    units = motion.units
    edges = [
        (own.centre + k * own.reach - units.origin) / units.length
        for own in targets
        for k in (-1, 1)
    ]
    low, high = np.fmin.reduce([start, *edges]), np.fmax.reduce([start, *edges])
    room = _MARGIN * (high - low)
    return np.array([np.minimum(box[0], low - room), np.maximum(box[1], high + room)])


def _on_grid(motion: Motion, start: Floats, targets: Sequence[Region]) -> Solutions[Floats]:
    periods = targets[0].periods / motion.units.length
    idle = motion.free & np.all([np.isnan(own.centre) for own in targets], axis=0)
    held = motion.cached(grid.stationary_box) if grid.suits(motion) else None
    box = _spanning(
        motion,
        np.where(motion.free, start, motion.box(0.1) if held is None else held),
        start,
        targets,
    )
    loose = ~idle & np.isnan(periods) & (motion.free | (held is None))

    def solved(widening: float) -> Solutions[Floats]:
        own = box + widening * loose * np.outer([-1, 1], box[1] - box[0])
        own = np.where(
            idle, start, np.where(np.isnan(periods), own, start + np.outer([0, 1], periods))
        )
        coarse, fine = (grid.mesh_over(motion, own, periods, k).through(start) for k in (1, 2))
        return grid.solved(
            motion, (coarse, fine), lambda jumps: jumps.passage(start, targets, motion.units)
        )

    if not loose.any():
        return solved(0.0)
    near, far = solved(_FAR / 3), solved(_FAR)
    if not abs(far.best[0] / near.best[0] - 1) < _SETTLED:
        raise _endless()
    return near


def _endless() -> InputError:
    return InputError(
        "Under the fitted force the motion can wander far beyond the data before it arrives, so "
        "the data do not settle this time, and it may be infinite. Put a target on each side of "
        "the start."
    )


def _simulated(motion: Motion, start: Floats, targets: Sequence[Region]) -> Solutions[Floats]:
    z, regime = _launched(motion, start)
    box = np.where(
        motion.bounded, _spanning(motion, motion.box(0.25), start, targets), walls(motion, 0.0)
    )
    plain = _arrivals(Walkers(motion, z, regime, box, 3), targets)
    errors, first = twin_errors(motion, plain[:, 0].mean()), np.tile(np.arange(PAIRS), 2)
    while True:
        twins = _arrivals(Walkers(motion, z[:, first], regime[first], box, 4, errors), targets)
        twins[:, 0] *= plain[:, 0].mean() / twins[:, 0].mean()  # right if the logarithm is linear
        found = averaged(plain, twins, errors)
        effect = np.linalg.norm(found.of(lambda own: np.log(own[0])).slopes) * np.std(errors)
        if not effect > 2 * _LINEAR:
            return found
        errors = errors * _LINEAR / effect


def _launched(motion: Motion, start: Floats) -> tuple[Floats, Ints]:
    """Walkers at the start. The rest of their state is that of stationary ones which pass by."""
    d = motion.layout.dim
    if motion.layout.size == d and motion.n_states == 1:
        return start[:, None] + np.zeros(WALKERS), first_regimes(motion, WALKERS)
    try:
        seen = motion.cached(settled).plain.snapshots
    except InputError:
        motion = replace(motion, held=True)
        seen = Ensemble(motion).plain.snapshots
    z, regime = np.hstack([own.z for own in seen]), np.hstack([own.regime for own in seen])
    offset = Region(np.where(motion.free, np.nan, start), 0.0, motion.periods).offset(z[:d])
    near = np.argsort(np.linalg.norm(offset, axis=0), kind="stable")[:WALKERS]
    near = np.random.default_rng(0).permutation(near)
    return np.vstack([start[:, None] + np.zeros(WALKERS), z[d:, near]]), regime[near]


def _arrivals(walkers: Walkers, targets: Sequence[Region]) -> Floats:
    """Each walker's time, and a 1 for the target that it reached: (walkers, 1 + targets).

    For those still on their way it has what is expected from the later arrivals. Each of those gets
    a share of the error of that, so that means over any walkers have the right scatter.
    """
    count, rng = len(walkers.ids), np.random.default_rng(5)
    times, which = np.zeros(count), np.full(count, -1)
    fine = min(walkers.step, _time_to_near(walkers, targets) / _RESOLVED)
    usual, clock = walkers.step, 0.0
    for _ in range(_MOST_STEPS):
        walkers.step = h = min(usual, max(fine, clock / _RESOLVED))
        before = walkers.z
        entries = _entries(walkers, before, walkers.advance(), targets, rng)
        part = entries.min(axis=0)
        done = np.isfinite(part)
        times[walkers.ids] = clock + h * np.minimum(part, 1.0)
        which[walkers.ids[done]] = entries.argmin(axis=0)[done]
        walkers.keep(~done)
        clock += h
        if len(walkers.ids) <= _STRAGGLERS * count:
            break
    if (late := (which >= 0) & (times > clock / 2)).sum() < _FEWEST_ARRIVALS * np.mean(which < 0):
        raise InputError(
            "This needs a simulation, in which hardly any walker arrives: the passage is too rare "
            "or never happens. Take a nearer or a larger target."
        )
    found = np.column_stack([times, *(which == k for k in range(len(targets)))])
    if (left := which < 0).any():
        waited = np.column_stack([np.maximum(times - clock / 2, 0.0), found[:, 1:] * late[:, None]])
        expected = waited.sum(axis=0) / late.sum()
        if walkers.motion.free.any() and expected[0] * left.mean() > 0.25 * times.mean():
            raise _endless()
        found += (
            np.outer(left, expected) + (waited - np.outer(late, expected)) * left.sum() / late.sum()
        )
    return found


def _in_user(motion: Motion, z: Floats) -> Floats:
    return (motion.units.origin + motion.units.length * z[: motion.layout.dim].T).T


def _time_to_near(walkers: Walkers, targets: Sequence[Region]) -> float:
    motion, d, length = walkers.motion, walkers.motion.layout.dim, walkers.motion.units.length
    gap = min(own.distance(_in_user(motion, walkers.z[:, :1]))[0] for own in targets)
    if motion.layout.inertia:
        return float(gap / np.sqrt(np.mean(walkers.z[d : 2 * d] ** 2, axis=1) @ length**2))
    speed = np.linalg.norm(motion.force(walkers.z[:, :1], errors=False)[0, 0, :d] * length)
    return float(gap / (2 * np.diag(motion.typical_D)[:d] @ length**2 / gap + speed))


@np.errstate(all="ignore")
def _entries(
    walkers: Walkers,
    before: Floats,
    root: Floats,
    targets: Sequence[Region],
    rng: np.random.Generator,
) -> Floats:
    """The part of the last step after which each walker entered each target, or inf.

    Without inertia the path is a Brownian bridge, which may have touched a target and left it.
    """
    motion, d = walkers.motion, walkers.motion.layout.dim
    a, b = _in_user(motion, before), _in_user(motion, walkers.z)
    found = np.array([own.entry(a, b - a) for own in targets])
    for own, entry in zip(targets[: 0 if motion.layout.inertia else None], found, strict=False):
        offset = own.measured(own.offset(a))
        normal = (
            own.measured(offset / np.linalg.norm(offset, axis=0)) * motion.units.length[:, None]
        )
        variance = walkers.step * np.sum(np.einsum("ik,ijk->jk", normal, root[:d]) ** 2, axis=0)
        touched = rng.random(len(entry)) < np.exp(-2 * own.distance(a) * own.distance(b) / variance)
        entry[touched & np.isinf(entry)] = 0.5
    return found
