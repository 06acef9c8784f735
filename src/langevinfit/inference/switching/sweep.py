"""One pass of the switching filter over one chunk, on several threads."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.discretise.paths import PathSteps, composed
from langevinfit.discretise.substeps import is_exact
from langevinfit.inference.linearised import Linearised
from langevinfit.inference.switching.graph import graph, nodes
from langevinfit.inference.switching.legs import LegMaker
from langevinfit.inference.switching.recursion import Found, Recursion, Rows, Shared
from langevinfit.model.chain import CHAIN
from langevinfit.model.observation import NOISE
from langevinfit.model.parameters import Parameters, Values
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.simd import WIDTH, aligned, padded
from langevinfit.numerics.threads import in_order

_SPAN = 4096  # rows, in each task of a thread
_LONG = 500  # rows, beside which it costs little to copy the steps
_FEW = 64  # distinct intervals, whose steps are worth keeping for a whole pass
_NUDGE = 1e-7  # of a rate or of log-odds


class Span(NamedTuple):
    """Whole segments that share their noise and their chain, once filtered."""

    rows: slice
    group: "Group"
    found: Found
    lost: int  # rows from which the flow ran away


class SwitchingSweep:
    """`each` is the model in each state. With `detail`, no derivatives are taken, and the filtered
    weights and the predicted tails are kept."""

    def __init__(self, each: list[Linearised], parameters: Parameters, detail: bool) -> None:
        self.each, self.parameters, self.detail = each, parameters, detail
        self.model, self.chunk = each[0].model, each[0].chunk
        assert self.model.states
        self.states = states = self.model.states
        self.count = states.nodes * states.chain.switches
        self.graph = graph(states.n, self.count, states.stray is not None)
        chunk = self.chunk
        variances = np.zeros((len(chunk.y), 0)) if chunk.variances is None else chunk.variances
        self.rows = Rows(chunk.observed, chunk.counted, variances, np.append(chunk.start, True))

    def spans(self) -> Iterator[Span]:
        """In the order of the rows."""
        return in_order(
            lambda task: task[0].run(task[1]), self.tasks(), self.each[0].resources.threads
        )

    def tasks(self) -> Iterator[tuple["Group", slice]]:
        chunk, starts = self.chunk, np.flatnonzero(self.rows.start)
        chain = chunk.dataset * (self.states.chain.groups > 1)
        noise = self.each[0].noise_index
        changes = np.flatnonzero((np.diff(noise) != 0) | (np.diff(chain) != 0)) + 1
        for begin, end in pairwise([0, *changes, len(chunk)]):
            group = Group(self, np.arange(begin, end), int(noise[begin]), int(chain[begin]))
            size = min(_SPAN, max((end - begin) // 4, 256))
            edges = np.unique(starts[np.searchsorted(starts, np.r_[begin:end:size, end])])
            yield from ((group, slice(a, b)) for a, b in pairwise(edges))


class Group:
    """Successive rows that share their noise and their chain, and so their tangents."""

    def __init__(self, sweep: SwitchingSweep, rows: Ints, noise: int, chain: int) -> None:
        self._sweep, self._rows, parameters, model = sweep, rows, sweep.parameters, sweep.model
        self._chain, values = sweep.states.chain, parameters.values
        self._own = self._chain.own(values, chain)
        parts = dict.fromkeys(NOISE, (model.observation.n_noises, noise))
        parts |= dict.fromkeys(CHAIN, (self._chain.groups, chain))
        self._index = {name: parameters.index(name) for name in parameters.blocks}
        for name in parts.keys() & self._index:
            self._index[name] = np.split(self._index[name], parts[name][0])[parts[name][1]]
        # The parameter of each tangent.
        free = (own for name, own in self._index.items() if parameters.is_free(name))
        self.columns = np.concatenate([np.zeros(0, np.int64), *free])[: 0 if sweep.detail else None]
        self._pick = np.zeros((len(parameters.vector), padded(1 + len(self.columns))))
        self._pick[self.columns, 1 + np.arange(len(self.columns))] = 1.0

        slopes = []
        for s in range(sweep.states.n):  # in a plain model's theta, a memory follows the force
            of_theta, of_D = sweep.states.slopes(parameters, s)
            of_theta = np.vstack([of_theta, sweep.states.memory_slopes(parameters, s)])
            slopes.append((of_theta @ self._pick, of_D @ self._pick))
        by_exposure = np.zeros(self._pick.shape[1])
        if "exposure" in values:  # the square of the share
            by_exposure = self._tangents("exposure")[0] / (2 * values["exposure"][0])
        self.legs = LegMaker(sweep.each, slopes, by_exposure, sweep.count)
        self._shared = self._constants(slopes)
        _ = self._table  # once, before the threads each ask for it

    def run(self, span: slice) -> Span:
        """A span that is most of the chunk would leave threads idle, so they share its tangents."""
        threads, vectors = self._sweep.each[0].resources.threads, self._pick.shape[1] // WIDTH
        alone = self._table and span.stop - span.start > max(len(self._sweep.chunk) / 2, _LONG)
        if not alone or min(threads, vectors) == 1:
            return self._filtered(span, lambda whole: whole)
        parts = np.array_split(1 + np.arange(len(self.columns)), min(threads, vectors))
        done = [*in_order(lambda own: self._filtered(span, partial(_some, own)), parts, threads)]
        scores = np.zeros((span.stop - span.start, self._pick.shape[1]))
        for tangents, own in zip(parts, done, strict=True):
            scores[:, tangents] = own.found.scores[:, 1 : 1 + len(tangents)]
        return done[0]._replace(found=done[0].found._replace(scores=scores))

    def _filtered(self, span: slice, pick: Callable[[Floats], Floats]) -> Span:
        """With those tangents that `pick` keeps of an array."""
        sweep, size, lost = self._sweep, span.stop - span.start, 0
        (n, d), kept = (sweep.model.layout.size, sweep.model.layout.dim), size * sweep.detail
        shared = Shared(*map(pick, self._shared))
        found = Found(
            *(np.empty(size), aligned((size, len(shared.factor)))),
            *(np.empty((size, n)), np.empty((size, n, n))),
            *(np.empty((kept, len(sweep.graph.source))), np.empty((kept, d, 2))),
        )
        recursion = Recursion(sweep.graph, shared, sweep.rows)
        starts = span.start + np.flatnonzero(sweep.rows.start[span.start : span.stop + 1])
        first = pick(self._first(durations(sweep.chunk, span)))
        for rows, steps, chances, run, failed in self.blocks(span):
            block, lost = slice(rows[0] - span.start, rows[-1] + 1 - span.start), lost + failed
            out = Found(*(part[block] for part in found))
            given = PathSteps(steps.J, *map(pick, steps[1:])), pick(chances), run
            recursion(*given, first[np.searchsorted(starts, rows[0]) :], rows[0], out)
        return Span(span, self, found, lost)

    def blocks(self, span: slice) -> Iterator[tuple[Ints, PathSteps, Floats, Ints, int]]:
        """The rows of each block, the steps and chances of its intervals, that of each row, and how
        many are lost."""
        if self._table:
            steps, chances, run = self._table
            rows = np.arange(span.start, span.stop)
            yield rows, steps, chances, run[rows - self._rows[0]], 0
            return
        layout, (paths, pieces) = self._sweep.model.layout, self._sweep.graph.paths.shape
        each = 2 * (layout.size + layout.dim) ** 2 * self._pick.shape[1]
        size = self._sweep.each[0].resources.block_size(each * (paths + 4 * pieces * self._chain.n))
        for begin in range(span.start, span.stop, size):
            rows = np.arange(begin, min(begin + size, span.stop))
            steps, chances, lost = self._steps(rows)
            yield rows, steps, chances, rows - begin, lost

    @cached_property
    def _table(self) -> tuple[PathSteps, Floats, Ints] | None:
        """If a few steps serve for all rows."""
        if not is_exact(self._sweep.model):
            return None
        first = self._sweep.each[0]
        keys, exposure = self._linked(self._rows) + 0j, first.exposure(self._rows)
        if exposure is not None:  # of which one that is given has no derivative
            keys = (
                keys + 1j * np.where(np.isnan(first.chunk.exposure[self._rows]), -1, 1) * exposure
            )
        _, heads, run = np.unique(np.round(keys, 10), return_index=True, return_inverse=True)
        return (*self._steps(self._rows[heads])[:2], run) if len(heads) <= _FEW else None

    def _steps(self, rows: Ints) -> tuple[PathSteps, Floats, int]:
        (legs, lost), paths = self.legs(rows), self._sweep.graph.paths
        duration = self._linked(rows)
        chances = aligned((len(rows), len(paths), self._pick.shape[1]))
        chances[..., 0] = 1.0
        for node, share in enumerate(nodes(self._sweep.count)[1]):
            P = self._weights(partial(self._chain.transitions, spans=share * duration))
            P = P[:, paths[:, node], paths[:, node + 1]]
            chances[..., 0] *= P[..., 0]
            chances[..., 1:] += P[..., 1:]
        steps = composed(legs, paths, self._sweep.model.layout.size)
        if (T := self._sweep.model.observation.joint(len(steps.J))) is not None:
            steps = steps.mapped(T)
        return steps, chances.reshape(-1, chances.shape[-1]), lost

    def _linked(self, rows: Ints) -> Floats:
        """The time for which the chain moves. A segment's first frame, which does not count, is in
        one state."""
        return np.where(self._sweep.chunk.start[rows], 0.0, self._sweep.chunk.dt[rows])

    def _first(self, durations: Floats) -> Floats:
        distinct, place = np.unique(np.round(durations, 9), return_inverse=True)
        return self._weights(lambda own: self._chain.first(own, distinct))[place]

    def _weights(self, function: Callable[[Values], Floats]) -> Floats:
        """A function of the chain's parameters, with the derivatives of its logarithm."""
        value, nudges = function(self._own), _NUDGE * np.eye(self._pick.shape[1])[:, None]
        moved = {
            name: own + np.sum(self._tangents(name) * nudges, axis=-1)
            for name, own in self._own.items()
        }
        out = np.empty((*value.shape, len(nudges)))
        np.moveaxis(out, -1, 0)[:] = (function(moved) - value) / (_NUDGE * value + 1e-300)
        out[..., 0] = value
        return out

    def _tangents(self, name: str) -> Floats:
        """(entries, tangents): the derivatives of this group's part of a block."""
        return self._pick[self._index[name]]

    def _dual(self, name: str) -> Floats:
        """The same, with the values in place 0."""
        own = self._tangents(name)
        own[:, 0] = self._sweep.parameters.vector[self._index[name]]
        return own

    def _constants(self, slopes: list[tuple[Floats, Floats]]) -> Shared:
        sweep = self._sweep
        laws = [_first_state(own, *slope) for own, slope in zip(sweep.each, slopes, strict=True)]
        mean, cov = map(np.array, zip(*laws, strict=True))
        Lambda, plan = symmetric.unpack(self._dual("Lambda")), sweep.graph
        kinds, stray = np.zeros((len(plan.kind), Lambda.shape[-1])), 0 * Lambda
        kinds[:, 0] = 1.0
        if sweep.states.stray is not None:
            size, chances = self._dual("stray_size")[0], self._dual("strays")
            stray = np.multiply.outer(sweep.states.stray * np.exp(size[0]), np.append(1, size[1:]))
            chances = np.vstack([kinds[0] - chances.sum(axis=0), chances])
            chances[:, 1:] /= chances[:, :1]
            whole = np.ptp(plan.paths[plan.path], axis=1) == 0  # only such a path can have a stray
            kinds[whole] = chances[plan.kind[whole]]
        factor, last = self._dual("error_factor")[0], self._weights(self._chain.last)
        return Shared(mean, cov, self._by_state(Lambda), factor, stray, kinds, last)

    def _by_state(self, Lambda: Floats) -> Floats:
        """The noise with its tangents, times the factor of each state."""
        states, parameters = self._sweep.states, self._sweep.parameters
        found = np.multiply.outer(states.factors("Lambda", parameters.values), Lambda)
        slopes = states.factor_slopes("Lambda", parameters) @ self._pick
        return found + found[..., :1] * slopes[:, None, None]


def _some(tangents: Ints, whole: Floats) -> Floats:
    """The values, with only these tangents."""
    found = aligned((*whole.shape[:-1], padded(1 + len(tangents))))
    found[..., : 1 + len(tangents)] = whole[..., np.append(0, tangents)]
    return found


def _first_state(own: Linearised, of_theta: Floats, of_D: Floats) -> tuple[Floats, Floats]:
    """The mean and the covariance of its initial law, with their derivatives by the tangents."""
    directions, T = own.model.directions, of_theta.shape[1]
    moves = {"theta": of_theta, "diffusion": of_D}
    moves |= {"jacobian": directions.by_theta @ of_theta} if directions else {}
    return own.model.initial.with_tangents(moves, T, T)


def durations(chunk: Chunk, span: slice = slice(None)) -> Floats:
    """Of each segment among these rows."""
    start = chunk.start[span]
    return np.add.reduceat(np.where(start, 0.0, chunk.dt[span]), np.flatnonzero(start))
