"""Choose terms, fit them anew, and check the choice against the likelihood itself."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from langevinfit.errors import ConvergenceError, InputError, NotIdentifiableError
from langevinfit.results.result import Result
from langevinfit.selection.choose import Request, Selection, choose
from langevinfit.terms.family import Family

Refit = Callable[[Family], Result]

_SHIFT = 0.1  # in log D
_SIZES_TRIED = 3


def sparsify(whole: Result, part: str, request: Request, refit: Refit) -> Result:
    """Choose the terms of one `part` of a fit, "force" or "diffusion".

    The information is a quadratic approximation about the whole library's fit. On scant, coarse and
    noisy data it can understate a term badly, because without that term the fit moves far and
    trades D for measurement noise. Then refits decide whether it stays.
    """
    if shared := [
        key for key in whole.shared if key in getattr(whole, part).family.free.param_names
    ]:
        request = keeping(request, shared)  # the other part needs them
    choice = _Choice(whole, part, request, refit)
    fit = choice.identified_fit()
    while _D_shifted(fit, whole) and choice.restore_understated(fit):
        fit = choice.refitted(choice.size)
    return with_selection(fit, part, choice.made)


def keeping(request: Request, names: list[str]) -> Request:
    """With these terms held in too."""
    keep = () if request.keep is None else request.keep
    return replace(request, keep=[*([keep] if isinstance(keep, str | int) else keep), *names])


class _Choice:
    """A selection, made anew each time that terms are restored."""

    def __init__(self, whole: Result, part: str, request: Request, refit: Refit) -> None:
        self._whole, self._part, self._request, self._refit = whole, part, request, refit
        self._function, self._restored = getattr(whole, part), dict[int, float]()
        self.made = self._choose()

    @property
    def size(self) -> int:
        return len(self.made.support)

    def refitted(self, size: int) -> Result:
        """The best support of this size."""
        search = self.made.search
        start = search.best_coeffs_by_k[size] if self._part == "force" else None
        return self._refit(self._function.family.with_terms(search.best_support_by_k[size], start))

    def identified_fit(self) -> Result:
        """Of the choice, with the next terms restored while the motion passes for noise."""
        while True:
            size, info = self.size, self.made.search.best_info_by_k
            try:
                return self.refitted(size)
            except NotIdentifiableError:
                if size == len(self.made.library) or not np.isfinite(info[size + 1]):
                    raise
                self._restore(size + 1, float(info[size + 1] - info[size]))
                if self.size <= size:
                    raise

    def restore_understated(self, fit: Result) -> bool:
        """Whether a larger support pays its penalty over this fit in actual log-likelihood."""
        made, size = self.made, self.size
        costs = self._request.penalties(len(made.library), made.search.total_info)
        affordable = costs < costs[size] + _gain(self._whole, fit)
        sizes = np.flatnonzero(np.isfinite(made.search.best_info_by_k) & affordable)
        for larger in sizes[sizes > size][:_SIZES_TRIED]:
            try:
                lead = _gain(self.refitted(larger), fit) - float(costs[larger] - costs[size])
            except (ConvergenceError, InputError):
                continue
            if lead > 0:
                self._restore(larger, lead)
                if lead < self.made.margin:
                    self.made = replace(self.made, runner_up=made.support, margin=lead)
                return True
        return False

    def _choose(self) -> Selection:
        own = self._function
        return choose(own.family, own.least_squares(), self._request, self._restored)

    def _restore(self, size: int, worth: float) -> None:
        """Hold in the terms that the best support of this size adds, and choose again."""
        added = set(self.made.search.best_support_by_k[size]) - set(self.made.support)
        self._restored |= dict.fromkeys(added, worth)
        self.made = self._choose()


def with_selection(fit: Result, part: str, made: Selection | None) -> Result:
    return replace(fit, **{part: replace(getattr(fit, part), selection=made)})


def _D_shifted(fit: Result, whole: Result) -> bool:
    return bool(np.abs(np.log(np.diag(fit.D) / np.diag(whole.D))).max() > _SHIFT)


def _gain(fit: Result, other: Result) -> float:
    """In log-likelihood; NaN, which wins nothing, unless both count the same values."""
    same = fit.n_observations == other.n_observations
    return fit.log_likelihood - other.log_likelihood if same else np.nan
