"""From a solved mixture to an estimate, with the states in rising order of what varies."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import permutations

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.estimators.filter import notes
from langevinfit.estimators.filter.iterate import LOOSE, Iterate
from langevinfit.estimators.filter.noise import reported_noise
from langevinfit.estimators.filter.summary import MEASUREMENT, longest_exposure, verdicts
from langevinfit.estimators.problem import Estimate
from langevinfit.estimators.states.lengths import Lengths, lengths, nudged, staying
from langevinfit.estimators.states.mixture import Mixture
from langevinfit.inference.filtered import Filtered
from langevinfit.inference.switching.evaluate import switching_sweeper
from langevinfit.inference.switching.posterior import posterior
from langevinfit.model.chain import FASTEST
from langevinfit.model.diffusion import FunctionDiffusion
from langevinfit.model.parameters import Parameters, Values
from langevinfit.notes import Note
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.information import null_space

_NUDGE = 1e-4  # standard errors
_ANY_FRACTION = 0.5  # the error of one that the data leave open
_MANY_FROZEN = 0.05  # of the rows


def summarise(fit: Mixture, before: Estimate) -> Estimate:
    assert fit.last
    if fit.left is not None and fit.distance > LOOSE * np.sqrt(fit.parameters.free.sum()):
        raise fit.stalled("its steps no longer improve the states")
    at, data, numbers = fit.parameters, fit.data, Numbers(fit)
    root = fit.last.covariance_root(at.free, fit.evaluation.clusters)
    root = root if fit.left is None else np.column_stack([root, fit.left])
    plain = Iterate(fit.problem, fit.model, data, at.values, fit.about, at["theta"])
    (noise, by_noise), own = reported_noise(plain), numbers(at.values)
    measurement = at.selector(*MEASUREMENT)
    reported = Parameters.of(**own, **noise, measurement=measurement @ at.vector)
    nudges = np.diag(_NUDGE * np.linalg.norm(root, axis=1))[at.free]
    moved = [numbers.vector(at.at(at.vector + h).values) for h in nudges]
    slopes = (np.array(moved) - numbers.vector(at.values)).T / nudges.sum(axis=1)
    slopes = np.vstack([slopes @ np.eye(len(at.free))[at.free], *by_noise.values(), measurement])
    by_lengths = numbers.by_lengths(at.values)
    by_lengths = np.pad(by_lengths, ((0, len(slopes) - len(by_lengths)), (0, 0)))
    errors = np.column_stack([slopes @ root, by_lengths])
    fractions = reported.index("named")[np.char.startswith(numbers.names, "fraction_")]
    errors, undecided = _within_reach(errors, fractions, reported.index("theta", "D", "theta_D"))

    judged = replace(plain, data=data.revised(_judge(fit), fit.about.filtered))
    outliers, exposure = verdicts(judged.data), longest_exposure(plain)
    return replace(
        before,
        model=fit.model,
        values=at.values,
        reported=reported,
        root=errors,
        null_space=slopes[:, at.free] @ null_space(fit.last.normal(at.free)[0]),
        log_likelihood=fit.evaluation.log_likelihood,
        observations=data.tally.counted.astype(float),
        steps=before.steps + fit.steps,
        substeps=fit.evaluation.substeps,
        notes=(
            *_on_states(fit, undecided),
            *_on_frozen(fit, len(outliers["frozen"])),
            *notes.on_errors(plain, root[at.index("error_factor")]),
            *_on_blur(fit, exposure, float(np.linalg.norm(root[at.index("exposure")]))),
            *notes.on_tracks(judged, outliers),
            *notes.on_shortfall(0.0 if fit.left is None else fit.distance),
        ),
        named=numbers.names,
        exposure=exposure,
        error_scale=fit.model.observation.mean_factor(at.values) ** 0.5
        if data.has_errors
        else None,
        outliers=outliers,
    )


def _within_reach(root: Floats, fractions: Ints, means: Ints) -> tuple[Floats, bool]:
    """No fraction is more uncertain than `_ANY_FRACTION`, nor does more pass to the `means` over
    the states. Also returns whether one was."""
    if np.linalg.norm(root[fractions], axis=1).max() <= _ANY_FRACTION:
        return root, False
    own, rows = root.copy(), np.append(fractions, means)
    _, sizes, ways = np.linalg.svd(root[fractions], full_matrices=False)
    cuts = 1 - _ANY_FRACTION / np.maximum(sizes / np.sqrt(2), _ANY_FRACTION)
    own[rows] -= root[rows] @ ways.T * cuts @ ways
    return own, True


def alone(fit: Mixture, before: Estimate) -> Estimate:
    """The earlier estimate, as that of the one state in this mixture."""
    numbers, own = Numbers(fit), before.reported
    pick = {
        "theta": own.selector("theta"),
        "D": own.selector("theta_D" if own["theta_D"].size else "D"),
    }
    rows = [_mean_over_axes(fit) @ own.selector("D")]
    rows += [*(numbers.of_theta @ pick["theta"] + numbers.of_D @ pick["D"]), 0 * rows[0]]
    values = np.array(rows) @ own.vector + np.eye(len(rows))[-1]
    return replace(
        before,
        model=replace(before.model, states=fit.states),
        reported=Parameters.of(**own.values, named=values),
        root=np.vstack([before.root, rows @ before.root]),
        null_space=np.vstack([before.null_space, rows @ before.null_space]),
        named=numbers.names,
        notes=(*before.notes, *_on_frozen(fit, len(before.outliers["frozen"]))),
    )


class Numbers:
    """What is reported, as a function of the values."""

    def __init__(self, fit: Mixture) -> None:
        self._fit, states = fit, fit.states
        self._function = isinstance(diffusion := fit.model.diffusion, FunctionDiffusion)
        in_user = diffusion.function.to_user if isinstance(diffusion, FunctionDiffusion) else None
        force = fit.problem.drift.to_user
        # From a state's "theta" and "D" to its parameters that vary, in the user's units.
        self.of_theta = np.round(force @ states.of_theta).T @ force
        self.of_D = (
            states.of_D.T if in_user is None else np.round(in_user @ states.of_D).T @ in_user
        )
        # The model's states, in the order in which they are reported.
        each = self._each(fit.parameters.values)[2]
        self.order = np.argsort(each[int(states.varied[0] != "D")], kind="stable")

    @property
    def names(self) -> tuple[str, ...]:
        """Each state's D and parameters; then each group's fractions and rates."""
        states, n = self._fit.states, range(self._fit.states.n)
        varied = "D", *(name for name in states.varied if name != "D")
        own = [f"fraction_{i}" for i in n]
        own += [f"rate_{i}_{j}" for i, j in permutations(n, 2) if states.chain.switches]
        groups = [f"[{k}]" for k in range(states.chain.groups)] if states.chain.groups > 1 else [""]
        return *(f"{name}_{i}" for name in varied for i in n), *(a + b for b in groups for a in own)

    @cached_property
    def _lengths(self) -> list[Lengths]:
        return lengths(self._fit)

    def shares(self, values: Values) -> Floats:
        """Of all the steps, in the model's order."""
        chain = self._fit.states.chain
        times = [chain.expected(chain.own(values, k), *own)[0] for k, _, *own in self._lengths]
        return np.sum(times, axis=0) / np.sum(times)

    def by_lengths(self, values: Values) -> Floats:
        """Errors of all these numbers, as columns, from the chance in how long the tracks last.

        The likelihood takes the lengths as given, but under a tilt they are news of the states.
        """
        found = self.vector(values)
        others = nudged(self._lengths, _NUDGE) if self._fit.states.chain.tilted else ()
        moved = [self.vector(values, own) - found for own in others]
        return np.reshape(moved, (-1, len(found))).T / _NUDGE

    def vector(self, values: Values, tracks: list[Lengths] | None = None) -> Floats:
        return np.concatenate([*self(values, tracks).values()])

    def __call__(self, values: Values, tracks: list[Lengths] | None = None) -> dict[str, Floats]:
        """The blocks of `Estimate.reported`. The force and D are their means over the steps."""
        chain, order, (each, D, table) = self._fit.states.chain, self.order, self._each(values)
        unit, depth, n = self._fit.data.units.time, self._fit.states.depth, chain.n
        times, switches = np.full((chain.groups, n), 1e-300), np.zeros((chain.groups, n, n))
        named, total = [table[:, order].ravel()], np.zeros(n)
        for group, step, durations, counts in tracks or self._lengths:
            time, seen = chain.expected(chain.own(values, group), durations, counts)
            kept = staying(table[0], depth, step * unit) if depth else np.ones(n)
            total += time
            times[group] += time / kept
            switches[group] += seen / np.sqrt(np.outer(kept, kept))
        for time, own in zip(times, switches, strict=True):
            rates = (own / time[:, None] / unit)[np.ix_(order, order)][~np.eye(n, dtype=bool)]
            named += [time[order] / time.sum(), rates[: None if chain.switches else 0]]
        shares = total / total.sum()
        means = {key: shares @ [own[key] for own in each] for key in ("theta", "D")}
        return {
            "theta": means["theta"],
            "D": shares @ D,
            "theta_D": means["D"][: None if self._function else 0],
            "named": np.concatenate(named),
        }

    def _each(self, values: Values) -> tuple[list[Values], Floats, Floats]:
        """Each state's values and packed mean D; and what varies, (1 + parameters, states)."""
        fit, each = self._fit, self._fit.states.each(values)
        D = np.array([own["D"] for own in each])
        if self._function:
            at, sample = fit.model.diffusion.at, fit.about.sample
            D = np.array([symmetric.pack(at(own, sample).mean(axis=-1)) for own in each])
        params = [self.of_theta @ own["theta"] + self.of_D @ own["D"] for own in each]
        return each, D, np.vstack([D @ _mean_over_axes(fit), np.transpose(params)])


def _mean_over_axes(fit: Mixture) -> Floats:
    """The row that takes a packed D to the mean of its diagonal, in the user's units."""
    units = fit.data.units
    return np.einsum("aam,aa->m", symmetric.generators(units.dim), units.diffusion) / units.dim


def _judge(fit: Mixture) -> Callable[[Chunk, Filtered], Chunk]:
    """Marks the points that are more likely mislinks or jumps than not."""
    if fit.states.stray is None:
        return lambda chunk, _: chunk
    sweeper = switching_sweeper(fit.model, fit.parameters, fit.data, fit.about)[0]

    def judged(chunk: Chunk, last: Filtered) -> Chunk:
        found = posterior(sweeper(chunk, last, True))
        stray = found.mislink + found.jump > 0.5
        leaps = stray & (found.jump > found.mislink) & (chunk.until_end > 0)
        return replace(chunk, left_out=chunk.left_out | (stray & ~leaps), cut=leaps)

    return judged


def _on_frozen(fit: Mixture, count: int) -> Iterator[Note]:
    if count > _MANY_FROZEN * fit.data.n_rows:
        yield Note(
            "still points",
            f"{count / fit.data.n_rows:.0%} of the points only repeat the one before, and belong "
            "to no state. If the particles were at rest there, the fractions and rates are wrong: "
            "fit positions that were not rounded or held.",
        )


def _on_states(fit: Mixture, undecided: bool) -> Iterator[Note]:
    states, chain = fit.states, fit.states.chain
    if undecided:
        yield Note(
            "states alike",
            f"The data do not tell {states.n} states apart, so their fractions and rates mean "
            "nothing. Ask for fewer, or let the data choose their number.",
        )
    elif chain.tilted and not states.depth:
        yield Note(
            "uneven losses",
            "The states differ in how long their tracks last, as when fast molecules leave the "
            "focus. The fractions are shares of the steps; give depth= to have those of the "
            "molecules.",
        )
    if chain.switches and fit.values["rates"].max() > 0.75 * FASTEST:
        yield Note(
            "fast switching",
            "Some states switch about twice in a frame or faster, which the frames cannot follow. "
            "Their rates and D may be biased; record faster to check.",
        )


def _on_blur(fit: Mixture, exposure: float | None, error: float) -> Iterator[Note]:
    """`error` is that of the block "exposure"."""
    if fit.parameters.is_free("exposure"):
        square = fit.values["exposure"][0]
        low, share, high = np.sqrt(np.clip(square + 1.96 * error * np.array([-1, 0, 1]), 0, 1))
        yield Note(
            "fitted exposure",
            f"The states fit best with the shutter open for {share:.0%} of a frame (95% interval "
            f"{low:.0%} to {high:.0%}). The error bars allow for that: give the exposure to narrow "
            "them.",
        )
    elif exposure is not None:
        yield notes.on_given_blur(exposure * fit.data.units.time)
