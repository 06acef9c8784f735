"""The variance of the default fit on linear systems, against the Cramer-Rao bound.

Each system is recorded with blur, gaps and per-point errors. The bound is the Fisher information of
the dense Gaussian in the tests, for tracks that start in the steady state. Every track of a system
has the same times and errors, so that one dense matrix describes them all.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
from scipy.linalg import solve_continuous_lyapunov

import langevinfit as lf

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from dense import DenseTrack

FRAMES, TRACKS, DT = 400, 12, 0.2
MAX_RATIO = 1.2
# The force's coefficients, D and the squared error scale; then the typical error.
SYSTEMS = {
    "trap": ({"1": 0.0, "x": -1.0, "D": 0.5, "errors^2": 1.0}, 0.3),
    "spring": ({"1": 0.0, "x": -1.0, "v": -0.5, "D": 0.5, "errors^2": 1.0}, 0.15),
}


@cache
def camera(name):
    rng = np.random.default_rng(0)
    frames = np.flatnonzero((rng.random(FRAMES) > 0.2) | (np.arange(FRAMES) < 2))
    return DT * frames, SYSTEMS[name][1] * rng.lognormal(-0.25, 0.5, len(frames))


def law(name, vector):
    """The mean and covariance of one track's measurements."""
    (t, errors), (constant, *slopes, D, factor) = camera(name), vector
    A = np.vstack([np.eye(len(slopes) - 1, len(slopes), 1), slopes])
    last = np.eye(len(A))[-1]
    steady = (
        -np.linalg.solve(A, constant * last),
        solve_continuous_lyapunov(A, -2 * D * np.diag(last)),
    )
    noise, y = factor * errors[:, None, None] ** 2, np.zeros((len(t), 1))
    track = DenseTrack(A, [constant], [[D]], t, DT, steady, y, noise)
    return track.mean[track.seen], track.cov[np.ix_(track.seen, track.seen)]


def bound(name):
    truth = np.array(list(SYSTEMS[name][0].values()))
    precision, means, covs = np.linalg.inv(law(name, truth)[1]), [], []
    for step in 1e-5 * np.eye(len(truth)):
        ahead, behind = law(name, truth + step), law(name, truth - step)
        means.append((ahead[0] - behind[0]) / 2e-5)
        covs.append(precision @ (ahead[1] - behind[1]) / 2e-5)
    information = means @ precision @ np.transpose(means) + np.einsum("aij,bji->ab", covs, covs) / 2
    return np.diag(np.linalg.inv(TRACKS * information))


@cache
def root(name):
    return np.linalg.cholesky(law(name, list(SYSTEMS[name][0].values()))[1])


def estimate(name, seed):
    (t, errors), inertia = camera(name), "v" in SYSTEMS[name][0]
    X = (root(name) @ np.random.default_rng(seed).standard_normal((len(t), TRACKS)))[..., None]
    errors = np.broadcast_to(errors[:, None, None], X.shape)
    tracks = lf.Tracks.from_arrays(X, t=t, errors=errors, exposure=DT)
    kind = lf.UnderdampedLangevinInference if inertia else lf.OverdampedLangevinInference
    fit = kind(tracks).infer_force(lf.monomials(1, velocity=inertia))
    return [*fit.theta, fit.D[0, 0], fit.error_scale**2]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000)
    seeds, worst = parser.parse_args().seeds, 0.0
    print(f"Mean squared error over the bound; sampling error {np.sqrt(2 / seeds):.2f}")
    with ProcessPoolExecutor(2) as pool:
        for name, (truth, _) in SYSTEMS.items():
            found = np.array(list(pool.map(partial(estimate, name), range(seeds), chunksize=20)))
            ratios = np.mean((found - list(truth.values())) ** 2, axis=0) / bound(name)
            print(f"{name:8}", *(f"{k}: {r:.2f}  " for k, r in zip(truth, ratios, strict=True)))
            worst = max(worst, ratios.max())
    return bool(worst > MAX_RATIO)


if __name__ == "__main__":
    sys.exit(main())
