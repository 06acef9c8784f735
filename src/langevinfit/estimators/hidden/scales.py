"""Plausible sizes of hidden coordinates and of the parameters, from the formulas' dimensions.

They are those at which every coordinate changes by its own size in a given time.
"""

import numpy as np

from langevinfit.data.dataset import Dataset
from langevinfit.data.moments import starting_noise
from langevinfit.numerics.arrays import Floats
from langevinfit.terms.family import Family
from langevinfit.terms.guesses import Guesser

_USUAL = 10.0  # steps: the time for which the standard units are chosen


class Scales:
    """All in the user's units. The data may have the hidden coordinates in their layout, or not."""

    def __init__(self, family: Family, data: Dataset) -> None:
        self._family, self._units, sample = family, data.units, data.sample()
        self._psf, layout = family.free.holding(family.start), data.layout
        n = layout.order * layout.dim
        states = data.units.user_states(sample.states)[:n]
        self._known = dict(zip(layout.names, states, strict=False))
        covariates = self._psf.variables.difference(self._known, self._psf.hidden)
        self._known |= {name: sample.covariates.value(name) for name in covariates}
        self._spread = states[-layout.dim :].std(axis=1)
        self._D = (
            np.diag(starting_noise(data.chunks)[0]) * np.diag(data.units.diffusion)[: layout.dim]
        )

    def guesses(self, steps: float, count: int = 0) -> tuple[Floats, Floats, Floats]:
        """For a time of so many steps: the free parameters' sizes and then `count` draws about
        those, (1 + count, parameters); and the middle and the size of each hidden coordinate."""
        psf, time = self._psf, steps * self._units.time
        assert psf.expressions is not None
        guesser, hidden = (
            Guesser(psf.expressions, (*psf.symbols, *psf.hidden), self._known),
            psf.hidden,
        )
        for output, word in enumerate(hidden, len(self._D)):
            guesser.relaxes(output, word, time)
        outputs = np.append(
            np.minimum(self._spread, np.sqrt(2 * self._D * time)) / time, [0] * len(hidden)
        )
        sizes, middles = guesser.sizes(outputs), guesser.middles()
        central = np.where(np.isnan(middles), sizes, middles)
        rows = np.vstack([central, guesser.draw(count, outputs, outputs, [])])
        own = dict(zip(psf.param_names, rows.T, strict=False))
        free = self._family.free.param_names
        theta = np.array(
            [own.get(key, np.full(len(rows), self._family.start.get(key))) for key in free]
        )
        theta = np.clip(theta.reshape(-1, len(rows)).T, *self._family.limits)
        return theta, np.nan_to_num(middles[-len(hidden) :]), sizes[-len(hidden) :]


def with_hidden(data: Dataset, family: Family) -> Dataset:
    """With this force's hidden coordinates in the layout, in units that suit them."""
    _, middles, sizes = Scales(family, data).guesses(_USUAL)
    return data.hiding(family.psf.hidden, middles, sizes)
