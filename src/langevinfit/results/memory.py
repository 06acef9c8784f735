"""The memory of a fit, as users read it."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import gamma

from langevinfit.checks import as_numbers, counted, positive_number
from langevinfit.data.dataset import Dataset
from langevinfit.errors import InputError
from langevinfit.estimators.filter.iterate import Iterate
from langevinfit.estimators.memory.exponent import by_track, scales_freely
from langevinfit.estimators.problem import Estimate
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.threads import plain_blas
from langevinfit.results import tables
from langevinfit.results.derived import Derived, propagate, table
from langevinfit.results.numbers import with_error
from langevinfit.results.si import BOLTZMANN, in_SI

if TYPE_CHECKING:
    import pandas as pd

_LEVEL = 0.95
_CYCLES = 3.0  # in the longest track, of the lowest frequency that it constrains
_WIDEST = 10.0  # the error of a logarithm, which then says nothing
_TITLES = {
    "friction": "Friction with memory",
    "active": "Active drive",
    "detector": "Slow detector",
}
_STRENGTHS = {"friction": "Strength", "active": "Variance", "detector": "Share delayed"}


class Modulus(NamedTuple):
    """The real and the imaginary part of a medium's shear modulus."""

    storage: Derived  # G'
    loss: Derived  # G''


@dataclass(frozen=True, eq=False, repr=False)
class FittedMemory:
    """The memory that `infer_memory` found, with its modes numbered from 0, the fastest first.

    Each estimate is a `Derived` with a 95% interval, in the units of the tracks. `Fit.derive` knows
    them as time_0 and strength_0, or for a power law as exponent and coefficient. Printed, the
    memory is a table.

    >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/gel.csv"))
    >>> fit = engine.infer_force("-k*x")
    >>> memory = engine.infer_memory("friction").memory
    >>> memory.n, memory.times.value.shape
    (1, (1,))
    """

    _estimate: Estimate
    _data: Dataset
    _restored: Callable[[], Iterate]  # the filter on all the data

    @property
    def kind(self) -> str:
        """What was asked for: "friction", "active", "detector" or "power law"."""
        return self._estimate.trials[0].kind

    @property
    def n(self) -> int:
        """The number of modes. It is 0 if the data show none, and for a power law."""
        return len(self._estimate.values.get("times", ()))

    @property
    def times(self) -> Derived:
        """The time in which each mode relaxes: (n,)."""
        return self._derived(lambda own: own["time"], "time")

    @property
    def strengths(self) -> Derived:
        """Each mode's strength: (n,).

        For friction that is its term of the kernel at t = 0, in 1 / time or with inertia in
        1 / time^2. For an active drive it is the variance of its force, as the mean over the axes.
        For a detector it is the share of the signal that is delayed.
        """
        found = self._derived(lambda own: own["strength"], "strength")
        return replace(found, high=np.minimum(found.high, 1)) if self.kind == "detector" else found

    @property
    def exponent(self) -> Derived:
        """The power of time by which a free particle's mean squared displacement grows."""
        self._need("An exponent", "power law")
        found = self._derived(lambda own: own["exponent"][0], "exponent")
        return replace(found, low=np.maximum(found.low, 0.0), high=np.minimum(found.high, 2.0))

    @property
    def coefficient(self) -> Derived:
        """K, where the mean squared displacement along one axis is 2 K t^exponent."""
        self._need("A coefficient", "power law")
        return self._derived(lambda own: own["coefficient"][0], "coefficient")

    @property
    def band(self) -> tuple[float, float]:
        """The lowest and the highest angular frequency that the data constrain, per unit of time.

        Those are three cycles in the longest track, and half a cycle in a frame.
        """
        step, longest = (
            self._data.usual_dt[0] * self._data.units.time,
            self._data.source.extent.longest,
        )
        return min(2 * _CYCLES / longest, 0.5) * np.pi / step, np.pi / step

    @property
    def evidence(self) -> pd.DataFrame:
        """A table of the memories that were compared, rival kinds included.

        The columns are kind, n, the gain in log_likelihood over no memory, the penalty for the
        further parameters, and their difference, the score.
        """
        import pandas as pd

        trials = self._estimate.trials
        return pd.DataFrame(list(trials)).assign(score=[own.score for own in trials])

    def per_track(self) -> pd.DataFrame:
        """Estimate the exponent of each track on its own, with its own D and measurement noise.

        The estimates are posterior means under a flat prior from 0 to 2, so those of very short
        tracks lie near 1, with a deviation near 0.58.

        Returns a table with a row for each track: dataset, track, n_points, exponent and
        exponent_std.

        >>> tracks = lf.simulate("0", dt=1.0, n_frames=30, n_tracks=20, seed=0)
        >>> engine = lf.OverdampedLangevinInference(tracks)
        >>> fit = engine.infer_force("0")
        >>> engine.infer_memory("power law").memory.per_track().shape
        (20, 5)
        """
        self._need("An exponent", "power law")
        with plain_blas:
            if not scales_freely(fit := self._restored()):
                raise InputError(
                    "Each track then gets a D of its own, so the fit must have a constant D, no "
                    "states, and nothing that differs by track. Fit the power law without those."
                )
            mean, deviation = by_track(fit)
        return tables.of_tracks(fit.data.whole.tracks).assign(exponent=mean, exponent_std=deviation)

    def kernel(self, t: Any) -> Derived:
        """The sum of strength * exp(-t / time) over the modes, with its band.

        That is the kernel of a friction, the autocovariance of an active drive, or the share of a
        step in the position that a detector has yet to show.

        t: lags that are not negative, of any shape, in the tracks' unit of time.

        Returns a `Derived` with the shape of t, in the unit of the `strengths`.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/gel.csv"))
        >>> fit = engine.infer_force("-k*x")
        >>> engine.infer_memory("friction", 1).memory.kernel([0.0, 1.0]).high.shape
        (2,)
        """
        self._need("A kernel", "friction", "active", "detector")
        lags = _not_negative(t, "t")[..., None]
        return self._derived(
            lambda own: np.exp(-lags / own["time"]) @ own["strength"], "time", "strength"
        )

    def modulus(
        self,
        omega: Any,
        radius: float,
        temperature: float,
        length_unit: str | None = None,
        time_unit: str | None = None,
    ) -> Modulus:
        """The shear modulus of the medium, by the generalised Stokes-Einstein relation.

        It takes a sphere in thermal equilibrium, far from any wall. The `band` says where the data
        constrain it.

        omega: angular frequencies, of any shape, in radians per unit of time of the tracks.
        radius: that of the sphere, in metres.
        temperature: in kelvin.
        length_unit: that of the tracks, if they do not know it: "m", "cm", "mm", "um" or "nm".
        time_unit: likewise, "h", "min", "s", "ms", "us" or "ns".

        Returns `storage` and `loss`, G' and G'' in pascals, each a `Derived` shaped like omega.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/gel.csv"))
        >>> fit = engine.infer_force("-k*x")
        >>> memory = engine.infer_memory("friction", 1).memory
        >>> storage, loss = memory.modulus([1.0, 10.0], 0.5e-6, 295, "um", "s")
        """
        scale, _ = self._stokes(radius, temperature, length_unit, time_unit)
        return Modulus(*(_times(own, scale) for own in self.reduced_modulus(omega)))

    def reduced_modulus(self, omega: Any) -> Modulus:
        """The modulus times 6 pi radius / kT, which needs neither of those, nor any unit's name.

        omega: angular frequencies, of any shape, in radians per unit of time of the tracks.

        Returns `storage` and `loss` in 1 / length^2, each a `Derived` shaped like omega.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/gel.csv"))
        >>> fit = engine.infer_force("-k*x")
        >>> storage, loss = engine.infer_memory("friction", 1).memory.reduced_modulus(10.0)
        """
        self._need("A modulus", "friction", "power law")
        if self.kind == "power law" and self.exponent.low > 1:
            raise InputError(
                "An exponent above 1 shows motion that is driven, so it gives no modulus. Measure "
                "the response to a known force instead."
            )
        s = 1j * _not_negative(omega, "omega")

        def modulus(own: dict[str, Floats]) -> Any:
            if self.kind == "power law":
                (power,), (coefficient,) = own["exponent"], own["coefficient"]
                return s**power / (coefficient * gamma(1 + power))
            return s * self._drag(own, s)

        storage = self._derived(lambda own: modulus(own).real)
        return Modulus(storage, self._derived(lambda own: modulus(own).imag))

    def viscosity(
        self,
        radius: float,
        temperature: float,
        length_unit: str | None = None,
        time_unit: str | None = None,
    ) -> Derived:
        """The viscosity of the medium in a steady flow, with all its modes relaxed.

        radius: that of the sphere, in metres.
        temperature: in kelvin.
        length_unit: that of the tracks, if they do not know it: "m", "cm", "mm", "um" or "nm".
        time_unit: likewise, "h", "min", "s", "ms", "us" or "ns".

        Returns a `Derived` that holds one number, in Pa s.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/gel.csv"))
        >>> fit = engine.infer_force("-k*x")
        >>> memory = engine.infer_memory("friction", 1).memory
        >>> bool(memory.viscosity(0.5e-6, 295, "um", "s").low > 0)
        True
        """
        self._need("A viscosity", "friction")
        scale, second = self._stokes(radius, temperature, length_unit, time_unit)
        return self._derived(lambda own: scale * second * self._drag(own, np.zeros(())))

    def to_dict(self) -> dict[str, Any]:
        """The memory as plain numbers and lists, as the option `--json` writes it.

        Returns a dict by the names of the attributes. Each estimate is as `Derived.to_dict` has it.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/gel.csv"))
        >>> fit = engine.infer_force("-k*x")
        >>> engine.infer_memory("friction", 1).memory.to_dict()["n"]
        1
        """
        names = ("exponent", "coefficient") if self.kind == "power law" else ("times", "strengths")
        found = {name: getattr(self, name).to_dict() for name in names}
        evidence = [own._asdict() for own in self._estimate.trials]
        return {"kind": self.kind, "n": self.n, **found, "band": [*self.band], "evidence": evidence}

    def __repr__(self) -> str:
        if self.kind == "power law":
            lines = ["Power law: a free particle's mean squared displacement is 2 K t^exponent"]
            lines += [f"Exponent = {self.exponent}"]
            lines += [f"K = {with_error(float(self.coefficient), float(self.coefficient.stderr))}"]
            return "\n".join(lines)
        lines = [f"{_TITLES[self.kind]}: {counted(self.n, 'mode') if self.n else 'none found'}"]
        columns = {"Time": self.times, _STRENGTHS[self.kind]: self.strengths}
        lines += table("Mode", columns, self.n) if self.n else []
        own = {trial.n: trial.score for trial in self._estimate.trials if trial.kind == self.kind}
        best = own.pop(self.n)
        if own and best >= max(own.values()):
            beaten = (
                f"{counted(n, 'mode') if n else 'none'} by {best - s:,.1f}" for n, s in own.items()
            )
            lines.append(f"In penalised log-likelihood this beats {'; '.join(beaten)}.")
        return "\n".join(lines)

    def _need(self, what: str, *kinds: str) -> None:
        if self.kind not in kinds:
            raise InputError(
                f"{what} belongs to a memory of the kind {' or '.join(map(repr, kinds))}, and this "
                f"one is {self.kind!r}. Fit that kind with infer_memory."
            )

    def _stokes(self, radius: float, temperature: float, *units: str | None) -> tuple[float, float]:
        """kT / (6 pi R) in pascals times the tracks' unit of area; and their unit of time in s."""
        metre, second = in_SI(*map(str, self._data.source.outline.units_with(*units)))
        energy = BOLTZMANN * positive_number(temperature, "temperature")
        return energy / (6 * np.pi * positive_number(radius, "radius") * metre**2), second

    def _drag(self, own: dict[str, Floats], s: Any) -> Any:
        """The Laplace transform of the friction, over kT."""
        delayed = 1 / (np.expand_dims(s, -1) + 1 / own["time"]) @ own["strength"]
        if not self._data.layout.inertia:
            return (1 + delayed) / own["D"][0]
        if not self.n:
            raise InputError("With no mode of memory the drag is a constant. Take it from trap.")
        return (own["D"][0] / own["T"][0] + delayed) / own["T"][0]

    def _derived(self, function: Callable[[dict[str, Floats]], Any], *used: str) -> Derived:
        """Of the named numbers and the mean of D over the axes, by the first word of their names.

        Those that are positive by nature take their intervals from their logarithms.
        """
        own, units = self._estimate.reported, self._data.units
        mean = np.einsum("aam,aa->m", symmetric.generators(units.dim), units.diffusion) / units.dim
        rows = np.vstack([own.selector("named"), mean @ own.selector("D")])
        words = np.array(
            [*(re.sub(r"^(time|strength)_\d$", r"\1", n) for n in self._estimate.named), "D"]
        )
        kept = np.isin(words, used or ["time", "strength", "T", "exponent", "coefficient", "D"])
        values, root, words = rows[kept] @ own.vector, rows[kept] @ self._estimate.root, words[kept]
        logs = (words != "exponent") & ((words != "D") | (not units.layout.inertia))
        root = root / np.where(logs, values, 1.0)[:, None]
        root /= (
            np.maximum(np.linalg.norm(root, axis=1, keepdims=True) / _WIDEST, 1.0) ** logs[:, None]
        )

        def at(changes: Floats) -> Any:
            moved = np.where(logs, values * np.exp(changes * logs), values + changes)
            return function({word: moved[words == word] for word in ("time", "strength", *words)})

        return propagate(at, 0 * values, np.transpose(np.linalg.qr(root.T, mode="r")), _LEVEL)


def _times(own: Derived, factor: float) -> Derived:
    value, stderr, low, high = (
        factor * part for part in (own.value, own.stderr, own.low, own.high)
    )
    return Derived(value, stderr, low, high, own.level)


def _not_negative(values: Any, name: str) -> Floats:
    found = as_numbers(values, name)
    if not np.all((found >= 0) & (found < np.inf)):
        raise InputError(f"{name} must hold finite numbers that are not negative.")
    return found
