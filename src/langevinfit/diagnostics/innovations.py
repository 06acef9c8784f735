"""Under the right model the innovations are white, of unit size, and know nothing of the past."""

from copy import copy
from functools import cached_property

import numpy as np

from langevinfit.data.offsets import drift_of
from langevinfit.data.tracks.stretches import stretches
from langevinfit.diagnostics import lines
from langevinfit.diagnostics.confinement import confinement
from langevinfit.diagnostics.patterns import (
    Evidence,
    Pattern,
    in_mean,
    in_size,
    past_sums,
    slopes_by_group,
)
from langevinfit.diagnostics.statistics import Check, between, beyond, correlations, strongest
from langevinfit.diagnostics.together import has_company, together
from langevinfit.expressions.printing import as_text
from langevinfit.expressions.program import Program
from langevinfit.expressions.tree import Expr, name
from langevinfit.numerics.arrays import Floats
from langevinfit.results.innovations import Innovations
from langevinfit.results.result import Result
from langevinfit.terms.libraries import fourier, monomials
from langevinfit.terms.states import component_names

LAGS = 40
_STRETCH = 2000  # rows
_MOST_POINTS, _MOST_CONTROLS = 300_000, 80
_LEAST_MISSCALE, _LEAST_KURTOSIS = 0.03, 1.0  # less comes from the filter's own approximations
_MEMORY_LAGS = (*range(1, 10), 13, 21, 41, 81)  # edges of the windows that predict an innovation
# Those that predict its size. Through noise, one large kick also enlarges the next two innovations.
_BOUT_LAGS = (3, 7, 23, 87, 343)


class InnovationChecks:
    def __init__(self, fit: Result) -> None:
        self._fit, self._chunk = fit, fit.filtered.chunk
        whole = Innovations.of(fit.filtered)
        one_in = 1 + len(whole.rows) // _MOST_POINTS
        kept = stretches(self._chunk.tracks, one_in, _STRETCH)[whole.rows]
        self.rows, self.e, self.points = (
            whole.rows[kept],
            whole.e.compress(kept, axis=1),
            whole.points.at(kept),
        )
        self._track, self._segment = (
            self._chunk.tracks.track[self.rows],
            self._chunk.segment[self.rows],
        )
        self._one = np.ones((1, len(self.rows)))
        self.n_tracks = len(np.unique(self._track))
        D = np.diagonal(whole.D)[kept]
        self._relative_D = (D / D.mean(axis=0)).T

    def unweighted(self) -> "InnovationChecks":
        """The checks of the innovations on one scale, where the filter let D vary."""
        return self._of(self.e * np.sqrt(self._relative_D))

    def bounded(self) -> "InnovationChecks":
        """The checks of innovations of which none is much larger than the usual one."""
        e = np.tanh(self.e / np.quantile(np.abs(self.e), 0.75, axis=1, keepdims=True))
        return self._of(e / e.std(axis=1, keepdims=True))

    def without(self, pattern: Pattern) -> "InnovationChecks":
        """The checks of what this pattern leaves unexplained."""
        return self._of(pattern.rest)

    def _of(self, e: Floats) -> "InnovationChecks":
        rest = copy(self)
        rest.e = e
        vars(rest).pop("autocorrelation", None)
        return rest

    def scale(self) -> Check:
        squares = self.e**2
        mean, error = squares.mean(axis=1), squares.std(axis=1) / np.sqrt(len(self.rows))
        chance, _ = strongest(np.maximum(np.abs(mean - 1) - _LEAST_MISSCALE, 0) / error)
        worst = mean[np.argmax(np.abs(mean - 1))]
        return Check(chance, f"the innovations have {worst:.2f} times the predicted variance")

    def tails(self) -> Check:
        squares = self.e**2 / np.mean(self.e**2, axis=1, keepdims=True)
        kurtosis = np.mean(squares**2, axis=1)
        influence = squares**2 - 2 * kurtosis[:, None] * squares
        excess, error = kurtosis - 3, influence.std(axis=1) / np.sqrt(len(self.rows))
        chance, _ = strongest(np.maximum(excess - _LEAST_KURTOSIS, 0) / error)
        return Check(chance, f"the innovations have an excess kurtosis of {excess.max():.2g}")

    @cached_property
    def autocorrelation(self) -> tuple[Floats, Floats]:
        """At lags 1 to `LAGS`, and its standard error: (d, lags) each."""
        segment, (d, count) = self._segment, self.e.shape
        sums, e = np.zeros((3, d, LAGS)), np.ascontiguousarray(self.e)
        variance = np.mean(e**2, axis=1)
        for lag in range(1, min(LAGS + 1, count)):
            near = self.rows[lag:] - self.rows[:-lag] <= 2 * lag
            paired = near & (segment[lag:] == segment[:-lag])
            products = e[:, lag:] * e[:, :-lag]
            products *= paired
            total, squares = products.sum(axis=1), np.einsum("ak,ak->a", products, products)
            sums[..., lag - 1] = total, squares, np.count_nonzero(paired) * variance
        pairs = np.where(sums[2] > 20, sums[2], np.nan)
        return sums[0] / pairs, np.sqrt(sums[1]) / pairs

    def memory(self) -> Evidence:
        r, error = self.autocorrelation
        ends = np.array([3, 10, LAGS]) - 1
        pooled = np.cumsum(r, axis=1)[:, ends] / np.sqrt(np.cumsum(error**2, axis=1)[:, ends])
        chance, _ = strongest(np.hstack([(r / error)[:, :6], pooled]))
        _, (axis, lag) = strongest(r / error)
        worst = np.nan_to_num(r[axis, lag])

        def pattern() -> Pattern:
            rest = [beyond(e[None], past_sums(e, self._segment, _MEMORY_LAGS))[0] for e in self.e]
            return in_mean(self.e, self.e - rest, len(_MEMORY_LAGS) - 1)

        detail = f"the innovations have a correlation of {worst:+.2f} at lag {lag + 1}"
        return Evidence(chance, detail, pattern)

    def line(self) -> Evidence:
        """A sine of any frequency, with a phase of its own in each stretch of a track."""
        return lines.spectral_lines(self.e, self.cuts, self._fit.data.source.outline.time_unit)

    @cached_property
    def cuts(self) -> list[lines.Pieces]:
        """The stretches in which a line is sought. Very short tracks have none."""
        return [*lines.cut(self._chunk.tracks, self.rows)]

    @property
    def persistent(self) -> bool:
        """Whether their correlation is positive at first and then fades, as under inertia."""
        r, error = (np.nan_to_num(part).mean(axis=0) for part in self.autocorrelation)
        early, late = r[:3].mean(), r[LAGS // 2 :].mean()
        fading = early > 2 * late and r[:6].max() > r[6:].max()
        return bool(fading and early > 2 * error[0] and r[0] > -2 * error[0])

    def force(self) -> Evidence:
        """Each candidate term on each axis, beyond what the fitted terms can do."""
        terms, features = self._candidates(5)
        scores = [correlations(features, e, self._fitted(axis)) for axis, e in enumerate(self.e)]
        chance, (axis, best) = strongest(np.array(scores))
        component = component_names(len(self.e), 1)[axis]
        term = "a constant" if not terms[best].names else as_text(terms[best])
        detail = f"the innovations go most with {term} in {component}"
        return Evidence(chance, detail, lambda: self._in_mean(features))

    def diffusion(self) -> Evidence:
        """Whether the state predicts the size of the innovations, or how their axes correlate."""
        terms, features = self._candidates(2)
        features, pairs = np.tanh(features / 3), zip(*np.triu_indices(len(self.e), 1), strict=True)
        values = [*self._sizes, *(np.tanh(self.e[a]) * np.tanh(self.e[b]) for a, b in pairs)]
        scores = [correlations(features, row, self._one) for row in values]
        chance, (_, best) = strongest(np.array(scores))
        detail = f"the size of the innovations goes most with {as_text(terms[best])}"
        return Evidence(chance, detail, lambda: self._in_size(features))

    def bouts(self) -> Evidence:
        """Whether large innovations follow large ones, beyond what the state explains."""
        state = np.tanh(self._candidates(2)[1] / 3)
        sizes = beyond(self._sizes.sum(axis=0)[None], state)[0]
        past = past_sums(sizes, self._track, _BOUT_LAGS)
        chance, _ = strongest(np.maximum(correlations(past, sizes, state), 0))

        def pattern() -> Pattern:
            return self._in_size(past_sums(self._sizes.sum(axis=0), self._track, (1, *_BOUT_LAGS)))

        return Evidence(chance, "large and small steps come in bouts along a track", pattern)

    def tracks(self) -> Evidence:
        """Whether tracks differ from each other in their mean force, its slope, or their steps."""
        features, track = self._candidates(2)[1], self._track
        sizes = beyond(self._sizes, np.vstack([features, np.tanh(features / 3)])).sum(axis=0)
        own = np.tanh(self._forced)
        e = self.e - self.e.mean(axis=1, keepdims=True)  # what all share sets none apart
        chances = {
            "the size of their steps": between(track, sizes),
            "their mean force": min(between(track, row) for row in e) * len(e),
        }
        if np.bincount(track).max() > 50 and self._confined:
            restoring = np.sum(own * e, axis=0)
            chances["their stiffness or friction"] = 10 * between(
                track, restoring - restoring.mean()
            )
        what = min(chances, key=chances.__getitem__)

        def pattern() -> Pattern:
            if "size" in what:
                return in_size(
                    self.e, slopes_by_group(track, self._one, self._sizes), self.n_tracks
                )
            feature = self._one if "mean" in what else own
            return in_mean(self.e, slopes_by_group(track, feature, e), self.n_tracks)

        chance = min(1.0, len(chances) * chances[what])
        return Evidence(chance, f"tracks differ most in {what}", pattern)

    def confinement(self) -> Evidence:
        """Whether each track is held at a place of its own, beyond any force that all share."""
        shared, axes = self._candidates(3)[1], range(len(self.e))
        controls = [np.vstack([shared, self._fitted(axis)]) for axis in axes]
        return confinement(self.e, self.points.states[axes], self._segment, controls)

    def time(self) -> Evidence:
        """Slow changes over each dataset."""
        tracks, features = self._chunk.tracks, []
        dataset, time = tracks.dataset[self._track], tracks.time[self.rows]
        for index in np.argsort(-np.bincount(dataset))[:8]:
            if np.sum(own := dataset == index) > 20 and np.ptp(time[own]):
                part = 2 * (time - time[own].min()) / np.ptp(time[own]) - 1
                features += [*(np.polynomial.legendre.legvander(part * own, 4).T[1:] * own)]
        trends, state = np.array(features or 0 * self._one), np.tanh(self._candidates(2)[1] / 3)
        controls = (np.vstack([self._one, self._fitted(axis)]) for axis in range(len(self.e)))
        means = [correlations(trends, e, own) for e, own in zip(self.e, controls, strict=True)]
        sizes = correlations(trends, self._sizes.sum(axis=0), state)
        chance, (row, _) = strongest(np.array([*means, sizes]))
        what, regress = ("mean", self._in_mean) if row < len(means) else ("size", self._in_size)
        detail = f"the {what} of the innovations changes with time"
        return Evidence(chance, detail, lambda: regress(trends))

    @property
    def may_drift(self) -> bool:
        """Whether a drift could show. Particles that interact move together without one."""
        explained = self._fit.model.geometry or drift_of(self._fit.estimate.offsets)
        return not explained and self.n_tracks > 1 and has_company(self._chunk.instant[self.rows])

    def together(self) -> Evidence:
        """Whether simultaneous tracks take the same steps."""
        return together(self.e, self._chunk.instant[self.rows])

    def _in_mean(self, features: Floats) -> Pattern:
        """The regression of the innovations on these features, with the force refitted."""
        both = (np.vstack([features, self._fitted(axis)]) for axis in range(len(self.e)))
        rest = [beyond(e[None], own)[0] for e, own in zip(self.e, both, strict=True)]
        return in_mean(self.e, self.e - rest, len(features))

    def _in_size(self, features: Floats) -> Pattern:
        rest = beyond(self._sizes, np.vstack([self._one, features]))
        return in_size(self.e, self._sizes - rest, len(features))

    @property
    def _sizes(self) -> Floats:
        return np.abs(self.e) - np.abs(self.e).mean(axis=1, keepdims=True)

    @cached_property
    def _standard(self) -> Floats:
        states = self.points.states
        return (states - states.mean(axis=1, keepdims=True)) / states.std(axis=1, keepdims=True)

    @property
    def _forced(self) -> Floats:
        """The standardised positions or, with inertia, velocities."""
        return self._standard[self._chunk.units.layout.forced][: len(self.e)]

    @property
    def _confined(self) -> bool:
        """Whether each track forgets its position, or with inertia its velocity, many times."""
        own = self._forced
        steps = np.diff(own, axis=1)[:, np.diff(self._track) == 0]
        return bool(np.mean(steps**2) * np.median(np.bincount(self._track)[self._track]) > 20)

    def _fitted(self, axis: int) -> Floats:
        force = self._fit.force
        if len(force.weights) > _MOST_CONTROLS:
            return self._one[:0]
        blocks = map(self.points.at, self.points.blocks(len(force.weights) * len(self.e)))
        slopes = np.hstack([force.standard.sensitivity(force.weights, b)[axis] for b in blocks])
        return np.nan_to_num(slopes[slopes.any(axis=1)])

    def _candidates(self, highest: int) -> tuple[list[Expr], Floats]:
        """Monomials of the state, harmonics along a periodic axis, and the inputs."""
        units, (n, count) = self._chunk.units, self.points.states.shape
        affordable = 5 if n == 1 else 4 if n == 2 else 3 if n <= 6 else 2 if n <= 12 else 1
        words, periods = units.layout.names, self._fit.model.domain.periods
        values = dict(zip(words, self._standard, strict=True))
        powers = monomials(min(highest, affordable), units.dim, units.layout.inertia, rank="scalar")
        terms = [term.parts[0] for term in powers.terms]
        for axis in np.flatnonzero(~np.isnan(periods)):
            angle, period = words[axis], periods[axis]
            waves = fourier(2 * highest, units.dim, period, variables=angle, rank="scalar")
            terms = [term for term in terms if angle not in term.names]
            terms += [wave.parts[0] for wave in waves.terms[1:]]
            values[angle] = units.user_states(self.points.states)[axis]
        for word in self._chunk.tracks.inputs:
            if np.ptp(own := self.points.covariates.value(word)):
                terms, values[word] = [*terms, name(word)], (own - own.mean()) / own.std()
        return terms, Program(terms)(values, count)
