"""The entropy production of a fitted equation, and the test of detailed balance.

It is the square of a vector r that vanishes in equilibrium. If the errors of the parameters move r
by the rows of G, they add the trace of G G^T on average, which is taken off. In equilibrium the
estimate is a sum of chi-squares, weighted by the eigenvalues of G G^T. The test and the interval
take the law of the estimate from its first three cumulants.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaincc

from langevinfit.checks import normal_quantile
from langevinfit.consequences import gaussian, grid, projection, stationary
from langevinfit.consequences.ensemble import settled
from langevinfit.consequences.motion import Motion
from langevinfit.consequences.uncertain import Solutions, Uncertain
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats
from langevinfit.results.derived import Derived

_ROUNDING = 1e-10  # per frame


@dataclass(frozen=True, repr=False)
class EntropyProduction(Derived):
    """The rate of entropy production in k_B per unit of time, as a `Derived` with a test.

    value, stderr, low, high, level: as for any `Derived`. The interval reaches zero unless the data
        rule out equilibrium at that level.
    p_value: the chance of so large an estimate under detailed balance. It is NaN if states
        switch under a force, as their model cannot be in equilibrium.
    bias: what the errors of the parameters add on average, which has been taken off the value.
    leaves_out: a sentence on what the number does not count, or "".

    >>> tracks = lf.simulate(["-x + y", "-y - x"], dt=0.05, n_frames=2000, seed=0)
    >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(1, dim=2))
    >>> fit.entropy_production().p_value < 0.001
    True
    """

    p_value: float
    bias: float
    leaves_out: str

    def to_dict(self) -> dict[str, Any]:
        """As `Derived.to_dict`, with the test.

        >>> tracks = lf.simulate("1", dt=0.05, n_frames=500, seed=0)
        >>> fit = lf.OverdampedLangevinInference(tracks).infer_force("f")
        >>> list(fit.entropy_production().to_dict())[5:]
        ['p_value', 'bias', 'leaves_out']
        """
        own = {
            "p_value": None if np.isnan(self.p_value) else self.p_value,
            "bias": self.bias,
            "leaves_out": self.leaves_out,
        }
        return super().to_dict() | own

    @property
    def verdict(self) -> str:
        """The outcome of the test, in words."""
        if not self.bias + self.value:
            return "This model obeys detailed balance whatever its parameters."
        if np.isnan(self.p_value):
            return (
                "The data cannot test detailed balance here: the states are taken to switch at "
                "rates that ignore the position, and that alone breaks it. The value holds only if "
                "something else drives the switching."
            )
        chance = f"p = {self.p_value:.2g}" if self.p_value > 1e-12 else "p < 1e-12"
        broken = self.p_value < 1 - self.level
        return f"Detailed balance is {'broken' if broken else 'not rejected'} ({chance})."

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n{self.verdict} {self.leaves_out}".rstrip()


def entropy_production(motion: Motion, level: float) -> EntropyProduction:
    from scipy.optimize import brentq

    normal_quantile(level)
    found, changes = motion.cached(_estimated)
    weights = np.maximum(np.linalg.eigvalsh(changes @ changes.T), 0.0)
    raw, bias, unit = float(found.value), float(weights.sum()), motion.units.time
    if max(raw, bias) < _ROUNDING:
        zero: Any = np.float64(0.0)
        return EntropyProduction(zero, zero, zero, zero, level, 1.0, 0.0, _left_out(motion))
    # The variance of r along itself. Near equilibrium its direction is unknown, and all count.
    along = (np.sum(found.slopes**2) / 4 + np.sum(weights**2)) / (max(raw, 0.0) + bias)

    def variance(truth: float) -> float:
        return float(4 * truth * along + 2 * np.sum(weights**2) + found.own**2 + _ROUNDING**2)

    def exceeds(truth: float, estimate: float) -> float:
        """The chance of more than this estimate, by Pearson's shifted gamma law."""
        third = 24 * truth * along**2 + 8 * np.sum(weights**3)
        scale = max(third / (2 * variance(truth)), 1e-3 * np.sqrt(variance(truth)))
        shape = variance(truth) / scale**2
        return float(gammaincc(shape, max(shape + (estimate - truth - bias) / scale, 0.0)))

    def end(chance: float, estimate: float) -> float:
        if exceeds(0.0, estimate) >= chance:
            return 0.0
        far = 2 * estimate + 400 * (along + np.sqrt(variance(0.0)))
        return brentq(lambda own: exceeds(own, estimate) - chance, 0.0, far, xtol=1e-12 * far)

    value = max(raw - bias, 0.0)
    ends = end((1 - level) / 2, raw), end((1 + level) / 2, max(raw, bias))
    value, stderr, low, high = (
        np.array([value, np.sqrt(variance(value)), min(ends[0], value), ends[1]]) / unit
    )
    chance = exceeds(0.0, raw)
    if _switches_in_a_field(motion):
        chance, low = np.nan, 0 * low
    return EntropyProduction(
        value, stderr, low, high, level, chance, bias / unit, _left_out(motion)
    )


def _switches_in_a_field(motion: Motion) -> bool:
    """In equilibrium, the rates of switching would then have to depend on the position."""
    states = motion.fit.estimate.model.states
    return bool(states and motion.n_states > 1 and states.chain.switches and not motion.free.all())


def _estimated(motion: Motion) -> tuple[Uncertain, Floats]:
    """The estimate with its bias, and G."""
    _check_defined(motion)
    if motion.layout.size == motion.n_states == 1 and motion.bounded.all():  # no current on a line
        stationary.density(motion, motion.units.origin, 0.95)  # if it has a stationary state
        return Uncertain(np.zeros(()), np.zeros(0), np.zeros(())), np.zeros((0, 0))
    if motion.is_gaussian:
        vectors = motion.cached(gaussian.solutions).map(gaussian.Gaussian.irreversible)
        return vectors.of(lambda r: r @ r), vectors.of(lambda r: r).slopes
    if grid.suits(motion):
        found = motion.cached(grid.solutions)
        coarse = Solutions(found.base, found.base, found.nudged)  # the finer mesh has other edges
        changes = coarse.of(lambda own: own.irreversible()).slopes
        return found.of(lambda own: own.entropy_production), changes
    return projection.entropy_production(motion.cached(settled))


def _check_defined(motion: Motion) -> None:
    memory, hidden = motion.fit.estimate.model.memory, motion.fit.data.layout.hidden
    if memory and memory.kind == "power law":
        raise InputError(
            "A power law does not say whether its noise is thermal, so it defines no entropy "
            "production. Fit a memory of the kind 'friction' or 'active'."
        )
    for name, D in zip(hidden[::-1], np.diag(motion.typical_D)[::-1], strict=False):
        if not D > 0:
            raise InputError(
                f"The hidden {name!r} has no noise, so its paths never run backward and the "
                "entropy production is infinite. Give it a diffusion."
            )


def _left_out(motion: Motion) -> str:
    model, said = motion.fit.estimate.model, []
    if hidden := model.layout.hidden:
        said.append(
            f"It counts the hidden {', '.join(hidden)} as the formulas have it, and as even under "
            "time reversal. The measured paths alone may show less, or none. It leaves out all "
            "that the model does not name."
        )
    if model.memory and model.memory.kind == "active":
        said.append("It counts the work of the active drive, and leaves out what keeps that going.")
    if model.states and model.has_states and model.states.chain.switches:
        said.append("It counts the switches, and leaves out any cycles within a state.")
    if driven := sorted(set(motion.condition) - {"dataset"}):
        said.append(f"It leaves out the work that is done when {' or '.join(driven)} changes.")
    if model.population:
        said.append("It is that of a track with the mean parameters.")
    return " ".join(said)
