"""Checks of a saved fit that need its tracks in standard units, or its models built.

In standard units the data have unit variance and a usual step of 1, so a value can be told absurd.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.dataset import Dataset
from langevinfit.data.layout import Layout
from langevinfit.data.points import Points
from langevinfit.data.steps import WILD, own_steps
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.data.units import Units
from langevinfit.discretise.rate import MAX_SPAN
from langevinfit.estimators.pooling import dataset_rows
from langevinfit.fitting.shared_names import agreed, conflict
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.results.function import FittedFunction
from langevinfit.results.result import Result
from langevinfit.results.rivals import Rivals
from langevinfit.saving.rules import require
from langevinfit.terms.family import Family, as_psf
from langevinfit.terms.functions.expansion import expander
from langevinfit.terms.joined import Joined

_FAR = 1e4  # in standard units: the flow gives up on a state beyond this
_STRAY = 30.0  # standard deviations past the farthest measured point, where no estimated state lies
_MISMATCH = 10.0  # between the steps and what a fit predicts of them, which is at most about 1
_TINY, HUGE = 1e-100, 1e100  # these leave room for a product of three
_SQUARABLE = 1e150  # the square of a larger number may overflow
_ROUNDING = 1e-6  # relative


def checked_family(part: Mapping[str, Any], rank: int, tracks: Tracks, layout: Layout) -> Family:
    """A saved force or diffusion, checked as the engine checks a model that it is given."""
    family = Family.of(part["model"], rank, tracks, layout, fixed=part["fixed"])
    names, selection = family.psf.param_names, part["selection"]
    require(len(names) == len(part["theta"]), "theta must have one value for each parameter")
    for key, value in zip(names, part["theta"], strict=True):
        low, high = part["bounds"].get(key, (-np.inf, np.inf))
        require(low <= value <= high and low < high, f"{key} must lie within its bounds")
        require(value == family.fixed.get(key, value), f"{key} must have its fixed value")
    if selection:
        chosen = {selection.library.labels[j] for j in selection.support}
        # A later model of the diffusion may have fixed or freed a parameter that it shares.
        agrees = chosen == {*names} & {*selection.library.labels} and {*names} <= {*selection.names}
        require(agrees, "the model must have the terms that were selected")
        Family.of(selection.library, rank, tracks, layout)  # its dropped terms give errors too
    return replace(family, start={}, bounds=part["bounds"])


def check_shared(families: Sequence[Family], parts: Sequence[Mapping[str, Any]]) -> None:
    """A shared parameter must be in both models, and be the same there in every way."""
    if not (shared := families[-1].shared):
        return
    require(len(families) == 2, "only a model of the diffusion can share parameters")
    require(len({*shared}) == len(shared), "a shared parameter must be named once")
    force, diffusion = families
    ours, theirs = (
        dict(zip(family.psf.param_names, part["theta"], strict=True))
        for family, part in zip(families, parts, strict=True)
    )
    for key in shared:
        if key in ours and key in theirs:
            same = ours[key] == theirs[key] and not conflict(force, diffusion, key)
        else:  # a selection may have written a fixed value into its terms
            fitted = key in (*force.free.param_names, *diffusion.free.param_names)
            same = not fitted and any(part["selection"] for part in parts)
        require(same, "a shared parameter must be the same in the force and the diffusion")
    require(agreed(force, diffusion) == (force, diffusion), "what is shared must be held alike")


def check_against_tracks(data: Mapping[str, Any], dataset: Dataset) -> None:
    """The rows must exist, and the noise, the states and the exposures must be of likely size."""
    units, chunk, tracks = dataset.units, dataset.whole, data["tracks"]
    scales = np.concatenate([units.length, units.force, [units.time]])
    require((scales > _TINY) & (scales < HUGE), "the tracks are far beyond any scale")
    for rows in (data["sample_rows"], *data["outliers"].values()):
        require(rows < dataset.n_rows, "a row of the sample or an outlier is not in the tracks")
    starts = np.flatnonzero(np.isnan(chunk.dt))
    require(len(data["first_states"]) == len(starts), "each track must have one first state")
    near = _near(data["first_states"].T, starts, chunk)
    require(near, "the first states lie far outside the tracks")
    near = _near(data["sample_states"], data["sample_rows"], chunk)
    require(near, "the sampled states lie far outside the tracks")

    D = np.linalg.eigvalsh(data["D"] / units.diffusion)
    Lambda = np.linalg.eigvalsh(data["Lambda"] / units.area)
    require(D[0] > 0, "D must be positive definite")
    require(Lambda[0] >= -_ROUNDING * max(Lambda[-1], D[-1]), "Lambda must not be negative")
    require(_TINY < D[0] <= D[-1] < _FAR**2, "D is out of all proportion to the tracks")
    require(Lambda[-1] < _FAR**2, "Lambda is out of all proportion to the tracks")
    require((data["error_scale"] or 0) < HUGE, "the error scale is out of all proportion")
    # An exposure is at most about a step. Tracks taken from a longer recording get some room.
    exposure = np.nanmax([data["exposure"] or 0, *tracks.exposure]) / units.time
    require(exposure <= 10 * np.nanmax(chunk.dt), "an exposure is far longer than any step")


def check_datasets(data: Mapping[str, Any], dataset: Dataset) -> None:
    """There must be a noise for each dataset, and Lambda must be their mean."""
    own, units, rows = data["datasets"], dataset.units, dataset_rows(dataset)
    noises, (entries, directions) = own["Lambda"], own["root"].shape
    require(noises.shape == (len(rows), units.dim, units.dim), "each dataset must have one noise")
    fits = entries == len(rows) * symmetric.count(units.dim)
    fits &= directions >= data["covariance_root"].shape[1]
    require(fits, "the covariance must have a row for each entry of the datasets' Lambda")
    noises, mean = noises / units.area, data["Lambda"] / units.area
    room = _ROUNDING * max(np.abs(mean).max(), np.abs(data["D"] / units.diffusion).max())
    agrees = np.abs(np.average(noises, 0, rows) - mean) <= room
    require(agrees, "Lambda must be the mean of the datasets' Lambda")
    sound = (np.linalg.eigvalsh(noises) >= -room).all() and (abs(noises - noises.mT) <= room).all()
    require(sound, "each dataset's Lambda must be symmetric and not negative")
    scales = own["error_scales"]
    require((scales >= 0) & (scales < HUGE), "an error scale is out of all proportion")


def check_polynomials(family: Family, centre: Mapping[str, float], units: Units) -> None:
    """The norms of polynomial terms must be within the range of floats, or no model is built."""
    middle = units.user_states(units.centre[:, None])[:, 0]
    for word, value, scale in zip(units.layout.names, middle, units.state, strict=True):
        near = abs(centre.get(word, value) - value) < _FAR * scale
        require(near, "the centre of the polynomials lies far outside the tracks")
    free, expand = family.free, expander(units)
    bases = (model.basis for model in (free.parts if isinstance(free, Joined) else (free,)))
    for term in (term for basis in bases if basis is not None for term in basis.terms):
        for part, unit in zip(term.parts, units.outputs(free.shape[1]), strict=True):
            monomials = (expand(part) or {}).items()
            sizes = [(sum(powers), abs(c / unit)) for powers, c in monomials if c]
            leading = max(sizes, default=(0, 1.0))[1]
            sound = leading > 1 / _SQUARABLE and all(size < _SQUARABLE for _, size in sizes)
            require(sound, "a polynomial term is out of all proportion to the tracks")


def check_fit(fit: Result, data: Mapping[str, Any]) -> None:
    """What a file holds twice must agree, and its models must be finite where there are data."""
    require(np.abs(fit.estimate.root) < HUGE**0.5, "the covariance is out of all proportion")
    require(np.abs(fit.estimate.null_space) < HUGE, "the covariance is out of all proportion")
    for function, part in zip((fit.force, fit.diffusion), data["functions"], strict=False):
        require(_agrees(function, part), "theta must agree with theta_about_centre")
        if rivals := Rivals.of(part["selection"], function.units):
            require(np.abs(rivals.weights) < HUGE, "the selection's error is out of all proportion")
    if tie := fit.estimate.model.tie:
        theta, D = (fit.estimate.root[fit.estimate.reported.index(k)] for k in ("theta", "theta_D"))
        room = _ROUNDING * np.linalg.norm(np.abs(tie.of_theta) @ np.abs(theta), axis=1)
        same = np.linalg.norm(tie.gap(theta, D), axis=1) <= room
        require(same, "a shared parameter must have one error")
    if not fit.force.family.per_track:  # else no track need lie near the mean force's centre
        _check_force(fit)
    _check_steps(fit)
    typical = np.diag(symmetric.unpack(_values(fit.diffusion, fit.force.sample).mean(axis=1)))
    ratio = typical / np.diag(fit.estimate.D)
    require((ratio > 1 / _FAR) & (ratio < _FAR), "the diffusion must agree with its mean, D")

    asked = data["calls"][0][1]["F"]
    if not isinstance(asked, list):  # the user may have changed a list since the fit
        names = as_psf(asked, fit.model.hidden).bind(fit.tracks, 1).param_names
        require({*fit.params} <= {*names}, "the force must be the one that infer_force was given")


def _check_force(fit: Result) -> None:
    """The flow must be able to follow it from nearly every sampled state and measured position."""
    sample, step = fit.force.sample, fit.data.usual_dt[0] ** fit.force.units.layout.order
    measured, y = sample.states.copy(), fit.data.whole.y[:, sample.covariates.rows]
    np.copyto(measured[: len(y)], y, where=np.abs(y) < WILD)
    for points in (sample, sample._replace(states=measured)):
        moves = np.quantile(np.abs(_values(fit.force, points)), 0.9, axis=1) * step
        require(moves < MAX_SPAN, "the force is out of all proportion to the tracks")


def _check_steps(fit: Result) -> None:
    """Unless D was held, it must be neither far too small nor far too large for the steps."""
    if fit.estimate.model.memory or fit.data.layout.hidden:
        return  # what is not seen may make up the steps, or smooth them
    chunk, sample, order = fit.data.whole, fit.force.sample, fit.force.units.layout.order
    steps, spans = own_steps(chunk.y, chunk.dt)
    shortest, longest = fit.data.usual_dt
    D, Lambda = np.diag(fit.estimate.D), np.abs(np.diag(fit.estimate.Lambda))
    force = np.abs(_values(fit.force, sample)).mean(axis=1)
    speed = np.abs(sample.states[len(D) :]).mean(axis=1) if order == 2 else 0.0
    h = max(longest, np.nanmedian(spans))
    reach = np.sqrt(D * h ** (2 * order - 1) + Lambda) + speed * h + force * h**order
    enough = np.nanmedian(np.abs(steps), axis=1) < _MISMATCH * reach
    # A strong force can undo a kick within the step.
    room = np.sqrt(np.nanmean(steps**2, axis=1)) + force * h**order
    modest = np.sqrt(D * shortest ** (2 * order - 1)) < _MISMATCH * room
    held = np.diag(fit.D_stderr) == 0
    require((enough & modest) | held, "D is out of all proportion to the steps of the tracks")


def _agrees(function: FittedFunction, part: Mapping[str, Any]) -> Any:
    """Whether the two forms in which the parameters are saved are the same function."""
    if not part["centre"]:
        return part["theta"] == part["theta_about_centre"]
    size = np.abs(function.to_user) @ np.abs(function.weights)
    return np.abs(function.theta - part["theta"]) <= _ROUNDING * size + 1e-2 * function.stderr


def _near(states: Floats, rows: Ints, chunk: Chunk) -> bool:
    """Whether these states, (n, rows) in the user's units, could be those of these rows."""
    units, y = chunk.units, chunk.y
    standard = units.standard_states(states)
    reach = np.max(np.abs(y), where=np.abs(y) < _FAR, initial=0.0) + _STRAY
    x, v = np.abs(standard[: len(y)]), np.abs(standard[len(y) :])
    # A wild point that has its track to itself is taken at its word.
    wild = np.isclose(x, np.abs(y[:, rows]), rtol=0.5)
    return bool(np.all((x < reach) | wild) and np.all(v < reach * _FAR))


def _values(function: FittedFunction, points: Points) -> Floats:
    """Its values in standard units, (outputs, points), at the points where it has any."""
    values = function.standard.values(function.weights, points)
    finite = np.isfinite(values).all(axis=0)
    require(finite.mean() > 0.5, "a model is not finite on the tracks")
    require(np.abs(values[:, finite]) < HUGE, "a model is out of all proportion to the tracks")
    return values[:, finite]
