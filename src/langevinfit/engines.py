"""The two front classes. An engine holds the tracks and the latest fit, and nothing else."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from langevinfit import options
from langevinfit.errors import ConvergenceError, InputError
from langevinfit.estimators.banded.estimate import BandedOptions, estimate_banded
from langevinfit.estimators.filter.estimate import FilterOptions, estimate_filter
from langevinfit.estimators.identifiability import check_estimate, check_stalled
from langevinfit.estimators.problem import Estimate, Problem, Stalled
from langevinfit.estimators.recording import Recording
from langevinfit.estimators.solver import MAX_STEPS
from langevinfit.fit.fit import Fit, ForceError, build_fit
from langevinfit.flow.step import SCHEMES
from langevinfit.models.basis import Basis, LinearPSF, monomials
from langevinfit.tracks.detections import positive_number
from langevinfit.tracks.tracks import Tracks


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
        outliers = None if outliers is None else options.switch(outliers, "outliers")
        refinements, units = options.switch(refinements, "refinements"), self._recording.units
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
        try:
            if isinstance(eiv, str) and eiv == "auto" and refinements and huber is None:
                name, estimate = _filter(problem, outliers, error_scale)
            elif outliers or error_scale is not None:
                raise InputError(
                    "outliers and error_scale belong to the filter. Leave them out, or leave out "
                    "eiv, huber and refinements."
                )
            else:
                name, estimate = _banded(problem, eiv, refinements, huber)
        except Stalled as failure:
            _check_linear_fit(problem)
            check_stalled(problem, *failure.last, failure.states)
            raise _convergence_error(failure, problem) from None
        check_estimate(problem, estimate)
        self.fit = build_fit(psf.basis, name, problem, estimate)
        return self.fit

    def compute_force_error(self) -> ForceError:
        """The covariance of the latest fit's coefficients, and the force NMSE that it predicts."""
        if self.fit is None:
            raise InputError("There is no fit yet. Call infer_force first.")
        return self.fit.force_error()


class OverdampedLangevinInference(_Engine):
    """Fits dx = F(x) dt + sqrt(2 D) dW."""

    underdamped = False


class UnderdampedLangevinInference(_Engine):
    """Fits dx = v dt, dv = F(x, v) dt + sqrt(2 D) dW, from positions alone."""

    underdamped = True


def _filter(problem: Problem, outliers: bool | None, error_scale: Any) -> tuple[str, Estimate]:
    scale = None if error_scale is None else positive_number(error_scale, "error_scale")
    return "filter", estimate_filter(problem, FilterOptions(outliers is not False, scale))


def _banded(problem: Problem, eiv: Any, refinements: bool, huber: Any) -> tuple[str, Estimate]:
    blend = 1.0 if isinstance(eiv, str) and eiv == "auto" else options.blend(eiv)
    tracks, single_euler = (
        problem.recording.tracks,
        (problem.integrator, problem.n_substeps) == ("euler", 1),
    )
    if blend and single_euler and problem.recording.units.underdamped:
        options.warn(
            "One Euler step does not carry the force into the position, so the underdamped "
            "skip-trick is unavailable; using eiv=False. Use 'rk4' or more substeps."
        )
        blend = 0.0
    if tracks.errors is not None or np.any(tracks.exposure > 0):
        options.warn(
            "This estimator uses neither the exposure nor per-point errors; the filter does."
        )
    threshold = None if huber is None else positive_number(huber, "huber")
    name = {0.0: "plain", 1.0: "skip-trick"}.get(blend, f"{blend:.0%} skip-trick")
    return name, estimate_banded(problem, BandedOptions(blend, refinements, threshold))


def _check_linear_fit(problem: Problem) -> None:
    """After a failure, a linear force shows best whether the data can identify anything."""
    units = problem.recording.units
    model = monomials(1, units.dim, units.underdamped).to_psf().standardised(units)
    if problem.n_params > len(model.to_user):
        linear = replace(problem, model=model, theta0=None, max_steps=MAX_STEPS)
        with suppress(Stalled):
            check_estimate(linear, estimate_filter(linear, FilterOptions()))


def _convergence_error(failure: Stalled, problem: Problem) -> ConvergenceError:
    (theta, D, Lambda), units = failure.last, problem.recording.units
    return ConvergenceError(
        f"The fit did not converge: {failure}. Try fewer terms or the other dynamics, look for "
        "stray points, or record faster.",
        {
            "theta": problem.model.to_user @ theta,
            "D": D * units.diffusion,
            "Lambda": Lambda * units.area,
        },
    )
