"""The fitted force, potential and diffusion, with their bands, over the data."""

from __future__ import annotations

from typing import Any

import numpy as np

from langevinfit.checks import normal_quantile
from langevinfit.errors import InputError
from langevinfit.numerics.algebra import cholesky, product
from langevinfit.numerics.arrays import Floats
from langevinfit.report.axes import Axes, axes, finish, labelled, variable, wrapped
from langevinfit.report.views import View, views
from langevinfit.results.conditions import steps
from langevinfit.results.function import FittedFunction
from langevinfit.results.innovations import Innovations
from langevinfit.results.potential import potential
from langevinfit.results.result import Result
from langevinfit.terms.states import component_names

Binned = tuple[Floats, Floats, Floats]  # the middle of each bin, a mean there, and its error

_BINS, _FEWEST = 18, 8


class _Cut:
    """A line through the data of one view along one variable, with the others at their medians."""

    def __init__(self, fit: Result, view: View, against: str | int) -> None:
        self.fit, self.view, units = fit, view, fit.data.units
        self.index, name = variable(fit, against)
        is_velocity = self.index >= units.dim  # or a hidden coordinate
        self.label = (
            name if name in units.layout.hidden else labelled(fit, name, 1, int(is_velocity))
        )
        (rows, e, points, D), own = steps(fit), view.steps
        self.steps = Innovations(rows[own], e[:, own], points.at(own), D[..., own])
        states = units.user_states(self.steps.points.states)
        self.medians, self.along = np.median(states, axis=1), states[self.index]
        self.along = self.along if is_velocity else wrapped(fit, self.index, self.along)
        self.grid = np.linspace(np.quantile(self.along, 0.002), np.quantile(self.along, 0.998), 121)

    def band(self, function: FittedFunction, at: Floats, output: int) -> tuple[Floats, Floats]:
        """One output on the line, and its standard error."""
        points = function.points(*self.split(self.states(at)), self.condition(self.states(at)))
        points = points._replace(covariates=points.covariates._replace(crowd=None))
        model, unit = function.standard, function.units.outputs(function.model.shape[1])[output]
        value = model.values(function.weights, points)[output]
        error = function.error_at(points)[output]
        return unit * value, unit * error

    def states(self, at: Floats) -> Floats:
        """The states on the line at these values of its variable, (points, n)."""
        states = np.tile(self.medians, (len(at), 1))
        states[:, self.index] = at
        return states

    def split(self, states: Floats) -> tuple[Floats, Floats | None]:
        """The positions and, with inertia, the velocities of these states."""
        layout = self.fit.data.layout
        return states[:, : layout.dim], states[:, layout.velocities] if layout.inertia else None

    def condition(self, states: Floats) -> dict[str, Any]:
        """That of the view, with the hidden coordinates of these states."""
        named = zip(self.fit.data.layout.hidden[::-1], states.T[::-1], strict=False)
        return {**self.view.condition, **dict(named)}

    def kicks(self, axis: int) -> Floats:
        """The innovations along one axis, unwhitened so that their covariance is D.

        The filter whitens from the last axis to the first.
        """
        root = cholesky(self.steps.D[::-1, ::-1])[0]
        return product(root, self.steps.e[::-1])[::-1][axis]

    def binned(self, values: Floats, weights: Floats) -> Binned:
        """The middle of each bin, the weighted mean there, and its standard error."""
        edges = np.linspace(self.grid[0], self.grid[-1], _BINS + 1)
        bins = np.searchsorted(edges, self.along)
        full = np.flatnonzero(np.bincount(bins, minlength=_BINS + 2)[1:-1] >= _FEWEST) + 1
        total = np.maximum(np.bincount(bins, weights), 1e-300)
        middle, mean = (np.bincount(bins, weights * part) / total for part in (self.along, values))
        error = np.sqrt(np.bincount(bins, (weights * (values - mean[bins])) ** 2)) / total
        return middle[full], mean[full], error[full]

    def draw(
        self, ax: Axes, curve: tuple[Floats, Floats], level: float, data: Binned | None = None
    ) -> None:
        """A curve with its band, and any binned data. One of several views has its own colour."""
        (middle, error), name = np.where(np.isfinite(curve), curve, np.nan), self.view.label
        reach, label = normal_quantile(level) * error, f"fit, with its {100 * level:g}% band"
        colour = ax.plot(self.grid, middle, label=name or label)[0].get_color()
        ax.fill_between(self.grid, middle - reach, middle + reach, color=colour, alpha=0.25, lw=0)
        if data:
            colour, label = (colour, "") if name else ("k", "data")
            ax.errorbar(*data, fmt="o", color=colour, ms=3, lw=0.8, label=label)


def _cuts(fit: Result, against: str | int, inputs: dict[str, Any]) -> list[_Cut]:
    return [_Cut(fit, view, against) for view in views(fit, inputs)]


def _finish(ax: Axes, cut: _Cut, ylabel: str) -> Axes:
    if cut.view.remark:
        ax.set_title(cut.view.remark, loc="right", fontsize="small", parse_math=False)
    return finish(ax, cut.label, ylabel)


def plot_force(
    fit: Result,
    ax: Axes | None = None,
    axis: str | int = 0,
    against: str | int | None = None,
    level: float = 0.95,
    **inputs: Any,
) -> Axes:
    """Plot one component of the fitted force against one variable, with its band and the data.

    The other variables are at their medians, and a particle is alone. The points are the fit plus
    what the steps in each bin leave unexplained, so measurement noise does not bias them.

    fit: the result of a fit.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    axis: the component, by name ("x") or index.
    against: the coordinate or velocity on the horizontal axis, by name ("x", "v") or by index in
        the state. By default the coordinate `axis`.
    level: the confidence of the band, between 0 and 1.
    inputs: a value for dataset, t or an input. By default each dataset or level that the fit tells
        apart has a curve, up to six, and any other input is at its median.

    Returns the axes, with the force in length / time, or with inertia in length / time^2.

    >>> tracks = lf.simulate("x - x^3", D=0.5, dt=0.05, n_frames=500, seed=0)
    >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(3))
    >>> ax = lf.plot_force(fit)
    """
    units, a = fit.data.units, variable(fit, axis, positions_only=True)[0]
    cuts, ax = _cuts(fit, a if against is None else against, inputs), axes(ax)
    for cut in cuts:
        duration = fit.filtered.duration(cut.steps.rows)
        misfit = cut.kicks(a) * np.sqrt(2 / duration) * units.force[a]
        middle, mean, error = cut.binned(misfit, duration / cut.steps.D[a, a])
        data = middle, cut.band(fit.force, middle, a)[0] + mean, error
        cut.draw(ax, cut.band(fit.force, cut.grid, a), level, data)
    name = component_names(units.dim, 1)[a]
    return _finish(ax, cuts[0], labelled(fit, name, 1, units.layout.order))


def plot_diffusion(
    fit: Result,
    ax: Axes | None = None,
    axis: str | int = 0,
    against: str | int | None = None,
    level: float = 0.95,
    **inputs: Any,
) -> Axes:
    """Plot a diagonal entry of the fitted D against one variable, with its band and the data.

    The other variables are at their medians. The points are the fit times the variance of the
    innovations in each bin, relative to that predicted.

    fit: the result of a fit.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    axis: the coordinate whose entry is drawn, by name ("x") or index.
    against: the coordinate or velocity on the horizontal axis, by name ("x", "v") or by index in
        the state. By default the coordinate `axis`.
    level: the confidence of the band, between 0 and 1.
    inputs: a value for dataset, t or an input. By default each dataset or level that the fit tells
        apart has a curve, up to six, and any other input is at its median.

    Returns the axes, with D in length^2 / time, or with inertia in length^2 / time^3.

    >>> tracks = lf.simulate("x - x^3", D=0.5, dt=0.05, n_frames=500, seed=0)
    >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(3))
    >>> ax = lf.plot_diffusion(fit)
    """
    units, a = fit.data.units, variable(fit, axis, positions_only=True)[0]
    cuts, ax = _cuts(fit, a if against is None else against, inputs), axes(ax)
    output = a * units.layout.n_forced - a * (a - 1) // 2  # the entry's place in the upper triangle
    for cut in cuts:
        fitted = 2 * fit.diffusion.standard.values(fit.diffusion.weights, cut.steps.points)[output]
        fitted = np.maximum(np.nan_to_num(fitted), 0.02 * cut.steps.D[a, a].mean())
        middle, mean, error = cut.binned(cut.kicks(a) ** 2 / fitted, np.ones(len(fitted)))
        scale = np.maximum(cut.band(fit.diffusion, middle, output)[0], 0.0)
        data = middle, scale * mean, scale * error
        cut.draw(ax, cut.band(fit.diffusion, cut.grid, output), level, data)
    ax.set_ylim(0, 1.15 * ax.get_ylim()[1])
    name = component_names(units.dim, 2, units.layout.hidden)[output]
    return _finish(ax, cuts[0], labelled(fit, name, 2, 2 * units.layout.order - 1))


def plot_potential(
    fit: Result,
    ax: Axes | None = None,
    against: str | int = 0,
    level: float = 0.95,
    *,
    in_kT: bool = False,
    **inputs: Any,
) -> Axes:
    """Plot the potential U, as `Fit.potential` defines it, along one coordinate.

    U is zero at its lowest point on that line. The other coordinates are at their medians.

    fit: the result of a fit.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    against: the coordinate, by name ("x") or index.
    level: the confidence of the band, between 0 and 1.
    in_kT: whether to draw U / kT, which is minus the logarithm of the stationary density.
    inputs: a value for dataset, t or an input. By default each dataset or level that the fit tells
        apart has a curve, up to six, and any other input is at its median.

    Returns the axes, with U in kT, in length^2 / time, or with inertia in length^2 / time^2.

    >>> tracks = lf.simulate("x - x^3", D=0.5, dt=0.05, n_frames=500, seed=0)
    >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(3))
    >>> ax = lf.plot_potential(fit)
    """
    cuts, curves = _cuts(fit, variable(fit, against, positions_only=True)[0], inputs), []
    for cut in cuts:
        x, condition = cut.split(cut.states(cut.grid))[0], cut.view.condition
        lowest = x[np.argmin(potential(fit, x, cut.medians[: x.shape[1]], in_kT, condition)[0])]
        curves.append(potential(fit, x, lowest, in_kT, condition).reshape(2, -1))
    ax = axes(ax)
    for cut, (value, error) in zip(cuts, curves, strict=True):
        cut.draw(ax, (value, error), level)
    label = "U (kT)" if in_kT else labelled(fit, "U", 2, fit.data.units.layout.order)
    return _finish(ax, cuts[0], label)


def plot_force_field(
    fit: Result, ax: Axes | None = None, across: str | int = 0, up: str | int = 1, **inputs: Any
) -> Axes:
    """Plot the fitted flow as arrows in the plane of two variables, over the density of the data.

    The other variables are at their medians, and a particle is alone.

    fit: the result of a fit.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    across: the coordinate or velocity on the horizontal axis, by name ("x", "v") or by index in
        the state.
    up: the one on the vertical axis, likewise.
    inputs: a value for dataset, t or an input. By default the first dataset or level that the
        force tells apart, which the title names, and the median of any other input.

    Returns the axes, in the units of the tracks. The arrows have a common, arbitrary scale.

    >>> tracks = lf.simulate(["y - x", "-x - y"], dt=0.05, n_frames=500, seed=0)
    >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(1, dim=2))
    >>> ax = lf.plot_force_field(fit, across="x", up="y")
    """
    units, (i, _), (j, _) = fit.data.units, variable(fit, across), variable(fit, up)
    if i == j:
        raise InputError("A plane takes two different variables. Choose another.")
    view = views(fit, inputs, force_only=True)[0]
    view = views(fit, view.chosen, force_only=True)[0]  # alone, so that the title names it
    ax, cuts = axes(ax), (_Cut(fit, view, i), _Cut(fit, view, j))
    edges = [cut.grid[::3] for cut in cuts]
    counts = np.histogram2d(cuts[0].along, cuts[1].along, edges)[0]
    ax.pcolormesh(*edges, np.sqrt(counts.T), cmap="Blues", alpha=0.7, rasterized=True)

    coarse = [cut.grid[::8] for cut in cuts]
    a, b = np.nonzero(np.histogram2d(cuts[0].along, cuts[1].along, coarse)[0] >= 2)
    states = cuts[0].states((coarse[0][a] + coarse[0][a + 1]) / 2)
    states[:, j] = (coarse[1][b] + coarse[1][b + 1]) / 2
    points = fit.force.points(*cuts[0].split(states), cuts[0].condition(states))
    points = points._replace(covariates=points.covariates._replace(crowd=None))
    force = units.force[:, None] * fit.force.standard.values(fit.force.weights, points)
    flow = units.layout.flow(states.T, force).T
    if flow[:, [i, j]].any():
        ax.quiver(*states[:, [i, j]].T, *flow[:, [i, j]].T, angles="xy", width=0.004)
    return _finish(ax, cuts[0], cuts[1].label)
