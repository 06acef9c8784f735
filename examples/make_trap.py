"""Writes trap.npy: one second of a simulated photodiode's signal, in volts at 50 kHz.

A polystyrene bead of radius 1 um sits in a trap of 80 pN/um, in water at 22 C, and the sensitivity
is 600 nm/V. The diode passes 40% at once and has a corner of 7 kHz, a converter cuts the spectrum
off at 21 kHz, and the mains hum at 50 Hz.
"""

from pathlib import Path

import numpy as np

STIFFNESS, RADIUS, VISCOSITY, ENERGY, RATE = 8e-5, 1e-6, 0.9544e-3, 1.380649e-23 * 295.15, 50_000
rng, size = np.random.default_rng(1), 4 * RATE  # a part is kept, so that it is not periodic
f = np.fft.rfftfreq(size, 1 / RATE)
omega = 2 * np.pi * f
depth = RADIUS * np.sqrt(-1j * omega * 998 / VISCOSITY)
friction = 6 * np.pi * VISCOSITY * RADIUS * (1 + depth + depth**2 / 9)
mass = 4 / 3 * np.pi * RADIUS**3 * 1050
power = 2 * ENERGY * friction.real / abs(STIFFNESS - 1j * omega * friction - mass * omega**2) ** 2
power *= (0.4**2 + (1 - 0.4**2) / (1 + (f / 7000) ** 2)) / (1 + (f / 21_000) ** 50)
metres = np.fft.irfft(np.sqrt(power * RATE) * np.fft.rfft(rng.standard_normal(size)))[:RATE]
volts = metres / 6e-7 + 0.004 * np.sin(2 * np.pi * 50 * np.arange(RATE) / RATE)
np.save(Path(__file__).with_name("trap.npy"), volts.astype(np.float32))
