"""From a solved mixture to an estimate, with the states in rising order of what varies."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import permutations

import numpy as np
from scipy.special import erf

from langevinfit.data.chunk import Chunk
from langevinfit.estimators.filter import notes
from langevinfit.estimators.filter.iterate import LOOSE, Iterate
from langevinfit.estimators.filter.noise import reported_noise
from langevinfit.estimators.filter.summary import MEASUREMENT, longest_exposure, verdicts
from langevinfit.estimators.problem import Estimate
from langevinfit.estimators.states.mixture import Mixture
from langevinfit.inference.filtered import Filtered
from langevinfit.inference.switching.evaluate import switching_sweeper
from langevinfit.inference.switching.posterior import posterior
from langevinfit.inference.switching.sweep import durations
from langevinfit.model.chain import FASTEST
from langevinfit.model.diffusion import FunctionDiffusion
from langevinfit.model.parameters import Parameters, Values
from langevinfit.notes import Note
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.information import null_space

_NUDGE = 1e-4  # standard errors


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
    moved = [np.concatenate([*numbers(at.at(at.vector + h).values).values()]) for h in nudges]
    slopes = (np.array(moved) - np.concatenate([*own.values()])).T / nudges.sum(axis=1)
    slopes = np.vstack([slopes @ np.eye(len(at.free))[at.free], *by_noise.values(), measurement])

    judged = replace(plain, data=data.revised(_judge(fit), fit.about.filtered))
    outliers, exposure = verdicts(judged.data), longest_exposure(plain)
    return replace(
        before,
        model=fit.model,
        values=at.values,
        reported=reported,
        root=slopes @ root,
        null_space=slopes[:, at.free] @ null_space(fit.last.normal(at.free)[0]),
        log_likelihood=fit.evaluation.log_likelihood,
        observations=data.tally.counted.astype(float),
        steps=before.steps + fit.steps,
        substeps=fit.evaluation.substeps,
        notes=(
            *_on_states(fit),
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
    )


def lengths(fit: Mixture) -> tuple[Floats, Floats]:
    """The distinct durations of the segments that have a step, and how many each group has."""
    groups = fit.states.chain.groups

    def own(chunk: Chunk) -> Floats:
        return np.array([durations(chunk), chunk.dataset[chunk.start] * (groups > 1)])

    time, group = np.hstack(fit.data.chunks.ask(own))
    distinct, place = np.unique(np.round(time, 6), return_inverse=True)
    counts = np.zeros((groups, len(distinct)))
    np.add.at(counts, (group.astype(int), place), time > 0)
    return distinct, counts


def staying(D: Floats, depth: float, dt: float) -> Floats:
    """The share of the molecules in a slab that are in it a step later, if they diffuse freely."""
    a = depth / np.sqrt(4 * np.maximum(D, 1e-300) * dt)
    return erf(a) + np.expm1(-(np.minimum(a, 30) ** 2)) / (a * np.sqrt(np.pi))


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
    def _lengths(self) -> tuple[Floats, Floats]:
        return lengths(self._fit)

    def shares(self, values: Values) -> Floats:
        """Of all the steps, in the model's order."""
        total = np.sum([time for time, _ in self._expected(values)], axis=0)
        return total / total.sum()

    def _expected(self, values: Values) -> list[tuple[Floats, Floats]]:
        chain, (durations, counts) = self._fit.states.chain, self._lengths
        return [
            chain.expected(chain.own(values, k), durations, own) for k, own in enumerate(counts)
        ]

    def __call__(self, values: Values) -> dict[str, Floats]:
        """The blocks of `Estimate.reported`. The force and D are their means over the steps."""
        chain, order, (each, D, table) = self._fit.states.chain, self.order, self._each(values)
        units, depth = self._fit.data.units, self._fit.states.depth
        kept = staying(table[0], depth, units.time) if depth else np.ones(chain.n)
        named, total = [table[:, order].ravel()], np.zeros(chain.n)
        for time, switches in self._expected(values):
            total, time = total + time, time / kept + 1e-300
            rates = switches / np.sqrt(np.outer(kept, kept)) / time[:, None] / units.time
            rates = rates[np.ix_(order, order)][~np.eye(chain.n, dtype=bool)]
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


def _on_states(fit: Mixture) -> Iterator[Note]:
    states, chain = fit.states, fit.states.chain
    if chain.tilted and not states.depth:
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
