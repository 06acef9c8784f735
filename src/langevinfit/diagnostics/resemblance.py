"""Whether simulations of a fit look like its data: in how far tracks get, and in their steps."""

from functools import partial

import numpy as np

from langevinfit.diagnostics.curves import keeping_numbers
from langevinfit.errors import DivergenceError, InputError
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.threads import in_order
from langevinfit.results.discovery import Resemblance
from langevinfit.results.result import Result
from langevinfit.simulation.simulate import Replica

_RUNS, _POINTS = 8, 60_000
_LAGS = 1, 4, 16, 64  # points
_FEWEST = 200  # pairs at a longer lag; fewer come from a track or two
_WILD = 0.995  # the quantile at which squares are capped, so that a few mislinks decide nothing
_SCATTERS = 3.7  # of so many runs, which one more run exceeds once in a hundred times
_KOLMOGOROV = 1.36  # over the root of the count: the distance that chance exceeds once in 20


def resemblance(fit: Result, scatters: float = _SCATTERS) -> Resemblance | None:
    """None if the fit runs away when it is simulated.

    Chance is taken to explain so many `scatters` of the runs.
    """
    tracks, replica = fit.data.whole.tracks, Replica(fit, afresh=False)
    rank = np.arange(tracks.n_points) - tracks.bounds[tracks.track]
    kept = (rank < max(_POINTS // tracks.n_tracks, 4 * _LAGS[-1])) | (tracks.n_points <= _POINTS)
    kept = keeping_numbers(tracks, kept & (np.cumsum(kept) <= _POINTS))
    try:
        _ = fit.first_states  # once, before the threads each ask for it
        draw = partial(replica.drawn, kept=kept, strays=True)
        streams = map(np.random.default_rng, range(_RUNS))
        runs = [own.positions for own in in_order(draw, streams, fit.data.resources.threads)]
    except (DivergenceError, InputError):
        return None
    data, starts = tracks.positions[kept], np.isnan(tracks.interval)
    if not fit.estimate.model.has_states:  # else tracking errors are simulated too
        screened = fit.filtered.chunk
        data, *runs = (np.where(screened.left_out[kept, None], np.nan, x) for x in (data, *runs))
        starts = starts | screened.cut
    piece = np.cumsum(starts)[kept]
    steps = np.abs(np.diff(data, axis=0)[np.diff(piece) == 0])
    scale = np.sqrt([_capped_mean(own[own >= 0] ** 2) for own in steps.T])
    seen, *made = (_squares(own / np.where(scale, scale, 1), piece) for own in (data, *runs))

    spreads, shapes = [(0.0, "")], [(0.0, "")]
    for lag, squares in (
        (lag, own) for lag, own in seen.items() if len(own) >= (_FEWEST if lag > 1 else 2)
    ):
        ratios = np.log([_capped_mean(run[lag]) / _capped_mean(squares) for run in made])
        excess = np.expm1(abs(ratios.mean()) - scatters * ratios.std(ddof=1))
        what = f"displacement over {lag} point{'s' * (lag > 1)}" if lag else "change of step"
        said = f"their mean squared {what} is {np.exp(ratios.mean()):.2g} times the data's"
        spreads.append((float(excess), said))
        if lag <= 1:
            distance = _distance(squares, np.concatenate([run[lag] for run in made]))
            what = "sizes of their steps" if lag else "changes from step to step"
            said = f"the distribution of the {what} is off by {distance:.1%}"
            shapes.append((float(distance - _KOLMOGOROV / np.sqrt(len(squares))), said))
    (spread, of_spread), (shape, of_shape) = max(spreads), max(shapes)
    alone = {of_spread: Resemblance(spread, 0, ""), of_shape: Resemblance(0, shape, "")}
    return Resemblance(spread, shape, ", and ".join(k for k in alone if not alone[k].is_close))


def _squares(positions: Floats, piece: Ints) -> dict[int, Floats]:
    """Squared displacements by their lag, and under 0 the squared changes from step to step."""
    moves = {lag: (positions[lag:] - positions[:-lag], lag) for lag in _LAGS}
    moves[0] = np.diff(positions, 2, axis=0), 2
    found = {
        lag: np.sum(own**2, axis=1)[piece[span:] == piece[:-span]]
        for lag, (own, span) in moves.items()
    }
    return {lag: own[~np.isnan(own)] for lag, own in found.items()}


def _capped_mean(values: Floats) -> float:
    return float(np.minimum(values, np.quantile(values, _WILD)).mean()) if values.size else 0.0


def _distance(one: Floats, other: Floats) -> float:
    """The largest difference between their cumulative distributions."""
    both = np.append(one, other)
    a, b = (np.searchsorted(np.sort(own), both, "right") / len(own) for own in (one, other))
    return float(np.abs(a - b).max())
