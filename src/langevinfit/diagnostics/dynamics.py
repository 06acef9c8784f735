"""Overdamped or underdamped: which describes the steps better, where that can be told."""

from typing import Any, NamedTuple

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.tracks.degrade import keep_rows
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.diagnostics.diagnosis import ALARM
from langevinfit.diagnostics.innovations import InnovationChecks
from langevinfit.errors import ConvergenceError, InputError, NotIdentifiableError
from langevinfit.estimators.filter.iterate import Iterate
from langevinfit.estimators.memory.estimate import one_mode
from langevinfit.estimators.problem import Stalled
from langevinfit.fitting import memory
from langevinfit.fitting.engine import PlainEngine
from langevinfit.inference.filtered import Filtered
from langevinfit.model.hermite import Hermite
from langevinfit.results.result import Result
from langevinfit.terms.libraries import monomials

_POINTS = 30_000
_MOST_CURVED = 4  # coordinates for which a cubic force is tried
_CLEAR = 3.0  # standard errors of the gain in log-likelihood
_SCREEN = 4000  # steps
_SHORTEST = 0.75  # of the screen's usual step; a shorter one could show what that hides
_LEEWAY = 4.0  # a margin on the correlation that a missing force can leave, over its share
_SCREEN_STEPS = 15  # of the solver, within which a model that suits the data converges
_FAINT = 0.1  # a correlation
_RINGS = 0.5  # radians in one time of decay
# Of what inertia gains. A detector has a parameter more, and gains a little on any misfit.
_LEAST_LEAD = 0.03
_LONGEST_LAG = 10.0  # steps; no one samples a detector so much faster than it follows


class Dynamics(NamedTuple):
    name: str  # "overdamped" or "underdamped"
    certain: bool
    reason: str

    def __str__(self) -> str:
        return f"The dynamics are taken as {self.name}: {self.reason}."


def choose_dynamics(tracks: Tracks, clock: str = "auto") -> Dynamics:
    """Decide whether tracks are overdamped or underdamped, from linear fits of both kinds.

    Blur and inertia both smooth the steps, but blur correlates only neighbouring ones. A slow
    detector or a viscoelastic medium can pass for inertia too, and is then named in the reason.

    tracks: the recording, in any units. About its first 30,000 steps are used.
    clock: "stamps", "regular" or "auto", as for `infer_force`. Stamps that jitter about a regular
        camera's frames would pass for inertia, so by default each fit chooses its clock.

    Returns a named tuple: the `name`, "overdamped" or "underdamped"; `certain`, which is False if
    the data cannot tell; and the `reason` in words.

    >>> lf.choose_dynamics(lf.simulate("-x", dt=0.1, n_frames=500, seed=0)).name
    'overdamped'
    """
    if not isinstance(tracks, Tracks):
        raise InputError(f"choose_dynamics takes Tracks, not {type(tracks).__name__}.")
    sample = keep_rows(tracks, np.cumsum(~np.isnan(tracks.interval)) <= _POINTS)
    try:
        light = _straight(sample, clock, lines=True)
        if light.estimate.offsets:  # likelihoods compare only with the same lines taken out
            sample = light.filtered.chunk.tracks
            light = _straight(sample, clock, lines=False)
    except (ConvergenceError, NotIdentifiableError):
        if _attempt(sample, inertia=True, clock=clock):
            return Dynamics("underdamped", True, "no overdamped model fits")
        return Dynamics("overdamped", False, "neither fits with a linear force")
    white = _white(light)
    # A force that bends strongly also leaves a straight one with smooth residuals. In one
    # dimension, what a force leaves unexplained cannot pass for inertia.
    if not white and 1 < tracks.dim <= _MOST_CURVED and _may_be_curved(light):
        curved = _white_cubic(sample, clock)
        light, white = curved or light, bool(curved)
    blurred = light.estimate.has("blur found")
    if white and not blurred and not np.any(tracks.exposure > 0):
        return Dynamics("overdamped", True, "successive steps show no inertia")

    # Where all the steps show that inertia cannot win, a part of them may be enough to try it on.
    hopeless = white or not _may_have_inertia(light)
    for part in _parts(sample) if hopeless else [sample]:
        steps = None if part is sample else _SCREEN_STEPS
        heavy = _attempt(part, inertia=True, clock=clock, max_outer=steps)
        gain, error = _gain(heavy, light) if heavy else (-np.inf, 0.0)
        if gain < -_CLEAR * error:
            break
    if gain > _CLEAR * error:
        assert heavy
        return _unless_memory(light, heavy, f"inertia raises the log-likelihood by {gain:,.0f}")
    if gain > -_CLEAR * error:
        rival = "motion blur" if light.exposure else "a model without it"
        remedy = "Give the exposure, or record faster" if blurred else "Record faster"
        return Dynamics("overdamped", False, f"the data cannot tell inertia from {rival}. {remedy}")
    if blurred:
        verdict = "as under blur. Inertia that fades within a frame cannot be told from that"
        verdict = "which blur explains better than inertia" if heavy else verdict
        reason = f"the steps are smooth over one frame only, {verdict}"
        return Dynamics("overdamped", heavy is not None, reason)
    return Dynamics("overdamped", True, "inertia does not improve the fit")


def _unless_memory(light: Result, heavy: Result, reason: str) -> Dynamics:
    """Inertia gives the motion a second rate, and so does a memory of one mode."""
    A = heavy.estimate.model.jacobians(heavy.estimate.theta, heavy.estimate.sample).mean(axis=-1)
    poles, checks = np.linalg.eigvals(A), light.cached(InnovationChecks)
    fastest = poles[np.abs(poles).argmax()]
    smooth = checks.persistent or light.estimate.has("too smooth")
    if smooth and abs(fastest.imag) > -_RINGS * fastest.real:
        return Dynamics("underdamped", True, reason)
    if not (smooth or _white(heavy)) and light.estimate.has("blur found") and -fastest.real > 1:
        reason = "inertia would fade within a frame, as blur does, and leaves a misfit"
        return Dynamics("overdamped", False, f"{reason}. Give the exposure, or record faster")
    if not (smooth and _white(heavy)):
        kind, name = (
            ("detector", "a slow detector") if smooth else ("friction", "friction with memory")
        )
        if rival := _rough_mode(light, kind):
            own = rival.data.whole, rival.about.filtered.whole
            gain, error = _lead(own, heavy, len(light.theta))
            lag = np.exp(rival.values["times"][0])
            least = max(_CLEAR * error, _LEAST_LEAD * _gain(heavy, light)[0])
            if gain > least * smooth and (lag < _LONGEST_LAG or not smooth):
                reason = (
                    f'{name} describes the steps better than inertia. Add infer_memory("{kind}")'
                )
                return Dynamics("overdamped", True, reason)
    if not smooth or -1 / fastest.real > _LONGEST_LAG:
        return Dynamics("underdamped", True, reason)
    reason += f". A detector that lags by {-heavy.data.units.time / fastest.real:.2g} would do the "
    return Dynamics(
        "underdamped", True, reason + "same: record another particle, to see if it shares that time"
    )


def _straight(tracks: Tracks, clock: str, lines: bool) -> Result:
    engine = PlainEngine(tracks, False)
    return engine.infer_force(monomials(1, tracks.dim), clock=clock, lines=lines)


def _white(fit: Result) -> bool:
    return fit.n_observations < 60 or fit.cached(InnovationChecks).memory().chance > 10 * ALARM


def _parts(tracks: Tracks) -> list[Tracks]:
    """The first few steps, if they can stand for many more; and then all."""
    steps, dt = np.cumsum(~np.isnan(tracks.interval)), tracks.interval
    first = steps <= _SCREEN
    many = steps[-1] >= 2 * _SCREEN and tracks.n_datasets == 1
    alike = many and np.nanmin(dt) > _SHORTEST * np.nanmedian(dt[first])
    return [keep_rows(tracks, first), tracks] if alike else [tracks]


def _may_have_inertia(fit: Result) -> bool:
    """It makes successive steps alike, or else rings and correlates them strongly."""
    r, error = fit.cached(InnovationChecks).autocorrelation
    alike = np.any(r[:, :3] > 2 * error[:, :3]) or fit.estimate.has("too smooth")
    return bool(alike or fit.estimate.has("blur found") or np.any(np.abs(r) > _FAINT))


def _may_be_curved(fit: Result) -> bool:
    """A missing force correlates the innovations by about its share of their variance."""
    checks = fit.cached(InnovationChecks)
    (r, error), states = checks.autocorrelation, checks.points.states
    cubics = Hermite(states.mean(axis=1), np.cov(states), 3, margin=np.inf)(states)
    explained = cubics.T @ np.linalg.lstsq(cubics @ cubics.T, cubics @ checks.e.T)[0]
    share = np.sum(explained**2, axis=0) / np.sum(checks.e**2, axis=1)
    return not np.any(np.abs(r) > _LEEWAY * share.max() + _CLEAR * error)


def _white_cubic(tracks: Tracks, clock: str) -> Result | None:
    """The overdamped cubic, if it leaves white innovations. Part of the tracks may rule it out."""
    for part in _parts(tracks):
        fit = _attempt(part, False, 3, max_outer=_SCREEN_STEPS, clock=clock)
        if fit and not _white(fit):
            return None
    return fit


def _attempt(tracks: Tracks, inertia: bool, order: int = 1, **options: Any) -> Result | None:
    """The fit of a polynomial force, or None if it fails."""
    try:
        basis = monomials(order, tracks.dim, inertia)
        return PlainEngine(tracks, inertia).infer_force(basis, lines=False, **options)
    except (ConvergenceError, InputError):
        return None


def _rough_mode(fit: Result, kind: str) -> Iterate | None:
    """Enough to see what a mode gains, where `with_mode` would finish the fit."""
    try:
        memory.request(fit, problem := fit.problem(fit.data.joined), kind, 1)
        return one_mode(problem, fit.estimate, kind)
    except (Stalled, ConvergenceError, InputError):
        return None


def _gain(fit: Result, other: Result) -> tuple[float, float]:
    return _lead((fit.filtered.chunk, fit.filtered.about), other, len(fit.theta))


def _lead(own: tuple[Chunk, Filtered], other: Result, terms: int) -> tuple[float, float]:
    """The gain in log-likelihood of a filter whose force has so many terms, and its standard error.

    It is summed over the points that both count, less a nat for each further term. The filter may
    have run on the first rows alone, in their own standard units.
    """
    (chunk, found), rows, rival = own, len(own[0]), other.filtered
    both = np.all(chunk.counted & rival.chunk.counted[:, :rows], axis=0)
    in_units = np.log(rival.chunk.units.length / chunk.units.length).sum()
    gains = (found.log_density - rival.about.log_density[:rows])[both] + in_units
    spare = terms - len(other.theta)
    return float(gains.sum() - spare), float(max(gains.std() * np.sqrt(len(gains)), 1.0))
