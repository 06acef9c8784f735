"""After a selection, is the stated error the real one, and does the band cover the truth?

For simulated recordings from scant to plentiful, it prints the share of fits that have exactly the
true terms; the real squared error over the stated one, and the coverage of the 95% band, each also
for errors that take the terms as given; the median width of the band over that narrower one; and
the share of wrong and of right choices whose terms are called unsettled.
"""

import argparse
import sys

import numpy as np
from random_systems import System, lorenz, random_system

import langevinfit as lf


def simple(powers, weights, swell=0.0):
    return lambda _: System(np.array(powers), np.array([weights], float), np.eye(1) / 2, swell)


def chain(_):
    """Six coordinates, each trapped and pulled by the next."""
    return System(np.eye(6, dtype=int), 0.7 * np.eye(6, k=1) - np.eye(6), np.eye(6) / 2, 0.0)


def dense(rng):
    """Sixteen terms of all sizes."""
    return random_system(rng, 2, False, False)


# The system, the library's order, the time step, the noise and the numbers of frames.
STUDIES = {
    "well": (simple([[1], [3]], [1, -1]), 5, 0.1, 0.1, (400, 1000, 3000, 30_000)),
    "trap": (simple([[1]], [-1]), 3, 0.1, 0.1, (300, 1000, 10_000)),
    "oscillator": (
        simple([[1, 0], [0, 1], [2, 1]], [-1, 1, -1]),
        3,
        0.1,
        0.01,
        (400, 1500, 15_000),
    ),
    "dense": (dense, 3, 0.05, 0.05, (2000, 20_000)),
    "lorenz": (lorenz, 2, 0.005, 0.0, (1000, 10_000)),
    "chain": (chain, 2, 0.05, 0.0, (2000, 20_000)),
    "varying D": (simple([[1]], [-2], swell=0.6), 4, 0.02, 0.0, (1500, 5000, 30_000)),
}


def trial(name, frames, seed):
    (make, order, dt, noise, _), rng = STUDIES[name], np.random.default_rng([6, frames, seed])
    system = make(rng)
    states, X = system.simulate(np.full(frames, dt), 0.0, rng)
    tracks = lf.Tracks.from_arrays(X + noise * rng.standard_normal(X.shape), dt=dt, exposure=0)
    kind = lf.UnderdampedLangevinInference if system.inertia else lf.OverdampedLangevinInference
    engine, states, d = kind(tracks), states[:: frames // 200], X.shape[1]
    x, v = states[:, :d], states[:, d:] if system.inertia else None
    if system.swell:
        engine.infer_force("-k*x")
        engine.infer_diffusion(lf.monomials(order, rank="scalar"))
        function, truth = engine.sparsify_diffusion().diffusion, (1 + system.swell * x**2) / 2
    else:
        engine.infer_force(lf.monomials(order, d, system.inertia))
        function, truth = engine.sparsify_force().force, system.force(states)
    made, miss = function.selection, function(x, v).ravel() - truth.ravel()
    design = made.library(x, v).reshape(truth.size, -1)
    present = np.abs(np.linalg.lstsq(design, truth.ravel())[0]) > 1e-6
    design = design[:, function.support]
    given = np.sqrt(np.sum(design @ function.covariance * design, axis=1))
    errors = function.error(x, v).ravel(), given
    return (
        np.mean(miss**2),
        *(np.mean(error**2) for error in errors),
        *(np.mean(np.abs(miss) <= 1.96 * error) for error in errors),
        function.support == np.flatnonzero(present).tolist(),
        bool(made.unsettled),
    )


def share(flags):
    return f"{flags.sum():.0f}/{len(flags)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(STUDIES))
    parser.add_argument("--seeds", type=int, default=40)
    args, short = parser.parse_args(), False
    print(f"{'frames':>18} exact  real/stated (given)  covers (given)  width  wrong  right refused")
    for name in args.names:
        for frames in STUDIES[name][-1]:
            runs = []
            for seed in range(args.seeds):
                try:
                    runs.append(trial(name, frames, seed))
                except (lf.ConvergenceError, lf.NotIdentifiableError):
                    continue
            real, stated, given, covers, narrow, exact, unsettled = np.array(runs, float).T
            with np.errstate(divide="ignore"):  # if no term is kept
                ratio, old = real.sum() / stated.sum(), real.sum() / given.sum()
                width = np.sqrt(np.median(stated / given))
            print(
                f"{name:11}{frames:7}{exact.mean():6.0%}{ratio:13.2f}{old:8.1f}{covers.mean():8.0%}"
                f"{narrow.mean():8.0%}{width:7.2f}{share(unsettled[exact == 0]):>7}"
                f"{share(unsettled[exact == 1]):>7}{args.seeds - len(runs):8}",
                flush=True,
            )
            short |= not 1 / 4 < ratio < 2  # the stated error is from 0.7 to 2 times the real one
    return bool(short)


if __name__ == "__main__":
    sys.exit(main())
