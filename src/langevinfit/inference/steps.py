"""What a filter is given: linear steps, and the places of their tangents."""

from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from langevinfit.discretise.paths import PathSteps
from langevinfit.numerics.arrays import Floats, Ints, Mask

_FLOOR = 1e-100
# The tangents, in their order after the value. "initial_mean" moves the mean alone, and so does
# "theta" unless the steps are a `Table`.
_TANGENTS = (
    *("diffusion", "jacobian"),  # the directions of dQ
    *("initial_cov", "Lambda", "error_factor", "noise_profile", "exposure"),
    *("theta", "initial_mean"),
)


class InitialSlopes(NamedTuple):
    """How the parameters of the `InitialLaw` move the states from which some steps leave."""

    steps: Ints  # in order
    by_mean: Floats  # (n, parameters, steps)
    by_cov: Floats  # (n, n, parameters, steps)

    @classmethod
    def none(cls) -> "InitialSlopes":
        return cls(np.zeros(0, np.int64), np.zeros((0, 0, 0)), np.zeros((0, 0, 0, 0)))


class Steps(NamedTuple):
    """A linear model of the step into each row: (z, y) = offset + J z_before + noise.

    y has no components of its own if it is just the positions; N counts those that there are.
    """

    offset: Floats  # (N, rows)
    J: Floats  # (N, n, rows)
    J_cov: Floats  # (N, n, rows), in place of J for the covariance
    Q: Floats  # (N, N, rows)
    dQ: Floats  # (N, N, directions, rows)
    B: Floats  # (N, theta, rows)
    # (d, 1 + n + d, rows) if wanted: the mean of dy/d(exposure), and its covariance with z and y
    by_exposure: Floats
    noise_scale: Floats  # (1 + weights, rows) if Lambda has a profile: its factor, with derivatives
    R: Floats  # (N, forced, rows), the response to a constant force
    skew: Floats  # (N, N, N, rows), the third cumulant of the noise, if wanted
    lost: Mask  # (rows,), where the flow failed and the prior stands in
    initial: InitialSlopes

    def without_tangents(self) -> "Steps":
        return self._replace(
            dQ=self.dQ[:, :, :0],
            B=self.B[:, :0],
            by_exposure=self.by_exposure[:0],
            noise_scale=self.noise_scale[:1],
            initial=InitialSlopes.none(),
        )


class Table(NamedTuple):
    """The steps of a linear model, which many rows share. They hold for any state, and J has
    derivatives, so the filter takes its tangents about its own states."""

    steps: PathSteps
    kind: Ints  # (rows,), the step into each
    lasts: bool  # whether the next block has the same steps
    lost: Mask  # as in `Steps`
    initial: InitialSlopes  # here their values are still to be applied, with these `weights`:
    weights: tuple[Floats, Floats]


class Stepper(NamedTuple):
    """What gives a filter the steps of a block of rows."""

    steps: Callable[[slice], Steps | Table]
    block_size: int  # the most rows, if the tangents of them all are kept
    whole: bool = False  # whether one table holds all the steps, so that a block's take no room


def tangent_places(counts: Mapping[str, int]) -> dict[str, slice]:
    """Where so many tangents of each name lie in the filter's arrays."""
    ends = [*accumulate((counts[name] for name in _TANGENTS), initial=1)]
    return dict(zip(_TANGENTS, map(slice, ends, ends[1:]), strict=True))


def keep_normal(offset: Floats, Q: Floats, at: dict[str, slice]) -> None:
    """The tangents of a first state die away. They must not sink to the slow subnormal numbers."""
    offset[..., at["initial_mean"]] = Q[..., at["initial_cov"]] = _FLOOR
