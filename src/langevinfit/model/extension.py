"""A model with memory, written out at given values as a plain one that has hidden coordinates."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag, solve_continuous_lyapunov

from langevinfit.data.layout import Layout
from langevinfit.data.points import Points
from langevinfit.model.diffusion import Diffusion, DiffusionField, FunctionDiffusion, StepDiffusion
from langevinfit.model.initial import InitialLaw
from langevinfit.model.memory import MEMORY, PUSH, Memory
from langevinfit.model.parameters import Parameters, Values
from langevinfit.model.statespace import Directions, StateSpaceModel
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.terms.functions.extended import Extended

_NUDGE = 1e-7  # relative
_SLOWEST = 1e-6  # per step: the rate at which a free particle is taken to return


class Matrices(NamedTuple):
    """Of the whole state z, at given values. F and D are those of the seen coordinates."""

    force: Floats  # takes (F, z, 1) to the force on all the forced components
    diffusion: Floats  # takes (packed D, z, 1) to their packed diffusion
    mean: Floats  # of the first state
    cov: Floats


@dataclass(frozen=True, eq=False)
class Extension:
    model: StateSpaceModel  # with its memory
    values: Values

    def lowered(self, derivatives: bool = True) -> tuple[StateSpaceModel, Values]:
        """The plain model and its values. For `derivatives`, its "theta" ends with a zero for each
        of the memory's parameters, and its `directions` hold their effect on the covariances."""
        model, own, n = self.model, self.matrices, self.model.layout.size
        by_memory = Matrices(*(part[None][:0] for part in own))
        initial, rows = InitialLaw(own.mean, own.cov, model.initial.noise), len(own.diffusion)
        none = np.zeros((rows + own.force[:, self.layout.dim : -1].size, 0))
        directions = Directions(none[:rows], none, np.zeros((0, len(self.values["theta"]))))
        if derivatives:
            by_memory = Matrices(
                *(part[self._inputs.index(*MEMORY, PUSH)] for part in self._slopes)
            )
            k = len(by_memory.force)
            initial, directions = replace(initial, tangents=self._of_law(k)), self._directions(k)
        drift = Extended(model.drift, n, own.force, by_memory.force)
        values = {**self.values, "theta": np.pad(self.values["theta"], (0, len(by_memory.force)))}
        diffusion: Diffusion = _Varying(self.layout.n_forced, model.diffusion, n, own, by_memory)
        if type(model.diffusion) is Diffusion:
            diffusion, values["D"] = Diffusion(diffusion.dim), _applied(own.diffusion, values["D"])
        observation = replace(model.observation, matrix=self.measured)
        plain = replace(model, layout=self.layout, initial=initial, memory=None, tie=None)
        return replace(
            plain, drift=drift, diffusion=diffusion, observation=observation, directions=directions
        ), values

    @cached_property
    def layout(self) -> Layout:
        seen = self.model.layout
        names = (
            f"mode {j} {axis}" for j in range(self._memory.n) for axis in seen.names[: seen.dim]
        )
        return replace(seen, hidden=tuple(names))

    @property
    def measured(self) -> Floats | None:
        """H, unless the positions are measured as they are."""
        weights = np.concatenate([np.eye(self.layout.order)[0], np.ones(self._memory.n)])
        return np.kron(weights, np.eye(self.layout.dim)) if self._memory.seen else None

    @cached_property
    def matrices(self) -> Matrices:
        return self._at(self._inputs.values)

    @cached_property
    def equation(self) -> tuple[Floats, Floats]:
        """The first two of the `matrices`, which need no stationary state."""
        return self._equation(self._inputs.values)

    @property
    def jacobian(self) -> Floats:
        """The mean of d(dz/dt)/dz."""
        return self.layout.jacobian(self._forced_slopes(self.equation[0], self._inputs["A"]))

    @property
    def D(self) -> Floats:
        """The typical diffusion of all the forced components."""
        return symmetric.unpack(_applied(self.equation[1], self._inputs["D"]))

    @property
    def white(self) -> Floats:
        """The typical D of the seen coordinates."""
        A = self._inputs["A"].reshape(self.layout.dim, -1)
        return self._memory.white(symmetric.unpack(self._inputs["D"]), A)

    @property
    def _memory(self) -> Memory:
        assert self.model.memory
        return self.model.memory

    @cached_property
    def _points(self) -> Points:
        """Over which the force is averaged. One will do for a force that is affine."""
        sample, drift = self._memory.sample, self.model.drift
        middle = Points(sample.states.mean(axis=1, keepdims=True), sample.covariates.at(slice(1)))
        return sample if drift.curved or drift.covariates else middle

    @cached_property
    def _inputs(self) -> Parameters:
        """All that the matrices depend on. "A" and "F" are the means of dF/dz and of the force."""
        F, A, _ = self.model.drift.at(self.values["theta"], self._points)
        own = {key: self.values[key] for key in (*MEMORY, PUSH) if key in self.values}
        D = symmetric.pack(self.model.diffusion.typical(self.values))
        return Parameters.of(D=D, **own, A=A.mean(axis=-1).ravel(), F=F.mean(axis=-1))

    @cached_property
    def _slopes(self) -> Matrices:
        """By each of the inputs, as a first axis."""
        inputs, found = self._inputs, []
        for key, own in inputs.values.items():
            tiny = key == "D" or (key == "strengths" and self._memory.kind == "active")
            size = _NUDGE * (np.abs(own).max() if tiny else 1.0)
            size *= -1 if key == "exponent" and own[0] < 1 else 1  # the ladder changes form at 1
            if key in ("A", "F") and not len(self.values["theta"]):  # which nothing then moves
                found += [[0 * part for part in self.matrices]] * len(own)
                continue
            for h in size * np.eye(len(own)):
                moved = self._at({**inputs.values, key: own + h})
                found.append([(a - b) / size for a, b in zip(moved, self.matrices, strict=True)])
        return Matrices(*map(np.array, zip(*found, strict=True)))

    def _at(self, inputs: Values) -> Matrices:
        force, diffusion = self._equation(inputs)
        return Matrices(force, diffusion, *self._first_state(inputs, force, diffusion))

    def _equation(self, inputs: Values) -> tuple[Floats, Floats]:
        layout, memory, D = self.layout, self._memory, symmetric.unpack(inputs["D"])
        (push, drag, relax, noise, drive), unit = memory.modes(inputs), np.eye(layout.dim)
        columns = push, 0 * push, *[drag] * layout.inertia, *relax.T
        force = _kron(np.column_stack(columns), unit)
        force = np.concatenate([force, np.zeros((len(force), 1))], axis=1)
        by_D = _kron(noise, symmetric.generators(layout.dim))
        own = np.zeros(by_D.shape[:2])
        for k, block in enumerate(() if drive is None else drive, 1):
            own[k * len(D) : (k + 1) * len(D), k * len(D) : (k + 1) * len(D)] = block
        if memory.thermal and layout.inertia:
            own[: len(D), : len(D)] = memory.white(D, inputs["A"].reshape(len(D), -1))
        parts = by_D, np.zeros((*own.shape, layout.size)), own[..., None]
        return force, symmetric.pack(np.concatenate(parts, axis=2))

    def _first_state(
        self, inputs: Values, force: Floats, diffusion: Floats
    ) -> tuple[Floats, Floats]:
        """The seen coordinates keep their law. Given them, the modes have that of the stationary
        state under the mean slope of the force."""
        law, layout, n, d = self.model.initial, self.layout, self.model.layout.size, self.layout.dim
        middle, hidden = self._points.states.mean(axis=1), force[d:, d + n : -1]
        mean = -np.linalg.solve(hidden, force[d:, : d + n] @ np.append(inputs["F"], middle))
        K: Any
        if self._memory.thermal:
            K, S = (
                np.zeros((len(mean), n)),
                np.kron(np.eye(self._memory.n), symmetric.unpack(inputs["D"])),
            )
        else:
            A = layout.jacobian(self._forced_slopes(force, inputs["A"]))
            A[:n, :n] -= np.eye(n) * max(np.linalg.eigvals(A[:n, :n]).real.max() + _SLOWEST, 0.0)
            noise = np.zeros(A.shape)
            noise[n - d :, n - d :] = symmetric.unpack(_applied(diffusion, inputs["D"]))
            C = solve_continuous_lyapunov(A, -2 * noise)
            K = np.linalg.solve(C[:n, :n], C[:n, n:]).T
            S = symmetric.clip(C[n:, n:] - K @ C[:n, n:])
        lift = np.vstack([np.eye(n), K])
        cov = lift @ law.cov @ lift.T
        cov[n:, n:] += S
        return np.append(law.mean, mean + K @ (law.mean - middle)), cov

    def _forced_slopes(self, force: Floats, A: Floats) -> Floats:
        """dF/dz of all the forced components, with any axes of `force` in front."""
        d, n = self.layout.dim, self.model.layout.size
        slopes = force[..., d:-1].copy()
        slopes[..., :n] += force[..., :d] @ A.reshape(d, n)
        return slopes

    def _of_law(self, k: int) -> dict[str, tuple[Floats, Floats]]:
        """The `tangents` of the initial law, for k parameters of the memory."""
        (_, _, mean, cov), inputs = self._slopes, self._inputs
        by_F = self.model.drift.sensitivity(self.values["theta"], self._points).mean(axis=-1)
        by_theta = np.pad(mean[inputs.index("F")].T @ by_F, ((0, 0), (0, k)))
        rest = inputs.index(*MEMORY, PUSH, "A")
        slopes = {"theta": (by_theta, cov[:0].T), "jacobian": (mean[rest].T, cov[rest].T)}
        if not isinstance(self.model.diffusion, FunctionDiffusion):
            slopes["diffusion"] = mean[inputs.index("D")].T, cov[inputs.index("D")].T
        return slopes

    def _directions(self, k: int) -> Directions:
        """The memory's parameters, and then the entries of the seen force's dF/dz."""
        model, inputs, own, d = self.model, self._inputs, self.matrices, self.layout.dim
        rest, entries = inputs.index(*MEMORY, PUSH, "A"), len(inputs["A"])
        by_A = self._forced_slopes(self._slopes.force[rest], inputs["A"])
        by_A[k:, :, : entries // d] = own.force[:, :d] @ np.eye(entries).reshape(entries, d, -1)
        slopes = _applied(self._slopes.diffusion, inputs["D"]).T
        of_D = own.diffusion[:, : len(inputs["D"])] + slopes[:, inputs.index("D")]
        by_D = slopes[:, rest]
        if type(model.diffusion) is not Diffusion:
            count = sum(len(block.value) for block in model.diffusion.blocks().values())
            of_D, by_D = np.eye(count + k, count), np.eye(count + k, len(rest), -count)
        seen = model.mean_slopes(self.values["theta"], self._memory.sample)
        by_theta = np.roll(block_diag(np.eye(k), seen), -k, axis=1)
        return Directions(of_D, np.vstack([by_D, by_A.reshape(len(rest), -1).T]), by_theta)


def _kron(a: Floats, b: Floats) -> Floats:
    """The Kronecker product over the first two axes. NumPy's takes long on such small arrays."""
    return np.einsum("ij,kl...->ikjl...", a, b).reshape(len(a) * len(b), -1, *b.shape[2:])


def _applied(diffusion: Floats, packed: Floats) -> Floats:
    return diffusion[..., : len(packed)] @ packed + diffusion[..., -1]


@dataclass(frozen=True, eq=False)
class _Varying(Diffusion):
    """A D that is no plain constant, with the modes'. Derivatives by the memory's parameters
    follow those by its own."""

    inner: Diffusion
    seen: int  # components of the state
    own: Matrices
    slopes: Matrices

    @property
    def varies(self) -> bool:
        return self.inner.varies

    def typical(self, values: Values) -> Floats:
        packed = symmetric.pack(self.inner.typical(values))
        return symmetric.unpack(_applied(self.own.diffusion, packed))

    def over_steps(self, values: Values, states: Floats, derivatives: bool = True) -> StepDiffusion:
        D, slopes, gradient = self.inner.over_steps(values, states[: self.seen], derivatives)
        if D.ndim == 2:
            return StepDiffusion(self.typical(values))
        given = np.concatenate([symmetric.pack(D), states, np.ones((1, states.shape[1]))])
        whole = symmetric.unpack(self.own.diffusion @ given)
        if gradient is None:
            return StepDiffusion(whole)
        by_D, by_memory = self.own.diffusion[:, : len(gradient)], self.slopes.diffusion @ given
        slopes = np.concatenate([np.tensordot(by_D, slopes, 1), by_memory.swapaxes(0, 1)], axis=1)
        gradient = np.pad(
            np.tensordot(by_D, gradient, 1), ((0, 0), (0, len(states) - self.seen), (0, 0))
        )
        return StepDiffusion(whole, slopes, gradient)

    def field(self, values: Values) -> DiffusionField | None:
        if not isinstance(self.inner, FunctionDiffusion):
            return None
        function = Extended(
            self.inner.function, self.seen, self.own.diffusion, self.slopes.diffusion
        )
        return DiffusionField(function, function.field(values["D"]), self.typical(values))

    def at(self, values: Values, points: Points) -> Floats:
        packed = symmetric.pack(
            self.inner.at(values, points._replace(states=points.states[: self.seen]))
        )
        return symmetric.unpack(
            self.own.diffusion[:, : len(packed)] @ packed + self.own.diffusion[:, -1:]
        )
