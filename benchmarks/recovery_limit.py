"""The exact recovery that PASTIS can reach on the Lorenz system, whatever the estimator.

The ideal estimator is told the true D and every random kick, so it has all of the information in
the path. The seeds are those of recovery.py.
"""

import argparse

import numpy as np
from random_systems import lorenz

import langevinfit as lf

DT, DURATIONS = 0.005, (270, 340)
TRUE_TERMS = {1, 2, 11, 12, 16, 23, 25}


def chosen(system, X):
    force, design = system.force(X), lf.monomials(2, 3)[:10](X[:-1])[:, 0]
    # Heun's rule separates the kicks from the drift, which is then put back without that rule.
    steps = np.diff(X, axis=0) - DT * np.diff(force, axis=0) / 2
    M, G = steps.T @ design, np.kron(np.eye(3), design.T @ design * DT)
    scale = 2 * system.D[0, 0]
    return set(lf.search_supports(M.ravel() / scale, G / scale).select_by_ic("PASTIS")[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=300)
    system, seeds, found = lorenz(), parser.parse_args().seeds, []
    for seed in range(seeds):
        steps = np.full(round(max(DURATIONS) / DT), DT)
        X = system.simulate(steps, 0.0, np.random.default_rng([5, seed]))[1]
        found.append([chosen(system, X[: round(duration / DT)]) for duration in DURATIONS])
    for duration, supports in zip(DURATIONS, zip(*found, strict=True), strict=True):
        exact = [support == TRUE_TERMS for support in supports]
        swapped = np.mean([len(support) == len(TRUE_TERMS) for support in supports]) - np.mean(
            exact
        )
        print(
            f"duration {duration}: exact in {np.mean(exact):.3f} ({np.mean(exact[:20]):.2f} of the "
            f"first 20); a term swapped for a look-alike in {swapped:.3f}"
        )


if __name__ == "__main__":
    main()
