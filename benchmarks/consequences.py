"""What follows from a fit, on simulated recordings: false alarms, coverage and bias.

Usage: consequences.py [SEEDS] [CASE ...]
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from scipy.integrate import cumulative_trapezoid

import langevinfit as lf


def fitted(force, model, seed, D=1.0, dt=0.1, frames=5000, noise=0.2, inertia=False):
    """With the shutter always open, and 5% of the frames lost."""
    rng = np.random.default_rng([18, seed])
    X = lf.simulate(
        force, D=D, dt=dt, n_frames=frames, burn_in=200, exposure=dt, seed=rng
    ).to_array()
    X = X + noise * rng.standard_normal(X.shape)
    X[rng.random(frames) < 0.05] = np.nan
    kind = lf.UnderdampedLangevinInference if inertia else lf.OverdampedLangevinInference
    return kind(lf.Tracks.from_arrays(X, dt=dt, exposure=dt), threads=1).infer_force(model)


def entropy(force, model, truth, seed, **settings):
    return {
        "entropy production": (fitted(force, model, seed, **settings).entropy_production(), truth)
    }


def double_well(seed):
    fit, x = (
        fitted("x - x^3", lf.monomials(3), seed, D=0.15, frames=20_000, noise=0.1),
        np.linspace(-3, 3, 6001),
    )
    weight = np.exp((x**2 / 2 - x**4 / 4) / 0.15)
    behind = cumulative_trapezoid(weight, x, initial=0)
    passage = np.trapezoid((behind / weight)[2000:4001], x[2000:4001]) / 0.15
    ahead = cumulative_trapezoid(1 / weight[2000:4001], initial=0)
    return {
        "first passage": (fit.first_passage(-1, 1), passage),
        "barrier": (fit.wells().barriers[0], 0.25 / 0.15),
        "splitting": (fit.splitting_probability(0.2, 1, -1), ahead[1200] / ahead[-1]),
        "density": (fit.density(0.0), 1 / behind[-1]),
    }


def animal(seed):
    """For twenty times the slow relaxation time."""
    force = ["-x - 10*vx", "-y - 10*vy"]
    fit = fitted(force, lf.range_resident(), seed, D=10.0, frames=2000, noise=0.01, inertia=True)
    return {
        "home range": (fit.home_range(), -2 * np.pi * np.log(0.05)),
        "mean speed": (fit.mean_speed(), np.sqrt(np.pi / 2)),
    }


COUPLED, SPRINGS = ["-x + 0.5*y", "0.5*x - y"], ["-x + 0.5*y - vx", "0.5*x - y - vy"]
WITH_INERTIA = {"inertia": True, "dt": 0.4, "noise": 0.03}
CASES = {
    "equilibrium": partial(entropy, COUPLED, lf.monomials(1, 2), 0.0),
    "equilibrium-cubic": partial(
        entropy, ["x - x^3 + 0.3*y", "0.3*x - y"], lf.monomials(3, 2), 0.0, dt=0.05
    ),
    "equilibrium-inertia": partial(entropy, SPRINGS, lf.monomials(1, 2, True), 0.0, **WITH_INERTIA),
    "equilibrium-ring": partial(entropy, "-sin(x)", lf.fourier(2), 0.0),
    "weak-rotation": partial(entropy, ["-x + 0.1*y", "-0.1*x - y"], lf.monomials(1, 2), 0.02),
    "swirling-spring": partial(
        entropy,
        ["-x + 0.5*y - vx", "-0.5*x - y - vy"],
        lf.monomials(1, 2, True),
        2 / 3,
        **WITH_INERTIA,
    ),
    "double-well": double_well,
    "animal": animal,
}


def run(name, seed):
    return CASES[name](seed)


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]) if sys.argv[1:] else 200)
    with ProcessPoolExecutor() as pool:
        for name in sys.argv[2:] or CASES:
            results = list(pool.map(partial(run, name), seeds))
            for quantity, (_, truth) in results[0].items():
                found = [own[quantity][0] for own in results]
                covered = np.mean([own.low <= truth <= own.high for own in found])
                mean = np.mean([own.value for own in found])
                row = f"mean {mean:.4g} for {truth:.4g}, covers {covered:.1%}"
                if quantity == "entropy production":
                    row += f", rejects {np.mean([own.p_value < 0.05 for own in found]):.1%}"
                    row += f", bias taken off {np.mean([own.bias for own in found]):.2g}"
                print(f"{name:20}{quantity:20}{row}", flush=True)
