"""How often the diagnostics raise a false alarm, and name a planted fault, on simulated data.

python benchmarks/diagnostics.py [seeds] [first seed]
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import langevinfit as lf

DT, FRAMES, TRACKS, NOISE = 0.05, 500, 10, 0.05


def record(rng, force, D=0.5, shape=(FRAMES, TRACKS), **options):
    """Tracks from the product's simulator, which its own tests hold to exact laws."""
    frames, count = shape
    options = {"dt": DT, "n_frames": frames, "n_tracks": count, "burn_in": 100} | options
    return lf.simulate(force, D=D, seed=rng, **options)


def trap(rng):
    return record(rng, "-x").degrade(noise=NOISE, seed=rng), lf.monomials(1)


def well(rng):
    return record(rng, "x - x^3").degrade(noise=0.15, loss=0.1, seed=rng), lf.monomials(3)


def blurred(rng):
    tracks = record(rng, ["-x + 0.5*y", "-0.5*x - 2*y"], exposure=DT)
    return tracks.degrade(noise=NOISE, seed=rng), lf.monomials(1, 2)


def short(rng):
    return record(rng, "-x", shape=(10, 500)).degrade(noise=NOISE, seed=rng), lf.monomials(1)


def spring(rng):
    tracks = record(rng, "-x - 0.5*v", dt=0.2, dynamics="underdamped")
    return tracks.degrade(noise=0.02, seed=rng), lf.monomials(1, velocity=True)


def inertia(rng):
    tracks = record(rng, "-5*x - 5*v", D=12.5, dynamics="underdamped")
    return tracks.degrade(noise=0.01, seed=rng), lf.monomials(1)


def cubic(rng):
    return record(rng, "x - x^3").degrade(noise=NOISE, seed=rng), lf.monomials(1)


def varying(rng):
    return record(rng, "-x", D="0.4 + 0.2*x^2").degrade(noise=NOISE, seed=rng), lf.monomials(1)


def populations(rng):
    groups = [record(rng, "-x", D, (FRAMES, TRACKS // 2)) for D in (0.4, 0.6)]
    return lf.Tracks.concat(groups).degrade(noise=NOISE, seed=rng), lf.monomials(1)


def drift(rng):
    """The trap moves by two of its widths during the recording."""
    return record(rng, "-(x - 0.056*t)").degrade(noise=NOISE, seed=rng), lf.monomials(1)


SOUND = (trap, well, blurred, short, spring)
PLANTED = {
    inertia: "inertia",
    cubic: "missing term",
    varying: "varying D",
    populations: "populations",
    drift: "drift",
}


def causes(case, seed):
    tracks, basis = case(np.random.default_rng(seed))
    engine = lf.UnderdampedLangevinInference if case is spring else lf.OverdampedLangevinInference
    return engine(tracks).infer_force(basis).diagnose().causes


def main(count=100, first=1000):
    print("| Case | Any finding | The planted cause, first | Other findings |\n|---|---|---|---|")
    with ProcessPoolExecutor() as pool:
        for case in (*SOUND, *PLANTED):
            found = list(pool.map(partial(causes, case), range(first, first + count)))
            alarms, cause = np.mean([bool(each) for each in found]), PLANTED.get(case)
            named = f"{np.mean([each[:1] == (cause,) for each in found]):.0%}" if cause else ""
            others = [name for each in found for name in each if name != cause]
            listed = ", ".join(f"{others.count(name)} {name}" for name in sorted(set(others)))
            print(f"| {case.__name__} | {alarms:.0%} | {named} | {listed} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
