"""The fitted force, potential and diffusion, with their bands, over the data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from langevinfit.checks import finite_number, normal_quantile
from langevinfit.data.points import Points
from langevinfit.errors import InputError
from langevinfit.numerics.algebra import cholesky, product
from langevinfit.numerics.arrays import Floats
from langevinfit.report.axes import Axes, variable, wrapped
from langevinfit.report.flow import FLOW_ALARM, chance_of_no_force
from langevinfit.report.pen import Color, Pen, Quantity
from langevinfit.report.views import View, views
from langevinfit.results.conditions import steps
from langevinfit.results.function import FittedFunction
from langevinfit.results.innovations import Innovations
from langevinfit.results.potential import potential
from langevinfit.results.result import Result
from langevinfit.terms.states import component_names

Binned = tuple[Floats, Floats, Floats]  # the middle of each bin, a mean there, and its error

_BINS, _FEWEST = 18, 8
_ARROWS = 14  # long arrows that would span the axes


class _Cut:
    """A line through the data of one view along one variable, with the others at their medians."""

    def __init__(self, fit: Result, view: View, against: str | int) -> None:
        self.fit, self.view, units = fit, view, fit.data.units
        self.index, name = variable(fit, against)
        is_velocity = self.index >= units.dim  # or a hidden coordinate
        self.quantity = Quantity(name, 1, int(is_velocity), name not in units.layout.hidden)
        (rows, e, points, D), own = steps(fit), view.steps
        self.steps = Innovations(rows[own], e[:, own], points.at(own), D[..., own])
        states = units.user_states(self.steps.points.states)
        self.medians, self.along = np.median(states, axis=1), states[self.index]
        self.along = self.along if is_velocity else wrapped(fit, self.index, self.along)
        self.grid = np.linspace(np.quantile(self.along, 0.002), np.quantile(self.along, 0.998), 121)

    def band(self, function: FittedFunction, at: Floats, output: int) -> tuple[Floats, Floats]:
        """One output on the line, and its standard error."""
        points = self.points(function, self.states(at))
        model, unit = function.standard, function.units.outputs(function.model.shape[1])[output]
        value = model.values(function.weights, points)[output]
        error = function.error_at(points)[output]
        return unit * value, unit * error

    def points(self, function: FittedFunction, states: Floats) -> Points:
        """These states in standard units, under the view's condition and with no neighbours."""
        points = function.points(*self.split(states), self.condition(states))
        return points._replace(covariates=points.covariates._replace(crowd=None))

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
        self, pen: Pen, curve: tuple[Floats, Floats], level: float, data: Binned | None = None
    ) -> None:
        """A curve with its band, and any binned data. Each of several views is a series."""
        (middle, error), name = np.where(np.isfinite(curve), curve, np.nan), self.view.label
        reach, key = normal_quantile(level) * error, f"fit, with its {100 * level:g}% band"
        pen.curve(self.grid, middle, (middle - reach, middle + reach), name, key * (not name))
        if data:
            pen.points(*data, name, "data" * (not name))


class Flow:
    """The arrows in the plane of two variables, wherever one view has data.

    They are the rates of change of the two. With inertia, those of two positions would show only
    the velocity that was assumed, so there they are the force on a particle at rest.
    """

    def __init__(
        self, fit: Result, across: str | int, up: str | int, inputs: Mapping[str, Any]
    ) -> None:
        units, plane = fit.data.units, [variable(fit, across)[0], variable(fit, up)[0]]
        if plane[0] == plane[1]:
            raise InputError("A plane takes two different variables. Choose another.")
        view = views(fit, inputs, force_only=True)[0]
        view = views(fit, view.chosen, force_only=True)[0]  # alone, so that the title names it
        self.cuts = first, second = [_Cut(fit, view, i) for i in plane]
        coarse = [cut.grid[::8] for cut in self.cuts]
        counts = np.histogram2d(first.along, second.along, coarse)[0]
        a, b = np.nonzero(counts >= min(2, counts.max()))
        states = first.states((coarse[0][a] + coarse[0][a + 1]) / 2)
        states[:, plane[1]] = (coarse[1][b] + coarse[1][b + 1]) / 2
        layout, self.places = units.layout, states[:, plane].T
        self._at_rest = layout.inertia and max(plane) < layout.dim
        if self._at_rest:
            states[:, layout.velocities], plane = 0.0, [i + layout.dim for i in plane]
        points = first.points(fit.force, states)
        force = units.force[:, None] * fit.force.standard.values(fit.force.weights, points)
        self.arrows = layout.flow(states.T, force)[plane]
        outputs = [i - layout.forced.start for i in plane if i >= layout.forced.start]
        self._is_zero = not (force[outputs].any() or fit.force.selection)
        self.chance = chance_of_no_force(fit.force, points, outputs)

    @property
    def significant(self) -> bool:
        """Whether the force in the arrows is. A position follows its velocity in any case."""
        return self.chance < FLOW_ALARM

    @property
    def note(self) -> str:
        """What the figure must say about its arrows, or about their absence."""
        if self.significant:
            return "arrows: the force at rest" * self._at_rest
        verdict = "zero" if self._is_zero else f"not significant (p = {self.chance:.2g})"
        return f"no arrows: the force{' at rest' * self._at_rest} is {verdict}"


def _given(
    fit: Result, inputs: dict[str, Any], at: Any, dataset: int | None, **style: Any
) -> dict[str, Any]:
    """The inputs from all the arguments that hold any. `style` must not look like one."""
    if not isinstance(at := {} if at is None else at, Mapping):
        raise InputError(f"at must be a dict of inputs by name, such as {{'at': 2}}, not {at!r}.")
    given = inputs if dataset is None else {"dataset": dataset, **inputs}
    if twice := given.keys() & at.keys():
        raise InputError(f"{min(twice)!r} is given both as a keyword and in at. Leave one out.")
    for name, value in style.items():
        if name in fit.force.accepted and name not in at and _is_number(value):
            raise InputError(
                f"{name}={value!r} could mean the tracks' input {name!r}, but it styles the "
                f"figure. Choose that input with at={{{name!r}: {value}}}."
            )
    return {**given, **at}


def _is_number(value: Any) -> bool:
    try:
        finite_number(value, "value")
    except InputError:
        return False
    return True


def _cuts(fit: Result, against: str | int, level: float, inputs: dict[str, Any]) -> list[_Cut]:
    normal_quantile(level)  # a bad one is refused before anything is drawn
    return [_Cut(fit, view, against) for view in views(fit, inputs)]


def _pen(cut: _Cut, ax: Axes | None, up: Quantity, color: Color | None, label: str | None) -> Pen:
    return Pen(cut.fit, ax, cut.quantity, up, color, label, remark=cut.view.remark)


def plot_force(
    fit: Result,
    ax: Axes | None = None,
    axis: str | int = 0,
    against: str | int | None = None,
    level: float = 0.95,
    *,
    dataset: int | None = None,
    color: Color | None = None,
    label: str | None = None,
    at: Mapping[str, Any] | None = None,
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
    dataset: the index of the one dataset to draw. By default each that the fit tells apart has a
        curve, up to six.
    color: a Matplotlib colour for all of this fit. By default the next ones of the axes.
    label: the fit's name in the legend, as plain text.
    at: a dict of further inputs, for those that share a name with one of these arguments.
    inputs: a value for t or an input. By default each level that the fit tells apart has a curve,
        up to six, and any other input is at its median.

    Returns the axes, with the force in length / time, or with inertia in length / time^2.

    >>> tracks = lf.simulate("x - x^3", D=0.5, dt=0.05, n_frames=500, seed=0)
    >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(3))
    >>> ax = lf.plot_force(fit)
    """
    inputs = _given(fit, inputs, at, dataset, color=color, label=label)
    units, a = fit.data.units, variable(fit, axis, positions_only=True)[0]
    cuts = _cuts(fit, a if against is None else against, level, inputs)
    up = Quantity(component_names(units.dim, 1)[a], 1, units.layout.order)
    pen = _pen(cuts[0], ax, up, color, label)
    for cut in cuts:
        duration = fit.filtered.duration(cut.steps.rows)
        misfit = cut.kicks(a) * np.sqrt(2 / duration) * units.force[a]
        middle, mean, error = cut.binned(misfit, duration / cut.steps.D[a, a])
        data = middle, cut.band(fit.force, middle, a)[0] + mean, error
        cut.draw(pen, cut.band(fit.force, cut.grid, a), level, data)
    return pen.finish()


def plot_diffusion(
    fit: Result,
    ax: Axes | None = None,
    axis: str | int = 0,
    against: str | int | None = None,
    level: float = 0.95,
    *,
    dataset: int | None = None,
    color: Color | None = None,
    label: str | None = None,
    at: Mapping[str, Any] | None = None,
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
    dataset: the index of the one dataset to draw. By default each that the fit tells apart has a
        curve, up to six.
    color: a Matplotlib colour for all of this fit. By default the next ones of the axes.
    label: the fit's name in the legend, as plain text.
    at: a dict of further inputs, for those that share a name with one of these arguments.
    inputs: a value for t or an input. By default each level that the fit tells apart has a curve,
        up to six, and any other input is at its median.

    Returns the axes, with D in length^2 / time, or with inertia in length^2 / time^3.

    >>> tracks = lf.simulate("x - x^3", D=0.5, dt=0.05, n_frames=500, seed=0)
    >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(3))
    >>> ax = lf.plot_diffusion(fit)
    """
    inputs = _given(fit, inputs, at, dataset, color=color, label=label)
    units, a = fit.data.units, variable(fit, axis, positions_only=True)[0]
    cuts = _cuts(fit, a if against is None else against, level, inputs)
    output = a * units.layout.n_forced - a * (a - 1) // 2  # the entry's place in the upper triangle
    name = component_names(units.dim, 2, units.layout.hidden)[output]
    pen = _pen(cuts[0], ax, Quantity(name, 2, 2 * units.layout.order - 1), color, label)
    for cut in cuts:
        fitted = 2 * fit.diffusion.standard.values(fit.diffusion.weights, cut.steps.points)[output]
        fitted = np.maximum(np.nan_to_num(fitted), 0.02 * cut.steps.D[a, a].mean())
        middle, mean, error = cut.binned(cut.kicks(a) ** 2 / fitted, np.ones(len(fitted)))
        scale = np.maximum(cut.band(fit.diffusion, middle, output)[0], 0.0)
        data = middle, scale * mean, scale * error
        cut.draw(pen, cut.band(fit.diffusion, cut.grid, output), level, data)
    return pen.finish(ylim=(0, 1.2 * pen.ax.dataLim.ymax))


def plot_potential(
    fit: Result,
    ax: Axes | None = None,
    against: str | int = 0,
    level: float = 0.95,
    *,
    in_kT: bool = False,
    dataset: int | None = None,
    color: Color | None = None,
    label: str | None = None,
    at: Mapping[str, Any] | None = None,
    **inputs: Any,
) -> Axes:
    """Plot the potential U, as `Fit.potential` defines it, along one coordinate.

    U is zero at its lowest point on that line. The other coordinates are at their medians.

    fit: the result of a fit.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    against: the coordinate, by name ("x") or index.
    level: the confidence of the band, between 0 and 1.
    in_kT: whether to draw U / kT, which is minus the logarithm of the stationary density.
    dataset: the index of the one dataset to draw. By default each that the fit tells apart has a
        curve, up to six.
    color: a Matplotlib colour for all of this fit. By default the next ones of the axes.
    label: the fit's name in the legend, as plain text.
    at: a dict of further inputs, for those that share a name with one of these arguments.
    inputs: a value for t or an input. By default each level that the fit tells apart has a curve,
        up to six, and any other input is at its median.

    Returns the axes, with U in kT, in length^2 / time, or with inertia in length^2 / time^2.

    >>> tracks = lf.simulate("x - x^3", D=0.5, dt=0.05, n_frames=500, seed=0)
    >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(3))
    >>> ax = lf.plot_potential(fit)
    """
    inputs = _given(fit, inputs, at, dataset, color=color, label=label)
    cuts, curves = _cuts(fit, variable(fit, against, positions_only=True)[0], level, inputs), []
    for cut in cuts:
        x, condition = cut.split(cut.states(cut.grid))[0], cut.view.condition
        lowest = x[np.argmin(potential(fit, x, cut.medians[: x.shape[1]], in_kT, condition)[0])]
        curves.append(potential(fit, x, lowest, in_kT, condition).reshape(2, -1))
    up = Quantity("U (kT)") if in_kT else Quantity("U", 2, fit.data.units.layout.order)
    pen = _pen(cuts[0], ax, up, color, label)
    for cut, (value, error) in zip(cuts, curves, strict=True):
        cut.draw(pen, (value, error), level)
    return pen.finish()


def plot_force_field(
    fit: Result,
    ax: Axes | None = None,
    across: str | int = 0,
    up: str | int = 1,
    *,
    dataset: int | None = None,
    color: Color | None = None,
    label: str | None = None,
    at: Mapping[str, Any] | None = None,
    **inputs: Any,
) -> Axes:
    """Plot the fitted flow as arrows in the plane of two variables, over the density of the data.

    The other variables are at their medians, and a particle is alone. With inertia, the arrows in a
    plane of two positions are the force at rest.

    There are arrows only if the force in them differs from zero, in a joint test of its parameters
    at a false-alarm rate of 0.001. Otherwise the title says so. A fixed force counts as known.

    fit: the result of a fit.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    across: the coordinate or velocity on the horizontal axis, by name ("x", "v") or by index in
        the state.
    up: the one on the vertical axis, likewise.
    dataset: the index of the one dataset to draw. By default the first that the force tells
        apart.
    color: a Matplotlib colour for all of this fit. By default the next ones of the axes.
    label: the fit's name in the legend, as plain text.
    at: a dict of further inputs, for those that share a name with one of these arguments.
    inputs: a value for t or an input. By default the first level that the force tells apart, which
        the title names, and the median of any other input.

    Returns the axes, in the units of the tracks. All their arrows have one arbitrary scale.

    >>> tracks = lf.simulate(["y - x", "-x - y"], dt=0.05, n_frames=500, seed=0)
    >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(1, dim=2))
    >>> ax = lf.plot_force_field(fit, across="x", up="y")
    """
    from matplotlib.colors import LinearSegmentedColormap, to_rgba
    from matplotlib.quiver import Quiver

    flow = Flow(fit, across, up, _given(fit, inputs, at, dataset, color=color, label=label))
    (first, second), edges = flow.cuts, [cut.grid[::3] for cut in flow.cuts]
    pen = _pen(first, ax, second.quantity, color, label)
    counts = np.histogram2d(first.along, second.along, edges)[0]
    shades = LinearSegmentedColormap.from_list("", [to_rgba(pen.color, a) for a in (0, 0.45)])
    pen.ax.pcolormesh(*edges, np.sqrt(counts.T), cmap=shades, vmin=0, rasterized=True)
    pen.curve([], [], ls="", marker="s")  # stands for the density in the legend
    if not flow.significant:
        return pen.finish(note=flow.note)
    own = pen.ax.quiver(*flow.places, *flow.arrows, color=pen.color, angles="xy", width=0.004)
    pen.add(own, listed=False)
    fields = [own, *(artist for artist in pen.earlier if isinstance(artist, Quiver))]
    longest = max(np.quantile(np.hypot(field.U, field.V), 0.9) for field in fields)
    for field in fields:
        field.scale = _ARROWS * longest or None
    return pen.finish(note=flow.note)
