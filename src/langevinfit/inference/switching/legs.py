"""The linear steps over the legs of some intervals, in each state, with their derivatives."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from langevinfit.discretise.equation import Interval, Want
from langevinfit.discretise.exponential import MatrixExponential
from langevinfit.discretise.paths import Legs
from langevinfit.inference.linearised import Linearised
from langevinfit.inference.switching.graph import nodes
from langevinfit.inference.tabulated import Tabulated
from langevinfit.numerics.algebra import identity, product
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.simd import aligned

_NUDGE = 1e-6  # of the exposure
# The spans and the exposure; then the same with an unknown exposure nudged, if it has a tangent.
_Spans = Sequence[tuple[Floats, Floats | None]]


@dataclass(frozen=True, eq=False)
class LegMaker:
    """Each piece of an interval has a leg before the exposure, and one within it."""

    each: Sequence[Linearised]  # the model in each state, all about the same points
    slopes: Sequence[tuple[Floats, Floats]]  # of each one's "theta" and "D", by the tangents
    by_exposure: Floats  # (tangents,), of the logarithm of an exposure that was not given
    count: int  # of the nodes

    def __call__(self, rows: Ints) -> tuple[Legs, int]:
        """For the steps into these rows; and from how many of them the flow ran away."""
        first = self.each[0]
        exposure, layout = first.exposure(rows), first.model.layout
        spans = self.spans(rows, exposure)
        used = np.flatnonzero(spans.any(axis=1)) if spans.any() else np.zeros(1, np.int64)
        H, T = first.model.observation.matrix, len(self.by_exposure)
        N = layout.size + (layout.dim if H is None else layout.size) * (exposure is not None)
        shape = len(self.each), len(rows), len(used), N
        G, Q = aligned((*shape, N + 1, T), np.empty), aligned((*shape, N, T), np.empty)
        lost, unknown = np.zeros(len(rows), bool), np.isnan(first.chunk.exposure[rows])
        less = None
        if exposure is not None and self.by_exposure.any():
            less = exposure * (1 - _NUDGE * unknown)
        given = [(spans, exposure), *([] if less is None else [(self.spans(rows, less), less)])]
        for s, own in enumerate(self.each):
            fill = self._exact if isinstance(own, Tabulated) else self._stepped
            lost |= fill(s, rows, used, given, G[s], Q[s])
        if lost.any():  # the prior stands in, as in the ordinary filter
            law, pick = first.model.initial, np.arange(N) % layout.size
            G[:, lost], Q[:, lost] = 0.0, 0.0
            G[..., N, 0][:, lost], Q[..., 0][:, lost] = law.mean[pick], law.cov[np.ix_(pick, pick)]
        return Legs(G, Q, used // 2), int(lost.sum())

    @cached_property
    def _exponentials(self) -> list[list[MatrixExponential]]:
        """Of each state: with the tangents, and then without them if the exposure is nudged."""
        found = []
        for own, slopes in zip(self.each, self.slopes, strict=True):
            assert isinstance(own, Tabulated)
            equations = (
                own.equation.along(*slopes),
                *[own.equation.held()] * bool(self.by_exposure.any()),
            )
            given = own.model.layout, own.n_components
            found.append([MatrixExponential(*given, *equation) for equation in equations])
        return found

    @np.errstate(all="ignore")
    def _exact(self, s: int, rows: Ints, used: Ints, given: _Spans, *out: Floats) -> Mask:
        """Set G and Q of a state that has a linear model. Returns the rows that failed."""
        found, *moved = (
            exponential(spans[used].T.ravel(), _gates(used, rows, exposure).T.ravel())
            for exponential, (spans, exposure) in zip(self._exponentials[s], given, strict=False)
        )
        for part, total, *nudged in zip(found, out, *moved, strict=True):
            for other in nudged:
                part += (part[..., :1] - other[..., :1]) * (self.by_exposure / _NUDGE)
            total[:] = part.reshape(total.shape)
        return ~np.isfinite(sum(part.reshape(len(rows), -1).sum(axis=1) for part in out))

    def _stepped(self, s: int, rows: Ints, used: Ints, given: _Spans, *out: Floats) -> Mask:
        """Likewise, for one that takes substeps."""
        own, (of_theta, of_D), (G, Q) = self.each[s], self.slopes[s], out
        (value, dG, noise, dQ), *nudged = (
            _affine(own, rows, spans, used, exposure, G.shape[2], not k)
            for k, (spans, exposure) in enumerate(given)
        )
        moved = nudged[0] if nudged else (value, dG, noise)
        of_both = np.vstack([of_D, of_theta])[: dQ.shape[2]]
        lost = self._fill(G, value, value - moved[0], dG, of_theta)
        return lost | self._fill(Q, noise, noise - moved[2], dQ, of_both)

    @np.errstate(all="ignore")
    def _fill(self, out: Floats, value: Floats, nudge: Floats, slopes: Floats, of: Floats) -> Mask:
        """Set the value and the tangents, from the change under a nudge of the exposure and the
        `slopes` by parameters, which the tangents move by `of`. Returns the rows that failed."""
        parts = np.concatenate([value[:, :, None], nudge[:, :, None], slopes], axis=2)
        mix = np.vstack([np.eye(1, out.shape[-1]), self.by_exposure / _NUDGE, of])
        flat = np.ascontiguousarray(_first(parts)).reshape(-1, len(mix))
        np.matmul(flat, mix, out=out.reshape(len(flat), -1))
        return ~np.isfinite(parts.reshape(-1, len(out)).sum(axis=0))

    def spans(self, rows: Ints, exposure: Floats | None) -> Floats:
        """(2 pieces, rows): each piece's time before the exposure, and then within it."""
        first, (bounds, _) = self.each[0], nodes(self.count)
        lit = np.zeros(len(rows)) if exposure is None else exposure
        duration = np.where(first.chunk.start[rows], lit, first.chunk.dt[rows])
        edges = np.outer(bounds, duration)
        dark = np.diff(np.minimum(edges, duration - lit), axis=0)
        if exposure is not None and self.by_exposure.any():  # so that its nudge adds no leg
            dark[0] += 1e-300
        return np.stack([dark, np.maximum(np.diff(edges, axis=0) - dark, 0)], 1).reshape(
            -1, len(rows)
        )


def _gates(used: Ints, rows: Ints, exposure: Floats | None) -> Floats:
    """(legs, rows)"""
    return np.outer(used % 2, np.zeros(len(rows)) if exposure is None else 1 / exposure)


def _first(array: Floats) -> Floats:
    """With its last two axes, the leg and the row, brought to the front in reverse."""
    return np.moveaxis(array, (-1, -2), (0, 1))


@np.errstate(all="ignore")
def _affine(
    own: Linearised,
    rows: Ints,
    spans: Floats,
    used: Ints,
    exposure: Floats | None,
    N: int,
    derivatives: bool,
) -> tuple[Floats, ...]:
    """The map z -> G (z, 1) + noise along this state's own flow, with the used legs and the rows
    as the last axes: G, dG by theta, Q, and dQ by the diffusion's parameters and then by theta.

    J has no derivatives, and Q has them by D alone, unless the model has a memory.
    """
    flow, values, n = own.discretiser, own.values, own.model.layout.size
    gates = _gates(used, rows, exposure)
    (z, P), more, found = own.points(rows)[1], (0, N - n), []
    z, P, covariates = (
        np.pad(z, (more, (0, 0))),
        np.pad(P, (more, more, (0, 0))),
        own.departure(rows),
    )
    D, directions = own.model.diffusion.typical(values), own.model.directions
    want = Want.THETA | Want.JACOBIAN if directions else Want.THETA
    want = want if derivatives else Want.HELD
    for span, gate in zip(spans[used], gates, strict=True):
        moved = flow.advance(Interval(z, P, covariates, span, D), want, gate)
        G = np.concatenate([moved.J, (moved.end - product(moved.J, z))[:, None]], axis=1)
        dG = dQ = G[:0]
        if derivatives:
            dG = moved.B[:, None] * identity(N + 1, 1)[N, :, None]
            dQ = moved.dQ
        if derivatives and directions:
            by_D, further = np.split(directions.of(dQ), [directions.of_D.shape[1]], axis=2)
            dQ = np.concatenate([by_D, directions.by_theta.T @ further], axis=2)
        found.append((G, dG, moved.Q, dQ))
        z, P, covariates = moved.end, moved.cov, covariates.later(span)
    return tuple(np.stack(part, axis=-2) for part in zip(*found, strict=True))
