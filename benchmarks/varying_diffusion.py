"""The bias and the coverage of a fitted diffusion D = a + b u + c u^2, on simulated data.

u is x, or with inertia v. The simulator shares no code with the product.

python benchmarks/varying_diffusion.py [seeds]
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numba
import numpy as np

import langevinfit as lf

FRAMES, TRACKS, FINE_STEPS = 2500, 10, 200
TRUTH = np.array([0.5, 0.1, 0.15])
# Inertia, the time step, the localisation error, blur, and the estimator.
CONDITIONS = {
    "overdamped, clean": (False, 0.1, 0.0, False, "auto"),
    "overdamped, noisy": (False, 0.1, 0.3, False, "auto"),
    "overdamped, noisy and blurred": (False, 0.1, 0.1, True, "auto"),
    "overdamped, noisy, skip-trick": (False, 0.1, 0.3, False, True),
    "underdamped, clean": (True, 0.2, 0.0, False, "auto"),
    "underdamped, noisy": (True, 0.2, 0.05, False, "auto"),
    "underdamped, noisy, skip-trick": (True, 0.2, 0.05, False, True),
}


@numba.njit(cache=True)
def simulate(inertia, dt, blur, rng):
    """F = -x, or -x - v."""
    out, h = np.zeros((FRAMES, TRACKS, 1)), dt / FINE_STEPS
    for track in range(TRACKS):
        x = v = 0.0
        for frame in range(-100, FRAMES):
            mean = 0.0
            for _ in range(FINE_STEPS):
                before, u = x, v if inertia else x
                kick = np.sqrt(2 * h * (TRUTH[0] + TRUTH[1] * u + TRUTH[2] * u * u))
                if inertia:
                    v += -h * (x + v) + kick * rng.standard_normal()
                    x += h * v
                else:
                    x += -h * x + kick * rng.standard_normal()
                mean += (before + x) / (2 * FINE_STEPS)
            out[max(frame, 0), track] = mean if blur else x
    return out


def trial(name, seed):
    (inertia, dt, noise, blur, eiv), rng = CONDITIONS[name], np.random.default_rng(seed)
    X = simulate(inertia, dt, blur, rng)
    tracks = lf.Tracks.from_arrays(X + noise * rng.standard_normal(X.shape), dt=dt)
    kind = lf.UnderdampedLangevinInference if inertia else lf.OverdampedLangevinInference
    engine = kind(tracks)
    engine.infer_force(lf.monomials(1, velocity=inertia), eiv=eiv)
    D = engine.infer_diffusion("a + b*u + c*u^2".replace("u", "v" if inertia else "x")).diffusion
    return D.theta - TRUTH, D.stderr


def main(seeds):
    print("| Condition | Bias of a, b, c in standard errors | Bias of c | Coverage |")
    print("|---|---|---|---|")
    with ProcessPoolExecutor() as pool:
        for name in CONDITIONS:
            error, stderr = np.swapaxes(list(pool.map(partial(trial, name), range(seeds))), 0, 1)
            scores = ", ".join(f"{z:+.2f}" for z in np.mean(error, 0) / np.mean(stderr, 0))
            bias, deviation = (f(error[:, 2]) / TRUTH[2] for f in (np.mean, np.std))
            print(
                f"| {name} | {scores} | {bias:+.1%} ± {deviation / np.sqrt(seeds):.1%} "
                f"| {np.mean(np.abs(error) < 1.96 * stderr):.0%} |",
                flush=True,
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 40)
