"""The likelihood with each track's own parameters integrated out, by adaptive quadrature.

Given its values u, a track follows an ordinary model. Gauss-Hermite nodes are laid about the mode
of each track's posterior, and one pass of the filter takes every track at one of its nodes. The
score is the posterior mean of the score at known u (Fisher's identity), and the information is
the mean information less the posterior variance of that score (Louis's).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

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
)
from langevinfit.inference.filtered import Filtered, Linearisation, Posteriors
from langevinfit.inference.forward import tangent_places
from langevinfit.inference.sweep import Sums
from langevinfit.inference.track_filter import Pass, TrackFilter, own_parameters
from langevinfit.model.initial import InitialLaw
from langevinfit.model.parameters import Parameters
from langevinfit.model.population import BLOCKS, Population, informative, middles
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.information import inverse_root
from langevinfit.numerics.solver import Diverged

_AT_MODE, _MOST_STEPS = 0.1, 15  # the first is a step, in standard deviations of the posterior
_LONGEST = 3.0  # step towards a mode, in standard deviations of the population
_ENOUGH = 30.0  # tracks, at which their scatter counts as much as what the model says of it
_LEAST_KEPT = 0.1  # of the information that Gaussian posteriors would give, in any direction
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
    rough, found = (assembled(*given, now, own, max(substeps)) for own in (gaussian, observed))
    total, square = np.sum(sizes, axis=0)
    trust = 1 / (1 + _ENOUGH * square / max(total, 1.0) ** 2)
    G = _guarded(rough.information[0], found.information[0], trust, parameters.precision)
    outer = trust * found.outer_product + (1 - trust) * (
        G + rough.outer_product - rough.information
    )
    return rough._replace(information=G[None], outer_product=outer)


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


def _guarded(gaussian: Floats, observed: Floats, trust: float, prior: Floats) -> Floats:
    """Louis's information is noisy with few tracks, and far from the optimum it need not be
    positive. So it leans on that which Gaussian posteriors would give, which always is."""
    if not np.isfinite(observed).all():
        return gaussian
    whiten = inverse_root(gaussian + prior)
    values, axes = np.linalg.eigh(whiten.T @ (observed - gaussian) @ whiten)
    change = np.maximum(np.abs(1 + trust * values), _LEAST_KEPT) - 1
    axes = (gaussian + prior) @ whiten @ axes
    return gaussian + (axes * change) @ axes.T


class _Nodes(NamedTuple):
    """What the passes at the nodes add up to. T counts the filter's tangents."""

    log_likelihood: Floats  # (tracks,)
    posteriors: Posteriors
    # (tracks, m, m), the posterior mean of v v^T. The vector v holds 1, the filter's score less
    # that at the mode, and the scores of the mean and of the packed Sigma of the track's prior.
    moments: Floats
    information: dict[int, Floats]  # the posterior mean of the filter's, by dataset


@dataclass(frozen=True, eq=False)
class Integral:
    """The integral over the tracks of any chunk, at given parameters.

    It appends tangents to the filter's: for the means of u, for B and for Sigma.
    """

    run: TrackFilter
    B: Floats
    Sigma: Floats
    tangents: dict[str, Floats]
    places: dict[str, slice]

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
        want = Want.THETA | Want.JACOBIAN if parameters.is_free("theta") else Want.NOTHING
        if model.bends or model.diffusion.varies:
            want |= Want.SKEW
        least = least_rate(model, values["theta"], data, about.sample, about.least_rate)
        linear, mean = lineariser(model, values, data, least), rows @ parameters.vector
        run = TrackFilter(population, linear, mean, by_theta, want, at, along)
        tangents["population"] = np.vstack([rows, parameters.selector(*BLOCKS)])
        places = at | {"population": slice(len(along), len(along) + len(tangents["population"]))}
        law = population.slopes(values), population.residual(values)
        return cls(run, *law, tangents, places), least

    @property
    def population(self) -> Population:
        return self.run.population

    @cached_property
    def precision(self) -> Floats:
        return np.linalg.inv(self.Sigma)

    def prior_means(self, chunk: Chunk) -> Floats:
        """Of each track's u, given how it starts: (tracks, q)."""
        return self.run.mean + self.population.features(chunk) @ self.B.T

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
        prior, last = self.prior_means(chunk), about.posteriors
        mode, at_mode = self._modes(chunk, about, prior)
        root = np.linalg.cholesky(np.linalg.inv(self._curvature(at_mode)))
        nodes = self._nodes(chunk, at_mode, prior, mode, root, last.excess if last else 0.0)

        # Each track's rows share what the integral changes of its likelihood.
        sizes = np.add.reduceat(chunk.counted_rows, chunk.tracks.bounds[:-1], dtype=float)
        share = (nodes.log_likelihood - at_mode.log_likelihood) / np.maximum(sizes, 1)
        density = at_mode.filtered.log_density + share[chunk.tracks.track] * chunk.counted_rows
        posteriors = nodes.posteriors._replace(shares=share)
        found = at_mode.filtered._replace(log_density=density, posteriors=posteriors)
        sums = self._sums(chunk, at_mode, nodes)
        return found, (*sums, at_mode.lost, at_mode.substeps, (sizes.sum(), sizes @ sizes))

    def _curvature(self, found: Pass) -> Floats:
        """Of each track's log posterior, by Fisher's information."""
        return found.information @ self.run.along + self.precision

    def _log_prior(self, away: Floats) -> Floats:
        """Without its constant."""
        return -np.sum(away @ self.precision * away, axis=1) / 2

    def _modes(self, chunk: Chunk, about: Filtered, prior: Floats) -> tuple[Floats, Pass]:
        """Fisher scoring for all tracks at once. A step that loses posterior density is halved."""
        if not about.posteriors:
            u = self.guesses(chunk)
        else:  # the population may have become much narrower since
            u = prior + self._shortened(about.posteriors.mode - prior, 2 * _LONGEST)
        best, step, height = prior, u - prior, np.full(len(u), -np.inf)
        moving, slack = informative(chunk), np.zeros(len(u))
        step *= moving[:, None]
        for _ in range(_MOST_STEPS):
            u = best + step * moving[:, None]
            found = self.run(chunk, about, u)
            now, about = found.log_likelihood + self._log_prior(u - prior), found.filtered
            slope = found.score @ self.run.along - (u - prior) @ self.precision
            curvature = self._curvature(found)
            newton = np.linalg.solve(curvature, slope[..., None])[..., 0]
            rises = moving & (now > height - slack)
            best, height = np.where(rises[:, None], u, best), np.where(rises, now, height)
            step = np.where(rises[:, None], self._shortened(newton, _LONGEST), step / 2)
            square = np.einsum("ta,tab,tb->t", step, curvature, step)
            # The linearisation points move too, so a short step may seem to lose a little.
            slack, arrives = _AT_MODE / (1 + square), moving & (square < _AT_MODE**2)
            if not (moving := moving & ~arrives).any():
                break
        return u, found

    def _shortened(self, steps: Floats, most: float) -> Floats:
        """To at most so many standard deviations of the population."""
        return steps / np.maximum(np.sqrt(-2 * self._log_prior(steps)) / most, 1.0)[:, None]

    def _nodes(
        self,
        chunk: Chunk,
        at_mode: Pass,
        prior: Floats,
        mode: Floats,
        root: Floats,
        excess: Floats | float,
    ) -> _Nodes:
        """The information is summed before the weights can be normalised, so it takes the `excess`
        of the last evaluation, which is soon the same."""
        generators = symmetric.generators(self.population.size)
        peak = at_mode.log_likelihood + self._log_prior(mode - prior)
        logs, information = [], dict[int, Floats]()
        top, moments = np.full(len(mode), -np.inf), np.zeros((len(mode), 1, 1))
        for z, weight in zip(*self.population.rule, strict=True):
            u = mode + root @ z
            rest = np.log(weight) + z @ z / 2 + self._log_prior(u - prior) - peak
            # The score is unbiased only about states that were filtered at these very values.
            first = self.run.held(chunk, at_mode.filtered, u)
            weights = np.exp(np.minimum(first.log_likelihood + rest - excess, 0.0))
            found = self.run(chunk, first.filtered, u, np.nan_to_num(weights))
            logs.append(np.nan_to_num(found.log_likelihood + rest, nan=-1e300, neginf=-1e300))
            for label, own in found.sums.items():
                information[label] = information.get(label, 0.0) + own.information
            a = (u - prior) @ self.precision
            by_cov = np.tensordot(a[:, None] * a[..., None] - self.precision, generators) / 2
            v = np.column_stack([np.ones(len(u)), (found.score - at_mode.score)[:, 1:], a, by_cov])
            before, top = top, np.maximum(top, logs[-1])
            v *= np.exp((logs[-1] - top) / 2)[:, None]
            moments = moments * np.exp(before - top)[:, None, None] + v[:, None] * v[..., None]
        excess = logsumexp(logs, axis=0)
        volume = np.linalg.slogdet(root)[1] - np.linalg.slogdet(self.Sigma)[1] / 2
        posteriors = Posteriors(mode, root, np.exp(logs - excess).T, np.asarray(excess), 0 * peak)
        return _Nodes(peak + excess + volume, posteriors, moments / moments[:, :1, :1], information)

    def _sums(self, chunk: Chunk, at_mode: Pass, nodes: _Nodes) -> list[dict[int, Sums]]:
        """By dataset. The first has the information of Gaussian posteriors and the outer product
        of the rows; the second has Louis's information and the outer product of the tracks."""
        gaussian, observed, (size, q) = dict[int, Sums](), dict[int, Sums](), self.run.along.shape
        phi, used = self.population.features(chunk), informative(chunk)
        for label, plain in at_mode.sums.items():
            own = np.flatnonzero(used & (chunk.tracks.dataset == label))
            tracks = _Tracks(self, phi[own], nodes.moments[own])
            scores, total = tracks.scores(at_mode.score[own]), nodes.log_likelihood[own].sum()
            rough = tracks.gaussian(plain.information[:size, :size], at_mode.information[own])
            heavy = tracks.apart((plain.outer_product - plain.information)[:size, :size])
            gaussian[label] = Sums(total, scores.sum(axis=0), rough, rough + heavy)
            louis = tracks.louis(nodes.information[label][:size, :size])
            observed[label] = Sums(total, scores.sum(axis=0), louis, scores.T @ scores)
        return [gaussian, observed]


class _Tracks:
    """The scores and the information of some tracks, by the tangents of an `Integral`.

    At fixed u, the means act only through the prior. So their tangents take back what the filter's
    give them.
    """

    def __init__(self, integral: Integral, phi: Floats, moments: Floats) -> None:
        self._integral, self._along = integral, integral.run.along
        (size, q), self._mean = self._along.shape, moments[:, 0]
        self._cov = moments - self._mean[:, None] * self._mean[..., None]
        self._own, self._count = slice(size, size + q), integral.places["population"].stop
        self._generators = symmetric.generators(q)
        self._Sigma = slice(self._count - symmetric.count(q), None)
        self._prior = slice(size, self._Sigma.start)
        # How the means and B move each track's prior mean, (tracks, q, q + q features).
        by_slopes = np.einsum("ab,tf->tabf", np.eye(q), phi).reshape(len(phi), q, q * phi.shape[1])
        self._X = np.concatenate([np.broadcast_to(np.eye(q), (len(phi), q, q)), by_slopes], axis=2)
        self._E = np.eye(size, self._count)  # from the filter's tangents to all
        self._E[:, self._own], self._E[0] = -self._along, 0.0

    def apart(self, matrix: Floats) -> Floats:
        """A matrix over the filter's tangents, at fixed u."""
        matrix = matrix.copy()
        matrix[0] = matrix[:, 0] = 0.0
        return self._E.T @ matrix @ self._E

    def scores(self, at_mode: Floats) -> Floats:
        size, own = len(self._along), self._own
        found = (at_mode + self._mean[:, :size]) @ self._E
        found[:, self._prior] += np.einsum("ta,tap->tp", self._mean[:, own], self._X)
        found[:, self._Sigma] = self._mean[:, own.stop :]
        return found

    def gaussian(self, total: Floats, rows: Floats) -> Floats:
        """The information if each track's likelihood were Gaussian in all the parameters.

        `total` is the filter's at the modes, and `rows` has each track's rows of it for u.
        """
        precision = self._integral.precision
        V = np.linalg.inv(rows @ self._along + precision)
        cross = rows @ self._E
        cross[..., self._prior] -= precision @ self._X
        found = self.apart(total) - np.tensordot(cross, V @ cross, [(0, 1)] * 2)
        found[self._prior, self._prior] += self._over_prior(precision)
        found[self._Sigma, self._Sigma] = self._of_Sigma(precision - precision @ V @ precision)
        return found

    def louis(self, total: Floats) -> Floats:
        """`total` is the posterior mean of the filter's information."""
        size, own, E, cov = len(self._along), self._own, self._E, self._cov
        precision, prior, Sigma = self._integral.precision, self._prior, self._Sigma
        found = self.apart(total - cov[:, :size, :size].sum(axis=0))
        cross = np.zeros_like(found)
        cross[:, prior] = -E.T @ np.tensordot(cov[:, own, :size], self._X, [(0, 1)] * 2)
        cross[:, Sigma] = -E.T @ cov[:, :size, own.stop :].sum(axis=0)
        W, a = precision - cov[:, own, own], self._mean[:, own]
        found[prior, prior] += self._over_prior(W)
        if self._integral.population.order < 5:  # too few nodes for the posterior's fourth moments
            found[Sigma, Sigma] = self._of_Sigma(W)
            mixed = np.einsum("tab,bcm,tc->tam", W, self._generators, a)
        else:
            turned = np.einsum("ab,bcm->mac", precision, self._generators)
            square = cov[:, own, own].sum(axis=0) + a.T @ a - len(a) * precision / 2
            second = np.einsum("abm,nbc,ca->mn", self._generators, turned, square)
            found[Sigma, Sigma] = (second + second.T) / 2 - cov[:, own.stop :, own.stop :].sum(0)
            mixed = np.einsum("mac,tc->tam", turned, a) - cov[:, own, own.stop :]
        cross[prior, Sigma] += np.tensordot(self._X, mixed, [(0, 1)] * 2)
        return found + cross + cross.T

    def _over_prior(self, W: Floats) -> Floats:
        return np.tensordot(self._X, W @ self._X, [(0, 1)] * 2)

    def _of_Sigma(self, W: Floats) -> Floats:
        """Fisher's information on Sigma, from Gaussian estimates of u that have the precisions W."""
        turned = np.einsum("tab,bcm->tacm", W, self._generators)
        return np.einsum("tabm,tban->mn", turned, turned) / 2
