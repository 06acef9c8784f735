"""The two front classes."""

from langevinfit.fit import Fit
from langevinfit.fitting.engine import Engine


class OverdampedLangevinInference(Engine[Fit]):
    """Fits dx = F(x) dt + sqrt(2 D) dW."""

    _inertia, _kind = False, Fit


class UnderdampedLangevinInference(Engine[Fit]):
    """Fits dx = v dt, dv = F(x, v) dt + sqrt(2 D) dW, from positions alone."""

    _inertia, _kind = True, Fit
