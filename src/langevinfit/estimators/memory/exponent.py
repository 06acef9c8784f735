"""The exponent of a power law where the data are few, and its likelihood is no parabola.

It is then given by its posterior mean and deviation, under a flat prior from 0 to 2. The priors of
D and the noise are flat in the logarithm of their sum, and in the noise's share of that sum.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from langevinfit.data.chunk import Chunk
from langevinfit.estimators.filter.exposure import ExposureLikelihood
from langevinfit.estimators.filter.iterate import Iterate
from langevinfit.estimators.filter.summary import as_reported
from langevinfit.estimators.problem import Estimate
from langevinfit.inference.evaluate import evaluate, filtered_once
from langevinfit.inference.filtered import Filtered
from langevinfit.model.diffusion import Diffusion
from langevinfit.model.parameters import Values
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.information import covariance_root, inverse_root

_VAGUE = 0.05  # the standard error of an exponent, from which it is integrated
_EXPONENTS, _SHARES = 14, 6  # points of the grid
# Over the root of the number of values. Many short tracks leave a long but narrow ridge between the
# exponent and the noise, which a coarser grid would step across.
_COARSEST = 3.2


def averaged(fit: Iterate, found: Estimate) -> Estimate:
    """With the posterior moments in place of a vague estimate. The force is integrated out, since
    a fitted drift would else take up part of a persistent motion."""
    own, at = found.reported, fit.parameters
    vague = np.linalg.norm(found.root[own.index("memory")]) > _VAGUE
    if not (vague and scales_freely(fit)) or fit.model.observation.n_noises > 1:
        return found
    names, count = ("theta", "D", *_noise_blocks(fit), "exponent"), fit.data.tally.counted.sum()
    reach = _reach(float(at["exponent"][0]), found)
    if np.ptp(reach) / _EXPONENTS > _COARSEST / np.sqrt(count):
        return found
    used, theta, logs, means, covs = at.index(*names), at.index("theta"), [], [], []
    scaling = at.selector("D", *_noise_blocks(fit)).sum(axis=0)
    for values, prior in _grid(fit, reach):
        here = at.with_values(values)
        about, root, pull = (
            filtered_once(fit.model, here.values, fit.data, fit.about),
            np.eye(0),
            np.zeros(0),
        )
        if theta.size:  # its score holds only at about the right scale
            scale = fit.data.chunks.total(_sums, about.filtered)[0] / count
            here = here.at(here.vector * (1 + scaling * (scale - 1)))
            whole = evaluate(fit.model, here, fit.data, about)
            root = inverse_root(whole.information[0][np.ix_(theta, theta)])
            about, pull = whole.linearisation, root.T @ whole.score[0, theta]
        squares, rest = fit.data.chunks.total(_sums, about.filtered)[:2]
        squares, freedom = max(squares - pull @ pull, squares / 4), count - len(theta)
        logs.append(prior + rest + np.linalg.slogdet(root)[1] - freedom / 2 * np.log(squares))
        scale, mean, cov = squares / (freedom - 2), here.vector, np.zeros((len(scaling),) * 2)
        mean[theta] += root @ pull
        mean *= 1 + scaling * (scale - 1)
        cov[np.ix_(theta, theta)] = scale * root @ root.T
        means.append(mean)
        covs.append(cov + np.outer(scaling * mean, scaling * mean) * 2 / (freedom - 4))
    weights = softmax(logs)
    mean = weights @ means
    cov = np.tensordot(weights, covs, 1) + np.cov(np.transpose(means), aweights=weights, ddof=0)
    return _moved(
        fit,
        found,
        at.at(mean).values,
        np.eye(len(mean))[:, used] @ covariance_root(cov[np.ix_(used, used)]),
    )


def _moved(fit: Iterate, found: Estimate, values: Values, root: Floats) -> Estimate:
    """The estimate at other values, whose covariance has this root."""
    if fit.model.observation.fits_exposure:
        root = np.hstack([root, ExposureLikelihood.of(fit, fit.solved.at).root()])
    reported, slopes, _ = as_reported(fit.revised(values))
    scale = found.error_scale and float(np.sqrt(values["error_factor"][0]))
    return replace(found, values=values, reported=reported, root=slopes @ root, error_scale=scale)


def by_track(fit: Iterate) -> tuple[Floats, Floats]:
    """Each track's posterior mean and deviation, with a D and a noise of its own. The data are in
    one chunk, and the force is as it was fitted to all."""
    exponents, logs = [], []
    for values, prior in _grid(fit, (0.0, 2.0)):
        about = filtered_once(fit.model, {**fit.parameters.values, **values}, fit.data, fit.about)
        squares, rest, count = np.add.reduceat(
            _terms(fit.data.whole, about.filtered.whole), fit.data.whole.tracks.bounds[:-1], axis=1
        )
        exponents.append(values["exponent"][0])
        logs.append(prior + rest - count / 2 * np.log(np.maximum(squares, 1e-300)))
    weights, alpha = softmax(logs, axis=0), np.array(exponents)
    mean = alpha @ weights
    return mean, np.sqrt(alpha**2 @ weights - mean**2 + (2 / _EXPONENTS) ** 2 / 12)


def _reach(exponent: float, found: Estimate) -> tuple[float, float]:
    error = 6 * float(np.linalg.norm(found.root[found.reported.index("memory")]))
    return max(exponent - error, 0.0), min(exponent + error, 2.0)


def _grid(fit: Iterate, reach: tuple[float, float]) -> Iterator[tuple[Values, float]]:
    """Values at the midpoints of equal cells, each with the logarithm of its prior weight."""
    at, noise = fit.parameters, _noise_blocks(fit)
    D = fit.model.diffusion.typical(at.values)
    unit = np.trace(np.linalg.solve(D, np.diag(fit.data.tally.mean_variances))) / len(D)
    shape = {"Lambda": symmetric.pack(D), "error_factor": np.ones(1) / (unit or 1.0)}
    # The cells are equal in the share's root, as a faint noise can be well determined.
    roots = (np.arange(_SHARES) + 0.5) / _SHARES if noise else np.zeros(1)
    for exponent in reach[0] + np.ptp(reach) * (np.arange(_EXPONENTS) + 0.5) / _EXPONENTS:
        for root in roots:
            own = {
                key: np.resize(shape[key], len(at[key])) * root**2 / (1 - root**2) for key in noise
            }
            yield own | {"exponent": np.array([exponent])}, float(np.log(root or 1.0))


def _noise_blocks(fit: Iterate) -> list[str]:
    return [key for key in ("Lambda", "error_factor") if fit.parameters.is_free(key)]


def scales_freely(fit: Iterate) -> bool:
    """Whether the covariance of all the data can be multiplied by any number."""
    plain = type(fit.model.diffusion) is Diffusion and not (
        fit.model.population or fit.model.has_states
    )
    return (
        plain
        and fit.parameters.is_free("D")
        and bool(_noise_blocks(fit) or not fit.mean_noise.any())
    )


def _terms(chunk: Chunk, own: Filtered) -> Floats:
    """By row: the squared innovations, the rest of the log-likelihood, and the values counted."""
    squares = np.sum(own.innovations**2, axis=0)
    return np.array([squares, own.log_density + squares / 2, chunk.counted.sum(axis=0)])


def _sums(chunk: Chunk, own: Filtered) -> Floats:
    return _terms(chunk, own).sum(axis=1)
