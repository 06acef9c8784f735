"""What the user knows of the experiment, checked, and the physical numbers that follow from it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from langevinfit.calibration.fluid import POLYSTYRENE, WATER, Bead, water_viscosity
from langevinfit.checks import positive_number, switch
from langevinfit.data.reading.tables.names import spelled
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.errors import InputError
from langevinfit.notes import Note
from langevinfit.results.si import BOLTZMANN, in_SI

_COLDEST = 150.0  # K: a lower temperature is most likely in degrees Celsius
_LARGEST = 1e-3  # m: a larger radius is most likely in micrometres
_LIGHTEST = 25.0  # kg/m3: a solid with a lower density is most likely in g/cm3
_NEAREST = 1.5  # radii from the wall, within which the formulas lose their accuracy


class Law(NamedTuple):
    """A quantity as `factor` times powers of the corner in Hz and of D in (signal units)^2 / s."""

    factor: float
    corner: float = 0.0
    D: float = 0.0


@dataclass(frozen=True)
class Experiment:
    """All in SI units, with None for what is unknown."""

    temperature: float
    metre: float | None  # in a unit of the signal
    second: float  # in a unit of time
    radius: float | None
    radius_error: float
    viscosity: float | None  # as given
    densities: tuple[float, float]  # of the bead and of the fluid
    wall_distance: float
    axial: int | None  # the axis that is perpendicular to the wall
    hydrodynamics: bool
    imaged: bool  # whether the signal is in lengths or in pixels
    expanded: bool = False  # as in `Bead`

    @classmethod
    def of(
        cls, tracks: Tracks, temperature: Any, hydrodynamics: Any, axial: Any, **optional: Any
    ) -> "Experiment":
        """Check the arguments of `calibrate_trap`, alone and against each other."""
        given = {key: positive_number(v, key) for key, v in optional.items() if v is not None}
        if (kelvin := positive_number(temperature, "temperature")) < _COLDEST:
            raise InputError(f"temperature must be in kelvin, and {kelvin:g} is not. Add 273.15.")
        metre = None
        with suppress(InputError):  # the signal is in volts, pixels or the like
            metre = in_SI(str(tracks.length_unit), "s")[0]
        radius, distance = given.get("radius"), given.get("wall_distance", np.inf)
        inertia = switch(hydrodynamics, "hydrodynamics") and bool(
            {"radius", "viscosity"} & {*given}
        )
        if radius is None:
            if metre is None:
                raise InputError(
                    "The signal has no known unit of length, so its scale must come from the "
                    "bead's drag. Give radius= in metres, or length_unit as m, mm, um or nm."
                )
            for name in sorted({"radius_error", "wall_distance"} & {*given}):
                raise InputError(f"{name} needs the bead's size. Give radius= in metres.")
        elif radius > _LARGEST:
            raise InputError(f"radius must be in metres, and {radius:g} is not. 1 um is 1e-6.")
        elif given.get("radius_error", 0.0) > radius / 2:
            raise InputError("radius_error must be in metres, and under half the radius.")
        elif not radius < distance or _LARGEST * 100 < distance < np.inf:
            raise InputError(
                "wall_distance must be in metres from the bead's centre, and so more than the "
                f"radius, not {distance:g}."
            )
        for name in sorted({"bead_density", "fluid_density"} & {*given}):
            if not inertia:
                raise InputError(
                    f"{name} matters only to inertia, which needs radius= and is left out by "
                    "hydrodynamics=False. Leave it out, or change those."
                )
        if given.get("bead_density", POLYSTYRENE) < _LIGHTEST:
            raise InputError("bead_density must be in kg/m3, such as 2000 for silica.")
        if axial is not None and distance == np.inf:
            raise InputError("axial names the axis towards a wall. Give wall_distance= too.")
        return cls(
            kelvin,
            metre,
            in_SI("m", tracks.time_unit or "s")[1],
            radius,
            given.get("radius_error", 0.0),
            given.get("viscosity"),
            (given.get("bead_density", POLYSTYRENE), given.get("fluid_density", WATER)),
            distance,
            _axial(tracks.names, axial),
            inertia,
            metre is not None or spelled(str(tracks.length_unit)) == "px",
        )

    def bead(self, axis: int) -> Bead | None:
        """The bead as stated, in water if no fluid is. If the radius is unknown, it is 1 m."""
        if self.radius is None and self.viscosity is None:
            return None
        viscosity = self.viscosity or water_viscosity(self.temperature)
        (own, fluid), wall = self.densities, (self.wall_distance, axis == self.axial, self.expanded)
        return Bead(self.radius or 1.0, viscosity, own, fluid, *wall)

    def inertia(self, axis: int, unit: float) -> Bead | Callable[[float], Bead] | None:
        """The bead whose inertia counts. For lengths it is a function of D, in this unit of D."""
        if not self.hydrodynamics or not (bead := self.bead(axis)):
            return None
        if self.metre is None:
            return bead
        drag = BOLTZMANN * self.temperature / (unit * self.metre**2)
        return lambda D: bead.with_drag(drag / D, "viscosity" if self.radius else "radius")

    def laws(self, axis: int) -> dict[str, Law]:
        """Each quantity that can be known. Einstein's relation gives the drag or the scale."""
        energy, bead = BOLTZMANN * self.temperature, self.bead(axis)
        if self.metre is None:
            assert bead
            drag, scale = Law(bead.drag), Law(np.sqrt(energy / bead.drag), D=-0.5)
            own = {"viscosity": Law(bead.viscosity)}
        else:
            drag, scale, own = Law(energy / self.metre**2, D=-1.0), Law(self.metre), {}
            if bead:
                ratio = drag.factor / bead.drag
                own["viscosity"] = Law(ratio * bead.viscosity, D=-1.0)
                own["stokes_ratio"] = Law(ratio, D=-1.0)
                if not self.radius:
                    own = {"viscosity": Law(bead.viscosity), "radius": Law(ratio, D=-1.0)}
        if self.radius:
            own["radius"] = Law(self.radius)
        return own | {
            "stiffness": Law(2 * np.pi * drag.factor, 1.0, drag.D),
            "corner": Law(1.0, 1.0),
            "sensitivity": scale,
            "force_sensitivity": Law(2 * np.pi * drag.factor * scale.factor, 1.0, drag.D + scale.D),
            "diffusion": Law(energy / drag.factor, D=-drag.D),
            "drag": drag,
        }

    def with_smaller_bead(self) -> "Experiment":
        """The radius less its standard error, taken in its logarithm."""
        if not self.radius:
            return self
        return replace(self, radius=self.radius * np.exp(-self.radius_error / self.radius))

    def notes(self, names: tuple[str, ...]) -> list[Note]:
        """What was assumed, for coordinates with these names."""
        notes = []
        if self.radius and not self.viscosity:
            use = "Stokes's law is checked" if self.metre else "the drag is computed"
            water = f"{1e3 * water_viscosity(self.temperature):.4g} mPa s"
            text = f"No viscosity was given, so {use} for water at {self.temperature:g} K: {water}."
            notes.append(Note("water", text))
        if self.hydrodynamics:
            text = "The inertia of the bead ({:g} kg/m3) and of the fluid ({:g} kg/m3) is included."
            notes.append(Note("inertia", text.format(*self.densities)))
        else:
            remedy = "" if self.radius or self.viscosity else " Give radius= to include it."
            notes.append(Note("no inertia", f"The fluid's inertia is left out.{remedy}"))
        if self.radius and self.wall_distance < np.inf:
            factors = [
                f"{bead.wall_factor:.4g} in {name!r} ({'towards' if bead.axial else 'along'} it)"
                for axis, name in enumerate(names)
                if (bead := self.bead(axis))
            ]
            notes.append(Note("wall", f"The wall multiplies the drag by {', '.join(factors)}."))
            if self.wall_distance < _NEAREST * self.radius:
                text = f"The bead is within {_NEAREST} radii of the wall, where the formulas for"
                notes.append(Note("near wall", f"{text} its drag err by more than the errors say."))
        return notes


def _axial(names: tuple[str, ...], axial: Any) -> int | None:
    """The axis towards the wall. By default it is named z, or is the third of three."""
    if axial is None:
        named = [i for i, name in enumerate(names) if name.lower().split()[:1] == ["z"]]
        return named[0] if named else 2 if len(names) == 3 else None
    if axial is False:
        return None
    if isinstance(axial, str) and axial in names:
        return names.index(axial)
    if isinstance(axial, int | np.integer) and axial is not True and 0 <= axial < len(names):
        return int(axial)
    raise InputError(f"axial must be one of {list(names)} or its index from 0, not {axial!r}.")
