"""Linear systems as one dense Gaussian: the slow, independent reference for the filter."""

import numpy as np
from scipy.stats import multivariate_normal
from systems import exact_step


def joint_law(A, b, D, t, exposure, prior, H=None):
    """Mean and covariance of (state, seen position) at every frame, frame after frame.

    dz = (A z + b) dt + noise, and `prior` is the law of z just before the first exposure. The
    force b and the noise act on the last components. H z is seen; by default, the first components.
    """
    H = np.eye(len(D), len(A)) if H is None else H
    d, n = H.shape
    # The order is: the constant 1, the average over the exposure, and z, whose end takes the noise.
    dark = np.zeros((1 + d + n, 1 + d + n))
    dark[1 + d :, 1 + d :], dark[-len(D) :, 0] = A, b
    lit, reset = dark.copy(), np.diag(np.r_[1, np.zeros(d), np.ones(n)])
    lit[1 : 1 + d, 1 + d :] = H / (exposure or np.inf)
    J_lit, Q_lit = exact_step(lit, D, exposure)

    mean, cov = np.r_[1, np.zeros(d), prior[0]], np.pad(prior[1], (1 + d, 0))
    means, blocks = [], np.zeros((len(t), len(t), *dark.shape))
    for k, gap in enumerate(np.diff(t, prepend=t[0] - exposure)):
        J_dark, Q_dark = exact_step(dark, D, gap - exposure)
        J, Q = J_lit @ reset @ J_dark, J_lit @ reset @ Q_dark @ reset @ J_lit.T + Q_lit
        mean, cov = J @ mean, J @ cov @ J.T + Q
        means.append(mean)
        blocks[k, :k], blocks[k, k] = J @ blocks[k - 1, :k], cov
        blocks[:k, k] = blocks[k, :k].swapaxes(1, 2)
    state = np.eye(n, len(dark), 1 + d)
    pick = np.vstack([state, np.eye(d, len(dark), 1) if exposure else H @ state])
    blocks = (pick @ blocks @ pick.T).transpose(0, 2, 1, 3)
    return (means @ pick.T).ravel(), blocks.reshape(len(t) * (n + d), -1)


class DenseTrack:
    """`y` is (frames, d) with NaN where missed, and `noise` is (frames, d, d)."""

    def __init__(self, A, b, D, t, exposure, prior, y, noise, H=None, order=None):
        (frames, d), n = y.shape, len(A)
        self.mean, self.cov = joint_law(A, b, D, t, exposure, prior, H)
        index = np.arange(len(self.mean)).reshape(frames, n + d)
        for rows, block in zip(index[:, n:], noise, strict=True):
            self.cov[np.ix_(rows, rows)] += block
        self.states, self.seen, self.y = index[:, :n], index[:, n:][~np.isnan(y)], y[~np.isnan(y)]
        self.diffuse = order * d if order else n  # values: one frame, or two with inertia

    def log_likelihood(self):
        """Given the first frames, which only locate the state."""

        def of_first(count):
            rows = self.seen[:count]
            law = multivariate_normal(self.mean[rows], self.cov[np.ix_(rows, rows)])
            return law.logpdf(self.y[:count])

        return of_first(len(self.y)) - of_first(self.diffuse)

    def smoothed(self):
        gain = np.linalg.solve(self.cov[np.ix_(self.seen, self.seen)], self.cov[self.seen]).T
        mean = self.mean + gain @ (self.y - self.mean[self.seen])
        variance = np.diag(self.cov - gain @ self.cov[self.seen])
        return mean[self.states], np.sqrt(variance[self.states])
