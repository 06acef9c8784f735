"""The stationary state of any motion, from walkers that have forgotten where they began."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from langevinfit.consequences.grid import LEAKY
from langevinfit.consequences.mesh import Cells, Mesh
from langevinfit.consequences.motion import Motion
from langevinfit.consequences.uncertain import Solutions
from langevinfit.consequences.walkers import PAIRS, WALKERS, Walkers, averaged, twin_errors
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats, Ints

_MARGINS = 0.6, 0.1  # of the data's range; the second is for a force that turns outward beyond it
_FORGOTTEN = 0.2  # the correlation with their start at which walkers have mixed
_QUICKEST, _SLOWEST = 16, 4000  # steps to mix
_SETTLING, _WATCHING = 2, 8  # in mixing times
_SNAPSHOTS, _MOST_RECORDED = 16, 2048
_BINS = 64, 40, 18  # along each axis, by the dimension
_SMOOTHING = 1.5  # cells
_SLOW_SWITCH = 1e-6  # per frame; states that last longer are populations, which never mix


class Record(NamedTuple):
    """What some walkers did."""

    positions: Floats  # (times, d, walkers), at equal intervals
    snapshots: list[Walkers]  # at a few of those times


class Ensemble:
    def __init__(self, motion: Motion) -> None:
        self.motion, (plain, box, mixing) = motion, _mixed(motion)
        steps = _WATCHING * mixing
        self.errors, stride = twin_errors(motion, steps * plain.step), -(-steps // _MOST_RECORDED)
        first = np.tile(np.arange(PAIRS), 2)
        twins = Walkers(motion, plain.z[:, first], plain.regime[first], box, 2, self.errors)
        for _ in range(_SETTLING * mixing):
            twins.advance()
        self.plain, self.twins = (_watched(own, steps // stride, stride) for own in (plain, twins))
        self.interval = stride * plain.step

    def mean(self, each: Callable[[Record], Floats]) -> Solutions[Floats]:
        """Of what a record gives for each walker, (walkers, ...)."""
        return averaged(each(self.plain), each(self.twins), self.errors)

    def mean_at_once(self, each: Callable[[Walkers], Floats]) -> Solutions[Floats]:
        """Of what each walker gives at a moment."""
        return self.mean(lambda own: np.mean([each(now) for now in own.snapshots], axis=0))

    def cells(self) -> Solutions[Cells]:
        """A histogram of the middles of the steps, and the sum of those steps in each cell."""
        motion, d = self.motion, self.motion.layout.dim
        if d > len(_BINS):
            raise InputError(
                f"A density that is not Gaussian is computed in at most {len(_BINS)} dimensions. "
                "Take histograms of tracks from simulate."
            )
        seen = np.quantile(self.plain.positions[::8], [1e-5, 1 - 1e-5], axis=(0, 2))
        wraps = np.isfinite(motion.periods)
        mesh = Mesh.over(np.where(wraps, motion.box(0.0), seen), np.full(d, _BINS[d - 1]), wraps)

        def counted(record: Record) -> Floats:
            found = np.empty((record.positions.shape[2], 1 + d, mesh.size), np.float32)
            for k, path in enumerate(record.positions.T):
                here, middle = (
                    mesh.nearest(path[:, 1:]),
                    mesh.nearest((path[:, 1:] + path[:, :-1]) / 2),
                )
                flows = (
                    np.bincount(middle, way / self.interval, mesh.size) for way in np.diff(path)
                )
                found[k] = [np.bincount(here, minlength=mesh.size), *flows]
            return found / (len(record.positions) - 1)

        def smoothed(own: Floats) -> Cells:
            """The flow takes a kernel with no second moment, as the steps' sum is noisy."""
            from scipy.ndimage import gaussian_filter

            modes: Any = ["constant", *("wrap" if own else "constant" for own in wraps)]
            blur = partial(gaussian_filter, sigma=[0, *[_SMOOTHING] * d], mode=modes)
            once = blur(own[1:].reshape(d, *mesh.shape))
            return Cells(mesh, own[0], (2 * once - blur(once)).reshape(d, -1), counted=True)

        return self.mean(counted).map(smoothed)


def features(motion: Motion, z: Floats) -> Floats:
    """Coordinates that have a stationary law: an angle gives its cosine and sine."""
    d, round_ = motion.layout.dim, np.isfinite(motion.periods)
    angles = z[:d][round_] * (2 * np.pi / motion.periods[round_, None])
    return np.vstack([z[:d][motion.bounded], np.cos(angles), np.sin(angles), z[d:]])


def walls(motion: Motion, margin: float) -> Floats:
    """The box of the data, which is open along the axes that need no walls."""
    return np.where(motion.bounded, motion.box(margin), [[-np.inf], [np.inf]])


def first_regimes(motion: Motion, count: int) -> Ints:
    """States in their stationary shares, and in no order."""
    levels = np.random.default_rng(0).permutation((np.arange(count) + 0.5) / count)
    return np.searchsorted(np.cumsum(motion.shares)[:-1], levels)


def _mixed(motion: Motion) -> tuple[Walkers, Floats, int]:
    """Stationary walkers, their box, and the steps that they take to mix."""
    start = motion.sample[:, np.random.default_rng(0).permutation(WALKERS) % motion.sample.shape[1]]
    for margin in _MARGINS:
        box = walls(motion, margin)
        walkers = Walkers(motion, start, first_regimes(motion, WALKERS), box, 1)
        mixing = max(_mixing_steps(walkers), _mixing_steps(walkers))
        (low, high), x = box[:, motion.bounded, None], walkers.z[: len(box.T)][motion.bounded]
        if np.mean(np.any(np.minimum(x - low, high - x) < (high - low) / 20, axis=0)) < LEAKY:
            return walkers, box, mixing
    raise motion.unconfined()


def _mixing_steps(walkers: Walkers) -> int:
    """Advance until the largest canonical correlation with the present is small."""
    motion = walkers.motion
    switching = np.flatnonzero(motion.regimes.rates[0].sum(axis=1) > _SLOW_SWITCH)[1:, None]

    def whitened() -> Floats:
        own = np.vstack([features(motion, walkers.z), walkers.regime == switching])
        if not switching.size:  # each population counts about its own mean
            for state in range(motion.n_states):
                which = walkers.regime == state
                own[:, which] -= own[:, which].sum(axis=1, keepdims=True) / max(which.sum(), 1)
        return np.linalg.qr((own - own.mean(axis=1, keepdims=True)).T)[0]

    start = whitened()
    chance = 2 * np.sqrt(start.shape[1] / len(start))
    for step in range(1, _SLOWEST + 1):
        walkers.advance()
        due = step >= _QUICKEST and not step % max(step // 16, 1)
        if due and (
            not start.size or np.linalg.norm(start.T @ whitened(), 2) < np.hypot(_FORGOTTEN, chance)
        ):
            return step
    raise InputError(
        "This needs a simulation of the stationary state, and the slowest motion of this model is "
        "over a thousand times slower than its fastest. Fit a model without one of the two."
    )


def _watched(walkers: Walkers, times: int, stride: int) -> Record:
    d, snapshots = walkers.motion.layout.dim, []
    positions = np.empty((times, d, len(walkers.ids)))
    for k in range(times):
        for _ in range(stride):
            walkers.advance()
        positions[k] = walkers.z[:d]
        if not (k + 1) % (times // _SNAPSHOTS):
            snapshots.append(copy(walkers))
    return Record(positions, snapshots)
