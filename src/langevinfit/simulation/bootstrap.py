"""The whole fit, selection included, repeated on simulated or resampled tracks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from langevinfit.checks import choice, counted, generator, normal_quantile, whole_number
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.errors import ConvergenceError, DivergenceError, InputError
from langevinfit.fitting.engine import repeat
from langevinfit.progress import blocks
from langevinfit.results.result import Result
from langevinfit.simulation.simulate import Replica

if TYPE_CHECKING:
    import pandas as pd

_FEWEST = 5  # tracks, or datasets, that are worth resampling
_TASKS = 64  # at most, since each carries a copy of the fit
Outcome = dict[str, float] | str  # the parameters of a repeat, or its error


@dataclass(frozen=True, repr=False)
class Bootstrap:
    """Parameters go by their names in `Fit.derive`. A term that was not selected counts as zero."""

    estimate: dict[str, float]  # of the fit itself
    samples: pd.DataFrame  # one row for each repeat that succeeded
    selected: dict[str, float]  # the share of them that kept each term, if terms were selected
    failures: tuple[str, ...]  # the error of each that did not

    @property
    def stderr(self) -> dict[str, float]:
        return {str(name): float(value) for name, value in self.samples.std().items()}

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """One row for each parameter, with the percentile interval of this level."""
        import pandas as pd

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
    import pandas as pd

    if choice(kind, "kind", ("parametric", "tracks")) == "tracks":
        _resampled(fit, generator(0))  # refuses at once if there are too few
    streams = generator(seed).spawn(whole_number(n, "n", 2))
    results = _repeats(fit, kind, streams, executor)
    failures = tuple(result for result in results if isinstance(result, str))
    if len(failures) > n / 2:
        raise ConvergenceError(
            f"{len(failures)} of {n} repeats failed. The first said: {failures[0]}"
        )
    samples = pd.DataFrame([result for result in results if not isinstance(result, str)])
    estimate, chosen = _parameters(fit), list[str]()
    for prefix, part in (("", fit.force), ("D.", fit.diffusion)):
        chosen += [prefix + name for name in part.selection.names] if part.selection else []
    selected = {name: float(samples[name].notna().mean()) for name in chosen}
    zeroed = {name: np.nan_to_num(value).item() for name, value in estimate.items()}
    return Bootstrap(zeroed, samples.fillna(0.0), selected, failures)


def _repeats(
    fit: Result, kind: str, streams: list[np.random.Generator], executor: Any
) -> list[Outcome]:
    if executor is None:
        spans = blocks(len(streams), 1, "Bootstrapping")
        return [_one(fit, kind, streams[span.start]) for span in spans]
    if not hasattr(executor, "submit"):
        raise InputError("executor must be one of concurrent.futures, or a Dask client.")
    size = len(streams) // _TASKS + 1
    starts = range(0, len(streams), size)
    tasks = [executor.submit(_several, fit, kind, streams[k : k + size]) for k in starts]
    try:
        spans = blocks(len(tasks), 1, "Bootstrapping")
        return [result for span in spans for result in tasks[span.start].result()]
    finally:
        for task in tasks:
            task.cancel()


def _several(fit: Result, kind: str, streams: list[np.random.Generator]) -> list[Outcome]:
    return [_one(fit, kind, rng, threads=1) for rng in streams]


def _one(fit: Result, kind: str, rng: np.random.Generator, threads: int | None = None) -> Outcome:
    try:
        tracks = Replica(fit).tracks(rng) if kind == "parametric" else _resampled(fit, rng)
        return _parameters(repeat(fit, tracks, threads))
    except (ConvergenceError, DivergenceError, InputError) as error:
        return str(error)


def _parameters(fit: Result) -> dict[str, float]:
    return {name: float(value) for name, (value, _) in fit.estimates().items()}


def _resampled(fit: Result, rng: np.random.Generator) -> Tracks:
    """Tracks within each dataset; or, if particles interact, whole datasets."""
    tracks, together = fit.tracks, fit.model.geometry is not None
    members = np.split(np.arange(tracks.n_tracks), np.flatnonzero(np.diff(tracks.dataset)) + 1)
    if (len(members) if together else max(map(len, members))) < _FEWEST:
        unit = "datasets, since the particles interact" if together else "tracks in a dataset"
        raise InputError(f"Resampling needs at least {_FEWEST} {unit}. Use kind='parametric'.")
    if together:
        drawn = rng.integers(0, len(members), len(members))
        return Tracks.concat(tracks.take(members[k]) for k in drawn)
    return tracks.take(np.concatenate([rng.choice(own, len(own)) for own in members]))
