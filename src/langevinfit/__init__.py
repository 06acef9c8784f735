"""Fit a Langevin equation to measured trajectories, with honest error bars."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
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
    from langevinfit.report.front import plot_front as plot_front
    from langevinfit.report.kernel import plot_kernel as plot_kernel
    from langevinfit.selection.metrics import overlap_metrics as overlap_metrics
    from langevinfit.selection.metrics import predictive_nmse as predictive_nmse
    from langevinfit.selection.result import SparsityResult as SparsityResult
    from langevinfit.selection.search import search_supports as search_supports
    from langevinfit.simulation.bootstrap import Bootstrap as Bootstrap
    from langevinfit.simulation.simulate import simulate as simulate
    from langevinfit.tracks.tracks import Tracks as Tracks
    from langevinfit.tracks.tracks import read_tracks as read_tracks

# Names load on first use, so that `langevinfit --help` does not wait for Numba.
_HOMES = {
    "Basis": "models.basis",
    "Bootstrap": "simulation.bootstrap",
    "ConvergenceError": "errors",
    "Derived": "fit.derived",
    "DivergenceError": "errors",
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
    "formula": "models.formula",
    "formula_basis": "models.libraries",
    "fourier": "models.libraries",
    "from_jax": "models.jax.function",
    "monomials": "models.libraries",
    "overlap_metrics": "selection.metrics",
    "plot_front": "report.front",
    "plot_kernel": "report.kernel",
    "potential": "models.formula",
    "predictive_nmse": "selection.metrics",
    "radial_functions": "models.libraries",
    "radial_pairs": "models.pairs.library",
    "read_tracks": "tracks.tracks",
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
