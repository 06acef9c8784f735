"""What a frame measures: y = H z, averaged over the exposure, plus noise."""

from dataclasses import dataclass

import numpy as np

from langevinfit.data.chunk import Chunk, Tally
from langevinfit.model.hermite import Hermite
from langevinfit.model.parameters import Block, Values
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.constraints import Bounds, Cone

LEAST_EXPOSURE = 0.05**2  # of the parameter, once blur is assumed
_PRIOR = 0.5  # wide, for the weights of a profile, which are of order one at most
_INSTANT = 1e-9  # stands for no exposure, beside recordings that have one


@dataclass(frozen=True, eq=False)
class Observation:
    """The noise of a row has the covariance Lambda + error_factor * diag(its given variances).

    An exposure that was not given is taken as zero, unless blur is assumed. It is then a share of
    the longest that the steps allow. The parameter "exposure" is the square of that share, in which
    its effect is about linear; without that parameter, the share is 1.
    """

    dim: int
    matrix: Floats | None = None  # H, (d, n); None if the positions themselves are measured
    n_noises: int = 1  # 1 if the recordings share their Lambda, and else how many they are
    has_blur: bool = False  # whether any exposure, given or assumed, is above zero
    assumes_blur: bool = False
    fits_exposure: bool = False  # only for positions with inertia
    profile: Hermite | None = None  # Lambda is scaled by exp(these functions, weighted)

    @property
    def noise_names(self) -> list[str]:
        """The blocks that hold a packed Lambda."""
        return ["Lambda", *(f"Lambda {index}" for index in range(1, self.n_noises))]

    def blocks(self) -> dict[str, Block]:
        noise = Block(np.zeros(symmetric.count(self.dim)), (Cone(),))
        blocks = dict.fromkeys(self.noise_names, noise)
        blocks["error_factor"] = Block(np.ones(1), (Cone(),))
        if self.profile:
            blocks["noise_profile"] = Block(np.zeros(len(self.profile)), precision=_PRIOR**-2)
        if self.fits_exposure:
            share = Bounds(np.eye(1), np.full(1, LEAST_EXPOSURE), np.ones(1))
            blocks["exposure"] = Block(np.zeros(1), (share,), free=self.assumes_blur)
        return blocks

    def noises(self, values: Values) -> Floats:
        """Each Lambda, (noises, d, d)."""
        return np.array([symmetric.unpack(values[name]) for name in self.noise_names])

    def noise_index(self, chunk: Chunk) -> Ints:
        """Which Lambda each row has."""
        if self.n_noises == 1:
            return np.zeros(len(chunk), np.int64)
        return np.repeat(chunk.tracks.dataset, chunk.tracks.lengths).astype(np.int64)

    def scale(self, values: Values, states: Floats) -> Floats:
        """The factor on Lambda in the frame after each state, and then its derivatives by the
        block "noise_profile": (1 + weights, points), or with no rows if there is no profile."""
        if not self.profile:
            return states[:0]
        features = self.profile(states)
        return np.exp(values["noise_profile"] @ features) * np.vstack([1 + 0 * states[0], features])

    def mean_noise(self, values: Values, tally: Tally) -> Floats:
        """The covariance of a typical row's noise."""
        constant = self.noises(values).mean(axis=0)
        return constant + values["error_factor"] * np.diag(tally.mean_variances)

    def open_share(self, values: Values) -> float:
        """An unknown exposure, over the longest that the steps allow."""
        return float(np.sqrt(values["exposure"][0]) if self.fits_exposure else self.assumes_blur)

    def exposure(self, values: Values, chunk: Chunk, rows: Ints) -> Floats | None:
        """Of these rows; None without blur. Time stamps jitter, so none may outlast its step."""
        if not self.has_blur:
            return None
        exposure = np.nan_to_num(chunk.exposure[rows])
        if self.assumes_blur:
            exposure += self.open_share(values) * chunk.longest_exposure[rows]
        return np.fmin(np.maximum(exposure, _INSTANT), chunk.dt[rows])
