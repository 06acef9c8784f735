"""The means over the data of a diffusion and a noise that vary.

A profile is the exponential of a polynomial. Where points are few it can overshoot a hundredfold,
which costs the likelihood little but would swamp a plain mean. So each row's value is weighed by
its squared innovation: that has mean 1 where the profile is right, and undoes it where it is not.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.estimators.filter.iterate import Iterate
from langevinfit.inference.filtered import Filtered
from langevinfit.model.hermite import Hermite
from langevinfit.model.profile import Profile
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.chunks import added
from langevinfit.numerics.information import capped_inverse, covariance_root

_BLOCK = 4096  # rows


class Mean(NamedTuple):
    value: Floats  # (m,)
    slopes: Floats  # (m, parameters of the model)
    root: Floats  # (m, directions), of the covariance that it has beyond that of the parameters


def mean_D(iterate: Iterate) -> Mean:
    """Of the packed D."""
    diffusion, own = iterate.model.diffusion, iterate.parameters
    values, pick = own.values, own.selector(*diffusion.blocks())
    if isinstance(diffusion, Profile):

        def local(states: Floats) -> tuple[Floats, Floats]:
            D, slopes, _ = diffusion.over_steps(values, states)
            return symmetric.pack(D), slopes

        # Under noise a row tells less of its D than a squared step would, by this share.
        size = own["D"] @ own.selector("D")
        G = (iterate.last.equations if iterate.last else iterate.equations(own)).G
        share = 2 * size @ G @ size / iterate.data.tally.counted.sum()
        found = _realised(iterate, diffusion.features, local, pick)
        return found._replace(root=found.root / np.sqrt(min(share, 1.0)))
    D = values["D"]
    value, slopes = iterate.range.mean(D) if iterate.range else (D, np.eye(len(D)))
    return Mean(value, slopes @ pick, np.zeros((len(value), 0)))


def mean_scale(iterate: Iterate) -> Mean:
    """Of the factor that its profile puts on Lambda."""
    observation, own = iterate.model.observation, iterate.parameters
    if not observation.profile:
        return Mean(np.ones(1), np.zeros((1, len(own.vector))), np.zeros((1, 0)))

    def local(states: Floats) -> tuple[Floats, Floats]:
        scale = observation.scale(own.values, states)
        return scale[:1], scale[None, 1:]

    return _realised(iterate, observation.profile, local, own.selector("noise_profile"))


def _realised(
    iterate: Iterate,
    features: Hermite,
    local: Callable[[Floats], tuple[Floats, Floats]],
    pick: Floats,
) -> Mean:
    """`local(states)` gives values (m, points), and their slopes by the parameters in `pick`.

    The fit has already matched the squared innovations to the `features`. So only the part of the
    values that these do not span adds to the variance of the mean.
    """
    linear, count = iterate.lineariser(iterate.parameters.values), iterate.data.tally.counted_rows

    def sums(chunk: Chunk, own: Filtered) -> tuple[Floats, ...]:
        steps, counted, parts = linear(chunk, own), np.flatnonzero(chunk.counted_rows), []
        for rows in np.array_split(counted, len(counted) // _BLOCK + 1):
            states = steps.corrected(rows - 1)[1].mean[: len(features.mean)]
            size = np.sum(own.innovations[:, rows] ** 2, axis=0) / chunk.counted[:, rows].sum(0)
            values, slopes = local(states)
            X = np.vstack([np.ones(len(rows)), features(states), values])
            parts.append((slopes.sum(axis=-1), X @ X.T, values @ size, X * (size - 1) ** 2 @ X.T))
        return added(parts)

    slopes, gram, total, squares = iterate.data.chunks.total(sums, iterate.about.filtered)
    k = 1 + len(features)
    rest = np.hstack([-gram[k:, :k] @ capped_inverse(gram[:k, :k]), np.eye(len(slopes))])
    root = covariance_root(rest @ squares @ rest.T)
    return Mean(total / count, slopes @ pick / count, root / count)
