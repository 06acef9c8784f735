"""Kernels on a grid of distances, smoothed over a ladder of variances.

Noise in the positions is allowed for by looking a kernel up at the variance of the distance. Unlike
an expansion in that variance, this holds at a kink and at the cutoff.
"""

from collections.abc import Callable

import numpy as np

from langevinfit.numerics.arrays import Floats
from langevinfit.terms.functions.coupling import RADIAL, Coupling

CELLS, LEVELS = 1536, 16
OVERHANG = 1.5  # the grid ends this far out, in units of the range
# Level l is smoothed with a standard deviation of WIDEST * (l / LEVELS)^2, in the same units.
WIDEST = 0.25


@np.errstate(all="ignore")
def tabulated(
    kernels: Callable[[Floats], Floats], coupling: Coupling, span: float, nearest: float
) -> Floats:
    """Functions of r at the middle of each cell, for each level: (LEVELS + 1, CELLS, kernels).

    They are zero past the cutoff. Through zero, radial kernels go on as odd functions and others as
    even ones. One that is infinite there is held at its value at the data's `nearest` distance.
    """
    step, odd = OVERHANG * span / CELLS, coupling.kind == RADIAL
    r = (np.arange(CELLS) + 0.5) * step
    table, singular = kernels(r), ~np.isfinite(kernels(np.zeros(1))[:, 0])
    table[singular] = kernels(np.maximum(r, nearest))[singular]
    table[:, r > coupling.geometry.cutoff] = 0.0

    spectrum = np.fft.rfft(np.hstack([table, table[:, ::-1] * (-1 if odd else 1)]))
    widths = WIDEST * span * (np.arange(1, LEVELS + 1) / LEVELS) ** 2
    rates = 2 * np.sin(np.pi * np.fft.rfftfreq(2 * CELLS)) / step
    smoothed = np.fft.irfft(spectrum * np.exp(-(np.outer(widths, rates)[:, None] ** 2) / 2))
    return np.ascontiguousarray(np.concatenate([table[None], smoothed[..., :CELLS]]).swapaxes(1, 2))
