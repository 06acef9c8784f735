"""One pass of the filter over one chunk, block by block and on several threads."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from langevinfit.discretise.equation import Want
from langevinfit.discretise.substeps import is_exact
from langevinfit.inference.chains import Chains, Turn, chain_count
from langevinfit.inference.filtered import Filtered, Gaussian
from langevinfit.inference.forward import ForwardFilter, Rows, Slopes
from langevinfit.inference.leverage import as_independent, restrict
from langevinfit.inference.linearised import Linearised
from langevinfit.inference.neighbours import with_crowd
from langevinfit.inference.outer_product import OuterProduct
from langevinfit.inference.steps import Steps, Table
from langevinfit.inference.sums import Runs, Sums, add_rows, by_value
from langevinfit.numerics.algebra import contiguous, product
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.chunks import added
from langevinfit.numerics.threads import in_order
from langevinfit.numerics.work import charge_pass, work_of_pass

# Where a fitted D nearly vanishes, one innovation can outweigh all the rest. Past so many standard
# deviations, which no Gaussian reaches, a row's score grows no further.
_WILDEST = 8.0


class Run(NamedTuple):
    """Successive rows that have the same label."""

    label: int
    rows: slice
    scores: Floats  # (rows, tangents), which only neighbours need
    sums: Sums


class Sweep:
    """The steps and the sums of all blocks are worked out side by side, and only the recursions
    take turns."""

    _takes_turns = False  # as for `chain_count`

    def __init__(
        self, linearised: Linearised, want: Want, at: dict[str, slice], labels: Ints
    ) -> None:
        """`at` places the tangents. Rows that have the same one of the `labels` are summed."""
        self._linearised, self._want, self._at, self._labels = linearised, want, at, labels
        chunk, n = linearised.chunk, linearised.model.layout.size
        d, size = chunk.y.shape
        state = Gaussian(np.empty((n, size)), np.empty((n, n, size)))
        self._found = Filtered(state, np.empty((d, size)), np.empty(size))
        if Want.SKEW in want and not is_exact(linearised.model):
            self._found = self._found._replace(shift=np.empty((n, size)), T=np.empty((n, n, size)))
        variances = np.zeros((d, 0)) if chunk.variances is None else chunk.variances
        given = chunk.observed, chunk.counted, variances, linearised.noise_index, chunk.start
        self._rows = Rows._make([*map(contiguous, given), self._found.innovations, *state])
        self._steps, self._block_size, self._whole = linearised.stepper(want, at)
        tangents = max(own.stop for own in at.values())
        self._work = work_of_pass(size, n, tangents, is_exact(linearised.model))
        # This also advances the crowd, before the threads each ask for it.
        self._ahead = np.empty((n + d, size)) if linearised.background else None

    @np.errstate(all="ignore")
    def run(self, most_lost: float) -> tuple[Filtered | None, dict[int, Sums], int]:
        """The filtered rows, the sums by label, and at how many rows the flow failed.

        It gives up once those are too many.
        """
        linearised, sums, lost = self._linearised, dict[int, Sums](), 0
        charge_pass(self._work)
        outer = defaultdict[int, OuterProduct](lambda: OuterProduct(linearised.chunk))
        for failed, runs in in_order(self._in_turn, self._turns(), linearised.resources.threads):
            if (lost := lost + failed) > most_lost:
                return None, {}, lost
            for label, rows, scores, own in runs:
                outer[label].add(scores, rows, own.outer_product)
                sums[label] = added([sums[label], own]) if label in sums else own
        found, size = self._found, linearised.model.drift.n_params + 2
        sums = {key: s._replace(outer_product=outer[key].total(size)) for key, s in sums.items()}
        found = found if self._ahead is None else with_crowd(linearised, found, self._ahead)
        return found, sums, lost

    def _turns(self) -> Iterator[Turn]:
        linearised, values = self._linearised, self._linearised.values
        noises = linearised.model.observation.noises(values), values["error_factor"]
        merges = linearised.chunk.weights is None and not linearised.chunk.leverage
        new = partial(ForwardFilter, linearised.first_state(self._at), *noises, self._at, merges)
        alone = self._found.T is None and self._ahead is None
        task = "Fitting the force" if Want.THETA in self._want else "Fitting the noise"
        count = chain_count(len(linearised.chunk), self._work, self._takes_turns) if alone else 1
        size = self._block_size
        return Chains(self._rows, self._advance, size, self._joined, new, count).turns(task)

    @property
    def _joined(self) -> int:
        """As in `Chains`."""
        return 1

    def _advance(self, forward: ForwardFilter, block: slice) -> None:
        forward(self._steps(block), block, self._rows)

    def _in_turn(self, turn: Turn) -> tuple[int, list[Run]]:
        try:
            return self._block(turn)
        finally:
            turn.done.set()

    def _bounds(self, block: slice) -> Ints:
        """Where in the block each `Run` begins, and then where the last one ends."""
        labels = self._labels[block]
        return np.concatenate([[0], np.flatnonzero(labels[1:] != labels[:-1]) + 1, [len(labels)]])

    def _density(self, block: slice, variance: Floats, square: Floats) -> Floats:
        """The log density of each row, which is also kept."""
        density = np.log(variance, out=self._found.log_density[block])
        density += square
        density *= -0.5
        return density

    def _block(self, turn: Turn) -> tuple[int, list[Run]]:
        """How many rows were lost, and the runs."""
        block, chunk = turn.block, self._linearised.chunk
        steps = self._steps(block)
        turn.wait()
        d_mean, d_log, scores, variance, square, repeats = self._recur(turn, steps)
        turn.done.set()
        density = self._density(block, variance, square)
        if self._linearised.model.diffusion.varies and Want.HELD not in self._want:
            wild = np.flatnonzero(~(square <= _WILDEST**2))
            scores[wild] /= square[wild, None] / _WILDEST**2
        if chunk.weights is not None:
            weights = chunk.weights[block]
            root = np.sqrt(weights)[:, None, None]
            d_mean, d_log = root * d_mean, root * d_log
            density, scores = weights * density, weights[:, None] * scores
        runs = turn.forward.no_sums(self._bounds(block))
        if Want.HELD not in self._want:
            slopes = by_value(d_mean, d_log, scores, as_independent(scores, chunk, block))
            add_rows((*runs,), 0, len(repeats), slopes, repeats)
        kept = None if Want.HELD in self._want else scores
        return int(np.count_nonzero(steps.lost)), self._finished(block, runs, density, kept)

    def _finished(
        self, block: slice, runs: Runs, density: Floats, scores: Floats | None
    ) -> list[Run]:
        found = []
        for run, (a, b) in enumerate(pairwise(runs.bounds)):
            own = runs.score[:0] if scores is None else scores[a:b]
            rows = slice(block.start + a, block.start + a + len(own))
            found.append(Run(int(self._labels[rows.start]), rows, own, runs.finished(run, density)))
        return found

    def _recur(self, turn: Turn, steps: Steps | Table) -> Slopes:
        linearised, block, (state, _, _, shift, T, *_) = self._linearised, turn.block, self._found
        slopes = turn.forward(steps, block, self._rows)
        if linearised.chunk.leverage:
            restrict(slopes, linearised.chunk, block)
        if isinstance(steps, Table):
            return slopes
        rows = np.arange(block.start, block.stop)
        if shift is not None and T is not None:
            prediction = linearised.predict(steps, state, rows)
            source = steps.skew * ~linearised.chunk.diffuse[rows]
            seen, cov = linearised.innovations(prediction, rows), state.cov[..., block]
            shift[:, block], T[..., block] = turn.skew(prediction, source, seen, cov)
        if self._ahead is not None:
            moved = steps.offset + product(steps.J, linearised.before(state, rows).mean)
            self._ahead[:, block] = moved[linearised.joint(steps)]
        return slopes
