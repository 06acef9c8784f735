"""The strategies by name."""

from collections.abc import Iterable, Sequence
from typing import Any

from langevinfit.checks import choice, count, positive_number
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats
from langevinfit.selection import heuristics
from langevinfit.selection.criteria import Criterion, penalties
from langevinfit.selection.exact import branch_and_bound
from langevinfit.selection.front import Front
from langevinfit.selection.result import SparsityResult
from langevinfit.selection.scorer import Scorer

METHODS = ("exact", "beam", "greedy", "forward", "backward", "hillclimb", "stlsq", "lasso")
# What `SparsityResult.method` says after an exact search, by how far the proof got.
WHOLE_FRONT, CHOICE_ONLY, UNCERTIFIED = "exact", "exact choice", "beam with swaps (not certified)"

_BUDGET = 1e10  # operations: some seconds
_WIDEST_BEAM = 20
_WHOLE_FRONT_UNITS = 50  # with more, completing the whole front is hopeless


def search(
    scorer: Scorer, method: str, costs: Floats, beam_width: int | None, budget: float | None
) -> tuple[Front, str]:
    """The front, and the name of what produced it. `costs` are the criterion's penalties."""
    front, method = Front(scorer), choice(method, "method", METHODS)
    if beam_width is not None and method not in ("exact", "beam"):
        raise InputError("beam_width belongs to the methods 'exact' and 'beam'. Leave it out.")
    if budget is not None and method != "exact":
        raise InputError("budget belongs to the method 'exact'. Leave it out.")
    # A beam's cost grows as the fourth power of the library's size.
    width = count(beam_width, "beam_width") or int(min(_WIDEST_BEAM, 1 + 2e10 / scorer.p**4))
    if not scorer.units:
        return front, method
    if method == "exact":
        budget = positive_number(_BUDGET if budget is None else budget, "budget")
        return front, _exact(front, costs, width, budget)
    if method in ("forward", "greedy", "hillclimb"):
        heuristics.stepwise(front, forward=True)
    if method in ("backward", "greedy"):
        heuristics.stepwise(front, forward=False)
    if method == "hillclimb":
        heuristics.climb(front, costs)
    elif method == "beam":
        heuristics.beam(front, width)
    elif method == "stlsq":
        heuristics.stlsq(front)
    elif method == "lasso":
        heuristics.lasso(front)
    return front, method


def _exact(front: Front, costs: Floats, width: int, budget: float) -> str:
    """Prove as much as the budget allows. Good supports found early make every bound bite."""
    heuristics.stepwise(front, forward=False)
    if len(front.scorer.units) <= _WHOLE_FRONT_UNITS and branch_and_bound(front, 0.2 * budget):
        return WHOLE_FRONT
    heuristics.beam(front, width)
    heuristics.climb(front, costs)
    if branch_and_bound(front, 0.8 * budget, costs):
        return CHOICE_ONLY
    heuristics.climb(front, costs)
    return UNCERTIFIED


def search_supports(
    M: Any,
    G: Any,
    method: str = "exact",
    *,
    keep: Sequence[int] = (),
    groups: Iterable[Sequence[int]] = (),
    criterion: str = "PASTIS",
    p: float | None = None,
    tau: float | None = None,
    gamma: float | None = None,
    beam_width: int | None = None,
    budget: float | None = None,
) -> SparsityResult:
    """Find the best subset of each size in a library that is given by its normal equations.

    The information of a support s is M_s^T G_ss^-1 M_s / 2, in nats.

    M: the projection of the data on each of the n terms, (n,).
    G: the Gram matrix of the terms, (n, n), scaled so that its inverse is the covariance of the
        coefficients.
    method: "exact", "beam", "greedy", "forward", "backward", "hillclimb", "stlsq" or "lasso".
    keep: the indices of terms that must stay.
    groups: lists of indices of terms that enter together.
    criterion: "PASTIS", "AIC", "BIC", "EBIC" or "SIC". It steers the hill-climb, and an exact
        search that cannot complete the whole front.
    p: the chance that PASTIS admits any spurious term (0.001).
    tau: the total duration of the tracks, in their unit of time, which BIC and EBIC need.
    gamma: the stringency of EBIC, from 0 to 1 (0.5).
    beam_width: how many supports of each size a beam search follows (up to 20).
    budget: the operations that an exact search may take (1e10) before it gives up its proof.

    Returns a `SparsityResult`, whose coefficients have the units of G^-1 M.

    >>> lf.search_supports([10.0, 0.5, 6.0], np.eye(3)).select_by_ic("PASTIS")[1]
    [0, 2]
    """
    scorer = Scorer.from_gram(M, G, keep, groups)
    criterion, p, gamma = Criterion.of(criterion, p, gamma)
    costs = penalties(criterion, scorer.p, scorer.total_info, p, tau, gamma)
    front, name = search(scorer, method, costs, beam_width, budget)
    return front.result(name)
