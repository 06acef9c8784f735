"""New tracks of a fitted population, each with parameters of its own."""

from dataclasses import replace

import numpy as np

from langevinfit.data.detections.inputs import Series
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.expressions.tree import number, substitute
from langevinfit.numerics.arrays import Floats
from langevinfit.results.function import FittedFunction
from langevinfit.results.per_track import individuals
from langevinfit.results.result import Result
from langevinfit.terms.basis import Basis, Term
from langevinfit.terms.per_track import shifted
from langevinfit.terms.psf import PSF


def as_fitted(part: FittedFunction) -> PSF:
    """The model at its fitted values. A track's deviations from those are inputs."""
    if not (names := part.family.per_track):
        return part.model.holding(part.params)
    psf, rank = part.family.free, part.model.shape[1]
    symbols = zip(psf.symbols, psf.param_names, strict=True)
    values = {symbol: number(part.params[name]) for symbol, name in symbols}
    exprs = shifted(psf, {name: _input(rank, name) for name in names})
    term = Term(tuple(substitute(expr, values) for expr in exprs))
    return Basis(*psf.shape, (), known=(term,)).to_psf()


def drawn(fit: Result, tracks: Tracks, rng: np.random.Generator) -> tuple[Tracks, Floats]:
    """The fit's tracks with fresh deviations as inputs, and first states that go with those."""
    if not (population := fit.estimate.model.population):
        return tracks, fit.first_states
    (deviations, states), bounds = (
        fit.cached(individuals).fresh(rng),
        np.arange(tracks.n_tracks + 1),
    )
    each = zip(population.members, deviations.T.copy(), strict=True)
    inputs = {_input(*member): Series(np.zeros(len(own)), own, bounds) for member, own in each}
    return replace(tracks, inputs={**tracks.inputs, **inputs}), states


def _input(rank: int, name: str) -> str:
    """A name that no input of the user's can have."""
    return f"own {rank} {name}"
