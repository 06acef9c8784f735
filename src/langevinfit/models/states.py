"""The positions and velocities at which a user evaluates a model."""

from typing import Any

import numpy as np

from langevinfit.arrays import Floats
from langevinfit.errors import InputError
from langevinfit.tracks.detections import as_numbers
from langevinfit.tracks.from_arrays import axis_names


def state_names(dim: int) -> tuple[str, ...]:
    """x, y, ... and then vx, vy, ...; in one dimension, x and v."""
    axes = axis_names(dim)
    return axes + (("v",) if dim == 1 else tuple(f"v{axis}" for axis in axes))


def as_states(x: Any, v: Any, dim: int, needs_velocity: bool) -> Floats:
    """Rows of (x, v), shape (points, 2 d). In one dimension the last axis may be left out."""
    if v is None and needs_velocity:
        raise InputError("This force depends on the velocity. Give v as well as x.")
    x = as_numbers(x, "x")
    if dim > 1 and x.shape[-1:] != (dim,):
        raise InputError(f"x has shape {x.shape}. Give points as rows of {dim} coordinates.")
    v = np.zeros_like(x) if v is None else as_numbers(v, "v")
    try:
        v = np.broadcast_to(v, x.shape)
    except ValueError as error:
        raise InputError(f"v has shape {v.shape} and x has {x.shape}. Make them equal.") from error
    return np.hstack([x.reshape(-1, dim), v.reshape(-1, dim)])
