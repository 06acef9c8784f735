"""The two front classes. An engine holds the tracks and the latest fit, and nothing else."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from inspect import signature
from typing import Any, ClassVar, TypeVar, cast

import numpy as np

from langevinfit.checks import choice, count, covariance, positive_number, switch, whole_number
from langevinfit.errors import ConvergenceError, InputError
from langevinfit.estimators.experiment import Experiment
from langevinfit.estimators.filter.kalman import has_just_compiled
from langevinfit.estimators.filter.state import FilterOptions
from langevinfit.estimators.problem import Problem, Unknown
from langevinfit.estimators.solver import MAX_STEPS
from langevinfit.estimators.source import Source
from langevinfit.fit import options
from langevinfit.fit.fit import Fit, ForceError
from langevinfit.fit.recipe import Recipe
from langevinfit.flow.step import SCHEMES
from langevinfit.models.basis import Basis
from langevinfit.models.family import Family, as_psf
from langevinfit.models.libraries import bsplines, formula_basis, symmetric_matrix_basis
from langevinfit.models.psf import PSF
from langevinfit.selection.choose import Request
from langevinfit.selection.criteria import Criterion
from langevinfit.selection.sparsify import sparsify, with_selection
from langevinfit.threads import available_threads, plain_blas
from langevinfit.tracks.files import Files
from langevinfit.tracks.tracks import Tracks

Method = TypeVar("Method", bound=Callable[..., Fit])
Bounds = Mapping[str, tuple[float | None, float | None]]


def _recorded(method: Method) -> Method:
    """The fit keeps the calls that led to it, so that they can be repeated on other tracks."""

    @wraps(method)
    def call(engine: "_Engine", *args: Any, **keywords: Any) -> Fit:
        _, *given = signature(method).bind(engine, *args, **keywords).arguments.items()
        named = {key: list(value) if isinstance(value, Iterator) else value for key, value in given}
        earlier = engine.fit._calls if engine.fit and method.__name__ != "infer_force" else ()
        with plain_blas:
            fit = method(engine, **named)
        engine.fit = replace(fit, _calls=(*earlier, (method.__name__, named)))
        return engine.fit

    return cast(Method, call)


class _Engine:
    underdamped: ClassVar[bool]

    def __init__(
        self,
        tracks: Tracks | Files,
        max_memory_gb: float = 2.0,
        *,
        threads: int | None = None,
        executor: Any = None,
    ) -> None:
        """
        max_memory_gb: bounds the working arrays, beyond a few copies of the tracks.
        threads: how many work on each pass. By default every core up to 8, or 1 on a worker.
        executor: one of concurrent.futures, or a Dask client, whose workers read and keep `Files`.
        """
        self.max_memory_gb = positive_number(max_memory_gb, "max_memory_gb")
        self.threads = count(threads, "threads") or (available_threads() if executor is None else 1)
        self.fit: Fit | None = None
        self._recipe: Recipe
        self._wholes: dict[str, Fit] = {}  # the fits of whole libraries, by "force" or "diffusion"
        source = _source(tracks, self.underdamped, executor)
        with plain_blas:
            self._experiment = Experiment.of(source, self.underdamped)
        self._outline = source.outline

    @property
    def tracks(self) -> Tracks:
        return self._experiment.source.tracks

    @_recorded
    def infer_force(
        self,
        F: Basis | PSF | str | list[str],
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
        fixed: Mapping[str, float] | None = None,
        bounds: Bounds | None = None,
    ) -> Fit:
        """Fit the force F, the diffusion D and the measurement noise Lambda.

        F: a basis, a formula or its text, or a JAX function.
        theta0: starting values, as a flat array or a dict by name. A formula finds its own.
        fixed, bounds: values, or pairs (low, high), for some parameters of F by name.
        D, Lambda: hold either or both fixed, as a number, a diagonal or a matrix.
        integrator: "rk4" or "euler".
        n_substeps: integration steps per interval. By default each interval takes what it needs.
        inner: "gn" for Gauss-Newton steps, or "lbfgs" (overdamped only), which "auto" takes for a
            model like a neural network.
        eiv: how errors in the variables are handled. "auto" is the filter, unless `huber` or
            `refinements` asks for the skip-trick. True is the skip-trick; False is the plain fit,
            which takes overdamped data to be free of noise; a number blends those two.
        max_outer: the most steps that one solve may take before `ConvergenceError` is raised.
        inner_maxiter: the most L-BFGS iterations in one round (80).
        refinements: False drops the curvature terms and takes the process noise to leading order.
        huber: bound the influence of residuals beyond this many standard deviations.
        outliers: False keeps the filter from looking for mislinked points and jumps.
        error_scale: fix the factor on the tracks' per-point errors, which the filter else fits.
        """
        if as_psf(F).geometry:
            self._refuse_on_workers("Pair forces")
        family = Family.of(F, 1, self._outline, self.underdamped, theta0, fixed, bounds)
        experiment = self._experiment.suited(family.psf)
        units, force = experiment.units, Unknown.of(family, experiment)
        lbfgs = options.lbfgs_iterations(inner, inner_maxiter, self.underdamped, force.flexible)
        if D is not None:
            D = covariance(D, "D", units.diffusion, definite=True)
        if Lambda is not None:
            Lambda = covariance(Lambda, "Lambda", units.area, definite=False)
        problem = Problem(
            experiment=experiment,
            force=force,
            D=D,
            Lambda=Lambda,
            integrator=choice(integrator, "integrator", tuple(SCHEMES)),
            n_substeps=count(n_substeps, "n_substeps"),
            max_steps=count(max_outer, "max_outer") or MAX_STEPS,
            lbfgs_iterations=lbfgs,
            memory_bytes=self.max_memory_gb * 1e9,
            threads=self.threads,
            reweigh=force.model.curved,
        )
        estimator = options.estimator(problem, eiv, refinements, huber, outliers, error_scale)
        if lbfgs or force.flexible or not isinstance(estimator, FilterOptions):
            self._refuse_on_workers("Neural networks, L-BFGS and estimators other than the filter")
            problem = replace(problem, experiment=experiment.joined)
        recipe = Recipe(problem, estimator)
        self.fit = recipe.fit()
        self._recipe, self._wholes = recipe, {"force": self.fit}
        _compile_the_rest()
        return self.fit

    @_recorded
    def infer_diffusion(
        self,
        basis: Basis | PSF | str | list[Any] | None = None,
        *,
        theta_D0: Any = None,
        integrator: str | None = None,
        n_substeps: int | None = None,
        maxiter: int = 100,
        refit_force: bool = True,
        fixed: Mapping[str, float] | None = None,
        bounds: Bounds | None = None,
    ) -> Fit:
        """Fit a diffusion that depends on the state, with the latest fit's force and estimator.

        basis: a matrix basis, a scalar one for an isotropic D, a formula or a JAX function. By
            default a constant matrix.
        theta_D0: starting values. By default, the constant D projected on the model.
        integrator, n_substeps: as for the force unless given.
        maxiter: the most steps that the fit of D alone may take.
        refit_force: False leaves the force and Lambda as they were.
        fixed, bounds: as for `infer_force`.
        """
        before, problem = self._latest(), self._recipe.problem
        model = symmetric_matrix_basis(self._outline.dim) if basis is None else basis
        family = Family.of(model, 2, self._outline, self.underdamped, theta_D0, fixed, bounds)
        if integrator is not None:
            problem = replace(problem, integrator=choice(integrator, "integrator", tuple(SCHEMES)))
        if n_substeps is not None:
            problem = replace(problem, n_substeps=count(n_substeps, "n_substeps"))
        recipe = replace(
            self._recipe,
            problem=problem,
            diffusion_steps=whole_number(maxiter, "maxiter"),
            refit=switch(refit_force, "refit_force"),
        )
        self.fit = self._wholes["diffusion"] = recipe.with_diffusion(before, family)
        self._recipe = recipe
        return self.fit

    def compute_force_error(self) -> ForceError:
        """The covariance of the latest fit's coefficients, and the force NMSE that it predicts."""
        return self._latest().force_error()

    @_recorded
    def sparsify_force(
        self,
        criterion: str = "PASTIS",
        p: float | None = None,
        method: str = "exact",
        *,
        keep: Any = (),
        groups: Any = None,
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
            Sines and cosines come in pairs unless it is empty.
        gamma: the stringency of EBIC (0.5).
        beam_width: how many supports of each size a beam search follows (up to 20).
        budget: the operations that an exact search may take (1e10) before it gives up its proof.
        """
        level, span = Criterion.of(criterion, p, gamma), self._latest().duration
        return self._sparsify(
            "force", Request(level, method, keep, groups, beam_width, budget, span)
        )

    @_recorded
    def sparsify_diffusion(
        self,
        criterion: str = "PASTIS",
        p: float | None = None,
        method: str = "exact",
        *,
        keep: Any = (),
        groups: Any = None,
        gamma: float | None = None,
        beam_width: int | None = None,
        budget: float | None = None,
    ) -> Fit:
        """As `sparsify_force`, among the terms that `infer_diffusion` last fitted."""
        level, span = Criterion.of(criterion, p, gamma), self._latest().duration
        request = Request(level, method, keep, groups, beam_width, budget, span)
        return self._sparsify("diffusion", request)

    def _refuse_on_workers(self, what: str) -> None:
        if not self._experiment.parts.is_here:
            raise InputError(f"{what} need all the data in one process. Leave out executor.")

    def _latest(self) -> Fit:
        if self.fit is None:
            raise InputError("There is no fit yet. Call infer_force first.")
        return self.fit

    def _sparsify(self, part: str, request: Request) -> Fit:
        """The other part stays as it is in the latest fit."""
        latest, other = self._latest(), "diffusion" if part == "force" else "force"
        if part not in self._wholes:
            raise InputError("There is no model of the diffusion yet. Call infer_diffusion first.")

        def refit(family: Family) -> Fit:
            if part == "diffusion":
                return self._recipe.with_diffusion(latest, family)
            return self._recipe.with_force(latest, family)

        whole = self._wholes[part]
        if getattr(latest, part).family is getattr(whole, part).family:
            whole = latest
        elif (
            latest.has_diffusion_model
            and getattr(latest, other).family is not getattr(whole, other).family
        ):
            whole = refit(getattr(whole, part).family)
        fit = sparsify(whole, part, request, refit)
        self._wholes[part] = whole
        return with_selection(fit, other, getattr(latest, other).selection)


class OverdampedLangevinInference(_Engine):
    """Fits dx = F(x) dt + sqrt(2 D) dW."""

    underdamped = False


class UnderdampedLangevinInference(_Engine):
    """Fits dx = v dt, dv = F(x, v) dt + sqrt(2 D) dW, from positions alone."""

    underdamped = True


ENGINES = {
    kind.underdamped: kind for kind in (OverdampedLangevinInference, UnderdampedLangevinInference)
}


def _source(given: Any, underdamped: bool, executor: Any) -> Source:
    if not isinstance(given, Tracks | Files):
        raise InputError(
            f"An engine takes Tracks, not {type(given).__name__}. Build them with "
            "read_tracks, Tracks.from_arrays or Tracks.from_dataframe, and join several "
            "with Tracks.concat."
        )
    if executor is None:
        return Source.of(given.read() if isinstance(given, Files) else given, underdamped)
    if not isinstance(given, Files):
        raise InputError("An executor's workers read the files themselves. Give Files(paths).")
    return Source.on_workers(given, underdamped, executor)


def _compile_the_rest() -> None:
    """After the first fit of an installation, a small one that needs the filter's other kernels.

    A later model then waits for none.
    """
    if not has_just_compiled():
        return
    rng = np.random.default_rng(0)
    X = rng.standard_normal((50, 10, 1))
    for frame in range(1, len(X)):
        X[frame] += 0.8 * X[frame - 1]
    X[25, 0], X[10::10] = 40, np.nan  # a mislink, and gaps that take more substeps
    tracks = Tracks.from_arrays(X, dt=1, inputs={"u": rng.standard_normal(len(X))})
    engine = OverdampedLangevinInference(tracks)
    with suppress(ConvergenceError, InputError):  # it must not cost the user their own fit
        engine.infer_force(bsplines([-9.0, 9.0], degree=2) + formula_basis(["u"]))
        engine.infer_diffusion(symmetric_matrix_basis(1, 1), refit_force=False)


def repeat(fit: Fit, tracks: Tracks, threads: int | None = None) -> Fit:
    """The calls that made a fit, on other tracks. A nonlinear force starts where it ended."""
    kind = ENGINES[fit.force.units.underdamped]
    engine = kind(tracks, fit._problem.memory_bytes / 1e9, threads=threads or fit._problem.threads)
    for name, keywords in fit._calls:
        if name == "infer_force" and not (fit.force.standard.linear or fit._problem.force.flexible):
            keywords = keywords | {"theta0": fit.params}
        getattr(engine, name)(**keywords)
    return engine._latest()
