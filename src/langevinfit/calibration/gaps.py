"""Short gaps in a signal, filled with a draw from an autoregression that is fitted to the rest.

Interpolation would take power from high frequencies, and a draw leaves the spectrum as it is.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from langevinfit.numerics.arrays import Floats

_ORDER = 16  # enough for blur, white noise and a diode together
_ROUNDS = 12  # each shrinks the first guess's error by the share of the information that is missing
_MOST_ROWS = 100_000  # of a regression


def autoregression(runs: list[Floats], order: int) -> tuple[Floats, float]:
    """The filter that best whitens these centred runs, and the standard deviation it leaves.

    The filter's last tap is 1, and multiplies the latest sample.
    """
    stride = 1 + sum(map(len, runs)) // _MOST_ROWS
    rows = np.concatenate([sliding_window_view(run, order + 1)[::stride] for run in runs])
    taps = np.append(-np.linalg.lstsq(rows[:, :-1], rows[:, -1])[0], 1.0)
    return taps, float(np.std(rows @ taps))


def filled(runs: list[Floats]) -> list[Floats]:
    """The centred runs with each NaN replaced, by stochastic EM. The draws are always the same."""
    holes = [np.flatnonzero(np.isnan(run)) for run in runs]
    if not any(own.size for own in holes):
        return runs
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    signal, ends = np.concatenate(runs), np.cumsum([len(run) for run in runs])
    missing, known = np.flatnonzero(np.isnan(signal)), np.flatnonzero(~np.isnan(signal))
    signal[missing] = np.interp(missing, known, signal[known])
    # Each window of the filter that holds a missing sample is one equation for it. Near the start
    # of a run too few windows end, so there the filter runs backwards, which is as likely.
    near = np.unique(missing[:, None] + np.arange(-_ORDER, _ORDER + 1)).clip(0, len(signal) - 1)
    near = np.unique(near)
    early = near - np.append(0, ends)[np.searchsorted(ends, near, "right")] < _ORDER
    windows = near[:, None] + np.where(early, -1, 1)[:, None] * np.arange(-_ORDER, 1)
    useful = np.isin(windows, missing)
    useful[early, :-1] = False
    windows = windows[useful.any(axis=1)]
    row, tap = np.nonzero(np.isin(windows, missing))
    column, rng = np.searchsorted(missing, windows[row, tap]), np.random.default_rng(0)
    for _ in range(_ROUNDS):
        taps, deviation = autoregression(np.split(signal, ends[:-1]), _ORDER)
        design = sparse.csc_array((taps[tap], (row, column)), (len(windows), len(missing)))
        wanted = deviation * rng.standard_normal(len(windows)) - signal[windows] @ taps
        signal[missing] += spsolve((design.T @ design).tocsc(), design.T @ wanted)
    return np.split(signal, ends[:-1])
