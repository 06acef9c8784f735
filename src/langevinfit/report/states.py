"""The states of a fit: their steps, their places along the tracks, and how long they last."""

from __future__ import annotations

from typing import Any

import numpy as np

from langevinfit.data.dataset import Dataset
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.diagnostics.curves import keeping_numbers
from langevinfit.errors import DivergenceError, InputError
from langevinfit.estimators.states.replay import Replay
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.report.axes import Axes
from langevinfit.report.checks import longest_tracks, track_plane
from langevinfit.report.pen import Color, Pen, Quantity
from langevinfit.report.views import in_dataset
from langevinfit.results.result import Result
from langevinfit.simulation.simulate import Replica
from langevinfit.simulation.states import STATE

_BINS, _SIMULATED = 40, 60_000  # the second counts points
_MOST_TRACKS, _MOST_POINTS = 40, 3000


def plot_steps(
    fit: Result,
    ax: Axes | None = None,
    *,
    dataset: int | None = None,
    color: Color | None = None,
    label: str | None = None,
) -> Axes:
    """Plot the sizes of the steps between successive frames, under those that the states predict.

    The prediction comes from simulations of the fit, with its noise and blur. A step counts for the
    state in its middle.

    fit: the result of `infer_states`, with several states.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    dataset: the index of the one dataset to draw and to simulate. By default all are pooled.
    color: a Matplotlib colour for all of this fit. By default the next ones of the axes.
    label: the fit's name in the legend, as plain text.

    Returns the axes, with the share of the steps in each bin against their length, on a
    logarithmic scale in the units of the tracks.

    >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/molecules.csv"))
    >>> fit = engine.infer_force(lf.monomials(0, dim=2))
    >>> ax = lf.plot_steps(engine.infer_states(2, switching=True))
    """
    n, chunk, rng = _count(fit), fit.filtered.chunk, np.random.default_rng(0)
    own = in_dataset(fit, dataset, chunk.dataset, "point")
    rows, kept = np.flatnonzero(chunk.adjacent & own), own & (np.cumsum(own) <= _SIMULATED)
    if not (sizes := _sizes(chunk.tracks, rows)).any():
        raise InputError("No two points are in successive frames, so there are no steps to plot.")
    runs, kept = min(_SIMULATED // kept.sum() + 1, 20), keeping_numbers(chunk.tracks, kept)
    early = np.cumsum(kept)[rows[kept[rows]]] - 1  # their rows in a simulation
    edges = np.geomspace(np.quantile(sizes[sizes > 0], 0.002), 1.2 * sizes.max(), _BINS + 1)
    counts, replica = np.zeros((n, _BINS)), Replica(fit)
    for _ in range(runs):
        drawn = _drawn(replica, rng, kept)
        during = drawn.value(STATE, drawn.track[early], (drawn.time - drawn.interval / 2)[early])
        counts += np.histogram2d(during, _sizes(drawn, early), [np.arange(n + 1), edges])[0]
    middles, shares = np.sqrt(edges[1:] * edges[:-1]), counts / runs / len(early)
    pen = Pen(fit, ax, Quantity("Step", 1), "Share of the steps", color, label, dataset)
    seen = np.histogram(sizes, edges)[0] / len(rows)
    pen.add(pen.ax.stairs(seen, edges, fill=True, color=pen.color, alpha=0.15, lw=0), key="data")
    for state, share in enumerate(shares):
        pen.curve(middles, share, series=f"state {state}")
    pen.curve(middles, shares.sum(axis=0), key="all states", lw=1)
    pen.ax.set_xscale("log")
    return pen.finish()


def plot_states(
    fit: Result,
    ax: Axes | None = None,
    *,
    dataset: int | None = None,
    color: Color | None = None,
    label: str | None = None,
) -> Axes:
    """Plot the longest tracks of a fit, coloured by the state on their likeliest path.

    fit: the result of `infer_states`, with several states.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    dataset: the index of the one dataset to draw. By default all.
    color: a Matplotlib colour for all of this fit. By default the next ones of the axes.
    label: the fit's name in the legend, as plain text.

    Returns the axes, with the first two coordinates, or in one dimension the position against
    time, in the units of the tracks.

    >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/molecules.csv"))
    >>> fit = engine.infer_force(lf.monomials(0, dim=2))
    >>> ax = lf.plot_states(engine.infer_states(2, switching=True))
    """
    n, tracks, (places, across, up) = _count(fit), fit.data.whole.tracks, track_plane(fit)
    longest = longest_tracks(fit, dataset)[: _MOST_TRACKS if tracks.dim > 1 else 1]
    rows = np.concatenate([np.arange(*tracks.bounds[k : k + 2])[1:] for k in longest])
    rows, pen = rows[:_MOST_POINTS], Pen(fit, ax, across, up, color, label, dataset)
    for state in range(n):
        own = rows[fit.replay.posterior.likeliest[rows] == state]
        links = np.stack([places[own - 1], places[own], np.nan * places[own]], axis=1)
        x, y = links.reshape(-1, 2).T
        (line,) = pen.ax.plot(x, y, color=pen.color, lw=0.8, zorder=3 - state / n)
        pen.add(line, f"state {state}", fades=True)
    return pen.finish()


def plot_dwell_times(
    fit: Result,
    ax: Axes | None = None,
    *,
    dataset: int | None = None,
    color: Color | None = None,
    label: str | None = None,
) -> Axes:
    """Plot how long each state lasts on the likeliest path, in the data and in a simulation.

    That path misses the briefest visits, so the others seem longer than the fitted dwell times. The
    dashed curves therefore come from a simulation of the fit that is read in the same way. Both are
    Kaplan and Meier's estimates, which allow for tracks that end first.

    fit: the result of `infer_states`, with states that switch.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.
    dataset: the index of the one dataset to draw and to simulate. By default all are pooled.
    color: a Matplotlib colour for all of this fit. By default the next ones of the axes.
    label: the fit's name in the legend, as plain text.

    Returns the axes, with the share of the visits that last longer, against time in the unit of the
    tracks.

    >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/molecules.csv"))
    >>> fit = engine.infer_force(lf.monomials(0, dim=2))
    >>> ax = lf.plot_dwell_times(engine.infer_states(2, switching=True))
    """
    n, data = _count(fit), fit.data.joined
    if not (fit.states and fit.states.switching):
        raise InputError("These states do not switch, so they have no dwell times.")
    own = in_dataset(fit, dataset, fit.replay.filtered.chunk.dataset, "point")
    drawn = _drawn(Replica(fit), np.random.default_rng(0), np.ones(data.n_rows, bool))
    again = Dataset.of(drawn, data.units, data.resources, data.domain)
    simulated = Replay(fit.problem(again.joined), fit.estimate, fitted=False)
    theirs = in_dataset(fit, dataset, simulated.filtered.chunk.dataset, "point")
    pen = Pen(fit, ax, Quantity("Time", 0, -1), "Share that lasts longer", color, label, dataset)
    style: dict[str, Any] = {"drawstyle": "steps-post", "marker": "o", "ms": 3, "markevery": 0.2}
    for replay, chosen, dashes in ((fit.replay, own, "-"), (simulated, theirs, "--")):
        for state in range(n):
            inside = chosen & (replay.posterior.likeliest == state)
            t, left = _survival(replay.filtered.chunk.tracks, inside)
            pen.curve(t, left, series=f"state {state}", ls=dashes, **style)
    return pen.finish(ylim=(0, 1.03))


def _drawn(replica: Replica, rng: np.random.Generator, kept: Mask) -> Tracks:
    try:
        return replica.drawn(rng, kept)
    except DivergenceError as error:
        raise InputError(f"The fit cannot be simulated. {error}") from None


def _survival(tracks: Tracks, inside: Mask) -> tuple[Floats, Floats]:
    """Of the visits to these rows, up to the time that five of them still reach."""
    first = np.isnan(tracks.interval)
    heads = np.flatnonzero(first | (inside != np.roll(inside, 1)))
    after = np.append(heads[1:], len(inside))
    ended = ~np.append(first, True)[after]
    lasted = tracks.time[after - 1 + ended] - tracks.time[heads]
    lasted, ended = (own[inside[heads] & (lasted > 0)] for own in (lasted, ended))
    order = np.argsort(lasted * (1 - 1e-6 * ended))[:-5]  # of two as long, one that ends is first
    left = np.cumprod(1 - ended[order] / (len(lasted) - np.arange(len(order))))
    return np.append(0.0, lasted[order]), np.append(1.0, left)


def _sizes(tracks: Tracks, rows: Ints) -> Floats:
    return np.linalg.norm(tracks.positions[rows] - tracks.positions[rows - 1], axis=1)


def _count(fit: Result) -> int:
    if not (fit.states and fit.states.n > 1):
        raise InputError("This fit has only one state. Look for more with infer_states.")
    return fit.states.n
