"""Where a Gaussian no longer describes the state: the skew from a curved force, and from D.

A varying D also skews the state, with a third cumulant k(s) = G s^2 / 2, where G sums 4 D_ab,l D_lj
over the three places of j. A curved force F turns that into variance, at the rate F_i,ab k_abj / 2
plus its transpose, and into a mean force F_i,abc k_abc / 6. The filter leaves both out, so the
fitted D and force take them up.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.points import Points
from langevinfit.estimators.filter.iterate import Iterate
from langevinfit.inference.filtered import Filtered
from langevinfit.model.diffusion import FunctionDiffusion
from langevinfit.model.parameters import Values
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics import symmetric
from langevinfit.numerics.algebra import per_point, product, sandwich, transpose
from langevinfit.numerics.arrays import Floats, Mask
from langevinfit.numerics.information import capped_inverse
from langevinfit.numerics.solver import Diverged

_MOST_COMPONENTS = 8  # of the state; the cost grows as their fourth power
_REMAINDER = 0.3  # of the correction for curvature: 0.1 to 0.4 of it was left in simulations
_NUDGE = 1e-2  # of a random step
_SLIGHT = 1e-2  # of the error that a parameter would have if the others were known
# The whole bias, over its leading term: up to so much in simulations, for the force and for D.
_OF_FORCE, _OF_D = 4.0, 3.0
# A direction is probed if the prior gives it this share of its information.
_HELD, _MOST_PROBED, _FLATTEST = 0.1, 12, 0.25  # the last is a slope, over that expected
_MOST = 0.5  # of the variance of a row's step; past that, a leading term says little


def revise_closure(iterate: Iterate) -> Iterate | None:
    """Follow the skew from the force's curvature, if the bias without it would show.

    What counts is the variance that the curvature adds to a step through the filter's uncertainty,
    tr(F'' P F'' S) with S the predicted covariance, over that of the kicks. The bias in standard
    errors was about a third of that times the root of the number of rows, in simulations.
    """
    model, data, values = iterate.model, iterate.data, iterate.parameters.values
    plain = not model.drift.curved or data.geometry or iterate.problem.force.flexible
    if plain or model.bends or model.layout.size > _MOST_COMPONENTS:
        return None

    def summed(chunk: Chunk, own: Filtered) -> Floats:
        return own.state.cov @ chunk.counted_rows

    count, D = data.tally.counted_rows, model.diffusion.typical(values)
    n = model.layout.size
    P = data.chunks.total(summed, iterate.about.filtered)[:n, :n] / count
    S, (states, covariates) = P + model.layout.free_noise(D), iterate.about.sample
    H = model.drift.hessians(values["theta"])(states, per_point(S, states.shape[1]), covariates)
    H = np.nan_to_num(np.linalg.inv(np.linalg.cholesky(2 * D)) @ H)
    share = np.vdot(np.tensordot(P, H, 1), np.tensordot(S, H, 1).swapaxes(0, 1)) / states.shape[1]
    if share * np.sqrt(count) < 1:
        return None
    return iterate.revised(model=replace(model, bends=True))


def taken_up(iterate: Iterate) -> tuple[Floats, Floats, Floats]:
    """The mean over the rows of what a packed profile has taken up; the noise that is `traded` for
    that; and the packed D where the noise shows, which is mostly where D is small."""
    model, values, noise = iterate.model, iterate.parameters.values, iterate.mean_noise

    def summed(chunk: Chunk, own: Filtered) -> Floats:
        leaves = np.append(chunk.counted_rows[1:], False)
        every, steps = own.points(chunk, leaves), chunk.dt[chunk.counted_rows]
        total = np.zeros((4, len(values["D"])))
        for block in every.blocks(len(values["profile"])):
            t, skewing = steps[block], _Skewing(model, values, every.at(block))
            excess = skewing.excess(t)
            total[:3] += [symmetric.pack(excess.sum(axis=-1)), *skewing.traded(excess, t, noise)]
            total[3] -= skewing.traded(skewing.D / t, t, noise)[0]
        return total

    total = iterate.data.chunks.total(summed, iterate.about.filtered)
    return total[0] / iterate.data.tally.counted_rows, total[1] / total[2], total[3] / total[2]


def biases(iterate: Iterate) -> Iterator[Values]:
    """Changes of the parameters that what the filter leaves out may come to, each on its own."""
    model, values, sample = iterate.model, iterate.parameters.values, iterate.about.sample
    if model.bends:
        yield _remainder(iterate)
    if iterate.problem.rough and np.ndim(iterate.curvature):
        yield from _flat_directions(iterate)
    flexible = iterate.problem.force.flexible or iterate.data.geometry
    if flexible or not (model.diffusion.varies and model.drift.curved):
        return
    skewing = _Skewing(model, values, sample)
    whiten = np.linalg.inv(np.linalg.cholesky(skewing.D.T)).transpose(1, 2, 0)
    if iterate.parameters.is_free("theta"):
        terms = product(whiten, model.drift.sensitivity(values["theta"], sample))
        force = product(whiten, skewing.force())
        force /= np.sqrt(np.maximum(np.sum(force**2, axis=0) / (2 * _MOST), 1.0))
        yield {"theta": _OF_FORCE * _regressed(terms, force)}
    if isinstance(model.diffusion, FunctionDiffusion):
        terms = symmetric.unpack(model.diffusion.function.sensitivity(values["D"], sample))
        excess = _OF_D * skewing.excess(np.ones(sample.size))
        D = _regressed(*(np.concatenate(sandwich(whiten, own)) for own in (terms, excess)))
        traded = np.divide(*skewing.traded(excess, np.ones(sample.size), iterate.mean_noise))
        yield {"D": D, "Lambda": np.tile(traded, model.observation.n_noises)}


def with_feedback(iterate: Iterate, root: Floats, free: Mask) -> Floats:
    """A root of the covariance, given how the scores of D and the noise follow a curved force.

    The information leaves out how theta moves the covariances. A shared parameter closes a loop
    through that: D moves the force, which changes the D that the steps call for. So it is measured.
    """
    (at, equations, _), model = iterate.solved, iterate.model
    if not (model.tie and model.drift.curved and model.diffusion.varies):
        return root
    theta = at.index("theta")
    moves = at.selector("theta") / np.sqrt(np.maximum(np.diag(equations.G)[theta, None], 1e-300))
    try:
        here, *near = (iterate.equations(at.at(at.vector + _SLIGHT * h)).f for h in (0, *moves))
    except Diverged:
        return root
    missed = np.nan_to_num(here - near).T / _SLIGHT - equations.G @ moves.T
    missed[theta] = 0.0
    inverse, sizes = equations.root(free), moves.sum(axis=1, keepdims=True)
    response = inverse @ (inverse.T @ missed)
    loop = np.eye(len(theta)) + response[theta] / sizes
    return root - response @ np.linalg.solve(loop, root[theta] / sizes)


def _remainder(iterate: Iterate) -> Values:
    """A share of the step that the parameters would take if the skew were not followed."""
    (at, equations, _), about = iterate.solved, iterate.about
    plain = about.filtered.map(lambda own: own._replace(shift=None, T=None))
    try:
        without = replace(iterate, about=about._replace(filtered=plain)).equations(at)
    except Diverged:
        return {}
    free, step = at.holding("exposure").free, np.zeros(len(at.vector))
    step[free] = equations.inverse(free) @ (without.f - equations.f)[free]
    return at.at(_REMAINDER * step).values


def _flat_directions(iterate: Iterate) -> Iterator[Values]:
    """The errors of the sums of terms that nearly cancel over a step of data that ring.

    The information leaves out how the gain moves with them, which there is of the same size. So
    the slope of their equations is measured, at two standard errors to either side.
    """
    at, equations, _ = iterate.solved
    free, theta = at.holding("exposure").free, at.index("theta")
    root = equations.root(free)
    shares, axes = np.linalg.eigh(root[theta].T @ iterate.curvature @ root[theta])
    for step in (root @ axes[:, shares > _HELD]).T[-_MOST_PROBED:]:
        with suppress(Diverged):
            below, above = (iterate.equations(at.at(at.vector + s * step)).f for s in (-2, 2))
            yield at.at(step / np.fmax(step @ (below - above) / 4, _FLATTEST)).values


def _regressed(terms: Floats, target: Floats) -> Floats:
    """The weights of the terms, (outputs, weights, points), that come closest to the target."""
    flat = np.nan_to_num(np.hstack(list(terms)))
    return capped_inverse(flat @ flat.T) @ (flat @ np.nan_to_num(target).ravel())


class _Skewing:
    """G at some points, and what it does over a step. Indices run over the forced components."""

    def __init__(self, model: StateSpaceModel, values: Values, points: Points) -> None:
        self._model, self._theta, self._points = model, values["theta"], points
        self._forced = np.arange(model.layout.size)[model.layout.forced]
        self._nudges = _NUDGE * np.sqrt(np.diag(model.diffusion.typical(values)))
        self.D, self._A = model.diffusion.at(values, points), self._slope(points)
        moved = np.array([model.diffusion.at(values, own) for own in self._nudged(points)])
        g = 4 * np.einsum("labk,ljk->abjk", moved - self.D, self.D / self._nudges[:, None, None])
        self._G = g + g.transpose(1, 2, 0, 3) + g.transpose(2, 0, 1, 3)

    def excess(self, t: Floats) -> Floats:
        """The D that would add as much variance over steps of length t, (d, d, points)."""
        half = np.einsum("biak,abjk->ijk", self._curvature(self._points, self._A), self._G)
        excess = np.nan_to_num((half + transpose(half)) * t**2 / 24)
        size = np.abs(np.diagonal(excess) / np.diagonal(self.D)).max(axis=1)
        return excess / np.maximum(size / _MOST, 1.0)

    def traded(self, excess: Floats, t: Floats, Lambda: Floats) -> tuple[Floats, Floats]:
        """Without inertia, an excess of D takes its variance from the noise, as far as each step
        informs on that. This gives the weighted sum of the packed changes, and that of the weights.
        """
        steps = self.D * t + Lambda[..., None]
        weights = np.linalg.det(steps.T) ** (-2 / len(steps))
        change = symmetric.pack(excess @ (-t * weights)) * (not self._model.layout.inertia)
        return change, np.full(len(change), weights.sum())

    def force(self) -> Floats:
        """The mean force over a usual step, (d, points). The skew lasts only until it relaxes."""
        here = self._curvature(self._points, self._A)
        moved = [self._curvature(own, self._slope(own)) for own in self._nudged(self._points)]
        third = (np.array(moved) - here) / self._nudges[:, None, None, None, None]
        t = 1 / (1 + np.abs(np.trace(self._A)) / (2 * len(self._A)))
        return np.einsum("cbiak,abck->ik", third, self._G) * t**2 / 36

    def _nudged(self, points: Points) -> list[Points]:
        return list(map(points.shifted, self._forced, self._nudges))

    def _slope(self, points: Points) -> Floats:
        return self._model.drift.at(self._theta, points).jacobian[:, self._forced]

    def _curvature(self, points: Points, A: Floats) -> Floats:
        """dA_ia / dz_b at [b, i, a], where A is the slope at these points."""
        moved = np.array([self._slope(own) for own in self._nudged(points)])
        return (moved - A) / self._nudges[:, None, None, None]
