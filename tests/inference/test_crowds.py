"""Coupled particles: the step against the exact one for linear springs, and fits near the limit."""

from dataclasses import replace

import numpy as np
import pytest
from particles import contact, push, recorded, run, separations
from scipy.linalg import block_diag, expm

import langevinfit as lf
from langevinfit.data.dataset import Dataset
from langevinfit.data.layout import Layout
from langevinfit.data.units import Units
from langevinfit.discretise.equation import Want
from langevinfit.inference.evaluate import lineariser
from langevinfit.inference.filtered import Filtered, Gaussian
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics import symmetric

D = 1e-4 * np.array([[1.0, 0.3], [0.3, 0.6]])
CONTACT = lf.radial_pairs(["1 - r"], cutoff=1, box=6)


def dense_step(A, noise):
    """The propagator and the process covariance over one unit of time, by Van Loan's method."""
    both, n = expm(np.block([[-A, noise], [0 * A, A.T]])), len(A)
    return both[n:, n:].T, both[n:, n:].T @ both[:n, n:]


class Springs:
    """Particles that all pull on each other, with the force theta_0 (x_j - x_i) and, with inertia,
    theta_1 (v_j - v_i). `found` is the filter's step from their given states."""

    def __init__(self, count, theta, rng, model=None):
        order, self.count, self.theta = len(theta), count, np.array(theta)
        layout, self.n = Layout(2, inertia=order == 2), 2 * order
        terms = lf.radial_pairs(["-r"], cutoff=30)
        terms = terms + lf.aligning_pairs(["1"], cutoff=30) if layout.inertia else terms
        psf, units = model or terms.to_psf(), Units.plain(layout)
        self.z = rng.normal(size=(count, self.n)) * [3, 3, 0.2, 0.2][: self.n]
        roots = 0.004 * rng.normal(size=(count, self.n, self.n))
        self.P = roots @ roots.mT
        data = Dataset.of(lf.Tracks.from_arrays(np.stack([self.z[:, :2]] * 2), dt=1.0), units)
        chunk = data.whole.with_neighbours(psf.geometry)
        model = StateSpaceModel.plain(layout, psf.standardised(units)).integrated(n_substeps=8)
        model = replace(model, initial=replace(model.initial, mean=self.z[0], cov=self.P[0]))
        values = model.parameters(theta=theta, D=symmetric.pack(D)).values
        state = Gaussian(*(np.repeat(part.T, 2, axis=-1) for part in (self.z, self.P)))
        about = Filtered(state, np.zeros((2, 2 * count)), np.zeros(2 * count))
        vars(chunk)["diffuse"] = chunk.start  # the states are given
        own = lineariser(model, values, data, 0.0)(chunk, about)
        self.found = own.steps(np.arange(1, 2 * count, 2), Want.THETA)

    def exact(self, theta=None, D=D):
        """Each particle's mean, (n, count), and covariance, (n, n, count)."""
        theta, n = self.theta if theta is None else theta, self.n
        pull = np.zeros((n, n))
        pull[-2:] = np.kron(theta, np.eye(2))
        A = np.kron(1 - self.count * np.eye(self.count), pull)
        A += np.kron(np.eye(self.count), np.eye(n, k=2))
        G, Q = dense_step(A, np.kron(np.eye(self.count), np.pad(2 * D, (n - 2, 0))))
        cov = (G @ block_diag(*self.P) @ G.T + Q).reshape(self.count, n, self.count, n)
        return (G @ self.z.ravel()).reshape(-1, n).T, np.einsum("iaib->abi", cov)

    @property
    def cov(self):
        J = self.found.J
        return np.einsum("abi,ibc,dci->adi", J, self.P, J) + self.found.Q

    def miss(self):
        """The largest error of a covariance, relative to the variances."""
        size = np.sqrt(np.diagonal(exact := self.exact()[1]).T)
        return np.abs((self.cov - exact) / (size * size[:, None])).max()


@pytest.mark.parametrize("theta", [[0.3], [1.0], [0.5, 0.0], [0.3, 0.6]], ids=str)
def test_the_step_of_a_pair_is_exact_with_its_derivatives(rng, theta):
    pair = Springs(2, theta, rng)
    (mean, cov), found = pair.exact(), pair.found
    assert pair.miss() < 2e-3
    end = found.offset + np.einsum("abi,ib->ai", found.J, pair.z)
    assert np.abs(end - mean).max() < 5e-3 * np.abs(mean - pair.z.T).max()
    for m, unit in enumerate(symmetric.generators(2).T):
        slope = pair.exact(D=D + unit)[1] - cov
        assert found.dQ[:, :, m] == pytest.approx(slope, abs=2e-3 * np.abs(slope).max())
    for j, shift in enumerate(1e-6 * np.eye(len(theta))):
        slope = (pair.exact(pair.theta + shift)[0] - mean) / 1e-6
        assert found.B[:, j] == pytest.approx(slope, abs=0.06 * np.abs(slope).max())


def test_a_triangle_is_right_through_the_square_of_the_coupling():
    weak, strong = (Springs(3, [k], np.random.default_rng(0)).miss() for k in (0.05, 0.1))
    assert 6 < strong / weak < 9
    assert strong < 0.005


def test_a_jax_function_gets_the_same_noise(rng):
    jnp = pytest.importorskip("jax.numpy")

    def springs(k, x, mask):
        return k * jnp.sum(mask[:, None] * (x - x[:, None]), axis=1)

    model = lf.from_jax(springs, 1.0, 2, particles_input=True, cutoff=30)
    assert Springs(2, [0.7], rng, model).miss() < 2e-3


def colloids(strength, dt, rng, frames=150, n=30, fine=10, exposure=0):
    """An engine on discs that touch at r = 1, in a box of 6, with D = 0.5."""

    def slope(x):
        apart, r = separations(x, 6)
        return push(strength * contact(r), apart, r)

    path = run(slope, rng.uniform(0, 6, (n, 2)), [0.5, 0.5], dt / fine, frames * fine, rng, fine=1)
    path = path.reshape(frames, fine, n, 2)[10:]
    X = recorded(path.mean(axis=1) if exposure else path[:, -1], 0.01, rng, loss=0.03)
    tracks = lf.Tracks.from_arrays(X, dt=dt, exposure=exposure)
    return lf.OverdampedLangevinInference(tracks)


@pytest.mark.parametrize(("strength", "exposure"), [(60, 0), (35, 0.01)], ids=["sharp", "blurred"])
def test_the_force_and_the_diffusion_of_a_stiff_crowd(rng, strength, exposure):
    engine = colloids(strength, 0.01, rng, frames=400, n=36, exposure=exposure)
    fit = engine.infer_force(CONTACT, Lambda=0.01**2)
    found = fit.derive("(Dxx + Dyy)/2")
    assert abs(fit.theta[0] - strength) < 3 * fit.stderr[0] < 0.12 * strength
    assert abs(found.value - 0.5) < 3 * found.stderr < 0.06


@pytest.mark.parametrize(
    ("strength", "dt", "n", "eiv", "cause"),
    [
        (100, 0.02, 30, "auto", "coupled too strongly.*Record at least"),
        (80, 0.01, 30, True, "coupled too strongly.*default estimator"),
        (150, 0.02, 10, "auto", "coupled too strongly"),  # most have no neighbour
        (1, 0.2, 30, "auto", "the distance at which it acts.*Record faster"),
    ],
    ids=["crowded", "skip-trick", "dilute", "long steps"],
)
def test_what_the_frames_do_not_resolve_is_refused(rng, strength, dt, n, eiv, cause):
    engine = colloids(strength, dt, rng, frames=1500 // n, n=n, fine=30)
    with pytest.raises(lf.NotIdentifiableError, match=cause):
        engine.infer_force(CONTACT, eiv=eiv)


def test_linear_springs_may_take_steps_as_long_as_they_are(rng):
    springs = lf.radial_pairs(["-r"], cutoff=20)
    X = run(lambda x: x[::-1] - x, np.eye(2), [0.5, 0.5], 0.5, 2000, rng, fine=10)
    engine = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(X, dt=0.5, exposure=0))
    fit = engine.infer_force(springs, Lambda=0)
    found = fit.derive("(Dxx + Dyy)/2")
    before, after = (part[:, 0] - part[:, 1] for part in (X[:-1], X[1:]))
    kept = np.sum(before * after) / np.sum(before**2)  # exp(-2 k dt), by exact maximum likelihood
    assert fit.theta[0] == pytest.approx(-np.log(kept), rel=5e-3)
    assert fit.stderr[0] == pytest.approx(np.sqrt((kept**-2 - 1) / before.size), rel=0.1)
    assert abs(found.value - 0.5) < 3 * found.stderr < 0.05
