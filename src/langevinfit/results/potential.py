"""The potential in kT, U / kT = -ln p, where p is the stationary density of the positions.

In equilibrium no current flows. Overdamped, that is F p = div(D p), so

    grad U / kT = -D^-1 (F - div D)

With inertia the velocity is Gaussian with a covariance M^-1 at every position. That takes a
friction which balances the noise, F - div_v D = f(x) - D M v, and then grad U / kT = -M f.

All is in standard units, and in jets as `coefficients.py` defines them.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import exprel, logsumexp, ndtri

from langevinfit.checks import as_numbers, switch
from langevinfit.data.points import Covariates, Points
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats, Mask
from langevinfit.results import fields
from langevinfit.results.coefficients import (
    FALSE_ALARM,
    Coefficients,
    Field,
    check_thermal,
    derivatives,
    resolved,
    spanned_periods,
)
from langevinfit.results.conditions import Condition, covariate_names, described, steps
from langevinfit.results.result import Result
from langevinfit.terms.states import given_points

_PROBES = 32  # loops, or states, at which equilibrium is tested
_NEGLIGIBLE = 0.02  # kT round a loop, or part of the friction: it moves the density by about 2%
_WAYPOINTS = 65  # at which D must be positive along a path
_CELLS = 1024  # round a ring, which leaves an error of about 1e-5 kT


def potential(
    fit: Result, x: Any, reference: Any, in_kT: bool, inputs: Mapping[str, Any]
) -> Floats:
    """U and its standard error, stacked. `Fit.potential` describes the arguments."""
    units, in_kT = fit.data.units, switch(in_kT, "in_kT")
    fit.force.check_inputs(inputs)
    if fit.data.layout.hidden:
        check_thermal(fit)
    if fit.model.geometry:
        raise InputError("Interacting particles have no potential of their own. See force.kernel.")
    rest, x = 0.0 if units.layout.inertia else None, as_numbers(x, "x")
    given_points(x, rest, inputs, {*inputs}, units, None)  # checks them before any fit is made
    if (memory := fit.estimate.model.memory) and not (in_kT or memory.thermal or memory.seen):
        return fields.work(fit.force, x, reference, inputs)
    for given in ({}, inputs):  # the first spares the fits that the second may take
        if not in_kT and (units.layout.inertia or not resolved(fit, given, shape=True).varies):
            return fields.work(fit.force, x, reference, inputs)
    check_thermal(fit)
    found = resolved(fit, inputs, shape=True)
    names = sorted({*covariate_names(fit.force, fit.diffusion), *inputs})
    start = np.broadcast_to(units.origin if reference is None else reference, x.shape or 1)
    ends, starts = (given_points(own, rest, inputs, {*names}, units, None) for own in (x, start))
    if not np.isfinite(ends.states - starts.states).all():
        raise InputError("The positions and the reference must be finite. Take a distant point.")
    values = np.reshape([ends.covariates.value(name) for name in names], (len(names), ends.size))
    if not np.isfinite(values).all():
        raise InputError(f"The values of {', '.join(names)} must be finite. Check them.")
    out = np.empty((2, ends.size))
    for row in np.unique(values.T, axis=0):
        condition, own = dict(zip(names, row, strict=True)), (row == values.T).all(axis=1)
        jet = _Equilibrium(found, condition).between(starts.states[:, own], ends.states[:, own])
        unreachable, jet = np.isnan(jet[0]), np.nan_to_num(jet)
        if not in_kT:
            D = np.mean(np.diagonal(found.mean_diffusion(condition) * units.diffusion, 0, 1, 2), 1)
            jet = _times(D[:, None, None, None], jet[..., None])[..., 0]
        out[:, own] = np.where(unreachable, np.inf, [jet[0], np.linalg.norm(jet[1:], axis=0)])
    return out.reshape(2, *(x.shape[:-1] if units.dim > 1 else x.shape))


def equilibrium_slope(found: Coefficients, condition: Condition) -> Field:
    """The gradient of U / kT under inertia. Raises `InputError` unless that is in equilibrium."""
    check_thermal(found.fit)
    own = _Equilibrium(found, condition)
    own.refuse_currents()
    _ = own.inverse_temperature  # which tests the balance of the friction
    return own.slope


class _Equilibrium:
    """The stationary state of a fitted equation under one condition."""

    def __init__(self, found: Coefficients, condition: Condition) -> None:
        self._found, self._condition, self._layout = found, condition, found.fit.data.layout
        self._d, sample = self._layout.dim, found.fit.estimate.sample
        if condition:
            sample = steps(found.fit).points
            sample = sample.at(described(sample, condition))
        states = sample.states
        self._centre = states.mean(axis=1, keepdims=True) * self._positions
        radius = np.sum((states - self._centre) ** 2 / states.var(axis=1, keepdims=True), axis=0)
        self._states = states[:, np.argsort(radius)]  # whatever the order of the rows

    def between(self, start: Floats, end: Floats) -> Floats:
        """U / kT at `end` less that at `start`, (1 + errors, points). NaN past where D ends."""
        if not self._positive(start).all():
            raise InputError("The fitted D is not positive at the reference. Take one in the data.")
        if self._d == 1 and not self._layout.inertia:
            turn = self._turns[:, :1]
            rise = self._round(start, end, turn) if turn.size else self._along(start, end)
        else:
            self.refuse_currents()
            starts, which = np.unique(start, axis=1, return_inverse=True)
            both = self._along(self._centre, np.hstack([starts, end]))
            rise = both[:, starts.shape[1] :] - both[:, which.ravel()]
            rise[:, (start == end).all(axis=0)] = 0.0
        if self._layout.inertia:
            return rise
        with np.errstate(all="ignore"):
            return rise + self._log_size(self._points(end)) - self._log_size(self._points(start))

    @property
    def _positions(self) -> Mask:
        return np.arange(self._layout.size)[:, None] < self._d

    def _points(self, states: Floats) -> Points:
        size = states.shape[1]
        values = {name: np.full(size, value) for name, value in self._condition.items()}
        return Points(np.ascontiguousarray(states), Covariates.given(values, size))

    def _probes(self, count: int) -> Floats:
        """States from the middle of the data to their edge."""
        return self._states[
            :, ((np.arange(count) + 0.5) / count * self._states.shape[1]).astype(int)
        ]

    def _positive(self, states: Floats) -> Mask:
        """Whether D is positive at each state. With inertia, D does not enter the slope."""
        if self._layout.inertia:
            return np.ones(states.shape[1], bool)
        D = np.nan_to_num(self._found.diffusion(self._points(states))[0], posinf=0.0)
        return np.linalg.eigvalsh(D)[:, 0] > 0

    @cached_property
    def _turns(self) -> Floats:
        """A column for each axis along which the tracks go round: the shift by one period."""
        fit, probes = self._found.fit, self._probes(_PROBES)
        periods = spanned_periods(fit) / fit.data.units.length
        turns = (np.eye(self._layout.size, self._d) * periods)[:, np.isfinite(periods)]
        for turn in turns.T:
            here, there = (
                self._found.diffusion(self._points(probes + k * turn[:, None]))[0] for k in (0, 1)
            )
            if not np.abs(here - there).max() <= 1e-6 * np.abs(here).max():
                raise InputError(
                    "The force is periodic, and D varies but not with that period, so there is no "
                    "stationary density. Fit D with fourier terms, by infer_diffusion."
                )
        return turns

    # Overdamped, D = s S with det S = 1, and D^-1 div D = grad ln s + S^-1 div S. The first part is
    # integrated exactly, which also holds where D jumps. The second is zero if D is isotropic.

    def _log_size(self, points: Points) -> Floats:
        """ln s"""
        D = self._found.diffusion(points)
        regular = np.where(np.linalg.det(D[0])[:, None, None] > 0, D[0], np.nan)
        changes = np.trace(np.linalg.inv(regular) @ D[1:], axis1=2, axis2=3)
        return np.vstack([np.linalg.slogdet(regular)[1], changes]) / self._d

    def _shape(self, points: Points) -> Floats:
        """S"""
        D, log = self._found.diffusion(points), self._log_size(points)[..., None, None]
        return np.concatenate([D[:1], D[1:] - D[0] * log[1:]]) * np.exp(-log[0])

    def slope(self, points: Points) -> Floats:
        """The gradient of U / kT, less that of ln s if overdamped: (1 + errors, points, d)."""
        if self._layout.inertia:
            return -_times(self.inverse_temperature[:, None], self._isothermal(points))
        slope = -_over(self._found.diffusion(points), self._found.force(points))
        if self._d == 1 or not self._found.varies:
            return slope
        divergence = np.trace(derivatives(self._shape, points, range(self._d)), axis1=3, axis2=4)
        return slope + _over(self._shape(points), divergence)

    def _isothermal(self, points: Points) -> Floats:
        """With inertia, F - div_v D."""
        force, velocities = self._found.force(points), range(self._d, 2 * self._d)
        if not self._found.varies:
            return force
        return force - np.trace(derivatives(self._found.diffusion, points, velocities), 0, 3, 4)

    @cached_property
    def inverse_temperature(self) -> Floats:
        """M, the mass over kT, from the sum of (friction + D M v) v^T = 0: (1 + errors, d, d)."""
        states, d = self._probes(_PROBES**2), self._d
        moving, still = self._points(states), self._points(states * self._positions)
        friction, v = self._isothermal(moving) - self._isothermal(still), states[d:].T
        D = self._found.diffusion(moving)
        left = np.einsum("ekij,klm->eiljm", D, v[:, None] * v[..., None], optimize=True)
        right = -(friction.mT @ v).reshape(-1, d * d)
        M = _over(left.reshape(-1, d * d, d * d), right).reshape(-1, d, d)
        M = (M + M.mT) / 2
        excess = friction + _times(D, v @ M)
        excess = excess[:, np.linspace(0, len(v) - 1, _PROBES).astype(int)]
        size = np.sqrt(np.mean(friction[0] ** 2, axis=0))
        if np.linalg.eigvalsh(M[0])[0] <= 0 or _significant(excess, _NEGLIGIBLE * size):
            raise InputError(
                "The fitted friction and D do not balance at one temperature, so no potential "
                "gives the density. Let the friction vary as D does, or leave out in_kT."
            )
        return M

    def _along(self, start: Floats, end: Floats, tolerance: float = 1e-6) -> Floats:
        """The integral of the slope on straight lines; NaN where D is not positive on one."""
        start, end = np.broadcast_arrays(start, end)
        parts = np.linspace(0, 1, _WAYPOINTS if self._found.varies else 1)
        valid = np.all([self._positive(start + part * (end - start)) for part in parts], axis=0)
        out = np.full((1 + self._found.force_root.shape[1], len(valid)), np.nan)
        first, way = self._points(start[:, valid]), (end - start)[:, valid]

        def integrand(points: Points, block: slice) -> Floats:
            return np.sum(self.slope(points) * way[: self._d, block].T, axis=-1)

        if valid.any():
            out[:, valid] = fields.on_lines(integrand, first, way, len(out), tolerance)
        return out

    def refuse_currents(self) -> None:
        """The slope must sum to zero round triangles in the data, and round each period."""
        corners, loops = self._probes(2 * _PROBES) * self._positions, []
        if self._d > 1:
            a, b, centre = corners[:, ::2], corners[:, 1::2], self._centre + 0 * corners[:, ::2]
            sides = self._along(np.hstack([centre, a, b]), np.hstack([a, b, centre]), 1e-3)
            loops.append(sides.reshape(len(sides), 3, -1).sum(axis=1))
        if self._turns.size:
            loops.append(self._along(self._centre, self._centre + self._turns, 1e-3))
        if loops and _significant(np.hstack(loops), _NEGLIGIBLE):
            raise InputError(
                "The motion circulates: D^-1 (F - div D) is not a gradient, so no potential gives "
                "its density. Simulate the fit for that, or if it is in equilibrium add terms."
            )

    def _round(self, start: Floats, end: Floats, turn: Floats) -> Floats:
        """On a ring a current may flow, and then D p = exp(-W(x)) I(x), up to a factor.

        W is the integral of -F / D, and I(x) that of exp(W) over the period which begins at x.
        """
        from scipy.interpolate import CubicSpline

        edges = np.linspace(0, turn.item(), _CELLS + 1)
        middles = (edges[None, 1:] + edges[None, :-1]) / 2
        if not self._positive(middles).all():
            raise InputError("The fitted D is not positive all round the period. Fit fewer terms.")
        rises = self.slope(self._points(middles))[..., 0] * edges[1]
        W = np.pad(np.cumsum(rises, axis=1), ((0, 0), (1, 0)))
        # The logarithm of each cell's integral, which is exact for a linear W.
        cells = (W[:, 1:] + W[:, :-1]) / 2
        cells[0] += np.abs(rises[0]) / 2 + np.log(exprel(-np.abs(rises[0])))
        passed = np.tri(_CELLS + 1, _CELLS, -1)  # such a cell comes one period later
        logs = cells[0] + passed * W[0, -1]
        total = logsumexp(logs, axis=1)
        shares = np.exp(logs - total[:, None])
        changes = cells[1:] @ shares.T + W[1:, -1:] * np.sum(shares * passed, axis=1)
        curve = CubicSpline(edges, W - np.vstack([total, changes]), axis=1)
        return np.asarray(curve(end[0] % edges[-1]) - curve(start[0] % edges[-1]))


def _times(matrix: Floats, vector: Floats) -> Floats:
    """The product of jets, (1 + errors, ..., d, d) and (1 + errors, ..., d)."""
    out = matrix[0] @ vector[..., None]
    out[1:] += matrix[1:] @ vector[0][..., None]
    return out[..., 0]


def _over(matrix: Floats, vector: Floats) -> Floats:
    """Likewise, with the inverse of the matrix."""
    inverse = np.linalg.inv(matrix[0])
    out = inverse @ vector[..., None]
    out[1:] -= inverse @ (matrix[1:] @ out[0])
    return out[..., 0]


def _significant(jet: Floats, negligible: Floats | float) -> bool:
    """Whether any entry is surely more than negligible, by Bonferroni's bound."""
    limit = -ndtri(FALSE_ALARM / (2 * jet[0].size)) * np.linalg.norm(jet[1:], axis=0)
    return bool(np.any(np.abs(jet[0]) > limit + negligible))
