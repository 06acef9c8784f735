"""The methods of a fit that give what follows from its equation."""

from __future__ import annotations

from typing import Any

from langevinfit.checks import normal_quantile
from langevinfit.consequences import passages, stationary
from langevinfit.consequences.entropy import EntropyProduction, entropy_production
from langevinfit.consequences.motion import Motion
from langevinfit.consequences.passages import Passage
from langevinfit.consequences.speed import mean_speed
from langevinfit.consequences.wells import Wells
from langevinfit.results.derived import Derived
from langevinfit.results.result import Result


class Consequences(Result):
    """Each describes the true motion in its stationary state, without the measurement's faults."""

    def entropy_production(self, level: float = 0.95, **inputs: Any) -> EntropyProduction:
        """The rate at which the stationary motion produces entropy, and a test of detailed balance.

        Times the temperature, it is the power that is dissipated. The errors of the force would
        bias it upward, and that is taken off.

        level: the confidence of the interval, between 0 and 1.
        inputs: a value for dataset, t or each input, if the motion depends on it.

        Returns an `EntropyProduction`, in k_B per unit of time.

        >>> tracks = lf.simulate(["-x + y", "-y - x"], dt=0.05, n_frames=2000, seed=0)
        >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(1, dim=2))
        >>> bool(fit.entropy_production().low > 0)
        True
        """
        return entropy_production(Motion.of(self, inputs), level)

    def density(self, x: Any, level: float = 0.95, **inputs: Any) -> Derived:
        """The stationary density of the true positions. On a ring, it is that within one period.

        x: positions, (..., d). In one dimension an array of any shape.
        level: the confidence of the interval, between 0 and 1.
        inputs: a value for dataset, t or each input, if the motion depends on it.

        Returns a `Derived` with one value for each point, in 1 / length^d.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force(lf.monomials(3))
        >>> fit.density([-1.0, 0.0, 1.0]).value.shape
        (3,)
        """
        return stationary.density(Motion.of(self, inputs), x, level)

    def current(self, x: Any, level: float = 0.95, **inputs: Any) -> Derived:
        """The stationary probability current of the positions. It is zero in equilibrium.

        x: positions, (..., d). In one dimension an array of any shape.
        level: the confidence of the interval, between 0 and 1.
        inputs: a value for dataset, t or each input, if the motion depends on it.

        Returns a `Derived` with the shape of x: the density times the local mean velocity.

        >>> tracks = lf.simulate(["-x + y", "-y - x"], dt=0.05, n_frames=2000, seed=0)
        >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(1, dim=2))
        >>> bool(fit.current([0.0, 1.0]).low[0] > 0)
        True
        """
        return stationary.current(Motion.of(self, inputs), x, level)

    def wells(self, level: float = 0.95, **inputs: Any) -> Wells:
        """Find the peaks of the stationary density, with their barriers and dwell times.

        level: the confidence of the interval, between 0 and 1.
        inputs: a value for dataset, t or each input, if the motion depends on it.

        Returns `Wells`, which print as a table.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force(lf.monomials(3))
        >>> fit.wells().n
        2
        """
        normal_quantile(level)
        return Wells.of(Motion.of(self, inputs), level)

    def first_passage(
        self,
        start: Any,
        target: Any,
        radius: float | None = None,
        level: float = 0.95,
        **inputs: Any,
    ) -> Passage:
        """The mean time that the motion takes to first reach a target.

        On a ring the target is reached either way round, and one period on means a whole turn.

        start: a position: a number, or with several coordinates one for each.
        target: likewise. None for a coordinate means any value, so [1, None] is the line x = 1.
        radius: how near counts as arriving. By default a number or a line must be crossed, and a
            point in a plane be approached to a quarter of the distance from the start.
        level: the confidence of the interval, between 0 and 1.
        inputs: a value for dataset, t or each input, if the motion depends on it.

        Returns a `Passage` in the tracks' unit of time, with the crossings seen and predicted.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force(lf.monomials(3))
        >>> bool(3 < fit.first_passage(-1, 1).value < 12)
        True
        """
        return passages.passage(Motion.of(self, inputs), start, target, radius, level)

    def dwell_time(
        self,
        start: Any,
        target: Any,
        other: Any,
        radius: float | None = None,
        level: float = 0.95,
        **inputs: Any,
    ) -> Derived:
        """The mean time that the motion stays between two targets, before it reaches either.

        start: a position: a number, or with several coordinates one for each.
        target: likewise. None for a coordinate means any value, so [1, None] is the line x = 1.
        other: a second target.
        radius: how near counts as arriving. By default a number or a line must be crossed, and a
            point in a plane be approached to a quarter of the distance from the start.
        level: the confidence of the interval, between 0 and 1.
        inputs: a value for dataset, t or each input, if the motion depends on it.

        Returns a `Derived` in the tracks' unit of time.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force(lf.monomials(3))
        >>> bool(fit.dwell_time(0, -1, 1).value < fit.first_passage(0, 1).value)
        True
        """
        targets = {"target": target, "other": other}
        return passages.dwell_time(Motion.of(self, inputs), start, targets, radius, level)

    def splitting_probability(
        self,
        start: Any,
        target: Any,
        other: Any,
        radius: float | None = None,
        level: float = 0.95,
        **inputs: Any,
    ) -> Derived:
        """The chance that the motion reaches one target before another: the committor.

        start: a position: a number, or with several coordinates one for each.
        target: likewise. None for a coordinate means any value, so [1, None] is the line x = 1.
        other: a second target.
        radius: how near counts as arriving. By default a number or a line must be crossed, and a
            point in a plane be approached to a quarter of the distance from the start.
        level: the confidence of the interval, between 0 and 1.
        inputs: a value for dataset, t or each input, if the motion depends on it.

        Returns a `Derived` between 0 and 1.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force(lf.monomials(3))
        >>> bool(fit.splitting_probability(0.5, 1, -1).low > 0.5)
        True
        """
        targets = {"target": target, "other": other}
        return passages.splitting(Motion.of(self, inputs), start, targets, radius, level)

    def spectrum(self, f: Any, level: float = 0.95, **inputs: Any) -> Derived:
        """The one-sided power spectral density of the true positions.

        f: frequencies, in cycles per unit of time, of any shape.
        level: the confidence of the interval, between 0 and 1.
        inputs: a value for dataset, t or each input, if the motion depends on it.

        Returns a `Derived` in length^2 times time, with the shape of f. With several coordinates
        it has a last axis for them. Its integral is the variance. A steady drift is left out.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force(lf.monomials(3))
        >>> fit.spectrum([0.1, 1.0]).value.shape
        (2,)
        """
        return stationary.spectrum(Motion.for_moments(self, inputs), f, level)

    def autocorrelation(self, lag: Any, level: float = 0.95, **inputs: Any) -> Derived:
        """The correlation of each true coordinate with its own later value.

        lag: times, of any shape.
        level: the confidence of the interval, between 0 and 1.
        inputs: a value for dataset, t or each input, if the motion depends on it.

        Returns a `Derived` with the shape of lag, and a last axis for several coordinates.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force(lf.monomials(3))
        >>> float(fit.autocorrelation(0.0))
        1.0
        """
        return stationary.autocorrelation(Motion.for_moments(self, inputs), lag, level)

    def msd(self, lag: Any, level: float = 0.95, **inputs: Any) -> Derived:
        """The mean squared displacement of the true positions, summed over the coordinates.

        lag: times, of any shape.
        level: the confidence of the interval, between 0 and 1.
        inputs: a value for dataset, t or each input, if the motion depends on it.

        Returns a `Derived` in length^2, with the shape of lag.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force(lf.monomials(3))
        >>> fit.msd([0.1, 1.0, 10.0]).value.shape
        (3,)
        """
        return stationary.msd(Motion.for_moments(self, inputs), lag, level)

    def home_range(self, level: float = 0.95, confidence: float = 0.95, **inputs: Any) -> Derived:
        """The area of the smallest region in which the motion spends a given share of its time.

        Under a linear force that is an ellipse, unless D has a model or there are states.

        level: that share, between 0 and 1.
        confidence: that of the interval, between 0 and 1.
        inputs: a value for dataset, t or each input, if the motion depends on it.

        Returns a `Derived` in length^2; or a length in one dimension, and a volume in three.

        >>> tracks = lf.simulate(["-x", "-y"], dt=0.1, n_frames=2000, seed=0)
        >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(["-k*x", "-k*y"])
        >>> bool(15 < fit.home_range().value < 25)
        True
        """
        return stationary.home_range(Motion.for_moments(self, inputs), level, confidence)

    def mean_speed(self, level: float = 0.95, **inputs: Any) -> Derived:
        """The mean speed of a motion with inertia, however often it was sampled.

        If the steps show rests and bursts that a linear model lacks, it allows for those.

        level: the confidence of the interval, between 0 and 1.
        inputs: a value for dataset, t or each input, if the motion depends on it.

        Returns a `Derived` in length / time.

        >>> tracks = lf.simulate("-x - v", dt=0.1, n_frames=2000, seed=0)
        >>> fit = lf.UnderdampedLangevinInference(tracks).infer_force("-k*x - gamma*v")
        >>> bool(0.6 < fit.mean_speed().value < 1)
        True
        """
        return mean_speed(Motion.for_moments(self, inputs), level)
