"""Errors for a trap that the tracks barely show, or whose stiffness they barely decide.

On brief tracks, a soft trap under noise, or one whose tracks start far from their centres, looks
like a stiff one. The likelihood then has a flat, curved ridge, which is sharp where it ends.

Where the force vanishes, the centres have no meaning. Close to there, a spread of centres acts as
a drift of each track, which undoes the pull of a weak trap to first order. The likelihood is then
far from a parabola, and its curvature would find a trap in one free population out of three.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtri

from langevinfit.data.points import Points
from langevinfit.errors import InputError
from langevinfit.estimators.filter.iterate import Iterate, solve
from langevinfit.estimators.filter.per_track import revise_starts
from langevinfit.estimators.problem import Stalled
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.constraints import Bounds
from langevinfit.numerics.information import at_least, capped_inverse

_CLEAR = 8.0  # standard errors, past which a force needs no second look, unless it is weak
# Below this `_strength`, the likelihood may have a curved ridge down to no force, however sharp it
# is across the ridge. Below the second, it may have one between a soft trap and a stiff one.
_WEAK, _BRIEF = 1.0, 2.0
_PROVEN = 4.0  # standard errors by the ratio of likelihoods, which rule such a ridge out
_LEFT = 1e-3  # of the force, so that each centre keeps an effect
_LEAST = 0.5  # standard errors, for a force that the likelihood does not support at all
_Z = float(ndtri(0.975))  # the errors are matched to the profile at its 95% interval
_STRIDE, _MOST_PROBES = 1.6, 8  # the largest factor between two probes, and their number on a side
_FAINT = 0.1  # of the force: what lies below is left to the comparison with no trap
_BEYOND = 1.1  # a probe aims this far past the interval's foreseen end, so as to bracket it
_FAILURES = Stalled, InputError  # the second for a trap too stiff for the frame rate
_CLOSE = 0.5  # standard errors, within which a probe's log-likelihood can be foreseen


def allowing_for_ridges(iterate: Iterate, root: Floats) -> Floats:
    """The root of the parameters' covariance, widened along the ridges that centres bring."""
    population = iterate.model.population
    if not (population and population.guess.any() and iterate.parameters.is_free("theta")):
        return root
    if not (scale := _Scale.of(iterate, root)):
        return root
    strength, error, shown = _strength(iterate), scale.error(root), 0.0
    if strength < _BRIEF and error * _CLEAR * (1 + (strength < _WEAK)) > 1:
        root, shown = _matching_profile(scale, root)
    if shown > _Z or (error * _CLEAR < 1 and strength > _WEAK):
        return root
    return _allowing_for_no_trap(scale, root, shown)


def _strength(iterate: Iterate) -> float:
    """The sum of F^2 / 2D over a track, which is half the number of times that it relaxes."""
    model, sample = iterate.model, iterate.about.sample
    assert model.population is not None
    if model.population.anchor is not None and not model.memory:  # offsets have moved with k
        sample = iterate.about.resampled(iterate.data).sample
    force = np.nan_to_num(model.drift.values(iterate.values["theta"], sample))
    pulled = np.linalg.solve(2 * model.diffusion.typical(iterate.values), force)
    return float(np.vdot(force, pulled)) / sample.size * model.population.steps


@dataclass(frozen=True, eq=False)
class _Scale:
    """A factor s on the fitted force, which is 1 + row . (theta - the fitted theta)."""

    fit: Iterate
    whole: Floats  # the change of theta that adds the force to itself
    row: Floats  # it weighs the parameters by their precision, and leaves out the centres

    @classmethod
    def of(cls, fit: Iterate, root: Floats) -> "_Scale | None":
        """None if the parameters cannot scale the force, or not without changing D."""
        population, drift, theta = fit.model.population, fit.model.drift, fit.parameters["theta"]
        assert population is not None
        points = fit.about.sample
        slopes = np.nan_to_num(np.hstack(list(drift.sensitivity(theta, points))))
        if population.anchor is not None:  # offsets are no part of theta, and are scaled apart
            points = Points(points.states, points.covariates._replace(deviations={}))
        force = np.nan_to_num(drift.values(theta, points).ravel())
        whole = capped_inverse(slopes @ slopes.T, fit.model.tie and fit.model.tie.of_theta) @ (
            slopes @ force
        )
        if not np.allclose(whole @ slopes, force, atol=1e-6 * np.abs(force).max()):
            return None
        rows = np.delete(drift.to_user, np.compress(population.locations, population.indices), 0)
        errors = rows @ root[fit.parameters.index("theta")]
        row = rows @ whole @ capped_inverse(errors @ errors.T) @ rows
        return cls(fit, whole, row / (row @ whole)) if row @ whole > 0 else None

    def error(self, root: Floats) -> float:
        """The standard error of s."""
        return float(np.linalg.norm(self.row @ root[self.fit.parameters.index("theta")]))

    def at(self, theta: Floats) -> float:
        """The factor s that these parameters have."""
        return float(1 + self.row @ (theta - self.fit.parameters["theta"]))

    def moved(self, iterate: Iterate, s: float) -> Iterate:
        """With the force scaled to s, and each track's centre where it was."""
        population, own = iterate.model.population, iterate.parameters
        assert population is not None
        now = self.at(own["theta"])
        values = {"theta": own["theta"] + (s - now) * self.whole}
        if population.anchor is not None:
            B = own["track_slopes"].reshape(population.size, population.features.mixing.shape[1])
            values["track_slopes"] = np.where(population.locations, s / now * B.T, B.T).T.ravel()
            values["location_cov"] = (s / now) ** 2 * own["location_cov"]
        return iterate.revised({key: new for key, new in values.items() if new.size})


class _Probe(NamedTuple):
    """A point of the profile likelihood of s."""

    s: float
    height: float
    iterate: Iterate


def _probe(scale: _Scale, near: Iterate, s: float) -> _Probe:
    """Refit all else at this s. The law of the first states moves with the centres, so that too.

    A Gaussian law that is refitted needs no correction, whose freedom would flatten the ridge.
    With a memory the law is kept, as it is in the fit.
    """
    refits = not near.model.memory
    corrections = ["initial_mean", "initial_cov"] * (refits and not near.model.initial.bounded)

    def solved(iterate: Iterate) -> Iterate:
        own = iterate.parameters.holding(*corrections)
        level = np.array([scale.row @ scale.fit.parameters["theta"] + s - 1])
        limits = *own.blocks["theta"].constraints, Bounds(scale.row[None], level, level)
        return solve(iterate, _CLOSE, True, own.constrained("theta", *limits))

    start = scale.moved(near, s).revised({key: 0 * near.parameters[key] for key in corrections})
    found = solved(start)
    if refits:
        found = solved(revise_starts(found))
    return _Probe(s, found.log_likelihood, found)


def _matching_profile(scale: _Scale, root: Floats) -> tuple[Floats, float]:
    """Replace the error of s by the chord to the farther end of its profile's 95% interval.

    Also returns the standard errors by which the profile excludes the softest trap that it tried.
    """
    try:
        middle = _probe(scale, scale.fit, 1.0)
    except _FAILURES:
        return root, 0.0
    own, (at, equations, _), error = scale.fit.parameters, scale.fit.solved, scale.error(root)
    sides = [_walk(scale, middle, side, error) for side in (1, -1)]
    peak, chords, last = max(probe.height for side in sides for probe in side), [], []
    for side in sides:
        z = np.sqrt([2 * (peak - probe.height) for probe in side[-2:]])
        ends = [own.with_values(probe.iterate.values).vector for probe in side[-2:]]
        part = np.interp(_Z, z, [0, 1]) if z[0] < _Z < z[-1] else float(z[0] <= _Z)
        chords.append((ends[0] + part * (ends[-1] - ends[0]) - own.vector) / _Z)
        last.append(float(z[-1]))
    chord = max(chords, key=lambda own: scale.error(own[:, None]))
    # The profile trusts the model, so it is widened by the sandwich. That is averaged over all
    # directions, since along a ridge the curvature is too erratic to compare with.
    free = at.holding("exposure").free
    sandwich = equations.covariance_root(free, scale.fit.data.tally.counted_rows)
    chord *= np.sqrt(max(np.vdot(sandwich, equations.G @ sandwich) / sandwich.shape[1], 1.0))
    biased = not np.isclose(error, scale.error(sandwich), rtol=0.01)
    closed = last[0] > _Z and (last[1] > _Z or sides[1][-1].s < _FAINT)
    if scale.error(chord[:, None]) < error and (biased or not closed):
        return root, last[1]
    along = scale.row @ root[own.index("theta")] / error
    return np.column_stack([root - np.outer(root @ along, along), chord]), last[1]


def _walk(scale: _Scale, middle: _Probe, side: int, error: float) -> list[_Probe]:
    """Probes from the middle towards a stiffer trap (+1) or a softer one (-1), until the likelihood
    has fallen below its 95% level or a bound is met. A parabola takes one."""
    probes, reach, problem = [middle], _BEYOND * _Z * error, scale.fit.problem
    for _ in range(_MOST_PROBES):
        last = probes[-1]
        s = float(np.clip(1 + side * reach, last.s / _STRIDE, last.s * _STRIDE))
        theta = problem.force.allowed(problem.drift, scale.moved(last.iterate, s).values["theta"])
        if np.isclose(s := scale.at(theta), last.s):
            break
        try:
            probes.append(_probe(scale, last.iterate, s))
        except _FAILURES:
            break
        fall = 2 * (max(probe.height for probe in probes) - probes[-1].height)
        if fall > _Z**2 or s < _FAINT:
            break
        # A profile that has outrun its parabola may be a plateau, which short steps never leave.
        reach = abs(s - 1) * max(_BEYOND * _Z / np.sqrt(max(fall, _LEAST**2)), _STRIDE)
    return probes


def _allowing_for_no_trap(scale: _Scale, root: Floats, shown: float) -> Floats:
    """The force must stand no more standard errors from zero than its likelihood puts it.

    The profile has `shown` that it stands at least so many.
    """
    fit, whole = scale.fit, scale.whole
    population, own, pick = fit.model.population, fit.parameters, fit.parameters.selector("theta")
    assert population is not None
    square = scale.error(root) ** -2
    free, lost = scale.moved(fit, _LEFT), ("theta", "location_cov", "track_tilt")
    held = free.parameters.holding(*lost, *["track_slopes"] * all(population.locations))
    try:
        free = solve(free, 1.0, parameters=held)
    except Stalled:
        return root
    gain = fit.log_likelihood - free.log_likelihood
    freedom = (
        len(own.index(*lost)) + sum(population.locations) * population.features.mixing.shape[1]
    )
    z = float(np.clip(-ndtri(chdtrc(freedom, max(2 * gain, 0.0)) / 2), max(_LEAST, shown), _CLEAR))
    if square > _CLEAR**2 and z > _PROVEN:
        return root
    return at_least(root, whole @ pick / z, square / z**2)
