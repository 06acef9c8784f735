"""The part of a fit's error that all files share if their exposure was not given.

A fit's interval spans the exposures that its data allow. Its estimate, however, is taken at one end
of that range, in every file alike, so averaging files does not shrink this part of the error.
"""

from collections.abc import Set

import numpy as np

from langevinfit.checks import normal_quantile
from langevinfit.errors import InputError
from langevinfit.results.result import Result
from langevinfit.terms.states import component_names

# What a shutter that is open throughout can hide, without inertia and with it. Both follow from the
# covariances of successive steps, rounded up with inertia.
_OF_D = {False: 1 / 3, True: 0.15}  # as a share of D
_OF_NOISE = {False: 1 / 3, True: 1 / 30}  # of Lambda, in units of D dt, or of D dt^3


def exposure_bias(fit: Result, formula: str, names: Set[str], stderr: float) -> float:
    """How far above its estimate another exposure may put this formula; below, if negative.

    Without inertia, blur hides in the measurement noise alone if that is fitted. Otherwise it hides
    in D too. The formula is taken to move with the one or the other, by its regression on that.
    """
    model, inertia = fit.estimate.model, fit.data.layout.inertia
    if not (model.observation.fits_exposure and 0 < stderr < np.inf) or model.has_states:
        return 0.0
    D, step = float(np.trace(fit.D)), float(np.max(fit.data.usual_dt) * fit.data.units.time)
    hides_in_noise = not inertia and fit.Lambda_stderr.any()
    if fit.exposure and not hides_in_noise:  # it was found and fitted, so its error is by chance
        return 0.0
    if any(name.startswith("Lambda") for name in names):
        most = _OF_NOISE[inertia] * D * step ** (3 if inertia else 1)
        most *= -1 if fit.exposure else 1  # a shutter that was found is taken as fully open
        hiding = [f"Lambda{name[1:]}" for name in _diagonal(len(fit.D), ())]
    elif hides_in_noise:
        return 0.0
    else:
        most = _OF_D[inertia] * D
        hiding = [f"`mean {name}`" for name in _diagonal(len(fit.D), fit.data.layout.hidden)]
    total = " + ".join(hiding)
    if not (error := float(fit.derive(total).stderr)):
        return 0.0
    try:
        together = fit.derive(f"({formula})/{stderr!r} + ({total})/{error!r}").stderr
    except InputError:  # a quantity that `derive` knows only as a whole
        return 0.0
    reach = normal_quantile(0.95)  # the fit's own interval already spans the bias
    return float((together**2 / 2 - 1) * stderr * np.clip(most / error, -reach, reach))


def _diagonal(dim: int, hidden: tuple[str, ...]) -> list[str]:
    """The names of D along each measured axis."""
    pairs = zip(component_names(dim, 2, hidden), *np.triu_indices(dim + len(hidden)), strict=True)
    return [name for name, a, b in pairs if a == b < dim]
