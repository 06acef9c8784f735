"""The posterior over supports, and the error that it adds to a fit of the chosen one.

In the scorer's coordinates the data are b = f + unit noise. Given a support s with the projector
P_s, the true function f has the mean P_s b and the covariance P_s. So the fit of the choice c has
the mean square error

    sum over s of w_s [P_s + (P_s b - P_c b) (P_s b - P_c b)^T],

of which its own covariance states only P_c. The weight w_s is prior(s) exp(I_s) / WIDTH^terms.
The prior owes nothing to the criterion: one that is harsh enough to keep false terms out gives no
weight to the real ones that it drops.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from langevinfit.numerics.arrays import Floats, Ints, read_only
from langevinfit.selection.front import Front
from langevinfit.selection.scorer import Scorer, Support

# The prior. `benchmarks/selection_error.py` measures the errors that follow from it.
_WIDTH = 3.0  # standard errors: the usual size of a real term that a criterion misses
_CLEAR = 0.05  # the false-alarm rate at which terms count as clearly present
_HIDDEN = 3.0  # further terms to expect for each clear one that is barely seen

# The walk. These change its cost and its precision, but not what it tends to.
_STEPS, _BURN_IN = 3000, 0.1
_BUDGET = 5e9  # operations, of which a new base takes about terms^3
_FEWEST, _MOST = 60, 400  # bases that it may score
_DECISIVE, _SELDOM = 12.0, 0.02  # a unit whose every swap loses so many nats is tried so rarely
_OFTEN = 5  # visits, from which a base's exact weight replaces its count

_NEGLIGIBLE = 1e-6  # a probability, or a variance in units of the noise
_RIVALS = 2


@dataclass(frozen=True, eq=False)
class Posterior:
    """How probable the chosen terms and their rivals are, if the library holds the truth."""

    probability: float  # that exactly the chosen terms are present
    inclusion: Floats  # the probability of each term of the library
    rivals: tuple[tuple[int, ...], ...]  # the likeliest other supports
    rival_probabilities: tuple[float, ...]
    root: Floats  # (terms, directions), of the mean square error beyond that of the chosen terms

    def to_dict(self) -> dict[str, Any]:
        return {
            "probability": self.probability,
            "inclusion": self.inclusion.tolist(),
            "rivals": [*map(list, self.rivals)],
            "rival_probabilities": list(self.rival_probabilities),
        }


def average(front: Front, choice: Support) -> Posterior:
    """Average over the supports. Each base of the walk brings all its extensions by one unit."""
    scorer = front.scorer
    if not scorer.units:
        return Posterior(1.0, np.ones(scorer.p), (), (), np.zeros((scorer.p, 0)))
    walk, chosen = _Walk(front), scorer.extensions(choice)[0]
    fitted, excess = chosen @ (scorer.b @ chosen), -chosen @ chosen.T
    probabilities, inclusion = defaultdict[Support, float](float), np.zeros(len(scorer.units))
    for base, share in walk.shares().items():
        units, chances = walk.move(base).units, share * walk.move(base).chances
        excess += _square_error(scorer, base, chances, fitted)
        inclusion[list(base)] += share
        inclusion[units] += chances[:-1]
        probabilities[base] += chances[-1]
        for j in np.flatnonzero(chances[:-1] > _NEGLIGIBLE):
            probabilities[base | {int(units[j])}] += chances[j]

    # Only the positive part counts, so that no error is less than that of the chosen terms.
    values, vectors = np.linalg.eigh(excess)
    root = vectors[:, values > _NEGLIGIBLE] * np.sqrt(values[values > _NEGLIGIBLE])
    by_term = np.ones(scorer.p)
    by_term[np.concatenate(scorer.units)] = np.repeat(np.minimum(inclusion, 1), scorer.widths)
    own = probabilities.pop(choice, 0.0)
    rivals = sorted(probabilities, key=probabilities.__getitem__, reverse=True)[:_RIVALS]
    return Posterior(
        probability=min(float(own), 1.0),
        inclusion=read_only(by_term),
        rivals=tuple(tuple(scorer.terms(rival)) for rival in rivals),
        rival_probabilities=tuple(min(float(probabilities[rival]), 1.0) for rival in rivals),
        root=read_only(scorer.in_terms(root)),
    )


def _square_error(scorer: Scorer, base: Support, chances: Floats, fitted: Floats) -> Floats:
    """The module's sum, over the base with each unit outside it and lastly with none."""
    basis, units, directions = scorer.extensions(base)
    widths, offset = scorer.widths[units], basis @ (scorer.b @ basis) - fitted
    gains = np.add.reduceat(directions * (scorer.b @ directions), np.cumsum(widths) - widths, 1)
    means = np.column_stack([offset[:, None] + gains, offset]) * np.sqrt(chances)
    added = directions * np.sqrt(np.repeat(chances[:-1], widths))
    root = np.hstack([basis * np.sqrt(chances.sum()), added, means])
    return root @ root.T


def _log_prior(scorer: Scorer, clear: Support) -> Floats:
    """The log prior of any one support, by its number of units.

    Where the clear terms stand only a few standard errors high, others like them are likely to be
    hidden; where they stand a hundred high, few are. Each further unit makes one more expected, as
    in Polya's urn, so that the data can still show many weak terms beside strong ones. The
    number of further units is beta-binomial, with a mean below half of those that are left.
    """
    units, without = scorer.removals(clear)
    info, count = scorer.info(clear), np.arange(len(scorer.units))
    heights = 2 * np.append((info - without) / scorer.widths[units], info)  # squared; last, of all
    expected = _CLEAR + _HIDDEN * np.sum(_WIDTH**2 / (_WIDTH**2 + heights))
    further = np.maximum(count - len(clear), 0)
    odds = (expected + further) / (len(count) - len(clear) - further + 1 + expected)
    return np.append(0.0, np.cumsum(np.log(odds)))


class _Move(NamedTuple):
    """From a base, the walk adds one of the `units`, or with the last of the `chances` none."""

    units: Ints
    chances: Floats
    cumulative: Floats
    log_weight: float  # of the base, in the walk's stationary law


class _Walk:
    """A Gibbs sampler that alternates between a support and a base. Its seed is fixed.

    The base is the support itself, or as often the support less one unit. The next support is the
    base with any one unit or none, so a step may add, drop or swap.
    """

    def __init__(self, front: Front) -> None:
        self._scorer, self._moves = front.scorer, dict[Support, _Move]()
        scorer, sizes = front.scorer, np.flatnonzero(np.isfinite(front.info[:, 0]))
        supports, infos = [front.support(int(k)) for k in sizes], front.info[sizes, 0]
        clear = supports[np.argmax(infos - sizes * np.log(scorer.p / _CLEAR))]
        self._log_prior = _log_prior(scorer, clear)
        scores = infos - sizes * np.log(_WIDTH) + self._log_prior[[*map(len, supports)]]
        self._start = supports[np.argmax(scores)]
        self._rates = np.ones(len(scorer.units))  # at which each unit is taken out
        for unit in clear:
            units, swapped = scorer.additions(clear - {unit})
            if np.all(swapped[units != unit] < swapped[units == unit] - _DECISIVE):
                self._rates[unit] = _SELDOM

    def move(self, base: Support) -> _Move:
        if base not in self._moves:
            scorer = self._scorer
            units, infos = scorer.additions(base)
            widths, rates = np.append(scorer.widths[units], 0), self._rates[units]
            scores = np.append(infos, scorer.info(base)) + self._log_prior[len(base) + (widths > 0)]
            scores -= (scorer.size(base) + widths) * np.log(_WIDTH)
            # Twice the chance that each of these supports leads back to the base.
            back = np.append(rates / (rates + self._rates[list(base)].sum()), 1 if base else 2)
            weights = back * np.exp(scores - scores.max())
            chances, total = weights / weights.sum(), scores.max() + np.log(weights.sum())
            self._moves[base] = _Move(units, chances, np.cumsum(chances[:-1]), total)
        return self._moves[base]

    def shares(self) -> dict[Support, float]:
        """The bases that the walk visits, each with its share of the stationary law."""
        most, support, bases = np.clip(_BUDGET / self._scorer.p**3, _FEWEST, _MOST), self._start, []
        for down, up in np.random.default_rng(0).random((_STEPS, 2)):
            if support and down < 0.5:
                inside = sorted(support)
                ends = self._rates[inside].cumsum()
                support = support - {inside[ends.searchsorted(2 * down * ends[-1])]}
            bases.append(support)
            move = self.move(support)
            if (j := move.cumulative.searchsorted(up)) < len(move.units):
                support = support | {int(move.units[j])}
            if len(self._moves) >= most:
                break
        visits = Counter(bases[int(_BURN_IN * len(bases)) :])
        counts = np.array([*visits.values()], np.float64)
        if (often := counts >= _OFTEN).any():
            logs = np.array([self.move(base).log_weight for base in visits])[often]
            exact = np.exp(logs - logs.max())
            counts[often] = exact * counts[often].sum() / exact.sum()
        return dict(zip(visits, (counts / counts.sum()).tolist(), strict=True))
