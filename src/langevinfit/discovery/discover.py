"""From tracks to the fit of the simplest model that describes them."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from langevinfit.checks import positive_number
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.diagnostics.resemblance import resemblance
from langevinfit.discovery.candidates import FLOWING, FREE, Call, Candidate, Space
from langevinfit.discovery.drift import drift_shown, steadied
from langevinfit.discovery.finer import finer_force
from langevinfit.discovery.sample import chosen_rows, part_of
from langevinfit.discovery.search import Search
from langevinfit.discovery.trials import FAILURES, Trials
from langevinfit.discovery.words import described
from langevinfit.engines import OverdampedLangevinInference, UnderdampedLangevinInference
from langevinfit.errors import InputError
from langevinfit.fit import Fit
from langevinfit.fitting.engine import Engine
from langevinfit.numerics.threads import plain_blas
from langevinfit.progress import stage
from langevinfit.results.discovery import Discovery, Step

_VALUES = 30_000  # measured ones, over all coordinates, on which candidates are compared


def discover(tracks: Tracks, period: float | None = None, depth: float | None = None) -> Fit:
    """Find the simplest model that describes the tracks, and fit it.

    The search starts from a linear force. It adds inertia, a nonlinear force, a varying D, states,
    parameters for each track, a memory or a drift, wherever the data show one that is large enough
    to matter, and drops what becomes needless.

    tracks: the recording, as `Tracks`.
    period: that of the coordinates if they are angles, such as 2 pi. The force is then periodic.
    depth: the thickness of the focal slab for single molecules, in the tracks' unit of length. The
        fractions of any states then count the molecules that leave it too.

    Returns a `Fit`. Its `structure` names the parts that were found, and its `discovery` holds the
    path of the search, and the command that gives the same fit directly.

    >>> fit = lf.discover(lf.read_tracks("examples/double_well.csv"))
    >>> sorted(fit.structure), list(fit.params)
    (['nonlinear force'], ['x', 'x^3'])
    """
    space = _space(tracks, period, depth)
    sample = part_of(tracks, chosen_rows(tracks, _VALUES // tracks.dim))
    with plain_blas:
        search, drift, path = _search(sample, space)
        tried = search.fallbacks()
        if drift:  # which takes up a constant force
            tried = [(c._replace(force=FREE) if c.force == FLOWING else c, w) for c, w in tried]
        if _steps(sample) < _steps(tracks) and not drift:
            rows, finer = finer_force(tracks, search.best.candidate, space)
            path += rows
            tried = [(finer, rows[0].what), *tried] if finer != tried[0][0] else tried
    for candidate, what in tried:
        stage("Fitting the chosen model to all the data")
        try:
            fit, calls = _fitted(tracks, candidate, space, drift)
            break
        except FAILURES as failure:
            if not what:
                raise
            path.append(Step.failed(f"{what}, on all the data", failure))
    stage("Simulating the fit")
    engine = f"engine = lf.{fit.dynamics.capitalize()}LangevinInference(tracks)"
    options = (own for call in calls for own in call.options)
    found = Discovery(
        steps=tuple(path),
        description=described(candidate, space, fit),
        resemblance=resemblance(fit),
        options=("--dynamics", fit.dynamics, *options),
        python=(engine, *(f"fit = engine.{call.method}({call.code})" for call in calls)),
    )
    return replace(fit, discovery=found)


def _steps(tracks: Tracks) -> int:
    return tracks.n_points - tracks.n_tracks


def _space(tracks: Any, period: Any, depth: Any) -> Space:
    if not isinstance(tracks, Tracks):
        raise InputError(
            f"discover takes Tracks, not {type(tracks).__name__}. Build them with read_tracks, "
            "Tracks.from_arrays or Tracks.from_dataframe."
        )
    period = None if period is None else positive_number(period, "period")
    depth = None if depth is None else positive_number(depth, "depth")
    if depth and tracks.dim > 2:
        raise InputError(
            "depth is that of the focal slab of molecules that are tracked in one or two "
            "dimensions. Leave it out."
        )
    return Space(tracks.dim, period, depth, tracks.errors is not None)


def _search(sample: Tracks, space: Space) -> tuple[Search, bool, list[Step]]:
    """The finished search, whether the tracks drift, and the whole path."""
    stage("Looking for spectral lines and a drift")
    trials, path = Trials(steadied(sample, space, False), space), list[Step]()
    if hint := _drift_under(Candidate(), trials, None):
        try:
            search = Search(Trials(steadied(sample, space, True), space))
        except FAILURES as failure:
            path = [Step.failed("a drift", failure)]
        else:
            if _drift_under(search.best.candidate, trials, hint):
                return search, True, [hint, *search.path]
            path = [hint._replace(outcome="not shown")]
    search = Search(trials)
    return search, False, [*path, *search.path]


def _drift_under(candidate: Candidate, trials: Trials, unfitted: Step | None) -> Step | None:
    """The row of a drift that shows under this model; or `unfitted` if that fails."""
    try:
        return drift_shown(trials(candidate).checks)
    except FAILURES:
        return unfitted


def _fitted(tracks: Tracks, own: Candidate, space: Space, drift: bool) -> tuple[Fit, list[Call]]:
    """The fit to all the tracks, step by step as the command makes it."""
    calls = own.calls(space)
    if drift:
        method, keywords, code, options = calls[0]
        calls[0] = Call(
            method, keywords | {"drift": True}, f"{code}, drift=True", (*options, "--drift")
        )
    engine = (UnderdampedLangevinInference if own.inertia else OverdampedLangevinInference)(tracks)
    for call in calls:
        fit = getattr(engine, call.method)(**call.keywords)
    if own.states == 1 and (own.is_curved(space) or own.varies):
        stage("Selecting terms")
        with suppress(*FAILURES):  # as when the origin is so far off that the powers look alike
            sparse, more = _selected(engine, fit, bool(own.diffusion))
            if _is_sound(sparse, fit, own):
                return sparse, calls + more
    return fit, calls


def _selected(engine: Engine[Fit], fit: Fit, of_D: bool) -> tuple[Fit, list[Call]]:
    parts = {"force": fit.force} | ({"diffusion": fit.diffusion} if of_D else {})
    calls = list[Call]()
    for method in [f"sparsify_{name}" for name, part in parts.items() if part.family.free.basis]:
        fit = getattr(engine, method)()
        calls.append(Call(method, {}, "", () if calls else ("--select",)))
    return fit, calls


def _is_sound(sparse: Fit, whole: Fit, own: Candidate) -> bool:
    """Whether a selection keeps all that the search added, and each term that is probably there."""
    for made in (sparse.selection, sparse.diffusion.selection):
        if (
            made
            and made.posterior
            and np.any(np.delete(made.posterior.inclusion, made.support) > 0.5)
        ):
            return False
    return whole.structure - sparse.structure <= ({"nonlinear force"} if own.force == 1 else set())
