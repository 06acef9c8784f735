"""Any expressions as a model, with exact derivatives."""

from collections.abc import Sequence

import numpy as np

from langevinfit.arrays import Floats
from langevinfit.expressions.functions import derivative
from langevinfit.expressions.program import Program
from langevinfit.expressions.tree import ZERO, Expr, walk
from langevinfit.models.cloud import averaged
from langevinfit.models.protocol import Field, Local, Model, When
from langevinfit.models.states import state_names
from langevinfit.models.units import Units


class Symbolic(Model):
    """One expression for each output, in the user's units. The parameters are the user's too."""

    def __init__(
        self, outputs: Sequence[Expr], parameters: Sequence[str], units: Units, rank: int
    ) -> None:
        self._parameters, self._units = parameters, units
        self._state = state_names(units.dim)[: len(units.state)]
        names = frozenset[str]().union(*(expr.names for expr in outputs))
        self._inputs = names.difference(parameters, self._state)

        slopes = [derivative(expr, by) for expr in outputs for by in self._state]
        by_theta = [
            (j, output, term)
            for j, parameter in enumerate(parameters)
            for output, expr in enumerate(outputs)
            if (term := derivative(expr, parameter)) is not ZERO
        ]
        terms = [term for *_, term in by_theta]
        self.outputs, self.to_user = len(outputs), np.eye(len(parameters))
        rows = [(j, output, row) for row, (j, output, _) in enumerate(by_theta)]
        self.entries = np.array(rows, np.int64).reshape(-1, 3)
        self.linear = is_linear(outputs, parameters)
        self._programs = Program([*outputs, *slopes]), Program([*outputs, *slopes, *terms])
        bent = _curved(outputs, self._state)
        self._curved = [i for i, name in enumerate(self._state) if name in bent]
        self.curved = bool(self._curved)
        unit = 1 / units.outputs(rank)
        self._scale = np.r_[unit, np.outer(unit, units.state).ravel(), unit[self.entries[:, 1]]]

    def field(self, theta: Floats) -> Field:
        constants = dict(zip(self._parameters, theta, strict=True))
        m, n = self.outputs, len(self._state)

        def evaluate(state: Floats, spread: Floats, when: When, terms: bool) -> Local:
            known = constants | {name: when.value(name) for name in self._inputs}

            def at(points: Floats) -> Floats:
                user = dict(zip(self._state, self._units.user_states(points), strict=True))
                return self._programs[terms](known | user, points.shape[1])

            with np.errstate(all="ignore"):
                out = averaged(at, state, spread, self._curved)
                out *= self._scale[: len(out), None]
            # A derivative may be 0 * infinity where the value is sound, as that of abs(x)^a at 0.
            out[m:][~np.isfinite(out[m:])] = 0.0
            return Local(out[:m], out[m : m + m * n].reshape(m, n, -1), out[m + m * n :])

        return evaluate


def is_linear(outputs: Sequence[Expr], parameters: Sequence[str]) -> bool:
    slopes = (derivative(expr, by) for expr in outputs for by in parameters)
    steps, names = (part for part in walk(outputs) if part.jumps), set(parameters)
    return all(names.isdisjoint(part.names) for part in (*slopes, *steps))


def _curved(outputs: Sequence[Expr], state: Sequence[str]) -> set[str]:
    """The components in which the outputs bend, or jump as sign(v) does."""
    bent = {name for expr in outputs for by in state for name in derivative(expr, by).names}
    return bent.union(*(part.names for part in walk(outputs) if part.jumps))
