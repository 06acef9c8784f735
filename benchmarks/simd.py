"""What the fused pass, the unrolled filter and the hand-made SIMD vectors gain, on three fits.

Plain Numba compiles the same kernels with vectors of one number. Each build runs on one thread in a
process of its own, and they take turns. The plain one is first compiled into a temporary cache.

python benchmarks/simd.py [rounds]
"""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numba
import numpy as np

import langevinfit as lf

LORENZ = ["10*(y - x)", "x*(28 - z) - y", "x*y - 8/3*z"]
SYSTEMS = {  # force, inertia, degree of the library, points, dt, noise
    "Double well": ("x - x^3", False, 3, 100_000, 0.05, 0.1),
    "Lorenz": (LORENZ, False, 2, 10_000, 0.01, 0.1),
    "Van der Pol": ("2*(1 - x^2)*v - x", True, 3, 100_000, 0.05, 0.02),
}
AGREEMENT = 1e-4  # standard errors; the builds differ only in their rounding


def use_scalars():
    """Replace the intrinsics, before any module with a kernel has imported them."""
    from langevinfit.numerics import simd

    inlined = numba.njit(_nrt=False, forceinline=True)
    simd.WIDTH = simd.BATCH = 1
    simd.batch, simd.zeros = inlined(lambda start: start), inlined(lambda k: 0.0)
    simd.fresh = inlined(lambda start, points: 1.0)
    simd.vector, simd.broadcast = inlined(lambda start: start), inlined(lambda value: value)
    simd.prefetch = inlined(lambda array, index: None)

    def move(source, row, column, target, place):
        target[0, place] = source[row, column]

    simd.scatter = simd.transpose_tile = inlined(move)
    from langevinfit.numerics import algebra

    def add_gram(X, out):
        for row in X:
            for i in range(len(row)):
                for j in range(i + 1):
                    out[i, j] += row[i] * row[j]

    algebra.add_gram = inlined(add_gram)
    keep_loops()


def keep_stages():
    from langevinfit.inference import fused

    fused._FEWEST = np.inf


def keep_loops():
    """No pass is fused then."""
    from langevinfit.inference import kalman

    kalman.UNROLLED = ()


BUILDS = {"ours": lambda: None, "stages": keep_stages, "loops": keep_loops, "plain": use_scalars}


def fit(folder, name):
    """The seconds that it takes, its estimates and their standard errors."""
    _, inertia, degree, _, dt, _ = SYSTEMS[name]
    tracks = lf.Tracks.from_arrays(np.load(Path(folder, f"{name}.npy")), dt=dt)
    kind = lf.UnderdampedLangevinInference if inertia else lf.OverdampedLangevinInference
    start = time.perf_counter()
    found = kind(tracks, threads=1).infer_force(lf.monomials(degree, tracks.dim, inertia))
    seconds = time.perf_counter() - start
    return seconds, np.append(found.theta, found.D), np.append(found.stderr, found.D_stderr)


def work(folder, build):
    BUILDS[build]()
    for name in SYSTEMS:  # compiles or loads the kernels
        fit(folder, name)
    from langevinfit.inference import kalman

    if (kalman.WIDTH == 1) != (build == "plain"):
        raise RuntimeError("The kernels were imported before the intrinsics were replaced.")
    sys.stdout.buffer.write(pickle.dumps({name: fit(folder, name) for name in SYSTEMS}))


def run(folder, build):
    cache = {"NUMBA_CACHE_DIR": f"{folder}/cache"} if build == "plain" else {}
    command = [sys.executable, __file__, folder, build]
    return pickle.loads(subprocess.check_output(command, env=os.environ | cache))


def main(rounds):
    with tempfile.TemporaryDirectory() as folder:
        for name, (force, _, _, points, dt, noise) in SYSTEMS.items():
            tracks = lf.simulate(force, dt=dt, n_frames=points, burn_in=500, seed=0)
            np.save(Path(folder, f"{name}.npy"), tracks.degrade(noise, seed=1).positions)
        runs = [[run(folder, build) for build in BUILDS] for _ in range(rounds)]
    print("| Fit | Points | Ours | Not fused | With loops | Plain Numba | Difference in errors |")
    print("|---|---|---|---|---|---|---|")
    for name, (_, _, _, points, _, _) in SYSTEMS.items():
        seconds = np.median([[build[name][0] for build in each] for each in runs], axis=0)
        (_, one, stderr), *others = (build[name] for build in runs[0])
        difference = max(np.abs((one - other[1]) / stderr).max() for other in others)
        times = " | ".join(f"{own:.3f} s ({own / seconds[0]:.1f})" for own in seconds)
        print(f"| {name} | {points:,} | {times} | {difference:.0e} |")
        if not difference < AGREEMENT:
            sys.exit("The builds disagree.")


if __name__ == "__main__":
    work(*sys.argv[1:]) if sys.argv[2:] else main(int(sys.argv[1]) if sys.argv[1:] else 5)
