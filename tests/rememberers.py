"""Simulated motion with memory, in its textbook coordinates. No code of the product is used."""

import numpy as np
from scipy.linalg import toeplitz
from systems import exact_step

import langevinfit as lf

# A, the diffusion of the forced coordinates, and the weights of what is measured; in steps.
GEL = [[-0.35, 0.3], [0.1, -0.1]], [1, 1 / 3], [1, 0]  # k = 0.05, and the kernel 0.3 exp(-t / 10)
SWIMMER = [[0, 1], [0, -0.1]], [1, 0.1], [1, 0]  # a drive of variance 1 that lasts 10
DIODE = [[-0.05, 0], [0.5, -0.5]], [1, 0], [0.3, 0.7]  # k = 0.05; 70% is delayed by 2
# With inertia: k = 0.04, a friction of 0.1, T = 1, and the kernel 0.1 exp(-t / 5).
SPRING = [[0, 1, 0], [-0.04, -0.1, -1], [0, 0.1, -0.2]], [0.1, 0.02], [1, 0, 0]


def seen(system, rng, frames, tracks=1, dim=1, noise=0.2, fine=1, warm_up=200):
    """Positions (frames, tracks, dim). With more than one `fine` step, the shutter stays open."""
    A, D, weights = (np.array(part, float) for part in system)
    J, Q = exact_step(A, np.diag(D), 1 / fine)
    values, axes = np.linalg.eigh(Q)
    kicks = rng.standard_normal(((warm_up + frames) * fine, tracks, dim, len(A)))
    path = kicks @ (axes * np.sqrt(np.abs(values))).T
    for k in range(1, len(path)):
        path[k] += path[k - 1] @ J.T
    x = (path @ weights).reshape(-1, fine, tracks, dim).mean(axis=1)[warm_up:]
    return x + noise * rng.standard_normal(x.shape)


def fractional(exponent, rng, frames, tracks=1, dim=1, noise=0.2):
    """Fractional Brownian motion with a mean squared displacement of t^exponent."""
    lag = np.arange(frames)
    covariance = ((lag + 1) ** exponent + np.abs(lag - 1) ** exponent) / 2 - lag**exponent
    steps = np.linalg.cholesky(toeplitz(covariance)) @ rng.standard_normal((frames, tracks * dim))
    x = steps.cumsum(axis=0).reshape(frames, tracks, dim)
    return x + noise * rng.standard_normal(x.shape)


def fitted(X, force="-k*x", inertia=False, dt=1.0, exposure=0.0, **keywords):
    """An engine that has fitted the force."""
    tracks = X if isinstance(X, lf.Tracks) else lf.Tracks.from_arrays(X, dt=dt, exposure=exposure)
    engine = (lf.UnderdampedLangevinInference if inertia else lf.OverdampedLangevinInference)(
        tracks
    )
    engine.infer_force(force, **keywords)
    return engine
