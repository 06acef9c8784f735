"""Bias of a pair force and of D against the coupling, on simulated particles in a periodic box.

The coupling is the pair force's rate times the time step, as the filter's fit measures it. The
refusal of strong coupling is switched off here, to show both sides of its limits. SD/SE is the
standard deviation of the estimates over their mean standard error.

python benchmarks/coupling.py [seeds] [system ...]
"""

import sys
from typing import NamedTuple

import numba
import numpy as np

import langevinfit as lf
from langevinfit.fitting import recipe
from langevinfit.inference.coupling import coupling

PARTICLES, FRAMES, BOX, LOSS, D, FINE = 30, 150, 6.5, 0.05, 0.5, 20


class System(NamedTuple):
    """`strengths` are those of the first of the `terms`, whose place in `slope` is `fitted`."""

    terms: tuple
    fitted: int
    others: tuple  # of the soft, contact, aligning and turning forces
    strengths: tuple
    dt: float
    noise: float
    diffusion: tuple = (D, D)  # of each component of the state
    blurred: bool = False


SOFT = lf.radial_pairs(["r*exp(-r^2)"], cutoff=3, box=BOX)
CONTACT = lf.radial_pairs(["1 - r"], cutoff=1, box=BOX)
ALIGNING = lf.aligning_pairs(["1 - r"], cutoff=1, box=BOX)
FRICTION = lf.formula(["-g*vx", "-g*vy"])
SWIMMING = (
    lf.turning_pairs(["1 - r"], cutoff=1, box=BOX),
    lf.radial_pairs(["1 - r"], dim=3, cutoff=1, box=BOX, space=2),
    lf.self_propulsion(),
)
NONE, HEAVY = (0, 0, 0, 0), (0, 0, D, D)
SYSTEMS = {
    "contact": System((CONTACT,), 1, NONE, (50, 80, 120), 0.01, 0.03),
    "turning": System(SWIMMING, 3, (0, 4, 0, 0), (100,), 0.03, 0.02, (0.05, 0.05, D)),
    "blurred": System((CONTACT,), 1, NONE, (80,), 0.01, 0.03, blurred=True),
    "long steps": System((CONTACT,), 1, NONE, (3,), 0.05, 0.03),
    "soft": System((SOFT,), 0, NONE, (20,), 0.05, 0.05),
    "aligning": System((ALIGNING, CONTACT, FRICTION), 2, (0, 2, 0, 0), (4, 9), 0.1, 0.01, HEAVY),
    "bouncing": System((CONTACT, FRICTION), 1, NONE, (25, 50), 0.1, 0.01, HEAVY),
}


@numba.njit
def slope(z, weights):
    """z is x and y; then a heading, along which it swims, or a velocity, with a friction of 1."""
    out, pushed = np.zeros_like(z), 2 * (z.shape[1] == 4)
    soft, contact, aligning, turning = weights
    for i in range(len(z)):
        if z.shape[1] == 3:
            out[i, 0], out[i, 1] = np.cos(z[i, 2]), np.sin(z[i, 2])
        for a in range(pushed):
            out[i, a], out[i, 2 + a] = z[i, 2 + a], -z[i, 2 + a]
        for j in range(len(z)):
            x, y = z[i, 0] - z[j, 0], z[i, 1] - z[j, 1]
            x, y = x - BOX * np.rint(x / BOX), y - BOX * np.rint(y / BOX)
            r = np.sqrt(x * x + y * y)
            if i == j or r > (3 if soft else 1):
                continue
            overlap = max(1 - r, 0.0)
            push = soft * np.exp(-r * r) + contact * overlap / r
            out[i, pushed] += push * x
            out[i, pushed + 1] += push * y
            for a in range(2, z.shape[1]):
                change = z[j, a] - z[i, a]
                out[i, a] += overlap * (aligning * change + turning * np.sin(change))
    return out


@numba.njit
def heun(z, weights, kicks, h):
    path = np.empty_like(kicks)
    for k, kick in enumerate(kicks):
        now = slope(z, weights)
        path[k] = z = z + h * (now + slope(z + h * now + kick, weights)) / 2 + kick
    return path


def trial(system, strength, seed):
    """The coupling; and for each estimator the force's relative error, its stderr, and D's."""
    rng, n, h = np.random.default_rng(seed), len(system.diffusion), system.dt / FINE
    weights = np.array(system.others) + strength * np.eye(4)[system.fitted]
    kicks = rng.standard_normal(((FRAMES + 50) * FINE, PARTICLES, n))
    start = rng.uniform(0, BOX, (PARTICLES, n)) * [1, 1, n == 3, 0][:n]
    path = heun(start, weights, kicks * np.sqrt(2 * h * np.array(system.diffusion)), h)
    path = path.reshape(-1, FINE, PARTICLES, n)[50:, ..., : 2 + n % 2]
    X = path.mean(axis=1) if system.blurred else path[:, -1]
    X = X + system.noise * rng.standard_normal(X.shape)
    X[rng.random(X.shape[:2]) < LOSS] = np.nan
    tracks = lf.Tracks.from_arrays(X, dt=system.dt, exposure=system.dt * system.blurred)
    engine = (lf.UnderdampedLangevinInference if n == 4 else lf.OverdampedLangevinInference)(tracks)
    found, model = [], sum(system.terms[1:], system.terms[0])
    for eiv in ("auto", True)[: 2 - system.blurred]:
        try:
            fit = engine.infer_force(model, eiv=eiv)
        except (lf.NotIdentifiableError, lf.ConvergenceError):
            continue
        if eiv == "auto":
            own = fit.estimate
            found.append(("coupling", [coupling(own.model, own.theta, fit.data, own.sample)]))
        own_D = fit.D[2, 2] if n == 3 else np.trace(fit.D) / 2
        found.append((eiv, [fit.theta[0] / strength - 1, fit.stderr[0] / strength, own_D / D - 1]))
    return dict(found)


def summary(found):
    if len(found) < 2:
        return " | | "
    error, stderr, of_D = np.transpose(found)
    force, D = (f"{e.mean():+.1%} ± {e.std(ddof=1) / len(e) ** 0.5:.1%}" for e in (error, of_D))
    return f"{force} | {error.std(ddof=1) / stderr.mean():.1f} | {D}"


def main(seeds, names):
    recipe.check_coupling = lambda *_: None
    print("| System | Coupling | Filter: force | SD/SE | D | Skip-trick: force | SD/SE | D |")
    print("|---|---|---|---|---|---|---|---|")
    for name in names:
        for strength in SYSTEMS[name].strengths:
            trials = [trial(SYSTEMS[name], strength, (strength, seed)) for seed in range(seeds)]
            measured, *both = (
                [t[key] for t in trials if key in t] for key in ("coupling", "auto", True)
            )
            failed = seeds * (2 - SYSTEMS[name].blurred) - sum(map(len, both))
            label = name.capitalize() + f" ({failed} fits failed)" * bool(failed)
            print(
                f"| {label} | {np.mean(measured):.2f} | {' | '.join(map(summary, both))} |",
                flush=True,
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 24, sys.argv[2:] or SYSTEMS)
