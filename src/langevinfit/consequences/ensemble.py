"""The stationary state of any motion, from walkers that have forgotten where they began."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from langevinfit.consequences.grid import LEAKY
from langevinfit.consequences.mesh import Cells, Mesh
from langevinfit.consequences.motion import Motion
from langevinfit.consequences.regimes import NEVER
from langevinfit.consequences.uncertain import Solutions
from langevinfit.consequences.walkers import PAIRS, WALKERS, Walkers, averaged, twin_errors
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats, Ints

_MARGINS = 0.6, 0.1  # of the data's range; the second is for a force that turns outward beyond it
_FORGOTTEN = 0.2  # the correlation with their start at which walkers have mixed
_QUICKEST, _BRIEF, _SLOWEST, _CHECKS = 16, 200, 4000, 4  # steps to mix, and between two looks
_SETTLING, _WATCHING = 2, 8  # in mixing times
_SNAPSHOTS, _MOST_RECORDED = 16, 2048
_BINS = (64, 256), (40, 80), (18, 26)  # along each axis, by the dimension: usual, and if need be
_ROUGHEST = 0.3  # half the square of a cell over a peak's width; the peak then reads 2.5% low
_SMOOTHING = 1.5  # cells


class Record(NamedTuple):
    """What some walkers did."""

    positions: Floats  # (times, d, walkers), at equal intervals
    snapshots: list[Walkers]  # at a few of those times


class Patience(Enum):
    """How long walkers run before they are watched."""

    LOCAL = auto()  # briefly: enough where each well is in equilibrium, whatever its weight
    STATIONARY = auto()  # until their law has settled; an oscillator may still know its phase
    FORGETFUL = auto()  # until they are uncorrelated with their start


def forgetful(motion: Motion) -> Ensemble:
    return Ensemble(motion, Patience.FORGETFUL)


def settled(motion: Motion) -> Ensemble:
    """For means that do not depend on the weights of the wells, if those are in equilibrium."""
    if motion.in_equilibrium is motion:
        return motion.cached(Ensemble)
    return Ensemble(motion, Patience.LOCAL)


class Ensemble:
    def __init__(self, motion: Motion, patience: Patience = Patience.STATIONARY) -> None:
        self.motion, (plain, box, mixing) = motion, _mixed(motion, patience)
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
        box = np.where(wraps, motion.box(0.0), seen)
        meshes = (Mesh.over(box, np.full(d, count), wraps) for count in _BINS[d - 1])
        if (fine := next(filter(self._resolves, meshes), None)) is None:
            raise InputError(
                "The density is too narrow beside its extent for a histogram of a simulation. "
                "Take finer histograms of long tracks from simulate."
            )
        mesh = fine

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

        return replace(self.mean(counted).map(smoothed), least=_ROUGHEST / 24)

    def _resolves(self, mesh: Mesh) -> bool:
        """Two halves of the walkers share the histogram's roughness, and not its noise."""
        halves = (np.hstack([*own]) for own in np.split(self.plain.positions, 2, axis=2))
        a, b = (
            np.bincount(mesh.nearest(own), minlength=mesh.size).reshape(mesh.shape)
            for own in halves
        )
        rough = max(np.sum(np.diff(a, axis=k) * np.diff(b, axis=k)) for k in range(a.ndim))
        return bool(rough < _ROUGHEST * np.sum(a * b))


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


def _mixed(motion: Motion, patience: Patience) -> tuple[Walkers, Floats, int]:
    """Stationary walkers, their box, and the steps that they take to mix."""
    start = motion.sample[:, np.random.default_rng(0).permutation(WALKERS) % motion.sample.shape[1]]
    for margin in _MARGINS:
        box = walls(motion, margin)
        walkers = Walkers(motion, start, first_regimes(motion, WALKERS), box, 1)
        mixing = max(_mixing_steps(walkers, patience) for _ in range(2))
        (low, high), x = box[:, motion.bounded, None], walkers.z[: len(box.T)][motion.bounded]
        if np.mean(np.any(np.minimum(x - low, high - x) < (high - low) / 20, axis=0)) < LEAKY:
            return walkers, box, mixing
    raise motion.unconfined()


def _mixing_steps(walkers: Walkers, patience: Patience) -> int:
    """Advance until the largest canonical correlation with the present is small.

    That of an oscillator is small on average over time long before it is at each moment.
    """
    motion = walkers.motion
    switching = np.flatnonzero(motion.regimes.rates[0].sum(axis=1) > 2 * NEVER)[1:, None]

    def whitened() -> Floats:
        own = np.vstack([features(motion, walkers.z), walkers.regime == switching])
        if not switching.size:  # each population counts about its own mean
            for state in range(motion.n_states):
                which = walkers.regime == state
                own[:, which] -= own[:, which].sum(axis=1, keepdims=True) / max(which.sum(), 1)
        U, _, V = np.linalg.svd((own - own.mean(axis=1, keepdims=True)).T, full_matrices=False)
        return U @ V

    start = whitened()
    small = np.hypot(_FORGOTTEN, 2 * np.sqrt(start.shape[1] / len(start)))
    total, weight = np.zeros((start.shape[1],) * 2), 0
    for step in range(_CHECKS, _SLOWEST + 1, _CHECKS):
        for _ in range(_CHECKS):
            walkers.advance()
        now = start.T @ whitened()
        total, weight = total + step * now, weight + step
        kept = [now] if patience is Patience.FORGETFUL else [now, total / weight]
        mixed = not start.size or min(np.linalg.norm(own, 2) for own in kept) < small
        if (mixed and step >= _QUICKEST) or (patience is Patience.LOCAL and step >= _BRIEF):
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
