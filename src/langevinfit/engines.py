"""The two front classes. An engine holds the tracks and the latest fit, and nothing else."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from langevinfit import options
from langevinfit.errors import InputError
from langevinfit.estimators.banded.estimate import BandedOptions
from langevinfit.estimators.filter.estimate import FilterOptions
from langevinfit.estimators.problem import Problem
from langevinfit.estimators.recording import Recording
from langevinfit.estimators.solver import MAX_STEPS
from langevinfit.fit.fit import Fit, ForceError
from langevinfit.fit.run import Estimator, fit_force, with_basis
from langevinfit.flow.step import SCHEMES
from langevinfit.models.basis import Basis, LinearPSF
from langevinfit.selection.choose import Request
from langevinfit.selection.criteria import Criterion
from langevinfit.selection.sparsify import sparsify
from langevinfit.tracks.detections import positive_number
from langevinfit.tracks.tracks import Tracks

_NO_FIT = "There is no fit yet. Call infer_force first."


class _Engine:
    underdamped: ClassVar[bool]

    def __init__(self, tracks: Tracks, max_memory_gb: float = 2.0) -> None:
        """`max_memory_gb` bounds the working arrays, beyond a few copies of the tracks."""
        if not isinstance(tracks, Tracks):
            raise InputError(
                f"An engine takes Tracks, not {type(tracks).__name__}. Build them with "
                "read_tracks, Tracks.from_arrays or Tracks.from_dataframe."
            )
        self.tracks = tracks
        self.max_memory_gb = positive_number(max_memory_gb, "max_memory_gb")
        self.fit: Fit | None = None
        self._whole_library: tuple[Fit, Problem, Estimator] | None = None
        self._recording = Recording.of(tracks, self.underdamped)

    def infer_force(
        self,
        F: Basis | LinearPSF,
        theta0: Any = None,
        *,
        D: Any = None,
        Lambda: Any = None,
        integrator: str = "rk4",
        n_substeps: int | None = None,
        inner: str = "auto",
        eiv: str | float = "auto",
        max_outer: int | None = None,
        inner_maxiter: int | None = None,
        refinements: bool = True,
        huber: float | None = None,
        outliers: bool | None = None,
        error_scale: float | None = None,
    ) -> Fit:
        """Fit the force F, the diffusion D and the measurement noise Lambda.

        theta0: starting values, as a flat array or a dict by label. Zero by default.
        D, Lambda: hold either or both fixed, as a number, a diagonal or a matrix.
        integrator: "rk4" or "euler".
        n_substeps: integration steps per interval. By default each interval takes what it needs.
        inner: each step is solved directly ("auto", "gn") or by "lbfgs" (overdamped only).
        eiv: how errors in the variables are handled. "auto" is the filter, unless `huber` or
            `refinements` asks for the skip-trick. True is the skip-trick; False is the plain fit,
            which takes overdamped data to be free of noise; a number blends those two.
        max_outer: the most steps that one solve may take before `ConvergenceError` is raised.
        inner_maxiter: the most L-BFGS iterations in one step (80).
        refinements: False drops the curvature terms and takes the process noise to leading order.
        huber: bound the influence of residuals beyond this many standard deviations.
        outliers: False keeps the filter from looking for mislinked points and jumps.
        error_scale: fix the factor on the tracks' per-point errors, which the filter else fits.
        """
        psf = F.to_psf() if isinstance(F, Basis) else F
        if not isinstance(psf, LinearPSF):
            raise InputError(f"F must be a Basis such as monomials(3), not {type(F).__name__}.")
        units = self._recording.units
        model = psf.standardised(units)
        problem = Problem(
            recording=self._recording,
            model=model,
            theta0=options.start(theta0, psf.param_names, model),
            D=options.noise_matrix(D, "D", units.diffusion, definite=True),
            Lambda=options.noise_matrix(Lambda, "Lambda", units.area, definite=False),
            integrator=options.choice(integrator, "integrator", tuple(SCHEMES)),
            n_substeps=options.count(n_substeps, "n_substeps"),
            max_steps=options.count(max_outer, "max_outer") or MAX_STEPS,
            lbfgs_iterations=options.lbfgs_iterations(inner, inner_maxiter, self.underdamped),
            memory_bytes=self.max_memory_gb * 1e9,
        )
        estimator = _estimator(problem, eiv, refinements, huber, outliers, error_scale)
        self.fit = fit_force(psf.basis, problem, estimator)
        self._whole_library = self.fit, problem, estimator
        return self.fit

    def compute_force_error(self) -> ForceError:
        """The covariance of the latest fit's coefficients, and the force NMSE that it predicts."""
        if self.fit is None:
            raise InputError(_NO_FIT)
        return self.fit.force_error()

    def sparsify_force(
        self,
        criterion: str = "PASTIS",
        p: float | None = None,
        method: str = "exact",
        *,
        keep: Any = (),
        groups: Any = (),
        gamma: float | None = None,
        beam_width: int | None = None,
        budget: float | None = None,
    ) -> Fit:
        """Choose among the terms that `infer_force` last fitted, and fit the chosen ones anew.

        criterion: "PASTIS", "AIC", "BIC", "EBIC" or "SIC".
        p: the chance that PASTIS admits any spurious term (0.001).
        method: "exact", "beam", "greedy", "forward", "backward", "hillclimb", "stlsq" or "lasso".
        keep: terms that must stay, by label or index.
        groups: lists of terms that enter together, or "axes" for each term on every axis.
        gamma: the stringency of EBIC (0.5).
        beam_width: how many supports of each size a beam search follows (up to 20).
        budget: the operations that an exact search may take (1e10) before it gives up its proof.
        """
        if self._whole_library is None:
            raise InputError(_NO_FIT)
        whole, problem, estimator = self._whole_library
        groups = list(groups) if isinstance(groups, Iterator) else groups  # it is read repeatedly
        request = Request(
            Criterion.of(criterion, p, gamma), method, keep, groups, beam_width, budget
        )

        def refit(basis: Basis, start: Any) -> Fit:
            return fit_force(basis, with_basis(problem, basis, start), estimator)

        self.fit = sparsify(whole, request, refit)
        return self.fit


class OverdampedLangevinInference(_Engine):
    """Fits dx = F(x) dt + sqrt(2 D) dW."""

    underdamped = False


class UnderdampedLangevinInference(_Engine):
    """Fits dx = v dt, dv = F(x, v) dt + sqrt(2 D) dW, from positions alone."""

    underdamped = True


def _estimator(
    problem: Problem, eiv: Any, refinements: Any, huber: Any, outliers: Any, error_scale: Any
) -> Estimator:
    automatic = isinstance(eiv, str) and eiv == "auto"
    refinements = options.switch(refinements, "refinements")
    outliers = None if outliers is None else options.switch(outliers, "outliers")
    if automatic and refinements and huber is None:
        scale = None if error_scale is None else positive_number(error_scale, "error_scale")
        return FilterOptions(outliers is not False, scale)
    if outliers or error_scale is not None:
        raise InputError(
            "outliers and error_scale belong to the filter. Leave them out, or leave out eiv, "
            "huber and refinements."
        )

    blend, recording = 1.0 if automatic else options.blend(eiv), problem.recording
    single_euler = (problem.integrator, problem.n_substeps) == ("euler", 1)
    if blend and single_euler and recording.units.underdamped:
        options.warn(
            "One Euler step does not carry the force into the position, so the underdamped "
            "skip-trick is unavailable; using eiv=False. Use 'rk4' or more substeps."
        )
        blend = 0.0
    if recording.tracks.errors is not None or np.any(recording.tracks.exposure > 0):
        options.warn(
            "This estimator uses neither the exposure nor per-point errors; the filter does."
        )
    threshold = None if huber is None else positive_number(huber, "huber")
    return BandedOptions(blend, refinements, threshold)
