"""How time and memory grow with ten times the data, on simulated recordings; and two large jobs.

Each job runs in a process of its own, after one on few points has loaded the kernels. Its memory is
the peak of that process. Needs Linux.

python benchmarks/growth.py [jobs]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

import langevinfit as lf

MOST_GROWTH = 12.0
DT, NOISE = 0.1, 0.1


def trapped(points, dim=1):
    rng = np.random.default_rng(0)
    x = lfilter([1], [1, -0.9], rng.standard_normal((points, dim)), axis=0)
    return lf.Tracks.from_arrays(x + 0.5 * rng.standard_normal(x.shape), dt=DT)


def well(points):
    tracks = lf.simulate("x - x^3", D=0.3, dt=DT, n_frames=1000, n_tracks=points // 1000, seed=0)
    return tracks.degrade(NOISE, seed=1)


def switching(points):
    """Tracks of 20 frames, whose D changes tenfold about once in each."""
    rng, shape = np.random.default_rng(0), (20, points // 20, 1)
    fast = (np.cumsum(rng.random(shape) < 0.05, axis=0) + rng.integers(2, size=shape[1:])) % 2
    steps = np.sqrt(2 * DT * np.where(fast, 1.0, 0.1)) * rng.standard_normal((*shape[:2], 2))
    return lf.Tracks.from_arrays(steps.cumsum(axis=0), dt=DT).degrade(NOISE, seed=1)


def driven(points):
    """A trapped particle with a drive that lasts ten frames."""
    drive, kicks = np.random.default_rng(0).standard_normal((2, points))
    x = lfilter([1], [1, -0.7], kicks + 0.3 * lfilter([1], [1, -0.9], drive))
    return lf.Tracks.from_arrays(x, dt=DT, exposure=0).degrade(0.3, seed=1)


def command(points, folder):
    well(points).to_dataframe().to_csv(path := Path(folder, "well.csv"), index=False)
    from langevinfit.cli import main

    given = [str(path), "--order", "3", "--report", str(Path(folder, f"{points}.html"))]
    return lambda: main(["fit", *given], standalone_mode=False)


def states(points, _):
    engine = lf.OverdampedLangevinInference(switching(points))
    return lambda: (engine.infer_force(["0", "0"]), engine.infer_states(2))


def memory(points, _):
    engine = lf.OverdampedLangevinInference(driven(points))
    return lambda: (engine.infer_force("-k*x"), engine.infer_memory("active"))


def discover(points, _):
    tracks = well(points)
    return lambda: lf.discover(tracks)


def report(points, folder):
    fit = lf.OverdampedLangevinInference(trapped(points)).infer_force(lf.monomials(1))
    return lambda: (fit.diagnose(), fit.report(Path(folder, f"{points}.html")))


def dimensions(points, _):
    engine = lf.OverdampedLangevinInference(trapped(points, dim := 20 if points > 2000 else 4))
    return lambda: engine.infer_force(lf.monomials(1, dim))


SIZES = {
    command: (100_000, 1_000_000),
    states: (20_000, 200_000),
    memory: (100_000, 1_000_000),
    discover: (20_000, 200_000),
    report: (10_000_000,),
    dimensions: (5000,),
}


def measure(job, points):
    with tempfile.TemporaryDirectory() as folder:
        job(2000, folder)()
        run, start = job(points, folder), time.perf_counter()
        run()
        seconds = time.perf_counter() - start
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    print(seconds, int(peak) * 1024 / 1e9)


def apart(job, points):
    child = [sys.executable, __file__, "--child", job.__name__, str(points)]
    done = subprocess.run(child, capture_output=True, text=True, check=True)
    return [*map(float, done.stdout.splitlines()[-1].split())]


def main(names):
    worst = 0.0
    for job, sizes in SIZES.items():
        if not names or job.__name__ in names:
            found = np.array([apart(job, points) for points in sizes])
            each = (
                f"{n:,}: {s:.2f} s, {gb:.2f} GB" for n, (s, gb) in zip(sizes, found, strict=True)
            )
            growth = found[-1] / found[0]
            ratios = [f"{growth[0]:.1f} and {growth[1]:.1f} times"] * (len(sizes) > 1)
            print(f"{job.__name__:11}", "; ".join([*each, *ratios]), flush=True)
            worst = max(worst, *growth)
    return int(worst > MOST_GROWTH)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        measure(globals()[sys.argv[2]], int(sys.argv[3]))
    else:
        sys.exit(main(sys.argv[1:]))
