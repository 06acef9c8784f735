"""Parameters that the force and the diffusion share, on simulated tracks.

python benchmarks/shared.py [SEEDS [FIRST SEED [CASE ...]]]

For each case it prints how often the default shared the names, and how often the test's p was below
0.05. For each parameter it prints the mean estimate, the mean and the standard deviation of the
error in standard errors, the share of 95% intervals that cover the truth, and the standard error
over that of the fit which shares nothing. Of that fit's two values it takes the sharper, and also
prints its coverage.
"""

import re
import sys
import time
from typing import Any, NamedTuple

import numpy as np

import langevinfit as lf


class Case(NamedTuple):
    force: str
    diffusion: str
    truth: dict[str, float]
    of_D: dict[str, float] | None = None  # where the diffusion's namesakes differ in truth
    dt: float = 0.02
    shape: tuple[int, int] = 5, 1000  # tracks, frames
    noise: float = 0.03
    per_track: Any = None  # a name, and its standard deviation
    drift: bool = False


MOBILITY = "-k*D0*(1 + c*x^2)*x + 2*D0*c*x", "D0*(1 + c*x^2)", {"k": 2.0, "D0": 0.5, "c": 0.5}
CASES = {
    "mobility": Case(*MOBILITY),
    "coarse": Case(*MOBILITY, dt=0.1, noise=0.1),
    "linear": Case("-a*x", "a + b*x^2", {"a": 1.0, "b": 0.2}),
    "inertia": Case("-k*x - g*v", "0.7*g", {"k": 1.0, "g": 1.0}, dt=0.05, noise=0.003),
    "temperature": Case("-x - g*v", "g*T", {"g": 1.0, "T": 0.7}, dt=0.05, noise=0.003),
    "periodic": Case("-a*sin(q*x)", "1 + b*cos(q*x)", {"a": 1.0, "q": 2.0, "b": 0.3}),
    "drift": Case("-a*x", "a + b*x^2", {"a": 1.0, "b": 0.2}, shape=(20, 250), drift=True),
    "beads": Case(
        "-k*exp(g)*x", "exp(g)", {"k": 2.0, "g": 0.0}, shape=(40, 100), per_track=("g", 0.4)
    ),
    "namesakes": Case("a*x - b*x^3", "a + b*x^2", {"a": 1.0, "b": 1.0}, {"a": 0.3, "b": 0.1}),
    "twice": Case("-a*x", "a + b*x^2", {"a": 2.0, "b": 0.2}, {"a": 1.0}),
    "twice, drift": Case(
        "-a*x", "a + b*x^2", {"a": 3.0, "b": 0.2}, {"a": 1.0}, shape=(20, 250), drift=True
    ),
}


def recorded(case, rng):
    (tracks, frames), inputs = case.shape, {}
    if case.per_track:
        name, spread = case.per_track
        inputs[name] = rng.normal(case.truth[name], spread, tracks)
    F, D = (lf.formula(text, inputs=[*inputs]) for text in case[:2])
    theta = {key: case.truth[key] for key in F.param_names}
    theta_D = {key: (case.truth | (case.of_D or {}))[key] for key in D.param_names}
    sizes = {"dt": case.dt, "n_frames": frames, "n_tracks": tracks, "burn_in": 200}
    X = lf.simulate(F, theta, D, theta_D=theta_D, inputs=inputs, seed=rng, **sizes).positions
    X = X.reshape(tracks, frames, 1) + rng.normal(0, case.noise, (tracks, frames, 1))
    X += case.drift * np.cumsum(rng.normal(0, 0.05, (frames, 1)), axis=0)
    return lf.Tracks.from_arrays([*X], dt=case.dt, exposure=0)


def fits(case, seed):
    """The fit that shares nothing, and the default one."""
    tracks, names = recorded(case, np.random.default_rng(seed)), (case.per_track or ())[:1]
    kind = lf.UnderdampedLangevinInference if "v" in case.force else lf.OverdampedLangevinInference
    engine = kind(tracks, threads=1)
    F, D = (lf.formula(text, per_track=names) for text in case[:2])
    engine.infer_force(F, drift=case.drift)
    return engine.infer_diffusion(D, shared=[]), engine.infer_diffusion(D)


def study(name, seeds):
    case, started, found = CASES[name], time.perf_counter(), []
    for seed in seeds:
        try:
            found.append(fits(case, seed))
        except (lf.ConvergenceError, lf.InputError) as error:
            print(f"  seed {seed}: {error}")
    notes = " ".join(note for _, fit in found for note in fit.notes if "shared" in note.code)
    low = sum(float(p) < 0.05 for p in re.findall(r"\(p [=<] (\S+?)\)", notes))
    shared, seconds = sum(bool(fit.shared) for _, fit in found), time.perf_counter() - started
    print(f"{name}: {shared} of {len(found)} shared, p < 0.05 in {low}, {seconds:.0f} s")
    spread = {f"spread_{case.per_track[0]}": case.per_track[1]} if case.per_track else {}
    for key, true in (case.truth | spread).items():
        apart = np.array([min(copies(fit, key), key=lambda own: own[1]) for fit, _ in found]).T
        own = np.array([copies(fit, key)[0] for _, fit in found]).T
        z, ratio = (own[0] - true) / own[1], np.median(own[1] / apart[1])
        covered = np.mean(np.abs(apart[0] - true) < 1.96 * apart[1])
        print(
            f"  {key:9} {own[0].mean():7.3f} for {true:g}, z = {z.mean():5.2f} +- {z.std():.2f}, "
            f"covers {np.mean(np.abs(z) < 1.96):4.0%}"
            + f", error {ratio:.2g} of that apart, which covers {covered:.0%}"
            * (not case.of_D)
        )


def copies(fit, key):
    """The values with their errors that go by this name, the force's first."""
    return [own for name, own in fit.estimates().items() if name.replace("D.", "") == key]


if __name__ == "__main__":
    count, first = (int(text) for text in [*sys.argv[1:3], *["100", "0"][len(sys.argv[1:3]) :]])
    for name in sys.argv[3:] or CASES:
        study(name, range(first, first + count))
