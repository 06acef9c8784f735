"""Kernels on a grid of distances, smoothed over a ladder of variances.

Noise in the positions is allowed for by looking a kernel up at the variance of the distance. Unlike
an expansion in that variance, this holds at a kink and at the cutoff.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from langevinfit.expressions.program import Program
from langevinfit.expressions.tree import Expr
from langevinfit.numerics.arrays import Floats

CELLS, LEVELS = 1536, 16
OVERHANG = 1.5  # the grid ends this far out, in units of the range
# Level l is smoothed with a standard deviation of WIDEST * (l / LEVELS)^2, in the same units.
WIDEST = 0.25


@np.errstate(all="ignore")
def tabulated(
    kernels: Sequence[Expr],
    values: Mapping[str, float],
    span: float,
    nearest: float,
    cut: bool,
    odd: bool,
) -> Floats:
    """(LEVELS + 1, CELLS, kernels) at the middle of each cell.

    If `cut`, they are zero past their `span`. Through zero they go on as `odd` or even functions.
    One that is infinite there is held at its value at the `nearest` distance in the data.
    """
    step, program = OVERHANG * span / CELLS, Program(kernels)
    r = (np.arange(CELLS) + 0.5) * step
    table = program({**values, "r": r}, CELLS)
    singular = ~np.isfinite(program({**values, "r": np.zeros(1)}, 1)[:, 0])
    table[singular] = program({**values, "r": np.maximum(r, nearest)}, CELLS)[singular]
    table[:, (r > span) & cut] = 0.0

    spectrum = np.fft.rfft(np.hstack([table, table[:, ::-1] * (-1 if odd else 1)]))
    widths = WIDEST * span * (np.arange(1, LEVELS + 1) / LEVELS) ** 2
    rates = 2 * np.sin(np.pi * np.fft.rfftfreq(2 * CELLS)) / step
    smoothed = np.fft.irfft(spectrum * np.exp(-(np.outer(widths, rates)[:, None] ** 2) / 2))
    return np.ascontiguousarray(np.concatenate([table[None], smoothed[..., :CELLS]]).swapaxes(1, 2))
