"""The fitted equation under one condition, as the methods in this folder read it.

It is the true motion: the measurement's noise, blur, drift and detector are left out. Parameters
that differ by track are at their means. Everything is in standard units.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from langevinfit.consequences.regimes import Regime, Regimes
from langevinfit.data.layout import Layout
from langevinfit.data.points import Covariates, Points
from langevinfit.data.units import Units
from langevinfit.errors import InputError
from langevinfit.model.chain import stationary
from langevinfit.numerics.arrays import Floats, Mask
from langevinfit.numerics.information import covariance_root
from langevinfit.numerics.remembering import Remembering
from langevinfit.numerics.statistics import representative_of
from langevinfit.results import conditions
from langevinfit.results.coefficients import Coefficients, resolved, spanned_periods
from langevinfit.results.conditions import Condition
from langevinfit.results.linear import open_names, undecided
from langevinfit.results.potential import equilibrium_slope
from langevinfit.results.result import Result

_PROBES = 64  # states at which a dependence is looked for
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Motion(Remembering):
    fit: Result
    condition: Condition
    layout: Layout  # with the modes of a memory
    regimes: Regimes
    sample: Floats  # (n, points), states like the data's
    held: bool = (
        False  # whether the force and D are those at the middle of the data, wherever it goes
    )

    @classmethod
    def of(cls, fit: Result, inputs: Mapping[str, Any], shape: bool = True) -> Motion:
        """With `shape`, a D that has no model follows the state if the steps show that it does."""
        given, known = conditions.checked(fit, inputs), fit.cached(_known)
        if (key := (*sorted(given.items()), shape)) not in known:
            known[key] = _built(fit, given, shape)
        return known[key]

    @classmethod
    def for_moments(cls, fit: Result, inputs: Mapping[str, Any]) -> Motion:
        """Under a linear force the first two moments need only the mean of D, which saves a fit."""
        plain = cls.of(fit, inputs, shape=False)
        return plain if plain.affine is not None else cls.of(fit, inputs)

    @property
    def units(self) -> Units:
        return self.fit.data.units

    @property
    def n_errors(self) -> int:
        return len(self.regimes.rates) - 1

    @property
    def n_states(self) -> int:
        return len(self.regimes.each)

    @cached_property
    def shares(self) -> Floats:
        """Of the time in each state."""
        return shares_of(self.regimes.rates[0])

    def force(self, states: Floats, regime: int = 0, errors: bool = True) -> Floats:
        """A jet, (1 + errors, points, forced), or without `errors` its first row."""
        own = self.regimes.each[regime]
        return (own.force if errors else own.fitted_force)(self._points(states))

    def diffusion(self, states: Floats, regime: int = 0) -> Floats:
        """A jet, (1 + errors, points, forced, forced). A constant D has one point."""
        return self.regimes.each[regime].diffusion(
            self._points(states[:, : None if self.varies else 1])
        )

    @cached_property
    def typical_D(self) -> Floats:
        """Its mean over the data and the states, (forced, forced)."""
        each = [self.diffusion(self._probes, s)[0].mean(axis=0) for s in range(self.n_states)]
        return np.tensordot(self.shares, each, 1)

    @cached_property
    def varies(self) -> bool:
        """Whether D depends on the state vector."""
        each = (own.diffusion(self._points(self._probes))[0] for own in self.regimes.each)
        return any(np.ptp(D, axis=0).max() > _ROUNDING * np.abs(D).max() for D in each)

    @cached_property
    def affine(self) -> Floats | None:
        """The jet of [A, b], (1 + errors, forced, n + 1), if there is one force A z + b."""
        if self.n_states > 1:
            return None
        states = self.sample[:, :: max(self.sample.shape[1] // (_PROBES + 2 * self.layout.size), 1)]
        X, whole = (np.vstack([own, np.ones(own.shape[1])]) for own in (states, self.sample))
        found = self.force(states).mT @ np.linalg.pinv(X)
        found[..., np.flatnonzero(self.free)] = 0.0
        force = self.force(self.sample, errors=False)[0].T
        straight = np.abs(found[0] @ whole - force).max() <= 100 * _ROUNDING * np.abs(force).max()
        return found if straight else None

    @property
    def is_gaussian(self) -> bool:
        return self.affine is not None and not self.varies

    @cached_property
    def free(self) -> Mask:
        """The positions on which nothing depends, (d,)."""
        shifts = np.eye(self.layout.size, self.layout.dim).T
        return np.array([self.held or self._repeats(0.7 * own) for own in shifts])

    @cached_property
    def periods(self) -> Floats:
        """Of the positions along which the tracks go all round, (d,); NaN for the others."""
        found = np.where(self.free, np.nan, spanned_periods(self.fit) / self.units.length)
        for axis in np.flatnonzero(np.isfinite(found)):
            if not self._repeats(found[axis] * np.eye(self.layout.size)[axis]):
                raise InputError(
                    "The force is periodic, and D varies but not with that period, so there is no "
                    "stationary state. Fit D with fourier terms, by infer_diffusion."
                )
        return found

    @property
    def bounded(self) -> Mask:
        """The positions that neither are free nor go round, (d,)."""
        return ~self.free & np.isnan(self.periods)

    def box(self, margin: float) -> Floats:
        """The least and the greatest positions, (2, d): a period, or the data's range with this
        part of it added at each end."""
        positions = self.sample[: self.layout.dim]
        low, high = positions.min(axis=1), positions.max(axis=1)
        turn = np.outer([0, 1], self.periods) - self.units.origin / self.units.length
        wide = [low - margin * (high - low), high + margin * (high - low)]
        return np.where(np.isnan(turn), wide, turn)

    @cached_property
    def in_equilibrium(self) -> Motion:
        """A motion with no inertia and no memory, and the same density of the positions.

        That is so for friction with memory, or with inertia, in equilibrium. Else it is this one.
        """
        fit, layout, memory = self.fit, self.fit.data.layout, self.fit.estimate.model.memory
        if self.layout.size == layout.dim or self.n_states > 1 or layout.hidden or self.is_gaussian:
            return self
        if memory and not (memory.thermal or memory.seen):
            return self
        try:
            found = resolved(fit, self.condition, shape=True)
            slope = equilibrium_slope(found, self.condition)
        except InputError:
            return self
        regime = _boltzmann(slope, found) if layout.inertia else Regime.of(found)
        regimes = Regimes.one(regime, found.force_root.shape[1])
        return replace(
            self, layout=Layout(layout.dim), regimes=regimes, sample=self.sample[: layout.dim]
        )

    def unconfined(self) -> InputError:
        """The error for a motion that has no stationary state."""
        return InputError(
            "The fitted force does not hold the motion within reach of the data, so there is no "
            "stationary state. Record for longer, or fit a force that does not depend on the "
            "position if the motion is free."
        )

    def check_confined(self) -> None:
        """Refuse a motion whose positions have no density."""
        if self.free.any():
            name = self.layout.names[int(np.argmax(self.free))]
            raise InputError(
                f"Nothing in this model holds {name} back, so the positions spread without limit "
                "and have no stationary density. Give the force a term that depends on it."
            )

    @property
    def _probes(self) -> Floats:
        return self.sample[:, :: max(self.sample.shape[1] // _PROBES, 1)]

    def _repeats(self, shift: Floats) -> bool:
        here, there = (self._points(self._probes + k * shift[:, None]) for k in (0, 1))
        fields = (field for own in self.regimes.each for field in (own.fitted_force, own.diffusion))
        pairs = ((field(here)[0], field(there)[0]) for field in fields)
        return all(np.abs(a - b).max() <= _ROUNDING * np.abs(a).max() for a, b in pairs)

    def _points(self, states: Floats) -> Points:
        size, d = states.shape[1], self.layout.dim
        if self.held:
            states = np.vstack([self.sample[:d].mean(axis=1)[:, None] + np.zeros(size), states[d:]])
        values = {name: np.full(size, value) for name, value in self.condition.items()}
        return Points(np.ascontiguousarray(states), Covariates.given(values, size))


def shares_of(rates: Floats) -> Floats:
    """The stationary share of each state, from the rates between them."""
    return stationary(rates - np.diag(rates.sum(axis=1))) if len(rates) > 1 else np.ones(1)


def _known(fit: Result) -> dict[tuple[Any, ...], Motion]:
    return {}


def _built(fit: Result, given: dict[str, float], shape: bool) -> Motion:
    model, layout = fit.estimate.model, fit.data.layout
    if fit.model.geometry:
        raise InputError(
            "Interacting particles have no equation of their own, so this is not defined for one "
            "of them. Measure it on tracks from simulate."
        )
    if hidden := set(given).intersection(layout.hidden):
        raise InputError(f"The hidden {min(hidden)!r} moves by its own equation. Leave it out.")
    condition, points = _completed(fit, given)
    sample, modes = points.states[: layout.size], bool(model.memory and not model.memory.seen)
    if not (model.has_states or modes):
        found = resolved(fit, given, shape)
        return Motion(
            fit, condition, layout, Regimes.one(Regime.of(found), found.force_root.shape[1]), sample
        )
    regimes = Regimes.of(fit, int(condition.get("dataset", 0)), modes)
    if regimes.extension:
        (_, _, mean, cov), n = regimes.extension.matrices, layout.size
        root = covariance_root(cov[n:, n:])
        normals = np.random.default_rng(0).standard_normal((root.shape[1], sample.shape[1]))
        layout, sample = (
            regimes.extension.layout,
            np.vstack([sample, mean[n:, None] + root @ normals]),
        )
    return Motion(fit, condition, layout, regimes, sample)


def _completed(fit: Result, given: dict[str, float]) -> tuple[dict[str, float], Points]:
    """The condition with a value for every covariate, and states that were recorded under it."""
    states, points = fit.estimate.model.states, fit.estimate.sample
    if states and states.chain.groups > 1 and "dataset" not in given:
        raise undecided("The share of each state", ["dataset"])
    names = conditions.covariate_names(fit.force, fit.diffusion)
    if not (given or names):
        return given, points
    rough = fit.data.whole.rough_points()  # a sample may miss a small dataset
    rough = conditions.under(rough.at(conditions.described(rough, given)), given)
    if left := sorted({*open_names(fit.force, rough), *open_names(fit.diffusion, rough)}):
        raise undecided("The motion", left)
    if given:
        points = conditions.steps(fit).points
        points = points.at(conditions.described(points, given))
        points = points.at(representative_of(points.states))
    return {name: float(rough.covariates.value(name)[0]) for name in names} | given, points


def _boltzmann(slope: Callable[[Points], Floats], found: Coefficients) -> Regime:
    """Overdamped motion with a unit D, down this slope of U / kT."""
    d = len(found.fit.D)
    unit = np.zeros((1 + found.force_root.shape[1], 1, d, d))
    unit[0] = np.eye(d)

    def force(points: Points) -> Floats:
        return -slope(points._replace(states=np.pad(points.states, ((0, d), (0, 0)))))

    return Regime(force, lambda p: unit + np.zeros((p.size, 1, 1)), lambda p: force(p)[:1])
