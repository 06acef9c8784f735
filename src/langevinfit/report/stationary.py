"""The stationary state in the plane: its current, and the home range."""

from __future__ import annotations

from typing import Any

import numpy as np

from langevinfit.checks import normal_quantile
from langevinfit.consequences import stationary
from langevinfit.consequences.entropy import entropy_production
from langevinfit.consequences.motion import Motion
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats
from langevinfit.report.axes import Axes, wrapped
from langevinfit.report.checks import longest_tracks
from langevinfit.report.flow import FLOW_ALARM
from langevinfit.report.pen import Color, Pen, Quantity
from langevinfit.results.result import Result

_FINE, _ARROWS, _MOST_POINTS = 120, 17, 20_000
_MARGIN = 0.6  # of the data's range


def plot_current(
    fit: Result,
    ax: Axes | None = None,
    *,
    dataset: int | None = None,
    color: Color | None = None,
    label: str | None = None,
    **inputs: Any,
) -> Axes:
    """Plot the stationary probability current of a fit in the plane, over contours of its density.

    There are arrows only if detailed balance is rejected, at a false-alarm rate of 0.001.

    fit: the result of a fit with two coordinates.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    dataset: the index of a dataset, if the motion depends on it.
    color: a Matplotlib colour for all of this fit. By default the next ones of the axes.
    label: the fit's name in the legend, as plain text.
    inputs: a value for t or each input, if the motion depends on it.

    Returns the axes, in the units of the tracks. The contours hold 50% and 95% of the probability.

    >>> tracks = lf.simulate(["y - x", "-x - y"], dt=0.05, n_frames=2000, seed=0)
    >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(1, dim=2))
    >>> ax = lf.plot_current(fit)
    """
    motion = Motion.of(fit, _in_plane(fit, dataset, inputs))
    (x, density), test = _density(motion), entropy_production(motion, 0.95)
    inside = density >= _height(density, 0.99)
    places = _grid(np.array([x[inside].min(axis=0), x[inside].max(axis=0)]), _ARROWS).reshape(-1, 2)
    arrows = stationary.current(motion, places, 0.95).value
    pen = Pen(fit, ax, Quantity("x", 1), Quantity("y", 1), color, label, dataset)
    for share in (0.5, 0.95):
        _contour(pen, x, density, share, "50% and 95% of the time")
    if not test.p_value < FLOW_ALARM:
        return pen.finish(note="no arrows: the data do not reject detailed balance")
    own = pen.ax.quiver(
        *places.T, *arrows.T, color=pen.color, angles="xy", width=0.004, minlength=0
    )
    own.scale = _ARROWS * np.hypot(*arrows.T).max() or None
    pen.add(own, listed=False)
    return pen.finish()


def plot_home_range(
    fit: Result,
    ax: Axes | None = None,
    level: float = 0.95,
    *,
    dataset: int | None = None,
    color: Color | None = None,
    label: str | None = None,
    **inputs: Any,
) -> Axes:
    """Plot the edge of the region that `Fit.home_range` measures, over the measured positions.

    fit: the result of a fit with two coordinates.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    level: the share of the time that the motion spends inside, between 0 and 1.
    dataset: the index of the one dataset to draw. By default all.
    color: a Matplotlib colour for all of this fit. By default the next ones of the axes.
    label: the fit's name in the legend, as plain text.
    inputs: a value for t or each input, if the motion depends on it.

    Returns the axes, in the units of the tracks. With parameters that differ by track, the edge is
    that of the mean track.

    >>> tracks = lf.simulate(["-x", "-y"], dt=0.1, n_frames=2000, seed=0)
    >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.range_resident(inertia=False))
    >>> ax = lf.plot_home_range(fit)
    """
    normal_quantile(level)
    motion = Motion.for_moments(fit, _in_plane(fit, dataset, inputs))
    (x, density), (centre, factor) = _density(motion), stationary.about_the_centre(motion)
    x = centre + factor * (x - centre)
    tracks = fit.data.whole.tracks
    seen = tracks.positions[np.isin(tracks.track, longest_tracks(fit, dataset))]
    seen = seen[:: 1 + len(seen) // _MOST_POINTS]
    pen = Pen(fit, ax, Quantity("x", 1), Quantity("y", 1), color, label, dataset)
    dots: dict[str, Any] = {
        "ls": "",
        "marker": ".",
        "ms": 2,
        "mew": 0,
        "alpha": 0.4,
        "rasterized": True,
    }
    pen.curve(wrapped(fit, 0, seen[:, 0]), wrapped(fit, 1, seen[:, 1]), key="data", **dots)
    _contour(pen, x, density, level, f"{100 * level:g}% of the time")
    pen.ax.set_aspect("equal", "datalim")
    pen.ax.locator_params(axis="x", nbins=5)
    return pen.finish()


def _in_plane(fit: Result, dataset: int | None, inputs: dict[str, Any]) -> dict[str, Any]:
    if len(fit.D) != 2:
        raise InputError("This figure needs tracks with two coordinates. See plot_distribution.")
    return inputs if dataset is None else {"dataset": dataset, **inputs}


def _grid(box: Floats, count: int) -> Floats:
    """(count, count, 2)"""
    return np.stack(np.meshgrid(*np.linspace(box[0], box[1], count).T), axis=-1)


def _density(motion: Motion) -> tuple[Floats, Floats]:
    x = _grid(motion.units.origin + motion.units.length * motion.box(_MARGIN), _FINE)
    return x, stationary.density(motion, x, 0.95).value


def _height(density: Floats, share: float) -> float:
    """Above which the density holds this share."""
    falling = -np.sort(-density.ravel())
    return float(np.interp(share, np.cumsum(falling) / falling.sum(), falling))


def _contour(pen: Pen, x: Floats, density: Floats, share: float, key: str) -> None:
    """As one line with breaks, which can stand in a legend."""
    from matplotlib.figure import Figure

    drawn = Figure().subplots().contour(x[..., 0], x[..., 1], density, [_height(density, share)])
    pieces = [np.vstack([own, [np.nan, np.nan]]) for own in drawn.allsegs[0]]
    across, up = np.vstack(pieces).T
    pen.curve(across, up, key=key, lw=1.2)
