"""The names of a model's variables, and the points at which a user evaluates it."""

from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from langevinfit.checks import as_numbers
from langevinfit.data.detections.arrays import axis_names
from langevinfit.data.layout import state_names
from langevinfit.data.neighbours import Geometry, Neighbours
from langevinfit.data.points import Covariates, Crowd, Points
from langevinfit.data.units import Units
from langevinfit.errors import InputError

RANKS = ("scalar", "vector", "matrix")


def component_names(dim: int, rank: int, hidden: tuple[str, ...] = ()) -> tuple[str, ...]:
    """Name the outputs: Fx, Fy for a force; Dxx, Dxy, Dyy for a diffusion's upper triangle."""
    axes = axis_names(dim) + hidden if dim > 1 or hidden else ("",)
    if rank == 2:
        return tuple(
            f"D{axes[a]}{axes[b]}" for a, b in zip(*np.triu_indices(len(axes)), strict=True)
        )
    return tuple(f"F{axis}" for axis in axes) if rank else ("U",)


def uses_velocity(variables: Set[str], dim: int) -> bool:
    return not variables.isdisjoint(state_names(dim)[dim:])


def given_points(
    x: Any,
    v: Any,
    inputs: Mapping[str, Any],
    variables: Set[str],
    units: Units,
    geometry: Geometry | None,
) -> Points:
    """A user's points in standard units. In one dimension the last axis may be left out.

    With a `geometry` they are particles that interact: (particles, d), or (frames, particles, d).
    """
    dim, x = units.dim, as_numbers(x, "x")
    if v is not None and not units.layout.inertia:
        raise InputError("An overdamped model does not depend on the velocity. Leave out v.")
    if v is None and uses_velocity(variables, dim):
        raise InputError("This model depends on the velocity. Give v as well as x.")
    if dim > 1 and x.shape[-1:] != (dim,):
        raise InputError(f"x has shape {x.shape}. Give points as rows of {dim} coordinates.")
    wanted = sorted(variables - {*state_names(dim)})
    if missing := [name for name in wanted if name not in inputs]:
        raise InputError(f"This model depends on {missing[0]}. Give {missing[0]}= as well as x.")

    def like(values: Any, name: str, shape: tuple[int, ...]) -> Any:
        values = as_numbers(values, name)
        try:
            same = np.squeeze(values).shape == tuple(size for size in shape if size != 1)
            return values.reshape(shape) if same else np.broadcast_to(values, shape)
        except ValueError as error:
            raise InputError(
                f"{name} has shape {values.shape} and x has {x.shape}. Give one for each point."
            ) from error

    v = like(0.0 if v is None else v, "v", x.shape)
    shape = x.shape[:-1] if dim > 1 else x.shape
    values = {name: like(inputs[name], name, shape).ravel() for name in wanted}
    parts = [x.reshape(-1, dim), v.reshape(-1, dim)][: units.layout.order]
    unused = np.zeros(len(parts[0]))
    states = np.column_stack([*parts, *(values.get(name, unused) for name in units.layout.hidden)])
    standard = units.standard_states(states.T)
    covariates = Covariates.given(values, len(states))
    if geometry:
        together = (shape[:-1] if dim == 1 and x.ndim > 1 and shape[-1] == 1 else shape)[-1:]
        frame, places = covariates.rows // max((1, *together)), states[:, : len(geometry.box)]
        neighbours = Neighbours.find(places, frame, geometry, 0.0)
        covariates = covariates._replace(crowd=Crowd.still(neighbours, covariates, standard))
    return Points(standard, covariates)
