"""The exponent of single noisy tracks of fractional Brownian motion, from andi-datasets.

The tracks are made as in the first AnDi challenge, in one dimension: exponents from 0.05 to 1.95,
steps of unit size, a noise of 0.1, 0.5 or 1, and then a random scale. Each is fitted on its own.
The generator runs in an environment of its own, which needs: pip install andi-datasets

Exits with 1 if the mean absolute error is above that of a leading entry's networks.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import langevinfit as lf

TARGETS = {50: 0.29, 225: 0.15}  # by the number of points
GENERATOR = """
import sys
import numpy as np
from andi_datasets.datasets_theory import datasets_theory
np.random.seed(0)
rows = datasets_theory().create_dataset(1000, int(sys.argv[2]), np.arange(1, 40) / 20, 2)
np.save(sys.argv[1], rows[:, 1:])
"""


def generated(python, each):
    """The exponents, and the tracks as they are seen, (tracks, 1000)."""
    environment = {name: own for name, own in os.environ.items() if name != "PYTHONPATH"}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tracks.npy")
        subprocess.run([python, "-c", GENERATOR, path, str(each)], env=environment, check=True)
        rows = np.load(path)
    rng, X = np.random.default_rng(0), rows[:, 1:] / np.diff(rows[:, 1:]).std(axis=1)[:, None]
    X += rng.choice([0.1, 0.5, 1.0], (len(X), 1)) * rng.standard_normal(X.shape)
    return rows[:, 0], X * rng.standard_normal((len(X), 1))


def ours(x):
    """The exponent and its error. A track that is refused as pure noise counts as one of 0."""
    engine = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(x, dt=1.0, exposure=0.0))
    try:
        engine.infer_force("0")
    except lf.NotIdentifiableError:
        return 0.0, np.nan
    found = engine.infer_memory("power law").memory.exponent
    return found.value, found.stderr


def from_displacements(x):
    """The slope of the mean squared displacement on logarithmic axes, over the first ten lags."""
    lags = np.arange(1, 11)
    msd = [np.mean((x[lag:] - x[:-lag]) ** 2) for lag in lags]
    return np.clip(np.polyfit(np.log(lags), np.log(msd), 1)[0], 0, 2)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("python", help="the interpreter that has andi-datasets")
    parser.add_argument("--each", type=int, default=10, help="tracks for each of the 39 exponents")
    args = parser.parse_args()
    truth, X = generated(args.python, args.each)
    short = False
    for points, target in TARGETS.items():
        found, errors = np.transpose([ours(x[:points]) for x in X])
        misses, fitted = np.abs(found - truth), ~np.isnan(errors)
        plain = np.abs([from_displacements(x[:points]) for x in X] - truth).mean()
        print(
            f"{points} points: {misses.mean():.3f} +- {misses.std() / np.sqrt(len(X)):.3f} "
            f"(at most {target}); from the displacements {plain:.3f}; {np.sum(~fitted)} refused; "
            f"intervals cover {np.mean((misses < 1.96 * errors)[fitted]):.1%}",
            flush=True,
        )
        short |= misses.mean() > target
    return int(short)


if __name__ == "__main__":
    sys.exit(main())
