"""Exact draws from a fitted linear model, by the filter's own steps."""

import numpy as np

from langevinfit.discretise.equation import Want
from langevinfit.inference.evaluate import lineariser
from langevinfit.inference.filtered import Linearisation
from langevinfit.inference.recursions import carry_forward
from langevinfit.numerics.algebra import cholesky, contiguous, product
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.results.result import Result


def linear_positions(fit: Result, rows: Ints, starts: Floats, rng: np.random.Generator) -> Floats:
    """At these rows, which run on from the first of their tracks: (rows, d), in the user's units.

    `starts` is (rows, n) in standard units, and holds the state for each row that begins.
    """
    model, data, units = (
        fit.estimate.model.integrated(method="auto", n_substeps=None),
        fit.data.joined,
        fit.data.units,
    )
    chunk, none = data.whole, Linearisation.none(data)
    linear = lineariser(model, fit.estimate.values, data, 0.0)(chunk, none.filtered.whole)
    state, found, n = starts[0].copy(), [], starts.shape[1]
    for block in np.array_split(np.arange(len(rows)), len(rows) // linear.block_size() + 1):
        steps = linear.steps(rows[block], Want.HELD)
        kicks = product(cholesky(steps.Q)[0], rng.standard_normal(steps.offset.shape))
        moved = steps.offset + kicks
        carry_forward(contiguous(steps.J), chunk.start[rows[block]], starts[block], state, moved)
        found.append(moved[linear.joint(steps)[n:]].T)
    return units.origin + units.length * np.concatenate(found)
