"""Exact recovery of the true terms against duration, on the two systems of Gerardos and Ronceray
(2025), "Principled model selection for stochastic dynamics". Needs PySINDy, for comparison.

PySINDy is given every advantage: forward differences, which suit Ito noise, and the threshold and
normalisation that turn out best at each duration, judged with the true terms in hand.
"""

import argparse
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product

import numpy as np
import pysindy
from random_systems import System, lorenz

import langevinfit as lf
from langevinfit.terms.functions.polynomial import powers_up_to

# Without JAX, PySINDy leaves a placeholder of that name, on which SciPy trips.
if not hasattr(sys.modules.get("jax"), "Array"):
    sys.modules.pop("jax", None)

THRESHOLDS = np.geomspace(0.02, 30, 40)


def linear(rng):
    """A new stable matrix for each seed."""
    while True:
        A, places = -np.eye(10), np.flatnonzero(~np.eye(10, dtype=bool))
        A.flat[rng.choice(places, 9, replace=False)] = rng.choice([-1, 1], 9)
        if np.linalg.eigvals(A).real.max() < -0.01:
            return System(np.eye(10, dtype=int), A, 100 * np.eye(10), 0.0)


# The system, the library's order, the time step and the durations. The paper has 0.9 at the last.
STUDIES = {"lorenz": (lorenz, 2, 0.005, (70, 140, 270)), "linear": (linear, 1, 0.01, (40, 80, 130))}


def trial(name, duration, seed):
    """Whether langevinfit recovers the terms, and whether PySINDy does with each setting."""
    (make, order, dt, _), rng = STUDIES[name], np.random.default_rng([5, seed])
    system = make(rng)
    X = system.simulate(np.full(round(duration / dt), dt), 0.0, rng)[1]
    basis, d = lf.monomials(order, X.shape[1]), X.shape[1]
    present = {
        (a, tuple(system.powers[m])) for a, m in zip(*np.nonzero(system.weights), strict=True)
    }
    terms = product(range(d), powers_up_to(order, d))
    truth = np.array([term in present for term in terms])

    engine = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(X, dt=dt))
    engine.infer_force(basis)
    fit = engine.sparsify_force(p=1e-3)

    rivals = [np.array_equal(found, truth) for found in thresholded(basis, X, dt)]
    return [fit.support == np.flatnonzero(truth).tolist(), fit.selection.certified, *rivals]


def thresholded(basis, X, dt):
    """The terms that PySINDy keeps at each threshold, with raw and then with normalised terms."""
    design = basis[: len(basis) // X.shape[1]](X[:-1])[:, 0]
    warnings.simplefilter("ignore")  # of thresholds that remove every term
    for scale in (1.0, np.sqrt(np.mean(design**2, axis=0))):
        # The same least squares in a few rows.
        rows, triangle = np.linalg.qr(design / scale)
        slope = rows.T @ np.diff(X, axis=0) / dt
        for threshold in THRESHOLDS:
            yield pysindy.STLSQ(threshold=threshold).fit(triangle, slope).coef_.ravel() != 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(STUDIES))
    parser.add_argument("--seeds", type=int, default=20)
    args, short = parser.parse_args(), False
    print(
        f"{'':8}{'duration':>9}{'langevinfit':>13}{'certified':>11}{'PySINDy':>9}{'threshold':>11}"
    )
    with ProcessPoolExecutor(2) as pool:
        for name in args.names:
            for duration in STUDIES[name][3]:
                runs = list(pool.map(partial(trial, name, duration), range(args.seeds)))
                ours, certified, *rivals = np.mean(runs, axis=0)
                best = THRESHOLDS[np.argmax(rivals) % len(THRESHOLDS)]
                row = f"{name:8}{duration:9}{ours:13.2f}{certified:11.2f}{max(rivals):9.2f}"
                print(f"{row}{best:11.2f}", flush=True)
            short |= ours < 0.9
    return bool(short)


if __name__ == "__main__":
    sys.exit(main())
