"""Finding spectral lines in the innovations, and the pieces over which each keeps its phase."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, compress

import numpy as np
from scipy.special import chdtri

from langevinfit.data.chunk import Chunk
from langevinfit.data.dataset import Dataset
from langevinfit.data.offsets import Offset, Offsets, drift_of
from langevinfit.data.points import Points
from langevinfit.errors import InputError
from langevinfit.estimators.filter.drift import started
from langevinfit.estimators.filter.iterate import Iterate
from langevinfit.estimators.filter.periodogram import SHORTEST, Peak, Pieces, Rows, divided
from langevinfit.estimators.frames import MARGIN
from langevinfit.estimators.problem import Problem
from langevinfit.inference.filtered import Filtered
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.threads import in_order

MOST_LINES = 4
_FALSE_ALARM = 0.005  # in a recording, as Bonferroni's bound over all that is searched
_FINER = 1e-3  # the chance at which a line's phase is taken to differ between shorter pieces
# Frames to a piece. Long pieces find a faint line, and short ones a line whose frequency wanders.
_LENGTHS, _SEARCHED = (32768, 8192, 2048, 512, 128), (32768, 512)
_MOST_ROWS, _MOST_RATES = 1_000_000, 8
_MANY = 20_000  # values, whose periodograms repay a thread
_SAME_RATE = 1e-6  # datasets whose frame rates differ by less share their bins
_WILDEST = 4.0  # standard deviations, at which an innovation is clipped
# So many harmonics of an oscillation may be a misfit's. Those of a resonance are broad bands.
_HARMONICS, _OF_RESONANCE = 15, 3
_FEWEST_CYCLES = 3  # to a piece; a slower sine would fit any slow motion
_DOMINANT, _DRIVEN = 0.5, 1e-3  # shares of the variance: of the positions, and of a drive


def revise_lines(iterate: Iterate) -> Iterate | None:
    """Add the narrow lines that the innovations hold, unless they belong to the motion."""
    data, found = iterate.data, list[Offset]()
    steps, drifts = _frame_steps(data), bool(drift_of(data.offsets))
    threads = data.resources.threads

    def has_peak(chunk: Chunk, own: Filtered) -> bool:
        rows = _labelled(chunk, *_innovations(chunk, own))
        return bool(len(rows.time) and any(_peaks(rows, steps, drifts, threads)))

    # Workers keep their innovations to themselves, unless one of them sees a peak.
    if not (data.chunks.is_here or any(data.chunks.ask(has_peak, iterate.about.filtered))):
        return None
    known = [own.frequency for own in data.offsets if own.frequency]
    rows, own_motion = _gathered(data, _innovations, iterate.about.filtered), _Motion(iterate)
    while len(known) < MOST_LINES:
        peaks = sorted(_peaks(rows, steps, drifts, threads), key=lambda peak: -peak.score)
        new = (p for p in peaks if all(abs(p.frequency - f) > 4 * p.pieces.bin for f in known))
        if (peak := next((own for own in new if not own_motion.has(own)), None)) is None:
            break
        line, pieces = _line(data, rows, peak.frequency, peak.pieces.step, peak.pieces.bin)
        assert line.frequency
        rows = rows._replace(e=rows.e - pieces.sine(line.frequency))
        found, known = [*found, line], [*known, line.frequency]
    if not found:
        return None
    return iterate.revised(data=data.less((*data.offsets, *found)), acquitted=None)


def with_given_lines(problem: Problem, frequencies: Sequence[float]) -> Problem:
    """With lines at these frequencies subtracted from its data. Differences of the positions stand
    in for the innovations."""

    def differences(chunk: Chunk) -> tuple[Floats, Ints]:
        order = chunk.units.layout.order
        first = chunk.windows(order)
        first = first[~np.any([chunk.wild[first + k] for k in range(order + 1)], axis=0)]
        return np.diff(chunk.y, order)[:, first], first + order

    data, lines = problem.data, list[Offset]()
    rows = _gathered(data, differences)
    if not len(rows.time):
        raise InputError("A line needs tracks with successive frames. Leave out lines=.")
    spread = np.sqrt(np.mean(rows.e**2, axis=1, keepdims=True))
    rows = rows._replace(e=rows.e / np.maximum(spread, 1e-300))
    for frequency in frequencies:
        line, pieces = _line(data, rows, frequency, data.usual_dt[0] * data.units.time)
        rows, lines = rows._replace(e=rows.e - pieces.sine(frequency)), [*lines, line]
    return started(replace(problem, data=data.less((*data.offsets, *lines))))


def _innovations(chunk: Chunk, own: Filtered) -> tuple[Floats, Ints]:
    rows = np.flatnonzero(chunk.counted_rows[: max(_MOST_ROWS - chunk.first_row, 0)])
    return np.clip(_at(own.innovations, rows), -_WILDEST, _WILDEST), rows


def _at(values: Floats, rows: Ints) -> Floats:
    """At these rising rows. Most often they have no hole, and nothing need be copied."""
    whole = len(rows) and rows[-1] - rows[0] == len(rows) - 1
    return values[..., rows[0] : rows[-1] + 1] if whole else values.take(rows, -1)


def _labelled(chunk: Chunk, e: Floats, rows: Ints) -> Rows:
    tracks, sizes = chunk.tracks, np.diff(np.searchsorted(rows, chunk.tracks.bounds))
    owners = tracks.dataset, chunk.first_track + np.arange(tracks.n_tracks)
    return Rows(
        e, _at(tracks.time, rows), *(np.repeat(own.astype(np.int32), sizes) for own in owners)
    )


def _gathered(data: Dataset, pick: Callable[..., tuple[Floats, Ints]], *others: object) -> Rows:
    """The values and the rows `pick(chunk, *others)`, within the first `_MOST_ROWS`."""

    def part(chunk: Chunk, *values: object) -> Rows | None:
        if chunk.first_row >= _MOST_ROWS:
            return None
        e, rows = pick(chunk, *values)
        rows = rows[: np.searchsorted(rows, _MOST_ROWS - chunk.first_row)]
        return _labelled(chunk, e[:, : len(rows)], rows)

    parts = [own for own in data.chunks.ask(part, *others) if own]  # type: ignore[arg-type]
    if len(parts) == 1:
        return parts[0]
    return Rows(*(np.concatenate(own, axis=-1) for own in zip(*parts, strict=True)))


def _peaks(rows: Rows, steps: Floats, drifts: bool, threads: int) -> Iterator[Peak]:
    """Of each frame rate, in pieces of each kind."""
    rates = _rates(rows, steps)
    cuts = [own for part, step in rates for own in _cuts(part, step, _SEARCHED, drifts)]
    cuts = [own for own in cuts if own.length >= SHORTEST]

    def peaks(pieces: Pieces) -> list[Peak]:
        return [*pieces.apart().peaks(_FALSE_ALARM / len(cuts))]

    return chain.from_iterable(in_order(peaks, cuts, threads if rows.e.size > _MANY else 1))


def _frame_steps(data: Dataset) -> Floats:
    """The mean time between the frames of each dataset."""
    count = data.source.outline.n_datasets

    def sums(chunk: Chunk) -> Floats:
        tracks = chunk.tracks
        first, last = tracks.bounds[:-1], tracks.bounds[1:] - 1
        spans = (own[last] - own[first] for own in (tracks.time, tracks.frame))
        return np.array([np.bincount(tracks.dataset, own, count) for own in spans])

    time, frames = data.chunks.total(sums)
    return np.where(frames, time / np.maximum(frames, 1), data.units.time)


def _rates(rows: Rows, steps: Floats) -> Iterator[tuple[Rows, float]]:
    """The rows of the datasets that have one of these `steps` between frames, and that step."""
    rate = np.unique(np.round(np.log(steps / steps.min()) / _SAME_RATE), return_inverse=True)[1]
    sizes = np.array([len(rows.time)])
    if rate.any():
        sizes = np.bincount(rate, np.bincount(rows.dataset, minlength=len(steps)))
    for own in np.argsort(-sizes, kind="stable")[: min(_MOST_RATES, np.count_nonzero(sizes))]:
        part = rows if len(sizes) == 1 else rows.at(np.flatnonzero(rate[rows.dataset] == own))
        yield part, float(steps[rate == own].mean())


def _cuts(rows: Rows, step: float, lengths: Sequence[int], drifts: bool) -> Iterator[Pieces]:
    """Pieces of datasets and of tracks, of up to these lengths. A drift has taken up the first."""
    extents = [rows.extents(by_track) for by_track in (False, True)]
    alone = len(extents[0][0]) == len(extents[1][0])  # each track in its dataset
    kinds = [True] if drifts else [False] if alone else [False, True]
    for by_track in kinds:
        bounds, _, spans = extents[by_track]
        usual = np.quantile(spans, 0.75, weights=np.diff(bounds), method="inverted_cdf")
        longest = int(np.rint(usual / step)) + 1
        for length in dict.fromkeys(min(length, longest) for length in lengths):
            yield Pieces(rows, by_track, step, length)


def _line(
    data: Dataset, rows: Rows, frequency: float, step: float, reach: float = 0.0
) -> tuple[Offset, Pieces]:
    """A line in the fewest pieces that no others fit significantly better. Its frequency is the
    best within this `reach`."""
    drifts = bool(drift_of(data.offsets))
    cuts = sorted(_cuts(rows, step, _LENGTHS, drifts), key=lambda own: own.freedom)
    summits = [own.summit(frequency, reach) if reach else (frequency, np.inf) for own in cuts]
    gains = np.array([own.gain(best) for own, (best, _) in zip(cuts, summits, strict=True)])
    freedoms = np.array([own.freedom for own in cuts])
    # Pieces of a point or two would fit anything.
    usable = (freedoms < rows.e.size / 2) | (freedoms == freedoms[0])
    noise = np.min(((np.sum(rows.e**2) - gains) / np.maximum(rows.e.size - freedoms, 1))[usable])
    more = np.maximum(freedoms - freedoms[:, None], 1)
    beaten = np.any(usable & (gains - gains[:, None] > noise * chdtri(more, _FINER)), axis=1)
    pieces = cuts[k := int(np.argmin(beaten))]
    # A line with sidebands needs short pieces, but long ones show its frequency best.
    clear = (gains > noise * chdtri(freedoms, _FALSE_ALARM / len(rows.time))) & usable
    clear[k] = True
    best, curvature = max(compress(summits, clear), key=lambda summit: summit[1])
    line = blank_line(data, best, pieces.by_track, step, pieces.length)
    return replace(line, frequency_error=float(np.sqrt(2 * noise / curvature))), pieces


def blank_line(data: Dataset, frequency: float, by_track: bool, step: float, length: int) -> Offset:
    """A line of no size, with each track or dataset cut into pieces of about this many frames."""
    count = data.source.extent.n_tracks if by_track else data.source.outline.n_datasets

    def ends(chunk: Chunk) -> tuple[Ints, Floats, Floats]:
        tracks = chunk.tracks
        owner = chunk.first_track + np.arange(tracks.n_tracks) if by_track else tracks.dataset
        return owner, tracks.time[tracks.bounds[:-1]], tracks.time[tracks.bounds[1:] - 1]

    owner, first, last = map(np.concatenate, zip(*data.chunks.ask(ends), strict=True))
    begin, end = np.full(count, np.inf), np.full(count, -np.inf)
    np.minimum.at(begin, owner, first)
    np.maximum.at(end, owner, last)
    # The pieces were measured without the first frames of each track, which have no innovation.
    counts, duration = divided(end - begin, step, length + data.layout.order)
    owner = np.repeat(np.arange(count), counts)
    part = np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
    start = begin[owner] + part * duration[owner] - (part > 0) * MARGIN * step
    return Offset.zero(owner, start, data.layout.dim, frequency, by_track)


class _Motion:
    """The frequencies that belong to the motion. Its misfit leaves them in the innovations too."""

    def __init__(self, iterate: Iterate) -> None:
        self._iterate = iterate

    def has(self, peak: Peak) -> bool:
        """Whether the peak is a harmonic of a resonance of the model, of its drive, or of an
        oscillation that makes up most of the positions."""
        step, width = peak.pieces.step, 2 * peak.pieces.bin
        for harmonic in range(1, _OF_RESONANCE + 1):
            for pole in self._resonances:
                cycles = harmonic * pole.imag * step
                apart = abs(abs(cycles - round(cycles)) / step - peak.frequency)
                if apart < max(width, -harmonic * pole.real):
                    return True
        for rows, least in self._signals:
            pieces = Pieces(rows, True, step, min(peak.pieces.length, _SEARCHED[-1]))
            chance, whole = pieces.freedom / rows.e.size, np.sum(rows.e**2)
            most = min(int(peak.frequency * pieces.length * step / _FEWEST_CYCLES), _HARMONICS)
            for harmonic in range(1, most + 1):
                if pieces.gain(peak.frequency / harmonic) > (least + 3 * chance) * whole:
                    return True
        return False

    @cached_property
    def _resonances(self) -> list[complex]:
        """The poles that ring, in cycles per unit of time."""
        iterate = self._iterate
        A = iterate.model.jacobians(iterate.parameters["theta"], iterate.about.sample)
        poles = np.linalg.eigvals(np.nan_to_num(A).mean(axis=-1)) / iterate.data.units.time
        return [pole / (2 * np.pi) for pole in poles if pole.imag > 2 * abs(pole.real)]

    @cached_property
    def _signals(self) -> list[tuple[Rows, float]]:
        """The positions, and any drive at a fixed state; each with the share that marks it."""
        iterate, data = self._iterate, self._iterate.data
        force, theta = iterate.model.drift, iterate.parameters["theta"]
        state = np.quantile(iterate.about.sample.states, 0.8, axis=1, keepdims=True)

        def positions(chunk: Chunk) -> tuple[Floats, Ints]:
            rows = np.flatnonzero(chunk.seen.all(axis=0))
            return chunk.y[:, rows], rows

        def drive(chunk: Chunk) -> tuple[Floats, Ints]:
            rows = np.arange(len(chunk))
            points = Points(np.repeat(state, len(rows), axis=1), chunk.covariates(rows))
            return np.nan_to_num(force.values(theta, points)), rows

        signals = [(_centred(_gathered(data, positions)), _DOMINANT)]
        if data.source.outline.drives(force.covariates):
            signals.append((_centred(_gathered(data, drive)), _DRIVEN))
        return [own for own in signals if own[0].e.size]


def _centred(rows: Rows) -> Rows:
    """About the mean of each track."""
    sizes = np.maximum(np.bincount(rows.track), 1)
    means = [(np.bincount(rows.track, own) / sizes)[rows.track] for own in rows.e]
    return rows._replace(e=rows.e - means)


def with_lines_like(data: Dataset, offsets: Offsets) -> Dataset:
    """Other data, with blank lines at these frequencies, in pieces of about the same duration."""
    step, lines = data.usual_dt[0] * data.units.time, []
    for line in offsets:
        assert line.frequency
        durations = np.diff(line.start)[np.diff(line.owner) == 0]
        length = round(durations.max() / step) if durations.size else _LENGTHS[0]
        lines.append(blank_line(data, line.frequency, line.by_track, step, max(length, SHORTEST)))
    return data.less(tuple(lines))
