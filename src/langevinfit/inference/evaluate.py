"""The likelihood of a model at given parameters, with its score and information."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.dataset import Dataset
from langevinfit.data.moments import starting_noise
from langevinfit.data.points import Points
from langevinfit.discretise.equation import Want
from langevinfit.discretise.exponential import Affine
from langevinfit.discretise.runge_kutta import RungeKutta
from langevinfit.discretise.substeps import is_exact, least_rate, longest_step
from langevinfit.inference.filtered import Filtered, Linearisation
from langevinfit.inference.fused import FusedSweep
from langevinfit.inference.linearised import Linearised
from langevinfit.inference.steps import tangent_places
from langevinfit.inference.sums import Sums
from langevinfit.inference.sweep import Sweep
from langevinfit.inference.tabulated import Tabulated
from langevinfit.inference.tiled import TiledSweep
from langevinfit.model.extension import Extension
from langevinfit.model.memory import MEMORY
from langevinfit.model.observation import NOISE
from langevinfit.model.parameters import Parameters, Values
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.chunks import added
from langevinfit.numerics.solver import Diverged
from langevinfit.terms.functions.linear import FAST, Linear

_MOST_LOST, _WARMING = 0.005, 0.2  # of the rows
_SETTLED, _MOST_PASSES = 0.01, 12  # the first is a change of the log-likelihood
_HELD = (
    Want.HELD,
    tangent_places(defaultdict(int)),
    attrgetter("dataset"),
)  # a pass with no tangents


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
    # Each dataset's score, information and outer product, by the block "D" and by its own parts of
    # "Lambda" and "error_factor".
    by_dataset: tuple[Floats, ...] = ()
    # Each noise's share of the score of "exposure", and of its rows of the two matrices.
    by_exposure: tuple[Floats, ...] = ()
    restriction: Any = None  # a `Restriction`, if offsets of the measurement were integrated out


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
    want = wanted(parameters)
    # With substeps, the score is exact only about the filter's own states. Hidden ones move much.
    if (model.memory or model.layout.hidden) and want and model.is_linear and not is_exact(model):
        about = filtered_once(model, values, data, about)
    tangents, datasets = _tangents(model, parameters, about.sample), data.source.outline.n_datasets
    if not data.has_errors:  # there is nothing for the factor to move
        tangents["error_factor"] = tangents["error_factor"][:0]
    at = tangent_places({name: len(rows) for name, rows in tangents.items()})

    def label(chunk: Chunk) -> Ints:
        return chunk.dataset + datasets * groups(chunk) if groups else chunk.dataset

    found, by_chunk, substeps = _filtered(model, values, data, about, want, at, label)
    return assembled(model, parameters, data, tangents, at, found, by_chunk, substeps)


def filtered_once(
    model: StateSpaceModel, values: Values, data: Dataset, about: Linearisation
) -> Linearisation:
    """One pass of the filter with no derivatives."""
    return _filtered(model, values, data, about, *_HELD)[0]


def wanted(parameters: Parameters) -> Want:
    """The derivatives that the steps need, beyond those by the diffusion."""
    moves = any(map(parameters.is_free, ("theta", *MEMORY)))
    return Want.THETA | Want.JACOBIAN if moves else Want.NOTHING


def assembled(
    model: StateSpaceModel,
    parameters: Parameters,
    data: Dataset,
    tangents: dict[str, Floats],
    at: dict[str, slice],
    found: Linearisation,
    by_chunk: Iterable[dict[int, Sums]],
    substeps: int,
) -> Evaluation:
    """From each chunk's sums by tangents. Their labels count the datasets within each group."""
    values, datasets = parameters.values, data.source.outline.n_datasets
    labels, sums = zip(*(item for own in by_chunk for item in own.items()), strict=True)
    group, dataset = np.divmod(labels, datasets)
    noise = model.observation.group_of(dataset)
    totals, shares = _totals(parameters, tangents, at, zip(group, noise, sums, strict=True))
    D, *noises = (range(at[key].start, at[key].stop) for key in ("diffusion", *NOISE))
    own = np.array([*D[: len(values["D"])], *noises[0], *noises[1]], np.int64)
    square, size = (own[:, None], own), len(own) + (not data.has_errors)
    each = tuple(np.zeros((datasets, *(size,) * rank)) for rank in (1, 2, 2))
    for index, (_, f, G, outer) in zip(dataset, sums, strict=True):
        for total, part in zip(each, (f[own], G[square], outer[square]), strict=True):
            total[(index, *map(slice, part.shape))] += part
    return Evaluation(*totals, found, substeps, each, shares)  # type: ignore[arg-type,call-arg]


def _filtered(
    model: StateSpaceModel,
    values: Values,
    data: Dataset,
    about: Linearisation,
    want: Want,
    at: dict[str, slice],
    label: Callable[[Chunk], Ints],
    may_lose: float = _MOST_LOST,
) -> tuple[Linearisation, tuple[dict[int, Sums], ...], int]:
    """One pass: its filtered states, each chunk's sums by label, and the most substeps."""
    least = least_rate(model, values["theta"], data, about.sample, about.least_rate)
    linear, most_lost = (
        lineariser(model, values, data, least, Want.HELD not in want),
        3 + may_lose * data.n_rows,
    )
    if model.bends or model.diffusion.varies:
        want |= Want.SKEW

    def sweep(
        chunk: Chunk, last: Filtered
    ) -> tuple[Filtered | None, tuple[dict[int, Sums], int, int]]:
        own = linear(chunk, last)
        kind = next((kind for kind in (TiledSweep, FusedSweep) if kind.suits(own, want)), Sweep)
        found, sums, lost = kind(own, want, at, label(chunk)).run(most_lost)
        return found, (sums, lost, own.discretiser.most_substeps)

    filtered, answers = data.bulky.change(sweep, about.filtered)
    by_chunk, lost, substeps = zip(*answers, strict=True)
    if sum(lost) > most_lost:
        raise Diverged
    return Linearisation(filtered, about.sample, least), by_chunk, max(substeps)  # type: ignore[arg-type]


def _totals(
    parameters: Parameters,
    tangents: dict[str, Floats],
    at: dict[str, slice],
    sums: Iterable[tuple[int, int, Sums]],
) -> tuple[list[Floats], tuple[Floats, ...]]:
    """The sums over each group by the parameters, from those by tangents of (group, noise); and
    an evaluation's `by_exposure`."""
    gathered = defaultdict[tuple[int, int], list[Sums]](list)
    for group, noise, own in sums:
        gathered[group, noise].append(own)
    size = len(parameters.vector)
    M = np.zeros((max(place.stop for place in at.values()), size))
    for name, rows in tangents.items():
        M[at[name]] = rows
    used, columns = (np.flatnonzero(M.any(axis=k)) for k in (1, 0))  # others may hold anything
    M, square = M[used[:, None], columns], (used[:, None], used)
    # The tangents are those of the first noise. Each further one lies this much further on.
    stride = np.zeros(size, np.int64)
    for key in NOISE:
        stride[parameters.index(key)] = len(tangents[key])
    totals = [np.zeros((1 + max(gathered)[0], *(size,) * rank)) for rank in (0, 1, 2, 2)]
    noises, e = 1 + max(noise for _, noise in gathered), at["exposure"]
    shares = np.zeros(noises), np.zeros((noises, size)), np.zeros((noises, size))
    for (group, noise), parts in gathered.items():
        (log_likelihood, f, G, outer), to = added(parts), columns + noise * stride[columns]
        totals[0][group] += log_likelihood
        totals[1][group, to] += f[used] @ M
        shares[0][noise] += f[e].sum()
        for total, share, part in zip(totals[2:], shares[1:], (G, outer), strict=True):
            total[group, to[:, None], to] += M.T @ part[square] @ M
            share[noise, to] += part[e].sum(axis=0)[used] @ M
    return totals, shares


def linearise(
    model: StateSpaceModel,
    parameters: Parameters,
    data: Dataset,
    sample: Points | None = None,
    passes: int = _MOST_PASSES,
    about: Linearisation | None = None,
) -> Linearisation:
    """The filtered states of a model that is linearised about those very states.

    Unless it has states to start `about`, the first pass is that of a free particle, with a D that
    also covers what the force does. The `sample` is drawn from that pass, unless one is given. A
    few rows where the force curves sharply may never settle, so the `passes` are limited. About the
    first, rough points the flow may run away from more rows than `evaluate` allows.
    """
    if is_exact(model) and not model.initial.degree and sample and passes:
        about = about or Linearisation.none(data)._replace(sample=sample)
        return filtered_once(model, parameters.values, data, about)
    about, before = about or _first_pass(model, parameters, data, sample), np.inf
    for _ in range(passes):
        about, by_chunk, _ = _filtered(model, parameters.values, data, about, *_HELD, _WARMING)
        now = sum(own.log_likelihood for sums in by_chunk for own in sums.values())
        if abs(now - before) < _SETTLED:
            break
        before = now
    return about


def _first_pass(
    model: StateSpaceModel, parameters: Parameters, data: Dataset, sample: Points | None
) -> Linearisation:
    D, d = model.diffusion.typical(parameters.values).copy(), data.layout.dim
    first = _first_model(model, parameters["theta"], sample)
    if not isinstance(first.drift, Linear):
        D[:d, :d] += starting_noise(data.chunks)[0]
    free = model.forceless.parameters().with_values({**parameters.values, "D": symmetric.pack(D)})
    about = _filtered(first, free.values, data, Linearisation.none(data), *_HELD)[0]
    return about._replace(sample=sample) if sample else about.resampled(data)


def _first_model(model: StateSpaceModel, theta: Floats, sample: Points | None) -> StateSpaceModel:
    """A free particle; but if the force turns the state fast, its mean slope over the sample."""
    if sample and model.drift.curved:
        A = np.nan_to_num(model.jacobians(theta, sample).mean(axis=-1))
        if (poles := np.linalg.eigvals(A)).imag.max() > max(FAST, -poles.real.min()):
            return replace(model.forceless, drift=Linear(A[model.layout.forced]))
    return model.forceless


def lineariser(
    model: StateSpaceModel, values: Values, data: Dataset, least: float, derivatives: bool = True
) -> Callable[[Chunk, Filtered], Linearised]:
    """Linearises any chunk about given states, wherever it is kept. `least` is the least rate."""
    model = model.anchored(values)
    if model.memory:
        model, values = Extension(model, values).lowered(derivatives)
    given = (
        model,
        values,
        RungeKutta(model, values, least, longest_step(model, data)),
        data.resources,
    )
    kind = partial(Tabulated, equation=Affine.of(model, values)) if is_exact(model) else Linearised
    return lambda chunk, about: kind(*given, chunk, about.resized(model.initial))


def _tangents(model: StateSpaceModel, parameters: Parameters, sample: Points) -> dict[str, Floats]:
    """How far each parameter moves each of the filter's tangents, (tangents, parameters) by name.

    In a table of exact steps, theta's own tangents hold all that it does. In others they move the
    mean, and it moves the covariances through the average of dF/dz over the data. The rest of its
    effect on them is left out on purpose: it would let the force imitate a varying D.
    """
    names = "initial_mean", "initial_cov", "Lambda", "error_factor", "noise_profile", "exposure"
    rows = {name: parameters.selector(name) for name in (*names, "theta")}
    rows |= {key: rows[key][: len(rows[key]) // model.observation.n_noises] for key in NOISE}
    rows["diffusion"] = parameters.selector(*model.diffusion.blocks())
    rows["jacobian"], memory = rows["theta"][:0], parameters.selector(*MEMORY)
    if not wanted(parameters):
        return rows | {"theta": rows["jacobian"]}
    if not is_exact(model):  # a memory's parameters move both, as its `Extension` lays them out
        slopes = model.mean_slopes(parameters["theta"], sample) @ rows["theta"]
        rows["jacobian"] = np.vstack([memory, slopes])
    rows["theta"] = np.vstack([rows["theta"], memory])
    return rows
