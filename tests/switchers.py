"""Simulated particles that switch between states. No code of the product is used."""

import numpy as np

import langevinfit as lf


def path(rates, first, steps, rng):
    """The state in each of these short steps, (steps, tracks), from the `first` of each track."""
    rates, state, states = np.array(rates, float), np.array(first), []
    for h, draw in zip(steps, rng.random((len(steps), len(state), 1)), strict=True):
        moves = np.cumsum(rates[state] * np.reshape(h, (-1, 1)), axis=1) > draw
        states.append(state := np.where(moves[:, -1], moves.argmax(axis=1), state))
    return np.array(states)


def molecules(D, shares, rates, rng, tracks=500, frames=10, noise=0.3, lit=1.0, dim=2, fine=20):
    """Positions (frames, tracks, dim) one unit of time apart; the state in the middle of each
    frame; and the height at that moment, as far as it has moved."""
    first, n = rng.choice(len(D), tracks, p=shares), len(D)
    rates = np.zeros((n, n)) if rates is None else rates
    states = path(rates, first, np.full(frames * fine, 1 / fine), rng)
    kicks = np.sqrt(2 * np.take(D, states) / fine)[..., None]
    kicks = kicks * rng.standard_normal((*states.shape, dim + 1))
    X = (kicks.cumsum(axis=0) - kicks / 2).reshape(frames, fine, tracks, -1)
    seen = X[:, : max(round(lit * fine), 1), :, :dim].mean(axis=1)
    seen += rng.uniform(0, 100, (tracks, dim)) + noise * rng.standard_normal(seen.shape)
    return seen, states[fine // 2 :: fine], X[:, fine // 2, :, dim]


def bound_and_free(rng, **keywords):
    """D is 0.1 and 3, and the rates are 0.1 and 0.2."""
    return molecules([0.1, 3.0], [2 / 3, 1 / 3], [[0, 0.1], [0.2, 0]], rng, **keywords)


def free(X, exposure=1.0, **keywords):
    """An engine that has fitted a constant force."""
    tracks = X if isinstance(X, lf.Tracks) else lf.Tracks.from_arrays(X, dt=1.0, exposure=exposure)
    engine = lf.OverdampedLangevinInference(tracks)
    engine.infer_force(lf.monomials(0, tracks.dim), **keywords)
    return engine


def driven(force, D, rates, steps, rng, tracks=1, inertia=False, dim=1, fine=20):
    """Sharp positions (frames, tracks, dim) after each of the steps, under force(state, x, v)."""
    hs = np.repeat(np.asarray(steps) / fine, fine)
    states, found = path(rates, rng.integers(0, len(rates), tracks), hs, rng)[..., None], []
    x, v = np.zeros((2, tracks, dim))
    for state, h, kick in zip(states, hs, rng.standard_normal((len(hs), tracks, dim)), strict=True):
        kick *= np.sqrt(2 * h * (D(state, x) if callable(D) else np.take(D, state)))
        change = h * force(state, x, v) + kick
        ahead = (x + h * v, v + change) if inertia else (x + change, v)
        change = (change + h * force(state, *ahead) + kick) / 2
        x, v = (x + h * (v + change / 2), v + change) if inertia else (x + change, v)
        found.append(x)
    return np.array(found[fine - 1 :: fine])


def z(found, truth):
    return np.ravel((found.value - truth) / found.stderr)


def covers(found, truth, widest):
    """Within 3.5 standard errors, which are at most so much of the truth."""
    return np.all(np.abs(z(found, truth)) < 3.5) and np.all(found.stderr < widest * np.abs(truth))
