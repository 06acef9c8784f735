"""What is reported of a population: each parameter's spread, and errors that allow for it."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtri, stdtrit

from langevinfit.data.chunk import Chunk
from langevinfit.data.points import Points
from langevinfit.estimators.filter.iterate import Iterate
from langevinfit.inference.filtered import Filtered
from langevinfit.inference.track_filter import own_parameters
from langevinfit.model.parameters import Parameters
from langevinfit.model.population import (
    BLOCKS,
    ENOUGH_TRACKS,
    Population,
    gauss_hermite,
    informative,
)
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.information import covariance_root

_POINTS = 200  # over which a D that differs by track is averaged
_NUDGE = 1e-4  # of a standard error
_ROUNDING = 1e-12  # a correlation that keeping D positive may leave where the model has none


def spread_names(population: Population) -> tuple[str, ...]:
    """As `derive` knows them. Where both parts have one name, the diffusion's starts with "D."."""
    members = population.members[: population.size]
    return tuple(
        f"spread_{'D.' * (rank == 2 and (1, key) in members)}{key}" for rank, key in members
    )


def with_spreads(
    iterate: Iterate, root: Floats, reported: Parameters, slopes: Floats, beyond: Floats
) -> tuple[Parameters, Floats, Floats, tuple[str, ...]]:
    """What is reported, its `slopes` by the parameters, and the root of its covariance `beyond`
    theirs, which have this `root`; each with the spreads added. Last come their names."""
    if not (population := iterate.model.population):
        return reported, slopes, beyond, ()
    own, q, count = iterate.parameters, population.size, population.count
    law, directions = population.prior(own), own_parameters(iterate.model, own, population)[1]
    # Maximum likelihood takes the mean as known, which leaves the variance short by one track.
    B, cov, unbiased = law.B, law.covariance, count / (count - 1) * population.scale**2
    variance, by_variance = _with_slopes(
        lambda at: unbiased * np.diag(population.prior(at).covariance), own, root
    )
    variance = np.maximum(variance, 0.0)

    # The fit is conditional on how the tracks start, and other tracks would start otherwise.
    def products(chunk: Chunk) -> Floats:
        u = population.features(chunk)[informative(chunk)] @ B.T
        both = np.hstack([u, u**2 - np.sum(B**2, axis=1)])
        return both.T @ both

    sampling = iterate.data.chunks.total(products) / count**2
    gaussian, trust = 2 * (B @ B.T) ** 2 / (count - 1), count / (count + ENOUGH_TRACKS)
    sampling = block_diag(sampling[:q, :q], trust * sampling[q:, q:] + (1 - trust) * gaussian)
    # With few tracks the mean follows Student's law, and its error is widened to match that.
    student = (stdtrit(count - 1, 0.975) / ndtri(0.975)) ** 2 * count / (count - 1)
    sampling[:q, :q] += (student - 1) * cov / count
    of_mean, of_variance = np.split(covariance_root(sampling), 2)
    of_variance = unbiased[:, None] * of_variance
    if population.members[-1][0] == 2:
        modelled, by_D = _with_slopes(partial(_mean_D, iterate, population), own, root)
        D, scatter = _realised_D(iterate, population)
        size = np.linalg.inv(symmetric.unpack(D))
        by_D /= np.vdot(size, symmetric.unpack(modelled)) / len(size)
        known = np.sum((np.tensordot(size, symmetric.unpack(by_D @ root)) / len(size)) ** 2)
        extra = np.sqrt(max(scatter - known, 0.0)) * D @ reported.selector("D")
        slopes[reported.index("D")], beyond = by_D, np.column_stack([beyond, extra])
        reported = reported.with_values({"D": D})
    further = np.hstack([beyond, slopes @ directions.T @ of_mean])

    # The square root has no slope at zero, so its secant over one standard error stands in.
    error = np.linalg.norm(np.hstack([by_variance @ root, of_variance]), axis=1)
    secant = 1 / (np.sqrt(variance) + np.sqrt(variance + error))[:, None]
    named = np.pad(secant * of_variance, [(0, 0), (beyond.shape[1], 0)])
    reported = Parameters.of(**reported.values, named=np.sqrt(variance))
    slopes = np.vstack([slopes, secant * by_variance])
    return reported, slopes, np.vstack([further, named]), spread_names(population)


def _realised_D(iterate: Iterate, population: Population) -> tuple[Floats, float]:
    """The posterior mean of the packed D over the steps; and its relative variance from which
    tracks happened to be recorded.

    The mean of the fitted population lends it its error, but is not reported: that of exp(g) lies
    in a tail where there may be no track at all.
    """
    diffusion, values, d = (
        iterate.model.diffusion,
        iterate.parameters.values,
        iterate.data.layout.dim,
    )
    mean = (
        own_parameters(iterate.model, iterate.parameters, population)[0] @ iterate.parameters.vector
    )
    whiten = np.linalg.inv(diffusion.typical(values)) / d

    def sums(chunk: Chunk, own: Filtered) -> tuple[Floats, Floats]:
        assert own.posteriors is not None
        states, covariates = own.points(chunk, chunk.counted_rows)
        track, count = chunk.tracks.track[covariates.rows], chunk.tracks.n_tracks
        total, squares, steps = np.zeros((d, d)), np.zeros((2, 2)), np.bincount(track, None, count)
        for u, weights in zip(own.posteriors.nodes, own.posteriors.weights, strict=True):
            given = covariates._replace(deviations=population.deviations((u - mean)[track]))
            D = diffusion.at(values, Points(states, given))
            both = np.array([np.bincount(track, np.tensordot(whiten, D), count), steps])
            total, squares = total + D @ weights[track], squares + both * weights @ both.T
        return total, squares

    total, squares = iterate.data.chunks.total(sums, iterate.about.filtered)
    total[np.abs(total) < _ROUNDING * np.sqrt(np.outer(*[np.diag(total)] * 2))] = 0.0
    rows = iterate.data.tally.counted_rows
    contrast = np.array([1 / np.vdot(whiten, total), -1 / rows])
    return symmetric.pack(total / rows), float(contrast @ squares @ contrast)


def _mean_D(iterate: Iterate, population: Population, parameters: Parameters) -> Floats:
    """The packed D, averaged over the population and over the states."""
    diffusion, sample = iterate.model.diffusion, iterate.about.sample
    members = [j for j, (rank, _) in enumerate(population.members) if rank == 2]
    own = [population.entries[j] for j in members]
    nodes, weights = gauss_hermite(9 if len(own) < 3 else 3, len(own))
    size, order = min(sample.size, _POINTS), np.argsort(np.linalg.norm(sample.states, axis=0))
    rows = order[(np.arange(size) * 2 + 1) * sample.size // (2 * size)]
    states, covariates = sample.at(np.tile(rows, len(nodes)))
    sizes, axes = np.linalg.eigh(population.prior(parameters).covariance[np.ix_(own, own)])
    away = nodes @ (axes * np.sqrt(np.abs(sizes))) @ axes.T * population.scale[own]
    names = [population.covariates[j] for j in members]
    deviations = dict(zip(names, np.repeat(away.T, size, axis=1), strict=True))
    D = diffusion.at(parameters.values, Points(states, covariates._replace(deviations=deviations)))
    return symmetric.pack(D @ np.repeat(weights / size, size))


def _with_slopes(
    function: Callable[[Parameters], Floats], parameters: Parameters, root: Floats
) -> tuple[Floats, Floats]:
    """A function of the population and of D; and its derivatives, by small steps upwards."""
    value, unit = function(parameters), np.eye(len(root))
    slopes = np.zeros((len(value), len(root)))
    for j in parameters.index("D", *BLOCKS):
        if step := _NUDGE * np.linalg.norm(root[j]):
            slopes[:, j] = (
                function(parameters.at(parameters.vector + step * unit[j])) - value
            ) / step
    return value, slopes
