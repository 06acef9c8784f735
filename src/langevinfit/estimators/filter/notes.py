"""What the filter found and did, as notes."""

from collections.abc import Iterator

import numpy as np

from langevinfit.checks import counted
from langevinfit.data.chunk import Chunk
from langevinfit.data.layout import Layout
from langevinfit.estimators.filter.exposure import SHARES, ExposureLikelihood
from langevinfit.estimators.filter.iterate import Iterate
from langevinfit.estimators.filter.varying import needed_profile
from langevinfit.estimators.pooling import on_groups
from langevinfit.model.parameters import Parameters
from langevinfit.model.profile import Profile
from langevinfit.notes import Note
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats, Ints

# The nonlinearity times the median time step, past which the Gaussian closure showed a bias.
_COARSE = 0.5
_MATTERS = 0.1  # a relative range


def on_noise(layout: Layout, reported: Parameters) -> Iterator[Note]:
    D, Lambda = (np.diag(symmetric.unpack(reported[name])) for name in ("D", "Lambda"))
    ratio = np.sqrt(np.max(Lambda / ((2 / 3 if layout.inertia else 2) * D[: layout.dim])))
    if 0.3 < ratio < 1e4:
        size = f"{ratio:.0f}" if ratio >= 10 else f"{ratio:.1f}"
        yield Note(
            "noisy", f"The measurement noise is {size} times the random step between frames."
        )


def on_datasets(iterate: Iterate) -> Iterator[Note]:
    fitted = iterate.options.error_scale if iterate.data.has_errors else iterate.problem.Lambda
    if fitted is None:
        at, equations, _ = iterate.solved
        sums = equations.memory.by_dataset
        yield from on_groups(iterate.problem, iterate.model.observation, at, sums)


def on_errors(iterate: Iterate, root: Floats) -> Iterator[Note]:
    """`root` is that of the covariance of the block "error_factor"."""
    if not iterate.data.has_errors:
        return
    if root.any():
        factors = iterate.values["error_factor"]
        reach = 1.96 * np.linalg.norm(root[0]) * np.array([-1, 1])
        low, high = np.sqrt(np.maximum(factors[0] + reach, 0))
        own = f".{max(1 - int(np.floor(np.log10((high - low) / 4))), 0)}f"
        size = f"{factors[0] ** 0.5:{own}} (95% interval {low:{own}} to {high:{own}})"
        if len(factors) > 1:
            size = f"{factors.min() ** 0.5:.3g} to {factors.max() ** 0.5:.3g}, by dataset"
        text = f"The given errors fit best when multiplied by {size}, and are used so."
        yield Note("scaled errors", text)
    if unusable := iterate.data.chunks.total(_unusable_errors):
        yield Note(
            "unusable errors",
            f"For {counted(unusable, 'value')} the error is zero, negative or missing; the root "
            "mean square of the other errors stands in.",
        )


def on_blur(
    iterate: Iterate,
    exposure: float | None,
    likelihood: ExposureLikelihood | None,
    too_smooth: bool,
) -> Iterator[Note]:
    units, observation = iterate.data.units, iterate.model.observation
    if iterate.parameters.is_free("exposure") and likelihood:
        share, (low, high) = observation.open_share(iterate.values), SHARES[likelihood.allowed()]
        yield Note(
            "blur found",
            "The steps show motion blur, unless the force lacks a term. They fit best with the "
            f"shutter open for {share:.0%} of a frame (95% interval {low:.0%} to {high:.0%}). The "
            "error bars allow for that: give the exposure to narrow them.",
        )
    elif observation.assumes_blur:
        yield Note(
            "blur found",
            "The steps show motion blur. The values are for a shutter that is open for "
            f"{observation.open_share(iterate.values):.0%} of a frame.",
        )
    elif exposure is not None:
        yield on_given_blur(exposure * units.time)
    if too_smooth:
        cause = "or a longer exposure" if units.layout.inertia else "or the motion may have inertia"
        yield Note(
            "too smooth",
            "The tracks are smoother than this model allows, so do not trust it as it stands. "
            f"They may have been smoothed or interpolated, the force may lack a term, {cause}.",
        )


def on_given_blur(exposure: float) -> Note:
    return Note("blur given", f"Motion blur is allowed for, with an exposure of {exposure:.6g}.")


def on_exposure(
    iterate: Iterate, likelihood: ExposureLikelihood | None, reported: Parameters, slopes: Floats
) -> Iterator[Note]:
    """The ranges of D and the localisation error, if the exposures allowed make them wide.

    `slopes` are the derivatives of what is `reported` by the model's parameters.
    """
    if not likelihood or iterate.parameters.is_free("exposure"):
        return
    ends, units, ranges = likelihood.allowed(), iterate.data.units, []
    at_ends = (
        reported.vector[:, None] + slopes @ likelihood.directions @ likelihood.amounts[:, ends]
    )
    for name, label, unit, power in (
        ("Lambda", "the localisation error", units.area, 0.5),
        ("D", "D", units.diffusion, 1.0),
    ):
        values = np.diagonal(symmetric.unpack(at_ends[reported.index(name)]) * unit[..., None]).T
        values = np.maximum(values[: units.dim], 0) ** power
        if np.any(np.ptp(values, axis=1) > _MATTERS * values.max(axis=1)):
            axes = iterate.data.source.outline.names
            along = [f" along {axis}" * (len(axes) > 1) for axis in axes]
            each = (
                f"from {a:.3g} to {b:.3g}{on}" for (a, b), on in zip(values, along, strict=True)
            )
            ranges.append(f"{label} {', '.join(each)}")
    if ranges:
        low, high = SHARES[ends]
        yield Note(
            "unknown exposure",
            f"The data allow any exposure from {low:.0%} to {high:.0%} of a frame, which takes "
            f"{'; and '.join(ranges)}. The error bars span that. Give the exposure, even if it is "
            "0, to narrow them.",
        )


def on_shortfall(distance: float) -> Iterator[Note]:
    if distance > 1:
        yield Note(
            "unsettled",
            f"The fit stopped {distance:.1f} standard errors from where its equations point, as "
            "steps that way no longer improve it. The error bars are widened by that. A few points "
            "that the model describes badly are the usual cause.",
        )


def on_tracks(iterate: Iterate, outliers: dict[str, Ints]) -> Iterator[Note]:
    (bridged, long), listed = iterate.data.chunks.total(_gaps), "listed in the fit's outliers."
    if count := len(outliers["mislink"]):
        yield Note("mislinks", f"Left out as mislinked: {counted(count, 'point')}, {listed}")
    if count := len(outliers["frozen"]):
        points = counted(count, "point")
        yield Note("frozen", f"Left out as frozen: {points} that only repeat the one before.")
    if count := len(outliers["jump"]):
        yield Note("jumps", f"Tracks are cut at {counted(count, 'jump')}, {listed}")
    if bridged:
        yield Note("bridged gaps", f"Bridged: {counted(bridged, 'gap')}.")
    if long:
        gaps = counted(long, "gap")
        yield Note("long gaps", f"Tracks start afresh after {gaps} too long to bridge.")
    if iterate.model.initial.degree:
        starts = f"{counted(iterate.data.tally.segments, 'start')} of the tracks"
        yield Note("track starts", f"The fit allows for how the {starts} are distributed.")


def on_dynamics(iterate: Iterate) -> Iterator[Note]:
    weighted = isinstance(iterate.model.diffusion, Profile)
    if weighted or (not iterate.problem.reweigh and needed_profile(iterate)):
        yield Note(
            "weighted steps" if weighted else "varying D",
            "The size of the random steps varies with the state. "
            + "Steps are weighted accordingly, and " * weighted
            + "D is the average over the data. Fit its shape with infer_diffusion.",
        )
    if iterate.model.observation.profile:
        yield Note(
            "varying noise",
            "The measurement noise varies with the state. The fit allows for that, and gives its "
            "average over the data.",
        )
    if iterate.model.nonlinearity(iterate.values["theta"], iterate.about.sample) > _COARSE:
        yield Note(
            "coarse steps",
            "The slope of the force changes much within one time step. Unless the random steps are "
            "small, the fit may be biased by more than its error bars; record faster to check.",
        )


def _unusable_errors(chunk: Chunk) -> int:
    return int(np.sum(~(np.asarray(chunk.tracks.errors).T > 0) & ~np.isnan(chunk.y)))


def _gaps(chunk: Chunk) -> tuple[int, int]:
    """How many are bridged, and how many not."""
    broken, frame = chunk.start & ~chunk.cut, chunk.tracks.frame
    bridged = ~broken[1:] & (frame[1:] - frame[:-1] > 1)
    return int(np.count_nonzero(bridged)), int(np.sum(~np.isnan(chunk.tracks.interval[broken])))
