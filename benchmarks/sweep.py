"""Do the default fit's 95% intervals cover, over random systems and mixtures of conditions?"""

import argparse
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from random_systems import random_trial

import langevinfit as lf

COVERAGE = (0.92, 0.98)


def measure(seed):
    """Each estimate's error in standard errors, or the reason why there is no fit."""
    trial, begun = random_trial(seed), time.perf_counter()
    result = {"seed": seed, "conditions": trial.conditions}
    tracks, inertia = lf.Tracks.from_arrays(**trial.arrays), trial.system.inertia
    kind = lf.UnderdampedLangevinInference if inertia else lf.OverdampedLangevinInference
    basis, d = lf.monomials(3, tracks.dim, inertia), tracks.dim
    try:
        fit = kind(tracks).infer_force(basis)
    except (lf.ConvergenceError, lf.InputError) as error:
        return result | {"failure": str(error)}

    design = basis(trial.states[:, :d], trial.states[:, d:] if inertia else None)
    force = trial.system.force(trial.states)
    truth = np.linalg.lstsq(design.reshape(force.size, -1), force.ravel())[0]
    upper, z = np.triu_indices(d), (fit.theta - truth) / fit.stderr
    result |= {
        "theta": z,
        "chi2": z @ np.linalg.solve(fit.covariance / np.outer(fit.stderr, fit.stderr), z) / len(z),
        "D": ((fit.D - trial.D) / fit.D_stderr)[upper],
        "seconds": time.perf_counter() - begun,
    }
    # Blur of an unknown exposure cannot be told from less noise.
    if not trial.conditions["unknown exposure"]:
        result["Lambda"] = (fit.Lambda - trial.Lambda)[upper][
            : 1 if fit.error_scale is not None else None
        ]
        result["Lambda"] /= fit.Lambda_stderr[upper][: len(result["Lambda"])]
    return result


def coverage(results, key):
    """Each system counts once, however many terms it has."""
    return np.mean([np.mean(np.abs(r[key]) < 1.96) for r in results if key in r] or [np.nan])


def describe(result):
    conditions = result["conditions"].items()
    words = [k if isinstance(v, bool | np.bool_) else f"{k}={v:.3g}" for k, v in conditions if v]
    return f"seed {result['seed']}: {', '.join(words)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", type=int, default=300)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    with ProcessPoolExecutor(args.workers) as pool:
        results = list(pool.map(measure, range(args.first, args.first + args.systems)))

    fitted = [r for r in results if "failure" not in r]
    names = [k for k, v in results[0]["conditions"].items() if isinstance(v, bool | np.bool_)]
    groups = {"all": fitted} | {k: [r for r in fitted if r["conditions"][k]] for k in names}
    print(f"{'':18}{'systems':>8}{'theta':>8}{'D':>8}{'Lambda':>8}{'chi2/term':>11}")
    for name, group in groups.items():
        covered = "".join(f"{coverage(group, key):8.1%}" for key in ("theta", "D", "Lambda"))
        print(f"{name:18}{len(group):8}{covered}{np.mean([r['chi2'] for r in group]):11.2f}")
    print("\nWorst fits:")
    for r in sorted(fitted, key=lambda r: -max(r["chi2"], np.mean(r["D"] ** 2) / 3))[:8]:
        print(f"chi2/term {r['chi2']:.1f}, D off by {r['D'][0]:+.1f} errors; {describe(r)}")
    slowest = max(fitted, key=lambda r: r["seconds"])
    print(f"Slowest: {slowest['seconds']:.1f} s; {describe(slowest)}")
    for r in results:
        if "failure" in r:
            print(f"No fit for {describe(r)}\n    {r['failure']}")
    covers = all(
        COVERAGE[0] <= coverage(fitted, k) <= COVERAGE[1] for k in ("theta", "D", "Lambda")
    )
    return not covers or len(fitted) < len(results)


if __name__ == "__main__":
    sys.exit(main())
