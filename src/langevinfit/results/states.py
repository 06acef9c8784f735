"""The states of a fit, as users read them."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from langevinfit.checks import counted, normal_quantile
from langevinfit.data.chunk import Chunk
from langevinfit.estimators.problem import Estimate
from langevinfit.model.states import States
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.results import tables
from langevinfit.results.derived import Derived, table

if TYPE_CHECKING:
    from collections.abc import Callable

    import pandas as pd

_LEVEL = 0.95


@dataclass(frozen=True, eq=False, repr=False)
class FittedStates:
    """The states that `infer_states` found, numbered from 0 in rising order of what varies.

    Each estimate is a `Derived` with a 95% interval, in the units of the tracks. Where each dataset
    has its own fractions and rates, those and the dwell times have the dataset as a first axis.
    `Fit.derive` knows them as D_0, fraction_0, rate_0_1, Lambda_0, c_0 for a parameter c, and for
    one dataset fraction_0[2]. Printed, the states are a table.

    >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/molecules.csv"))
    >>> fit = engine.infer_force(lf.monomials(0, dim=2))
    >>> states = engine.infer_states(2, switching=True).states
    >>> states.n, states.rates.value.shape
    (2, (2, 2))
    """

    _estimate: Estimate
    _posterior: Callable[[], tuple[Chunk, Floats, Ints]]  # with the occupancy and likeliest states
    _fastest: float  # the rate beyond which the frames tell none apart

    @property
    def n(self) -> int:
        """The number of states."""
        return self._model.n

    @property
    def switching(self) -> bool:
        """Whether a particle can change its state."""
        return self._model.chain.switches

    @property
    def depth(self) -> float | None:
        """The thickness of the focal slab, if it was given."""
        return self._model.depth

    @property
    def D(self) -> Derived:
        """Each state's D, as the mean over the axes and over the data: (n,)."""
        return self._derived(self._rows("D"), least=0.0)

    @property
    def localisation_error(self) -> Derived | None:
        """Each state's noise, as a root mean square over the axes: (n,). None if they share it."""
        if "Lambda" not in self._model.varied:
            return None
        own = self._derived(self._rows("Lambda"), least=0.0)
        value, low, high = np.sqrt([np.maximum(own.value, 0), own.low, own.high])
        return Derived(value, np.sqrt(own.value + own.stderr) - value, low, high, _LEVEL)

    @property
    def drive(self) -> Derived | None:
        """Each state's factor on the strengths of an active drive: (n,). None if they share it."""
        return self._derived(self._rows("drive"), 0.0) if "drive" in self._model.varied else None

    @property
    def params(self) -> dict[str, Derived]:
        """The parameters that differ by state, by name: (n,) each."""
        names = self._model.shifted
        short = [name.removeprefix("D.") for name in names]
        keys = [
            own if short.count(own) == 1 else name for own, name in zip(short, names, strict=True)
        ]
        return {key: self._derived(self._rows(name)) for key, name in zip(keys, names, strict=True)}

    @property
    def fractions(self) -> Derived:
        """Each state's share of the steps or, with a `depth`, of the molecules: (n,)."""
        return self._derived(self._by_dataset(lambda end: self._rows("fraction", end)), 0.0, 1.0)

    @property
    def rates(self) -> Derived:
        """[i, j] is the rate of switching from i to j, per unit of time: (n, n), 0 at i = j.

        An interval that reaches two switches in a frame has no upper end.
        """
        return self._open_ended(self._rates)

    @property
    def dwell_times(self) -> Derived:
        """The mean time for which each state lasts: (n,). It is infinite without switching."""
        leaving = self._open_ended(self._rates.sum(axis=-2))
        with np.errstate(all="ignore"):
            time, ends = 1 / leaving.value, (1 / leaving.high, 1 / leaving.low)
            return Derived(time, np.nan_to_num(leaving.stderr * time**2), *ends, _LEVEL)

    @property
    def evidence(self) -> pd.DataFrame:
        """A table of the models that were compared; it is empty if nothing was left to choose.

        The columns are n, switching, the gain in log_likelihood over the first row, the penalty for
        the further parameters, and their difference, the score. The highest score is chosen. Where
        pursued is false, the fit was given up once it could not win, and its score is too low.
        """
        import pandas as pd

        columns = ["n", "switching", "log_likelihood", "penalty", "pursued"]
        found = pd.DataFrame(list(self._estimate.rivals), columns=columns)
        return found.assign(score=found["log_likelihood"] - found["penalty"])

    def probabilities(self) -> pd.DataFrame:
        """Estimate the state of each detection from its whole track.

        Returns a table with a row for each detection: dataset, track, frame and time; p_0, p_1 and
        so on, the probability of each state at a moment of the exposure; and state, the one on the
        likeliest path.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/molecules.csv"))
        >>> fit = engine.infer_force(lf.monomials(0, dim=2))
        >>> list(engine.infer_states(2, switching=True).states.probabilities())[4:]
        ['p_0', 'p_1', 'state']
        """
        chunk, occupancy, likeliest = self._posterior()
        own = {f"p_{i}": row for i, row in enumerate(occupancy)}
        return tables.detections(chunk, np.arange(len(chunk))).assign(**own, state=likeliest)

    def to_dict(self) -> dict[str, Any]:
        """The states as plain numbers and lists, as the option `--json` writes them.

        Returns a dict by the names of the attributes. Each estimate is as `Derived.to_dict` has it.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/molecules.csv"))
        >>> fit = engine.infer_force(lf.monomials(0, dim=2))
        >>> engine.infer_states(2, switching=True).states.to_dict()["n"]
        2
        """
        return {
            **{name: getattr(self, name) for name in ("n", "switching", "depth")},
            **{
                key: getattr(self, key).to_dict()
                for key in ("D", "fractions", "rates", "dwell_times")
            },
            "localisation_error": self.localisation_error and self.localisation_error.to_dict(),
            "drive": self.drive and self.drive.to_dict(),
            "params": {name: own.to_dict() for name, own in self.params.items()},
            "evidence": [rival._asdict() for rival in self._estimate.rivals],
        }

    def __repr__(self) -> str:
        kind = ", which switch" if self.switching else ", which do not switch" * (self.n > 1)
        shared = {"D": self.D} if self._model.scales_D else {}
        scaled = {"Localisation error": self.localisation_error, "Relative drive": self.drive}
        shared |= {heading: own for heading, own in scaled.items() if own}
        shared, lines = shared | self.params, [f"{counted(self.n, 'state')}{kind}"]
        several = self._model.chain.groups > 1
        if several:
            lines += table("State", shared, self.n)
        for group in range(self._model.chain.groups):
            pick: Any = group if several else ()
            chain = {"Fraction" if self.depth else "Share of steps": self.fractions[pick]}
            rates = {}
            if self.switching:
                chain["Dwell time"] = self.dwell_times[pick]
                rates = {f"Rate to {j}": self.rates[pick][:, j] for j in range(self.n)}
            apart = self.switching and (self.n > 2 or len(shared) > 1)
            chain |= {} if apart else rates
            lines += [f"In dataset {group}:"] * several
            lines += table("State", chain if several else shared | chain, self.n)
            lines += ["", *table("State", rates, self.n)] if apart else []
        return "\n".join(lines + self._comparison())

    def _comparison(self) -> list[str]:
        def label(n: int, switching: bool) -> str:
            return "one state" if n == 1 else f"{n} that {'do not ' * (not switching)}switch"

        rivals, chosen = self._estimate.rivals, label(self.n, self.switching)
        scores = {label(r.n, r.switching): r.log_likelihood - r.penalty for r in rivals}
        dropped = [label(r.n, r.switching) for r in rivals if not r.pursued]
        best, dropped = scores.pop(chosen, 0.0), [name for name in dropped if name != chosen]
        beaten = [f"{name} by {best - s:,.1f}" for name, s in scores.items() if name not in dropped]
        text = f"In penalised log-likelihood this beats {'; '.join(beaten)}. " * bool(beaten)
        text += f"Given up as unlikely to win: {'; '.join(dropped)}." * bool(dropped)
        return textwrap.wrap(text, 88)

    @property
    def _model(self) -> States:
        assert self._estimate.model.states
        return self._estimate.model.states

    @cached_property
    def _rates(self) -> Floats:
        return self._by_dataset(
            lambda end: np.array([self._rows(f"rate_{i}", end) for i in range(self.n)])
        )

    def _by_dataset(self, rows: Callable[[str], Floats]) -> Floats:
        groups = self._model.chain.groups
        return np.array([rows(f"[{k}]") for k in range(groups)]) if groups > 1 else rows("")

    def _rows(self, name: str, end: str = "") -> Floats:
        """Picks this number of each state out of those that are named; zero where there is none."""
        wanted = np.array([f"{name}_{i}{end}" for i in range(self.n)])
        return (wanted[:, None] == np.array(self._estimate.named)).astype(float)

    def _open_ended(self, rates: Floats) -> Derived:
        """Frames cannot tell any faster switching apart."""
        found = self._derived(rates, least=0.0)
        return replace(found, high=np.where(found.high > self._fastest, np.inf, found.high))

    def _derived(self, rows: Floats, least: float = -np.inf, most: float = np.inf) -> Derived:
        reported = self._estimate.reported
        value = rows @ reported["named"]
        error = np.linalg.norm(rows @ self._estimate.root[reported.index("named")], axis=-1)
        reach = normal_quantile(_LEVEL) * error
        low, high = np.clip([value - reach, value + reach], least, most)
        return Derived(value, error, low, high, _LEVEL)
