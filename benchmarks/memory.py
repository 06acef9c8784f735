"""Memory on simulated tracks: false finds, the coverage of intervals, and times.

memory.py false [seeds]       how often a mode is found where there is none
memory.py coverage [seeds]    how often 95% intervals for a single mode cover the truth
memory.py speed               one mode on 100,000 points
"""

import sys
import time
from pathlib import Path

import numpy as np

import langevinfit as lf

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from rememberers import DIODE, GEL, SPRING, SWIMMER, fitted, fractional, seen
from systems import nonlinear

TRAP, FREE = ([[-0.1]], [1], [1]), ([[0.0]], [1], [1])
OSCILLATOR = [[0, 1], [-0.04, -0.2]], [0.2], [1, 0]


def gappy(X, rng):
    return np.where(rng.random(X.shape[:2])[..., None] < 0.1, np.nan, X)


def well(rng):
    X = nonlinear(lambda x: x - x**3, 0.5, 0.1, 500, 4, rng)
    return X + 0.1 * rng.standard_normal(X.shape)


# By name: the kind, and an engine that has fitted the force.
PLAIN = {
    "trap": ("friction", lambda g: fitted(seen(TRAP, g, 3000))),
    "short blurred tracks": (
        "friction",
        lambda g: fitted(gappy(seen(TRAP, g, 12, 200, fine=10), g), exposure=1.0),
    ),
    "unknown exposure": ("detector", lambda g: fitted(seen(TRAP, g, 3000, fine=10), exposure=None)),
    "free": ("active", lambda g: fitted(seen(FREE, g, 50, 40, 2), lf.monomials(0, 2))),
    "inertia": ("friction", lambda g: fitted(seen(OSCILLATOR, g, 3000), "-k*x - g*v", True)),
    "double well": ("friction", lambda g: fitted(well(g), lf.monomials(3), dt=0.1)),
}
SINGLE = {
    "friction": (
        ("friction", lambda g: fitted(seen(GEL, g, 10_000))),
        {"k": 0.05, "D": 1, "time_0": 10, "strength_0": 0.3},
    ),
    "friction, short blurred tracks": (
        ("friction", lambda g: fitted(gappy(seen(GEL, g, 40, 200, fine=10), g), exposure=1.0)),
        {"k": 0.05, "D": 1, "time_0": 10, "strength_0": 0.3},
    ),
    "friction, inertia": (
        ("friction", lambda g: fitted(seen(SPRING, g, 5000, noise=0.05), "-k*x - g*v", True)),
        {"k": 0.04, "g": 0.1, "time_0": 5, "strength_0": 0.1},
    ),
    "active": (
        ("active", lambda g: fitted(seen(SWIMMER, g, 50, 100), lf.monomials(0))),
        {"D": 1, "time_0": 10, "strength_0": 1},
    ),
    "detector": (
        ("detector", lambda g: fitted(seen(DIODE, g, 10_000))),
        {"k": 0.05, "D": 1, "time_0": 2, "strength_0": 0.7},
    ),
    "power law": (
        ("power law", lambda g: fitted(fractional(0.7, g, 50, 150), lf.monomials(0))),
        {"exponent": 0.7, "coefficient": 0.5},
    ),
}


def false(seeds=200):
    for name, (kind, engine) in PLAIN.items():
        rngs = (np.random.default_rng([1, seed]) for seed in range(seeds))
        found = sum(engine(rng).infer_memory(kind).memory.n > 0 for rng in rngs)
        print(f"{name:24}{kind:10}{found} of {seeds}", flush=True)


def interval(fit, name):
    own = {"time_0": "times", "strength_0": "strengths"}
    if name in own:
        return getattr(fit.memory, own[name])[0]
    return getattr(fit.memory, name) if name in ("exponent", "coefficient") else fit.derive(name)


def coverage(seeds=200):
    for name, ((kind, engine), truth) in SINGLE.items():
        rows = []
        for seed in range(seeds):
            n = None if kind == "power law" else 1
            fit = engine(np.random.default_rng([2, seed])).infer_memory(kind, n)
            found = {key: interval(fit, key) for key in truth}
            rows.append(
                [(found[k].value / v, found[k].low < v < found[k].high) for k, v in truth.items()]
            )
        medians, covered = np.median(rows, axis=0)[:, 0], np.mean(rows, axis=0)[:, 1]
        each = zip(truth, medians, covered, strict=True)
        print(
            f"{name:32}" + "; ".join(f"{k} {m - 1:+.1%} ({c:.1%})" for k, m, c in each), flush=True
        )


def speed():
    """The medians of three fits, after one that is not timed."""
    X = seen(GEL, np.random.default_rng(0), 100_000)
    for name, force in (("linear", "-k*x"), ("cubic", lf.monomials(3))):
        for n in (1, None):
            times = []
            for _ in range(4):
                began = time.perf_counter()
                engine = fitted(X, force)
                middle = time.perf_counter()
                engine.infer_memory("friction", n)
                times.append((middle - began, time.perf_counter() - middle))
            print(f"{name}, n={n}: force %.2f s, memory %.2f s" % (*np.median(times[1:], axis=0),))


if __name__ == "__main__":
    {"false": false, "coverage": coverage, "speed": speed}[sys.argv[1]](*map(int, sys.argv[2:]))
