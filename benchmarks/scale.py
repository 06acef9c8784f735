"""Time and memory of long recordings and of many short tracks, on a simulated Lorenz system.

Each size runs in a process of its own, which reads its positions from a file.

python benchmarks/scale.py
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import langevinfit as lf

LORENZ, DT, NOISE = ["10*(y - x)", "x*(28 - z) - y", "x*y - 8/3*z"], 0.01, 0.1
SHAPES = [(500_000, 1), (5, 100_000), (1_000_000, 1), (10_000_000, 1)]  # frames, tracks


def fit(path):
    def once(X):
        start = time.perf_counter()
        tracks = lf.Tracks.from_arrays(X, dt=DT)
        lf.OverdampedLangevinInference(tracks, max_memory_gb=1).infer_force(lf.monomials(2, 3))
        return time.perf_counter() - start

    X = np.load(path)
    once(X[:2000, :2000])  # loads the kernels
    seconds, peak = once(X), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"| {X.shape[1]:,} x {len(X):,} | {seconds:.1f} s | {peak:.2f} GB |")


def record(folder):
    rng = np.random.default_rng(0)
    path = lf.simulate(LORENZ, dt=DT, n_frames=10_000_000, burn_in=500, seed=rng).positions
    path = path + NOISE * rng.standard_normal(path.shape)
    for index, (frames, tracks) in enumerate(SHAPES):
        np.save(f"{folder}/{index}", path[: frames * tracks].reshape(tracks, -1, 3).swapaxes(0, 1))


def main():
    print("| Tracks x frames | Time | Peak memory |\n|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, __file__, "record", folder], check=True)
        for path in sorted(Path(folder).iterdir()):
            subprocess.run([sys.executable, __file__, "fit", path], check=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        {"fit": fit, "record": record}[sys.argv[1]](sys.argv[2])
    else:
        main()
