"""The whole fit, selection included, repeated on simulated or resampled tracks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

from langevinfit.checks import choice, counted, generator, normal_quantile, whole_number
from langevinfit.data.offsets import drift_of
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.errors import ConvergenceError, DivergenceError, InputError
from langevinfit.fitting.engine import repeat
from langevinfit.progress import reported
from langevinfit.results.result import Result
from langevinfit.simulation.simulate import Replica

_FEWEST = 5  # tracks, or datasets, that are worth resampling
_TASKS = 64  # at most, since each carries a copy of the fit
Outcome = dict[str, float] | str  # the parameters of a repeat, or its error


@dataclass(frozen=True, repr=False)
class Bootstrap:
    """The parameters of a fit that `Fit.bootstrap` repeated on simulated or resampled tracks.

    Parameters go by their names in `Fit.derive`, and are in the units of the tracks. A term that
    was not selected counts as zero.

    estimate: each parameter of the fit itself.
    samples: a table with a column for each parameter, and a row for each repeat that succeeded.
    stderr: the standard deviation of each parameter over those repeats.
    selected: the share of them that kept each term. It is empty unless terms were selected.
    failures: the error message of each repeat that failed.

    >>> tracks = lf.simulate("-x", dt=0.1, n_frames=200, seed=0)
    >>> repeats = lf.OverdampedLangevinInference(tracks).infer_force("-k*x").bootstrap(3, seed=0)
    >>> repeats.samples.shape
    (3, 3)
    """

    estimate: dict[str, float]
    samples: pd.DataFrame
    selected: dict[str, float]
    failures: tuple[str, ...]

    @property
    def stderr(self) -> dict[str, float]:
        """The standard deviation of each parameter over the repeats, by name, in its own unit."""
        return {str(name): float(value) for name, value in self.samples.std().items()}

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """Tabulate each parameter with its bootstrap error and percentile interval.

        level: the confidence of the interval, between 0 and 1.

        Returns a row for each parameter, with "estimate", "stderr", "low" and "high" in that
        parameter's unit. After a selection, "selected" is the share of repeats that kept the term.

        >>> tracks = lf.simulate("-x", dt=0.1, n_frames=200, seed=0)
        >>> fit = lf.OverdampedLangevinInference(tracks).infer_force("-k*x")
        >>> list(fit.bootstrap(3, seed=0).table(0.9))
        ['estimate', 'stderr', 'low', 'high']
        """
        normal_quantile(level)
        low, high = (self.samples.quantile((1 + side * level) / 2) for side in (-1, 1))
        columns: Any = {"estimate": self.estimate, "stderr": self.stderr, "low": low, "high": high}
        columns |= {"selected": self.selected} if self.selected else {}
        return pd.DataFrame(columns, index=list(self.estimate))

    def __repr__(self) -> str:
        failed = f"; {len(self.failures)} more failed" * bool(self.failures)
        table = self.table().to_string(float_format="{:.4g}".format, na_rep="")
        return f"{counted(len(self.samples), 'repeat')}, with 95% intervals{failed}\n{table}"


def bootstrap(fit: Result, n: int, kind: str, seed: Any, executor: Any) -> Bootstrap:
    if choice(kind, "kind", ("parametric", "tracks")) == "tracks":
        _resampled(fit, generator(0))  # refuses at once if there are too few
    streams = generator(seed).spawn(whole_number(n, "n", 2))
    results = _repeats(fit, kind, streams, executor)
    failures = tuple(result for result in results if isinstance(result, str))
    if len(failures) > n / 2:
        share = f"{len(failures)} of {n} repeats"
        raise ConvergenceError(f"{share} failed. The first said: {failures[0]}")
    samples = pd.DataFrame([result for result in results if not isinstance(result, str)])
    estimate, chosen = _parameters(fit.estimates()), list[str]()
    each = fit.dataset_estimates().keys()
    if kind == "tracks" and _are_linked(fit):  # whole datasets are drawn, and lose their numbers
        estimate = {key: own for key, own in estimate.items() if key not in each}
    samples = samples.drop(columns=[*each - estimate], errors="ignore")
    for prefix, part in (("", fit.force), ("D.", fit.diffusion)):
        chosen += [prefix + name for name in part.selection.names] if part.selection else []
    selected = {name: float(samples[name].notna().mean()) for name in chosen}
    zeroed = {name: np.nan_to_num(value).item() for name, value in estimate.items()}
    return Bootstrap(zeroed, samples.fillna(0.0), selected, failures)


def _repeats(fit: Result, kind: str, streams: list[Generator], executor: Any) -> list[Outcome]:
    if executor is None:
        return [_one(fit, kind, rng) for rng in reported(streams, "Bootstrapping")]
    if not hasattr(executor, "submit"):
        raise InputError("executor must be one of concurrent.futures, or a Dask client.")
    size = len(streams) // _TASKS + 1
    starts = range(0, len(streams), size)
    tasks = [executor.submit(_several, fit, kind, streams[k : k + size]) for k in starts]
    try:
        return [result for task in reported(tasks, "Bootstrapping") for result in task.result()]
    finally:
        for task in tasks:
            task.cancel()


def _several(fit: Result, kind: str, streams: list[Generator]) -> list[Outcome]:
    return [_one(fit, kind, rng, threads=1) for rng in streams]


def _one(fit: Result, kind: str, rng: Generator, threads: int | None = None) -> Outcome:
    try:
        tracks = Replica(fit).tracks(rng) if kind == "parametric" else _resampled(fit, rng)
        again = repeat(fit, tracks, threads)
        found = again.estimates()  # whether or not its datasets share their noise
        return _parameters(found | again.dataset_estimates() | found)
    except (ConvergenceError, DivergenceError, InputError) as error:
        return str(error)


def _parameters(estimates: dict[str, tuple[float, float]]) -> dict[str, float]:
    return {name: float(value) for name, (value, _) in estimates.items()}


def _are_linked(fit: Result) -> bool:
    """Whether the tracks of a dataset depend on each other."""
    return bool(fit.model.geometry or drift_of(fit.estimate.offsets))


def _resampled(fit: Result, rng: Generator) -> Tracks:
    """Tracks within each dataset; or, if those are linked, whole datasets."""
    tracks, together = fit.tracks, _are_linked(fit)
    members = np.split(np.arange(tracks.n_tracks), np.flatnonzero(np.diff(tracks.dataset)) + 1)
    if (len(members) if together else max(map(len, members))) < _FEWEST:
        link = "the particles interact" if fit.model.geometry else "the tracks share a drift"
        unit = f"datasets, since {link}" if together else "tracks in a dataset"
        raise InputError(f"Resampling needs at least {_FEWEST} {unit}. Use kind='parametric'.")
    if together:
        drawn = rng.integers(0, len(members), len(members))
        return Tracks.concat(tracks.take(members[k]) for k in drawn)
    return tracks.take(np.concatenate([rng.choice(own, len(own)) for own in members]))
