"""Simulated recordings of random systems, under random mixtures of ordinary conditions."""

from dataclasses import dataclass, replace

import numpy as np
from random_systems import System, linear_system, random_system, ringing_system

KINDS = [(1, False), (2, False), (3, False), (1, True), (2, True)]  # dimension, inertia
CHANCES = {"noise": 0.8, "irregular": 0.2, "lost": 0.3, "lost coordinates": 0.1, "blur": 0.35}
CHANCES |= {"long gaps": 0.15, "errors": 0.2, "short": 0.3, "mislinks": 0.25, "varying D": 0.25}
CHANCES |= {"small": 0.15, "pooled noise": 0.15, "ringing": 0.15, "unknown exposure": 0.3}


@dataclass(frozen=True)
class Trial:
    system: System
    conditions: dict
    datasets: list  # for each, the arguments of Tracks.from_arrays
    states: np.ndarray  # a sample of the true ones
    D: np.ndarray  # averaged over the recording
    Lambda: np.ndarray  # averaged over the points that were seen


def log_uniform(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


def random_trial(seed, linear=False):
    rng = np.random.default_rng([2027, seed])
    dim, inertia = KINDS[rng.choice(5, p=[0.25, 0.25, 0.1, 0.28, 0.12])]
    on = {name: bool(rng.random() < chance) for name, chance in CHANCES.items()}
    on["errors"] &= on["noise"]
    on["pooled noise"] &= on["noise"]
    on["ringing"] &= inertia and not linear
    on["varying D"] &= not (on["ringing"] or linear)
    on["strongly varying D"] = on["varying D"] and bool(rng.random() < 0.4)
    on["unknown exposure"] &= not (on["blur"] and on["irregular"])
    share = rng.choice([1.0, rng.uniform(0.1, 1)]) * on["blur"]
    on["unknown partial exposure"] = on["unknown exposure"] and 0 < share < 1

    if on["ringing"]:
        system, dt = ringing_system(rng, dim), 2 * np.pi / rng.uniform(2.5, 8)
        coarseness = dt
    else:
        swell = rng.uniform(5, 20) if on["strongly varying D"] else rng.uniform(0.3, 1.5)
        system = random_system(rng, dim, inertia, swell * on["varying D"])
        system = linear_system(rng, dim, inertia) if linear else system
        if on["strongly varying D"]:  # most of it then comes from the part that varies
            system = replace(system, D=system.D / (1 + swell / 2))
        coarseness = log_uniform(rng, 0.03, 0.5)
        dt = coarseness / system.rate(system.simulate(np.full(2000, 0.1), 0.0, rng)[0])
    # A small recording has 300 to 1,500 frames for each component of the state.
    few = int(dim * (1 + inertia) * log_uniform(rng, 300, 1500))
    frames = few if on["small"] else int(rng.choice([6000, 12_000, 24_000]))

    count = rng.integers(2, 4) if on["pooled noise"] else 1
    steps = dt * np.append(1.0, rng.choice([1.0, 0.5, 0.2], count - 1))
    made = [record(system, on, step, share, frames // count, rng) for step in steps]
    datasets, states, noises, loudness = zip(*made, strict=True)
    states = np.concatenate(states)
    D = system.D * (1 + system.swell * np.mean(np.sum(states[:, :dim] ** 2, axis=1)))
    on |= {"underdamped": inertia, "overdamped": not inertia, "loud": max(loudness) > 1}
    on |= {"coarse": coarseness > 0.25 and not on["ringing"]}
    sizes = {"dim": dim, "frames": frames, "rate*dt": coarseness, "noise/step": max(loudness)}
    sample = states[:: len(states) // 2000 + 1]
    seen = [np.sum(~np.isnan(np.concatenate(own["X"])).all(axis=1)) for own in datasets]
    return Trial(system, on | sizes, list(datasets), sample, D, np.average(noises, 0, seen))


def record(system, on, dt, share, frames, rng):
    """One dataset; its true states; the covariance of its noise, and that over the random step."""
    dim, inertia = len(system.D), system.inertia
    steps = dt * (0.3 + rng.gamma(2.0, 0.35, frames) if on["irregular"] else np.ones(frames))
    if on["long gaps"]:
        steps[rng.choice(frames, 3)] *= 2000
    exposure = share * steps.min()
    states, X = system.simulate(steps, exposure, rng)

    D = system.D * (1 + system.swell * np.mean(np.sum(states[:, :dim] ** 2, axis=1)))
    step = np.sqrt(np.diag(D).mean() * (2 / 3 * dt**3 if inertia else 2 * dt))
    wanted = step * log_uniform(rng, 0.2, 20 if inertia else 3)
    sigma = min(wanted, (0.1 if inertia else 0.25) * X.std(axis=0).min()) * on["noise"]
    errors, mixing = np.full(X.shape, sigma), np.eye(dim)
    if on["errors"]:
        errors *= rng.lognormal(-0.25, 0.5, X.shape)
    else:
        mixing += 0.3 * np.tril(rng.normal(size=(dim, dim)), -1)
    X = X + (errors * rng.standard_normal(X.shape)) @ mixing.T
    if on["mislinks"]:
        wrong = rng.random(frames) < rng.choice([0.001, 0.003, 0.01])
        size = (3 * X.std(axis=0) + 5 * step) * rng.uniform(1, 2, (wrong.sum(), dim))
        X[wrong] += size * rng.choice([-1, 1], size.shape)
    X[rng.random(frames) < rng.uniform(0.05, 0.35) * on["lost"]] = np.nan
    X[rng.random(X.shape) < 0.1 * on["lost coordinates"]] = np.nan

    cuts = []
    if on["short"]:  # geometric lengths: single points beside a few long tracks
        cuts = np.flatnonzero(rng.random(frames - 1) < 1 / rng.uniform(6, 20) / (1 + inertia)) + 1
    arrays = {
        "X": np.split(X, cuts),
        "t": np.split(np.cumsum(steps), cuts),
        "errors": np.split(errors * rng.uniform(0.7, 1.4), cuts) if on["errors"] else None,
        "exposure": None if on["unknown exposure"] else exposure,
    }
    return arrays, states, mixing @ np.diag(np.mean(errors**2, axis=0)) @ mixing.T, sigma / step
