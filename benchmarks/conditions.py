"""Comparisons of simulated conditions: false alarms, coverage, width and power."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from scipy.special import ndtri, stdtrit

import langevinfit as lf

Z = ndtri(0.975)
STIFFNESS, DT = 50.0, 0.01  # in kT / um^2, and in s


def bead(rng, D, scatter, frames):
    """A bead whose stiffness and drag each differ from its condition's. Sampled exactly."""
    stiffness, D = np.array([STIFFNESS, D]) * rng.lognormal(0, scatter, 2)
    kept, path = np.exp(-stiffness * D * DT), rng.standard_normal(frames) / np.sqrt(stiffness)
    for i in range(1, frames):
        path[i] = kept * path[i - 1] + np.sqrt(1 - kept**2) * path[i]
    return lf.Tracks.from_arrays(path + 0.02 * rng.standard_normal(frames), dt=DT)


def fitted(tracks):
    return lf.OverdampedLangevinInference(tracks, threads=1).infer_force("-k*(x - c)")


def trap_trial(files, scatter, seed):
    """Equal stiffness, and twice the viscosity."""
    rng = np.random.default_rng([files, seed])
    groups = {
        name: [bead(rng, D, scatter, 2000) for _ in range(files)]
        for name, D in (("water", 0.4), ("syrup", 0.2))
    }
    found = lf.compare_conditions(groups, ["stiffness", "D"], fit=fitted)
    (mean, variance), (other, more) = map(fixed_effect, found.files["stiffness"].values())
    return (
        found.different["stiffness"]["syrup"],
        abs(mean - other) > Z * np.sqrt(variance + more),
        np.mean([covers(own, STIFFNESS) for own in found.values["stiffness"].values()]),
        found.different["D"]["syrup"],
        covers(found.ratios["D"]["syrup"], 0.5),
    )


def fixed_effect(files):
    """The inverse-variance mean and its variance, which ignore the scatter between files."""
    values, errors = np.transpose([(own.value, own.stderr) for own in files.values()])
    return np.average(values, weights=errors**-2), 1 / np.sum(errors**-2)


def covers(number, truth):
    return bool(number.low <= truth <= number.high)


def traps(args, pool):
    print(f"Fitted beads, {args.seeds} seeds. Equal stiffness, and twice the viscosity.")
    heads = "stiffness differs", "if scatter ignored", "stiffness covered", "D differs"
    print(f"{'files':>5}{'scatter':>8}", *(f"{own:>19}" for own in (*heads, "D ratio covered")))
    found = [*pool.map(partial(trap_trial, args.files, args.scatter), range(args.seeds))]
    print(f"{args.files:5}{args.scatter:8.0%}", *(f"{own:19.1%}" for own in np.mean(found, axis=0)))


# The number of files in each group, each group's scatter, and how the files' own errors differ.
CASES = [
    *(((n, n), (tau, tau), "equal") for n in (2, 3, 5, 10) for tau in (0.0, 0.1, 0.5)),
    *((sizes, (0.3, 0.05), "equal") for sizes in ((2, 10), (3, 10), (10, 3), (3, 3))),
    ((1, 5), (0.3, 0.3), "equal"),
    *(((n, n), (tau, tau), "tenfold") for n in (3, 10) for tau in (0.0, 0.3)),
    ((5, 5), (0.1, 0.1), "one bad"),
    *(((n, n), (0.0, 0.0), "follow") for n in (10, 40)),
    ((3, 3, 3, 3), (0.3,) * 4, "equal"),
]


def own_errors(rng, n, kind):
    if kind == "tenfold":
        return 0.1 * 10 ** rng.uniform(-0.5, 0.5, n)
    return np.append(np.full(n - 1, 0.1), 3.0 if kind == "one bad" else 0.1)


def estimates(rng, centre, tau, errors, kind, positive):
    """Estimates as fits would give them. Errors that "follow" grow with the estimate."""
    values = centre + rng.normal(0, np.hypot(tau, errors))
    if kind == "follow":
        errors = errors * np.exp(values - centre)
    parts = zip(values, errors, values - Z * errors, values + Z * errors, strict=True)
    if positive:
        parts = ((np.exp(v), e * np.exp(v), np.exp(low), np.exp(high)) for v, e, low, high in parts)
    return [lf.Derived(*own, 0.95) for own in parts]


def estimate_trial(case, positive, seed):
    """The second comparison has a shift that the ideal test finds 80% of the time.

    The ideal knows the files' relative variances, and so has the best weights and an exact t.
    """
    (sizes, taus, kind), rng = case, np.random.default_rng([positive, seed])
    errors = [own_errors(rng, n, kind) for n in sizes]
    variances = [1 / np.sum(1 / (tau**2 + own**2)) for tau, own in zip(taus, errors, strict=True)]
    tail, freedom = 0.025 / (len(sizes) - 1), sizes[0] + sizes[1] - 2
    error = np.sqrt(variances[0] + variances[1])
    ideal = stdtrit(freedom, 1 - tail) * error

    def compared(shift):
        centres = 0.5 + shift * (np.arange(len(sizes)) == 1)
        groups = {
            str(i): estimates(rng, *own, kind, positive)
            for i, own in enumerate(zip(centres, taus, errors, strict=True))
        }
        truths = np.exp(centres) if positive else centres
        return lf.compare_conditions(groups, {"q": lambda number: number}), truths

    same, _ = compared(0.0)
    found, truths = compared(ideal + stdtrit(freedom, 0.8) * error)
    return (
        any(same.different["q"].values()),
        covers(found.values["q"]["0"], truths[0]),
        covers(found.differences["q"]["1"], truths[1] - truths[0]),
        covers(found.ratios["q"]["1"], truths[1] / truths[0]),
        found.different["q"]["1"],
        (same.differences["q"]["1"].high - same.differences["q"]["1"].low) / (2 * ideal),
    )


def synthetic(args, pool):
    heads = "alarms", "value", "difference", "ratio", "power", "width"
    for positive in (False, True):
        print(f"\n{'Log-normal' if positive else 'Normal'} estimates, {args.trials} trials each.")
        print(f"{'files':14}{'scatter':12}{'errors':9}", *(f"{own:>10}" for own in heads))
        for case in CASES:
            trial = partial(estimate_trial, case, positive)
            found = np.array([*pool.map(trial, range(args.trials), chunksize=50)], float)
            cells = [f"{own:10.1%}" for own in found[:, :-1].mean(axis=0)]
            width = "" if positive else f"{np.median(found[:, -1]):10.2f}"
            print(f"{case[0]!s:14}{case[1][:2]!s:12}{case[2]:9}", *cells, width, flush=True)


def main():
    studies = {study.__name__: study for study in (traps, synthetic)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(studies), help=", ".join(studies))
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--files", type=int, default=3, help="beads in each group")
    parser.add_argument("--scatter", type=float, default=0.2, help="between those beads")
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    with ProcessPoolExecutor(args.workers) as pool:
        for name in args.studies:
            studies[name](args, pool)


if __name__ == "__main__":
    main()
