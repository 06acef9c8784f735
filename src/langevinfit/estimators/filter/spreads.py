"""What is reported of a population: each parameter's spread, and errors that allow for it."""

import numpy as np
from scipy.special import ndtri, stdtrit

from langevinfit.data.chunk import Chunk
from langevinfit.estimators.filter.iterate import Iterate
from langevinfit.inference.track_filter import own_parameters
from langevinfit.model.diffusion import FunctionDiffusion
from langevinfit.model.parameters import Parameters
from langevinfit.model.population import Population, informative
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.information import covariance_root

_POINTS = 200  # over which a D that differs by track is averaged
_NUDGE = 1e-4  # of a standard error


def spread_names(population: Population) -> tuple[str, ...]:
    """As `derive` knows them. Where both parts have one name, the diffusion's starts with "D."."""
    members = population.members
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
    B, directions = population.slopes(own.values), own_parameters(iterate.model, own, population)[1]
    by_slopes = 2 * np.einsum(
        "af,afp->ap", B, own.selector("track_slopes").reshape(*B.shape, len(root))
    )
    by_variance = by_slopes + np.diagonal(symmetric.unpack(own.selector("track_cov"))).T
    # Maximum likelihood takes the mean as known, which leaves the variance short by one track.
    unbiased = count / (count - 1) * population.scale**2
    cov = population.covariance(own.values)
    variance, by_variance = unbiased * np.maximum(np.diag(cov), 0), unbiased[:, None] * by_variance

    # The fit is conditional on how the tracks start, and other tracks would start otherwise.
    def products(chunk: Chunk) -> Floats:
        u = population.features(chunk)[informative(chunk)] @ B.T
        both = np.hstack([u, u**2 - np.sum(B**2, axis=1)])
        return both.T @ both

    sampling = iterate.data.chunks.total(products) / count**2
    # With few tracks the mean follows Student's law, and its error is widened to match that.
    student = (stdtrit(count - 1, 0.975) / ndtri(0.975)) ** 2 * count / (count - 1)
    sampling[:q, :q] += (student - 1) * cov / count
    of_mean, of_variance = np.split(covariance_root(sampling), 2)
    of_variance = unbiased[:, None] * of_variance
    if isinstance(iterate.model.diffusion, FunctionDiffusion) and population.members[-1][0] == 2:
        D, slopes[reported.index("D")] = _mean_D(iterate, population, root)
        reported = reported.with_values({"D": D})
    further = np.hstack([beyond, slopes @ directions.T @ of_mean])

    # The square root has no slope at zero, so its secant over one standard error stands in.
    error = np.linalg.norm(np.hstack([by_variance @ root, of_variance]), axis=1)
    secant = 1 / (np.sqrt(variance) + np.sqrt(variance + error))[:, None]
    named = np.pad(secant * of_variance, [(0, 0), (beyond.shape[1], 0)])
    reported = Parameters.of(**reported.values, named=np.sqrt(variance))
    slopes = np.vstack([slopes, secant * by_variance])
    return reported, slopes, np.vstack([further, named]), spread_names(population)


def _mean_D(iterate: Iterate, population: Population, root: Floats) -> tuple[Floats, Floats]:
    """The packed D averaged over the population and the states, and its derivatives."""
    own, diffusion, sample = iterate.parameters, iterate.model.diffusion, iterate.about.sample
    (nodes, weights), size = population.rule, min(sample.size, _POINTS if diffusion.varies else 1)
    order = np.argsort(np.linalg.norm(sample.states, axis=0))
    points = sample.at(
        np.tile(order[(np.arange(size) * 2 + 1) * sample.size // (2 * size)], len(nodes))
    )

    def mean(vector: Floats) -> Floats:
        values = own.at(vector).values
        sizes, axes = np.linalg.eigh(population.covariance(values))
        away = nodes @ (axes * np.sqrt(np.abs(sizes))) @ axes.T * population.scale
        deviations = dict(zip(population.covariates, np.repeat(away.T, size, axis=1), strict=True))
        at = points._replace(covariates=points.covariates._replace(deviations=deviations))
        return symmetric.pack(diffusion.at(values, at) @ np.repeat(weights / size, size))

    value, slopes = mean(own.vector), np.zeros((symmetric.count(diffusion.dim), len(root)))
    for j in own.index("D", "track_slopes", "track_cov"):
        if step := _NUDGE * np.linalg.norm(root[j]):
            slopes[:, j] = (mean(own.vector + step * np.eye(len(root))[j]) - value) / step
    return value, slopes
