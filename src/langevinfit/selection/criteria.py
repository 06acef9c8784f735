"""Information criteria: what each charges for a model of k terms out of n."""

from numbers import Real
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats

CRITERIA = ("AIC", "BIC", "EBIC", "PASTIS", "SIC")


class NoPenaltyError(InputError):
    """A criterion's formula rewards terms here, so it cannot choose among them."""


class Criterion(NamedTuple):
    name: str
    p: float
    gamma: float

    @classmethod
    def of(cls, name: str, p: float | None, gamma: float | None) -> "Criterion":
        """Checked, so that no setting is given to a criterion that would ignore it."""
        name = _known(name)
        for value, key, owner in ((p, "p", "PASTIS"), (gamma, "gamma", "EBIC")):
            if value is not None and name != owner:
                raise InputError(f"{key} belongs to {owner}, and {name} has none. Leave it out.")
        criterion = cls(name, 1e-3 if p is None else p, 0.5 if gamma is None else gamma)
        penalties(name, 1, np.e, criterion.p, np.e, criterion.gamma)
        return criterion


def _known(name: str) -> str:
    if str(name).upper() not in CRITERIA:
        raise InputError(f"The criterion must be one of {', '.join(CRITERIA)}, not {name!r}.")
    return name.upper()


def penalties(
    name: str, n: int, total_info: float, p_param: float, tau: float | None, gamma: float
) -> Floats:
    """The penalty of each size k = 0 ... n, to subtract from the information."""
    name, k = _known(name), np.arange(n + 1.0)
    if name == "AIC":
        return k
    if name == "PASTIS":
        if not (isinstance(p_param, Real) and 0 < p_param < 1):
            raise InputError(f"The significance level must lie between 0 and 1, not {p_param!r}.")
        return k * np.log(n / p_param)
    if name == "SIC":
        if not total_info > 1:
            raise NoPenaltyError(
                f"SIC rewards every term when the total information, {total_info:.3g}, is at most "
                "1. The data show next to no force; use PASTIS."
            )
        return k * np.log(total_info)

    if tau is None or not 0 < tau < np.inf:
        raise InputError(
            f"{name} needs tau, the total duration of the tracks, as a positive number."
        )
    if tau <= 1:
        raise NoPenaltyError(
            f"{name} rewards every term when the total duration, {tau:.3g}, is at most 1 in the "
            "unit of time used. Use PASTIS, which does not depend on units."
        )
    if name == "BIC":
        return k * np.log(tau) / 2
    if not (isinstance(gamma, Real) and 0 <= gamma <= 1):
        raise InputError(f"gamma must lie from 0 to 1, not {gamma!r}.")
    choices = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
    return k * np.log(tau) / 2 + 2 * gamma * choices
