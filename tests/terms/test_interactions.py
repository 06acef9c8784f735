import numpy as np
import pytest
from matplotlib.figure import Figure
from particles import colloids, contact, flock, push, recorded, separations, swimmers
from systems import chi2

import langevinfit as lf
from langevinfit.data.layout import Layout
from langevinfit.data.points import Crowd
from langevinfit.data.units import Units
from langevinfit.terms.states import given_points

CONTACT = lf.radial_pairs(["1 - r"], cutoff=1, box=6)


def engine(X, dt=0.01, inertia=False, memory=2.0, **keywords):
    kind = lf.UnderdampedLangevinInference if inertia else lf.OverdampedLangevinInference
    return kind(lf.Tracks.from_arrays(X, dt=dt, **keywords), memory)


@pytest.fixture(scope="module")
def soft():
    rng = np.random.default_rng(8)
    return recorded(colloids(10, rng), 0.05, rng, 6)


@pytest.fixture(scope="module")
def fit(soft):
    return engine(soft).infer_force(CONTACT)


def test_the_terms_are_the_sums_over_all_pairs(rng):
    x, v = rng.uniform(-4, 4, (2, 25, 3)), rng.normal(size=(2, 25, 3))
    terms = (
        lf.radial_pairs(["exp(-r)"], 3, 2.5, 6)
        + lf.aligning_pairs(["1/(1 + r^2)"], 3, None, 6)
        + lf.radial_pairs(["r"], 3, 2.5, 6, between=(0, 1))
    )
    kind = np.arange(25) % 2
    (apart, r), pairs = separations(x[1], 6), np.outer(1 - kind, kind)
    expected = [
        push(np.exp(-r) * (r < 2.5), apart, r),
        np.sum((v[1] - v[1][:, None]) / (1 + r**2)[..., None], axis=1),
        np.sum(((r < 2.5) * pairs)[..., None] * apart, axis=1),
    ]
    assert np.allclose(terms(x, v, type=kind)[25:], np.stack(expected, -1))
    force = terms.to_psf()(x, v, theta=[1, 2, 3], type=kind)[25:]
    assert force == pytest.approx(np.tensordot([1, 2, 3], expected, 1), abs=1e-4)


@pytest.mark.parametrize("make", [lf.radial_pairs, lf.aligning_pairs, lf.turning_pairs])
def test_slopes_and_gaussian_averages_match_brute_force(rng, make):
    basis, units = make(["r*exp(-r^2)"], 3), Units.plain(Layout(3, inertia=True))
    z = rng.normal(size=(6, 6)) * [1, 1, 1, 0.5, 0.5, 0.5]
    root = 0.025 * rng.normal(size=(6, 6))
    points = given_points(z[:, :3], z[:, 3:], {}, basis.variables, units, basis.to_psf().geometry)
    function, one = basis.to_psf().standardised(units), np.ones(1)
    sharp = function.at(one, points)
    for i in range(6):
        ahead, behind = (function.values(one, points.shifted(i, h)) for h in (0.01, -0.01))
        assert sharp.jacobian[:, i] == pytest.approx((ahead - behind) / 0.02, abs=2e-3)

    cov = np.repeat((root @ root.T)[..., None], 6, -1)
    states, covariates = points
    crowd = Crowd(covariates.crowd.neighbours, covariates, covariates.crowd.path, cov, np.zeros(6))
    found = function.field(one)(states, cov, covariates._replace(crowd=crowd), False).value
    shifts = rng.normal(size=(20_000, 6, 6)) @ root.T
    draws = np.concatenate([z + shifts, z - shifts])
    change = basis(draws[..., :3], draws[..., 3:]).reshape(-1, 6, 3).mean(axis=0).T - sharp.value
    assert np.abs(found - sharp.value - change).max() < 0.2 * np.abs(change).max()


def test_soft_colloids_in_a_periodic_box(soft, fit):
    assert abs(fit.theta[0] - 10) < 3 * fit.stderr[0] < 1.5
    assert np.all(np.abs(fit.D - 0.5 * np.eye(2)) < 3.5 * fit.D_stderr)
    assert fit.n_points == np.sum(~np.isnan(soft[..., 0]))
    skip = engine(soft).infer_force(CONTACT, eiv=True)
    assert abs(skip.theta[0] - 10) < 3 * skip.stderr[0] < 3
    apart, r = separations(soft[0][~np.isnan(soft[0, :, 0])], 6)
    expected = push(fit.theta[0] * contact(r), apart, r)
    assert fit.force(soft[0])[~np.isnan(soft[0, :, 0])] == pytest.approx(expected, abs=1e-3)
    assert not fit.force.alone([[1.0, 1.0]]).any()


def test_aligning_active_particles(rng):
    X = recorded(swimmers(rng), [0.02, 0.02, 0.08], rng, [6, 6, 2 * np.pi])
    basis = (
        lf.self_propulsion()
        + lf.radial_pairs(["1 - r"], 3, 1, 6, space=2)
        + lf.turning_pairs(["1"], 3, 1, 6)
    )
    for eiv in ("auto", True):
        found = engine(X, 0.03).infer_force(basis, eiv=eiv)
        assert chi2(found, [1, 4, 0.8]) < 4
        assert np.all(found.stderr < [0.05, 0.3, 0.15])


def test_an_underdamped_flock(rng):
    X = recorded(flock(rng), 0.015, rng)
    model = lf.formula(["-k*x - g*vx", "-k*y - g*vy"])
    model += lf.radial_pairs(["r*exp(-r^2)"], cutoff=3) + lf.aligning_pairs(["exp(-r^2)"], cutoff=3)
    for eiv in ("auto", True):
        found = engine(X, 0.1, True).infer_force(model, eiv=eiv)
        assert chi2(found, [0.5, 0.3, 2, 0.3]) < 4
        assert np.all(found.stderr < 0.2)


def test_a_nonlinear_kernel_finds_its_start_in_any_units(soft):
    model = lf.monomials(0, 2) + lf.radial_pairs("A*max(1 - r/s, 0)", cutoff=2e-6, box=6e-6)
    assert chi2(engine(1e-6 * soft).infer_force(model), [0, 0, 1e-5, 1e-6]) < 4


def test_splines_selection_and_the_plot(soft):
    made, r = engine(soft), np.array([0.4, 0.7, 1.3])
    splines = lf.bsplines([0, 0.5, 1, 1.5], degree=1, variables="r")
    found = made.infer_force(lf.radial_pairs(splines, cutoff=1.5, box=6) + lf.monomials(0, 2))
    kernel, error = found.force.kernel(r)
    assert np.all(np.abs(kernel - 10 * contact(r)) < 3.5 * error)
    assert made.sparsify_force().support in (
        [1],
        [0, 1],
    )  # few pairs come close enough for the first
    x, y = lf.plot_kernel(found, Figure().subplots()).lines[0].get_data()
    assert y == pytest.approx(found.force.kernel(x)[0])


def test_types_that_chase_each_other(rng):
    kind = np.arange(30) % 2
    X = recorded(colloids(np.array([[8, 12], [-3, 8]])[np.ix_(kind, kind)], rng), 0.03, rng, 6)
    pairs = [lf.radial_pairs(["1 - r"], 2, 1, 6, between=ab) for ab in np.ndindex(2, 2)]
    found = engine(X, inputs={"type": kind}).infer_force(sum(pairs[1:], pairs[0]))
    assert chi2(found, [8, 12, -3, 8]) < 4
    assert found.force.kernel(0.5, "radial 1<-0")[0] == pytest.approx(found.theta[2] / 2)


def test_particles_that_are_absent_exert_no_force(rng):
    present = (np.arange(400)[:, None] + 37 * np.arange(40)) % 200 < 140
    X = recorded(colloids(10, rng, n=40, present=present), 0.03, rng, 6)
    hidden = np.ma.masked_where(~present[..., None] & (X == X), X)
    assert chi2(engine(hidden).infer_force(CONTACT), [10]) < 9


def test_nothing_depends_on_order_origin_blocks_or_other_datasets(soft, rng):
    short = soft[:120]
    expected = engine(short).infer_force(CONTACT).theta
    moved = (short[:, rng.permutation(30)] + 2.5) % 6 - 100
    assert engine(moved, memory=2e-3).infer_force(CONTACT).theta == pytest.approx(
        expected, rel=1e-3
    )
    twice = lf.Tracks.concat([lf.Tracks.from_arrays(X, dt=0.01) for X in (short, short + 0.3)])
    both = lf.OverdampedLangevinInference(twice).infer_force(CONTACT)
    assert both.theta == pytest.approx(expected, rel=5e-3)


def test_a_many_body_jax_function_gives_the_fit_of_its_pair_terms(soft):
    jnp = pytest.importorskip("jax.numpy")

    def forces(strength, x, mask):
        apart = x[:, None] - x
        r = jnp.sqrt(jnp.sum(apart**2, axis=-1) + 4 * jnp.eye(len(x)))
        return jnp.sum((strength * mask * jnp.maximum(1 - r, 0) / r)[..., None] * apart, axis=1)

    model = lf.from_jax(forces, 5.0, 2, period=6, particles_input=True, cutoff=1)
    found, expected = (engine(soft[:30]).infer_force(m) for m in (model, CONTACT))
    assert abs(found.theta - expected.theta) < 0.3 * expected.stderr
    assert found.stderr == pytest.approx(expected.stderr, rel=0.1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lf.radial_pairs(["exp(-x)"]), "depend on r alone"),
        (lambda: lf.radial_pairs("A*exp(-x)"), "only variable is r"),
        (lambda: lf.radial_pairs(["1"], box=[1, 2, 3]), "box must be"),
        (lambda: lf.radial_pairs(["1"], cutoff=1e-6), "No two particles"),
        (lambda: lf.radial_pairs(["log(r - 1)"], cutoff=2), "not finite"),
        (lambda: lf.radial_pairs(["1"], between=(0, 1)), "no such input"),
        (lambda: CONTACT + lf.radial_pairs(["1"], box=5), "same box"),
        (lambda: CONTACT + lf.monomials(1, 2), "cross the periodic boundary"),
        (lambda: lf.monomials(1, 2, rank="scalar") * CONTACT, "not multiplied"),
        (lambda: lf.aligning_pairs(["1"]), "depends on the velocity"),
    ],
)
def test_mistakes_are_named(soft, make, message):
    with pytest.raises(lf.InputError, match=message):
        engine(soft[:50]).infer_force(make())


def test_particles_must_share_their_frames(soft, rng):
    times = [0.01 * np.arange(50) + rng.uniform(0, 0.01) for _ in range(30)]
    tracks = lf.Tracks.from_arrays(list(soft[:50].swapaxes(0, 1)), t=times)
    with pytest.raises(lf.InputError, match="same times"):
        lf.OverdampedLangevinInference(tracks).infer_force(CONTACT)
