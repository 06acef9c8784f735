"""The likelihood of a model at given parameters, with its score and information."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.dataset import Dataset
from langevinfit.data.moments import starting_noise
from langevinfit.data.points import Points
from langevinfit.discretise.equation import Want
from langevinfit.discretise.substeps import discretiser, least_rate
from langevinfit.inference.filtered import Filtered, Linearisation
from langevinfit.inference.forward import tangent_places
from langevinfit.inference.linearised import Linearised
from langevinfit.inference.sweep import Sums, Sweep
from langevinfit.model.diffusion import FunctionDiffusion
from langevinfit.model.parameters import Parameters, Values
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.solver import Diverged

_MOST_LOST = 0.005  # of the rows
_SETTLED, _MOST_PASSES = 0.01, 12  # the first is a change of the log-likelihood


class Evaluation(NamedTuple):
    """The first axis of each array is the group of rows. No prior is included.

    For a linear model the score is the gradient of the log-likelihood. For others it leaves out
    some of theta's effect on the covariances, on purpose: see `_tangents`.
    """

    log_likelihood: Floats  # (groups,)
    score: Floats  # (groups, parameters)
    information: Floats  # (groups, parameters, parameters), Fisher's
    outer_product: Floats  # (groups, parameters, parameters), of the rows' scores
    linearisation: Linearisation  # each row's filtered state, innovation and log density
    substeps: int  # the most that any interval took


def evaluate(
    model: StateSpaceModel,
    parameters: Parameters,
    data: Dataset,
    about: Linearisation | None = None,
    groups: Callable[[Chunk], Ints] | None = None,
) -> Evaluation:
    """One pass of the filter. It changes none of its arguments.

    about: where to linearise the model, usually at an earlier evaluation's `linearisation`. By
        default that is found by `linearise`.
    groups: labels each row of a chunk from 0 up, as `lambda chunk: chunk.track` does. By default
        all rows form one group.

    Theta has derivatives only if it is free; the other blocks always have. `Diverged` is raised if
    the flow runs away from too many rows.
    """
    about, values = about or linearise(model, parameters, data), parameters.values
    least = least_rate(model, values["theta"], data, about.sample, about.least_rate)
    linear = lineariser(model, values, data, least)
    want = Want.THETA | Want.JACOBIAN if parameters.is_free("theta") else Want.NOTHING
    if isinstance(model.diffusion, FunctionDiffusion) and model.diffusion.varies:
        want |= Want.SKEW
    tangents, noises = _tangents(model, parameters, about.sample), model.observation.noise_names
    at = tangent_places({name: len(rows) for name, rows in tangents.items()})
    most_lost = 3 + _MOST_LOST * data.n_rows

    def sweep(
        chunk: Chunk, last: Filtered
    ) -> tuple[Filtered | None, tuple[dict[int, Sums], int, int]]:
        own = linear(chunk, last)
        labels = own.noise_index + len(noises) * groups(chunk) if groups else own.noise_index
        found, sums, lost = Sweep(own, want, at, labels).run(most_lost)
        return found, (sums, lost, own.discretiser.most_substeps)

    filtered, answers = data.bulky.change(sweep, about.filtered)
    by_chunk, lost, substeps = zip(*answers, strict=True)
    if sum(lost) > most_lost:
        raise Diverged

    count, size = 1 + max(map(max, by_chunk)) // len(noises), len(parameters.vector)
    totals = [np.zeros((count, *(size,) * rank)) for rank in (0, 1, 2, 2)]
    for label, (log_likelihood, f, G, outer) in (item for own in by_chunk for item in own.items()):
        (group, noise), M = divmod(label, len(noises)), np.zeros((len(f), size))
        for name, rows in (tangents | {"Lambda": parameters.selector(noises[noise])}).items():
            M[at[name]] = rows
        used = np.flatnonzero(M.any(axis=1))  # the other places may hold anything
        M, square = M[used], np.ix_(used, used)
        own = log_likelihood, f[used] @ M, M.T @ G[square] @ M, M.T @ outer[square] @ M
        for total, part in zip(totals, own, strict=True):
            total[group] += part
    return Evaluation(*totals, Linearisation(filtered, about.sample, least), max(substeps))  # type: ignore[arg-type,call-arg]


def linearise(
    model: StateSpaceModel, parameters: Parameters, data: Dataset, sample: Points | None = None
) -> Linearisation:
    """The filtered states of a model that is linearised about those very states.

    The first pass is that of a free particle, with a D that also covers what the force does. The
    `sample` is drawn from that pass, unless one is given. A few rows where the force curves sharply
    may never settle, so the passes are limited.
    """
    D, d = model.diffusion.typical(parameters.values).copy(), data.layout.dim
    D[:d, :d] += starting_noise(data.chunks)[0]
    free = model.forceless.parameters().with_values({**parameters.values, "D": symmetric.pack(D)})
    about = evaluate(model.forceless, free, data, Linearisation.none(data)).linearisation
    about, before = about._replace(sample=sample) if sample else about.resampled(data), np.inf
    for _ in range(_MOST_PASSES):
        found = evaluate(model, parameters.holding("theta"), data, about)
        about, now = found.linearisation, found.log_likelihood.item()
        if abs(now - before) < _SETTLED:
            break
        before = now
    return about


def lineariser(
    model: StateSpaceModel, values: Values, data: Dataset, least: float
) -> Callable[[Chunk, Filtered], Linearised]:
    """Linearises any chunk about given states, wherever it is kept. `least` is the least rate."""
    flow, resources = discretiser(model, values, data, least), data.resources
    return lambda chunk, about: Linearised(model, values, flow, resources, chunk, about)


def _tangents(model: StateSpaceModel, parameters: Parameters, sample: Points) -> dict[str, Floats]:
    """How far each parameter moves each of the filter's tangents, (tangents, parameters) by name.

    Theta moves the mean through its own tangents, and the covariances through the average of dF/dz
    over the data. For a linear force that makes the score exact. The rest of its effect on the
    covariances is left out on purpose: it would let the force imitate a varying D.
    """
    names = "initial_mean", "initial_cov", "Lambda", "error_factor", "noise_profile", "exposure"
    rows = {name: parameters.selector(name) for name in (*names, "theta")}
    rows["diffusion"] = parameters.selector(*model.diffusion.blocks())
    if parameters.is_free("theta"):
        rows["jacobian"] = model.mean_slopes(parameters["theta"], sample) @ rows["theta"]
    else:
        rows["jacobian"] = rows["theta"] = rows["theta"][:0]
    return rows
