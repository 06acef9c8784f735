"""The spectrum of a trapped bead with its fit, above the residuals."""

from typing import Any

import numpy as np

from langevinfit.calibration.result import TrapCalibration
from langevinfit.errors import InputError
from langevinfit.report.axes import Axes, axes, finish

_RESIDUALS = "residuals of a calibration"  # marks the lower panel, so that a second plot finds it
_LOWER, _APART = 0.24, 0.04  # its height and the gap above it, over the height of the spectrum
_DEPTH = 1e-2  # of the fit's least power: the axis ends there, however deep a cut-off goes


def plot_calibration(
    found: TrapCalibration,
    ax: Axes | None = None,
    axis: str | int | None = None,
    *,
    color: Any = None,
    label: str | None = None,
) -> Axes:
    """Draw a trap's power spectrum with its fit, and the residuals in a panel below.

    Each point is the mean over a block of frequencies, and is hollow if the fit left it out. The
    residuals are in standard deviations, so about 95% should lie between the dotted lines.

    found: what `calibrate_trap` returned.
    ax: the Matplotlib axes to draw on, or None for a new figure. Calibrations on the same axes
        share one panel of residuals, which is `ax.child_axes[0]`.
    axis: the name or index of the one coordinate to draw. By default all are drawn.
    color: any Matplotlib colour. By default each spectrum takes the next one.
    label: the name in the legend.

    Returns the axes of the spectrum, in the signal's unit squared per Hz against Hz.

    >>> tracks = lf.read_tracks("examples/trap.npy", dt=1 / 50_000)
    >>> found = lf.calibrate_trap(tracks, temperature=295.15, radius=1e-6)
    >>> lf.plot_calibration(found, label="bead 1").get_xscale()
    'log'
    """
    if not isinstance(found, TrapCalibration):
        raise InputError("plot_calibration draws a TrapCalibration. Get one from calibrate_trap.")
    chosen = [i for i, name in enumerate(found.names) if axis in (None, i, name)]
    if not chosen:
        raise InputError(f"{axis!r} is none of {', '.join(found.names)}. Choose one of them.")
    ax = axes(ax)
    lower = _lower_panel(ax)
    for index in chosen:
        own = found.spectra[index]
        name = ", ".join(filter(None, [label, found.names[index] * (len(chosen) > 1)]))
        f, used = own.frequency, np.isfinite(own.model)
        (curve,) = ax.loglog(f[used], own.model[used], color=color, zorder=3, gid="fit")
        curve.set_label(name.replace("$", r"\$") or "_fit")
        dots: dict[str, Any] = {"ls": "", "marker": "o", "ms": 2.5, "color": curve.get_color()}
        ax.plot(f[used], own.power[used], alpha=0.5, mew=0, **dots)
        ax.plot(f[~used], own.power[~used], alpha=0.5, mew=0.5, mfc="none", **dots)
        lower.plot(f[used], own.residuals[used], mew=0, **dots)
    least = min(np.min(line.get_ydata()) for line in ax.lines if line.get_gid() == "fit")
    ax.autoscale(axis="y")
    ax.set_ylim(bottom=max(ax.get_ylim()[0], _DEPTH * least))
    finish(lower, "Frequency (Hz)", "Residual")
    finish(ax, "", f"Power ({found.signal_unit or 'unit'}²/Hz)")
    ax.tick_params(axis="x", which="both", labelbottom=False)
    return ax


def _lower_panel(ax: Axes) -> Axes:
    """The panel of residuals under these axes. It is made if they have none."""
    for child in ax.get_children():
        if child.get_gid() == _RESIDUALS and isinstance(child, type(ax)):
            return child
    if ax.figure.get_layout_engine() is None:  # so nothing else will make room
        left, bottom, width, height = ax.get_position().bounds
        kept = height / (1 + _LOWER + _APART)
        ax.set_position((left, bottom + height - kept, width, kept))
    lower = ax.inset_axes((0, -_LOWER - _APART, 1, _LOWER), sharex=ax, gid=_RESIDUALS)
    for height, style in ((-2, ":"), (0, "-"), (2, ":")):
        lower.axhline(height, color="0.6", lw=0.7, ls=style)
    return lower
