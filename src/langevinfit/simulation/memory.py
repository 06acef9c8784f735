"""The modes of a fitted memory, as further coordinates of a simulation in the user's units."""

from collections.abc import Sequence

import numpy as np

from langevinfit.expressions.tree import Expr, name, number, total
from langevinfit.model.extension import Extension
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.information import covariance_root
from langevinfit.results.result import Result
from langevinfit.terms.functions.extended import Extended
from langevinfit.terms.functions.function import Function

Formulas = Sequence[Expr] | None


class Modes:
    """A mode has the unit of the coordinate on which the force acts."""

    def __init__(self, fit: Result, push: Expr | None = None) -> None:
        """`push` multiplies the modes where they act on the seen coordinates."""
        self._push, self.inputs = push, {*push.names} if push else set[str]()
        own, self._units = Extension(fit.estimate.model, fit.estimate.values), fit.data.units
        units, self._own, self.layout = self._units, own.matrices, own.layout
        forced = np.resize(units.state[units.layout.forced], own.layout.n_forced)
        self.state = np.append(units.state, forced[units.dim :])
        self._pairs = np.triu_indices(len(forced))
        D = np.outer(forced, forced)[self._pairs][:, None] / units.time
        self._force = (
            forced[:, None] / units.time * own.matrices.force / [*units.force, *self.state, 1.0]
        )
        self._diffusion = (
            D
            * own.matrices.diffusion
            / [*units.diffusion[np.triu_indices(units.dim)], *self.state, 1.0]
        )
        H = np.eye(units.dim, own.layout.size) if own.measured is None else own.measured
        self.measured = units.length[:, None] * H / self.state

    def functions(self, force: Function, diffusion: Function) -> tuple[Function, Function]:
        """Of the whole state, from those of the seen one."""
        n, none = self._units.layout.size, np.zeros((0, 1, 1))
        return Extended(force, n, self._force, none), Extended(diffusion, n, self._diffusion, none)

    def expressions(self, force: Formulas, diffusion: Formulas) -> tuple[Formulas, Formulas]:
        """Likewise. A diffusion's are the entries of its upper triangle."""
        if not (force and diffusion):
            return None, None
        rest, (a, b) = [*map(name, self.layout.names), number(1.0)], self._pairs
        entries = (1 + (a == b))[:, None] * self._diffusion
        entries[:, : len(diffusion)] /= 1 + np.equal(*np.triu_indices(len(force)))

        def mixed(G: Floats, own: Sequence[Expr]) -> list[Expr]:
            return [
                total(number(g) * part for g, part in zip(row, [*own, *rest], strict=True) if g)
                for row in G
            ]

        forces = mixed(self._force, force)
        if push := self._push:
            forces[: len(force)] = (
                F + push * (own - F) for F, own in zip(force, forces, strict=False)
            )
        return forces, mixed(entries, diffusion)

    def with_first(self, states: Floats, rng: np.random.Generator) -> Floats:
        """These first states, (tracks, seen), each with modes drawn from their law given it."""
        (_, _, mean, cov), n = self._own, states.shape[1]
        K = np.linalg.solve(cov[:n, :n], cov[:n, n:])
        root = covariance_root(cov[n:, n:] - cov[n:, :n] @ K)
        modes = mean[n:] + (self._units.standard_states(states.T).T - mean[:n]) @ K
        modes += rng.standard_normal((len(states), root.shape[1])) @ root.T
        return np.hstack([states, modes * self.state[n:]])
