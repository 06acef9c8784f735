"""How often does PASTIS admit a spurious term? It promises at most a fraction p of fits."""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from random_systems import System

import langevinfit as lf

P, DT, FRAMES, ORDER = 0.05, 0.05, 20_000, 5
TRUE_TERMS = {1, 3}
# The measurement noise, and s in D(x) = D(0) (1 + s x^2).
CONDITIONS = {"clean": (0.0, 0.0), "noisy": (0.2, 0.0), "varying D": (0.0, 1.5)}


def mistakes(condition, eiv, seed):
    """Whether any term is spurious, and whether any is missed."""
    (noise, swell), rng = CONDITIONS[condition], np.random.default_rng([4, seed])
    D = np.array([[0.2 if swell else 0.5]])
    well = System(np.array([[1], [3]]), np.array([[1.0, -1.0]]), D, swell)
    X = well.simulate(np.full(FRAMES, DT), 0.0, rng)[1]
    tracks = lf.Tracks.from_arrays(X + noise * rng.standard_normal(X.shape), dt=DT)
    engine = lf.OverdampedLangevinInference(tracks)
    engine.infer_force(lf.monomials(ORDER), eiv=eiv)
    found = set(engine.sparsify_force(p=P).support)
    return bool(found - TRUE_TERMS), bool(TRUE_TERMS - found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=500)
    parser.add_argument("--skip-trick", action="store_true")
    args, worst = parser.parse_args(), 0.0
    with ProcessPoolExecutor(2) as pool:
        for condition in CONDITIONS:
            one = partial(mistakes, condition, args.skip_trick or "auto")
            spurious, missed = np.mean(list(pool.map(one, range(args.seeds), chunksize=10)), axis=0)
            print(
                f"{condition:12}spurious in {spurious:.1%} of fits, missed in {missed:.1%}",
                flush=True,
            )
            worst = max(worst, spurious)
    return bool(worst > P)


if __name__ == "__main__":
    sys.exit(main())
