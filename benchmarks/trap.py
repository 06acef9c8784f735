"""Trap calibration on simulated signals: the coverage of its intervals, and pylake beside it.

    python benchmarks/trap.py coverage [CASE ...] [--seeds 200]
    python benchmarks/trap.py peer --peer-python PATH

The peer runs in an environment of its own, which needs `pip install lumicks.pylake==1.8.0`. It is
told the bead, the fluid and the frequencies of the hum, and fits the diode with the hydrodynamic
correction over its default band. Exits with 1 if a coverage is outside 91 to 98%, if an error of
ours is larger than the peer's beyond chance, or if we take longer.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

TEMPERATURE, VISCOSITY, FLUID, SOLID, SENSITIVITY = 293.15, 1.002e-3, 998.0, 1050.0, 4e-7
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


class Case(NamedTuple):
    """A bead and an instrument. Frequencies are in Hz, and sizes in the bead's deviations."""

    radius: float = 1e-6
    corner: float = 800.0
    rate: float = 78_125.0
    samples: int = 150_000
    diode: tuple[float, float] | None = (9000.0, 0.45)
    low_pass: tuple[float, float] | None = (0.43, 25)  # over the rate, and Butterworth's order
    averaged: int = 1  # of the 16 instants in a step
    noise: float = 0.0
    hum: tuple[float, ...] = ()
    drift: float = 0.0  # a random walk's, over the whole recording
    creep: float = 0.0  # likewise of a parabola
    resonance: float | None = None
    lost: float = 0.0
    tracks: int = 1
    lengths: bool = False  # whether the signal is in metres

    @property
    def stiffness(self):
        return 2 * np.pi * self.corner * 6 * np.pi * VISCOSITY * self.radius


CAMERA = Case(1.4e-6, 9.0, 150.0, 30_000, None, None, 16, lengths=True)
CASES = {
    "diode": Case(),
    "large bead": Case(2.2e-6, 700.0, samples=40_000),
    "stiff": Case(0.5e-6, 4000.0),
    "slow diode": Case(1e-6, 5000.0, diode=(3500.0, 0.3)),
    "weak diode": Case(diode=(12_000.0, 0.93)),
    "fast detector": Case(diode=None),
    "hum and noise": Case(noise=0.05, hum=(49.98, 149.94, 11_300.0)),
    "drift": Case(drift=5.0, creep=10.0),
    "resonance": Case(resonance=2500.0),
    "soft filter": Case(low_pass=(0.3, 4)),
    "aliased": Case(rate=20_000.0, samples=40_000, diode=(7000.0, 0.4), low_pass=None),
    "camera": CAMERA,
    "half exposure": CAMERA._replace(corner=20.0, averaged=8, noise=0.1),
    "noisy camera": CAMERA._replace(corner=2.0, averaged=1, noise=0.3, lengths=False),
    "lost frames": CAMERA._replace(lost=0.1, samples=10_000),
    "short tracks": CAMERA._replace(corner=2.0, tracks=100),
    "short": CAMERA._replace(corner=2.0, samples=2000),
}


def signal(case, rng):
    """White noise shaped by the fluctuation-dissipation theorem, on a finer and longer grid."""
    fine = 1 if case.low_pass and case.low_pass[1] > 10 else 16
    size, rate = fine * case.samples * 5 // 4, fine * case.rate
    f = np.fft.rfftfreq(size, 1 / rate)
    omega, R = 2 * np.pi * f, case.radius
    depth = R * np.sqrt(-1j * omega * FLUID / VISCOSITY)
    friction = 6 * np.pi * VISCOSITY * R * (1 + depth + depth**2 / 9)
    response = 1 / (
        case.stiffness - 1j * omega * friction - 4 / 3 * np.pi * R**3 * SOLID * omega**2
    )
    energy = 1.380649e-23 * TEMPERATURE
    power = 2 * energy * friction.real * abs(response) ** 2
    if case.resonance:
        power *= 1 + 2 * np.exp(-(((f / case.resonance - 1) / 0.06) ** 2))
    if case.diode:
        corner, instant = case.diode
        power *= instant**2 + (1 - instant**2) / (1 + (f / corner) ** 2)
    if case.low_pass:
        power /= 1 + (f / (case.low_pass[0] * case.rate)) ** (2 * case.low_pass[1])
    amplitudes = rng.standard_normal(2 * len(f)).view(complex) * np.sqrt(power * rate * size / 2)
    x = np.fft.irfft(amplitudes, size)[: fine * case.samples]
    x = x.reshape(-1, fine)[:, : case.averaged].mean(axis=1)

    n, t = case.samples, np.arange(case.samples) / case.rate
    faults = case.noise * rng.standard_normal(n) + case.creep * (t / t[-1]) ** 2
    faults += case.drift * rng.standard_normal(n).cumsum() / np.sqrt(n)
    for frequency in case.hum:
        faults += 0.2 * np.sin(2 * np.pi * (frequency * t + rng.random()))
    x += np.sqrt(energy / case.stiffness) * faults
    x[rng.random(n) < case.lost] = np.nan
    return x if case.lengths else x / SENSITIVITY


def ours(case, x):
    """The calibration, the time that it took, and the time to make the tracks."""
    import langevinfit as lf  # the peer's interpreter, which runs this file too, lacks it

    began = time.process_time()
    tracks = lf.Tracks.from_arrays(
        [own[:, None] for own in np.split(x, case.tracks)], 1 / case.rate
    )
    if case.lengths:
        tracks = replace(tracks, length_unit="m")
    ready = time.process_time()
    found = lf.calibrate_trap(tracks, TEMPERATURE, case.radius, VISCOSITY)
    return found, time.process_time() - ready, ready - began


def coverage(names, seeds):
    holds = True
    print(f"{'case':15}{'quantity':13}{'covered':>8}{'bias':>8}{'rms':>8}{'stderr':>8}")
    for name in names or CASES:
        case = CASES[name]
        rngs = (np.random.default_rng([seed, *name.encode()]) for seed in range(seeds))
        found = [ours(case, signal(case, rng))[0] for rng in rngs]
        second = {"corner": case.corner} if case.lengths else {"sensitivity": SENSITIVITY}
        for key, truth in {"stiffness": case.stiffness, **second}.items():
            each = [getattr(own, key)[0] for own in found]
            value, stderr = np.transpose([(own.value, own.stderr) for own in each]) / truth
            covered = np.mean([own.low <= truth <= own.high for own in each])
            errors = np.mean(value - 1), np.sqrt(np.mean((value - 1) ** 2)), stderr.mean()
            row = "".join(f"{share:8.1%}" for share in (covered, *errors))
            print(f"{name:15}{key:13}{row}", flush=True)
            holds &= 0.91 <= covered <= 0.98
    return holds


def pylake(folder):
    """Run in the peer's interpreter: calibrate each saved signal, and print the results."""
    import lumicks.pylake as lk

    results = []
    for i, fields in enumerate(json.loads(Path(folder, "cases.json").read_text())):
        case, volts, began = Case(*fields), np.load(Path(folder, f"{i}.npy")), time.process_time()
        found = lk.calibrate_force(
            volts,
            2e6 * case.radius,
            TEMPERATURE - 273.15,
            sample_rate=case.rate,
            viscosity=VISCOSITY,
            hydrodynamically_correct=True,
            rho_sample=FLUID,
            rho_bead=SOLID,
            num_points_per_block=case.samples // 2000,
            excluded_ranges=[(f - 5, f + 5) for f in case.hum],
        )
        numbers = 1e-3 * found.stiffness, 1e-6 * found.displacement_sensitivity
        results.append([*numbers, time.process_time() - began])
    print(json.dumps(results))


def peer(python, spectra):
    """Varied beads, corners and diodes, every other one with hum; then a million samples."""
    rng, cases = np.random.default_rng(0), []
    for i in range(spectra):
        radius, corner = np.exp(rng.uniform(np.log([0.4e-6, 150]), np.log([2.5e-6, 3000])))
        diode, hum = (rng.uniform(6000, 15_000), rng.uniform(0.25, 0.6)), (50.0, 150.0)[: i % 2 * 2]
        cases.append(Case(radius, corner, samples=400_000, diode=diode, hum=hum))
    cases += [Case(samples=1_000_000)] * 15
    environment = {name: own for name, own in os.environ.items() if name != "PYTHONPATH"}
    own = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "cases.json").write_text(json.dumps(cases))
        for i, case in enumerate(cases):
            np.save(Path(folder, f"{i}.npy"), volts := signal(case, rng))
            found, *times = ours(case, volts)
            own.append([found.stiffness.value[0], found.sensitivity.value[0], *times])
        run = subprocess.run(
            [python, __file__, "pylake", folder],
            env=environment | ONE_THREAD | {"MPLBACKEND": "Agg"},
            capture_output=True,
            text=True,
        )
    if run.returncode:
        sys.exit(f"The peer failed:\n{run.stderr}")
    truth = np.array([(case.stiffness, SENSITIVITY) for case in cases[:spectra]])
    squares, times = [], []
    print(f"{'':13}{'stiffness':>10}{'sensitivity':>13}{'1e6 samples':>13}")
    for name, results in (("langevinfit", own), ("pylake", json.loads(run.stdout))):
        results = np.array(results)
        squares.append((results[:spectra, :2] / truth - 1) ** 2)
        times.append(np.median(results[spectra:, 2]))
        print(
            "{:13}{:10.2%}{:13.2%}{:11.3f} s".format(name, *squares[-1].mean(0) ** 0.5, times[-1])
        )
    excess = np.subtract(*squares)
    z = excess.mean(axis=0) / excess.std(axis=0, ddof=1) * np.sqrt(spectra)
    print("{:13}{:10.1f}{:13.1f}".format("paired z", *z))
    print(f"Making Tracks of a million samples takes {np.median(np.array(own)[spectra:, 3]):.3f} s")
    return z.max() < 2 and times[0] <= times[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["coverage", "peer", "pylake"])
    parser.add_argument("names", nargs="*", help="the cases; by default all")
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--spectra", type=int, default=20)
    parser.add_argument("--peer-python")
    args = parser.parse_args()
    if args.study == "pylake":
        return pylake(*args.names)
    if args.study == "coverage":
        return not coverage(args.names, args.seeds)
    return not peer(args.peer_python or parser.error("Give --peer-python."), args.spectra)


if __name__ == "__main__":
    sys.exit(main())
