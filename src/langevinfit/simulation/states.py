"""The states of a fit as a hidden input, which is drawn for each simulated track."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from langevinfit.data.detections.inputs import Series
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.expressions.tree import Expr, name, node, number, total
from langevinfit.inference.switching.graph import nodes
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.results.function import FittedFunction
from langevinfit.results.result import Result
from langevinfit.simulation.chain import walk
from langevinfit.terms.basis import Basis, Term
from langevinfit.terms.psf import PSF

STATE = "hidden state"  # the input's name, which no formula can have; in the order of the report
_TRIES = 1000  # to end in a state that the tracks' ends favour


class Switching:
    """The first state of a track goes with its length, as it does in the fit."""

    def __init__(self, fit: Result, afresh: bool) -> None:
        """Unless it is drawn `afresh`, each track's first state follows its posterior."""
        assert fit.estimate.model.states
        self._fit, self._states = fit, fit.estimate.model.states
        self._reported = np.argsort(fit.replay.numbers.order)
        self._first = None
        if not afresh or self._states.of_theta.any():  # the first position is then news of it
            first = fit.data.whole.tracks.bounds[:-1]
            self._first = fit.replay.posterior.occupancy[self._reported][:, first].T

    def models(self) -> list[PSF]:
        """The force and the diffusion, with no parameters."""
        fit, each = self._fit, self._states.each(self._fit.estimate.values)
        weights = [own["D"] for own in each]
        if not fit.has_diffusion_model:
            weights = [
                fit.diffusion.standard.from_user(fit.data.units.outputs(2) * D) for D in weights
            ]
        force = self._by_state(fit.force, [own["theta"] for own in each])
        return [force, self._by_state(fit.diffusion, weights)]

    def push(self) -> Expr | None:
        """The factor by which a drive acts, if that differs by state."""
        if "drive" not in self._states.varied:
            return None
        roots = np.sqrt(self._states.factors("drive", self._fit.estimate.values))
        return self._picked(map(number, roots))

    def _picked(self, each: Iterable[Expr]) -> Expr:
        """The one of these that belongs to the present state."""
        picks = (node("equals", name(STATE), number(state)) for state in self._reported)
        return total(pick * expr for pick, expr in zip(picks, each, strict=True))

    def drawn(self, tracks: Tracks, exposure: Floats, rng: np.random.Generator) -> Tracks:
        """With the input. These are the fitted tracks, or the first rows of the first of them.

        `exposure` is that of each row of the fitted tracks.
        """
        chain, whole = self._states.chain, self._fit.data.whole.tracks
        step, count = self._fit.data.units.time, tracks.n_tracks
        begin = whole.time[whole.bounds[:count]]
        durations = (whole.time[whole.bounds[1 : count + 1] - 1] - begin) / step
        found = []
        for group in range(chain.groups):
            own = np.flatnonzero(whole.dataset[:count] * (chain.groups > 1) == group)
            found.append(self._paths(group, own, durations[own], rng))
        track, since, state = map(np.concatenate, zip(*found, strict=True))
        order = np.lexsort((since, track))
        track, state = track[order], self._reported[state[order]]
        time = self._at_nodes(track, since[order] * step, exposure)
        last = np.append((np.diff(time) != 0) | (np.diff(track) != 0), True)  # at its node
        bounds = np.searchsorted(track[last], np.arange(count + 1))
        series = Series(time[last], state[last].astype(float), bounds, held=True)
        return replace(tracks, inputs={**tracks.inputs, STATE: series})

    def _at_nodes(self, track: Ints, since: Floats, exposure: Floats) -> Floats:
        """The times of events so long after the starts of these tracks, as the likelihood has them.

        It lets a switch fall only at a few nodes in each interval. That matters where visits are
        briefer than a frame, and the rates were then fitted under that rule.
        """
        whole = self._fit.data.whole.tracks
        spans, first = np.diff(whole.time, prepend=np.nan), whole.bounds[track]
        spans[whole.bounds[:-1]] = self._fit.data.units.time
        clock, (bounds, weights) = np.cumsum(spans), nodes(self._states.nodes)
        now = clock[first] + since
        row = np.clip(np.searchsorted(clock, now), first, whole.bounds[track + 1] - 1)
        node = np.searchsorted(np.cumsum(weights)[:-1], 1 - (clock[row] - now) / spans[row])
        share = np.where(row == first, 0.0, bounds[1 + node])
        return whole.time[row] + exposure[row] / 2 - (1 - share) * spans[row]

    def noise_factors(self, tracks: Tracks, exposure: Floats) -> Floats:
        """On Lambda in each row of `drawn` tracks, by the state as its exposure ends: (rows,)."""
        state = tracks.value(STATE, tracks.track, tracks.time + exposure / 2).astype(int)
        factors = self._states.factors("Lambda", self._fit.estimate.values)
        return factors[self._fit.replay.numbers.order][state]

    def strays(self, tracks: Tracks, exposure: Floats, rng: np.random.Generator) -> Floats:
        """How far each row is mislinked, and how far the track jumps before it: (2, rows, d).

        The tracks have been `drawn`. As in the likelihood, no stray falls beside a switch.
        """
        found, values = np.zeros((2, *tracks.positions.shape)), self._fit.estimate.values
        if self._states.stray is None:
            return found
        state = tracks.value(STATE, tracks.track, tracks.time + exposure / 2)
        steady = (state == np.roll(state, 1)) | np.isnan(tracks.interval)
        kinds = np.searchsorted(np.cumsum(values["strays"]), rng.random(len(state)), "right")
        rows = np.flatnonzero(steady & (kinds < 2))
        root = np.linalg.cholesky(self._states.stray * np.exp(values["stray_size"]))
        leaps = rng.standard_normal((len(rows), tracks.dim)) @ root.T
        found[kinds[rows], rows] = leaps * self._fit.data.units.length
        return found

    def _paths(
        self, group: int, tracks: Ints, durations: Floats, rng: np.random.Generator
    ) -> tuple[Ints, Floats, Ints]:
        """The track, time since its start, and new state of each event, by uniformisation."""
        chain = self._states.chain
        own = chain.own(self._fit.estimate.values, group)
        R, last = chain.generator(own), chain.last(own)
        if self._first is None:  # with what the weight of the last state says of it
            first = chain.first(own, durations) * (chain.transitions(own, durations) @ last)
        else:
            first = self._first[tracks]
        sums = np.cumsum(first, axis=1)
        first = np.sum(sums[:, :-1] < sums[:, -1:] * rng.random((len(tracks), 1)), axis=1)
        pace, left, found = -R.min(), np.arange(len(tracks)), []
        moves = np.cumsum(np.eye(chain.n) + R / (pace or 1.0), axis=1)
        for tried in range(_TRIES):
            counts = 1 + rng.poisson(pace * durations[left])
            which, heads = np.repeat(left, counts), np.cumsum(counts) - counts
            part, state = rng.random(len(which)), np.full(len(which), -1)
            part[heads], state[heads] = 0.0, first[left]
            part = part[np.lexsort((part, which))]
            walk(state, moves, rng.random(len(which)))
            bar = rng.random(len(left)) * last.max() * (tried < _TRIES - 1)
            kept = (bar < last[state[heads + counts - 1]]) | (pace * durations[left] == 0)
            events = np.repeat(kept, counts)
            found.append((tracks[which][events], (part * durations[which])[events], state[events]))
            if not (left := left[~kept]).size:
                break
        track, time, state = map(np.concatenate, zip(*found, strict=True))
        return track, time, state

    def _by_state(self, part: FittedFunction, weights: list[Floats]) -> PSF:
        if not np.ptp(weights, axis=0).any():
            return part.model.holding(part.params)
        changes = (part.to_user @ (own - part.weights) for own in weights)
        each = (dict(zip(part.params, part.theta + own, strict=True)) for own in changes)
        outputs = zip(*(part.model.holding(own).expressions or () for own in each), strict=True)
        known = Term(tuple(map(self._picked, outputs)), "states")
        return Basis(*part.model.shape, (), known=(known,), hidden=part.model.hidden).to_psf()
