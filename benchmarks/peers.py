"""Two diffusive states, fitted by langevinfit, ExTrack and saspt to the same simulated tracks.

The peers run in an environment of their own, which needs:
    pip install extrack==1.6.3 saspt==0.4.0 "matplotlib<3.9"

Each tool gets one thread, and is told the number of states, whether they switch, the focal depth
and the exposure, as far as it can use them. Exits with 1 if an error of ours is larger than the
better peer's beyond chance, or if a fit of switching states is not 10 times faster than ExTrack's.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from molecules import molecules, stationary
from scipy import stats

import langevinfit as lf

# In um and s. Both states' shares of the molecules are the same with and without switching.
D, RATES, DT, NOISE, DEPTH = (0.05, 2.0), np.array([[0, 8.0], [12.0, 0]]), 0.01, 0.03, 0.7
FRACTIONS = stationary(RATES)
POINTS, MEAN_LENGTH, LONGEST = 20_000, 10, 10
START = {"D": [0.03, 1.5], "noise": 0.025}  # for ExTrack; the others need none
TRUTH = {"slow D": D[0], "fast D": D[1], "fraction": FRACTIONS[0]}
TRUTH |= {"rates": RATES[[0, 1], [1, 0]], "noise": NOISE}
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


class Condition(NamedTuple):
    switching: bool
    exposure: float
    depth: float | None


CONDITIONS = {
    "plain": Condition(False, 0.0, None),
    "blur": Condition(False, DT, None),
    "defocus": Condition(False, 0.0, DEPTH),
    "switching": Condition(True, 0.0, None),
    "switching+blur": Condition(True, DT, None),
    "all": Condition(True, DT, DEPTH),
}


def recording(name, seed):
    """Tracks cut into pieces, since ExTrack's likelihood is some 25 times slower on whole ones.

    Successive pieces share a point, so no step is lost.
    """
    switching, exposure, depth = CONDITIONS[name]
    rng = np.random.default_rng([seed, *name.encode()])
    camera = {"dt": DT, "exposure": exposure, "noise": NOISE, "depth": depth}
    tracks = molecules(
        D, RATES * switching, FRACTIONS, **camera, points=POINTS, mean_length=MEAN_LENGTH, rng=rng
    )
    return [X[i : i + LONGEST] for X in tracks for i in range(0, len(X) - 1, LONGEST - 1)]


def ours(tracks, condition):
    wall, cpu = time.perf_counter(), time.process_time()
    data = lf.Tracks.from_arrays(tracks, dt=DT, exposure=condition.exposure)
    engine = lf.OverdampedLangevinInference(data, threads=1)
    engine.infer_force(lf.monomials(0, 2))
    fit = engine.infer_states(2, switching=condition.switching, depth=condition.depth)
    return {
        "slow D": fit.states.D.value[0],
        "fast D": fit.states.D.value[1],
        "fraction": fit.states.fractions.value[0],
        "rates": fit.states.rates.value[[0, 1], [1, 0]],
        "noise": np.sqrt(np.mean(fit.localisation_error**2)),
        "wall": time.perf_counter() - wall,
        "cpu": time.process_time() - cpu,
    }


def peers(tracks, condition, python, cache):
    """What the peers return, and whether it came from the cache."""
    settings = {"dt": DT, "depth": condition.depth, "switching": condition.switching}
    settings = json.dumps(settings | {"start": START})
    X, cuts = np.concatenate(tracks), np.cumsum([len(track) for track in tracks])[:-1]
    key = hashlib.sha256(X.tobytes() + cuts.tobytes() + settings.encode()).hexdigest()
    known = json.loads(cache.read_text()) if cache and cache.exists() else {}
    if key in known:
        return known[key], True
    if not python:
        sys.exit("The peers' results for these tracks are not in the cache. Give --peer-python.")
    environment = {name: own for name, own in os.environ.items() if name != "PYTHONPATH"}
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "tracks.npz"), Path(folder, "result.json")
        np.savez(source, X=X, cuts=cuts)
        run = subprocess.run(
            [python, Path(__file__).with_name("peer_runner.py"), source, settings, target],
            env=environment | ONE_THREAD | {"MPLBACKEND": "Agg"},
            capture_output=True,
            text=True,
        )
        if run.returncode:
            sys.exit(f"The peers failed:\n{run.stderr}")
        known[key] = json.loads(target.read_text())
    if cache:
        cache.write_text(json.dumps(known))
    return known[key], False


def extrack_readings(found, condition):
    """Its fraction is that at the tracks' starts or, with switching, also the stationary one."""
    slow, fast = (0, 1) if found["D0"] < found["D1"] else (1, 0)
    rates = np.array([found[f"p{slow}{fast}"], found[f"p{fast}{slow}"]]) / DT
    reading = {"slow D": found[f"D{slow}"], "fast D": found[f"D{fast}"], "rates": rates}
    reading |= {"noise": found["LocErr"]}
    fractions = [found[f"F{slow}"], *[rates[1] / rates.sum()] * condition.switching]
    return [reading | {"fraction": fraction} for fraction in fractions]


def saspt_readings(found):
    """Its posterior, split at the geometric mean of the true D, by means and medians."""
    grid, noise, posterior = (np.array(found[key]) for key in ("D", "noise", "posterior"))
    slow, shares = grid < np.sqrt(np.prod(D)), posterior.sum(axis=1) / posterior.sum()
    parts = {"slow D": (grid[slow], shares[slow]), "fast D": (grid[~slow], shares[~slow])}
    parts["noise"] = noise, posterior.sum(axis=0)
    centres = (
        lambda x, w: np.average(x, weights=w),
        lambda x, w: np.exp(np.average(np.log(x[x > 0]), weights=w[x > 0])),
        lambda x, w: np.interp(0.5, (np.cumsum(w) - w / 2) / w.sum(), x),
    )
    return [
        {key: centre(*part) for key, part in parts.items()} | {"fraction": shares[slow].sum()}
        for centre in centres
    ]


def squared_errors(runs, quantity):
    """By seed, for the reading that turns out best. They are relative, but for the fraction."""
    truth = TRUTH[quantity]
    values = np.array([[np.atleast_1d(reading[quantity]) for reading in run] for run in runs])
    squares = np.mean(((values - truth) / (1 if quantity == "fraction" else truth)) ** 2, axis=2)
    return squares[:, squares.mean(axis=0).argmin()]


def compare(name, readings):
    """Print a row for each quantity, and return how many of ours are worse beyond chance."""
    worse = 0
    for quantity in TRUTH:
        if quantity == "rates" and not CONDITIONS[name].switching:
            continue
        squares = {
            tool: squared_errors(runs, quantity)
            for tool, runs in readings.items()
            if quantity in runs[0][0]
        }
        rms = {tool: 100 * np.sqrt(own.mean()) for tool, own in squares.items()}
        best = min(rms.keys() - {"ours"}, key=rms.get)
        # The seeds are paired, and a - b = (a^2 - b^2) / (a + b).
        gaps = 100**2 * (squares["ours"] - squares[best]) / (rms["ours"] + rms[best])
        gap, error = gaps.mean(), stats.sem(gaps)
        chance = stats.t.ppf(0.975, len(gaps) - 1) * error
        verdict = "WORSE" if gap > chance else "better" if gap < -chance else ""
        cells = "".join(f"{rms[tool]:9.1f}" if tool in rms else " " * 9 for tool in readings)
        print(f"{name:16}{quantity:10}{cells}{gap:+9.1f} ± {error:3.1f}  {verdict}".rstrip())
        worse += gap > chance
    return worse


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help=f"among {', '.join(CONDITIONS)}")
    parser.add_argument("--peer-python", metavar="PATH", help="the interpreter that has the peers")
    parser.add_argument("--cache", type=Path, help="a file that keeps the peers' results for reuse")
    parser.add_argument("--seeds", type=int, default=4)
    args = parser.parse_args()
    names = args.names or list(CONDITIONS)
    if args.seeds < 2 or not set(names) <= set(CONDITIONS):
        parser.error(f"Give two seeds or more, and conditions among {', '.join(CONDITIONS)}.")

    readings = {name: {"ours": [], "ExTrack": [], "saspt": []} for name in names}
    times, reused = {name: [] for name in names}, False
    for seed in range(args.seeds):
        for name in names:
            tracks, condition = recording(name, seed), CONDITIONS[name]
            found, cached = peers(tracks, condition, args.peer_python, args.cache)
            if seed == 0:
                ours(tracks[:300], condition)  # to warm up
            own, reused = ours(tracks, condition), reused or cached
            readings[name]["ours"].append([own])
            readings[name]["ExTrack"].append(extrack_readings(found["ExTrack"], condition))
            readings[name]["saspt"].append(saspt_readings(found["saspt"]))
            runs = own, found["ExTrack"], found["saspt"]
            times[name].append([[run["wall"], run["cpu"]] for run in runs])
            print(f"{name}, seed {seed}: done", file=sys.stderr, flush=True)

    print(", ".join(f"{tool} {version}" for tool, version in found["versions"].items()))
    print("\nRoot mean square errors in %, and ours less the better peer's with its standard error")
    print(f"{'':26}{'ours':>9}{'ExTrack':>9}{'saspt':>9}")
    short = sum(compare(name, readings[name]) for name in names)
    print("\nMedian seconds, wall / CPU" + ". The peers' are from an earlier run." * reused)
    print(f"{'':16}{'ours':>16}{'ExTrack':>16}{'saspt':>16}{'ExTrack / ours':>16}")
    for name in names:
        medians = np.median(times[name], axis=0)
        ratios = medians[1] / medians[0]
        print(f"{name:16}" + "".join(f"{a:8.2f} /{b:6.2f}" for a, b in [*medians, ratios]))
        short += CONDITIONS[name].switching and ratios.min() < 10
    return bool(short)


if __name__ == "__main__":
    sys.exit(main())
