"""The steps that a user can ask for, each of which leads from the latest result to the next."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import fields, replace
from functools import wraps
from inspect import signature
from typing import Any, Generic, TypeVar, cast

from langevinfit.checks import choice, count, covariance, positive_number, switch, whole_number
from langevinfit.data.dataset import Dataset
from langevinfit.data.layout import Layout
from langevinfit.data.source import Source
from langevinfit.data.tracks.files import Files
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.errors import InputError
from langevinfit.estimators.hidden.scales import with_hidden
from langevinfit.estimators.problem import FilterOptions, Problem
from langevinfit.fitting import memory, offsets, options, sharing, states
from langevinfit.fitting.clock import on_clock
from langevinfit.fitting.extensions import Extensions
from langevinfit.fitting.hidden import checked_names
from langevinfit.fitting.recipe import Recipe
from langevinfit.fitting.sparsify import sparsify, with_selection
from langevinfit.model.statespace import Integration
from langevinfit.notes import Note
from langevinfit.numerics.solver import MAX_STEPS
from langevinfit.numerics.threads import Resources, available_threads, plain_blas
from langevinfit.results.result import ForceError, Result
from langevinfit.selection.choose import Request
from langevinfit.selection.criteria import Criterion
from langevinfit.terms.basis import Basis
from langevinfit.terms.family import Family, as_psf
from langevinfit.terms.libraries import constant_matrix
from langevinfit.terms.psf import PSF

Method = TypeVar("Method", bound=Callable[..., Any])
Fitted = TypeVar("Fitted", bound=Result)
Bounds = Mapping[str, tuple[float | None, float | None]]


def _recorded(method: Method) -> Method:
    """The result keeps the calls that led to it, so that they can be repeated on other tracks."""

    @wraps(method)
    def call(engine: "Engine[Any]", *args: Any, **keywords: Any) -> Result:
        _, *given = signature(method).bind(engine, *args, **keywords).arguments.items()
        named = {key: list(value) if isinstance(value, Iterator) else value for key, value in given}
        earlier = engine.fit.calls if engine.fit and method.__name__ != "infer_force" else ()
        with plain_blas:
            fit = method(engine, **named)
        engine.fit = replace(fit, calls=(*earlier, (method.__name__, named)))
        return engine.fit

    return cast(Method, call)


class Engine(Generic[Fitted]):
    """The steps that both dynamics share. It holds the tracks and the latest fit."""

    _inertia: bool
    _kind: type[Fitted]  # in which results are handed out
    _sketch = False  # whether its fits serve only to compare models

    def __init__(
        self,
        tracks: Tracks | Files,
        max_memory_gb: float = 2.0,
        *,
        threads: int | None = None,
        executor: Any = None,
        hidden: str | Sequence[str] = (),
    ) -> None:
        """Check the tracks and prepare them for fitting. The class describes the arguments."""
        self.max_memory_gb = positive_number(max_memory_gb, "max_memory_gb")
        self.threads = count(threads, "threads") or (available_threads() if executor is None else 1)
        self.fit: Fitted | None = None
        self._recipe: Recipe
        self._posed: tuple[Problem, tuple[Note, ...], Any]  # by `infer_force`, with its `lines`
        self._plain: Result | None = None  # the fit that the latest extends, if any
        self._extensions = Extensions()
        self._rejected: sharing.Claim | None = None  # by the plain fit; an extension may allow it
        self._wholes: dict[str, Result] = {}  # the fit of each part's whole library
        source = _source(tracks, self._inertia, executor)
        self._outline, self._layout = source.outline, Layout(source.outline.dim, self._inertia)
        resources = Resources(self.max_memory_gb * 1e9, self.threads)
        with plain_blas:
            self._data = Dataset.of(source, self._layout, resources)
        self.hidden = checked_names(hidden, self._outline)
        self._layout = replace(self._layout, hidden=self.hidden)

    @property
    def tracks(self) -> Tracks:
        """The `Tracks` that are being fitted, with the times that they were given."""
        return self._data.source.tracks

    @_recorded
    def infer_force(
        self,
        F: Basis | PSF | str | list[str],
        theta0: Any = None,
        *,
        D: Any = None,
        Lambda: Any = None,
        integrator: str = "auto",
        n_substeps: int | None = None,
        inner: str = "auto",
        eiv: str | float = "auto",
        max_outer: int | None = None,
        inner_maxiter: int | None = None,
        refinements: bool = True,
        huber: float | None = None,
        outliers: bool | None = None,
        error_scale: float | None = None,
        dataset_noise: str = "auto",
        fixed: Mapping[str, float] | None = None,
        bounds: Bounds | None = None,
        clock: str = "auto",
        lines: bool | float | Sequence[float] | None = None,
        drift: bool = False,
    ) -> Fitted:
        """Fit the force F, a constant diffusion D and the covariance Lambda of the noise.

        All values are in the units of the tracks.

        F: the model of the force: a `Basis`, a `PSF`, or the text of a `formula`.
        theta0: starting values, as an array (parameters,) or a dict by name. A formula finds its
            own.
        D: hold the diffusion at a number, a diagonal (d,) or a matrix (d, d). It is in
            length^2 / time, or with inertia in length^2 / time^3.
        Lambda: hold the covariance of the measurement noise likewise, in length^2.
        integrator: "rk4" or "euler". "auto" is exact for a linear force, and else "rk4".
        n_substeps: integration steps per interval. By default each interval takes what it needs.
        inner: "gn" for Gauss-Newton steps, or "lbfgs" (overdamped only), which "auto" takes for a
            model like a neural network.
        eiv: how errors in the variables are handled. "auto" is the filter, unless `huber` or
            `refinements` asks for the skip-trick. True is the skip-trick; False is the plain fit,
            which takes overdamped data to be free of noise; a number blends those two.
        max_outer: the most steps that one solve may take (60) before `ConvergenceError` is raised.
        inner_maxiter: the most L-BFGS iterations in one round (80).
        refinements: False drops the curvature terms and takes the process noise to leading order.
        huber: bound the influence of residuals beyond this many standard deviations.
        outliers: False keeps the filter from looking for mislinked points and jumps.
        error_scale: fix the factor on the tracks' per-point errors, which the filter else fits.
        dataset_noise: "shared" fits one measurement noise to all datasets, and "separate" one to
            each. With "auto", they share one only if they are sampled alike and agree on it.
        fixed: the values of some parameters of F, by name, which are then not fitted.
        bounds: (low, high) for some parameters of F, by name, with None for an open end.
        clock: where the time stamps are uneven, "stamps" takes them as true, and "regular" takes
            them for a regular camera's, noted with delays. "auto" lets each dataset decide.
        lines: the frequencies of spectral lines in the measurement, such as mains hum, in cycles
            per unit of time. By default the filter looks for lines, and with False it fits none.
        drift: True fits a drift from the start, as `infer_drift` would afterwards. Use it if the
            force cannot be fitted without.

        Returns the `Fit`, which is also kept as `engine.fit`. Raises `NotIdentifiableError` if the
        tracks show too little of the dynamics.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force("a*x - b*x^3", fixed={"b": 1.0})
        >>> fit.params["b"], fit.D.shape
        (1.0, (1, 1))
        """
        if as_psf(F, self.hidden).geometry:
            self._refuse_on_workers("Pair forces")
        force = Family.of(F, 1, self._outline, self._layout, theta0, fixed, bounds)
        data, notes = on_clock(self._data, clock, force.psf.domain.periods)
        data = data.bind(force.psf.domain)
        data = with_hidden(data, force) if self.hidden else data
        function, units = force.standardised(data), data.units
        lbfgs = options.lbfgs_iterations(inner, inner_maxiter, self._inertia, force.flexible)
        method = choice(integrator, "integrator", options.INTEGRATORS)
        problem = Problem(
            data=data,
            force=force,
            drift=function,
            D=None if D is None else covariance(D, "D", units.diffusion, definite=True),
            Lambda=None if Lambda is None else covariance(Lambda, "Lambda", units.area, False),
            integration=Integration(method, count(n_substeps, "n_substeps")),
            max_steps=count(max_outer, "max_outer") or MAX_STEPS,
            lbfgs_iterations=lbfgs,
            reweigh=function.curved and not self.hidden,
            sketch=self._sketch,
        )
        estimator = options.estimator(problem, eiv, refinements, huber, outliers, error_scale)
        if lbfgs or force.flexible or not isinstance(estimator, FilterOptions):
            self._refuse_on_workers("Neural networks, L-BFGS and estimators other than the filter")
            data = data.joined
        problem = replace(problem, data=data, options=estimator)
        problem = options.with_noise_groups(problem, dataset_noise)
        return self._begin(problem, notes, lines, switch(drift, "drift"))

    def _begin(self, problem: Problem, notes: tuple[Note, ...], lines: Any, drift: bool) -> Fitted:
        """The fit of the force, from which later steps go on."""
        if drift:
            self._refuse_on_workers("Fits of a drift")
        recipe = Recipe(offsets.posed(problem, lines, drift))
        fit = self._presented(recipe.fit(notes))
        self._recipe, self._wholes, self._plain = recipe.keeping_offsets(fit), {"force": fit}, None
        self._posed = problem, notes, lines
        self._extensions, self._rejected = Extensions(), None
        return fit

    @_recorded
    def infer_drift(self) -> Fitted:
        """Fit a drift that all simultaneous tracks of a dataset share, and refit all the rest.

        The drift may have any shape. It is integrated out of the likelihood, so that D is unbiased
        with as few as two tracks at a time. Every step since `infer_force` is taken again.

        Returns a new `Fit`, whose `drift` is a table. It is also kept as `engine.fit`, and later
        steps keep the drift. Raises `NotIdentifiableError` if no tracks are simultaneous.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force("-k*x")
        >>> list(engine.infer_drift().drift)
        ['dataset', 'time', 'x', 'x_std']
        """
        later = self._latest().calls[1:]
        trial = copy(self)  # so that a step which fails leaves this engine as it was
        trial.fit = trial._begin(*self._posed, drift=True)
        for name, keywords in later:
            if name != "infer_drift":
                getattr(trial, name)(**keywords)
        vars(self).update(vars(trial))
        return trial._latest()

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
        shared: str | Sequence[str] | None = None,
    ) -> Fitted:
        """Fit a diffusion that depends on the state, with the latest fit's force and estimator.

        basis: the model of D: a matrix basis, a scalar one for an isotropic D, a formula or its
            text, or a JAX function. By default a constant matrix.
        theta_D0: starting values in the units of the tracks, as an array (parameters,) or a dict by
            name. By default, the constant D projected on the model.
        integrator: "auto", "rk4" or "euler". By default as for the force.
        n_substeps: integration steps per interval. By default as for the force.
        maxiter: the most steps that the fit of D alone may take.
        refit_force: False leaves the force and Lambda as they were.
        fixed: the values of some parameters of D, by name, which are then not fitted.
        bounds: (low, high) for some parameters of D, by name, with None for an open end.
        shared: the parameters that are the force's too, by name; [] for none. Each has one value,
            and is fixed or bounded in both if it is in either. By default they are those typed in
            both formulas, unless the data reject that (p < 0.001).

        Returns a new `Fit`, whose `diffusion` is this model. It is also kept as `engine.fit`.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force("-k*x")
        >>> list(engine.infer_diffusion("D0 + c*x^2").diffusion.params)
        ['D0', 'c']
        >>> fit = engine.infer_force("D0*(a*x - b*x^3)")
        >>> engine.infer_diffusion("D0").shared
        ('D0',)
        """
        before, problem = self._latest(), self._recipe.problem
        model = constant_matrix(self._layout) if basis is None else basis
        family = Family.of(model, 2, self._outline, self._layout, theta_D0, fixed, bounds)
        method, substeps, _ = problem.integration
        if integrator is not None:
            method = choice(integrator, "integrator", options.INTEGRATORS)
        integration = Integration(method, count(n_substeps, "n_substeps") or substeps)
        steps, refit = whole_number(maxiter, "maxiter"), switch(refit_force, "refit_force")
        recipe = Recipe(replace(problem, integration=integration), steps, refit)
        fit, rejected = sharing.with_diffusion(recipe, self._plain or before, family, shared)
        if self._plain:
            self._plain, fit = sharing.extended(recipe, fit, self._extensions, rejected)
        fit = self._wholes["diffusion"] = self._presented(fit)
        self._recipe, self._rejected = recipe, rejected
        return fit

    @_recorded
    def infer_states(
        self,
        n: int | None = None,
        vary: str | Sequence[str] = "D",
        switching: bool | None = None,
        depth: float | None = None,
        *,
        per_dataset: bool = False,
    ) -> Fitted:
        """Fit discrete states that differ in D or in named parameters, and refit all the rest.

        n: the number of states, up to 5. By default the data choose it, and may choose one.
        vary: what differs between the states: "D"; "Lambda", the measurement noise; "drive", the
            strength of an active memory; parameters of the force or the diffusion by name; or a
            list of those. The rest is shared.
        switching: whether a particle can change its state. By default the data choose.
        depth: the thickness of the focal slab, in the tracks' unit of length. The fractions then
            count the molecules that leave it too; without it they are shares of the steps.
        per_dataset: whether each dataset has its own fractions and rates.

        Returns a new `Fit`, whose `states` describe them. It is also kept as `engine.fit`, and a
        later selection or model of the diffusion keeps its states.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/molecules.csv"))
        >>> fit = engine.infer_force(lf.monomials(0, dim=2))
        >>> engine.infer_states(2, switching=True).states.D.value.shape
        (2,)
        """
        plain = self._plain or self._latest()
        asked = states.request(plain, self._recipe.problem, n, vary, switching, depth, per_dataset)
        return self._extended(plain, self._extensions._replace(states=asked))

    @_recorded
    def infer_memory(self, kind: str = "friction", n: int | None = None) -> Fitted:
        """Fit a memory in the motion or in its measurement, and refit all the rest.

        kind: "friction" for a medium whose drag lasts; "active" for a drive that persists;
            "detector" for a measurement that lags; or "power law" for anomalous diffusion.
        n: the number of modes, up to 4. By default the data choose it, and may choose none.

        Returns a new `Fit`, whose `memory` describes it. It is also kept as `engine.fit`, and a
        later selection or model of the diffusion keeps the memory. Another call replaces it.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/gel.csv"))
        >>> fit = engine.infer_force("-k*x")
        >>> engine.infer_memory("friction").memory.n
        1
        """
        plain = self._plain or self._latest()
        asked = memory.request(plain, self._recipe.problem, kind, n)
        return self._extended(plain, self._extensions._replace(memory=asked))

    def compute_force_error(self) -> ForceError:
        """The covariance of the latest fit's parameters, and the force error that it predicts.

        Returns `covariance`, (parameters, parameters) in the units of the tracks, and `nmse`: the
        expected squared error of the force over its mean square, with the axes weighted by 1 / D.
        After a selection, `nmse` includes the uncertainty of the terms, and `covariance` does not.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force(lf.monomials(3))
        >>> covariance, nmse = engine.compute_force_error()
        >>> covariance.shape
        (4, 4)
        """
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
    ) -> Fitted:
        """Choose among the terms that `infer_force` last fitted, and fit the chosen ones anew.

        criterion: "PASTIS", "AIC", "BIC", "EBIC" or "SIC".
        p: the chance that PASTIS admits any spurious term (0.001).
        method: "exact", "beam", "greedy", "forward", "backward", "hillclimb", "stlsq" or "lasso".
        keep: terms that must stay, by label or index.
        groups: lists of terms that enter together, or "axes" for each term on every axis.
            Sines and cosines come in pairs unless it is empty.
        gamma: the stringency of EBIC, from 0 to 1 (0.5).
        beam_width: how many supports of each size a beam search follows (up to 20).
        budget: the operations that an exact search may take (1e10) before it gives up its proof.

        Returns a new `Fit`, which is also kept as `engine.fit`. Its `selection` describes the
        choice. The force's band and expected error allow for other choices; the errors of the
        coefficients take this one as given.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force(lf.monomials(3))
        >>> list(engine.sparsify_force().params)
        ['x', 'x^3']
        """
        level, span = Criterion.of(criterion, p, gamma), self._latest().duration
        request = Request(level, method, keep, groups, beam_width, budget, span)
        return self._sparsify("force", request)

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
    ) -> Fitted:
        """Choose among the terms that `infer_diffusion` last fitted, and fit the chosen ones anew.

        criterion: "PASTIS", "AIC", "BIC", "EBIC" or "SIC".
        p: the chance that PASTIS admits any spurious term (0.001).
        method: "exact", "beam", "greedy", "forward", "backward", "hillclimb", "stlsq" or "lasso".
        keep: terms that must stay, by label or index.
        groups: lists of terms that enter together, or "axes" for each term on every axis.
            Sines and cosines come in pairs unless it is empty.
        gamma: the stringency of EBIC, from 0 to 1 (0.5).
        beam_width: how many supports of each size a beam search follows (up to 20).
        budget: the operations that an exact search may take (1e10) before it gives up its proof.

        Returns a new `Fit`, which is also kept as `engine.fit`. Its `diffusion.selection` describes
        the choice. Any choice among the terms of the force stays.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force("-k*x")
        >>> fit = engine.infer_diffusion("D0 + c*x")
        >>> list(engine.sparsify_diffusion().diffusion.params)
        ['D0']
        """
        level, span = Criterion.of(criterion, p, gamma), self._latest().duration
        request = Request(level, method, keep, groups, beam_width, budget, span)
        return self._sparsify("diffusion", request)

    def _extended(self, plain: Result, extensions: Extensions) -> Fitted:
        self._plain, fit = sharing.extended(self._recipe, plain, extensions, self._rejected)
        self._extensions = extensions
        return self._presented(fit)

    def _refuse_on_workers(self, what: str) -> None:
        if not self._data.chunks.is_here:
            raise InputError(f"{what} need all the data in one process. Leave out executor.")

    def _presented(self, result: Result) -> Fitted:
        """The same result as an instance of the class that this engine hands out."""
        return self._kind(**{field.name: getattr(result, field.name) for field in fields(result)})

    def _latest(self) -> Fitted:
        if self.fit is None:
            raise InputError("There is no fit yet. Call infer_force first.")
        return self.fit

    def _sparsify(self, part: str, request: Request) -> Fitted:
        """Select the terms of the "force" or the "diffusion", keeping the other part as it is."""
        latest, other = self._latest(), "diffusion" if part == "force" else "force"
        if part not in self._wholes:
            raise InputError("There is no model of the diffusion yet. Call infer_diffusion first.")

        plains = dict[Any, Result]()  # by the estimate that extends each

        def refit(family: Family) -> Result:
            if part == "diffusion":
                family = replace(family, shared=latest.shared)
            again = self._recipe.with_diffusion if part == "diffusion" else self._recipe.with_force
            plain = again(self._plain or latest, family)
            if not self._plain:
                return plain
            asked = self._extensions.checked(plain, self._recipe.problem)
            fit = self._recipe.extended(plain, asked.as_chosen(latest))
            rivals, trials = latest.estimate.rivals, latest.estimate.trials
            fit = replace(fit, estimate=replace(fit.estimate, rivals=rivals, trials=trials))
            plains[fit.estimate] = plain
            return fit

        whole = self._wholes[part]
        same = {k: getattr(latest, k).family is getattr(whole, k).family for k in (part, other)}
        if same[part]:
            whole = latest
        elif self._plain or (latest.has_diffusion_model and not same[other]):
            whole = refit(getattr(whole, part).family)
        if self._extensions.states:
            request = states.keeping_what_varies(request, self._extensions.states, part)
        fit = sparsify(whole, part, request, refit)
        fit = with_selection(fit, other, getattr(latest, other).selection)
        if self._plain:
            plain = with_selection(plains[fit.estimate], "force", fit.selection)
            self._plain = with_selection(plain, "diffusion", fit.diffusion.selection)
        self._wholes[part] = whole
        return self._presented(fit)


class PlainEngine(Engine[Result]):
    """An engine for the package's own fits, which returns a bare `Result`."""

    _kind = Result

    def __init__(
        self,
        tracks: Tracks,
        inertia: bool,
        resources: Resources | None = None,
        hidden: Sequence[str] = (),
        sketch: bool = False,
    ) -> None:
        self._sketch = sketch
        self._inertia, (memory_bytes, threads) = inertia, resources or Resources()
        super().__init__(tracks, memory_bytes / 1e9, threads=threads, hidden=hidden)


def _source(given: Any, inertia: bool, executor: Any) -> Source:
    if not isinstance(given, Tracks | Files):
        raise InputError(
            f"An engine takes Tracks, not {type(given).__name__}. Build them with "
            "read_tracks, Tracks.from_arrays or Tracks.from_dataframe, and join several "
            "with Tracks.concat."
        )
    if executor is None:
        return Source.of(given.read() if isinstance(given, Files) else given, inertia)
    if not isinstance(given, Files):
        raise InputError("An executor's workers read the files themselves. Give Files(paths).")
    return Source.on_workers(given, inertia, executor)


def repeat(fit: Result, tracks: Tracks, threads: int | None = None) -> Result:
    """Repeat the calls that made a fit on other tracks. A nonlinear force starts where it ended.

    States and modes keep their number, since those of another could not be compared with them. So
    too the parameters that the force and the diffusion share stay the same.
    """
    resources = fit.data.resources._replace(threads=threads or fit.data.resources.threads)
    engine = PlainEngine(tracks, fit.data.layout.inertia, resources, fit.data.layout.hidden)
    last = dict(fit.calls)
    for name, keywords in fit.calls:
        if name == "infer_diffusion" and keywords is last[name]:
            keywords = keywords | {"shared": list(fit.shared)}
        easy = fit.force.standard.linear and not fit.data.layout.hidden
        if name == "infer_force" and not (easy or fit.force.family.flexible):
            keywords = keywords | {"theta0": fit.params}
        if name == "infer_states" and fit.states:
            keywords = keywords | {"n": fit.states.n, "switching": fit.states.switching}
        if name == "infer_memory" and fit.memory and keywords.get("kind") != "power law":
            keywords = keywords | {"n": fit.memory.n}
        getattr(engine, name)(**keywords)
    return engine._latest()
