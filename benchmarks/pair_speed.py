"""The time of a pair fit against the number of particles, and against SFI; and of a simulation.

python benchmarks/pair_speed.py [interpreter that has StochasticForceInference]
"""

import os
import subprocess
import sys
import time

import numpy as np
from crowds import CUTOFF, KERNELS, colloids

DT, STRENGTH, NOISE = 0.02, 4.0, 0.05


def recording(particles, frames):
    return colloids(particles, frames, DT, STRENGTH, NOISE, np.random.default_rng(0))


def ours(X, side):
    import langevinfit as lf

    start = time.perf_counter()
    engine = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(X, dt=DT))
    engine.infer_force(lf.radial_pairs(KERNELS, cutoff=CUTOFF, box=side))
    return time.perf_counter() - start


def theirs(X, side):
    os.environ["JAX_ENABLE_X64"] = "1"
    import jax.numpy as jnp
    import SFI
    from SFI.bases.pairs import radial_pair_basis

    functions = [
        lambda r: jnp.exp(-(r**2)),
        lambda r: r * jnp.exp(-(r**2)),
        lambda r: jnp.exp(-(r**2) / 2),
    ]
    start = time.perf_counter()
    pairs = radial_pair_basis(
        list(zip(functions, KERNELS, strict=True)), dim=2, box=jnp.full(2, side)
    )
    tracks = SFI.TrajectoryCollection.from_arrays(X=np.unwrap(X, axis=0, period=side), dt=DT)
    engine = SFI.OverdampedLangevinInference(tracks)
    engine.infer_force(pairs.dispatch_pairs(return_as="basis"))
    engine.compute_force_error()
    return time.perf_counter() - start


def lorenz():
    import langevinfit as lf

    force = ["10*(y - x)", "x*(28 - z) - y", "x*y - 8/3*z"]
    lf.simulate(force, dt=0.01, n_frames=10)
    start = time.perf_counter()
    lf.simulate(force, dt=0.01, n_frames=1_000_000, seed=0)
    return time.perf_counter() - start


def main(sfi_python=None):
    ours(*recording(50, 30))  # compiles, if need be
    for particles, repeats in ((1_000, 3), (10_000, 1)):
        seconds = min(ours(*recording(particles, 30)) for _ in range(repeats))
        print(f"{particles:,} particles x 30 frames: {1e6 * seconds / particles / 30:.0f} us each")
    print(f"A million frames of the Lorenz system: {lorenz():.1f} s")
    print(
        f"100 particles x 1,000 frames: {(seconds := ours(*recording(100, 1000))):.1f} s",
        flush=True,
    )
    if sfi_python:
        other = float(subprocess.check_output([sfi_python, __file__, "--sfi"]).split()[-1])
        print(f"SFI: {other:.0f} s, {other / seconds:.0f} times as long")


if __name__ == "__main__":
    if sys.argv[1:] == ["--sfi"]:
        print(theirs(*recording(100, 1000)))
    else:
        main(*sys.argv[1:])
