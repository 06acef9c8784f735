"""From a fit in which the force and the diffusion have a copy each of a parameter, to one in which
they share it; and the test of whether the data allow that."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from langevinfit.estimators.filter.estimate import finished, resumed, with_prior
from langevinfit.estimators.filter.iterate import LOOSE, Iterate, check_settled, solve
from langevinfit.estimators.filter.joining import joined
from langevinfit.estimators.filter.per_track import revise_starts
from langevinfit.estimators.problem import Estimate, Problem
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.information import capped_inverse
from langevinfit.numerics.solver import TOLERANCE


class Verdict(NamedTuple):
    """Of the likelihood-ratio test."""

    chance: float  # of so large a loss, if the parameters are indeed shared
    freedom: int  # how many fewer numbers the data then determine

    @classmethod
    def of(cls, loss: float, freedom: int) -> "Verdict":
        """From the log-likelihood that the sharing costs."""
        return cls(float(chdtrc(max(freedom, 1), 2 * max(loss, 0.0))), freedom)


class Contest(NamedTuple):
    """The fit with shared parameters, held against the one without."""

    tied: Iterate
    verdict: Verdict

    def estimate(self) -> Estimate:
        """Of the fit with shared parameters, once its assumptions have been revised."""
        return finished(self.tied)


class Apart:
    """A finished fit that shares nothing, against which others are tested."""

    def __init__(self, problem: Problem, estimate: Estimate) -> None:
        self._estimate, self._fit = estimate, _converged(resumed(problem, estimate))

    def against(self, problem: Problem) -> Contest:
        """The likelihood-ratio test of a problem that differs only in what is shared.

        Both fits keep this one's verdicts on mislinks, gaps and blur, so they count the same rows.
        """
        tied = _converged(with_prior(joined(self._fit, problem), self._estimate.D))
        check_settled(tied)
        loss = self._discounted(self._fit.log_likelihood - tied.log_likelihood, problem)
        return Contest(tied, Verdict.of(loss, _determined(self._fit) - _determined(tied)))

    def _discounted(self, loss: float, problem: Problem) -> float:
        """The loss, less what the reported errors of the copies' differences allow for.

        The likelihood knows nothing of heavy tails, an unknown exposure or the filter's own error.
        Those excuse only as much of the loss as the differences account for.
        """
        (at, equations, _), reported = self._fit.solved, self._estimate.reported
        of_force, of_diffusion, fixed = map(np.array, zip(*self._differences(problem), strict=True))
        differences = of_force @ at["theta"] - of_diffusion @ at["D"] + fixed
        rows, free = np.hstack([of_force, -of_diffusion]), at.holding("exposure").free
        own = rows @ equations.root(free)[at.index("theta", "D")]
        whole = rows @ self._estimate.root[reported.index("theta", "theta_D")]
        sharp, wide = (differences @ capped_inverse(r @ r.T) @ differences for r in (own, whole))
        return float(loss - min(loss, sharp / 2) * (1 - wide / sharp)) if sharp > wide > 0 else loss

    def _differences(self, problem: Problem) -> Iterator[tuple[Floats, Floats, float]]:
        """For each shared parameter, the rows that give its two copies, and what is fixed."""
        own, range_ = self._fit.problem, self._fit.range
        assert problem.diffusion
        assert range_
        parts = (own.force, self._fit.model.drift), (range_.family, range_.diffusion.function)
        for key in problem.diffusion.shared:
            a, b = (np.isin(f.free.param_names, key) @ function.to_user for f, function in parts)
            yield a, b, own.force.fixed.get(key, 0.0) - range_.family.fixed.get(key, 0.0)


def _converged(iterate: Iterate) -> Iterate:
    iterate = solve(iterate, LOOSE)
    if iterate.model.population:  # whose law of the first states starts from guesses
        iterate = solve(revise_starts(iterate), LOOSE)
    return solve(iterate, TOLERANCE, warm=True)


def _determined(iterate: Iterate) -> int:
    """The number of directions in which the parameters are free and the data fix them."""
    at, equations, _ = iterate.solved
    return equations.root(at.free).shape[1] - equations.null_space(at.free).shape[1]
