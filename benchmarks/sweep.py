"""Do the default fit's 95% intervals cover, over random systems and mixtures of conditions?"""

import argparse
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from trials import random_trial

import langevinfit as lf

ESTIMATES = ("theta", "D", "Lambda")
LEAST, MOST = 0.91, 0.98  # coverage; intervals that span unknown exposures may cover more
FAILING, MISLED = 0.002, 0.005  # the most, as shares of the systems
FAR = 4.0  # standard errors


def measure(seed):
    """Each estimate's error in standard errors, or the reason why there is no fit."""
    trial = random_trial(seed)
    result, begun = {"seed": seed, "conditions": trial.conditions}, time.process_time()
    tracks = lf.Tracks.concat([lf.Tracks.from_arrays(**arrays) for arrays in trial.datasets])
    inertia, d = trial.system.inertia, tracks.dim
    kind = lf.UnderdampedLangevinInference if inertia else lf.OverdampedLangevinInference
    basis = lf.monomials(3, d, inertia)
    try:
        fit = kind(tracks, threads=1).infer_force(basis)
    except (lf.ConvergenceError, lf.InputError) as error:
        return result | {"failure": str(error)}

    design = basis(trial.states[:, :d], trial.states[:, d:] if inertia else None)
    force = trial.system.force(trial.states)
    truth = np.linalg.lstsq(design.reshape(force.size, -1), force.ravel())[0]
    upper, z = np.triu_indices(d), (fit.theta - truth) / fit.stderr
    noise = upper if fit.error_scale is None else ([0], [0])  # one factor gives every entry
    result |= {
        "theta": z,
        "chi2": z @ np.linalg.solve(fit.covariance / np.outer(fit.stderr, fit.stderr), z) / len(z),
        "D": (fit.D - trial.D)[upper] / fit.D_stderr[upper],
        "Lambda": (fit.Lambda - trial.Lambda)[noise] / fit.Lambda_stderr[noise],
        "codes": fit.codes,
        "seconds": time.process_time() - begun,
    }
    result["worst"] = max(np.abs(result[key]).max() for key in ESTIMATES)
    result["misled"] = result["worst"] > FAR and not fit.diagnose().findings
    return result


def coverage(results, key):
    """Each system counts once, however many terms it has."""
    return np.mean([np.mean(np.abs(r[key]) < 1.96) for r in results] or [np.nan])


def describe(result):
    conditions = result["conditions"].items()
    words = [k if isinstance(v, bool | np.bool_) else f"{k}={v:.3g}" for k, v in conditions if v]
    return f"seed {result['seed']}: {', '.join(words)}"


def report(results):
    """Print the tables, and say whether everything holds."""
    fitted = [r for r in results if "failure" not in r]
    names = [k for k, v in results[0]["conditions"].items() if isinstance(v, bool | np.bool_)]
    groups = {"all": fitted} | {k: [r for r in fitted if r["conditions"][k]] for k in names}
    columns, holds = "".join(f"{key:>8}" for key in ESTIMATES), True
    print(f"{'':26}{'all of the row':>32}{'those with a known exposure':>32}")
    print(f"{'':26}{'systems':>8}{columns}{'systems':>8}{columns}")
    for name, group in groups.items():
        known = [r for r in group if not r["conditions"]["unknown exposure"]]
        shares = np.array([[coverage(own, key) for key in ESTIMATES] for own in (group, known)])
        short = np.any(shares[0] < LEAST) or np.any(shares[1] > MOST)
        every, told = ("".join(f"{share:8.1%}" for share in row) for row in shares)
        print(f"{name:26}{len(group):8}{every}{len(known):8}{told}{'  short' * bool(short)}")
        holds &= not short

    misled, failed = [r for r in fitted if r["misled"]], [r for r in results if "failure" in r]
    print(f"\nOff by over {FAR:g} standard errors with no finding: {len(misled)}")
    for r in misled:
        print(*(f"{key} {np.abs(r[key]).max():.1f}," for key in ESTIMATES), describe(r))
    print(f"\nNo fit: {len(failed)}")
    for r in failed:
        print(f"{describe(r)}\n    {r['failure']}")
    slowest = max(fitted, key=lambda r: r["seconds"])
    print(f"\nSlowest: {slowest['seconds']:.1f} s; {describe(slowest)}")
    return holds and len(misled) <= MISLED * len(results) and len(failed) <= FAILING * len(results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    with ProcessPoolExecutor(args.workers) as pool:
        return not report(list(pool.map(measure, range(args.first, args.first + args.systems))))


if __name__ == "__main__":
    sys.exit(main())
