"""A JAX function as the user sees it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from langevinfit.checks import as_numbers, switch, whole_number
from langevinfit.data.layout import state_names
from langevinfit.data.neighbours import Geometry
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.data.units import Units
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats
from langevinfit.terms.functions.function import Function
from langevinfit.terms.jax.clusters import ClusterFunction
from langevinfit.terms.jax.compiled import Compiled
from langevinfit.terms.psf import PSF


def from_jax(
    function: Callable[..., Any],
    params: Any,
    dim: int = 1,
    *,
    period: Any = None,
    particles_input: bool = False,
    cutoff: float | None = None,
    space: int | None = None,
) -> JaxFunction:
    """Build a model of a force or a diffusion from a JAX function, such as a neural network.

    It needs langevinfit[jax], and runs in double precision. All values are in the tracks' units.

    function: `function(params, x)` of one point x, (dim,). Further arguments without a default are
        filled by name: v (dim,), t, dataset or any input. A force returns (dim,); a diffusion a
        number, a diagonal (dim,) or a symmetric matrix (dim, dim).
    params: any pytree of up to 5,000 numbers, which also gives the starting values.
    dim: the number of coordinates.
    period: after which the function repeats, if positions may arrive wrapped; one for all axes, or
        one for each, with None for those that do not repeat.
    particles_input: the function takes x (N, dim), and v and inputs likewise, and gives the force
        on each particle. It is called with a particle and its neighbours, in any order and at their
        nearest periodic images. If it takes `mask` (N,), it must ignore those marked False, and
        then compiles for fewer values of N.
    cutoff: with particles_input, the distance past which particles do not affect each other.
    space: with particles_input, how many of the coordinates are the position. By default all.

    Returns a `PSF`, whose method `unflatten` turns `fit.theta` into a pytree like params.

    >>> model = lf.from_jax(lambda p, x: -p["k"] * x, {"k": 1.0})
    >>> model.param_names
    ('k',)
    """
    try:
        import jax  # noqa: F401
    except ImportError as error:
        raise InputError("from_jax needs JAX. Install langevinfit[jax].") from error
    dim, many = whole_number(dim, "dim"), switch(particles_input, "particles_input")
    compiled = Compiled(function, params, dim, many)
    lengths = as_numbers(np.nan if period is None else period, "period")
    if lengths.shape not in ((), (dim,)) or np.any(lengths <= 0):
        raise InputError("period must be a positive number, or one for each axis.")
    rank = 1 if compiled.shape == (dim,) or dim == 1 else 2
    if not particles_input and (cutoff, space) != (None, None):
        raise InputError("cutoff and space belong to particles_input=True. Give that too.")
    lengths, space = np.broadcast_to(lengths, dim), dim if space is None else space
    geometry = Geometry.of(space, lengths[:space], cutoff) if particles_input else None
    return JaxFunction(compiled, rank, lengths, geometry)


@dataclass(frozen=True, eq=False, repr=False)
class JaxFunction(PSF):
    compiled: Compiled
    rank: int
    lengths: Floats
    reach: Geometry | None
    held: Mapping[str, float] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int]:
        return self.compiled.dim, self.rank

    @cached_property
    def param_names(self) -> tuple[str, ...]:
        return tuple(name for name in self.compiled.names if name not in self.held)

    @property
    def variables(self) -> frozenset[str]:
        dim = self.compiled.dim
        state = state_names(dim)[: dim * (1 + self.compiled.velocity)]
        return frozenset([*state, *self.compiled.inputs]) - {"mask" * self.compiled.masked}

    @property
    def initial(self) -> dict[str, float]:
        return dict(zip(self.compiled.names, self.compiled.initial.tolist(), strict=True))

    @property
    def periods(self) -> Floats:
        return self.lengths

    @property
    def geometry(self) -> Geometry | None:
        return self.reach

    def unflatten(self, theta: Any) -> Any:
        """Arrange flat parameters as a pytree like the function's `params`.

        theta: every parameter, (parameters,), such as `fit.theta`.

        >>> model = lf.from_jax(lambda p, x: -p["k"] * x, {"k": 1.0})
        >>> float(model.unflatten([2.0])["k"])
        2.0
        """
        return self.compiled.unflatten(np.array([*self.named(theta, "theta").values()]))

    def named(self, values: Any, what: str) -> dict[str, Any]:
        """As `PSF.named`. The values may also be a pytree like the function's `params`."""
        try:
            flat = self.compiled.flatten(values)
        except (ValueError, TypeError):
            return super().named(values, what)
        return dict(zip(self.compiled.names, flat.tolist(), strict=True))

    def bind(self, tracks: Tracks, rank: int) -> JaxFunction:
        return replace(self, rank=max(self.rank, rank) if self.compiled.dim > 1 else rank)

    def holding(self, values: Mapping[str, float]) -> JaxFunction:
        return replace(self, held={**self.held, **values})

    def standardised(self, units: Units) -> Function:
        return ClusterFunction(self.compiled, self.rank, self.held, self.reach, units)

    def __repr__(self) -> str:
        name = getattr(self.compiled.function, "__name__", "function")
        return f"{name}({len(self.param_names):,} parameters)"
