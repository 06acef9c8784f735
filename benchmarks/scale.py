"""Long recordings, short tracks, threads and Ctrl-C, on a simulated Lorenz system with 30 terms.

Each measurement runs in a process of its own, which reads its positions from a file.

python benchmarks/scale.py
"""

import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import langevinfit as lf

LORENZ, DT, NOISE = ["10*(y - x)", "x*(28 - z) - y", "x*y - 8/3*z"], 0.01, 0.1


def load(folder, frames, tracks):
    X = np.fromfile(f"{folder}/path", count=3 * frames * tracks)
    return X.reshape(tracks, frames, 3).swapaxes(0, 1)


def timed(X, threads=None):
    start = time.perf_counter()
    tracks = lf.Tracks.from_arrays(X, dt=DT)
    engine = lf.OverdampedLangevinInference(tracks, max_memory_gb=1, threads=threads)
    engine.infer_force(lf.monomials(2, 3))
    return time.perf_counter() - start


def in_turn(rounds, *runs):
    """The median time of each, so that a noisy spell of the machine hits them alike."""
    return np.median([[run() for run in runs] for _ in range(rounds)], axis=0)


def record(folder):
    rng = np.random.default_rng(0)
    path = lf.simulate(LORENZ, dt=DT, n_frames=10_000_000, burn_in=500, seed=rng).positions
    (path + NOISE * rng.standard_normal(path.shape)).tofile(f"{folder}/path")


def long(folder):
    short = load(folder, 1_000_000, 1)
    times = [timed(short) for _ in range(3)]
    whole = timed(load(folder, 10_000_000, 1))
    part = np.median(times + [timed(short) for _ in range(3)])
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    print(f"1 million points: {part:.1f} s. 10 million: {whole:.1f} s, {whole / part:.1f} times")
    print(f"Peak memory, with the caller's own arrays: {int(peak) * 1024 / 1e9:.2f} GB")


def short(folder):
    one, many = load(folder, 500_000, 1), load(folder, 5, 100_000)
    a, b = in_turn(5, lambda: timed(one), lambda: timed(many))
    print(f"1 x 500,000: {a:.2f} s. 100,000 x 5: {b:.2f} s, {b / a:.2f} times")


def threads(folder):
    X, square = load(folder, 500, 1000), np.ones((300, 300))

    def products(threads):
        start = time.perf_counter()
        with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda _: [(square @ square).size for _ in range(300)], range(2)))
        return time.perf_counter() - start

    runs = [
        lambda k=k, run=run: run(k) for run in (lambda k: timed(X, k), products) for k in (1, 2)
    ]
    one, two, ideal_one, ideal_two = in_turn(5, *runs)
    print(f"1,000 x 500 on one thread: {one:.2f} s. On two: {two:.2f} s, {one / two:.2f} times")
    print(f"Independent matrix products gain {ideal_one / ideal_two:.2f} times")


def endless(folder):
    X = load(folder, 10_000_000, 1)
    print(flush=True)
    timed(X)


def interrupt(folder):
    waits = []
    for delay in (0.3, 1, 2, 3, 5, 7, 10):
        command = [sys.executable, __file__, folder, "endless"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
            child.stdout.readline()
            time.sleep(delay)
            start = time.perf_counter()
            child.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in child.communicate()[1]
            waits.append(time.perf_counter() - start)
    print(f"From Ctrl-C to exit, at {len(waits)} moments: {max(waits):.2f} s at most")


if __name__ == "__main__":
    if sys.argv[1:]:
        if sys.argv[2] != "record":
            timed(load(sys.argv[1], 20_000, 1))  # loads the kernels
        globals()[sys.argv[2]](sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as folder:
            for step in ("record", "long", "short", "threads", "interrupt"):
                subprocess.run([sys.executable, __file__, folder, step], check=True)
