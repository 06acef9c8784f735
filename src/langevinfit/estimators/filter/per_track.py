"""Where the fit of a population starts, and the law of its tracks' first states."""

from dataclasses import replace
from typing import Any

import numpy as np

from langevinfit.checks import counted
from langevinfit.data.chunk import Chunk
from langevinfit.data.dataset import Dataset
from langevinfit.data.points import Points
from langevinfit.errors import InputError
from langevinfit.estimators.centring import offsets, own_axes
from langevinfit.estimators.filter.iterate import Iterate
from langevinfit.estimators.filter.starts import revise_initial_law
from langevinfit.estimators.problem import Estimate
from langevinfit.inference.filtered import Filtered, Gaussian
from langevinfit.inference.per_track import with_guesses
from langevinfit.inference.track_filter import own_parameters
from langevinfit.model.diffusion import FunctionDiffusion
from langevinfit.model.initial import InitialLaw
from langevinfit.model.population import (
    BLOCKS,
    MOST_PARAMETERS,
    Features,
    Population,
    first_frames,
    informative,
    members_of,
    middles,
)
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.chunks import Chunks
from langevinfit.numerics.information import capped_inverse
from langevinfit.numerics.statistics import SampleMoments
from langevinfit.terms.per_track import is_additive, is_location, movable_axes

_FIRST = 2.0  # the variance at the start, in units of that which one track leaves
_FEWEST = 3  # tracks
# Tracks for each feature of their starts. With fewer, the bias that the features take out is a
# small part of a standard error. The state itself matters most, and comes in first.
_PER_LINEAR, _PER_FURTHER = 5, 20


def with_population(iterate: Iterate) -> Iterate:
    """With the population that the problem's models ask for, if they do, at its starting values."""
    problem, model, data, before = (
        iterate.problem,
        iterate.model,
        iterate.data,
        iterate.model.population,
    )
    diffusion = problem.diffusion if iterate.range else None
    if diffusion and not model.tie:  # it is fitted alone first
        diffusion = replace(diffusion, shared=())
    asked = {rank: own.free for rank, own in enumerate((problem.force, diffusion), 1) if own}
    members, shared = members_of(problem.force, diffusion)
    indices = tuple(asked[rank].param_names.index(name) for rank, name in members)
    q, scaling = len(members) - shared, {name for _, name in members[len(members) - shared :]}
    if diffusion and diffusion.free.variables:  # a shared centre moves D along with the force
        scaling = {name for name in scaling if not movable_axes(diffusion.free, [name]).any()}
    locations = tuple(is_location(asked[r], key) and key not in scaling for r, key in members[:q])
    names = [name for (_, name), own in zip(members, locations, strict=False) if own]
    linear = bool(names) and not model.diffusion.varies and is_additive(problem.force.free, names)
    if not (members or before):
        return iterate
    if before and before.members == members and members[-1][0] == 1:  # the force's are as they were
        own = replace(before, indices=indices, linear=linear)
        return iterate.revised(model=replace(model, population=own))
    iterate = without_population(iterate)
    if not members:
        return iterate
    _check(data, q)
    (n, d), count = (data.layout.size, data.layout.dim), _count(data)
    features, middle = _features(data, count, linear and all(locations)), data.units.origin
    blank = np.zeros((q, d)), middle, np.zeros((n, q)), np.zeros(q)
    sizes = count, data.tally.counted_rows / count
    own = Population(members, indices, np.ones(q), features, *sizes, locations, linear, *blank)
    return _started(iterate, replace(own, shared=shared))


def without_population(iterate: Iterate) -> Iterate:
    """With every track at the mean. The filtered states stay as they are."""
    if not iterate.model.population:
        return iterate
    values = {key: own for key, own in iterate.values.items() if key not in BLOCKS}
    filtered = iterate.about.filtered.map(lambda own: own._replace(posteriors=None))
    about, model = iterate.about._replace(filtered=filtered), iterate.model
    return replace(iterate, values=values, about=about, model=replace(model, population=None))


def uncentred(iterate: Iterate) -> Iterate:
    """From a fit of the noise to `centred` tracks, back to the problem's own. The sample stays."""
    if not (axes := own_axes(iterate.problem)).any():
        return iterate

    def moved(chunk: Chunk, own: Filtered) -> Filtered:
        shift = np.pad(offsets(chunk, axes), [(0, len(own.state.mean) - len(axes)), (0, 0)])
        return own._replace(state=Gaussian(own.state.mean + shift, own.state.cov))

    data = iterate.data.revised(
        lambda own, given: replace(own, y=given.y), iterate.problem.data.chunks
    )
    about = iterate.about._replace(filtered=data.chunks.map(moved, iterate.about.filtered))
    return replace(iterate, data=data, about=about)


def with_fitted_population(iterate: Iterate, estimate: Estimate) -> Iterate:
    """On other tracks, with the estimate's population and its law of the first states."""
    if not (population := estimate.model.population):
        return iterate
    model = replace(iterate.model, population=population, initial=estimate.model.initial)
    return _guessing(
        iterate.revised({key: estimate.values[key] for key in population.blocks()}, model=model)
    )


def revise_starts(iterate: Iterate) -> Iterate:
    """Revise the law of the first states, which for a population moves with each track's values."""
    if not iterate.model.population:
        return revise_initial_law(iterate)

    def moments(own: Filtered) -> tuple[Floats, Floats]:
        assert own.posteriors is not None
        return own.posteriors.moments()

    return _with_first_states(iterate, iterate.about.filtered.map(moments))


def _check(data: Dataset, size: int) -> None:
    if size > MOST_PARAMETERS:
        raise InputError(
            f"{size} parameters differ by track, and the limit is {MOST_PARAMETERS}. Name fewer in "
            "per_track, or fit long tracks one by one."
        )
    if (count := _count(data)) < _FEWEST:
        raise InputError(
            f"A spread across tracks takes at least {_FEWEST} tracks with a step, and the data "
            f"have {counted(count, 'such track')}. Leave out per_track."
        )


def _count(data: Dataset) -> int:
    return int(data.chunks.total(lambda chunk: informative(chunk).sum()))


def _over_tracks(data: Dataset, rows: Any, *others: Any) -> SampleMoments:
    """The moments of `rows(chunk, *others)`, (tracks, columns), over the tracks with a step."""

    def moments(chunk: Chunk, *own: Any) -> SampleMoments:
        table = rows(chunk, *own)
        return SampleMoments.of(table[informative(chunk) & np.isfinite(table).all(axis=1)].T)

    return SampleMoments.joined(data.chunks.ask(moments, *others))


def _features(data: Dataset, count: int, additive: bool) -> Features:
    """As many as the tracks can afford. For an additive force the linear ones are all it takes."""
    first, n = _over_tracks(data, first_frames), data.layout.order * data.layout.dim
    width, unit = (
        np.sqrt(np.diag(first.squares) / max(first.size, 1)),
        np.append(data.units.state[:n], 1),
    )
    varies = width > 1e-6 * unit
    found = Features(first.mean, np.where(varies, width, unit), np.zeros(0), np.zeros(0))
    further = count >= _PER_FURTHER * (2 * n + 1) and not additive
    wanted = np.r_[[count >= _PER_LINEAR * n] * n, [further] * (n + 1), False] & np.tile(varies, 2)
    raw = _over_tracks(data, found.raw)
    sizes, axes = np.linalg.eigh((raw.squares / raw.size)[np.ix_(wanted, wanted)])
    kept = sizes > 1e-6
    mixing = np.eye(len(wanted))[:, wanted] @ (axes[:, kept] / np.sqrt(sizes[kept]))
    return replace(found, offset=raw.mean, mixing=mixing)


def _started(iterate: Iterate, population: Population) -> Iterate:
    """The spread starts at the error of one track; or, for a centre, at that of the tracks."""
    data, units, parameters = iterate.data, iterate.data.units, iterate.parameters
    rows, directions = own_parameters(iterate.model, parameters, population)
    points = iterate.about.sample  # of centred tracks, or else with their deviations
    by_force, by_diffusion = _responses(iterate, directions, points)
    information = np.nanmean(np.sum(by_force**2, axis=0), axis=-1)
    information += np.nanmean(np.sum(by_diffusion**2, axis=0), axis=-1)
    if not np.all(information > 0):
        name = population.members[int(np.argmin(information > 0))][1]
        raise InputError(
            f"The model does not respond to {name!r} at its starting values, so that cannot "
            "differ by track. Start elsewhere, or leave it out of per_track."
        )
    scale = (information * population.steps) ** -0.5
    guess = _guess(iterate, by_force, points)
    other = iterate.revised({"theta": 1.1 * parameters["theta"]})
    again = _guess(other, _responses(other, directions, points)[0], points)
    if not np.allclose(guess, again, rtol=1e-3, atol=0):
        features = population.features.mixing.shape[1]
        population = replace(population, anchor=np.zeros((len(scale), features)))
    middle = _over_tracks(data, middles).mean
    if not iterate.range:  # the force was started on tracks that were moved to the origin
        moved = parameters.at(parameters.vector + middle * units.length @ guess.T @ directions)
        iterate = iterate.revised({"theta": moved["theta"]})
    centre, place = rows @ iterate.parameters.vector, middle * units.length + units.origin
    population = replace(population, scale=scale, guess=guess, centre=centre, middle=place)

    def guessed(chunk: Chunk) -> tuple[Floats, Floats]:
        away = np.nan_to_num(middles(chunk) - middle) * units.length
        u = (population.centre + away @ guess.T) / scale
        return u, np.broadcast_to(np.eye(len(scale)) * guess.any(axis=1), (*u.shape, len(scale)))

    q, moments = population.size, data.chunks.map(guessed)
    B, rest = _regression(data, population, moments)
    rest += _FIRST * np.eye(q)
    covs = (symmetric.pack(rest[np.ix_(own, own)]) for own in population.kinds)
    values = dict(zip(BLOCKS, (B.ravel(), *covs), strict=False))
    iterate = iterate.revised(values, model=replace(iterate.model, population=population))
    iterate = _with_first_states(_guessing(iterate), moments)
    if iterate.range:  # the force has been fitted
        return iterate
    # Far from the solution, a correction to the first states would take up the force's errors.
    gaussian = replace(iterate.model.initial, degree=0)
    return iterate.revised(model=replace(iterate.model, initial=gaussian))


def _regression(
    data: Dataset, population: Population, moments: Chunks[tuple[Floats, Floats]]
) -> tuple[Floats, Floats]:
    """The slopes of the tracks' estimates of u on the features, and the covariance left over."""
    both = _over_tracks(data, lambda c, own: np.hstack([own[0], population.features(c)]), moments)
    q, cov = population.size, both.squares / both.size
    return cov[:q, q:], cov[:q, :q] - cov[:q, q:] @ cov[q:, :q]


def _guessing(iterate: Iterate) -> Iterate:
    about = with_guesses(iterate.model, iterate.parameters, iterate.data, iterate.about)
    return replace(iterate, about=about)


def _whitening(iterate: Iterate) -> Floats:
    """It takes a force to its effect on a usual step, in standard deviations of the kicks."""
    return np.linalg.inv(np.linalg.cholesky(2 * iterate.model.diffusion.typical(iterate.values)))


def _responses(iterate: Iterate, directions: Floats, points: Points) -> tuple[Floats, Floats]:
    """How each direction changes the force, and D, as (outputs, q, points). The sum of the squares
    is the information in one step."""
    model, parameters, whiten = iterate.model, iterate.parameters, _whitening(iterate)
    terms = model.drift.sensitivity(parameters["theta"], points)
    by_force = np.tensordot(whiten, directions[:, parameters.index("theta")] @ terms, 1)
    if not isinstance(model.diffusion, FunctionDiffusion):
        return by_force, 0 * by_force
    terms = model.diffusion.function.sensitivity(parameters["D"], points)
    root = np.linalg.cholesky(symmetric.metric(model.diffusion.scale)).T
    return by_force, np.tensordot(root, directions[:, parameters.index("D")] @ terms, 1)


def _guess(iterate: Iterate, by_force: Floats, points: Points) -> Floats:
    """The change of each track's parameters that moves its force by one unit along each axis."""
    force, units = iterate.problem.force, iterate.data.units
    if not force.per_track:
        return np.zeros((by_force.shape[1], units.dim))
    slopes = iterate.model.drift.at(iterate.values["theta"], points).jacobian[:, : units.dim]
    slopes = np.tensordot(_whitening(iterate), slopes, 1)
    X, Y = (np.nan_to_num(np.hstack(list(part))) for part in (by_force, slopes))
    found = -capped_inverse(X @ X.T) @ X @ Y.T * own_axes(iterate.problem)
    size = np.linalg.norm(X, axis=1)[:, None] * np.abs(found)
    return np.where(size > 1e-6 * np.linalg.norm(Y, axis=1), found, 0.0) / units.length


def _with_first_states(iterate: Iterate, moments: Chunks[tuple[Floats, Floats]]) -> Iterate:
    """With the regression of the first states on u, and the law of what that leaves of them.

    `moments` has the mean and the covariance of each track's u.
    """
    population, data, units = iterate.model.population, iterate.data, iterate.data.units
    assert population is not None
    q, n, scale = population.size, data.layout.size, population.scale
    both = _over_tracks(data, lambda c, own: np.hstack([own[0], first_frames(c)[:, :n]]), moments)
    V = data.chunks.total(lambda c, own: own[1][informative(c)].sum(axis=0), moments)
    V, cov = V / population.count, both.squares / max(both.size, 1)
    # A spread that the tracks barely resolve must not be made to explain where they start.
    ridge = np.eye(q) * np.sqrt(2 / population.count)
    of_force = np.array([rank == 1 for rank, _ in population.members[:q]])
    of_force &= population.features.mixing.size > 0
    inverse = np.linalg.inv((cov[:q, :q] + V + ridge)[np.ix_(of_force, of_force)])
    coupling, centre = np.zeros((n, q)), both.mean[:q]
    coupling[:, of_force] = cov[q:, :q][:, of_force] @ inverse
    C = coupling / units.state[:, None]

    def shift(chunk: Chunk, own: tuple[Floats, Floats]) -> Floats:
        return (C @ (own[0] - centre).T)[:, chunk.tracks.track]

    def moved(chunk: Chunk, own: tuple[Floats, Floats]) -> Chunk:
        return replace(chunk, y=chunk.y - shift(chunk, own)[: len(chunk.y)])

    def states(chunk: Chunk, own: tuple[Floats, Floats], found: Filtered) -> Filtered:
        return found._replace(state=Gaussian(found.state.mean - shift(chunk, own), found.state.cov))

    about = iterate.about._replace(
        filtered=data.chunks.map(states, moments, iterate.about.filtered)
    )
    law = revise_initial_law(
        replace(iterate, data=data.revised(moved, moments), about=about)
    ).model.initial
    population = replace(population, coupling=coupling / scale, centre=centre * scale)
    if population.anchor is not None:
        population = replace(population, anchor=_regression(data, population, moments)[0])
    law = replace(law, cov=law.cov + C @ V @ C.T)
    additive = population.anchor is not None or (population.linear and all(population.locations))
    if additive or law.degree == 2:
        # Second moments are all that such a force needs, and three nodes are then exact.
        law = law.quadratic()
    if data.layout.inertia and law.degree:
        rest = np.hstack([-coupling, np.eye(n)]) / units.state[:, None]
        law = _with_first_velocities(law, both.mean[q:] / units.state, rest @ cov @ rest.T)
    iterate = iterate.revised(model=replace(iterate.model, population=population, initial=law))
    return replace(iterate, about=iterate.about.resampled(data))


def _with_first_velocities(law: InitialLaw, mean: Floats, cov: Floats) -> InitialLaw:
    """With the velocities as the first two frames show them, in this `mean` and `cov` of the state.

    Tracks that drift apart make later velocities follow the positions, as first ones need not.
    """
    v, new = slice(len(law.noise), None), law.cov.copy()
    new[v, v] += symmetric.clip(cov[v, v] - 2 * law.noise - law.cov[v, v])
    return replace(law, mean=np.append(law.mean[: v.start], mean[v]), cov=new)
