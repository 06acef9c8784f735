"""Simulated interacting particles, over all pairs. Nothing here uses the product's code."""

import numpy as np


def separations(x, box):
    """x_i - x_j and its length, which is infinite for i = j."""
    apart = x[:, None] - x
    apart -= box * np.round(apart / box)
    return apart, np.sqrt(np.sum(apart**2, axis=-1)) + np.diag(np.full(len(x), np.inf))


def contact(r):
    return np.maximum(1 - r, 0.0)


def push(kernel, apart, r):
    return np.sum((kernel / r)[..., None] * apart, axis=1)


def run(slope, state, D, dt, frames, rng, fine=4, present=None):
    """Heun's method. D has one entry for each column of the state."""
    h, path = dt / fine, []
    for frame in range(-50, frames):
        keywords = {} if present is None else {"present": present[max(frame - 1, 0)]}
        for kick in np.sqrt(2 * h * np.array(D)) * rng.standard_normal((fine, *state.shape)):
            now = slope(state, **keywords)
            state = state + h * (now + slope(state + h * now + kick, **keywords)) / 2 + kick
        path.append(state)
    return np.array(path[50:])


def colloids(strength, rng, frames=400, n=30, box=6.0, dt=0.01, present=None):
    """`strength` is a number, or a matrix: on i from j."""

    def slope(x, present=1.0):
        apart, r = separations(x, box)
        return push(strength * contact(r) * present, apart, r)

    return run(slope, rng.uniform(0, box, (n, 2)), [0.5, 0.5], dt, frames, rng, present=present)


def swimmers(rng, frames=400, n=30, box=6.0, dt=0.03):
    """x, y and a heading. The speed is 1, the repulsion 4, and the alignment 0.8 within r < 1."""

    def slope(z):
        (apart, r), a = separations(z[:, :2], box), z[:, 2]
        turn = 0.8 * np.sum((r < 1) * np.sin(a - a[:, None]), axis=1)
        moves = np.column_stack([np.cos(a), np.sin(a)]) + push(4 * contact(r), apart, r)
        return np.column_stack([moves, turn])

    return run(slope, rng.uniform(0, box, (n, 3)), [0.05, 0.05, 0.5], dt, frames, rng)


def flock(rng, frames=400, n=20, dt=0.1):
    """The trap is 0.5, the friction 0.3, the repulsion 2 and the alignment 0.3."""

    def slope(z):
        (apart, r), x, v = separations(z[:, :2], 1e9), z[:, :2], z[:, 2:]
        align = 0.3 * np.sum(np.exp(-(r**2))[..., None] * (v - v[:, None]), axis=1)
        repel = push(2 * np.exp(-(r**2)) * np.minimum(r, 99), apart, r)
        return np.hstack([v, -0.5 * x - 0.3 * v + repel + align])

    return run(slope, rng.normal(size=(n, 4)), [0, 0, 0.5, 0.5], dt, frames, rng, fine=10)[..., :2]


def recorded(positions, sigma, rng, period=None, loss=0.1):
    seen = positions + sigma * rng.standard_normal(positions.shape)
    seen[rng.random(seen.shape[:2]) < loss] = np.nan
    return seen if period is None else seen % period
