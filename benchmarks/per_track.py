"""Bias and coverage of parameters that differ by track, on simulated tracks.

python benchmarks/per_track.py [SEEDS [FIRST SEED [CASE ...]]]

For each number it prints the mean estimate, the mean and the standard deviation of the error in
standard errors, and the share of 95% intervals that cover the truth.
"""

import sys
import time

import numpy as np

import langevinfit as lf

CASES = {}
TETHER = lf.formula("-k*(x - c)", per_track="c")
OWN_D = lf.formula("exp(g)", per_track="g")


def case(make):
    CASES[make.__name__] = make
    return make


def paths(force, D, x, frames, dt, rng, v=None, blur=False, fine=20):
    """Heun's steps from x, and with inertia from v, which are (tracks, d). Each frame is the last
    position, or with `blur` the mean since the frame before."""
    h, seen = dt / fine, []
    for _ in range(frames):
        mean = x / 2
        for _ in range(fine * (blur or bool(seen))):
            kick = np.sqrt(2 * D * h) * rng.standard_normal(x.shape)
            if v is None:
                x = x + (force(x) + force(x + force(x) * h + kick)) * h / 2 + kick
            else:
                ahead = v + force(x, v) * h + kick
                x, v = (
                    x + (v + ahead) * h / 2,
                    v + (force(x, v) + force(x + v * h, ahead)) * h / 2 + kick,
                )
            mean = mean + x
        seen.append((mean - x / 2) / fine if blur else x)
    return np.array(seen)


def engine(X, dt, noise, rng, inertia=False, exposure=0, **keywords):
    X = X + noise * rng.standard_normal(X.shape)
    kind = lf.UnderdampedLangevinInference if inertia else lf.OverdampedLangevinInference
    return kind(lf.Tracks.from_arrays(X, dt=dt, exposure=exposure, **keywords))


def tethers(rng, count, frames, spread, dt=0.5, noise=0.1, away=None):
    """They start in equilibrium, or so far `away` from their centres."""
    c = 3 + spread * rng.standard_normal((count, 1))
    x = c + (rng.standard_normal(c.shape) if away is None else away(c))
    fit = engine(paths(lambda x: c - x, 1, x, frames, dt, rng), dt, noise, rng).infer_force(TETHER)
    return fit, {"k": 1, "c": 3, "spread_c": spread, "D": 1, "Lambda": noise**2}


@case
def six_frames(rng):
    return tethers(rng, 600, 6, 10)


@case
def four_frames(rng):
    return tethers(rng, 600, 4, 10)


@case
def eight_frames(rng):
    return tethers(rng, 600, 8, 10)


@case
def six_noisy_frames(rng):
    return tethers(rng, 600, 6, 10, noise=0.3)


@case
def far_apart(rng):
    return tethers(rng, 100, 20, 100)


@case
def no_spread(rng):
    return tethers(rng, 100, 20, 0)


@case
def five_tracks(rng):
    return tethers(rng, 5, 300, 2)


@case
def noisy_tethers(rng):
    return tethers(rng, 500, 15, 3, dt=0.3, noise=0.7)


@case
def released_together(rng):
    return tethers(rng, 300, 8, 2, noise=0.3, away=lambda c: -c)


@case
def pulled_aside(rng):
    return tethers(rng, 300, 8, 10, noise=0.3, away=lambda c: 3 + 0 * c)


@case
def own_offsets(rng):
    c = 500 + 100 * rng.standard_normal((300, 1))
    X = paths(lambda x: c - x, 1, c + rng.standard_normal(c.shape), 15, 0.3, rng)
    fit = engine(X, 0.3, 0.4, rng).infer_force(lf.formula("f - k*x", per_track="f"))
    return fit, {"k": 1, "f": 500, "spread_f": 100, "D": 1}


@case
def no_trap(rng):
    X = paths(np.zeros_like, 1, rng.uniform(0, 100, (200, 1)), 15, 1, rng)
    return engine(X, 1, 0.3, rng).infer_force(TETHER), {"k": 0, "D": 1}


@case
def own_stiffness(rng):
    k = np.exp(0.4 * rng.standard_normal((300, 1)))
    X = paths(lambda x: -k * x, 1, rng.standard_normal(k.shape) / k**0.5, 12, 0.3, rng)
    fit = engine(X, 0.3, 0.1, rng).infer_force(lf.formula("-exp(a)*x", per_track="a"))
    return fit, {"a": 0, "spread_a": 0.4, "D": 1}


@case
def quartic_wells(rng):
    c = 30 * rng.standard_normal((60, 1))
    X = paths(lambda x: (c - x) ** 3, 0.5, c, 60, 0.1, rng)[20:]
    fit = engine(X, 0.1, 0.05, rng).infer_force(lf.potential("b*(x - c)^4/4", per_track="c"))
    return fit, {"b": 1, "spread_c": 30, "D": 0.5}


@case
def ringing_springs(rng):
    c = 20 * rng.standard_normal((80, 1))
    X = paths(lambda x, v: 9 * (c - x) - v, 1, c, 40, 0.4, rng, v=0 * c, fine=40)[15:]
    force = lf.formula("-k*(x - c) - g*v", per_track="c")
    fit = engine(X, 0.4, 0.02, rng, inertia=True).infer_force(force)
    return fit, {"k": 9, "g": 1, "spread_c": 20, "D": 1}


@case
def own_speeds(rng):
    u = 2 + rng.standard_normal((200, 1))
    X = paths(lambda x, v: u - v, 1, 0 * u, 14, 0.3, rng, v=u + rng.standard_normal(u.shape))
    force = lf.formula("-g*(v - u)", per_track="u")
    return engine(X, 0.3, 0.02, rng, inertia=True).infer_force(force), {
        "g": 1,
        "u": 2,
        "spread_u": 1,
        "D": 1,
    }


def walkers(rng, count, frames, spread, noise, blur=False, exposure=0, cut=False):
    g = spread * rng.standard_normal((count, 1))
    X = paths(np.zeros_like, np.exp(g), rng.uniform(0, 100, (count, 2)), frames, 1, rng, blur=blur)
    if cut:  # the fast ones leave sooner
        X[np.arange(frames)[:, None] > rng.geometric(1 / (1 + 4 * np.exp(-g[:, 0] / 2)))] = np.nan
    found = engine(X, 1, noise, rng, exposure=exposure)
    found.infer_force(lf.monomials(0, dim=2))
    truth = {"g": 0, "spread_g": spread, "Dxx": np.exp(spread**2 / 2), "Lambdaxx": noise**2}
    if cut:  # D is a mean over the steps, of which the slow tracks then have more
        del truth["Dxx"]
    return found.infer_diffusion(OWN_D), truth


@case
def three_frames(rng):
    return walkers(rng, 1000, 3, 1, 0.3)


@case
def one_D(rng):
    return walkers(rng, 200, 10, 0, 0.3)


@case
def wide_and_cut_short(rng):
    return walkers(rng, 600, 30, 1.5, 0.3, blur=True, exposure=1, cut=True)


@case
def unknown_blur(rng):
    return walkers(rng, 300, 12, 1, 0.8, blur=True, exposure=None)


@case
def unknown_sharp(rng):
    return walkers(rng, 300, 12, 1, 0.5, exposure=None)


@case
def own_temperatures(rng):
    D = np.exp(0.6 * rng.standard_normal((200, 1)))
    X = paths(lambda x, v: -v, D, 0 * D, 15, 0.3, rng, v=D**0.5 * rng.standard_normal(D.shape))
    (found := engine(X, 0.3, 0.02, rng, inertia=True)).infer_force("-b*v")
    return found.infer_diffusion(OWN_D), {"b": 1, "g": 0, "spread_g": 0.6}


@case
def centres_and_D(rng):
    c, D = 10 * rng.standard_normal((150, 1)), np.exp(0.6 * rng.standard_normal((150, 1)))
    X = paths(lambda x: c - x, D, c + D**0.5 * rng.standard_normal(c.shape), 20, 0.3, rng)
    (found := engine(X, 0.3, 0.1, rng)).infer_force(TETHER)
    return found.infer_diffusion(OWN_D), {"k": 1, "spread_c": 10, "g": 0, "spread_g": 0.6}


def study(name, seeds):
    rows, failures, alarms, spent = {}, [], [], 0.0
    for seed in seeds:
        start = time.process_time()
        try:
            fit, truth = CASES[name](np.random.default_rng(seed))
        except (lf.InputError, lf.ConvergenceError) as error:
            failures.append(f"{seed}: {error}")
            continue
        spent += time.process_time() - start
        alarms += [] if (found := fit.diagnose()).passed else [found.causes + found.warnings]
        for key, value in truth.items():
            own = fit.spread[key[7:]] if key.startswith("spread_") else fit.derive(key)
            row = own.value, (own.value - value) / own.stderr, own.low <= value <= own.high
            rows.setdefault((key, value), []).append(row)
    print(f"{name}: {spent / len(seeds):.1f} s a fit; alarms {alarms}; failures {failures}")
    for (key, value), own in rows.items():
        estimate, z, covered = np.transpose(own)
        said = f"{estimate.mean():8.4g} for {value:<7.4g} z {z.mean():+.2f} ± {z.std():.2f}"
        print(f"  {key:9} {said}  covers {covered.mean():.0%}", flush=True)


def confinement(seeds):
    """How often a fit with one linear force for all tracks is told of confinement."""
    for what, k, spread in (("own traps", 1, 10), ("one trap", 1, 0), ("free", 0, 10)):
        chances, named = [], 0
        for rng in map(np.random.default_rng, seeds):
            c = spread * rng.standard_normal((300, 2))
            X = paths(
                lambda x, k=k, c=c: k * (c - x), 1, c + rng.standard_normal(c.shape), 6, 0.5, rng
            )
            found = engine(X, 0.5, 0.3, rng).infer_force(lf.monomials(1, dim=2)).diagnose()
            chances.append(found.checks["confinement"].chance)
            named += "confinement" in found.causes
        low = np.mean(np.less(chances, 0.05))
        print(
            f"{what}: named in {named} of {len(seeds)}; chance below 0.05 in {low:.0%}", flush=True
        )


if __name__ == "__main__":
    count, first = (int(word) for word in [*sys.argv[1:3], *("20", "0")[len(sys.argv) - 1 :]])
    for name in sys.argv[3:] or [*CASES, "confinement"]:
        seeds = range(first, first + count)
        study(name, seeds) if name in CASES else confinement(seeds)
