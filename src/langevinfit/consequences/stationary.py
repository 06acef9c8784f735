"""The stationary state of a motion, each time by the best method that suits it.

A linear equation has closed forms. Overdamped motion along at most two axes is solved on a grid.
All else is simulated. Arguments and results are in the units of the tracks.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import chdtri, gamma

from langevinfit.checks import as_numbers, normal_quantile
from langevinfit.consequences import gaussian, grid
from langevinfit.consequences.ensemble import Ensemble, forgetful
from langevinfit.consequences.lagged import lagged
from langevinfit.consequences.mesh import Cells
from langevinfit.consequences.motion import Motion
from langevinfit.consequences.relaxation import Correlations
from langevinfit.consequences.uncertain import Solutions
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats
from langevinfit.results.derived import Derived, propagate


def is_quick(motion: Motion) -> bool:
    """Whether its stationary state needs no simulation."""
    return motion.is_gaussian or grid.suits(motion)


def density(motion: Motion, x: Any, level: float) -> Derived:
    points, shape = _positions(motion, x)
    volume = motion.units.length.prod()
    found = _law(motion.in_equilibrium).of(lambda own: own.density(points).reshape(shape) / volume)
    return found.positive(level)


def current(motion: Motion, x: Any, level: float) -> Derived:
    points, units = _positions(motion, x)[0], motion.units
    unit = units.length / units.time / units.length.prod()
    if units.dim == 1 and motion.bounded.all():  # on a line there is none, whatever the dynamics
        motion = motion.in_equilibrium
    found = _law(motion).of(lambda own: (own.current(points).T * unit).reshape(np.shape(x)))
    return found.signed(level)


def home_range(motion: Motion, share: float, level: float) -> Derived:
    normal_quantile(share)
    d = motion.layout.dim
    unit = motion.units.length.prod() * about_the_centre(motion)[1] ** d
    if not motion.is_gaussian:
        return cells(motion.in_equilibrium).of(lambda own: own.volume(share) * unit).positive(level)
    ball, each = (np.pi * chdtri(d, 1 - share)) ** (d / 2) / gamma(d / 2 + 1), _confined(motion)

    def inverse(errors: Floats) -> Any:
        """Which goes smoothly to zero as the hold of the force does."""
        own = each(errors)
        size = np.linalg.det(own.covariance[:d, :d]) if own.is_stable else 0.0
        return 1 / (ball * np.sqrt(size) * unit) if size > 0 else 0.0

    found = propagate(inverse, np.zeros(motion.n_errors), np.eye(motion.n_errors), level)
    with np.errstate(divide="ignore"):
        value, low, high = 1 / np.maximum([found.value, found.high, found.low], 0.0)
    return Derived(value, found.stderr * value**2, low, high, level)


def about_the_centre(motion: Motion) -> tuple[Floats, float]:
    """The mean position in the user's units, and a factor on all distances from it.

    A fitted centre lies nearer to the data than the true one, so the spread about it is too small
    by the covariance of its own error. The factor makes up for that.
    """
    units, law = motion.units, _law(motion.in_equilibrium).map(_moments)
    centre, covariance = law.of(lambda own: own[0]), law.best[1]
    factor = 1.0
    if motion.bounded.all() and not motion.fit.estimate.model.population:
        wider = np.linalg.det(covariance + centre.slopes.T @ centre.slopes) / np.linalg.det(
            covariance
        )
        # The spread cannot be off by much more than its own variance, as where the force is given.
        error = law.of(lambda own: np.linalg.slogdet(own[1])[1]).stderr
        factor = min(wider, np.exp(2 * float(error) ** 2)) ** (0.5 / units.dim)
    return units.origin + units.length * centre.value, float(factor)


def _moments(own: gaussian.Gaussian | Cells) -> tuple[Floats, Floats]:
    """The mean and the covariance of the positions."""
    if isinstance(own, Cells):
        x, mean = own.mesh.nodes, own.mesh.nodes @ own.mass
        return mean, x * own.mass @ x.T - np.outer(mean, mean)
    d = own.layout.dim
    return own.mean[:d], own.covariance[:d, :d]


def deviation(motion: Motion, level: float) -> Derived:
    """The standard deviation of each position, (d,)."""
    law = _law(motion.in_equilibrium)
    return law.of(lambda own: np.sqrt(np.diag(_moments(own)[1])) * motion.units.length).positive(
        level
    )


def mean_velocity(motion: Motion, level: float) -> Derived:
    """Of a motion that `is_quick`, (d,)."""
    unit = motion.units.length / motion.units.time
    solve: Any = gaussian.solutions if motion.is_gaussian else grid.solutions
    found: Solutions[Any] = motion.cached(solve)
    return found.of(lambda own: own.velocity * unit).signed(level)


def msd(motion: Motion, lag: Any, level: float) -> Derived:
    lags, units = _not_negative(lag, "lag"), motion.units
    found = motion.cached(_correlations)
    own = found.of(
        lambda own: (own.msd(lags.ravel() / units.time) @ units.length**2).reshape(lags.shape)
    )
    return own.positive(level)


def autocorrelation(motion: Motion, lag: Any, level: float) -> Derived:
    lags = _not_negative(lag, "lag")
    if motion.is_gaussian:
        _confined(motion)
    motion.check_confined()
    if not motion.bounded.all():
        raise InputError(
            "The tracks go round and round, so the position has no autocorrelation. Use the mean "
            "squared displacement."
        )

    def correlation(own: Correlations) -> Floats:
        return _by_axis(1 - own.msd(lags.ravel() / motion.units.time) / (2 * own.variance), lags)

    return motion.cached(_correlations).of(correlation).signed(level)


def spectrum(motion: Motion, f: Any, level: float) -> Derived:
    frequencies, units = _not_negative(f, "f"), motion.units

    def power(own: Correlations) -> Floats:
        found = own.spectrum(frequencies.ravel() * units.time) * units.length**2 * units.time
        return _by_axis(found, frequencies)

    return motion.cached(_correlations).of(power).positive(level)


def cells(motion: Motion) -> Solutions[Cells]:
    """The density and the current of the positions on a mesh."""
    motion.check_confined()
    return motion.cached(_cells)


def _cells(motion: Motion) -> Solutions[Cells]:
    if grid.suits(motion):
        return motion.cached(grid.solutions).map(lambda own: own.cells)
    return motion.cached(Ensemble).cells()


def _law(motion: Motion) -> Solutions[Any]:
    """Each solution has a `density` and a `current`."""
    if not motion.is_gaussian:
        return cells(motion)
    _confined(motion)
    return motion.cached(gaussian.solutions)


def _confined(motion: Motion) -> gaussian.Gaussians:
    motion.check_confined()
    each = motion.cached(gaussian.Gaussians)
    if not each(np.zeros(motion.n_errors)).confined.all():
        raise motion.unconfined()
    return each


def _correlations(motion: Motion) -> Solutions[Correlations]:
    """Under a linear force they depend only on the mean of D."""
    if motion.is_gaussian or (motion.affine is not None and not grid.suits(motion)):
        return motion.cached(gaussian.solutions).map(lambda own: own.relaxation())
    if grid.suits(motion):
        return motion.cached(grid.solutions).map(lambda own: own.relaxation(motion.bounded))
    return lagged(forgetful(motion)).map(lambda own: own)


def _positions(motion: Motion, x: Any) -> tuple[Floats, tuple[int, ...]]:
    """In standard units, (d, points); and the shape of one value for each."""
    x, units = as_numbers(x, "x"), motion.units
    if units.dim > 1 and x.shape[-1:] != (units.dim,):
        raise InputError(f"x has shape {x.shape}. Give points as rows of {units.dim} coordinates.")
    if not np.isfinite(x).all():
        raise InputError("The positions must be finite. Check x.")
    points = (x.reshape(-1, units.dim) - units.origin) / units.length
    return points.T, x.shape[:-1] if units.dim > 1 else x.shape


def _not_negative(values: Any, name: str) -> Floats:
    found = as_numbers(values, name)
    if not np.all((found >= 0) & (found < np.inf)):
        raise InputError(f"{name} must hold finite numbers that are not negative. Check it.")
    return found


def _by_axis(values: Floats, given: Floats) -> Floats:
    """From (points, d) to the shape of what was given, with a last axis if there are several."""
    return values.reshape(given.shape + values.shape[1:] * (values.shape[1] > 1))
