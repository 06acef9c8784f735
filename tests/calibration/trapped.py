"""Simulated signals of a trapped bead, which share no code with the calibration."""

from dataclasses import replace

import numpy as np
from scipy.signal import lfilter

import langevinfit as lf

TEMPERATURE, VISCOSITY, RADIUS, SENSITIVITY, RATE = 293.15, 1e-3, 1.5e-6, 5e-7, 60_000.0
ENERGY, DRAG = 1.380649e-23 * TEMPERATURE, 6 * np.pi * VISCOSITY * RADIUS
STIFFNESS = 2 * np.pi * 600 * DRAG
KNOWN = {"temperature": TEMPERATURE, "radius": RADIUS, "viscosity": VISCOSITY}


def stokes(f):
    depth = RADIUS * np.sqrt(-2j * np.pi * f * 998 / VISCOSITY)
    return DRAG * (1 + depth + depth**2 / 9)


def volts(rng, n=60_000, stiffness=STIFFNESS, diode=(8000, 0.4), friction=stokes, gain=None):
    """A bead with inertia, behind a photodiode and a converter that cuts off at 26 kHz."""
    f = np.fft.rfftfreq(2 * n, 1 / RATE) + 1e-9
    omega, own, mass = 2 * np.pi * f, friction(f), 4 / 3 * np.pi * RADIUS**3 * 1050
    power = 2 * ENERGY * own.real / abs(stiffness - 1j * omega * own - mass * omega**2) ** 2
    power *= (gain(f) if gain else 1) / (1 + (f / 26_000) ** 50)
    if diode:
        power *= diode[1] ** 2 + (1 - diode[1] ** 2) / (1 + (f / diode[0]) ** 2)
    shaped = np.sqrt(power * RATE) * np.fft.rfft(rng.standard_normal(2 * n))
    return np.fft.irfft(shaped)[:n] / SENSITIVITY


def filmed(rng, n=10_000, corner=5.0, rate=100.0, open_for=20):
    """An overdamped bead in metres. The shutter is open for some of 20 instants in each frame."""
    decay = np.exp(-2 * np.pi * corner / rate / 20)
    kicks = np.sqrt(ENERGY / (2 * np.pi * corner * DRAG)) * rng.standard_normal(20 * n)
    kicks[1:] *= np.sqrt(1 - decay**2)
    return lfilter([1], [1, -decay], kicks).reshape(n, 20)[:, :open_for].mean(axis=1)


def from_volts(signal, **keywords):
    return lf.calibrate_trap(lf.Tracks.from_arrays(signal, dt=1 / RATE), **KNOWN | keywords)


def in_metres(signal, dt=0.01, **keywords):
    return replace(lf.Tracks.from_arrays(signal, dt=dt, **keywords), length_unit="m")


def agrees(found, truth, widest, axis=0):
    """Whether the truth is within three errors, and the error below this share of it."""
    own = found[axis]
    return abs(own.value - truth) < 3 * own.stderr < 3 * widest * truth
