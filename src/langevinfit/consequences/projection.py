"""The entropy production of a simulated stationary motion.

Split the flow into the part g that reverses with time and the rest, and take div D from that rest
to give f. With phi the logarithm of the density, the irreversible current has the velocity
u = f - D grad phi, and the entropy production is the mean of u D^-1 u. It is also the mean of

    f D^-1 u + div u - div g - g . grad phi

for any phi at all. So phi need only be roughly right, to keep the scatter small: it is a polynomial
that solves the Fokker-Planck equation in Galerkin's sense. A switch from state i to j at the rate R
counts as one more component, with D = R / 2 and f / D the logarithm of the ratio of both rates.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import chain, combinations_with_replacement
from math import comb

import numpy as np

from langevinfit.consequences.ensemble import Ensemble, features
from langevinfit.consequences.gaussian import parities
from langevinfit.consequences.motion import Motion
from langevinfit.consequences.regimes import NEVER
from langevinfit.consequences.uncertain import Uncertain
from langevinfit.consequences.walkers import Walkers, by_state
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats, Ints

# The highest degree of phi, and whether its coordinates are squeezed to suit heavy tails.
_KINDS = (6, False), (6, True), (2, False), (0, False)
_MOST_TERMS = 130  # over all states
_APART = 4  # snapshots, between those that phi is fitted to
_SHIFT = 1e-4
_FLOOR = 1e-3  # of the typical D


def entropy_production(ensemble: Ensemble) -> tuple[Uncertain, Floats]:
    """The estimate; and how each error of the parameters moves a vector whose square it is.

    Of a few kinds of phi, it takes the one that scatters least on walkers it was not fitted to.
    """
    snapshots = ensemble.plain.snapshots
    kinds = [_Solved(snapshots[::_APART], *kind) for kind in _KINDS]
    trials = snapshots[_APART // 2 :: _APART]
    best = min(kinds, key=lambda own: np.var(np.sum([own.rate(now) for now in trials], axis=0)))
    return ensemble.mean_at_once(best.rate).of(float), (best if best.degree else kinds[0]).changes


class _Polynomials:
    """All monomials of the stationary coordinates, up to a degree."""

    def __init__(self, motion: Motion, z: Floats, degree: int, squeezed: bool) -> None:
        self._motion, self._squeezed, own = motion, squeezed, features(motion, z)
        self._centre, self._size = own.mean(axis=1, keepdims=True), own.std(axis=1, keepdims=True)
        while degree > 2 and comb(len(own) + degree, degree) * motion.n_states > _MOST_TERMS:
            degree -= 1
        each = (combinations_with_replacement(range(len(own)), k) for k in range(degree + 1))
        self._terms = [*chain(*each)]

    def __call__(self, z: Floats) -> Floats:
        """(terms, points)"""
        y = (features(self._motion, z) - self._centre) / self._size
        y = np.arcsinh(y) if self._squeezed else y
        found = {self._terms[0]: np.ones(z.shape[1])}
        for term in self._terms[1:]:
            found[term] = found[term[:-1]] * y[term[-1]]
        return np.array([*found.values()])


class _Solved:
    def __init__(self, chosen: list[Walkers], degree: int, squeezed: bool) -> None:
        self._motion, self.degree = (motion := chosen[0].motion), degree
        z, regime = np.hstack([own.z for own in chosen]), np.hstack([own.regime for own in chosen])
        self._basis = _Polynomials(motion, z, degree, squeezed)
        self._forced = range(len(z))[motion.layout.forced]
        parts = [self._terms(z[:, own], state) for state, own in by_state(regime, motion.n_states)]
        values, slopes, drifts, g, div_g, f, D = (
            np.concatenate(own, axis=1) for own in zip(*parts, strict=True)
        )

        def tested(u: Floats, source: Floats) -> Floats:
            """The equation's misfit against each term, for each of several u and sources."""
            return slopes.reshape(len(slopes), -1) @ u.reshape(len(u), -1).T - values @ source.T

        def D_times(vectors: Floats, D: Floats) -> Floats:
            return np.einsum("...ij,...j->...i", D, vectors)

        system = tested(D_times(slopes, D[0]), -np.sum(drifts * g[0], axis=2))
        scale = np.sqrt(np.sum(values**2, axis=1)) + 1e-300
        inverse = np.linalg.pinv(system / np.outer(scale, scale), 1e-11) / np.outer(scale, scale)
        self._weights = inverse @ tested(f[:1], div_g[:1])[:, 0]
        slope, drift = (np.tensordot(self._weights, own, 1) for own in (slopes, drifts))
        moved = f[1:] - D_times(slope, D[1:])
        follows = inverse @ tested(moved, div_g[1:] + np.sum(g[1:] * drift, axis=2))
        moved -= D_times(np.tensordot(follows.T, slopes, 1), D[0])
        whitened = D_times(moved, np.linalg.inv(np.linalg.cholesky(D[0])))
        self.changes = whitened.reshape(len(moved), -1) / np.sqrt(len(regime))

    def rate(self, walkers: Walkers) -> Floats:
        """The integrand above, for each walker at its own parameters."""
        found, weights = (
            np.empty(len(walkers.ids)),
            self._weights.reshape(self._motion.n_states, -1),
        )
        for state, which in by_state(walkers.regime, len(weights)):
            z, rates = walkers.z[:, which], walkers.rates[which]
            parts = _Parts(self._motion, state, partial(_own, walkers, which))
            found[which] = self._integrand(z, parts, weights[state])
            if self._motion.regimes.rates[0].max() > 2 * NEVER:
                phi, tiny = weights @ self._basis(z), 1e-300
                affinity = (
                    np.log((rates[:, state] + tiny) / (rates[..., state] + tiny))
                    - (phi - phi[state]).T
                )
                found[which] += np.sum(rates[:, state] * affinity, axis=1)
        return found

    def _integrand(self, z: Floats, parts: _Parts, weights: Floats) -> Floats:
        def slope(z: Floats) -> Floats:
            return _gradient(lambda own: weights @ self._basis(own), z, range(len(z)))

        def velocity(z: Floats) -> Floats:
            return parts.rest(z) - np.einsum(
                "...ij,...j->...i", parts.D(z), slope(z)[:, self._forced]
            )

        pushed = np.linalg.solve(parts.D(z), parts.rest(z)[..., None])[..., 0]
        found = np.sum(pushed * velocity(z), axis=2) + _divergence(velocity, z, self._forced)
        return (found - parts.compression(z) - np.sum(parts.reversible(z) * slope(z), axis=2))[0]

    def _terms(self, z: Floats, state: int) -> tuple[Floats, ...]:
        """At the points of one state: each term of phi, its slopes as D meets them, its gradient;
        and the jets of g, div g, f and D. The switches are further components."""
        motion, own = self._motion, self._basis(z)
        gradient, picks = _gradient(self._basis, z, range(len(z))), np.eye(motion.n_states)
        others = np.delete(np.arange(len(picks)), state)
        drifts = np.concatenate([pick * gradient for pick in picks[state]])
        across = np.concatenate(
            [own[..., None] * pick for pick in (picks[others] - picks[state]).T]
        )
        slopes = np.concatenate([drifts[..., self._forced], across], axis=2)
        parts, rates = _Parts(motion, state, lambda jet: jet), motion.regimes.rates
        out, back = rates[:, state, others], rates[:, others, state]
        odds = np.log(out[0] / back[0])
        by_rate = np.vstack([0 * odds, out[1:] - out[0] * back[1:] / back[0]]) + out * odds
        f = np.concatenate(
            [parts.rest(z), by_rate[:, None] / 2 + np.zeros((z.shape[1], 1))], axis=2
        )
        D, size = np.zeros((*f.shape, f.shape[2])), len(self._forced)
        D[..., :size, :size], D[..., size:, size:] = (
            parts.D(z),
            out[:, None, None] / 2 * np.eye(len(others)),
        )
        return (
            np.concatenate([pick * own for pick in picks[state]]),
            slopes,
            drifts,
            parts.reversible(z),
            parts.compression(z),
            f,
            D,
        )


class _Parts:
    """Of the equation in one state, as (rows, points, ...). `pick` takes a jet to those rows."""

    def __init__(self, motion: Motion, state: int, pick: Callable[[Floats], Floats]) -> None:
        self._motion, self._state, self._pick, self._layout = motion, state, pick, motion.layout
        self._parity, self._forced = (
            parities(motion.layout),
            range(motion.layout.size)[motion.layout.forced],
        )

    def D(self, z: Floats) -> Floats:
        """The part that is even in time."""
        signs = self._parity[self._forced]
        D = self._pick(self._motion.diffusion(z, self._state))
        if self._layout.inertia:
            back = self._pick(self._motion.diffusion(self._parity[:, None] * z, self._state))
            D = (D + np.outer(signs, signs) * back) / 2
        scale = np.sqrt(np.outer(*[np.diag(self._motion.typical_D)] * 2))
        first = symmetric.clip(D[:1] / scale, _FLOOR if self._motion.varies else _FLOOR**3) * scale
        return np.concatenate([first, D[1:]]).reshape(len(D), -1, *scale.shape)

    def rest(self, z: Floats) -> Floats:
        """f"""
        found = self._force(z, 1)
        return found - _divergence(self.D, z, self._forced) if self._motion.varies else found

    def reversible(self, z: Floats) -> Floats:
        """g, on every component."""
        force = self._force(z, -1)
        velocities = np.zeros((*force.shape[:2], len(z) - force.shape[2]))
        velocities[0] = z[self._layout.velocities].T
        return np.concatenate([velocities, force], axis=2)

    def compression(self, z: Floats) -> Floats:
        """div g"""
        return _divergence(lambda own: self._force(own, -1), z, self._forced)

    def _force(self, z: Floats, sign: int) -> Floats:
        """The irreversible part, or with a negative sign the reversible one."""
        force = back = self._pick(self._motion.force(z, self._state))
        if self._layout.inertia:
            back = self._pick(self._motion.force(self._parity[:, None] * z, self._state))
        return (force + sign * self._parity[self._forced] * back) / 2


def _own(walkers: Walkers, which: Ints | slice, jet: Floats) -> Floats:
    return walkers.own(jet, which)[None]


def _gradient(field: Callable[[Floats], Floats], z: Floats, components: range) -> Floats:
    """By these components, along a new last axis."""
    shifts = _SHIFT * np.eye(len(z))[components, :, None]
    return np.stack([field(z + own) - field(z - own) for own in shifts], axis=-1) / (2 * _SHIFT)


def _divergence(field: Callable[[Floats], Floats], z: Floats, components: range) -> Floats:
    """Of a field whose last axis has these components."""
    return np.trace(_gradient(field, z, components), axis1=-2, axis2=-1)
