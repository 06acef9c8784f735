"""Estimating the law of the segments' first states."""

from dataclasses import replace
from math import comb

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.dataset import Dataset
from langevinfit.data.steps import own_steps
from langevinfit.estimators.filter.iterate import Iterate
from langevinfit.estimators.problem import Estimate
from langevinfit.inference.filtered import Filtered
from langevinfit.model.anchor import Anchor
from langevinfit.model.initial import InitialLaw
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.statistics import SampleMoments

# With fewer segments the bias is a small part of a standard error, and cannot be measured.
MANY_SEGMENTS = 20
_MAX_FUNCTIONS = 100
_BROAD = 1e4  # times the variance of a step


def broad_law(data: Dataset, Lambda: Floats) -> InitialLaw:
    """Twice as wide as the raw data, for the first pass."""
    stride = data.stride()

    def sums(chunk: Chunk, centre: Floats | float = 0.0) -> tuple[Floats, ...]:
        parts = [chunk.observed]
        if chunk.units.layout.inertia:
            steps, spans = own_steps(chunk.observed, chunk.dt)
            parts.append(steps / np.maximum(spans, chunk.usual_dt))
        rows = chunk.one_in(stride, np.ones(len(chunk), bool))
        states = np.concatenate([part.take(rows, axis=1) for part in parts]) - centre
        states[unknown := np.isnan(states)] = 0.0
        return np.sum(~unknown, axis=1), states.sum(axis=1), states @ states.T

    counts, total, _ = data.chunks.total(sums)
    mean, pairs = total / counts, np.sqrt(np.outer(counts, counts))
    cov = data.chunks.total(lambda chunk: sums(chunk, mean[:, None])[2]) / pairs
    hidden = len(data.layout.hidden)
    whole = np.eye(len(cov) + hidden)
    whole[: len(cov), : len(cov)] = cov + 1e-9 * np.diag(np.diag(cov))
    return InitialLaw(np.append(mean, np.zeros(hidden)), 4 * whole, Lambda)


def revise_initial_law(iterate: Iterate) -> Iterate:
    """Take it from the filtered states and the first points, with a correction if they are many."""
    (mean, cov), Lambda = _motion(iterate), iterate.mean_noise
    d, degree, centre = len(Lambda), 0, mean[: len(Lambda), None]

    def first_points(chunk: Chunk) -> SampleMoments:
        rows = chunk.starts
        return SampleMoments.of(np.where(chunk.seen[:, rows], chunk.y[:, rows], centre))

    first = SampleMoments.joined(iterate.data.chunks.ask(first_points))
    away = first.mean - mean[:d]
    if first.size < MANY_SEGMENTS:
        cov[:d, :d] += (first.squares + first.size * np.outer(away, away)) / max(first.size, 1)
    else:
        # Positions start as they were seen to; velocities follow them as they do elsewhere.
        # Tracks may all leave one point, so a little width is kept whatever the subtraction gives.
        root = np.linalg.cholesky(Lambda + 1e-6 * cov[:d, :d])
        seen = np.linalg.solve(root, np.linalg.solve(root, first.cov).T)
        width = root @ symmetric.clip(seen - np.eye(d), 0.05) @ root.T
        follow = np.linalg.solve(cov[:d, :d], cov[:d]).T
        mean, cov = mean + follow @ away, cov + follow @ (width - cov[:d, :d]) @ follow.T
        degree = max(k for k in (1, 2, 3, 4) if k == 1 or comb(len(mean) + k, k) <= _MAX_FUNCTIONS)
    law = InitialLaw(mean, cov, Lambda, degree, iterate.data.layout.inertia)
    model, theta = replace(iterate.model, initial=law), iterate.parameters["theta"]
    if (hidden := len(model.layout.hidden)) and theta.size:
        model = replace(model, anchor=Anchor.of(model.drift, theta, iterate.about.sample, hidden))
    return iterate.revised(model=model)


def gaussian_law(law: InitialLaw, fitted: Estimate) -> InitialLaw:
    """A Gaussian. Where the force does not depend on the position it is broad, since tracks may
    have been moved to one origin."""
    model, cov, d = fitted.model, law.cov.copy(), len(fitted.Lambda)
    if not model.jacobians(fitted.theta, fitted.sample)[model.layout.forced, :d].any():
        cov[:d, :d] += _BROAD * step_covariance(model, fitted.D, fitted.Lambda)
    return replace(law, cov=cov, degree=0)


def step_covariance(model: StateSpaceModel, D: Floats, Lambda: Floats) -> Floats:
    """Of the random part of a usual step, as it is measured."""
    return model.layout.free_noise(D)[: len(Lambda), : len(Lambda)] + 2 * Lambda


def _motion(iterate: Iterate) -> tuple[Floats, Floats]:
    """The mean and covariance of the filtered states, where the prior has had most time to fade."""
    many, stride = iterate.data.tally.segments >= MANY_SEGMENTS, iterate.data.stride()

    def sums(chunk: Chunk, own: Filtered) -> tuple[SampleMoments, Floats]:
        used = chunk.counted_rows
        used = used & (chunk.since_start >= chunk.until_end) if many else used
        mean, cov = own.state.at(chunk.one_in(stride, used))
        return SampleMoments.of(mean), cov.sum(axis=-1)

    moments, covs = zip(*iterate.data.chunks.ask(sums, iterate.about.filtered), strict=True)
    states = SampleMoments.joined(moments)
    return states.mean, states.cov + sum(covs) / states.size
