"""What a fit's printout leads with: those of its consequences that suit it and come at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from textwrap import wrap
from typing import Any, NamedTuple, TypeVar

import numpy as np

from langevinfit.consequences import gaussian, stationary
from langevinfit.consequences.entropy import entropy_production
from langevinfit.consequences.motion import Motion
from langevinfit.consequences.speed import mean_speed, unevenness
from langevinfit.consequences.uncertain import Solutions
from langevinfit.consequences.wells import Wells
from langevinfit.results import conditions
from langevinfit.results.derived import Derived
from langevinfit.results.linear import with_modes
from langevinfit.results.result import Result
from langevinfit.results.si import seconds_in, unit_of

_LEVEL = 0.95
_MOST_PARAMETERS = 70  # more would keep the printout waiting
_MOST_DATASETS = 4  # that get lines of their own
_MOST_COUNTED = 1_000_000  # points, in which crossings are counted
_CLEAR = 1e-3  # the p-value at which a free motion's entropy production is worth a line
_LONGER = (86_400.0, "days"), (3600.0, "h"), (60.0, "min")

T = TypeVar("T")


class Headline(NamedTuple):
    lines: list[str]
    numbers: dict[str, Derived]  # by their names in `derive`, in the units of the tracks

    @classmethod
    def of(cls, fit: Result) -> Headline:
        found, count = cls([], {}), fit.force.n_datasets
        if len(fit.force.weights) + len(fit.diffusion.weights) > _MOST_PARAMETERS:
            return found
        states, names = (
            fit.estimate.model.states,
            conditions.covariate_names(fit.force, fit.diffusion),
        )
        if not fit.data.chunks.is_here and (names or _varies(fit)):  # it would fetch the tracks
            return found
        apart = count > 1 and ("dataset" in names or bool(states and states.chain.groups > 1))
        for dataset in range(count * (count <= _MOST_DATASETS)) if apart else [None]:
            own = _Writer(fit, {} if dataset is None else {"dataset": dataset})
            if (lines := [*own.lines()]) and apart:
                lines = [f"In dataset {dataset}:", *(f"  {line}" for line in lines)]
            if lines and fit.estimate.model.population:
                lines = ["For a track with the mean parameters:", *lines]
            found.lines.extend(lines)
            found.numbers.update(
                {key + f"[{dataset}]" * apart: n for key, n in own.numbers.items()}
            )
        return found


def headline(fit: Result) -> Headline:
    return fit.cached(Headline.of)


def _varies(fit: Result) -> bool:
    """Whether the steps show a D that varies, of which the fit has no model."""
    return not {"varying D", "weighted steps"}.isdisjoint(fit.codes)


def _attempt(compute: Callable[..., T], *arguments: Any) -> T | None:
    """What is not defined for a fit is left out, and so is what its errors are too wild for."""
    try:
        with np.errstate(all="ignore"):
            return compute(*arguments)
    except ValueError:  # `InputError` is one, and so is `LinAlgError`
        return None


class _Writer:
    def __init__(self, fit: Result, inputs: dict[str, Any]) -> None:
        self._fit, self._inputs, self._outline = fit, inputs, fit.data.source.outline
        self._is_animal = self._outline.map_centre is not None
        self._is_one = bool(fit.estimate.model.population) or len({*self._outline.labels}) == 1
        self.numbers = dict[str, Derived]()

    def lines(self) -> Iterator[str]:
        fit, model = self._fit, self._fit.estimate.model
        if fit.model.geometry or (model.memory and model.memory.kind == "power law"):
            return
        times = _attempt(self._relaxation_times)
        if times is not None:
            yield from self._times(times)
        if model.has_states and len(fit.D) > 1:
            return
        if (motion := _attempt(self._motion)) is None:
            return
        if motion.is_gaussian:
            yield from self._linear(motion, settles=times is not None and times.high[0] < np.inf)
        elif stationary.is_quick(motion.in_equilibrium):
            yield from self._curved(motion)

    def _motion(self) -> Motion:
        """The shape of D is fitted for this only if the steps have shown that it varies."""
        plain = Motion.of(self._fit, self._inputs, shape=False)
        _ = plain.periods
        return (
            Motion.of(self._fit, self._inputs)
            if _varies(self._fit) and plain.affine is None
            else plain
        )

    def _relaxation_times(self) -> Derived:
        return with_modes(self._fit, self._inputs, needs_D=False).relaxation_times(_LEVEL)

    def _times(self, times: Derived) -> Iterator[str]:
        """Each that the data bound, once, though like axes and oscillations give pairs."""
        bounded = np.flatnonzero(times.high < np.inf)
        kept = [
            k for k in bounded if k == bounded[0] or times.value[k] < 0.999 * times.value[k - 1]
        ]
        for k in kept if len(kept) <= 4 else [kept[0], kept[-1]]:
            self.numbers[f"relaxation_time_{k}"] = times[k]
            which = "Relaxation time"
            if len(kept) > 1 and k in (0, kept[-1]):
                which = f"{'Fastest' if k else 'Slowest'} relaxation time"
            yield self._line(which, times[k], 0, -1)

    def _linear(self, motion: Motion, settles: bool) -> Iterator[str]:
        if settles:
            yield from self._extent(motion)
            yield from self._period(motion)
        has_speed = motion.layout.inertia and self._fit.data.chunks.is_here
        if has_speed and (speed := _attempt(mean_speed, motion, _LEVEL)):
            self.numbers["mean_speed"] = speed
            yield self._line("Mean speed", speed, 1, 1)
            if (factor := motion.cached(unevenness)[0]) != 1:
                yield f"  The steps are uneven, which makes this {factor:.0%} of a Gaussian's."
        if not _varies(self._fit) and (settles or motion.free.any()):
            yield from self._dissipation(motion)

    def _curved(self, motion: Motion) -> Iterator[str]:
        quick = stationary.is_quick(motion)
        said = [*self._dissipation(motion)] if quick else []
        driven = (own := self.numbers.get("entropy_production")) is not None and own.low > 0
        if driven and (pace := _attempt(stationary.mean_velocity, motion, _LEVEL)):
            for axis in np.flatnonzero(np.isfinite(motion.periods) & (pace.low * pace.high > 0)):
                along = f" along {motion.layout.names[axis]}" * (motion.layout.dim > 1)
                yield self._line(f"Mean velocity{along}", pace[axis], 1, 1)
        wells = _attempt(Wells.of, motion, _LEVEL)
        if wells and np.isfinite(wells.barriers.value).all() and not (driven and wells.n == 1):
            timed = quick and _attempt(lambda: wells.dwell_times) is not None
            self.numbers |= {f"barrier_{k}": wells.barriers[k] for k in range(wells.n)}
            self.numbers |= {
                f"dwell_time_{k}": wells.dwell_times[k] for k in range(wells.n * timed)
            }
            formulas = motion.fit.model.expressions and motion.fit.diffusion.model.expressions
            at_hand = motion.fit.data.chunks.is_here and motion.fit.n_points <= _MOST_COUNTED
            yield from wells.as_table(timed, bool(formulas) and at_hand)
        elif wells and motion.bounded.all():
            yield from self._extent(motion)
        yield from said

    def _extent(self, motion: Motion) -> Iterator[str]:
        d = motion.layout.dim
        if d == 2 and (area := _attempt(stationary.home_range, motion, 0.95, _LEVEL)):
            self.numbers["home_range"] = area
            yield self._line(
                "Home range (95%)" if self._is_animal and self._is_one else "Area that holds 95%",
                area,
                2,
                0,
            )
        elif d in (1, 3) and (sizes := _attempt(stationary.deviation, motion, _LEVEL)):
            for axis in range(d):
                yield self._line(
                    f"Standard deviation of {motion.layout.names[axis]}", sizes[axis], 1, 0
                )

    def _period(self, motion: Motion) -> Iterator[str]:
        """Of the oscillation that lasts longest, if it outlasts a radian."""
        each: Solutions[Any] = motion.cached(gaussian.solutions).map(
            lambda own: np.linalg.eigvals(own.reduced)
        )
        ringing = each.best[each.best.imag > -each.best.real]
        if ringing.size:
            chosen = ringing[ringing.real.argmax()]
            period = each.of(
                lambda own: 2 * np.pi / own[np.abs(own - chosen).argmin()].imag * motion.units.time
            )
            yield self._line("Period of the oscillation", period.positive(_LEVEL), 0, -1)

    def _dissipation(self, motion: Motion) -> Iterator[str]:
        found = _attempt(entropy_production, motion, _LEVEL)
        if found is None or not (
            found.high and found.p_value <= (_CLEAR if motion.free.all() else 1)
        ):
            return
        self.numbers["entropy_production"] = found
        what = f"Entropy production in kB per {self._outline.time_unit or 'unit of time'}"
        yield (
            f"{what}: {Derived.__repr__(found)}" if found.low else f"{what}: below {found.high:.2g}"
        )
        yield f"  {found.verdict}"
        yield from (f"  {line}" for line in wrap(found.leaves_out, 86))

    def _line(self, what: str, number: Derived, lengths: int, times: int) -> str:
        """In the units of the tracks; but long times in minutes, hours or days, and maps in km."""
        unit, factor = (
            unit_of(self._outline.length_unit, self._outline.time_unit, lengths, times),
            1.0,
        )
        second, metres = seconds_in(self._outline.time_unit), self._outline.length_unit == "m"
        if second and (lengths, times) == (0, -1):
            longer = (
                (size, name)
                for size, name in _LONGER
                if size > second and number.value * second >= 2 * size
            )
            size, unit = next(longer, (second, unit))
            factor = second / size
        elif metres and lengths == 2 and number.value >= 1e5:
            unit, factor = "km²", 1e-6
        elif metres and second and self._is_animal and (lengths, times) == (1, 1):
            unit, factor = "km/day", 86.4 / second
        value, stderr, low, high = (
            factor * own for own in (number.value, number.stderr, number.low, number.high)
        )
        return (
            f"{what}{f' in {unit}' * bool(unit)}: {Derived(value, stderr, low, high, number.level)}"
        )
