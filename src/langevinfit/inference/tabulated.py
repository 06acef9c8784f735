"""A linear model over one chunk: a table of its exact steps, one for each kind of interval."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from langevinfit.discretise.equation import Want
from langevinfit.discretise.exponential import Affine, MatrixExponential
from langevinfit.discretise.paths import Legs, PathSteps, composed
from langevinfit.discretise.transition import FAR
from langevinfit.inference.linearised import Linearised
from langevinfit.inference.steps import InitialSlopes, Stepper, Steps, Table, keep_normal
from langevinfit.numerics.algebra import mirrored, product, sandwich
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.simd import padded

_ONE_PATH = np.zeros((1, 1), np.int64)


@dataclass(frozen=True, eq=False)
class Tabulated(Linearised):
    """Its linearisation points serve only the correction of the initial law."""

    equation: Affine

    @property
    def n_components(self) -> int:
        """Of the state with any averages over the exposure."""
        layout, observation = self.model.layout, self.model.observation
        averaged = layout.dim if observation.matrix is None else layout.size
        return layout.size + averaged * observation.has_blur

    def first_state(self, at: dict[str, slice]) -> tuple[Floats, Floats]:
        wide, moves = padded(at["initial_mean"].stop), self._moves(at)
        if self.model.directions:
            moves["jacobian"] = self.model.directions.by_theta @ moves["theta"]
        return self.model.initial.with_tangents(moves, wide, padded(at["theta"].stop))

    def stepper(self, want: Want, at: dict[str, slice]) -> Stepper:
        moves, held, law = self._moves(at), Want.HELD in want, self.model.initial
        table = _Steps(self, *self.equation.along(moves["theta"], moves["diffusion"]), at)
        whole = table.whole is not None

        def steps(block: slice) -> Table:
            found, kind, lost = table(block)
            initial = self.initial_slopes(np.arange(block.start, block.stop * bool(law.degree)) - 1)
            lost = lost[kind] if lost.any() else np.zeros(len(kind), bool)
            return Table(found, kind, whole, lost, initial, self.initial_weights)

        each = (2 * self.model.layout.dim + 1) * moves["theta"].shape[1] * (not held)
        size = self.resources.block_size(4 + each + table.numbers * (not whole))
        return Stepper(steps, size, whole)

    def block_size(self, want: Want = Want.NOTHING) -> int:
        table, size = self._plain, self.model.layout.size + self.model.layout.dim
        table = self._by_theta if Want.THETA in want else table
        each = size * (10 * size + 3 * len(self.values["theta"]) * (Want.THETA in want))
        return self.resources.block_size(each + table.numbers * (table.whole is None))

    @np.errstate(all="ignore")
    def steps(self, rows: Ints, want: Want = Want.NOTHING) -> Steps:
        """With no derivatives but B, if that is wanted."""
        table, pushes = self._by_theta if Want.THETA in want else self._plain, self._pushes
        (J, dJ, offset, Q), kind, lost = table(rows)
        parts = offset[..., 0], mirrored(Q[..., 0]), offset[..., pushes]
        (b, Q, R), J = (_by_row(part, kind) for part in parts), J.take(kind, axis=-1)
        B, initial = J[:, :0], self.initial_slopes(rows - 1)
        if Want.THETA in want:
            own = slice(pushes.stop, pushes.stop + len(self.values["theta"]))
            B, z = _by_row(offset[..., own], kind), self.points(rows)[1].mean
            for m, component in enumerate(z):
                B += _by_row(dJ[:, :, m, own], kind) * component
        if (at := initial.steps).size:
            lever = J.take(at, axis=-1)
            b[:, at] += product(lever, self.values["initial_mean"] @ initial.by_mean)
            Q[..., at] += sandwich(lever, self.values["initial_cov"] @ initial.by_cov)
        none = np.zeros((0, 0, 0))
        slopes = Q[:, :, None][:, :, :0], B, none, b[:0]
        return Steps(b, J, J, Q, *slopes, R, none, lost[kind], InitialSlopes.none())

    def _moves(self, at: dict[str, slice]) -> dict[str, Floats]:
        """How far each of the filter's tangents moves theta, and the diffusion's parameters."""
        wide, moves = padded(at["initial_mean"].stop), {}
        for name, by in ("theta", self.equation.D_by_theta), ("diffusion", self.equation.D_by_own):
            moves[name] = np.eye(by.shape[1], wide, at[name].start) * (
                at[name].stop > at[name].start
            )
        return moves

    @property
    def _pushes(self) -> slice:
        """The tangents of a constant force, in the tables of `steps`. Any of theta follow."""
        return slice(1, 1 + self.model.layout.n_forced)

    @cached_property
    def _plain(self) -> "_Steps":
        return self._pushed(*self.equation.held(padded(self._pushes.stop)))

    @cached_property
    def _by_theta(self) -> "_Steps":
        count, first = len(self.values["theta"]), self._pushes.stop
        of_theta = np.eye(count, padded(first + count), first)
        of_D = np.zeros((self.equation.D_by_own.shape[1], of_theta.shape[1]))
        return self._pushed(*self.equation.along(of_theta, of_D))

    def _pushed(self, force: Floats, D: Floats) -> "_Steps":
        force[:, -1, self._pushes] = np.eye(len(force))
        return _Steps(self, force, D)


class _Steps:
    """The steps with some tangents. `at` places them, if they are a filter's."""

    def __init__(
        self, own: Tabulated, force: Floats, D: Floats, at: dict[str, slice] | None = None
    ) -> None:
        self._own, self._at, N = own, at, own.n_components
        self._exponential = MatrixExponential(own.model.layout, N, force, D)
        self.numbers = 6 * N * (N + 1) * D.shape[-1]  # that each step takes to work out
        heads = own.chunk.intervals.rows
        few = len(heads) <= own.resources.block_size(self.numbers)
        self.whole = self._into(heads) if few else None

    def __call__(self, rows: Ints | slice) -> tuple[PathSteps, Ints, Mask]:
        """Some steps; which of them leads into each of these rows; and which of them are lost."""
        heads, kind = self._own.chunk.intervals.rows, self._own.chunk.intervals.kind[rows]
        if self.whole:
            return self.whole[0], kind, self.whole[1]
        present, kind = np.unique(kind, return_inverse=True)
        steps, lost = self._into(heads[present])
        return steps, kind, lost

    @np.errstate(all="ignore")
    def _into(self, rows: Ints) -> tuple[PathSteps, Mask]:
        own, model = self._own, self._own.model
        duration, exposure, n = own.duration(rows), own.exposure(rows), model.layout.size
        spans, gates = duration[:, None], np.zeros((len(rows), 1))
        if exposure is not None:
            spans = np.column_stack([np.maximum(duration - exposure, 0), exposure])
            gates = np.column_stack([gates, 1 / exposure])
        G, Q = self._exponential(spans.ravel(), gates.ravel())
        G, Q = (part.reshape(1, *spans.shape, *part.shape[1:]) for part in (G, Q))
        legs = Legs(G, Q, np.zeros(spans.shape[1], np.int64))
        plain = steps = composed(legs, _ONE_PATH, n)
        tangent = self._at["exposure"] if self._at else slice(0, 0)
        widens, N = tangent.stop > tangent.start, len(steps.J)
        T = model.observation.joint(N)
        if T is None and widens and n == N:  # the measurement needs components of its own
            T = np.eye(n)[np.arange(n + model.layout.dim) % n]
        steps = steps if T is None else steps.mapped(T)
        if widens:
            self._widen(steps, *self._by_exposure(rows, legs, plain), T, tangent.start)

        # As for any model, the prior stands in where the flow runs away.
        size = np.sum(steps.J**2, axis=(0, 1)) + np.sum(steps.offset[..., 0] ** 2, axis=1)
        lost = ~(size + np.abs(np.trace(steps.Q[..., 0], axis1=1, axis2=2)) < FAR**2)
        if lost.any():
            steps.J[..., lost] = steps.dJ[lost] = steps.offset[lost] = steps.Q[lost] = 0.0
            steps.offset[lost, :, 0], steps.Q[lost, ..., 0] = model.initial.extended(len(steps.J))
        if self._at:
            keep_normal(steps.offset, steps.Q, self._at)
        return steps, lost

    def _by_exposure(self, rows: Ints, legs: Legs, steps: PathSteps) -> tuple[Floats, Floats]:
        """The u of `Linearised._by_exposure` is E (z_before, 1) + noise. This gives E, and the
        covariance of that noise with the step's own: (steps, d, n + 1) and (steps, d, N)."""
        own, layout, (_, force, D, *_) = self._own, self._own.model.layout, self._own.equation
        n, d, H = layout.size, layout.dim, own.model.observation.matrix
        H = np.eye(d, n) if H is None else H
        G = np.concatenate([steps.J.transpose(2, 0, 1), steps.offset[..., :1]], axis=2)
        Q, scale = (
            mirrored(steps.Q[..., 0]),
            own.chunk.longest_exposure[rows, None, None] ** 2,
        )
        if own.values["exposure"].any() and (e := own.exposure(rows)) is not None:
            (dark, lit), m = legs.G[0, ..., 0].swapaxes(0, 1), G.shape[1] - n
            kicks = mirrored(legs.Q[0, :, 0, ..., 0])[:, :m, :n] @ lit[..., :n].mT
            E = dark[:, :m, [*range(n), -1]] + G[:, :m] - 2 * G[:, n:]
            C, H = kicks + Q[:, :m] - 2 * Q[:, n:], H[:, :m]
            scale = scale / (4 * e[:, None, None] ** 2)
        else:
            W = force if layout.inertia else force[:, :n] @ force
            E, C, scale = W[:, :n] @ G[:, :n], W[:, :n] @ Q[:, :n], scale / 24
            E[..., n] += W[:, n]
            if layout.inertia:
                C[..., layout.forced] += 2 * D
                H = H @ layout.jacobian(force[:, :n])[:, d:]
        E, C = scale * (H @ E), scale * (H @ C)
        return np.where(np.isfinite(E), E, 0.0), np.where(np.isfinite(C), C, 0.0)

    def _widen(self, steps: PathSteps, E: Floats, C: Floats, T: Floats | None, at: int) -> None:
        """Give the measurement its tangent by the exposure, which is at this place."""
        n, C = steps.J.shape[1], C if T is None else C @ T.T
        steps.dJ[:, n:, :, at], steps.offset[:, n:, at] = E[..., :n], E[..., n]
        steps.Q[:, n:, :, at] = C
        steps.Q[:, n:, n:, at] += C[..., n:].mT


def _by_row(table: Floats, kind: Ints) -> Floats:
    """The entry of the table for each row, which becomes the last axis."""
    return np.moveaxis(table, 0, -1).take(kind, axis=-1)
