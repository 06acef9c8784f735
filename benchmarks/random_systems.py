"""Random stable polynomial systems, and simulated recordings of them under random conditions.

The simulator shares no code with the product.
"""

from dataclasses import dataclass
from itertools import product

import numba
import numpy as np

FINE_STEPS = 20


@dataclass(frozen=True)
class System:
    """F = weights @ monomials(state), with D(x) = D * (1 + swell * |x|^2)."""

    powers: np.ndarray  # (monomials, n)
    weights: np.ndarray  # (d, monomials)
    D: np.ndarray
    swell: float

    @property
    def inertia(self):
        return self.powers.shape[1] > len(self.D)

    def force(self, states):
        return np.prod(states[:, None] ** self.powers, axis=2) @ self.weights.T

    def rate(self, states):
        """The root mean square of the Jacobian's spectral radius."""
        n, d = states.shape[1], len(self.D)
        A = np.tile(np.eye(n, k=d), (len(states), 1, 1))
        for i, shift in enumerate(1e-5 * np.eye(n)):
            A[:, n - d :, i] = (self.force(states + shift) - self.force(states - shift)) / 2e-5
        return np.sqrt(np.mean(np.abs(np.linalg.eigvals(A)).max(axis=1) ** 2))

    def simulate(self, steps, exposure, rng):
        """The state at the end of each step, and x averaged over the last `exposure` of it."""
        steps = np.concatenate([np.full(500, max(0.05, exposure)), steps])
        root = np.linalg.cholesky(2 * self.D)
        ends, seen = _heun(self.powers, self.weights, root, self.swell, steps, exposure, rng)
        return ends[500:], seen[500:]


def lorenz(_rng=None):
    """The Lorenz system of Gerardos and Ronceray (2025)."""
    powers = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 1], [1, 1, 0]])
    weights = np.array([[-10, 10, 0, 0, 0], [28, -1, 0, -1, 0], [0, 0, -7 / 3, 0, 1]])
    return System(powers, weights, 100 * np.eye(3), 0.0)


def random_system(rng, dim, inertia, swell=0.0):
    """Any linear and quadratic terms, confined by cubic ones."""
    n, terms = dim * (1 + inertia), {}

    def add(axis, weight, *factors):
        powers = tuple(factors.count(i) for i in range(n))
        terms.setdefault(powers, np.zeros(dim))[axis] += weight

    for a in range(dim):
        add(a, 0.2 * rng.normal())
        add(a, rng.uniform(-1.5, 0.8), a)
        for b in range(dim):
            add(a, 0.4 * rng.normal() * (a != b), b)
            add(a, -rng.uniform(0.3, 1.0) * (1 if a == b else 0.3), a, b, b)
        for b, c in product(range(dim), repeat=2):
            add(a, 0.2 * rng.normal() / dim, b, c)
        if inertia:
            add(a, rng.uniform(-1.5, 0.5), dim + a)
            add(a, -rng.uniform(0.3, 1.0), dim + a, a, a)
            add(a, -rng.uniform(0.05, 0.3), dim + a, dim + a, dim + a)
    root = np.eye(dim) + 0.3 * np.tril(rng.normal(size=(dim, dim)), -1)
    D = root @ root.T * np.exp(rng.uniform(np.log(0.15), np.log(1.0)))
    return System(np.array(list(terms)), np.array(list(terms.values())).T.copy(), D, swell / dim)


def linear_system(rng, dim, inertia):
    """A trap of any shape, in which an overdamped particle also circulates."""
    root, turn = np.eye(dim) + 0.3 * rng.normal(size=(2, dim, dim))
    weights = -root @ root.T - 0.1 * np.eye(dim) + (turn - turn.T) * (not inertia)
    if inertia:
        weights = np.hstack([weights, -np.diag(rng.uniform(0.3, 1.5, dim))])
    D = turn @ turn.T * np.exp(rng.uniform(np.log(0.15), np.log(1.0))) + 0.05 * np.eye(dim)
    return System(np.eye(weights.shape[1], dtype=int), weights, D, 0.0)


def ringing_system(rng, dim):
    """Lightly damped springs, which stiffen by a few percent over their range."""
    stiffness, friction = rng.uniform(0.7, 1.0, dim), 1 / np.exp(rng.uniform(2.0, 4.5, dim))
    unit = np.eye(2 * dim, dtype=int)
    powers = np.vstack([unit, 3 * unit[:dim]])
    weights = -np.hstack([np.diag(own) for own in (stiffness, friction, rng.uniform(0, 0.02, dim))])
    return System(powers, weights, np.diag(friction), 0.0)


@numba.njit(cache=True)
def _slope(state, powers, weights, out):
    d = len(weights)
    shift = len(state) - d
    out[:] = 0.0
    out[:shift] = state[d:]
    for term in range(len(powers)):
        value = 1.0
        for i in range(len(state)):
            for _ in range(powers[term, i]):
                value *= state[i]
        for a in range(d):
            out[shift + a] += weights[a, term] * value


@numba.njit(cache=True)
def _heun(powers, weights, root, swell, steps, exposure, rng):
    d, n = len(weights), powers.shape[1]
    state, now, then, kick, ahead = np.zeros((5, n))
    ends, seen = np.empty((len(steps), n)), np.zeros((len(steps), d))
    for frame, step in enumerate(steps):
        for lit, span in ((False, step - exposure), (True, exposure)):
            if span < 1e-12:
                continue
            count = max(FINE_STEPS, int(span / 0.004))
            h = span / count
            for _ in range(count):
                size = 0.0
                for a in range(d):
                    size += state[a] ** 2
                kick[:] = 0.0
                for b in range(d):
                    draw = rng.standard_normal() * np.sqrt(h * (1 + swell * size))
                    for a in range(d):
                        kick[n - d + a] += root[a, b] * draw
                _slope(state, powers, weights, now)
                for i in range(n):
                    ahead[i] = state[i] + h * now[i] + kick[i]
                _slope(ahead, powers, weights, then)
                for i in range(n):
                    move = h * (now[i] + then[i]) / 2 + kick[i]
                    if lit and i < d:
                        seen[frame, i] += (state[i] + move / 2) / count
                    state[i] += move
        ends[frame] = state
        if not exposure:
            seen[frame] = state[:d]
    return ends, seen
