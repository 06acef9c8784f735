"""Where the fit of one more mode starts: at the likeliest of a ladder of times."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.estimators.filter.iterate import Iterate
from langevinfit.inference.filtered import Filtered
from langevinfit.model.memory import Active, Detector, Memory, PowerLaw
from langevinfit.model.parameters import Values
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.solver import Diverged, Solver

_FIRST, _APART = 0.7, 5.0  # the briefest time that is tried, in steps; the factor to the next
_FAINT = 0.3  # of the motion without it
_OCTAVES = 16


def octave_sums(chunk: Chunk, own: Filtered) -> Floats:
    """For each octave of lags, the sum of the products of the innovations with the sums of the
    earlier ones there, and that of their squares: (2, octaves)."""
    e, rows, found = own.innovations, np.arange(len(chunk)), np.zeros((2, _OCTAVES))
    total, first = np.cumsum(np.pad(e, ((0, 0), (1, 0))), axis=1), rows - chunk.since_start
    near = total[:, :-1]
    for octave in range(min(int((rows - first).max()).bit_length(), _OCTAVES)):
        far = total.take(np.maximum(rows + 1 - 2 ** (octave + 1), first), axis=1)
        products, near = np.sum(e * (near - far), axis=0), far
        found[:, octave] = products.sum(), products @ products
    return found


def correlation(sums: Floats) -> float:
    """From `octave_sums`, about the most log-likelihood that any smooth memory could gain."""
    return float(np.sum(sums[0] ** 2 / np.maximum(sums[1], 1e-300)) / 2)


def with_mode(iterate: Iterate, kind: Memory) -> list[Iterate]:
    """Starts with one more mode, the most promising first. `kind` has none."""
    if isinstance(kind, PowerLaw):
        model = replace(iterate.model, memory=replace(kind, n=PowerLaw.rungs(kind.reach)))
        return [iterate.revised({"exponent": np.full(1, 0.99)}, model=model, last=None)]
    starts = [*_ladder(iterate, kind)]
    return [starts[j] for j in np.argsort([-_promise(own) for own in starts])]


def _ladder(iterate: Iterate, kind: Memory) -> Iterator[Iterate]:
    n = iterate.model.memory.n if iterate.model.memory else 0
    model, values = replace(iterate.model, memory=replace(kind, n=n + 1)), iterate.values
    longest = min(kind.reach[1], iterate.data.n_rows * kind.reach[0] / 30)
    rungs = 1 + int(np.log(max(longest / _FIRST / kind.reach[0], _APART)) / np.log(_APART))
    for time in _FIRST * kind.reach[0] * _APART ** np.arange(rungs):
        if n and np.abs(values["times"] - np.log(time)).min() < np.log(2):
            time *= 2.5 if time > np.exp(values["times"]).mean() else 1 / 2.5
        own = _faint(iterate, kind, time) | {"times": np.log([time])}
        for key in ("times", "strengths"):
            own[key] = np.append(values[key] if n else [], own[key])
        yield iterate.revised(own, model=model, last=None)


def _faint(iterate: Iterate, kind: Memory, time: float) -> dict[str, Floats]:
    """The strength of a mode of this time that would show, but not take over."""
    model, values, before = iterate.model, iterate.values, iterate.model.memory
    D = model.diffusion.typical(values)
    if isinstance(kind, Detector):
        return {
            "strengths": np.full(1, _FAINT * (1 - (values["strengths"].sum() if before else 0)))
        }
    A = model.jacobians(values["theta"], kind.sample).mean(axis=-1)
    if isinstance(kind, Active):  # a trap leaves less of the motion at long times
        scale = 1 + time * max(-np.trace(A) / len(D), 0.0)
        return {"strengths": symmetric.pack(_FAINT * D * scale / (1 + time))}
    if not kind.layout.inertia:
        return {"strengths": np.log([_FAINT / time])}
    T = D if before else np.atleast_2d(np.cov(kind.sample.states[kind.layout.velocities]))
    friction = max(-np.trace(A) / len(D), 0.0)
    lacking = 0.0 if before else np.trace(np.linalg.solve(T, D)) / len(D) - friction
    drag = max(_FAINT * max(friction, 1 / time), lacking * (1 + time) * (lacking > friction))
    return {"strengths": np.log([min(drag / time, 1.0)]), "D": symmetric.pack(T)}


@np.errstate(all="ignore")
def _promise(start: Iterate) -> float:
    """The log-likelihood that one step foretells, with the times held. A new mode that it would
    take away altogether promises only what it has."""
    at = start.parameters.holding("times", "exposure")
    try:
        equations = start.equations(at)
    except Diverged:
        return -np.inf
    (N, b), new = equations.normal(at.free), _newest(start.values)
    if not (np.isfinite(N).all() and np.isfinite(b).all()):
        return -np.inf
    noise = [own for own in at.constraints if np.isin(own[0], at.index("Lambda")).all()]
    step = Solver(at.free, noise).aim(at.vector, equations) - at.vector
    change, now = step[at.index("strengths")][new], at["strengths"][new]
    assert start.model.memory
    stays = change[0] > -1 if start.model.memory.thermal else (now + change) @ now > 0
    gain = step[at.free] @ (b - N @ step[at.free] / 2)
    return float(np.nan_to_num((equations.log_likelihood or 0.0) + stays * gain, nan=-np.inf))


def _newest(values: Values) -> slice:
    return slice(-(len(values["strengths"]) // len(values["times"])), None)
