"""Any expressions as a `Function`, with exact derivatives."""

from collections.abc import Sequence

import numpy as np

from langevinfit.data.points import Covariates
from langevinfit.data.units import Units
from langevinfit.expressions.functions import derivative
from langevinfit.expressions.program import Program
from langevinfit.expressions.tree import ONE, ZERO, Expr, name, names_in, node, substitute, walk
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.cubature import averaged
from langevinfit.terms.functions.function import Field, Function, Local


class Symbolic(Function):
    """One expression for each output, in the user's units. The parameters are the user's too."""

    def __init__(
        self, outputs: Sequence[Expr], parameters: Sequence[str], units: Units, rank: int
    ) -> None:
        self._parameters, self._units = parameters, units
        self._state = units.layout.names
        self.covariates = names_in(outputs).difference(parameters, self._state)
        self.linear = is_linear(outputs, parameters)
        in_slopes = names_in(derivative(expr, by) for expr in outputs for by in self._state)
        self._curved = [i for i, word in enumerate(self._state) if word in in_slopes]
        outputs, edges = _softened(outputs, self._state)
        self._edges = Program([derivative(edge, by) for edge in edges for by in self._state])
        self.curved = bool(self._curved or edges)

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
        self._programs = Program([*outputs, *slopes]), Program([*outputs, *slopes, *terms])
        unit = 1 / units.outputs(rank)
        self._scale = np.r_[unit, np.outer(unit, units.state).ravel(), unit[self.entries[:, 1]]]

    def field(self, theta: Floats) -> Field:
        constants = dict(zip(self._parameters, theta, strict=True))
        m, n = self.outputs, len(self._state)

        def evaluate(state: Floats, cov: Floats, covariates: Covariates, terms: bool) -> Local:
            known = constants | {word: covariates.value(word) for word in self.covariates}

            def at(points: Floats, program: Program = self._programs[terms]) -> Floats:
                user = dict(zip(self._state, self._units.user_states(points), strict=True))
                return program(known | user, points.shape[1])

            with np.errstate(all="ignore"):
                slopes = at(state, self._edges).reshape(-1, *state.shape)
                slopes *= self._units.state[:, None]
                for k, variance in enumerate(np.einsum("eik,ijk,ejk->ek", slopes, cov, slopes)):
                    known[f"#width{k}"] = np.sqrt(np.fmax(2 * variance, 1e-280))
                scale = self._scale[: m + m * n + terms * len(self.entries), None]
                out = averaged(lambda points: scale * at(points), state, cov, self._curved, m)
            # A derivative may be 0 * infinity where the value is sound, as that of abs(x)^a at 0.
            out[m:][~np.isfinite(out[m:])] = 0.0
            return Local(out[:m], out[m : m + m * n].reshape(m, n, -1), out[m + m * n :])

        return evaluate


def is_linear(outputs: Sequence[Expr], parameters: Sequence[str]) -> bool:
    slopes = (derivative(expr, by) for expr in outputs for by in parameters)
    steps, names = (part for part in walk(outputs) if part.jumps), set(parameters)
    return all(names.isdisjoint(part.names) for part in (*slopes, *steps))


def _softened(outputs: Sequence[Expr], state: Sequence[str]) -> tuple[list[Expr], list[Expr]]:
    """Each sign(u) or step(u) of the state as its exact Gaussian mean; and the u of each.

    Its slope is then seen, as that of dry friction must be to hold the velocity near zero.
    """
    jumps = [p for p in walk(outputs) if p.op in ("sign", "step") and not p.names.isdisjoint(state)]
    soft = {part: node("erf", part.args[0] / name(f"#width{k}")) for k, part in enumerate(jumps)}
    means = {part: erf if part.op == "sign" else (ONE + erf) / 2 for part, erf in soft.items()}
    return [substitute(expr, means) for expr in outputs], [part.args[0] for part in jumps]
