"""The Markov chain of the states, in continuous time, given how long each track lasts.

Fast molecules leave the focus sooner, so the length of a track is news of its state. A `tilted`
chain allows for that. Without switching, the chance of a state then depends on the length. With
switching, the first and the last state each get free weights, which is the law that any loss at a
rate that depends on the state leaves among the tracks of a given length.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import factorial, softmax

from langevinfit.model.parameters import Block, Values
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.constraints import Bounds, Cone, Stride

CHAIN = "rates", "starts", "ends"  # the blocks that have a part for each group of datasets
FASTEST = 2.0  # rate times the usual step; frames resolve no more
LEAST = 1e-10  # stands for zero in a rate, a chance or a scale, whose logarithm has derivatives
_KEPT = 0.1  # one step of the solver keeps at least this part of a rate
_PRIOR, _STRIDE = 4.0, 2.0  # the width of the prior on log-odds, and their longest step
_REACH, _TERMS = 0.5, 16  # of the series for the exponential
_LONGEST = 400  # steps; further from the ends of a track, the chain is taken as stationary


@dataclass(frozen=True, eq=False)
class Chain:
    """Methods take the `own` values of one group of datasets, with any axes in front."""

    n: int
    switches: bool = False
    tilted: bool = False
    groups: int = 1  # 1 if all datasets share the chain, and else their number
    usual: float = 1.0  # the typical duration of a track, if tilted

    def blocks(self) -> dict[str, Block]:
        odds = (self.n - 1) * self.groups
        sizes = {
            "starts": odds * (self.tilted if self.switches else 1 + 2 * self.tilted),
            "ends": odds * (self.switches and self.tilted),
        }
        blocks = {
            name: Block(np.zeros(size), (Stride(np.eye(size), _STRIDE),), _PRIOR**-2)
            for name, size in sizes.items()
            if size
        }
        if count := self.n * odds * self.switches:
            limits = Cone(_KEPT, LEAST), Bounds(np.eye(1), np.full(1, -np.inf), np.full(1, FASTEST))
            blocks["rates"] = Block(np.full(count, 0.05), limits, parts=count)
        return blocks

    def own(self, values: Values, group: int) -> Values:
        blocks = self.blocks()
        return {key: values[key].reshape(self.groups, -1)[group] for key in blocks}

    def generator(self, own: Values) -> Floats:
        """[i, j] is the rate from i to j, and each row adds up to zero."""
        rates = own["rates"] if self.switches else np.zeros((self.n - 1) * self.n)
        R = np.zeros((*rates.shape[:-1], self.n, self.n))
        R[..., ~np.eye(self.n, dtype=bool)] = rates
        return R - np.eye(self.n) * R.sum(axis=-1, keepdims=True)

    def transitions(self, own: Values, spans: Floats) -> Floats:
        """exp(R t), (..., spans, n, n), by a Taylor series and squaring."""
        R, series = self.generator(own), list[Floats]()
        for _ in range(_TERMS):
            series.append(series[-1] @ R if series else np.eye(self.n) + 0 * R)
        halvings = np.ceil(np.log2(np.maximum(2 * np.abs(R).max() * spans / _REACH, 1.0)))
        powers = np.vander(spans / 2**halvings, _TERMS, True) / factorial(np.arange(_TERMS))
        P = np.moveaxis(np.tensordot(powers, series, 1), 0, -3)
        for done in range(int(halvings.max(initial=0))):
            long = P[..., halvings > done, :, :]
            P[..., halvings > done, :, :] = long @ long
        return P

    def first(self, own: Values, durations: Floats) -> Floats:
        """The weight of each first state in tracks that last so long, (..., durations, n).

        With those of `last`, the weights of all paths add up to 1.
        """
        if not self.switches:
            size = np.log((1 + durations) / (1 + self.usual))
            features = np.array([1 + 0 * size, size, np.expm1(size / 2) * 2 - size])
            odds = own.get("starts", np.zeros(0))
            odds = odds.reshape(*odds.shape[:-1], self.n - 1, 1 + 2 * self.tilted)
            return _chances((odds @ features[: odds.shape[-1]]).swapaxes(-1, -2))
        weights = stationary(self.generator(own))[..., None, :] + 0 * durations[:, None]
        if not self.tilted:
            return weights
        weights = weights * _chances(own["starts"])[..., None, :]
        ahead = self.transitions(own, durations) @ self.last(own)[..., None, :, None]
        return weights / np.sum(weights * ahead[..., 0], axis=-1, keepdims=True)

    def last(self, own: Values) -> Floats:
        """The weight of each last state, (..., n)."""
        return _chances(own["ends"]) if "ends" in own else np.ones(self.n)

    def expected(
        self, own: Values, steps: Floats, counts: Floats, step: float, lit: float, window: int
    ) -> tuple[Floats, Floats]:
        """The time in each state, (n,), and the switches, (n, n), in so many tracks of so many
        steps. Each `window` of successive steps adds its mean.

        A frame is seen or lost at the middle of its exposure, which takes the share `lit` of a
        step. The chain runs between the ends of exposures, so the count is moved back to match.
        """
        R, windows = self.generator(own), np.maximum(steps - window + 1, 0.0)
        if not (self.switches and self.tilted):
            time = (step * counts * windows) @ self.first(own, step * steps)
            return time, time[:, None] * R * (1 - np.eye(self.n))
        near = np.clip(np.round(steps), 1, max(_LONGEST, window)).astype(int)
        k, start = np.arange(near.max()), stationary(R) * _chances(own["starts"])
        spans = step * np.concatenate([k + (1 - lit) / 2, k + (1 + lit) / 2, k + 1.0])
        early, late, whole = np.split(self.transitions(own, spans), 3)
        before, after = start @ early, late @ self.last(own)
        beyond = np.maximum(steps - max(_LONGEST, window), 0.0)
        each = counts * (steps - beyond) / near / (start @ whole @ self.last(own))[near - 1]
        weights = np.bincount(near, each, 2 * len(k) + 1)[k + k[:, None] + 1]
        holding = np.minimum(np.minimum.outer(k, k) + 1, k + k[:, None] + 2 - window)
        both = before.T @ (weights * np.clip(holding / window, 0, 1)) @ after
        both = step * (both + (counts @ beyond) * stationary(R)[:, None])
        return np.diag(both), both * R * (1 - np.eye(self.n))


def stationary(R: Floats) -> Floats:
    """The shares that a generator leaves unchanged, (..., n)."""
    system = R.swapaxes(-1, -2) / np.abs(R).max(axis=(-1, -2), keepdims=True) + 1.0
    return np.maximum(np.linalg.solve(system, np.ones(R.shape[-1])), 1e-300)


def _chances(odds: Floats) -> Floats:
    """From the log-odds of the other states against the last."""
    return softmax(np.concatenate([odds, np.zeros((*odds.shape[:-1], 1))], axis=-1), axis=-1)
