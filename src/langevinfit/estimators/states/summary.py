"""From a solved mixture to an estimate, with the states in rising order of what varies."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import permutations

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.estimators.filter import notes
from langevinfit.estimators.filter.iterate import LOOSE, Iterate
from langevinfit.estimators.filter.noise import reported_noise
from langevinfit.estimators.filter.summary import MEASUREMENT, longest_exposure, verdicts
from langevinfit.estimators.memory.summary import described
from langevinfit.estimators.problem import Estimate
from langevinfit.estimators.states.begin import UNBROKEN
from langevinfit.estimators.states.lengths import Lengths, lengths, nudged
from langevinfit.estimators.states.mixture import Mixture
from langevinfit.estimators.states.slab import of_molecules
from langevinfit.inference.filtered import Filtered
from langevinfit.inference.switching.evaluate import switching_sweeper
from langevinfit.inference.switching.posterior import posterior
from langevinfit.model.chain import FASTEST
from langevinfit.model.diffusion import FunctionDiffusion
from langevinfit.model.memory import MEMORY
from langevinfit.model.observation import LEAST_EXPOSURE
from langevinfit.model.parameters import Parameters, Values
from langevinfit.model.states import FACTORS
from langevinfit.notes import Note
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats, Ints

_NUDGE = 1e-4  # standard errors
_ANY_FRACTION = 0.5  # the error of one that the data leave open


def summarise(fit: Mixture, before: Estimate) -> Estimate:
    assert fit.last
    if fit.left is not None and fit.distance > LOOSE * np.sqrt(fit.parameters.free.sum()):
        raise fit.stalled("its steps no longer improve the states")
    at, data, numbers = fit.parameters, fit.data, Numbers(fit)
    root = fit.last.covariance_root(at.free, fit.evaluation.clusters)
    root = root if fit.left is None else np.column_stack([root, fit.left])
    nudges = np.diag(_NUDGE * np.linalg.norm(root, axis=1))[at.free]

    def derivatives(function: Callable[[Values], Floats]) -> Floats:
        moved = np.array([function(at.at(at.vector + h).values) for h in nudges])
        return (moved - function(at.values)).T / nudges.sum(axis=1) @ np.eye(len(at.free))[at.free]

    # The blocks that the states multiply become their means over the steps.
    means, by_means = at.with_values(numbers.about_means(at.values)), np.eye(len(at.free))
    if rows := [FACTORS[name].scaled for name in fit.states.factored]:
        by_means[at.index(*rows)] = derivatives(
            lambda own: np.concatenate([numbers.about_means(own)[key] for key in rows])
        )
    plain = Iterate(fit.problem, fit.model, data, means.values, fit.about, at["theta"])
    (noise, by_noise), own = reported_noise(plain), numbers(at.values)
    plain_rows = {"measurement": at.selector(*MEASUREMENT)}
    plain_rows |= {"memory": at.selector(*MEMORY)} if fit.model.memory else {}
    reported = Parameters.of(
        **own, **noise, **{k: rows @ means.vector for k, rows in plain_rows.items()}
    )
    slopes = np.vstack([*by_noise.values(), *plain_rows.values()]) @ by_means
    slopes = np.vstack([derivatives(numbers.vector), slopes])
    by_lengths = numbers.by_lengths(at.values)
    by_lengths = np.pad(by_lengths, ((0, len(slopes) - len(by_lengths)), (0, 0)))
    errors = np.column_stack([slopes @ root, by_lengths])
    fractions = reported.index("named")[np.char.startswith(numbers.names, "fraction_")]
    errors, undecided = _within_reach(errors, fractions, reported.index("theta", "D", "theta_D"))

    judged = replace(plain, data=data.revised(_judge(fit), fit.about.filtered))
    outliers, exposure = verdicts(judged.data), longest_exposure(plain)
    found = replace(
        before,
        model=replace(
            fit.model, states=fit.states.about_means(at.values, numbers.shares(at.values))
        ),
        values=means.values,
        reported=reported,
        root=errors,
        null_space=slopes[:, at.free] @ fit.last.null_space(at.free),
        log_likelihood=fit.evaluation.log_likelihood,
        observations=data.tally.counted.astype(float),
        steps=before.steps + fit.steps,
        substeps=fit.evaluation.substeps,
        notes=(
            *_on_states(fit, undecided),
            *numbers.notes(),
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
        bridged=before.bridged if fit.states.depth is None else UNBROKEN,
    )
    return described(found, data.units) if fit.model.memory else found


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
    rows += [_mean_variance(fit) @ own.selector("Lambda")] * ("Lambda" in fit.states.varied)
    rows += [0 * rows[0]] * ("drive" in fit.states.varied)
    rows += [*(numbers.of_theta @ pick["theta"] + numbers.of_D @ pick["D"]), 0 * rows[0]]
    ones = np.isin(numbers.names, ("drive_0", "fraction_0"))
    values = np.append(np.array(rows) @ own.vector + ones, own["named"])
    others = {key: value for key, value in own.values.items() if key != "named"}
    slopes = np.vstack([own.selector(*others), *rows, own.selector("named")])
    return replace(
        before,
        model=replace(before.model, states=fit.states),
        reported=Parameters.of(**others, named=values),
        root=slopes @ before.root,
        null_space=slopes @ before.null_space,
        named=(*numbers.names, *before.named),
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
        self.of_D = self.of_D * ~self.of_theta.any(axis=1, keepdims=True)  # a shared one, once
        # The model's states, in the order in which they are reported.
        each = self._each(fit.parameters.values)[2]
        self.order = np.argsort(each[self._varied.index(states.varied[0])], kind="stable")

    @property
    def _varied(self) -> list[str]:
        """What each state has a number for."""
        return ["D", *self._fit.states.factored, *self._fit.states.shifted]

    @property
    def names(self) -> tuple[str, ...]:
        """Each state's D, noise and parameters; then each group's fractions and rates."""
        states, n = self._fit.states, range(self._fit.states.n)
        own = [f"fraction_{i}" for i in n]
        own += [f"rate_{i}_{j}" for i, j in permutations(n, 2) if states.chain.switches]
        groups = [f"[{k}]" for k in range(states.chain.groups)] if states.chain.groups > 1 else [""]
        each = (f"{name}_{i}" for name in self._varied for i in n)
        return *each, *(a + b for b in groups for a in own)

    @cached_property
    def _lengths(self) -> list[Lengths]:
        return lengths(self._fit)

    def shares(self, values: Values) -> Floats:
        """Of all the steps, in the model's order."""
        return self._counted(values, self._lengths)[0]

    def about_means(self, values: Values) -> Values:
        """The mean over the steps of each block that the states multiply."""
        states = self._fit.states
        return {
            FACTORS[name].scaled: values[FACTORS[name].scaled]
            * (self.shares(values) @ states.factors(name, values))
            for name in states.factored
        }

    def notes(self) -> Iterator[Note]:
        if (points := 1 + max(own.window for own in self._lengths)) > 2:
            yield Note(
                "no short tracks",
                f"No track has fewer than {points} points, so the fractions and rates allow for "
                "shorter ones having been removed. That leans hard on the depth: keep the short "
                "tracks if you can.",
            )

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
        shares, times, switches = self._counted(values, tracks or self._lengths, table[0])
        named, others = [table[:, order].ravel()], ~np.eye(chain.n, dtype=bool)
        for time, own in zip(times, switches, strict=True):
            rates = (own / time[:, None] / self._fit.data.units.time)[np.ix_(order, order)][others]
            named += [time[order] / time.sum(), rates[: None if chain.switches else 0]]
        means = {key: shares @ [own[key] for own in each] for key in ("theta", "D")}
        return {
            "theta": means["theta"],
            "D": shares @ D,
            "theta_D": means["D"][: None if self._function else 0],
            "named": np.concatenate(named),
        }

    def _counted(
        self, values: Values, tracks: list[Lengths], D: Floats | None = None
    ) -> tuple[Floats, Floats, Floats]:
        """The shares of the steps; and each group's time in each state, and its switches. Given
        each state's D, those two are the molecules', if there is a depth."""
        chain, depth, unit = (
            self._fit.states.chain,
            self._fit.states.depth,
            self._fit.data.units.time,
        )
        total, times = np.zeros(chain.n), np.full((chain.groups, chain.n), 1e-300)
        switches = np.zeros((chain.groups, chain.n, chain.n))
        for group, step, lit, window, steps, counts in tracks:
            expected = partial(chain.expected, chain.own(values, group), steps, counts, step, lit)
            time, seen = expected(1)
            total += time
            if depth and D is not None:
                time, seen = expected(window) if window > 1 else (time, seen)
                variances = 2 * D * step * unit / depth**2
                time, seen = of_molecules(time / step + 1e-300, seen, variances, window)
                time *= step
            times[group] += time
            switches[group] += seen
        return total / total.sum(), times, switches

    def _each(self, values: Values) -> tuple[list[Values], Floats, Floats]:
        """Each state's values and packed mean D; and what varies, (`_varied`, states)."""
        fit, each = self._fit, self._fit.states.each(values)
        D = np.array([own["D"] for own in each])
        if self._function:
            at, sample = fit.model.diffusion.at, fit.about.sample
            D = np.array([symmetric.pack(at(own, sample).mean(axis=-1)) for own in each])
        params = [self.of_theta @ own["theta"] + self.of_D @ own["D"] for own in each]
        noise = symmetric.pack(fit.model.observation.mean_noise(values, fit.data.tally))
        factors = {name: fit.states.factors(name, values) for name in fit.states.factored}
        if "Lambda" in factors:
            factors["Lambda"] *= _mean_variance(fit) @ noise
        if "drive" in factors:
            factors["drive"] /= self.shares(values) @ factors["drive"]
        return (
            each,
            D,
            np.vstack([D @ _mean_over_axes(fit), *factors.values(), np.transpose(params)]),
        )


def _mean_over_axes(fit: Mixture) -> Floats:
    """The row that takes a packed D to the mean of its diagonal, in the user's units."""
    units, d = fit.data.units, fit.data.units.dim
    generators = symmetric.generators(units.layout.n_forced)[:d, :d]
    return np.einsum("aam,aa->m", generators, units.diffusion[:d, :d]) / d


def _mean_variance(fit: Mixture) -> Floats:
    """The same for a packed Lambda."""
    units = fit.data.units
    return np.einsum("aam,aa->m", symmetric.generators(units.dim), units.area) / units.dim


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
        best = f"for {share:.0%} of a frame" if square > 1.01 * LEAST_EXPOSURE else "only briefly"
        yield Note(
            "fitted exposure",
            f"The states fit best with the shutter open {best} (95% interval {low:.0%} to "
            f"{high:.0%} of a frame). The error bars allow for that: give the exposure to narrow "
            "them.",
        )
    elif exposure is not None:
        yield notes.on_given_blur(exposure * fit.data.units.time)
