"""Choosing the number of states, and whether they switch.

Each further state starts from the best of several splits of the fit before, tried on a sample.
Models are compared on the same rows by the Bayesian information criterion, and the search ends at
the first number that does not pay.
"""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from langevinfit.estimators.problem import Rival, Stalled
from langevinfit.estimators.states import starts
from langevinfit.estimators.states.begin import linearised, with_strays
from langevinfit.estimators.states.mixture import Mixture
from langevinfit.model.states import FACTORS

MOST_STATES = 5
_PILOT, _JUDGED, _STRETCHES = 3000, 100_000, 12  # rows for the starts, and for the choice
_SKETCH, _ROUGH, _CLOSE = 12, 1.5, 0.5  # steps for a start; and tolerances, in standard errors
# For each row and further parameter. On a long recording, the filter's approximations gain as much.
_LEAST_GAIN = 1e-4
# For each row and state beyond a few. Real molecules vary smoothly too, which more states only cut
# ever finer.
_FEW, _FURTHER_GAIN = 3, 3e-3
_FEWEST_STRAYS, _ENOUGH = 0.5, 10  # expected: in all the data; in a sample that shows their kind
_MOST_PATHS = 127  # which allows 5 nodes for two states, 3 for three, and 2 for more
_NODES = {2: 0.0, 3: 0.25, 4: 0.8}  # by the fastest rate of leaving, times the usual step


class Choice(NamedTuple):
    fit: Mixture  # solved roughly, perhaps on a sample
    rivals: tuple[Rival, ...]


def choose(whole: Mixture, n: int | None, switching: bool | None) -> Choice:
    """From a mixture of one state. What is None is chosen."""
    modes = (True, False) if switching is None else (switching,)
    judged, pilot = sampled(whole, _JUDGED), sampled(whole, _PILOT)
    if n is None:
        return _ladder(judged, pilot, modes)
    best = pilot
    for _ in range(n - 1):
        best = _grown(best, pilot, modes[0])
    fits = _fits(on(best, judged), modes, -np.inf) if len(modes) > 1 else [fitted(best, _CLOSE)]
    rivals = [_rival(fit) for fit in fits if len(fits) > 1]
    return Choice(max(fits, key=_score), tuple(rivals))


def _ladder(judged: Mixture, pilot: Mixture, modes: tuple[bool, ...]) -> Choice:
    tried = [best := fitted(judged, _CLOSE)]
    while best.states.n < MOST_STATES:
        bar, before = _score(best), best
        # A force that the states share has settled by now, and its derivatives cost much.
        start = replace(best, holds_force=best.states.n > 1 and not best.states.of_theta.any())
        fits = _fits(on(_grown(start, pilot, modes[0]), judged), modes, bar)
        best = max([best, *fits], key=_score)
        sampled_strays = best.parameters["strays"].sum() * pilot.data.n_rows
        if 0 < sampled_strays < _ENOUGH and best.states.scales_D and pilot is not judged:
            # What passes for mislinks may be a state that is too rare for the sample.
            mode = best.states.chain.switches if best.states.n > 1 else modes[0]
            fits += _fits(starts.with_fast_state(start, mode), (mode,), _score(best))
            fits = [*{fit.states.chain.switches: fit for fit in sorted(fits, key=_score)}.values()]
        tried += fits
        if (best := max([before, *fits], key=_score)) is before:
            break
    best = replace(best, holds_force=False, distance=np.inf) if best.holds_force else best
    return Choice(best, _with_laggards([_rival(fit) for fit in tried]))


def _with_laggards(rivals: list[Rival]) -> tuple[Rival, ...]:
    """A fit that lies below that of a model which it contains has not reached its maximum."""

    def lags(own: Rival) -> bool:
        inner = (r for r in rivals if r.n <= own.n and r.switching <= own.switching)
        return max(r.log_likelihood for r in inner) > own.log_likelihood + _ROUGH**2

    return tuple(own._replace(pursued=own.pursued and not lags(own)) for own in rivals)


def _grown(fit: Mixture, pilot: Mixture, switches: bool) -> Mixture:
    """With one more state: the best of its splits, each sketched with a single node."""
    fit, found, failures = on(fit, pilot), list[Mixture](), []

    def sketch(start: Mixture) -> None:
        needed = found[-1].log_likelihood if found else -np.inf
        try:
            found.append(with_strays(start.revised(nodes=1)).solved(_ROUGH, needed, _SKETCH))
        except Stalled as failure:
            failures.append(failure)
        found.sort(key=lambda own: own.log_likelihood)

    for start in starts.splits(fit, switches):
        sketch(start)
    if not found:
        raise failures[0]
    if fit.states.scales_D and (_has_strays(found[-1]) or found[-1].states.stray is None):
        sketch(starts.with_fast_state(fit, switches))
    return starts.in_order(found[-1])


def _has_strays(fit: Mixture) -> bool:
    return bool(fit.parameters["strays"].sum() * fit.data.tally.counted_rows > _FEWEST_STRAYS)


def _fits(start: Mixture, modes: tuple[bool, ...], bar: float) -> list[Mixture]:
    """With switching and without, each only for as long as it may still score above the `bar`."""
    found = list[Mixture]()
    for mode in modes:
        own = starts.with_switching(found[-1] if found else start, mode)
        with suppress(Stalled):
            found.append(fitted(own, _CLOSE, bar + _penalty(own)))
            bar = max(bar, _score(found[-1]))
    return found or [fitted(start, _CLOSE)]


def fitted(fit: Mixture, tolerance: float, needed: float = -np.inf) -> Mixture:
    """Solved, with as many nodes as its rates need, and with mislinks only if it finds any.

    If it cannot reach the log-likelihood that is `needed`, it is left rough. A sketch has one node.
    """
    first = 1 if fit.problem.sketch else 2
    fit = with_strays(fit).revised(nodes=first).solved(max(tolerance, _ROUGH), needed)
    if fit.log_likelihood + (fit.left is None) * fit.distance**2 < needed:
        return fit
    new = starts.in_order(fit) if fit.problem.sketch else _with_nodes(starts.in_order(fit))
    new = new if _has_strays(new) else new.revised(stray=None)
    same = new.states.nodes == fit.states.nodes and new.states.stray is fit.states.stray
    return fit if same and fit.distance < tolerance else new.solved(tolerance, needed)


def _with_nodes(fit: Mixture) -> Mixture:
    """A tilt distorts the rates, so it leaves the nodes to be raised by trial."""
    chain = fit.states.chain
    fastest = (not chain.tilted) * -chain.generator(chain.own(fit.parameters.values, 0)).min()
    wanted = max(count for count, least in _NODES.items() if fastest >= least)
    return fit.revised(nodes=min(wanted, most_nodes(chain.n)))


def most_nodes(states: int) -> int:
    return int(np.log(_MOST_PATHS) / np.log(max(states, 2))) - 1


def sampled(fit: Mixture, rows: int) -> Mixture:
    """On about so many rows, from all over the data, unless they are not many more."""
    if fit.data.n_rows < 1.5 * rows:
        return fit
    data = fit.data.thinned(rows, _STRETCHES)
    return replace(fit, data=data, about=linearised(fit.model, fit.values, data, fit.about.sample))


def on(fit: Mixture, other: Mixture) -> Mixture:
    """The same model and values, on the data of another."""
    same = fit.data is other.data
    return fit if same else replace(fit, data=other.data, about=other.about, last=None)


def _penalty(fit: Mixture) -> float:
    """For the parameters that the states add."""
    logs = (own.logs for own in FACTORS.values())
    count = len(fit.parameters.index("scales", *logs, "shifts", "rates", "starts"))
    rows = fit.data.tally.counted_rows
    further = max(fit.states.n - _FEW, 0) * _FURTHER_GAIN * rows
    return float(count * max(np.log(rows) / 2, _LEAST_GAIN * rows) + further)


def _score(fit: Mixture) -> float:
    return fit.log_likelihood - _penalty(fit) if fit.last else 0.0


def _rival(fit: Mixture) -> Rival:
    states, pursued = fit.states, bool(fit.distance < _ROUGH)
    return Rival(states.n, states.chain.switches, fit.log_likelihood, _penalty(fit), pursued)
