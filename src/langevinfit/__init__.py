"""Fit a Langevin equation to measured trajectories, with honest error bars."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from langevinfit.diagnostics.diagnosis import Diagnosis as Diagnosis
    from langevinfit.diagnostics.dynamics import choose_dynamics as choose_dynamics
    from langevinfit.engines import OverdampedLangevinInference as OverdampedLangevinInference
    from langevinfit.engines import UnderdampedLangevinInference as UnderdampedLangevinInference
    from langevinfit.errors import ConvergenceError as ConvergenceError
    from langevinfit.errors import DivergenceError as DivergenceError
    from langevinfit.errors import InputError as InputError
    from langevinfit.errors import NotIdentifiableError as NotIdentifiableError
    from langevinfit.fit.derived import Derived as Derived
    from langevinfit.fit.fit import Fit as Fit
    from langevinfit.fit.function import FittedFunction as FittedFunction
    from langevinfit.models.basis import Basis as Basis
    from langevinfit.models.formula import formula as formula
    from langevinfit.models.formula import potential as potential
    from langevinfit.models.jax.function import from_jax as from_jax
    from langevinfit.models.libraries import bsplines as bsplines
    from langevinfit.models.libraries import formula_basis as formula_basis
    from langevinfit.models.libraries import fourier as fourier
    from langevinfit.models.libraries import monomials as monomials
    from langevinfit.models.libraries import radial_functions as radial_functions
    from langevinfit.models.libraries import symmetric_matrix_basis as symmetric_matrix_basis
    from langevinfit.models.pairs.library import aligning_pairs as aligning_pairs
    from langevinfit.models.pairs.library import radial_pairs as radial_pairs
    from langevinfit.models.pairs.library import self_propulsion as self_propulsion
    from langevinfit.models.pairs.library import turning_pairs as turning_pairs
    from langevinfit.models.psf import PSF as PSF
    from langevinfit.report.checks import plot_autocorrelation as plot_autocorrelation
    from langevinfit.report.checks import plot_distribution as plot_distribution
    from langevinfit.report.checks import plot_innovations as plot_innovations
    from langevinfit.report.checks import plot_memory as plot_memory
    from langevinfit.report.checks import plot_msd as plot_msd
    from langevinfit.report.checks import plot_tracks as plot_tracks
    from langevinfit.report.front import plot_front as plot_front
    from langevinfit.report.functions import plot_diffusion as plot_diffusion
    from langevinfit.report.functions import plot_force as plot_force
    from langevinfit.report.functions import plot_force_field as plot_force_field
    from langevinfit.report.functions import plot_potential as plot_potential
    from langevinfit.report.kernel import plot_kernel as plot_kernel
    from langevinfit.saving.fits import load as load
    from langevinfit.selection.metrics import overlap_metrics as overlap_metrics
    from langevinfit.selection.metrics import predictive_nmse as predictive_nmse
    from langevinfit.selection.result import SparsityResult as SparsityResult
    from langevinfit.selection.search import search_supports as search_supports
    from langevinfit.simulation.bootstrap import Bootstrap as Bootstrap
    from langevinfit.simulation.simulate import simulate as simulate
    from langevinfit.tracks.files import Files as Files
    from langevinfit.tracks.reading.read import read_tracks as read_tracks
    from langevinfit.tracks.tracks import Tracks as Tracks

# Names load on first use, so that `langevinfit --help` does not wait for Numba.
_HOMES = {
    "Basis": "models.basis",
    "Bootstrap": "simulation.bootstrap",
    "ConvergenceError": "errors",
    "Derived": "fit.derived",
    "Diagnosis": "diagnostics.diagnosis",
    "DivergenceError": "errors",
    "Files": "tracks.files",
    "Fit": "fit.fit",
    "FittedFunction": "fit.function",
    "InputError": "errors",
    "NotIdentifiableError": "errors",
    "OverdampedLangevinInference": "engines",
    "PSF": "models.psf",
    "SparsityResult": "selection.result",
    "Tracks": "tracks.tracks",
    "UnderdampedLangevinInference": "engines",
    "aligning_pairs": "models.pairs.library",
    "bsplines": "models.libraries",
    "choose_dynamics": "diagnostics.dynamics",
    "formula": "models.formula",
    "formula_basis": "models.libraries",
    "fourier": "models.libraries",
    "from_jax": "models.jax.function",
    "load": "saving.fits",
    "monomials": "models.libraries",
    "overlap_metrics": "selection.metrics",
    "plot_autocorrelation": "report.checks",
    "plot_diffusion": "report.functions",
    "plot_distribution": "report.checks",
    "plot_force": "report.functions",
    "plot_force_field": "report.functions",
    "plot_front": "report.front",
    "plot_innovations": "report.checks",
    "plot_kernel": "report.kernel",
    "plot_memory": "report.checks",
    "plot_msd": "report.checks",
    "plot_potential": "report.functions",
    "plot_tracks": "report.checks",
    "potential": "models.formula",
    "predictive_nmse": "selection.metrics",
    "radial_functions": "models.libraries",
    "radial_pairs": "models.pairs.library",
    "read_tracks": "tracks.reading.read",
    "search_supports": "selection.search",
    "self_propulsion": "models.pairs.library",
    "simulate": "simulation.simulate",
    "symmetric_matrix_basis": "models.libraries",
    "turning_pairs": "models.pairs.library",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
