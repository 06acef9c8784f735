"""The whole fit, selection included, repeated on simulated or resampled tracks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from langevinfit.checks import choice, counted, generator, normal_quantile, whole_number
from langevinfit.engines import repeat
from langevinfit.errors import ConvergenceError, DivergenceError, InputError
from langevinfit.fit.fit import Fit
from langevinfit.models.states import component_names
from langevinfit.progress import blocks
from langevinfit.tracks.tracks import Tracks

if TYPE_CHECKING:
    import pandas as pd

_FEWEST = 5  # tracks, or datasets, that are worth resampling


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


def bootstrap(fit: Fit, n: int, kind: str, seed: Any) -> Bootstrap:
    import pandas as pd

    if choice(kind, "kind", ("parametric", "tracks")) == "tracks":
        _resampled(fit, generator(0))  # refuses at once if there are too few
    streams = generator(seed).spawn(whole_number(n, "n", 2))
    results = [_one(fit, kind, streams[block.start]) for block in blocks(n, 1, "Bootstrapping")]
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


def _one(fit: Fit, kind: str, rng: np.random.Generator) -> dict[str, float] | str:
    try:
        tracks = fit.simulate(rng) if kind == "parametric" else _resampled(fit, rng)
        return _parameters(repeat(fit, tracks))
    except (ConvergenceError, DivergenceError, InputError) as error:
        return str(error)


def _parameters(fit: Fit) -> dict[str, float]:
    """NaN for a term that was dropped."""
    values: dict[str, float] = {}
    for prefix, part in [("", fit.force), ("D.", fit.diffusion)][: 1 + fit.has_diffusion_model]:
        names, params = part.selection.names if part.selection else part.params, part.params
        values |= {prefix + name: params.get(name, np.nan) for name in names}
    upper = zip(component_names(len(fit.D), 2), *np.triu_indices(len(fit.D)), strict=True)
    for name, a, b in upper:
        values[f"mean {name}" if name in values else name] = float(fit.D[a, b])
        values[f"Lambda{name[1:]}"] = float(fit.Lambda[a, b])
    return values


def _resampled(fit: Fit, rng: np.random.Generator) -> Tracks:
    """Tracks within each dataset; or, if particles interact, whole datasets."""
    tracks, together = fit.tracks, fit.model.geometry is not None
    members = np.split(np.arange(tracks.n_tracks), np.flatnonzero(np.diff(tracks.dataset)) + 1)
    if (len(members) if together else max(map(len, members))) < _FEWEST:
        unit = "datasets, since the particles interact" if together else "tracks in a dataset"
        raise InputError(f"Resampling needs at least {_FEWEST} {unit}. Use kind='parametric'.")
    if together:
        return Tracks.concat(
            tracks.take(members[k]) for k in rng.integers(0, len(members), len(members))
        )
    return tracks.take(np.concatenate([rng.choice(own, len(own)) for own in members]))
