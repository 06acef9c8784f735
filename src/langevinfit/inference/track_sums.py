"""The scores and the information of tracks whose own parameters are integrated out."""

import numpy as np

from langevinfit.model.population import Prior
from langevinfit.numerics.arrays import Floats

_OVER_TRACKS = (0, 1), (0, 1)  # and over the entries of u


class TrackSums:
    """By the filter's T tangents, and then those of the means of u, of B, Sigma and the tilt.

    At fixed u, the means act only through the prior. So their tangents take back what the filter's
    give them.

    along: (T, q), how each of u moves the filter's tangents.
    phi: each track's features. r: the posterior mean of its residual.
    moments: the posterior mean of w v^T for each track. Here v holds 1, the filter's score less
        that at the mode, and the `Prior.scores`; and w is v without the filter's.
    """

    def __init__(self, law: Prior, along: Floats, phi: Floats, r: Floats, moments: Floats) -> None:
        self._law, self._along, self._r, self._mean = law, along, r, moments[:, 0]
        self._changes, (size, q) = law.changes(r), along.shape
        self._cov = moments[:, 1:] - moments[:, 1:, :1] * moments[:, :1]  # of the prior's with all
        self._own, self._prior = slice(size, size + q), slice(size, size + q + law.B.size)
        self._Sigma = slice(self._prior.stop, None)
        # How the means and B move each track's prior mean, (tracks, q, q + q features).
        by_slopes = np.einsum("ab,tf->tabf", np.eye(q), phi).reshape(len(phi), q, law.B.size)
        self._X = np.concatenate([np.broadcast_to(np.eye(q), (len(phi), q, q)), by_slopes], axis=2)
        self._E = np.eye(size, self._prior.stop + self._changes.shape[-1])  # from T tangents to all
        self._E[:, self._own], self._E[0] = -along, 0.0

    def apart(self, matrix: Floats) -> Floats:
        """A matrix over the filter's tangents, at fixed u. Their place 0 may hold anything."""
        return self._E[1:].T @ matrix[1:, 1:] @ self._E[1:]

    def scores(self, at_mode: Floats, at_fixed_u: bool) -> Floats:
        """(tracks, tangents), from the filter's at the modes; for the means and B, either
        `at_fixed_u` or at fixed r."""
        own, mean = self._own, at_mode + self._mean[:, : len(self._along)]
        found, by_mean = mean @ self._E, self._mean[:, own] if at_fixed_u else mean @ self._along
        found[:, self._prior] += np.einsum("ta,tap->tp", by_mean, self._X)
        found[:, self._Sigma] = self._mean[:, own.stop :]
        return found

    def gaussian(self, total: Floats, rows: Floats) -> Floats:
        """The information if each track's likelihood were Gaussian in all the parameters.

        `total` is the filter's at the modes, and `rows` has each track's rows of it for u.
        """
        precision = self._law.precision(self._r)
        V = np.linalg.inv(rows @ self._along + precision)
        cross = rows @ self._E
        cross[..., self._prior] -= precision @ self._X
        found = self.apart(total) - np.tensordot(cross, V @ cross, _OVER_TRACKS)
        found[self._prior, self._prior] += self._of_means(precision)
        found[self._Sigma, self._Sigma] = self._of_Sigma(precision - precision @ V @ precision)
        return found

    def louis(
        self, total: Floats, curvature: Floats, resolved: bool, rows: Floats | None
    ) -> Floats:
        """From the posterior means of each `Prior.curvature`, and in `total` of the filter's
        information less the outer product of its score about that at the mode.

        That of Sigma is a small difference of fourth moments, which must be `resolved` by the
        nodes. Otherwise the posteriors count as Gaussian there.

        Given each track's `rows` of the total for u, the missing data are r, and else u.
        """
        size, own, E, cov = len(self._along), self._own, self._E, self._cov
        prior, Sigma, q = self._prior, self._Sigma, self._X.shape[1]
        found = self.apart(total + self._mean[:, :size].T @ self._mean[:, :size])
        cross, observed = np.zeros_like(found), curvature - cov[..., size:]
        cross[:, prior] = -E.T @ np.tensordot(cov[:, :q, :size], self._X, _OVER_TRACKS)
        cross[:, Sigma] = -(cov[:, q:, :size].sum(axis=0) @ E).T
        found[prior, prior] += self._of_means(W := observed[:, :q, :q])
        if resolved:
            found[Sigma, Sigma], mixed = observed[:, q:, q:].sum(axis=0), observed[:, :q, q:]
        else:
            found[Sigma, Sigma] = self._of_Sigma(W)
            mixed = np.einsum("tab,tbcm,tc->tam", W, self._changes, self._mean[:, own])
        if rows is not None:
            return self._at_fixed_r(total, rows, found[Sigma, Sigma])
        cross[prior, Sigma] += np.tensordot(self._X, mixed, _OVER_TRACKS)
        return found + cross + cross.T

    def _at_fixed_r(self, total: Floats, rows: Floats, of_Sigma: Floats) -> Floats:
        """Louis's information where the means and B act through the filter, as theta does.

        In f - k x, k acts as x times f would. At fixed u, two large terms must then cancel of which
        one is expected and one observed. Here both are Fisher's, and they cancel exactly.
        """
        (size, q), Sigma = self._along.shape, self._Sigma
        own, slopes, X = slice(1, size), slice(size + q, Sigma.start), self._X[..., q:]
        mean, with_Sigma = self._mean[:, :size], -self._cov[:, q:, :size].mT
        rows = rows + (mean @ self._along)[..., None] * mean[:, None]
        found, cross = np.zeros((2, *[self._E.shape[1]] * 2))
        found[own, own], found[Sigma, Sigma] = (total + mean.T @ mean)[own, own], of_Sigma
        found[slopes, slopes] = np.tensordot(X, rows @ self._along @ X, _OVER_TRACKS)
        cross[slopes, own] = np.tensordot(X, rows[..., own], _OVER_TRACKS)
        cross[own, Sigma] = with_Sigma[:, own].sum(axis=0)
        cross[slopes, Sigma] = np.tensordot(X, self._along.T @ with_Sigma, _OVER_TRACKS)
        return found + cross + cross.T

    def _of_means(self, W: Floats) -> Floats:
        return np.tensordot(self._X, W @ self._X, _OVER_TRACKS)

    def _of_Sigma(self, W: Floats) -> Floats:
        """Fisher's information, from Gaussian estimates of u that have the precisions W."""
        turned = np.einsum("tab,tbcm->tacm", W, self._changes)
        return np.einsum("tabm,tban->mn", turned, turned) / 2
