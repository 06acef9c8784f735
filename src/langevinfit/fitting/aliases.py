"""Fitting data that ring: the frames show a frequency only up to whole turns between them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from langevinfit.errors import ConvergenceError, NotIdentifiableError
from langevinfit.estimators import loop
from langevinfit.estimators.centring import centred
from langevinfit.estimators.filter import estimate as filtering
from langevinfit.estimators.filter.begin import forceless, with_force
from langevinfit.estimators.filter.iterate import LOOSE, Iterate, solve
from langevinfit.estimators.filter.replay import restore
from langevinfit.estimators.filter.rules import resample
from langevinfit.estimators.filter.starts import revise_initial_law
from langevinfit.estimators.guess import force_starts
from langevinfit.estimators.problem import Estimate, FilterOptions, Problem, Stalled
from langevinfit.estimators.ringing import BANDS, Ringing
from langevinfit.fitting.rivals import Lead
from langevinfit.notes import Note
from langevinfit.numerics.arrays import Floats
from langevinfit.terms.functions.linear import FAST

_ROWS, _STRETCHES = 4000, 4  # on which the aliases of a force that needs substeps are compared
_STEPS = 10  # for each solve of a faster alias: from its own start, the right one takes about half
_HOPELESS = 0.02  # nats for each row: several times what a rough fit leaves to gain
_CURVED = 3.0  # standard errors of a lead, where the likelihood is only that of a Gaussian closure
_MISFITS = "varying D", "too smooth", "coarse steps", "unsettled"  # codes of notes
_FAILURES = Stalled, NotIdentifiableError, ConvergenceError


@dataclass(frozen=True, eq=False)
class _Alias:
    ringing: Ringing | None  # that it started from
    estimate: Estimate
    filtered: Iterate
    frequencies: Floats  # as fitted

    @property
    def misfits(self) -> bool:
        return any(map(self.estimate.has, _MISFITS))


def estimate(
    problem: Problem, attempts: Callable[[Problem, Floats], Iterable[loop.Attempt]]
) -> Estimate:
    """As `loop.estimate`. If the data ring, it starts from the slowest alias that they allow."""
    plain = problem.data.geometry or problem.force.flexible or not problem.drift.n_params
    if plain or not (ringing := Ringing.of(centred(problem).data, problem.drift)):
        return loop.estimate(problem, attempts)
    if not (fits := _fits(trial := _trial(problem), ringing)):
        slowest = ringing.alias(0, range(len(ringing.modes)))
        driven = problem.data.source.outline.drives(problem.drift.covariates)
        started = None if driven else _started(problem, slowest)
        return loop.estimate(started or problem, attempts)

    best = _likeliest(fits)
    # A spring that hardens, for one, skews the spectral line just as the next alias would.
    doubted = ringing.regular and best.misfits

    def stands(fit: _Alias) -> bool:
        lead = Lead.of(best.filtered, fit.filtered)
        unsure = doubted or (problem.drift.curved and lead.nats < _CURVED * lead.error)
        return lead.verdict < 1 or (unsure and fits.index(fit) < fits.index(best))

    chosen, *others = filter(stands, fits)
    found = chosen.estimate
    if trial is not problem:
        found = loop.estimate(replace(problem, rough=chosen.filtered.problem.rough), attempts)
    return replace(found, notes=(*found.notes, *_notes(problem, chosen, others, fits[0])))


def _trial(problem: Problem) -> Problem:
    """The problem on which aliases are compared: by the filter, with one weighting of the steps."""
    if not isinstance(problem.options, FilterOptions):
        problem = replace(problem, options=FilterOptions())
    if problem.model.is_linear or problem.force.per_track:
        return problem
    data = problem.data
    if data.n_rows > _ROWS:
        data = data.thinned(_ROWS, _STRETCHES)
    return replace(problem, data=data, reweigh=False)


def _fits(problem: Problem, ringing: Ringing) -> list[_Alias]:
    """The fit from each alias, the slowest first. All modes move together, and then each alone.

    A faster one must not win only because the slowest failed, unless it shows no sign of misfit.
    """
    fits, tried, worked = dict[tuple[int, ...], _Alias](), set(), list[bool]()

    def add(start: Ringing | None, posed: Problem) -> None:
        hurried = replace(posed, max_steps=min(posed.max_steps, _STEPS)) if fits else posed
        with suppress(*_FAILURES):
            if fits and start and _hopeless(hurried, next(iter(fits.values())).filtered):
                return
            found = loop.estimate(hurried, filtering.attempts)
            own = _frequencies(found.model.jacobians(found.theta, found.sample).mean(axis=-1))
            fit = _Alias(start, found, restore(posed, found), own)
            rival = fits.get(key := _bands(own))
            fits[key] = _likeliest([rival, fit]) if rival else fit

    fast = [j for j, mode in enumerate(ringing.modes) if mode.bands]
    for which in [fast, *([j] for j in fast)]:
        for band in range(BANDS):
            alias = ringing.alias(band, which)
            key = _bands([mode.frequency for mode in alias.modes])
            if key not in tried and (started := _started(problem, alias)):
                add(alias, started)
                worked.append(bool(fits))
            tried.add(key)
        ringing = (_likeliest([*fits.values()]).ringing if fits else None) or ringing
    if fits and not worked[0]:
        fits = {key: fit for key, fit in fits.items() if not fit.misfits}
    if fits and problem.data.source.outline.drives(problem.drift.covariates):
        add(None, problem)  # the frequency may be that of the drive
    return sorted(fits.values(), key=lambda fit: fit.frequencies.sum())


def _hopeless(problem: Problem, slowest: Iterate) -> bool:
    """Whether a rough fit, with no revisions, leaves this alias too far behind to be worth one.

    Under a curved force the wrong alias is slow to fit, as it reaches for any blur that may help.
    """

    def sketches(problem: Problem) -> Iterator[Iterate]:
        """With the alias's own linear force, and then with the problem's."""
        problem, start = problem.about(next(force_starts(problem)))
        noise = replace(forceless(problem), data=slowest.data)
        yield (noise := solve(noise, LOOSE, warm=True))
        yield solve(with_force(revise_initial_law(resample(noise)), start), noise.rough)

    if problem.model.is_linear or problem.force.per_track:
        return False
    references, rivals = sketches(slowest.problem), sketches(problem)
    while True:
        try:
            reference = next(references)
        except (*_FAILURES, StopIteration):
            return False
        lead = Lead.of(reference, next(rivals))
        if lead.verdict > 0 and lead.nats > _HOPELESS * slowest.data.tally.counted_rows:
            return True


def _started(problem: Problem, ringing: Ringing) -> Problem | None:
    """None if the model cannot ring like this, with the values that the user gave or bounded."""
    problem, layout = replace(problem, rough=ringing.force), problem.data.layout
    jacobians = problem.model.jacobians(next(force_starts(problem)), problem.data.sample())
    own = _frequencies(jacobians.mean(axis=-1))
    wanted = _frequencies(layout.jacobian(ringing.force.slopes))
    return problem if own[0] > FAST / 2 and _bands(own) == _bands(wanted) else None


def _likeliest(fits: list[_Alias]) -> _Alias:
    return max(fits, key=lambda fit: Lead.of(fit.filtered, fits[0].filtered).nats)


def _frequencies(A: Floats) -> Floats:
    """One for each pair of eigenvalues, the fastest first."""
    return np.sort(np.linalg.eigvals(np.nan_to_num(A)).imag)[::-1][: len(A) // 2]


def _bands(frequencies: Iterable[float]) -> tuple[int, ...]:
    return tuple(int(frequency / np.pi) for frequency in frequencies)


def _notes(problem: Problem, chosen: _Alias, others: list[_Alias], slowest: _Alias) -> list[Note]:
    def listed(fit: _Alias) -> str:
        fast = fit.frequencies[fit.frequencies > FAST / 2] / problem.data.units.time
        return " with ".join(f"{frequency:.4g}" for frequency in fast) or "0"

    notes = []
    if chosen.frequencies[0] > np.pi:
        text = f"The angular frequency {listed(chosen)} leaves under two frames to a period. "
        if chosen is not slowest:
            lead = Lead.of(chosen.filtered, slowest.filtered).nats
            text += f"It fits better than its alias {listed(slowest)}, by {lead:,.0f} in "
            text += "log-likelihood. "
        text += "That rests on the model, and on any values given for it; record faster to check."
        notes.append(Note("beyond Nyquist", text))
    if others:
        text = (
            f"The frames cannot tell the angular frequency {listed(chosen)} from its aliases, "
            f"such as {' or '.join(map(listed, others[: BANDS - 1]))}. The slowest is kept, and "
            "the error bars take it as given. To choose another, start or bound the force near "
            "it; to settle it, record faster or add a recording at another rate."
        )
        notes.append(Note("aliases", text))
    return notes
