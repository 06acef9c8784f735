"""One pass of the filter over one chunk, block by block and on several threads."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from threading import Event
from typing import NamedTuple

import numpy as np

from langevinfit.discretise.equation import Want
from langevinfit.discretise.substeps import is_exact
from langevinfit.inference.filtered import Filtered, Gaussian
from langevinfit.inference.forward import ForwardFilter, Rows, Slopes, Steps, Table
from langevinfit.inference.leverage import as_independent, restrict
from langevinfit.inference.linearised import Linearised
from langevinfit.inference.neighbours import with_crowd
from langevinfit.inference.outer_product import OuterProduct
from langevinfit.inference.skew import Skew
from langevinfit.numerics.algebra import gram, product
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.chunks import added
from langevinfit.numerics.simd import WIDTH, padded
from langevinfit.numerics.threads import in_order
from langevinfit.numerics.work import charge_pass
from langevinfit.progress import reported

# Where a fitted D nearly vanishes, one innovation can outweigh all the rest. Past so many standard
# deviations, which no Gaussian reaches, a row's score grows no further.
_WILDEST = 8.0
_CHAINS = 12, 96, 192, 384  # from so many blocks on, a pass has one more chain
_RUN_IN = 192  # rows


class Sums(NamedTuple):
    """Over some rows, by the filter's tangents."""

    log_likelihood: float
    score: Floats
    information: Floats
    outer_product: Floats


class _Turn(NamedTuple):
    """A block's place in a chain of blocks, through which the recursions carry their state."""

    block: slice
    forward: ForwardFilter
    skew: Skew
    after: Event | None  # the block before is done with them
    done: Event


class Sweep:
    """Only the recursions wait for the block before, and not even they if it ended a track, or if
    the filter can be run in."""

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
        self._rows = Rows(*given, self._found.innovations, *state)
        self._steps, self._block_size = linearised.stepper(want, at)
        self._first = linearised.first_state(at)
        # This also advances the crowd, before the threads each ask for it.
        self._ahead = np.empty((n + d, size)) if linearised.background else None

    @np.errstate(all="ignore")
    def run(self, most_lost: float) -> tuple[Filtered | None, dict[int, Sums], int]:
        """The filtered rows, the sums by label, and at how many rows the flow failed.

        It gives up once those are too many.
        """
        linearised, sums, lost = self._linearised, dict[int, Sums](), 0
        model, tangents = linearised.model, max(own.stop for own in self._at.values())
        charge_pass(len(linearised.chunk), model.layout.size, tangents, is_exact(model))
        outer = defaultdict[int, OuterProduct](lambda: OuterProduct(linearised.chunk))
        for failed, runs in in_order(self._block, self._turns(), linearised.resources.threads):
            if (lost := lost + failed) > most_lost:
                return None, {}, lost
            for label, rows, scores, own in runs:
                outer[label].add(scores, rows, own.outer_product)
                sums[label] = added([sums[label], own]) if label in sums else own
        found, size = self._found, model.drift.n_params + 2
        sums = {key: s._replace(outer_product=outer[key].total(size)) for key, s in sums.items()}
        found = found if self._ahead is None else with_crowd(linearised, found, self._ahead)
        return found, sums, lost

    def _turns(self) -> Iterator[_Turn]:
        """The blocks of the chains in turn, so that each thread can follow one."""
        task = "Fitting the force" if Want.THETA in self._want else "Fitting the noise"
        chains, start = self._chains(_blocks(self._rows.start, self._block_size)), self._rows.start
        places = range(max(len(blocks) for _, blocks in chains))
        order = [(j, own[k]) for k in places for j, (_, own) in enumerate(chains) if k < len(own)]
        last = dict[int, _Turn]()
        for j, block in reported(order, task):
            if j in last and not start[block.start]:
                last[j] = last[j]._replace(block=block, after=last[j].done, done=Event())
            else:
                forward = self._filter() if j in last else chains[j][0]
                last[j] = _Turn(
                    block, forward, Skew(self._linearised.model.layout.size), None, Event()
                )
            yield last[j]

    def _chains(self, blocks: list[slice]) -> list[tuple[ForwardFilter, list[slice]]]:
        """Runs of blocks that need not wait for each other, each with the filter that begins it."""
        count = 1 + sum(len(blocks) >= least for least in _CHAINS) * (self._found.T is None)
        chains = [(self._filter(), blocks[: len(blocks) // count])]
        for j in range(1, count):
            own = blocks[j * len(blocks) // count : (j + 1) * len(blocks) // count]
            if forward := self._run_in(own[0].start):
                chains.append((forward, own))
            else:
                chains[-1][1].extend(own)
        return chains

    def _run_in(self, row: int) -> ForwardFilter | None:
        """A filter as it stands before this row, if it forgets fast enough to start just before.

        That is so if it gets there as well from half as far.
        """
        if self._rows.start[row]:
            return self._filter()
        if self._block_size < _RUN_IN or row < _RUN_IN:
            return None
        far, near = self._filter(), self._filter()
        for forward, length in (far, _RUN_IN), (near, _RUN_IN // 2):
            forward(self._steps(block := slice(row - length, row)), block, self._rows)
        return far if far.agrees_with(near) else None

    def _filter(self) -> ForwardFilter:
        model, values, chunk = (
            self._linearised.model,
            self._linearised.values,
            self._linearised.chunk,
        )
        noises, merges = (
            model.observation.noises(values),
            chunk.weights is None and not chunk.leverage,
        )
        return ForwardFilter(self._first, noises, values["error_factor"], self._at, merges)

    def _block(self, turn: _Turn) -> tuple[int, list[tuple[int, slice, Floats, Sums]]]:
        """How many rows were lost; and each run of one label, with its rows, scores and sums."""
        block, chunk = turn.block, self._linearised.chunk
        try:
            steps = self._steps(block)
            if turn.after:
                turn.after.wait()
            d_mean, d_log, scores, variance, square, repeats = self._recur(turn, steps)
        finally:
            turn.done.set()

        density = np.log(variance, out=self._found.log_density[block])
        density += square
        density *= -0.5
        if self._linearised.model.diffusion.varies and Want.HELD not in self._want:
            wild = np.flatnonzero(~(square <= _WILDEST**2))
            scores[wild] /= square[wild, None] / _WILDEST**2
        if chunk.weights is not None:
            weights = chunk.weights[block]
            root = np.sqrt(weights)[:, None, None]
            d_mean, d_log = root * d_mean, root * d_log
            density, scores = weights * density, weights[:, None] * scores
        labels, runs, squared = self._labels[block], [], as_independent(scores, chunk, block)
        for a, b in pairwise([0, *np.flatnonzero(labels[1:] != labels[:-1]) + 1, len(labels)]):
            own = scores[a:b] if Want.HELD not in self._want else scores[:0]
            sums = np.dot(np.ones(len(own)), own), *np.zeros((2, WIDTH, WIDTH))
            if len(own):
                information, narrow = gram(d_mean[a:b].reshape(-1, own.shape[1])), d_log.shape[2]
                information[:narrow, :narrow] += gram(_distinct(d_log, repeats, a, b)) / 2
                sums = sums[0], information, gram(squared[a:b])
            rows = slice(block.start + a, block.start + a + len(own))
            runs.append((int(labels[a]), rows, own, Sums(float(density[a:b].sum()), *sums)))
        return int(np.count_nonzero(steps.lost)), runs

    def _recur(self, turn: _Turn, steps: Steps | Table) -> Slopes:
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


def _distinct(d_log: Floats, repeats: Mask, a: int, b: int) -> Floats:
    """Fewer rows that have the Gram matrix of those from a up to b, (values, tangents)."""
    if not repeats[a:b].any():
        return d_log[a:b].reshape(-1, d_log.shape[2])
    heads = np.flatnonzero(~repeats[:b])
    heads = heads[np.searchsorted(heads, a, "right") - 1 :]
    counts = np.diff(np.maximum(heads, a), append=b)
    return (d_log[heads] * np.sqrt(counts)[:, None, None]).reshape(-1, d_log.shape[2])


def _blocks(start: Mask, size: int) -> list[slice]:
    """About equal, and at most so long. Each ends with a segment that ends in its second half."""
    blocks, begin, even = [], 0, padded(-(-len(start) // -(-len(start) // size)))
    size = min(even, size - size % WIDTH or size)
    size += WIDTH * (size % 512 == 0)  # see `Resources.block_size`
    while begin < len(start):
        end = min(begin + size, len(start))
        if end < len(start) and (near := np.flatnonzero(start[end : end - size // 2 : -1])).size:
            end -= int(near[0])
        blocks.append(slice(begin, end))
        begin = end
    return blocks
