"""A model as it was asked for: checked against the tracks, with fixed and bounded parameters."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np

from langevinfit.checks import as_numbers, finite_number
from langevinfit.data.dataset import Dataset
from langevinfit.data.layout import Layout, state_names
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats, Mask
from langevinfit.numerics.constraints import Bounds, Constraint, project
from langevinfit.terms.basis import Basis
from langevinfit.terms.formula import Formula, formula
from langevinfit.terms.functions.combine import conditioned
from langevinfit.terms.functions.function import FLEXIBLE, Function
from langevinfit.terms.functions.polynomial import Polynomial
from langevinfit.terms.guesses import linear_parameters
from langevinfit.terms.per_track import deviating, per_track_names
from langevinfit.terms.psf import PSF
from langevinfit.terms.states import RANKS, uses_velocity


@dataclass(frozen=True, eq=False)
class Family:
    """A model with its starting values, fixed values and bounds, by name in the user's units."""

    psf: PSF
    start: Mapping[str, float]
    fixed: Mapping[str, float]
    bounds: Mapping[str, tuple[float, float]]
    per_track: tuple[str, ...] = ()  # the parameters that differ from track to track
    shared: tuple[str, ...] = ()  # of a diffusion: those that are the force's too

    @classmethod
    def of(
        cls,
        given: Any,
        rank: int,
        tracks: Tracks,
        layout: Layout,
        start: Any = None,
        fixed: Any = None,
        bounds: Any = None,
    ) -> Family:
        psf = as_psf(given, layout.hidden).bind(tracks, rank)
        _check_applicable(psf, rank, tracks, layout)
        for value, what in ((fixed, "fixed"), (bounds, "bounds")):
            if not isinstance(value, Mapping | None):
                raise InputError(f"{what} must be a dict with the names of parameters as its keys.")

        def numbers(values: Any, what: str) -> dict[str, float]:
            named = psf.named({} if values is None else values, what)
            return {key: finite_number(value, f"{what} of {key}") for key, value in named.items()}

        start = numbers(start, "theta0" if rank == 1 else "theta_D0")
        fixed = numbers(fixed, "fixed")
        bounds = {key: _interval(key, b) for key, b in psf.named(bounds or {}, "bounds").items()}
        for key, value in (start | fixed).items():
            low, high = bounds.get(key, (value, value))
            if not low <= value <= high:
                raise InputError(f"{key} is given as {value:g}, outside its bounds. Change either.")
        return cls(psf, psf.initial | start, fixed, bounds, per_track_names(psf, fixed))

    @cached_property
    def free(self) -> PSF:
        return self.psf.holding(self.fixed)

    @property
    def limits(self) -> Floats:
        """The lower and the upper bounds of the free parameters, (2, parameters)."""
        ends = [self.bounds.get(name, (-np.inf, np.inf)) for name in self.free.param_names]
        return np.array(ends).reshape(-1, 2).T

    @property
    def given(self) -> Floats:
        """The starting value of each free parameter; NaN where there is none."""
        return np.array([self.start.get(key, np.nan) for key in self.free.param_names])

    @cached_property
    def flexible(self) -> bool:
        """Whether it is like a neural network, with too many parameters for one clear optimum."""
        return len(self.free.param_names) > FLEXIBLE and self.free.expressions is None

    @cached_property
    def enters_linearly(self) -> Mask:
        """Which free parameters of a formula have no bounds and enter it linearly."""
        psf, unbounded = self.free, np.all(np.isinf(self.limits), axis=0)
        exprs = [] if psf.expressions is None else [*psf.expressions, *psf.kernels.values()]
        return linear_parameters(exprs, psf.symbols, unbounded)

    def constraints(self, function: Function) -> list[Constraint]:
        """The bounds as constraints on the parameters of this standardised function."""
        return [Bounds(function.to_user, *self.limits)] if self.bounds else []

    def box(self, function: Function) -> Floats:
        """The `limits` if this function has the user's own parameters, and else infinite ones."""
        own = np.array_equal(function.to_user, np.eye(function.n_params))
        return np.where(own, self.limits, [[-np.inf], [np.inf]])

    def allowed(self, function: Function, theta: Floats) -> Floats:
        """The parameters of this function that are nearest to theta within the bounds."""
        limits = [(np.arange(len(theta)), limit) for limit in self.constraints(function)]
        return project(theta, theta, np.eye(len(theta)), limits)

    def with_terms(self, kept: list[int], start: Floats | None) -> Family:
        """The family with only these of the free terms, and all the fixed ones."""
        names = [self.free.param_names[j] for j in kept]
        assert self.free.basis is not None
        whole = self.psf.basis
        if whole is None:  # the fixed parameters made it linear
            return replace(self, psf=self.free, fixed={}).with_terms(kept, start)
        labelled, wanted = zip(whole.terms, whole.labels, strict=True), {*names, *self.fixed}
        terms = tuple(term._replace(label=key) for term, key in labelled if key in wanted)
        values = {} if start is None else dict(zip(names, start, strict=True))
        return replace(
            self, psf=replace(whole, terms=terms, sums_to_one=False).to_psf(), start=values
        )

    def standardised(self, data: Dataset) -> Function:
        """The free part as a `Function`, with terms conditioned over the data if they need it."""
        function = self.free.standardised(data.units)
        if self.per_track:
            function = deviating(self.free, self.per_track, data.units)
        if isinstance(function, Polynomial) or not function.linear or not function.n_params:
            return function
        # One track spans far less than all of them, and sees the terms as more nearly collinear.
        always = bool(self.per_track) and self.psf.shape[1] == 1
        return conditioned(function, np.zeros(function.n_params), data.over_points, always)


def as_psf(given: Any, hidden: tuple[str, ...] = ()) -> PSF:
    """A formula is told of the `hidden` coordinates, unless it knows some."""
    if isinstance(given, Basis):
        return given.to_psf()
    if isinstance(given, str | list | tuple):
        return formula(given, hidden=hidden)
    if (
        isinstance(given, Formula)
        and hidden
        and not given.hidden
        and given.form in ("axes", "matrix")
    ):
        return replace(given, dim=given.dim - len(hidden), hidden=hidden)
    if not isinstance(given, PSF):
        raise InputError(
            f"A model must be a Basis such as monomials(3), a formula or from_jax(...), not "
            f"{type(given).__name__}."
        )
    return given


def settled(psf: PSF, rank: int, values: Any, what: str, tracks: Tracks, layout: Layout) -> PSF:
    """The model with every parameter fixed, at these values or else at its own initial ones."""
    bound = Family.of(psf, rank, tracks, layout).psf
    given = bound.initial | bound.named({} if values is None else values, what)
    if missing := [name for name in bound.param_names if name not in given]:
        raise InputError(f"{what} lacks {missing[0]!r}. Give a value for every parameter.")
    return Family.of(psf, rank, tracks, layout, fixed=given).free


def is_model(given: Any) -> bool:
    """Whether the user gave a model or the text of a formula, and not numbers."""
    return isinstance(given, PSF | Basis) or isinstance(np.asarray(given, object).flat[0], str)


def _check_applicable(psf: PSF, rank: int, tracks: Tracks, layout: Layout) -> None:
    dim, own_rank = psf.shape
    if psf.hidden != layout.hidden:
        raise InputError(
            f"The model has the hidden coordinates {list(psf.hidden)}, and the engine "
            f"{list(layout.hidden)}. Give the engine hidden=, and a list of formulas: one for each "
            "measured axis, and then one for each hidden coordinate."
        )
    if dim != tracks.dim:
        raise InputError(
            f"The model has dimension {dim} and the tracks have {tracks.dim}. "
            f"Give a model of dimension {tracks.dim}, or choose other coordinates."
        )
    if own_rank != rank:
        remedy = "or take its gradient()" if (own_rank, rank) == (0, 1) else "or another formula"
        raise InputError(
            f"A {('force', 'diffusion')[rank - 1]} is a {RANKS[rank]}, and this model is a "
            f"{RANKS[own_rank]}. Use a basis with rank={RANKS[rank]!r}, {remedy}."
        )
    if uses_velocity(psf.variables, dim) and not layout.inertia:
        raise InputError(
            "The model depends on the velocity, which overdamped dynamics do not have. Fit "
            "underdamped dynamics, or leave it out. A parameter called v needs another name."
        )
    for coupling in psf.kernels:
        if rank == 2:
            raise InputError("A diffusion cannot have pair terms. Leave them out.")
        kinds = tracks.inputs.get(coupling.types)
        if kinds and (kinds.varies or not {coupling.on, coupling.by} <= set(kinds.value)):
            raise InputError(
                f"The input {coupling.types!r} must be constant along each track, and take the "
                f"values {coupling.on:g} and {coupling.by:g}. Check it, or between=."
            )
    if unknown := psf.variables.difference(
        state_names(dim), tracks.inputs, ("t", "dataset"), psf.hidden
    ):
        close = get_close_matches(min(unknown), tracks.inputs, 1)
        raise InputError(
            f"The model uses {min(unknown)!r}, and the tracks have no such input. "
            + (f"Did you mean {close[0]!r}?" if close else "Give it to the tracks with inputs=.")
        )


def _interval(name: str, ends: Any) -> tuple[float, float]:
    pair = as_numbers(ends, f"The bounds of {name}")
    if pair.shape == (2,):
        low, high = np.where(np.isnan(pair), [-np.inf, np.inf], pair).tolist()
        if low < high:
            return low, high
    raise InputError(f"The bounds of {name} must be (low, high), with None for an open end.")
