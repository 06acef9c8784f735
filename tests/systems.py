"""Simulated recordings with a known truth. Nothing here uses the product's code."""

import numpy as np
from scipy.linalg import expm, solve_continuous_lyapunov

ROTATING_TRAP = np.array([[-1.0, 0.5], [-0.5, -2.0]])
SPRING = np.array([[0.0, 1.0], [-1.0, -0.5]])


def well(x):
    return x - x * x * x  # a power is many times slower


def van_der_pol(x, v):
    return 2 * (1 - x**2) * v - x


def exact_step(A, D, dt):
    """J and Q of dz = A z dt + noise on the last len(D) components, by Van Loan's exponential."""
    n, source = len(A), np.zeros_like(A)
    source[n - len(D) :, n - len(D) :] = 2 * np.asarray(D)
    block = expm(np.block([[-A, source], [0 * A, A.T]]) * dt)
    return block[n:, n:].T, block[n:, n:].T @ block[:n, n:]


def linear(A, D, steps, tracks, rng):
    """Exact stationary positions, (len(steps) + 1, tracks, d)."""
    A, D = np.atleast_2d(A).astype(float), np.atleast_2d(D)
    n, d = len(A), len(D)
    source = np.zeros((n, n))
    source[n - d :, n - d :] = 2 * D
    path = [rng.multivariate_normal(np.zeros(n), solve_continuous_lyapunov(A, -source), tracks)]
    distinct, which = np.unique(steps, return_inverse=True)
    J, Q = np.array([exact_step(A, D, dt) for dt in distinct]).swapaxes(0, 1)
    kicks = rng.standard_normal((len(steps), tracks, n)) @ np.linalg.cholesky(Q)[which].mT
    for transposed, kick in zip(J[which].mT, kicks, strict=True):
        path.append(path[-1].dot(transposed) + kick)
    return np.array(path)[..., :d]


def nonlinear(force, D, dt, frames, tracks, rng, *, inertia=False, dim=1, open_part=0.0, fine=10):
    """Positions (frames, tracks, dim) by Heun's method, each averaged over `open_part` of a frame.

    D is a number or a function of x.
    """
    x = rng.standard_normal((tracks, dim))
    v = rng.standard_normal((tracks, dim)) if inertia else None

    def advance(h, steps):
        """The positions before these steps and after each."""
        nonlocal x, v
        path, kicks = [x], rng.standard_normal((steps, tracks, dim))
        h, half = np.array(h), np.array(h / 2)  # NumPy would convert a float at every use
        for kick in kicks if callable(D) else np.sqrt(2 * D * h) * kicks:
            if callable(D):
                kick *= np.sqrt(2 * D(x) * h)
            if inertia:
                now = force(x, v)
                ahead = v + h * now + kick
                x, v = x + half * (v + ahead), v + half * (now + force(x + h * v, ahead)) + kick
            else:
                now = force(x)
                x = x + half * (now + force(x + h * now + kick)) + kick
            path.append(x)
        return path

    advance(0.01, 600)
    out, lit = np.zeros((frames, tracks, dim)), round(open_part * fine)
    for frame in range(frames):
        path = advance(dt / fine, fine)
        out[frame] = np.trapezoid(path[-1 - lit :], axis=0) / lit if lit else x
    return out


def driven(force, D, dt, frames, tracks, rng, open_part=0.0, fine=20):
    """Positions under force(x, t), each averaged over an exposure that is centred on its frame."""
    h, path = dt / fine, [np.zeros((tracks, 1))]
    for k in range(-fine, frames * fine):
        x, t, kick = path[-1], (k + 0.5) * h, np.sqrt(2 * D * h) * rng.standard_normal((tracks, 1))
        path.append(x + h * force(x + (h * force(x, t) + kick) / 2, t) + kick)
    reach = round(open_part * fine / 2)
    around = np.array(path)[fine * np.arange(1, frames + 1)[:, None] + np.arange(-reach, reach + 1)]
    return np.trapezoid(around, axis=1) / (2 * reach) if reach else around[:, 0]


def multiplicative(force, D, dt, frames, tracks, rng, inertia=False, blurred=False, fine=40):
    """Positions (frames, tracks, 1) by small Ito steps. D takes the same arguments as the force."""
    x, v, h, out = np.ones(tracks), np.zeros(tracks), np.array(dt / fine), []
    for _ in range(frames + round(4 / dt)):
        path = [x]
        for kick in np.sqrt(2 * h) * rng.standard_normal((fine, tracks)):
            if inertia:
                v = v + h * force(x, v) + np.sqrt(D(x, v)) * kick
            x = x + h * v if inertia else x + h * force(x) + np.sqrt(D(x)) * kick
            path.append(x)
        out.append(np.trapezoid(path, axis=0) / fine if blurred else x)
    return np.array(out[-frames:])[..., None]


def noisy(positions, sigma, rng):
    return positions + sigma * rng.standard_normal(positions.shape)


def chi2(fit, truth):
    """The squared error of the coefficients, per term, in units of their reported covariance."""
    z = (fit.theta - np.asarray(truth)) / fit.stderr
    return z @ np.linalg.solve(fit.covariance / np.outer(fit.stderr, fit.stderr), z) / len(z)


def assert_size(stderr, size):
    """Standard errors have this geometric mean, neither more nor less.

    A bound on `chi2` passes any error bar that is wide enough, so a test states its size too. The
    sizes are recorded from the estimators, which the tests of coverage hold to the truth. A factor
    of 1.25 is what losing a third of the data would cost.
    """
    found = np.exp(np.mean(np.log(stderr)))
    assert size / 1.25 < found < size * 1.25, f"the errors have size {found:.2g}, not {size:.2g}"


def assert_standard_normal(z):
    """Errors over their error bars, (recordings, parameters), have each a root mean square of 1."""
    rms = np.sqrt(np.mean(np.square(z), axis=0))
    assert np.all(np.abs(np.log(rms)) < 3.5 / np.sqrt(2 * len(z))), f"root mean squares {rms}"
