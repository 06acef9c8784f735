"""States on simulated molecules: how often one population is split, coverage, and a large fit."""

import argparse
import resource
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from molecules import molecules, stationary

import langevinfit as lf

DT = 0.02


def fitted(D, rates, rng, exposure, noise, points, mean_length, **resources):
    given = {"noise": noise, "points": points, "mean_length": mean_length}
    X = molecules(D, rates, dt=DT, exposure=exposure, **given, rng=rng)
    tracks = lf.Tracks.from_arrays(X, dt=DT, exposure=exposure)
    engine = lf.OverdampedLangevinInference(tracks, **resources or {"threads": 1})
    begun = time.perf_counter()
    engine.infer_force(lf.monomials(0, dim=2))
    return engine, begun


def conditions(rng, D):
    """A random exposure, noise, size and length of the tracks."""
    exposure, noise = DT * rng.choice([0.0, 0.3, 1.0]), np.sqrt(2 * D * DT) * rng.uniform(0.2, 1.5)
    return exposure, noise, int(rng.choice([2000, 5000, 10_000])), rng.uniform(4, 30)


def number_found(seed):
    rng = np.random.default_rng([1, seed])
    return fitted([1.0], None, rng, *conditions(rng, 1.0))[0].infer_states().states.n


def errors(seed):
    """Of two states that switch, in standard errors; and whether each interval covers."""
    rng = np.random.default_rng([2, seed])
    D = np.array([1.0, np.exp(rng.uniform(np.log(8), np.log(60)))]) / 50
    rates = np.exp(rng.uniform(np.log(0.03), np.log(0.3), 2))[:, None] * (1 - np.eye(2)) / DT
    exposure, noise, *size = conditions(rng, D[0])
    fit = fitted(D, rates, rng, exposure, noise, *size)[0].infer_states(2, switching=True)
    states, leaving = fit.states, rates.sum(axis=1)
    pairs = {
        "slow D": (states.D[0], D[0]),
        "fast D": (states.D[1], D[1]),
        "fraction": (states.fractions[0], stationary(rates)[0]),
        "rate to fast": (states.rates[0, 1], leaving[0]),
        "rate to slow": (states.rates[1, 0], leaving[1]),
        "Lambda": (fit.derive("Lambdaxx"), noise**2),
    }
    return {
        name: ((found.value - truth) / found.stderr, found.low <= truth <= found.high)
        for name, (found, truth) in pairs.items()
    }


def splits(seeds, pool):
    counts = Counter(pool.map(number_found, seeds))
    print("States found in one population:", dict(sorted(counts.items())))


def coverage(seeds, pool):
    found = list(pool.map(errors, seeds))
    print(f"{'':14}{'coverage':>10}{'mean z':>8}{'rms z':>8}")
    for name in found[0]:
        z, covered = np.transpose([own[name] for own in found])
        print(f"{name:14}{covered.mean():10.1%}{z.mean():+8.2f}{np.sqrt(np.mean(z**2)):8.2f}")


def large(_seeds, _pool):
    D, rates = [0.02, 0.4, 4.0], np.array([[0, 3, 1], [4, 0, 3], [2, 4, 0]]) / 2
    rng = np.random.default_rng(0)
    fitted(D, rates, rng, DT, 0.02, 2000, 15)[0].infer_states(2)  # compiles
    engine, begun = fitted(D, rates, rng, DT, 0.02, 1_000_000, 15, max_memory_gb=1.0)
    print(engine.infer_states(3, switching=True).states)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{time.perf_counter() - begun:.0f} s, and {peak:.2f} GB at the peak of the process")


def main():
    studies = {study.__name__: study for study in (splits, coverage, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(studies), help=", ".join(studies))
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    with ProcessPoolExecutor(args.workers) as pool:
        for name in args.studies:
            studies[name](range(args.seeds), pool)


if __name__ == "__main__":
    main()
