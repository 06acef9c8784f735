"""From the filter's last iterate to an estimate, with its error bars."""

from dataclasses import replace

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.dataset import Dataset
from langevinfit.estimators.diffusion import root_with_held
from langevinfit.estimators.filter import notes
from langevinfit.estimators.filter.blur import too_smooth
from langevinfit.estimators.filter.closure import biases, taken_up, with_feedback
from langevinfit.estimators.filter.exposure import ExposureLikelihood
from langevinfit.estimators.filter.iterate import Iterate, Solved, check_settled
from langevinfit.estimators.filter.means import mean_D, mean_scale
from langevinfit.estimators.filter.noise import reported_noise
from langevinfit.estimators.filter.offset_notes import on_offsets
from langevinfit.estimators.filter.spreads import with_spreads
from langevinfit.estimators.filter.track_traps import allowing_for_ridges
from langevinfit.estimators.problem import Estimate
from langevinfit.model.memory import MEMORY
from langevinfit.model.parameters import Parameters
from langevinfit.model.profile import Profile
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.information import at_least

MEASUREMENT = "Lambda", "error_factor", "noise_profile", "exposure"  # the observation's blocks
_HALF_OPEN = 0.5 / 1.96  # an error of the open share, whose 95% interval reaches half a frame


def summarise(iterate: Iterate, before: Estimate | None = None) -> Estimate:
    """`before` is given if the force and the measurement were held at that estimate's values."""
    distance = check_settled(iterate)
    model, data, (at, equations, _) = iterate.model, iterate.data, iterate.solved
    free = at.holding("exposure").free
    if not at.is_free("theta") and at["theta"].size:  # the one pass with its tangents
        at = iterate.parameters.freeing("theta")
        equations = iterate.equations(at)
        iterate = replace(iterate, last=Solved(at, equations, 0.0), gain=0.0)
        free = free if before else at.holding("exposure").free
    root = equations.covariance_root(free, data.tally.counted_rows)
    if before:
        earlier = before.root[before.reported.index("theta", "measurement")]
        held = at.index("theta", *MEASUREMENT)
        root = root_with_held(equations.G, root, earlier, np.flatnonzero(free), held)
    root = with_feedback(iterate, root, free)
    for bias in biases(iterate):
        left = free * at.at(0 * at.vector).with_values(bias).vector
        if at.tie:  # a shared parameter feels the pull of one function, and the other holds it back
            left[free] = equations.inverse(free) @ (equations.G @ left)[free]
        root = at_least(root, left, float(left @ equations.G @ left))
    root = allowing_for_ridges(iterate, root)
    if iterate.shortfall is not None:
        root = np.column_stack([root, iterate.shortfall])

    (reported, slopes, beyond), values = as_reported(iterate), iterate.parameters.values
    reported, slopes, beyond, named = with_spreads(iterate, root, reported, slopes, beyond)
    likelihood, spans = None, np.zeros((len(root), 0))
    if model.observation.fits_exposure:
        about = iterate.parameters.at(at.vector) if before else at
        likelihood, *groups = iterate.exposures or ExposureLikelihood.each(iterate, about)
        # Microscopes need not share an exposure, so each may also stray from the common one.
        spans = np.hstack([likelihood.root(), *(own.root(likelihood) for own in groups)])
    # A fit of D alone holds the force and the measurement, and then adds these spans anew.
    spanned = slopes @ spans
    spanned[reported.index("measurement", *["theta"] * bool(before))] = 0.0
    outliers, exposure = verdicts(data), longest_exposure(iterate)
    restriction = equations.memory.restriction
    return Estimate(
        model=model.anchored(values),
        values=values,
        reported=reported,
        root=np.hstack([slopes @ root, beyond, spanned]),
        null_space=slopes[:, free] @ equations.null_space(free),
        log_likelihood=iterate.log_likelihood,
        observations=data.tally.counted - (restriction.lost if restriction else 0.0),
        sample=iterate.about.sample,
        steps=iterate.steps,
        substeps=equations.memory.substeps,
        notes=(
            *on_offsets(iterate, root[at.index("theta")]),
            *notes.on_noise(data.layout, reported),
            *notes.on_datasets(iterate),
            *notes.on_errors(iterate, np.hstack([root, spans])[at.index("error_factor")]),
            *notes.on_blur(iterate, exposure, likelihood, too_smooth(iterate)),
            *notes.on_exposure(iterate, likelihood, reported, slopes),
            *notes.on_tracks(iterate, outliers),
            *notes.on_dynamics(iterate),
            *notes.on_shortfall(distance),
        ),
        named=named,
        exposure=exposure,
        error_scale=model.observation.mean_factor(values) ** 0.5 if data.has_errors else None,
        outliers=outliers,
        offsets=data.offsets,
        bridged=data.chunks.take([0]).ask(lambda chunk: chunk.bridged)[0],
    )


def as_reported(iterate: Iterate) -> tuple[Parameters, Floats, Floats]:
    """The blocks of `Estimate.reported`; their derivatives by the model's parameters; and a root
    of the covariance that they have beyond that of those."""
    own, D, scale = iterate.parameters, mean_D(iterate), mean_scale(iterate)
    noise, by = reported_noise(iterate)
    slopes = {
        "theta": own.selector("theta"),
        "D": D.slopes,
        **{key: scale.value * by[key] + noise[key][:, None] * scale.slopes for key in noise},
        "theta_D": own.selector(*["D"] * bool(iterate.range)),
        "measurement": own.selector(*MEASUREMENT),
    }
    slopes |= {"memory": own.selector(*MEMORY)} if iterate.model.memory else {}
    values = {name: rows @ own.vector for name, rows in slopes.items()} | {"D": D.value}
    found = Parameters.of(**values | {key: scale.value * noise[key] for key in noise})
    by_noise = found.selector(*noise).T @ np.concatenate([*noise.values()])[:, None] @ scale.root
    beyond = np.hstack([found.selector("D").T @ D.root, by_noise])
    if isinstance(iterate.model.diffusion, Profile):
        found, beyond = _closed(iterate, found, beyond)
    return found, np.concatenate([*slopes.values()]), beyond


def _closed(iterate: Iterate, found: Parameters, root: Floats) -> tuple[Parameters, Floats]:
    """Take from the mean of a profile what it has `taken_up`. That is the leading term alone, and
    the rest was up to twice as large in simulations, so twice it counts as an error. The noise is
    not corrected, and gets twice as much again.

    Without inertia, a constant noise hides only the blur of the D where the noise shows. The rest
    of D seems smaller by a third of the open share, which is known only to within about a half.
    """
    (D, traded, shown), pick = taken_up(iterate), found.selector("D")
    trades = iterate.parameters.is_free("Lambda")
    errors = [2 * D @ pick + 4 * trades * traded @ found.selector("Lambda")]
    if iterate.data.exposure_unknown and iterate.noise_hides_blur:
        errors.append((found["D"] - shown) / 3 * _HALF_OPEN @ pick)
    return found.with_values({"D": found["D"] - D}), np.column_stack([root, *errors])


def verdicts(data: Dataset) -> dict[str, Ints]:
    """The rows in the whole of the mislinks, the frozen points and the jumps."""

    def rows(chunk: Chunk) -> list[Ints]:
        kinds = chunk.left_out & ~chunk.frozen, chunk.left_out & chunk.frozen, chunk.cut
        return [chunk.first_row + np.flatnonzero(own) for own in kinds]

    found = map(np.concatenate, zip(*data.chunks.ask(rows), strict=True))
    return dict(zip(("mislink", "frozen", "jump"), found, strict=True))


def longest_exposure(iterate: Iterate) -> float | None:
    """Given or found; None without blur."""
    observation, values = iterate.model.observation, iterate.parameters.values

    def longest(chunk: Chunk) -> float:
        exposure = observation.exposure(values, chunk, np.flatnonzero(~chunk.start))
        return 0.0 if exposure is None else float(exposure.max(initial=0.0))

    return (max(iterate.data.chunks.ask(longest)) or None) if observation.has_blur else None
