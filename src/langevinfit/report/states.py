"""The states of a fit: their steps, their places along the tracks, and how long they last."""

from __future__ import annotations

import numpy as np

from langevinfit.data.dataset import Dataset
from langevinfit.data.layout import state_names
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.errors import DivergenceError, InputError
from langevinfit.estimators.states.replay import Replay
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.report.axes import Axes, axes, finish, labelled
from langevinfit.results.result import Result
from langevinfit.simulation.simulate import Replica
from langevinfit.simulation.states import STATE

_BINS, _SIMULATED = 40, 60_000  # the second counts points
_MOST_TRACKS, _MOST_POINTS = 40, 3000


def plot_steps(fit: Result, ax: Axes | None = None) -> Axes:
    """Plot the sizes of the steps between successive frames, under those that the states predict.

    The prediction comes from simulations of the fit, with its noise and blur. A step counts for the
    state in its middle.

    fit: the result of `infer_states`, with several states.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.

    Returns the axes, with the share of the steps in each bin against their length, on a
    logarithmic scale in the units of the tracks.

    >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/molecules.csv"))
    >>> fit = engine.infer_force(lf.monomials(0, dim=2))
    >>> ax = lf.plot_steps(engine.infer_states(2, switching=True))
    """
    n, chunk, rng = _count(fit), fit.filtered.chunk, np.random.default_rng(0)
    rows, kept = np.flatnonzero(chunk.adjacent), np.arange(len(chunk)) < _SIMULATED
    sizes, early = _sizes(chunk.tracks, rows), rows[kept[rows]]
    if not sizes.any():
        raise InputError("No two points are in successive frames, so there are no steps to plot.")
    edges = np.geomspace(np.quantile(sizes[sizes > 0], 0.002), 1.2 * sizes.max(), _BINS + 1)
    counts, replica, runs = np.zeros((n, _BINS)), Replica(fit), _SIMULATED // kept.sum() + 1
    for _ in range(runs := min(runs, 20)):
        drawn = _drawn(replica, rng, kept)
        during = drawn.value(STATE, drawn.track[early], (drawn.time - drawn.interval / 2)[early])
        counts += np.histogram2d(during, _sizes(drawn, early), [np.arange(n + 1), edges])[0]
    ax, middles, shares = axes(ax), np.sqrt(edges[1:] * edges[:-1]), counts / runs / len(early)
    ax.stairs(
        np.histogram(sizes, edges)[0] / len(rows), edges, fill=True, color="0.85", label="data"
    )
    for state, own in enumerate(shares):
        ax.plot(middles, own, color=f"C{state}", label=f"state {state}")
    ax.plot(middles, shares.sum(axis=0), "k", lw=1, label="all states")
    ax.set_xscale("log")
    return finish(ax, labelled(fit, "Step", 1, 0), "Share of the steps")


def plot_states(fit: Result, ax: Axes | None = None) -> Axes:
    """Plot the longest tracks of a fit, coloured by the state on their likeliest path.

    fit: the result of `infer_states`, with several states.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.

    Returns the axes, with the first two coordinates, or in one dimension the position against
    time, in the units of the tracks.

    >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/molecules.csv"))
    >>> fit = engine.infer_force(lf.monomials(0, dim=2))
    >>> ax = lf.plot_states(engine.infer_states(2, switching=True))
    """
    n, tracks, ax = _count(fit), fit.data.whole.tracks, axes(ax)
    labels = [labelled(fit, name, 1, 0) for name in state_names(tracks.dim)]
    places = tracks.positions[:, :2]
    if tracks.dim == 1:
        places, labels = (
            np.column_stack([tracks.time, places]),
            [labelled(fit, "t", 0, -1), *labels],
        )
    longest = np.argsort(-tracks.lengths, kind="stable")[: _MOST_TRACKS if tracks.dim > 1 else 1]
    rows = np.concatenate([np.arange(*tracks.bounds[k : k + 2])[1:] for k in longest])[
        :_MOST_POINTS
    ]
    for state in reversed(range(n)):
        own = rows[fit.replay.posterior.likeliest[rows] == state]
        links = np.stack([places[own - 1], places[own], np.nan * places[own]], axis=1)
        ax.plot(*links.reshape(-1, 2).T, color=f"C{state}", lw=0.8, label=f"state {state}")
    return finish(ax, labels[0], labels[1])


def plot_dwell_times(fit: Result, ax: Axes | None = None) -> Axes:
    """Plot how long each state lasts on the likeliest path, in the data and in a simulation.

    That path misses the briefest visits, so the others seem longer than the fitted dwell times. The
    dashed curves therefore come from a simulation of the fit that is read in the same way. Both are
    Kaplan and Meier's estimates, which allow for tracks that end first.

    fit: the result of `infer_states`, with states that switch.
    ax: the Matplotlib axes to draw on. By default, those of a new figure.

    Returns the axes, with the share of the visits that last longer, against time in the unit of the
    tracks.

    >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/molecules.csv"))
    >>> fit = engine.infer_force(lf.monomials(0, dim=2))
    >>> ax = lf.plot_dwell_times(engine.infer_states(2, switching=True))
    """
    n, data = _count(fit), fit.data.joined
    if not (fit.states and fit.states.switching):
        raise InputError("These states do not switch, so they have no dwell times.")
    drawn = _drawn(Replica(fit), np.random.default_rng(0), np.ones(data.n_rows, bool))
    again = Dataset.of(drawn, data.units, data.resources, data.domain)
    simulated = Replay(fit.problem(again.joined), fit.estimate, fitted=False)
    ax = axes(ax)
    for replay, style in ((fit.replay, "-"), (simulated, "--")):
        for state in range(n):
            t, left = _survival(replay.filtered.chunk.tracks, replay.posterior.likeliest == state)
            label = f"state {state}" * (replay is fit.replay)
            ax.step(t, left, style, where="post", color=f"C{state}", label=label)
    ax.set_ylim(0, 1.03)
    return finish(ax, labelled(fit, "Time", 0, -1), "Share that lasts longer")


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
