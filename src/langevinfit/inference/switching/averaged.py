"""One linear model that stands for the states, so that the ordinary smoother can run on it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

import numpy as np

from langevinfit.discretise.equation import Want
from langevinfit.inference.linearised import Linearised
from langevinfit.inference.steps import InitialSlopes, Steps, tangent_places
from langevinfit.inference.sweep import Sweep
from langevinfit.inference.switching.posterior import smoothed_weights
from langevinfit.inference.switching.sweep import Span, SwitchingSweep
from langevinfit.numerics.arrays import Floats, Ints

_BLOCK = 2048  # rows


@dataclass(frozen=True, eq=False)
class Averaged(Linearised):
    """Each step has the mean and the covariance of its paths, under their smoothed weights."""

    offset: Floats  # (N, rows)
    J: Floats  # (N, n, rows)
    Q: Floats  # (N, N, rows)
    noise_scale: Floats  # (1, rows), the factor on Lambda

    def steps(self, rows: Ints, want: Want = Want.NOTHING) -> Steps:
        offset, J, Q = (part.take(rows, -1) for part in (self.offset, self.J, self.Q))
        (N, _, size), none = J.shape, np.zeros((0, 0, 0))
        slopes = np.zeros((N, N, 0, size)), J[:, :0], none, self.noise_scale.take(rows, -1)
        return Steps(
            offset, J, J, Q, *slopes, none, none, np.zeros(size, bool), InitialSlopes.none()
        )


def averaged(sweep: SwitchingSweep) -> Linearised:
    """From a sweep with `detail`. It comes back filtered."""
    parts = (block for span in sweep.spans() for block in _moments(sweep, span))
    offset, J, Q, scale = (np.concatenate(own).T.copy() for own in zip(*parts, strict=True))
    plain = {field.name: getattr(sweep.each[0], field.name) for field in fields(Linearised)}
    found = Averaged(**plain, offset=offset, J=J, Q=Q, noise_scale=scale)
    held = Want.HELD, tangent_places(defaultdict(int)), np.zeros(len(sweep.chunk), np.int64)
    about = Sweep(found, *held).run(np.inf)[0]
    assert about
    return replace(found, about=about)


def _moments(sweep: SwitchingSweep, span: Span) -> Iterator[tuple[Floats, ...]]:
    """For each block, the transposes of the fields of `Averaged`."""
    paths = len(sweep.graph.paths)
    weights = smoothed_weights(sweep, span) @ np.eye(paths)[sweep.graph.path]
    factors = sweep.states.factors("Lambda", sweep.parameters.values)[sweep.graph.paths[:, -1:]]
    before = np.roll(span.found.mean, 1, axis=0)
    for rows, (J, _, offset, Q), _, run, _ in span.group.blocks(span.rows):
        for part in np.array_split(np.arange(len(rows)), len(rows) // _BLOCK + 1):
            own, steps = rows[part] - span.rows.start, paths * run[part, None] + np.arange(paths)
            u, z = weights[own], before[own] * ~sweep.chunk.start[rows[part], None]
            each = offset[steps, :, 0], J.T[steps], Q[steps, ..., 0]
            b, A, noise = (np.einsum("kp,kp...->k...", u, part) for part in each)
            apart = each[0] - b[:, None] + np.einsum("kpji,kj->kpi", each[1] - A[:, None], z)
            noise += np.tril(noise, -1).mT + np.einsum("kp,kpi,kpj->kij", u, apart, apart)
            yield b, A, noise, u @ factors
