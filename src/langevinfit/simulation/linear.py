"""Exact draws from a fitted linear model, by the filter's own steps."""

from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from langevinfit.discretise.equation import Want
from langevinfit.inference.evaluate import lineariser
from langevinfit.inference.filtered import Linearisation
from langevinfit.inference.recursions import carry_forward
from langevinfit.numerics.algebra import cholesky, contiguous, product
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.results.result import Result

_KEPT = 4  # blocks, whose steps serve every draw


class LinearSampler:
    """For some rows, which run on from the first of their tracks."""

    def __init__(self, fit: Result, rows: Ints) -> None:
        model, data = fit.estimate.model.integrated(method="auto", n_substeps=None), fit.data.joined
        model = replace(model, initial=replace(model.initial, degree=0))
        none, self._units = Linearisation.none(data).filtered.whole, data.units
        self._linear = lineariser(model, fit.estimate.values, data, 0.0)(data.whole, none)
        self._rows, count = rows, len(rows) // self._linear.block_size() + 1
        self._blocks = np.array_split(np.arange(len(rows)), count)
        self._kept = [*map(self._steps, self._blocks[:_KEPT])]

    def __call__(self, starts: Floats, rng: np.random.Generator) -> Floats:
        """Positions, (rows, d), in the user's units.

        `starts` is (rows, n) in standard units, and holds the state for each row that begins.
        """
        state, found, rest = starts[0].copy(), [], map(self._steps, self._blocks[_KEPT:])
        for block, own in zip(self._blocks, chain(self._kept, rest), strict=True):
            offset, J, root, begins, measured = own
            moved = offset + product(root, rng.standard_normal(offset.shape))
            carry_forward(J, begins, starts[block], state, moved)
            found.append(moved[measured].T)
        return self._units.origin + self._units.length * np.concatenate(found)

    def _steps(self, block: Ints) -> tuple[Any, ...]:
        linear, rows = self._linear, self._rows[block]
        steps, n = linear.steps(rows, Want.HELD), linear.model.layout.size
        parts = steps.offset, contiguous(steps.J), cholesky(steps.Q)[0]
        return *parts, linear.chunk.start[rows], linear.joint(steps)[n:]
