"""The restricted likelihood: that of the motion, with the measurement's offsets integrated out.

It is the likelihood at the offsets' best values, less half the log determinant of their
information A. The derivative of that term has two parts. Each innovation has lost the share h of
its variance, its leverage, which the filter allows for as it sums its scores. The remainder is zero
if all tracks are alike, and is taken by finite differences.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from langevinfit.data.chunk import Chunk, Leverage
from langevinfit.data.dataset import Dataset
from langevinfit.data.offsets import Offset, drift_of
from langevinfit.inference.evaluate import Evaluation, lineariser, wanted
from langevinfit.inference.filtered import Filtered, Linearisation
from langevinfit.inference.linearised import Linearised
from langevinfit.inference.offsets.confounding import NO_SLOPE, Confounding
from langevinfit.inference.offsets.posterior import Posterior, Whitened
from langevinfit.inference.offsets.whitening import Whitening
from langevinfit.model.parameters import Parameters, Values
from langevinfit.model.population import BLOCKS
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.chunks import Chunks
from langevinfit.numerics.information import inverse_root

Run = Callable[[StateSpaceModel, Parameters, Dataset, Linearisation], Evaluation]

# These nuisance blocks go without the remainder.
_ROUGH = ("initial_mean", "initial_cov", "profile", "noise_profile", "exposure", *BLOCKS)
_NUDGE = 1e-3  # standard errors
# The remainder is kept until a move in standard errors, times the mean leverage, exceeds this.
_STALE = 0.05
_NEGLIGIBLE = 0.05  # standard errors, that the whole correction must reach to have a remainder


class Remainder(NamedTuple):
    """Of the score, and where it was taken."""

    score: Values
    model: StateSpaceModel
    at: Parameters

    def holds(self, model: StateSpaceModel, at: Parameters, precision: Floats) -> bool:
        """Whether it will do for this model at these parameters, whose distance has this metric."""
        now, before = (
            [(key, len(own[key])) for key in own.blocks if own.is_free(key) and key not in _ROUGH]
            for own in (at, self.at)
        )
        alike = model.drift is self.model.drift and model.diffusion is self.model.diffusion
        if not alike or now != before or model.observation is not self.model.observation:
            return False
        move = at.vector - at.with_values({key: self.at[key] for key, _ in now}).vector
        return bool(move @ precision @ move < _STALE**2)


class Restriction(NamedTuple):
    """What an evaluation found out about the offsets."""

    data: Dataset  # with their best values subtracted, and each row's leverage
    lost: Floats  # (d,), how many values of each coordinate they take up
    held: Floats  # (theta, directions) that they imitate, each one standard error long
    remainder: Remainder


def restricted(
    run: Run,
    model: StateSpaceModel,
    parameters: Parameters,
    data: Dataset,
    about: Linearisation,
    earlier: Restriction | None = None,
) -> Evaluation:
    """As `run`, which is `evaluate` or the like, with the offsets of the data integrated out.

    Several offsets are solved for in turn, each from the values that the data have. An `earlier`
    restriction may save working out the remainder again.
    """
    linear = lineariser(model, parameters.values, data, about.least_rate)
    fits_force = bool(wanted(parameters))
    posteriors, whitened = solved(data, linear, about.filtered, fits_force)
    confounded = Confounding.of(
        model, parameters["theta"], about.sample, data, posteriors, whitened
    )
    offsets = tuple(own.with_errors(confounded.root) for own in posteriors)
    bands = [own.covariance for own in posteriors]

    def with_leverage(chunk: Chunk, own: Whitened) -> Chunk:
        shares = np.clip(_leverage(chunk, own.whitening, offsets, bands).T, 0.0, 1.0)
        variance = np.exp(_log_variances(chunk, own.whitening).sum(axis=0))
        return replace(chunk, leverage=Leverage(shares, variance))

    data = data.less(offsets).revised(with_leverage, whitened)
    found = run(model, parameters, data, about)
    lost = np.sum([own.lost for own in posteriors], axis=0)
    remainder, G = earlier and earlier.remainder, found.information[0]
    share = lost.sum() / data.tally.counted.sum()
    if not (remainder and remainder.holds(model, parameters, G * share**2)):
        remainder = Remainder({}, model, parameters)
        if share * lost.sum() / 2 > _NEGLIGIBLE**2:
            score = _remainder(model, parameters, data, about, bands, G)
            remainder = remainder._replace(score=parameters.at(score).values)
    added = parameters.at(0 * parameters.vector).with_values(remainder.score).vector
    found = found._replace(
        log_likelihood=found.log_likelihood + sum(own.log_factor for own in posteriors),
        score=found.score + added,
        linearisation=_refilled(found.linearisation, data),
        restriction=Restriction(data, lost, confounded.held, remainder),
    )
    return confounded.profiled(found, parameters) if fits_force else found


def solved(
    data: Dataset,
    linear: Callable[[Chunk, Filtered], Linearised],
    about: Chunks[Filtered],
    slopes: bool = False,
) -> tuple[list[Posterior], Chunks[Whitened]]:
    """The posterior of each offset, and the innovations that are left at their means."""
    whitened = data.bulky.map(lambda *own: Whitened(*Whitening.of(linear(*own), slopes)), about)
    posteriors = []
    for offset in data.offsets:
        posteriors.append(Posterior.of(offset, data, whitened))
        steps = [replace(offset, values=posteriors[-1].step)] * len(data.chunks)
        whitened = data.bulky.map(_less, whitened, steps)
    return posteriors, whitened


def _less(chunk: Chunk, own: Whitened, offset: Offset) -> Whitened:
    e = own.e.copy()
    e[..., 0] -= own.whitening(offset.at(chunk).T)
    return own._replace(e=e)


def _leverage(
    chunk: Chunk, whitening: Whitening, offsets: Sequence[Offset], bands: Sequence[Floats]
) -> Floats:
    each = zip(offsets, bands, strict=True)
    return np.sum([whitening.leverage(own.design(chunk), band) for own, band in each], axis=0)


def _log_variances(chunk: Chunk, whitening: Whitening) -> Floats:
    """Of 2 pi times that of each counted value, (d, rows); zero for the others."""
    scales = np.diagonal(whitening.L, axis1=1, axis2=2).T / np.sqrt(2 * np.pi)
    return -2 * np.log(np.where(chunk.counted, scales, 1.0))


def _remainder(
    model: StateSpaceModel,
    parameters: Parameters,
    data: Dataset,
    about: Linearisation,
    bands: Sequence[Floats],
    information: Floats,
) -> Floats:
    """-tr(A^-1 dA) / 2, less the sum of h d(log variance) / 2 that the filter has added."""
    offsets = data.offsets

    def trace(vector: Floats) -> float:
        linear = lineariser(model, parameters.at(vector).values, data, about.least_rate)

        def of_chunk(chunk: Chunk, own: Filtered) -> float:
            whitening = Whitening.of(linear(chunk, own))[0]
            assert chunk.leverage
            summed = _leverage(chunk, whitening, offsets, bands).sum()
            return float(summed + np.sum(chunk.leverage.shares * _log_variances(chunk, whitening)))

        return data.chunks.total(of_chunk, about.filtered)

    # Theta acts through the mean of dF/dz, as it does in the filter's own covariances.
    free, vector = parameters.holding("theta", *_ROUGH).free, parameters.vector
    gradients = np.eye(len(vector))[free & (np.diag(information) > 0)]
    ways = gradients.T / np.sqrt(gradients @ np.diag(information))
    duals = gradients * np.sqrt(gradients @ np.diag(information))[:, None]
    if parameters.is_free("theta"):
        pick = parameters.selector("theta")
        root = inverse_root(pick @ information @ pick.T)
        slopes = model.mean_slopes(parameters["theta"], about.sample) @ root
        _, sizes, axes = np.linalg.svd(slopes, full_matrices=False)
        axes = axes[sizes > NO_SLOPE * sizes.max()]
        ways = np.hstack([ways, pick.T @ root @ axes.T])
        duals = np.vstack([duals, axes @ np.linalg.inv(root) @ pick])
    base = trace(vector) if len(duals) else 0.0
    changes = [(base - trace(vector + _NUDGE * way)) / (2 * _NUDGE) for way in ways.T]
    return np.nan_to_num(changes) @ duals


def _refilled(found: Linearisation, data: Dataset) -> Linearisation:
    """With seeded noise in the innovations in place of what a drift took from them, so that the
    rules which test their size can take it to be one. Simultaneous rows share that noise."""
    if (drift := drift_of(data.offsets)) is None:
        return found
    noise = replace(drift, values=np.random.default_rng(0).standard_normal(drift.values.shape))

    def refilled(chunk: Chunk, own: Filtered) -> Filtered:
        assert chunk.leverage
        added = np.sqrt(chunk.leverage.shares) * noise.at(chunk)
        return own._replace(innovations=own.innovations + added)

    return found._replace(filtered=data.bulky.map(refilled, found.filtered))
