"""Where the fit of one more state starts: from the fit before, with one of its states split."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from langevinfit.estimators.states.mixture import Mixture
from langevinfit.model.chain import Chain, stationary
from langevinfit.model.diffusion import FunctionDiffusion
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats

_SLOWER, _FASTER, _FAR_FASTER = 0.2, 1.8, 25.0  # factors on a state's D
_RARE = 0.01  # the share of a state that is far faster than the others
_DWELL = 15.0  # usual steps
_LEAST_SCALE, _LEAST_SHARE = 1e-4, 0.02  # from which a state can still recover
_APART = 0.7  # of what a shift acts on


def splits(fit: Mixture, switches: bool) -> Iterator[Mixture]:
    """Each state split in each thing that varies; then with a rare, fast one added."""
    states, (scales, shifts) = fit.states, fit.states.differences(fit.values)
    ways = [(_SLOWER, _FASTER, np.zeros(shifts.shape[1]))] * states.scales_D
    ways += [(1.0, 1.0, step) for step in np.diag(_shift_sizes(fit))]
    for state in range(states.n):
        twice = np.sort(np.append(np.arange(states.n), state))
        for slower, faster, step in ways:
            new = scales[twice], shifts[twice], shares(fit)[twice]
            new[0][state : state + 2] *= slower, faster
            new[1][state : state + 2] += -step, step
            new[2][state : state + 2] /= 2
            yield arranged(fit, *new, switches)
    if states.scales_D:
        yield with_fast_state(fit, switches)


def with_fast_state(fit: Mixture, switches: bool) -> Mixture:
    scales, shifts = fit.states.differences(fit.values)
    more = np.append(scales, _FAR_FASTER * scales.max()), np.vstack([shifts, shifts[-1]])
    return arranged(fit, *more, np.append(shares(fit), _RARE), switches)


def with_switching(fit: Mixture, switches: bool) -> Mixture:
    """The same states, which switch or do not."""
    same = switches == fit.states.chain.switches
    return (
        fit if same else arranged(fit, *fit.states.differences(fit.values), shares(fit), switches)
    )


def shares(fit: Mixture) -> Floats:
    """Of the states, under a chain that is not tilted."""
    chain = fit.states.chain
    own = chain.own(fit.parameters.values, 0)
    return stationary(chain.generator(own)) if chain.switches else chain.first(own, np.ones(1))[0]


def arranged(
    fit: Mixture, scales: Floats, shifts: Floats, shares: Floats, switches: bool
) -> Mixture:
    """With these states, under a new chain in which the commonest lasts about `_DWELL`."""
    order, n = np.argsort(scales, kind="stable"), len(scales)
    scales = np.maximum(scales, _LEAST_SCALE * scales.max())
    shares = np.maximum(shares[order], min(_LEAST_SHARE, shares[-1]))
    new = fit.revised(chain=Chain(n, switches))
    values = new.states.with_differences(fit.parameters.values, scales[order], shifts[order])
    rates = np.broadcast_to(shares / shares.max() / _DWELL, (n, n))[~np.eye(n, dtype=bool)]
    values = {**values, "rates": rates, "starts": np.log(shares[:-1] / shares[-1])}
    return replace(new, values=new.model.parameters().with_values(values).values, last=None)


def in_order(fit: Mixture) -> Mixture:
    """The same fit, with the state that has the greatest D last. Its chain must not be tilted."""
    states, (scales, shifts) = fit.states, fit.states.differences(fit.values)
    if scales.max() <= 1:
        return fit
    order, chain = np.argsort(scales), states.chain
    values = {**states.with_differences(fit.values, scales[order], shifts[order])}
    if chain.switches:
        R = chain.generator(chain.own(fit.values, 0))[np.ix_(order, order)]
        values["rates"] = R[~np.eye(states.n, dtype=bool)]
    else:
        odds = np.append(fit.values["starts"], 0.0)[order]
        values["starts"] = odds[:-1] - odds[-1]
    return fit.revised(values)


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
