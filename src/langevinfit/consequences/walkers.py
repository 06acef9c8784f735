"""Many copies of a motion, advanced side by side by Heun's method.

To show what the errors of the parameters do, walkers come in twins. Twins feel the same noise, and
their parameters are off by opposite amounts.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from langevinfit.consequences.motion import Motion
from langevinfit.consequences.uncertain import NUDGE, Solutions
from langevinfit.errors import InputError
from langevinfit.numerics import symmetric
from langevinfit.numerics.algebra import cholesky, product
from langevinfit.numerics.arrays import Floats, Ints, Mask

WALKERS, PAIRS = 2048, 512
_BATCHES = 8  # of the walkers, whose scatter gives the simulation's own error
_CLARITY = 10.0  # the square of the errors' effect, over that of the noise in its estimate
_STEP = 0.15  # times the fastest usual rate; Heun's error is about a quarter of its square
_VARYING = 3.0  # where D varies the error is of first order, so the steps are this much shorter
_SHIFT = 1e-5
_ROOM = 3.0  # times their range in the data: how far velocities and hidden coordinates may stray


class Walkers:
    """`z` is (n, walkers), and `regime` has the state of each. They bounce off the walls of `box`,
    which holds the least and the greatest positions."""

    def __init__(
        self,
        motion: Motion,
        z: Floats,
        regime: Ints,
        box: Floats,
        seed: int,
        errors: Floats | None = None,
    ) -> None:
        """`errors` is (errors, pairs), for the first of each pair of twins."""
        self.motion, self.z, self.regime, self.step = (
            motion,
            z.copy(),
            regime.copy(),
            time_step(motion),
        )
        self._rng, self._draws = (
            np.random.default_rng(seed),
            z.shape[1] // (1 if errors is None else 2),
        )
        self.ids = np.arange(z.shape[1])  # of those that are left
        self._errors = None if errors is None else np.hstack([errors, -errors])
        rest = motion.sample[motion.layout.dim :]
        reach = np.outer([-_ROOM, _ROOM], np.ptp(rest, axis=1)) + rest.mean(axis=1)
        self._walls = np.hstack([box, reach])[..., None]
        rates = motion.regimes.rates
        relative = rates[1:] / np.where(rates[0] > 0, rates[0], 1.0)
        own = np.zeros((len(relative), z.shape[1])) if self._errors is None else self._errors
        self.rates = rates[0] * np.exp(np.clip(np.tensordot(own.T, relative, 1), -3, 3))
        self._roots: Floats | None = None
        if not motion.varies:
            each = [self._root(z, np.full(len(regime), s)) for s in range(motion.n_states)]
            self._roots = np.array(each)

    def advance(self) -> Floats:
        """Take one step. Returns the roots of 2 D that it took, (forced, forced, walkers)."""
        z, h, layout, own = self.z, self.step, self.motion.layout, self.ids % self._draws
        if self._roots is None:
            root = self._root(z, self.regime)
        else:
            root = self._roots[self.regime, :, :, self.ids].transpose(1, 2, 0)
        normals = self._rng.standard_normal((layout.n_forced, self._draws))[:, own]
        kick = np.zeros_like(z)
        kick[layout.forced] = product(np.ascontiguousarray(root), normals) * np.sqrt(h)
        slope = self._flow(z)
        z = z + h / 2 * (slope + self._flow(self._inside(z + h * slope + kick))) + kick
        self.z = self._inside(z)
        if self.motion.n_states > 1:
            chances = np.cumsum(self.rates[self.ids, self.regime], axis=1)
            chances *= -np.expm1(-h * chances[:, -1:]) / chances[:, -1:]
            after = np.sum(chances < self._rng.random(self._draws)[own, None], axis=1)
            self.regime = np.where(after < self.motion.n_states, after, self.regime)
        return root

    def keep(self, kept: Mask) -> None:
        self.z, self.regime, self.ids = self.z[:, kept], self.regime[kept], self.ids[kept]

    def own(self, jet: Floats, which: Ints | slice) -> Floats:
        """Each of these walkers' value of a jet, (1 + errors, walkers or 1, ...)."""
        if self._errors is None:
            return jet[0]
        errors = self._errors[:, self.ids[which]]
        changes = np.broadcast_to(jet[1:], (*errors.shape, *jet.shape[2:]))
        return jet[0] + np.einsum("ek,ek...->k...", errors, changes)

    @property
    def are_twins(self) -> bool:
        return self._errors is not None

    def _flow(self, z: Floats) -> Floats:
        force = np.empty((self.motion.layout.n_forced, z.shape[1]))
        for state, which in by_state(self.regime, self.motion.n_states):
            force[:, which] = self.own(
                self.motion.force(z[:, which], state, self.are_twins), which
            ).T
        return self.motion.layout.flow(z, np.nan_to_num(force))

    def _root(self, z: Floats, regime: Ints) -> Floats:
        D = np.empty((z.shape[1], *self.motion.typical_D.shape))
        for state, which in by_state(regime, self.motion.n_states):
            D[which] = np.nan_to_num(2 * self.own(self.motion.diffusion(z[:, which], state), which))
        root, sound = cholesky(D.T)
        if not sound.all():
            root[..., ~sound] = cholesky(symmetric.clip(D[~sound], 1e-9 * np.abs(D).max()).T)[0]
        return root

    def _inside(self, z: Floats) -> Floats:
        held, layout = np.clip(z, *self._walls), self.motion.layout
        if not (out := held != z).any():
            return z
        z = np.clip(2 * held - z, *self._walls)
        z[layout.velocities] *= np.where(out[: layout.dim * layout.inertia], -1.0, 1.0)
        return z


def by_state(regime: Ints, n: int) -> Iterator[tuple[int, Ints | slice]]:
    """Each state that any walker is in, with those walkers."""
    if n == 1:
        yield 0, slice(None)
        return
    yield from ((int(state), np.flatnonzero(regime == state)) for state in np.unique(regime))


def time_step(motion: Motion) -> float:
    """Short beside the force's own times, the switching, and the time to cross the data."""
    return motion.cached(_time_step)


def _time_step(motion: Motion) -> float:
    layout, z = motion.layout, motion.sample[:, ::4]
    rates = [motion.regimes.rates[0].sum(axis=1).max() * 2]
    for state in range(motion.n_states):
        shifted = [z, *(z + _SHIFT * own[:, None] for own in np.eye(layout.size))]
        here, *near = (motion.force(own, state, errors=False)[0].T for own in shifted)
        A = layout.jacobian(np.nan_to_num(np.stack(near, axis=1) - here[:, None]) / _SHIFT)
        rates.append(np.quantile(np.abs(np.linalg.eigvals(A.T)).max(axis=1), 0.9))
    moving = np.append(~motion.free, np.ones(layout.size - layout.dim, bool))[layout.forced]
    variances = np.fmin(
        z.var(axis=1), np.append((motion.periods / 6) ** 2, z[layout.dim :].var(axis=1))
    )
    rates += [*(np.diag(motion.typical_D) / variances[layout.forced])[moving]]
    return float(_STEP / max(*rates, 1e-6) / (_VARYING if motion.varies else 1.0))


def twin_errors(motion: Motion, span: float) -> Floats:
    """(errors, pairs), with orthogonal rows. They are magnified until their effect stands out in
    twins that are watched for so long."""
    if (count := motion.n_errors) > PAIRS // 2:
        raise InputError(
            f"This needs a simulation, which follows the errors of at most {PAIRS // 2} "
            "parameters. Fit fewer, or select among them."
        )
    recorded = motion.fit.duration / motion.units.time
    size = np.clip(np.sqrt(_CLARITY * count * recorded / (2 * PAIRS * span)), 0.1, 10.0)
    normals = np.random.default_rng(0).standard_normal((PAIRS, count))
    return size * np.sqrt(PAIRS) * np.linalg.qr(normals)[0].T


def averaged(plain: Floats, twins: Floats, errors: Floats) -> Solutions[Floats]:
    """The mean over the walkers of what each gives, (walkers, ...), with its errors."""
    batches = plain.reshape(_BATCHES, -1, *plain.shape[1:]).mean(axis=1, dtype=float)
    best, (ahead, behind) = batches.mean(axis=0), np.split(twins, 2)
    slopes = np.tensordot(errors / np.sum(errors**2, axis=1, keepdims=True), ahead - behind, 1) / 2
    others = best + (best - batches) / (_BATCHES - 1)  # the jackknife's
    weight = 1 - 1 / _BATCHES
    return Solutions(
        best, best, [*(best + NUDGE * slopes)], [*others], weight, weight, _STEP**2 / 4
    )
