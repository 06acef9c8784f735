"""The first fit after installing, later fits in new processes, and a read-only installation.

Needs Linux, where `unshare` makes a folder read-only for one process.

python benchmarks/startup.py
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import langevinfit as lf

# Each differs from the first in its terms, and most in their dimension or dynamics too.
FITS = {
    "a line": ("Over", "well", "lf.monomials(1)"),
    "a quintic": ("Over", "well", "lf.monomials(5)"),
    "splines": ("Over", "well", "lf.bsplines(np.linspace(-2, 2, 7))"),
    "a sine and a tanh": ("Over", "well", "lf.formula_basis(['x', 'sin(2*x)', 'tanh(x)'])"),
    "30 terms in three dimensions": ("Over", "lorenz", "lf.monomials(2, 3)"),
    "10 terms with inertia": ("Under", "pol", "lf.monomials(3, velocity=True)"),
}
SYSTEMS = {
    "well": ("x - x^3", 0.02, 0.05),
    "lorenz": (["10*(y - x)", "x*(28 - z) - y", "x*y - 8/3*z"], 0.01, 0.1),
    "pol": ("2*(1 - x^2)*v - x", 0.05, 0.005),
}


def timed(folder, *arguments):
    """In a new process, whose installation is read-only and whose home is in the folder."""
    site = f"{folder}/site"
    locked = ["unshare", "-rm", "sh", "-c", 'mount --bind -o ro "$0" "$0" && exec "$@"', site]
    own = {"PYTHONPATH": site, "HOME": folder, "XDG_CACHE_HOME": f"{folder}/cache"}
    environment = {key: value for key, value in os.environ.items() if "NUMBA" not in key} | own
    start = time.perf_counter()
    subprocess.run(
        [*locked, sys.executable, *arguments],
        env=environment,
        check=True,
        stdout=subprocess.DEVNULL,
    )
    return time.perf_counter() - start


def fit(folder, dynamics, system, basis):
    tracks = f"lf.Tracks.from_arrays(np.load('{folder}/{system}.npy'), dt={SYSTEMS[system][1]})"
    engine = f"lf.{dynamics}dampedLangevinInference({tracks})"
    return timed(
        folder, "-c", f"import numpy as np, langevinfit as lf; print({engine}.infer_force({basis}))"
    )


def main():
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "site", "langevinfit")
        shutil.copytree(
            Path(lf.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__")
        )
        subprocess.run([sys.executable, "-m", "compileall", "-q", copy], check=True)  # as pip does
        for name, (force, dt, noise) in SYSTEMS.items():
            tracks = lf.simulate(force, dt=dt, n_frames=10_000, burn_in=500, seed=0)
            np.save(f"{folder}/{name}", tracks.degrade(noise, seed=0).positions)

        first, *later = FITS
        print(f"The first fit, {first}: {fit(folder, *FITS[first]):.1f} s")
        kept = set(Path(folder, "cache").rglob("*.nbc"))
        for name in later:
            print(f"A new process, {name}: {fit(folder, *FITS[name]):.2f} s", flush=True)
        more = set(Path(folder, "cache").rglob("*.nbc")) - kept
        print(
            f"Kernels in the user's cache: {len(kept)} after the first fit, then {len(more)} more"
        )
        print(f"--help: {timed(folder, '-m', 'langevinfit', 'fit', '--help'):.2f} s")
        example = Path(__file__).parents[1] / "examples" / "double_well.csv"
        for verb in ("fit", "discover"):
            shutil.rmtree(Path(folder, "cache"))
            cold, warm = (timed(folder, "-m", "langevinfit", verb, example) for _ in range(2))
            print(f"langevinfit {verb}: {cold:.1f} s at first, and then {warm:.2f} s", flush=True)


if __name__ == "__main__":
    main()
