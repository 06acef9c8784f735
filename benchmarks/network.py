"""A neural network of about 1,000 weights on a simulated landscape with three wells.

python benchmarks/network.py [seeds]
"""

import sys
import time
from itertools import pairwise

import jax.numpy as jnp
import numpy as np

import langevinfit as lf

WELLS = 1.2 * np.array([[0.0, 1.0], [-0.87, -0.5], [0.87, -0.5]])
DEPTHS, WIDTH = np.array([2.0, 1.6, 2.4]), 0.6
D, DT, NOISE, FRAMES, TRACKS = 0.5, 0.02, 0.05, 2500, 40
LAYERS = (2, 30, 28, 2)


def force(x):
    away = x[..., None, :] - WELLS
    stiffness = DEPTHS * np.exp(-np.sum(away**2, axis=-1) / (2 * WIDTH**2)) / WIDTH**2
    return -np.sum(stiffness[..., None] * away, axis=-2) - 0.2 * np.sum(x**2, -1, keepdims=True) * x


def simulate(rng, fine=10):
    x, h, path = rng.normal(size=(TRACKS, 2)), DT / fine, []
    for _ in range(FRAMES + 200):
        for kick in np.sqrt(2 * D * h) * rng.standard_normal((fine, TRACKS, 2)):
            x = x + h * (force(x) + force(x + h * force(x) + kick)) / 2 + kick
        path.append(x)
    return np.array(path[200:])


def network(layers, x):
    for W, b in layers[:-1]:
        x = jnp.tanh(W @ x + b)
    return layers[-1][0] @ x + layers[-1][1]


def main(seeds):
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        X = simulate(rng)
        sizes = pairwise(LAYERS)
        layers = [
            (rng.normal(size=(m, n)) / np.sqrt(n), 0.3 * rng.normal(size=m)) for n, m in sizes
        ]
        tracks = lf.Tracks.from_arrays(X + NOISE * rng.standard_normal(X.shape), dt=DT)
        start = time.perf_counter()
        fit = lf.OverdampedLangevinInference(tracks).infer_force(
            lf.from_jax(network, layers, dim=2)
        )
        seconds = time.perf_counter() - start
        nmse = np.mean((fit.force(X) - force(X)) ** 2) / np.mean(force(X) ** 2)
        print(
            f"seed {seed}: {len(fit.theta)} weights, NMSE {nmse:.4f} (predicted "
            f"{fit.force_error().nmse:.4f}), D {np.diag(fit.D).round(3)}, localisation error "
            f"{fit.localisation_error.round(4)}, {seconds:.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 3)
