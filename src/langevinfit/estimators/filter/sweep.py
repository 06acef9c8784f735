"""One pass of the filter over one part of the data, block by block and on several threads."""

from collections.abc import Iterator
from threading import Event
from typing import NamedTuple

import numpy as np

from langevinfit import symmetric
from langevinfit.algebra import product
from langevinfit.arrays import Floats, Ints, Mask
from langevinfit.estimators.filter.beliefs import Beliefs, Correction, Pass
from langevinfit.estimators.filter.kalman import Filtered, Kalman, Observed, Slopes, Steps
from langevinfit.estimators.filter.linearised import Linearised
from langevinfit.estimators.filter.neighbours import with_crowd
from langevinfit.estimators.filter.skew import Skew
from langevinfit.estimators.scatter import Scatter
from langevinfit.flow.step import Want
from langevinfit.parts.parts import added
from langevinfit.progress import reported
from langevinfit.threads import in_order


class Sums(NamedTuple):
    """Over the counted rows. The lanes are those of `Kalman`, with its lane 0 and its padding."""

    f: Floats
    G: Floats
    scatter: Floats
    log_likelihood: float
    D: Floats | float  # with a profile: the packed D, then its derivatives
    lost: int  # rows at which the flow failed


class _Turn(NamedTuple):
    """A block's place in a chain of blocks, through which the recursions carry their state."""

    block: slice
    kalman: Kalman
    skew: Skew
    after: Event | None  # the block before is done with them
    done: Event


class Sweep:
    """Only the recursions wait for the block before, and not even they if it ended a track."""

    def __init__(self, model: Linearised, fit_force: bool) -> None:
        self._model, space, schedule = model, model.space, model.schedule
        (d, total), n = schedule.counted.shape, len(space.starts.mean)
        self._want = Want.THETA | Want.JACOBIAN if fit_force else Want.NOTHING
        if space.has_shutter:
            self._want |= Want.EXPOSURE
        errors = np.zeros((d, 0)) if schedule.errors is None else schedule.errors
        self._observed = Observed(schedule.y, errors, schedule.start, schedule.counted)
        self._beliefs = Beliefs(np.empty((n, total)), np.empty((n, n, total)))
        self._e, self._log_density = np.empty((d, total)), np.empty(total)
        if space.varying and space.varying.varies:
            self._want |= Want.SKEW
            correction = Correction(np.empty((n, total)), np.empty((n, n, total)))
            self._beliefs = self._beliefs._replace(correction=correction)
        interacting = schedule.recording.geometry and not space.forceless
        self._ahead = np.empty((n + d, total)) if interacting else None

    @np.errstate(all="ignore")
    def run(self, threads: int, most_lost: float) -> tuple[Pass | None, Sums | None]:
        """Gives up, with neither, once the flow has failed at too many rows."""
        model, sums, scatter = self._model, None, Scatter(self._model.schedule.recording)
        _ = model.openings  # once, before the threads each ask for them
        for rows, scores, own in in_order(self._block, self._turns(), threads):
            scatter.add(scores, rows, own.scatter)
            sums = added([sums, own]) if sums else own
            if sums.lost > most_lost:
                return None, None
        assert sums is not None
        beliefs = self._beliefs
        if self._ahead is not None:
            beliefs = with_crowd(model, beliefs, self._ahead)
        spread = scatter.total(len(model.params["theta"]) + 2)
        return Pass(beliefs, self._e, self._log_density), sums._replace(scatter=spread)

    def _turns(self) -> Iterator[_Turn]:
        space, params, start = self._model.space, self._model.params, self._observed.start
        prior, Lambda = (space.starts.mean, space.starts.cov), symmetric.unpack(params["Lambda"])
        task = "Fitting the force" if Want.THETA in self._want else "Fitting the noise"
        turn = None
        for block in reported(_blocks(start, space.block_size(self._want)), task):
            if turn is None or start[block.start]:
                kalman = Kalman(prior, Lambda, float(params["error_factor"][0]))
                turn = _Turn(block, kalman, Skew(len(prior[0])), None, Event())
            else:
                turn = turn._replace(block=block, after=turn.done, done=Event())
            yield turn

    def _block(self, turn: _Turn) -> tuple[Ints, Floats, Sums]:
        block, rows = turn.block, np.arange(turn.block.start, turn.block.stop)
        try:
            steps, local_D = self._model.steps(rows, self._want)
            if turn.after:
                turn.after.wait()
            d_mean, d_log, scores, variance, square = self._recur(turn, steps, rows)
        finally:
            turn.done.set()

        G, narrow = d_mean.T @ d_mean, d_log.shape[1]
        G[:narrow, :narrow] += d_log.T @ d_log / 2
        density = self._log_density[block] = -0.5 * (square + np.log(variance))
        D = 0.0 if local_D is None else local_D @ self._model.schedule.counted_rows[block]
        f, lost = np.ones(len(rows)) @ scores, int(np.count_nonzero(steps.lost))
        return rows, scores, Sums(f, G, scores.T @ scores, float(density.sum()), D, lost)

    def _recur(self, turn: _Turn, steps: Steps, rows: Ints) -> Slopes:
        model, block, (mean, cov, correction, _) = self._model, turn.block, self._beliefs
        slopes = turn.kalman(steps, block, self._observed, Filtered(mean, cov, self._e))
        if correction and correction.T is not None:
            prediction = model.predict(steps, model.before(self._beliefs, rows), rows)
            source = steps.skew[np.ix_(*[model.joint(steps)] * 3)] * ~model.schedule.opening[rows]
            found = turn.skew(prediction, source, model.missed(prediction, rows), cov[..., block])
            correction.shift[:, block], correction.T[..., block] = found
        if self._ahead is not None:
            moved = steps.offset + product(steps.J, model.before(self._beliefs, rows).mean)
            self._ahead[:, block] = moved[model.joint(steps)]
        return slopes


def _blocks(start: Mask, size: int) -> list[slice]:
    """At most so long. Each ends with a segment, if one ends in its second half."""
    blocks, begin = [], 0
    while begin < len(start):
        end = min(begin + size, len(start))
        if end < len(start) and (near := np.flatnonzero(start[end : end - size // 2 : -1])).size:
            end -= int(near[0])
        blocks.append(slice(begin, end))
        begin = end
    return blocks
