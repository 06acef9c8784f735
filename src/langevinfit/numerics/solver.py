"""The one solver: Gauss-Newton or Fisher scoring, damped in the manner of Levenberg-Marquardt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from langevinfit.numerics.arrays import Floats, Mask
from langevinfit.numerics.constraints import Placed, project
from langevinfit.numerics.information import (
    any_inverse_root,
    capped_inverse,
    covariance_root,
    inverse_root,
    null_space,
)

TOLERANCE = 0.02  # the length of the last step, in standard errors
MAX_STEPS = 60
# Trials that set no record, in distance or in the objective. Curved valleys take more.
_PATIENCE, _LONG_PATIENCE = 4, 20
# A few points that the flow barely follows can shake the root by this many standard errors.
_JITTER = 0.25
_HISTORY, _CORRECTIONS = 3, 3
# With fewer, the outer product of the scores is itself noisy, and too small on average.
_POINTS_PER_PARAMETER = 30
_NEAR, _CLOSE = 10.0, 2.0  # standard errors
_MOST_LOST = 3.0  # nats
_LEAP = 5.0  # times what a step could gain in likelihood


class Equations(NamedTuple):
    """Estimating equations f = 0 at one point, with G = -df/dparams and H = Var f."""

    f: Floats
    G: Floats
    H: Floats | None = None  # None: H is G, as for a likelihood
    log_likelihood: float | None = None  # given only if f is about its gradient
    outer_product: Floats | None = None  # the sum of each point's f f^T: Var f without the model
    memory: Any = None  # handed to the next evaluation, which it brings closer to the truth
    ties: Floats | None = None  # independent rows: the parameters move only with ties @ step = 0

    def ties_among(self, free: Mask) -> Floats | None:
        """The `ties` on these parameters. One that is tied to a held one is held too."""
        return None if self.ties is None else (own := self.ties[:, free])[own.any(axis=1)]

    def root(self, free: Mask) -> Floats:
        """Of the inverse of the information, under the ties, with a row for every parameter."""
        return np.eye(len(free))[:, free] @ inverse_root(
            self.normal(free)[0], self.ties_among(free)
        )

    def inverse(self, free: Mask) -> Floats:
        """Of the information, under the ties, (free, free)."""
        return capped_inverse(self.normal(free)[0], self.ties_among(free))

    def null_space(self, free: Mask) -> Floats:
        """The directions that the ties allow and the data leave open, (free, directions)."""
        return null_space(self.normal(free)[0], self.ties_among(free))

    def normal(self, free: Mask) -> tuple[Floats, Floats]:
        """The information N = G^T H^-1 G, the inverse of the sandwich, and b = G^T H^-1 f."""
        f, G = self.f[free], self.G[free][:, free]
        if self.H is None:
            return G, f
        whiten = inverse_root(self.H[np.ix_(free, free)]).T
        slope = whiten @ G
        return slope.T @ slope, slope.T @ (whiten @ f)

    def covariance_root(self, free: Mask, points: int) -> Floats:
        """A root of the sandwich, with the outer product for H once enough points support it.

        It has a row for every parameter. Unlike the covariance itself, it keeps its precision where
        terms are nearly collinear.
        """
        assert self.outer_product is not None
        G, H, observed = (
            m[np.ix_(free, free)]
            for m in (self.G, self.G if self.H is None else self.H, self.outer_product)
        )
        root = inverse_root(self.normal(free)[0], self.ties_among(free))
        response = root.T if self.H is None else root.T @ G.T @ capped_inverse(H)
        trust = points / (points + _POINTS_PER_PARAMETER * len(response))
        whitened = np.eye(len(response)) + trust * response @ (observed - H) @ response.T
        return np.eye(len(free))[:, free] @ root @ covariance_root(whitened)


class Solution(NamedTuple):
    params: Floats
    evaluated: Floats  # where the equations were last evaluated, one short step from `params`
    equations: Equations
    steps: int
    moved: float  # the distance from the start, in standard errors
    last_step: float
    step_before: float  # 0 unless it was undamped
    # If no root was reached, `params` is the best point that was, and this the step from there.
    shortfall: Floats | None = None


class _Point(NamedTuple):
    params: Floats
    memory: Any  # with which it was evaluated
    equations: Equations
    target: Floats  # of the undamped step
    distance: float  # to the target

    def forgetting(self) -> "_Point":
        """A memory is as large as the data."""
        return self._replace(memory=None, equations=self.equations._replace(memory=None))

    @property
    def objective(self) -> float:
        """The log-likelihood, less what the equations say is still to be gained."""
        return (self.equations.log_likelihood or 0.0) - self.distance**2 / 2


class _Records:
    """The best point so far; how many trials in a row were `idle`; and how many in all were `slow`:
    they failed, or close to the root did not halve the distance.

    The equations `shake` if the likelihood has gone up and down by far more than the steps could
    move it, and the last step led away from the root.
    """

    def __init__(self, start: _Point, drifts: bool) -> None:
        """If the likelihood `drifts` with the memory, the best of near points is the nearest."""
        self.best, self.idle, self.slow, self.shake = start, 0, 0, False
        self._distance, self._objective, self._drifts = start.distance, start.objective, drifts
        self._last, self._leaps = start.forgetting(), set[bool]()

    def add(self, point: _Point | None) -> None:
        """None stands for a trial that was turned down."""
        self.idle += 1
        self.slow += point is None or _CLOSE > point.distance > self._distance / 2
        if point is None:
            return
        before, self._last = self._last, point.forgetting()
        change = (point.equations.log_likelihood or 0.0) - (before.equations.log_likelihood or 0.0)
        if abs(change) > _LEAP * max(before.distance, 1.0) ** 2 / 2:
            self._leaps.add(change > 0)
        self.shake = len(self._leaps) == 2 and point.distance > before.distance
        if point.distance < 0.9 * self._distance:
            self._distance, self.idle = point.distance, 0
        if point.objective > self._objective + 1:
            self._objective, self.idle = point.objective, 0
        near = self._drifts and max(point.distance, self.best.distance) < _NEAR
        if point.distance < self.best.distance if near else point.objective > self.best.objective:
            self.best = point


class Diverged(ArithmeticError):
    """The equations cannot be evaluated at these parameters."""


class Unconverged(Exception):
    def __init__(self, reason: str, params: Floats) -> None:
        super().__init__(reason)
        self.params = params


Evaluate = Callable[[Floats, Any], Equations]


@dataclass(frozen=True)
class Solver:
    free: Mask
    limits: Sequence[Placed] = ()
    max_steps: int = MAX_STEPS
    tolerance: float = TOLERANCE
    # Whether the likelihood must not fall: if f is its gradient, or vanishes on far plateaus too.
    climbs: bool = False
    returns: bool = False  # with the best point where it finds no root, instead of raising
    # Half steps while the root is far, for equations whose memory takes some passes to catch up.
    cautious: bool = False
    enough: float = 0.0  # a distance within which it gives up, if the equations shake
    # Whether a short step may lead far along a curved valley, and must then be tried.
    bends: bool = False
    forgets: bool = False  # whether an evaluation is the same whatever its memory
    # straighten(now, trial): a trial that follows a curved valley
    straighten: Callable[[Floats, Floats], Floats] = lambda now, trial: trial
    watch: Callable[[Floats], object] = lambda _: None  # sees each accepted point, and may raise

    def solve(
        self,
        evaluate: Evaluate,
        start: Floats,
        warm: bool = True,
        fallback: Floats | None = None,
        last_step: float = 0.0,
    ) -> Solution:
        """Find the root of `evaluate(params, memory)`, which may raise `Diverged`.

        The first memory is None. Unless the evaluation is `warm` without one, a step is taken
        whatever its length. The `fallback` is tried if the start diverges. `last_step` is the
        length of the one that led to the start, if that was towards the same root.
        """
        now = self._visit(evaluate, start, None)
        if now is None and fallback is not None:
            now = self._visit(evaluate, fallback, None)
        if now is None:
            raise Unconverged("the flow diverges at the starting values", start)
        recent, steps, damping, renewed = [now], 0, 0.0, False
        records = _Records(now, self.cautious)
        while True:
            spread = self._spread(now)
            if warm and arrives(now.distance / spread, last_step / spread, self.tolerance):
                break
            if steps == self.max_steps:
                moving = f"{now.distance:.2g} standard errors"
                raise Unconverged(f"after {steps} steps it is still moving by {moving}", now.params)
            crawling = self.returns and records.slow > _PATIENCE
            if (crawling or records.idle >= _PATIENCE) and now.distance < _JITTER:
                break
            patience = _PATIENCE if self.returns and not self.climbs else _LONG_PATIENCE
            if records.idle >= patience or (records.shake and now.distance < self.enough * spread):
                if not self.returns:
                    raise Unconverged("its steps no longer improve the fit", now.params)
                best, _, equations, target, distance = records.best
                return Solution(best, best, equations, steps, 0.0, distance, 0.0, target - best)
            damping = max(damping, self.cautious and now.distance > _CLOSE)
            memory = now.memory if renewed else now.equations.memory
            trial = self._visit(
                evaluate, self.straighten(now.params, self._propose(recent, damping)), memory
            )
            if trial and self.bends and self.climbs and not self._improves(now, trial, damping):
                trial = self._back_in_valley(evaluate, now, trial, damping)
            if trial and self._improves(now, trial, damping):
                self.watch(trial.params)
                records.add(trial)
                warm = self.forgets or memory is None or now.distance < 50 * self.tolerance
                earlier = [*recent[-_HISTORY:-1], now.forgetting()] if now.distance < _NEAR else []
                recent = [*earlier, trial]
                last_step = 0.0 if damping else now.distance
                now, steps, renewed = trial, steps + 1, False
                damping = damping / 4 if damping > 0.3 else 0.0
                continue
            if memory is not None and not (renewed or self.forgets):
                # The trial had a newer memory than its rival. Compare like with like from here.
                now, renewed = self._visit(evaluate, now.params, memory) or now, True
            records.add(None)
            recent, damping = [now], max(4 * damping, 1.0)
        if self.bends and self._strays(evaluate, now):
            now = now._replace(target=now.params, distance=0.0)
        moved = self.distance(now.target - start, now.equations)
        return Solution(
            now.target, now.params, now.equations, steps, moved, now.distance, last_step
        )

    def aim(self, params: Floats, at: Equations, damping: float = 0.0) -> Floats:
        """Where the step from `params` leads."""
        N, b = at.normal(self.free)
        # Damping first shortens the whole step, and then turns it towards the gradient.
        N = (1 + damping) * N + 1e-5 * damping**2 * np.diag(np.diag(N)) if damping else N
        root = self._root(N, at)
        return self._allowed(params, params + root @ (b @ root[self.free]), root)

    def distance(self, step: Floats, at: Equations) -> float:
        """The length of a step in standard errors."""
        step = step[self.free]
        return float(np.sqrt(np.abs(step @ at.normal(self.free)[0] @ step)))

    def _spread(self, now: _Point) -> float:
        """The standard errors of the sandwich over those of G, in root mean square. It is 1 unless
        the solver is `cautious`: heavy tails then shake the root, and widen the errors alike."""
        at = now.equations
        if not self.cautious or at.outer_product is None:
            return 1.0
        root = self._root(at.normal(self.free)[0], at)
        ratio = np.vdot(root, at.outer_product @ root) / max(root.shape[1], 1)
        return float(np.sqrt(np.clip(np.nan_to_num(ratio), 1.0, _CLOSE**2)))

    def _back_in_valley(
        self, evaluate: Evaluate, now: _Point, trial: _Point, damping: float
    ) -> _Point:
        """A straight step along a curved valley ends on its side. Steps across the first then lead
        down again, as long as they foresee a better point than the start."""
        along = np.diag(now.equations.G) * (trial.params - now.params)
        for _ in range(_CORRECTIONS):
            ties = trial.equations.ties
            across = trial.equations._replace(
                ties=np.vstack([along, *([] if ties is None else ties)])
            )
            target = self.aim(trial.params, across)
            gain = self.distance(target - trial.params, across) ** 2 / 2
            lost = (now.equations.log_likelihood or 0.0) - (trial.equations.log_likelihood or 0.0)
            if gain < lost or not (next_ := self._visit(evaluate, target, trial.memory)):
                break
            if self._improves(now, trial := next_, damping):
                break
        return trial

    def _strays(self, evaluate: Evaluate, now: _Point) -> bool:
        """Whether the last step is long for some parameter alone, and loses likelihood."""
        alone = np.sqrt(np.abs(np.diag(now.equations.normal(self.free)[0])))
        if np.max(np.abs(now.target - now.params)[self.free] * alone, initial=0.0) < _CLOSE:
            return False
        end = self._visit(evaluate, now.target, now.memory)
        before = now.equations.log_likelihood or 0.0
        return end is None or (end.equations.log_likelihood or 0.0) < before - _JITTER

    def _root(self, N: Floats, at: Equations) -> Floats:
        """Of the inverse of an information, with a row for every parameter."""
        own = any_inverse_root(N, at.ties_among(self.free))
        root = np.zeros((len(self.free), own.shape[1]))
        root[self.free] = own
        return root

    def _allowed(self, params: Floats, target: Floats, root: Floats) -> Floats:
        return project(params, target, root, [c for c in self.limits if self.free[c[0]].any()])

    def _visit(self, evaluate: Evaluate, params: Floats, memory: Any) -> _Point | None:
        try:
            with np.errstate(all="ignore"):
                equations = evaluate(params, memory)
        except (Diverged, np.linalg.LinAlgError):  # as when a step takes a rate to zero
            return None
        if not all(part is None or np.isfinite(part).all() for part in equations[:4]):
            return None
        target = self.aim(params, equations)
        return _Point(params, memory, equations, target, self.distance(target - params, equations))

    def _propose(self, recent: list[_Point], damping: float) -> Floats:
        """G is only roughly the slope of f. Near the root, Anderson's mixing learns the rest."""
        now = recent[-1]
        if damping or len(recent) == 1:
            return self.aim(now.params, now.equations, damping) if damping else now.target
        N = now.equations.normal(self.free)[0]
        steps = np.array([(point.target - point.params)[self.free] for point in recent])
        changes = steps[-1] - steps[:-1]
        mix = capped_inverse(changes @ N @ changes.T) @ (changes @ N @ steps[-1])
        correction = mix @ [point.target - now.target for point in recent[:-1]]
        excess = self.distance(correction, now.equations) / (3 * now.distance + 1e-300)
        mixed = now.target + correction / max(excess, 1.0)
        # Backwards lies at best a root that repels, such as a trough of the likelihood.
        forwards = (mixed - now.params)[self.free] @ N @ steps[-1] > 0
        if not forwards:
            return now.target
        return self._allowed(now.params, mixed, self._root(N, now.equations))

    def _improves(self, now: _Point, trial: _Point, damping: float) -> bool:
        """A step must come closer to the root or, where there is a likelihood, raise that.

        The root need not be the likelihood's peak. But a step that loses more likelihood than it
        was meant to gain must close a good part of the distance, or it only drifts along a valley
        that the equations do not see. Near the root, the way may lead briefly outwards.
        """
        before, after = now.equations.log_likelihood, trial.equations.log_likelihood
        closes = trial.distance < now.distance * (1 - 0.4 / (1 + damping))
        if before is not None and after is not None:
            if after > before:
                return True
            if self.climbs and after < before - _MOST_LOST:
                return False
            if not self.cautious and after < before - max(_MOST_LOST, now.distance**2 / 2):
                return closes
        if now.distance < _NEAR:
            return trial.distance < max(1.2 * now.distance, self.tolerance)
        if self.climbs:
            return closes
        return trial.distance < now.distance * (1.15 if self.cautious else 1)


def arrives(step: float, before: float, tolerance: float) -> bool:
    """Where the steps shrink fast, the one after this can be foreseen, with a margin of two."""
    return step < tolerance or (step < 1 and 2 * step**2 < tolerance * before)
