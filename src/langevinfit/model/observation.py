"""What a frame measures: y = H z, averaged over the exposure, plus noise."""

from dataclasses import dataclass, replace

import numpy as np

from langevinfit.data.chunk import Chunk, Tally
from langevinfit.model.hermite import Hermite
from langevinfit.model.parameters import Block, Values
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.constraints import Bounds, Cone

NOISE = "Lambda", "error_factor"  # the blocks that have a part for each group of datasets
LEAST_EXPOSURE = 0.05**2  # of the parameter, once blur is assumed
_INSTANT = 1e-9  # stands for no exposure, beside recordings that have one


@dataclass(frozen=True, eq=False)
class Observation:
    """The noise of a row has the covariance Lambda + error_factor * diag(its given variances).

    Each group of datasets has its own part of those two blocks.

    An exposure that was not given is taken as zero, unless blur is assumed. It is then a share of
    the longest that the steps allow. The parameter "exposure" is the square of that share, in which
    its effect is about linear; without that parameter, the share is 1.
    """

    dim: int
    matrix: Floats | None = None  # H, (d, n); None if the positions themselves are measured
    has_blur: bool = False  # whether any exposure, given or assumed, is above zero
    assumes_blur: bool = False
    fits_exposure: bool = False
    groups: tuple[int, ...] = ()  # of each dataset, from 0 up; if empty, all are in one
    shares: tuple[float, ...] = (1.0,)  # of the rows, in each group
    profile: Hermite | None = None  # Lambda is scaled by exp(these functions, weighted)

    @property
    def n_noises(self) -> int:
        return len(self.shares)

    def joint(self, size: int) -> Floats | None:
        """Takes so many components, the state and any averages of it, to the state and y. None if
        there is no matrix, and they are that already."""
        if self.matrix is None:
            return None
        n = self.matrix.shape[1]
        return np.vstack([np.eye(n, size), np.pad(self.matrix, ((0, 0), (size - n, 0)))])

    def grouped(self, groups: Ints, rows: Floats) -> "Observation":
        """With a noise for each of these groups of the datasets, which have so many `rows`."""
        shares = np.bincount(groups, rows) / rows.sum()
        return replace(self, groups=tuple(groups.tolist()), shares=tuple(shares.tolist()))

    def group_of(self, datasets: Ints) -> Ints:
        return (
            np.take(self.groups, datasets)
            if self.n_noises > 1
            else np.zeros(len(datasets), np.int64)
        )

    def blocks(self) -> dict[str, Block]:
        parts, size = self.n_noises, symmetric.count(self.dim)
        blocks = {"Lambda": Block(np.zeros(parts * size), (Cone(),), parts=parts)}
        blocks["error_factor"] = Block(np.ones(parts), (Cone(),), parts=parts)
        if self.profile:
            blocks["noise_profile"] = self.profile.block()
        if self.fits_exposure:
            share = Bounds(np.eye(1), np.full(1, LEAST_EXPOSURE), np.ones(1))
            blocks["exposure"] = Block(np.zeros(1), (share,), free=self.assumes_blur)
        return blocks

    def noises(self, values: Values) -> Floats:
        """Each Lambda, (noises, d, d)."""
        return symmetric.unpack(values["Lambda"].reshape(self.n_noises, -1).T).T

    def noise_index(self, chunk: Chunk) -> Ints:
        """Which Lambda each row has."""
        return self.group_of(chunk.dataset)

    def scale(self, values: Values, states: Floats) -> Floats:
        """The factor on Lambda in the frame after each state, and then its derivatives by the
        block "noise_profile": (1 + weights, points), or with no rows if there is no profile."""
        if not self.profile:
            return states[:0]
        features = self.profile(states)
        return np.exp(values["noise_profile"] @ features) * np.vstack([1 + 0 * states[0], features])

    def mean_noise(self, values: Values, tally: Tally) -> Floats:
        """The covariance of a typical row's noise."""
        constant = np.tensordot(self.shares, self.noises(values), 1)
        return constant + self.mean_factor(values) * np.diag(tally.mean_variances)

    def mean_factor(self, values: Values) -> float:
        """On the given variances."""
        return float(np.dot(self.shares, values["error_factor"]))

    def open_share(self, values: Values) -> float:
        """An unknown exposure, over the longest that the steps allow."""
        return float(np.sqrt(values["exposure"][0]) if self.fits_exposure else self.assumes_blur)

    def exposure(self, values: Values, chunk: Chunk, rows: Ints | slice) -> Floats | None:
        """Of these rows; None without blur. Time stamps jitter, so none may outlast its step."""
        if not self.has_blur:
            return None
        exposure = np.nan_to_num(chunk.exposure[rows])
        if self.assumes_blur:
            exposure += self.open_share(values) * chunk.longest_exposure[rows]
        return np.fmin(np.maximum(exposure, _INSTANT), chunk.dt[rows])
