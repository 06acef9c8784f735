"""Fits whose equation is known, for checking what follows from one."""

import numpy as np

import langevinfit as lf


def fitted(tracks, force, inertia=False, **keywords):
    kind = lf.UnderdampedLangevinInference if inertia else lf.OverdampedLangevinInference
    engine = kind(tracks, hidden=keywords.pop("hidden", ()))
    engine.infer_force(force, **keywords)
    return engine


def simulated(force, D=1.0, dt=0.1, frames=1000, tracks=4, seed=0, **keywords):
    given = {"n_frames": frames, "n_tracks": tracks, "burn_in": 50, "exposure": 0, "seed": seed}
    return lf.simulate(force, D=D, dt=dt, **given, **keywords)


def exact(force, D=1.0, inertia=False, **keywords):
    """The equation itself, with nothing fitted but the noise, over a simulation of it."""
    tracks = simulated(force, D, dynamics=("overdamped", "underdamped")[inertia], **keywords)
    return fitted(tracks, force, inertia, D=D).fit


def agrees(found, truth, widest, sigmas=3.5):
    """Within so many standard errors, which are at most `widest` of the truth."""
    near = np.abs(found.value - truth) <= sigmas * found.stderr
    return bool(np.all(near & (found.stderr < widest * np.abs(truth))))
