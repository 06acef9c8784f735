"""The fit that users hold: a result, with all that can be done with it."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from langevinfit.checks import choice
from langevinfit.consequences.headline import headline
from langevinfit.consequences.methods import Consequences
from langevinfit.consequences.named import Named
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats
from langevinfit.results import fields, offsets, per_track, tables
from langevinfit.results.coefficients import check_thermal, derivatives, resolved
from langevinfit.results.derived import Derived
from langevinfit.results.linear import LinearSystem, Trap, with_modes
from langevinfit.results.potential import potential
from langevinfit.results.text import as_latex, describe
from langevinfit.terms.psf import PSF
from langevinfit.terms.states import given_points

# These are imported when first used, so that a plain fit does not wait for them.
if TYPE_CHECKING:
    import pandas as pd

    from langevinfit.diagnostics.diagnosis import Diagnosis
    from langevinfit.diagnostics.scores import Comparison, Score
    from langevinfit.simulation.bootstrap import Bootstrap


class Fit(Consequences):
    """A fitted Langevin equation, with its errors, checks and reports. An engine returns it.

    It is frozen, and every number is in the units of the tracks. With d coordinates, it has:

    force: the force F as a `FittedFunction`, in length / time, or with inertia length / time^2.
    diffusion: D as a `FittedFunction`. It is constant unless `infer_diffusion` gave it a model.
    D: (d, d), in length^2 / time, or with inertia length^2 / time^3. Where it varies, its mean.
    Lambda: the covariance of the measurement noise, (d, d), in length^2. Of several datasets, its
        mean over the data; `dataset_Lambda` has each one's.
    theta, stderr, covariance, params: the parameters of the force and their errors.
    states: those that `infer_states` found, or None. The force and D are then means over the steps.
    memory: the one that `infer_memory` found, or None.
    discovery: how `discover` found the model, or None.
    drift, lines: tables of what the instrument adds to the positions beside noise.
    log_likelihood: of the `n_observations` values that the fit counted, in nats. NaN with `huber`.
    exposure: the longest exposure time, given or found from the blur; or None.
    estimator: "filter", "skip-trick", "plain", or a blend such as "50% skip-trick".
    notes, codes: what the fit found and did, as sentences and as fixed codes.
    calls: the engine's methods that led to it, each as its name and its keywords.
    data, estimate: the tracks and the estimates in standard units, for the package's own use.

    Each further attribute has a docstring of its own. `print(fit)` shows the equations.

    >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
    >>> fit = engine.infer_force(lf.monomials(3))
    >>> fit.theta.shape, fit.D.shape, fit.estimator
    ((4,), (1, 1), 'filter')
    """

    def smooth(self) -> pd.DataFrame:
        """Estimate the true state at each detection from its whole track, by Kalman smoothing.

        Returns a table with a row for each detection: dataset, track, frame and time; then each
        coordinate, and with inertia each velocity, beside its standard deviation. Any drift
        and spectral lines are taken out.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force("-k*x")
        >>> list(fit.smooth().columns)
        ['dataset', 'track', 'frame', 'time', 'x', 'x_std']
        """
        states = offsets.with_offset_errors(self.data, *self.smoothed())
        return tables.states(self.data.whole, *states)

    @property
    def spread(self) -> dict[str, Derived]:
        """The standard deviation across tracks of each parameter in `per_track=`, in its own unit.

        Each has a 95% interval, which may reach zero. `derive` knows that of c as `spread_c`.
        """
        return per_track.spreads(self)

    def per_track(self) -> pd.DataFrame:
        """Estimate each track's own value of the parameters that differ by track.

        The estimates are posterior means, so those of short tracks are shrunk to the population's.

        Returns a table with a row for each track: dataset, track and n_points; then each such
        parameter in its own unit, beside its standard deviation.

        >>> own = {"c": range(8)}
        >>> tracks = lf.simulate("c - x", inputs=own, dt=0.2, n_frames=50, n_tracks=8, seed=0)
        >>> force = lf.formula("-k*(x - centre)", per_track="centre")
        >>> list(lf.OverdampedLangevinInference(tracks).infer_force(force).per_track())
        ['dataset', 'track', 'n_points', 'centre', 'centre_std']
        """
        return per_track.table(self)

    def derive(self, expression: str, level: float = 0.95) -> Derived:
        """Evaluate a formula in the fitted parameters, with its standard error and interval.

        After a selection these take the chosen terms as given, as the parameters' own errors do.

        expression: a formula in the parameters of the force and the diffusion, and in D and Lambda;
            in more dimensions Dxx, Dxy, Lambdaxx and so on. Lambda[1] or Lambdaxx[1] is that of
            dataset 1. Put a label that is not a plain word between backticks: "-1/`Fx: x`". Where
            names clash, `D.a` is the diffusion's parameter a, and `mean D` is D. The `states`
            add D_0, fraction_0, rate_0_1 and so on, and a `memory` time_0 and strength_0.
            Or, alone, a method that gives one number, such as entropy_production or
            first_passage(-1, 1); relaxation_time_0; or of the `wells` barrier_0, dwell_time_0,
            energy_0 and well_0. For one dataset, add its index: home_range[1].
        level: the confidence of the interval, between 0 and 1.

        Returns a `Derived` that holds one number, in the units that follow from the tracks'.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force("-k*x")
        >>> variance = fit.derive("D/k")
        >>> bool(variance.low < variance.value < variance.high)
        True
        """
        if (named := Named.read(expression)) and expression.strip() not in self.estimates():
            return named.of(self, level)
        return super().derive(expression, level)

    def force_in(self, convention: str, x: Any, v: Any = None, **inputs: Any) -> Floats:
        """The force that gives the same motion under another convention of stochastic calculus.

        The fitted force is Ito's. The conventions differ only where D varies. If D has no model,
        they take the shape that the steps show.

        convention: "ito", "stratonovich" or "isothermal".
        x: positions, (..., d). In one dimension the last axis may be left out.
        v: velocities, like x, if the force or D depends on them.
        inputs: t, dataset and the inputs that they depend on: one number, or one for each point.

        Returns an array with the shape of x, in the units of `force`.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force("-k*x")
        >>> engine.infer_diffusion("D0 + c*x^2").force_in("isothermal", [0.0, 1.0]).shape
        (2,)
        """
        force = self.force(x, v, **inputs)
        if choice(convention, "convention", ("ito", "stratonovich", "isothermal")) == "ito":
            return force
        found, units = resolved(self, inputs, shape=True), self.data.units
        points = given_points(x, v, inputs, found.variables, units, None)
        slopes = derivatives(found.diffusion, points, range(len(units.state))[-units.dim :])
        drift = fields.noise_drift(found.diffusion(points)[0], slopes[0], units, convention)
        return force - drift.reshape(force.shape)

    def potential(
        self, x: Any, reference: Any = None, *, in_kT: bool = False, **inputs: Any
    ) -> Floats:
        """The potential U, whose Boltzmann weight exp(-U / kT) is the density of the positions.

        In kT it allows for a D that varies or is anisotropic, and for inertia. That needs
        equilibrium, except in one dimension without inertia. If D has no model, it takes the shape
        that the steps show. U is infinite where a model of D is not positive.

        Otherwise U is in the units of the force times length. With a constant D, or with inertia,
        the force at rest is -grad U; if it has a curl, only the terms from `Basis.gradient` count.
        Where D varies without inertia, U is that in kT times the mean of the diagonal of D.

        x: positions, (..., d). In one dimension an array of any shape.
        reference: the position at which U is zero, (d,). By default the mean of the data.
        in_kT: whether to give U / kT, which needs no temperature.
        inputs: t, dataset and the inputs that it depends on: one number, or one for each point.

        Returns one value for each point.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force(lf.monomials(3))
        >>> fit.potential([-1.0, 0.0, 1.0], reference=0.0, in_kT=True).shape
        (3,)
        """
        return potential(self, x, reference, in_kT, inputs)[0, ...]

    def potential_error(
        self, x: Any, reference: Any = None, *, in_kT: bool = False, **inputs: Any
    ) -> Floats:
        """The standard error of the potential, from the joint covariance of the force and D.

        x: positions, (..., d). In one dimension an array of any shape.
        reference: the position at which U and its error are zero, (d,). By default the data's mean.
        in_kT: whether to give the error of U / kT.
        inputs: t, dataset and the inputs that it depends on: one number, or one for each point.

        Returns one value for each point, in the units of `potential`.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force(lf.monomials(3))
        >>> fit.potential_error([0.0], reference=0.0).tolist()
        [0.0]
        """
        return potential(self, x, reference, in_kT, inputs)[1, ...]

    def relaxation_times(self, level: float = 0.95, **inputs: Any) -> Derived:
        """The relaxation times of a linear force: one over the real part of each rate.

        level: the confidence of the interval, between 0 and 1.
        inputs: a value for dataset, or for each input, if the slopes depend on it.

        Returns a `Derived` in units of time, slowest first: (d,), or (2 d,) with inertia. An
        oscillation gives the time of its envelope, twice. A mode that does not decay gives inf.
        Each mode of a `memory` adds d more.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force("-k*x")
        >>> fit.relaxation_times().value.shape
        (1,)
        """
        return with_modes(self, inputs, needs_D=False).relaxation_times(level)

    def stationary_covariance(self, level: float = 0.95, **inputs: Any) -> Derived:
        """The stationary covariance of the state under a linear force.

        It leaves out the measurement noise, and takes any drive to be held still. D is that of
        the given dataset or inputs, as in `trap`.

        level: the confidence of the interval, between 0 and 1.
        inputs: a value for dataset, or for each input, if the slopes or D depend on it.

        Returns a `Derived`: of x, (d, d) in length^2; or with inertia of (x, v), (2 d, 2 d).

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force("-k*x")
        >>> fit.stationary_covariance().value.shape
        (1, 1)
        """
        return with_modes(self, inputs, needs_D=True).stationary_covariance(level)

    def trap(
        self,
        temperature: float,
        length_unit: str | None = None,
        time_unit: str | None = None,
        level: float = 0.95,
        **inputs: Any,
    ) -> Trap:
        """Calibrate a harmonic trap in SI units, from a linear force in thermal equilibrium.

        D is that of the given dataset or inputs. With no model of D, each has its own unless the
        data say that they agree. A D that varies with the state is averaged over the states
        recorded there: the stiffness then obeys equipartition, and the drag is kT / <D>.

        temperature: in kelvin.
        length_unit: that of the tracks, if they do not know it: "m", "cm", "mm", "um" or "nm".
        time_unit: likewise, "h", "min", "s", "ms", "us" or "ns".
        level: the confidence of the intervals, between 0 and 1.
        inputs: a value for dataset, or for each input, if the slopes or D depend on it.

        Returns `stiffness` in N/m, `drag` in N s/m and `mass` in kg, each a `Derived` of shape
        (d, d). Without inertia the mass is None.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force("-k*x")
        >>> stiffness, drag, mass = fit.trap(295, length_unit="um", time_unit="s")
        >>> stiffness.value.shape, mass
        ((1, 1), None)
        """
        units = self.data.source.outline.units_with(length_unit, time_unit)
        check_thermal(self)
        system = LinearSystem.of(self, inputs)
        return system.trap(temperature, str(units[0]), str(units[1]), level)

    def diagnose(self) -> Diagnosis:
        """Check the fit against its data, and name the likely cause of any misfit.

        Returns a `Diagnosis`, which has no `findings` if every check passes.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force("-k*x")
        >>> fit.diagnose().causes[0]
        'missing term'
        """
        from langevinfit.diagnostics.diagnosis import diagnose

        return self.cached(diagnose)

    def score(self, tracks: Tracks | None = None) -> Score:
        """Measure how well the fit predicts data that it was not fitted to.

        tracks: other `Tracks`, in the same units. By default the fit is repeated on each half of
            its own tracks, and scored on the other half.

        Returns `log_likelihood`, the mean per step in nats, with its `stderr` and `n_steps`. Higher
        is better, between fits of the same dynamics that are scored on the same tracks.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force("-k*x")
        >>> other = lf.simulate("x - x^3", D=0.5, dt=0.01, n_frames=500, seed=0)
        >>> log_likelihood, stderr, n_steps = fit.score(other)
        """
        from langevinfit.diagnostics.scores import score

        return score(self, tracks)

    def compare(
        self, force: Any, theta: Any = None, D: Any = None, theta_D: Any = None
    ) -> Comparison:
        """Compare the fit with a known model, at states that represent the data.

        force: a model as `simulate` takes one; or a Python function of x, or with inertia of x and
            v, each (points, d), that returns the force (points, d).
        theta: the parameters of that model, as an array (parameters,) or a dict by name.
        D: the known diffusion: a number, a diagonal (d,), a matrix (d, d) or a model.
        theta_D: the parameters of a model of D, like theta.

        Returns three pure numbers: `force_nmse`, the squared error of the force over its mean
        square, weighted by 1 / D; `expected_nmse`, what the error bars predict for that; and
        `D_error`, the root mean square relative error of D, or None if no D is given.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force(lf.monomials(3))
        >>> fit.compare("x - x^3", D=0.5).force_nmse < 0.1
        True
        """
        from langevinfit.diagnostics.scores import compare

        return compare(self, force, theta, D, theta_D)

    def latex(self) -> str:
        """The fitted force and diffusion with their standard errors, as LaTeX.

        Returns the text of an `aligned` environment, which needs the amsmath package.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force("-k*x")
        >>> fit.latex().endswith("end{aligned}")
        True
        """
        return as_latex(self)

    def report(self, path: str | PathLike[str]) -> None:
        """Write one self-contained web page with the equations, figures and diagnostics.

        path: ends in .html or .htm. It may replace only an empty file or an earlier report.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force("-k*x")
        >>> fit.report("report.html")
        """
        from langevinfit.report.page import write_report

        write_report(self, Path(path))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit and its tracks to a JSON file, which `load` reads.

        path: the file to write. It may replace only an empty file or an earlier saved fit.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force("-k*x")
        >>> fit.save("fit.json")
        """
        from langevinfit.saving.fits import save

        save(self, Path(path))

    def simulate(self, seed: Any = None) -> Tracks:
        """Simulate the fitted equation, with the recording's times, gaps, blur and noise.

        Any drift and spectral lines are added as they were fitted. With states, so are mislinks
        and jumps, and each track begins in a state that its data make likely.

        seed: a number or a NumPy generator. By default each call differs.

        Returns `Tracks` in the same units. Each starts from the best estimate of its first state.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force("-k*x")
        >>> fit.simulate(seed=0).n_points == fit.n_points
        True
        """
        from langevinfit.simulation.simulate import Replica

        return Replica(self, afresh=False).tracks(seed)

    def bootstrap(
        self, n: int = 200, kind: str = "parametric", seed: Any = None, executor: Any = None
    ) -> Bootstrap:
        """Repeat every step of this fit, selection included, on simulated or resampled tracks.

        n: the number of repeats, at least 2. Take 200 or more for intervals to publish.
        kind: "parametric" simulates the fit; "tracks" draws its tracks with replacement, or whole
            datasets if particles interact or share a drift.
        seed: a number or a NumPy generator. By default each call differs.
        executor: one of concurrent.futures, or a Dask client, that shares out the repeats.

        Returns a `Bootstrap`, with the parameters of each repeat in the units of the tracks.

        >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
        >>> fit = engine.infer_force("-k*x")
        >>> len(fit.bootstrap(3, seed=0).samples)
        3
        """
        from langevinfit.simulation.bootstrap import bootstrap

        return bootstrap(self, n, kind, seed, executor)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the fit in its saved form, so that it can go to other processes."""
        from langevinfit.saving.fits import as_text, from_text, own_functions

        return from_text, (Fit, as_text(self), "The fit", own_functions(self))

    def __repr__(self) -> str:
        return describe(self, headline(self).lines)

    def _repr_html_(self) -> str:
        from langevinfit.report.page import search, summary

        return "".join([*search(self), summary(self)])


def load(path: str | PathLike[str], *functions: PSF) -> Fit:
    """Read a fit that `Fit.save` wrote, with this release or an earlier one.

    path: the saved file. One that was edited or damaged raises `InputError`.
    functions: the models from `from_jax` that the fit has, which a file cannot hold.

    Returns the `Fit`, with its tracks, so that it can also simulate, diagnose and report.

    >>> engine = lf.OverdampedLangevinInference(lf.read_tracks("examples/double_well.csv"))
    >>> fit = engine.infer_force("-k*x")
    >>> fit.save("fit.json")
    >>> str(lf.load("fit.json")) == str(fit)
    True
    """
    from langevinfit.saving.fits import from_text

    try:
        text = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    return from_text(Fit, text, str(path), list(functions))
