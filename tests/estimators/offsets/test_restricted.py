"""The restricted likelihood and the offsets, against one dense Gaussian. Simulated data."""

import numpy as np
import pytest
from dense import DenseTrack
from scipy.linalg import block_diag

import langevinfit as lf

DT, EXPOSURE, FRAMES = 0.25, 0.15, 36


def recording(rng, force, offset):
    """Four blurred tracks with gaps, of which one starts late and one ends early."""
    options = {"dt": DT, "n_frames": FRAMES, "n_tracks": 4, "burn_in": 20, "exposure": EXPOSURE}
    y = lf.simulate(force, seed=rng, **options).to_array()
    y += 0.3 * rng.standard_normal(y.shape) + offset
    y[:9, 1] = y[-7:, 2] = y[[5, 13, 14], 3] = y[20, 1] = np.nan
    return y


def dense(fit, y, A, D, noise, design):
    """The restricted log-likelihood, and the coefficients' mean and covariance. `design` maps the
    coefficients to the offsets of one track, given its index and frames."""
    law, units, d = fit.estimate.model.initial, fit.data.units, len(D)
    prior = (
        units.state_origin + units.state * law.mean,
        np.outer(units.state, units.state) * law.cov,
    )
    precisions, residuals, columns, total = [], [], [], 0.0
    for index, own in enumerate(y.swapaxes(0, 1)):
        frames = np.flatnonzero(~np.isnan(own[:, 0]))
        noises = np.broadcast_to(noise, (len(frames), d, d))
        track = DenseTrack(A, np.zeros(d), D, DT * frames, EXPOSURE, prior, own[frames], noises)
        V, first = track.cov[np.ix_(track.seen, track.seen)], slice(track.diffuse)
        precisions.append(np.linalg.inv(V))
        precisions[-1][first, first] -= np.linalg.inv(V[first, first])
        residuals.append(track.y - track.mean[track.seen])
        columns.append(np.kron(design(index, frames), np.eye(d)))
        total += track.log_likelihood()
    W, r, X = block_diag(*precisions), np.concatenate(residuals), np.vstack(columns)
    covariance, score = np.linalg.inv(X.T @ W @ X), X.T @ W @ r
    total += (score @ covariance @ score + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2
    return total, covariance @ score, covariance


def fitted(y, force, inertia=False, **keywords):
    kind = lf.UnderdampedLangevinInference if inertia else lf.OverdampedLangevinInference
    tracks = lf.Tracks.from_arrays(y, dt=DT, exposure=EXPOSURE)
    return kind(tracks).infer_force(force, outliers=False, **keywords)


def assert_at_the_peak(fit, likelihood, names):
    """The likelihoods agree, and the slope along each parameter is nil."""
    values, errors = np.transpose([fit.estimates()[name] for name in names])
    at = likelihood(*values)
    assert fit.log_likelihood == pytest.approx(at, abs=2e-3)
    for move in 0.01 * np.diag(errors):
        slope = (likelihood(*values + move) - likelihood(*values - move)) / 0.02
        assert abs(slope) < 0.04


def test_a_drift_in_two_dimensions_is_integrated_out(rng):
    y = recording(rng, ["-x + y", "-y"], rng.standard_normal((FRAMES, 1, 2)).cumsum(axis=0))
    noise = np.array([[0.09, 0.02], [0.02, 0.07]])
    fit = fitted(y, ["-k*x + c*y", "-k*y"], drift=True, lines=False, Lambda=noise)

    def reference(k, c, xx, xy, yy):
        A, D = np.array([[-k, c], [0, -k]]), np.array([[xx, xy], [xy, yy]])
        return dense(fit, y, A, D, noise, lambda _, frames: np.eye(FRAMES)[frames, 1:])

    assert_at_the_peak(fit, lambda *own: reference(*own)[0], ["k", "c", "Dxx", "Dxy", "Dyy"])
    _, mean, covariance = reference(*fit.theta, *fit.D[np.triu_indices(2)])
    errors = np.sqrt(np.diag(covariance))
    assert fit.drift[["x", "y"]][1:].to_numpy().ravel() == pytest.approx(mean, abs=0.01)
    widening = fit.drift[["x_std", "y_std"]][1:].to_numpy().ravel() / errors  # by theta's error
    assert 0.995 < widening.min() <= widening.max() < 1.5
    assert fit.n_observations == np.sum(~np.isnan(y)) - 2 * 4 - 2 * (FRAMES - 1)


@pytest.mark.parametrize("inertia", [False, True])
def test_a_line_in_each_track_is_integrated_out(rng, inertia):
    phase = 2 * np.pi * 1.3 * DT * np.arange(FRAMES)
    hum = 2 * np.cos(phase[:, None] + [0, 2, 4, 5])[..., None]
    y = recording(rng, "-x - v" if inertia else "-x", hum)
    fit = fitted(y, "-k*x - v" if inertia else "-k*x", inertia, lines=1.3)

    def design(index, frames):
        own = phase[frames] - phase[frames[0]]
        return np.kron(np.eye(4)[index], np.column_stack([np.cos(own), np.sin(own)]))

    def reference(k, D, noise):
        A = np.array([[0, 1], [-k, -1]] if inertia else [[-k]])
        return dense(fit, y, A, np.array([[D]]), noise, design)

    assert_at_the_peak(fit, lambda *own: reference(*own)[0], ["k", "D", "Lambda"])
    cos, sin = reference(*fit.theta, fit.D.item(), fit.Lambda.item())[1].reshape(4, 2).T
    found = fit.lines["x_amplitude"] * np.exp(1j * fit.lines["x_phase"])
    assert found.to_numpy() == pytest.approx(cos - 1j * sin, abs=2e-3)
