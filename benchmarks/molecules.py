"""Simulated planar tracks of molecules that switch between diffusive states in continuous time.

Shares no code with langevinfit. There is no time step: switches fall anywhere, and the blurred
position is drawn from its exact distribution.
"""

import numba
import numpy as np

CELL = 6  # the height of the cell, in focal depths


def stationary(rates):
    """The share of the time that a molecule spends in each state."""
    rates = np.asarray(rates, float)
    balance = np.vstack([(rates - np.diag(rates.sum(axis=1))).T, np.ones(len(rates))])
    return np.linalg.lstsq(balance, np.eye(len(balance))[-1], rcond=None)[0]


def molecules(
    D, rates=None, fractions=None, *, dt, exposure, noise, points, mean_length, depth=None, rng
):
    """A list of tracks, (frames, 2) each, with at least `points` detections in all.

    D: each state's diffusion coefficient.
    rates: [i, j] is the rate of switching from i to j, with 0 at i = j. By default there is none.
    fractions: the states' shares among new molecules. By default they are the stationary ones, or
        equal without switching.
    exposure: the time over which a frame averages the position, from 0 to `dt`.
    noise: the localisation error, as a standard deviation along each axis.
    mean_length: the mean number of frames until a molecule bleaches, whatever its state.
    depth: the thickness of the focal slab. Molecules fill the cell evenly, and are seen if they are
        in the slab at the middle of an exposure. One that comes back begins a new track.

    Tracks of a single detection are dropped.
    """
    if not 0 <= exposure <= dt or mean_length <= 1:
        raise ValueError("The exposure must lie between 0 and dt, and mean_length above 1.")
    D = np.asarray(D, float)
    if fractions is None:
        fractions = np.ones(len(D)) if rates is None else stationary(rates)
    rates = np.zeros((len(D), len(D))) if rates is None else np.asarray(rates, float)
    spans = np.array([exposure / 2, exposure / 2, dt - exposure], float)
    fractions, bleaching = np.asarray(fractions, float), 1 / mean_length
    X, ends = _record(D, rates, fractions, spans, bleaching, float(depth or 0), int(points), rng)
    return np.split(X + noise * rng.standard_normal(X.shape), ends[:-1])


@numba.njit(cache=True)
def _record(D, rates, fractions, spans, bleaching, depth, points, rng):
    """The blurred positions, and where each track ends among them. A `depth` of 0 is no slab."""
    X, ends, count, start = np.empty((points, 2)), [0], 0, 0
    while count < points:
        state = _draw(fractions, rng)
        r = np.array([10 * rng.random(), 10 * rng.random(), CELL * depth * rng.random()])
        life = rng.geometric(bleaching)
        if count + life > len(X):
            X = np.concatenate((X, np.empty((life, 2))))
        for frame in range(life):
            area, unused = np.zeros(3), np.zeros(3)
            state = _advance(r, area, state, spans[0], D, rates, rng)
            seen = depth == 0 or r[2] % (CELL * depth) < depth  # the cell is periodic in height
            state = _advance(r, area, state, spans[1], D, rates, rng)
            if seen:
                X[count] = area[:2] / (2 * spans[0]) if spans[0] else r[:2]
                count += 1
            state = _advance(r, unused, state, spans[2], D, rates, rng)
            if not seen or frame == life - 1:
                if count - start > 1:
                    ends.append(count)
                count = start = ends[-1]
    return X[:count], np.array(ends[1:])


@numba.njit(cache=True)
def _advance(r, area, state, span, D, rates, rng):
    """Move `r` on by the time `span`, add its integral to `area`, and return the new state."""
    while span > 0:
        leaving = rates[state].sum()
        stay = rng.exponential(1 / leaving) if leaving else np.inf
        time = min(stay, span)
        size = np.sqrt(2 * D[state] * time)
        for axis in range(3):
            step, bridge = size * rng.standard_normal(), size * rng.standard_normal() / np.sqrt(12)
            area[axis] += time * (r[axis] + step / 2 + bridge)
            r[axis] += step
        if stay < span:
            state = _draw(rates[state], rng)
        span -= time
    return state


@numba.njit(cache=True)
def _draw(weights, rng):
    totals = np.cumsum(weights)
    return np.searchsorted(totals, rng.random() * totals[-1], side="right")
