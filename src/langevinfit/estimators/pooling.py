"""Which datasets share their measurement noise.

Among datasets that are sampled alike, one noise comes out as their mean, and D is right even if
they differ. Between unlike ones, the difference of the steps' variances speaks on D, so one noise
would bias D by as much as it narrows its error. No test could rule that out: they never share.
"""

from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import chdtrc

from langevinfit.data.chunk import Chunk
from langevinfit.data.dataset import Dataset
from langevinfit.data.steps import own_steps
from langevinfit.errors import NotIdentifiableError
from langevinfit.estimators.problem import Estimate, Problem
from langevinfit.model.observation import NOISE, Observation
from langevinfit.model.parameters import Parameters, Values
from langevinfit.notes import Note
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.information import capped_inverse

# Datasets are alike within these spans of the logarithms of a free step's variance and of the given
# variances, and of the exposure over the step. Sharing then narrows the error of D by under 3%, so
# a difference that the test can miss moves D by under half a standard error.
_LOG_SPAN, _EXPOSURE_SPAN = 0.35, 0.22
_LOG_STEP_SPAN = 2.0  # squared steps that differ by more start apart, lest they pass for mislinks
_FEWEST = 10  # values of each coordinate, for a noise of one's own
# Pairs for datasets that share at present and that do not, so that a borderline case settles.
_SIGNIFICANCE = 0.05, 0.2  # lenient, as like datasets lose next to nothing by being apart
_CLEAR = 3.0, 2.0  # standard errors above zero
_D_DIFFERS = 1e-3  # the significance
_MOST_PARAMETERS = 1000  # of the noises: each step of the solver costs their cube
MOST_REGROUPINGS = 4  # a very noisy dataset hides lesser ones until it is set apart


class Census(NamedTuple):
    """What the sampling of each dataset shows without a fit. The first axis is the dataset."""

    rows: Floats
    counted: Floats  # values of the scarcest coordinate
    variances: Floats  # (datasets, d), the means of those given; zero if there are none
    sampling: Floats  # (datasets, 5), over the spans within which datasets are alike
    step_size: Floats  # likewise

    @classmethod
    def of(cls, data: Dataset) -> "Census":
        """Taken once for each `Dataset`."""
        if data not in _CENSUSES:
            _CENSUSES[data] = cls._taken(data)
        return _CENSUSES[data]

    @classmethod
    def _taken(cls, data: Dataset) -> "Census":
        outline, power = data.source.outline, 2 * data.layout.order - 1
        count, d = outline.n_datasets, outline.dim

        def sums(chunk: Chunk) -> tuple[Floats, ...]:
            steps, spans = own_steps(chunk.y, chunk.dt)
            steps = own_steps(steps / spans, chunk.dt)[0] if power > 1 else steps
            moved, errors = np.abs(steps) > 0, chunk.tracks.errors
            columns = (
                [np.ones(len(chunk)), np.log(chunk.usual_dt), np.nan_to_num(chunk.exposure)],
                [moved.sum(axis=0), 2 * np.log(np.where(moved, np.abs(steps), 1.0)).sum(axis=0)],
                [np.zeros(len(chunk)) if errors is None else np.any(errors > 0, axis=1)],
                chunk.counted,
                chunk.seen,
                chunk.seen * (0.0 if chunk.variances is None else chunk.variances),
            )
            dataset = chunk.dataset
            return tuple(np.array([np.bincount(dataset, c, count) for c in own]) for own in columns)

        (rows, *timing), (moves, sizes), (given,), counted, seen, total = data.chunks.total(sums)
        (log_dt, exposure), variances = timing / np.maximum(rows, 1), total / np.maximum(seen, 1)
        firsts = np.flatnonzero(np.diff(outline.dataset, prepend=-1))
        sampling = (
            power * log_dt / _LOG_SPAN,
            np.log(np.where(variances > 0, variances, 1.0)).sum(axis=0) / d / _LOG_SPAN,
            exposure / np.exp(log_dt) / _EXPOSURE_SPAN,
            2.0 * np.isnan(outline.exposure[firsts]),
            2.0 * (given > 0),
        )
        step_size = sizes / np.maximum(moves, 1) / _LOG_STEP_SPAN
        return cls(rows, counted.min(axis=0), variances.T, np.transpose(sampling), step_size)


_CENSUSES = WeakKeyDictionary[Dataset, Census]()


class _Evidence(NamedTuple):
    """Each dataset's equations for the parameters of D and then those of its noise."""

    score: Floats  # (datasets, parameters)
    information: Floats  # (datasets, parameters, parameters)
    inflation: Floats  # (datasets,), of the variance of the noise's scores, as by heavy tails
    noise: Floats  # (datasets, parameters of the noise), where they hold, above any floor


def starting_groups(problem: Problem) -> Ints | None:
    """The group of each dataset before any fit, numbered from 0. None for a single dataset."""
    if problem.data.source.outline.n_datasets == 1:
        return None
    census = Census.of(problem.data)
    if (settled := _settled(problem, census)) is not None:
        return settled
    return _by_step_size(census)


def starting_observation(problem: Problem) -> Observation:
    """A sharp one, with the problem's groups."""
    plain, groups = Observation(problem.data.layout.dim), problem.noise_groups
    return plain if groups is None else plain.grouped(groups, dataset_rows(problem.data))


def dataset_rows(data: Dataset) -> Floats:
    count = data.source.outline.n_datasets
    rows = data.chunks.total(lambda c: np.bincount(c.tracks.dataset, c.tracks.lengths, count))
    return rows.astype(float)


def regrouped(
    problem: Problem,
    observation: Observation,
    at: Parameters,
    sums: tuple[Floats, ...],
) -> tuple[Observation, Values] | None:
    """Other groups, if a fit calls for them, with starting values of their noise.

    `sums` are each dataset's score, information and outer product `at` these parameters: by the
    block "D", and then by its own part of each block of the noise.
    """
    if not observation.groups or not any(map(at.is_free, NOISE)):
        return None
    now, census = np.array(observation.groups), Census.of(problem.data)
    if (groups := _settled(problem, census)) is None:
        groups = _tested(census, now, *_evidence(problem, observation, at, sums))
    if np.array_equal(groups, now):
        return None
    weights = (groups == np.arange(groups.max() + 1)[:, None]) * census.rows
    weights /= weights.sum(axis=1, keepdims=True)
    start = {key: np.ravel(weights @ own) for key, own in _each(observation, at).items()}
    return observation.grouped(groups, census.rows), start


def _each(observation: Observation, at: Parameters) -> Values:
    """The blocks of the noise, with a row for each dataset."""
    count, groups = observation.n_noises, list(observation.groups)
    return {key: at[key].reshape(count, -1)[groups] for key in NOISE if at[key].size}


def _evidence(
    problem: Problem, observation: Observation, at: Parameters, sums: tuple[Floats, ...]
) -> tuple[_Evidence, Mask]:
    """On the free parameters; and which of the noise's are variances."""
    own = _each(observation, at)
    free = np.concatenate([np.full(part.shape[1], at.is_free(key)) for key, part in own.items()])
    kept = np.flatnonzero(np.append(np.full(len(at["D"]), at.is_free("D")), free))
    noise, (_, a, b) = np.hstack([*own.values()]), symmetric.pairs(observation.dim).T
    noise[:, : len(a)] -= 0.0 if problem.Lambda is None else symmetric.pack(problem.Lambda)
    (G, outer), q = (part[:, kept[:, None], kept] for part in sums[1:]), int(free.sum())
    inflation = np.sum(_inverses(G[:, -q:, -q:]) * outer[:, -q:, -q:], axis=(1, 2)) / q
    variances = np.append(a == b, True)[: len(free)][free]
    return _Evidence(sums[0][:, kept], G, inflation, noise[:, free]), variances


def _tested(census: Census, now: Ints, evidence: _Evidence, variances: Mask) -> Ints:
    """The groups that a fit calls for. `variances` marks the parameters that cannot be negative.

    Where like datasets disagree, those whose noise cannot be told from zero still share it. Each
    would else be clipped at zero, and the biases of many would add up in D.
    """
    groups = _alike(census.sampling, census.counted)
    for kind in np.flatnonzero(np.bincount(groups, census.counted > 0) > 1):
        members = np.flatnonzero((groups == kind) & (census.counted > 0))
        own, counted = _Evidence(*(part[members] for part in evidence)), census.counted[members]
        if apart := bool(np.ptp(now[members])):
            # As if they shared: the wide error of a large noise is no sign that it may be small.
            shares = counted[:, None, None] / counted.sum()
            own = own._replace(information=shares * own.information.sum(axis=0))
        if _disagree(own, _SIGNIFICANCE[apart]):
            alone = np.bincount(now)[now[members]] == 1
            clear = _above_zero(own)[:, variances].max(axis=1) > np.take(_CLEAR, alone)
            chosen = members[clear & (counted >= _FEWEST)]
            groups[chosen] = len(groups) + chosen
    if len(np.unique(groups)) * evidence.noise.shape[1] > _MOST_PARAMETERS:
        return _by_step_size(census)
    return _absorbed(groups, census.sampling, census.counted, _FEWEST)


def _settled(problem: Problem, census: Census) -> Ints | None:
    """The groups, if the user or the model leaves no choice."""
    each, tally = np.arange(len(census.rows)), problem.data.tally
    # Single steps show D only in how their variance grows from one dataset to another.
    known = problem.D is not None or problem.Lambda is not None or problem.data.has_errors
    single_steps = not known and tally.counted_rows <= tally.segments
    if problem.dataset_noise == "separate":
        if single_steps:
            raise NotIdentifiableError(
                "The tracks are too short to tell diffusion from a noise that differs between "
                "datasets. Use longer ones, or leave out dataset_noise."
            )
        return _absorbed(each, census.sampling, census.counted, 1)
    if problem.dataset_noise == "shared" or single_steps:
        return 0 * each
    # A dataset's own parameter would take up the error of a shared noise, however it is sampled.
    if any(own and "dataset" in own.psf.variables for own in (problem.force, problem.diffusion)):
        return _absorbed(each, census.sampling, census.counted, _FEWEST)
    return None


def _by_step_size(census: Census) -> Ints:
    return _alike(np.column_stack([census.sampling, census.step_size]), census.counted)


def _alike(keys: Floats, counted: Floats) -> Ints:
    """Groups that span at most 1 in each key. They do not depend on the order of the datasets."""
    groups = np.zeros(len(keys), np.int64)
    for key in keys.T:
        before, label, group, least = groups.copy(), -1, -1, 0.0
        for index in np.lexsort([key, before]):
            if before[index] != group or key[index] > least + 1:
                label, group, least = label + 1, before[index], key[index]
            groups[index] = label
    return _absorbed(groups, keys, counted, _FEWEST)


def _absorbed(groups: Ints, keys: Floats, counted: Floats, fewest: int) -> Ints:
    """Each group with too few values joins the nearest. They are numbered by their first member."""
    groups = groups.copy()
    while np.ptp(groups):
        sizes = np.bincount(groups, counted)[groups]
        if sizes[scarce := sizes.argmin()] >= fewest:
            break
        inside = groups == groups[scarce]
        distance = np.where(inside, np.inf, np.abs(keys - keys[scarce]).sum(axis=1))
        groups[inside] = groups[np.lexsort([-sizes, distance.round(6)])[0]]
    _, firsts, index = np.unique(groups, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[index]


def _disagree(evidence: _Evidence, significance: float) -> bool:
    """Whether the noises differ, by a score test; but not if D differs more, and passes for it."""
    size, q = evidence.score.shape[1], evidence.noise.shape[1]
    by_noise = _heterogeneity(evidence, slice(size - q, size))
    if _chance(by_noise, q) > significance:
        return False
    both, by_D = _heterogeneity(evidence, slice(size)), _heterogeneity(evidence, slice(size - q))
    if size == q or _chance(both - by_noise, size - q) > _D_DIFFERS:
        return True
    return bool(np.mean(both - by_noise) / (size - q) < np.mean(both - by_D) / q)


def _chance(statistics: Floats, freedom: int) -> float:
    """Of the sum of these chi-squares, or of the largest, by Bonferroni's bound."""
    count = len(statistics)
    total = chdtrc((count - 1) * freedom, max(statistics.sum(), 0.0))
    return float(2 * min(total, count * chdtrc(freedom, max(statistics.max(), 0.0))))


def _heterogeneity(evidence: _Evidence, free: slice) -> Floats:
    """Twice the log-likelihood that each dataset gains if it has its own of these parameters."""
    G, q = evidence.information, evidence.noise.shape[1]
    away = evidence.noise - evidence.noise.mean(axis=0)
    f = evidence.score + np.einsum("kij,kj->ki", G[..., -q:], away)  # at one noise for all
    f = f - G @ (capped_inverse(G.sum(axis=0)) @ f.sum(axis=0))  # at the best shared values
    own = np.einsum("ki,kij,kj->k", f[:, free], _inverses(G[:, free, free]), f[:, free])
    return own / _inflation(evidence)


def _above_zero(evidence: _Evidence) -> Floats:
    """The parameters that each dataset would have for its noise, in standard errors."""
    q = evidence.noise.shape[1]
    covariance = _inverses(evidence.information[:, -q:, -q:])
    own = evidence.noise + np.einsum("kij,kj->ki", covariance, evidence.score[:, -q:])
    errors = np.sqrt(np.einsum("kii->ki", covariance) * _inflation(evidence))
    return own / np.where(errors > 0, errors, np.inf)


def _inflation(evidence: _Evidence) -> float:
    """That of the typical dataset, as a noise that is shared in error inflates the scores too."""
    return max(float(np.median(evidence.inflation)), 1.0)


def _inverses(G: Floats) -> Floats:
    """Of a stack of informations, with zeros for what a dataset does not show."""
    diagonal = np.einsum("kii->ki", G)
    scale = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    scales = scale[:, None] * scale[..., None]
    return np.linalg.pinv(G / scales, 1e-8, hermitian=True) / scales


def noise_parts(estimate: Estimate, data: Dataset) -> tuple[Floats, Floats]:
    """Each dataset's constant noise, (datasets, d, d), and the factor on its given variances.

    Data with another number of datasets than was fitted get the mean.
    """
    count, own = data.source.outline.n_datasets, estimate.dataset_Lambda
    factors = np.full(count, (estimate.error_scale or 0.0) ** 2)
    if count == 1 or count != len(own):
        given = factors[:, None, None] * np.diag(data.tally.mean_variances)
        return symmetric.clip(estimate.Lambda - given), factors
    if estimate.error_scale is not None:
        factors = estimate.dataset_error_scale**2
    given = (factors[:, None] * Census.of(data).variances)[..., None] * np.eye(own.shape[1])
    return symmetric.clip(own - given), factors


def on_groups(
    problem: Problem, observation: Observation, at: Parameters, sums: tuple[Floats, ...]
) -> Iterator[Note]:
    """The notes on a noise that was fitted to several datasets. See `regrouped` for the `sums`."""
    if (count := len(observation.groups)) < 2:
        return
    if observation.n_noises == 1:
        yield Note("shared noise", f"The {count:,} datasets share one measurement noise.")
        return
    text = f"The {count:,} datasets have {observation.n_noises:,} measurement noises between them"
    if observation.n_noises == count:
        text = "Each dataset has its own measurement noise"
    why = ", as the data do not show them to agree" * (problem.dataset_noise == "auto")
    yield Note("separate noise", f"{text}{why}. Lambda is the mean over the data.")
    tested = at.is_free("D") and any(map(at.is_free, NOISE))
    if tested and _D_differs(_evidence(problem, observation, at, sums)[0], observation):
        yield Note(
            "unlike D",
            "D differs between the datasets, and their noises take up part of that, so both are "
            "biased. Give each dataset its own D in a model of the diffusion, or fit them apart.",
        )


def _D_differs(evidence: _Evidence, observation: Observation) -> bool:
    """Whether the groups, each with its own noise, call for other parameters of D."""
    q, members = evidence.noise.shape[1], np.eye(observation.n_noises)[:, observation.groups]
    f, G = members @ evidence.score, np.tensordot(members, evidence.information, 1)
    follow = G[:, :-q, -q:] @ _inverses(G[:, -q:, -q:])
    f = f[:, :-q] - np.einsum("kij,kj->ki", follow, f[:, -q:])
    G = G[:, :-q, :-q] - follow @ G[:, -q:, :-q]
    f = f - G @ (capped_inverse(G.sum(axis=0)) @ f.sum(axis=0))
    statistic = np.einsum("ki,kij,kj->", f, _inverses(G), f) / _inflation(evidence)
    return bool(chdtrc((len(f) - 1) * f.shape[1], statistic) < _D_DIFFERS)
