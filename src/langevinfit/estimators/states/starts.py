"""Where the fit of one more state starts: from the fit before, with one of its states split."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from langevinfit.estimators.states.mixture import Mixture
from langevinfit.model.chain import Chain, stationary
from langevinfit.model.diffusion import FunctionDiffusion
from langevinfit.model.states import SCALED
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats, Ints

_SLOWER, _FASTER, _FAR_FASTER = 0.2, 1.8, 25.0  # factors on a state's D
_RARE = 0.01  # the share of a state that is far faster than the others
_DWELL = 15.0  # usual steps
_FAINT, _LEAST_SHARE = 0.02, 0.01  # a rate or a share that starts lower is slow to recover
_STIFFER = 6.0  # a factor on the force
_APART = 0.7  # of what a shift acts on


def splits(fit: Mixture, switches: bool) -> Iterator[Mixture]:
    """With each state split in each thing that varies."""
    states, (scales, shifts) = fit.states, fit.states.differences(fit.values)
    ways = [(_SLOWER, _FASTER, np.zeros(shifts.shape[1]))] * bool({*SCALED} & {*states.varied})
    ways += [(1.0, 1.0, step) for step in np.diag(_shift_sizes(fit))]
    for state in range(states.n):
        parents, pair = np.sort(np.append(np.arange(states.n), state)), slice(state, state + 2)
        for slower, faster, step in ways:
            factors, moved, parts = np.ones(len(parents)), shifts[parents], np.ones(len(parents))
            factors[pair], parts[pair] = (slower, faster), 0.5
            moved[pair] += -step, step
            new = scales[parents] * factors**states.scales_D, moved, parts, switches
            yield _arranged(fit, parents, *new, factors)
            if np.any(states.of_theta @ step) and (theta := _stiffer(fit)) is not None:
                yield _arranged(fit.revised({"theta": theta}), parents, *new)


def _stiffer(fit: Mixture) -> Floats | None:
    """Weights for a multiple of the force, if it has a slope and the frames would resolve more.

    One state that spans two wells is far softer than either, and so soft that moving its halves
    apart gains next to nothing.
    """
    model, theta, sample = fit.model, fit.values["theta"], fit.about.sample
    rate = np.abs(np.linalg.eigvals(model.jacobians(theta, sample).mean(axis=-1))).max()
    if not 0 < rate < 1 / 2:
        return None
    slopes = np.moveaxis(model.drift.sensitivity(theta, sample), 1, -1).reshape(-1, len(theta))
    along = np.linalg.lstsq(slopes, model.drift.values(theta, sample).ravel())[0]
    new = theta + (min(_STIFFER, 1 / rate) - 1) * along
    if fit.problem.force.bounds:
        to_user = fit.problem.drift.to_user
        return np.linalg.solve(to_user, np.clip(to_user @ new, *fit.problem.force.limits))
    return new


def with_fast_state(fit: Mixture, switches: bool) -> Mixture:
    """With a rare one added, which is far faster than the others."""
    scales, shifts = fit.states.differences(fit.values)
    parents = np.append(np.arange(len(scales)), scales.argmax())
    more = np.append(scales, _FAR_FASTER * scales.max()), shifts[parents]
    parts = np.append(1 + 0 * scales, min(_RARE / shares(fit)[parents[-1]], 0.5))
    return _arranged(fit, parents, *more, parts, switches)


def with_switching(fit: Mixture, switches: bool) -> Mixture:
    """The same states, which switch or do not."""
    if switches == fit.states.chain.switches:
        return fit
    same = np.arange(fit.states.n)
    return _arranged(fit, same, *fit.states.differences(fit.values), np.ones(len(same)), switches)


def shares(fit: Mixture) -> Floats:
    """Of the states, under a chain that is not tilted."""
    chain = fit.states.chain
    own = chain.own(fit.parameters.values, 0)
    return stationary(chain.generator(own)) if chain.switches else chain.first(own, np.ones(1))[0]


def _arranged(
    fit: Mixture,
    parents: Ints,
    scales: Floats,
    shifts: Floats,
    parts: Floats,
    switches: bool,
    factors: Floats | float = 1.0,
) -> Mixture:
    """With these states. Each takes a part of its parent's share and rates, and these
    `factors` on its noise and drive if those differ.

    Where there are none to inherit, the commonest state is entered about once in `_DWELL`.
    """
    chain, order, n = fit.states.chain, np.argsort(scales, kind="stable"), len(scales)
    inherited = {name: (own[parents] * factors)[order] for name, own in _factors(fit).items()}
    parents, parts = parents[order], parts[order]
    own = np.maximum(shares(fit), _LEAST_SHARE)[parents] * parts
    rates = np.broadcast_to(own / own.max() / _DWELL, (n, n))
    if chain.switches:
        before = chain.generator(chain.own(fit.values, 0))[np.ix_(parents, parents)] * parts
        rates = np.where(parents == parents[:, None], rates, np.maximum(before, _FAINT * rates))
    new, scales = (
        fit.revised(chain=Chain(n, switches)),
        np.maximum(scales, _FAINT**2 * scales.max()),
    )
    values = new.states.with_differences(fit.parameters.values, scales[order], shifts[order])
    values = {
        **new.states.with_factors(values, inherited),
        "rates": rates[~np.eye(n, dtype=bool)],
        "starts": np.log(own[:-1] / own[-1]),
    }
    return replace(new, values=new.model.parameters().with_values(values).values, last=None)


def in_order(fit: Mixture) -> Mixture:
    """The same fit, with the state that has the greatest D last. All datasets share its chain."""
    states, (scales, shifts) = fit.states, fit.states.differences(fit.values)
    if scales.max() <= 1:
        return fit
    order, chain = np.argsort(scales), states.chain
    values = states.with_differences(fit.values, scales[order], shifts[order])
    values = {**states.with_factors(values, {k: own[order] for k, own in _factors(fit).items()})}
    for key, own in chain.own(fit.parameters.values, 0).items():
        if key == "rates":
            R = chain.generator({key: own})[np.ix_(order, order)]
            values[key] = R[~np.eye(states.n, dtype=bool)]
        else:
            odds = np.pad(own.reshape(states.n - 1, -1), ((0, 1), (0, 0)))[order]
            values[key] = np.ravel(odds[:-1] - odds[-1])
    return fit.revised(values)


def _factors(fit: Mixture) -> dict[str, Floats]:
    return {name: fit.states.factors(name, fit.parameters.values) for name in fit.states.factored}


def _shift_sizes(fit: Mixture) -> Floats:
    """The shifts that would change D, or the force, by most of its own size.

    A force counts as at least what would show within a dwell.
    """
    model, values, sample, states = fit.model, fit.values, fit.about.sample, fit.states
    D = model.diffusion.typical(values)
    whiten = np.linalg.inv(np.linalg.cholesky(2 * D))
    slopes = states.of_theta.T @ np.tensordot(
        whiten, model.drift.sensitivity(values["theta"], sample), 1
    )
    force = np.mean(np.sum((whiten @ model.drift.values(values["theta"], sample)) ** 2, axis=0))
    squares = np.mean(np.sum(slopes**2, axis=0), axis=-1) / max(force, 1 / _DWELL)
    if isinstance(model.diffusion, FunctionDiffusion):
        slopes = states.of_D.T @ model.diffusion.function.sensitivity(values["D"], sample)
        relative = np.einsum("ab,bask->sk", np.linalg.inv(D), symmetric.unpack(slopes)) / len(D)
        squares += np.mean(relative**2, axis=-1)
    return _APART / np.sqrt(np.maximum(squares, 1e-300))
