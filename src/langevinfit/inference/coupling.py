"""How strongly particles are coupled within a time step, and refusing what cannot be followed."""

from dataclasses import replace

import numpy as np
from scipy.linalg import orth
from scipy.special import chdtrc

from langevinfit.data.dataset import Dataset
from langevinfit.data.points import Crowd, Points, Response
from langevinfit.discretise.rate import rate
from langevinfit.errors import NotIdentifiableError
from langevinfit.inference.crowd_flow import spread
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics.algebra import per_point
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.information import capped_inverse

# At these limits the bias of the force or of D reaches 5 to 8%, for the hardest kernel in
# benchmarks/coupling.py. The first three are of the `coupling`: for the filter; for the filter when
# blur or inertia hides part of the state; and for the banded estimators.
MOST_COUPLING, MOST_HIDDEN, MOST_BANDED = 1.25, 0.9, 0.7
LONGEST_STEP = 0.4  # of the `relative_step`: a kernel is smoothed across a pair to first order only
_AT_LIMIT = 0.045  # the biases there were 5 to 8%, and they are of third order in the coupling
_SIGNIFICANCE = 1e-3
_STRAIGHT = (
    0.1  # a force whose slopes a step's smoothing changes by less than this counts as linear
)


def check_coupling(
    model: StateSpaceModel,
    theta: Floats,
    noise: tuple[Floats, Floats],
    data: Dataset,
    sample: Points,
    filtered: bool,
    covariance: Floats | None = None,
) -> float:
    """Refuse a pair force that the frames do not resolve. `noise` is D and Lambda.

    Returns the coupling as a share of its limit.

    Past its limit, the fitted coupling goes on rising with the true one, so its bias cannot hide
    it. Steps that jump across the force's range could, and are judged without the force's strength;
    unless, by the `covariance` of theta, there may be no pair force at all, and so no range.
    """
    if not data.geometry:
        return 0.0
    step = relative_step(model, theta, noise, data, sample)
    if step > LONGEST_STEP and (covariance is None or _shows(model, theta, covariance, sample)):
        raise NotIdentifiableError(
            "The data cannot identify this pair force: between two frames, diffusion and "
            f"measurement noise move a pair by {step:.2g} times the distance at which it acts, and "
            f"past {LONGEST_STEP} the fit is biased. Record faster, or locate the particles better."
        )
    exposure, strength = data.whole.exposure, coupling(model, theta, data, sample)
    blurred = np.where(np.isnan(exposure), model.observation.assumes_blur, exposure > 0).any()
    of_filter = MOST_HIDDEN if blurred or data.layout.inertia else MOST_COUPLING
    most = of_filter if filtered else MOST_BANDED
    if strength > most:
        remedy = f"Record at least {1.2 * strength / most:.2g} times as fast"
        if strength <= of_filter:
            remedy += ", or use the default estimator"
        raise NotIdentifiableError(
            "The data cannot identify this pair force: the particles are coupled too strongly for "
            f"the time step. The force's rate times the step is about {strength:.2g}, and past "
            f"{most} the fit is biased. {remedy}."
        )
    return strength / most


def remainder(
    model: StateSpaceModel, theta: Floats, sample: Points, share: float
) -> tuple[Floats, float]:
    """The standard error that is left by the coupling, at this `share` of its limit.

    Returns it as a change of theta that scales the pair force, and as a relative change of D.
    """
    size, drift = _AT_LIMIT * share**3, model.drift
    alone = sample._replace(covariates=sample.covariates._replace(crowd=None))
    pairs = np.nan_to_num(drift.values(theta, sample) - drift.values(theta, alone)).ravel()
    slopes = np.nan_to_num(np.hstack(list(drift.sensitivity(theta, sample))))
    return size * capped_inverse(slopes @ slopes.T) @ (slopes @ pairs), size


def coupling(model: StateSpaceModel, theta: Floats, data: Dataset, points: Points) -> float:
    """The rate of the pair force on a particle, times the time step.

    It is the median over the points, each weighted by its own rate. Particles that are far from all
    others then cannot hide stiff collisions, nor can a stray pair make a soft force look stiff.
    """
    states, covariates = points
    together, alone = (
        model.drift.at(theta, Points(states, covariates._replace(crowd=crowd))).jacobian
        for crowd in (_sharp(covariates.crowd), None)
    )
    rates = np.nan_to_num(rate(together - alone)) * data.whole.usual_dt[covariates.rows]
    return _weighted_median(rates, rates)


def relative_step(
    model: StateSpaceModel,
    theta: Floats,
    noise: tuple[Floats, Floats],
    data: Dataset,
    points: Points,
) -> float:
    """The random step of a pair's separation, over the distance at which the pair interacts.

    That is the median over the pairs, each weighted by |dF_i/dz_j|. It is zero for a linear force.
    """
    points = points.at(np.unique(points.covariates.rows, return_index=True)[1])
    (states, covariates), (D, Lambda), (n, size) = points, noise, points.states.shape
    crowd, rows, geometry = _sharp(covariates.crowd), covariates.rows, data.geometry
    assert geometry is not None
    near, counts = crowd.neighbours, np.zeros(len(crowd.epoch), np.int64)
    counts[rows] = np.diff(near.first)[rows]
    owner, first = np.repeat(np.arange(size), counts[rows]), np.append(0, np.cumsum(counts))
    other = near.other[(near.first - first)[rows[owner]] + np.arange(len(owner))]
    crowd = replace(crowd, neighbours=replace(near, first=first, other=other))

    def slopes(cov: Floats) -> Floats:
        found = Response(np.zeros((len(other), len(D), n)), np.zeros((size, *D.shape)))
        own = covariates._replace(crowd=replace(crowd, response=found, cache={}))
        model.drift.field(theta)(states, cov, own, False)
        return np.nan_to_num(found.slopes)

    step = 2 * spread(np.zeros((n, n, size)), D[..., None], data.whole.usual_dt[rows])
    step[: len(Lambda), : len(Lambda)] += 2 * per_point(Lambda, size)
    sharp, smooth = slopes(0 * step), slopes(step)
    weights, change = (np.linalg.norm(part, axis=(1, 2)) for part in (sharp, smooth - sharp))
    if not change.sum() > _STRAIGHT * weights.sum() > 0:
        return 0.0
    length = data.units.length[: (space := len(geometry.box))]
    apart = geometry.shortest((states[:space, owner] - crowd.path[0, :space, other].T).T * length)
    variance = np.mean(np.diagonal(step)[owner, :space] * length**2, axis=1)
    return _weighted_median(np.sqrt(variance / np.sum(apart**2, axis=1)), weights)


def _shows(model: StateSpaceModel, theta: Floats, covariance: Floats, sample: Points) -> bool:
    """Whether the pair force is significant, by Wald's test."""
    if not model.drift.linear:
        return True
    alone = sample._replace(covariates=sample.covariates._replace(crowd=None))
    slopes = model.drift.sensitivity(theta, sample) - model.drift.sensitivity(theta, alone)
    axes = orth(np.hstack(list(slopes)), rcond=1e-8)
    weights = axes.T @ theta
    statistic = weights @ capped_inverse(axes.T @ covariance @ axes) @ weights
    return not len(weights) or bool(chdtrc(len(weights), statistic) < _SIGNIFICANCE)


def _sharp(crowd: Crowd | None) -> Crowd:
    """With no uncertainty, which would smooth a stiff contact into a softer one."""
    assert crowd is not None
    return replace(crowd, cov=0 * crowd.cov, growth=None, cache={})


def _weighted_median(values: Floats, weights: Floats) -> float:
    total = np.cumsum(weights[order := np.argsort(values)])
    return float(values[order[np.searchsorted(total, total[-1] / 2)]])
