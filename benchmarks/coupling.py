"""Bias and coverage of a pair force against the coupling, on simulated colloids.

The coupling is the pair force's rate times the time step, as the fit itself reports it. SD/SE is
the standard deviation of the estimates over their mean standard error.

python benchmarks/coupling.py [seeds]
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from crowds import CUTOFF, KERNELS, D, colloids

import langevinfit as lf
from langevinfit.inference.background import coupling

STRENGTH, PARTICLES, FRAMES, LOSS = 8.0, 50, 300, 0.1
CONDITIONS = [(0.02, 0.05), (0.02, 0.15), (0.05, 0.05), (0.1, 0.05)]  # dt, noise


def trial(dt, noise, seed):
    rng = np.random.default_rng(seed)
    X, side = colloids(PARTICLES, FRAMES, dt, STRENGTH, noise, rng, fine=max(4, round(dt / 0.01)))
    X[rng.random(X.shape[:2]) < LOSS] = np.nan
    engine = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(X, dt=dt))
    pairs = lf.radial_pairs(KERNELS[1:2], cutoff=CUTOFF, box=side)
    skip, fit = (engine.infer_force(pairs, eiv=eiv) for eiv in (True, "auto"))
    estimate = fit.estimate
    strength = coupling(estimate.model, estimate.theta, fit.data.whole, estimate.sample)
    return strength, np.trace(fit.D) / 2, *fit.theta, *fit.stderr, *skip.theta, *skip.stderr


def summary(theta, stderr):
    error = theta - STRENGTH
    bias, bias_stderr = error.mean() / STRENGTH, error.std() / STRENGTH / np.sqrt(len(error))
    return f"{bias:+.1%} ± {bias_stderr:.1%} | {error.std() / stderr.mean():.2f}"


def main(seeds):
    print("| Coupling | Noise | Filter: bias | SD/SE | Skip-trick: bias | SD/SE | D |")
    print("|---|---|---|---|---|---|---|")
    with ProcessPoolExecutor() as pool:
        for dt, noise in CONDITIONS:
            strength, found, *rest = np.transpose(
                list(pool.map(partial(trial, dt, noise), range(seeds)))
            )
            both = f"{summary(*rest[:2])} | {summary(*rest[2:])}"
            print(
                f"| {strength.mean():.2f} | {noise} | {both} | {found.mean() / D - 1:+.1%} |",
                flush=True,
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 24)
