"""How often the diagnostics raise a false alarm, and name a planted fault, on simulated data.

python benchmarks/diagnostics.py [seeds] [first seed]
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from scipy.signal import lfilter

import langevinfit as lf

DT, FRAMES, TRACKS, NOISE = 0.05, 500, 10, 0.05
ONE = (FRAMES * TRACKS, 1)  # the shape of a single track


def record(rng, force, D=0.5, shape=(FRAMES, TRACKS), **options):
    """Tracks from the product's simulator, which its own tests hold to exact laws."""
    frames, count = shape
    options = {"dt": DT, "n_frames": frames, "n_tracks": count, "burn_in": 100} | options
    return lf.simulate(force, D=D, seed=rng, **options)


def trap(rng):
    return record(rng, "-x").degrade(noise=NOISE, seed=rng), lf.monomials(1)


def well(rng):
    return record(rng, "x - x^3").degrade(noise=0.15, loss=0.1, seed=rng), lf.monomials(3)


def blurred(rng):
    tracks = record(rng, ["-x + 0.5*y", "-0.5*x - 2*y"], exposure=DT)
    return tracks.degrade(noise=NOISE, seed=rng), lf.monomials(1, 2)


def short(rng):
    return record(rng, "-x", shape=(10, 500)).degrade(noise=NOISE, seed=rng), lf.monomials(1)


def spring(rng):
    tracks = record(rng, "-x - 0.5*v", dt=0.2, dynamics="underdamped")
    return tracks.degrade(noise=0.02, seed=rng), lf.monomials(1, velocity=True)


def inertia(rng):
    tracks = record(rng, "-5*x - 5*v", D=12.5, dynamics="underdamped")
    return tracks.degrade(noise=0.01, seed=rng), lf.monomials(1)


def cubic(rng):
    return record(rng, "x - x^3").degrade(noise=NOISE, seed=rng), lf.monomials(1)


def varying(rng):
    return record(rng, "-x", D="0.4 + 0.2*x^2").degrade(noise=NOISE, seed=rng), lf.monomials(1)


def populations(rng):
    groups = [record(rng, "-x", D, (FRAMES, TRACKS // 2)) for D in (0.4, 0.6)]
    return lf.Tracks.concat(groups).degrade(noise=NOISE, seed=rng), lf.monomials(1)


def drift(rng):
    """The trap moves by two of its widths during the recording."""
    return record(rng, "-(x - 0.056*t)").degrade(noise=NOISE, seed=rng), lf.monomials(1)


def long(rng):
    return record(rng, "-x", shape=ONE).degrade(noise=NOISE, seed=rng), lf.monomials(1)


def oscillator(rng, order=3, mu=1.0, D=0.1):
    """Van der Pol's."""
    tracks = record(rng, f"{mu}*(1 - x^2)*v - x", D, dt=0.1, dynamics="underdamped")
    return tracks.degrade(noise=0.003, seed=rng), lf.monomials(order, velocity=True)


def van_der_pol(rng):
    """Fitted with a polynomial of degree 1 or 2."""
    return oscillator(rng, int(rng.integers(1, 3)), rng.uniform(0.5, 3), 10 ** rng.uniform(-2, 0))


def duffing(rng):
    tracks = record(rng, "x - x^3 - 0.3*v", 0.2, dt=0.2, dynamics="underdamped")
    return tracks.degrade(noise=0.01, seed=rng), lf.monomials(1, velocity=True)


def lorenz(rng):
    force = ["10*(y - x)", "x*(28 - z) - y", "x*y - 8/3*z"]
    return record(rng, force, 1.0, dt=0.01).degrade(noise=0.02, seed=rng), lf.monomials(1, 3)


def off_centre(rng):
    """One track, in a trap that is not at the origin."""
    return record(rng, "1 - x", shape=ONE).degrade(noise=NOISE, seed=rng), "-k*x"


def smoothed(rng):
    """A running mean over five frames."""
    x = positions(spring(rng)[0])
    return from_arrays(lfilter(np.ones(5) / 5, 1, x, axis=0)[5:], 0.2), lf.monomials(1, 1, True)


def kicked(rng, kicks, rate=1.0):
    """A trap that gets these kicks (frames, tracks), in units of the usual one."""
    x = lfilter([np.sqrt(DT)], [1, rate * DT - 1], kicks, axis=0)
    return from_arrays(x + NOISE * rng.standard_normal(x.shape)), lf.monomials(1)


def switching(rng, shape=ONE):
    """D is 0.25 or 1, for about 50 frames at a time."""
    fast = (np.cumsum(rng.random(shape) < 0.02, axis=0) + rng.integers(2, size=shape[1])) % 2
    return kicked(rng, np.sqrt(0.5 + 1.5 * fast) * rng.standard_normal(shape))


def all_switching(rng):
    return switching(rng, (FRAMES, TRACKS))


def warming(rng):
    """The D of one track doubles."""
    return kicked(rng, np.sqrt(np.linspace(1, 2, ONE[0]))[:, None] * rng.standard_normal(ONE))


def heavy_tails(rng):
    return kicked(rng, rng.standard_t(4, ONE))


def hum(rng, shape=(FRAMES, TRACKS)):
    """A sine of any frequency and phase is added to the positions, at 0.3 to 3 random steps."""
    x, frame = positions(record(rng, "-x", shape=shape)), np.arange(shape[0])[:, None]
    phase = 2 * np.pi * (rng.uniform(0.1, 0.45) * frame + rng.random(shape[1]))
    size = np.sqrt(DT) * 10 ** rng.uniform(-0.5, 0.5)
    return from_arrays(x + size * np.sin(phase) + rng.normal(0, NOISE, shape)), lf.monomials(1)


def long_hum(rng):
    return hum(rng, ONE)


def elastic(rng):
    """The medium takes back 70% of each kick, over about four frames, in a weak trap."""
    kicks = rng.standard_normal((FRAMES, TRACKS))
    return kicked(rng, kicks - lfilter([0, 0.175], [1, -0.75], kicks, axis=0), rate=0.05)


def resonance(rng):
    """The stage rings at a fifth of the frame rate, and forgets its phase in two periods."""
    kicks = rng.standard_normal((2, FRAMES, TRACKS))
    ringing = lfilter([0.3], [1, -1.8 * np.cos(0.4 * np.pi), 0.81], kicks[1], axis=0)
    return kicked(rng, kicks[0] + np.diff(ringing, axis=0, prepend=0))


def positions(tracks):
    return tracks.positions.reshape(tracks.n_tracks, -1).T


def from_arrays(x, dt=DT):
    return lf.Tracks.from_arrays(x[..., None], dt=dt)


SOUND = (trap, well, blurred, short, spring, long, oscillator)
PLANTED = {
    inertia: "inertia",
    smoothed: "smoothing",
    **dict.fromkeys((cubic, van_der_pol, duffing, lorenz, off_centre), "missing term"),
    varying: "varying D",
    populations: "populations",
    **dict.fromkeys((drift, warming), "drift"),
    **dict.fromkeys((switching, all_switching), "switching"),
    heavy_tails: "heavy tails",
    **dict.fromkeys((hum, long_hum), "spectral line"),
    **dict.fromkeys((elastic, resonance), "memory"),
}
UNDERDAMPED = (spring, oscillator, van_der_pol, duffing, smoothed)


def fit(case, seed):
    tracks, force = case(np.random.default_rng(seed))
    inertial = case in UNDERDAMPED
    engine = lf.UnderdampedLangevinInference if inertial else lf.OverdampedLangevinInference
    return engine(tracks).infer_force(force, lines=False)


def causes(case, seed):
    try:
        return fit(case, seed).diagnose().causes
    except (lf.ConvergenceError, lf.NotIdentifiableError):
        return ("refused",)


def main(count=100, first=1000):
    print("| Case | Any finding | The planted cause, first | Other findings |\n|---|---|---|---|")
    with ProcessPoolExecutor() as pool:
        for case in (*SOUND, *PLANTED):
            found = list(pool.map(partial(causes, case), range(first, first + count)))
            alarms, cause = np.mean([bool(each) for each in found]), PLANTED.get(case)
            named = f"{np.mean([each[:1] == (cause,) for each in found]):.0%}" if cause else ""
            others = [name for each in found for name in each if name != cause]
            listed = ", ".join(f"{others.count(name)} {name}" for name in sorted(set(others)))
            print(f"| {case.__name__} | {alarms:.0%} | {named} | {listed} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
