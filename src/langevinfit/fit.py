"""The fit that users hold: a result, with all that can be done with it."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from langevinfit.checks import choice
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.errors import InputError
from langevinfit.inference.smoother import smooth
from langevinfit.numerics.arrays import Floats
from langevinfit.results import fields, tables
from langevinfit.results.derived import Derived
from langevinfit.results.linear import LinearSystem, Trap
from langevinfit.results.result import Result
from langevinfit.results.text import as_latex, describe
from langevinfit.terms.psf import PSF

# These are imported when first used, so that a plain fit does not wait for them.
if TYPE_CHECKING:
    import pandas as pd

    from langevinfit.diagnostics.diagnosis import Diagnosis
    from langevinfit.diagnostics.scores import Comparison, Score
    from langevinfit.simulation.bootstrap import Bootstrap


class Fit(Result):
    """A fitted Langevin equation. Every number is in the units of the tracks."""

    def smooth(self) -> pd.DataFrame:
        return tables.states(self.data.whole, *smooth(self.filtered))

    def force_in(self, convention: str, x: Any, v: Any = None, **inputs: Any) -> Floats:
        force = self.force(x, v, **inputs)
        if choice(convention, "convention", ("ito", "stratonovich", "isothermal")) == "ito":
            return force
        drift = fields.noise_drift(self.diffusion, self.diffusion.points(x, v, inputs), convention)
        return force - drift.reshape(force.shape)

    def relaxation_times(self, level: float = 0.95, **inputs: Any) -> Derived:
        return LinearSystem.of(self.force, self.estimate, inputs).relaxation_times(level)

    def stationary_covariance(self, level: float = 0.95, **inputs: Any) -> Derived:
        return LinearSystem.of(self.force, self.estimate, inputs).stationary_covariance(level)

    def trap(
        self,
        temperature: float,
        length_unit: str | None = None,
        time_unit: str | None = None,
        level: float = 0.95,
        **inputs: Any,
    ) -> Trap:
        units = self.data.source.outline.units_with(length_unit, time_unit)
        system = LinearSystem.of(self.force, self.estimate, inputs)
        return system.trap(temperature, str(units[0]), str(units[1]), level)

    def diagnose(self) -> Diagnosis:
        """Check the fit against its data, and name the likely cause of any misfit."""
        from langevinfit.diagnostics.diagnosis import diagnose

        return self.cached(diagnose)

    def score(self, tracks: Tracks | None = None) -> Score:
        """The log-likelihood per step of other tracks; or of each half, fitted on the other."""
        from langevinfit.diagnostics.scores import score

        return score(self, tracks)

    def compare(
        self, force: Any, theta: Any = None, D: Any = None, theta_D: Any = None
    ) -> Comparison:
        """Against a known model, as `simulate` takes one; or a function of x, or of x and v."""
        from langevinfit.diagnostics.scores import compare

        return compare(self, force, theta, D, theta_D)

    def latex(self) -> str:
        """The equations with their errors, for the amsmath package."""
        return as_latex(self)

    def report(self, path: str | PathLike[str]) -> None:
        """Write one self-contained web page with the equations, figures and diagnostics."""
        from langevinfit.report.page import write_report

        write_report(self, Path(path))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit and its tracks as JSON, for `load`."""
        from langevinfit.saving.fits import save

        save(self, Path(path))

    def simulate(self, seed: Any = None) -> Tracks:
        """A recording like the fitted one, with its times, track lengths, blur, noise and gaps."""
        from langevinfit.simulation.simulate import Replica

        return Replica(self).tracks(seed)

    def bootstrap(
        self, n: int = 200, kind: str = "parametric", seed: Any = None, executor: Any = None
    ) -> Bootstrap:
        """Repeat every step of this fit on n recordings: simulated ones, or resampled "tracks".

        An `executor` of concurrent.futures, or a Dask client, shares out the repeats.
        """
        from langevinfit.simulation.bootstrap import bootstrap

        return bootstrap(self, n, kind, seed, executor)

    def __reduce__(self) -> tuple[Any, ...]:
        """It goes to other processes in its saved form."""
        from langevinfit.saving.fits import as_text, from_text, own_functions

        return from_text, (Fit, as_text(self), "The fit", own_functions(self))

    def __repr__(self) -> str:
        return describe(self)

    def _repr_html_(self) -> str:
        from langevinfit.report.page import summary

        return summary(self)


def load(path: str | PathLike[str], *functions: PSF) -> Fit:
    """The fit that `Fit.save` wrote, with this release or an earlier one.

    path: the saved file. One that was edited or damaged raises `InputError`.
    functions: the models from `from_jax` that the fit has, which a file cannot hold.

        fit.save("fit.json")
        again = lf.load("fit.json")
    """
    from langevinfit.saving.fits import from_text

    try:
        text = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    return from_text(Fit, text, str(path), list(functions))
