"""The time that the default search takes, on fitted Lorenz libraries and on 300 random terms."""

import sys
import time

import numpy as np
from random_systems import lorenz

import langevinfit as lf


def timed(name, M, G, limit, must_certify=False):
    lf.search_supports(np.ones(3), np.eye(3) + 0.1)  # loads the kernels
    begun = time.perf_counter()
    result = lf.search_supports(M, G)
    seconds = time.perf_counter() - begun
    print(f"{name:34}{len(M):4} terms{seconds:7.2f} s   {result.method}", flush=True)
    return seconds < limit and (result.method == "exact" or not must_certify)


def main():
    rng, held = np.random.default_rng(0), []
    X = lorenz().simulate(np.full(50_000, 0.005), 0.0, rng)[1]
    engine = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(X, dt=0.005))
    for order, limit in ((2, 1.0), (3, 30.0)):
        root, target = engine.infer_force(lf.monomials(order, 3)).force.least_squares()
        held += [timed(f"Lorenz, order {order}", target @ root, root.T @ root, limit, order == 2)]
    for name, mixing in (("independent", 0.0), ("correlated", 1.0)):
        design = rng.normal(size=(2000, 300)) @ (np.eye(300) + mixing * rng.normal(size=(300, 300)))
        y = design[:, :20] @ rng.normal(size=20) + rng.normal(size=2000)
        held += [timed(f"20 true terms, {name}", y @ design, design.T @ design, 30.0)]
    return not all(held)


if __name__ == "__main__":
    sys.exit(main())
