"""The friction on a sphere in a fluid, at any frequency and beside a wall. All is in SI units."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval

from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats

WATER, POLYSTYRENE = 998.0, 1050.0  # kg/m3
_LIQUID = 253.15, 383.15  # K, the range of the formula for water
# The mobility over that in bulk, in powers of radius / distance. The first is Faxen's series, and
# the second interpolates Brenner's (Schaeffer, Noerrelykke and Howard 2007).
_LATERAL = 1, -9 / 16, 0, 1 / 8, -45 / 256, -1 / 16
_AXIAL = 1, -9 / 8, 0, 1 / 2, -57 / 100, 1 / 5, 0, 0, 0, 0, 0, 7 / 200, -1 / 25


def water_viscosity(temperature: float) -> float:
    """The viscosity of water at one atmosphere in Pa s, after Huber et al. (2009)."""
    if not _LIQUID[0] <= temperature <= _LIQUID[1]:
        raise InputError(f"Water is not liquid at {temperature:g} K. Give viscosity= in Pa s.")
    powers = (temperature / 300) ** np.array([-1.9, -7.7, -19.6, -40.0])
    return float(powers @ [280.68e-6, 511.45e-6, 61.131e-6, 0.45903e-6])


@dataclass(frozen=True)
class Bead:
    """A sphere that moves along one axis, with its centre at `wall_distance` from a plane."""

    radius: float
    viscosity: float
    density: float = POLYSTYRENE
    fluid_density: float = WATER
    wall_distance: float = np.inf
    axial: bool = False  # whether the axis is perpendicular to the wall
    expanded: bool = False  # whether friction along it is that of Tolic-Noerrelykke et al. (2006)

    @property
    def wall_factor(self) -> float:
        """The drag over that in bulk, for slow motion."""
        series = _AXIAL if self.axial else _LATERAL
        return float(1 / polyval(self.radius / self.wall_distance, series))

    @property
    def drag(self) -> float:
        """The friction for slow motion, in N s/m."""
        return 6 * np.pi * self.viscosity * self.radius * self.wall_factor

    @property
    def mass(self) -> float:
        return 4 / 3 * np.pi * self.radius**3 * self.density

    def with_drag(self, drag: float, unknown: str) -> "Bead":
        """The bead whose "viscosity", or far from a wall whose "radius", gives this drag."""
        return replace(self, **{unknown: getattr(self, unknown) * drag / self.drag})

    def friction(self, frequency: Floats) -> Any:
        """The complex friction over `drag`, for motion that goes as exp(-2 pi i frequency t).

        In bulk it is Stokes's. A wall adds to the mobility its reflection of a point force, scaled
        to give `wall_factor` for slow motion.
        """
        wake = self.radius * np.sqrt(np.pi * frequency * self.fluid_density / self.viscosity)
        bulk = 1 + (1 - 1j) * wake - 2j / 9 * wake**2
        if self.wall_distance == np.inf:
            return bulk
        factor, height = self.wall_factor, self.wall_distance / self.radius
        if self.expanded and not self.axial:
            wake = np.minimum(wake, 1.0)  # the formula is an expansion in it
            screened = 1 - np.exp(-(1 - 1j) * (2 * height - 1) * wake)
            reflected = 1 - (1 - 1j) / 3 * wake + 2j / 9 * wake**2 - 4 / 3 * screened
            return bulk / (factor - (factor - 1) * reflected)
        reflected = np.interp(np.log(wake * height), *_reflection(self.axial))
        friction = 1 / (factor / bulk - (factor - 1) * reflected)
        return np.maximum(friction.real, 1.0) + 1j * friction.imag  # steady flow dissipates least


@cache
def _reflection(axial: bool) -> tuple[Floats, Any]:
    """The flow that a wall sends back to an oscillating point force, over the steady one.

    Returns the logarithms of the distance in viscous penetration depths, and the ratios there. Each
    is an integral over the wave number k along the wall, in units of one over the distance. The
    pressure decays towards the wall at the rate k, and the vorticity at the rate s.
    """
    depths, logs = np.linspace(-9, 9, 721), np.linspace(-14, 3.5, 120)
    k, rate = np.exp(logs), -2j * np.exp(2 * depths)[:, None]
    s = np.sqrt(k**2 + rate)
    excess = rate / (s + k)  # s - k, without its rounding
    lag = np.expm1(-excess)
    if axial:
        flow = k / s * (excess**2 - 2 * k * excess * lag + k * (s + k) * lag**2) / (excess * rate)
    else:
        flow = (excess**2 + 2 * s * excess * lag + s * (s + k) * lag**2) / (excess * rate)
        flow += (1 + lag) ** 2 / s
    return depths, 4 / 3 * np.trapezoid(k**2 * np.exp(-2 * k) * flow, logs)
