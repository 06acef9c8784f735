"""The likelihood with each track's own parameters integrated out, by adaptive quadrature.

Given its values u, a track follows an ordinary model. Gauss-Hermite nodes are laid about the mode
of each track's posterior, and one pass of the filter takes every track at one of its nodes. The
score is the posterior mean of the score at known u (Fisher's identity), and the information is
the mean information less the posterior variance of that score (Louis's).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from langevinfit.data.chunk import Chunk
from langevinfit.data.dataset import Dataset
from langevinfit.data.points import Points
from langevinfit.discretise.equation import Want
from langevinfit.discretise.substeps import least_rate
from langevinfit.inference.evaluate import (
    _MOST_LOST,
    Evaluation,
    _tangents,
    assembled,
    linearise,
    lineariser,
    wanted,
)
from langevinfit.inference.filtered import Filtered, Linearisation, Posteriors
from langevinfit.inference.redundancy import without_redundancy
from langevinfit.inference.steps import tangent_places
from langevinfit.inference.sums import Sums
from langevinfit.inference.track_filter import Pass, TrackFilter, own_parameters
from langevinfit.inference.track_sums import TrackSums
from langevinfit.model.initial import InitialLaw
from langevinfit.model.parameters import Parameters
from langevinfit.model.population import (
    BLOCKS,
    ENOUGH_TRACKS,
    Population,
    Prior,
    gauss_hermite,
    informative,
    middles,
)
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.information import inverse_root
from langevinfit.numerics.solver import Diverged

_AT_MODE = 0.2  # a step, in standard deviations of the posterior
_MOST_STEPS, _FURTHER_STEPS = 15, 3  # towards the modes: from a guess, and from the last ones
_LONGEST = 3.0  # step towards a mode, in standard deviations of the population
_FEW = 3.0  # tracks, at which Louis's information counts as much as that of Gaussian posteriors
_LEAST_KEPT = 0.1  # of the information that Gaussian posteriors would give, in any direction
_NARROW = 0.5  # a spread, in errors of one track, below which posteriors are all but the prior
_FLAT = 1e4  # widens the law of the first state until it says nothing


def integrate(
    model: StateSpaceModel, parameters: Parameters, data: Dataset, about: Linearisation
) -> Evaluation:
    """As `evaluate`, for a model with a population. The linearisation is at each track's mode.

    The outer product is that of the tracks' scores, where they are many.
    """
    integral, least = Integral.of(model, parameters, data, about)
    filtered, answers = data.bulky.change(integral, about.filtered)
    gaussian, observed, lost, substeps, sizes = zip(*answers, strict=True)
    if sum(lost) > 3 + _MOST_LOST * data.n_rows:
        raise Diverged
    given = model, parameters, data, integral.tangents, integral.places
    now = Linearisation(filtered, about.sample, least)
    both = [assembled(*given, now, own, max(substeps)) for own in (gaussian, observed)]
    rough, found = without_redundancy(both, model, parameters, about.sample)
    total, square = np.sum(sizes, axis=0)
    count = total**2 / max(square, 1.0)  # of equally long tracks that would tell as much
    trust, weight = count / (count + ENOUGH_TRACKS), count / (count + _FEW)
    base = rough.information[0]
    if integral.population.anchor is not None:
        # Gaussian posteriors miss that the spread of f in f - k x grows with k, and so overstate
        # what is known of k. The tracks' own scores do not, if they are enough to span it.
        scatter = found.outer_product - found.score.T * found.score / integral.population.count
        base = base + max(1 - (2 * parameters.free.sum() / count) ** 2, 0.0) * (scatter[0] - base)
        # Louis's has the noise of each track's f, times how far its start leaves it unknown.
        far = np.trace(integral.law.Sigma) / integral.population.steps
        weight = count / (count + _FEW * max(far, 1.0))
    G = _guarded(base, found.information[0], weight, parameters)
    by_rows = G + rough.outer_product[0] - rough.information[0]
    outer = trust * found.outer_product[0] + (1 - trust) * by_rows
    # In a direction that the tracks barely determine, chance can leave that far too small.
    least = 1 / (1 + count / (ENOUGH_TRACKS * parameters.free.sum()))
    if np.isfinite(outer).all():
        outer = _rescaled(G, outer, parameters, lambda own: np.maximum(own, least))
    return rough._replace(information=G[None], outer_product=outer[None])


def linearise_tracks(
    model: StateSpaceModel, parameters: Parameters, data: Dataset, sample: Points, passes: int
) -> Linearisation:
    """As `linearise`, for a model with a population. It needs a `sample` with each point's
    deviations, and so draws its own."""
    law = InitialLaw(model.initial.mean, _FLAT * model.initial.cov, model.initial.noise)
    about = linearise(replace(model, initial=law), parameters, data, passes=0)
    about = with_guesses(model, parameters, data, about)
    for _ in range(min(passes, 2)):
        about = integrate(model, parameters, data, about).linearisation.resampled(data)
    return about


def with_guesses(
    model: StateSpaceModel, parameters: Parameters, data: Dataset, about: Linearisation
) -> Linearisation:
    """The same states, with a first guess at each track's values, and a sample that has those."""
    integral = Integral.of(model, parameters, data, about)[0]

    def guessed(chunk: Chunk, own: Filtered) -> Filtered:
        own = own._replace(posteriors=None)
        return integral.run.at_values(chunk, own, integral.guesses(chunk)).about

    return about._replace(filtered=data.chunks.map(guessed, about.filtered)).resampled(data)


def _guarded(gaussian: Floats, observed: Floats, trust: float, parameters: Parameters) -> Floats:
    """Louis's information is noisy with few tracks, and far from the optimum it need not be
    positive. So it leans on that which Gaussian posteriors would give, which always is."""
    if not np.isfinite(gaussian + observed).all():
        return gaussian

    def kept(ratios: Floats) -> Floats:
        return np.maximum(np.abs(1 + trust * (ratios - 1)), _LEAST_KEPT)

    return _rescaled(gaussian, observed, parameters, kept)


def _rescaled(
    base: Floats, other: Floats, parameters: Parameters, new: Callable[[Floats], Floats]
) -> Floats:
    """The `other` matrix with `new` eigenvalues relative to the `base`, both with the prior.

    Only the directions that the ties allow count. The base may be singular in another, and the
    noise there would then pass for information on the rest.
    """
    prior = parameters.precision
    whiten = inverse_root(base + prior, parameters.ties)
    values, axes = np.linalg.eigh(whiten.T @ (other - base) @ whiten)
    axes = (base + prior) @ whiten @ axes
    return base + (axes * (new(1 + values) - 1)) @ axes.T


def _finite(logs: list[Floats]) -> Floats:
    """Logarithms of weights, with none for a node at which the filter failed."""
    return np.nan_to_num(logs, nan=-1e300, neginf=-1e300)


class _Nodes(NamedTuple):
    """What the passes at the nodes add up to. T counts the filter's tangents."""

    log_likelihood: Floats  # (tracks,)
    posteriors: Posteriors
    moments: Floats  # as for `TrackSums`
    # By dataset: the posterior mean of the filter's information, less that of the outer product of
    # its score about that at the mode.
    information: dict[int, Floats]
    rows: Floats  # (tracks, q, T), each track's rows of that for u, if there is an anchor


@dataclass(frozen=True, eq=False)
class Integral:
    """The integral over the tracks of any chunk, at given parameters.

    It appends tangents to the filter's: for the means of u, and for the blocks of the population.
    """

    run: TrackFilter
    law: Prior
    tangents: dict[str, Floats]
    places: dict[str, slice]
    room: float  # bytes, for filtered states

    @classmethod
    def of(
        cls, model: StateSpaceModel, parameters: Parameters, data: Dataset, about: Linearisation
    ) -> tuple["Integral", float]:
        """Also returns the least rate, by which it chooses its substeps."""
        population, values = model.population, parameters.values
        assert population is not None
        rows, directions = own_parameters(model, parameters, population)
        by_theta = rows[:, parameters.index("theta")]
        parameters = parameters.freeing("theta") if by_theta.any() else parameters
        tangents = _tangents(model, parameters, about.sample)
        if not data.has_errors:
            tangents["error_factor"] = tangents["error_factor"][:0]
        at = tangent_places({name: len(own) for name, own in tangents.items()})
        along = np.vstack([0 * rows[:1], *(tangents[name] for name in at)]) @ directions.T
        want = wanted(parameters)
        if model.bends or model.diffusion.varies:
            want |= Want.SKEW
        least = least_rate(model, values["theta"], data, about.sample, about.least_rate)
        linear, mean = lineariser(model, values, data, least), rows @ parameters.vector
        law = population.prior(parameters)
        run = TrackFilter(population, linear, mean, by_theta, law.B, want, at, along)
        by_prior = rows * (population.anchor is None)  # at fixed r, the means act in the filter
        tangents["population"] = np.vstack([by_prior, parameters.selector(*BLOCKS)])
        places = at | {"population": slice(len(along), len(along) + len(tangents["population"]))}
        return cls(run, law, tangents, places, data.resources.memory_bytes / 8), least

    @property
    def population(self) -> Population:
        return self.run.population

    @property
    def _scoring(self) -> TrackFilter:
        """With an anchor, the scores are at fixed r: the means do not move the first states."""
        return replace(self.run, by_theta=self.run.by_theta * (self.population.anchor is None))

    def prior_means(self, chunk: Chunk) -> Floats:
        """Of each track's u, given how it starts: (tracks, q)."""
        return self.run.mean + self.population.features(chunk) @ self.law.B.T

    def guesses(self, chunk: Chunk) -> Floats:
        """At each track's u, without the filter: a centre is near the middle of its track."""
        own = self.population
        away = np.nan_to_num(middles(chunk) * chunk.units.length + chunk.units.origin - own.middle)
        placed = self.run.mean + away @ own.guess.T / own.scale
        return np.where(own.guess.any(axis=1), placed, self.prior_means(chunk))

    @np.errstate(all="ignore")
    def __call__(self, chunk: Chunk, about: Filtered) -> tuple[Filtered, tuple[object, ...]]:
        """The states at the modes; the sums for Gaussian posteriors and for the true ones; the
        rows lost; the most substeps; and the sums of the tracks' sizes and of their squares."""
        prior = self.prior_means(chunk)
        mode, at_mode = self._modes(chunk, about, prior)
        nodes = self._nodes(chunk, at_mode, prior, mode)

        # Each track's rows share what the integral changes of its likelihood.
        sizes = np.add.reduceat(chunk.counted_rows, chunk.tracks.bounds[:-1], dtype=float)
        share = (nodes.log_likelihood - at_mode.log_likelihood) / np.maximum(sizes, 1)
        density = at_mode.filtered.log_density + share[chunk.tracks.track] * chunk.counted_rows
        posteriors = nodes.posteriors._replace(shares=share)
        found = at_mode.filtered._replace(log_density=density, posteriors=posteriors)
        if self.population.anchor is not None:
            at_mode = self._scoring(chunk, at_mode.filtered, mode)._replace(score=at_mode.score)
        sums = self._sums(chunk, at_mode, prior, nodes)
        return found, (*sums, at_mode.lost, at_mode.substeps, (sizes.sum(), sizes @ sizes))

    def _newton(self, found: Pass, r: Floats) -> tuple[Floats, Floats]:
        """The slope of each track's log posterior, and its curvature by Fisher's information."""
        law, along = self.law, self.run.along
        tilted = law.locations.sum() / 2 * np.outer(law.tilt, law.tilt)
        curvature = found.information @ along + law.precision(r) + tilted
        return found.score @ along - law.scores(r)[0], curvature

    def _modes(self, chunk: Chunk, about: Filtered, prior: Floats) -> tuple[Floats, Pass]:
        """Fisher scoring for all tracks at once. A step that loses posterior density is halved."""
        if not about.posteriors:
            u = self.guesses(chunk)
        else:  # the population may have become much narrower since
            mode, before = about.posteriors.mode, about.posteriors.prior
            r = mode - (prior if self.population.anchor is None else before)
            u = prior + self._shortened(r, 2 * _LONGEST)
        best, step, height = prior, u - prior, np.full(len(u), -np.inf)
        moving, slack = informative(chunk), np.zeros(len(u))
        step *= moving[:, None]
        for _ in range(_FURTHER_STEPS if about.posteriors else _MOST_STEPS):
            u = best + step * moving[:, None]
            found = self.run(chunk, about, u)
            now, about = found.log_likelihood + self.law.log_density(u - prior), found.filtered
            slope, curvature = self._newton(found, u - prior)
            newton: Any = np.linalg.solve(curvature, slope[..., None])[..., 0]
            rises = moving & (now > height - slack)
            best, height = np.where(rises[:, None], u, best), np.where(rises, now, height)
            step = np.where(rises[:, None], self._shortened(newton, _LONGEST), step / 2)
            square = np.einsum("ta,tab,tb->t", step, curvature, step)
            # The linearisation points move too, so a short step may seem to lose a little.
            slack, arrives = _AT_MODE / (1 + square), moving & (square < _AT_MODE**2)
            if not (moving := moving & ~arrives).any():
                break
        return best, found if np.array_equal(u, best) else self.run(chunk, about, best)

    def _shortened(self, steps: Floats, most: float) -> Floats:
        """To at most so many standard deviations of the population."""
        lengths = np.sqrt(np.sum(steps @ self.law.inverse * steps, axis=1, keepdims=True))
        return steps / np.maximum(lengths / most, 1.0)

    def _rule(
        self, chunk: Chunk, at_mode: Pass, prior: Floats, mode: Floats
    ) -> Iterator[tuple[Floats, Floats, Filtered]]:
        """Each node's u, the logarithm of its weight, and states to linearise about.

        The width and the place of the locations' posterior change with the shapes. So at each node
        of the shapes, the nodes of the locations are laid anew.
        """
        (inner, outer), orders = self.population.kinds, self.population.orders
        cov = np.linalg.inv(self._newton(at_mode, mode - prior)[1])
        root = np.linalg.cholesky(cov[:, outer[:, None], outer])
        following = cov[..., outer] @ np.linalg.inv(root).mT
        for z, weight in zip(*gauss_hermite(orders[1], len(outer)), strict=True):
            centre, found = mode + following @ z, at_mode
            if inner.size and z.any():
                found = self.run(
                    chunk, self.run.held(chunk, found.filtered, centre).filtered, centre
                )
            slope, curvature = self._newton(found, centre - prior)
            given = np.linalg.inv(curvature[:, inner[:, None], inner])
            centre[:, inner] += np.einsum("tab,tb->ta", given, slope[:, inner])
            width = np.linalg.cholesky(given)
            base = np.linalg.slogdet(root)[1] + np.linalg.slogdet(width)[1] + z @ z / 2
            for y, share in zip(*gauss_hermite(orders[0], len(inner)), strict=True):
                u = centre.copy()
                u[:, inner] += width @ y
                yield u, base + np.log(weight * share) + y @ y / 2, found.filtered

    def _nodes(self, chunk: Chunk, at_mode: Pass, prior: Floats, mode: Floats) -> _Nodes:
        """One pass at each node for its states, and then one for its weight and derivatives.

        These are unbiased only about states that were filtered at the very same values. Those of
        the first pass are kept while there is room, and else found again. Its rough weights do for
        the filter's information, which is summed over the tracks as it is found.
        """
        rule, logs, kept = [*self._rule(chunk, at_mode, prior, mode)], [], list[Filtered | None]()
        size = 2 * sum(part.nbytes for part in (*at_mode.filtered.state, chunk.y))
        for u, weight, about in rule:
            first = self.run.held(chunk, about, u)
            logs.append(first.log_likelihood + weight + self.law.log_density(u - prior))
            kept.append(first.filtered if len(kept) * size < self.room else None)
        rough, along = softmax(_finite(logs), axis=0), self.run.along
        changes, information, rows = [], dict[int, Floats](), 0 * at_mode.information
        for j, ((u, weight, about), states) in enumerate(zip(rule, kept, strict=True)):
            states = states or self.run.held(chunk, about, u).filtered
            found = self._scoring(chunk, states, u, rough[j])
            logs[j] = found.log_likelihood + weight + self.law.log_density(u - prior)
            changes.append(found.score - at_mode.score)
            for label, own in found.sums.items():
                part = own.information[: len(along), : len(along)]
                information[label] = information.get(label, 0.0) + part
            if self.population.anchor is not None:
                rows += rough[j][:, None, None] * found.information
        weights, moments = softmax(shares := _finite(logs), axis=0), np.zeros(())
        for (u, *_), change, weight in zip(rule, changes, weights, strict=True):
            change *= (root := np.sqrt(weight)[:, None])
            for label in information:
                part = change[chunk.tracks.dataset == label]
                information[label] -= part.T @ part
            rows -= (change @ along)[..., None] * change[:, None]
            w = root * np.column_stack([np.ones(len(u)), *self.law.scores(u - prior)])
            moments = moments + w[..., None] * np.hstack([root, change[:, 1:], w[:, 1:]])[:, None]
        nodes = np.array([u for u, *_ in rule])
        posteriors = Posteriors(mode, nodes, weights, np.zeros(len(mode)), prior)
        return _Nodes(np.asarray(logsumexp(shares, axis=0)), posteriors, moments, information, rows)

    @property
    def _resolved(self) -> bool:
        """Whether the nodes give the posteriors' fourth moments well enough for Louis's formula.
        Three do only for Gaussian locations that the data narrow, and only a tilt needs them."""
        (inner, outer), (of_inner, of_outer) = self.population.kinds, self.population.orders
        wide = bool(np.all(np.diag(self.law.root)[inner] > _NARROW))
        locations = not inner.size or of_inner >= 5 or (wide and self.law.tilts.size > 0)
        return locations and (not outer.size or of_outer >= 5)

    def _sums(
        self, chunk: Chunk, at_mode: Pass, prior: Floats, nodes: _Nodes
    ) -> list[dict[int, Sums]]:
        """By dataset. The first has the information of Gaussian posteriors and the outer product
        of the rows; the second has Louis's information and the outer product of the tracks."""
        gaussian, observed, size = dict[int, Sums](), dict[int, Sums](), len(self.run.along)
        phi, used = self.population.features(chunk), informative(chunk)
        each = zip(nodes.posteriors.nodes - prior, nodes.posteriors.weights, strict=True)
        curvature: Any = sum(w[:, None, None] * self.law.curvature(r) for r, w in each)
        away = nodes.posteriors.moments()[0] - prior
        for label, plain in at_mode.sums.items():
            own = np.flatnonzero(used & (chunk.tracks.dataset == label))
            tracks = TrackSums(self.law, self.run.along, phi[own], away[own], nodes.moments[own])
            scores = tracks.scores(at_mode.score[own], self.population.anchor is None)
            total = nodes.log_likelihood[own].sum()
            rough = tracks.gaussian(plain.information[:size, :size], at_mode.information[own])
            heavy = (plain.outer_product - plain.information)[:size, :size]
            if self.population.anchor is not None:  # at fixed u, it grows with each track's place
                heavy[self.run.at["theta"]] = heavy[:, self.run.at["theta"]] = 0.0
            gaussian[label] = Sums(total, scores.sum(axis=0), rough, rough + tracks.apart(heavy))
            rows = None if self.population.anchor is None else nodes.rows[own]
            louis = tracks.louis(nodes.information[label], curvature[own], self._resolved, rows)
            observed[label] = Sums(total, scores.sum(axis=0), louis, scores.T @ scores)
        return [gaussian, observed]
