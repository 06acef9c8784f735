"""Bias and coverage with a shared drift or spectral lines, and false lines, on simulated tracks.

python benchmarks/offsets.py [SEEDS [FIRST SEED [CASE ...]]]

For each number it prints the mean relative error, the mean and the standard deviation of the error
in standard errors, and the share of 95% intervals that cover the truth. It also prints the error of
a fit without the drift or the lines, and the share of fits that have each note on them.
"""

import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress

import numpy as np

import langevinfit as lf

CASES = {}
NOTES = "lines", "creep", "few simultaneous tracks", "unsettled"
TRAP, WELL, SPRING = "-k*x", "a*x - b*x^3", "-k*x - g*v"


def case(make):
    """A case gives tracks, the force, the true numbers, and the true drift if one is fitted."""
    CASES[make.__name__] = make
    return make


def paths(rng, force, frames, count, dt=0.1, D=1.0, blur=False):
    """(frames, tracks, 1), in equilibrium."""
    options = {"dt": dt, "n_frames": frames, "n_tracks": count, "burn_in": int(10 / dt)}
    return lf.simulate(force, D=D, exposure=dt * blur, seed=rng, **options).to_array()


def seen(rng, x, noise, dt=0.1, loss=0.0, exposure=0.0):
    y = x + noise * rng.standard_normal(x.shape)
    y[rng.random(y.shape[:2]) < loss] = np.nan
    return lf.Tracks.from_arrays(y, dt=dt, exposure=exposure)


def wander(rng, frames, step=0.6, creep=0.1):
    path = np.cumsum(creep + step * rng.standard_normal(frames))
    return (path - path[0])[:, None, None]


def visits(rng, x, length):
    """Each column is cut into tracks of about this many frames."""
    piece = np.cumsum(rng.random(x.shape[:2]) < 1 / length, axis=0)
    own = [(piece[:, j] == k, j) for j in range(x.shape[1]) for k in np.unique(piece[:, j])]
    return np.stack([np.where(rows[:, None], x[:, j], np.nan) for rows, j in own], axis=1)


def hum(rng, x, cycles, size, shared=False, wobble=0.0):
    phase = rng.random(1 if shared else x.shape[1]) + cycles * np.arange(len(x))[:, None]
    phase = phase + wobble * rng.standard_normal(phase.shape).cumsum(axis=0)
    return x + size * np.sin(2 * np.pi * phase)[..., None]


@case
def drift_three_free(rng):
    s = wander(rng, 400)
    return seen(rng, paths(rng, "0*x", 400, 3) + s, 0.2, loss=0.1), lf.monomials(0), {"D": 1}, s


@case
def drift_two_traps_blurred(rng):
    s = wander(rng, 600)
    tracks = seen(rng, paths(rng, "-x", 600, 2, blur=True) + s, 0.2, exposure=0.1)
    return tracks, TRAP, {"k": 1, "D": 1, "Lambda": 0.04}, s


@case
def drift_short_tracks(rng):
    x = visits(rng, paths(rng, "0*x", 400, 4), 6)
    s = wander(rng, 400)
    return seen(rng, x + s, 0.3, loss=0.1), lf.monomials(0), {"D": 1, "Lambda": 0.09}, s


@case
def drift_short_tracks_trapped(rng):
    x = visits(rng, paths(rng, "-x", 300, 6), 10)
    s = wander(rng, 300)
    return seen(rng, x + s, 0.2), "c - k*x", {"k": 1, "D": 1, "Lambda": 0.04}, s


@case
def drift_inertia(rng):
    s = wander(rng, 400, 0.2)
    tracks = seen(rng, paths(rng, "-x - v", 400, 4, 0.2) + s, 0.03, 0.2, 0.05, None)
    return tracks, SPRING, {"k": 1, "g": 1, "D": 1}, s


def in_wells(rng, count, frames):
    s = wander(rng, frames, 0.05, 0.005)
    x = paths(rng, "x - x^3", frames, count, 0.05, 0.5)
    return seen(rng, x + s, 0.05, 0.05), WELL, {"a": 1, "b": 1, "D": 0.5}, s


@case
def drift_30_in_wells(rng):
    return in_wells(rng, 30, 200)


@case
def drift_10_in_wells(rng):
    return in_wells(rng, 10, 400)


@case
def drift_4_in_wells(rng):
    return in_wells(rng, 4, 600)


@case
def drift_absent(rng):
    tracks = seen(rng, paths(rng, "-x", 400, 3), 0.2)
    return tracks, TRAP, {"k": 1, "D": 1}, np.zeros((400, 1, 1))


@case
def drift_creep(rng):
    s = wander(rng, 400, 0.0, 0.02)
    return seen(rng, paths(rng, "-x", 400, 3) + s, 0.2), TRAP, {"k": 1, "D": 1}, s


@case
def line_one_track(rng):
    x = hum(rng, paths(rng, "-x", 5000, 1), 0.113, 0.4)
    return seen(rng, x, 0.1), TRAP, {"k": 1, "D": 1}, None


@case
def line_each_track(rng):
    x = hum(rng, paths(rng, "-x", 100, 50), 0.163, 0.4)
    return seen(rng, x, 0.2), TRAP, {"k": 1, "D": 1, "Lambda": 0.04}, None


@case
def line_short_tracks(rng):
    x = visits(rng, hum(rng, paths(rng, "0*x", 600, 5), 0.113, 0.4, shared=True), 8)
    return seen(rng, x, 0.1), lf.monomials(0), {"D": 1}, None


@case
def line_wandering(rng):
    x = hum(rng, paths(rng, "-x", 20_000, 1), 0.113, 0.4, wobble=0.003)
    return seen(rng, x, 0.1), TRAP, {"k": 1, "D": 1}, None


@case
def line_inertia(rng):
    x = hum(rng, paths(rng, "-x - v", 3000, 1, 0.2), 0.21, 0.08)
    return seen(rng, x, 0.02, 0.2), SPRING, {"k": 1, "g": 1, "D": 1}, None


@case
def line_wells(rng):
    x = hum(rng, paths(rng, "x - x^3", 2000, 3, 0.05, 0.5), 0.113, 0.2)
    return seen(rng, x, 0.05, 0.05), WELL, {"a": 1, "b": 1, "D": 0.5}, None


@case
def none_one_track(rng):
    return seen(rng, paths(rng, "-x", 3000, 1), 0.1, loss=0.1), TRAP, {}, None


@case
def none_many_tracks(rng):
    return seen(rng, paths(rng, "-x", 100, 30), 0.1), TRAP, {}, None


@case
def none_stage_not_fitted(rng):
    x = paths(rng, "0*x", 200, 20) + wander(rng, 200)
    return seen(rng, x, 0.1), lf.monomials(0), {}, None


@case
def none_resonance(rng):
    return seen(rng, paths(rng, "-4*x - 0.02*v", 3000, 1, 0.2), 0.1, 0.2), SPRING, {}, None


@case
def none_limit_cycle_misfit(rng):
    x = paths(rng, "2*(1 - x^2)*v - x", 2000, 2, 0.1, 0.01)
    return seen(rng, x, 0.01), SPRING, {}, None


@case
def none_driven_misfit(rng):
    x = paths(rng, "-x^3 + 4*sin(2*t)", 3000, 1, 0.1, 0.2)
    return seen(rng, x, 0.05), "-k*x + f*sin(2*t) + h*cos(2*t)", {}, None


def run(make, seeds):
    errors, plain, notes, began = defaultdict(list), defaultdict(list), Counter(), time.time()
    for seed in seeds:
        tracks, force, truths, drift = make(np.random.default_rng([17, seed]))
        inertia = force is SPRING
        kind = lf.UnderdampedLangevinInference if inertia else lf.OverdampedLangevinInference
        engine = kind(tracks, threads=1)
        try:
            before = engine.infer_force(force, lines=False if truths else None)
            fit = before
            if truths:
                fit = engine.infer_force(force) if drift is None else engine.infer_drift()
        except (lf.ConvergenceError, lf.InputError):
            notes["failed"] += 1
            continue
        notes.update(code for code in NOTES if code in fit.codes)
        for name, truth in truths.items():
            found = fit.derive(name)
            errors[name].append((found.value / truth - 1, (found.value - truth) / found.stderr))
            with suppress(lf.InputError):
                plain[name].append(before.derive(name).value / truth - 1)
        if drift is not None and "creep" not in fit.codes:
            last = fit.drift.iloc[-1]
            errors["drift"].append((np.nan, (last.x - drift[-1].item()) / last.x_std))
    said = ", ".join(f"{code} {count / len(seeds):.1%}" for code, count in notes.items())
    print(f"{make.__name__} ({(time.time() - began) / len(seeds):.2f} s a seed) {said}")
    for name, own in errors.items():
        relative, z = np.transpose(own)
        without = f"; without: {np.mean(plain[name]):+.1%}" if plain[name] else ""
        bias = "" if name == "drift" else f"{relative.mean():+.1%}"
        print(
            f"  {name:7}{bias:>7}  z {z.mean():+.2f} ± {z.std():.2f}  "
            f"covers {np.mean(np.abs(z) < 1.96):.0%}{without}",
            flush=True,
        )


if __name__ == "__main__":
    count, first = (int(own) for own in [*sys.argv[1:3], *["100", "0"][len(sys.argv[1:3]) :]])
    for name in sys.argv[3:] or CASES:
        run(CASES[name], range(first, first + count))
